//! A smart HTTP transport for gix, whose own client cannot be cancelled mid-request and does not reuse connections.

use std::{
    any::Any,
    cell::RefCell,
    io::{self, BufRead, Read, Write},
    rc::Rc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use coracle_protocol::Fault;
use gix::protocol::transport::client::blocking_io::http::{GetResponse, Http, PostBodyDataKind, PostResponse};
use reqwest::{Method, Response, StatusCode};
use url::Url;

use super::remote::{FirstFault, Remote};
use crate::{
    blocking::Caller,
    fetcher::Fetcher,
    limits::MAX_REDIRECTS,
    net::{self, HostAuth, header, network_fault, status_fault, too_much},
};

const ADVERTISEMENT: &str = "info/refs?service=git-upload-pack";
const SERVICE_LINE: &[u8] = b"001e# service=git-upload-pack\n0000";
const MAX_GREETING_BYTES: usize = 4096;
/// A cached capability advertisement expires, because a host may redirect only that first request after a repository
/// moves.
const GREETING_KEPT: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub(super) struct Session(Rc<Shared>);

struct Shared {
    remote: Remote,
    caller: Caller,
    /// The repository's URL after redirects, ending in `/`, and the credential for that URL.
    current: RefCell<(Url, HostAuth)>,
    max_bytes: usize,
    trouble: FirstFault,
}

impl Session {
    pub(super) fn new(remote: &Remote, url: Url, max_bytes: usize, trouble: &FirstFault, caller: &Caller) -> Self {
        Self(Rc::new(Shared {
            remote: remote.clone(),
            caller: caller.clone(),
            current: RefCell::new((url, remote.auth.clone())),
            max_bytes,
            trouble: trouble.clone(),
        }))
    }

    fn fail(&self, fault: Fault) -> io::Error {
        self.0.trouble.fail(fault)
    }

    fn send(&self, method: Method, tail: &str, headers: &[String], body: Vec<u8>) -> Result<Response, Fault> {
        let (url, auth) = &*self.0.current.borrow();
        let url = url.join(tail).map_err(Fault::permanent)?;
        let mut request = self.0.remote.fetcher.request(method, &url, auth)?.body(body);
        for (name, value) in headers.iter().filter_map(|header| header.split_once(": ")) {
            request = request.header(name, value);
        }
        self.0.caller.wait(net::send(request))
    }

    /// Returns the response to the first request. In protocol 2 it lists only the host's capabilities, so it is cached.
    fn greeting(&self, headers: &[String]) -> Result<Download, Fault> {
        let remote = &self.0.remote;
        let asked = self.0.current.borrow().0.clone();
        let greetings = &remote.fetcher.shared.greetings;
        let identity = remote.identity();
        let now = remote.fetcher.shared.clock.now();
        if let Some((chunk, _)) = greetings
            .get(&identity)
            .filter(|(_, at)| now.since(*at) < GREETING_KEPT)
        {
            return Ok(Download {
                chunk,
                ..Download::new(self, Exchange::Ended)
            });
        }
        let mut body = Download::new(self, Exchange::Answered(self.advertisement(headers)?));
        let mut start = Vec::new();
        while start.len() < MAX_GREETING_BYTES && !matches!(body.exchange, Exchange::Ended) {
            body.refill()?;
            start.extend(std::mem::take(&mut body.chunk));
        }
        let is_version_2 = start
            .strip_prefix(SERVICE_LINE)
            .unwrap_or(&start)
            .starts_with(b"000eversion 2\n");
        body.chunk = start.into();
        if is_version_2 && matches!(body.exchange, Exchange::Ended) && self.0.current.borrow().0 == asked {
            greetings.insert(identity, net::sized((body.chunk.clone(), now), body.chunk.len()));
        }
        Ok(body)
    }

    /// Like Git, follows redirects for the first request only.
    fn advertisement(&self, headers: &[String]) -> Result<Response, Fault> {
        let mut response = self.send(Method::GET, ADVERTISEMENT, headers, Vec::new())?;
        let mut redirects = 0;
        while response.status().is_redirection() {
            if redirects == MAX_REDIRECTS {
                return Err(Fault::permanent(format!(
                    "the host redirects more than {MAX_REDIRECTS} times"
                )));
            }
            redirects += 1;
            response = self.follow(&response, headers)?;
        }
        self.accept(response)
    }

    /// A host redirects a renamed repository to its new path, so the credential goes along on the same host. If that
    /// one is refused, or the host is another, only the credential that is registered for the new URL is sent.
    fn follow(&self, redirect: &Response, headers: &[String]) -> Result<Response, Fault> {
        let Remote { fetcher, auth } = &self.0.remote;
        let url = redirected(redirect.url(), header(redirect, "location").unwrap_or_default())?;
        let registered = || self.0.caller.wait(fetcher.onward(auth, &url));
        let ask = |auth: HostAuth| {
            self.0.current.replace((url.clone(), auth));
            self.send(Method::GET, ADVERTISEMENT, headers, Vec::new())
        };
        // The last request's credential, not the first's: another host must not choose the path that it is sent to.
        let mut kept = self.0.current.borrow().1.clone();
        if kept.authorization.is_none() || !is_same_host(redirect.url(), &url) {
            return ask(registered()?);
        }
        if url.scheme() != redirect.url().scheme() {
            // An HTTP URL comes with no trusted certificates.
            kept.access.trusted = registered()?.access.trusted;
        }
        let response = ask(kept.clone())?;
        if !matches!(response.status().as_u16(), 401 | 403 | 404) {
            return Ok(response);
        }
        let own = registered()?;
        if own.authorization.is_none() || own.authorization == kept.authorization {
            return Ok(response);
        }
        ask(own)
    }

    fn accept(&self, response: Response) -> Result<Response, Fault> {
        let speaks_git =
            header(&response, "content-type").is_some_and(|it| it.starts_with("application/x-git-upload-pack"));
        let (url, auth) = &*self.0.current.borrow();
        let left_behind = self.0.remote.auth.authorization.is_some() && auth.authorization.is_none();
        Err(match response.status() {
            StatusCode::OK if speaks_git => return Ok(response),
            StatusCode::OK => Fault::permanent("the host does not answer with Git's smart HTTP protocol"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if left_behind => Fault::permanent(format!(
                "the host redirects to `{url}`, which needs credentials; use that URL, and register it with `coracle repo add`"
            )),
            status => {
                self.0.remote.fetcher.forget_token(auth);
                status_fault("repository", status, auth.authorization.is_some())
            }
        })
    }
}

/// Whether both URLs have one host name and port. A move from HTTP to HTTPS may change from port 80 to 443.
pub(super) fn is_same_host(from: &Url, to: &Url) -> bool {
    let is_upgrade = (from.scheme(), to.scheme()) == ("http", "https") && from.port().or(to.port()).is_none();
    from.origin() == to.origin() || (is_upgrade && from.host() == to.host())
}

fn redirected(from: &Url, location: &str) -> Result<Url, Fault> {
    let url = Fetcher::next_url(from, location)?;
    let url = url
        .as_str()
        .strip_suffix(ADVERTISEMENT)
        .and_then(|url| url.parse::<Url>().ok());
    url.filter(|url| url.query().is_none() && url.username().is_empty() && url.password().is_none())
        .ok_or_else(|| {
            Fault::permanent(
                "the host redirects to something other than a Git repository; if that is a sign-in page, \
             register credentials with `coracle repo add`",
            )
        })
}

/// A request body. gix writes it after it has been given the response body.
#[derive(Clone, Default)]
pub(super) struct Upload(Rc<RefCell<Vec<u8>>>);

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Exchange {
    Unsent { headers: Vec<String>, upload: Upload },
    Answered(Response),
    Ended,
}

/// A response body. A POST is sent when its response is first read.
pub(super) struct Download {
    session: Session,
    exchange: Exchange,
    chunk: Bytes,
    received: usize,
}

impl Download {
    fn new(session: &Session, exchange: Exchange) -> Self {
        Self {
            session: session.clone(),
            exchange,
            chunk: Bytes::new(),
            received: 0,
        }
    }

    fn refill(&mut self) -> Result<(), Fault> {
        let Shared { caller, max_bytes, .. } = &*self.session.0;
        while self.chunk.is_empty() {
            match &mut self.exchange {
                Exchange::Unsent { headers, upload } => {
                    let response = self
                        .session
                        .send(Method::POST, "git-upload-pack", headers, upload.0.take())?;
                    self.exchange = Exchange::Answered(self.session.accept(response)?);
                }
                Exchange::Answered(response) => {
                    let Some(chunk) = caller.wait(async { response.chunk().await.map_err(network_fault) })? else {
                        self.exchange = Exchange::Ended;
                        break;
                    };
                    self.received += chunk.len();
                    self.chunk = chunk;
                }
                Exchange::Ended => break,
            }
        }
        if self.received > *max_bytes {
            return Err(too_much(*max_bytes));
        }
        Ok(())
    }
}

impl BufRead for Download {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.refill().map_err(|fault| self.session.fail(fault))?;
        Ok(&self.chunk)
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.advance(amount);
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

fn owned(headers: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    headers.into_iter().map(|header| header.as_ref().to_owned()).collect()
}

/// gix reads only the content type from the headers, so they are fixed here. [`Session::accept`] checks the real
/// content type.
impl Http for Session {
    type Headers = &'static [u8];
    type ResponseBody = Download;
    type PostBody = Upload;

    fn get(
        &mut self,
        _url: &str,
        _base_url: &str,
        headers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> gix::Result<GetResponse<Self::Headers, Download>> {
        let body = self
            .greeting(&owned(headers))
            .map_err(|fault| gix::Error::from_error(self.fail(fault)))?;
        Ok(GetResponse {
            headers: b"Content-Type: application/x-git-upload-pack-advertisement",
            body,
        })
    }

    fn post(
        &mut self,
        _url: &str,
        _base_url: &str,
        headers: impl IntoIterator<Item = impl AsRef<str>>,
        _kind: PostBodyDataKind,
    ) -> gix::Result<PostResponse<Self::Headers, Download, Upload>> {
        let upload = Upload::default();
        let body = Download::new(
            self,
            Exchange::Unsent {
                headers: owned(headers),
                upload: upload.clone(),
            },
        );
        Ok(PostResponse {
            post_body: upload,
            headers: b"Content-Type: application/x-git-upload-pack-result",
            body,
        })
    }

    fn configure(&mut self, _config: &dyn Any) -> gix::Result<()> {
        Ok(())
    }
}

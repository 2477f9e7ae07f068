//! Git's smart HTTP for gix. Its own client cannot be stopped in mid-request, and reuses no connection.

use std::{
    any::Any,
    cell::RefCell,
    io::{self, BufRead, Read, Write},
    rc::Rc,
    sync::OnceLock,
    time::Duration,
};

use bytes::{Buf, Bytes};
use coracle_protocol::{Fault, RepoCredential, error_chain};
use gix::protocol::transport::client::blocking_io::http::{GetResponse, Http, PostBodyDataKind, PostResponse};
use reqwest::{Method, Response, StatusCode, header};
use url::Url;

use crate::{
    blocking::Caller,
    limits::{MAX_REDIRECTS, MIB},
};

/// Lambda and NAT gateways drop idle connections without a word.
const IDLE_TIME: Duration = Duration::from_secs(5);
const ADVERTISEMENT: &str = "info/refs?service=git-upload-pack";

/// Made on first use, since loading the system's certificates takes a while.
#[derive(Default)]
pub(super) struct Client(OnceLock<Result<reqwest::Client, Fault>>);

impl Client {
    fn get(&self) -> Result<reqwest::Client, Fault> {
        let build = || {
            let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            let built = builder.no_proxy().pool_idle_timeout(IDLE_TIME).build();
            built.map_err(|error| Fault::lasting(format!("could not set up HTTPS: {}", error_chain(&error))))
        };
        self.0.get_or_init(build).clone()
    }
}

/// One conversation with a host.
#[derive(Clone)]
pub(super) struct Session(Rc<Shared>);

struct Shared {
    client: reqwest::Client,
    caller: Caller,
    /// The repository's URL as written, and after redirects. Both end in `/`.
    written: Url,
    current: RefCell<Url>,
    credential: Option<RepoCredential>,
    max_bytes: usize,
    fault: RefCell<Option<Fault>>,
}

impl Session {
    pub(super) fn new(
        client: &Client,
        url: &Url,
        credential: Option<RepoCredential>,
        max_bytes: usize,
        caller: &Caller,
    ) -> Result<Self, Fault> {
        let (client, caller, fault) = (client.get()?, caller.clone(), RefCell::default());
        let (written, current) = (url.clone(), url.clone().into());
        Ok(Self(Rc::new(Shared { client, caller, written, current, credential, max_bytes, fault })))
    }

    /// The first thing that went wrong, which gix's errors only bury.
    pub(super) fn take_fault(&self) -> Option<Fault> {
        self.0.fault.take()
    }

    pub(super) fn fail(&self, fault: Fault) -> io::Error {
        self.0.fault.borrow_mut().get_or_insert(fault);
        io::Error::other("the request failed")
    }

    fn credential_for(&self, url: &Url) -> Option<&RepoCredential> {
        self.0.credential.as_ref().filter(|_| url.origin() == self.0.written.origin())
    }

    fn send(&self, method: Method, tail: &str, headers: &[String], body: Vec<u8>) -> Result<Response, Fault> {
        let url = self.0.current.borrow().join(tail).map_err(Fault::lasting)?;
        let mut request = self.0.client.request(method, url.clone()).body(body);
        for (name, value) in headers.iter().filter_map(|header| header.split_once(": ")) {
            request = request.header(name, value);
        }
        if let Some(credential) = self.credential_for(&url) {
            request = request.basic_auth(&credential.username, Some(credential.password.expose()));
        }
        let again = request.try_clone();
        self.0.caller.wait(async {
            match (request.send().await, again) {
                // A pooled connection may have died while the function was frozen. Reading twice does no harm.
                (Err(error), Some(again)) if !error.is_connect() => again.send().await,
                (result, _) => result,
            }
            .map_err(network_fault)
        })
    }

    /// Like Git, follows redirects for the first request only.
    fn advertisement(&self, headers: &[String]) -> Result<Response, Fault> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::GET, ADVERTISEMENT, headers, Vec::new())?;
            if !response.status().is_redirection() {
                return self.accept(response);
            }
            let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
            self.0.current.replace(redirected(response.url(), location.unwrap_or_default())?);
        }
        Err(Fault::lasting(format!("the host redirects more than {MAX_REDIRECTS} times")))
    }

    fn accept(&self, response: Response) -> Result<Response, Fault> {
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let speaks_git =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/x-git-upload-pack"));
        let sent_credential = self.credential_for(response.url()).is_some();
        Err(match response.status() {
            StatusCode::OK if speaks_git => return Ok(response),
            StatusCode::OK => Fault::lasting("the host does not answer with Git's smart HTTP protocol"),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN if self.0.credential.is_some() && !sent_credential => {
                Fault::lasting(format!(
                    "the host redirects to `{}`, which needs credentials; use that URL, and \
                     register it with `coracle repo add`",
                    self.0.current.borrow()
                ))
            }
            status => status_fault(status, sent_credential),
        })
    }
}

fn redirected(from: &Url, location: &str) -> Result<Url, Fault> {
    let url = from.join(location).ok().and_then(|url| url.as_str().strip_suffix(ADVERTISEMENT)?.parse::<Url>().ok());
    let url = url.filter(|url| url.query().is_none() && url.username().is_empty() && url.password().is_none());
    match url {
        Some(url) if url.scheme() == "https" || url.scheme() == from.scheme() => Ok(url),
        Some(_) => Err(Fault::lasting("the host redirects to a less secure protocol")),
        None => Err(Fault::lasting(
            "the host redirects to something other than a Git repository; if that is a sign-in page, \
             register credentials with `coracle repo add`",
        )),
    }
}

fn status_fault(status: StatusCode, sent_credential: bool) -> Fault {
    let code = status.as_u16();
    match (code, sent_credential) {
        (401 | 403, false) => {
            Fault::lasting(format!("credentials are needed (HTTP {code}); register them with `coracle repo add`"))
        }
        (401 | 403, true) => {
            Fault::lasting(format!("the credentials were refused (HTTP {code}); replace them with `coracle repo add`"))
        }
        (404 | 410, false) => {
            Fault::lasting("repository not found; if it is private, register credentials with `coracle repo add`")
        }
        (404 | 410, true) => Fault::lasting("repository not found, or its credentials may not see it"),
        (408 | 429 | 500.., _) => Fault::passing(format!("the host answered HTTP {status}")),
        _ => Fault::lasting(format!("the host answered HTTP {status}")),
    }
}

fn network_fault(error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    match cause.to_lowercase() {
        text if text.contains("connection refused") => Fault::passing("connection refused"),
        text if text.contains("unknownissuer") => Fault::lasting(
            "the host's certificate is not from a trusted authority; `SSL_CERT_FILE` names the authorities to trust",
        ),
        text if text.contains("certificate") => Fault::lasting(cause),
        _ => Fault::passing(format!("the connection failed: {cause}")),
    }
}

/// A request's body, which gix writes after it was handed the response's.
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
}

/// A response's body. A POST is sent when this is first read.
pub(super) struct Download {
    session: Session,
    exchange: Exchange,
    chunk: Bytes,
    received: usize,
}

impl Download {
    fn new(session: &Session, exchange: Exchange) -> Self {
        Self { session: session.clone(), exchange, chunk: Bytes::new(), received: 0 }
    }

    fn refill(&mut self) -> Result<(), Fault> {
        let Shared { caller, max_bytes, .. } = &*self.session.0;
        while self.chunk.is_empty() {
            match &mut self.exchange {
                Exchange::Unsent { headers, upload } => {
                    let response = self.session.send(Method::POST, "git-upload-pack", headers, upload.0.take())?;
                    self.exchange = Exchange::Answered(self.session.accept(response)?);
                }
                Exchange::Answered(response) => {
                    let Some(chunk) = caller.wait(async { response.chunk().await.map_err(network_fault) })? else {
                        break;
                    };
                    self.received += chunk.len();
                    self.chunk = chunk;
                }
            }
        }
        if self.received > *max_bytes {
            return Err(Fault::lasting(format!("the host sent more than the limit of {} MiB", max_bytes / MIB)));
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

/// gix reads only the content type from the headers, and [`Session::accept`] checks the real one.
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
        let response = self.advertisement(&owned(headers)).map_err(|fault| gix::Error::from_error(self.fail(fault)))?;
        let body = Download::new(self, Exchange::Answered(response));
        Ok(GetResponse { headers: b"Content-Type: application/x-git-upload-pack-advertisement", body })
    }

    fn post(
        &mut self,
        _url: &str,
        _base_url: &str,
        headers: impl IntoIterator<Item = impl AsRef<str>>,
        _kind: PostBodyDataKind,
    ) -> gix::Result<PostResponse<Self::Headers, Download, Upload>> {
        let upload = Upload::default();
        let body = Download::new(self, Exchange::Unsent { headers: owned(headers), upload: upload.clone() });
        Ok(PostResponse { post_body: upload, headers: b"Content-Type: application/x-git-upload-pack-result", body })
    }

    fn configure(&mut self, _config: &dyn Any) -> gix::Result<()> {
        Ok(())
    }
}

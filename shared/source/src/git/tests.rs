//! Tests against hosts that misbehave. The end-to-end tests use a real Git host.

use async_trait::async_trait;
use coracle_protocol::{Content, Discovery, RenderSettings, RepoAccess, RepoCredential, Secret, Timestamp};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::{CredentialProvider, PluginRunner, RemoteSources, RenderRequest, Sources, testing::advance_past};

const GIT_ANSWER: &str = "HTTP/1.1 200 OK\r\nContent-Type: application/x-git-upload-pack-advertisement\r\n\r\n";

struct Host(TcpListener);

impl Host {
    async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn url(&self) -> RepoUrl {
        format!("http://user@{}/a.git", self.0.local_addr().unwrap())
            .parse()
            .unwrap()
    }

    /// Accepts one request, and sends `answer` without closing the connection.
    async fn begin(&self, answer: &str) -> (String, TcpStream) {
        let mut stream = self.0.accept().await.unwrap().0;
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") {
            request.push(stream.read_u8().await.unwrap().into());
        }
        stream.write_all(answer.as_bytes()).await.unwrap();
        (request.to_lowercase(), stream)
    }

    /// Serves a fetch up to the end of the pack's header.
    async fn begin_pack(&self, objects: u32) -> TcpStream {
        drop(self.begin(&format!("{GIT_ANSWER}000eversion 2\n000afetch\n0000")).await);
        let mut stream = self.begin(&format!("{GIT_ANSWER}000dpackfile\n")).await.1;
        stream
            .write_all(&packet(&[b"PACK\0\0\0\x02", &objects.to_be_bytes()[..]].concat()))
            .await
            .unwrap();
        stream
    }

    async fn answer(&self, head: &str) -> String {
        self.begin(&format!(
            "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        ))
        .await
        .0
    }
}

/// Wraps part of a pack in a side-band packet.
fn packet(data: &[u8]) -> Vec<u8> {
    [format!("{:04x}\x01", data.len() + 5).as_bytes(), data].concat()
}

/// Sends `bytes` repeatedly until the client disconnects.
async fn flood(mut stream: TcpStream, bytes: &[u8]) {
    while stream.write_all(bytes).await.is_ok() {}
}

/// A credential provider with a credential for one URL only.
struct Only(RepoUrl, Option<RepoCredential>);

#[async_trait]
impl CredentialProvider for Only {
    async fn access(&self, url: &RepoUrl) -> Result<RepoAccess, Fault> {
        Ok(RepoAccess {
            credential: self.1.clone().filter(|_| url.address() == self.0.address()),
            ..RepoAccess::default()
        })
    }
}

fn sources() -> RemoteSources {
    RemoteSources::new(
        std::env::temp_dir(),
        PluginRunner::Disabled,
        Arc::new(coracle_protocol::StoppedClock(Timestamp::default())),
    )
}

async fn fetch_fault(url: RepoUrl) -> String {
    let source = serde_json::from_value(serde_json::json!({"repoURL": url, "path": "app"})).unwrap();
    let request = RenderRequest {
        memory: crate::RenderMemory::default(),
        sources: vec![(source, "1".repeat(40).try_into().unwrap())],
        app: "shop".parse().unwrap(),
        project: "default".into(),
        namespace: String::new(),
        cluster: Discovery::default(),
        live: None,
        settings: RenderSettings::default(),
        credentials: Arc::new(Only(url, None)),
    };
    sources().render(request).await.unwrap_err().message
}

fn head(url: RepoUrl) -> Reference {
    Reference {
        url,
        target: "HEAD".into(),
        content: Content::Tree,
    }
}

fn credential() -> RepoCredential {
    RepoCredential {
        username: "me".into(),
        password: Secret::new("token"),
    }
}

async fn fault(url: RepoUrl, credential: Option<RepoCredential>) -> Fault {
    sources()
        .resolve(&url, &[head(url.clone())], Arc::new(Only(url.clone(), credential)))
        .await
        .unwrap_err()
}

#[tokio::test]
async fn the_http_status_decides_whether_a_fault_is_transient() {
    let host = Host::new().await;
    for (status, credential, expected, transient) in [
        (
            "401 No",
            None,
            "credentials are needed (HTTP 401); register them with `coracle repo add`",
            false,
        ),
        ("403 No", Some(credential()), "the credentials were refused", false),
        ("404 No", None, "repository not found", false),
        ("200 OK", None, "smart HTTP", false),
        (
            "302 Found\r\nLocation: /login",
            None,
            "something other than a Git repository",
            false,
        ),
        ("429 No", None, "HTTP 429", true),
        ("503 No", None, "HTTP 503", true),
    ] {
        let (fault, request) = tokio::join!(fault(host.url(), credential.clone()), host.answer(status));
        assert!(
            fault.message.contains(expected) && fault.transient == transient,
            "{fault:?}"
        );
        assert_eq!(request.contains("authorization"), credential.is_some());
    }
}

#[tokio::test]
async fn capabilities_are_cached_until_the_repository_moves() {
    let host = Host::new().await;
    let sources = sources();
    let head = [head(host.url())];
    let resolve = async || {
        sources
            .resolve(&host.url(), &head, Arc::new(Only(host.url(), None)))
            .await
            .unwrap()
    };
    // Returns the request's method and path.
    let reply = async |answer: &str| {
        let (request, mut stream) = host.begin(answer).await;
        stream.shutdown().await.unwrap();
        stream.read_to_end(&mut Vec::new()).await.ok();
        request.split([' ', '?']).take(2).collect::<Vec<_>>().join(" ")
    };
    let greeting = format!("{GIT_ANSWER}000eversion 2\n000cls-refs\n0000");
    let refs = format!("{GIT_ANSWER}0032{} HEAD\n0000", "1".repeat(40));
    let moved = "HTTP/1.1 301 Moved\r\nLocation: /b.git/info/refs?service=git-upload-pack\r\nConnection: close\r\n\r\n";
    let greet = "get /a.git/info/refs";
    let ask = "post /a.git/git-upload-pack";
    let there = [
        (greet, moved),
        ("get /b.git/info/refs", &greeting),
        ("post /b.git/git-upload-pack", &refs),
    ];
    for talk in [
        vec![(greet, &*greeting), (ask, &*refs)],
        vec![(ask, &*refs)],
        [&[(ask, moved)], &there[..]].concat(),
        there.into(),
    ] {
        let answer = async {
            for (request, answer) in talk {
                assert_eq!(reply(answer).await, request);
            }
        };
        assert_eq!(
            tokio::join!(resolve(), answer).0,
            [Ok("1".repeat(40).try_into().unwrap())]
        );
    }
}

#[tokio::test]
async fn network_faults_are_transient_and_an_unknown_host_key_is_permanent() {
    let host = Host::new().await;
    let (cut, ()) = tokio::join!(fault(host.url(), None), async {
        drop(host.begin(&format!("{GIT_ANSWER}00")).await);
    });
    assert!(cut.message.ends_with("cut short") && cut.transient, "{cut:?}");

    // Bound but not listening, so that nothing else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let refused = fault(format!("http://{address}/a").parse().unwrap(), None).await;
    assert!(
        refused.message.ends_with(": connection refused") && refused.transient,
        "{refused:?}"
    );
    let ssh = fault(format!("ssh://git@{address}/a").parse().unwrap(), None).await;
    assert!(
        ssh.message.contains("is not known: add what `ssh-keyscan` prints") && !ssh.transient,
        "{ssh:?}"
    );
}

fn redirect(repository: &str) -> String {
    format!("301 Moved\r\nLocation: {repository}/info/refs?service=git-upload-pack")
}

#[tokio::test]
async fn a_credential_follows_a_redirect_until_it_leaves_the_host() {
    let host = Host::new().await;
    let other = Host::new().await;
    let on = |host: &Host, path: &str| redirect(&format!("http://{}/{path}", host.0.local_addr().unwrap()));
    let (fault, requests) = tokio::join!(fault(host.url(), Some(credential())), async {
        [
            host.answer(&redirect("/b.git")).await,
            host.answer(&on(&other, "b.git")).await,
            other.answer(&on(&host, "c.git")).await,
            host.answer("401 No").await,
        ]
    });
    assert_eq!(
        requests.map(|request| request.contains("authorization")),
        [true, true, false, false]
    );
    assert!(fault.message.contains("/c.git/`, which needs credentials"), "{fault}");
}

#[test]
fn the_same_host_has_the_same_name_and_port_and_is_no_less_secure() {
    for (from, to, expected) in [
        ("https://g.test/a", "https://G.test:443/b", true),
        ("http://g.test/a", "https://g.test/a", true),
        ("https://g.test/a", "http://g.test/a", false),
        ("https://g.test/a", "http://g.test:443/a", false),
        ("https://g.test/a", "https://g.test:8443/a", false),
        ("http://g.test:8080/a", "https://g.test/a", false),
        ("https://g.test/a", "https://pages.g.test/a", false),
        ("http://g.test/a", "https://other.test/a", false),
    ] {
        let is_same = super::http::is_same_host(&from.parse().unwrap(), &to.parse().unwrap());
        assert_eq!(is_same, expected, "{from} to {to}");
    }
}

#[tokio::test]
async fn a_stalled_host_is_disconnected_at_the_time_limit() {
    for answer in [String::new(), format!("{GIT_ANSWER}001e# serv")] {
        let host = Host::new().await;
        let (fault, mut stream) = tokio::join!(fault(host.url(), None), async {
            let (_, stream) = host.begin(&answer).await;
            advance_past(REFS_TIME).await;
            stream
        });
        assert!(
            fault.message.ends_with("timed out after 10 s") && fault.transient,
            "{fault:?}"
        );
        assert!(!matches!(stream.read(&mut [0]).await, Ok(1)));
    }
}

#[tokio::test]
async fn redirects_and_refs_that_never_end_are_refused() {
    let host = Host::new().await;
    let (circle, ()) = tokio::join!(fault(host.url(), None), async {
        for _ in 0..6 {
            host.answer(&redirect("/a.git")).await;
        }
    });
    assert!(circle.message.ends_with("redirects more than 5 times"), "{circle}");
    let line = format!("1000{} refs/heads/{}\n", "1".repeat(40), "a".repeat(4039));
    let (endless, ()) = tokio::join!(fault(host.url(), None), async {
        drop(
            host.begin(&format!("{GIT_ANSWER}000eversion 2\n000cls-refs\n0000"))
                .await,
        );
        flood(host.begin(GIT_ANSWER).await.1, line.as_bytes()).await;
    });
    assert!(endless.message.ends_with("more than the limit of 32 MiB"), "{endless}");
}

#[tokio::test]
async fn a_pack_is_limited_in_objects_size_and_time() {
    let host = Host::new().await;
    let (many, _open) = tokio::join!(fetch_fault(host.url()), host.begin_pack(1_000_001));
    assert!(
        many.ends_with("the commit has more than 1000000 files and folders"),
        "{many}"
    );

    let (endless, ()) = tokio::join!(fetch_fault(host.url()), async {
        let mut stream = host.begin_pack(1).await;
        // A file of 256 MiB, in zlib's uncompressed blocks of 32 KiB.
        stream
            .write_all(&packet(b"\xB0\x80\x80\x80\x08\x78\x01"))
            .await
            .unwrap();
        flood(stream, &packet(&[&b"\0\0\x80\xFF\x7F"[..], &vec![0; 0x8000]].concat())).await;
    });
    assert!(endless.ends_with("more than the limit of 192 MiB"), "{endless}");

    let (stalled, _open) = tokio::join!(fetch_fault(host.url()), async {
        let stream = host.begin_pack(1).await;
        advance_past(FETCH_TIME).await;
        stream
    });
    assert!(stalled.ends_with("timed out after 60 s"), "{stalled}");
}

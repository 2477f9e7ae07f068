//! The part of GitHub's API that gives an App its tokens.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use axum::{
    body::Bytes,
    extract::State,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64_URL};
use jiff::{SignedDuration, Timestamp};
use rustls::pki_types::{PrivatePkcs1KeyDer, pem::PemObject};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    git::keygen,
    http::{header, reply},
    loopback::{Listener, Server},
    scratch_dir, unique,
};

/// The permissions that the installation was granted, each with the levels that a token may ask for.
const GRANTED: [(&str, &[&str]); 5] = [
    ("contents", &["read"]),
    ("metadata", &["read"]),
    ("pull_requests", &["read", "write"]),
    ("repository_hooks", &["read", "write"]),
    ("statuses", &["read", "write"]),
];

/// A fake GitHub App, which stops when dropped.
pub struct GitHubApp {
    server: Server,
    pub(crate) shared: Arc<Shared>,
    dir: TempDir,
}

#[derive(Default)]
pub(crate) struct Shared {
    public_key: Vec<u8>,
    /// Each token, with its permissions.
    issued: Mutex<Vec<(String, Value)>>,
    withheld: Mutex<Vec<String>>,
    /// The old name and the present owner of each repository that has moved. Its position is its id.
    moved: Mutex<Vec<(String, String)>>,
}

impl GitHubApp {
    pub const ID: &str = "42";
    /// The token that may only read contents. It contains dots, as GitHub's tokens do.
    pub const TOKEN: &str = "ghs_42_CANARY.of.installation";

    /// Starts an App that is installed on the repositories of `team`.
    pub fn start() -> Self {
        let dir = scratch_dir("github");
        keygen(&["-t", "rsa", "-b", "2048", "-m", "PEM"], &dir.path().join("key"));
        let key = PrivatePkcs1KeyDer::from_pem_slice(&fs::read(dir.path().join("key")).unwrap()).unwrap();
        let public_key = RsaKeyPair::from_der(key.secret_pkcs1_der())
            .unwrap()
            .public_key()
            .as_ref()
            .to_vec();
        let shared = Arc::new(Shared {
            public_key,
            ..Shared::default()
        });
        let server = Listener::bind().serve_with(handle, shared.clone());
        Self { server, shared, dir }
    }

    pub fn api(&self) -> String {
        format!("{}/api/v3", self.server.url)
    }

    pub fn key_file(&self) -> PathBuf {
        self.dir.path().join("key")
    }

    pub fn tokens_issued(&self) -> usize {
        self.shared.issued.lock().unwrap().len()
    }

    /// Returns the permissions of each token issued so far, such as `{"contents": "read"}`.
    pub fn permissions_issued(&self) -> Vec<Value> {
        self.shared
            .issued
            .lock()
            .unwrap()
            .iter()
            .map(|(_, permissions)| permissions.clone())
            .collect()
    }

    /// Removes a permission, such as `statuses`, from the installation, which starts with all that Coracle needs.
    pub fn withhold(&self, permission: &str) {
        self.shared.withheld.lock().unwrap().push(permission.to_owned());
    }

    /// Renames the repository `team/NAME`, or transfers it to another owner. The API then redirects the old name.
    pub fn move_repository(&self, name: &str, owner: &str) {
        let mut moved = self.shared.moved.lock().unwrap();
        moved.push((name.to_owned(), owner.to_owned()));
    }
}

fn is_from_the_app(shared: &Shared, request: &Parts, now: Timestamp) -> Option<bool> {
    let (signed, signature) = header(&request.headers, "authorization")?
        .strip_prefix("Bearer ")?
        .rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &shared.public_key);
    key.verify(signed.as_bytes(), &BASE64_URL.decode(signature).ok()?)
        .ok()?;
    let decode = |part: &str| serde_json::from_slice::<Value>(&BASE64_URL.decode(part).ok()?).ok();
    let (header, claims) = signed.split_once('.')?;
    let header = decode(header)?;
    let claims = decode(claims)?;
    let made = claims["iat"].as_i64()?;
    let left = claims["exp"].as_i64()? - now.as_second();
    Some(
        header["alg"] == "RS256"
            && claims["iss"] == GitHubApp::ID
            && made <= now.as_second()
            && (1..=600).contains(&left)
            && request.headers.contains_key("user-agent"),
    )
}

fn installation(owner: &str) -> Response {
    reply(200, json!({"id": 7, "account": {"login": owner}}))
}

async fn handle(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let body = serde_json::from_slice(&body).unwrap_or_default();
    shared
        .answer(&request, &body)
        .unwrap_or_else(|| StatusCode::NOT_FOUND.into_response())
}

impl Shared {
    pub(crate) fn permissions(&self, token: &str) -> Option<Value> {
        self.issued
            .lock()
            .unwrap()
            .iter()
            .find(|(issued, _)| issued == token)
            .map(|(_, granted)| granted.clone())
    }

    /// Answers a request, or returns `None` if its route is not one of the App routes.
    pub(crate) fn answer(&self, request: &Parts, body: &Value) -> Option<Response> {
        let now = Timestamp::now();
        let path: Vec<_> = request.uri.path().strip_prefix("/api/v3/")?.split('/').collect();
        if !matches!(
            path[..],
            ["repos", _, _, "installation"] | ["orgs" | "repositories", _, "installation"] | ["app", ..]
        ) {
            return None;
        }
        Some(match (request.method.as_str(), path.as_slice()) {
            _ if is_from_the_app(self, request, now) != Some(true) => StatusCode::UNAUTHORIZED.into_response(),
            ("GET", ["repos", "team", name, "installation"]) if name.strip_suffix(".git").is_none() => {
                self.look_up(request, name)
            }
            ("GET", ["repositories", id, "installation"]) => {
                installation(&self.moved.lock().unwrap()[id.parse::<usize>().unwrap()].1)
            }
            ("GET", ["orgs", "team", "installation"]) => installation("Team"),
            ("POST", ["app", "installations", "7", "access_tokens"]) => self.issue(&body["permissions"], now),
            _ => StatusCode::NOT_FOUND.into_response(),
        })
    }

    fn look_up(&self, request: &Parts, name: &str) -> Response {
        let moved = self.moved.lock().unwrap();
        let Some(id) = moved.iter().rposition(|(old, _)| old == name) else {
            // GitHub ignores the case of a name in a request, and answers with the owner's own spelling.
            return installation("Team");
        };
        let host = request.headers["host"].to_str().unwrap();
        let location = format!("http://{host}/api/v3/repositories/{id}/installation");
        (StatusCode::MOVED_PERMANENTLY, [("location", location)]).into_response()
    }

    fn is_granted(&self, permission: &str, level: &Value) -> bool {
        let level = level.as_str().unwrap_or_default();
        let is_withheld = self.withheld.lock().unwrap().iter().any(|name| name == permission);
        !is_withheld
            && GRANTED
                .iter()
                .any(|(name, levels)| *name == permission && levels.contains(&level))
    }

    fn issue(&self, permissions: &Value, now: Timestamp) -> Response {
        let mut asked = permissions.as_object().into_iter().flatten();
        if !asked.all(|(name, level)| self.is_granted(name, level)) {
            let refusal = json!({"message": "The permissions requested are not granted to this installation."});
            return reply(422, refusal);
        }
        let for_git = *permissions == json!({"contents": "read"});
        let token = if for_git {
            GitHubApp::TOKEN.to_owned()
        } else {
            unique(GitHubApp::TOKEN)
        };
        self.issued.lock().unwrap().push((token.clone(), permissions.clone()));
        let expires_at = (now + SignedDuration::from_hours(1))
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string();
        reply(201, json!({"token": token, "expires_at": expires_at}))
    }
}

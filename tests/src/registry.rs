//! An OCI registry that demands a token, or ECR's credential. The real `helm push` fills it.
//!
//! It answers pulls as the OCI Distribution Specification 1.1 says, and refuses what the specification does not allow.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::Bytes,
    extract::State,
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Need, Site, command,
    http::{header, reply},
    loopback::{Listener, Server},
    run,
    site::basic,
    template::arn,
    tool, unique,
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// Small, so that every list of tags is paginated.
const TAGS_PER_LINKED_PAGE: usize = 2;
const MAX_TAG_BYTES: usize = 128;
/// What ECR needs for the first pull through a cache rule whose repository creation template has tags.
const IMPORT_ACTIONS: [&str; 3] = ["BatchImportUpstreamImage", "CreateRepository", "TagResource"];

/// A running registry, which stops when dropped.
pub struct Registry {
    _server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    url: String,
    /// Whether the registry takes HTTP Basic with every request and issues no tokens, as ECR does.
    takes_basic: bool,
    password: String,
    /// The separate host to which layer downloads are redirected, like S3.
    store: Site,
    state: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// The manifests by repository, then by tag or digest.
    manifests: HashMap<String, BTreeMap<String, Bytes>>,
    /// The digests of the blobs, each with a repository that holds it.
    blobs: BTreeSet<(String, String)>,
    /// The repositories that a pull-through cache has yet to import.
    upstream: BTreeSet<String>,
    /// The issued tokens, with the scopes that each grants.
    tokens: HashMap<String, Vec<String>>,
    /// The start of a repository's name that a gateway removes, and that scopes therefore lack.
    gateway_prefix: String,
    omits_links: bool,
    limited_until: Option<Instant>,
    pushing: bool,
    requests: usize,
    pulls: usize,
    needs: BTreeSet<Need>,
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Registry {
    /// Starts a registry that exchanges this password, with any user name, for a token.
    pub fn start(password: &str) -> Self {
        Self::with(password, false)
    }

    /// Starts a registry that accepts the user `AWS` with the password from moto's ECR.
    pub fn as_ecr() -> Self {
        Self::with(&format!("{}-auth-token", crate::ACCOUNT), true)
    }

    fn with(password: &str, takes_basic: bool) -> Self {
        let listener = Listener::bind();
        let shared = Arc::new(Shared {
            url: listener.url().to_owned(),
            takes_basic,
            password: password.to_owned(),
            store: Site::start(),
            state: Mutex::default(),
        });
        Self {
            _server: listener.serve_with(handle, shared.clone()),
            shared,
        }
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        self.shared.url.trim_start_matches("http://")
    }

    /// Returns the site that serves the layers.
    pub fn store(&self) -> &Site {
        &self.shared.store
    }

    /// Returns the IAM permissions that the pulls so far would need.
    pub fn needs(&self) -> BTreeSet<Need> {
        self.state().needs.clone()
    }

    /// Returns how many requests have come, including those that were refused.
    pub fn requests(&self) -> usize {
        self.state().requests
    }

    /// Returns how many pulls Docker Hub would count: each GET of a manifest, and no HEAD.
    pub fn pulls(&self) -> usize {
        self.state().pulls
    }

    /// Answers every request with 429 and `Retry-After` for this long.
    pub fn limit_for(&self, wait: Duration) {
        self.state().limited_until = Some(Instant::now() + wait);
    }

    /// Pages its tags by `n` and `last` alone, since the `Link` header is optional.
    pub fn omit_links(&self) {
        self.state().omits_links = true;
    }

    /// Acts as if behind a gateway that removes this prefix from each repository's name.
    pub fn serve_behind_gateway(&self, prefix: &str) {
        prefix.clone_into(&mut self.state().gateway_prefix);
    }

    /// Makes a repository one that a pull-through cache has yet to import. Only a GET of a tag imports it.
    pub fn move_upstream(&self, repository: &str) {
        self.state().upstream.insert(repository.to_owned());
    }

    fn state(&self) -> MutexGuard<'_, Contents> {
        self.shared.state.lock().unwrap()
    }

    /// Pushes a packaged chart beneath `path`.
    #[track_caller]
    pub fn push_chart(&self, package: &Path, path: &str) {
        self.state().pushing = true;
        run(
            command(tool("helm"))
                .args(["push", "--plain-http"])
                .arg(package)
                .arg(format!("oci://{}/{path}", self.host())),
            "",
        )
        .success();
        self.state().pushing = false;
    }

    /// Stores an artifact of one layer, and returns its digest.
    pub fn push_artifact(&self, repository: &str, tag: &str, layer: &[u8]) -> String {
        let mut state = self.state();
        let mut upload = |kind: &str, blob: &[u8]| {
            self.shared.store.put(&digest(blob), blob);
            state.blobs.insert((digest(blob), repository.to_owned()));
            json!({"mediaType": kind, "digest": digest(blob), "size": blob.len()})
        };
        let config = upload("application/vnd.oci.empty.v1+json", b"{}");
        let layer = upload("application/vnd.oci.image.layer.v1.tar+gzip", layer);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": "application/vnd.unknown.artifact.v1",
            "config": config,
            "layers": [layer],
        });
        state.tag(repository, tag, manifest.to_string().into())
    }
}

impl Contents {
    fn tag(&mut self, repository: &str, tag: &str, manifest: Bytes) -> String {
        let digest = digest(&manifest);
        self.manifests
            .entry(repository.into())
            .or_default()
            .extend([(digest.clone(), manifest.clone()), (tag.into(), manifest)]);
        digest
    }

    fn need(&mut self, action: &str, repository: &str) {
        let need = Need::new(
            &format!("ecr:{action}"),
            arn("ecr", &format!("repository/{repository}")),
        );
        if !self.pushing {
            self.needs.insert(need);
        }
    }

    /// Returns the scope that a pull from this repository needs. The version check needs none.
    fn scope(&self, repository: &str) -> Option<String> {
        let name = repository.strip_prefix(&self.gateway_prefix).unwrap_or(repository);
        (!name.is_empty()).then(|| format!("repository:{name}:pull"))
    }

    fn manifest(&mut self, request: &Parts, repository: &str, reference: &str) -> Response {
        let is_digest = reference.starts_with("sha256:");
        if !is_digest && !is_tag(reference) {
            return error(400, "MANIFEST_INVALID");
        }
        let is_get = request.method == Method::GET;
        if is_get && !is_digest && self.upstream.remove(repository) {
            for action in IMPORT_ACTIONS {
                self.need(action, repository);
            }
        }
        let Some(stored) = self.stored(repository) else {
            return error(404, "NAME_UNKNOWN");
        };
        let accepts = request.headers.get_all("accept");
        let is_accepted = accepts.iter().any(|kinds| kinds.to_str().unwrap().contains(MANIFEST));
        let Some(manifest) = stored.get(reference).filter(|_| is_accepted).cloned() else {
            return error(404, "MANIFEST_UNKNOWN");
        };
        self.need("BatchGetImage", repository);
        self.pulls += usize::from(is_get && !self.pushing);
        let headers = [
            ("docker-content-digest", digest(&manifest)),
            ("content-type", MANIFEST.into()),
        ];
        (headers, manifest).into_response()
    }

    fn tags(&mut self, request: &Parts, repository: &str) -> Response {
        let Ok(asked) = query(request, "n").pop().map_or(Ok(usize::MAX), |n| n.parse::<usize>()) else {
            return error(400, "UNSUPPORTED");
        };
        let Some(stored) = self.stored(repository) else {
            return error(404, "NAME_UNKNOWN");
        };
        let last = query(request, "last").pop().unwrap_or_default();
        let mut rest = stored.keys().filter(|tag| is_tag(tag) && **tag > last);
        // A page may be shorter than was asked for only if it links to the next one.
        let size = if self.omits_links {
            asked
        } else {
            asked.min(TAGS_PER_LINKED_PAGE)
        };
        let tags: Vec<_> = rest.by_ref().take(size).cloned().collect();
        let is_linked = !self.omits_links && rest.next().is_some();
        let link = tags.last().filter(|_| is_linked).map(|last| {
            let next = format!("{}?n={size}&last={last}", request.uri.path());
            [("link", format!(r#"<{next}>; rel="next""#))]
        });
        self.need("ListImages", repository);
        (link, Json(json!({"name": repository, "tags": tags}))).into_response()
    }

    fn stored(&self, repository: &str) -> Option<&BTreeMap<String, Bytes>> {
        self.manifests
            .get(repository)
            .filter(|_| !self.upstream.contains(repository))
    }
}

impl Shared {
    fn is_signed_in(&self, request: &Parts) -> bool {
        basic(&request.headers)
            .is_some_and(|(user, password)| password == self.password && (user == "AWS" || !self.takes_basic))
    }

    /// Like a real token service, it does not refuse a scope that is of no use. The registry refuses the token later.
    fn issue_token(&self, state: &mut Contents, request: &Parts) -> Response {
        if !self.is_signed_in(request) || query(request, "service") != ["rig"] {
            return error(401, "UNAUTHORIZED");
        }
        let token = unique("CANARY");
        state.tokens.insert(format!("Bearer {token}"), query(request, "scope"));
        Json(json!({"token": token})).into_response()
    }

    /// Returns the challenge for a request that may not read this repository.
    fn challenge(&self, state: &Contents, request: &Parts, repository: &str) -> Option<String> {
        if self.takes_basic {
            return (!self.is_signed_in(request)).then(|| r#"Basic realm="ecr""#.to_owned());
        }
        let scope = state.scope(repository);
        let granted = header(&request.headers, "authorization").and_then(|shown| state.tokens.get(shown));
        if granted.is_some_and(|granted| scope.iter().all(|scope| granted.contains(scope))) {
            return None;
        }
        let scope = scope.map(|scope| format!(r#",scope="{scope}""#)).unwrap_or_default();
        Some(format!(r#"Bearer realm="{}/token",service="rig"{scope}"#, self.url))
    }

    fn push(&self, state: &mut Contents, request: &Parts, route: Route<'_>, body: Bytes) -> Response {
        let (repository, kind, reference) = route;
        let stored = match (request.method.as_str(), kind) {
            ("POST", "blobs") => {
                let location = format!("{}1", request.uri.path());
                return (StatusCode::ACCEPTED, [("location", location)]).into_response();
            }
            ("PUT", "blobs") if query(request, "digest") != [digest(&body)] => {
                return error(400, "DIGEST_INVALID");
            }
            ("PUT", "blobs") => {
                self.store.put(&digest(&body), body.to_vec());
                state.blobs.insert((digest(&body), repository.to_owned()));
                digest(&body)
            }
            ("PUT", _) => state.tag(repository, reference, body),
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        (StatusCode::CREATED, [("docker-content-digest", stored)]).into_response()
    }
}

/// A repository's name, the kind of thing in it, and the rest of the path.
type Route<'a> = (&'a str, &'static str, &'a str);

fn route(path: &str) -> Option<Route<'_>> {
    let path = path.strip_prefix("/v2/")?;
    if path.is_empty() {
        return Some(("", "version", ""));
    }
    ["manifests", "blobs", "tags"].into_iter().find_map(|kind| {
        let (repository, rest) = path.split_once(&format!("/{kind}/"))?;
        Some((repository, kind, rest))
    })
}

fn query(request: &Parts, wanted: &str) -> Vec<String> {
    let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    pairs
        .filter(|(name, _)| *name == wanted)
        .map(|(_, value)| value.into_owned())
        .collect()
}

fn is_tag(text: &str) -> bool {
    (1..=MAX_TAG_BYTES).contains(&text.len())
        && !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Each part of a name is lower-case words, joined by a dot, one or two underscores, or dashes.
fn is_repository_name(name: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_joint = |joint: &str| matches!(joint, "." | "_" | "__") || joint.chars().all(|c| c == '-');
    name.split('/')
        .all(|part| part.starts_with(is_letter) && part.ends_with(is_letter) && part.split(is_letter).all(is_joint))
}

fn error(status: u16, code: &str) -> Response {
    reply(status, json!({"errors": [{"code": code}]}))
}

async fn handle(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let mut state = shared.state.lock().unwrap();
    state.requests += 1;
    let wait = state.limited_until.map(|until| until.duration_since(Instant::now()));
    if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
        let retry_after = [("retry-after", (wait.as_secs() + 1).to_string())];
        return (retry_after, error(429, "TOOMANYREQUESTS")).into_response();
    }
    if request.uri.path() == "/token" && !shared.takes_basic {
        return shared.issue_token(&mut state, &request);
    }
    let Some((repository, kind, rest)) = route(request.uri.path()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    if kind != "version" && !is_repository_name(repository) {
        return error(400, "NAME_INVALID");
    }
    if state.pushing && request.method != Method::GET {
        return shared.push(&mut state, &request, (repository, kind, rest), body);
    }
    // Helm reads back what it has pushed, and has no credential.
    if let Some(challenge) = shared
        .challenge(&state, &request, repository)
        .filter(|_| !state.pushing)
    {
        let challenge = [("www-authenticate", challenge)];
        return (challenge, error(401, "UNAUTHORIZED")).into_response();
    }
    match (request.method.as_str(), kind) {
        ("GET", "version") => Json(json!({})).into_response(),
        ("GET", "tags") if rest == "list" => state.tags(&request, repository),
        ("GET" | "HEAD", "manifests") => state.manifest(&request, repository, rest),
        ("GET" | "HEAD", "blobs") if state.blobs.contains(&(rest.to_owned(), repository.to_owned())) => {
            state.need("GetDownloadUrlForLayer", repository);
            (StatusCode::TEMPORARY_REDIRECT, [("location", shared.store.url(rest))]).into_response()
        }
        ("GET" | "HEAD", "blobs") => error(404, "BLOB_UNKNOWN"),
        _ => error(405, "UNSUPPORTED"),
    }
}

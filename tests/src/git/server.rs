//! The HTTP side of the Git host.

use std::{
    collections::HashMap,
    io::Write,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
};

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use tokio::{sync::watch, task::spawn_blocking};

use super::git;
use crate::{Output, run, site::basic};

/// How the host answers requests for a repository.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Answer {
    #[default]
    Normally,
    /// Holds each request until the answer is changed.
    Never,
    Status(u16),
}

/// What a repository has been asked so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Every HTTP request, counted on arrival, even if it is refused or held.
    pub requests: usize,
    /// Lists of refs sent.
    pub ref_lookups: usize,
    /// Packs sent.
    pub fetches: usize,
}

#[derive(Default)]
pub(crate) struct Hosted {
    pub(super) dir: PathBuf,
    pub(super) token: Mutex<Option<String>>,
    /// The URL that the repository redirects to.
    pub(super) renamed_to: Mutex<Option<String>>,
    pub(super) answer: watch::Sender<Answer>,
    pub(super) traffic: Mutex<Traffic>,
}

pub(super) type Repos = Arc<Mutex<HashMap<String, Arc<Hosted>>>>;

pub(super) async fn handle(State(repos): State<Repos>, request: Parts, body: Bytes) -> Response {
    let Some((repo, service)) = route(&repos, request.uri.path()) else {
        return (StatusCode::NOT_FOUND, "Repository not found.").into_response();
    };
    repo.traffic.lock().unwrap().requests += 1;
    let answer = *repo
        .answer
        .subscribe()
        .wait_for(|answer| *answer != Answer::Never)
        .await
        .unwrap();
    if let Answer::Status(status) = answer {
        return StatusCode::from_u16(status).unwrap().into_response();
    }
    if !repo.admits(&request.headers) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", r#"Basic realm="Git""#)]).into_response();
    }
    let renamed_to = repo.renamed_to.lock().unwrap().clone();
    if let Some(url) = renamed_to {
        let location = format!("{url}{service}?{}", request.uri.query().unwrap_or_default());
        return (StatusCode::MOVED_PERMANENTLY, [("location", location)]).into_response();
    }
    let served = spawn_blocking(move || repo.serve(service, &request, &body)).await;
    served.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn route(repos: &Repos, path: &str) -> Option<(Arc<Hosted>, &'static str)> {
    let (name, service) = ["/info/refs", "/git-upload-pack", "/git-receive-pack"]
        .into_iter()
        .find_map(|service| Some((path.strip_suffix(service)?.trim_matches('/'), service)))?;
    Some((
        repos
            .lock()
            .unwrap()
            .get(name.strip_suffix(".git").unwrap_or(name))?
            .clone(),
        service,
    ))
}

impl Hosted {
    /// Runs `git` in the host's own copy.
    pub(crate) fn git(&self, args: &[&str]) -> Output {
        run(git().env("GIT_DIR", &self.dir).args(args), "")
    }

    pub(crate) fn default_branch(&self) -> String {
        self.git(&["symbolic-ref", "--short", "HEAD"])
            .success()
            .trim()
            .to_owned()
    }

    /// Returns the name and the head commit of each branch.
    pub(crate) fn branches(&self) -> Vec<(String, String)> {
        let format = "--format=%(refname:lstrip=2) %(objectname)";
        let listed = self.git(&["for-each-ref", format, "refs/heads"]).success();
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        pairs.map(|(name, head)| (name.to_owned(), head.to_owned())).collect()
    }

    pub(crate) fn is_public(&self) -> bool {
        self.token.lock().unwrap().is_none()
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let token = self.token.lock().unwrap();
        token.is_none() || *token == basic(headers).map(|(_, password)| password)
    }

    fn serve(&self, service: &str, request: &Parts, body: &[u8]) -> Response {
        let mut backend = git();
        // As on GitHub and GitLab, a history can be fetched without its files.
        backend.args(["-c", "uploadpack.allowFilter=true"]);
        backend.args(["-c", "http.receivepack=true", "http-backend"]);
        backend
            .env("GIT_PROJECT_ROOT", &self.dir)
            .env("GIT_HTTP_EXPORT_ALL", "1")
            .env("PATH_INFO", service);
        backend
            .env("REQUEST_METHOD", request.method.as_str())
            .env("QUERY_STRING", request.uri.query().unwrap_or(""));
        for (header, variable) in [
            ("content-type", "CONTENT_TYPE"),
            ("content-encoding", "HTTP_CONTENT_ENCODING"),
            ("git-protocol", "GIT_PROTOCOL"),
        ] {
            backend.envs(
                request
                    .headers
                    .get(header)
                    .map(|value| (variable, value.to_str().unwrap())),
            );
        }
        // The backend exits when its pipes close, so it needs no watchdog, which would add to the benchmark's times.
        let mut child = backend
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut input = child.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            scope.spawn(move || input.write_all(body));
            child.wait_with_output().unwrap().stdout
        });
        self.count(service, body, &output);
        cgi_response(&output)
    }

    fn count(&self, service: &str, request: &[u8], response: &[u8]) {
        let mut traffic = self.traffic.lock().unwrap();
        match service {
            // Before version 2 of the protocol, the greeting is the list of refs.
            "/info/refs" if find(response, b"version 2\n").is_none() => traffic.ref_lookups += 1,
            "/git-upload-pack" if find(request, b"command=ls-refs").is_some() => traffic.ref_lookups += 1,
            "/git-upload-pack" if find(response, b"PACK").is_some() => traffic.fetches += 1,
            _ => {}
        }
    }
}

fn cgi_response(output: &[u8]) -> Response {
    let (head, body) = output.split_at(find(output, b"\r\n\r\n").expect("git http-backend sends headers") + 4);
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(head)
        .unwrap()
        .lines()
        .filter_map(|line| line.split_once(": "))
    {
        response = match name {
            "Status" => response.status(value.split(' ').next().unwrap()),
            _ => response.header(name, value),
        };
    }
    response.body(Body::from(body.to_vec())).unwrap()
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

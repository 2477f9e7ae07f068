//! The state of the fake Git provider.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use coracle_protocol::GitProvider;
use serde_json::{Value, json};

use super::{ApiCall, ProviderStatus, requests::Request};
use crate::{Repo, git::Hosted, github, webhook::Names};

pub(super) struct Project {
    pub(super) provider: GitProvider,
    /// The API's origin.
    pub(super) origin: String,
    pub(super) repo_url: String,
    pub(super) path: String,
    pub(super) old_path: Option<String>,
    pub(super) hosted: Arc<Hosted>,
    pub(super) token: String,
    pub(super) app: Option<Arc<github::Shared>>,

    /// The names of the owner's other repositories.
    pub(super) empty_repositories: Vec<String>,
    pub(super) requests: Vec<Request>,
    pub(super) statuses: HashMap<String, Vec<ProviderStatus>>,
    pub(super) newest_pipeline: u64,
    pub(super) comments: Vec<Comment>,
    pub(super) hooks: Vec<Value>,
    /// The events that GitHub lets a webhook subscribe to.
    pub(super) hook_events: Vec<&'static str>,
    pub(super) calls: Vec<ApiCall>,
    /// The times of the writes that count towards GitHub's limits.
    pub(super) writes: Vec<Instant>,

    pub(super) down: bool,
    pub(super) writable: bool,
    pub(super) limited_writes: (usize, Duration),
    pub(super) spent_until: Option<Instant>,
    pub(super) closing: Option<u64>,

    last_id: u64,
    known_commits: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Token = 1,
    App,
    Stranger,
}

pub(super) struct Comment {
    pub(super) id: u64,
    pub(super) request: u64,
    pub(super) author: Author,
    pub(super) body: String,
    pub(super) edits: usize,
}

impl Author {
    pub(super) fn login(self) -> &'static str {
        match self {
            Self::Token => "deployer",
            Self::App => "coracle[bot]",
            Self::Stranger => "dev",
        }
    }
}

impl Comment {
    pub(super) fn edit(&mut self, body: &str) {
        body.clone_into(&mut self.body);
        self.edits += 1;
    }
}

impl Project {
    pub(super) fn new(provider: GitProvider, origin: &str, repo: &Repo, token: String) -> Self {
        Self {
            provider,
            origin: origin.to_owned(),
            repo_url: repo.url().to_owned(),
            path: Names::of(repo.url()).path,
            old_path: None,
            hosted: repo.hosted.clone(),
            token,
            app: None,
            empty_repositories: Vec::new(),
            requests: Vec::new(),
            statuses: HashMap::new(),
            newest_pipeline: 1,
            comments: Vec::new(),
            hooks: Vec::new(),
            hook_events: super::github::HOOK_EVENTS.to_vec(),
            calls: Vec::new(),
            writes: Vec::new(),
            down: false,
            writable: true,
            limited_writes: (0, Duration::ZERO),
            spent_until: None,
            closing: None,
            // GitHub's ids do not fit in 32 bits.
            last_id: 5_000_000_000,
            known_commits: HashSet::new(),
        }
    }

    pub(super) fn prefix(&self) -> &'static str {
        match self.provider {
            GitProvider::GitHub => "/api/v3",
            GitProvider::GitLab => "/gitlab/api/v4",
        }
    }

    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn add_comment(&mut self, request: u64, author: Author, body: &str) -> &Comment {
        let id = self.new_id();
        self.comments.push_mut(Comment {
            id,
            request,
            author,
            body: body.to_owned(),
            edits: 0,
        })
    }

    pub(super) fn add_hook(&mut self, mut hook: Value) -> &Value {
        hook["id"] = json!(self.new_id());
        self.hooks.push_mut(hook)
    }

    pub(super) fn hook_position(&self, id: &str) -> Option<usize> {
        self.hooks
            .iter()
            .position(|hook| hook["id"].as_u64() == id.parse().ok())
    }

    pub(super) fn has_commit(&mut self, commit: &str) -> bool {
        let exists = self.known_commits.contains(commit)
            || (commit.len() == 40
                && self
                    .hosted
                    .git(&["cat-file", "-e", &format!("{commit}^{{commit}}")])
                    .code
                    == 0);
        self.known_commits.extend(exists.then(|| commit.to_owned()));
        exists
    }

    /// Returns the refs that contain the commit. `under` is `refs/heads` or `refs/tags`.
    pub(super) fn refs_holding(&self, commit: &str, under: &str) -> Vec<String> {
        let found = self.hosted.git(&[
            "for-each-ref",
            "--format=%(refname:lstrip=2)",
            "--contains",
            commit,
            under,
        ]);
        found.success().lines().map(str::to_owned).collect()
    }
}

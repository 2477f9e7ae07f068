//! Repositories as maps from refs to commits, and from commits to renders.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use coracle_protocol::{Commit, Fault, Refs, Render, RepoCredential, RepoKey, RepoUrl};
use coracle_source::{RenderRequest, Sources};
use serde_json::Value;

use super::Fate;

pub(super) struct FakeGit {
    fate: Arc<Fate>,
    refs: Mutex<BTreeMap<RepoKey, Refs>>,
    commits: Mutex<BTreeMap<Commit, Vec<Value>>>,
}

impl FakeGit {
    pub(super) fn new(fate: Arc<Fate>) -> Self {
        Self { fate, refs: Mutex::default(), commits: Mutex::default() }
    }

    /// Moves the refs to a new commit, which renders to `objects` with the app's name in place of `APP`.
    pub(super) fn push(&self, url: &str, refs: &[&str], objects: &[Value]) -> RepoKey {
        let (key, mut commits) = (url.parse::<RepoUrl>().unwrap().key(), self.commits.lock().unwrap());
        let commit = Commit::try_from(format!("{:040x}", commits.len() + 1)).unwrap();
        commits.insert(commit.clone(), objects.to_vec());
        let moved = refs.iter().map(|name| ((*name).to_owned(), commit.clone()));
        self.refs.lock().unwrap().entry(key.clone()).or_default().extend(moved);
        key
    }
}

#[async_trait]
impl Sources for FakeGit {
    async fn refs(&self, url: &RepoUrl, _: Option<&RepoCredential>) -> Result<Refs, Fault> {
        self.fate.call(format!("git refs {url}")).await;
        self.refs.lock().unwrap().get(&url.key()).cloned().ok_or_else(|| Fault::lasting("not found"))
    }

    async fn render(&self, request: &RenderRequest<'_>) -> Result<Render, Fault> {
        self.fate.call(format!("git render {} for {}", request.commit, request.app)).await;
        let objects = serde_json::to_string(&self.commits.lock().unwrap()[request.commit]).unwrap();
        Ok(Render {
            objects: serde_json::from_str(&objects.replace("APP", request.app.as_str())).unwrap(),
            ..Render::default()
        })
    }
}

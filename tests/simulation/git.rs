//! Repositories as maps from refs to commits, and from commits to renders.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use coracle_core::revision::ChangedPaths;
use coracle_protocol::{
    CommitFacts, Fault, Permission, Reads, Reference, Refs, Render, RepoAccess, RepoKey, RepoUrl, Revision, Secret,
    Timestamp,
};
use coracle_source::{
    BrowseRequest, Browsed, CredentialProvider, FetchKind, RenderRequest, Resolved, SameRequest, Sources,
};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    environment::{Environment, Miss},
    fate::{Call, Port, contains_any},
    managers::{self, Path},
};

/// The base64 of the prefix that every Secret value here has.
const ENCODED_CANARY: &str = "Q0FOQVJZ";
/// The adapter's own timeouts.
const REFS_TIMEOUT: Duration = Duration::from_secs(10);
const FETCH_TIMEOUT: Duration = Duration::from_mins(1);

/// One app's folder in a commit. `APP` in an object is replaced with the app's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Folder {
    Objects(Vec<Value>),
    Malformed,
    /// The render call is described as `deadly`, so that a test can kill the worker that makes it.
    Deadly,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Git {
    refs: BTreeMap<RepoKey, Refs>,
    /// Each commit's folders, by app name. The folder `*` serves every app that has none of its own.
    commits: BTreeMap<Revision, BTreeMap<String, Folder>>,
    /// When a commit stopped being the head of its branch.
    pub(crate) replaced_at: BTreeMap<Revision, Timestamp>,
    parents: BTreeMap<Revision, Vec<Revision>>,
    /// The refs that a lagging replica returns to the next requests. The last entry is used first.
    #[serde(skip)]
    pub(crate) stale_answers: Vec<Refs>,
    #[serde(skip)]
    pub(crate) slow_host: Option<SlowHost>,
    /// The commits of the slow host that each environment has cached.
    #[serde(skip)]
    fetched: BTreeSet<(usize, Revision)>,
}

#[derive(Clone, Copy)]
pub(crate) struct SlowHost {
    pub(crate) name: &'static str,
    pub(crate) fetch_time: Duration,
    pub(crate) lists_refs: bool,
}

impl Git {
    pub(crate) fn push(&mut self, url: &str, refs: &[&str], app: &str, folder: Folder, now: Timestamp) -> RepoKey {
        let key = repo_key(url);
        let parent = self.head(url);
        let commit = Revision::try_from(format!("{:07}{:033}", self.commits.len() + 1, 0)).unwrap();
        let mut folders = parent
            .as_ref()
            .map(|parent| self.commits[parent].clone())
            .unwrap_or_default();
        folders.insert(app.to_owned(), folder);
        self.commits.insert(commit.clone(), folders);
        self.parents.insert(commit.clone(), Vec::from_iter(parent.clone()));
        self.replaced_at.extend(parent.map(|parent| (parent, now)));
        self.refs
            .entry(key.clone())
            .or_default()
            .extend(refs.iter().map(|name| ((*name).to_owned(), commit.clone())));
        key
    }

    /// Opens a pull request. Returns its head commit, and the commit that merges it into `main`.
    pub(crate) fn open_request(&mut self, url: &str, number: u64, app: &str, folder: &Folder) -> (Revision, Revision) {
        let base = self.head(url).unwrap();
        let [head, merge] = ["head", "merge"].map(|end| {
            let name = format!("refs/pull/{number}/{end}");
            let key = self.push(url, &[&name], app, folder.clone(), Timestamp::default());
            self.refs[&key][&name].clone()
        });
        self.replaced_at.remove(&base);
        self.parents.insert(merge.clone(), vec![base, head.clone()]);
        (head, merge)
    }

    pub(crate) fn head(&self, url: &str) -> Option<Revision> {
        self.refs.get(&repo_key(url))?.get("refs/heads/main").cloned()
    }

    /// Whether any commit has this field in an object of this name.
    pub(crate) fn ever_stated(&self, name: &str, path: &Path) -> bool {
        let mut folders = self.commits.values().flatten();
        let is_named = |one: &Value| name.ends_with(name_of(one).trim_start_matches("APP"));
        let states = |one: &Value| is_named(one) && managers::fields(one).contains_key(path);
        folders.any(|(_, folder)| matches!(folder, Folder::Objects(all) if all.iter().any(states)))
    }

    pub(crate) fn ever_had(&self, app: &str, name: &str) -> bool {
        let mut folders = self.commits.values().filter_map(|folders| folders.get(app));
        folders.any(|folder| matches!(folder, Folder::Objects(all) if all.iter().any(|one| name_of(one) == name)))
    }

    fn folder(&self, commit: &Revision, app: &str) -> &Folder {
        self.commits[commit]
            .get(app)
            .unwrap_or_else(|| &self.commits[commit]["*"])
    }

    pub(crate) fn objects(&self, commit: &Revision, app: &str) -> Option<Vec<Value>> {
        let Folder::Objects(objects) = self.folder(commit, app) else {
            return None;
        };
        Some(serde_json::from_str(&json!(objects).to_string().replace("APP", app)).unwrap())
    }
}

#[expect(clippy::needless_pass_by_value, reason = "made for `map_err`")]
fn unreachable(miss: Miss) -> Fault {
    Fault::transient(format!("the Git host failed: {miss:?}"))
}

impl Environment {
    async fn call_git(&self, what: String) -> Result<(), Fault> {
        let call = Call {
            port: Port::Git,
            writes: false,
            what,
        };
        self.call(call, drop).await.map_err(unreachable)
    }

    fn slow_host(&self, url: &RepoUrl) -> Option<SlowHost> {
        let host = self.outside.git().slow_host;
        host.filter(|host| url.host() == host.name)
    }

    /// A fetch takes no time, unless its host is slow and this environment has not cached the commit.
    async fn download(&self, url: &RepoUrl, commit: &Revision) -> Result<(), Fault> {
        let key = (self.id, commit.clone());
        let host = self.slow_host(url);
        let Some(host) = host.filter(|_| !self.outside.git().fetched.contains(&key)) else {
            return Ok(());
        };
        sleep(host.fetch_time.min(FETCH_TIMEOUT)).await;
        if host.fetch_time > FETCH_TIMEOUT {
            self.outside.fate.note(format_args!("git fetch timed out"));
            return Err(unreachable(Miss::NoAnswer));
        }
        self.outside.git().fetched.insert(key);
        Ok(())
    }
}

#[async_trait]
impl Sources for Environment {
    async fn resolve(
        &self,
        url: &RepoUrl,
        references: &[Reference],
        credentials: Arc<dyn CredentialProvider>,
    ) -> Resolved {
        if let Some(host) = self.slow_host(url) {
            let listing = if host.lists_refs {
                sleep(Duration::from_millis(800)).map(Ok).boxed()
            } else {
                sleep(REFS_TIMEOUT).map(|()| Err(unreachable(Miss::NoAnswer))).boxed()
            };
            credentials.limit_fetch(url, FetchKind::Refs, listing).await?;
        }
        let outside = self.outside.clone();
        let key = url.key();
        let call = Call {
            port: Port::Git,
            writes: false,
            what: format!("git refs {url}"),
        };
        let answer = move |_| {
            let mut git = outside.git();
            git.stale_answers.pop().or_else(|| git.refs.get(&key).cloned())
        };
        let refs = self.call(call, answer).await;
        let refs = refs
            .map_err(unreachable)?
            .ok_or_else(|| Fault::permanent("not found"))?;
        Ok(references
            .iter()
            .map(|one| coracle_core::revision::resolve(&refs, one).map(Option::unwrap))
            .collect())
    }

    async fn fetch(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        credentials: Arc<dyn CredentialProvider>,
    ) -> Result<(), Fault> {
        credentials
            .limit_fetch(url, FetchKind::Content, Box::pin(self.download(url, commit)))
            .await
    }

    async fn commit(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        _: Arc<dyn CredentialProvider>,
    ) -> Result<CommitFacts, Fault> {
        self.download(url, commit).await?;
        let parents = self.outside.git().parents.get(commit).cloned().unwrap_or_default();
        // Commits are numbered in the order in which they were made.
        let committed_at = Timestamp::from_millis(commit.short().parse().unwrap());
        Ok(CommitFacts {
            parents,
            committed_at,
            ..CommitFacts::default()
        })
    }

    async fn is_on_branch_or_tag(
        &self,
        url: &RepoUrl,
        commit: &Revision,
        _: Arc<dyn CredentialProvider>,
    ) -> Result<bool, Fault> {
        let git = self.outside.git();
        let parent = |commit: &&Revision| git.parents.get(*commit)?.first();
        let heads = git.refs[&url.key()]
            .iter()
            .filter(|(name, _)| !name.starts_with("refs/pull/"));
        Ok(heads
            .flat_map(|(_, head)| std::iter::successors(Some(head), parent))
            .any(|held| held == commit))
    }

    async fn are_same(&self, _: SameRequest) -> Result<bool, Fault> {
        Err(Fault::permanent("these repositories have no files to compare"))
    }

    async fn changes(
        &self,
        url: &RepoUrl,
        from: &Revision,
        to: &Revision,
        _: Arc<dyn CredentialProvider>,
    ) -> Result<(Arc<ChangedPaths>, CommitFacts), Fault> {
        self.download(url, to).await?;
        self.call_git(format!("git changes {url}")).await?;
        let git = self.outside.git();
        let before = &git.commits[from];
        let after = &git.commits[to];
        let changed = before
            .keys()
            .chain(after.keys())
            .filter(|app| before.get(*app) != after.get(*app));
        Ok((
            Arc::new(ChangedPaths {
                paths: changed.cloned().collect(),
                has_folders: true,
            }),
            CommitFacts::default(),
        ))
    }

    async fn ancestry(
        &self,
        _: &Reference,
        _: &str,
        _: Option<&Revision>,
        _: Arc<dyn CredentialProvider>,
    ) -> Result<Option<coracle_source::Ancestry>, Fault> {
        unreachable!("no story asks a query")
    }

    async fn refs(&self, url: &RepoUrl, _: Arc<dyn CredentialProvider>) -> Result<Refs, Fault> {
        self.call_git(format!("git refs {url}")).await?;
        Ok(self.outside.git().refs[&url.key()].clone())
    }

    async fn sign_in_to_registry(&self, _: &RepoUrl, _: Arc<dyn CredentialProvider>) -> Result<(), Fault> {
        unreachable!("no story asks a query")
    }

    async fn renderers(&self) -> Vec<(&'static str, Result<String, Fault>)> {
        unreachable!("no story asks a query")
    }

    async fn app_token(
        &self,
        _: &RepoUrl,
        _: &RepoUrl,
        _: &RepoAccess,
        _: &[Permission],
        _: Arc<dyn CredentialProvider>,
    ) -> Result<Secret, Fault> {
        Err(Fault::permanent("no GitHub App is installed here"))
    }

    async fn browse(&self, _: BrowseRequest) -> Result<Browsed, Fault> {
        Err(Fault::permanent("these repositories have no folders to list"))
    }

    async fn render(
        &self,
        RenderRequest {
            sources,
            app,
            credentials,
            ..
        }: RenderRequest,
    ) -> Result<Render, Fault> {
        let (source, commit) = &sources[0];
        self.fetch(&source.repo_url, commit, credentials).await?;
        let deadly = *self.outside.git().folder(commit, app.as_str()) == Folder::Deadly;
        let what = format!(
            "git render{} {app} at {} of {}",
            if deadly { " deadly" } else { "" },
            commit.short(),
            source.repo_url
        );
        self.call_git(what).await?;
        let objects = self.outside.git().objects(commit, app.as_str());
        let objects = objects.ok_or_else(|| Fault::permanent("a.yaml, line 1: it is malformed"))?;
        let contents = coracle_core::Hasher::public().of(&objects);
        Ok(Render {
            objects,
            reads: Reads {
                paths: [app.to_string(), "*".into()].into(),
                contents: json!(contents).as_str().unwrap().to_owned(),
                ..Reads::default()
            },
            ..Render::default()
        })
    }
}

/// Builds an object of any kind that the fake cluster has. `value` is its data, or its image.
pub(crate) fn object(kind: &str, name: &str, value: &str, wave: usize) -> Value {
    let annotations = json!({"argocd.argoproj.io/sync-wave": wave.to_string()});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}});
    match kind {
        "ConfigMap" => object["data"] = json!({"value": value}),
        "Secret" => object["data"] = json!({"value": format!("{ENCODED_CANARY}{value:0>4}")}),
        _ => {
            object["apiVersion"] = if kind == "Job" { "batch/v1" } else { "apps/v1" }.into();
            object["spec"] = json!({"selector": {"matchLabels": {"name": name}},
                                    "template": {"spec": {"containers": [{"name": "main", "image": value}]}}});
        }
    }
    object
}

pub(crate) fn hook(name: &str, phase: &str, image: &str, policy: &str) -> Value {
    let mut job = object("Job", name, image, 0);
    job["metadata"]["annotations"] =
        json!({"argocd.argoproj.io/hook": phase, "argocd.argoproj.io/hook-delete-policy": policy});
    job
}

/// One ConfigMap for each letter, in alternating waves.
pub(crate) fn maps(letters: &str, value: &str) -> Folder {
    let map = |(index, letter)| object("ConfigMap", &format!("APP-{letter}"), value, index % 2);
    Folder::Objects(letters.chars().enumerate().map(map).collect())
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(crate) fn value_of(object: &Value) -> &str {
    let image = &object["spec"]["template"]["spec"]["containers"][0]["image"];
    object["data"]["value"].as_str().or(image.as_str()).unwrap()
}

pub(crate) fn is_hook(object: &Value) -> bool {
    object["kind"] == "Job"
}

pub(crate) fn repo_key(url: &str) -> RepoKey {
    url.parse::<RepoUrl>().unwrap().key()
}

pub(crate) fn has_canary(text: &str) -> bool {
    contains_any(text, &["CANARY", ENCODED_CANARY])
}

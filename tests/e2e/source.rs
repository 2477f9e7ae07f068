//! Fetching and rendering, against a real Git host.

use std::{
    fs,
    os::unix::fs::symlink,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, body::Bytes, http::request::Parts};
use coracle_host::SystemClock;
use coracle_protocol::{
    ApiResource, Content, Discovery, Fault, Reference, Render, RepoAccess, RepoCredential, RepoUrl, Secret,
};
use coracle_rig::{Answer, Repo, TlsFront, http_client, scratch_dir, unique_repo};
use coracle_source::{CredentialProvider, PluginRunner, RemoteSources, RenderRequest, Sources};
use futures_util::future::join_all;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::{net::TcpListener, task::spawn_blocking};

use crate::{
    manifests::patched,
    replies::name_of,
    shared_charts,
    world::{NO_SCHEDULE, World},
};

/// A credential provider that has one credential for every URL.
pub(crate) struct Everywhere(pub(crate) Option<RepoCredential>);

#[async_trait::async_trait]
impl CredentialProvider for Everywhere {
    async fn access(&self, _: &RepoUrl) -> Result<RepoAccess, Fault> {
        Ok(RepoAccess {
            credential: self.0.clone(),
            ..RepoAccess::default()
        })
    }
}

struct Client {
    sources: RemoteSources,
    cache: TempDir,
    credential: Option<RepoCredential>,
    /// Added to the source, whose path is otherwise `app`.
    settings: Value,
}

impl Client {
    fn new() -> Self {
        let cache = scratch_dir("cache");
        Self {
            sources: RemoteSources::new(cache.path().join("git"), PluginRunner::Disabled, Arc::new(SystemClock)),
            cache,
            credential: None,
            settings: json!({}),
        }
    }

    async fn render(&self, url: &str, commit: &str) -> Result<Render, Fault> {
        let source = patched(json!({"repoURL": url, "path": "app"}), self.settings.clone());
        let [group, version, kind, plural] = ["a.test", "v1", "Widget", "widgets"].map(str::to_owned);
        let resources = vec![ApiResource {
            group,
            version,
            kind,
            plural,
            namespaced: true,
        }];
        let request = RenderRequest {
            cluster: Discovery {
                server_version: "v1.34.1-eks-113cf36".into(),
                resources,
                ..Discovery::default()
            },
            ..shared_charts::request(source, commit, Everywhere(self.credential.clone()))
        };
        self.sources.render(request).await
    }

    async fn names(&self, url: &str, commit: &str) -> Vec<String> {
        let objects = self.render(url, commit).await.unwrap().objects;
        objects.iter().map(|object| name_of(object).to_owned()).collect()
    }

    async fn refuses(&self, url: &str, commit: &str, expected: &str) {
        let fault = self.render(url, commit).await.unwrap_err();
        assert!(
            fault.message.contains(expected) && !fault.transient,
            "expected {expected:?} in {fault:?}"
        );
    }

    /// Resolves the refs that the tests make, as far as they exist.
    async fn refs(&self, url: &str) -> Result<Value, Fault> {
        let names = [
            "HEAD",
            "refs/heads/main",
            "refs/heads/topic",
            "refs/tags/v1",
            "refs/pull/1/head",
        ];
        let all = names.map(|name| Reference {
            url: url.parse().unwrap(),
            target: name.into(),
            content: Content::Tree,
        });
        let found = self
            .sources
            .resolve(&all[0].url, &all, Arc::new(Everywhere(self.credential.clone())))
            .await?;
        Ok(names
            .into_iter()
            .zip(found)
            .filter_map(|(name, commit)| Some((name, commit.ok()?.to_string())))
            .collect())
    }
}

async fn new_repo() -> Repo {
    spawn_blocking(|| unique_repo("source")).await.unwrap()
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

/// Runs `git` with the words of `line`, and returns what it printed.
pub(crate) fn git(repo: &Repo, line: &str) -> String {
    repo.git(&line.split(' ').collect::<Vec<_>>())
        .success()
        .trim()
        .to_owned()
}

fn push_app(repo: &Repo, name: &str) -> String {
    repo.write("app/a.yaml", config_map(name)).push(name).commit
}

/// Bytes that do not compress.
fn ballast(seed: u8, bytes: u32) -> Vec<u8> {
    (0..bytes / 32)
        .flat_map(|block| Sha256::digest(format!("{seed} {block}")))
        .collect()
}

/// Another URL for the repository, and the bytes sent from there. It can hide that the host knows protocol 2.
async fn relay(repo: &Repo, old_protocol: bool) -> (String, Arc<AtomicUsize>) {
    let upstream = repo.url().to_owned();
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let forward = move |mut request: Parts, body: Bytes| async move {
        if old_protocol {
            request.headers.remove("git-protocol");
        }
        let url = request.uri.to_string().replace("/relayed", &upstream);
        let forward = move || {
            let response = http_client()
                .request(request.method, url)
                .headers(request.headers)
                .body(body)
                .send()
                .unwrap();
            (
                [("content-type", response.headers()["content-type"].clone())],
                response.bytes().unwrap(),
            )
        };
        let response = spawn_blocking(forward).await.unwrap();
        counter.fetch_add(response.1.len(), Ordering::Relaxed);
        response
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/relayed", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(forward)).into_future());
    (url, sent)
}

#[tokio::test]
async fn head_branches_peeled_tags_and_full_names_resolve_in_either_protocol() {
    let client = Client::new();
    let repo = new_repo().await;
    let urls = [repo.url().to_owned(), relay(&repo, true).await.0];
    for url in &urls {
        assert_eq!(client.refs(url).await.unwrap(), json!({}));
    }
    let first = push_app(&repo, "first");
    repo.annotated_tag("v1");
    let second = push_app(repo.switch("topic"), "second");
    git(&repo, "push origin HEAD:refs/pull/1/head");
    let expected = json!({"HEAD": first, "refs/heads/main": first, "refs/heads/topic": second, "refs/tags/v1": first, "refs/pull/1/head": second});
    for url in &urls {
        assert_eq!(client.refs(url).await.unwrap(), expected);
    }
    assert_eq!((repo.traffic().ref_lookups, repo.traffic().fetches), (4, 0));
}

#[tokio::test]
async fn a_commit_is_fetched_once_and_nothing_in_the_cache_folder_matters() {
    let client = Client::new();
    let repo = new_repo().await;
    let first = push_app(&repo, "first");
    for names in join_all((0..8).map(|_| client.names(repo.url(), &first))).await {
        assert_eq!(names, ["first"]);
    }
    assert_eq!(fs::read_dir(client.cache.path().join("git")).unwrap().count(), 0);
    fs::remove_dir_all(client.cache.path()).unwrap();
    assert_eq!(client.names(repo.url(), &first).await, ["first"]);
    assert_eq!((repo.traffic().requests, repo.traffic().fetches), (2, 1));
    assert_eq!(client.names(repo.url(), &push_app(&repo, "second")).await, ["second"]);
}

#[tokio::test]
async fn a_fetch_brings_neither_history_nor_what_is_cached() {
    for old_protocol in [false, true] {
        let client = Client::new();
        let repo = new_repo().await;
        // Without this, the old protocol serves `older` only as part of a branch's history.
        repo.configure("uploadpack.allowReachableSHA1InWant", "true");
        let (url, sent) = relay(&repo, old_protocol).await;
        push_app(repo.write("history", ballast(0, 500_000)), "ancient");
        // Changes to this file are sent as deltas on the cached copy.
        let large = |name| format!("{}# {}\n", config_map(name), hex::encode(ballast(1, 100_000)));
        let older = repo
            .remove("history")
            .write("app/a.yaml", large("older"))
            .push("older")
            .commit;
        let first = repo.write("app/a.yaml", large("first")).push("first").commit;
        assert_eq!(client.names(&url, &first).await, ["first"]);
        let bytes = sent.swap(0, Ordering::Relaxed);
        assert!(
            (100_000..200_000).contains(&bytes),
            "{bytes} bytes, old protocol: {old_protocol}"
        );

        let second = repo.write("app/a.yaml", large("second")).push("second").commit;
        let unchanged = repo.push("nothing").commit;
        for (commit, name) in [(second, "second"), (unchanged, "second"), (older, "older")] {
            assert_eq!(client.names(&url, &commit).await, [name]);
            assert!(sent.swap(0, Ordering::Relaxed) < 10_000, "{name}");
        }
        assert_eq!(repo.traffic().fetches, 4);
    }
}

#[tokio::test]
async fn a_search_for_an_older_commit_stops_early_and_serves_its_neighbours() {
    let client = Client::new();
    let repo = new_repo().await;
    let (url, sent) = relay(&repo, true).await;
    push_app(repo.write("history", ballast(0, 500_000)), "ancient");
    repo.remove("history");
    let commits: Vec<_> = (0..9).map(|number| push_app(&repo, &format!("v{number}"))).collect();
    for number in [7, 5, 8] {
        assert_eq!(client.names(&url, &commits[number]).await, [format!("v{number}")]);
    }
    assert!(sent.load(Ordering::Relaxed) < 100_000);
    assert_eq!(repo.traffic().fetches, 1);
}

#[tokio::test]
async fn the_least_recently_used_commit_is_evicted() {
    let mut client = Client::new();
    client.sources = RemoteSources::with_cache_limit(
        client.cache.path().to_owned(),
        250_000,
        PluginRunner::Disabled,
        Arc::new(SystemClock),
    );
    let repos = [new_repo().await, new_repo().await, new_repo().await];
    let commits = repos
        .each_ref()
        .map(|repo| push_app(repo.write("ballast", ballast(0, 100_000)), "a"));
    for index in [0, 1, 0, 2, 0, 1] {
        assert_eq!(client.names(repos[index].url(), &commits[index]).await, ["a"]);
    }
    assert_eq!(repos.map(|repo| repo.traffic().fetches), [1, 2, 1]);
}

#[tokio::test]
async fn what_one_url_and_credential_fetched_is_not_served_to_another() {
    let mut client = Client::new();
    let private = new_repo().await;
    let other = new_repo().await;
    private.require_token(Some("right"));
    let commit = push_app(&private, "private");
    let credential = |token| {
        Some(RepoCredential {
            username: "git".into(),
            password: Secret::new(token),
        })
    };
    client.credential = credential("right");
    assert_eq!(client.refs(private.url()).await.unwrap()["HEAD"], commit);
    assert_eq!(client.names(private.url(), &commit).await, ["private"]);
    push_app(&other, "other");
    client.refuses(other.url(), &commit, "commit not found").await;
    client
        .refuses(&relay(&other, true).await.0, &commit, "commit not found")
        .await;
    client.credential = credential("wrong");
    client.refuses(private.url(), &commit, "credentials were refused").await;
    client.credential = None;
    client.refuses(private.url(), &commit, "credentials are needed").await;
}

#[tokio::test]
async fn a_failed_or_dropped_fetch_is_not_remembered() {
    let client = Client::new();
    let repo = new_repo().await;
    let commit = push_app(&repo, "a");
    client
        .refuses(
            &repo.url().replace(".git", "-gone.git"),
            &commit,
            "repository not found",
        )
        .await;
    repo.answer(Answer::Status(502));
    assert!(client.render(repo.url(), &commit).await.unwrap_err().transient);

    repo.answer(Answer::Never);
    tokio::select! {
        _ = client.render(repo.url(), &commit) => unreachable!("the host never answers"),
        () = async { while repo.traffic().requests < 2 { tokio::task::yield_now().await } } => {}
    }
    repo.answer(Answer::Normally);
    assert_eq!(client.names(repo.url(), &commit).await, ["a"]);
    assert_eq!(repo.traffic().fetches, 1);
}

#[tokio::test]
async fn a_commit_is_read_as_stored_and_only_within_itself() {
    let mut client = Client::new();
    let repo = new_repo().await;
    repo.write(".gitattributes", "* export-ignore")
        .write("common/b.yaml", config_map("b"));
    push_app(&repo, "a");
    symlink("../common/b.yaml", repo.dir().join("app/b.yaml")).unwrap();
    let linked = repo.push("link").commit;
    assert_eq!(client.names(repo.url(), &linked).await, ["a", "b"]);
    symlink("../../c.yaml", repo.dir().join("app/c.yaml")).unwrap();
    client
        .refuses(
            repo.url(),
            &repo.push("escape").commit,
            "`app/c.yaml` leads outside the repository",
        )
        .await;
    for (path, expected) in [
        ("apps/gone", "`apps/gone` does not exist in the repository"),
        ("app/a.yaml", "must be a folder"),
        ("app/../..", "outside the repository"),
        ("/app", "outside the repository"),
    ] {
        client.settings = json!({ "path": path });
        client.refuses(repo.url(), &linked, expected).await;
    }
}

#[tokio::test]
async fn a_submodule_with_no_url_is_an_error_only_where_it_would_be_read() {
    let mut client = Client::new();
    let repo = new_repo().await;
    let entry = format!("160000,{},app/vendor", push_app(&repo, "a"));
    fs::create_dir(repo.dir().join("app/vendor")).unwrap();
    git(&repo, &format!("update-index --add --cacheinfo {entry}"));
    let commit = repo.push("submodule").commit;
    for settings in [
        json!({}),
        json!({"directory": {"recurse": true, "exclude": "vendor/*"}}),
    ] {
        client.settings = settings;
        assert_eq!(client.names(repo.url(), &commit).await, ["a"]);
    }
    for settings in [
        json!({"directory": {"recurse": true}}),
        json!({"path": "app/vendor/deploy"}),
    ] {
        client.settings = settings;
        client
            .refuses(
                repo.url(),
                &commit,
                "the submodule `app/vendor`: `.gitmodules` does not exist",
            )
            .await;
    }
}

#[tokio::test]
async fn names_that_git_would_not_check_out_are_refused() {
    let client = Client::new();
    let repo = new_repo().await;
    push_app(&repo, "a");
    let app = hex::decode(git(&repo, "rev-parse HEAD:app")).unwrap();
    for (branch, name) in ["..", ".GIT", "a/b", "app"].iter().enumerate() {
        repo.write(
            "tree",
            [format!("40000 {name}\0").as_bytes(), &app, b"40000 app\0", &app].concat(),
        );
        let tree = git(&repo, "hash-object -t tree -w --literally tree");
        let commit = git(&repo, &format!("commit-tree -m odd {tree}"));
        git(&repo, &format!("push origin {commit}:refs/heads/odd-{branch}"));
        client
            .refuses(repo.url(), &commit, &format!("unsafe or repeated entry named {name:?}"))
            .await;
    }
}

#[tokio::test]
async fn a_chart_sees_the_cluster_the_app_and_the_commit() {
    let mut client = Client::new();
    let repo = new_repo().await;
    let template = config_map("{{ .Release.Name }}")
        + r#"out: {{ .Capabilities.KubeVersion.Version }} {{ semverCompare ">=1.25" .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has "a.test/v1/Widget" }} {{ .Values.id }}"#;
    repo.write("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0")
        .write("templates/a.yaml", template);
    let commit = repo.push("chart").commit;
    let id = json!({"name": "id", "value": "$ARGOCD_APP_NAME@$ARGOCD_APP_REVISION"});
    client.settings = json!({"path": ".", "helm": {"parameters": [id]}});
    let render = client.render(repo.url(), &commit).await.unwrap();
    assert_eq!(render.objects[0]["metadata"]["name"], "shop");
    assert_eq!(
        render.objects[0]["out"],
        format!("v1.34.1 true true team_shop@{commit}")
    );
    assert_eq!(
        json!([render.reads.paths, render.reads.capabilities, render.reads.commit]),
        json!([[""], true, true])
    );
}

#[test]
fn https_needs_a_trusted_certificate_and_no_home_or_git() {
    let mut world = World::new(&[NO_SCHEDULE[0], ("HOME", "")]);
    let push = world.write_config_map("a", "over TLS").push("first");
    let front = TlsFront::start(world.kube, world.repo.url());
    world.apply_shop_with(json!({"repoURL": front.url()}));
    let refusal = "the host's certificate is not from a trusted authority";
    world.wait("shop", "a certificate error", |status| {
        status["conditions"].to_string().contains(refusal)
    });
    assert!(world.cli("app get shop").stdout.contains(refusal));
    assert_eq!(world.value("a"), None);

    world.serve.set_env("SSL_CERT_FILE", front.ca_file().to_str().unwrap());
    world.serve.restart();
    world.refreshed("shop");
    world.synced("shop", &push);
    world.assert_value("a", "over TLS");
}

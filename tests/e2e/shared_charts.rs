//! Apps that use one chart share its fetch, and each runs Helm once. Nothing that is shared crosses a credential.

use std::{fs, sync::Arc};

use coracle_host::SystemClock;
use coracle_protocol::{
    Content, Discovery, Fault, Reference, RenderSettings, RepoAccess, RepoCredential, RepoUrl, Secret,
};
use coracle_rig::{Site, scratch_dir, unique_repo};
use coracle_source::{CredentialProvider, PluginRunner, RemoteSources, RenderMemory, RenderRequest, Sources};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{
    caches::wrap_tool,
    manifests::{config_map, renamed},
    publishing::Charts,
    world::{NO_SCHEDULE, World},
};

const APPS: usize = 12;
const PASSWORD: &str = "CANARY";

/// A project's credentials: the password for the URLs that begin with this text, if any.
struct PasswordFor(Option<String>);

#[async_trait::async_trait]
impl CredentialProvider for PasswordFor {
    async fn access(&self, url: &RepoUrl) -> Result<RepoAccess, Fault> {
        let applies = self.0.as_ref().is_some_and(|start| url.as_str().starts_with(start));
        let credential = RepoCredential {
            username: "ci".into(),
            password: Secret::new(PASSWORD),
        };
        Ok(RepoAccess {
            credential: applies.then_some(credential),
            ..RepoAccess::default()
        })
    }
}

/// The caches of one worker process.
pub(crate) struct Worker {
    sources: RemoteSources,
    runtime: Runtime,
    _cache: TempDir,
}

impl Worker {
    pub(crate) fn new() -> Self {
        let cache = scratch_dir("cache");
        Self {
            sources: RemoteSources::new(cache.path().to_owned(), PluginRunner::Disabled, Arc::new(SystemClock)),
            runtime: Runtime::new().unwrap(),
            _cache: cache,
        }
    }

    /// Starts all the renders together, and returns the value in each one's ConfigMap.
    pub(crate) fn render_all(&self, requests: impl IntoIterator<Item = RenderRequest>) -> Vec<Result<Value, Fault>> {
        let renders = requests.into_iter().map(|request| self.sources.render(request));
        let renders = self.runtime.block_on(join_all(renders)).into_iter();
        renders
            .map(|render| Ok(render?.objects[0]["data"]["value"].take()))
            .collect()
    }
}

pub(crate) fn request(source: Value, revision: &str, credentials: impl CredentialProvider + 'static) -> RenderRequest {
    RenderRequest {
        sources: vec![(
            serde_json::from_value(source).unwrap(),
            revision.to_owned().try_into().unwrap(),
        )],
        app: "team/shop".parse().unwrap(),
        project: "default".into(),
        namespace: "prod".into(),
        cluster: Discovery::default(),
        live: None,
        settings: RenderSettings::default(),
        memory: RenderMemory::default(),
        credentials: Arc::new(credentials),
    }
}

fn chart_request(charts: &Charts, helm: Value, credentials: PasswordFor) -> RenderRequest {
    let mut source = json!({"repoURL": charts.url(), "chart": "api", "targetRevision": "1.0.0"});
    source["helm"] = helm;
    request(source, "1.0.0", credentials)
}

/// Returns the paths that the site has sent in full.
fn downloads(site: &Site) -> Vec<String> {
    let sent = site.visits().into_iter().filter(|visit| visit.status == 200);
    sent.map(|visit| visit.path).collect()
}

fn is_refused<T>(outcome: &Result<T, Fault>) -> bool {
    outcome
        .as_ref()
        .is_err_and(|fault| fault.message.contains("credentials are needed"))
}

#[test]
fn apps_of_one_chart_in_git_share_a_fetch_and_each_runs_helm_once() {
    let dir = scratch_dir("helm");
    let log = dir.path().join("runs");
    let helm = wrap_tool(dir.path(), "helm", &format!("echo \"$1\" >>'{}'", log.display()));
    let world = World::new(&[NO_SCHEDULE[0], ("CORACLE_HELM", helm.as_str())]);
    let names = ["a", "b", "c", "d"];
    let write_template = |value| {
        let template = config_map("{{ .Release.Name }}", value);
        world.write_chart_of(&template);
    };
    let assert_deployed = |push, value, commits| {
        for name in names {
            world.synced(name, push);
            world.assert_value(name, value);
        }
        let runs = fs::read_to_string(&log).unwrap();
        assert_eq!(runs, "template\n".repeat(names.len() * commits));
        assert_eq!(world.repo.traffic().fetches, commits);
    };

    write_template("first");
    let first = world.repo.push("first");
    for name in names {
        world.apply(&renamed(world.app("shop"), name));
    }
    assert_deployed(&first, "first", 1);

    write_template("second");
    let second = world.push();
    assert_deployed(&second, "second", 2);
}

#[test]
fn concurrent_renders_of_a_remote_chart_share_their_requests_and_later_ones_see_a_change() {
    let worker = Worker::new();
    let charts = Charts::start();
    charts.publish("api", "1.0.0");
    let app = |number| {
        let helm = json!({"valuesObject": {"value": number}});
        chart_request(&charts, helm, PasswordFor(None))
    };
    for (number, value) in worker.render_all((0..APPS).map(app)).into_iter().enumerate() {
        assert_eq!(value.unwrap(), format!("1.0.0 {number}"));
    }
    assert_eq!(downloads(&charts.site), ["charts/index.yaml", "charts/api-1.0.0.tgz"]);
    // The renders that arrive during a request share the next one, which is answered with 304.
    assert!(charts.site.visits().len() <= 6, "{:?}", charts.site.visits());

    let other = charts.publish("api", "2.0.0").packed("api-2.0.0.tgz");
    charts.site.put("charts/api-1.0.0.tgz", other);
    assert_eq!(worker.render_all([app(0)]), [Ok(json!("2.0.0 0"))]);
}

#[test]
fn concurrent_renders_download_a_dependency_once() {
    let worker = Worker::new();
    let charts = Charts::start();
    charts.publish("db", "1.0.0");
    let repo = unique_repo("dependency");
    let dependency = json!({"name": "db", "version": "1.x", "repository": charts.url()});
    let chart = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]});
    let commit = repo.write("shop/Chart.yaml", chart.to_string()).push("first").commit;
    let source = json!({"repoURL": repo.url(), "path": "shop"});
    let apps = (0..APPS).map(|_| request(source.clone(), &commit, PasswordFor(None)));
    assert_eq!(worker.render_all(apps), vec![Ok(json!("1.0.0 default")); APPS]);
    assert_eq!(downloads(&charts.site), ["charts/index.yaml", "charts/db-1.0.0.tgz"]);
    assert_eq!(repo.traffic().fetches, 1);
}

#[test]
fn a_chart_fetched_with_pass_credentials_is_not_shared_with_an_app_that_lacks_it() {
    let worker = Worker::new();
    let charts = Charts::start();
    let mirror = Site::start();
    let index = charts.publish("api", "1.0.0").index();
    let index = index.replace("- api-1.0.0.tgz", &format!("- {}", mirror.url("api.tgz")));
    charts.site.put("charts/index.yaml", index);
    mirror.put("api.tgz", charts.packed("api-1.0.0.tgz"));
    mirror.require_password(PASSWORD);
    let app = |passes| {
        chart_request(
            &charts,
            json!({"passCredentials": passes}),
            PasswordFor(Some(charts.url())),
        )
    };
    let outcomes = worker.render_all([true, true, true, false].map(app));
    assert!(outcomes[..3].iter().all(Result::is_ok), "{outcomes:?}");
    assert!(is_refused(&outcomes[3]), "{outcomes:?}");
}

/// Returns a reference to the chart `api` at a site that redirects to `target`.
fn redirected(public: &Site, target: &Charts) -> [Reference; 1] {
    public.redirect("charts/index.yaml", &target.site.url("charts/index.yaml"));
    [Reference {
        url: public.url("charts").parse().unwrap(),
        target: "1.x".into(),
        content: Content::Chart("api".into()),
    }]
}

#[test]
fn a_redirected_request_is_shared_only_with_projects_that_have_the_targets_credential() {
    let worker = Worker::new();
    let public = Site::start();
    let private = Charts::start();
    private.publish("api", "1.0.0").site.require_password(PASSWORD);
    let references = redirected(&public, &private);
    let resolve = |has_credential: bool| {
        let credentials = PasswordFor(has_credential.then(|| private.url()));
        worker
            .sources
            .resolve(&references[0].url, &references, Arc::new(credentials))
    };
    let outcomes = worker
        .runtime
        .block_on(join_all([true, true, true, true, false].map(resolve)));
    assert!(outcomes[..4].iter().all(Result::is_ok), "{outcomes:?}");
    assert!(is_refused(&outcomes[4]), "{outcomes:?}");
    let statuses: Vec<_> = private.site.visits().iter().map(|visit| visit.status).collect();
    assert_eq!(statuses, [200, 304, 401]);
}

#[test]
fn a_project_does_not_revalidate_a_copy_that_was_downloaded_with_another_projects_credential() {
    let worker = Worker::new();
    let public = Site::start();
    let target = Charts::start();
    target.publish("api", "1.0.0");
    let references = redirected(&public, &target);
    for has_credential in [true, true, false, false] {
        let credentials = Arc::new(PasswordFor(has_credential.then(|| target.url())));
        let resolve = worker.sources.resolve(&references[0].url, &references, credentials);
        worker.runtime.block_on(resolve).unwrap();
    }
    let statuses: Vec<_> = target.site.visits().iter().map(|visit| visit.status).collect();
    assert_eq!(statuses, [200, 304, 200, 304]);
}

#[test]
fn a_large_folder_is_read_as_each_commit_has_it() {
    let worker = Worker::new();
    let repo = unique_repo("large");
    for number in 0..100 {
        repo.write(&format!("apps/app-{number}/a.yaml"), config_map("a", "first"));
    }
    let first = repo.push("first").commit;
    let second = repo
        .write("apps/app-7/a.yaml", config_map("a", "second"))
        .push("second")
        .commit;
    let source = json!({"repoURL": repo.url(), "path": "apps/app-7"});
    for (commit, value) in [(&first, "first"), (&second, "second"), (&first, "first")] {
        let app = request(source.clone(), commit, PasswordFor(None));
        assert_eq!(worker.render_all([app]), [Ok(json!(value))]);
    }
}

//! Every kind of fetch obeys the workers' shared limit on a slow host. The simulation tests the limit itself.

use coracle_protocol::{Fault, RepoAccess, RepoUrl};
use coracle_rig::unique_repo;
use coracle_source::{CredentialProvider, Fetch, FetchKind};
use serde_json::json;

use crate::shared_charts::{Worker, request};

/// Nothing listens here, so a fetch that ignores the limit fails in another way.
const SLOW_HOST: &str = "127.0.0.1:1";

const REFUSAL: &str = "the limit refused the fetch";

struct RefusesSlowHost;

#[async_trait::async_trait]
impl CredentialProvider for RefusesSlowHost {
    async fn access(&self, _: &RepoUrl) -> Result<RepoAccess, Fault> {
        Ok(RepoAccess::default())
    }

    async fn limit_fetch(&self, url: &RepoUrl, _: FetchKind, fetch: Fetch<'_>) -> Result<(), Fault> {
        if url.port() == 1 {
            return Err(Fault::transient(REFUSAL));
        }
        fetch.await
    }
}

#[test]
fn every_fetch_of_a_render_obeys_the_limit() {
    let url = format!("https://{SLOW_HOST}/things");
    let any_commit = "a".repeat(40);
    let repo = unique_repo("deferred");
    let kustomization = |resource: String| json!({"resources": [resource]}).to_string();
    let dependency = json!({"name": "db", "version": "1.x", "repository": url});
    let chart = json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [dependency]});
    repo.write(
        "base/kustomization.yaml",
        kustomization(format!("{url}.git//base?ref={any_commit}")),
    );
    repo.write(
        "branch/kustomization.yaml",
        kustomization(format!("{url}.git//base?ref=main")),
    );
    repo.write("file/kustomization.yaml", kustomization(format!("{url}/a.yaml")));
    repo.write("dependency/Chart.yaml", chart.to_string());
    let commit = repo.push("first").commit;

    let worker = Worker::new();
    for (source, revision) in [
        (json!({"repoURL": url, "path": "shop"}), &*any_commit),
        (
            json!({"repoURL": url, "chart": "shop", "targetRevision": "1.0.0"}),
            "1.0.0",
        ),
        (
            json!({"repoURL": format!("{SLOW_HOST}/charts"), "chart": "shop", "targetRevision": "1.0.0"}),
            "1.0.0",
        ),
        (json!({"repoURL": repo.url(), "path": "base"}), &commit),
        (json!({"repoURL": repo.url(), "path": "branch"}), &commit),
        (json!({"repoURL": repo.url(), "path": "file"}), &commit),
        (json!({"repoURL": repo.url(), "path": "dependency"}), &commit),
    ] {
        let mut renders = worker.render_all([request(source.clone(), revision, RefusesSlowHost)]);
        let fault = renders.remove(0).unwrap_err();
        assert!(fault.transient && fault.message.contains(REFUSAL), "{source}: {fault}");
    }
}

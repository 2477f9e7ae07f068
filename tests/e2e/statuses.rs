//! Commit statuses, on GitHub and GitLab.

use coracle_protocol::GitProvider;
use coracle_rig::{FakeProvider, GitHubApp, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_failed},
    hooks::pod,
    manifests::{deployment, job, patched, repository_secret},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

pub(crate) fn provider_secret(world: &World, provider: &FakeProvider, annotations: Value) -> Value {
    let secret = repository_secret(
        "repository",
        json!({"url": world.repo.url(), "password": provider.token()}),
    );
    let own = json!({"coracle/forge": provider.provider(), "coracle/forge-api": provider.api()});
    patched(secret, json!({"metadata": {"annotations": patched(own, annotations)}}))
}

/// Returns a world whose repository is private, and whose Git provider receives commit statuses.
pub(crate) fn reporting(kind: GitProvider, env: &[(&str, &str)], annotations: Value) -> (World, FakeProvider) {
    let world = World::new(env);
    let provider = FakeProvider::start(kind, &world.repo);
    world.repo.require_token(Some(&provider.token()));
    world.apply(&provider_secret(&world, &provider, annotations));
    (world, provider)
}

/// Waits for the latest status of that name. `state` is in GitHub's spelling.
#[track_caller]
pub(crate) fn shows(provider: &FakeProvider, commit: &str, name: &str, state: &str, words: &str) {
    let state = match (provider.provider(), state) {
        (GitProvider::GitLab, "pending") => "running",
        (GitProvider::GitLab, "failure") => "failed",
        (GitProvider::GitLab, "error") => "canceled",
        _ => state,
    };
    wait_for(&format!("`{name}` to be {state}: {words}"), || {
        let all = provider.statuses(commit);
        let last = all.iter().rfind(|status| status.context == name);
        last.filter(|last| last.state == state && last.description.contains(words))
            .map(drop)
            .ok_or(format!("{all:#?}"))
    });
}

fn a_commit_is_pending_and_then_has_its_result(kind: GitProvider) {
    let (world, provider) = reporting(kind, NO_SCHEDULE, json!({}));
    let ship = |image: &str| {
        world.write_object(&deployment("web", image));
        world.push().commit
    };
    world.write_config_map_in("other", "b", "1");
    let first = ship("web");
    for app in ["shop", "other"] {
        world.apply(&world.app(app));
        shows(
            &provider,
            &first,
            &format!("coracle/{app}"),
            "success",
            "Synced and Healthy",
        );
    }

    let shop_shows = |commit: &str, state, words| shows(&provider, commit, "coracle/shop", state, words);
    let stuck = ship("never-start");
    shop_shows(&stuck, "pending", "Deploying");
    world.repo.write("README.md", "nothing of any app");
    let unrelated = world.push();
    world.wait("shop", "the commit that changes nothing", |status| {
        status["sync"]["revision"] == unrelated.commit
    });
    let good = ship("web:2");
    shop_shows(&good, "success", "Synced and Healthy");
    shop_shows(&stuck, "error", "Superseded by");

    world.repo.write(
        "shop/secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {a: [CANARY}",
    );
    let broken = world.push().commit;
    shop_shows(&broken, "failure", "secret.yaml");
    world.repo.remove("shop/secret.yaml");
    shop_shows(&world.push().commit, "success", "Synced and Healthy");

    world.write_hook("PreSync", job("migrate", "run-forever"));
    let stopped = ship("web:3");
    pod(&world, "migrate", "Running");
    shop_shows(&stopped, "pending", "Deploying");
    world.coracle("app terminate-op shop");
    shop_shows(&stopped, "failure", "terminated");

    assert_eq!(provider.statuses(&unrelated.commit), []);
    for commit in [&stuck, &good, &broken, &stopped] {
        let all = provider.statuses(commit);
        assert!(
            all.len() <= 2 && all.iter().all(|status| status.context == "coracle/shop"),
            "{all:#?}"
        );
    }
}

#[test]
fn a_commit_on_github_is_pending_and_then_has_its_result() {
    a_commit_is_pending_and_then_has_its_result(GitProvider::GitHub);
}

#[test]
fn a_commit_on_gitlab_is_pending_and_then_has_its_result() {
    a_commit_is_pending_and_then_has_its_result(GitProvider::GitLab);
}

#[test]
fn a_git_provider_that_is_down_or_refuses_is_a_warning_and_the_sync_goes_on() {
    let (world, provider) = reporting(
        GitProvider::GitLab,
        NO_SCHEDULE,
        json!({"coracle/forge-context": "prod"}),
    );
    provider.set_down(true);
    world.write_config_map("a", "1");
    let commit = world.deploy_app("shop")["sync"]["revision"].take();
    world.says("shop", "ReportWarning", "503");
    provider.set_writable(false);
    provider.set_down(false);
    world.says("shop", "ReportWarning", "403");
    provider.set_writable(true);
    shows(&provider, commit.as_str().unwrap(), "prod/shop", "success", "");
    world.wait("shop", "no warning", |status| {
        condition(status, "ReportWarning").is_empty()
    });

    let exported = world.coracle("export");
    assert_contains(&exported, "coracle/forge-context: prod");
    let again = world.try_apply(&exported).success();
    assert!(!again.contains("configured"), "{again}");
}

#[test]
fn a_github_app_reports_on_an_app_that_waits_for_a_person() {
    let world = World::new(NO_SCHEDULE);
    let app = GitHubApp::start();
    let provider = FakeProvider::start(GitProvider::GitHub, &world.repo);
    provider.install(&app);
    let key = std::fs::read_to_string(app.key_file()).unwrap();
    let data = json!({"password": null, "githubAppID": GitHubApp::ID, "githubAppPrivateKey": key, "githubAppEnterpriseBaseUrl": provider.api()});
    world.apply(&patched(
        provider_secret(&world, &provider, json!({"coracle/forge-api": null})),
        json!({"stringData": data}),
    ));
    let commit = world.write_config_map("a", "1").push("first").commit;
    world.apply(&world.manual_app("shop"));
    shows(&provider, &commit, "coracle/shop", "pending", "coracle app sync shop");
    world.coracle("app sync shop");
    shows(&provider, &commit, "coracle/shop", "success", "");
}

#[test]
fn annotations_that_cannot_work_are_refused() {
    let world = World::new(NO_SCHEDULE);
    let https = "https://git.example.test/a/b";
    for (url, annotations, cause) in [
        (
            https,
            json!({"coracle/previews": "true"}),
            "must say whether this host is",
        ),
        (
            https,
            json!({"coracle/forge": "gitea"}),
            "must be `github`, `gitlab` or `none`",
        ),
        (
            "git@git.example.test:a/b",
            json!({"coracle/forge": "github"}),
            "HTTPS URL",
        ),
        (
            https,
            json!({"coracle/forge": "github", "coracle/forge-context": "a -->"}),
            "lower-case",
        ),
        (
            https,
            json!({"coracle/forge": "github", "coracle/fork-previews": "true"}),
            "needs `coracle/previews`",
        ),
    ] {
        let secret = patched(
            repository_secret("repository", json!({"url": url})),
            json!({"metadata": {"annotations": annotations}}),
        );
        assert_failed(&world.try_apply(&secret.to_string()), cause);
    }
}

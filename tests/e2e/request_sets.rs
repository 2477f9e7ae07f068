//! The pull request generator, on GitHub and GitLab.

use coracle_protocol::GitProvider;
use coracle_rig::{FakeProvider, RequestAction, unique};
use serde_json::{Value, json};

use crate::{
    control_namespace::put,
    manifests::{config_map, patched, renamed, secret_with, set_of},
    previews::announce,
    statuses::reporting,
    world::{NO_SCHEDULE, World},
};

fn open(world: &World, provider: &FakeProvider, branch: &str, labels: &[&str]) -> u64 {
    let name = branch.replace(['/', '_'], "-").to_lowercase();
    world
        .repo
        .switch("main")
        .switch(branch)
        .write("shop/a.yaml", config_map(&name, "1"))
        .push("change");
    let number = provider.open(branch, "main");
    provider.label(number, labels);
    number
}

fn apps_follow_the_requests(world: &World, provider: &FakeProvider, generator: Value) {
    world.repo.write("README.md", "").push("first");
    let first = open(world, provider, "Feature/One_", &["preview"]);
    let second = open(world, provider, "feature/two", &[]);
    open(world, provider, "chore/three", &["preview"]);
    let generator = patched(generator, json!({"filters": [{"branchMatch": "(?i)^feature/"}]}));
    world
        .repo
        .switch("Feature/One_")
        .write("shop/a.yaml", config_map("one", "1"))
        .push("change");
    let template = renamed(
        world.shop_with(json!({"targetRevision": "{{head_sha}}"})),
        "{{branch_slug}}-{{number}}",
    );
    let set = |generator: Value| set_of("requests", json!([{"pullRequest": generator}]), &template);
    world.apply(&set(generator.clone()));
    world.has_apps(&["feature-one-1"]);
    world.wait_for_value("one", "1");

    world.repo.write("shop/a.yaml", config_map("one", "2")).push("change");
    announce(world, provider, first, RequestAction::Pushed);
    world.wait_for_value("one", "2");

    // A list that fails deletes nothing.
    provider.set_down(true);
    provider.label(second, &["preview"]);
    provider.close(first);
    announce(world, provider, first, RequestAction::Closed);
    world.set_is("requests", "Unknown", "503");
    assert_eq!(world.apps(""), ["feature-one-1"]);
    provider.set_down(false);
    world.has_apps(&["feature-two-2"]);
    assert_eq!(world.value("one"), None);

    // A mistake in the generator must not be treated as a closed pull request.
    let mistyped = patched(generator.clone(), json!({"filters": [{"branchMatch": "^faeture/"}]}));
    world.apply(&set(mistyped));
    world.set_is("requests", "Suspended", "feature-two-2");
    world.apply(&set(generator));
    world.set_is("requests", "Healthy", "");

    provider.close(second);
    announce(world, provider, second, RequestAction::Closed);
    world.has_apps(&[]);
}

#[test]
fn apps_follow_githubs_pull_requests_with_the_repositorys_own_token() {
    let (world, provider) = reporting(GitProvider::GitHub, NO_SCHEDULE, json!({}));
    let path = provider.path();
    let (owner, repo) = path.split_once('/').unwrap();
    apps_follow_the_requests(
        &world,
        &provider,
        json!({"github": {"owner": owner, "repo": repo, "api": provider.api(), "labels": ["preview"]}}),
    );
}

#[test]
fn apps_follow_gitlabs_merge_requests_by_number_with_a_token_from_the_cluster() {
    let control = coracle_rig::Kube::shared().namespace("control");
    let (world, provider) = reporting(
        GitProvider::GitLab,
        &[NO_SCHEDULE[0], ("CORACLE_NAMESPACE", &control)],
        json!({}),
    );
    let name = unique("token");
    put(
        world.kube,
        &control,
        &secret_with(&name, json!({"token": provider.token()})),
    );
    let project = FakeProvider::PROJECT_ID.to_string();
    let api = provider.api().replace("api/v4", "");
    let gitlab = json!({"project": project, "api": api, "labels": ["preview"], "tokenRef": {"secretName": name, "key": "token"}});
    apps_follow_the_requests(&world, &provider, json!({"gitlab": gitlab}));
}

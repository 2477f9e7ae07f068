//! A push reaches the cluster, for each renderer and through each Git provider.

use coracle_rig::{Kube, Push, Repo, User, Webhook, unique, wait_for};
use serde_json::json;

use crate::{
    assertions::{assert_condition, assert_failed},
    manifests::{SHOP_CHART_YAML, bare, config_map, deployment, widget_crd, with_annotation, with_destination_cluster},
    policy::edit_by_hand,
    replies::history_len,
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

const SIGNING_TOKEN: &str = "whsec_Q0FOQVJZLXNpZ25pbmcta2V5LW9mLTMyLWJ5dGVzISE=";

/// Makes the folder `shop` render one ConfigMap for each name, all with the same value.
pub(crate) type Layout = fn(&Repo, &[&str], &str);

pub(crate) fn directory(repo: &Repo, names: &[&str], value: &str) {
    let _ = std::fs::remove_dir_all(repo.dir().join("shop"));
    for name in names {
        repo.write(&format!("shop/{name}.yaml"), config_map(name, value));
    }
}

pub(crate) fn chart(repo: &Repo, names: &[&str], value: &str) {
    let template = format!(
        "{{{{- range .Values.names }}}}\n---\n{}{{{{- end }}}}\n",
        config_map("{{ . }}", "{{ $.Values.value }}")
    );
    repo.write("shop/Chart.yaml", SHOP_CHART_YAML)
        .write("shop/templates/maps.yaml", template)
        .write("shop/values.yaml", json!({"names": names, "value": value}).to_string());
}

pub(crate) fn kustomization(repo: &Repo, names: &[&str], value: &str) {
    let base: Vec<_> = names.iter().map(|name| config_map(name, "unpatched")).collect();
    let patch = json!([{"op": "replace", "path": "/data/value", "value": value}]).to_string();
    let overlay = json!({"resources": ["../base"], "patches": [{"target": {"kind": "ConfigMap"}, "patch": patch}]});
    repo.write("base/maps.yaml", base.join("---\n"))
        .write("base/kustomization.yaml", "resources: [maps.yaml]\n")
        .write("shop/kustomization.yaml", overlay.to_string());
}

fn deploys_updates_prunes_and_heals(layout: Layout, hooks: [fn(&Push, &str) -> Webhook; 2]) {
    let world = World::new(&[NO_SCHEDULE[0], ("CORACLE_WEBHOOK_SECRET", SIGNING_TOKEN)]);
    layout(&world.repo, &["seed"], "0");
    world.deploy_app("shop");
    world.wait_for_first_check();
    let mut hooks = hooks.iter().cycle();
    let mut push = || {
        let push = world.repo.push("change");
        assert_eq!(
            hooks.next().unwrap()(&push, SIGNING_TOKEN).send(&world.serve.url()),
            202
        );
        world.synced("shop", &push)
    };
    let values = || ["seed", "a", "b"].map(|name| world.value(name).unwrap_or_else(|| "-".into()));

    layout(&world.repo, &["seed", "a", "b"], "0");
    push();
    assert_eq!(values(), ["0", "0", "0"]);

    layout(&world.repo, &["seed", "a", "b"], "1");
    push();
    assert_eq!(values(), ["1", "1", "1"]);

    layout(&world.repo, &["seed", "a"], "1");
    let pruned = push();
    assert_eq!(values(), ["1", "1", "-"]);
    assert_eq!(history_len(&pruned), 4);

    edit_by_hand(&world, "a", "edited");
    world.repo.write("README.md", "This commit leaves the app as it is.");
    let healed = push();
    assert_eq!(values(), ["1", "1", "-"]);
    assert_eq!(healed["history"], pruned["history"], "a heal is no deploy");
}

#[test]
fn a_directory_through_github() {
    deploys_updates_prunes_and_heals(directory, [Webhook::github, Webhook::github_form]);
}

#[test]
fn a_directory_through_gitlab() {
    deploys_updates_prunes_and_heals(directory, [Webhook::gitlab, Webhook::gitlab_signed]);
}

#[test]
fn a_directory_through_argo_cds_path_and_a_system_hook() {
    deploys_updates_prunes_and_heals(
        directory,
        [
            |push, secret| Webhook::github(push, secret).at_argo_cd_path(),
            |push, secret| Webhook::gitlab_system(push, secret).at_argo_cd_path(),
        ],
    );
}

#[test]
fn a_chart_through_github() {
    deploys_updates_prunes_and_heals(chart, [Webhook::github_form, Webhook::github]);
}

#[test]
fn a_chart_through_gitlab() {
    deploys_updates_prunes_and_heals(chart, [Webhook::gitlab_signed, Webhook::gitlab]);
}

#[test]
fn a_kustomization_through_github() {
    deploys_updates_prunes_and_heals(kustomization, [Webhook::github, Webhook::github_form]);
}

#[test]
fn a_kustomization_through_gitlab() {
    deploys_updates_prunes_and_heals(kustomization, [Webhook::gitlab, Webhook::gitlab_signed]);
}

#[test]
fn the_schedule_finds_an_unannounced_push_and_undoes_a_change_and_a_deletion_by_hand() {
    for layout in [directory, chart, kustomization] {
        let world = World::new(QUICK_SCHEDULE);
        layout(&world.repo, &["seed"], "0");
        world.deploy_app("shop");
        layout(&world.repo, &["changed", "deleted", "shared"], "1");
        world.synced("shop", &world.repo.push("no webhook is sent"));

        world.kubectl(r#"patch configmap shared --field-manager an-operator -p {"data":{"injected":"yes"}}"#);
        edit_by_hand(&world, "changed", "edited");
        world.kubectl("delete configmap deleted");
        for name in ["changed", "deleted"] {
            world.wait_for_object("configmaps", name, |live| live["data"] == json!({"value": "1"}));
        }
        assert_eq!(world.live("configmaps", "shared")["data"]["injected"], "yes");
    }
}

#[test]
fn a_quiet_app_stays_fresh_with_no_fetch_and_no_write() {
    let world = World::new(QUICK_SCHEDULE);
    chart(&world.repo, &["a", "b", "c"], "1");
    world.deploy_app("shop");
    let later = |than: &serde_json::Value| {
        world.wait("shop", "checked again", |status| {
            status["reconciledAt"].as_str() > than["reconciledAt"].as_str()
        })
    };
    let settled = later(&world.status("shop"));
    let fetches = world.repo.traffic().fetches;
    let before = world.requests().count();
    let status = later(&later(&later(&settled)));
    assert_eq!(status["operationState"], settled["operationState"]);
    assert_eq!(world.repo.traffic().fetches, fetches);
    let since: Vec<_> = world.requests().skip(before).map(|entry| entry.verb).collect();
    assert!(
        !since.is_empty() && since.iter().all(|verb| verb == "list"),
        "{since:?}"
    );
}

#[test]
fn one_sync_brings_its_namespace_a_crd_its_object_and_waves_in_order() {
    let mut world = World::new(NO_SCHEDULE);
    world.namespace = unique("made-by-coracle");
    let group = world.group();
    world.write_object(&widget_crd(&group));
    world.write_object(&bare(&format!("{group}/v1"), "Widget", "one"));
    world.write_object(&deployment("web", "never-start"));
    world.write_marker_in_wave("last", "1");
    world.repo.push("first");
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    world.apply(&app);

    let waits_for_web = format!("for Deployment {}/web", world.namespace);
    let waiting = world.wait_for_message("shop", &waits_for_web);
    assert!(world.get(&format!("{group}/v1/widgets"), "one").is_some());
    assert_eq!(world.value("last"), None);

    world.write_object(&deployment("web", "mended"));
    let status = world.synced("shop", &world.push());
    assert_ne!(
        status["operationState"]["id"], waiting["operationState"]["id"],
        "the fix supersedes the wait"
    );
    assert_eq!(status["health"]["status"], "Healthy");
    assert!(world.value("last").is_some());
}

#[test]
fn a_wait_ends_at_the_apps_deadline_naming_the_object() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&deployment("web", "never-start"));
    world.write_marker_in_wave("last", "1");
    world.define(&with_annotation(
        world.manual_app("shop"),
        "coracle/sync-timeout",
        "10s",
    ));
    assert_failed(
        &world.cli("app sync shop"),
        "Failed (TimedOut): timed out waiting for Deployment",
    );
    assert_condition(&world.status("shop"), "SyncError", "/web");
    assert_eq!(world.value("last"), None);
}

#[test]
fn a_private_repository_deploys_to_a_registered_cluster_and_neither_token_is_kept_readable() {
    // The default cluster's user has no rights, so only the Secret's token can have deployed.
    let world = World::on(Kube::shared(), User::Limited, NO_SCHEDULE);
    world.repo.require_token(Some("CANARY-git-token"));
    let push = world.write_config_map("a", "1").push("first");
    world.apply(&world.cluster_secret("prod", world.kube.server()));
    world.apply(&with_destination_cluster(world.app("shop"), "prod"));
    world.says("shop", "ComparisonError", "coracle repo add");

    world
        .serve
        .cli_with_stdin(
            &["repo", "add", world.repo.url(), "--password-stdin"],
            "CANARY-git-token\n",
        )
        .success();
    world.synced("shop", &push);
    world.assert_value("a", "1");
    let shown = [
        world.serve.log(),
        world.coracle("repo list -o json"),
        world.coracle("app list -o json"),
    ]
    .concat();
    assert!(!shown.contains("CANARY") && !shown.contains(&world.kube.token(User::Coracle)));
}

#[test]
fn a_webhook_for_a_repository_that_no_app_follows_is_reported() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("README.md", "nothing");
    world.push();
    wait_for("the delivery to be listed", || {
        world.coracle("repo list").contains("no app follows it")
    });
}

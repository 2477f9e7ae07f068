//! Secrets and settings that other tools write into the control namespace.

use coracle_rig::{Kube, Relay, User, wait_for};
use serde_json::{Value, json};

use crate::{
    manifests::{bare, config_map_with, patched, renamed, repository_secret, set_of},
    replies::elements,
    world::World,
};

/// Returns a world with its own control namespace and a short drift interval.
pub(crate) fn controlled(user: User) -> (World, String) {
    let control = Kube::shared().namespace("control");
    (
        World::on(
            Kube::shared(),
            user,
            &[("CORACLE_DRIFT_INTERVAL", "3s"), ("CORACLE_NAMESPACE", &control)],
        ),
        control,
    )
}

pub(crate) fn put(kube: &Kube, namespace: &str, object: &Value) {
    kube.kubectl_with_stdin(&["apply", "-n", namespace, "-f", "-"], &object.to_string())
        .success();
}

fn cluster(world: &World, name: &str) -> Value {
    let all = world.cli_json("cluster list");
    elements(&all)
        .find(|one| one["name"] == name)
        .cloned()
        .unwrap_or_default()
}

fn delete_secret(world: &World, control: &str, name: &str) {
    world
        .kube
        .delete(&format!("/api/v1/namespaces/{control}/secrets/{name}"));
}

fn wait_for_report(world: &World, words: &str) {
    wait_for("the report", || {
        cluster(world, "in-cluster")["message"].to_string().contains(words)
    });
}

#[test]
fn secrets_and_settings_are_followed_and_what_was_applied_wins() {
    let ((world, control), far) = (controlled(User::Coracle), Relay::start(Kube::shared()));
    let write = |object: &Value| put(world.kube, &control, object);
    let secret = world.cluster_secret("far", &far.server());
    let labelled = |env: &str| patched(secret.clone(), json!({"metadata": {"labels": {"env": env}}}));
    world.write_config_map("a", "1");
    world.write_object(&bare("v1", "Secret", "b")).push("first");
    world.repo.require_token(Some("CANARY"));
    write(&repository_secret(
        "repository",
        json!({"url": world.repo.url(), "password": "CANARY"}),
    ));
    write(&config_map_with(
        "argocd-cm",
        json!({"resource.exclusions": "- kinds: [Secret]", "url": "https://argocd.example.test"}),
    ));
    write(&labelled("prod"));
    let app = world.app_at("shop", "{{server}}");
    world.apply(&set_of(
        "all",
        json!([{"clusters": {"selector": {"matchLabels": {"env": "prod"}}}}]),
        &app,
    ));
    world.wait_for_value("a", "1");
    world.says("shop", "ExcludedResourceWarning", "Secret");
    assert_eq!(cluster(&world, "far")["readFrom"], "far");
    world.refuses("cluster rm far", "it is read from the Secret `far`");
    assert!(!world.coracle("export").contains("kind: Secret"));

    write(&renamed(labelled("dev"), "double"));
    world.set_is("all", "Healthy", "the Secret `double` is refused: another defines");
    delete_secret(&world, &control, "double");

    // An invalid object is reported, and its last valid version stays in use.
    write(&patched(labelled("dev"), json!({"stringData": {"config": "CANARY"}})));
    write(&config_map_with(
        "argocd-cm",
        json!({"installationID": "one", "resource.exclusions": "- kinds: ["}),
    ));
    wait_for_report(&world, "the Secret `far` is refused");
    let status = world.says("shop", "SyncWarning", "`installationID`");
    assert_eq!(cluster(&world, "far")["labels"]["env"], "prod");
    assert_eq!(status["sync"]["status"], "Synced");
    assert_eq!(world.get("secrets", "b"), None);
    world.apply_settings("argocd-cm", json!({}));
    world.wait_for_object("secrets", "b", |_| true);

    write(&labelled("dev"));
    world.set_is("all", "Suspended", "confirm-deletion`: shop");
    world.apply(&labelled("prod"));
    world.set_is("all", "Healthy", "");
    delete_secret(&world, &control, "repository");
    world.says("shop", "ComparisonError", "credentials are needed");
    assert_eq!(cluster(&world, "far")["labels"]["env"], "prod");
    assert!(cluster(&world, "far")["readFrom"].is_null());
}

#[test]
fn a_drift_check_that_cannot_read_the_control_namespace_removes_nothing() {
    let (mut world, control) = controlled(User::Limited);
    world.namespace.clone_from(&control);
    let grant = |verbs: &[&str]| ["secrets", "configmaps"].map(|resources| world.grant(resources, verbs));
    grant(&["get", "list"]);
    put(
        world.kube,
        &control,
        &world.cluster_secret("far", "https://127.0.0.1:1"),
    );
    wait_for("the cluster", || cluster(&world, "far").is_object());
    grant(&["get"]);
    wait_for_report(&world, "could not be read");
    assert!(cluster(&world, "far").is_object());
    delete_secret(&world, &control, "far");
    grant(&["get", "list"]);
    wait_for("the cluster to go", || cluster(&world, "far").is_null());
}

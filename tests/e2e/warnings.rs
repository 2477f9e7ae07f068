//! The API server's warnings, in an app's status.

use coracle_rig::wait_for;
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_names},
    diffs::{install, ship},
    manifests::{admission_policy, bare, crd_of, deployment, patched, secret_with, with_spec},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

const WARNING: &str = "KubernetesWarning";

pub(crate) fn with_host_pid(name: &str) -> Value {
    let mut workload = deployment(name, "web:1");
    workload["spec"]["template"]["spec"]["hostPID"] = true.into();
    workload
}

/// Waits until kubectl prints these words for the manifest, or no longer does. Admission reads its rules from a cache.
fn wait_for_kubectl(world: &World, manifest: &Value, words: &str, is_expected: bool) {
    let args = ["-n", &world.namespace, "create", "--dry-run=server", "-f", "-"];
    wait_for("the rule to be in force", || {
        let output = world.kube.kubectl_with_stdin(&args, &manifest.to_string());
        output.stderr.contains(words) == is_expected
    });
}

/// Sets the Pod Security level that the namespace warns about.
pub(crate) fn warn_at(world: &World, level: &str) {
    let namespace = &world.namespace;
    world.kubectl(&format!(
        "label namespace {namespace} --overwrite pod-security.kubernetes.io/warn={level}"
    ));
    wait_for_kubectl(world, &with_host_pid("probe"), "PodSecurity", level != "privileged");
}

/// Returns the warning after a comparison that dry-runs every object.
fn after_hard_refresh(world: &World) -> String {
    condition(&world.hard_refreshed("shop"), WARNING).to_owned()
}

fn dry_runs(world: &World) -> usize {
    world.requests().filter(|entry| entry.dry_run).count()
}

#[test]
fn a_pod_security_warning_stays_without_dry_runs_and_goes_with_its_cause() {
    let world = World::new(NO_SCHEDULE);
    warn_at(&world, "baseline");
    world.write_object(&with_host_pid("web"));
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    install(&world);
    let expected = format!("Deployment {}/web: would violate PodSecurity", world.namespace);
    world.says("shop", WARNING, &expected);
    assert_eq!(world.coracle("app get shop").matches("PodSecurity").count(), 2);

    world.wait("shop", "Healthy", |_| {
        world.refreshed("shop")["health"]["status"] == "Healthy"
    });
    let before = dry_runs(&world);
    assert!(condition(&world.refreshed("shop"), WARNING).starts_with(&expected));
    assert_eq!(dry_runs(&world), before);

    warn_at(&world, "privileged");
    assert_eq!(after_hard_refresh(&world), "");
    warn_at(&world, "baseline");
    assert!(after_hard_refresh(&world).starts_with(&expected));

    world.write_object(&deployment("web", "web:1"));
    ship(&world);
    assert_eq!(condition(&world.refreshed("shop"), WARNING), "");
}

/// The server checks a Pod template only in a create, and in an update that changes the spec.
#[test]
fn a_warning_that_an_update_does_not_repeat_stays_while_it_holds() {
    let world = World::new(NO_SCHEDULE);
    let metadata = json!({"annotations": {"scheduler.alpha.kubernetes.io/critical-pod": ""}});
    let dated = with_spec(deployment("web", "web:1"), json!({"template": {"metadata": metadata}}));
    world.write_object(&dated);
    install(&world);
    world.says("shop", WARNING, "critical-pod");
    assert!(after_hard_refresh(&world).contains("critical-pod"));

    let labelled = patched(dated, json!({"metadata": {"labels": {"team": "shop"}}}));
    world.write_object(&labelled);
    ship(&world);
    assert_condition(&world.refreshed("shop"), WARNING, "critical-pod");

    world.write_object(&deployment("web", "web:1"));
    ship(&world);
    assert_eq!(condition(&world.refreshed("shop"), WARNING), "");
}

#[test]
fn a_deprecated_version_is_named_once_for_all_its_objects() {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    let version = json!({
        "name": "v1", "served": true, "storage": true, "deprecated": true, "deprecationWarning": "use \"Mail\"",
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let crd = crd_of(&group, "Fax", "faxes", &version);
    world.write_object(&crd);
    for name in ["a", "b"] {
        let mut fax = bare(&format!("{group}/v1"), "Fax", name);
        fax["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        world.write_object(&fax);
    }
    install(&world);
    let status = world.says("shop", WARNING, "/b: use \"Mail\"");
    let message = condition(&status, WARNING);
    assert!(
        message.contains("/a, ") && message.matches("Mail").count() == 1,
        "{message}"
    );
}

#[test]
fn a_policys_warning_shows_no_secret_value_and_covers_hooks() {
    let world = World::new(NO_SCHEDULE);
    let validation = json!({"expression": "false", "messageExpression": "'weak: ' + string(object.data.password)"});
    world.kubectl_apply(
        "",
        &admission_policy(&world.namespace, "*", "secrets", &validation, "Warn"),
    );
    let secret = |name: &str| secret_with(name, json!({"password": "CANARY"}));
    wait_for_kubectl(&world, &secret("probe"), "weak: ", true);

    world.write_object(&secret("db"));
    world.write_hook("PreSync", secret("setup"));
    install(&world);
    let status = world.says("shop", WARNING, "weak: ********");
    assert_names(condition(&status, "SyncWarning"), &["/setup: ", "weak: ********"]);
    assert!(after_hard_refresh(&world).ends_with("weak: ********"));
    let whole = format!("{status}{}", world.status("shop"));
    assert!(!whole.contains("CANARY") && !whole.contains("Q0FOQVJZ"), "{whole}");
}

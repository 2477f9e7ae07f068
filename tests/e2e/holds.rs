//! Deletions that look like a mistake, or would cascade further than was meant.

use std::fs;

use coracle_rig::{Kube, Serve, User, poll_server, scratch_dir, unique_repo, wait_for};
use serde_json::{Value, json};

use crate::{
    diffs::install,
    hooks::created,
    manifests::{
        admission_policy, annotated, bare, claim, config_map, config_map_with, deployment, job, list_set, patched,
        set_of, with_annotation, with_destination_namespace, with_source,
    },
    world::{NO_SCHEDULE, World},
};

const HELD: &str = "DeletionHeldWarning";

fn write_maps(world: &World, names: &[String]) {
    let documents: Vec<_> = names.iter().map(|name| config_map(name, "1")).collect();
    world.repo.write("shop/all.yaml", documents.join("---\n"));
}

fn numbered(count: usize, pattern: &str) -> Vec<String> {
    (0..count)
        .map(|number| pattern.replace('#', &number.to_string()))
        .collect()
}

#[test]
fn dropping_most_objects_is_held_and_renaming_them_all_is_not() {
    let world = World::new(NO_SCHEDULE);
    write_maps(&world, &numbered(8, "map#-old"));
    world.deploy_app("shop");
    write_maps(&world, &numbered(8, "map#-new"));
    world.synced("shop", &world.push());
    assert_eq!(world.uid("map7-old"), None);

    write_maps(&world, &numbered(2, "map#-new"));
    world.push();
    world.says("shop", HELD, "more than half of the app");
    assert!(numbered(8, "map#-new").iter().all(|name| world.uid(name).is_some()));
    world.coracle("app confirm-deletion shop --yes");
    world.settled("shop");
    assert_eq!(world.uid("map7-new"), None);
}

#[test]
fn pruning_a_set_counts_all_its_apps_towards_a_deletion_hold() {
    let world = World::new(NO_SCHEDULE);
    let names = numbered(6, "team#");
    let elements: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
    let template = with_source(world.manual_app("{{name}}"), json!({"path": "shop"}));
    world.adopt("root", &list_set("teams", &json!(elements), &template));
    world.adopt("root", &world.manual_app("shop"));
    world.write_config_map("a", "1");
    world.define(&world.parent("root"));
    let all: Vec<_> = ["root", "shop"]
        .into_iter()
        .chain(names.iter().map(String::as_str))
        .collect();
    world.has_apps(&all);
    world.repo.remove("root/teams.json");
    world.push();
    world.says("root", HELD, "more than half of the app");
    assert_eq!(world.apps(""), all);
}

#[test]
fn an_object_keeps_its_uid_when_it_moves_to_an_app_that_the_same_commit_breaks() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("old", "moves", "1");
    world.write_config_map_in("old", "stays", "1");
    world.write_config_map_in("new", "own", "1");
    world.deploy_app("old");
    world.deploy_app("new");
    let uid = world.uid("moves");

    world.repo.remove("old/moves.yaml");
    world.write_config_map_in("new", "moves", "2");
    world
        .repo
        .write("new/bad.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: [");
    world.push();
    world.says("old", HELD, "it may have moved to the app `new`");
    assert_eq!(world.uid("moves"), uid);

    world.repo.remove("new/bad.yaml");
    let push = world.push();
    world.synced("new", &push);
    world.synced("old", &push);
    assert_eq!(world.uid("moves"), uid);
    world.assert_value("moves", "2");
}

#[test]
fn a_move_to_another_namespace_that_fails_leaves_the_old_objects() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a"]);
    // No prune in the old namespace makes room in this quota.
    let full = world.kube.namespace("full");
    world
        .kube
        .kubectl(&["-n", &full, "create", "quota", "none", "--hard=configmaps=0"])
        .success();
    let quota = format!("/api/v1/namespaces/{full}/resourcequotas/none");
    world
        .kube
        .wait_for_object(&quota, |quota| quota["status"]["used"].is_object());
    let moved = |namespace: &str| with_destination_namespace(world.app("shop"), namespace);
    for (namespace, cause) in [("absent", "absent"), (&full, "quota")] {
        world.apply(&moved(namespace));
        world.says("shop", "SyncError", cause);
        world.assert_value("a", "1");
    }
    world.apply(&moved(&world.kube.namespace("moved")));
    world.wait_until_gone("configmaps", "a");
}

fn database(label: &str) -> Value {
    let spec = json!({
        "serviceName": "db", "volumeClaimTemplates": [claim("data")],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    });
    patched(
        deployment(label, "shop"),
        json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}),
    )
}

#[test]
fn a_stateful_set_keeps_its_claims_when_it_is_recreated_and_is_held_when_it_leaves_git() {
    let world = World::new(NO_SCHEDULE);
    let write = |label| world.write_annotated(database(label), &[("sync-options", "Force=true")]);
    let has_pod = |label: &str| world.wait_for_object("pods", "db-0", |pod| pod["metadata"]["labels"]["app"] == label);
    write("first");
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    has_pod("first");
    let claim = world.path("persistentvolumeclaims", "data-db-0");
    let before = world
        .kube
        .wait_for_object(&claim, |claim| claim["metadata"]["ownerReferences"].is_array());

    write("second");
    world.synced("shop", &world.push());
    has_pod("second");
    let after = world.kube.get(&claim).unwrap();
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert!(after["metadata"]["deletionTimestamp"].is_null());

    world.repo.remove("shop/db.json");
    world.push();
    world.says("shop", HELD, "its persistent volume claims");
    assert!(world.get("apps/v1/statefulsets", "db").is_some());
}

#[test]
fn an_automatic_rollback_deletes_nothing_that_is_held() {
    let world = World::new(NO_SCHEDULE);
    write_maps(&world, &numbered(8, "map#"));
    world.deploy(&with_annotation(world.app("shop"), "coracle/auto-rollback", "true"));
    write_maps(&world, &numbered(1, "map#"));
    world.push();
    world.says("shop", HELD, "more than half of the app");
    world.write_hook("PostSync", job("check", "fail"));
    world.repo.write("shop/all.yaml", config_map("map0", "2"));
    world.push();
    world.says("shop", "RolledBackWarning", "");
    world.wait("shop", "the rollback to end", |status| {
        status["operationState"]["phase"] != "Running"
    });
    assert_eq!(
        numbered(8, "map#")
            .iter()
            .filter_map(|name| world.value(name))
            .collect::<Vec<_>>(),
        ["1"; 8]
    );
}

#[test]
fn an_app_keeps_its_objects_when_it_moves_to_a_set_that_the_same_commit_breaks() {
    let world = World::new(NO_SCHEDULE);
    let template = with_source(world.app("{{app}}"), json!({"path": "apps/{{app}}"}));
    let list = |set: &str, apps: &[&str]| {
        let entries: Value = apps.iter().map(|app| json!({"app": app})).collect();
        world.repo.write(&format!("sets/{set}.json"), entries.to_string());
    };
    for name in ["a", "b", "c", "moves"] {
        world.write_config_map_in(&format!("apps/{name}"), name, "1");
    }
    list("old", &["a", "b", "moves"]);
    list("new", &["c"]);
    world.repo.push("first");
    for set in ["old", "new"] {
        let files =
            json!({"repoURL": world.repo.url(), "revision": "main", "files": [{"path": format!("sets/{set}.json")}]});
        world.apply(&set_of(set, json!([{"git": files}]), &template));
    }
    world.has_apps(&["a", "b", "c", "moves"]);
    world.wait_for_value("moves", "1");
    let uid = world.uid("moves");

    list("old", &["a", "b"]);
    world.repo.write("sets/new.json", "[{");
    world.push();
    world.set_is("old", "Suspended", "moves");
    list("new", &["c", "moves"]);
    world.push();
    for set in ["old", "new"] {
        world.set_is(set, "Healthy", "");
    }
    poll_server("the app to pass to the other set", || {
        world.definition("moves")["metadata"]["ownerReferences"][0]["name"] == "new"
    });
    assert_eq!(world.uid("moves"), uid);
}

#[test]
fn a_policy_that_calls_a_field_immutable_sets_off_no_recreation() {
    let world = World::new(NO_SCHEDULE);
    let write = |value: &str| {
        world.write_annotated(
            config_map_with("a", json!({"value": value})),
            &[("sync-options", "Force=true")],
        )
    };
    write("1");
    install(&world);
    let name = &world.namespace;
    let uid = world.uid("a");
    let validation = json!({"expression": "false", "message": "data: Invalid value: field is immutable"});
    world.kubectl_apply("", &admission_policy(name, "UPDATE", "configmaps", &validation, "Deny"));
    let probe = ["-n", name, "label", "configmap", "a", "probe=1", "--dry-run=server"];
    wait_for("the policy to take effect", || world.kube.kubectl(&probe).code != 0);
    write("2").push("change");
    world.refuses("app sync shop", "field is immutable");
    assert_eq!(world.uid("a"), uid);
    world.assert_value("a", "1");
}

#[test]
fn a_hook_leaves_alone_an_object_of_its_name_that_is_no_hook() {
    let world = World::new(NO_SCHEDULE);
    world.kubectl("create configmap taken --from-literal value=theirs");
    let uid = world.uid("taken");
    world.write_hook("PreSync", config_map_with("taken", json!({"value": "hook"})));
    world.write_config_map("a", "1");
    world.define(&world.manual_app("shop"));
    world.refuses("app sync shop", "taken");
    assert_eq!(world.uid("taken"), uid);
    world.assert_value("taken", "theirs");
}

#[test]
fn one_name_serves_hooks_of_two_phases() {
    let world = World::new(NO_SCHEDULE);
    for phase in ["PreSync", "PostSync"] {
        world.repo.write(
            &format!("shop/{phase}.json"),
            annotated(job("notify", "shop"), &[("hook", phase)]),
        );
    }
    world.write_config_map("a", "1");
    install(&world);
    assert_eq!(created(&world), ["notify", "a", "notify"]);
}

#[test]
fn a_token_secret_is_created_after_its_service_account() {
    let world = World::new(NO_SCHEDULE);
    let token = patched(
        bare("v1", "Secret", "a-token"),
        json!({"type": "kubernetes.io/service-account-token"}),
    );
    world.write_annotated(token, &[("kubernetes.io/service-account.name", "robot")]);
    world.write_object(&bare("v1", "ServiceAccount", "robot"));
    install(&world);
    let version = |plural, name| -> u64 {
        world.live(plural, name)["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    assert!(version("serviceaccounts", "robot") < version("secrets", "a-token"));
}

#[test]
fn nothing_is_written_to_another_cluster_at_the_same_address_until_it_is_confirmed() {
    let (kube, other, folder) = (Kube::shared(), Kube::start(), scratch_dir("kubeconfig"));
    let kubeconfig = folder.path().join("config");
    fs::copy(kube.kubeconfig(User::Coracle), &kubeconfig).unwrap();
    let mut world = World {
        kube,
        repo: unique_repo("team/shop"),
        serve: Serve::start(&kubeconfig, NO_SCHEDULE),
        namespace: kube.namespace("shop"),
    };
    world.write_config_map("a", "1");
    world.deploy_app("shop");

    other.kubectl(&["create", "namespace", &world.namespace]).success();
    fs::copy(other.kubeconfig(User::Coracle), &kubeconfig).unwrap();
    world.serve.restart();
    world.fails("shop", "coracle cluster confirm in-cluster");
    world.refuses("app sync shop", "another cluster answers at this address");
    assert!(other.audit().iter().all(|entry| !entry.is_write()));

    world.coracle("cluster confirm in-cluster");
    other.wait_for_object(&world.path("configmaps", "a"), |live| live["data"]["value"] == "1");
}

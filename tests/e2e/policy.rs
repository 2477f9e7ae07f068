//! Automated sync, and the commands that pause it or override its revision.

use coracle_rig::{Push, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_failed},
    hooks::{ended, pod, waits_for},
    manifests::{bare, config_map, deployment, secret_with},
    replies::{condition, elements},
    world::{NO_SCHEDULE, World},
};

fn shop() -> World {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world
}

fn change(world: &World, value: &str) -> Push {
    world.write_config_map("a", value);
    world.push()
}

/// Changes the `value` of a live ConfigMap with `kubectl`.
pub(crate) fn edit_by_hand(world: &World, name: &str, value: &str) {
    world.kubectl(&format!(
        "patch configmap {name} -p {}",
        json!({"data": {"value": value}})
    ));
}

/// Asserts that the app differs from Git and that nothing is done about it.
#[track_caller]
fn left_alone(world: &World, value: &str) -> Value {
    // The second comparison begins after whatever the first one started.
    world.refreshed("shop");
    let status = world.refreshed("shop");
    assert_eq!(status["sync"]["status"], "OutOfSync", "{status:#}");
    assert_ne!(status["operationState"]["phase"], "Running", "{status:#}");
    world.assert_value("a", value);
    status
}

fn wait_for_value(world: &World, value: &str) {
    world.wait_for_value("a", value);
    ended(world);
}

fn automation(world: &World) -> Value {
    world.cli_json("app get shop")["spec"]["syncPolicy"]["automated"].take()
}

/// An automatic sync whose second wave, the ConfigMap `later`, waits for the Pod that is returned.
fn start_a_sync_that_waits(world: &World) -> String {
    world.write_marker_in_wave("later", "1");
    world.write_object(&deployment("web", "never-start"));
    world.define(&world.app("shop"));
    waits_for(world, "web");
    pod(world, "web", "Pending")
}

#[test]
fn automation_heals_and_prunes_only_as_far_as_it_is_set_to() {
    let world = shop();
    world.write_marker("old", &[]);
    let push = world.repo.push("first");
    world.apply(&world.manual_app("shop"));
    world.coracle("app set shop --sync-policy automated");
    world.synced("shop", &push);

    edit_by_hand(&world, "a", "edited");
    left_alone(&world, "edited");
    world.repo.remove("shop/old.json");
    change(&world, "2");
    wait_for_value(&world, "2");
    left_alone(&world, "2");
    assert!(world.value("old").is_some());

    world.coracle("app set shop --sync-policy automated --auto-prune --self-heal");
    assert_eq!(
        [&automation(&world)["prune"], &automation(&world)["selfHeal"]],
        [true, true]
    );
    world.wait_until_gone("configmaps", "old");
    edit_by_hand(&world, "a", "edited");
    world.refreshed("shop");
    wait_for_value(&world, "2");

    world.coracle("app set shop --sync-policy none");
    change(&world, "3");
    left_alone(&world, "2");
    assert_ne!(world.cli("app set shop --sync-policy sometimes").code, 0);
    assert_eq!(world.cli("app set nothing --sync-policy none").code, 1);
}

#[test]
fn automation_can_be_turned_off_while_an_operation_runs() {
    let world = shop();
    let pod = start_a_sync_that_waits(&world);
    world.coracle("app set shop --sync-policy none");
    assert_eq!(automation(&world), Value::Null);
    world.steer_pod(&pod, "default");
    ended(&world);
    change(&world, "2");
    left_alone(&world, "1");
}

#[test]
fn a_failed_sync_is_retried_up_to_its_limit_and_succeeds_once_the_obstacle_goes() {
    let world = shop();
    let mut obstacle = bare("v1", "ConfigMap", "a");
    obstacle["immutable"] = true.into();
    world.kube.create(&world.path("configmaps", ""), &obstacle);
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["retry"] = json!({"limit": 2, "backoff": {"duration": "1s", "factor": 1}});
    world.define(&app);
    let failed = world.wait("shop", "the last retry to fail", |status| {
        status["operationState"]["retryCount"] == 2 && status["operationState"]["reason"] == "ApplyFailed"
    });
    let status = left_alone(&world, "");
    assert_eq!(status["operationState"], failed["operationState"]);
    assert_condition(&status, "SyncError", "immutable");

    app["spec"]["syncPolicy"]["retry"]["limit"] = (-1).into();
    world.apply(&app);
    let push = change(&world, "2");
    world.wait("shop", "more retries", |status| {
        status["operationState"]["retryCount"].as_u64() > Some(2)
    });
    world.kubectl("delete configmap a");
    assert_eq!(world.synced("shop", &push)["operationState"]["phase"], "Succeeded");
}

#[test]
fn a_paused_app_is_compared_but_only_a_person_syncs_it() {
    let world = shop();
    world.write_config_map_in("other", "b", "1");
    world.deploy_app("shop");
    world.deploy_app("other");
    let paused = || ["shop", "other"].map(|app| !condition(&world.status(app), "PausedNotice").is_empty());
    world.coracle("app pause shop");
    assert_eq!(paused(), [true, false]);
    edit_by_hand(&world, "a", "edited");
    left_alone(&world, "edited");

    let mut app = world.app("shop");
    app["metadata"]["labels"] = json!({"team": "red"});
    world.apply(&app);
    let push = change(&world, "2");
    assert_eq!(left_alone(&world, "edited")["sync"]["revision"], push.commit);
    world.coracle("app sync shop");
    world.assert_value("a", "2");
    assert_eq!(paused(), [true, false]);

    world.coracle("app pause --all");
    assert_eq!(paused(), [true, true]);
    let push = change(&world, "3");
    left_alone(&world, "2");
    world.coracle("app resume --all");
    world.synced("shop", &push);
    assert_eq!(paused(), [false, false]);
    assert_eq!(world.cli("app pause nothing").code, 1);
}

#[test]
fn a_pause_stops_an_automatic_operation_between_waves_until_it_is_resumed() {
    let world = shop();
    let pod = start_a_sync_that_waits(&world);
    world.coracle("app pause shop");
    world.steer_pod(&pod, "default");
    world.wait_for_object("apps/v1/deployments", "web", |web| {
        web["status"]["availableReplicas"] == 1
    });
    world.refreshed("shop");
    world.refreshed("shop");
    assert_eq!(world.value("later"), None);

    world.coracle("app resume shop");
    wait_for("the second wave", || world.value("later"));
    assert_eq!(ended(&world)["operationState"]["phase"], "Succeeded");
}

#[test]
fn a_rollback_pins_an_automated_app_until_a_commit_changes_its_render() {
    let world = shop();
    let first = world.deploy_app("shop")["history"][0].take();
    world.write_marker("added", &[]);
    world.synced("shop", &change(&world, "2"));
    assert_failed(&world.cli("app rollback shop 99"), "99");

    world.coracle(&format!("app rollback shop {}", first["id"]));
    left_alone(&world, "1");
    assert!(world.value("added").is_some());
    world.coracle(&format!("app rollback shop {} --prune", first["id"]));
    assert_eq!(world.value("added"), None);

    let mut app = world.app("shop");
    app["metadata"]["labels"] = json!({"team": "red"});
    world.apply(&app);
    left_alone(&world, "1");
    world
        .repo
        .write("shop/a.yaml", format!("# Only a comment.\n{}", config_map("a", "2")));
    world.push();
    let status = left_alone(&world, "1");
    assert_ne!(condition(&status, "PinnedNotice"), "", "{status:#}");
    assert_eq!(
        status["history"].as_array().unwrap().last().unwrap()["revision"],
        first["revision"]
    );

    let status = world.synced("shop", &change(&world, "3"));
    assert_eq!(condition(&status, "PinnedNotice"), "");
    world.assert_value("a", "3");
}

#[test]
fn a_sync_can_name_another_revision_and_leaves_the_spec_as_it_is() {
    let world = shop();
    let first = world.repo.push("first");
    world.write_config_map("a", "2").push("second");
    world.repo.switch("trial");
    let branch = world.write_config_map("a", "3").push("trial");
    world.apply(&world.manual_app("shop"));
    for (revision, push, value) in [(&*first.commit, &first, "1"), ("trial", &branch, "3")] {
        world.coracle(&format!("app sync shop --revision {revision}"));
        assert_eq!(
            left_alone(&world, value)["operationState"]["syncResult"]["revision"],
            push.commit
        );
    }
    assert_failed(&world.cli("app sync shop --revision nowhere"), "nowhere");
    world.coracle("app sync shop");
    world.assert_value("a", "2");
}

#[test]
fn manifests_and_resources_list_what_an_app_is_made_of_without_secret_values() {
    let world = shop();
    world.write_object(&secret_with("login", json!({"password": "CANARY-1"})));
    world.write_object(&deployment("web", "x"));
    world.deploy_app("shop");
    let names = |list: &Value, pointer: &str| {
        let mut names: Vec<_> = elements(list).map(|item| item.pointer(pointer).unwrap()).collect();
        names.sort_by_key(|name| name.as_str());
        json!(names)
    };

    let yaml = world.coracle("app manifests shop");
    let objects = world.cli_json("app manifests shop");
    assert_eq!(
        json!(coracle_source::read_documents("manifests", yaml.as_bytes()).unwrap()),
        objects
    );
    assert_eq!(names(&objects, "/metadata/name"), json!(["a", "login", "web"]));
    // The last string is how `CANARY` begins in base64.
    assert!(
        yaml.contains("password") && !yaml.contains("CANARY") && !yaml.contains("Q0FOQVJZ"),
        "{yaml}"
    );

    assert_eq!(
        names(&world.cli_json("app resources shop"), "/name"),
        json!(["a", "login", "web"])
    );
    let table = world.coracle("app resources shop");
    assert!(
        table
            .lines()
            .any(|line| line.contains("Deployment") && line.contains("web")),
        "{table}"
    );
}

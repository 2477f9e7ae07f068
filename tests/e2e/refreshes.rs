//! A refresh ends, and is right, on input that is empty or that changes under it.

use coracle_rig::{Answer, Process};
use serde_json::{Value, json};

use crate::{
    diffs::{assert_no_drift, assert_reads, install},
    manifests::bare,
    never_stuck::succeeds,
    policy::edit_by_hand,
    world::{NO_SCHEDULE, World},
};

#[test]
fn a_secret_with_empty_data_or_null_values() {
    let world = World::new(NO_SCHEDULE);
    // Each form differs from the one before. The values are `CANARY` and the empty string, in base64.
    let forms = [
        ("data", json!({}), Value::Null),
        (
            "data",
            json!({"user": "Q0FOQVJZ", "password": null}),
            json!({"user": "Q0FOQVJZ", "password": ""}),
        ),
        ("data", json!({}), Value::Null),
        (
            "stringData",
            json!({"user": "CANARY", "token": null}),
            json!({"user": "Q0FOQVJZ", "token": ""}),
        ),
        ("data", Value::Null, Value::Null),
    ];
    world.apply(&world.manual_app("shop"));
    for (field, written, stored) in forms {
        let mut secret = bare("v1", "Secret", "login");
        secret[field] = written;
        world.write_object(&secret).push("another form");
        assert_reads(&world, "OutOfSync");
        assert_eq!(world.cli("app diff shop").code, 1);
        world.coracle("app sync shop");
        assert_eq!(world.live("secrets", "login")["data"], stored, "{secret}");
        assert_no_drift(&world);
    }
}

/// `ignore` stores a rule that ignores this pointer in any ConfigMap. `wakes` says whether storing the rule wakes the
/// app, which is otherwise left to a drift check.
fn the_last_rule_decides(wakes: bool, ignore: impl Fn(&World, &str)) {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    install(&world);
    world.wait_for_first_check();
    edit_by_hand(&world, "a", "edited");
    assert_reads(&world, "OutOfSync");
    for (pointer, verdict) in [("/data/value", "Synced"), ("/data/other", "OutOfSync")] {
        // A refresh reads the rules, and then asks Git.
        world.repo.answer(Answer::Never);
        let asked = world.repo.traffic().requests;
        let refresh = Process::start(world.serve.cli_command().args(["app", "get", "shop", "--refresh"]));
        refresh.wait_for("the refresh to reach Git", || world.repo.traffic().requests > asked);
        ignore(&world, pointer);
        world.repo.answer(Answer::Normally);
        assert!(succeeds(&refresh), "{}", refresh.log());
        if wakes {
            world.wait_for_sync_status("shop", verdict);
        }
        // No result from the old rule may be reused under the new rule.
        assert_reads(&world, verdict);
    }
}

#[test]
fn an_apps_ignore_rule_changed_in_mid_refresh() {
    the_last_rule_decides(true, |world, pointer| {
        let mut app = world.manual_app("shop");
        app["spec"]["ignoreDifferences"] = json!([{"kind": "ConfigMap", "jsonPointers": [pointer]}]);
        world.apply(&app);
    });
}

#[test]
fn an_ignore_rule_of_argocd_cm_changed_in_mid_refresh() {
    the_last_rule_decides(false, |world, pointer| {
        let rule = json!({"jsonPointers": [pointer]}).to_string();
        world.apply_settings(
            "argocd-cm",
            json!({"resource.customizations.ignoreDifferences.ConfigMap": rule}),
        );
    });
}

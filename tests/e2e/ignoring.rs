//! Fields and kinds that Coracle is told to leave alone.

use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_names},
    diffs::{assert_no_drift, assert_reads, install, live_deployment, ship},
    manifests::{bare, config_map_with, deployment},
    policy::edit_by_hand,
    replies::container,
    world::{NO_SCHEDULE, World},
};

fn settings(key: &str, value: &str) -> Value {
    config_map_with("argocd-cm", json!({key: value}))
}

fn app_ignoring(world: &World, rules: Value) -> Value {
    let mut app = world.manual_app("shop");
    app["spec"]["ignoreDifferences"] = rules;
    app
}

fn web(image: &str) -> Value {
    let mut web = deployment("web", image);
    web["metadata"]["labels"] = json!({"example.test/owner": "git"});
    web["spec"]["replicas"] = 1.into();
    web["spec"]["minReadySeconds"] = 1.into();
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "MODE", "value": image}, {"name": "LEVEL", "value": "info"}]);
    web
}

/// `ignore` stores a rule for Deployments, given its paths and managers.
fn rules_hide_drift_and_spare_their_fields(ignore: impl Fn(&World, Value)) {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&web("shop:1"));
    install(&world);
    let mut rule = json!({
        "jsonPointers": ["/spec/nothing/here"],
        "jqPathExpressions": [".spec.nothing[].here", r#".spec.template.spec.containers[] | select(.name == "absent")"#],
        "managedFieldsManagers": ["nobody"],
    });
    ignore(&world, rule.clone());
    assert_reads(&world, "Synced");

    let level = r#".spec.template.spec.containers[].env[] | select(.name == "LEVEL") | .value"#;
    for (edit, list, entry) in [
        (
            r#"patch deployment web -p {"spec":{"replicas":2}}"#,
            "jsonPointers",
            "/spec/replicas",
        ),
        ("set env deployment web LEVEL=debug", "jqPathExpressions", level),
        (
            r#"patch deployment web --field-manager tuner -p {"spec":{"minReadySeconds":2}}"#,
            "managedFieldsManagers",
            "tuner",
        ),
        (
            "label deployment web --overwrite example.test/owner=me",
            "jsonPointers",
            "/metadata/labels/example.test~1owner",
        ),
    ] {
        world.kubectl(edit);
        assert_reads(&world, "OutOfSync");
        rule[list].as_array_mut().unwrap().push(entry.into());
        ignore(&world, rule.clone());
        assert_reads(&world, "Synced");
    }

    world.write_object(&web("shop:2"));
    ship(&world);
    let live = live_deployment(&world, "web");
    assert_eq!(
        container(&live)["env"],
        json!([{"name": "MODE", "value": "shop:2"}, {"name": "LEVEL", "value": "debug"}])
    );
    assert_eq!([&live["spec"]["replicas"], &live["spec"]["minReadySeconds"]], [2, 2]);
    assert_eq!(live["metadata"]["labels"]["example.test/owner"], "me");
    assert_no_drift(&world);

    ignore(&world, json!({"jsonPointers": ["/spec/nothing/here"]}));
    assert_reads(&world, "OutOfSync");
    world.coracle("app sync shop");
    let live = live_deployment(&world, "web");
    assert_eq!([&live["spec"]["replicas"], &live["spec"]["minReadySeconds"]], [1, 1]);
    assert_eq!(container(&live)["env"][1]["value"], "info");
}

#[test]
fn an_apps_rules_take_effect_at_a_plain_refresh_and_their_fields_survive_a_sync() {
    rules_hide_drift_and_spare_their_fields(|world, mut rule| {
        rule["group"] = "apps".into();
        rule["kind"] = "Deployment".into();
        world.apply(&app_ignoring(world, json!([rule])));
    });
}

#[test]
fn the_rules_in_argocd_cm_take_effect_at_a_plain_refresh_and_their_fields_survive_a_sync() {
    rules_hide_drift_and_spare_their_fields(|world, rule| {
        world.apply(&settings(
            "resource.customizations.ignoreDifferences.apps_Deployment",
            &rule.to_string(),
        ));
    });
}

#[test]
fn a_rule_covers_only_the_objects_it_names_and_does_not_apply_to_creation() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "git");
    world.write_config_map("b", "git").push("first");
    world.apply(&app_ignoring(
        &world,
        json!([{"kind": "Config*", "name": "a", "jsonPointers": ["/data"]}]),
    ));
    world.coracle("app sync shop");
    world.assert_value("a", "git");

    let edit = |name: &str| edit_by_hand(&world, name, "hand");
    edit("a");
    edit("b");
    world.coracle("app sync shop");
    assert_eq!(world.values(["a", "b"]), ["hand", "git"]);

    edit("b");
    assert_reads(&world, "OutOfSync");
    world.apply(&settings(
        "resource.customizations.ignoreDifferences.all",
        "jsonPointers:\n- /data/value\n",
    ));
    assert_reads(&world, "Synced");
}

#[test]
fn a_kind_that_is_filtered_out_is_warned_of_and_neither_applied_nor_pruned() {
    let world = World::new(NO_SCHEDULE);
    let account = |name: &str| bare("v1", "ServiceAccount", name);
    let filter = |key: &str, kind: &str| {
        world.apply(&settings(
            key,
            &format!("- apiGroups: ['']\n  kinds: [{kind}]\n  clusters: ['*']\n"),
        ));
    };
    let exists = |name| world.get("serviceaccounts", name).is_some();
    world.write_config_map("a", "1");
    world.write_object(&account("early"));
    install(&world);

    world.write_object(&account("late")).push("another account");
    for (key, kind) in [
        ("resource.exclusions", "ServiceAccount"),
        ("resource.inclusions", "ConfigMap"),
    ] {
        filter(key, kind);
        let status = assert_reads(&world, "Synced");
        assert_condition(&status, "ExcludedResourceWarning", "ServiceAccount");
        assert_names(&status["conditions"].to_string(), &["early", "late"]);
        world.coracle("app sync shop --prune");
        assert!(exists("early") && !exists("late"));
    }
    world.repo.remove("shop/early.json").push("no early account");
    world.coracle("app sync shop --prune");
    assert!(exists("early"));

    filter("resource.inclusions", "Secret");
    world.fails("shop", "inclusions");
    assert_ne!(world.cli("app sync shop --prune").code, 0);
    assert!(world.value("a").is_some() && exists("early"));
}

#[test]
fn a_bad_path_option_or_script_is_refused_by_name_when_it_is_applied() {
    let world = World::new(NO_SCHEDULE);
    let rule = |list: &str, path: &str| json!({"kind": "ConfigMap", list: [path]});
    let global = |rule: Value| settings("resource.customizations.ignoreDifferences.all", &rule.to_string());
    let mut misspelt = world.manual_app("shop");
    misspelt["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespaces=true"]);
    for (object, names) in [
        (
            app_ignoring(&world, json!([rule("jqPathExpressions", ".data[")])),
            ["shop", ".data["],
        ),
        (
            app_ignoring(&world, json!([rule("jsonPointers", "data/value")])),
            ["shop", "data/value"],
        ),
        (misspelt, ["shop", "CreateNamespaces=true"]),
        (
            global(json!({"jqPathExpressions": [".data["]})),
            ["argocd-cm", ".data["],
        ),
        (
            global(json!({"jsonPointers": ["data/value"]})),
            ["argocd-cm", "data/value"],
        ),
        (
            settings("resource.customizations.health.example.test_Widget", "if obj then"),
            ["argocd-cm", "Widget"],
        ),
    ] {
        // A valid app in the same request shows that either all or none is stored.
        let both = format!("{}\n---\n{object}\n", world.manual_app("good"));
        let output = world.try_apply(&both);
        assert_ne!(output.code, 0, "{object} was accepted");
        assert_names(&output.stderr, &names);
    }
    assert_eq!(world.cli_json("app list"), json!([]));
}

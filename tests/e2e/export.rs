//! An export restores a lost table without changing the cluster.

use coracle_rig::{Serve, User};
use serde_json::json;

use crate::{
    assertions::{assert_condition, assert_failed},
    diffs::assert_reads,
    hooks::runs,
    manifests::{annotated, config_map, config_map_with, deployment, folder_with, job},
    replies::{condition, elements},
    world::{NO_SCHEDULE, World},
};

/// Discards the table and the sealing key, and returns an export taken beforehand.
fn lose_the_table(world: &mut World) -> String {
    let export = world.coracle("export");
    world.serve = Serve::start(world.kube.kubeconfig(User::Coracle), NO_SCHEDULE);
    export
}

/// Applies the manifests, and counts the definitions that had this outcome.
fn count_applied(world: &World, manifests: &str, outcome: &str) -> usize {
    world.try_apply(manifests).success().matches(outcome).count()
}

#[test]
fn applying_an_export_to_an_empty_table_writes_nothing_to_the_cluster() {
    let mut world = World::new(NO_SCHEDULE);
    let names = ["plain", "random", "pinned", "paused", "edited"];
    for name in ["pinned", "paused", "edited"] {
        world.write_config_map_in(name, name, "good");
    }
    world.write_json_in("plain", &deployment("web", "nginx"));
    world
        .write_config_map_in("plain", "old", "1")
        .write(
            "plain/hook.json",
            annotated(job("migrate", "succeed"), &[("hook", "PreSync")]),
        )
        .write("random/Chart.yaml", "{apiVersion: v2, name: random, version: 1.0.0}")
        .write("random/templates/a.yaml", config_map("random", "{{ randAlpha 12 }}"));
    let first = world.repo.push("first");
    let mut apps = names.map(|name| world.app(name));
    apps[1]["spec"]["source"]["helm"] = json!({"kubeVersion": "1.34.0", "apiVersions": ["v1"]});
    apps[4]["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
    world.try_apply(&apps.map(|app| app.to_string()).join("\n")).success();
    for name in names {
        world.synced(name, &first);
    }
    world.coracle("app pause paused");
    world.write_config_map_in("pinned", "pinned", "bad");
    world.write_config_map_in("paused", "paused", "bad");
    let second = world.push();
    for name in ["pinned", "plain", "edited"] {
        world.synced(name, &second);
    }
    world.coracle("app rollback pinned 0");
    world.patch("configmaps", "edited", &json!({"data": {"value": "by hand"}}));

    let (export, writes) = (lose_the_table(&mut world), world.writes());
    assert_eq!(count_applied(&world, &export, " created"), names.len());
    // Automation acts in the step that compares, so by the second comparison it has had its chance.
    let [plain, random, pinned, paused, edited] = names.map(|name| (world.refreshed(name), world.refreshed(name)).1);
    assert_eq!(world.writes(), writes);
    assert_eq!(plain["sync"]["status"], "Synced");
    assert_eq!(plain["conditions"], json!([]));
    assert!(condition(&pinned, "PinnedNotice").contains(&format!("pinned to {}", first.commit.get(..7).unwrap())));
    assert!(!condition(&paused, "PausedNotice").is_empty());
    for status in [random, edited] {
        assert_condition(&status, "PinnedNotice", "came from an export");
    }
    assert_eq!(world.coracle("export"), export);
    assert_eq!(count_applied(&world, &export, " unchanged"), names.len());

    world.patch("configmaps", "edited", &json!({"data": {"value": "good"}}));
    assert_eq!(world.refreshed("edited")["conditions"], json!([]));
    world.repo.remove("plain/old.yaml");
    world.write_config_map_in("pinned", "pinned", "fixed");
    world
        .repo
        .write("random/templates/a.yaml", config_map("random", "fixed"));
    let third = world.repo.push("mend");
    for name in ["plain", "pinned", "random"] {
        world.refreshed(name);
        world.synced(name, &third);
    }
    let values = ["old", "pinned", "random", "paused"].map(|name| world.value(name).unwrap_or_default());
    assert_eq!(values, ["", "fixed", "fixed", "good"]);
    assert_eq!(runs(&world, "migrate"), 2);
    world.try_apply(&export).success();
    assert_eq!(
        world.refreshed("pinned")["conditions"],
        json!([]),
        "an old export does not pin a known app again"
    );
}

#[test]
fn an_app_with_nothing_in_the_cluster_is_deployed_from_an_export_unless_it_has_a_job_that_may_have_run() {
    let mut world = World::new(NO_SCHEDULE);
    let mut once = job("once", "succeed");
    once["spec"]["ttlSecondsAfterFinished"] = 0.into();
    world.write_config_map("a", "1");
    world.write_json_in("task", &once);
    world.deploy_app("shop");
    world.deploy_app("task");
    world.wait_until_gone("batch/v1/jobs", "once");
    let export = lose_the_table(&mut world);
    world.kube.delete(&world.path("configmaps", "a"));
    world.try_apply(&export).success();
    world.wait_for_sync_status("shop", "Synced");
    assert_condition(&world.refreshed("task"), "PinnedNotice", "came from an export");
    world.assert_value("a", "1");
    assert_eq!(runs(&world, "once"), 1);
}

#[test]
fn a_cascade_is_refused_while_an_exported_apps_objects_are_not_known() {
    let mut world = World::with_config_maps(NO_SCHEDULE, &["a"]);
    let export = lose_the_table(&mut world);
    world.repo.require_token(Some("CANARY"));
    world.try_apply(&export).success();
    let refused = world.cli("app delete shop --yes");
    assert_failed(&refused, "has not been compared");
    world.repo.require_token(None);
    world.refreshed("shop");
    world.coracle("app delete shop --yes");
    assert_eq!(world.value("a"), None);
}

#[test]
fn credentials_are_left_out_kept_where_they_are_stored_and_asked_for_where_they_are_not() {
    let mut world = World::new(NO_SCHEDULE);
    let cluster = world.cluster_secret("prod", world.kube.server());
    let add_repository = format!("repo add {} --password CANARY-git", world.repo.url());
    let app = world.app_at("shop", world.kube.server());
    world.write_config_map("a", "1").require_token(Some("CANARY-git"));
    world.apply(&cluster);
    world.coracle(&add_repository);
    world.deploy(&app);
    assert_eq!(count_applied(&world, &world.coracle("export"), " unchanged"), 3);
    assert_reads(&world, "Synced");

    let (export, writes) = (lose_the_table(&mut world), world.writes());
    let applied = world.try_apply(&export);
    assert_eq!(
        (applied.code, applied.stderr.matches("notice: ").count()),
        (0, 2),
        "{applied}"
    );
    assert_condition(&world.refreshed("shop"), "ComparisonError", "credential");
    world.apply(&cluster);
    world.coracle(&add_repository);
    assert_reads(&world, "Synced");
    assert_eq!(world.writes(), writes);
}

#[test]
fn settings_scripts_and_more_than_a_page_of_definitions_come_back_in_either_format() {
    let mut world = World::new(NO_SCHEDULE);
    assert_eq!(world.coracle("export"), "");
    let scripts = folder_with(&[("example.test/Widget/health.lua", "return {status = 'Healthy'}\n")]);
    world.coracle(&format!("apply --scripts {}", scripts.path().display()));
    let exclusions = config_map_with(
        "argocd-cm",
        json!({"resource.exclusions": "- {apiGroups: [example.test]}\n"}),
    );
    let apps = (0..15).map(|number| {
        let mut app = world.manual_app(&format!("app-{number}"));
        app["metadata"]["namespace"] = "team".into();
        app["metadata"]["annotations"] = json!({"note": "x".repeat(100_000), "on": "no", "coracle/paused": "true"});
        app
    });
    world
        .try_apply(
            &apps
                .chain([exclusions])
                .map(|one| one.to_string())
                .collect::<Vec<_>>()
                .join("\n"),
        )
        .success();
    assert!(world.serve.get("/export?continue=apps:")["continue"].is_string());
    assert_eq!(
        world.serve.request("GET", "/export?continue=other", String::new()).0,
        400
    );

    let list = world.cli_json("export");
    assert_eq!(elements(&list["items"]).len(), 17);
    assert_eq!(list["items"][16]["metadata"]["annotations"]["coracle/paused"], "true");
    let export = lose_the_table(&mut world);
    world.try_apply(&export).success();
    assert_eq!(world.cli_json("export"), list);
    assert_eq!(count_applied(&world, &list.to_string(), " unchanged"), 17);
}

//! Each rule of a project refuses a violation before any write, however the app was defined.

use coracle_rig::{Traffic, unique, unique_repo, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    hooks::pod,
    manifests::{
        RBAC, annotated, bare, config_map, in_namespace, in_project, job, list_set, open_project, patched,
        project_with, renamed,
    },
    replies::condition,
    world::{NO_SCHEDULE, World},
};

/// Defines an app of the folder `rule` three times: by hand, through a parent and through a set. Returns their names.
fn three_ways(world: &World, rule: &str, change: &Value) -> [String; 3] {
    let names = ["own", "child", "made"].map(|way| format!("{rule}-{way}"));
    let [own, child, made] = names
        .each_ref()
        .map(|name| patched(renamed(in_project(world.app(rule), rule), name), change.clone()));
    world.adopt("root", &child);
    world.adopt("root", &list_set(&names[2], &json!([{}]), &made));
    world.apply(&own);
    names
}

#[test]
#[expect(clippy::too_many_lines, reason = "one table of cases")]
fn each_rule_refuses_an_app_a_child_a_sets_app_and_a_hook() {
    let world = World::new(NO_SCHEDULE);
    let other = unique_repo("other/base");
    let base = other
        .write("kustomization.yaml", "resources: [a.yaml]")
        .write("a.yaml", config_map("far", "1"))
        .push("first");
    let here = json!([{"name": "in-cluster", "namespace": world.namespace}]);
    let own_repo = json!({"sourceRepos": [world.repo.url()]});
    let role = bare(RBAC, "ClusterRole", &world.namespace);
    let secret = bare("v1", "Secret", "key");
    let elsewhere = in_namespace(bare("v1", "ConfigMap", &world.namespace), "kube-system");
    let kinds = |kind: &str| json!([{"group": "*", "kind": kind}]);
    let chart = format!(
        "{{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{{name: b, version: 1.0.0, repository: '{}'}}]}}",
        other.url()
    );
    world.repo.write(
        "base/kustomization.yaml",
        format!("resources: [a.yaml, '{}?ref=main']", other.url()),
    );
    world.repo.write(
        "file/kustomization.yaml",
        format!(
            "resources: [a.yaml, '{}/raw/a.yaml']",
            other.url().trim_end_matches(".git")
        ),
    );
    world
        .repo
        .write("dependency/Chart.yaml", chart)
        .submodule("submodule/far", other.url(), &base.commit);
    let fresh = json!({"spec": {"destination": {"namespace": unique("fresh")}, "syncPolicy": {"syncOptions": ["CreateNamespace=true"]}}});
    let of_apps = [
        (
            "repo",
            json!({"sourceRepos": [other.url()]}),
            json!({}),
            "`sourceRepos`",
        ),
        (
            "denied-repo",
            json!({"sourceRepos": ["*", format!("!{}", world.repo.url())]}),
            json!({}),
            "`sourceRepos`",
        ),
        ("base", own_repo.clone(), json!({}), "`sourceRepos`"),
        ("file", own_repo.clone(), json!({}), "`sourceRepos`"),
        ("dependency", own_repo.clone(), json!({}), "`sourceRepos`"),
        (
            "submodule",
            own_repo,
            json!({"spec": {"source": {"directory": {"recurse": true}}}}),
            "`sourceRepos`",
        ),
        (
            "cluster",
            json!({"destinations": [{"name": "far", "namespace": "*"}]}),
            json!({}),
            "`destinations`",
        ),
        (
            "namespace",
            json!({"destinations": [{"server": "*", "namespace": "other"}]}),
            json!({}),
            "`destinations`",
        ),
        (
            "creates",
            json!({"clusterResourceWhitelist": null}),
            fresh,
            "`clusterResourceWhitelist`",
        ),
        (
            "lookup",
            json!({}),
            json!({"metadata": {"annotations": {"coracle/helm-lookup": "true"}}}),
            "must carry that annotation",
        ),
    ];
    let of_objects = [
        ("object", json!({"destinations": here}), &elsewhere, "`destinations`"),
        (
            "unlisted",
            json!({"clusterResourceWhitelist": null}),
            &role,
            "`clusterResourceWhitelist`",
        ),
        (
            "denied",
            json!({"clusterResourceBlacklist": kinds("ClusterRole")}),
            &role,
            "`clusterResourceBlacklist`",
        ),
        (
            "unlisted-kind",
            json!({"namespaceResourceWhitelist": kinds("ConfigMap")}),
            &secret,
            "`namespaceResourceWhitelist`",
        ),
        (
            "denied-kind",
            json!({"namespaceResourceBlacklist": kinds("Secret")}),
            &secret,
            "`namespaceResourceBlacklist`",
        ),
        (
            "registers",
            json!({"destinations": here}),
            &in_namespace(world.app("escaped"), "argocd"),
            "`destinations`",
        ),
    ];
    let mut cases: Vec<_> = of_apps
        .map(|(name, rules, change, rule)| (name.to_owned(), rules, change, rule))
        .into();
    for (name, rules, object, rule) in of_objects {
        for (name, hook) in [
            (name.to_owned(), &[][..]),
            (format!("{name}-hook"), &[("hook", "PostSync")]),
        ] {
            if name != "registers-hook" {
                world
                    .repo
                    .write(&format!("{name}/breach.json"), annotated(object.clone(), hook));
                cases.push((name, rules.clone(), json!({}), rule));
            }
        }
    }
    for (name, ..) in &cases {
        world.repo.write(&format!("{name}/a.yaml"), config_map(name, "1"));
    }
    world.repo.push("the folders");
    let mut expected = Vec::new();
    for (name, rules, change, rule) in cases {
        world.apply(&project_with(&name, rules));
        expected.extend(three_ways(&world, &name, &change).map(|app| (app, name.clone(), rule)));
    }
    world.deploy(&world.parent("root"));
    wait_for("every app", || world.apps("").len() == expected.len() + 1);
    for (app, project, rule) in &expected {
        let is_refused = |status: &Value| {
            let cause = status["health"]["message"].as_str().unwrap_or_default();
            cause.contains(rule) && cause.contains(&format!("the project `{project}`"))
        };
        assert_eq!(world.wait(app, rule, is_refused)["sync"]["status"], "Unknown");
    }
    world.refuses("app sync denied-hook-own", "`clusterResourceBlacklist`");
    let escaped = world
        .kube
        .audit()
        .into_iter()
        .any(|entry| entry.name == world.namespace && entry.is_write());
    assert_eq!(
        (world.writes(), escaped, other.traffic()),
        (0, false, Traffic::default())
    );

    // The rule was all that stood in the way.
    world.apply(&open_project("base"));
    world.wait_for_value("far", "1");
}

#[test]
fn an_app_outside_the_control_namespace_needs_its_projects_permission() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    let away = |app: Value| in_namespace(app, "team");
    let named = |name: &str, project: &str| away(renamed(in_project(world.app("shop"), project), name));
    world.apply(&open_project("closed"));
    world.adopt("root", &named("child", "closed"));
    // A tenant must not reach the open project from its own namespace.
    world.adopt("root", &named("climber", "default"));
    world.adopt("root", &away(list_set("set", &json!([{}]), &named("made", "closed"))));
    world.deploy(&world.parent("root"));
    let applied = world.try_apply(&named("own", "closed").to_string());
    assert!(
        applied.code == 0 && applied.stderr.contains("`sourceNamespaces`"),
        "{applied}"
    );
    for app in ["team/child", "team/climber", "team/own"] {
        world.says(
            app,
            "InvalidSpecError",
            "the namespace `team` is not permitted by `sourceNamespaces`",
        );
    }
    world.set_is("team/set", "Degraded", "`sourceNamespaces`");
    world.wait("root", "its children's trouble", |status| {
        status["health"]["message"].to_string().contains("sourceNamespaces")
    });
    assert_eq!(world.writes(), 0);
    world.apply(&project_with("closed", json!({"sourceNamespaces": ["te*"]})));
    world.wait_for_value("a", "1");
    world.has_apps(&["root", "team/child", "team/climber", "team/made", "team/own"]);
}

#[test]
fn a_sync_window_defers_automation_refuses_a_manual_sync_and_halts_a_running_sync() {
    let world = World::new(NO_SCHEDULE);
    let always = json!({"kind": "deny", "schedule": "* * * * *", "duration": "1h", "namespaces": ["shop-*"]});
    let never = patched(always.clone(), json!({"kind": "allow", "schedule": "0 0 30 2 *"}));
    let with = |window: Value| project_with("shop", json!({"syncWindows": [window]}));
    world.write_config_map("a", "1").push("first");
    world.apply(&with(always.clone()));
    let apps = three_ways(&world, "shop", &json!({}));
    world.deploy(&world.parent("root"));
    for (window, words) in [
        (always.clone(), "inside the `deny` window"),
        (never, "outside the `allow` window"),
    ] {
        world.apply(&with(window));
        for app in &apps {
            world.says(app, "WaitingNotice", words);
            world.refuses(&format!("app sync {app}"), "`syncWindows` of the project `shop`");
        }
    }
    world.coracle("app sync shop-own --dry-run");
    assert_eq!(world.writes(), 0);
    world.coracle("app pause root shop-child shop-made");
    world.apply(&with(patched(always.clone(), json!({"manualSync": true}))));
    world.coracle("app sync shop-own");

    world.write_config_map("a", "2");
    world.write_hook("PreSync", job("migrate", "run-forever"));
    world.push();
    world.says("shop-own", "WaitingNotice", "automatic sync is put off");
    world.apply(&open_project("shop"));
    let pod = pod(&world, "migrate", "Running");
    world.apply(&with(always.clone()));
    world.refreshed("shop-own");
    world.steer_pod(&pod, "default");
    world.wait_for_message("shop-own", "a sync window");
    world.assert_value("a", "1");
    world.apply(&with(patched(always, json!({"syncOverrun": true}))));
    world.wait_for_value("a", "2");
}

#[test]
fn a_project_must_exist_stays_while_it_has_apps_and_prunes_nothing_that_it_forbids() {
    let world = World::new(NO_SCHEDULE);
    let app = in_project(world.app("shop"), "team");
    assert_failed(&world.try_apply(&app.to_string()), "there is no project `team`");
    world.write_config_map("a", "1");
    world.write_object(&bare("v1", "Secret", "key"));
    world.apply(&open_project("team"));
    world.deploy(&app);
    assert_eq!(world.cli_json("proj list").as_array().unwrap().len(), 2);
    world.refuses("proj rm team", "these apps are in the project `team`");

    world.apply(&project_with(
        "team",
        json!({"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}),
    ));
    world.prints("proj get team", "Secret");
    world.repo.remove("shop/key.json");
    let status = world.synced("shop", &world.push());
    assert!(
        condition(&status, "OrphanedResourceWarning").contains("no longer permits")
            && world.get("secrets", "key").is_some()
    );

    // An excluded kind is not checked against the project, and so must not be applied.
    world.apply_settings("argocd-cm", json!({"resource.exclusions": "- kinds: [Endpoints]"}));
    let outside = in_namespace(bare("v1", "Endpoints", "outside"), &world.namespace);
    world
        .write_config_map_in("other", "b", "1")
        .write("other/hook.json", annotated(outside, &[("hook", "PreDelete")]));
    world.deploy(&in_project(world.app("other"), "team"));
    world.coracle("app delete other --yes");
    assert_eq!(world.get("endpoints", "outside"), None);

    // A deletion runs the hooks of the last render, even of one that was refused.
    world
        .write_hook("PreDelete", bare("v1", "Secret", "late"))
        .push("a hook");
    world.fails("shop", "`namespaceResourceBlacklist`");
    world.refuses("app delete shop --yes", "`namespaceResourceBlacklist`");
    world.coracle("app delete shop --cascade=false");
    world.coracle("proj rm team");
    assert_eq!(world.get("secrets", "late"), None);
}

//! Sync by impersonation, global projects and orphaned resources.

use coracle_rig::wait_for;
use serde_json::json;

use crate::{
    manifests::{RBAC, bare, defined, deployment, in_project, open_project, project_with},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

/// Turns impersonation on, and defines a project whose apps are synced as the service account of the same name.
fn impersonate(world: &World, name: &str) {
    let account = format!("{}:{name}", world.namespace);
    let accounts = json!([{"server": "*", "namespace": "*", "defaultServiceAccount": account}]);
    world.apply_settings("argocd-cm", json!({"application.sync.impersonation.enabled": "true"}));
    world.apply(&project_with(name, json!({"destinationServiceAccounts": accounts})));
}

/// Gives a service account these verbs on ConfigMaps and Deployments, in place of what it had.
fn grant(world: &World, account: &str, verbs: &[&str]) {
    let mut role = bare(RBAC, "Role", account);
    role["rules"] = json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments"], "verbs": verbs}]);
    let mut binding = bare(RBAC, "RoleBinding", account);
    binding["roleRef"] = json!({"kind": "Role", "name": account});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": account, "namespace": world.namespace}]);
    world.kubectl_apply("", &format!("{role}\n{binding}"));
    let user = format!("--as=system:serviceaccount:{}:{account}", world.namespace);
    wait_for("the Role to count", || {
        ["patch", "delete"].into_iter().all(|verb| {
            let question = ["auth", "can-i", verb, "configmaps", "-n", &world.namespace, &user];
            (world.kube.kubectl(&question).code == 0) == verbs.contains(&verb)
        })
    });
}

fn reports(world: &World, app: &str, words: &str) {
    world.wait(app, words, |status| status.to_string().contains(words));
}

#[test]
fn each_app_writes_as_its_own_service_account() {
    let world = World::new(NO_SCHEDULE);
    impersonate(&world, "writer");
    impersonate(&world, "nobody");
    grant(&world, "writer", &["create", "patch", "update"]);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    world.write_config_map_in("denied", "c", "1");
    world.write_config_map_in("unmatched", "d", "1");
    let push = world.repo.push("first");
    world.apply(&in_project(world.app("shop"), "writer"));
    world.apply(&in_project(world.app("denied"), "nobody"));
    world.apply(&world.app("unmatched"));

    world.synced("shop", &push);
    reports(
        &world,
        "denied",
        &format!("system:serviceaccount:{}:nobody", world.namespace),
    );
    reports(&world, "unmatched", "no entry in `destinationServiceAccounts`");
    assert_eq!((world.value("c"), world.value("d")), (None, None));

    world.repo.remove("shop/b.yaml");
    world.push();
    reports(&world, "shop", "cannot delete");
    assert!(world.value("b").is_some());
}

#[test]
fn a_restart_is_sent_as_the_service_account() {
    let world = World::new(NO_SCHEDULE);
    impersonate(&world, "writer");
    grant(&world, "writer", &["create", "patch", "update"]);
    world.write_object(&deployment("web", "nginx"));
    world.deploy(&in_project(world.app("shop"), "writer"));
    world.coracle("app actions run shop restart --kind Deployment");

    grant(&world, "writer", &["get"]);
    world.refuses("app actions run shop restart --kind Deployment", "cannot patch");
}

#[test]
fn delete_resource_is_sent_as_the_service_account() {
    let world = World::new(NO_SCHEDULE);
    impersonate(&world, "writer");
    grant(&world, "writer", &["create", "patch", "update"]);
    world.write_config_map("a", "1");
    world.deploy(&in_project(world.app("shop"), "writer"));
    let line = "app delete-resource shop --kind ConfigMap --resource-name a";
    world.refuses(line, "cannot delete");

    grant(&world, "writer", &["create", "patch", "update", "delete"]);
    world.coracle(line);
}

#[test]
fn a_service_account_needs_permission_to_define_an_app() {
    let world = World::new(NO_SCHEDULE);
    impersonate(&world, "nobody");
    world.adopt("root", &world.manual_app("child"));
    world.define(&in_project(world.parent("root"), "nobody"));
    reports(&world, "root", "may not create `applications.argoproj.io`");
    world.has_apps(&["root"]);
}

#[test]
fn a_project_follows_its_global_project_and_is_stored_without_it() {
    let world = World::new(NO_SCHEDULE);
    let mut team = defined("AppProject", "team", json!({"description": "It inherits everything."}));
    team["metadata"]["labels"] = json!({"tier": "team"});
    world.apply(&team);
    world.apply(&open_project("base"));
    world.write_config_map("a", "1");
    let push = world.repo.push("first");
    world.apply(&in_project(world.app("shop"), "team"));
    world.says("shop", "InvalidSpecError", "`sourceRepos`");

    let globals = "- {projectName: base, labelSelector: {matchLabels: {tier: team}}}";
    world.apply_settings("argocd-cm", json!({"globalProjects": globals}));
    world.synced("shop", &push);
    assert_eq!(world.serve.get("/projects/team")["spec"], team["spec"]);

    let blacklist = json!({"namespaceResourceBlacklist": [{"group": "", "kind": "ConfigMap"}]});
    world.apply(&project_with("base", blacklist));
    reports(&world, "shop", "`namespaceResourceBlacklist` of the project `team`");
}

#[test]
fn objects_that_belong_to_no_app_are_reported_as_orphaned() {
    let world = World::new(NO_SCHEDULE);
    let orphans = json!({"warn": true, "ignore": [{"kind": "ConfigMap", "name": "manual-*"}]});
    world.apply(&project_with("team", json!({"orphanedResources": orphans})));
    world.write_config_map_in("other", "b", "1");
    world.deploy_app("other");
    world.kubectl("create configmap stray");
    world.kubectl("create configmap manual-1");
    world.write_object(&deployment("web", "nginx"));
    world.deploy(&in_project(world.app("shop"), "team"));

    world.says("shop", "OrphanedResourceWarning", "stray");
    assert_eq!(
        world.cli_json("app resources shop --orphaned"),
        json!([{"group": "", "kind": "ConfigMap", "namespace": world.namespace, "name": "stray"}])
    );
    assert_eq!(condition(&world.refreshed("other"), "OrphanedResourceWarning"), "");
    world.refuses("app resources other --orphaned", "does not monitor");

    world.kubectl("delete configmap stray");
    wait_for("the warning to go", || {
        condition(&world.refreshed("shop"), "OrphanedResourceWarning").is_empty()
    });
}

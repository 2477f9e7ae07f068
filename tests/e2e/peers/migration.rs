//! Follows `docs/tutorials/from-argo-cd.md` beside a running Argo CD, and then goes back to Argo CD.

use std::collections::BTreeMap;

use coracle_rig::{ArgoCd, Kube, User, poll_server};
use serde_json::{Value, json};

use crate::{
    manifests::{
        annotated, application, bare, cascading, config_map_with, deployment, job, patched, set_of, with_spec,
    },
    replies::name_of,
    world::{NO_SCHEDULE, World},
};

/// The apps that move to Coracle, with the sync status that Argo CD gives them. Each has a namespace of its name.
const APPS: [(&str, &str); 4] = [
    ("shop", "Synced"),
    ("generated", "Synced"),
    ("edited", "OutOfSync"),
    ("failed", "OutOfSync"),
];
/// The app that is deleted in Argo CD between the two imports.
const RETIRED: &str = "retired";

fn write_settings(world: &World<&Kube>, app: &str, data: Value) {
    world.write_json_in(app, &config_map_with("settings", data));
}

/// Gives every app a ConfigMap, and some a Deployment or hooks. Returns the commit.
fn push_manifests(world: &World<&Kube>) -> String {
    for app in APPS.map(|(app, _)| app).into_iter().chain([RETIRED]) {
        world.kube.create("/api/v1/namespaces", &bare("v1", "Namespace", app));
        write_settings(world, app, json!({"kept": "1"}));
    }
    let web = with_spec(deployment("web", "web"), json!({"replicas": 1}));
    for app in ["shop", "edited"] {
        world.write_json_in(app, &web);
    }
    for (app, name, phase, image) in [
        ("shop", "migrate", "PreSync", "job"),
        ("shop", "announce", "PostSync", "job"),
        ("failed", "migrate", "PreSync", "fail"),
    ] {
        let hook = annotated(job(name, image), &[("hook", phase)]);
        world.repo.write(&format!("{app}/{name}.json"), hook);
    }
    world.repo.push("first").commit
}

/// Has Argo CD deploy every app. One sync fails, and one Deployment is then scaled by hand.
fn deploy_with_argo_cd(argo_cd: &ArgoCd, world: &World<&Kube>) {
    let commit = push_manifests(world);
    let app = |name: &str| cascading(application(name, world.repo.url(), name));
    let no_second_try = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}, "retry": {"limit": 0}}}});
    for name in ["shop", "edited", "failed"] {
        argo_cd.create(&patched(app(name), no_second_try.clone()));
    }
    argo_cd.create(&app(RETIRED));
    let generators = json!([{"list": {"elements": [{"name": "generated"}]}}]);
    argo_cd.create(&set_of("all", generators, &app("{{name}}")));

    for name in ["shop", "generated", "edited", RETIRED] {
        let state = argo_cd.wait_for_sync(name, &commit);
        assert_eq!(state["phase"], "Succeeded", "{state:#}");
    }
    assert_eq!(argo_cd.wait_for_sync("failed", &commit)["phase"], "Failed");
    let kube = world.kube;
    kube.kubectl(&["-n", "edited", "scale", "deployment/web", "--replicas=3"])
        .success();
    kube.wait_for_object("/apis/apps/v1/namespaces/edited/deployments/web", |web| {
        web["status"]["availableReplicas"] == 3
    });
    for (name, expected) in APPS {
        poll_server(&format!("Argo CD to say that `{name}` is {expected}"), || {
            let status = argo_cd.refreshed(name);
            status["sync"]["status"] == expected && status["health"]["status"] != "Progressing"
        });
    }
}

/// The uid and content of the apps' objects. A restart, or a hook that runs again, shows as a new Pod.
fn snapshot(kube: &Kube) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for (app, _) in APPS {
        for (api, resource) in [
            ("/api/v1", "configmaps"),
            ("/api/v1", "pods"),
            ("/apis/apps/v1", "deployments"),
            ("/apis/batch/v1", "jobs"),
        ] {
            for live in kube.list(&format!("{api}/namespaces/{app}/{resource}")) {
                let content = json!({"uid": live["metadata"]["uid"], "spec": live["spec"], "data": live["data"]});
                objects.insert(format!("{app}/{resource}/{}", name_of(&live)), content);
            }
        }
    }
    objects
}

#[track_caller]
fn assert_unchanged(kube: &Kube, before: &BTreeMap<String, Value>) {
    let after = snapshot(kube);
    for key in before.keys().chain(after.keys()) {
        assert_eq!(after.get(key), before.get(key), "{key} has changed");
    }
}

/// Imports everything, and checks that the closing table finds no difference between the tools.
#[track_caller]
fn import(world: &World<&Kube>) {
    let kubeconfig = world.kube.kubeconfig(User::Tester);
    let report = world.coracle(&format!("import --apply --kubeconfig {}", kubeconfig.display()));
    for (app, _) in APPS {
        let row = report.lines().rfind(|line| line.split_whitespace().next() == Some(app));
        assert!(row.is_some_and(|row| row.contains("identical")), "`{app}`:\n{report}");
    }
}

/// Resumes every app, and waits for any sync that this starts.
fn resume(world: &World<&Kube>) {
    world.coracle("app resume --all");
    // This fails if the second import has removed the app, which is just as good.
    world.cli(&format!("app get {RETIRED} --refresh"));
    for (app, expected) in APPS {
        world.refreshed(app);
        let status = world.wait(app, "no running sync", |status| {
            status["operationState"]["phase"] != "Running"
        });
        assert_eq!(status["sync"]["status"], expected, "`{app}`: {status:#}");
    }
}

#[test]
#[ignore = "it starts Argo CD: run `make test-peers`"]
fn apps_move_from_argo_cd_unchanged_and_can_move_back() {
    let argo_cd = ArgoCd::start();
    let kube = argo_cd.kube();
    let world = World::on(kube, User::Coracle, NO_SCHEDULE);
    let settings = |app: &str| {
        kube.get(&format!("/api/v1/namespaces/{app}/configmaps/settings"))
            .map(|mut live| live["data"].take())
    };
    deploy_with_argo_cd(&argo_cd, &world);
    let before = snapshot(kube);

    import(&world);
    assert_unchanged(kube, &before);
    argo_cd.delete(RETIRED);
    assert_eq!(settings(RETIRED), None);

    argo_cd.stop_controllers();
    import(&world);
    resume(&world);
    assert_unchanged(kube, &before);

    let added = json!({"kept": "1", "added": "1"});
    write_settings(&world, "shop", added.clone());
    let push = world.push();
    world.synced("shop", &push);
    assert_eq!(settings("shop"), Some(added));
    assert_eq!(settings(RETIRED), None, "the deleted app was deployed again");

    world.coracle("app pause --all");
    argo_cd.restart_controllers();
    poll_server("Argo CD to find Coracle's commit Synced", || {
        let status = argo_cd.refreshed("shop");
        status["sync"]["status"] == "Synced" && status["sync"]["revision"] == push.commit
    });
    write_settings(&world, "shop", json!({"kept": "2"}));
    let commit = world.repo.push("remove the key that Coracle added").commit;
    argo_cd.refreshed("shop");
    assert_eq!(argo_cd.wait_for_sync("shop", &commit)["phase"], "Succeeded");
    assert_eq!(settings("shop"), Some(json!({"kept": "2"})));
}

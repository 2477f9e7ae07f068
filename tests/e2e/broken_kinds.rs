//! A kind that cannot be read affects only the objects of that kind, and causes no pruning.

use coracle_rig::{Kube, Port, User, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::assert_condition,
    manifests::{bare, schemaless_crd, with_spec},
    replies::element_named,
    world::{CRDS, NO_SCHEDULE, World},
};

/// Enough objects for Coracle to try a list request.
const WIDGETS: [&str; 3] = ["one", "two", "surplus"];
/// Drift checks are frequent, but not so frequent that a comparison goes stale on a busy machine.
const SCHEDULE: &[(&str, &str)] = &[("CORACLE_DRIFT_INTERVAL", "5s")];

fn live_widget(world: &World<&Kube>, name: &str) -> Option<Value> {
    world.kube.get(&world.widget_path("v1", name))
}

/// Deploys the manual app `widgets` (the [`WIDGETS`], `kept` and `old`), and `shop` (one ConfigMap).
fn deploy_both(world: &World<&Kube>) {
    let group = world.group();
    // The storage version differs from the version in use, so that every read needs a conversion.
    let mut crd = schemaless_crd(&group, "Widget", "widgets");
    let mut versions = [(); 2].map(|()| crd["spec"]["versions"][0].clone());
    (versions[0]["storage"], versions[1]["name"]) = (false.into(), "v2".into());
    crd["spec"]["versions"] = json!(versions);
    world.kube.create(CRDS, &crd);
    wait_for("the kind to be served", || live_widget(world, ""));
    for name in WIDGETS {
        let widget = bare(&format!("{group}/v1"), "Widget", name);
        world.write_json_in("widgets", &with_spec(widget, json!({"count": 1})));
    }
    for (app, name) in [("widgets", "kept"), ("widgets", "old"), ("shop", "a")] {
        world.write_config_map_in(app, name, "1");
    }
    world.deploy_app("shop");
    world.apply(&world.manual_app("widgets"));
    wait_for("the kind to be discovered", || world.cli("app sync widgets").code == 0);
}

fn resource<'a>(status: &'a Value, name: &str) -> &'a Value {
    element_named(&status["resources"], name)
}

/// Checks the apps just after the kind has been broken. `words` are part of the server's error.
fn only_its_objects_are_unknown(world: &World<&Kube>, words: &str, mend: impl FnOnce()) {
    let notices = |status: &Value| {
        let unknown = |one: &Value| one["status"] == "Unknown" && one["message"].as_str().unwrap_or("").contains(words);
        WIDGETS.iter().all(|name| unknown(resource(status, name))) && resource(status, "kept")["status"] == "Synced"
    };
    world.wait("widgets", words, notices);

    world.repo.remove("widgets/surplus.json").remove("widgets/old.yaml");
    world.write_config_map("a", "2");
    let push = world.push();
    let bystander = world.synced("shop", &push);
    assert_eq!(bystander["conditions"], json!([]));
    assert_eq!(bystander["health"]["status"], "Healthy");
    world.coracle("app sync widgets --prune --async");
    world.wait_for_message("widgets", words);
    assert!(world.value("old").is_some());
    let status = world.wait("widgets", words, |status| {
        notices(status) && status["sync"]["revision"] == push.commit
    });
    assert_eq!(status["sync"]["status"], "Unknown");
    assert_condition(&status, "ComparisonError", words);

    mend();
    world.wait("widgets", "the kind to be read again", |status| {
        status["sync"]["status"] == "OutOfSync" && status["operationState"]["phase"] != "Running"
    });
    // That sync was planned on an incomplete read, so it pruned nothing even if it finished.
    assert!(live_widget(world, "surplus").is_some() && world.value("old").is_some());
    world.coracle("app sync widgets --prune");
    assert_eq!((live_widget(world, "surplus"), world.value("old")), (None, None));
}

#[test]
fn a_broken_conversion_webhook() {
    // A broken conversion webhook would block the shared cluster's garbage collector.
    let (kube, closed) = (Kube::start(), Port::reserve());
    let world = World::on(&kube, User::Coracle, SCHEDULE);
    deploy_both(&world);
    let convert = |conversion: Value| {
        kube.patch(
            &format!("{CRDS}/widgets.{}", world.group()),
            &json!({"spec": {"conversion": conversion}}),
        );
    };
    let client = json!({"url": format!("https://{}", closed.address())});
    convert(json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}}));
    only_its_objects_are_unknown(&world, "conversion webhook for", || {
        convert(json!({"strategy": "None", "webhook": null}));
    });
}

#[test]
fn a_dead_api_service() {
    // A broken APIService would disturb every other test's discovery.
    let kube = Kube::start();
    let world = World::on(&kube, User::Coracle, SCHEDULE);
    deploy_both(&world);
    // Without its label, the API server no longer keeps an APIService pointing at itself.
    let paths = ["v2", "v1"].map(|at| format!("/apis/apiregistration.k8s.io/v1/apiservices/{at}.{}", world.group()));
    let spec = json!({"service": {"namespace": world.namespace, "name": "absent"}, "insecureSkipTLSVerify": true});
    for path in &paths {
        kube.patch(path, &json!({"metadata": {"labels": null}, "spec": spec}));
    }
    only_its_objects_are_unknown(&world, "service/absent in", || {
        for path in &paths {
            kube.delete(path);
        }
    });
}

fn restricted() -> World {
    let world = World::on(Kube::shared(), User::Limited, SCHEDULE);
    world.grant("configmaps", &["*"]);
    world.grant("widgets", &["*"]);
    deploy_both(&world);
    world
}

#[test]
fn a_kind_that_we_may_neither_list_nor_get() {
    let world = restricted();
    world.grant("widgets", &["create", "patch", "delete"]);
    only_its_objects_are_unknown(&world, r#"User "limited" cannot get resource "widgets""#, || {
        world.grant("widgets", &["*"]);
    });
}

#[test]
fn a_kind_that_we_may_get_but_not_list_is_read_one_by_one() {
    let world = restricted();
    world.grant("widgets", &["get", "create", "patch", "delete"]);
    let uids = || WIDGETS.map(|name| live_widget(&world, name).unwrap()["metadata"]["uid"].take());
    let before = uids();
    world
        .kube
        .patch(&world.widget_path("v1", "two"), &json!({"spec": {"count": 2}}));
    let status = world.wait_for_sync_status("widgets", "OutOfSync");
    assert_eq!(
        WIDGETS.map(|name| &resource(&status, name)["status"]),
        ["Synced", "OutOfSync", "Synced"]
    );

    world.coracle("app sync widgets --prune");
    let push = world.push();
    for app in ["widgets", "shop"] {
        assert_eq!(world.synced(app, &push)["conditions"], json!([]));
    }
    assert_eq!(uids(), before);
}

#[test]
fn five_hundred_definitions_cost_no_request_of_their_own() {
    let kube = Kube::start();
    let world = World::on(&kube, User::Coracle, NO_SCHEDULE);
    for number in 0..500 {
        kube.create(
            CRDS,
            &schemaless_crd(&format!("unused-{number}.example.test"), "Thing", "things"),
        );
    }
    wait_for("the last to be served", || {
        kube.get("/apis/unused-499.example.test/v1/things")
    });
    deploy_both(&world);
    world.repo.remove("widgets/surplus.json");
    world.write_config_map("a", "2");
    let push = world.push();
    world.coracle("app sync widgets --prune");
    for app in ["widgets", "shop"] {
        assert_eq!(world.synced(app, &push)["conditions"], json!([]));
    }
    assert_eq!(
        WIDGETS.map(|name| live_widget(&world, name).is_some()),
        [true, true, false]
    );
    let needless = |uri: &String| {
        ["unused-", "customresourcedefinitions", "openapi"]
            .iter()
            .any(|it| uri.contains(it))
    };
    assert_eq!(kube.audit().into_iter().map(|entry| entry.uri).find(needless), None);
}

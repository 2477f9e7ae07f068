//! What a sync checks before it writes, what it writes first, and what it leaves out.

use coracle_rig::{Kube, User, unique, wait_for};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    assertions::assert_names,
    diffs::{assert_no_drift, assert_reads, define, install, ship},
    manifests::{RBAC, annotated, application, bare, deployment, in_namespace, widget_crd_with, with_spec},
    replies::{container, elements},
    world::{NO_SCHEDULE, World},
};

const FORCE: (&str, &str) = ("sync-options", "Force=true");

/// Pushes, and runs a sync that must fail with these names in its error and without a write.
#[track_caller]
fn assert_refused(world: &World, names: &[&str]) {
    let writes = world.writes();
    world.repo.push("a mistake");
    let output = world.cli("app sync shop --timeout 60");
    assert_eq!(output.code, 1, "{output}");
    let operation = world.status("shop")["operationState"].take();
    assert!(
        operation["phase"] == "Failed" || operation["phase"] == "Error",
        "{operation:#}"
    );
    assert_names(&output.stderr, names);
    assert_eq!(world.writes(), writes);
}

fn job(image: &str) -> Value {
    let mut job = bare("batch/v1", "Job", "import");
    job["spec"]["template"]["spec"] =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    job
}

fn widget(group: &str, spec: Value) -> Value {
    with_spec(bare(&format!("{group}/v1"), "Widget", "one"), spec)
}

#[test]
fn only_an_immutable_field_recreates_and_only_when_forced() {
    let world = World::new(NO_SCHEDULE);
    let namespace = bare("v1", "Namespace", &world.namespace);
    let write_job = |image, annotations: &[(&str, &str)]| world.write_annotated(job(image), annotations);
    let mut seen = Vec::new();
    let mut assert_recreated = |image: &str| {
        let live = world.live("batch/v1/jobs", "import");
        assert_eq!(container(&live)["image"], image);
        assert!(!seen.contains(&live["metadata"]["uid"]));
        seen.push(live["metadata"]["uid"].clone());
    };
    write_job("shop:1", &[]).write("shop/namespace.json", annotated(namespace.clone(), &[FORCE]));
    install(&world);
    assert_recreated("shop:1");

    write_job("shop:2", &[]);
    assert_refused(&world, &["import", "spec.template", "immutable"]);
    world.coracle("app sync shop --force");
    assert_recreated("shop:2");
    write_job("shop:3", &[FORCE]);
    ship(&world);
    assert_recreated("shop:3");

    let bad = ("example.test/bad key!", "1");
    write_job("shop:4", &[FORCE, bad]);
    assert_refused(&world, &["import", "bad key!"]);
    write_job("shop:3", &[FORCE]).write("shop/namespace.json", annotated(namespace, &[FORCE, bad]));
    assert_refused(&world, &[&world.namespace, "bad key!"]);
}

#[test]
fn a_namespace_a_definition_and_its_object_arrive_and_grow_in_one_sync_each() {
    let world = World::new(NO_SCHEDULE);
    let namespace = unique("widgets");
    let group = world.group();
    world
        .repo
        .write("shop/z-namespace.json", bare("v1", "Namespace", &namespace).to_string());
    world.apply(&world.manual_app("shop"));
    for (fields, spec) in [
        (&["count"][..], json!({"count": 1})),
        (&["count", "size"], json!({"count": 1, "size": 2})),
    ] {
        let widget = in_namespace(widget(&group, spec), &namespace);
        world.repo.write("shop/a-widget.json", widget.to_string());
        world
            .repo
            .write("shop/definition.json", widget_crd_with(&group, fields).to_string());
        ship(&world);
        let live = world
            .kube
            .get(&format!("/apis/{group}/v1/namespaces/{namespace}/widgets/one"))
            .unwrap();
        assert_eq!(live["spec"], widget["spec"]);
        assert_no_drift(&world);
    }
}

#[test]
fn a_broken_api_group_stops_no_other_sync_and_its_objects_are_unknown_but_not_forgotten() {
    // A broken APIService would disturb every other test's discovery.
    let kube = Kube::start();
    let world = World::on(&kube, User::Coracle, NO_SCHEDULE);
    let group = "broken.example.test";
    let object = world.path(&format!("{group}/v1/widgets"), "one");
    let answers = |code| {
        wait_for("the group's answer", || {
            kube.request(Method::GET, &object, None).0 == code
        });
    };
    let widget_verdict = || {
        let status = world.refreshed("widgets");
        assert_ne!(status["sync"]["status"], "Synced", "{status:#}");
        let listed = elements(&status["resources"]).find(|resource| resource["kind"] == "Widget");
        listed
            .map(|resource| resource["status"].clone())
            .ok_or(format!("{status:#}"))
    };
    world.repo.write(
        "widgets/definition.json",
        widget_crd_with(group, &["count"]).to_string(),
    );
    world
        .repo
        .write("widgets/widget.json", widget(group, json!({"count": 1})).to_string());
    world.write_config_map("a", "1").push("first");
    for name in ["widgets", "shop"] {
        world.apply(&world.manual_app(name));
    }
    world.coracle("app sync widgets");

    // Without its label, the API server no longer keeps the group's APIService pointing at itself.
    let api_service = format!("/apis/apiregistration.k8s.io/v1/apiservices/v1.{group}");
    let spec = json!({"service": {"namespace": world.namespace, "name": "absent"}, "insecureSkipTLSVerify": true});
    kube.patch(&api_service, &json!({"metadata": {"labels": null}, "spec": spec}));
    answers(503);
    world.coracle("app sync shop");
    assert!(world.value("a").is_some());
    assert_eq!(widget_verdict(), Ok(json!("Unknown")));
    world.repo.remove("widgets/widget.json").push("no widget");
    assert_eq!(widget_verdict(), Ok(json!("Unknown")));

    kube.delete(&api_service);
    answers(200);
    wait_for("the widget to be seen again", || {
        widget_verdict() == Ok(json!("OutOfSync"))
    });
    world.coracle("app sync widgets --prune");
    kube.wait_until_gone(&object);
}

#[test]
fn a_typo_in_the_last_wave_changes_nothing() {
    let world = World::new(NO_SCHEDULE);
    let last = |object| world.write_annotated(object, &[("sync-wave", "5")]);
    world.write_config_map("a", "1");
    install(&world);
    world.write_config_map("a", "2");
    world.write_config_map("b", "2");

    let mut web = deployment("web", "shop");
    web["spec"]["replicas"] = "two".into();
    last(web);
    assert_refused(&world, &["web", "replicas"]);
    last(bare("apps/v1", "Deploymnet", "web"));
    assert_refused(&world, &["web", "Deploymnet"]);

    last(deployment("web", "shop"));
    ship(&world);
    assert_eq!(world.values(["a", "b"]), ["2", "2"]);
}

#[test]
fn a_preflight_error_that_an_earlier_wave_fixes_does_not_fail_the_sync() {
    let world = World::new(NO_SCHEDULE);
    let mut class = bare("scheduling.k8s.io/v1", "PriorityClass", &world.namespace);
    class["value"] = 1234.into();
    let mut pod = bare("v1", "Pod", "urgent");
    pod["spec"] = json!({"priorityClassName": world.namespace, "containers": [{"name": "main", "image": "shop"}]});
    world.write_annotated(class, &[("sync-wave", "-1")]);
    world.write_object(&pod);
    install(&world);
    assert_eq!(world.live("pods", "urgent")["spec"]["priority"], 1234);
    assert_no_drift(&world);
}

#[test]
fn a_binding_follows_a_changed_role_ref_without_force() {
    let world = World::new(NO_SCHEDULE);
    let mut binding = bare(RBAC, "RoleBinding", "staff");
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "default"}]);
    world.apply(&world.manual_app("shop"));
    for role in ["view", "edit"] {
        binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        world.write_object(&binding);
        ship(&world);
        assert_eq!(
            world.live("rbac.authorization.k8s.io/v1/rolebindings", "staff")["roleRef"]["name"],
            role
        );
    }
    assert_no_drift(&world);
}

#[test]
fn a_created_namespace_follows_its_managed_metadata_and_is_never_pruned() {
    let world = World::new(NO_SCHEDULE);
    let namespace = unique("managed");
    let path = format!("/api/v1/namespaces/{namespace}");
    let sync = |metadata: Value| {
        let mut app = application("shop", world.repo.url(), &namespace);
        app["spec"]["syncPolicy"] =
            json!({"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": metadata});
        world.apply(&app);
        world.coracle("app sync shop --prune");
        assert_reads(&world, "Synced");
        world.kube.get(&path).unwrap()["metadata"].take()
    };
    world.write_config_map("a", "1").push("first");
    let first = sync(json!({"labels": {"team": "red", "tier": "one"}, "annotations": {"note": "ours"}}));
    assert_eq!(
        [&first["labels"]["team"], &first["annotations"]["note"]],
        ["red", "ours"]
    );
    assert!(world.kube.get(&format!("{path}/configmaps/a")).is_some());

    world
        .kube
        .patch(&path, &json!({"metadata": {"labels": {"mesh": "on"}}}));
    let second = sync(json!({"labels": {"team": "blue"}}));
    assert_eq!(
        second["labels"],
        json!({"team": "blue", "mesh": "on", "kubernetes.io/metadata.name": namespace})
    );
    assert_eq!(
        (&second["uid"], &second["deletionTimestamp"]),
        (&first["uid"], &Value::Null)
    );
}

#[test]
fn a_dry_run_writes_nothing_and_a_selective_sync_only_what_it_names() {
    let world = World::new(NO_SCHEDULE);
    for name in ["alpha", "beta", "surplus"] {
        world.write_config_map(name, "1");
    }
    define(&world);
    world.coracle("app sync shop --dry-run");
    assert_eq!(world.writes(), 0);
    world.coracle("app sync shop");

    world.write_config_map("alpha", "2");
    world.write_config_map("beta", "2");
    world.write_object(&deployment("web", "shop"));
    world.repo.remove("shop/surplus.yaml").push("second");
    let writes = world.writes();
    let history = world.cli_json("app history shop");
    assert_names(
        &world.coracle("app sync shop --dry-run --prune"),
        &["alpha", "beta", "surplus", "web"],
    );
    assert_eq!((world.writes(), world.cli_json("app history shop")), (writes, history));

    let values = || ["alpha", "beta", "surplus"].map(|name| world.value(name).unwrap_or_default());
    world.coracle("app sync shop --prune --resource :ConfigMap:alpha");
    assert_eq!(values(), ["2", "1", "1"]);
    assert_eq!(world.get("apps/v1/deployments", "web"), None);
    world.coracle("app sync shop --prune --resource apps:Deployment:web --resource :ConfigMap:surplus");
    assert_eq!(values(), ["2", "1", ""]);
    assert!(world.get("apps/v1/deployments", "web").is_some());
    assert_reads(&world, "OutOfSync");

    world.refuses("app sync shop --resource :ConfigMap:nothing", "nothing");
}

#[test]
fn a_service_is_recreated_although_its_old_copy_holds_its_node_port() {
    let world = World::new(NO_SCHEDULE);
    let write = |class: &str| {
        let spec =
            json!({"type": "LoadBalancer", "loadBalancerClass": class, "ports": [{"port": 80, "nodePort": 30073}]});
        let service = with_spec(bare("v1", "Service", "edge"), spec);
        world.write_annotated(service, &[FORCE]);
    };
    write("example.test/old");
    install(&world);
    write("example.test/new");
    ship(&world);
    let live = world.live("services", "edge");
    assert_eq!(live["spec"]["loadBalancerClass"], "example.test/new");
    assert_eq!(live["spec"]["ports"][0]["nodePort"], 30073);
}

//! Manifests that Argo CD's client-side apply accepts, and that server-side apply rejects.

use coracle_rig::wait_for;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_names},
    diffs::{assert_no_drift, define, install, live_deployment, ship},
    manifests::{RBAC, bare, deployment, patched, widget_crd_with, with_spec},
    replies::{condition, container},
    world::{CRDS, NO_SCHEDULE, World},
};

/// Installs or upgrades the kind `Widget`, with these properties in its spec and these versions.
fn install_widgets(world: &World, properties: &Value, versions: &[&str]) {
    let mut crd = widget_crd_with(&world.group(), &[]);
    let mut served = crd["spec"]["versions"][0].take();
    served["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] = properties.clone();
    let version = |name: &&str| patched(served.clone(), json!({"name": name, "storage": *name == "v1"}));
    crd["spec"]["versions"] = versions.iter().map(version).collect();
    world.kubectl_apply("", &crd);
    for version in versions {
        wait_for("the kind to be served", || {
            world.kube.get(&world.widget_path(version, ""))
        });
    }
}

fn write_widget(world: &World, spec: Value) {
    let widget = bare(&format!("{}/v1", world.group()), "Widget", "a");
    world.write_object(&with_spec(widget, spec));
}

/// Discovery may take a moment to list a new kind.
fn install_once_discovered(world: &World) {
    define(world);
    wait_for("the first sync", || world.cli("app sync shop").code == 0);
}

fn live_widget(world: &World) -> Value {
    world.kube.get(&world.widget_path("v1", "a")).unwrap()
}

fn with_unknown_fields(image: &str) -> Value {
    let unknown = json!({"fromNextRelease": true, "template": {"spec": {"imagePullPolicy": "Always"}}});
    with_spec(deployment("web", image), unknown)
}

#[test]
fn unknown_fields_are_dropped_with_a_warning() {
    let world = World::new(NO_SCHEDULE);
    let hook = patched(bare("v1", "ConfigMap", "hook"), json!({"dta": {"a": "b"}}));
    world.write_hook("PreSync", hook);
    world.write_object(&with_unknown_fields("web:1"));
    install(&world);
    let names = ["`spec.fromNextRelease`", "`spec.template.spec.imagePullPolicy`"];
    assert_names(condition(&world.status("shop"), "ManifestWarning"), &names);
    assert_names(condition(&world.status("shop"), "SyncWarning"), &["/hook", "`dta`"]);
    world.write_object(&with_unknown_fields("web:2"));
    ship(&world);
    assert_eq!(container(&live_deployment(&world, "web"))["image"], "web:2");
    assert_names(condition(&world.refreshed("shop"), "ManifestWarning"), &names);
    assert_no_drift(&world);
}

#[test]
fn an_unknown_field_is_an_error_under_server_side_apply_and_where_it_restricts() {
    let world = World::new(NO_SCHEDULE);
    world.write_annotated(with_unknown_fields("web"), &[("sync-options", "ServerSideApply=true")]);
    world.write_config_map("b", "1");
    define(&world);
    world.refuses("app sync shop", "an error under `ServerSideApply=true`");
    let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceName": ["one"]});
    let role = patched(bare(RBAC, "Role", "a"), json!({"rules": [rule]}));
    world.repo.remove("shop/web.json");
    world.write_object(&role).push("change");
    world.refuses("app sync shop", "`rules[0].resourceName` is an unknown field");
    assert_eq!(world.writes(), 0);
}

#[test]
fn a_dropped_field_is_set_once_its_crd_knows_it() {
    let world = World::new(NO_SCHEDULE);
    let text = json!({"type": "string"});
    install_widgets(&world, &json!({"size": text}), &["v1"]);
    let spec = json!({"size": "1", "compression": "on"});
    write_widget(&world, spec.clone());
    install_once_discovered(&world);
    assert_condition(&assert_no_drift(&world), "ManifestWarning", "`spec.compression`");
    install_widgets(&world, &json!({"size": text, "compression": text}), &["v1"]);
    wait_for("the field to be set", || {
        world.cli("app sync shop").code == 0 && live_widget(&world)["spec"] == spec
    });
    assert_eq!(condition(&world.status("shop"), "ManifestWarning"), "");
}

#[test]
fn nulls_and_emptied_maps_in_a_custom_object_work_as_with_kubectl() {
    let world = World::new(NO_SCHEDULE);
    let map = json!({"type": "object", "properties": {"eager": {"type": "boolean"}}});
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    install_widgets(
        &world,
        &json!({"policy": {"type": "string"}, "map": map, "values": free}),
        &["v1"],
    );
    write_widget(&world, json!({"map": {"eager": true}}));
    install_once_discovered(&world);
    write_widget(&world, json!({"map": {}}));
    ship(&world);
    assert_eq!(live_widget(&world)["spec"], json!({"map": {}}));
    assert_no_drift(&world);
    write_widget(&world, json!({"policy": null, "map": null, "values": {"unset": null}}));
    ship(&world);
    assert_eq!(live_widget(&world)["spec"], json!({"values": {"unset": null}}));
    assert_no_drift(&world);
}

#[test]
fn an_object_can_be_updated_after_its_crd_drops_a_version_that_an_operator_used() {
    let world = World::new(NO_SCHEDULE);
    let properties = json!({"size": {"type": "string"}});
    install_widgets(&world, &properties, &["v1", "v1alpha1"]);
    write_widget(&world, json!({"size": "1"}));
    install_once_discovered(&world);
    let old_path = world.widget_path("v1alpha1", "a");
    world
        .kube
        .patch(&old_path, &json!({"metadata": {"labels": {"seen": "yes"}}}));
    install_widgets(&world, &properties, &["v1"]);
    wait_for("the version to go", || {
        world.kube.request(Method::GET, &old_path, None).0 == 404
    });
    write_widget(&world, json!({"size": "2"}));
    ship(&world);
    let live = live_widget(&world);
    assert_eq!(live["spec"]["size"], "2");
    assert_eq!(live["metadata"]["labels"]["seen"], "yes");
}

#[test]
fn a_crd_can_drop_its_conversion_webhook_after_a_ca_was_injected() {
    use base64::Engine as _;
    let world = World::new(NO_SCHEDULE);
    let crd = widget_crd_with(&world.group(), &[]);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
    let converting = with_spec(
        crd.clone(),
        json!({"conversion": {"strategy": "Webhook", "webhook": webhook}}),
    );
    world.write_object(&converting);
    install(&world);
    let path = format!("{CRDS}/widgets.{}", world.group());
    let bundle = base64::prelude::BASE64_STANDARD.encode(world.kube.ca_pem());
    world.kube.patch(
        &path,
        &json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}),
    );
    world.write_object(&crd);
    ship(&world);
    assert_eq!(
        world.kube.get(&path).unwrap()["spec"]["conversion"],
        json!({"strategy": "None"})
    );
}

#[test]
fn two_apps_can_label_one_namespace() {
    let world = World::new(NO_SCHEDULE);
    for app in ["left", "right"] {
        let metadata = json!({"labels": {"team": "shop", app: "yes"}});
        let policy = json!({"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": metadata});
        world.write_config_map_in(app, app, "1");
        world.deploy(&with_spec(world.app(app), json!({"syncPolicy": policy})));
    }
    let namespace = world
        .kube
        .get(&format!("/api/v1/namespaces/{}", world.namespace))
        .unwrap();
    for app in ["left", "right"] {
        assert_eq!(namespace["metadata"]["labels"][app], "yes");
        assert_eq!(world.refreshed(app)["sync"]["status"], "Synced");
    }
}

#[test]
fn an_empty_render_is_only_a_warning_without_automatic_sync() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/a.yaml", "# switched off\n");
    define(&world);
    assert_condition(&assert_no_drift(&world), "ManifestWarning", "holds no object");
}

#[test]
fn one_commit_changes_a_fields_type_in_the_crd_and_in_the_object() {
    let world = World::new(NO_SCHEDULE);
    define(&world);
    for (kind, size) in [("string", json!("1")), ("integer", json!(2))] {
        let mut crd = widget_crd_with(&world.group(), &[]);
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"]["properties"] = json!({"size": {"type": kind}});
        world.write_object(&crd);
        write_widget(&world, json!({"size": size}));
        ship(&world);
        assert_eq!(live_widget(&world)["spec"], json!({"size": size}));
    }
    assert_no_drift(&world);
}

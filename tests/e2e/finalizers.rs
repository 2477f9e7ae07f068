//! Deleting an app ends, and leaves its controllers and hooks what they need until they are done.

use coracle_rig::poll_server;
use serde_json::json;

use crate::{
    diffs::install,
    hooks::runs,
    manifests::{bare, deployment, job, with_spec},
    world::{NO_SCHEDULE, World},
};

#[test]
fn a_load_balancers_controller_is_deleted_after_it_has_removed_its_finalizer() {
    let world = World::new(NO_SCHEDULE);
    let service = with_spec(bare("v1", "Service", "edge"), json!({"ports": [{"port": 80}]}));
    world.write_object(&service);
    world.write_object(&deployment("controller", "web"));
    install(&world);
    let path = world.path("services", "edge");
    world.kube.patch(
        &path,
        &json!({"metadata": {"finalizers": ["example.test/load-balancer"]}}),
    );
    world.coracle("app delete shop --async --yes");
    world.wait_for_message("shop", "example.test/load-balancer");
    let controller = world.live("apps/v1/deployments", "controller");
    assert!(controller["metadata"]["deletionTimestamp"].is_null());
    world.kube.patch(&path, &json!({"metadata": {"finalizers": null}}));
    world.has_apps(&[]);
    assert!(world.get("apps/v1/deployments", "controller").is_none());
}

#[test]
fn a_post_delete_hook_runs_before_its_namespace_is_deleted() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&bare("v1", "Namespace", &world.namespace));
    world.write_annotated(job("tidy", "web"), &[("hook", "PostDelete")]);
    install(&world);
    world.coracle("app delete shop --async --yes");
    world.says("shop", "DeletionHeldWarning", "Namespace");
    poll_server("the confirmation", || {
        world.cli("app confirm-deletion shop").code == 0 || world.apps("").is_empty()
    });
    world.has_apps(&[]);
    assert_eq!(runs(&world, "tidy"), 1);
    assert!(
        world
            .kube
            .get(&format!("/api/v1/namespaces/{}", world.namespace))
            .is_none()
    );
}

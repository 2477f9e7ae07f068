//! One `apply` brings up a fleet on two clusters.

use coracle_rig::{Kube, User};
use serde_json::json;

use crate::{
    control_namespace::controlled,
    manifests::{application, cluster_secret, defined, patched, set_of},
    replies::elements,
};

#[test]
fn a_root_app_brings_up_a_project_and_a_matrix_and_one_cluster_can_fail_alone() {
    let ((world, control), far) = (controlled(User::Coracle), Kube::start());
    let rules = json!({
        "sourceRepos": [world.repo.url()],
        "destinations": [{"server": "*", "namespace": world.namespace}],
        "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
    });
    let template = patched(
        world.app("{{path}}"),
        json!({
            "metadata": {"name": "{{path.basename}}-{{name}}"},
            "spec": {"project": "team", "destination": {"server": "{{server}}"}, "syncPolicy": {"syncOptions": ["CreateNamespace=true"]}},
        }),
    );
    let folders =
        json!({"git": {"repoURL": world.repo.url(), "revision": "main", "directories": [{"path": "apps/*"}]}});
    world.adopt("root", &defined("AppProject", "team", rules));
    world.adopt(
        "root",
        &cluster_secret("far", far.server(), &far.token(User::Coracle), far.ca_pem()),
    );
    world.adopt(
        "root",
        &set_of(
            "all",
            json!([{"matrix": {"generators": [folders, {"clusters": {}}]}}]),
            &template,
        ),
    );
    let write = |name: &str, value: &str| world.write_config_map_in(&format!("apps/{name}"), name, value);
    let on_both =
        |name: &str| [world.kube, &far].map(|kube| kube.wait_for_object(&world.path("configmaps", name), |_| true));
    write("a", "1");
    write("b", "1").push("first");
    world.apply(&application("root", world.repo.url(), &control));
    on_both("a");
    on_both("b");

    write("c", "1");
    world.push();
    on_both("c");
    world.repo.remove("apps/a");
    world.push();
    world.has_apps(&["b-far", "b-in-cluster", "c-far", "c-in-cluster", "root"]);
    assert_eq!(
        [world.kube, &far].map(|kube| kube.get(&world.path("configmaps", "a"))),
        [None, None]
    );

    drop(far);
    let deletes = || world.requests().filter(|entry| entry.verb == "delete").count();
    write("b", "2");
    write("d", "1");
    world.push();
    world.wait_for_value("b", "2");
    world.wait_for_value("d", "1");
    world.says("b-far", "ComparisonError", "cluster `https://");
    world.set_is("all", "Healthy", "");
    let all = world.cli_json("app list");
    assert!(
        elements(&all).all(|app| app["metadata"]["deletionTimestamp"].is_null()),
        "{all:#}"
    );
    assert_eq!((elements(&all).len(), deletes()), (7, 1));
}

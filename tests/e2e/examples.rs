//! Every app of `examples/` is synced.

use std::fs;

use coracle_rig::{Registry, command, project_root, run};

use crate::{
    publishing::{Charts, archive, package, registry_secret},
    sops::with_age,
};

#[test]
fn the_example_applications_deploy() {
    let charts = Charts::start();
    let registry = Registry::start("CANARY");
    let examples = project_root().join("examples");
    let world = with_age();
    charts.publish_folder(&examples.join("chart"));
    registry.push_chart(&package(&examples.join("chart"), world.repo.dir()), "charts");
    let [kustomization, deployment] = ["kustomization", "deployment"]
        .map(|name| fs::read(examples.join(format!("kustomize/base/{name}.yaml"))).unwrap());
    registry.push_artifact(
        "manifests/worker",
        "stable",
        &archive(&[("kustomization.yaml", &kustomization), ("deployment.yaml", &deployment)]),
    );
    let here = |file: &str| {
        (fs::read_to_string(examples.join(file))
            .unwrap()
            .replace("https://git.example.com/team/shop.git", world.repo.url()))
        .replace("https://charts.example.com", &charts.url())
        .replace("registry.example.com", registry.host())
        .replace("namespace: shop", &format!("namespace: {}", world.namespace))
    };
    run(command("/bin/cp").arg("-R").arg(&examples).arg(world.repo.dir()), "").success();
    world
        .repo
        .write(
            "examples/remote-base/kustomization.yaml",
            here("remote-base/kustomization.yaml"),
        )
        .push("examples");
    world.apply(&registry_secret(&registry, "CANARY"));
    world.try_apply(&here("applications.yaml")).success();

    let names = world.apps("");
    assert_eq!(names.len(), 10);
    world.coracle(&format!("app wait {}", names.join(" ")));
    assert_eq!(world.kubectl("get deployments -o name").lines().count(), 7);
    assert_eq!(
        world.live("apps/v1/deployments", "chart-repository-api")["spec"]["replicas"],
        3
    );
    assert_eq!(
        world.kubectl("get configmap prices greeting -o jsonpath={..currency}{..text}"),
        "CHFWelcome"
    );
    assert_eq!(
        world.kubectl("get secret database -o go-template={{.data.password|base64decode}}"),
        "not-a-real-password"
    );
}

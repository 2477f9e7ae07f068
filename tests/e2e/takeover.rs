//! Objects that another tool deployed first.

use coracle_rig::{User, command, run, tool};
use serde_json::{Value, json};

use crate::{
    diffs::{assert_no_drift, assert_reads, define, live_deployment, ship},
    manifests::{config_map_with, deployment},
    replies::container,
    world::{NO_SCHEDULE, World},
};

const TRACKING: &str = "argocd.argoproj.io/tracking-id";

/// A ConfigMap and a Deployment, each with a field that a later commit drops.
fn objects(with_extras: bool) -> [Value; 2] {
    let mut settings = config_map_with("settings", json!({"a": "1"}));
    let mut web = deployment("web", "shop");
    if with_extras {
        settings["data"]["b"] = "2".into();
        web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "OLD", "value": "1"}]);
    }
    [settings, web]
}

fn stream([settings, web]: &[Value; 2]) -> String {
    format!("---\n{settings}\n---\n{web}\n")
}

fn tracking_ids(world: &World) -> [String; 2] {
    [
        format!("shop:/ConfigMap:{}/settings", world.namespace),
        format!("shop:apps/Deployment:{}/web", world.namespace),
    ]
}

/// `adopt` brings the app to Synced. The objects are already in the cluster, and in `file`.
fn takes_over(world: &World, file: &str, adopt: impl Fn()) {
    let live = || [world.live("configmaps", "settings"), live_deployment(world, "web")];
    let uids = |objects: &[Value]| {
        objects
            .iter()
            .map(|it| it["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let pods = || uids(&world.kube.list(&world.path("pods", "")));
    world.wait_for_object("apps/v1/deployments", "web", |web| {
        web["status"]["availableReplicas"] == 1
    });
    world.patch("configmaps", "settings", &json!({"data": {"injected": "3"}}));
    let before = live();
    let pods_before = pods();

    define(world);
    adopt();
    assert_no_drift(world);
    let adopted = live();
    // With the same spec, no rollout is on its way either.
    assert_eq!((&adopted[1]["spec"], pods()), (&before[1]["spec"], pods_before));
    assert_eq!(
        adopted.map(|object| object["metadata"]["annotations"][TRACKING].clone()),
        tracking_ids(world)
    );

    world.repo.write(file, stream(&objects(false)));
    ship(world);
    let after = live();
    assert_eq!(uids(&after), uids(&before));
    assert_eq!(after[0]["data"], json!({"a": "1", "injected": "3"}));
    assert_eq!(container(&after[1])["env"], Value::Null);
    assert_no_drift(world);
}

fn sync(world: &World) {
    world.coracle("app sync shop");
}

#[test]
fn what_kubectl_applied_is_taken_over() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/all.yaml", stream(&objects(true)));
    world.kubectl_apply("", &stream(&objects(true)));
    takes_over(&world, "shop/all.yaml", || sync(&world));
}

#[test]
fn what_helm_installed_is_taken_over() {
    // Helm 4 applies server-side, and Helm 3 did not.
    for mode in ["--server-side=true", "--server-side=false"] {
        let world = World::new(NO_SCHEDULE);
        world.write_chart_yaml();
        world.repo.write("shop/templates/all.yaml", stream(&objects(true)));
        let mut helm = command(tool("helm"));
        helm.env("KUBECONFIG", world.kube.kubeconfig(User::Tester));
        run(
            helm.args(["install", mode, "-n", &world.namespace, "shop"])
                .arg(world.repo.dir().join("shop")),
            "",
        )
        .success();
        takes_over(&world, "shop/templates/all.yaml", || sync(&world));
    }
}

#[test]
fn what_argo_cd_applied_reads_synced_without_a_write_and_is_taken_over() {
    for mode in ["--server-side=false", "--server-side=true"] {
        let world = World::new(NO_SCHEDULE);
        let mut tracked = objects(true);
        world.repo.write("shop/all.yaml", stream(&tracked));
        for (object, id) in tracked.iter_mut().zip(tracking_ids(&world)) {
            object["metadata"]["annotations"][TRACKING] = id.into();
        }
        world.kubectl_apply(&format!("{mode} --field-manager argocd-controller"), &stream(&tracked));
        takes_over(&world, "shop/all.yaml", || {
            assert_reads(&world, "Synced");
            assert_eq!(world.writes(), 0, "{mode}");
        });
    }
}

#[test]
fn what_flux_applied_is_taken_over() {
    let world = World::new(NO_SCHEDULE);
    let mut labelled = objects(true);
    world.repo.write("shop/all.yaml", stream(&labelled));
    for object in &mut labelled {
        object["metadata"]["labels"] =
            json!({"kustomize.toolkit.fluxcd.io/name": "shop", "kustomize.toolkit.fluxcd.io/namespace": "flux-system"});
    }
    world.kubectl_apply("--server-side --field-manager kustomize-controller", &stream(&labelled));
    takes_over(&world, "shop/all.yaml", || sync(&world));
}

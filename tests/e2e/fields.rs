//! Field ownership: Git's fields are enforced, a field that Git dropped is removed, and every other field stays.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_names},
    diffs::{assert_no_drift, assert_reads, define, install, live_deployment, ship},
    manifests::{RBAC, annotated, bare, config_map_with, deployment, patched, with_spec},
    replies::element_named,
    world::{NO_SCHEDULE, World},
};

fn service(port: u16) -> Value {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": port}]});
    with_spec(bare("v1", "Service", "web"), spec)
}

/// With a JSON merge patch laid over the `spec` of its Pod template.
fn with_pod_spec(workload: Value, patch: &Value) -> Value {
    with_spec(workload, json!({"template": {"spec": patch}}))
}

#[test]
fn fields_that_others_add_are_listed_and_outlast_every_sync() {
    let world = World::new(NO_SCHEDULE);
    let write = |version: &str, port| {
        for object in [
            bare("v1", "Secret", "login"),
            bare("v1", "ServiceAccount", "web"),
            service(port),
        ] {
            world.repo.write(
                &format!("shop/{}.json", object["kind"].as_str().unwrap()),
                annotated(object, &[("a/version", version)]),
            );
        }
    };
    write("1", 80);
    install(&world);
    world.kubectl(r#"patch secret login -p {"stringData":{"password":"CANARY"}}"#);
    world.kubectl("annotate serviceaccount web eks.amazonaws.com/role-arn=role");
    // The selector is atomic, so an apply of Git's selector would drop this key.
    world.kubectl(r#"patch service web --field-manager rollouts -p {"spec":{"selector":{"hash":"abc"}}}"#);
    assert_no_drift(&world);
    let shown = world.coracle("app get shop");
    assert_names(
        &shown,
        &[
            "password",
            "kubectl-patch",
            "role-arn",
            "kubectl-annotate",
            "hash",
            "rollouts",
        ],
    );

    write("2", 81);
    ship(&world);
    assert_no_drift(&world);
    assert!(world.live("secrets", "login")["data"]["password"].is_string());
    let annotations = world.live("serviceaccounts", "web")["metadata"]["annotations"].take();
    assert_eq!(
        [&annotations["eks.amazonaws.com/role-arn"], &annotations["a/version"]],
        ["role", "2"]
    );
    let spec = world.live("services", "web")["spec"].take();
    assert_eq!(spec["selector"], json!({"app": "web", "hash": "abc"}));
    assert_eq!(
        spec["ports"],
        json!([{"name": "http", "port": 81, "targetPort": 81, "protocol": "TCP"}])
    );
}

#[test]
fn an_item_that_is_added_to_an_atomic_list_is_drift() {
    let world = World::new(NO_SCHEDULE);
    let user = |name: &str| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name});
    let fields = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [user("stated")]});
    world.write_object(&patched(bare(RBAC, "RoleBinding", "readers"), fields));
    install(&world);
    let bindings = format!("{RBAC}/rolebindings");
    world.patch(
        &bindings,
        "readers",
        &json!({"subjects": [user("stated"), user("added")]}),
    );
    assert_reads(&world, "OutOfSync");
    world.coracle("app sync shop");
    assert_eq!(world.live(&bindings, "readers")["subjects"], json!([user("stated")]));
}

#[test]
fn replace_removes_added_fields_but_never_the_data_of_a_secret() {
    let world = World::new(NO_SCHEDULE);
    for object in [
        config_map_with("settings", json!({"value": "1"})),
        bare("v1", "Secret", "login"),
    ] {
        let file = format!("shop/{}.json", object["kind"].as_str().unwrap());
        world
            .repo
            .write(&file, annotated(object, &[("sync-options", "Replace=true")]));
    }
    install(&world);
    world.kubectl(r#"patch configmap settings -p {"data":{"debug":"all"}}"#);
    world.kubectl(r#"patch secret login -p {"stringData":{"password":"CANARY"}}"#);
    assert_reads(&world, "OutOfSync");
    world.coracle("app sync shop");
    assert_no_drift(&world);
    assert_eq!(world.live("configmaps", "settings")["data"], json!({"value": "1"}));
    assert!(world.live("secrets", "login")["data"]["password"].is_string());
}

#[test]
fn the_servers_copy_of_a_dropped_service_account_name_goes_too() {
    let world = World::new(NO_SCHEDULE);
    let account = json!({"serviceAccountName": "privileged"});
    world.write_object(&with_pod_spec(deployment("web", "shop"), &account));
    install(&world);
    world.write_object(&deployment("web", "shop"));
    ship(&world);
    assert!(
        !live_deployment(&world, "web")["spec"]
            .to_string()
            .contains("privileged")
    );
    assert_no_drift(&world);
}

#[test]
fn an_object_that_git_only_patches_keeps_the_rest_and_is_held_when_it_leaves_git() {
    let world = World::new(NO_SCHEDULE);
    world.kubectl_apply(
        "",
        &config_map_with("coredns", json!({"corefile": "theirs", "value": "0"})),
    );
    world.write_config_map("coredns", "1");
    world.write_config_map("own", "1");
    world.deploy_app("shop");
    world.repo.remove("shop/coredns.yaml");
    world.push();
    let status = world.says("shop", "DeletionHeldWarning", "coredns");
    assert_condition(&status, "DeletionHeldWarning", "Git stated only a part of it");
    assert_eq!(
        world.live("configmaps", "coredns")["data"],
        json!({"corefile": "theirs", "value": "1"})
    );
    world.coracle("app confirm-deletion shop --yes");
    world.wait_until_gone("configmaps", "coredns");
}

fn containers(world: &World) -> Value {
    live_deployment(world, "web")["spec"]["template"]["spec"]["containers"].take()
}

#[test]
fn a_container_that_git_only_patched_stays_and_one_that_git_stated_goes() {
    let world = World::new(NO_SCHEDULE);
    let with = |base, containers: Value| with_pod_spec(base, &json!({"containers": containers}));
    let partial = || with_spec(bare("apps/v1", "Deployment", "web"), json!({"replicas": 1}));
    let stated = json!({"name": "stated", "image": "shop"});
    let half_stated = json!({"name": "half", "image": "shop", "args": ["theirs"]});
    world.kubectl_apply(
        "",
        &with(
            deployment("web", "shop"),
            json!([{"name": "main", "image": "shop", "args": ["theirs"]}, stated, half_stated]),
        ),
    );
    let patch = json!({"name": "main", "env": [{"name": "A", "value": "1"}]});
    world.write_object(&with(
        partial(),
        json!([patch, stated, {"name": "half", "image": "shop"}]),
    ));
    install(&world);
    assert_eq!(containers(&world)[0]["env"], patch["env"]);

    world.write_object(&partial());
    ship(&world);
    assert_no_drift(&world);
    let left = containers(&world);
    assert_eq!(
        json!([left[0]["name"], left[0]["args"], left[0]["env"], left[1]]),
        json!(["main", ["theirs"], null, null])
    );
}

#[test]
fn an_added_sidecar_loses_only_the_mount_of_a_volume_that_git_drops() {
    let world = World::new(NO_SCHEDULE);
    let volumes = json!({"volumes": [{"name": "cache", "emptyDir": {}}]});
    world.write_object(&with_pod_spec(deployment("web", "shop"), &volumes));
    install(&world);
    let mounts = json!([{"name": "cache", "mountPath": "/cache"}, {"name": "own", "mountPath": "/own"}]);
    let pod = json!({"containers": [{"name": "side", "image": "side", "volumeMounts": mounts}], "volumes": [{"name": "own", "emptyDir": {}}]});
    world.kubectl(&format!(
        "patch deployment web -p {}",
        json!({"spec": {"template": {"spec": pod}}})
    ));
    world.write_object(&deployment("web", "shop"));
    ship(&world);
    assert_no_drift(&world);
    assert_eq!(
        element_named(&containers(&world), "side")["volumeMounts"],
        json!([mounts[1]])
    );
}

#[test]
fn a_key_that_was_added_to_an_item_goes_with_that_item() {
    let world = World::new(NO_SCHEDULE);
    let rule = |resource: &str| json!({"apiGroups": [""], "resources": [resource], "verbs": ["get"]});
    let role = |resource| patched(bare(RBAC, "Role", "reader"), json!({"rules": [rule(resource)]}));
    world.write_object(&role("secrets"));
    install(&world);
    let path = world.path(&format!("{RBAC}/roles"), "reader");
    world.kube.patch(
        &path,
        &json!({"rules": [patched(rule("secrets"), json!({"resourceNames": ["one"]}))]}),
    );
    world.write_object(&role("configmaps"));
    ship(&world);
    assert_eq!(world.kube.get(&path).unwrap()["rules"], json!([rule("configmaps")]));
}

#[test]
fn recreating_a_secret_that_someone_has_filled_waits_and_names_what_would_be_lost() {
    let world = World::new(NO_SCHEDULE);
    let write = |kind: &str| {
        let secret = patched(bare("v1", "Secret", "login"), json!({"type": kind}));
        world.write_annotated(secret, &[("sync-options", "Force=true")]);
    };
    write("Opaque");
    world.deploy_app("shop");
    world.kubectl(r#"patch secret login -p {"stringData":{"password":"CANARY"}}"#);
    write("example.test/other");
    world.push();
    world.says(
        "shop",
        "DeletionHeldWarning",
        "loses what others have added: data.password",
    );
    assert!(world.live("secrets", "login")["data"]["password"].is_string());
}

/// Releases with table format 3 moved other managers' fields into Coracle's own entry before an apply.
#[test]
fn a_field_that_an_earlier_release_merged_into_its_own_entry_stays() {
    let world = World::new(NO_SCHEDULE);
    let mut merged = config_map_with("settings", json!({"value": "1", "by-hand": "kept"}));
    merged["metadata"]["annotations"] =
        json!({"argocd.argoproj.io/tracking-id": format!("shop:/ConfigMap:{}/settings", world.namespace)});
    world.kubectl_apply("--server-side --field-manager coracle", &merged);
    world.write_config_map("settings", "1");
    define(&world);
    assert_reads(&world, "Synced");
    for value in ["2", "3"] {
        world.write_config_map("settings", value);
        ship(&world);
        assert_eq!(
            world.live("configmaps", "settings")["data"],
            json!({"value": value, "by-hand": "kept"})
        );
    }
}

/// Optional fields of a Deployment: in granular maps, in an atomic map, in a keyed list, and plain strings.
const FIELDS: [&str; 12] = [
    "/metadata/labels/one",
    "/metadata/labels/two",
    "/metadata/annotations/one",
    "/spec/template/metadata/annotations/one",
    "/spec/template/metadata/annotations/two",
    "/spec/template/spec/nodeSelector/one",
    "/spec/template/spec/nodeSelector/two",
    "/spec/template/spec/nodeSelector/three",
    "/spec/template/spec/hostname",
    "env/ONE",
    "env/TWO",
    "env/THREE",
];
const MANAGERS: [&str; 5] = [
    "kubectl-edit",
    "kubectl-client-side-apply",
    "helm",
    "k9s",
    "some-operator",
];
const ENV: &str = "/spec/template/spec/containers/0/env";

type Fields = BTreeMap<&'static str, String>;

fn random_fields(random: &mut Rng, most: usize) -> Fields {
    let count = random.usize(1..=most);
    random
        .choose_multiple(FIELDS, count)
        .into_iter()
        .map(|field| (field, format!("v{}", random.u8(0..3))))
        .collect()
}

fn with_fields(mut object: Value, fields: &Fields) -> Value {
    let mut env = Vec::new();
    for (field, value) in fields {
        match field.strip_prefix("env/") {
            Some(name) => env.push(json!({"name": name, "value": value})),
            None => {
                *field
                    .split('/')
                    .skip(1)
                    .fold(&mut object, |parent, name| &mut parent[name]) = json!(value);
            }
        }
    }
    if !env.is_empty() {
        let containers = &mut object["spec"]["template"]["spec"]["containers"];
        if containers.is_null() {
            *containers = json!([{"name": "main"}]);
        }
        containers[0]["env"] = env.into();
    }
    object
}

fn fields_of(live: &Value) -> Fields {
    let value = |field: &str| match field.strip_prefix("env/") {
        Some(name) => live
            .pointer(ENV)?
            .as_array()?
            .iter()
            .find(|variable| variable["name"] == name)?
            .get("value"),
        None => live.pointer(field),
    };
    FIELDS
        .into_iter()
        .filter_map(|field| Some((field, value(field)?.as_str()?.to_owned())))
        .collect()
}

/// A random manager writes random fields, by an update or by a server-side apply.
fn meddle(world: &World, random: &mut Rng, name: &str) -> String {
    let (manager, fields) = (random.choice(MANAGERS).unwrap(), random_fields(random, 3));
    let change = with_fields(bare("apps/v1", "Deployment", name), &fields);
    if random.bool() {
        world.kubectl(&format!(
            "patch deployment {name} --field-manager {manager} -p {change}"
        ));
        format!("{manager} patches {fields:?}")
    } else {
        world.kubectl_apply(
            &format!("--server-side --force-conflicts --field-manager {manager}"),
            &change,
        );
        format!("{manager} applies {fields:?}")
    }
}

/// `SEEDS=N` runs more histories.
#[test]
fn after_random_writes_by_other_managers_only_the_fields_that_git_dropped_are_removed() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    install(&world);
    for seed in 0..std::env::var("SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        let (mut random, name) = (Rng::with_seed(seed), format!("web-{seed}"));
        let base = with_spec(deployment(&name, "shop"), json!({"replicas": 0}));
        let mut history = vec![format!("seed {seed}")];
        if seed % 2 == 1 {
            let (manager, fields) = (random.choice(MANAGERS).unwrap(), random_fields(&mut random, 6));
            let collection = format!(
                "/apis/apps/v1/namespaces/{}/deployments?fieldManager={manager}",
                world.namespace
            );
            world.kube.create(&collection, &with_fields(base.clone(), &fields));
            history.push(format!("{manager} creates {fields:?}"));
        }
        let live = || world.get("apps/v1/deployments", &name).as_ref().map(fields_of);
        // The fields of the last commit that was synced, and those of every commit from that one on.
        let (mut deployed, mut stated) = (Fields::new(), BTreeSet::new());
        for _ in 0..8 {
            while live().is_some() && random.u8(0..3) > 0 {
                history.push(meddle(&world, &mut random, &name));
            }
            let git = random_fields(&mut random, 5);
            history.push(format!("Git states {git:?}"));
            stated.extend(git.keys().copied());
            world.write_object(&with_fields(base.clone(), &git)).push("change");
            if random.u8(0..5) == 0 && world.refreshed("shop")["sync"]["status"] == "OutOfSync" {
                continue;
            }
            let before = live().unwrap_or_default();
            world.coracle("app sync shop");
            history.push("sync".into());
            let after = live().unwrap();
            for field in FIELDS {
                let allowed = match git.get(field) {
                    Some(value) => vec![Some(value)],
                    None if deployed.contains_key(field) => vec![None],
                    None if stated.contains(field) => vec![None, before.get(field)],
                    None => vec![before.get(field)],
                };
                assert!(
                    allowed.contains(&after.get(field)),
                    "{field} is not one of {allowed:?} after {history:#?}"
                );
            }
            assert_no_drift(&world);
            stated = git.keys().copied().collect();
            deployed = git;
        }
    }
}

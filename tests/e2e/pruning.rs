//! What is deleted, in which order, and what is held or spared.

use std::{fs, os::unix::fs::PermissionsExt};

use coracle_rig::{scratch_dir, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::assert_condition,
    diffs::install,
    hooks::{ended, pod, waits_for},
    manifests::{
        annotated, bare, claim, config_map, deployment, schemaless_crd, with_annotation, with_destination_namespace,
        with_spec,
    },
    replies::{condition, elements, message},
    world::{CRDS, NO_SCHEDULE, World},
};

const CLAIMS: &str = "persistentvolumeclaims";

/// Returns the object's uid, or `None` if it is gone or being deleted.
fn uid(world: &World, path: &str) -> Option<Value> {
    let metadata = world.kube.get(path)?["metadata"].take();
    metadata["deletionTimestamp"].is_null().then(|| metadata["uid"].clone())
}

fn held(world: &World, name: &str) -> Value {
    world.wait("shop", &format!("`{name}` to be held"), |status| {
        condition(status, "DeletionHeldWarning").contains(name)
    })
}

/// Deploys `shop` with the ConfigMap `stays` and whatever else was written.
fn deploy(world: &World, options: &[&str]) {
    world.write_config_map("stays", "1");
    world.deploy(&with_spec(
        world.app("shop"),
        json!({"syncPolicy": {"syncOptions": options}}),
    ));
}

/// Removes files, and changes `stays` to learn when that commit has been synced.
fn remove_and_sync(world: &World, names: &[&str]) -> Value {
    for name in names {
        world.repo.remove(&format!("shop/{name}.json"));
    }
    world.write_config_map("stays", &names.join(" "));
    world.push();
    world.wait_for_value("stays", &names.join(" "));
    ended(world)
}

fn deleted(world: &World) -> Vec<String> {
    world
        .requests()
        .filter(|entry| entry.is_write() && entry.verb == "delete" && entry.status < 300)
        .map(|entry| entry.name)
        .collect()
}

#[test]
fn a_namespace_that_leaves_git_is_held_until_confirmed() {
    let world = World::new(NO_SCHEDULE);
    let name = format!("{}-inner", world.namespace);
    let paths = [
        format!("/api/v1/namespaces/{name}"),
        format!("/api/v1/namespaces/{name}/configmaps/guest"),
    ];
    world.write_object(&bare("v1", "Namespace", &name));
    world.write_config_map_in("guest", "guest", "1");
    deploy(&world, &[]);
    world.apply(&with_destination_namespace(world.manual_app("guest"), &name));
    world.coracle("app sync guest");
    let uids = || paths.each_ref().map(|path| uid(&world, path).unwrap());
    let before = uids();

    remove_and_sync(&world, &[&name]);
    held(&world, &name);
    world.coracle("app sync shop --prune");
    assert_eq!(uids(), before);

    world.coracle("app confirm-deletion shop");
    wait_for("the namespace's deletion", || uid(&world, &paths[0]).is_none());
}

#[test]
fn a_crd_that_moves_within_its_chart_is_untouched_and_one_that_leaves_is_held() {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    let crd = schemaless_crd(&group, "Widget", "widgets").to_string();
    let crd_path = format!("{CRDS}/widgets.{group}");
    world
        .write_chart_of(&config_map("a", "1"))
        .write("shop/templates/crd.yaml", &crd);
    let first = world.deploy_app("shop");
    let widgets = world.widget_path("v1", "");
    wait_for("the kind to be served", || world.kube.get(&widgets));
    world
        .kube
        .create(&widgets, &bare(&format!("{group}/v1"), "Widget", "by-hand"));
    let uids = || [crd_path.clone(), format!("{widgets}by-hand")].map(|path| uid(&world, &path).unwrap());
    let before = uids();

    world
        .repo
        .remove("shop/templates/crd.yaml")
        .write("shop/crds/crd.yaml", &crd);
    let moved = world.synced("shop", &world.push());
    assert_eq!(moved["operationState"]["id"], first["operationState"]["id"]);

    world.repo.remove("shop/crds");
    world.push();
    held(&world, &format!("widgets.{group}"));
    assert_eq!(uids(), before);
    world.coracle("app confirm-deletion shop");
    world.kube.wait_until_gone(&crd_path);
}

#[test]
fn a_protected_claim_survives_pruning_recreation_and_its_apps_deletion() {
    let world = World::new(NO_SCHEDULE);
    let protections = [
        ("argo", ("sync-options", "Prune=false")),
        ("flux", ("kustomize.toolkit.fluxcd.io/prune", "disabled")),
        ("helm", ("helm.sh/resource-policy", "keep")),
    ];
    let write = |app: &str, change: &dyn Fn(&mut Value)| {
        for (name, protection) in protections {
            let mut claim = claim(&format!("{app}-{name}"));
            change(&mut claim);
            world
                .repo
                .write(&format!("{app}/{name}.json"), annotated(claim, &[protection]));
        }
    };
    let uids = |app: &str| protections.map(|(name, _)| uid(&world, &world.path(CLAIMS, &format!("{app}-{name}"))));
    write("shop", &|_| ());
    write("other", &|_| ());
    deploy(&world, &[]);
    world.apply(&world.manual_app("other"));
    world.coracle("app sync other");
    let before = ["shop", "other"].map(uids);
    assert!(before.iter().flatten().all(Option::is_some));

    let status = remove_and_sync(&world, &["argo", "flux", "helm"]);
    for (name, _) in protections {
        let mut results = elements(&status["operationState"]["syncResult"]["resources"]);
        let kept = results.any(|result| result["name"] == format!("shop-{name}") && result["status"] == "PruneSkipped");
        assert!(kept, "{name}: {status:#}");
    }

    write("other", &|claim| {
        claim["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    });
    world.repo.push("immutable");
    assert_eq!(world.cli("app sync other --force").code, 1);

    // Argo CD's `Prune=false` says nothing of an app's deletion, but a claim is held there in any case.
    world.cli("app delete other --yes");
    assert_eq!(["shop", "other"].map(uids), before);
    assert_eq!(deleted(&world), [""; 0]);
}

#[test]
fn a_claim_moved_between_apps_keeps_its_uid_whichever_syncs_first() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("one", "one", "1");
    world.write_config_map_in("two", "two", "1");
    world.write_json_in("one", &claim("data"));
    world.define(&world.manual_app("one"));
    world.apply(&world.manual_app("two"));
    world.coracle("app sync one two");
    let path = world.path(CLAIMS, "data");
    let before = uid(&world, &path).unwrap();

    for (from, to) in [("one", "two"), ("two", "one")] {
        world
            .write_json_in(to, &claim("data"))
            .remove(&format!("{from}/data.json"));
        world.push();
        world.wait_for_sync_status(from, "OutOfSync");
        world.coracle("app sync one --prune");
        world.coracle("app sync two --prune");
        assert_eq!(uid(&world, &path).as_ref(), Some(&before));
        let owner = world.kube.get(&path).unwrap()["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"].take();
        assert!(owner.as_str().unwrap().starts_with(to), "{owner}");
        let status = world.refreshed(from);
        assert_eq!(status["sync"]["status"], "Synced");
        assert_eq!(condition(&status, "DeletionHeldWarning"), "");
    }
}

#[test]
fn an_empty_or_broken_render_deletes_nothing_unless_the_app_may_be_empty() {
    let dir = scratch_dir("renderer");
    let stub = dir.path().join("kustomize");
    let mut world = World::new(NO_SCHEDULE);
    for name in ["a", "b", "c"] {
        world.write_marker(name, &[]);
    }
    world.deploy_app("shop");
    let refused = |world: &World, why: &str| {
        world.repo.push(why);
        let status = world.hard_refreshed("shop");
        assert_condition(&status, "ComparisonError", why);
        assert_eq!(status["sync"]["status"], "Unknown");
        assert_eq!(world.cli("app sync shop --prune").code, 1);
        assert_eq!(deleted(world), [""; 0]);
    };

    world.repo.git(&["mv", "shop", "renamed"]).success();
    refused(&world, "shop");
    world.repo.write("shop/a.yaml", "# Nothing for now.\n");
    refused(&world, "allowEmpty");

    let partial = format!("echo '{}'; exit 1", bare("v1", "ConfigMap", "a"));
    world.repo.write("shop/kustomization.yaml", "resources: [a.yaml]\n");
    world.serve.set_env("CORACLE_KUSTOMIZE", stub.to_str().unwrap());
    world.serve.set_env("CORACLE_LEASE", "10s");
    world.serve.restart();
    for (script, why) in [("exit 0", "allowEmpty"), (&partial, "kustomize")] {
        fs::write(&stub, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&stub, fs::Permissions::from_mode(0o755)).unwrap();
        refused(&world, why);
    }

    world.repo.remove("shop/kustomization.yaml");
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["automated"]["allowEmpty"] = true.into();
    world.apply(&app);
    world.synced("shop", &world.push());
    assert_eq!(["a", "b", "c"].map(|name| world.value(name)), [None, None, None]);
}

#[test]
fn a_finalizer_that_nobody_removes_is_named_and_never_stripped_and_later_commits_deploy() {
    let world = World::new(NO_SCHEDULE);
    let path = world.path("configmaps", "stuck");
    world.write_marker("stuck", &[]);
    deploy(&world, &[]);
    world
        .kube
        .patch(&path, &json!({"metadata": {"finalizers": ["example.test/hold"]}}));

    world.repo.remove("shop/stuck.json");
    world.push();
    waits_for(&world, "example.test/hold");
    world.apply(&with_annotation(world.app("shop"), "coracle/sync-timeout", "8s"));
    world.write_config_map("stays", "2");
    world.push();
    world.wait_for_value("stays", "2");
    let status = ended(&world);
    assert!(status.to_string().contains("example.test/hold"), "{status:#}");

    world.write_marker("stuck", &[]);
    let push = world.push();
    assert_eq!(
        world.refreshed("shop")["sync"],
        json!({"status": "OutOfSync", "revision": push.commit})
    );
    let finalizers = world.kube.get(&path).unwrap()["metadata"]["finalizers"].take();
    assert!(finalizers.as_array().unwrap().contains(&json!("example.test/hold")));

    world.kube.patch(&path, &json!({"metadata": {"finalizers": null}}));
    world.refreshed("shop");
    world.synced("shop", &push);
    assert!(uid(&world, &path).is_some());
}

#[test]
fn a_custom_object_is_gone_before_its_operator_is_deleted() {
    let world = World::new(NO_SCHEDULE);
    let group = world.group();
    let path = world.widget_path("v1", "gadget");
    world.write_object(&schemaless_crd(&group, "Widget", "widgets"));
    world.write_object(&deployment("operator", "shop"));
    world.write_object(&bare(&format!("{group}/v1"), "Widget", "gadget"));
    deploy(&world, &[]);
    world
        .kube
        .patch(&path, &json!({"metadata": {"finalizers": ["example.test/hold"]}}));

    world.repo.remove("shop/operator.json").remove("shop/gadget.json");
    let push = world.push();
    waits_for(&world, "example.test/hold");
    assert_eq!(deleted(&world), ["gadget"]);
    world.kube.patch(&path, &json!({"metadata": {"finalizers": null}}));
    world.synced("shop", &push);
    assert_eq!(deleted(&world), ["gadget", "operator"]);
}

#[test]
fn pruning_and_deleting_an_app_go_from_the_highest_wave_down() {
    let world = World::new(NO_SCHEDULE);
    for (name, wave) in [("a", "2"), ("b", "5"), ("c", "-1"), ("x", "2"), ("y", "5"), ("z", "-1")] {
        world.write_marker_in_wave(name, wave);
    }
    deploy(&world, &[]);
    remove_and_sync(&world, &["a", "b", "c"]);
    assert_eq!(deleted(&world), ["b", "a", "c"]);
    world.coracle("app delete shop --yes");
    assert_eq!(deleted(&world)[3..], ["y", "x", "stays", "z"]);
}

#[test]
fn prune_last_waits_until_every_wave_is_healthy() {
    for (on_app, on_object) in [
        (&["PruneLast=true"][..], &[][..]),
        (&[], &[("sync-options", "PruneLast=true")]),
    ] {
        let world = World::new(NO_SCHEDULE);
        world.write_marker("old", on_object);
        deploy(&world, on_app);
        world.repo.remove("shop/old.json");
        world.write_annotated(deployment("web", "never-start"), &[("sync-wave", "3")]);
        let push = world.push();
        let pod = pod(&world, "web", "Pending");
        waits_for(&world, "web");
        assert!(world.value("old").is_some());
        world.steer_pod(&pod, "default");
        world.synced("shop", &push);
        assert_eq!(world.value("old"), None);
    }
}

#[test]
fn an_objects_own_options_keep_it_or_hold_it_for_confirmation() {
    let world = World::new(NO_SCHEDULE);
    let options = [
        ("prune-never", "Prune=false"),
        ("prune-ask", "Prune=confirm"),
        ("pruned", "Delete=false"),
        ("delete-never", "Delete=false"),
        ("delete-ask", "Delete=confirm"),
    ];
    for (name, option) in options {
        world.write_marker(name, &[("sync-options", option)]);
    }
    deploy(&world, &[]);
    world
        .repo
        .remove("shop/prune-never.json")
        .remove("shop/prune-ask.json")
        .remove("shop/pruned.json");
    world.push();
    held(&world, "prune-ask");
    world.wait_until_gone("configmaps", "pruned");
    assert_eq!(deleted(&world), ["pruned"]);
    world.coracle("app confirm-deletion shop");
    world.wait_until_gone("configmaps", "prune-ask");
    assert!(world.value("prune-never").is_some());
    assert_eq!(world.refreshed("shop")["sync"]["status"], "OutOfSync");

    assert_eq!(world.cli("app delete shop --yes").code, 1);
    held(&world, "delete-ask");
    assert!(world.value("delete-ask").is_some());
    world.coracle("app confirm-deletion shop");
    world.has_apps(&[]);
    assert_eq!(world.config_maps_exist(["delete-ask", "delete-never"]), [false, true]);
}

#[test]
fn an_apps_options_cover_the_objects_that_have_none_of_their_own() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("plain", &[]);
    world.write_marker("own", &[("sync-options", "Prune=confirm")]);
    deploy(&world, &["Prune=false", "Delete=false"]);
    remove_and_sync(&world, &["plain", "own"]);
    assert!(!condition(&held(&world, "own"), "DeletionHeldWarning").contains("plain"));
    world.coracle("app confirm-deletion shop");
    world.wait_until_gone("configmaps", "own");
    world.coracle("app delete shop --yes");
    assert_eq!(deleted(&world), ["own"]);

    world.write_marker("asked", &[]);
    deploy(&world, &["Prune=confirm", "Delete=confirm"]);
    remove_and_sync(&world, &["asked"]);
    held(&world, "asked");
    assert_eq!(world.cli("app delete shop --yes").code, 1);
    held(&world, "stays");
    assert_eq!(deleted(&world), ["own"]);
    world.coracle("app confirm-deletion shop");
    world.has_apps(&[]);
    assert_eq!(world.value("stays"), None);
}

#[test]
fn the_orphan_policy_leaves_a_pruned_objects_dependants() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&deployment("web", "shop"));
    deploy(&world, &["PrunePropagationPolicy=orphan"]);
    world.coracle("app wait shop");
    remove_and_sync(&world, &["web"]);
    world.wait_until_gone("apps/v1/deployments", "web");
    let sets = world.kube.list(&world.path("apps/v1/replicasets", ""));
    assert!(
        sets.len() == 1 && sets[0]["metadata"]["ownerReferences"].is_null(),
        "{sets:?}"
    );
}

#[test]
fn an_extraneous_object_marked_to_be_ignored_leaves_the_app_synced_and_can_still_be_pruned() {
    let world = World::new(NO_SCHEDULE);
    world.write_marker("extra", &[("compare-options", "IgnoreExtraneous")]);
    world.write_config_map("stays", "1");
    install(&world);
    let push = world.repo.remove("shop/extra.json").push("second");
    assert_eq!(
        world.refreshed("shop")["sync"],
        json!({"status": "Synced", "revision": push.commit})
    );
    assert!(world.value("extra").is_some());
    world.coracle("app sync shop --prune");
    assert_eq!(world.value("extra"), None);
}

#[test]
fn an_approval_on_the_application_counts_only_if_given_while_the_object_was_held() {
    let world = World::new(NO_SCHEDULE);
    let path = world.path(CLAIMS, "data");
    let approve = |time: &str| {
        world.apply(&with_annotation(
            world.app("shop"),
            "argocd.argoproj.io/deletion-approved",
            time,
        ));
    };
    world.write_object(&claim("data"));
    deploy(&world, &[]);
    remove_and_sync(&world, &["data"]);
    held(&world, "data");
    for time in ["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"] {
        approve(time);
        world.coracle("app sync shop --prune");
        let status = held(&world, "data");
        assert!(uid(&world, &path).is_some(), "{time}: {}", message(&status));
    }

    // People write timestamps in whole seconds, so use a second that began after the claim was held.
    let second = || {
        world.refreshed("shop")["reconciledAt"]
            .as_str()
            .unwrap()
            .get(..19)
            .unwrap()
            .to_owned()
    };
    let since = second();
    approve(&format!(
        "{}Z",
        wait_for("the next second", || Some(second()).filter(|now| *now > since))
    ));
    world.kube.wait_until_gone(&path);
}

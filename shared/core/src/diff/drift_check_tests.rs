use std::{collections::BTreeSet, sync::LazyLock};

use coracle_protocol::{ApiResource, Discovery, ObjectKey};
use serde_json::{Value, json};

use super::{DriftCheck, KindInUse, Live, ObservedVersions, Present, Resource, Verdict, WholeReads, seen};
use crate::{
    Hasher, Json,
    fixtures::{discovery, in_sync, key, live_with, object, surplus, wanted},
    k8s::Scope,
};

const SETTINGS: &str = "settings";
static SERVED: LazyLock<Discovery> = LazyLock::new(discovery);

/// Returns a Healthy Deployment at version 1.
fn deployment(name: &str) -> Value {
    let mut live = object("apps/v1", "Deployment", name);
    live["metadata"]["uid"] = "uid".into();
    live["metadata"]["resourceVersion"] = "1".into();
    live["status"] = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    live
}

fn edited(mut live: Value, path: &[&str], value: Value) -> Value {
    live.put(&["metadata", "resourceVersion"], "2".into());
    live.put(path, value);
    live
}

fn with_new_status(live: Value) -> Value {
    edited(live, &["status", "collisionCount"], 1.into())
}

fn key_of(live: &Value) -> ObjectKey {
    ObjectKey::new("apps", "Deployment", "prod", live.text("/metadata/name"))
}

fn assessed(live: &Value) -> Present {
    Present::new(&key_of(live), live, Verdict::Same, &Hasher::new([1; 64]))
}

fn observed(resources: &[Resource]) -> ObservedVersions {
    seen(resources, Vec::new(), None, SETTINGS, "default", false)
}

fn app_with(objects: &[Value]) -> ObservedVersions {
    let resource = |live| wanted(&key_of(live), Live::Present(assessed(live)));
    observed(&objects.iter().map(resource).collect::<Vec<_>>())
}

fn list(kind: &mut KindInUse<'_>, objects: &[Value]) {
    let version = |live: &Value| {
        let version = live.text("/metadata/resourceVersion").to_owned();
        (("prod".to_owned(), key_of(live).name), version)
    };
    kind.record_list(["prod"].into(), objects.iter().map(version).collect());
}

/// Runs a drift check that lists these objects, and reads them whole.
fn checked<'a>(app: &'a ObservedVersions, objects: &[Value]) -> DriftCheck<'a> {
    let mut check = DriftCheck::new([app], &SERVED, &Scope::default());
    for kind in check.kinds_mut() {
        list(kind, objects);
        for live in objects {
            kind.record_object(key_of(live), &assessed(live));
        }
    }
    check
}

#[test]
fn a_new_version_is_no_change_only_if_the_health_and_all_but_the_status_are_the_same() {
    let app = app_with(&[deployment("web")]);
    let is_unchanged = |live: Value| checked(&app, &[live]).is_unchanged(&app, SETTINGS);
    assert!(is_unchanged(deployment("web")));
    assert!(is_unchanged(with_new_status(deployment("web"))));
    for (path, value) in [
        (["status", "availableReplicas"], json!(0)),
        (["spec", "minReadySeconds"], json!(5)),
        (["metadata", "labels"], json!({"team": "red"})),
        (["metadata", "uid"], json!("another")),
        (["metadata", "deletionTimestamp"], json!("2026-01-01T00:00:00Z")),
    ] {
        assert!(!is_unchanged(edited(deployment("web"), &path, value)), "{path:?}");
    }
    assert!(!checked(&app, &[]).is_unchanged(&app, SETTINGS));
    assert!(!checked(&app, &[deployment("web")]).is_unchanged(&app, "other settings"));
}

#[test]
fn a_new_health_message_is_a_change() {
    let available = |count: u32| {
        let mut live = deployment("web");
        live["metadata"]["resourceVersion"] = count.to_string().into();
        live["status"] = json!({"replicas": 3, "updatedReplicas": 3, "availableReplicas": count});
        live
    };
    let app = app_with(&[available(1)]);
    assert!(!checked(&app, &[available(2)]).is_unchanged(&app, SETTINGS));
}

#[test]
fn an_object_that_was_not_listed_or_not_read_counts_as_changed() {
    let app = app_with(&[deployment("web")]);
    let mut check = DriftCheck::new([&app], &SERVED, &Scope::default());
    assert!(!check.is_unchanged(&app, SETTINGS));
    list(check.kinds_mut()[0], &[with_new_status(deployment("web"))]);
    assert!(!check.is_unchanged(&app, SETTINGS));
    assert_eq!(check.kinds_to_list_whole(), BTreeSet::new());
}

#[test]
fn only_an_idle_apps_synced_object_whose_kind_has_a_status_gets_a_digest() {
    let service = key("Service", "a");
    let has_digest = |resource| observed(&[resource]).objects[0].digest.is_some();
    let with = |edit: fn(&mut Present)| wanted(&service, live_with(edit));
    assert!(has_digest(with(|_| {})));
    assert!(has_digest(with(|live| live.autoscaled = true)));
    assert!(!has_digest(with(|live| live.verdict = Verdict::Differs)));
    assert!(!has_digest(with(|live| live.dropped_fields = vec!["spec.typo".into()])));
    assert!(!has_digest(with(|live| live.uid = "registered-shop".into())));
    assert!(!has_digest(surplus(&service, in_sync())));
    for kind in ["Secret", "ConfigMap"] {
        assert!(!has_digest(wanted(&key(kind, "a"), in_sync())));
    }
    let syncing = seen(&[with(|_| {})], Vec::new(), None, SETTINGS, "default", true);
    assert_eq!(syncing.objects[0].digest, None);
}

#[test]
fn a_crd_gets_no_digest_so_that_no_drift_check_lists_whole_crds() {
    let crd = ObjectKey::new(
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "",
        "widgets.example.test",
    );
    let app = observed(&[wanted(&crd, in_sync())]);
    assert_eq!(app.objects[0].digest, None);
}

#[test]
fn few_objects_are_read_with_gets_and_many_with_a_list_that_the_next_check_starts_with() {
    // Returns the number of gets, or `None` for a list, and whether the next check starts with whole objects.
    let plan = |total: usize, changed: usize| {
        let mut objects: Vec<_> = (0..total).map(|number| deployment(&format!("web-{number}"))).collect();
        let app = app_with(&objects);
        for live in &mut objects[..changed] {
            *live = with_new_status(live.take());
        }
        let mut check = checked(&app, &objects);
        let gets = match check.kinds_mut()[0].whole_reads() {
            WholeReads::Get(keys) => Some(keys.len()),
            WholeReads::List(_) => None,
        };
        (gets, check.kinds_to_list_whole().contains("apps/Deployment"))
    };
    assert_eq!(plan(10, 0), (Some(0), false));
    assert_eq!(plan(10, 2), (Some(2), true));
    assert_eq!(plan(10, 3), (None, true));
    assert_eq!(plan(1000, 5), (Some(5), false));
    assert_eq!(plan(1000, 6), (None, true));
}

#[test]
fn a_pruned_object_that_exists_again_is_reported() {
    let pruned = ["back", "gone"].map(|name| (key_of(&deployment(name)), "apps/v1".to_owned()));
    let app = ObservedVersions {
        pruned: pruned.into(),
        ..observed(&[])
    };
    let back = deployment("back");
    let key = key_of(&back);
    assert_eq!(checked(&app, &[back]).reappeared(&app), [key]);
}

#[test]
fn an_app_with_an_external_autoscaler_is_unchanged_only_while_one_scales_its_workload() {
    let mut served = discovery();
    served.resources.push(ApiResource {
        group: "autoscaling".into(),
        version: "v2".into(),
        kind: "HorizontalPodAutoscaler".into(),
        plural: "horizontalpodautoscalers".into(),
        namespaced: true,
    });
    let workload = key_of(&deployment("web"));
    let app = ObservedVersions {
        autoscaled: vec![workload.clone()],
        ..observed(&[])
    };
    let is_unchanged = |autoscalers: &[Value]| {
        let mut check = DriftCheck::new([&app], &served, &Scope::default());
        let kind = check.kinds_mut().pop().unwrap();
        assert!(kind.needs_scale_targets());
        assert_eq!(kind.keys(), [&workload]);
        for live in autoscalers {
            kind.record_scale_target(live);
        }
        check.is_unchanged(&app, SETTINGS)
    };
    let autoscaler = json!({
        "metadata": {"namespace": "prod", "name": "keda-hpa-web"},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": "web"}},
    });
    assert!(is_unchanged(&[with_new_status(autoscaler.clone())]));
    assert!(!is_unchanged(&[]));
    for (path, value) in [
        (["spec", "scaleTargetRef"], json!({"name": "other"})),
        (["metadata", "namespace"], json!("other")),
        (["metadata", "deletionTimestamp"], json!("2026-01-01T00:00:00Z")),
    ] {
        assert!(!is_unchanged(&[edited(autoscaler.clone(), &path, value)]), "{path:?}");
    }
    assert!(!checked(&app, &[]).is_unchanged(&app, SETTINGS));
}

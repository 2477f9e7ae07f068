use coracle_protocol::ObjectKey;
use serde_json::json;

use crate::{
    diff::Live,
    fixtures::{at, in_sync, key, placement, surplus, wanted},
    k8s::{Claims, SyncOptions},
    sync::{
        Entry, Inventory,
        deletion::{ObjectCount, Removed, mass_deletion, note_removals},
    },
};

fn maps(count: usize, pattern: &str) -> Vec<ObjectKey> {
    (0..count)
        .map(|number| key("ConfigMap", &pattern.replace('#', &number.to_string())))
        .collect()
}

/// Returns how many objects are held when one commit keeps, drops and adds these objects.
fn held(kept: &[ObjectKey], dropped: &[ObjectKey], added: &[ObjectKey]) -> usize {
    let cluster = placement().cluster;
    let mut inventory = Inventory::default();
    let mut resources: Vec<_> = kept.iter().map(|key| wanted(key, in_sync())).collect();
    resources.extend(dropped.iter().map(|key| surplus(key, in_sync())));
    resources.extend(added.iter().map(|key| wanted(key, Live::Absent)));
    for key in kept.iter().chain(dropped) {
        inventory.record(&cluster, key, Entry::new("v1", None, at(0)));
    }
    note_removals(&mut inventory, &cluster, &resources, &Removed::default());
    let size = |key: &ObjectKey| ObjectCount::of(key, 0);
    mass_deletion(&resources, &inventory, &cluster, &SyncOptions::default(), size, size)
        .map_or(0, |(keys, _)| keys.len())
}

#[test]
fn a_mass_deletion_is_more_than_half_and_more_than_five() {
    for (kept, dropped, expected) in [(1, 5, 0), (1, 6, 6), (6, 6, 0), (6, 7, 7)] {
        assert_eq!(
            held(&maps(kept, "kept#"), &maps(dropped, "gone#"), &[]),
            expected,
            "{kept} kept, {dropped} dropped"
        );
    }
}

#[test]
fn renamed_objects_do_not_count_and_unrelated_new_ones_hide_nothing() {
    let dropped = maps(8, "map#-abc");
    assert_eq!(held(&[], &dropped, &maps(8, "map#-def")), 0);
    assert_eq!(held(&[], &dropped, &maps(20, "other#")), 8);
}

#[test]
fn a_parents_apps_are_counted_apart_from_its_other_objects() {
    let app = |number| ObjectKey::new("argoproj.io", "Application", "argocd", &format!("app{number}"));
    assert_eq!(held(&maps(20, "kept#"), &(0..6).map(app).collect::<Vec<_>>(), &[]), 6);
}

#[test]
fn claims_go_with_their_owner_and_with_the_owner_of_their_stateful_set() {
    let owned = |uid: &str, owner: &str| json!({"metadata": {"uid": uid, "ownerReferences": [{"uid": owner}]}});
    let claims = Claims::new(
        &[owned("claim", "db")],
        &[owned("db", "cluster"), owned("cache", "other")],
    );
    let go_with = |uid| claims.go_with(&owned(uid, ""));
    assert_eq!(
        ["db", "cluster", "cache", "other"].map(go_with),
        [true, true, false, false]
    );
}

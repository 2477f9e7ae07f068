//! The metadata that Argo CD keeps on an object. Coracle respects it after an import, and keeps it current until
//! Argo CD is uninstalled, so that Argo CD can later remove the fields that Coracle added.

use coracle_protocol::AppName;
use serde_json::{Value, json};

use super::{
    LAST_APPLIED, Manifest, ORIGIN, is_secret,
    managers::{Manager, unite},
    outgoing::pinned,
    tracking::{LABELS, TRACKING_ID},
};
use crate::{Json, k8s::kind, util::json::is_zero};

const MAX_LABEL_BYTES: usize = 63;
const FIELD_MANAGER: &str = "argocd-controller";
/// An object's annotations may take 256 KiB in all. This leaves room for those that controllers add.
const MAX_ANNOTATION_BYTES: usize = 240 * 1024;

/// Undoes in `intended` the changes that would only switch an object from Argo CD's tracking method to Coracle's.
///
/// `is_imported` means that Argo CD listed the object, and that Coracle has not stamped it since. `label` is the label
/// that Argo CD is known to overwrite with the app's name. Coracle does the same while Argo CD is installed.
pub fn keep_tracking(
    intended: &mut Value,
    live: &Value,
    app: &AppName,
    is_imported: bool,
    label: Option<&str>,
    is_argo_cd_installed: bool,
) {
    let is_as_argo_cd_left_it = kind::is_live(live) || !Manager::all(live).any(Manager::is_coracle);
    let is_kept = |label: &&str| is_as_argo_cd_left_it || is_argo_cd_installed || intended.label(label).is_none();
    let mut labels = Vec::from_iter(label.filter(is_kept));
    if is_imported && live.annotation(TRACKING_ID).is_none() {
        intended.cut("/metadata/annotations", TRACKING_ID);
        labels.extend(LABELS);
    }
    let instance = app.instance();
    for label in labels {
        if live.label(label) == Some(instance.as_str()) {
            intended.put(&["metadata", "labels", label], instance.as_str().into());
        }
    }
}

/// Returns the manifest with the label by which this Argo CD finds an app's objects. An object that has no tracking
/// annotation gets no label either.
pub fn with_tracking_label(manifest: &Manifest, label: &str, app: &AppName) -> Manifest {
    let mut labelled = manifest.clone();
    let instance = app.instance();
    if manifest.body.annotation(TRACKING_ID).is_some() && instance.len() <= MAX_LABEL_BYTES {
        labelled.body.put(&["metadata", "labels", label], instance.into());
    }
    labelled
}

/// Returns the manifest with the annotation from which client-side apply learns which fields it may remove.
/// A manifest that is too large for the annotation is returned unchanged.
pub fn with_last_applied(manifest: &Manifest, tracks_by_label: bool) -> Manifest {
    let mut record = manifest.body.clone();
    // Such an Argo CD would want to remove the annotation, and would run a sync with its hooks for that.
    if tracks_by_label {
        record.cut("/metadata/annotations", TRACKING_ID);
        if is_zero(record.at("/metadata/annotations")) {
            record.cut("/metadata", "annotations");
        }
    }
    // Only the keys decide what is removed, so a Secret's values are left out.
    if is_secret(&record) {
        record.cut("", "data");
        for (key, _) in manifest.body.entries("/data") {
            let field = if manifest.string_data_keys.contains(key) {
                "stringData"
            } else {
                "data"
            };
            record.put(&[field, key], "".into());
        }
    }
    let record = record.to_string();
    let mut annotated = manifest.clone();
    if record.len() + manifest.body.at("/metadata/annotations").to_string().len() <= MAX_ANNOTATION_BYTES {
        annotated.body.annotate(LAST_APPLIED, record);
    }
    annotated
}

/// Returns a merge patch that transfers Coracle's fields to Argo CD's field manager, whose server-side apply removes
/// only the fields that nobody else manages. Coracle keeps its own annotation, which Argo CD would see as drift.
pub fn transfer_fields(live: &Value) -> Option<Value> {
    let mut own = Manager::all(live).find(|manager| manager.is_coracle())?.entry.clone();
    let is_transferred =
        |manager: &Manager<'_>| manager.is_coracle() || (manager.name() == FIELD_MANAGER && manager.applies());
    let (transferred, others): (Vec<_>, Vec<_>) = Manager::all(live).partition(is_transferred);
    let mut fields = json!({});
    for manager in transferred {
        unite(&mut fields, manager.fields());
    }
    let origin = format!("f:{ORIGIN}");
    fields.cut("/f:metadata/f:annotations", &origin);
    own.put(&["operation"], "Apply".into());
    own.put(&["fieldsV1"], json!({"f:metadata": {"f:annotations": {origin: {}}}}));
    let mut argo_cd = own.clone();
    argo_cd.put(&["manager"], FIELD_MANAGER.into());
    argo_cd.put(&["fieldsV1"], fields);
    let entries: Vec<_> = others
        .into_iter()
        .map(|manager| manager.entry)
        .chain([&argo_cd, &own])
        .collect();
    Some(pinned(json!({"metadata": {"managedFields": entries}}), live))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{app, manifest, object};

    #[test]
    fn the_last_applied_annotation_has_a_secrets_keys_and_not_its_values() {
        let mut secret = object("v1", "Secret", "a");
        secret["data"] = json!({"encoded": "Q0FOQVJZ"});
        secret["stringData"] = json!({"plain": "CANARY"});
        let manifest = manifest(secret);
        let annotated = with_last_applied(&manifest, false).body;
        let record: Value = serde_json::from_str(annotated.annotation(LAST_APPLIED).unwrap()).unwrap();
        assert_eq!(record["data"], json!({"encoded": ""}));
        assert_eq!(record["stringData"], json!({"plain": ""}));
        assert_eq!(annotated["data"], manifest.body["data"]);
    }

    #[test]
    fn a_manifest_that_is_too_large_gets_no_last_applied_annotation() {
        let mut map = object("v1", "ConfigMap", "a");
        map["data"] = json!({"large": "a".repeat(MAX_ANNOTATION_BYTES)});
        let manifest = manifest(map);
        assert_eq!(with_last_applied(&manifest, false), manifest);
    }

    #[test]
    fn only_an_imported_object_may_lack_the_tracking_annotation() {
        let live = json!({"metadata": {"labels": {LABELS[0]: "shop"}, "annotations": {}}});
        let git = json!({"metadata": {"labels": {LABELS[0]: "release"}, "annotations": {TRACKING_ID: "id"}}});
        let intended = |is_imported| {
            let mut intended = git.clone();
            keep_tracking(&mut intended, &live, &app().name, is_imported, None, false);
            intended
        };
        assert_eq!(intended(true), live);
        assert_eq!(intended(false), git);
    }
}

//! Which parent app or ApplicationSet a definition belongs to.

use std::collections::BTreeSet;

use coracle_protocol::{AppName, ObjectKey};
use serde_json::{Value, json};

use super::AppDefinition;
use crate::{
    Json,
    k8s::{
        kind::Kind,
        object::{tracking, tracking::TRACKING_ID},
    },
};

pub(crate) const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";
const MAX_RECORDED_EDITS: usize = 200;

/// Returns the ApplicationSet that created an app, and whether it still controls the app.
pub(crate) fn set_named_by(manifest: &Value) -> Option<(&str, bool)> {
    let owner = manifest
        .list("/metadata/ownerReferences")
        .iter()
        .find(|owner| owner.text("/kind") == Kind::Set.name())?;
    Some((owner.text("/name"), owner.at("/controller") == true))
}

pub(crate) fn name_set(manifest: &mut Value, set: &str, controls: bool) {
    let owner = json!({"apiVersion": Kind::API_VERSION, "kind": Kind::Set.name(), "name": set, "controller": controls});
    manifest.put(&["metadata", "ownerReferences"], json!([owner]));
}

/// Whether a parent app or an ApplicationSet has ever written the manifest. If so, it is not trusted as an
/// administrator's.
pub(crate) fn is_registered(manifest: &Value) -> bool {
    manifest.annotation(TRACKING_ID).is_some() || set_named_by(manifest).is_some()
}

/// Returns the parent app or ApplicationSet that a definition names as its owner. The owner may no longer exist.
pub fn owner(definition: &AppDefinition) -> Option<(Kind, AppName)> {
    let AppDefinition { name, manifest, .. } = definition;
    if let Some((set, true)) = set_named_by(manifest) {
        let set = name
            .namespace()
            .map_or_else(|| set.to_owned(), |namespace| format!("{namespace}/{set}"));
        return Some((Kind::Set, set.parse().ok()?));
    }
    let key = ObjectKey::new(
        Kind::GROUP,
        manifest.text("/kind"),
        manifest.text("/metadata/namespace"),
        name.short(),
    );
    Some((Kind::App, tracking::owner(manifest, &key)?))
}

pub fn cascades(manifest: &Value) -> bool {
    manifest
        .list("/metadata/finalizers")
        .iter()
        .any(|name| name.text("").split('/').next() == Some(CASCADE))
}

impl AppDefinition {
    /// Returns the definition after an edit through the CLI. It keeps its parent app or ApplicationSet.
    pub fn edited(&self, mut manifest: Value) -> Self {
        if let Some(id) = self
            .manifest
            .annotation(TRACKING_ID)
            .filter(|_| manifest.annotation(TRACKING_ID).is_none())
        {
            manifest.annotate(TRACKING_ID, id);
        }
        if let Some((set, true)) = set_named_by(&self.manifest).filter(|_| set_named_by(&manifest).is_none()) {
            name_set(&mut manifest, set, true);
        }
        let mut provenance = self.provenance.clone();
        if self.manifest.annotation(TRACKING_ID).is_some() {
            differences(Some(&self.manifest), Some(&manifest), &[], &mut provenance.edits);
            provenance.edits = provenance.edits.into_iter().take(MAX_RECORDED_EDITS).collect();
        }
        Self {
            manifest,
            provenance,
            ..self.clone()
        }
    }
}

fn differences(old: Option<&Value>, new: Option<&Value>, at: &[String], found: &mut BTreeSet<Vec<String>>) {
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                differences(
                    old.get(name),
                    new.get(name),
                    &[at, std::slice::from_ref(name)].concat(),
                    found,
                );
            }
        }
        _ => found.extend((old != new).then(|| at.to_vec())),
    }
}

//! Decides which fields Coracle takes over, from an app's settings and an object's history.

use coracle_protocol::{AppName, ObjectKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    LAST_APPLIED, fields,
    hook::MARK,
    managers::{Manager, held_part, paths},
    origin::ORIGIN,
    secret::fold_secret,
    tracking,
    tracking::TRACKING_ID,
};
use crate::{
    Json,
    k8s::kind,
    util::digest::{digest_fields, digest_variants},
};

const FLUX_LABELS: [&str; 2] = ["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Takeover {
    pub reach: Reach,
    /// A field manager whose fields the user has declared to be from Git.
    pub also: Option<String>,
    /// With `ClientSideApplyMigration=false`, what Argo CD last applied client-side does not count as stated by Git.
    pub spare_client_side: bool,
}

digest_fields!(Takeover {
    reach: "reach",
    also: "also",
    spare_client_side: "spareClientSide"
});

/// Which fields a sync removes from an object. The stored names are those of table format 3.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reach {
    /// The fields that Git once stated. The app does not own the object.
    #[serde(rename = "Nobody")]
    Untracked,
    /// The fields that Git once stated.
    #[default]
    #[serde(rename = "PeopleAndDeployTools")]
    Stated,
    /// Also the fields that other writers added, as with `kubectl replace`.
    #[serde(rename = "Everybody")]
    Replace,
}

digest_variants!(Reach {
    Untracked: "Nobody",
    Stated: "PeopleAndDeployTools",
    Replace: "Everybody"
});

/// Reconstructs the manifests that were deployed to an object from Git, as far as its metadata shows them.
pub(super) fn deployed_from_git(live: &Value, key: &ObjectKey, app: &AppName, takeover: &Takeover) -> Vec<Value> {
    let is_tracked = tracking::owner(live, key).is_some();
    if kind::is_live(live) {
        return Vec::from_iter(is_tracked.then(|| without_cli_edits(live)));
    }
    let names_app = |label: &&str| live.label(label).is_some_and(|value| value == app.instance());
    let tracking_label = tracking::LABELS.into_iter().find(names_app);
    let wrote_mark = |manager: Manager<'_>| {
        (is_tracked && manager.holds_metadata("annotations", TRACKING_ID))
            || tracking_label
                .iter()
                .chain(&FLUX_LABELS)
                .any(|label| manager.holds_metadata("labels", label))
    };
    // Skip kubectl: `kubectl get | kubectl apply` copies the tracking metadata along with every field added by hand.
    let tools = Manager::all(live).filter(|manager| wrote_mark(*manager) && !manager.is_kubectl());

    let mut manifests = Vec::new();
    for tool in tools {
        if tool.is_coracle() {
            // Without the origin annotation, Coracle's entry may also hold fields merged in from other managers.
            manifests.extend(live.annotation(ORIGIN).map(|_| held_part(live, tool.fields())));
        } else if tool.applies() && !is_helm_release(live, tool) {
            manifests.push(held_part(live, tool.fields()));
            // The server moves `stringData` into `data`, and records no manager for it there.
            let keys = tool
                .fields()
                .entries("/f:stringData")
                .filter_map(|(step, _)| step.strip_prefix("f:"));
            manifests.extend(keys.map(|key| json!({"data": {key: ""}})));
        } else if !takeover.spare_client_side && tool.holds_metadata("annotations", LAST_APPLIED) {
            manifests.extend(last_applied(live, key));
        }
    }
    for manifest in &mut manifests {
        manifest.cut("/metadata/annotations", "argocd.argoproj.io/installation-id");
        tracking_label.and_then(|label| manifest.cut("/metadata/labels", label));
    }
    manifests
}

/// Whether Helm wrote the object without Flux. Charts set Argo CD's usual tracking label themselves, so that label does
/// not prove a deploy from Git.
fn is_helm_release(live: &Value, tool: Manager<'_>) -> bool {
    let is_by_flux = FLUX_LABELS.iter().any(|label| live.label(label).is_some());
    tool.holds_metadata("annotations", "meta.helm.sh/release-name") && !is_by_flux
}

/// Returns the fields that always count as stated by Git: a hook's fields, and those of the manager that the user
/// named.
pub(super) fn always_stated(live: &Value, takeover: &Takeover) -> Vec<Value> {
    let was_hook = live.annotation(MARK).is_some();
    let counts =
        |manager: &Manager<'_>| (was_hook && manager.is_coracle()) || takeover.also.as_deref() == Some(manager.name());
    Manager::all(live)
        .filter(counts)
        .map(|manager| held_part(live, manager.fields()))
        .collect()
}

pub(super) fn own_entry(live: &Value) -> Option<Value> {
    Manager::all(live)
        .find(|manager| manager.is_own_apply())
        .map(|own| held_part(live, own.fields()))
}

fn last_applied(live: &Value, key: &ObjectKey) -> Option<Value> {
    let mut manifest: Value = serde_json::from_str(live.annotation(LAST_APPLIED)?).ok()?;
    if key.is("", "Secret") {
        fold_secret(&mut manifest).ok()?;
    }
    Some(manifest)
}

/// Returns a child's definition without its CLI edits. The parent wrote all the rest.
fn without_cli_edits(live: &Value) -> Value {
    let mut manifest = live.clone();
    for cli in Manager::all(live).filter(|manager| manager.name() == kind::CLI_MANAGER) {
        for path in paths(live, cli.fields()) {
            fields::cut(&mut manifest, &path);
        }
    }
    manifest
}

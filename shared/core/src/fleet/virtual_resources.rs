//! Presents definitions as objects of the default cluster, so that a parent app can compare, apply and prune them.

use coracle_protocol::{AppName, Settings};
use serde_json::{Value, json};

use crate::{
    Hasher, Json,
    app::{Readiness, is_kept, view::StatusInputs},
    k8s::kind::{CLI_MANAGER, UID},
    spec::AppDefinition,
};

/// Returns the name under which the definition with this namespace and name is stored, if the name is valid.
pub fn definition_name(namespace: &str, name: &str, settings: &Settings) -> Option<AppName> {
    let qualified: AppName = format!("{namespace}/{name}").parse().ok()?;
    Some(qualified.within(&settings.control_namespace))
}

/// Returns the status that a parent sees for a child app. A paused child is marked `kept`, so it is not pruned.
pub fn child_status(status_inputs: &StatusInputs<'_>, readiness: &Readiness) -> Value {
    let mut status = readiness.status();
    status.put(
        &["kept"],
        is_kept(status_inputs.definition, status_inputs.state, status_inputs.pause).into(),
    );
    status
}

/// Returns a definition as a live object. Its version changes with its status, so a drift check wakes the parent.
pub fn live(definition: &AppDefinition, version: &str, status: Option<Value>) -> Value {
    let mut object = definition.manifest.clone();
    let mut edits = json!({});
    // In reverse order, a field comes after the fields nested in it, and replaces them.
    for path in definition.provenance.edits.iter().rev() {
        let steps: Vec<_> = path.iter().map(|name| format!("f:{name}")).collect();
        edits.put(&steps.iter().map(String::as_str).collect::<Vec<_>>(), json!({}));
    }
    let ours = json!({"f:spec": {}, "f:metadata": {"f:labels": {}, "f:annotations": {}, "f:finalizers": {}}});
    let managers = json!([
        {"manager": "coracle", "operation": "Apply", "fieldsV1": ours},
        {"manager": CLI_MANAGER, "operation": "Update", "fieldsV1": edits},
    ]);
    let version = format!("{version}.{}", Hasher::public().of(&status).as_str());
    for (field, value) in [
        ("uid", format!("{UID}{}", definition.name).into()),
        ("resourceVersion", version.into()),
        ("managedFields", managers),
    ] {
        object.put(&["metadata", field], value);
    }
    if let Some(deletion) = &definition.deletion {
        object.put(&["metadata", "deletionTimestamp"], deletion.at.to_string().into());
    }
    if let Some(status) = status {
        object.put(&["status"], status);
    }
    object
}

/// Whether a write's `resourceVersion`, if it has one, matches the stored `version`. A changed status is no conflict.
pub fn meets(precondition: &Value, version: &str) -> bool {
    precondition
        .as_str()
        .is_none_or(|seen| seen.split('.').next() == Some(version))
}

#[cfg(test)]
mod tests {
    use coracle_protocol::{HealthStatus, SyncStatus};

    use super::*;
    use crate::revision::Freshness;

    #[test]
    fn the_version_of_a_child_app_is_as_in_format_3() {
        let child = Readiness {
            is_paused: false,
            failure_while_paused: None,
            sync: SyncStatus::OutOfSync,
            health: HealthStatus::Progressing.because("it is OutOfSync"),
            own_health: HealthStatus::Healthy,
            freshness: Freshness::Current,
            caught_up: false,
        };
        let live = live(&crate::fixtures::definition(), "7", Some(child.status()));
        assert_eq!(
            [live.text("/metadata/uid"), live.text("/metadata/resourceVersion")],
            ["registered-shop", "7.94c107569882de8f81da34f91dbddb21"]
        );
    }
}

//! Checks the definitions that a parent app renders.

use coracle_protocol::{Condition, ConditionType, Settings};
use serde_json::Value;

use super::{Definition, read};
use crate::{
    Json,
    k8s::{
        kind::{Kind, is_definition},
        object::{Desired, Manifest},
    },
    spec::{AppDefinition, ImportOptions},
    util::text::some_of,
};

/// Returns a warning with the notices that `apply` would print for the definitions in a render.
pub fn notices(desired: &Desired, settings: &Settings) -> Option<Condition> {
    let definitions = desired.manifests.values().filter(|one| is_definition(&one.key));
    let all = definitions.flat_map(|Manifest { key, body, .. }| {
        let mut notices = Vec::new();
        read(body, settings, &mut notices).ok();
        notices.into_iter().map(move |notice| format!("{key}: {notice}"))
    });
    let all = some_of(all, "; ");
    (!all.is_empty()).then(|| ConditionType::ManifestWarning.because(all))
}

/// Returns the definition to store for a manifest that a parent app renders. The new manifest replaces the old one
/// entirely.
pub fn registered(
    body: &Value,
    old: Option<&AppDefinition>,
    settings: &Settings,
) -> Result<(AppDefinition, ImportOptions), String> {
    let mut body = body.clone();
    body.cut("/metadata", "ownerReferences");
    let (name, manifest, import_options) =
        match read(&body, settings, &mut Vec::new()).map_err(|errors| errors.join("; "))? {
            Definition::App(app) => (app.name, app.manifest, app.import_options),
            Definition::Set(set) => (set.name, set.manifest, ImportOptions::default()),
            Definition::Project(project) => (project.name, project.manifest, ImportOptions::default()),
            other => return Err(format!("a parent app cannot define a {}", other.kind())),
        };
    let Some(old) = old else {
        return Ok((AppDefinition::new(name, manifest), import_options));
    };
    let mut new = AppDefinition {
        manifest,
        ..old.clone()
    };
    new.provenance.rollout = None;
    new.provenance.imported &= Kind::of(&body) != Some(Kind::Project);
    new.provenance
        .edits
        .retain(|path| field(&old.manifest, path) == field(&new.manifest, path));
    Ok((new, import_options))
}

fn field<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, name| value.get(name))
}

//! The state that an export or an import adds to definitions, in a form that `apply` reads.

use coracle_protocol::{ObjectKey, Revision};
use serde_json::Value;

use serde::Deserialize;

use super::{Handover, ImportedObjects, Restore};
use crate::Json;

pub(crate) const PAUSED: &str = "coracle/paused";
pub(crate) const PINNED: &str = "coracle/pinned";
pub(crate) const EXPORTED: &str = "coracle/exported";
pub(crate) const IMPORTED: &str = "coracle/imported";
/// The ConfigMap that holds the library of health scripts.
pub const SCRIPTS_NAME: &str = "coracle-health-scripts";

/// Options that `apply` acts on. They are not part of the stored Application.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ImportOptions {
    pub paused: bool,
    pub restore: Option<Restore>,
    /// The definition comes from an Argo CD that may still be running.
    pub imported: bool,
    pub imported_objects: ImportedObjects,
    pub handover: Option<Box<Handover>>,
}

impl ImportOptions {
    /// Parses the options' annotations and removes them from the manifest.
    pub(super) fn take(manifest: &mut Value) -> Result<Self, String> {
        let taken = [PAUSED, EXPORTED, PINNED, IMPORTED].map(|name| manifest.cut("/metadata/annotations", name));
        if manifest
            .at("/metadata/annotations")
            .as_object()
            .is_some_and(serde_json::Map::is_empty)
        {
            manifest.cut("/metadata", "annotations");
        }
        let [paused, exported, pinned, imported] = taken;
        let flag = |name: &str, value: Option<Value>| match value {
            Some(value) if value != "true" => Err(format!("the annotation `{name}` can only be \"true\", in quotes")),
            value => Ok(value.is_some()),
        };
        let pinned = pinned
            .map(|value| Revision::try_from(value.text("").to_owned()))
            .transpose();
        let pinned = pinned.map_err(|cause| format!("the annotation `{PINNED}`: {cause}"))?;
        let restore = (flag(EXPORTED, exported)? || pinned.is_some()).then_some(Restore { pinned });
        Ok(Self {
            paused: flag(PAUSED, paused)?,
            restore,
            imported: flag(IMPORTED, imported)?,
            ..Self::default()
        })
    }

    /// Adds what an import has put in the `status`: the objects that Argo CD lists, and the handover.
    pub(super) fn with_imported_status(self, application: &Value) -> Self {
        let listed = application
            .list("/status/resources")
            .iter()
            .filter(|one| self.imported && one.at("/hook") != true);
        let imported_objects = listed.map(|one| {
            let [group, version, kind, namespace, name] =
                ["/group", "/version", "/kind", "/namespace", "/name"].map(|field| one.text(field));
            (
                ObjectKey::new(group, kind, namespace, name),
                format!("{group}/{version}").trim_start_matches('/').to_owned(),
            )
        });
        Self {
            imported_objects: imported_objects.collect(),
            handover: Box::deserialize(application.at("/status/handover"))
                .ok()
                .filter(|_| self.imported),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Settings;
    use serde_json::json;

    use super::*;
    use crate::{
        app::AppState,
        apply::exported_app,
        fixtures::{annotated, commit, definition},
        spec::{App, AppDefinition, Pause},
    };

    fn read(manifest: &Value) -> Result<App, Vec<String>> {
        App::read(manifest, &Settings::default(), &mut Vec::new())
    }

    #[test]
    fn an_app_that_is_exported_again_before_its_first_comparison_keeps_its_pin() {
        let restore = Some(Restore {
            pinned: Some(commit('1')),
        });
        let definition = AppDefinition {
            restore: restore.clone(),
            ..definition()
        };
        let pause = Pause {
            by: "admin".into(),
            at: crate::fixtures::at(0),
            imported: true,
        };
        let app = read(&exported_app(&definition, &AppState::default(), Some(&pause))).unwrap();
        assert_eq!(
            (app.manifest, app.import_options),
            (
                definition.manifest,
                ImportOptions {
                    paused: true,
                    restore,
                    imported: true,
                    ..ImportOptions::default()
                }
            )
        );
    }

    #[test]
    fn a_value_that_could_be_misread_is_refused_by_name() {
        for (name, value) in [
            (PAUSED, json!("false")),
            (EXPORTED, json!(true)),
            (PINNED, json!("main")),
        ] {
            let manifest = annotated(definition().manifest, name, value);
            assert!(read(&manifest).unwrap_err()[0].contains(name));
        }
    }
}

//! Writes definitions in a form that `coracle apply` reads back.

use coracle_protocol::ScriptLibrary;
use serde_json::{Value, json};

use crate::{
    Json,
    app::AppState,
    appset::SetState,
    spec::{AppDefinition, CONFIG_NAME, ConfigData, EXPORTED, IMPORTED, PAUSED, PINNED, Pause, SCRIPTS_NAME},
};

pub fn exported_app(definition: &AppDefinition, state: &AppState, pause: Option<&Pause>) -> Value {
    let mut manifest = definition.manifest.clone();
    manifest.annotate(EXPORTED, "true");
    if let Some(pause) = pause {
        manifest.annotate(PAUSED, "true");
        if pause.imported {
            manifest.annotate(IMPORTED, "true");
        }
    }
    if let Some(commit) = state.automation.pinned(definition.restore.as_ref()) {
        manifest.annotate(PINNED, commit.as_str());
    }
    manifest
}

pub fn exported_set(definition: &AppDefinition, state: &SetState) -> Value {
    let mut manifest = definition.manifest.clone();
    if definition.provenance.imported && !state.resumed {
        manifest.annotate(IMPORTED, "true");
    }
    manifest
}

pub fn exported_config(data: &ConfigData) -> Value {
    config_map(CONFIG_NAME, data)
}

pub fn exported_map(name: &str, data: &ConfigData) -> Value {
    let mut map = config_map(name, data);
    map.annotate(IMPORTED, "true");
    map
}

pub fn exported_scripts(library: &ScriptLibrary) -> Value {
    config_map(SCRIPTS_NAME, library)
}

fn config_map(name: &str, data: &ConfigData) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

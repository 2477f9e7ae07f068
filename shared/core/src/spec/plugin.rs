//! Validates a `ConfigManagementPlugin`.

use coracle_protocol::{MAX_PLUGIN_TIME, Plugin, PluginSpec, parse_duration};
use serde_json::{Value, json};

use crate::{
    Json,
    util::json::{drop_nulls, is_zero},
};

const TIMEOUT: &str = "coracle/timeout";
const MAX_MANIFEST_BYTES: usize = 64 * 1024;
const MAX_NAME_BYTES: usize = 253;

/// Returns the plugin, and the manifest to store.
pub fn read_plugin(object: &Value) -> Result<(Plugin, Value), String> {
    let name = object.text("/metadata/name");
    let mut spec = object.at("/spec").clone();
    let mut manifest = json!({
        "apiVersion": object.at("/apiVersion"), "kind": object.at("/kind"), "metadata": {"name": name}, "spec": spec,
    });
    if manifest.to_string().len() > MAX_MANIFEST_BYTES {
        return Err(format!("a plugin may take up to {} KiB", MAX_MANIFEST_BYTES / 1024));
    }
    // `parameters` only tells Argo CD's UI what to offer.
    spec.cut("", "parameters");
    if spec.cut("", "provideGitCreds").is_some_and(|value| !is_zero(&value)) {
        return Err("`spec.provideGitCreds` is not supported".into());
    }
    drop_nulls(&mut spec);
    let spec: PluginSpec = serde_path_to_error::deserialize(spec).map_err(|error| format!("`spec`: {error}"))?;
    if name.is_empty() || name.len() + spec.version.len() > MAX_NAME_BYTES {
        return Err(format!(
            "`metadata.name` is required, and with its version may take up to {MAX_NAME_BYTES} bytes"
        ));
    } else if spec.generate.command.is_empty() {
        return Err("`spec.generate.command` is required".into());
    }
    let mut time_limit = MAX_PLUGIN_TIME;
    for (annotation, value) in object
        .entries("/metadata/annotations")
        .filter(|(name, _)| name.starts_with("coracle/"))
    {
        if annotation != TIMEOUT {
            return Err(format!("the annotation `{annotation}` is not supported"));
        }
        let asked = parse_duration(value.text(""))
            .ok()
            .filter(|asked| !asked.is_zero() && *asked <= MAX_PLUGIN_TIME);
        time_limit =
            asked.ok_or_else(|| format!("`{TIMEOUT}` must be a duration of up to {}s", MAX_PLUGIN_TIME.as_secs()))?;
        manifest.annotate(TIMEOUT, value.clone());
    }
    let name = if spec.version.is_empty() {
        name.to_owned()
    } else {
        format!("{name}-{}", spec.version)
    };
    Ok((Plugin { name, time_limit, spec }, manifest))
}

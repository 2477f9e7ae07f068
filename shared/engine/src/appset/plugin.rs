//! Runs a plugin generator: reads its ConfigMap and its token, and calls its service.

use coracle_core::appset::{AppSet, PluginGenerator, PluginService, params::Params};
use coracle_protocol::{Fault, ObjectKey, Secret, Trust};
use coracle_report::{HttpCall, ProviderError};
use serde_json::Value;

use super::credentials::read_object;
use crate::step::Step;

/// `name` is the name of the plugin's ConfigMap.
pub(super) async fn run(
    step: &Step<'_>,
    set: &AppSet,
    generator: &PluginGenerator,
    name: &str,
) -> Result<Vec<Params>, ProviderError> {
    let config_map = control_object(step, "ConfigMap", name).await?;
    let service = PluginService::read(&config_map).map_err(Fault::permanent)?;
    let secret = control_object(step, "Secret", &service.token_ref.secret_name).await?;
    let token = service.token(&secret).map_err(Fault::permanent)?;
    let authorities = step
        .any_credentials()
        .trusted(&service.base_url)
        .await
        .map_err(Fault::from)?;
    let call = HttpCall {
        method: "POST".into(),
        url: Secret::new(service.endpoint()),
        headers: vec![
            (
                "authorization".into(),
                Secret::new(format!("Bearer {}", token.expose())),
            ),
            ("content-type".into(), Secret::new("application/json")),
        ],
        body: generator.request(&set.name).to_string().into_bytes(),
        trust: Trust {
            authorities,
            ..Trust::default()
        },
    };
    let response = step.engine.channels.fetch(&call, service.timeout).await?;
    Ok(generator
        .params(&response, set.spec.go_template)
        .map_err(Fault::permanent)?)
}

/// Reads an object in the control namespace. A set's own namespace is never used, or a tenant could define a plugin.
async fn control_object(step: &Step<'_>, kind: &str, name: &str) -> Result<Value, Fault> {
    let key = ObjectKey::new("", kind, &step.settings.control_namespace, name);
    let object = Box::pin(read_object(step, &key)).await?;
    object.ok_or_else(|| Fault::permanent(format!("there is no {key}")))
}

//! `coracle health`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use coracle_core::{Json, k8s::health, spec::config::Config};
use coracle_protocol::{HealthStatus, split_api_version};
use coracle_script::{Sandbox, Scripts};
use serde_json::{Value, json};

use crate::{
    output::Output,
    scripts::{is_settings, read_library, read_settings},
};

#[derive(Args)]
pub(crate) struct Health {
    /// A file with one object and its status, as `kubectl get -o yaml` prints it
    file: PathBuf,
    /// A file with the `argocd-cm` ConfigMap, to use its health scripts
    #[arg(long, value_name = "ARGOCD_CM")]
    settings: Option<PathBuf>,
    /// A directory of health scripts, laid out as GROUP/KIND/health.lua
    #[arg(long, value_name = "DIR")]
    scripts: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Health {
    pub(crate) async fn run(self) -> Result<()> {
        let objects = documents(&self.file)?;
        let file = self.file.display();
        let [object] = objects.as_slice() else {
            bail!("{file} must hold one object, not {}", objects.len())
        };
        let api_version = object.text("/apiVersion");
        let kind = object.text("/kind");
        ensure!(
            !api_version.is_empty() && !kind.is_empty(),
            "{file}: an object needs an `apiVersion` and a `kind`"
        );
        let config = self.settings.as_deref().map(settings).transpose()?.unwrap_or_default();
        let library = self
            .scripts
            .as_deref()
            .map(read_library)
            .transpose()?
            .unwrap_or_default();

        let health = match config.health_script(&library, split_api_version(api_version).0, kind) {
            Some(script) if !health::is_terminating(object) => match Sandbox::new().health(&script, object).await {
                Ok(health) => health,
                Err(fault) if fault.transient => return Err(fault.into()),
                Err(fault) => Some(HealthStatus::Unknown.because(fault.context("the health script failed"))),
            },
            _ => health::assess(object),
        };
        let (status, message) = health
            .map(|one| (one.status.to_string(), one.message))
            .unwrap_or_default();
        self.output.print(&json!({"status": status, "message": message}), |_| {
            match (status.as_str(), message.as_str()) {
                ("", _) => format!("This {kind} has no health status.\n"),
                (status, "") => format!("{status}\n"),
                (status, message) => format!("{status}: {message}\n"),
            }
        })
    }
}

fn documents(file: &Path) -> Result<Vec<Value>> {
    Ok(coracle_source::read_path(file, false)?
        .into_iter()
        .flat_map(|(_, objects)| objects)
        .collect())
}

fn settings(path: &Path) -> Result<Config> {
    let mut objects = documents(path)?;
    let file = path.display();
    objects.retain(is_settings);
    let mut config_map = objects
        .pop()
        .with_context(|| format!("{file} holds no ConfigMap called `argocd-cm`"))?;
    // Drop the other keys, so that one which `coracle apply` would reject does not block testing a script.
    if let Some(data) = config_map.get_mut("data").and_then(Value::as_object_mut) {
        data.retain(|key, _| key.starts_with("resource.customizations"));
    }
    read_settings(&config_map).map_err(|errors| anyhow!("{file}: {}", errors.join("\n")))
}

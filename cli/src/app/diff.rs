//! `app diff`.

use std::{fmt::Write as _, path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use coracle_core::{
    Json as _,
    spec::{CONFIG_NAME, config::HELM_VERSION, parameters::is_masked},
};
use coracle_protocol::{
    AppName, AppSpec, Application, BuildOptions, HelmVersion, SyncStatus,
    api::{DiffReply, ExportPage, ObjectDiff, QueryRequest},
};
use coracle_source::{LocalOptions, render_local, to_yaml};
use serde_json::{Value, json};
use similar::TextDiff;

use super::read::Refresh;
use crate::{
    client::{APPS, Client},
    output::{Output, data, sanitize, terminal},
};

#[derive(Args)]
pub(crate) struct Diff {
    /// The app's name
    app: AppName,
    /// Compare with this branch, tag, commit or chart version. For several sources, give one each, separated by commas
    #[arg(long, conflicts_with = "local")]
    revision: Option<String>,
    /// Compare with this local directory, rendered on this machine with the app's settings
    #[arg(long, value_name = "DIR")]
    local: Option<PathBuf>,
    #[command(flatten)]
    refresh: Refresh,
    #[command(flatten)]
    output: Output,
}

impl Diff {
    async fn compare(&self, client: &Client) -> Result<DiffReply> {
        let mut request = QueryRequest {
            revision: self.revision.clone(),
            ..QueryRequest::default()
        };
        if let Some(path) = &self.local {
            let app = client.application(&self.app).await?;
            let spec: AppSpec = serde_json::from_value(unmasked_spec(client, &app).await?)?;
            let [source] = spec.all_sources() else {
                bail!("`--local` does not support an app with several sources")
            };
            ensure!(
                source.tool.clone().without_empty_blocks().plugin.is_none(),
                "`--local` does not support an app that uses a plugin"
            );
            let options = LocalOptions {
                tool: &source.tool,
                app: Some(&app.name),
                namespace: &spec.destination.namespace,
                // These options only permit more, so they cannot change the output of a kustomization that builds.
                build_options: &BuildOptions {
                    enable_helm: true,
                    unrestricted: true,
                    ..BuildOptions::default()
                },
                helm_version: default_helm_version(client).await?,
            };
            let render = render_local(path, &options).await?;
            request.objects = Some(render.objects);
            request.mask_values = render.mask_values;
        }
        if request.revision.is_some() || request.objects.is_some() {
            return client.query(&self.app, "/diff", &request).await;
        }
        // A stale diff could report no difference for a commit that was just pushed.
        client.refresh(&self.app, self.refresh.hard_refresh).await?;
        client.get_named(APPS, &self.app, "/diff").await
    }

    pub(super) async fn run(self, client: &Client) -> Result<ExitCode> {
        let reply = self.compare(client).await?;
        if self.output.is_for_people() {
            let colour = terminal::has_colour(&std::io::stdout());
            for item in &reply.items {
                let text = sanitize(&unified(item)?);
                data(&if colour { coloured(&text) } else { text })?;
            }
        } else {
            self.output.print(&reply, |_| String::new())?;
        }
        ensure!(
            reply.status != SyncStatus::Unknown,
            "some objects of `{0}` could not be compared\n\nhint: `coracle app get {0}` says which, and why",
            self.app
        );
        Ok(ExitCode::from(u8::from(reply.status != SyncStatus::Synced)))
    }
}

fn unified(
    ObjectDiff {
        key,
        live,
        target,
        note,
    }: &ObjectDiff,
) -> Result<String> {
    let mut text = format!("===== {key} =====\n");
    if !note.is_empty() {
        writeln!(text, "# {note}")?;
    }
    let live = live.as_ref().map(to_yaml).transpose()?.unwrap_or_default();
    let target = target.as_ref().map(to_yaml).transpose()?.unwrap_or_default();
    writeln!(
        text,
        "{}",
        TextDiff::from_lines(&live, &target)
            .unified_diff()
            .header("cluster", "git")
    )?;
    Ok(text)
}

fn coloured(text: &str) -> String {
    let paint = |line: &str| match line.chars().next() {
        Some('+') => format!("\x1b[32m{line}\x1b[0m\n"),
        Some('-') => format!("\x1b[31m{line}\x1b[0m\n"),
        Some('@') => format!("\x1b[36m{line}\x1b[0m\n"),
        Some('=') => format!("\x1b[1m{line}\x1b[0m\n"),
        _ => format!("{line}\n"),
    };
    text.lines().map(paint).collect()
}

/// Returns the app's spec with its real secret parameters. Rendering masked values would show false differences.
async fn unmasked_spec(client: &Client, app: &Application) -> Result<Value> {
    if !is_masked(&json!({"apiVersion": app.api_version, "kind": app.kind, "spec": app.spec})) {
        return Ok(app.spec.clone());
    }
    let is_this = |one: &&Value| {
        let same = |field: &str| one.at("/metadata").get(field) == app.metadata.get(field);
        one.text("/kind") == app.kind && same("name") && same("namespace") && !is_masked(one)
    };
    let exported = crate::export::read(client).await?.items;
    let spec = exported.iter().find(is_this).map(|one| one.at("/spec").clone());
    spec.context("`--local` needs the app's secret parameters, which only an administrator may read; use `--revision`")
}

/// Reads the default from an applied or imported `argocd-cm`, which is on the first page of an export.
async fn default_helm_version(client: &Client) -> Result<HelmVersion> {
    let page: ExportPage = client.get("/export").await?;
    let config = page.items.iter().find(|one| one.text("/metadata/name") == CONFIG_NAME);
    let name = config.and_then(|config| config.at("/data").get(HELM_VERSION)?.as_str());
    Ok(name
        .and_then(|name| HelmVersion::from_name(name.trim()))
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_is_unified_yaml_with_removals_red_and_additions_green() {
        let key = coracle_protocol::ObjectKey::new("", "ConfigMap", "prod", "a");
        let diff = ObjectDiff {
            key,
            live: Some(json!({"size": 1})),
            target: Some(json!({"size": 2})),
            note: String::new(),
        };
        let text = coloured(&unified(&diff).unwrap());
        assert!(
            text.contains("\x1b[31m-size: 1\x1b[0m\n\x1b[32m+size: 2\x1b[0m\n"),
            "{text:?}"
        );
    }
}

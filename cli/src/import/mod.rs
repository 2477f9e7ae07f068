//! `coracle import`: reads a running Argo CD's definitions from its cluster, and changes nothing there.

mod argo_cd;
mod kubeconfig;
mod verdicts;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use coracle_core::{
    Json,
    apply::{imported_defaults, migration, migration::Report},
    k8s::kind::Kind,
};
use coracle_protocol::{
    Settings,
    api::{ApplyRequest, ArgoCdListing, Change, Document},
    is_namespace,
};
use serde_json::Value;

use self::argo_cd::ArgoCd;
use crate::{
    client::Client,
    connection::Connection,
    output::{Output, note, titled},
};

/// Keeps each request well under the API's size limit, and quick to process.
const REQUEST_BYTES: usize = 1024 * 1024;
const REQUEST_DOCUMENTS: usize = 200;
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Args)]
pub(crate) struct Import {
    /// The kubeconfig of the cluster that Argo CD runs in [default: the files in `KUBECONFIG`, or `~/.kube/config`]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Argo CD's namespace [default: the namespace that contains `argocd-cm`]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Store the definitions that can be imported, with every app paused
    #[arg(long)]
    apply: bool,
    /// Also store the apps and ApplicationSets that you deleted from Coracle after an earlier import
    #[arg(long, requires = "apply")]
    undelete: bool,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let paths =
            kubeconfig::paths(self.kubeconfig, &variable, std::env::home_dir()).context("give `--kubeconfig`")?;
        let argo = ArgoCd::connect(paths, self.context).await?;
        let control_namespace = match self.namespace {
            Some(namespace) if is_namespace(&namespace) => namespace,
            Some(other) => bail!("`{other}` is not a namespace name"),
            None => argo.find_namespace().await?,
        };
        let (mut objects, mut warnings) = argo.read(&control_namespace).await?;
        let mut workloads = Vec::new();
        for kind in ["Deployment", "StatefulSet"] {
            // If they cannot be listed, the warning below says that Argo CD's version was not found.
            workloads.extend(
                argo.list("apps", kind, &control_namespace, "")
                    .await
                    .unwrap_or_default(),
            );
        }
        warnings.extend(imported_defaults::set_helm_version(
            &mut objects,
            &workloads,
            &control_namespace,
        ));
        imported_defaults::set_tracking_method(&mut objects, &workloads);
        let mut roles = Vec::new();
        for kind in ["ClusterRole", "Role"] {
            match argo.list(RBAC, kind, "", "").await {
                Ok(found) => roles.extend(found),
                Err(error) => warnings.push(format!(
                    "it is not known which other tools read Applications: {error:#}"
                )),
            }
        }
        let (mut report, documents) = migration::plan(
            &objects,
            &roles,
            &Settings {
                control_namespace,
                ..Settings::default()
            },
            self.undelete,
        );
        report.warnings.extend(warnings);
        if !self.apply {
            self.output.print(&report, show)?;
            note("Nothing was changed. `--apply` stores what carries over, with every app paused.");
            return Ok(());
        }
        let client = connection.open().await?;
        let stored = store(
            &client,
            documents,
            migration::listing(&objects),
            &report.control_namespace,
        )
        .await?;
        note("The imported apps are paused. Comparing each with its cluster...");
        report.verdicts = verdicts::collect(&client, &objects, &stored, &report).await;
        self.output.print(&report, show)?;
        note("To hand over, stop Argo CD's controllers, import again, and run `coracle app resume`.");
        Ok(())
    }
}

/// Stores the objects in batches, and returns the names of the apps that were stored. The import is idempotent, so it
/// can be run again after a partial failure.
async fn store(
    client: &Client,
    objects: Vec<Value>,
    listing: ArgoCdListing,
    namespace: &str,
) -> Result<BTreeSet<String>> {
    let mut requests = Vec::<Vec<Document>>::new();
    let mut bytes = 0;
    for object in objects {
        let size = object.to_string().len();
        let document = Document {
            origin: String::new(),
            object,
        };
        bytes += size;
        if let Some(last) = requests
            .last_mut()
            .filter(|last| bytes <= REQUEST_BYTES && last.len() < REQUEST_DOCUMENTS)
        {
            last.push(document);
        } else {
            requests.push(vec![document]);
            bytes = size;
        }
    }
    let own: Value = client.get("/projects/default").await?;
    let own = own.text("/metadata/namespace");
    ensure!(
        own == namespace,
        "nothing was stored: Argo CD's manifests name the control namespace `{namespace}`, and Coracle's is `{own}`\n\n\
         hint: set the stack's `ControlNamespace`, or CORACLE_NAMESPACE for `coracle serve`, to `{namespace}`"
    );
    let mut stored = BTreeSet::new();
    // The listing comes last, because an app that was created again in Argo CD has a new uid.
    let batches = requests.into_iter().map(|documents| (documents, None));
    for (documents, argo_cd) in batches.chain([(Vec::new(), Some(listing))]) {
        let request = ApplyRequest {
            documents,
            argo_cd,
            ..ApplyRequest::default()
        };
        let reply = crate::apply::send(client, &request).await?;
        // The report has already listed the settings that have no effect.
        reply
            .notices
            .iter()
            .filter(|notice| !notice.contains("no effect"))
            .for_each(|notice| note(format!("notice: {notice}")));
        let apps = reply
            .results
            .into_iter()
            .filter(|result| result.kind == Kind::App.name());
        stored.extend(apps.filter(|app| app.change != Change::Unchanged).map(|app| app.name));
    }
    Ok(stored)
}

fn show(report: &Report) -> String {
    let row = |item: &migration::Item| {
        [
            item.kind.clone(),
            item.name.clone(),
            if item.carries_over { "yes" } else { "no" }.to_owned(),
            item.notes.join("; "),
        ]
    };
    let mut sections = vec![
        format!("Argo CD is in the namespace `{}`.\n", report.control_namespace),
        titled(["KIND", "NAME", "CARRIES OVER", "NOTES"], report.items.iter().map(row)),
    ];
    sections.extend(report.warnings.iter().map(|warning| format!("warning: {warning}\n")));
    sections.extend(verdicts::show(&report.verdicts));
    sections.join("\n")
}

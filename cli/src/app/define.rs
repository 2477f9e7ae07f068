//! `app create`, `app set` and `app unset`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use clap::Args;
use coracle_core::{
    Json,
    k8s::kind::Kind,
    spec::{project::DEFAULT_PROJECT, touches_source_or_destination, with_edits},
};
use coracle_protocol::{
    AppName, CreateRequest, EditRequest,
    api::{ApplyReply, PolicyChange, ValidationRequest},
};
use serde_json::{Value, json};

use super::{
    fields::sync_policy,
    flags::{Removals, Settings},
};
use crate::{
    apply,
    client::{APPS, Client},
    hints::{self, usage_error},
    output::{Output, note},
    validation::Validation,
};

#[derive(Args)]
#[command(mut_arg("repo", |repo| repo.required_unless_present("file")))]
pub(crate) struct Create {
    /// The app's name, as `NAME` or `NAMESPACE/NAME`
    #[arg(required_unless_present_any = ["file", "name"])]
    app: Option<AppName>,
    /// The app's name. Accepted for compatibility with `argocd`
    #[arg(long, hide = true, conflicts_with = "app")]
    name: Option<AppName>,
    /// The namespace of the Application itself [default: the control namespace]
    #[arg(short = 'N', long, value_name = "NAME")]
    app_namespace: Option<String>,
    /// Start from the Application in this file, or `-` for stdin
    #[arg(short, long, value_name = "FILE|-")]
    file: Option<PathBuf>,
    /// Replace the app if it already exists with a different definition
    #[arg(long)]
    upsert: bool,
    #[command(flatten)]
    validation: Validation,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    settings: Settings,
}

impl Create {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let mut object = match self.file {
            Some(file) => read(file)?,
            None => {
                json!({"apiVersion": Kind::API_VERSION, "kind": Kind::App.name(), "spec": {"project": DEFAULT_PROJECT}})
            }
        };
        let app = self.app.or(self.name);
        if let Some(app) = &app {
            let own = object.text("/metadata/name");
            ensure!(
                own.is_empty() || own == app.short(),
                "the file defines `{own}`, and not `{app}`; leave one name out"
            );
            object.put(&["metadata", "name"], app.short().into());
        }
        if let Some(namespace) = app
            .as_ref()
            .and_then(AppName::namespace)
            .or(self.app_namespace.as_deref())
        {
            object.put(&["metadata", "namespace"], namespace.into());
        }
        let object = with_edits(&object, &self.settings.request()).map_err(|cause| anyhow!(cause))?;
        ensure!(
            object.at("/spec/destination/server").is_string() || object.at("/spec/destination/name").is_string(),
            "the app has no cluster\n\nhint: pass `--dest-name in-cluster` for the default cluster, or see `coracle cluster list`"
        );
        self.validation
            .run(
                client,
                &ValidationRequest {
                    object: object.clone(),
                    keep_stored_settings: false,
                },
            )
            .await?;
        let project = object.text("/spec/project").to_owned();
        let request = CreateRequest {
            object,
            upsert: self.upsert,
        };
        let reply = client.send(client.post(APPS).json(&request)).await;
        match reply.and_then(|reply| apply::show(&reply, false, self.output)) {
            Ok(()) => Ok(()),
            Err(error) => Err(hints::with_similar_project(client, &project, error).await),
        }
    }
}

fn read(file: PathBuf) -> Result<Value> {
    let name = file.display().to_string();
    let documents = apply::read(&[file], false)?;
    crate::scripts::check(&documents)?;
    match documents.as_slice() {
        [one] => Ok(one.object.clone()),
        all => bail!(
            "{name} must hold one Application, not {}\n\nhint: use `coracle apply -f` for several documents",
            all.len()
        ),
    }
}

#[derive(Args)]
pub(crate) struct Set {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    validation: Validation,
    #[command(flatten)]
    settings: Settings,
}

impl Set {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let app = self.app;
        let request = self.settings.request();
        // Other changes must work in an incident, when Git or the cluster may be down.
        if request.edits.iter().any(touches_source_or_destination) {
            self.validation.run_for_edit(client, &app, &request).await?;
        }
        let PolicyChange {
            automated,
            prune,
            self_heal,
            allow_empty,
        } = request.policy;
        if !request.edits.is_empty() || [automated, prune, self_heal, allow_empty] == [None; 4] {
            return edit(client, &app, &request, "set").await;
        }
        // This route skips validation, so automated sync can be turned off even if the app or its project is invalid.
        client
            .send::<()>(client.post_to(&app, "/sync-policy").json(&request.policy))
            .await?;
        note(format!(
            "{app}: the sync policy is {}",
            sync_policy(&client.application(&app).await?)
        ));
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Unset {
    /// The app's name
    app: AppName,
    #[command(flatten)]
    removals: Removals,
}

impl Unset {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        edit(client, &self.app, &self.removals.request(), "unset").await
    }
}

async fn edit(client: &Client, app: &AppName, request: &EditRequest, verb: &str) -> Result<()> {
    if request.edits.is_empty() {
        return Err(usage_error(format!(
            "nothing to {verb}\n\nhint: `coracle app {verb} --help` lists the flags"
        )));
    }
    let reply: ApplyReply = client.send(client.post_to(app, "/edit").json(request)).await?;
    apply::show(&reply, false, Output::default())
}

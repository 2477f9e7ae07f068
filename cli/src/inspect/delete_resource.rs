//! `app delete-resource`.

use anyhow::{Result, bail};
use clap::Args;
use coracle_protocol::{
    AppName,
    inspect::{DeleteResourceReply, DeleteResourceRequest},
};

use crate::{
    client::Client,
    output::{Consent, note},
};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  coracle app delete-resource shop --kind Job --resource-name migrate\n  \
                  coracle app delete-resource shop --kind StatefulSet --resource-name db --orphan"
)]
pub(crate) struct DeleteResource {
    /// The app's name
    app: AppName,
    /// The object's kind
    #[arg(long)]
    kind: String,
    /// The object's name
    #[arg(long, value_name = "NAME")]
    resource_name: String,
    /// The object's API group, if several objects match
    #[arg(long)]
    group: Option<String>,
    /// The object's namespace, if several objects match
    #[arg(long)]
    namespace: Option<String>,
    /// Keep the object's dependents, such as its Pods
    #[arg(long)]
    orphan: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn send(
    client: &Client,
    app: &AppName,
    request: &DeleteResourceRequest,
) -> Result<DeleteResourceReply> {
    client.query(app, "/delete-resource", request).await
}

impl DeleteResource {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        let app = &self.app;
        let mut request = DeleteResourceRequest {
            kind: self.kind,
            name: self.resource_name,
            group: self.group,
            namespace: self.namespace,
            orphan: self.orphan,
            confirmed: false,
        };
        self.consent
            .ask(&format!("Delete the {} `{}` of `{app}`?", request.kind, request.name))?;
        let DeleteResourceReply { key, held } = send(client, app, &request).await?;
        if let Some(reason) = held {
            note(format!("warning: {key}: {reason}"));
            self.consent.insist("Delete it anyway?")?;
            request.group = Some(key.group.clone());
            request.namespace = Some(key.namespace.clone());
            request.confirmed = true;
            if let Some(reason) = send(client, app, &request).await?.held {
                bail!("`{app}`: {key} was not deleted: {reason}");
            }
        }
        note(format!("{app}: the cluster accepted the deletion of {key}"));
        Ok(())
    }
}

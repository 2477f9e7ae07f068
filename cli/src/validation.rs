//! `--validate`: asks a worker to test an app or a repository before it is stored.

use anyhow::{Result, bail};
use clap::{ArgAction, Args};
use coracle_protocol::{AppName, EditRequest, api::ValidationRequest};
use reqwest::RequestBuilder;

use crate::client::Client;

#[derive(Args, Clone, Copy)]
pub(crate) struct Validation {
    /// Test the definition before storing it; `--validate=false` skips the test
    #[arg(long, action = ArgAction::Set, default_value_t = true, default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    validate: bool,
}

impl Validation {
    pub(crate) async fn run(self, client: &Client, request: &ValidationRequest) -> Result<()> {
        self.send(client, client.post("/validations").json(request)).await
    }

    /// The server applies the edits, because the CLI sees the app's secret parameters only in masked form.
    pub(crate) async fn run_for_edit(self, client: &Client, app: &AppName, request: &EditRequest) -> Result<()> {
        self.send(client, client.post_to(app, "/validate-edit").json(request))
            .await
    }

    async fn send(self, client: &Client, request: RequestBuilder) -> Result<()> {
        if !self.validate {
            return Ok(());
        }
        let accepted = client.send(request).await?;
        if let Some(cause) = client.outcome("/validations", &accepted).await?.error {
            bail!("nothing was stored: {cause}\n\nhint: `--validate=false` stores it without this check");
        }
        Ok(())
    }
}

//! `coracle upgrade`.

use anyhow::Result;
use clap::Args;
use coracle_core::stack::{parameters::check_given, state};
use coracle_protocol::inspect::CheckStatus;

use super::{
    artifacts::Artifacts,
    deployment::Deployment,
    flags::DeployFlags,
    preflight::{self, Found, print_text},
    verify,
};
use crate::connection::Connection;

/// Enough for a new access entry or a changed role to apply, and for the next sweep.
const DOCTOR_SECONDS: u32 = 180;

#[derive(Args)]
pub(crate) struct Upgrade {
    #[command(flatten)]
    flags: DeployFlags,
    /// Remove a tag from the stack
    #[arg(long = "remove-tag", value_name = "KEY")]
    removed_tags: Vec<String>,
    /// Let `ExistingTable` or `ExistingSealingSecretArn` change, to restore a backup
    #[arg(long)]
    switch_data: bool,
}

impl Upgrade {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let artifacts = Artifacts::load(self.flags.artifacts.as_deref())?;
        let given = check_given(&artifacts.template, &self.flags.parameters);
        let Found { account, stack, .. } = preflight::find(connection, &given).await?;
        let state = state::for_upgrade(&account.target, stack.as_ref());
        // The other checks would judge the parameters of a stack that is not there, or is not ours.
        let Some(stack) = stack.filter(|_| state.status != CheckStatus::Failed) else {
            return preflight::report(&[account.checks(), vec![state], given].concat());
        };
        let deployment = Deployment::new(&account, &artifacts, &self.flags, Some(&stack), &self.removed_tags);
        deployment.preflight(state, given, self.switch_data).await?;
        let Some(stack_id) = deployment.run(&stack.id, false).await? else {
            return Ok(());
        };
        let seconds = self.flags.doctor_timeout.unwrap_or(DOCTOR_SECONDS);
        verify::run(&account, &stack_id, seconds, "upgraded").await?;
        print_text(&format!(
            "\nThe stack runs Coracle {}. To see your apps, run:\n  {}\n",
            artifacts.manifest.version,
            account.target.command("app list")
        ))
    }
}

//! `coracle uninstall`.

use anyhow::{Result, bail};
use clap::Args;
use coracle_core::stack::{
    removal::Removal,
    state::{self, Stack},
};
use coracle_protocol::inspect::CheckStatus;
use serde_json::Value;

use super::{
    account::Account,
    buckets::Bucket,
    flags::Approval,
    preflight::{self, Found, print_text},
    progress::{Outcome, Progress},
    stacks,
};
use crate::{
    connection::Connection,
    output::{note, titled},
};

const OUTSIDE: &str = "These stay too:
  Your workloads, which keep running. Nothing deploys or prunes them any more.
  The webhooks at your Git provider. Delete them there.
  The access stack of each cluster that you added. Delete them in CloudFormation.
";

#[derive(Args)]
pub(crate) struct Uninstall {
    #[command(flatten)]
    approval: Approval,
}

impl Uninstall {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let Found {
            account,
            stack,
            has_waited,
        } = preflight::find(connection, &[]).await?;
        let done = format!("Deleted {}.\n", account.subject());
        // The run that was interrupted has succeeded, and has said what stays.
        if has_waited && stack.is_none() {
            return print_text(&done);
        }
        let state = state::for_uninstall(&account.target, stack.as_ref());
        let Some(stack) = stack.filter(|_| state.status != CheckStatus::Failed) else {
            return preflight::report(&[account.checks(), vec![state]].concat());
        };
        let is_empty = stack.is_in_review() || stack.is_rolled_back();
        let (template, resources) = if stack.is_in_review() {
            (Value::Null, Vec::new())
        } else {
            let template = stacks::template(&account, &stack.id).await?;
            (template, stacks::resources(&account, &stack.id).await?)
        };
        let removal = Removal::plan(&stack, &template, resources);
        let upgrade = account.target.command("upgrade");
        if let Some(noun) = removal.lost_data() {
            bail!(
                "nothing was changed, because this stack's template would delete the {noun}\n\nhint: run `{upgrade}` \
                 first, since a release's template retains it"
            );
        }
        print_text(&summary(&account, &removal))?;
        if removal.deletes_policies() {
            note(format!(
                "warning: the deletion fails if a policy of this stack is attached to a role; detach them, or run \
                 `{upgrade}` first, after which they are retained"
            ));
        }
        if self.approval.dry_run {
            note("This is a dry run, so nothing was changed.");
            return Ok(());
        }
        self.approval.ask(&format!("Delete {}?", account.subject()))?;
        if is_empty {
            stacks::delete_empty(&account, &stack.id).await?;
        } else {
            Box::pin(delete(&account, &stack, removal.plugin_bucket())).await?;
        }
        print_text(&done)
    }
}

async fn delete(account: &Account, stack: &Stack, plugin_bucket: Option<&str>) -> Result<()> {
    let bucket = plugin_bucket.map(|name| Bucket::new(account, name));
    if let Some(bucket) = &bucket {
        bucket.empty().await?;
    }
    let mut outcome = delete_once(account, stack).await?;
    // A plugin that was running can have written to the bucket since. Now its function is gone.
    if let Some(bucket) = &bucket
        && outcome.status == "DELETE_FAILED"
        && bucket.empty().await? > 0
    {
        outcome = delete_once(account, stack).await?;
    }
    outcome.require(account, "DELETE_COMPLETE")
}

async fn delete_once(account: &Account, stack: &Stack) -> Result<Outcome> {
    let progress = Progress::from_now(account, &stack.id).await?;
    stacks::delete(account, &stack.id).await?;
    progress.follow().await
}

/// It is shown before the deletion, so that a run that is interrupted has still named what stays.
fn summary(account: &Account, removal: &Removal<'_>) -> String {
    let mut parts = Vec::new();
    if !removal.deleted.is_empty() {
        let rows = removal.deleted.iter();
        let rows = rows.map(|one| [one.logical_id.clone(), one.resource_type.clone()]);
        parts.push(titled(["DELETED", "TYPE"], rows));
    }
    // A table would wrap the names on a terminal, and they are there to be copied.
    let leftovers: Vec<_> = removal
        .leftovers()
        .iter()
        .map(|[what, name]| format!("  {what}: {name}\n"))
        .collect();
    if !leftovers.is_empty() {
        parts.push(format!(
            "These stay in the account until you delete them:\n{}",
            leftovers.concat()
        ));
    }
    if let Some(command) = removal.install_again(&account.target, &account.default_bucket()) {
        parts.push(OUTSIDE.to_owned());
        parts.push(format!("To install again over the same data, run:\n  {command}\n"));
    }
    parts.iter().flat_map(|part| [part.as_str(), "\n"]).collect()
}

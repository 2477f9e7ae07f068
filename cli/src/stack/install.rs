//! `coracle install`.

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use coracle_core::stack::{
    parameters::check_given,
    state::{self, Stack},
};
use coracle_host::{optional, random_hex};

use super::{
    account::Account,
    artifacts::Artifacts,
    deployment::Deployment,
    flags::DeployFlags,
    preflight::{self, CLUSTER_NAME, Found, print_text},
    stacks, verify,
};
use crate::connection::Connection;

/// An access entry takes a moment to apply, and the first self-check waits for the first sweep.
const DOCTOR_SECONDS: u32 = 300;

#[derive(Args)]
pub(crate) struct Install {
    /// The EKS cluster that apps call `in-cluster`. Coracle becomes an administrator of it
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    #[command(flatten)]
    flags: DeployFlags,
}

impl Install {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let Self { cluster, mut flags } = self;
        flags
            .parameters
            .extend(cluster.map(|name| (CLUSTER_NAME.to_owned(), name)));
        let artifacts = Artifacts::load(flags.artifacts.as_deref())?;
        let given = check_given(&artifacts.template, &flags.parameters);
        let Found {
            account,
            stack,
            has_waited,
        } = preflight::find(connection, &given).await?;
        let stack_id = match &stack {
            // The run that was interrupted has succeeded.
            Some(stack) if has_waited && stack.was_created_with(&flags.parameters, &flags.tags) => stack.id.clone(),
            _ => {
                let deployment = Deployment::new(&account, &artifacts, &flags, None, &[]);
                let state = state::for_install(&account.target, stack.as_ref());
                deployment.preflight(state, given, false).await?;
                let Some(stack_id) = create(&deployment, stack.as_ref(), &flags).await? else {
                    return Ok(());
                };
                stack_id
            }
        };
        let seconds = flags.doctor_timeout.unwrap_or(DOCTOR_SECONDS);
        verify::run(&account, &stack_id, seconds, "installed").await?;
        let mut parameters = flags.parameters.iter();
        let has_default_cluster = parameters.any(|(name, value)| name == CLUSTER_NAME && !value.is_empty());
        print_text(&next_steps(&account, has_default_cluster))
    }
}

/// `leftover` is an earlier run's stack, which is in review or was rolled back.
async fn create(deployment: &Deployment<'_>, leftover: Option<&Stack>, flags: &DeployFlags) -> Result<Option<String>> {
    let account = deployment.account;
    let mut name = account.target.name().to_owned();
    if let Some(failed) = leftover.filter(|stack| stack.is_rolled_back()) {
        // CloudFormation makes no change set for such a stack.
        if flags.approval.dry_run {
            name = format!("coracle-dry-run-{}", random_hex(4));
        } else {
            let question = format!("Delete {}, whose creation failed?", account.subject());
            flags.approval.ask(&question)?;
            stacks::delete_empty(account, &failed.id).await?;
        }
    }
    let is_missing = !leftover.is_some_and(Stack::is_in_review);
    deployment.run(&name, is_missing).await
}

fn next_steps(account: &Account, has_default_cluster: bool) -> String {
    let has_server = optional("CORACLE_SERVER").is_some();
    let commands = account.target.next_commands(has_default_cluster, has_server);
    let next = if has_default_cluster {
        "test it and connect a repository"
    } else {
        "give it access to a cluster, as the guide to clusters shows, and then run"
    };
    format!("\nCoracle is installed. Next, {next}:\n  {}\n", commands.join("\n  "))
}

//! `coracle install`.

use anyhow::Result;
use clap::Args;
use coracle_core::stack::{
    parameters::check_given,
    state::{self, Stack},
};
use coracle_host::random_hex;

use super::{
    account::Account,
    artifacts::Artifacts,
    deployment::Deployment,
    flags::DeployFlags,
    preflight::{self, Found, print_text},
    stacks, verify,
};
use crate::connection::Connection;

/// An access entry takes a moment to apply, and the first self-check waits for the first sweep.
const DOCTOR_SECONDS: u32 = 300;

#[derive(Args)]
pub(crate) struct Install {
    /// The EKS cluster that apps call `in-cluster`. Coracle becomes an administrator of it
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    flags: DeployFlags,
}

impl Install {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        let Self { cluster, mut flags } = self;
        flags
            .parameters
            .extend(cluster.map(|name| ("ClusterName".to_owned(), name)));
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
        print_text(&next_steps(&account))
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

fn next_steps(account: &Account) -> String {
    format!(
        "\nCoracle is installed. Next, test it and connect a repository:\n  {}\n  coracle doctor --smoke-test\n  \
         coracle repo add URL --password-stdin --webhook\n",
        account.target.export()
    )
}

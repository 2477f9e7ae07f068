//! The flags that the stack's commands share.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use clap::{Args, builder::PossibleValuesParser};
use coracle_core::stack::preflight::Preflight;
use coracle_host::optional;

use crate::{app::pair, connection::Connection, hints::usage_error, output::Consent};

const DEFAULT_STACK: &str = "coracle";

#[derive(Args, Clone, Copy)]
pub(super) struct Approval {
    /// Run the checks and show what would happen, but change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub(super) struct DeployFlags {
    /// Set one of the stack's parameters
    #[arg(long = "parameter", value_name = "KEY=VALUE", value_parser = pair)]
    pub(super) parameters: Vec<(String, String)>,
    /// Set a tag on the stack, which CloudFormation passes on to its resources
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = pair)]
    pub(super) tags: Vec<(String, String)>,
    /// The folder with the template and the functions [default: `CORACLE_ARTIFACTS`, or the archive's `stack`]
    #[arg(long, value_name = "DIR")]
    pub(super) artifacts: Option<PathBuf>,
    /// Go on although this check fails
    #[arg(long = "ignore-check", value_name = "CHECK", value_parser = ignorable_checks())]
    pub(super) ignored_checks: Vec<String>,
    /// How long the checks of `doctor` may take to pass at the end [default: 300 for `install`, 180 for `upgrade`]
    #[arg(long, value_name = "SECONDS")]
    pub(super) doctor_timeout: Option<u32>,
    #[command(flatten)]
    pub(super) approval: Approval,
}

fn ignorable_checks() -> PossibleValuesParser {
    PossibleValuesParser::new(Preflight::IGNORABLE.map(Preflight::name))
}

impl Approval {
    /// Asks unless `--yes` was passed, so a script must pass it.
    pub(super) fn ask(self, question: &str) -> Result<()> {
        let answer = self.consent.insist(question);
        if io::stdin().is_terminal() {
            answer
        } else {
            // The usual refusal speaks of a deletion.
            answer.map_err(|_| anyhow!("nothing was changed: there is no terminal for a prompt, so pass `--yes`"))
        }
    }
}

/// Returns the stack's name or ARN. `CORACLE_SERVER` is for the commands that call the API, and has no say here.
pub(super) fn stack_of(connection: &Connection) -> Result<String> {
    if connection.server.is_some() {
        return Err(usage_error(
            "this command works on a stack, so give `--stack` in place of `--server`".into(),
        ));
    }
    let given = connection.stack.clone().or_else(|| optional("CORACLE_STACK"));
    match given {
        // CloudFormation would take this for every stack of the region.
        Some(stack) if stack.is_empty() => Err(usage_error("`--stack` is empty".into())),
        given => Ok(given.unwrap_or_else(|| DEFAULT_STACK.to_owned())),
    }
}

//! `coracle doctor`.

use std::{fmt::Write as _, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use coracle_core::inspect::doctor::{broken_table, conclude};
use coracle_protocol::{
    api::Accepted,
    inspect::{
        Check,
        CheckStatus::{self, Failed, Passed, Skipped, Warning},
        DoctorReply, Topic,
    },
};
use reqwest::StatusCode;

use super::smoke_test::SmokeTest;
use crate::{
    client::{Client, parsed, status_of},
    connection::Connection,
    hints::{AwsError, message_and_hint},
    output::{Output, titled},
};

const NO_WORKER: &str = "check that the urgent queue's trigger is enabled and that `reconcile` is not throttled, and read \
                         its log and `api`'s; if it is only busy, raise `--timeout`";

#[derive(Args)]
#[command(
    after_help = "Examples:\n  coracle doctor\n  coracle doctor -o json\n  coracle doctor --smoke-test\n  \
                  coracle doctor --smoke-test --cluster prod"
)]
pub(crate) struct Doctor {
    #[command(flatten)]
    smoke_test: SmokeTest,
    /// How long to wait for the checks that a worker runs, or for each step of the smoke test (120 by default)
    #[arg(long, default_value_t = 45, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_if("smoke_test", "true", "120"))]
    timeout: u32,
    #[command(flatten)]
    output: Output,
}

impl Doctor {
    pub(crate) async fn run(self, connection: &Connection) -> Result<ExitCode> {
        if self.smoke_test.is_requested {
            let timeout = Duration::from_secs(self.timeout.into());
            return Box::pin(self.smoke_test.run(connection, timeout, self.output)).await;
        }
        let reply = DoctorReply {
            checks: diagnose(&connection.open().await, self.timeout).await,
        };
        self.output.print(&reply, |reply| show(&reply.checks))?;
        Ok(ExitCode::from(u8::from(
            reply.checks.iter().any(|one| one.status == Failed),
        )))
    }
}

/// Runs every check, and waits up to `timeout` seconds for a worker. A failure to open the client is a failed check.
pub(crate) async fn diagnose(client: &Result<Client>, timeout: u32) -> Vec<Check> {
    let mut checks = Vec::new();
    let stop = examine(client, timeout, &mut checks).await.err();
    let cause = stop
        .as_ref()
        .map(|failed| format!("it needs the check `{}` to pass", title(&failed.check)));
    checks.retain(|one| stop.as_ref().is_none_or(|failed| failed.check != one.check));
    checks.extend(stop.map(|failed| *failed));
    conclude(checks, cause.as_deref())
}

/// Runs the checks. An error is a failed check that prevents the remaining checks.
async fn examine(client: &Result<Client>, timeout: u32, checks: &mut Vec<Check>) -> Result<(), Box<Check>> {
    let client = client.as_ref().map_err(access_failure)?;
    let api_checks: DoctorReply = client.get("/doctor").await.map_err(|error| access_failure(&error))?;
    checks.extend([
        Topic::Credentials.is(Passed, "they are accepted"),
        Topic::Api.is(Passed, "it answers"),
    ]);
    checks.extend(api_checks.checks);
    if let Some(table) = checks
        .iter()
        .find(|one| one.check == Topic::Table && one.status == Failed)
    {
        return Err(table.clone().into());
    }
    let query = client
        .send(client.post("/doctor"))
        .await
        .map_err(|error| match status_of(&error) {
            Some(StatusCode::SERVICE_UNAVAILABLE) => broken_table(error),
            _ => access_failure(&error),
        })?;
    let limit = Duration::from_secs(timeout.into());
    let reply = tokio::time::timeout(limit, answer(client, &query)).await;
    let reply = reply.unwrap_or_else(|_| bail!("no worker answered within {timeout}s"));
    let reply = reply.map_err(|error| Topic::Worker.is(Failed, format!("{error:#}")).remedy(NO_WORKER))?;
    checks.push(Topic::Worker.is(Passed, "it answers"));
    checks.extend(reply.checks);
    Ok(())
}

async fn answer(client: &Client, query: &Accepted) -> Result<DoctorReply> {
    let status = client.outcome("/doctor", query).await?;
    match status.error {
        Some(error) => bail!(error),
        None => parsed(status.result.unwrap_or_default()),
    }
}

/// Returns the failed check for an API that is unreachable or denies access. The error's hint, if any, is the remedy.
fn access_failure(error: &anyhow::Error) -> Check {
    let (message, hint) = message_and_hint(error);
    let by_aws = error
        .downcast_ref::<AwsError>()
        .is_some_and(|aws| aws.is_about_credentials);
    let (topic, remedy) = match status_of(error) {
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => (Topic::Credentials, "sign in as a viewer at least"),
        Some(StatusCode::NOT_FOUND) => (
            Topic::Api,
            "check the address, and that the server is as new as this CLI",
        ),
        Some(_) => (Topic::Api, "read the `api` function's log"),
        None if by_aws => (Topic::Credentials, "set AWS_PROFILE, or sign in again"),
        None => (
            Topic::Api,
            "start `coracle serve`, or point to the right server with CORACLE_SERVER or `--stack`",
        ),
    };
    topic.is(Failed, message).remedy(hint.unwrap_or(remedy))
}

fn title(topic: &Topic) -> String {
    match topic {
        Topic::Api => "API".into(),
        Topic::DeadLetters => "dead letters".into(),
        Topic::Other(name) => name.clone(),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// The table may be truncated to fit the terminal, so each warning and failure is repeated in full below it.
pub(crate) fn show(checks: &[Check]) -> String {
    let name = |one: &Check| format!("{} {}", title(&one.check), one.subject).trim_end().to_owned();
    let rows = checks
        .iter()
        .map(|one| [name(one), format!("{:?}", one.status), one.message.clone()]);
    let mut text = titled(["CHECK", "STATUS", "DETAIL"], rows);
    for (status, lead) in [(Warning, "warning"), (Failed, "error")] {
        for one in checks.iter().filter(|one| one.status == status) {
            // Writing to a string cannot fail.
            let _ = write!(text, "\n{lead}: {}: {}\nhint: {}\n", name(one), one.message, one.remedy);
        }
    }
    let count = |status: CheckStatus| checks.iter().filter(|one| one.status == status).count();
    let [passed, warned, failed, skipped] = [Passed, Warning, Failed, Skipped].map(count);
    format!("{text}\n{passed} passed, {warned} with a warning, {failed} failed, {skipped} skipped\n")
}

//! Runs `doctor` on a stack that has just changed.

use std::time::Duration;

use anyhow::{Result, ensure};
use coracle_core::stack::preflight::may_pass_later;

use super::{account::Account, poll::Poll, preflight};
use crate::{connection::Connection, inspect::doctor::diagnose, output::note};

/// How long one run of `doctor` waits for a worker, in seconds.
const WORKER_LIMIT: u32 = 45;

/// Repeats `doctor` for up to `seconds` while its failures may pass by themselves. `done` says what has happened.
pub(super) async fn run(account: &Account, stack_id: &str, seconds: u32, done: &str) -> Result<()> {
    note(format!(
        "The stack is {done}. Running `doctor` until it passes, for up to {seconds} seconds."
    ));
    let connection = Connection {
        server: None,
        stack: Some(stack_id.to_owned()),
    };
    let mut poll = Poll::within(Duration::from_secs(seconds.into()));
    // Opening a client loads the credentials, which may prompt, so one client serves every round.
    let mut client = Box::pin(connection.open()).await;
    let checks = loop {
        let checks = Box::pin(diagnose(&client, WORKER_LIMIT)).await;
        if !may_pass_later(&checks) || !poll.again().await {
            break checks;
        }
        if client.is_err() {
            client = Box::pin(connection.open()).await;
        }
    };
    ensure!(
        preflight::print(&checks)? == 0,
        "the stack is {done}, but a check of `doctor` fails\n\nhint: follow its hint above, and then run `{}`",
        account.target.command("doctor")
    );
    Ok(())
}

//! One sync, killed before and after each of its writes in turn.

use std::time::Duration;

use coracle_protocol::{OperationPhase, SyncStatus};
use serde_json::json;

use crate::{
    fate::InjectedFault,
    git::{Folder, hook, object},
    promises::{Reader, divergence},
    stories::count,
    world::{A_WHILE, URL, application, simulate},
};

/// Lets `survived` writes of a sync pass and kills the worker at the next. Returns that write, if there is one.
fn sync_dying(survived: usize, blow: InjectedFault) -> Option<String> {
    simulate(1, async |world| {
        let migration = hook("migrate", "PreSync", "fine", "BeforeHookCreation");
        let first = [
            object("ConfigMap", "kept", "1", 0),
            object("ConfigMap", "dropped", "1", 1),
            migration.clone(),
        ];
        world.push("shop", Folder::Objects(first.into()));
        // Self-heal would hide a write that was left out.
        let mut app = application("shop", URL);
        app["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
        world.define(&[app]).await;
        world.run_for(A_WHILE).await;

        let struck = world.fate.strike_write(survived, blow, |_| true);
        let second = [
            migration,
            object("ConfigMap", "kept", "2", 0),
            object("Deployment", "web", "2", 1),
            object("Secret", "new", "2", 2),
            hook("announce", "PostSync", "fine", "HookSucceeded"),
        ];
        world.push("shop", Folder::Objects(second.into()));
        world.run_for(A_WHILE).await;
        world.fate.relent();
        let struck = struck.get()?.clone();

        // If the push message was lost, the next poll finds the commit.
        world.run_for(Duration::from_mins(5)).await;
        let status = Reader::default().check(world, "shop").await;
        let case = format!("{blow:?} write {survived}, {struck}");
        assert_eq!(divergence(world, &[("shop", URL)]), None, "{case}");
        let operation = status.operation_state.unwrap();
        assert_eq!(
            (status.sync.status, operation.phase, status.history.len()),
            (SyncStatus::Synced, OperationPhase::Succeeded, 2),
            "{case}"
        );
        // A hook whose create request may still be in flight is kept for an hour, so that its name stays taken.
        if world.outside.cluster().live.contains_key("announce") {
            world.run_for(Duration::from_mins(65)).await;
        }
        let cluster = world.outside.cluster().clone();
        let runs: Vec<_> = cluster.hook_runs.iter().map(|(name, _)| name).collect();
        let left: Vec<_> = cluster.live.keys().collect();
        assert_eq!(runs, ["migrate", "migrate", "announce"], "{case}");
        assert_eq!(left, ["kept", "migrate", "new", "web"], "{case}");

        // A selective sync skips the hooks, and this one selects every other object.
        world
            .command(
                "shop",
                "sync",
                json!({"prune": true, "dryRun": true, "resources": ["*:*:*"]}),
            )
            .await;
        world.run_for(Duration::from_secs(2)).await;
        assert_eq!(
            world.operation("shop").await.message,
            "dry run: nothing to change",
            "{case}"
        );
        Some(struck)
    })
}

fn at_every_write(blow: InjectedFault) {
    let struck: Vec<_> = (0..).map_while(|survived| sync_dying(survived, blow)).collect();
    for write in [
        "table TransactWriteItems",
        "send",
        "apply migrate",
        "apply new",
        "delete dropped",
        "delete announce",
    ] {
        assert!(count(&struck, write) > 0, "never died at {write}: {struck:?}");
    }
}

#[test]
fn a_sync_killed_before_any_write_ends_the_same() {
    at_every_write(InjectedFault::DieBefore);
}

#[test]
fn a_sync_killed_after_any_write_ends_the_same() {
    at_every_write(InjectedFault::DieAfter);
}

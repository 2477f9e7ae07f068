//! Today's code opens a table that a released version wrote.
//!
//! `scenario.rs` made the fixture, on the released code. Never edit or regenerate the files of a released format.

mod fixture;
mod items;
mod migration;
mod scenario;
mod schema;

use std::{collections::BTreeMap, time::Duration};

use coracle_core::app::AppState;
use coracle_protocol::{HealthStatus, OperationPhase, StatusState, SyncStatus};
use coracle_store::keys;
use serde_json::{Value, json};

use self::fixture::Fixture;
use crate::{
    git::maps,
    world::{A_WHILE, MINUTE, World},
};

/// Covers the dead worker's lease, every backoff in the fixture, and several drift checks.
const CATCH_UP: Duration = Duration::from_mins(20);
/// The app whose operation was between two waves.
const MID_WAVE: &str = "waves";
/// This app was imported just before the table was saved, so the release never rendered it.
const NEVER_RENDERED: &str = "imported";

pub(crate) fn format_3() -> Fixture {
    serde_json::from_str(include_str!("format-3/fixture.json")).unwrap()
}

/// Asserts that `today` has everything that `released` has. It may have more fields.
#[track_caller]
fn assert_contains(path: &str, released: &Value, today: &Value) {
    match (released, today) {
        (Value::Object(released), Value::Object(today)) => {
            for (name, value) in released {
                let path = format!("{path}/{name}");
                let found = today.get(name).unwrap_or_else(|| panic!("{path} is gone"));
                assert_contains(&path, value, found);
            }
        }
        // The release ended this list with the branch's latest commit. Today it ends with the stored commit.
        (Value::Array(released), Value::Array(today)) if path.ends_with("/status/commits") => {
            let earlier = &released[..released.len().saturating_sub(1)];
            assert!(!today.is_empty() && today.starts_with(earlier), "{path} has changed");
        }
        (Value::Array(released), Value::Array(today)) if released.len() == today.len() => {
            for (index, (value, found)) in released.iter().zip(today).enumerate() {
                assert_contains(&format!("{path}/{index}"), value, found);
            }
        }
        _ => assert_eq!(released, today, "{path} has changed"),
    }
}

/// Keeps only whether there is a message, since a later release may reword it.
fn without_wording(reply: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) if ["message", "markdown"].contains(&name.as_str()) => (name.clone(), json!(!text.is_empty())),
        _ => (name.clone(), without_wording(value)),
    };
    match reply {
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(without_wording).collect(),
        other => other.clone(),
    }
}

/// The release did not know the health of an app whose Git host is down. Today it comes from the stored render.
fn with_offline_health(mut reply: Value) -> Value {
    let apps = if reply["items"].is_array() {
        reply["items"].as_array_mut().unwrap()
    } else {
        std::slice::from_mut(&mut reply)
    };
    for app in apps.iter_mut().filter(|app| app["name"] == "unreachable") {
        app["status"]["health"] = json!({"status": "Healthy"});
    }
    reply
}

/// The states of the apps that have nothing left to do.
async fn idle_apps(world: &World) -> BTreeMap<String, AppState> {
    let stored = world.store.list(&keys::app_states()).await.unwrap();
    let idle = stored
        .into_iter()
        .filter(|app| ![MID_WAVE, NEVER_RENDERED].contains(&app.key.as_str()));
    idle.map(|app| (app.key, app.value)).collect()
}

/// Returns the stored state that decides whether an app is rendered, synced or unpinned.
async fn decisions(world: &World) -> BTreeMap<String, Value> {
    let mut decisions = BTreeMap::new();
    for (app, state) in idle_apps(world).await {
        let snapshot = state.snapshot.unwrap();
        let digests = [
            snapshot.remotes,
            snapshot.files_digest,
            snapshot.content,
            snapshot.render,
        ];
        let decision = json!({
            "digests": digests,
            "operation": state.operation.map(|operation| operation.id),
            "syncs": state.next_history_id,
            "automation": state.automation,
            "held": state.comparison.unwrap().summary.held,
        });
        decisions.insert(app, decision);
    }
    decisions
}

/// The calls in a trace that start with one of `prefixes`, without their time and worker.
fn calls<'a>(trace: &'a [String], prefixes: &[&str]) -> Vec<&'a str> {
    let calls = trace
        .iter()
        .filter_map(|line| Some(line.split_once("] ")?.1.trim_end()));
    calls
        .filter(|call| prefixes.iter().any(|prefix| call.starts_with(prefix)))
        .collect()
}

fn cluster_writes(trace: &[String]) -> Vec<&str> {
    calls(trace, &["cluster apply", "cluster patch", "cluster delete"])
}

#[test]
fn the_api_answers_as_the_release_did() {
    let fixture = format_3();
    fixture.open(async |world| {
        for (path, released) in &fixture.replies {
            let today = world.get(path).await;
            let released = with_offline_health(without_wording(released));
            assert_contains(path, &released, &without_wording(&today));
        }
    });
}

#[test]
fn only_the_operation_in_mid_wave_writes_to_the_cluster() {
    let fixture = format_3();
    fixture.open(async |world| {
        let before = decisions(world).await;
        let running = world.operation(MID_WAVE).await;
        assert_eq!(running.phase, OperationPhase::Running);

        fixture.redeliver_messages(world);
        let trace = world.run_for(CATCH_UP).await;

        let expected = [
            "cluster apply waves-last",
            "cluster apply waves-smoke-test",
            "cluster patch waves-smoke-test",
        ];
        let mut writes = cluster_writes(&trace);
        // The finalizer of the hook that had already run comes off when the operation ends.
        writes.retain(|write| *write != "cluster patch waves-migrate");
        assert_eq!(writes, expected);
        let hook_runs = world.outside.cluster().hook_runs.clone();
        let new_runs: Vec<_> = hook_runs[fixture.cluster.hook_runs.len()..]
            .iter()
            .map(|(name, _)| name)
            .collect();
        assert_eq!(new_runs, ["waves-smoke-test"]);
        assert_eq!(decisions(world).await, before);

        let status = world.status(MID_WAVE).await;
        let finished = status.operation_state.unwrap();
        assert_eq!((finished.id, finished.phase), (running.id, OperationPhase::Succeeded));
        assert_eq!(
            (status.sync.status, status.health.status),
            (SyncStatus::Synced, HealthStatus::Healthy)
        );

        // Stored renders and comparisons are caches, so an unreadable one would show only as repeated work.
        let mut repeated = calls(&trace, &["git render", "cluster dry-run"]);
        // An object that differs from Git is dry-run at every comparison.
        let expected = [
            MID_WAVE,
            NEVER_RENDERED,
            "dry-run drifted-a",
            "dry-run paused-a",
            "dry-run pinned-a",
        ];
        repeated.retain(|call| !expected.iter().any(|text| call.contains(text)));
        assert_eq!(repeated, [""; 0]);
    });
}

#[test]
fn a_hard_refresh_computes_the_same_digests_and_starts_no_sync() {
    format_3().open(async |world| {
        let before = decisions(world).await;
        world.run_for(CATCH_UP).await;
        let start = world.fate.trace().len();
        for app in before.keys() {
            world.command(app, "refresh", json!({"hard": true})).await;
        }
        world.run_for(Duration::from_mins(5)).await;
        let trace = world.fate.trace()[start..].to_vec();

        assert_eq!(calls(&trace, &["git render"]).len(), before.len());
        assert_eq!(cluster_writes(&trace), [""; 0]);
        assert_eq!(decisions(world).await, before);
    });
}

#[test]
fn work_that_the_release_had_accepted_is_finished_once() {
    let fixture = format_3();
    fixture.open(async |world| {
        fixture.redeliver_messages(world);
        world.run_for(CATCH_UP).await;

        let undelivered = world.heard("pager");
        assert_eq!(undelivered.len(), 1, "{undelivered:?}");
        assert!(
            undelivered[0].body.to_string().contains("failed-hook"),
            "{undelivered:?}"
        );
        assert_eq!(
            world.headlines("slack"),
            [
                ":information_source: *waves is syncing*",
                ":white_check_mark: *waves is deployed*"
            ]
        );
        assert_eq!(
            world.heard("monitor").len(),
            0,
            "the release had already reported the outage"
        );

        let queued = fixture
            .replies
            .keys()
            .find(|path| path.starts_with("applications/web/requests/"))
            .unwrap();
        assert_eq!(fixture.replies[queued]["done"], false);
        assert_eq!(world.get(queued).await, json!({"done": true}));
        assert_eq!(world.get("projects/batch-12").await["metadata"]["name"], "batch-12");
        assert_eq!(world.provider().comments, fixture.provider.comments);

        let head = world.head();
        assert_eq!(fixture.provider.shows(&head).get("coracle/waves"), None);
        assert_eq!(
            world.provider().shows(&head).get("coracle/waves"),
            Some(&StatusState::Success)
        );
    });
}

#[test]
fn holds_and_credentials_still_work_for_new_commands_and_commits() {
    format_3().open(async |world| {
        world.run_for(CATCH_UP).await;
        world.command("held", "confirm-deletion", json!({})).await;
        let trace = world.run_for(A_WHILE).await;
        assert_eq!(cluster_writes(&trace), ["cluster delete held-data"]);

        // The cluster of `remote` is reached with a token that the release sealed.
        for app in ["remote", "pinned", "paused"] {
            world.push(app, maps("a", "new"));
        }
        world.run_for(MINUTE).await;
        let mut changed = world.contents();
        changed.retain(|object| object.ends_with("=new"));
        assert_eq!(changed, ["pinned-a=new", "remote-a=new"]);
    });
}

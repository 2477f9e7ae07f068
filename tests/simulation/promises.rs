//! Checks of Coracle's guarantees. Some run at each write to the cluster, and the others on the API's replies.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::sync::{Operation, OperationKind};
use coracle_protocol::{AppName, AppStatus, Clock, ConditionType, HealthStatus, OperationPhase, SyncStatus};
use coracle_store::keys;
use serde_json::Value;

use crate::{
    environment::Environment,
    git::{is_hook, name_of, value_of},
    world::{SYNC_TIMEOUT, World, settings},
};

/// The largest error of any worker's clock.
pub(crate) const SKEW: Duration = Duration::from_secs(2);

fn owner(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"]
        .as_str()?
        .split(':')
        .next()
}

/// Returns the worker's saved operation for the app that owns `object`, and the objects that it deploys.
fn mandate(worker: &Environment, object: &Value) -> Option<(Operation, Vec<Value>)> {
    let app = owner(object)?;
    let operation = worker.outside.ledger().operation(worker.id, app)?;
    let objects = worker.outside.git().objects(operation.revision.as_ref()?, app)?;
    Some((operation, objects))
}

fn breach(worker: &Environment, deed: &str) {
    worker.outside.fate.breach(format!("worker {} {deed}", worker.id));
}

fn within_lease(worker: &Environment, object: &Value, limit: Duration) {
    let holder = (worker.id, owner(object).unwrap_or_default().to_owned());
    if worker.outside.ledger().expiries.get(&holder) < Some(&(worker.now() + limit)) {
        breach(worker, "gave a write longer than its lease had left");
    }
}

/// Checks that an apply belongs to a saved operation, matches its commit, and comes before its deadline.
pub(crate) fn may_apply(worker: &Environment, body: &Value, limit: Duration) {
    within_lease(worker, body, limit);
    let same = |wanted: &Value| name_of(wanted) == name_of(body) && value_of(wanted) == value_of(body);
    if !mandate(worker, body).is_some_and(|(operation, all)| worker.now() < operation.deadline && all.iter().any(same))
    {
        breach(worker, &format!("applied `{}` with no operation for it", name_of(body)));
    }
}

/// Checks that a delete has a `uid` precondition, and belongs to a pruning operation whose render lacks the object.
pub(crate) fn may_delete(worker: &Environment, name: &str, preconditions: &Value, limit: Duration) {
    let live = worker.outside.cluster().live.get(name).cloned();
    let spared = |live: &Value| {
        ["uid", "resourceVersion"]
            .iter()
            .any(|field| preconditions[field].is_string() && preconditions[field] != live["metadata"][field])
    };
    let Some(live) = live.filter(|live| !spared(live)) else {
        return;
    };
    within_lease(worker, &live, limit);
    if is_hook(&live) {
        let running = live["status"].is_null() && value_of(&live) != "never-start";
        if running && !worker.outside.ledger().terminated.contains(owner(&live).unwrap()) {
            breach(worker, &format!("killed the running hook `{name}`"));
        }
        return;
    }
    let lacks = |all: &[Value]| all.iter().all(|wanted| name_of(wanted) != name);
    let was_held = live["metadata"]["annotations"]["argocd.argoproj.io/sync-options"] == "Prune=confirm";
    let prunes =
        |operation: &Operation| operation.kind.prunes() || (was_held && operation.kind == OperationKind::Confirm);
    let justified = mandate(worker, &live).is_some_and(|(operation, all)| prunes(&operation) && lacks(&all));
    if !justified || name == "foreign" || preconditions["uid"].is_null() {
        breach(worker, &format!("deleted `{name}` on weak evidence"));
    }
}

/// Checks the statuses that the API returns, and remembers which operations it has shown as ended.
#[derive(Default)]
pub(crate) struct Reader {
    ended: BTreeSet<String>,
}

impl Reader {
    pub(crate) async fn check(&mut self, world: &World, app: &str) -> AppStatus {
        let status = world.status(app).await;
        let now = world.fate.now();
        world.fate.assert_no_breach();
        if let Some(operation) = &status.operation_state {
            if operation.phase == OperationPhase::Running {
                assert!(
                    now.since(operation.started_at) <= SYNC_TIMEOUT,
                    "`{app}` is running past its deadline"
                );
                assert!(
                    !self.ended.contains(&operation.id),
                    "an operation of `{app}` that had ended is running"
                );
            } else {
                self.ended.insert(operation.id.clone());
            }
        }
        match status.sync.status {
            SyncStatus::Synced => assert_truly_synced(world, app, &status),
            SyncStatus::Unknown => {
                // While Git is down the health is known, and only the condition has the cause.
                let cause = status
                    .condition(&ConditionType::ComparisonError)
                    .unwrap_or(&status.health.message);
                assert!(!cause.is_empty(), "`{app}` is Unknown, with no cause");
            }
            SyncStatus::OutOfSync => {}
        }
        removes_only_what_git_stated(world);
        let runs = world.outside.cluster().hook_runs.clone();
        assert_eq!(
            runs.len(),
            runs.iter().collect::<BTreeSet<_>>().len(),
            "a hook ran twice: {runs:?}"
        );
        Box::pin(assert_indexed_if_unsettled(world, app)).await;
        status
    }
}

/// A prune overlooks an unsettled app that is not in the index.
async fn assert_indexed_if_unsettled(world: &World, app: &str) {
    let name: AppName = app.parse().unwrap();
    let store = &world.store;
    let (definition, state) = (keys::apps().item(&name), keys::app_states().item(&name));
    let Some(definition) = store.get(&definition).await.unwrap() else {
        return;
    };
    let state = store.get(&state).await.unwrap();
    let is_settled = state
        .as_ref()
        .is_some_and(|state| state.value.is_settled_at(&definition.value));
    if is_settled || store.get(&keys::unsettled(&name)).await.unwrap().is_some() {
        return;
    }
    // The app may have settled between the reads.
    let latest = store.app_versions(&name).await.unwrap();
    assert!(
        latest.definition != Some(definition.version) || latest.state != state.map(|state| state.version),
        "`{app}` is unsettled, and is not in the index"
    );
}

fn removes_only_what_git_stated(world: &World) {
    let git = world.outside.git();
    let cluster = world.outside.cluster();
    // A hook's finalizer is Coracle's own.
    for (name, path) in cluster
        .removed_fields
        .iter()
        .filter(|(_, path)| *path != ["metadata", "finalizers"])
    {
        assert!(
            git.ever_stated(name, path),
            "`{name}` lost `{}`, which Git never stated",
            path.join(".")
        );
    }
}

/// Checks a Synced status: its revision was recently the branch's head and renders, and each of its objects has matched
/// Git at some time since `reconciledAt`.
fn assert_truly_synced(world: &World, app: &str, status: &AppStatus) {
    let revision = status.sync.revision.as_ref().unwrap();
    let since = status.reconciled_at.unwrap();
    let git = world.outside.git();
    let cluster = world.outside.cluster();
    for at in git.replaced_at.get(revision).into_iter().chain([&since]) {
        assert!(
            world.fate.now().since(*at) <= settings().drift_interval * 3 + SKEW,
            "`{app}` is Synced on old news"
        );
    }
    let objects = git
        .objects(revision, app)
        .unwrap_or_else(|| panic!("`{app}` is Synced at a commit that does not render"));
    for wanted in objects.iter().filter(|object| !is_hook(object)) {
        let healthy = status.health.status == HealthStatus::Healthy;
        assert!(
            !(healthy && value_of(wanted) == "never-start"),
            "`{app}` is Healthy with a workload that never starts"
        );
        let past = cluster.past.get(name_of(wanted)).map_or(&[][..], Vec::as_slice);
        let from = past.iter().rposition(|(at, _)| *at + SKEW < since).unwrap_or(0);
        let held = past[from..]
            .iter()
            .any(|(_, value)| value.as_deref() == Some(value_of(wanted)));
        assert!(
            held,
            "`{app}` is Synced at {revision} as of {since}, but `{}` was {past:?}",
            name_of(wanted)
        );
    }
}

/// Describes how the cluster differs from these apps' branches, including leftover objects. `None` if it matches.
pub(crate) fn divergence(world: &World, apps: &[(&str, &str)]) -> Option<String> {
    let git = world.outside.git();
    let cluster = world.outside.cluster();
    let objects = apps
        .iter()
        .flat_map(|(app, url)| git.objects(&git.head(url).unwrap(), app).unwrap());
    let objects: Vec<_> = objects.collect();
    let differs = |one: &&Value| {
        cluster
            .live
            .get(name_of(one))
            .is_some_and(|live| live["data"]["optional"] != one["data"]["optional"])
    };
    if let Some(wanted) = objects.iter().find(differs) {
        return Some(format!("`data.optional` of `{}` is not as Git has it", name_of(wanted)));
    }
    let wanted: BTreeSet<_> = objects
        .into_iter()
        .filter(|one| !is_hook(one))
        .map(|one| format!("{}={}", name_of(&one), value_of(&one)))
        .collect();
    // An object has no owner if one app leaves it to another, which then drops it from Git before syncing.
    let ceded = apps.iter().filter(|(app, _)| git.ever_had(app, "shared")).count() > 1;
    let stray = |one: &String| one.starts_with("foreign=") || (ceded && one.starts_with("shared="));
    let live: BTreeSet<_> = cluster.contents().into_iter().filter(|one| !stray(one)).collect();
    let held = cluster
        .live
        .values()
        .find(|live| !live["metadata"]["finalizers"][0].is_null());
    (live != wanted)
        .then(|| format!("{live:?} is not {wanted:?}"))
        .or(held.map(|held| format!("a finalizer is left on {held}")))
}

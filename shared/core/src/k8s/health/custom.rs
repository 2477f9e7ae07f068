//! The rules of [`super::projects`] that a table cannot express.

use coracle_protocol::{
    Health, HealthStatus,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown},
};
use serde_json::Value;

use super::conditions::{Condition, generation, is_stale, unobserved};
use crate::Json;

fn count(live: &Value, field: &str) -> i64 {
    live.number(field).unwrap_or(0)
}

pub(super) fn rollout(live: &Value) -> Option<Health> {
    let workload = live
        .annotation("rollout.argoproj.io/workload-generation")
        .and_then(|text| text.parse::<i64>().ok());
    let observed_workload = generation(live.at("/status/workloadObservedGeneration"));
    if is_stale(live)
        || (live.at("/spec/workloadRef").is_object() && workload.is_some() && workload != observed_workload)
    {
        return Some(unobserved());
    }
    let status = match live.text("/status/phase") {
        "Healthy" => Healthy,
        "Degraded" => Degraded,
        "Paused" => Suspended,
        "Progressing" => Progressing,
        _ => return rollout_without_phase(live),
    };
    Some(status.because(live.text("/status/message")))
}

/// Argo Rollouts has written a phase only since version 1.0.
fn rollout_without_phase(live: &Value) -> Option<Health> {
    let has_failed = |condition: &Condition<'_>| {
        condition.kind() == "InvalidSpec"
            || ["RolloutAborted", "ProgressDeadlineExceeded"].contains(&condition.reason())
    };
    if let Some(failure) = Condition::all(live).find(has_failed) {
        return Some(failure.means(Degraded));
    }
    if live.at("/spec/paused") == true || !live.list("/status/pauseConditions").is_empty() {
        return Some(Suspended.because("it is paused"));
    }
    let updated = count(live, "/status/updatedReplicas");
    let is_scaled =
        updated >= live.number("/spec/replicas").unwrap_or(1) && count(live, "/status/availableReplicas") >= updated;
    // A blue-green rollout keeps its old Pods for a while after it has ended.
    let has_old_pods = live.at("/spec/strategy/blueGreen").is_null() && count(live, "/status/replicas") > updated;
    let serving = [
        "/status/stableRS",
        "/status/canary/stableRS",
        "/status/blueGreen/activeSelector",
    ];
    let serving: Vec<_> = serving.into_iter().filter_map(|field| live.non_empty(field)).collect();
    let is_promoted = !serving.is_empty() && serving.iter().all(|hash| *hash == live.text("/status/currentPodHash"));
    (is_scaled && !has_old_pods && is_promoted).then(|| Healthy.into())
}

/// Older controllers append a condition of another type for each new state, and leave the earlier ones true.
pub(super) fn cluster_external_secret(live: &Value) -> Option<Health> {
    let latest = Condition::all(live).last()?;
    Some(latest.means(match latest.kind() {
        _ if !latest.holds() => Progressing,
        "Ready" => Healthy,
        _ => Degraded,
    }))
}

/// The first row that matches one of a list of Gateway API conditions decides for that list.
const GATEWAY_CONDITIONS: [(&str, &str, HealthStatus); 11] = [
    ("Accepted", "False", Degraded),
    ("ResolvedRefs", "False", Degraded),
    ("Accepted", "Unknown", Progressing),
    ("Programmed", "False", Progressing),
    ("Programmed", "Unknown", Progressing),
    ("Conflicted", "True", Degraded),
    ("PartiallyInvalid", "True", Degraded),
    ("Accepted", "True", Healthy),
    ("Programmed", "True", Healthy),
    // Early versions of the API had `Ready` instead of `Programmed`.
    ("Ready", "False", Progressing),
    ("Ready", "True", Healthy),
];

/// A Gateway has conditions for each listener too, a route for each parent, and a policy for each ancestor.
pub(super) fn gateway_api(live: &Value) -> Option<Health> {
    // A controller can leave behind the status for a parent that a route no longer names. Argo CD still counts a
    // failure in such a status for these kinds.
    let counts_stale_failures = ["Gateway", "GRPCRoute"].contains(&live.text("/kind"));
    let counts =
        |condition: &Condition<'_>| !condition.is_stale(live) || (counts_stale_failures && condition.is_false());
    let judge = |part: &Value| {
        GATEWAY_CONDITIONS.into_iter().find_map(|(kind, value, status)| {
            let mut conditions = part.list("/conditions").iter().map(Condition).filter(counts);
            let found = conditions.find(|condition| condition.kind() == kind && condition.status() == value)?;
            Some(found.means(status))
        })
    };
    let parts = ["/status/listeners", "/status/parents", "/status/ancestors"]
        .into_iter()
        .flat_map(|list| live.list(list));
    let verdicts = [live.at("/status")].into_iter().chain(parts).filter_map(judge);
    // The first verdict that is not Healthy decides.
    verdicts.min_by_key(|health| health.status == Healthy)
}

/// A Flux object stays Healthy while its controller checks an unchanged spec again.
pub(super) fn flux_ready(live: &Value) -> Option<Health> {
    let ready = Condition::holding(live, "Ready")?;
    Some(if is_stale(live) || ready.is_stale(live) {
        unobserved()
    } else {
        Healthy.into()
    })
}

pub(super) fn has_observed_generation(live: &Value) -> Option<Health> {
    live.number("/status/observedGeneration").map(|_| Healthy.into())
}

pub(super) fn istio_validation(live: &Value) -> Option<Health> {
    let mut messages = live.list("/status/validationMessages").iter();
    let error = messages.find(|message| message.text("/level").eq_ignore_ascii_case("error"))?;
    Some(Degraded.because(format!(
        "Istio's analysis reports {} {}",
        error.text("/type/code"),
        error.text("/type/name")
    )))
}

pub(super) fn unhealthy_machines(live: &Value) -> Option<Health> {
    let counts = live
        .number("/status/currentHealthy")
        .zip(live.number("/status/expectedMachines"));
    let Some((healthy, expected)) = counts else {
        return Some(Progressing.because("its controller has not yet counted the healthy machines"));
    };
    (healthy != expected).then(|| Degraded.because(format!("{healthy} of {expected} machines are healthy")))
}

/// Cluster API gives a false condition a severity. `Info` and `Warning` occur during a normal rollout.
pub(super) fn failed_cluster_api_condition(live: &Value) -> Option<Health> {
    let failed =
        Condition::all(live).find(|condition| condition.is_false() && condition.0.text("/severity") == "Error");
    failed.map(|condition| condition.means(Degraded))
}

/// A streaming job never ends, so it is Healthy once its executors are running.
pub(super) fn running_spark_application(live: &Value) -> Option<Health> {
    if live.text("/status/applicationState/state") != "RUNNING" {
        return None;
    }
    let running = live
        .entries("/status/executorState")
        .filter(|(_, state)| **state == "RUNNING")
        .count();
    let running = i64::try_from(running).ok()?;
    let (least, most) = wanted_executors(live);
    let is_in_range = running >= least.unwrap_or(0).max(1) && most.is_none_or(|most| running <= most);
    let status = if is_in_range { Healthy } else { Progressing };
    Some(status.because(format!("{running} of {} executors are running", least.unwrap_or(1))))
}

/// Returns the least and the most executors that a Spark application asks for.
fn wanted_executors(live: &Value) -> (Option<i64>, Option<i64>) {
    if live.at("/spec/dynamicAllocation/enabled") == true {
        let limit = |name| live.at("/spec/dynamicAllocation").number(name);
        return (limit("/minExecutors"), limit("/maxExecutors"));
    }
    for prefix in ["spark.streaming.dynamicAllocation", "spark.dynamicAllocation"] {
        let setting = |name: &str| live.text(&format!("/spec/sparkConf/{prefix}.{name}"));
        if setting("enabled") == "true" {
            return (
                setting("minExecutors").parse().ok(),
                setting("maxExecutors").parse().ok(),
            );
        }
    }
    let instances = live.number("/spec/executor/instances");
    (instances, instances)
}

/// The final states only report that the Pods were released, so the outcome is read from the state before them.
pub(super) fn apache_spark(live: &Value) -> Option<Health> {
    let mut history: Vec<_> = live.entries("/status/stateTransitionHistory").collect();
    history.sort_by_key(|(number, _)| number.parse::<u64>().ok());
    let mut states = history
        .into_iter()
        .map(|(_, state)| state)
        .chain([live.at("/status/currentState")])
        .rev();
    let is_release = |state: &Value| {
        ["ResourceReleased", "TerminatedWithoutReleaseResources"].contains(&state.text("/currentStateSummary"))
    };
    let state = states.find(|state| !is_release(state))?;
    let status = match state.text("/currentStateSummary") {
        "RunningHealthy" | "RunningWithPartialCapacity" | "Succeeded" => Healthy,
        "Failed" | "SchedulingFailure" | "DriverEvicted" | "RunningWithBelowThresholdExecutors" => Degraded,
        summary if summary.ends_with("TimedOut") => Degraded,
        _ => return None,
    };
    Some(status.because(state.text("/message")))
}

/// A session cluster has no job of its own.
pub(super) fn flink_session_cluster(live: &Value) -> Option<Health> {
    let is_ready = live.text("/status/jobManagerDeploymentStatus") == "READY";
    (is_ready && live.at("/spec/job").is_null()).then(|| Healthy.into())
}

/// A connector stays RUNNING when its tasks fail.
pub(super) fn failed_connector_task(live: &Value) -> Option<Health> {
    let task = live
        .list("/status/connectorStatus/tasks")
        .iter()
        .find(|task| task.text("/state") == "FAILED")?;
    Some(Degraded.because(format!("its task {} has failed", count(task, "/id"))))
}

/// A cluster is green as soon as its shards are placed, which can be before all its nodes have joined.
pub(super) fn elasticsearch_nodes(live: &Value) -> Option<Health> {
    let wanted = live
        .list("/spec/nodeSets")
        .iter()
        .map(|set| count(set, "/count"))
        .fold(0, i64::saturating_add);
    let available = live.number("/status/availableNodes");
    let status = match available {
        Some(available) if available == wanted => return None,
        Some(available) if available < wanted => Progressing,
        _ => Unknown,
    };
    let nodes = format!("{} of {wanted} nodes are available", available.unwrap_or(0));
    Some(match live.text("/status/phase") {
        "" | "Ready" => status.because(nodes),
        phase => status.because(format!("it is {phase}, and {nodes}")),
    })
}

//! Replacing a workload's Pods, as `kubectl rollout restart` does.

use std::time::Duration;

use coracle_protocol::{ObjectKey, Timestamp, inspect::RestartRequest};
use serde_json::{Value, json};

use crate::{Json, util::text::some_of};

const RESTARTED_AT: [&str; 5] = [
    "spec",
    "template",
    "metadata",
    "annotations",
    "kubectl.kubernetes.io/restartedAt",
];
const MAX_WORKLOADS: usize = 500;
/// A restart time further in the future than this came from a wrong clock.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

/// Returns the path of the field that restarts the workload when it changes.
fn field(key: &ObjectKey) -> Option<&'static [&'static str]> {
    match (&*key.group, &*key.kind) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet") => Some(&RESTARTED_AT),
        ("argoproj.io", "Rollout") => Some(&["spec", "restartAt"]),
        _ => None,
    }
}

pub fn applies_to(key: &ObjectKey) -> bool {
    field(key).is_some()
}

pub fn choose<'a>(
    keys: impl Iterator<Item = &'a ObjectKey>,
    request: &RestartRequest,
) -> Result<Vec<&'a ObjectKey>, String> {
    let chosen: Vec<_> = keys
        .filter(|key| applies_to(key) && request.objects.matches(key))
        .collect();
    match chosen.len() {
        0 => Err(
            "none of its Deployments, StatefulSets, DaemonSets or Rollouts matches; \
                  `coracle app actions list` lists them"
                .into(),
        ),
        count if count > 1 && !request.all => Err(format!(
            "several workloads match ({}); choose one with `--kind` and `--resource-name`, or pass `--all`",
            some_of(&chosen, ", ")
        )),
        1..=MAX_WORKLOADS => Ok(chosen),
        _ => Err(format!(
            "more than {MAX_WORKLOADS} workloads match; choose some with `--kind` or `--namespace`"
        )),
    }
}

/// Returns the merge patch for a restart that was requested at `at`. `None` if the workload has been restarted since
/// then, so a repeated step does not restart it twice.
pub fn patch(key: &ObjectKey, live: &Value, at: Timestamp, now: Timestamp) -> Result<Option<Value>, String> {
    let path = field(key).ok_or("its kind cannot be restarted")?;
    let last = path
        .iter()
        .try_fold(live, |value, name| value.get(name))
        .and_then(|at| Timestamp::parse(at.as_str()?));
    if last.is_some_and(|last| (at..=now.max(at) + CLOCK_SKEW).contains(&last)) {
        return Ok(None);
    }
    let is_in_git = live.list("/metadata/managedFields").iter().any(|entry| {
        let held = path
            .iter()
            .try_fold(entry.at("/fieldsV1"), |fields, name| fields.get(format!("f:{name}")));
        entry.text("/manager") == "coracle" && entry.text("/operation") == "Apply" && held.is_some()
    });
    if is_in_git {
        return Err(format!(
            "its manifest sets `{}`, so a sync would undo this; change it in Git",
            path.join(".")
        ));
    } else if key.kind == "Deployment" && live.at("/spec/paused") == true {
        return Err("its rollout is paused, so no Pod would be replaced; unset `spec.paused` first".into());
    } else if live.text("/spec/updateStrategy/type") == "OnDelete" {
        return Err("its update strategy is `OnDelete`, so no Pod would be replaced; delete its Pods instead".into());
    }
    let seen = json!({"uid": live.at("/metadata/uid"), "resourceVersion": live.at("/metadata/resourceVersion")});
    let mut patch = json!({"metadata": seen});
    patch.put(path, json!(at));
    Ok(Some(patch))
}

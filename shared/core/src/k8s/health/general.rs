//! The health of a kind that has no rules of its own, read from the conventions that most controllers follow.

use std::collections::BTreeSet;

use coracle_protocol::{
    Health, HealthStatus,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended},
};
use serde_json::Value;

use super::conditions::{Condition, is_stale, unobserved};
use crate::Json;

/// The conditions that summarise an object's health. They are good when true.
const SUMMARY_CONDITIONS: &str = "accepted applied available deployed established healthy installed programmed ready \
     reconciled succeeded success successful synced synchronized valid";
/// A condition whose type ends in one of these words is bad when true.
const BAD_ENDINGS: &str = "degraded denied error errored errors failed failing failure invalid rejected stalled terminal \
     unhealthy unsupported";
/// Words that mark a failure, rather than work in progress, in a phase or in the reason of a false condition.
const FAILURE_WORDS: &str = "aborted backoff broken crash crashed degraded denied err error errored exceeded expired \
     fail failed failure fatal forbidden invalid red rejected timeout unauthorized unavailable unhealthy unrecoverable";
const WORKING_PHASES: &str = "applying building configuring creating deleting deploying initializing inprogress installing \
     new notready pending processing progressing provisioning queued reconciling restarting scaling starting stopping \
     syncing terminating updating upgrading waiting yellow";
/// Phases that report a problem but contain none of the `FAILURE_WORDS`.
const BAD_PHASES: &str = "healthwarn noncompliant orphaned warning";
const PAUSED_PHASES: &str = "hibernated paused stopped suspended";
const GOOD_PHASES: &str = "accepted active applied available bound complete completed compliant created deployed \
     established green healthy installed ok online provisioned ready reconciled running succeeded success successful \
     synced valid";

/// A field of the status holds a phase if its name ends in one of these words, as `jobStatus` does.
const PHASE_NAMES: &str = "compliant health phase state status";
const NESTED_PHASE_FIELDS: [&str; 2] = ["/status/health/status", "/status/ceph/health"];
const ERROR_FIELDS: [&str; 5] = [
    "/status/errMsg",
    "/status/error",
    "/status/error/message",
    "/status/errorMessage",
    "/status/failureMessage",
];

fn is_one_of(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

/// Splits `CreateFailed`, `CREATE_FAILED` or `create failed` into words.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut part in text.split(|character: char| !character.is_ascii_alphanumeric()) {
        let starts_a_word = |pair: &[u8]| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']);
        while let Some((word, rest)) = part
            .as_bytes()
            .windows(2)
            .position(starts_a_word)
            .and_then(|before| part.split_at_checked(before + 1))
        {
            words.push(word);
            part = rest;
        }
        words.extend((!part.is_empty()).then_some(part));
    }
    words
}

/// `NoError` and `NotDegraded` mean the opposite of their last word.
fn is_negated(words: &[&str]) -> bool {
    words.iter().any(|word| is_one_of("no not without", word))
}

/// Only a negation that comes first cancels a failure word, so `ERROR, no such key` is a failure.
fn has_a_failure_word(text: &str) -> bool {
    let mut before_negation = words(text).into_iter().take_while(|word| !is_negated(&[*word]));
    text.contains("BackOff") || before_negation.any(|word| is_one_of(FAILURE_WORDS, word))
}

fn names_a_failure(text: &str) -> bool {
    let is_failure = |pair: &[&str]| is_one_of("limitreached notallowed notfound", &pair.concat());
    words(text).windows(2).any(is_failure) || has_a_failure_word(text)
}

/// Whether a component's condition, such as `PodsHealthy`, reports a failure. A missing component does not count,
/// because it may be optional.
fn is_failed_part(condition: Condition<'_>) -> bool {
    let words = words(condition.kind());
    let is_good = |word: &str| is_one_of(SUMMARY_CONDITIONS, word) || is_one_of("complete completed running", word);
    let is_past = words.iter().any(|word| is_one_of("last previous", word));
    let is_good_when_true = words.last().is_some_and(|word| is_good(word)) && !is_negated(&words);
    is_good_when_true && !is_past && condition.is_false() && has_a_failure_word(condition.reason())
}

fn is_bad_when_true(kind: &str) -> bool {
    let words = words(kind);
    let starts_badly = words
        .first()
        .is_some_and(|word| is_one_of("error failed invalid", word));
    (starts_badly || words.last().is_some_and(|word| is_one_of(BAD_ENDINGS, word))) && !is_negated(&words)
}

/// Returns the worst health that any part of the status reports, or `None` if no part is recognised.
pub(super) fn assess(live: &Value) -> Option<Health> {
    if is_stale(live) {
        return Some(unobserved());
    }
    let found = conditions(live)
        .into_iter()
        .chain(attachments(live))
        .chain(phases(live))
        .chain(other_fields(live));
    found.rev().max_by_key(|health| health.status)
}

fn conditions(live: &Value) -> Vec<Health> {
    let is_summary = |condition: &Condition<'_>| is_one_of(SUMMARY_CONDITIONS, condition.kind());
    let is_up = Condition::all(live).any(|condition| is_summary(&condition) && condition.holds());
    let judge = |condition: Condition<'_>| {
        let kind = condition.kind();
        let words = words(kind);
        // Component conditions, such as `DatabaseReady`, count only if no summary condition is true.
        let is_part = !is_up && words.last().is_some_and(|word| is_one_of(SUMMARY_CONDITIONS, word));
        let is_good_when_true = is_summary(&condition) || (is_part && !is_negated(&words));
        let status = match kind {
            _ if condition.is_stale(live) => return is_summary(&condition).then(unobserved),
            _ if is_good_when_true && condition.holds() => Healthy,
            "Valid" | "Succeeded" if condition.is_false() => Degraded,
            _ if is_good_when_true && condition.is_false() && names_a_failure(condition.reason()) => Degraded,
            _ if is_failed_part(condition) => Degraded,
            _ if is_good_when_true => Progressing,
            // A component that is not healthy is trouble even if the summary is good.
            _ if kind.ends_with("Healthy") && condition.is_false() && !is_negated(&words) => Progressing,
            "Progressing" if condition.reason() == "ProgressDeadlineExceeded" => Degraded,
            _ if !condition.holds() => return None,
            _ if is_bad_when_true(kind) => Degraded,
            // Some operators mark a job complete even if it failed.
            "Complete" | "NotReady" if names_a_failure(condition.reason()) => Degraded,
            "NotReady" | "Reconciling" => Progressing,
            // A Deployment's `Progressing` stays true after its rollout, and many operators copy that.
            "Progressing" | "Pending" if !is_up => Progressing,
            "Paused" | "Suspended" => Suspended,
            _ => return None,
        };
        Some(if status == Healthy {
            Healthy.into()
        } else {
            condition.means(status)
        })
    };
    // If a condition type repeats, the list is a history and only its last entry is current.
    let kinds: BTreeSet<_> = Condition::all(live).map(Condition::kind).collect();
    let count = Condition::all(live).count();
    Condition::all(live)
        .skip(if kinds.len() < count { count - 1 } else { 0 })
        .filter_map(judge)
        .collect()
}

/// A policy or a route has conditions for each gateway or router that it is attached to.
fn attachments(live: &Value) -> Vec<Health> {
    let parts = ["/status/ancestors", "/status/ingress", "/status/parents"]
        .into_iter()
        .flat_map(|at| live.list(at));
    let judge = |condition: Condition<'_>| match condition.status() {
        "True" => Health::from(Healthy),
        "False" if condition.reason() != "Pending" => condition.means(Degraded),
        _ => condition.means(Progressing),
    };
    let all = parts.flat_map(|part| part.list("/conditions")).map(Condition);
    let current = all.filter(|condition| !condition.is_stale(live));
    current
        .filter(|condition| is_one_of("accepted admitted", condition.kind()))
        .map(judge)
        .collect()
}

fn status_of_phase(phase: &str) -> Option<HealthStatus> {
    let words = words(phase);
    let is_work = |word: Option<&&str>| word.is_some_and(|word| is_one_of(WORKING_PHASES, word));
    let names_work = is_work(words.first()) || (is_work(words.last()) && !is_negated(&words));
    match phase.replace([' ', '_', '-'], "").as_str() {
        word if is_one_of(BAD_PHASES, word) => Some(Degraded),
        word if is_one_of(WORKING_PHASES, word) => Some(Progressing),
        word if is_one_of(PAUSED_PHASES, word) => Some(Suspended),
        word if is_one_of(GOOD_PHASES, word) => Some(Healthy),
        _ if names_a_failure(phase) => Some(Degraded),
        _ => names_work.then_some(Progressing),
    }
}

fn phases(live: &Value) -> Vec<Health> {
    let message = live.non_empty("/status/message").or(live.non_empty("/status/reason"));
    let judge = |phase: &str| {
        Some(match (status_of_phase(phase)?, message) {
            (Healthy, _) => Healthy.into(),
            (status, Some(message)) => status.because(format!("it is {phase}: {message}")),
            (status, None) => status.because(format!("it is {phase}")),
        })
    };
    let is_phase = |name: &str| {
        let words = words(name);
        let is_past = words.iter().any(|word| is_one_of("desired last previous", word));
        words.last().is_some_and(|word| is_one_of(PHASE_NAMES, word)) && !is_past
    };
    let own = live
        .entries("/status")
        .filter(|(name, _)| is_phase(name))
        .map(|(_, phase)| phase.text(""));
    // Gloo keeps one state for each of its installations.
    let reported = live
        .entries("/status/statuses")
        .map(|(_, status)| status.text("/state"));
    own.chain(reported)
        .chain(NESTED_PHASE_FIELDS.map(|field| live.text(field)))
        .filter_map(judge)
        .collect()
}

fn other_fields(live: &Value) -> Vec<Health> {
    let errors = ERROR_FIELDS.into_iter().filter_map(|field| live.non_empty(field));
    // A volume snapshot keeps its last error after it has become ready.
    let errors = errors.filter(|_| live.at("/status/readyToUse") != true);
    let ready = ["/status/ready", "/status/readyToUse"]
        .into_iter()
        .find_map(|field| live.at(field).as_bool());
    let ready = ready.map(|ready| {
        if ready {
            Healthy.into()
        } else {
            Progressing.because("it is not ready")
        }
    });
    let counts = live
        .number("/status/readyReplicas")
        .zip(live.number("/status/replicas"));
    // The OpenTelemetry operator writes its counts as `1/2`.
    let fraction = live.text("/status/scale/statusReplicas").split_once('/');
    let counts = counts.or(fraction.and_then(|(ready, all)| ready.parse::<i64>().ok().zip(all.parse::<i64>().ok())));
    let short = counts.filter(|(ready, all)| ready < all);
    let short = short.map(|(ready, all)| Progressing.because(format!("{ready} of {all} replicas are ready")));
    let failed = (live.at("/status/pass") == false).then(|| Degraded.because("it did not pass"));
    errors
        .map(|error| Degraded.because(error))
        .chain(failed)
        .chain(ready)
        .chain(short)
        .collect()
}

//! Turns the findings of `coracle doctor` into checks, with a remedy for each failure.

use std::{collections::BTreeSet, fmt::Display, time::Duration};

use coracle_protocol::{
    Fault, Settings, Timestamp,
    inspect::{
        Check,
        CheckStatus::{Failed, Passed, Skipped, Warning},
        Topic,
    },
};

use crate::{
    fleet::SelfCheck,
    util::{schedule::self_check_interval, text::some_of},
};

/// On AWS the sweep runs once a minute, and one may be missed.
const SWEEP_GRACE: Duration = Duration::from_secs(150);
/// The RBAC verbs that a sync may need.
pub const VERBS: [&str; 5] = ["get", "list", "create", "patch", "delete"];
/// The verbs and core-group resources that the resource tree and logs need.
pub const TO_INSPECT: [(&str, &str); 3] = [("list", "pods"), ("list", "events"), ("get", "pods/log")];

/// A permission to check in a cluster. An empty namespace means all namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission<'a> {
    pub namespace: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub verb: &'a str,
}

impl Display for Permission<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            namespace,
            group,
            resource,
            verb,
        } = self;
        write!(f, "{verb} {}", format!("{resource}.{group}").trim_end_matches('.'))?;
        if namespace.is_empty() {
            Ok(())
        } else {
            write!(f, " in {namespace}")
        }
    }
}

fn ago(at: Timestamp, now: Timestamp) -> String {
    match now.since(at).as_secs() {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

pub fn broken_table(cause: impl Display) -> Check {
    Topic::Table.is(Failed, cause).remedy(
        "check that the stack's table (its output `TableName`) exists and that the functions' roles may use it; \
         under `serve`, check the data directory and its disk",
    )
}

/// Checks that the sweep is running. The sweep writes nothing, to keep idling free, so this uses the age of the
/// self-check, which only the sweep repeats.
pub fn sweep(last: Option<&SelfCheck>, settings: &Settings, now: Timestamp) -> Check {
    let remedy = "check that the sweep's EventBridge rule and the scheduled queue's trigger are enabled, and read the \
                  `sweep` function's log; a new stack needs a minute";
    let Some(SelfCheck { checked_at, .. }) = last else {
        return Topic::Sweep.is(Failed, "no scheduled work has ever run").remedy(remedy);
    };
    let message = format!("the scheduled self-check last ran {}", ago(*checked_at, now));
    if now.since(*checked_at) > self_check_interval(settings) + SWEEP_GRACE {
        Topic::Sweep
            .is(Failed, format!("scheduled work has stopped: {message}"))
            .remedy(remedy)
    } else {
        Topic::Sweep.is(Passed, message)
    }
}

pub fn dead_letters(count: Result<Option<u64>, Fault>) -> Check {
    match count {
        Ok(None) => Topic::DeadLetters.is(Passed, "`serve` has no such queue; failed work is retried"),
        Ok(Some(0)) => Topic::DeadLetters.is(Passed, "none"),
        Ok(Some(count)) => Topic::DeadLetters.is(Failed, format!("{count} in the queue, each after five failures")).remedy(
            "search the `reconcile` function's log for ERROR, fix the cause, and purge the queue (the stack's output \
             `DeadLetterQueueUrl`); no work is lost with them",
        ),
        Err(fault) => Topic::DeadLetters
            .is(Failed, fault)
            .remedy("check that the queue exists, and that the `api` function may read its attributes"),
    }
}

pub fn secrets(sealing: Option<&Fault>, webhook: Option<&Fault>) -> [Check; 2] {
    let check = |name, fault: Option<&Fault>, remedy: &str| {
        let passed = || Topic::Secret.is(Passed, "it can be read");
        fault
            .map_or_else(passed, |fault| Topic::Secret.is(Failed, fault).remedy(remedy))
            .of(name)
    };
    let restore = "restore the same secret that the table was sealed with (the stack's output `SealingSecretArn`), \
                   and let `reconcile` read it";
    let replace = "give the secret (the stack's output `WebhookSecretArn`) a value that `webhook` and `reconcile` \
                   may read, and set the same value on your Git host";
    [
        check("sealing key", sealing, restore),
        check("webhook secret", webhook, replace),
    ]
}

/// `None` unless the sealing key has been rotated.
pub fn rotation(last: Option<&SelfCheck>) -> Option<Check> {
    let check = match last?.resealing? {
        0 => Topic::Secret.is(Passed, "every record is sealed with the current key"),
        _ => Topic::Secret
            .is(Warning, "some records still need the previous key")
            .remedy("keep the previous key, and do not rotate again, until this check passes"),
    };
    Some(check.of("sealing key rotation"))
}

/// `lacks_key` means that the credential is sealed and the sealing key cannot be read. The check is then skipped,
/// because its failure says nothing about the repository or the cluster.
fn unreachable(topic: Topic, fault: &Fault, lacks_key: bool, remedy: &str) -> Check {
    if lacks_key {
        topic.is(Skipped, "its credential cannot be opened without the sealing key")
    } else {
        topic.is(Failed, fault).remedy(remedy)
    }
}

pub fn repository(fault: Option<&Fault>, lacks_key: bool) -> Check {
    let remedy = match fault {
        Some(Fault { transient: true, .. }) => "check that its host is up, and that Coracle's network reaches it",
        _ => "check its URL and the revisions that apps name; give it a credential with `coracle repo add`",
    };
    fault.map_or_else(
        || Topic::Repository.is(Passed, "it answers"),
        |fault| unreachable(Topic::Repository, fault, lacks_key, remedy),
    )
}

pub fn webhook(last: Option<Timestamp>, followed: bool, settings: &Settings, now: Timestamp) -> Check {
    match last {
        Some(at) if followed => Topic::Webhook.is(Passed, format!("the last arrived {}", ago(at, now))),
        Some(at) => Topic::Webhook
            .is(
                Warning,
                format!("one arrived {}, and no app follows this repository", ago(at, now)),
            )
            .remedy("if apps know its host by another name, list that in `HostAliases` (CORACLE_HOST_ALIASES)"),
        None => {
            let wait = settings.drift_interval.as_secs();
            Topic::Webhook
                .is(
                    Warning,
                    format!("none has arrived in 30 days, so a push waits up to {wait}s"),
                )
                .remedy("add one with `coracle repo add URL --webhook`, or read its deliveries on your Git host")
        }
    }
}

pub fn no_clusters() -> Check {
    Topic::Cluster
        .is(Warning, "the stack has no default cluster, and no other is registered")
        .remedy("register one with `coracle cluster add`, or set the stack's parameter `ClusterName`")
}

/// `version` is the Kubernetes API server's version.
pub fn cluster(version: Result<&str, &Fault>, lacks_key: bool) -> Check {
    let remedy =
        "check its address, its credential and the network's path to it; `coracle cluster get` shows the first two";
    match version {
        Ok(version) => Topic::Cluster.is(Passed, format!("signed in to Kubernetes {version}")),
        Err(fault) => unreachable(Topic::Cluster, fault, lacks_key, remedy),
    }
}

/// Only `asked` of the `needed` permissions were checked.
pub fn permissions(denied: &BTreeSet<Permission<'_>>, asked: usize, needed: usize) -> Check {
    let remedy = "grant that to Coracle's identity, by RBAC or by its EKS access entry";
    let (optional, vital): (Vec<_>, Vec<_>) = denied.iter().partition(|permission| {
        permission.group.is_empty() && TO_INSPECT.contains(&(permission.verb, permission.resource))
    });
    if !vital.is_empty() {
        Topic::Rights
            .is(Failed, format!("Coracle may not {}", some_of(vital, ", ")))
            .remedy(remedy)
    } else if !optional.is_empty() {
        let message = format!(
            "the tree and logs are incomplete, as Coracle may not {}",
            some_of(optional, ", ")
        );
        Topic::Rights.is(Warning, message).remedy(remedy)
    } else if needed == 0 {
        Topic::Rights.is(
            Skipped,
            "Coracle is not a cluster administrator, and no app has objects there to check",
        )
    } else if asked < needed {
        Topic::Rights.is(
            Skipped,
            format!("only {asked} of the {needed} permissions that apps need were checked; Coracle has those"),
        )
    } else {
        Topic::Rights.is(Passed, "Coracle may manage every kind that apps have there")
    }
}

pub fn renderer(name: &str, version: Result<String, Fault>) -> Check {
    let remedy = format!(
        "under `serve`, install `{name}` or set CORACLE_{} to its path; on AWS, deploy again to restore the layer",
        name.to_uppercase()
    );
    match version {
        Ok(version) => Topic::Renderer.is(Passed, version),
        // Only apps with encrypted files need sops, and only those that ask for Helm 3 need helm3.
        Err(fault) => Topic::Renderer
            .is(
                if matches!(name, "sops" | "helm3") {
                    Warning
                } else {
                    Failed
                },
                fault,
            )
            .remedy(remedy),
    }
    .of(name)
}

/// Sorts the checks. If a failure `stopped` the run, each topic that was not reached is reported as skipped.
pub fn conclude(mut checks: Vec<Check>, stopped: Option<&str>) -> Vec<Check> {
    use Topic::{
        Api, Cluster, Credentials, DeadLetters, Renderer, Repository, Rights, Secret, Sweep, Table, Webhook, Worker,
    };
    if let Some(cause) = stopped {
        let no_worker = checks.iter().any(|one| one.check == Worker && one.status == Failed);
        // The sweep is only observed through a worker, so its failure means nothing if the worker has failed.
        checks.retain(|one| !(no_worker && one.check == Sweep && one.status == Failed));
        for topic in [
            Credentials,
            Api,
            Table,
            Worker,
            Secret,
            Sweep,
            DeadLetters,
            Repository,
            Webhook,
            Cluster,
            Rights,
            Renderer,
        ] {
            if checks.iter().all(|one| one.check != topic) {
                checks.push(topic.is(Skipped, cause));
            }
        }
    }
    checks.sort_by(|one, other| (&one.check, &one.subject).cmp(&(&other.check, &other.subject)));
    checks
}

//! Builds the resource tree: from an app's objects, through owner references, down to Pods.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use coracle_protocol::{
    AppName, Health, HealthStatus, ObjectKey, Timestamp,
    api::{PodProblem, TreeNode, TreeReply},
    shorten, split_api_version,
};
use serde_json::Value;

use super::logs;
use crate::{
    Json,
    diff::Resource,
    k8s::{
        health,
        kind::is_definition,
        object::{Secrecy, is_built_in, tracking},
    },
    sync::Entry,
    util::reply::{MAX_ANSWER, weight},
};

/// A group and a kind.
pub type Kind = (&'static str, &'static str);

const POD: Kind = ("", "Pod");
const JOB: Kind = ("batch", "Job");
const REPLICA_SET: Kind = ("apps", "ReplicaSet");
/// Each kind that leads to Pods, followed by the kinds in its ownership chain.
const OWNER_CHAINS: [&[Kind]; 8] = [
    &[POD],
    &[JOB, POD],
    &[REPLICA_SET, POD],
    &[("apps", "Deployment"), REPLICA_SET, POD],
    &[("apps", "StatefulSet"), POD],
    &[("apps", "DaemonSet"), POD],
    &[("batch", "CronJob"), JOB, POD],
    &[("", "ReplicationController"), POD],
];
/// The bytes available for nodes. The rest of a reply is reserved for warnings and notices.
const ROOM: usize = MAX_ANSWER / 4 * 3;
const MAX_WARNINGS: usize = 200;

/// One of the app's objects, or a hook of its last operation.
#[derive(Clone, Debug)]
pub struct Root {
    pub key: ObjectKey,
    pub health: Option<Health>,
    /// The object's UID and resource version, if the last comparison found that the app owns it.
    pub seen: Option<(String, String)>,
    pub hook: bool,
}

/// The parts of a live object that the tree needs.
#[derive(Clone, Debug)]
pub struct LiveObject {
    pub key: ObjectKey,
    pub uid: String,
    version: String,
    owners: Vec<String>,
    app: Option<AppName>,
    health: Option<Health>,
    pod_problem: Option<PodProblem>,
    created: String,
    /// A Pod's containers, with the most relevant log first.
    pub containers: Vec<String>,
}

#[derive(Debug, Default)]
pub struct LiveObjectList {
    pub objects: BTreeMap<ObjectKey, LiveObject>,
    /// The kinds and namespaces that were listed completely, as keys with no name.
    pub whole: BTreeSet<ObjectKey>,
}

pub fn is_troubled(health: Option<&Health>) -> bool {
    health.is_some_and(|health| health.status != HealthStatus::Healthy)
}

/// Whether [`lists`] covers the object itself.
pub fn is_listed(key: &ObjectKey) -> bool {
    line(key).is_some()
}

fn line(key: &ObjectKey) -> Option<&'static [Kind]> {
    OWNER_CHAINS
        .into_iter()
        .find(|line| line.first().is_some_and(|(group, kind)| key.is(group, kind)))
}

/// Returns the kinds and namespaces to list, as keys with no name. Namespaces with a hook or an unhealthy object come
/// first, in case time runs out.
pub fn lists(roots: &[Root], destination: &str) -> Vec<ObjectKey> {
    let mut namespaces = BTreeMap::<&str, (bool, BTreeSet<Kind>)>::new();
    for Root { key, health, hook, .. } in roots {
        let namespace = if key.namespace.is_empty() {
            destination
        } else {
            &key.namespace
        };
        // A custom resource's operator may create any of these kinds.
        let by_operator = !is_built_in(key) && !is_definition(key);
        let kinds = match line(key) {
            Some(kinds) => kinds.to_vec(),
            None if by_operator => OWNER_CHAINS.concat(),
            None => Vec::new(),
        };
        let (urgent, all) = namespaces.entry(namespace).or_default();
        *urgent |= *hook || is_troubled(health.as_ref());
        all.extend(kinds);
    }
    let mut namespaces: Vec<_> = namespaces.into_iter().filter(|(name, _)| !name.is_empty()).collect();
    namespaces.sort_by_key(|(_, (urgent, _))| !urgent);
    let keys = namespaces.into_iter().flat_map(|(namespace, (_, kinds))| {
        kinds
            .into_iter()
            .map(move |(group, kind)| ObjectKey::new(group, kind, namespace, ""))
    });
    keys.collect()
}

impl Root {
    pub fn of(resource: &Resource, entry: Option<&Entry>, app: &AppName) -> Option<Self> {
        let status = resource.status()?;
        let own = resource
            .present()
            .filter(|live| entry.is_some_and(|entry| entry.covers(&resource.key, live, app)));
        let seen = own.map(|live| (live.uid.clone(), live.resource_version.clone()));
        Some(Self {
            key: status.key,
            health: status.health,
            seen,
            hook: false,
        })
    }

    /// Whether the live object belongs to the app, rather than only having the same name.
    pub fn owns(&self, live: &LiveObject, app: &AppName) -> bool {
        match &live.app {
            Some(own) => own == app,
            None => self.seen.as_ref().is_some_and(|(uid, _)| *uid == live.uid),
        }
    }

    /// Returns the UID that the root's children refer to, and the root's health. `None` for a hook that does not exist.
    fn uid_and_health<'a>(
        &'a self,
        found: &'a LiveObjectList,
        app: &AppName,
    ) -> Option<(Option<&'a str>, Option<Health>)> {
        let list = ObjectKey {
            name: String::new(),
            ..self.key.clone()
        };
        match found.objects.get(&self.key) {
            Some(live) if self.owns(live, app) => {
                // Keep the last comparison's health while the object is unchanged, because a health script may have
                // computed it.
                let unchanged = self.seen.as_ref().is_some_and(|(_, version)| *version == live.version);
                Some((
                    Some(&live.uid),
                    if unchanged {
                        self.health.clone()
                    } else {
                        live.health.clone()
                    },
                ))
            }
            _ if self.hook => None,
            Some(_) => Some((None, self.health.clone())),
            None if self.seen.is_some() && found.whole.contains(&list) => {
                Some((None, Some(HealthStatus::Missing.into())))
            }
            None => Some((self.seen.as_ref().map(|(uid, _)| &**uid), self.health.clone())),
        }
    }
}

/// Removes termination messages. They can hold the end of a container's log, which a viewer may not read.
fn without_termination_messages(live: &Value) -> Value {
    let mut live = live.clone();
    for list in ["/status/initContainerStatuses", "/status/containerStatuses"] {
        for container in live.list_mut(list) {
            container.cut("/state/terminated", "message");
            container.cut("/lastState/terminated", "message");
        }
    }
    live
}

/// Removes the command output that probe and lifecycle hook events quote.
fn without_output<'a>(reason: &str, message: &'a str) -> &'a str {
    let quotes = ["Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"].contains(&reason);
    let is_status_code = |rest: &str| {
        rest.trim()
            .strip_prefix("HTTP probe failed with statuscode: ")
            .is_some_and(|code| code.len() == 3)
    };
    message
        .split_once([':', '('])
        .filter(|(_, rest)| quotes && !is_status_code(rest))
        .map_or(message, |(lead, _)| lead)
        .trim()
}

impl LiveObject {
    pub fn of(live: &Value, secrecy: Secrecy) -> Self {
        let text = |pointer| live.text(pointer).to_owned();
        let (group, _) = split_api_version(live.text("/apiVersion"));
        let key = ObjectKey::new(
            group,
            live.text("/kind"),
            &text("/metadata/namespace"),
            &text("/metadata/name"),
        );
        let scrub = |health: Health| match &*health.message {
            "" => health,
            message => health.status.because(secrecy.scrub(message, [live])),
        };
        Self {
            uid: text("/metadata/uid"),
            version: text("/metadata/resourceVersion"),
            owners: live
                .list("/metadata/ownerReferences")
                .iter()
                .map(|owner| owner.text("/uid").to_owned())
                .collect(),
            app: tracking::owner(live, &key),
            health: health::assess(&without_termination_messages(live)).map(scrub),
            pod_problem: health::pod_problem(live),
            created: text("/metadata/creationTimestamp"),
            containers: logs::containers(live),
            key,
        }
    }
}

/// Returns the nodes in depth-first order. Among siblings, the least healthy and then the newest come first.
pub fn build(app: &AppName, roots: &[Root], found: &LiveObjectList) -> Vec<TreeNode> {
    let mut children = BTreeMap::<&str, Vec<&LiveObject>>::new();
    let mut sorted: Vec<_> = found.objects.values().collect();
    sorted.sort_by_key(|one| {
        (
            one.health.as_ref().map(|health| health.status),
            &one.created,
            Reverse(&one.key),
        )
    });
    for one in sorted {
        for owner in &one.owners {
            children.entry(owner).or_default().push(one);
        }
    }
    let mut nodes = Vec::new();
    let mut placed = roots.iter().map(|root| &root.key).collect::<BTreeSet<_>>();
    for root in roots {
        let Some((uid, health)) = root.uid_and_health(found, app) else {
            continue;
        };
        let node = |key: &ObjectKey, parent, health, pod_problem| TreeNode {
            key: key.clone(),
            parent,
            health,
            warning: String::new(),
            pod_problem,
        };
        let live = found.objects.get(&root.key).filter(|live| root.owns(live, app));
        let pod_problem = live.and_then(|live| live.pod_problem.clone());
        let mut ahead = vec![(uid, node(&root.key, None, health, pod_problem))];
        while let Some((uid, parent)) = ahead.pop() {
            let own = uid.and_then(|uid| children.get(uid)).into_iter().flatten();
            // Kubernetes does not allow an owner in another namespace.
            let near =
                |child: &&&LiveObject| parent.key.namespace.is_empty() || child.key.namespace == parent.key.namespace;
            for child in own.filter(near).filter(|child| placed.insert(&child.key)) {
                ahead.push((
                    Some(&child.uid),
                    node(
                        &child.key,
                        Some(parent.key.clone()),
                        child.health.clone(),
                        child.pod_problem.clone(),
                    ),
                ));
            }
            nodes.push(parent);
        }
    }
    nodes
}

/// Returns the nodes that match `top`, and their descendants.
pub fn beneath(nodes: &[TreeNode], top: impl Fn(&TreeNode) -> bool) -> Vec<&TreeNode> {
    let mut within = BTreeSet::new();
    let mut found = Vec::new();
    for node in nodes {
        if top(node) || node.parent.as_ref().is_some_and(|parent| within.contains(parent)) {
            within.insert(&node.key);
            found.push(node);
        }
    }
    found
}

/// The latest warning event of each object.
#[derive(Debug, Default)]
pub struct Warnings(BTreeMap<ObjectKey, (Option<Timestamp>, String)>);

impl Warnings {
    /// Records a warning event, unless it is about an earlier object with the same name.
    pub fn note(&mut self, event: &Value, found: &LiveObjectList, secrecy: Secrecy) {
        let about = event.at("/involvedObject");
        let (group, _) = split_api_version(about.text("/apiVersion"));
        let key = ObjectKey::new(
            group,
            about.text("/kind"),
            about.text("/namespace"),
            about.text("/name"),
        );
        if found
            .objects
            .get(&key)
            .is_some_and(|live| !["", &live.uid].contains(&about.text("/uid")))
        {
            return;
        }
        let times = [
            "/series/lastObservedTime",
            "/lastTimestamp",
            "/eventTime",
            "/metadata/creationTimestamp",
        ];
        let at = times
            .into_iter()
            .find_map(|pointer| Timestamp::parse(event.text(pointer)));
        let reason = event.text("/reason");
        // An event can quote any of the app's objects, whose values are not available here to mask, so a masked app
        // shows only the reason.
        let words = match secrecy {
            Secrecy::All => reason.to_owned(),
            Secrecy::Secrets => format!("{reason}: {}", without_output(reason, event.text("/message"))),
        };
        if self.0.get(&key).is_none_or(|(known, _)| *known <= at) {
            self.0.insert(key, (at, shorten(&words)));
        }
    }
}

/// Trims the tree to fit one reply. Unhealthy nodes and their ancestors are kept first.
pub fn reply(mut nodes: Vec<TreeNode>, mut warnings: Warnings, mut notices: Vec<String>) -> TreeReply {
    let mut notable = BTreeSet::new();
    for node in nodes.iter().rev() {
        if is_troubled(node.health.as_ref()) || notable.contains(&node.key) {
            notable.extend(node.parent.iter().chain([&node.key]).cloned());
        }
    }
    let mut kept = BTreeSet::new();
    let mut room = ROOM;
    let all = nodes.len();
    for first in [true, false] {
        for node in nodes.iter().filter(|node| notable.contains(&node.key) == first) {
            let attached = node.parent.as_ref().is_none_or(|parent| kept.contains(parent));
            if let Some(left) = room.checked_sub(weight(node)).filter(|_| attached) {
                room = left;
                kept.insert(node.key.clone());
            }
        }
    }
    nodes.retain(|node| kept.contains(&node.key));
    let troubled = nodes.iter_mut().filter(|node| is_troubled(node.health.as_ref()));
    for (node, (_, warning)) in troubled
        .filter_map(|node| warnings.0.remove(&node.key).map(|one| (node, one)))
        .take(MAX_WARNINGS)
    {
        node.warning = warning;
    }
    notices.extend(
        (nodes.len() < all).then(|| format!("too long to send whole: {} objects are not listed", all - nodes.len())),
    );
    TreeReply {
        nodes,
        orphaned: None,
        notices,
    }
}

#[cfg(test)]
mod discretion {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_that_a_container_printed_is_shown() {
        let ended =
            json!({"name": "main", "state": {"terminated": {"exitCode": 1, "reason": "Error", "message": "CANARY"}}});
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Failed", "containerStatuses": [ended]}});
        assert_eq!(
            LiveObject::of(&pod, Secrecy::Secrets).health.unwrap().message,
            "container `main`: Error: exit code 1"
        );
        assert_eq!(
            without_output("Unhealthy", "Liveness probe failed: CANARY"),
            "Liveness probe failed"
        );
        let refused = "Readiness probe failed: HTTP probe failed with statuscode: 503";
        assert_eq!(without_output("Unhealthy", refused), refused);
    }
}

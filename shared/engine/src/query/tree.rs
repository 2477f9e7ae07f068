//! Reads the resource tree below an app's objects. It lists each kind once per namespace, however many objects there
//! are.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use coracle_core::{
    inspect::{
        tree,
        tree::{LiveObject, LiveObjectList, Warnings},
    },
    k8s::discovery,
};
use coracle_protocol::{Fault, ObjectKey, api::TreeReply};
use futures_util::{FutureExt as _, StreamExt as _, stream};
use serde_json::Value;

use super::view::View;
use crate::{connect::ControlConfig, fleet::orphans};

/// This is low because a page of Pods is large, and other requests to the cluster must not wait.
const AT_ONCE: usize = 4;
const MAX_PAGES: usize = 200;
const MAX_EVENT_PAGES: usize = 20;
const MAX_HOOK_READS: usize = 20;
const MAX_NOTICES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(20);

impl View<'_> {
    pub(super) async fn tree(mut self) -> TreeReply {
        let found = Box::pin(self.list()).await;
        let nodes = tree::build(self.name, &self.roots, &found);
        let troubled = nodes.iter().filter(|node| tree::is_troubled(node.health.as_ref()));
        // The events of cluster-scoped objects are in the `default` namespace.
        let mut namespaces: BTreeSet<_> = troubled
            .map(|node| {
                if node.key.namespace.is_empty() {
                    "default"
                } else {
                    &node.key.namespace
                }
            })
            .collect();
        let mut warnings = Warnings::default();
        let pages = AtomicUsize::new(MAX_EVENT_PAGES);
        let until = self.step.now() + TIMEOUT / 2;
        let secrecy = self.session.secrecy();
        namespaces.retain(|namespace| self.session.scope.covers(namespace));
        for namespace in namespaces {
            let list = ObjectKey::new("", "Event", namespace, "");
            let read = self.read(&list, "type=Warning", &pages, |event| {
                warnings.note(event, &found, secrecy);
            });
            let read = tokio::time::timeout(until.since(self.step.now()), read).await;
            if let Err(fault) = read.unwrap_or_else(|_| Err(Fault::transient("it took too long"))) {
                self.notice(&list, &fault);
            }
        }
        let orphaned = Box::pin(self.orphans()).await;
        TreeReply {
            orphaned,
            ..tree::reply(nodes, warnings, self.notices)
        }
    }

    /// Returns `None` if the project does not monitor orphaned resources.
    async fn orphans(&mut self) -> Option<Vec<ObjectKey>> {
        if !self.project.monitors_orphans() {
            return None;
        }
        let control = match ControlConfig::load(self.step, self.project.name.as_str(), None).await {
            Ok(control) => control,
            Err(failure) => {
                self.notices
                    .push(format!("orphaned resources were not searched for: {}", failure.fault()));
                return Some(Vec::new());
            }
        };
        let own: BTreeSet<_> = self.roots.iter().map(|root| root.key.clone()).collect();
        let found = orphans::find(self.step, &self.session, &control, &self.namespace, &own).await;
        self.notices.extend(found.notices);
        Some(found.keys)
    }

    /// Reads the live objects that the tree is built from. Anything that cannot be read is left out, with a notice.
    pub(super) async fn list(&mut self) -> LiveObjectList {
        let lists = tree::lists(&self.roots, &self.namespace);
        let pages = AtomicUsize::new(MAX_PAGES);
        let hooks = self
            .roots
            .iter()
            .filter(|root| root.hook && !tree::is_listed(&root.key))
            .take(MAX_HOOK_READS);
        let wanted: Vec<_> = hooks.map(|root| root.key.clone()).chain(lists).collect();
        let reads: Vec<_> = wanted
            .iter()
            .map(|key| self.read_objects(key, &pages).boxed())
            .collect();
        let late = tokio::time::sleep(TIMEOUT.min(self.step.time_left()));
        let reads: Vec<_> = stream::iter(reads)
            .buffer_unordered(AT_ONCE)
            .take_until(late)
            .collect()
            .await;
        if reads.len() < wanted.len() {
            self.notices
                .push(format!("{} lists were not read in time", wanted.len() - reads.len()));
        }
        let mut found = LiveObjectList::default();
        for (key, objects, outcome) in reads {
            found
                .objects
                .extend(objects.into_iter().map(|one| (one.key.clone(), one)));
            match outcome {
                Ok(()) => found.whole.extend([key.clone()]),
                Err(fault) => self.notice(key, &fault),
            }
        }
        found
    }

    fn notice(&mut self, key: &ObjectKey, fault: &Fault) {
        if self.notices.len() < MAX_NOTICES {
            self.notices.push(format!(
                "not every {} in `{}` was read: {fault}",
                key.kind, key.namespace
            ));
        }
    }

    /// Reads one object, or all objects of a kind if the key has no name.
    async fn read_objects<'k>(
        &self,
        key: &'k ObjectKey,
        pages: &AtomicUsize,
    ) -> (&'k ObjectKey, Vec<LiveObject>, Result<(), Fault>) {
        let mut objects = Vec::new();
        let mut keep = |live: &Value| objects.push(LiveObject::of(live, self.session.secrecy()));
        let outcome = if key.name.is_empty() {
            self.read(key, "", pages, keep).await
        } else {
            let live = self.session.get(key, "").await;
            live.map(|live| live.iter().for_each(&mut keep))
                .map_err(coracle_core::k8s::ApiRejection::into_fault)
        };
        (key, objects, outcome)
    }

    /// Calls `each` for every object of a list. `pages` is the shared count of pages that may still be requested.
    async fn read(
        &self,
        list: &ObjectKey,
        fields: &str,
        pages: &AtomicUsize,
        mut each: impl FnMut(&Value) + Send,
    ) -> Result<(), Fault> {
        let Some(resource) = discovery::readable(&self.session.discovery, list, "")? else {
            return Ok(());
        };
        let mut from = String::new();
        while pages
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok()
        {
            let page = self
                .session
                .cluster
                .inspect()
                .page(resource, &list.namespace, fields, &from)
                .await;
            let (objects, next) = page.map_err(|error| self.session.rejection(error, None).into_fault())?;
            objects.iter().for_each(&mut each);
            if next.is_empty() {
                return Ok(());
            }
            from = next;
        }
        Err(Fault::permanent("there are too many"))
    }
}

//! Reads the objects of one kind for a drift check. A read that fails records nothing, so its objects count as changed.

use std::collections::{BTreeMap, BTreeSet};

use coracle_cluster::{ClusterError, Versions};
use coracle_core::{
    Json,
    diff::{KindInUse, WholeReads},
};
use coracle_protocol::ObjectKey;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use crate::{app::compare::Assessor, connect::Session};

/// Ends a list whose server never stops sending continue tokens.
const MAX_PAGES: usize = 1000;

pub(super) struct KindReader<'a> {
    pub(super) session: &'a Session,
    /// `None` if the sealing key or `argocd-cm` is unusable. Any new version then counts as a change.
    pub(super) assessor: Option<Assessor<'a>>,
    /// No object is assessed after this time, so that a slow health script cannot hold up the check.
    pub(super) assess_until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Metadata,
    Whole,
}

impl KindReader<'_> {
    /// Lists the kind. If that list has only metadata, it then reads the objects that may have changed only in status.
    pub(super) async fn read(&self, kind: &mut KindInUse<'_>, content: Content) {
        let keys = kind.keys();
        let (namespaces, versions) = self.list(kind, &keys, content).await;
        kind.record_list(namespaces, versions);
        if content == Content::Metadata && self.assessor.is_some() {
            timeout_at(self.assess_until, Box::pin(self.read_whole(kind)))
                .await
                .ok();
        }
    }

    async fn read_whole(&self, kind: &mut KindInUse<'_>) {
        match kind.whole_reads() {
            WholeReads::Get(keys) => {
                let api_version = kind.resource.api_version();
                for key in keys {
                    if let Ok(Some(live)) = self.session.get(key, &api_version).await {
                        self.assess(kind, key.clone(), &live).await;
                    }
                }
            }
            WholeReads::List(keys) => drop(self.list(kind, &keys, Content::Whole).await),
        }
    }

    /// Lists the kind across all namespaces if that is allowed, and otherwise in each namespace of `keys`. Returns the
    /// namespaces that could be listed, and the versions of the objects in them.
    async fn list<'k>(
        &self,
        kind: &mut KindInUse<'_>,
        keys: &[&'k ObjectKey],
        content: Content,
    ) -> (BTreeSet<&'k str>, Versions) {
        let mut namespaces = BTreeMap::<&str, Vec<&ObjectKey>>::new();
        for &key in keys {
            namespaces.entry(&key.namespace).or_default().push(key);
        }
        if namespaces.len() > 1 && self.session.scope.is_whole() {
            match self.list_in(kind, "", keys, content).await {
                Ok(versions) => return (namespaces.into_keys().collect(), versions),
                Err(ClusterError::Refused { code: 403, .. }) => {}
                Err(_) => return Default::default(),
            }
        }
        let mut listed = BTreeSet::new();
        let mut versions = Versions::new();
        for (namespace, keys) in namespaces {
            if let Ok(more) = self.list_in(kind, namespace, &keys, content).await {
                listed.insert(namespace);
                versions.extend(more);
            }
        }
        (listed, versions)
    }

    async fn list_in(
        &self,
        kind: &mut KindInUse<'_>,
        namespace: &str,
        keys: &[&ObjectKey],
        content: Content,
    ) -> Result<Versions, ClusterError> {
        match content {
            Content::Metadata => self.session.versions(kind.resource, namespace, keys).await,
            Content::Whole => Box::pin(self.list_whole(kind, namespace)).await,
        }
    }

    /// Assesses the objects page by page, so that only one page of them is in memory.
    async fn list_whole(&self, kind: &mut KindInUse<'_>, namespace: &str) -> Result<Versions, ClusterError> {
        let resource = kind.resource;
        let mut versions = Versions::new();
        let mut from = String::new();
        for _ in 0..MAX_PAGES {
            let (objects, next) = self
                .session
                .cluster
                .inspect()
                .page(resource, namespace, "", &from)
                .await?;
            for live in objects {
                let (namespace, name) = (live.text("/metadata/namespace"), live.text("/metadata/name"));
                let version = live.text("/metadata/resourceVersion");
                let key = ObjectKey::new(&resource.group, &resource.kind, namespace, name);
                if kind.needs_digest(&key, version) {
                    self.assess(kind, key, &live).await;
                }
                kind.record_scale_target(&live);
                versions.insert((namespace.to_owned(), name.to_owned()), version.to_owned());
            }
            if next.is_empty() {
                return Ok(versions);
            }
            from = next;
        }
        Err(ClusterError::Unreachable("the list does not end".into()))
    }

    async fn assess(&self, kind: &mut KindInUse<'_>, key: ObjectKey, live: &Value) {
        let Some(assessor) = self.assessor.as_ref().filter(|_| Instant::now() < self.assess_until) else {
            return;
        };
        let assessed = timeout_at(self.assess_until, Box::pin(assessor.present(&key, live))).await;
        if let Ok(Ok(present)) = assessed {
            kind.record_object(key, &present);
        }
    }
}

//! One step's signed-in connection to a cluster, with the cluster's API discovery.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use coracle_cluster::{Cluster, ClusterError, Target};
use coracle_core::{
    Digest, Json,
    fleet::ClusterIdentity,
    k8s::{
        ApiRejection, Claims, Scope, Warnings, discovery, health,
        kind::is_definition,
        may_own_claims,
        object::{Manifest, Outgoing, Secrecy},
    },
    spec::{ClusterDefinition, Origin, project::ClusterRef},
    sync::Action,
};
use coracle_protocol::{ApiResource, ClusterKey, Discovery, Fault, ObjectKey, split_api_version};
use serde_json::Value;

use super::compared_objects::ComparedObjects;
use crate::{Engine, fleet::VirtualResources};

pub(crate) struct Session {
    pub(crate) key: ClusterKey,
    pub(crate) cluster_ref: ClusterRef,
    pub(crate) scope: Scope,
    pub(crate) origin: Origin,
    /// Set for the default cluster only. `cluster` is then this same wrapper.
    pub(crate) virtual_resources: Option<Arc<VirtualResources>>,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) discovery: Discovery,
    /// The digest of `discovery`. Every comparison needs it, and the steps that share a sign-in compute it once.
    pub(crate) capabilities: Digest,
    pub(crate) compared_objects: ComparedObjects,
    /// `None` if the `kube-system` namespace has never been readable. The cluster is then identified by its URL alone.
    pub(crate) identity: Option<ClusterIdentity>,
    /// The persistent volume claims that have been listed, by namespace.
    claims: tokio::sync::Mutex<BTreeMap<String, Claims>>,
    mask_values: AtomicBool,
    pub(super) is_slow: Arc<AtomicBool>,
}

pub(crate) struct DryRun {
    /// The object as it would be after the request.
    pub(crate) result: Result<Value, ApiRejection>,
    /// The server sends warnings with a rejection too.
    pub(crate) warnings: Warnings,
}

/// A dry run that takes longer than this has probably waited for an admission webhook.
const SLOW_DRY_RUN: Duration = Duration::from_secs(5);

fn target<'a>(resource: &'a ApiResource, key: &'a ObjectKey) -> Target<'a> {
    Target {
        resource,
        namespace: &key.namespace,
        name: &key.name,
    }
}

/// Converts a cluster's error, and scrubs secret values from it. Every error from an API server must pass through
/// here. `about` holds the objects that the message could quote.
fn rejection<'a>(error: ClusterError, secrecy: Secrecy, about: impl IntoIterator<Item = &'a Value>) -> ApiRejection {
    match error {
        ClusterError::Refused { code, message } => ApiRejection::new(Some(code), secrecy.scrub(&message, about)),
        ClusterError::Invalid { message, fields } => ApiRejection::of_fields(secrecy.scrub(&message, about), fields),
        ClusterError::SchemaMismatch { message, .. } => ApiRejection::of_schema(secrecy.scrub(&message, about)),
        ClusterError::Unreachable(message) | ClusterError::InvalidCertificate(message) => {
            ApiRejection::new(None, message)
        }
    }
}

fn ignore_conflict(create: Result<Value, ApiRejection>) -> Result<(), ApiRejection> {
    match create {
        Ok(_) | Err(ApiRejection::Conflict(_)) => Ok(()),
        Err(rejection) => Err(rejection),
    }
}

pub(crate) fn read_fault(error: ClusterError) -> Fault {
    rejection(error, Secrecy::Secrets, None).into_fault()
}

impl Session {
    pub(crate) async fn open(
        engine: &Engine,
        definition: &ClusterDefinition,
        cluster: Box<dyn Cluster>,
    ) -> Result<Self, ClusterError> {
        let ClusterDefinition {
            name,
            server: key,
            scope,
            project,
            origin,
            ..
        } = definition.clone();
        let (cluster, virtual_resources): (Arc<dyn Cluster>, _) = if key.is_default() {
            let virtual_resources = Arc::new(VirtualResources::new(engine, cluster.into()));
            (virtual_resources.clone(), Some(virtual_resources))
        } else {
            (cluster.into(), None)
        };
        let cluster_ref = ClusterRef {
            server: key.clone(),
            name,
            project,
        };
        let discovery = cluster.discover().await?;
        let (compared_objects, identity, claims, mask_values, is_slow) = Default::default();
        Ok(Self {
            key,
            cluster_ref,
            scope,
            origin,
            virtual_resources,
            cluster,
            capabilities: discovery::capabilities(&discovery),
            discovery,
            compared_objects,
            identity,
            claims,
            mask_values,
            is_slow,
        })
    }

    /// Returns a session for another step. It shares the connections, but none of this step's state.
    pub(crate) fn share_connections(&self) -> Self {
        let virtual_resources = self
            .virtual_resources
            .as_ref()
            .map(|virtual_resources| Arc::new(virtual_resources.share_connections()));
        Self {
            key: self.key.clone(),
            cluster_ref: self.cluster_ref.clone(),
            scope: self.scope.clone(),
            origin: self.origin.clone(),
            cluster: virtual_resources
                .as_ref()
                .map_or_else(|| Arc::clone(&self.cluster), |own| Arc::clone(own) as _),
            virtual_resources,
            discovery: self.discovery.clone(),
            capabilities: self.capabilities.clone(),
            compared_objects: ComparedObjects::default(),
            identity: self.identity.clone(),
            claims: tokio::sync::Mutex::default(),
            mask_values: AtomicBool::new(false),
            is_slow: Arc::default(),
        }
    }

    pub(crate) fn set_discovery(&mut self, served: Discovery) {
        self.capabilities = discovery::capabilities(&served);
        self.discovery = served;
    }

    pub(crate) fn generation(&self) -> u32 {
        self.identity.as_ref().map_or(0, |identity| identity.generation)
    }

    /// Once this is called with `true`, all values stay masked for the rest of the step.
    pub(crate) fn mask_values_if(&self, decrypted: bool) {
        self.mask_values.fetch_or(decrypted, Ordering::Relaxed);
    }

    /// Whether a request of this step was slow or timed out in the server, as happens behind a slow admission webhook.
    pub(crate) fn is_slow(&self) -> bool {
        self.is_slow.load(Ordering::Relaxed)
    }

    pub(crate) fn secrecy(&self) -> Secrecy {
        if self.mask_values.load(Ordering::Relaxed) {
            Secrecy::All
        } else {
            Secrecy::Secrets
        }
    }

    pub(crate) fn rejection<'a>(
        &self,
        error: ClusterError,
        about: impl IntoIterator<Item = &'a Value>,
    ) -> ApiRejection {
        self.is_slow.fetch_or(
            matches!(error, ClusterError::Refused { code: 504, .. }),
            Ordering::Relaxed,
        );
        rejection(error, self.secrecy(), about)
    }

    /// Scrubs secret values from a response's warnings. `about` holds the objects that they could quote.
    pub(crate) fn warnings(&self, texts: &[String], about: [Option<&Value>; 3]) -> Warnings {
        let about: Vec<_> = about.into_iter().flatten().collect();
        Warnings::new(texts, self.secrecy(), &about)
    }

    /// The comparison checks the scope first. This check also stops an operation that began before the scope was
    /// narrowed.
    pub(super) fn check_scope(&self, key: &ObjectKey) -> Result<(), ApiRejection> {
        self.scope
            .check(key)
            .map_err(|fault| ApiRejection::Blocked(fault.message.into()))
    }

    pub(crate) fn writable<'a>(&'a self, key: &'a ObjectKey, api_version: &str) -> Result<Target<'a>, ApiRejection> {
        self.check_scope(key)?;
        let resource = discovery::writable(&self.discovery, key, api_version)
            .map_err(|fault| ApiRejection::NotServed(fault.message))?;
        Ok(target(resource, key))
    }

    /// `options` holds the preconditions. If the cluster no longer serves the kind, the object counts as deleted.
    pub(crate) async fn delete(
        &self,
        key: &ObjectKey,
        api_version: &str,
        options: &Value,
        limit: Duration,
    ) -> Result<(), ApiRejection> {
        self.check_scope(key)?;
        let Ok(Some(resource)) = discovery::readable(&self.discovery, key, api_version) else {
            return Ok(());
        };
        self.cluster
            .delete(target(resource, key), options, limit)
            .await
            .map_err(|error| self.rejection(error, None))
    }

    /// Sends a merge patch for an object that was just read.
    pub(crate) async fn patch(
        &self,
        key: &ObjectKey,
        live: &Value,
        patch: &Value,
        limit: Duration,
    ) -> Result<Value, ApiRejection> {
        let target = self.writable(key, live.text("/apiVersion"))?;
        self.cluster
            .patch(target, patch, limit)
            .await
            .map_err(|error| self.rejection(error, [live]))
    }

    /// Lists the full objects of a kind in a namespace that match a label selector. The list is empty if the kind does
    /// not exist.
    pub(crate) async fn list(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        selector: &str,
    ) -> Result<Vec<Value>, ApiRejection> {
        match discovery::readable(&self.discovery, &ObjectKey::new(group, kind, namespace, ""), "") {
            Ok(Some(resource)) => self
                .cluster
                .list(resource, namespace, selector)
                .await
                .map_err(|error| self.rejection(error, None)),
            Ok(None) => Ok(Vec::new()),
            Err(fault) => Err(ApiRejection::Unavailable(fault.message)),
        }
    }

    /// Returns whether Kubernetes' garbage collector would delete persistent volume claims along with this object.
    pub(crate) async fn takes_claims_along(&self, key: &ObjectKey, live: &Value) -> Result<bool, ApiRejection> {
        if !may_own_claims(key) || is_definition(key) {
            return Ok(false);
        }
        // Without permission to list them, only the object's own retention policy is known.
        let list = async |group, kind| match self.list(group, kind, &key.namespace, "").await {
            Err(ApiRejection::Blocked(_)) => Ok(Vec::new()),
            listed => listed,
        };
        let mut known = self.claims.lock().await;
        if !known.contains_key(&key.namespace) {
            let claims = list("", "PersistentVolumeClaim").await?;
            let stateful_sets = if claims.is_empty() {
                Vec::new()
            } else {
                list("apps", "StatefulSet").await?
            };
            known.insert(key.namespace.clone(), Claims::new(&claims, &stateful_sets));
        }
        Ok(known.get(&key.namespace).is_some_and(|claims| claims.go_with(live)))
    }

    /// Returns the CRD of a custom kind, or `None` if Coracle may not read it.
    pub(crate) async fn crd_of(&self, key: &ObjectKey, api_version: &str) -> Result<Option<Value>, ApiRejection> {
        let plural = &self.writable(key, api_version)?.resource.plural;
        let crd = ObjectKey::new(
            "apiextensions.k8s.io",
            "CustomResourceDefinition",
            "",
            &format!("{plural}.{}", key.group),
        );
        if !key.group.contains('.') {
            return Ok(None);
        }
        match self.get(&crd, "apiextensions.k8s.io/v1").await {
            Err(ApiRejection::Blocked(_)) => Ok(None),
            read => read,
        }
    }

    pub(crate) async fn dry_run(&self, manifest: &Manifest, outgoing: &Outgoing, live: Option<&Value>) -> DryRun {
        let target = match self.writable(&manifest.key, manifest.api_version()) {
            Ok(target) => target,
            Err(rejection) => {
                return DryRun {
                    result: Err(rejection),
                    warnings: Warnings::default(),
                };
            }
        };
        let began_at = tokio::time::Instant::now();
        let mut texts = Vec::new();
        let result = match outgoing {
            Outgoing::Apply(body) => self.cluster.dry_run(target, body, &mut texts).await,
            Outgoing::Put(whole) | Outgoing::PutThenApply { whole, .. } => {
                self.cluster.dry_run_put(target, whole, &mut texts).await
            }
        };
        self.is_slow
            .fetch_or(result.is_ok() && began_at.elapsed() > SLOW_DRY_RUN, Ordering::Relaxed);
        let warnings = self.warnings(&texts, [live, Some(&manifest.body), result.as_ref().ok()]);
        DryRun {
            result: result.map_err(|error| self.rejection(error, live.into_iter().chain([&manifest.body]))),
            warnings,
        }
    }

    /// Dry-runs the manifest as a new object. This works even if the object exists, because the server validates and
    /// admits it before it checks the name. The result is then a conflict. `live` is used only for scrubbing.
    pub(crate) async fn dry_run_create(&self, manifest: &Manifest, live: Option<&Value>) -> DryRun {
        let outgoing = Outgoing::Put(Outgoing::to_create(manifest).body().clone());
        self.dry_run(manifest, &outgoing, live).await
    }

    /// Checks that the manifest is valid for a new object, whether or not the object exists.
    pub(crate) async fn would_create(&self, manifest: &Manifest) -> Result<(), ApiRejection> {
        ignore_conflict(self.dry_run_create(manifest, None).await.result)
    }

    /// Dry-runs an object that is going to be created.
    pub(crate) async fn preflight(&self, manifest: &Manifest, action: &Action) -> (Result<(), ApiRejection>, Warnings) {
        let (result, warnings) = if matches!(action, Action::Apply { absent: true, .. }) {
            let dry_run = self.dry_run(manifest, &Outgoing::to_create(manifest), None).await;
            (dry_run.result.map(drop), dry_run.warnings)
        } else {
            let dry_run = self.dry_run_create(manifest, None).await;
            (ignore_conflict(dry_run.result), dry_run.warnings)
        };
        // A missing namespace hides any other error, so repeat the dry run in a namespace that exists.
        if result.as_ref().is_err_and(ApiRejection::lacks_namespace)
            && let Err(
                invalid @ (ApiRejection::Invalid(_)
                | ApiRejection::InvalidFields { .. }
                | ApiRejection::SchemaMismatch(_)),
            ) = self.would_create(&manifest.in_namespace("default")).await
            && !invalid.is_by_policy()
        {
            return (Err(invalid), warnings);
        }
        (result, warnings)
    }

    pub(crate) async fn get(&self, key: &ObjectKey, api_version: &str) -> Result<Option<Value>, ApiRejection> {
        match discovery::readable(&self.discovery, key, api_version) {
            // A key with the wrong scope was recorded before its kind existed, so no object was ever created under it.
            Ok(Some(resource)) if resource.namespaced != key.namespace.is_empty() => self
                .cluster
                .get(target(resource, key))
                .await
                .map_err(|error| self.rejection(error, None)),
            Ok(_) => Ok(None),
            Err(fault) => Err(ApiRejection::Unavailable(self.explain(fault, key, api_version).await)),
        }
    }

    /// Adds the cause to a discovery fault. Discovery says only that a group is stale, but the group's `APIService`
    /// says why, if Coracle may read it.
    async fn explain(&self, stale: Fault, key: &ObjectKey, api_version: &str) -> String {
        let name = format!("{}.{}", split_api_version(api_version).1, key.group);
        let service = ObjectKey::new("apiregistration.k8s.io", "APIService", "", &name);
        if let Ok(Some(resource)) = discovery::readable(&self.discovery, &service, "")
            && let Ok(Some(live)) = self.cluster.get(target(resource, &service)).await
            && let Some(health) = health::assess(&live).filter(|health| !health.message.is_empty())
        {
            return format!("{stale}: {}", health.message);
        }
        stale.message
    }
}

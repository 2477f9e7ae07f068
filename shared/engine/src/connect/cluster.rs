//! Finds a cluster's definition, and signs in to the cluster.

use std::{convert::Infallible, sync::Arc};

use coracle_cluster::ClusterError;
use coracle_core::{app::Failure, spec::ClusterDefinition};
use coracle_protocol::{ClusterAccess, ClusterKey, DEFAULT_CLUSTER_NAME, Destination, Fault};
use coracle_store::keys;

use super::{
    circuit_breaker::BreakerPolicy,
    session::{Session, read_fault},
};
use crate::step::Step;

/// The result of a sign-in. The inner fault comes from a cluster that did answer, such as a busy one, and does not open
/// the circuit breaker.
pub(crate) type Opened = Result<Result<Session, Fault>, Fault>;

impl Step<'_> {
    pub(crate) async fn cluster_key(&self, destination: &Destination) -> Result<ClusterKey, Failure> {
        let Destination { server, name, .. } = destination;
        if name.is_empty() {
            return Ok(ClusterKey::new(server));
        }
        let clusters = self.store.values(&keys::clusters()).await?;
        let mut named = clusters.into_iter().filter(|cluster| cluster.name == *name);
        let invalid = |message: String| Err(Failure::InvalidSpec(Fault::permanent(message)));
        match (named.next(), named.next()) {
            (Some(cluster), None) => Ok(cluster.server),
            (Some(_), Some(_)) => invalid(format!("more than one cluster is named `{name}`")),
            (None, _) if name == DEFAULT_CLUSTER_NAME => Ok(ClusterKey::of_default()),
            (None, _) => invalid(format!(
                "no cluster is named `{name}`: register it with a cluster Secret"
            )),
        }
    }

    /// Reads a cluster's circuit breaker early, so that [`Self::connect`] need not wait for the table.
    pub(crate) async fn prefetch_breaker(&self, key: Option<&ClusterKey>) {
        if let Some(key) = key {
            self.read_breaker(&key.to_string()).await;
        }
    }

    pub(crate) async fn connect(&self, key: &ClusterKey, breaker: BreakerPolicy) -> Result<Session, Fault> {
        let open = async {
            if breaker == BreakerPolicy::Bypass {
                self.open(key).await
            } else {
                self.share(key).await
            }
        };
        let host = key.to_string();
        let session = self
            .with_deadline(
                "signing in",
                Box::pin(self.with_circuit_breaker(&host, breaker, Box::pin(open))),
            )
            .await;
        session.map_err(|fault| fault.context(format!("cluster `{key}`")))
    }

    /// The steps of one batch start together, so they share one sign-in.
    async fn share(&self, key: &ClusterKey) -> Opened {
        let open = || async { Ok::<_, Infallible>(Arc::new(self.open(key).await)) };
        let Ok(opened) = self.cache.sign_ins.get(key.clone(), self.since(), open).await;
        Ok((*opened)
            .as_ref()
            .map_err(Fault::clone)?
            .as_ref()
            .map(Session::share_connections)
            .map_err(Fault::clone))
    }

    async fn open(&self, key: &ClusterKey) -> Opened {
        let definition = self.cluster_definition(key).await?;
        let mut session = self.sign_in(&definition).await?;
        // The credential may have been rotated since it was read.
        if let (Err(ClusterError::Refused { code: 401, .. }), Some(arn)) = (&session, definition.secret_arn()) {
            self.engine.vault.forget(arn);
            session = self.sign_in(&definition).await?;
        }
        match session {
            Ok(session) => Ok(Box::pin(self.identify(session)).await),
            Err(busy @ ClusterError::Refused { code: 429, .. }) => Ok(Err(read_fault(busy))),
            Err(error) => Err(read_fault(error)),
        }
    }

    async fn cluster_definition(&self, key: &ClusterKey) -> Result<ClusterDefinition, Fault> {
        let stored = self.store.value(&keys::clusters().item(key)).await?;
        stored
            .or_else(|| key.is_default().then(ClusterDefinition::of_default))
            .ok_or_else(|| {
                Fault::permanent("it is not registered: use `coracle cluster add`, or apply a cluster Secret")
            })
    }

    /// The outer error is a failure to set up the client. The inner error comes from the request to the cluster.
    async fn sign_in(&self, definition: &ClusterDefinition) -> Result<Result<Session, ClusterError>, Fault> {
        let mut access = self.access(definition).await?;
        if let Some(proxy) = &definition.proxy {
            access.set_proxy(super::proxy::open(proxy, self.keys.map(|keys| &**keys))?);
        }
        let cluster = self.engine.clusters.connect(&access).await?;
        Ok(Session::open(self.engine, definition, cluster).await)
    }

    async fn access(&self, definition: &ClusterDefinition) -> Result<ClusterAccess, Fault> {
        let missing = || Fault::permanent(ClusterDefinition::NO_CREDENTIAL);
        if definition.server.is_default() {
            return Ok(ClusterAccess::Default);
        }
        if let Some(sealed) = &definition.access {
            return Ok(self.keys.map_err(Fault::clone)?.open("its credential", sealed)?);
        }
        match &definition.public {
            ClusterAccess::Eks(eks) => Ok(ClusterAccess::Eks(eks.clone())),
            public => Ok(public.with(
                self.engine
                    .vault
                    .read(definition.secret_arn().ok_or_else(missing)?)
                    .await?,
            )),
        }
    }
}

//! Finding and opening the credentials for a repository or a cluster.

use coracle_cluster::ClusterError;
use coracle_core::{records::Failure, revision};
use coracle_protocol::{
    ClusterAccess, ClusterKey, DEFAULT_CLUSTER_NAME, DEFAULT_CLUSTER_SERVER, Destination, Fault, Refs, RepoCredential,
    RepoUrl,
};
use coracle_store::{StoreError, slots};

use crate::{
    outage::Dial,
    session::{Session, read_fault},
    step::Step,
};

/// For a failure of the table in the middle of something whose failure is shown in a status.
#[expect(clippy::needless_pass_by_value, reason = "made for `map_err`")]
pub(crate) fn table_fault(error: StoreError) -> Fault {
    Fault { passing: matches!(error, StoreError::Failed { .. }), ..Fault::lasting(&error) }
}

impl Step<'_> {
    pub(crate) async fn credential(&self, url: &RepoUrl) -> Result<Option<RepoCredential>, Fault> {
        let definition = self.store.value(&slots::repository(url)).await.map_err(table_fault)?;
        let Some(sealed) = definition.and_then(|definition| definition.credential) else { return Ok(None) };
        self.keys
            .map_err(Fault::clone)?
            .open(&format!("the credential for `{url}`"), &sealed)
            .map(Some)
            .map_err(table_fault)
    }

    /// One lookup serves every target, and none is made if they are all commit ids.
    pub(crate) async fn refs(&self, url: &RepoUrl, targets: &[&str], dial: Dial) -> Result<Refs, Fault> {
        if targets.iter().all(|target| revision::pinned(target).is_some()) {
            return Ok(Refs::new());
        }
        let credential = self.credential(url).await?;
        let (host, refs) = (url.address(), self.engine.sources.refs(url, credential.as_ref()));
        self.in_time("reading the repository's refs", Box::pin(self.dial(&host, dial, refs))).await
    }

    pub(crate) async fn cluster_key(&self, destination: &Destination) -> Result<ClusterKey, Failure> {
        let Destination { server, name, .. } = destination;
        if name.is_empty() {
            return Ok(ClusterKey::new(server));
        }
        let clusters = self.store.list(&slots::clusters()).await.map_err(table_fault)?;
        let mut named = clusters.into_iter().filter(|cluster| cluster.value.name == *name);
        let invalid = |message: String| Err(Failure::InvalidSpec(Fault::lasting(message)));
        match (named.next(), named.next()) {
            (Some(cluster), None) => Ok(cluster.value.server),
            (Some(_), Some(_)) => invalid(format!("more than one cluster is named `{name}`")),
            (None, _) if name == DEFAULT_CLUSTER_NAME => Ok(ClusterKey::new(DEFAULT_CLUSTER_SERVER)),
            (None, _) => invalid(format!("no cluster is named `{name}`: register it with a cluster Secret")),
        }
    }

    pub(crate) async fn connect(&self, key: &ClusterKey, dial: Dial) -> Result<Session, Fault> {
        let open = async {
            let cluster = self.engine.clusters.connect(&self.access(key).await?).await?;
            match cluster.discover().await {
                Ok(discovery) => Ok(Ok(Session { key: key.clone(), cluster, discovery })),
                // A cluster that is only busy is no outage.
                Err(busy @ ClusterError::Refused { code: 429, .. }) => Ok(Err(read_fault(busy))),
                Err(error) => Err(read_fault(error)),
            }
        };
        let host = key.to_string();
        let session = self.in_time("signing in", Box::pin(self.dial(&host, dial, Box::pin(open)))).await;
        session.flatten().map_err(|fault| fault.context(format!("cluster `{key}`")))
    }

    async fn access(&self, key: &ClusterKey) -> Result<ClusterAccess, Fault> {
        if key.is_default() {
            return Ok(ClusterAccess::Default);
        }
        let definition = self.store.value(&slots::clusters().slot(key)).await.map_err(table_fault)?;
        let definition =
            definition.ok_or_else(|| Fault::lasting("it is not registered: apply a cluster Secret for it"))?;
        self.keys.map_err(Fault::clone)?.open("its credential", &definition.access).map_err(table_fault)
    }
}

//! Connecting to a cluster, in whichever way it is reached.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use aws_config::SdkConfig;
use coracle_protocol::{Clock, ClusterAccess, ClusterKey, Fault};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    Cluster, Clusters,
    cache::Cached,
    connection::Connection,
    eks::Eks,
    kubeconfig,
    sign_in::{Remedies, Session},
    transport::{REQUESTS_AT_ONCE, Transport},
};

const SIGN_IN_LIMIT: Duration = Duration::from_secs(15);
const TOKEN_REMEDIES: Remedies = Remedies {
    unauthorized: "the `bearerToken` in the cluster's Secret is wrong or has expired",
    unreachable: "check the `server` in the cluster's Secret, and that Coracle's network has a route to it",
};

/// What `https://kubernetes.default.svc` stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DefaultCluster {
    Eks(String),
    Kubeconfig { path: PathBuf, context: Option<String> },
}

/// Real clusters. A process keeps one of these, since it holds the caches and the limit on requests at once.
pub struct KubeClusters {
    default: DefaultCluster,
    eks: Option<Eks>,
    /// Kept, unlike other sessions, since opening one may run a credential plugin. Lambda has no kubeconfig.
    kubeconfig: Cached<Session>,
    turns: Mutex<BTreeMap<ClusterKey, Arc<Semaphore>>>,
}

impl KubeClusters {
    /// Without `aws`, an EKS cluster cannot be reached by its name.
    pub fn new(default: DefaultCluster, aws: Option<SdkConfig>, clock: Arc<dyn Clock>) -> Self {
        let eks = aws.map(|config| Eks::new(config, clock));
        Self { default, eks, kubeconfig: Cached::default(), turns: Mutex::default() }
    }

    async fn sign_in(&self, access: &ClusterAccess) -> Result<Session, Fault> {
        match (access, &self.default) {
            (ClusterAccess::Token { server, token, tls }, _) => Session::with_token(server, token, tls, TOKEN_REMEDIES),
            (ClusterAccess::Eks { name }, _) | (ClusterAccess::Default, DefaultCluster::Eks(name)) => match &self.eks {
                Some(eks) => eks.sign_in(name).await,
                None => Err(Fault::lasting("Coracle was started without AWS credentials and a region")),
            }
            .map_err(|fault| fault.context(format!("EKS cluster `{name}`"))),
            (ClusterAccess::Default, DefaultCluster::Kubeconfig { path, context }) => {
                let (session, doubt) = self.kubeconfig.get(kubeconfig::open(path, context.as_deref())).await?;
                Ok(Session { doubt, ..session })
            }
        }
    }

    /// By address, so that two ways of signing in to one cluster share its limit.
    fn turns(&self, server: &str) -> Arc<Semaphore> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.entry(ClusterKey::new(server)).or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_AT_ONCE))).clone()
    }
}

#[async_trait]
impl Clusters for KubeClusters {
    async fn connect(&self, access: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault> {
        let late = |_| Fault::passing(format!("could not sign in to the cluster within {SIGN_IN_LIMIT:?}"));
        let session = timeout(SIGN_IN_LIMIT, self.sign_in(access)).await.map_err(late)??;
        Ok(Box::new(Connection(Transport { turns: self.turns(&session.server), session })))
    }
}

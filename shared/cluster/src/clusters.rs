//! Connecting to a cluster with a token, a client certificate, EKS credentials or a kubeconfig.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use aws_config::SdkConfig;
use coracle_cache::lock;
use coracle_protocol::{Clock, ClusterAccess, ClusterKey, EksAccess, Fault};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    Cluster, Clusters,
    cache::SignInCache,
    connection::Connection,
    eks::Eks,
    kubeconfig,
    renewal::RenewableSession,
    sign_in::{Remedies, Session},
    transport::{REQUESTS_AT_ONCE, Transport},
};

const SIGN_IN_LIMIT: Duration = Duration::from_secs(15);
const NO_DEFAULT_CLUSTER: &str = "the stack has no default cluster: use one that `coracle cluster list` shows, or set the \
    stack's parameter `ClusterName`";
const TOKEN_REMEDIES: Remedies = Remedies {
    unauthorized: "the `bearerToken` in the cluster's Secret is wrong or has expired",
    forbidden: "grant that user the permission with a Role or a ClusterRole",
    unreachable: "check the `server` in the cluster's Secret; a private address needs the stack's `SubnetIds` and \
        `SecurityGroupIds`, and a route from those subnets",
};
const CERTIFICATE_REMEDIES: Remedies = Remedies {
    unauthorized: "the client certificate in the cluster's Secret has expired, or is not from a CA that the cluster trusts",
    ..TOKEN_REMEDIES
};

/// The cluster that `https://kubernetes.default.svc` refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DefaultCluster {
    /// The stack was given no `ClusterName`.
    Absent,
    Eks(String),
    /// Several files are merged, as kubectl merges those in `KUBECONFIG`.
    Kubeconfig {
        paths: Vec<PathBuf>,
        context: Option<String>,
    },
}

/// Connects to real clusters. A process needs one instance, because it holds the caches and the concurrency limits.
pub struct KubeClusters {
    default: DefaultCluster,
    eks: Arc<Eks>,
    clock: Arc<dyn Clock>,
    /// This session is cached because opening it may run a credential plugin. It is unused on Lambda, which has no
    /// kubeconfig.
    kubeconfig: SignInCache<(), Session>,
    permits: Mutex<BTreeMap<ClusterKey, Arc<Semaphore>>>,
}

impl KubeClusters {
    /// Without `aws`, an EKS cluster cannot be reached by its name.
    pub fn new(default: DefaultCluster, aws: Option<SdkConfig>, clock: Arc<dyn Clock>) -> Self {
        let eks = Arc::new(Eks::new(aws, clock.clone()));
        Self {
            default,
            eks,
            clock,
            kubeconfig: SignInCache::default(),
            permits: Mutex::default(),
        }
    }

    async fn sign_in(&self, access: &ClusterAccess) -> Result<Transport, Fault> {
        let eks = async |access: EksAccess| {
            Ok::<_, Fault>((self.eks.sign_in(&access).await?, Some((self.eks.clone(), access))))
        };
        let (session, source) = match (access, &self.default) {
            (ClusterAccess::Token { server, token, tls }, _) => {
                (Session::with_token(server, token, tls, TOKEN_REMEDIES)?, None)
            }
            (
                ClusterAccess::Certificate {
                    server,
                    certificate,
                    key,
                    tls,
                },
                _,
            ) => (
                Session::with_certificate(server, certificate, key, tls, CERTIFICATE_REMEDIES)?,
                None,
            ),
            (ClusterAccess::Eks(access), _) => eks(access.clone()).await?,
            (ClusterAccess::Default, DefaultCluster::Absent) => return Err(Fault::permanent(NO_DEFAULT_CLUSTER)),
            (ClusterAccess::Default, DefaultCluster::Eks(name)) => {
                eks(EksAccess {
                    name: name.clone(),
                    ..EksAccess::default()
                })
                .await?
            }
            (ClusterAccess::Default, DefaultCluster::Kubeconfig { paths, context }) => {
                let now = self.clock.now();
                let open = |_| async {
                    let (session, kept_for) = kubeconfig::open(paths, context.as_deref()).await?;
                    Ok((session, now + kept_for))
                };
                let (session, flag) = self.kubeconfig.get((), now, open).await?;
                (
                    Session {
                        stale_flags: vec![flag],
                        ..session
                    },
                    None,
                )
            }
        };
        Ok(Transport {
            permits: self.permits(&session.server),
            session: Arc::new(RenewableSession::new(session, source)),
            user: None,
        })
    }

    /// Returns the cluster's concurrency limit. It is keyed by address, so that all credentials for one cluster share
    /// it.
    fn permits(&self, server: &str) -> Arc<Semaphore> {
        lock(&self.permits)
            .entry(ClusterKey::new(server))
            .or_insert_with(|| Arc::new(Semaphore::new(REQUESTS_AT_ONCE)))
            .clone()
    }
}

#[async_trait]
impl Clusters for KubeClusters {
    async fn connect(&self, access: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault> {
        let late = |_| Fault::transient(format!("could not sign in to the cluster within {SIGN_IN_LIMIT:?}"));
        Ok(Box::new(Connection(
            timeout(SIGN_IN_LIMIT, self.sign_in(access)).await.map_err(late)??,
        )))
    }
}

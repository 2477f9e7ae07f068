//! Signing in to an EKS cluster by its name.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use aws_config::SdkConfig;
use aws_credential_types::provider::ProvideCredentials as _;
use aws_sdk_eks::{
    Client,
    error::{ProvideErrorMetadata as _, SdkError},
    operation::describe_cluster::DescribeClusterError,
    types::{AuthenticationMode, Cluster, ClusterStatus},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use coracle_protocol::{Clock, Fault, Secret, Tls, error_chain};

use crate::{
    cache::Cached,
    eks_token::token,
    sign_in::{Remedies, Session},
};

pub(crate) struct Eks {
    config: SdkConfig,
    client: Client,
    clock: Arc<dyn Clock>,
    /// `DescribeCluster` is throttled in bursts.
    endpoints: Mutex<BTreeMap<String, Arc<Cached<Endpoint>>>>,
}

#[derive(Clone)]
struct Endpoint {
    server: String,
    tls: Tls,
    remedies: Remedies,
}

impl Eks {
    pub(crate) fn new(config: SdkConfig, clock: Arc<dyn Clock>) -> Self {
        Self { client: Client::new(&config), config, clock, endpoints: Mutex::default() }
    }

    pub(crate) async fn sign_in(&self, name: &str) -> Result<Session, Fault> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Fault::lasting("give the cluster's name, which has only letters, digits, `-` and `_`"));
        }
        let token = self.token(name).await?;
        let cached =
            self.endpoints.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default().clone();
        let (endpoint, doubt) = cached.get(Box::pin(self.describe(name))).await?;
        Ok(Session { doubt, ..Session::with_token(&endpoint.server, &token, &endpoint.tls, endpoint.remedies)? })
    }

    async fn token(&self, name: &str) -> Result<Secret, Fault> {
        let region = self.config.region().ok_or_else(|| Fault::lasting("no AWS region is set; set AWS_REGION"))?;
        let provider =
            self.config.credentials_provider().ok_or_else(|| Fault::lasting("no AWS credentials are set"))?;
        let credentials = provider.provide_credentials().await;
        let credentials =
            credentials.map_err(|error| Fault::passing(error_chain(&error)).context("AWS credentials"))?;
        token(name, region.as_ref(), credentials, self.clock.now())
    }

    async fn describe(&self, name: &str) -> Result<Endpoint, Fault> {
        let answer = self.client.describe_cluster().name(name).send().await.map_err(|error| fault(&error))?;
        endpoint(answer.cluster().ok_or_else(|| Fault::passing("DescribeCluster described nothing"))?)
    }
}

/// A cluster that has an endpoint is tried whatever its status: it serves throughout an update.
fn endpoint(cluster: &Cluster) -> Result<Endpoint, Fault> {
    let ca = cluster.certificate_authority().and_then(|authority| authority.data());
    let Some((server, ca)) = cluster.endpoint().zip(ca) else {
        let status = cluster.status().map_or("unknown", ClusterStatus::as_str);
        return Err(match cluster.status() {
            Some(ClusterStatus::Creating | ClusterStatus::Pending) => {
                Fault::passing(format!("it has no endpoint yet; its status is {status}"))
            }
            _ => Fault::lasting(format!("it has no endpoint; its status is {status}")),
        });
    };
    let ca = STANDARD.decode(ca).ok().and_then(|pem| String::from_utf8(pem).ok());
    let ca = ca.ok_or_else(|| Fault::passing("DescribeCluster gave a CA that is not base64 text"))?;
    Ok(Endpoint { server: server.into(), tls: Tls { ca: Some(ca), ..Tls::default() }, remedies: remedies(cluster) })
}

fn remedies(cluster: &Cluster) -> Remedies {
    let unauthorized = match cluster.access_config().and_then(|access| access.authentication_mode()) {
        Some(AuthenticationMode::ConfigMap) => {
            "the cluster has access entries switched off, so map Coracle's IAM role in `aws-auth`, or change the \
             authentication mode to API_AND_CONFIG_MAP and add an entry"
        }
        _ => "give Coracle's IAM role an access entry, and make the entry anew if the role was recreated",
    };
    let unreachable = if cluster.resources_vpc_config().is_some_and(|vpc| !vpc.endpoint_public_access()) {
        "the endpoint is private, so run Coracle in the cluster's VPC and allow it port 443 in the cluster's \
         security group"
    } else {
        "check that the cluster's `publicAccessCidrs` admit Coracle or, from inside a VPC, that there is a route \
         and that the cluster's security group allows port 443"
    };
    Remedies { unauthorized, unreachable }
}

fn fault(error: &SdkError<DescribeClusterError>) -> Fault {
    let cause = error.message().map_or_else(|| error_chain(error), str::to_owned);
    match error.raw_response().map(|raw| raw.status().as_u16()) {
        Some(404) => Fault::lasting("there is no such cluster in Coracle's account and region"),
        Some(403) => Fault::lasting(format!("{cause}; Coracle's role needs `eks:DescribeCluster` on this cluster")),
        Some(400..=428) if !error.code().is_some_and(|code| code.contains("Throttl")) => Fault::lasting(cause),
        _ => Fault::passing(cause),
    }
    .context("DescribeCluster")
}

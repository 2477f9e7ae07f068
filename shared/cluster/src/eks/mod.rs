//! Signing in to an EKS cluster with AWS credentials.

mod endpoint;
mod identity;
mod token;

use std::{sync::Arc, time::Duration};

use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_sdk_eks::error::{ProvideErrorMetadata, SdkError};
use coracle_protocol::{Clock, EksAccess, Fault, Role, Timestamp, error_chain};

use self::endpoint::Endpoint;
use crate::{
    cache::{SignInCache, StaleFlag},
    sign_in::Session,
};

/// How long a session's connections are reused. The batches of one push arrive close together and can share them. After
/// a longer Lambda freeze, the connections may be dead.
const CONNECTIONS_KEPT: Duration = Duration::from_secs(3);

pub(crate) struct Eks {
    aws: Option<SdkConfig>,
    clock: Arc<dyn Clock>,
    /// Endpoints are cached because AWS throttles bursts of `DescribeCluster`.
    endpoints: SignInCache<EksAccess, Endpoint>,
    /// The key `None` means Coracle's own role.
    identities: SignInCache<Option<Role>, Credentials>,
    sessions: SignInCache<EksAccess, Session>,
}

struct Caller<'a> {
    aws: &'a SdkConfig,
    region: Region,
    credentials: Credentials,
}

impl Eks {
    pub(crate) fn new(aws: Option<SdkConfig>, clock: Arc<dyn Clock>) -> Self {
        Self {
            aws,
            clock,
            endpoints: SignInCache::default(),
            identities: SignInCache::default(),
            sessions: SignInCache::default(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub(crate) async fn sign_in(&self, access: &EksAccess) -> Result<Session, Fault> {
        let now = self.now();
        let open = |_| async {
            let session = Box::pin(self.session(access)).await?;
            let until = now + CONNECTIONS_KEPT;
            Ok((session.clone(), session.renew_at.map_or(until, |at| at.min(until))))
        };
        let mut kept = self.sessions.get(access.clone(), now, open).await;
        // Another session may have used the same cached values and marked them stale.
        if let Some((_, stale)) = kept
            .as_ref()
            .ok()
            .filter(|(session, _)| session.stale_flags.iter().any(StaleFlag::is_raised))
        {
            stale.raise();
            kept = self.sessions.get(access.clone(), now, open).await;
        }
        let (mut session, flag) = kept.map_err(|fault| fault.context(format!("EKS cluster `{}`", access.name)))?;
        session.stale_flags.push(flag);
        Ok(session)
    }

    async fn session(&self, access: &EksAccess) -> Result<Session, Fault> {
        let EksAccess { name, role, .. } = access;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err(Fault::permanent(
                "give the cluster's name, which has only letters, digits, `-` and `_`",
            ));
        }
        let aws = self.aws.as_ref().ok_or_else(Fault::without_aws)?;
        let region = access.region().map(Region::new).or_else(|| aws.region().cloned());
        let region = region.ok_or_else(|| Fault::permanent("no AWS region is set; set AWS_REGION"))?;

        let now = self.now();
        let (mut credentials, flag) = self.identities.get(None, now, |_| identity::own(aws, now)).await?;
        let mut stale_flags = vec![flag];
        if let Some(assumed) = role {
            // Call STS in Coracle's own region, because a VPC endpoint can reach only that region's STS.
            let own = Caller {
                aws,
                region: aws.region().unwrap_or(&region).clone(),
                credentials,
            };
            let flag;
            (credentials, flag) = self
                .identities
                .get(role.clone(), now, |_| own.assume(assumed, now))
                .await?;
            stale_flags.push(flag);
        }
        let caller = Caller {
            aws,
            region,
            credentials,
        };
        let (Endpoint { server, tls, remedies }, flag) = self
            .endpoints
            .get(access.clone(), now, |before| caller.locate(access, before, now))
            .await?;
        stale_flags.push(flag);

        let now = self.now();
        let renew_at = Some(token::renew_at(now, identity::expiry(&caller.credentials))?);
        let token = token::token(name, caller.region.as_ref(), caller.credentials, now)?;
        Ok(Session {
            stale_flags,
            renew_at,
            ..Session::with_token(&server, &token, &tls, remedies)?
        })
    }
}

/// Converts an SDK error. `denied` is the remedy to suggest for a 403.
fn fault<E: ProvideErrorMetadata + std::error::Error + 'static>(error: &SdkError<E>, denied: &str) -> Fault {
    let cause = error.message().map_or_else(|| error_chain(error), str::to_owned);
    match error.raw_response().map(|raw| raw.status().as_u16()) {
        _ if error
            .code()
            .is_some_and(|code| code.contains("Throttl") || code.contains("Expired")) =>
        {
            Fault::transient(cause)
        }
        Some(403) => Fault::permanent(format!("{cause}; {denied}")),
        Some(400..=428) => Fault::permanent(cause),
        _ => Fault::transient(cause),
    }
}

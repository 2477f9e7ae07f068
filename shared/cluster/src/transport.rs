//! Sending a request, with a concurrency limit, time limits and retries.

use std::{io::Read as _, sync::Arc, time::Duration};

use bytes::Bytes;
use coracle_protocol::{Backoff, Fault, error_chain};
use flate2::read::MultiGzDecoder;
use http::{
    HeaderValue, StatusCode,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, RETRY_AFTER},
};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use kube::client::Body;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    ClusterError,
    answer::{Answer, unusable},
    renewal::RenewableSession,
    request::Request,
    sign_in::{Session, explain},
    warning,
};

pub(crate) const REQUESTS_AT_ONCE: usize = 16;
const READ_LIMIT: Duration = Duration::from_secs(10);
/// A dry run passes through admission webhooks, which may take up to 30 seconds.
const DRY_RUN_LIMIT: Duration = Duration::from_secs(35);
/// The server's own limit on a request.
const MAX_WRITE_LIMIT: Duration = Duration::from_mins(1);
/// The pause before each retry, unless the server sends `Retry-After`.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), 4, Duration::from_secs(1));
const RETRIES: u32 = 2;
const RETRY_WINDOW: Duration = Duration::from_secs(10);
/// A retry with less time than this would only replace the previous error with a timeout.
const LEAST_FOR_RETRY: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(crate) struct Transport {
    pub(crate) session: Arc<RenewableSession>,
    /// The user that every request impersonates.
    pub(crate) user: Option<String>,
    /// The concurrency limit, which all connections to this cluster share.
    pub(crate) permits: Arc<Semaphore>,
}

type Outcome = Result<Answer, ClusterError>;

impl Transport {
    /// Sends a request that changes nothing. Its time limit starts once it has a permit, so that a busy cluster does
    /// not look unreachable.
    pub(crate) async fn read(&self, request: &Request) -> Outcome {
        let _turn = self.turn(READ_LIMIT).await?;
        self.send(request, Instant::now() + READ_LIMIT, is_transient).await
    }

    /// Sends a dry run. A slow one gives up its permit, so that one app's webhook does not delay the other apps.
    pub(crate) async fn dry_run(&self, request: Request) -> Outcome {
        let turn = self.turn(READ_LIMIT).await?;
        let request = request.with("dryRun", "All");
        let mut sending = Box::pin(self.send(&request, Instant::now() + DRY_RUN_LIMIT, is_transient));
        if let Ok(outcome) = timeout(READ_LIMIT, &mut sending).await {
            return outcome;
        }
        drop(turn);
        sending.await
    }

    /// Sends a write. It is retried only after a 429 or an authentication failure, because only those prove that it was
    /// not applied.
    pub(crate) async fn write(&self, request: &Request, limit: Duration) -> Outcome {
        let limit = limit.min(MAX_WRITE_LIMIT);
        let deadline = Instant::now() + limit;
        let _turn = self.turn(limit / 2).await?;
        self.send(request, deadline, |outcome| {
            outcome.as_ref().is_ok_and(|answer| answer.code() == 429)
        })
        .await
    }

    /// Sends a request through the service proxy. The response may be the Service's own, so a 401 does not renew the
    /// session. The request takes no permit, so that a hanging Service cannot delay a sync.
    pub(crate) async fn pass(&self, request: http::Request<Body>, limit: Duration) -> Outcome {
        let request = as_user(request, self.user.as_deref())?;
        let deadline = Instant::now() + limit;
        let (session, _) = signed_in(deadline, self.session.current()).await?;
        let late = |_| {
            Err(ClusterError::Unreachable(format!(
                "no answer within {}s",
                limit.as_secs()
            )))
        };
        timeout_at(deadline, session.exchange(request))
            .await
            .unwrap_or_else(late)
    }

    async fn turn(&self, limit: Duration) -> Result<SemaphorePermit<'_>, ClusterError> {
        let turn = timeout(limit, self.permits.acquire()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| not_sent("too many requests were waiting for this cluster"))
    }

    async fn send(&self, request: &Request, deadline: Instant, retry: fn(&Outcome) -> bool) -> Outcome {
        let (mut session, second) = signed_in(deadline, self.session.current()).await?;
        let user = self.user.as_deref();
        let mut outcome = session.attempts(request, user, deadline, retry).await;
        if !second
            && is_auth_failure(&outcome)
            && let Some(fresh) = signed_in(deadline, self.session.second_try()).await?
        {
            outcome = fresh.attempts(request, user, deadline, retry).await;
            session = fresh;
        }
        // The usual remedy is about Coracle's own permissions, which would not help the impersonated user.
        if let (Some(user), Ok(answer)) = (user, &outcome)
            && let Some(right) = answer.missing_permission().filter(|right| right.contains(user))
        {
            return Err(ClusterError::refused(
                403,
                format!("{right}; grant that service account the permission with a Role or a ClusterRole"),
            ));
        }
        session.with_remedy(outcome)
    }
}

fn as_user(mut request: http::Request<Body>, user: Option<&str>) -> Result<http::Request<Body>, ClusterError> {
    if let Some(user) = user {
        let value = HeaderValue::from_str(user)
            .map_err(|_| ClusterError::refused(400, "the name of the user to impersonate is not valid"))?;
        request.headers_mut().insert("impersonate-user", value);
    }
    Ok(request)
}

async fn signed_in<T>(deadline: Instant, sign_in: impl Future<Output = Result<T, Fault>>) -> Result<T, ClusterError> {
    let result = timeout_at(deadline, sign_in)
        .await
        .unwrap_or_else(|_| Err(Fault::transient("it took too long")));
    result.map_err(|fault| ClusterError::refused(401, format!("could not sign in again: {fault}")))
}

fn is_transient(outcome: &Outcome) -> bool {
    match outcome {
        // A 504 is not retried, because it is the server's own timeout.
        Ok(answer) => matches!(answer.code(), 429 | 500..=503),
        Err(error) => matches!(error, ClusterError::Unreachable(_)),
    }
}

/// Whether the request failed in the TLS handshake or in the server's authentication.
fn is_auth_failure(outcome: &Outcome) -> bool {
    match outcome {
        Ok(answer) => answer.status == StatusCode::UNAUTHORIZED,
        Err(error) => matches!(error, ClusterError::InvalidCertificate(_)),
    }
}

impl Session {
    async fn attempts(
        &self,
        request: &Request,
        user: Option<&str>,
        deadline: Instant,
        retry: fn(&Outcome) -> bool,
    ) -> Outcome {
        if Instant::now() >= deadline {
            return Err(not_sent("no time was left for it"));
        }
        // A request that was slow to fail would probably be slow to fail again.
        let retry_until = deadline.min(Instant::now() + RETRY_WINDOW);
        let mut outcome = self.attempt(request, user, deadline).await;
        for retries in 0..RETRIES {
            let pause = RETRY_BACKOFF.jittered(retries, deadline);
            let pause = outcome
                .as_ref()
                .ok()
                .and_then(|answer| answer.retry_after)
                .unwrap_or(pause);
            if !retry(&outcome) || time_until(retry_until) < pause.saturating_add(LEAST_FOR_RETRY) {
                break;
            }
            sleep(pause).await;
            outcome = self.attempt(request, user, deadline).await;
        }
        outcome
    }

    async fn attempt(&self, request: &Request, user: Option<&str>, deadline: Instant) -> Outcome {
        let limit = time_until(deadline);
        // Make the server time out first. It then stops working on a write that nobody waits for, and a hanging
        // admission webhook fails one object instead of making the cluster look unreachable.
        let request = as_user(request.to_http(limit * 9 / 10)?, user)?;
        let call = format!("{} {}", request.method(), request.uri().path());
        let exchange = self.exchange(request);
        let late = |_| {
            Err(ClusterError::Unreachable(format!(
                "no answer within {:.1}s",
                limit.as_secs_f64()
            )))
        };
        let began_at = Instant::now();
        let outcome = timeout_at(deadline, exchange).await.unwrap_or_else(late);
        let status = outcome.as_ref().ok().map(|answer| answer.status.as_u16());
        tracing::debug!(
            call,
            status,
            elapsed_ms = began_at.elapsed().as_millis(),
            "the cluster was called"
        );
        outcome
    }

    /// Uses `send`, because kube's other methods log the body of an error response.
    async fn exchange(&self, request: http::Request<Body>) -> Outcome {
        let accepts_gzip = request.headers().contains_key(ACCEPT_ENCODING);
        let response = self.client.send(request).await;
        let (head, body) = response.map_err(|error| no_response(&error))?.into_parts();
        let body = match Limited::new(body, MAX_ANSWER_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(error) => return Err(ClusterError::Unreachable(error_chain(&*error))),
        };
        let is_gzip = accepts_gzip && head.headers.get(CONTENT_ENCODING).is_some_and(|name| name == "gzip");
        let body = if is_gzip { decompress(&body)? } else { body };
        let retry_after = head
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(Answer {
            status: head.status,
            retry_after: retry_after.map(Duration::from_secs),
            warnings: warning::texts(&head.headers),
            body,
        })
    }

    fn with_remedy(&self, outcome: Outcome) -> Outcome {
        let Self { server, remedies, .. } = self;
        let error = match outcome {
            Ok(answer) if answer.status == StatusCode::UNAUTHORIZED => ClusterError::refused(
                401,
                format!(
                    "{server} did not accept Coracle's credentials; {}",
                    remedies.unauthorized
                ),
            ),
            Ok(answer) => {
                let Some(right) = answer.missing_permission() else {
                    return Ok(answer);
                };
                return Err(ClusterError::refused(403, format!("{right}; {}", remedies.forbidden)));
            }
            Err(ClusterError::Unreachable(cause)) => {
                ClusterError::Unreachable(format!("could not reach {server}: {cause}; {}", remedies.unreachable))
            }
            Err(ClusterError::InvalidCertificate(cause)) => ClusterError::InvalidCertificate(format!(
                "could not reach {server}: {cause}; check the CA and the server name that Coracle has for this cluster"
            )),
            other => return other,
        };
        self.mark_stale();
        Err(error)
    }
}

fn decompress(gzip: &[u8]) -> Result<Bytes, ClusterError> {
    let mut body = Vec::new();
    let mut decoder = MultiGzDecoder::new(gzip).take(MAX_ANSWER_BYTES as u64 + 1);
    match decoder.read_to_end(&mut body) {
        Ok(length) if length > MAX_ANSWER_BYTES => Err(too_large()),
        Ok(_) => Ok(body.into()),
        Err(_) => Err(unusable("it is not valid gzip")),
    }
}

fn too_large() -> ClusterError {
    unusable("it is larger than 256 MiB")
}

fn no_response(error: &kube::Error) -> ClusterError {
    match coracle_net::root_cause(error).downcast_ref() {
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::NoCertificatesPresented) => {
            ClusterError::InvalidCertificate(explain(error))
        }
        _ => ClusterError::Unreachable(explain(error)),
    }
}

fn time_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

/// Reported as a 429, which has the same meaning: nothing was done, the cluster may be healthy, and a retry may work.
fn not_sent(why: &str) -> ClusterError {
    ClusterError::refused(429, format!("the request was not sent: {why}"))
}

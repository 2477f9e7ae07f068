//! Avoids connecting to a Git host or a cluster that is known not to answer.

use std::time::Duration;

use coracle_core::util::CircuitBreaker;
use coracle_protocol::Fault;
use coracle_store::{Stored, Write, keys};

use crate::step::Step;

const BREAKER_TTL: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BreakerPolicy {
    /// Always connect. This is for polls, drift checks, and a user who waits for the answer.
    Bypass,
    Respect,
}

impl Step<'_> {
    /// Steps share only the result that there is no breaker. An open one is read again, because a probe may close it at
    /// any moment, and a step that used the old version would report an outage that has ended.
    pub(super) async fn read_breaker(&self, host: &str) -> Option<Stored<CircuitBreaker>> {
        let item_key = keys::circuit_breaker(host);
        let read = || async {
            match self.store.get(&item_key).await {
                Ok(Some(open)) => Err(Box::new(open)),
                Ok(None) | Err(_) => Ok(()),
            }
        };
        let shared = self.cache.closed_breakers.get(host.to_owned(), self.since(), read);
        shared.await.err().map(|open| *open)
    }

    /// Runs `call` unless the host's breaker is open. The inner fault of `call` says nothing about whether the host
    /// answers, so it leaves the breaker as it is. The breaker only saves time, so failures to read or write it are not
    /// reported.
    pub(crate) async fn with_circuit_breaker<T>(
        &self,
        host: &str,
        breaker: BreakerPolicy,
        call: impl Future<Output = Result<Result<T, Fault>, Fault>>,
    ) -> Result<T, Fault> {
        self.check_crash_backoff()?;
        let item_key = keys::circuit_breaker(host);
        let put = |circuit_breaker: &CircuitBreaker| {
            Write::put(&item_key, circuit_breaker)
                .ok()
                .map(|write| write.expires(self.now() + BREAKER_TTL))
        };
        let recall = self.read_breaker(host);
        let call = async { (self.now(), call.await, self.now()) };
        let (known, (started_at, result, ended_at)) = if breaker == BreakerPolicy::Bypass {
            futures_util::join!(recall, call)
        } else {
            let known = recall.await;
            if let Some(Stored {
                value: CircuitBreaker { fault, probe_at },
                version,
                ..
            }) = &known
            {
                let probe = put(&CircuitBreaker::new(fault, self.now())).map(|write| write.if_version(Some(version)));
                if self.now() < *probe_at || self.store.write(probe.into_iter().collect()).await.is_err() {
                    return Err(fault.clone());
                }
            }
            (known, call.await)
        };
        let write = match (
            &result,
            result
                .as_ref()
                .err()
                .and_then(|one| CircuitBreaker::shown_by(one, started_at, ended_at)),
        ) {
            (_, Some(circuit_breaker)) => put(&circuit_breaker),
            (Ok(Err(_)), _) => None,
            // Keep the breaker open: the probe may have failed quickly only because it joined another step's sign-in.
            (Err(fault), _) if fault.transient && breaker == BreakerPolicy::Respect => {
                known.and_then(|_| put(&CircuitBreaker::new(fault, ended_at)))
            }
            _ => known.map(|_| Write::delete(&item_key)),
        };
        self.store.write(write.into_iter().collect()).await.ok();
        result.flatten()
    }
}

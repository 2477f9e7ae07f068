//! Running a step under its subject's lease.

use std::time::Duration;

use coracle_core::records::{HoldsBlobs, Request};
use coracle_protocol::{Fault, Lane, Subject, Timestamp};
use coracle_store::{Keys, Lease, Store, StoreError, Stored, Write, slots};

use crate::{Engine, StepError, Turn};

/// How many requests a step has under way at once.
pub(crate) const FAN_OUT: usize = 16;
/// With their answers, these fit in the transaction that saves the step.
const REQUESTS_PER_STEP: usize = 25;
const LONGEST_WRITE: Duration = Duration::from_secs(15);

pub(crate) struct Step<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) store: &'a Store,
    pub(crate) subject: &'a Subject,
    pub(crate) lease: &'a Lease,
    pub(crate) keys: Result<&'a Keys, &'a Fault>,
    /// No new work begins after this, which leaves time to save.
    stop: Timestamp,
}

pub(crate) async fn leased(
    engine: &Engine,
    subject: &Subject,
    turn: &Turn,
    work: impl AsyncFnOnce(&Step<'_>) -> Result<(), StepError>,
) -> Result<(), StepError> {
    let Some(lease) = engine.store.claim(subject, engine.settings.lease).await? else { return Ok(()) };
    let now = engine.clock.now();
    let budget = turn.deadline.since(now);
    let step = Step {
        engine,
        store: &engine.store,
        subject,
        lease: &lease,
        keys: turn.keys.as_ref(),
        stop: now + budget * 2 / 3,
    };
    // The renewals live and die with the step: nothing may run on once Lambda freezes the process.
    let result = tokio::select! {
        biased;
        result = Box::pin(work(&step)) => result,
        () = keep(engine, &lease) => Err(StoreError::LeaseLost.into()),
        () = tokio::time::sleep(budget * 19 / 20) => Err(StepError::OutOfTime),
    };
    let again = match &result {
        // Its item stays due until another worker has taken over.
        Err(StepError::Store(StoreError::LeaseLost)) => {
            tracing::warn!(%subject, "the lease lapsed during a step");
            return Ok(());
        }
        Err(StepError::Store(StoreError::Conflict)) => engine.store.release(lease).await.map(|_| true)?,
        _ => engine.store.release(lease).await?,
    };
    if again {
        engine.wake(Lane::Urgent, [subject.clone()]).await?;
    }
    result.or_else(|error| if matches!(error, StepError::Store(StoreError::Conflict)) { Ok(()) } else { Err(error) })
}

/// Ends only when the lease is lost.
async fn keep(engine: &Engine, lease: &Lease) {
    loop {
        tokio::time::sleep(engine.settings.lease / 4).await;
        match engine.store.renew(lease).await {
            Ok(()) => {}
            Err(StoreError::LeaseLost) => return,
            Err(_) if lease.left(engine.clock.now()).is_zero() => return,
            Err(error) => tracing::warn!(%error, "a renewal failed, and will be tried again"),
        }
    }
}

impl Step<'_> {
    pub(crate) fn now(&self) -> Timestamp {
        self.engine.clock.now()
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.stop.since(self.now())
    }

    /// Gives up on `work` while there is still time to save the reason.
    pub(crate) async fn in_time<T>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let late = |_| Err(Fault::passing(format!("{what} did not end within the time that one step has")));
        tokio::time::timeout(self.time_left(), work).await.unwrap_or_else(late)
    }

    /// Kubernetes cannot see the lease, so each write to a cluster is given less time than the lease has left.
    pub(crate) async fn write_limit(&self) -> Result<Duration, StoreError> {
        if self.lease.left(self.now()) < self.engine.settings.lease / 2 {
            self.store.renew(self.lease).await?;
        }
        match self.lease.left(self.now()) {
            Duration::ZERO => Err(StoreError::LeaseLost),
            left => Ok((left * 4 / 5).min(LONGEST_WRITE)),
        }
    }

    pub(crate) async fn inbox(&self) -> Result<Vec<Stored<Request>>, StoreError> {
        // Commands that are only waiting their turn must not hide newer ones.
        let mut requests = self.store.page(&slots::inbox(self.subject), None, 40 * REQUESTS_PER_STEP).await?;
        requests.sort_by_key(|request| matches!(&request.value, Request::Command(command) if command.queued));
        requests.truncate(REQUESTS_PER_STEP);
        requests.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(requests)
    }

    pub(crate) fn consume(&self, request: &Stored<Request>) -> Write {
        Write::delete(&slots::inbox(self.subject).slot(&request.key))
    }

    /// Saves the writes that replace the record `before` with `after`, and retires the blobs that it no longer needs.
    pub(crate) async fn save<T: HoldsBlobs>(
        &self,
        before: Option<&T>,
        after: Option<&T>,
        writes: Vec<Write>,
    ) -> Result<String, StoreError> {
        let version = self.store.save(self.lease, writes).await?;
        let [before, after] = [before, after].map(|record| record.map(T::places).unwrap_or_default());
        self.store.retire(self.subject, &before, &after).await?;
        Ok(version)
    }
}

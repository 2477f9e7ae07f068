//! The context that a step works with while it holds its subject's lease.

mod cache;
mod deferral;
pub(crate) mod lease;
mod save;
mod subscriptions;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use coracle_core::{
    app::{Answer, Report, Request, Undelivered},
    util::{
        CrashLoopBackoff,
        reply::{MAX_ANSWER, weight},
    },
};
use coracle_protocol::{Fault, Settings, Subject, Timestamp};
use coracle_source::RenderMemory;
use coracle_store::{Keys, Lease, Store, StoreError, Stored, Write, keys};
use serde_json::Value;
use tracing::Instrument;

pub(crate) use self::{
    cache::{InvocationCache, Sequence},
    deferral::Deferral,
    save::{MAX_MESSAGE_DELAY, Requeue, Save, blobs_of},
};
use crate::{Engine, lock};

/// How many requests a step has in flight at once. A worker allows 16 for each cluster, so a step whose requests hang
/// leaves room for other steps.
pub(crate) const FAN_OUT: usize = 14;
/// The most inbox requests that one step handles. They must fit in the transaction that saves the step, together with
/// their answers. An app's step takes fewer if its save is large.
pub(crate) const REQUESTS_PER_STEP: usize = 20;
/// Each new app leaves one recheck in its repository's inbox and one in its cluster's, so there can be many.
const RECHECKS_PER_STEP: usize = 1000;
const RECHECKS_PER_WRITE: usize = 90;
/// How early a delayed message may arrive, by the receiver's clock.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_millis(500);
const LONGEST_WRITE: Duration = Duration::from_secs(15);
/// An admission webhook may take up to 30 seconds.
const LONGEST_SLOW_WRITE: Duration = Duration::from_secs(35);

pub(crate) struct Step<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) store: &'a Store,
    pub(crate) settings: &'a Settings,
    pub(crate) subject: &'a Subject,
    pub(crate) lease: &'a Lease,
    pub(crate) keys: Result<&'a Arc<Keys>, &'a Fault>,
    pub(crate) cache: &'a Arc<InvocationCache>,
    pub(crate) render_memory: RenderMemory,
    /// See [`Self::since`]. It starts when the lease was taken, because an earlier read could miss what the subject's
    /// last step saw or wrote.
    since: Mutex<Sequence>,
    /// No new work starts after this time, so that the step can still save.
    pub(crate) stop: Timestamp,
    has_backlog: bool,
    pub(crate) deferral: Deferral,
    /// Set while the subject backs off from a crash loop. The step then connects to nothing and renders nothing.
    pub(crate) crash_backoff: Option<CrashLoopBackoff>,
    /// The step's tracing span, with the values that stages have recorded in it.
    span: (tracing::Span, Mutex<BTreeSet<String>>),
}

impl Step<'_> {
    pub(crate) fn now(&self) -> Timestamp {
        self.engine.clock.now()
    }

    /// Adds the `revision` or the `operation` to the step's later log lines.
    pub(crate) fn log_with(&self, field: &'static str, value: &str) {
        let (span, recorded) = &self.span;
        let mut recorded = lock(recorded);
        // Text logs print a field once for each time that it was recorded.
        if recorded.insert(value.to_owned()) {
            span.record(field, value);
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.stop.since(self.now())
    }

    /// Whether the step may wait briefly in process. With a backlog it must free its worker, and ask for a later step.
    pub(crate) fn may_wait(&self) -> bool {
        !self.has_backlog && !self.time_left().is_zero()
    }

    /// This step may reuse any read that another step in the invocation began after this point.
    pub(crate) fn since(&self) -> Sequence {
        *lock(&self.since)
    }

    /// Stops reusing reads that began earlier. A step that learns of a change must also see everything written before
    /// it.
    pub(crate) fn require_fresh_reads(&self) {
        *lock(&self.since) = Sequence::now();
    }

    pub(crate) fn check_crash_backoff(&self) -> Result<(), Fault> {
        match &self.crash_backoff {
            Some(crash_backoff) => Err(crash_backoff.fault.clone()),
            None => Ok(()),
        }
    }

    /// Fails with a transient fault if `work` has not ended by [`Self::stop`], while there is still time to save the
    /// fault.
    pub(crate) async fn with_deadline<T, E: From<Fault>>(
        &self,
        what: &str,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let late = |_| Err(Fault::transient(format!("{what} did not end within the time that one step has")).into());
        tokio::time::timeout(self.time_left(), work).await.unwrap_or_else(late)
    }

    /// Renews the lease if needed. Renewals run on the step's own task, so long computations must call this regularly.
    pub(crate) async fn keep_lease(&self) {
        // If the lease is lost, the next save fails.
        self.write_limit().await.ok();
    }

    /// Returns the timeout for one write to a cluster. Kubernetes cannot check the lease, so the write must end before
    /// the lease does.
    pub(crate) async fn write_limit(&self) -> Result<Duration, StoreError> {
        self.time_under_lease(self.settings.lease / 2)
            .await
            .map(|limit| limit.min(LONGEST_WRITE))
    }

    /// Like [`Self::write_limit`], for a write that may wait for a slow admission webhook. It lengthens the lease for
    /// the rest of the step.
    pub(crate) async fn slow_write_limit(&self) -> Result<Duration, StoreError> {
        let usual = self.settings.lease;
        self.lease.lengthen(usual * 2);
        let limit = self.time_under_lease(usual * 3 / 2).await?;
        Ok(limit.min(self.time_left().clamp(LONGEST_WRITE, LONGEST_SLOW_WRITE)))
    }

    /// Renews the lease if it has less than `wanted` left. Returns the time that is safely within it.
    async fn time_under_lease(&self, wanted: Duration) -> Result<Duration, StoreError> {
        if self.lease.left(self.now()) < wanted {
            self.store.renew(self.lease).await?;
        }
        match self.lease.left(self.now()) {
            Duration::ZERO => Err(StoreError::LeaseLost),
            left => Ok(left * 4 / 5),
        }
    }

    async fn requests(&self, limit: usize) -> Result<Vec<Stored<Request>>, StoreError> {
        let requests = self.store.page(&keys::inbox(self.subject), None, limit).await?;
        if !requests.is_empty() {
            self.require_fresh_reads();
        }
        Ok(requests)
    }

    pub(crate) async fn inbox(&self) -> Result<Vec<Stored<Request>>, StoreError> {
        // Read more than one step handles and sort queued commands last, so that they do not hide newer requests.
        let mut requests = self.requests(50 * REQUESTS_PER_STEP).await?;
        requests.sort_by_key(|request| matches!(&request.value, Request::Command(command) if command.queued));
        requests.truncate(REQUESTS_PER_STEP);
        requests.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(requests)
    }

    /// Returns the writes that empty the inbox of a repository or a cluster. One poll or drift check serves all of its
    /// requests.
    pub(crate) async fn rechecks(&self) -> Result<Vec<Write>, StoreError> {
        Ok(self
            .requests(RECHECKS_PER_STEP)
            .await?
            .iter()
            .map(|request| self.consume(request))
            .collect())
    }

    /// Saves a poll or a drift check, and removes its `rechecks` from the inbox. A recheck that a crash leaves behind
    /// only causes one more check.
    pub(crate) async fn save_check(&self, save: Save<'_>, rechecks: Vec<Write>) -> Result<(), StoreError> {
        let mut parts = rechecks.chunks(RECHECKS_PER_WRITE).map(<[Write]>::to_vec);
        self.save(Save {
            writes: parts.next().unwrap_or_default(),
            ..save
        })
        .await?;
        for part in parts {
            self.store.write(part).await?;
        }
        Ok(())
    }

    /// For a step that only needs to know whether it was asked to run.
    pub(crate) async fn consume_inbox(&self) -> Result<Vec<Write>, StoreError> {
        Ok(self
            .inbox()
            .await?
            .iter()
            .map(|request| self.consume(request))
            .collect())
    }

    pub(crate) fn consume(&self, request: &Stored<Request>) -> Write {
        Write::delete(&keys::inbox(self.subject).item(&request.key))
    }

    /// Stores the data that answers a command. If the data is too large, the command is refused with a message that
    /// ends in `remedy`.
    pub(crate) async fn answer_with(&self, data: &Value, remedy: &str) -> Result<Answer, StoreError> {
        if weight(data) > MAX_ANSWER {
            return Ok(Answer::Refused(format!("the answer is over 5 MiB{remedy}")));
        }
        // No state points to the blob, so it gets its TTL at once.
        let blob = self.store.put_blob(self.subject, data, None).await?;
        self.store.expire(self.subject, &[&blob.location], &[]).await?;
        Ok(Answer::Data(blob))
    }

    /// Adds the writes that store `reports` to `writes`. Returns the outboxes to wake once they are saved.
    pub(crate) fn record_reports(
        &self,
        reports: &[Report],
        writes: &mut Vec<Write>,
    ) -> Result<Vec<Subject>, StoreError> {
        for report in reports {
            writes.push(self.store.report(report)?);
        }
        let outboxes: BTreeSet<_> = reports.iter().map(|report| Subject::Outbox(report.url.key())).collect();
        Ok(outboxes.into_iter().collect())
    }

    /// Returns the write that makes apps show this subject's delivery failures, or `None` if those are already stored.
    pub(crate) async fn publish_undelivered(&self, undelivered: &Undelivered) -> Result<Option<Write>, StoreError> {
        let item_key = keys::undelivered().item(self.subject);
        if self.store.value(&item_key).await?.unwrap_or_default() == *undelivered {
            return Ok(None);
        }
        Write::put_or_delete(&item_key, (!undelivered.is_empty()).then_some(undelivered)).map(Some)
    }
}

/// Runs one stage of a step in a span of its own, and logs how long it took.
/// The stage is boxed, so that the step's own future stays small.
pub(crate) fn stage<T>(name: &'static str, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let work = Box::pin(work).instrument(tracing::debug_span!("stage", stage = name));
    async move {
        let began_at = tokio::time::Instant::now();
        let result = work.await;
        tracing::debug!(
            stage = name,
            elapsed_ms = began_at.elapsed().as_millis(),
            "a stage ended"
        );
        result
    }
}

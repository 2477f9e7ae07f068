//! Runs Coracle's work, one step at a time.
//!
//! A *subject* is something that work is done for, such as an app, a repository or a cluster. A queue message names a
//! subject, and [`Engine::handle`] runs one *step* for it: take the subject's lease, do a bounded amount of work, save,
//! and release the lease. See `docs/internals/architecture.md`.
//!
//! The engine is given its clock, ids and adapters, and spawns no task, so the simulation can run it unchanged.

mod app;
mod appset;
mod cluster;
mod connect;
mod ecr;
mod fleet;
mod notify;
mod preview;
mod query;
mod repository;
mod scm;
mod self_check;
mod step;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use coracle_cluster::Clusters;
use coracle_core::{notify::Address, scm::PreviewId};
use coracle_protocol::{Clock, Fault, Ids, Message, Priority, Settings, Subject, Timestamp, Vault};
use coracle_queue::Queue;
use coracle_report::{Channels, Providers};
use coracle_script::Scripts;
use coracle_source::Sources;
use coracle_store::{Keys, Store, StoreError};
use tokio::sync::RwLock;

pub use crate::fleet::FleetScans;
use crate::{
    notify::{channel, fan_out},
    repository::Trigger,
    scm::{outbox, pull_requests},
    step::lease,
};

#[derive(Clone)]
pub struct Engine {
    pub store: Store,
    pub sources: Arc<dyn Sources>,
    pub clusters: Arc<dyn Clusters>,
    pub vault: Arc<dyn Vault>,
    pub scripts: Arc<dyn Scripts>,
    pub providers: Arc<dyn Providers>,
    pub channels: Arc<dyn Channels>,
    pub queue: Arc<dyn Queue>,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn Ids>,
    pub settings: Settings,
    /// Identifies this process among the workers.
    pub worker_id: String,
    pub fleet_scans: Arc<FleetScans>,
}

/// What the steps of one Lambda invocation share.
pub struct Invocation {
    deadline: Timestamp,
    keys: Result<Arc<Keys>, Fault>,
    /// Why the webhook secret is unusable. The self-check and `doctor` report it.
    webhook_fault: Option<Fault>,
    /// Steps share the process, so a step that may crash it takes the write lock and runs alone.
    isolation: RwLock<()>,
    cache: Arc<step::InvocationCache>,
    /// Whether several messages arrived at once, which means that work is queueing for the workers.
    has_backlog: bool,
}

impl Invocation {
    /// The host stops all work at `deadline`. If `keys` is an error, steps still run, and report it in the status.
    pub fn new(deadline: Timestamp, keys: Result<Keys, Fault>, webhook_fault: Option<Fault>, messages: usize) -> Self {
        Self {
            deadline,
            keys: keys.map(Arc::new),
            webhook_fault,
            isolation: RwLock::default(),
            cache: Arc::default(),
            has_backlog: messages > 1,
        }
    }
}

/// Why a step could not save. Its subject is still due, so the step is retried.
#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the step did not end before the function's deadline")]
    OutOfTime,
}

impl Engine {
    pub async fn handle(&self, message: &Message, invocation: &Invocation) -> Result<(), StepError> {
        match message {
            Message::Pushed(names) => repository::pushed(self, names, invocation).await,
            Message::PullRequestChanged(names) => pull_requests::announced(self, names).await,
            Message::EcrPushed(pushed) => Box::pin(ecr::pushed(self, pushed, invocation)).await,
            Message::Wake(Subject::SelfCheck) => self_check::run(self, invocation).await,
            Message::Wake(Subject::Batch(id)) => {
                self.wake(Priority::Urgent, self.store.finish_batch(id).await?).await;
                Ok(())
            }
            Message::Wake(subject) => {
                lease::run(self, subject, invocation, async |step| match subject {
                    Subject::App(name) => Box::pin(app::run(step, name)).await,
                    Subject::Set(name) => Box::pin(appset::run(step, name)).await,
                    Subject::Repository(key) => Box::pin(repository::run(step, key, Trigger::WakeUp)).await.map(drop),
                    Subject::Cluster(key) => Box::pin(cluster::run(step, key)).await,
                    Subject::Outbox(key) => Box::pin(outbox::run(step, key)).await,
                    Subject::PullRequests(key) => Box::pin(pull_requests::run(step, key)).await,
                    Subject::Preview(key, number) => {
                        Box::pin(preview::run(step, key, &PreviewId::new(*number, None))).await
                    }
                    Subject::MergeGroup(key, number, commit) => {
                        Box::pin(preview::run(step, key, &PreviewId::new(*number, Some(commit)))).await
                    }
                    Subject::EventBatches => Box::pin(fan_out::run(step)).await,
                    Subject::Channel(address) => Box::pin(channel::run(step, &Address(address.clone()))).await,
                    Subject::Query(_) => Box::pin(query::run(step, invocation)).await,
                    // These take no lease, and are handled above.
                    Subject::SelfCheck | Subject::Batch(_) => Ok(()),
                })
                .await
            }
        }
    }

    async fn wake(&self, priority: Priority, subjects: impl IntoIterator<Item = Subject>) {
        self.wake_after(Duration::ZERO, priority, subjects.into_iter().collect())
            .await;
    }

    /// A failed send only causes a delay, because the work is stored as due, or the next poll or drift check finds it.
    async fn wake_after(&self, delay: Duration, priority: Priority, subjects: Vec<Subject>) {
        let messages: Vec<_> = subjects.into_iter().map(Message::Wake).collect();
        if !messages.is_empty()
            && let Err(fault) = self.queue.send(priority, &messages, delay).await
        {
            tracing::warn!(%fault, "a wake-up was not sent, and is left to the schedule");
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

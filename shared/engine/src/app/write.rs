//! Carrying out one task. Each write follows a look at the lease, and carries the uid and version that were seen.

use std::time::Duration;

use coracle_core::{
    comparison::{Live, Present, Refusal, Resource, Verdict},
    discovery, health,
    object::{Desired, Manifest, absorb, tracking},
    records::Inventory,
    sync::{Action, Operation, Progress, SyncOptions, Task, last_look},
};
use coracle_protocol::{ApiResource, Fault};
use coracle_store::StoreError;
use serde_json::Value;

use super::observe::Observer;
use crate::session::{refusal, target};

/// How often a write is sent at once when its object keeps moving. After that it waits like any passing fault.
const TRIES: usize = 5;

pub(super) struct Writer<'a> {
    pub(super) observer: Observer<'a>,
    pub(super) inventory: &'a Inventory,
    pub(super) desired: &'a Desired,
    pub(super) options: &'a SyncOptions,
    pub(super) operation: &'a Operation,
}

pub(super) struct Effect {
    pub(super) task: Task,
    /// The object as an apply left it.
    pub(super) written: Option<Resource>,
}

enum Stop {
    Refused(Refusal),
    Store(StoreError),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Writer<'_> {
    pub(super) async fn work(&self, task: &Task) -> Result<Effect, StoreError> {
        let mut effect = Effect { task: task.clone(), written: None };
        for tried in 0..TRIES {
            if self.observer.step.time_left().is_zero() {
                break;
            }
            let done = match (&task.progress, &task.action) {
                (Progress::Settling(_), _) | (_, Action::Await | Action::Keep) => self.check(&mut effect.task).await,
                (_, Action::CreateNamespace) => self.create_namespace(&mut effect.task).await,
                (_, Action::Apply { absent, .. }) => {
                    self.apply(&mut effect, *absent && tried == 0 && task.progress == Progress::Pending).await
                }
                (_, Action::Prune { .. }) => self.prune(&mut effect.task).await,
            };
            match done {
                Ok(()) => break,
                Err(Stop::Store(error)) => return Err(error),
                Err(Stop::Refused(refusal)) => {
                    let conflict = matches!(refusal, Refusal::Conflict(_));
                    effect.task.progress = refusal.into();
                    if !conflict {
                        break;
                    }
                }
            }
        }
        Ok(effect)
    }

    /// No write begins after the operation's deadline, since readers then see it as ended.
    async fn limit(&self) -> Result<Duration, Stop> {
        let step = self.observer.step;
        match step.write_limit().await?.min(self.operation.deadline.since(step.now())) {
            Duration::ZERO => Err(Refusal::Unavailable("the deadline has passed".into()).into()),
            limit => Ok(limit),
        }
    }

    async fn read(&self, task: &Task) -> Result<Option<Present>, Refusal> {
        let live = self.observer.session.get(&task.key, &task.api_version).await?;
        Ok(live.map(|live| Present::new(&task.key, &live, Verdict::Same, self.observer.hasher)))
    }

    async fn check(&self, task: &mut Task) -> Result<(), Stop> {
        task.progress = match self.read(task).await {
            Ok(live) => task.judge(live.as_ref()),
            Err(refusal) => Progress::Settling(refusal.into_fault().context("it could not be read").message),
        };
        Ok(())
    }

    fn writable(&self, task: &Task) -> Result<&ApiResource, Refusal> {
        let resource = discovery::writable(&self.observer.session.discovery, &task.key, &task.api_version);
        resource.map_err(|fault| Refusal::Unavailable(fault.message))
    }

    async fn create_namespace(&self, task: &mut Task) -> Result<(), Stop> {
        let session = self.observer.session;
        let done = match session.get(&task.key, &task.api_version).await? {
            Some(live) if health::is_terminating(&live) => {
                return Err(Refusal::Unavailable(health::terminating(&live)).into());
            }
            Some(_) => "unchanged",
            None => {
                let body = Manifest::namespace(&task.key).guarded(None);
                let created =
                    session.cluster.apply(target(self.writable(task)?, &task.key), &body, true, self.limit().await?);
                created.await.map(|_| "created").map_err(|error| refusal(error, None))?
            }
        };
        task.progress = Progress::Done(done.into());
        Ok(())
    }

    async fn apply(&self, effect: &mut Effect, absent: bool) -> Result<(), Stop> {
        let (Observer { session, hasher, .. }, task) = (&self.observer, &mut effect.task);
        let target = target(self.writable(task)?, &task.key);
        let Some(manifest) = self.desired.manifests.get(&task.key) else {
            // Its kind arrived after the plan was made, and is not of the scope that the plan assumed.
            task.progress = Progress::Failed(Fault::passing("its kind has changed since the sync began"));
            return Ok(());
        };
        let mut live = if absent { None } else { session.get(&task.key, &task.api_version).await? };
        if let Some(seen) = &live {
            self.check_owner(task, seen).await?;
            if let Some(patch) = absorb(seen) {
                let patched = session.cluster.patch(target, &patch, self.limit().await?).await;
                live = Some(patched.map_err(|error| refusal(error, [seen]))?);
            }
        }
        let (body, validate) = (manifest.guarded(live.as_ref()), self.options.validates(&manifest.directives));
        let applied = session.cluster.apply(target, &body, validate, self.limit().await?).await;
        let applied = applied.map_err(|error| refusal(error, live.iter().chain([&body])))?;

        let present = Present::new(&task.key, &applied, Verdict::Same, hasher);
        task.progress = task.judge(Some(&present));
        let (key, api_version, wanted) =
            (task.key.clone(), task.api_version.clone(), Some(hasher.value(&manifest.body)));
        effect.written = Some(Resource { key, api_version, wanted, live: Live::Present(present) });
        Ok(())
    }

    async fn check_owner(&self, task: &Task, live: &Value) -> Result<(), Stop> {
        if health::is_terminating(live) {
            return Err(Refusal::Unavailable(health::terminating(live)).into());
        }
        match tracking::owner(live, &task.key).filter(|owner| *owner != self.observer.app.name) {
            Some(owner) if self.observer.wanted_by(&owner).await?.contains(&task.key) => {
                Err(Refusal::Blocked(format!("it belongs to the app `{owner}`")).into())
            }
            _ => Ok(()),
        }
    }

    async fn prune(&self, task: &mut Task) -> Result<(), Stop> {
        let Observer { session, app, .. } = self.observer;
        let live = self.read(task).await?;
        let progress = task.judge(live.as_ref());
        let (Some(live), Progress::Settling(_)) = (live, &progress) else {
            task.progress = progress;
            return Ok(());
        };
        let options = self.options.delete_options(&live);
        let (key, api_version) = (task.key.clone(), task.api_version.clone());
        let resource = Resource { key, api_version, wanted: None, live: Live::Present(live) };
        let entry = self.inventory.get(&session.key, &task.key);
        if let Some(reason) = last_look(&resource, entry, &app.name, self.options, self.operation.purpose) {
            task.keep(reason);
            return Ok(());
        }
        if let Ok(Some(kind)) = discovery::readable(&session.discovery, &task.key, &task.api_version) {
            let deleted = session.cluster.delete(target(kind, &task.key), &options, self.limit().await?).await;
            deleted.map_err(|error| refusal(error, None))?;
        }
        task.progress = Progress::Settling("it is being deleted".into());
        Ok(())
    }
}

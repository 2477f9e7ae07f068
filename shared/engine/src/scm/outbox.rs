//! A repository's outbox step: collects the reports of apps and previews, and sends the commit statuses and comments
//! that the Git provider does not show yet.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    preview::Cut,
    revision::RepoSubscription,
    scm::{Delivery, Ledger, OutboxState, PENDING_APPS_TIMEOUT},
    spec::provider::Reporting,
};
use coracle_protocol::{Fault, Permission, Priority, ProviderAccess, RepoKey, Revision, Subject};
use coracle_report::{Comment, ProviderError};
use coracle_store::{AppWithState, StoreError, Stored, Write, keys};

use crate::{
    StepError,
    step::{Requeue, Save, Step},
};

/// The reports are deleted in the transaction that saves the ledger, so they must fit in it.
const REPORTS_PER_SAVE: usize = 90;

struct Outbox<'a> {
    step: &'a Step<'a>,
    key: &'a RepoKey,
    saved: Option<OutboxState>,
    ledger: Ledger,
}

pub(crate) async fn run(step: &Step<'_>, key: &RepoKey) -> Result<(), StepError> {
    let stored = step.store.get(&keys::outbox(key)).await?;
    let (earlier_due, saved) = stored.map_or((None, None), |stored| (stored.due, Some(stored.value)));
    let ledger = match step
        .store
        .blob_or_default(step.subject, saved.as_ref().map(|saved| &saved.ledger))
        .await
    {
        Err(StoreError::Unreadable { .. }) => Ledger::default(),
        ledger => ledger?,
    };
    let mut outbox = Outbox {
        step,
        key,
        saved,
        ledger,
    };
    let mut taken = outbox.read_reports().await?;
    while taken.len() == REPORTS_PER_SAVE && !step.time_left().is_zero() {
        outbox.save(taken, Requeue::if_step_crashes(step)).await?;
        taken = outbox.read_reports().await?;
    }
    let Some(url) = outbox.ledger.url.clone() else {
        return Ok(());
    };
    let reporting = step.reporting(&url).await?;
    let awaited = outbox.awaited().await?;
    if let Some(reporting) = &reporting {
        let deliveries = outbox.ledger.begin(&awaited, step.now());
        if !deliveries.is_empty() {
            outbox
                .save(std::mem::take(&mut taken), Requeue::if_step_crashes(step))
                .await?;
            Box::pin(outbox.deliver(reporting, &deliveries)).await;
        }
    } else {
        outbox.ledger = Ledger::default();
    }
    let due = outbox.ledger.finish(&awaited, step.now());
    taken.extend(step.publish_undelivered(&outbox.ledger.undelivered()).await?);
    outbox
        .save(taken, Requeue::at(due, Priority::Scheduled, earlier_due, step.now()))
        .await?;
    Ok(())
}

impl Outbox<'_> {
    /// Adds a page of reports to the ledger. Returns the writes that delete them from the table.
    async fn read_reports(&mut self) -> Result<Vec<Write>, StoreError> {
        let mut writes = Vec::new();
        for (report, delete) in self.step.store.oldest_reports(self.key, REPORTS_PER_SAVE).await? {
            self.ledger.take(report, self.step.now());
            writes.push(delete);
        }
        Ok(writes)
    }

    async fn save(&mut self, writes: Vec<Write>, requeue: Requeue) -> Result<(), StoreError> {
        let step = self.step;
        let before = self.saved.as_ref();
        let ledger = step
            .store
            .put_blob(step.subject, &self.ledger, before.map(|saved| &saved.ledger))
            .await?;
        let state = OutboxState { ledger };
        let save = Save::of(&keys::outbox(self.key), before, Some(&state), requeue)?;
        step.save(Save { writes, ..save }).await?;
        self.saved = Some(state);
        Ok(())
    }

    /// Returns the commits that some app has not processed yet, or whose reports are not in the ledger yet.
    async fn awaited(&self) -> Result<BTreeSet<Revision>, StoreError> {
        let store = self.step.store;
        if !self.ledger.waits_for_pending_apps(self.step.now()) {
            return Ok(BTreeSet::new());
        }
        let commit_log = store.commit_log(self.key).await?;
        let subscriptions = store.list(&keys::subscriptions(self.key)).await?;
        // A set redefines its apps before it saves its subscription, so this later read finds them.
        let redefined = Box::pin(self.redefined_apps(&subscriptions)).await?;
        // An app saves its report together with its subscription, so this later read finds the reports of every
        // subscription above.
        let later = store.oldest_reports(self.key, REPORTS_PER_SAVE * 2).await?;
        let mut awaited: BTreeSet<_> = later
            .into_iter()
            .filter_map(|(report, _)| self.ledger.lacks(&report))
            .collect();
        let mut references = BTreeSet::new();
        for found in commit_log
            .iter()
            .map(|one| &one.resolution)
            .filter(|one| references.insert(&one.reference))
        {
            let is_awaited = subscriptions.iter().any(|Stored { key, value, .. }| {
                let is_behind = || value.seen().any(|seen| seen.is_behind(found));
                value.lacks(found, &commit_log) || (redefined.contains(key) && is_behind())
            });
            awaited.extend(found.commit.clone().ok().filter(|_| is_awaited));
        }
        Ok(awaited)
    }

    /// Returns the subscribers that have a new definition which they have not rendered yet. The commit may be its cause,
    /// although it changed none of their files.
    async fn redefined_apps(&self, subscriptions: &[Stored<RepoSubscription>]) -> Result<BTreeSet<String>, StoreError> {
        let store = self.step.store;
        let since = self.step.now() - PENDING_APPS_TIMEOUT;
        let mut changed = store.apps_changed_since(since).await?.unwrap_or_default();
        let subscribers: BTreeSet<_> = subscriptions.iter().map(|one| one.key.as_str()).collect();
        changed.retain(|name| subscribers.contains(name.as_str()));
        let apps = AppWithState::named(store, &changed).await?.into_iter();
        let pending = apps.filter(|app| !app.state.has_attempted(&app.definition) || app.state.waits_for_ancestor());
        Ok(pending.map(|app| app.definition.name.to_string()).collect())
    }

    async fn deliver(&mut self, to: &Reporting, deliveries: &[Delivery]) {
        let step = self.step;
        let has_failures = !self.ledger.undelivered().is_empty();
        for delivery in deliveries {
            if step.time_left() < Duration::from_secs(1) || self.ledger.is_put_off(delivery, step.now()) {
                continue;
            }
            let sent = async {
                step.check_crash_backoff()?;
                let permission = if matches!(delivery, Delivery::Status { .. }) {
                    Permission::WriteStatuses
                } else {
                    Permission::WriteRequests
                };
                self.send(to, &step.sign_in_to(to, &[permission], has_failures).await?, delivery)
                    .await
            };
            let sent = step.with_deadline("the call", Box::pin(sent)).await;
            match sent {
                Ok(id) => self.ledger.delivered(delivery, id, step.now()),
                Err(ProviderError { fault, retry_after }) => {
                    self.ledger.record_failure(delivery, &fault, retry_after, step.now());
                }
            }
        }
    }

    /// Sends one commit status or comment. For a comment, returns its id.
    async fn send(
        &self,
        to: &Reporting,
        access: &ProviderAccess,
        delivery: &Delivery,
    ) -> Result<Option<u64>, ProviderError> {
        let providers = &self.step.engine.providers;
        match delivery {
            Delivery::Status { commit, name, status } => {
                let context = format!("{}{name}", to.context);
                let status = status.clone().cut(to.provider);
                providers
                    .set_status(access, commit, &context, &status)
                    .await
                    .map(|()| None)
            }
            Delivery::Comment { number, known } => match self.comment(to, *number, known.is_some()).await? {
                Some(body) => {
                    let comment = Comment {
                        request: *number,
                        marker: &to.marker(),
                        body: &body,
                        known: *known,
                    };
                    providers.comment(access, &comment).await.map(Some)
                }
                None => Ok(*known),
            },
        }
    }

    /// Returns the comment's text, or `None` if the pull request has been closed or there is nothing worth a comment.
    async fn comment(&self, to: &Reporting, number: u64, exists: bool) -> Result<Option<String>, Fault> {
        let store = self.step.store;
        let state = store.value(&keys::previews(self.key).item(&number)).await?;
        let Some(result) = state.and_then(|state| state.result).filter(|_| to.previews) else {
            return Ok(None);
        };
        let preview = store.blob(&Subject::Preview(self.key.clone(), number), &result).await?;
        let command = format!("coracle repo preview {} {number}", to.url);
        let cut = Cut {
            bytes: to.provider.longest_comment(),
            command: &command,
        };
        Ok((exists || preview.is_worth_a_comment()).then(|| preview.markdown(Some(&to.marker()), Some(cut))))
    }
}

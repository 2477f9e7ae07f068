//! Waits for the parent apps and ApplicationSets above a definition. This keeps an app from deploying a commit under a
//! spec that the same commit replaces.

use std::time::Duration;

use coracle_core::{
    app::AncestorWait,
    fleet::{ancestors::Ancestors, hierarchy::ParentState},
    k8s::kind::Kind,
    revision::ResolvedRef,
    spec::{AppDefinition, owner},
};
use coracle_protocol::Backoff;
use coracle_store::{StoreError, keys};

use crate::step::Step;

/// A parent is woken by the same push, so it is usually only a moment behind.
const POLL_BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), 2, Duration::from_secs(1));
const POLLS: u32 = 4;

impl Step<'_> {
    /// Returns the wait that remains, and the ancestors as they were last read. They are read only for a new commit, or
    /// to end an earlier wait. `refs` have just been resolved, and `before` are the refs that were last acted on.
    pub(crate) async fn wait_for_ancestors(
        &self,
        kind: Kind,
        definition: &AppDefinition,
        refs: &[ResolvedRef],
        before: &[ResolvedRef],
        wait: Option<&AncestorWait>,
        timeout: Duration,
    ) -> Result<(Option<AncestorWait>, Ancestors), StoreError> {
        let is_new = |one: &ResolvedRef| {
            one.resolution.commit.is_ok() && !before.iter().any(|old| old.resolution == one.resolution)
        };
        let may_hold = refs.iter().any(is_new);
        if !may_hold && wait.is_none() {
            return Ok((None, Ancestors::default()));
        }
        let refs = AncestorWait::backdate(wait, refs);
        let mut poll_delays = POLL_BACKOFF.delays(POLLS).filter(|_| may_hold && wait.is_none());
        let mut awaited = None;
        loop {
            let ancestors = Box::pin(self.ancestors(kind, definition)).await?;
            let Some(blocking) = ancestors.blocking(kind, definition, &refs, false) else {
                return Ok((None, ancestors));
            };
            self.engine.confirm([&blocking.freshness]).await;
            if let Some(delay) = poll_delays
                .next()
                .filter(|_| blocking.state == ParentState::Pending && self.may_wait())
            {
                tokio::time::sleep(delay).await;
                continue;
            }
            // The ancestor is read once more after this, because it wakes only those that registered before its save.
            if let Some(subject) = blocking.kind.subject(&blocking.name).filter(|_| awaited.is_none()) {
                self.await_change(awaited.insert(subject)).await;
                continue;
            }
            let wait = AncestorWait::after(wait, &blocking.who(), &blocking.state, may_hold, timeout, self.now());
            return Ok((wait.map(|wait| wait.with_refs(&refs)), ancestors));
        }
    }

    /// Reads a definition's ancestors. Fails with a conflict if they have just replaced the definition. That change
    /// queues a step, which will use the new one.
    pub(crate) async fn ancestors(&self, kind: Kind, definition: &AppDefinition) -> Result<Ancestors, StoreError> {
        if owner::owner(definition).is_none() {
            return Ok(Ancestors::default());
        }
        let ancestors = self.store.ancestors(kind, definition).await?;
        let latest = self
            .store
            .value(&keys::definitions(kind).item(&definition.name))
            .await?;
        if latest.is_some_and(|latest| latest.digest() != definition.digest()) {
            return Err(StoreError::Conflict);
        }
        Ok(ancestors)
    }
}

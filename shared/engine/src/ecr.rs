//! Polls the repositories that a push to ECR concerns. Most pushes are images that no app follows, and write nothing.

use coracle_core::revision::EcrPush;
use coracle_protocol::{EcrRepository, RepoKey, Subject};
use coracle_store::{Store, StoreError, keys};

use crate::{
    Engine, Invocation, StepError,
    repository::{self, Trigger},
    step::{Step, lease},
};

pub(crate) async fn pushed(engine: &Engine, pushed: &EcrRepository, invocation: &Invocation) -> Result<(), StepError> {
    let followed = Box::pin(followed(&engine.store, pushed)).await?;
    for key in &followed {
        let subject = Subject::Repository(key.clone());
        let poll = async |step: &Step<'_>| Box::pin(repository::run(step, key, Trigger::Push)).await.map(drop);
        lease::run(engine, &subject, invocation, poll).await?;
    }
    Ok(())
}

/// Returns the repositories whose last poll resolved a reference that the push can move. An app that subscribed after
/// that poll has asked for another.
async fn followed(store: &Store, pushed: &EcrRepository) -> Result<Vec<RepoKey>, StoreError> {
    // Every push costs these reads, so use the cheaper kind. A stale one only leaves the push to the next poll.
    let cheap = store.eventually_consistent();
    let mut definitions = cheap.values(&keys::repositories()).await?;
    definitions.extend(cheap.values(&keys::templates()).await?);
    let push = EcrPush::new(pushed, &definitions);
    let candidates = push.keys();
    let states = cheap.repository_states(&candidates).await?;
    let mut followed = Vec::new();
    for state in states {
        let subject = Subject::Repository(state.key.clone());
        let polled = store.blob(&subject, &state.resolutions).await?;
        if polled.iter().any(|one| push.can_move(&one.reference)) {
            followed.push(state.key);
        }
    }
    Ok(followed)
}

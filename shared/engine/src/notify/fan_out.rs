//! Copies each event batch into notifications for its recipients. This step calls no outside host.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::notify::EventBatch;
use coracle_protocol::{Priority, Subject, Timestamp};
use coracle_store::{StoreError, Write, keys};

use crate::{StepError, step::Step};

const BATCHES_AT_ONCE: usize = 200;
/// This many notifications of the largest size fit in one transaction.
pub(super) const WRITES_AT_ONCE: usize = 40;
/// How long the queue message has to arrive before the sweep may send another.
const GRACE: Duration = Duration::from_secs(2);

pub(super) fn post((key, event_batch): &(String, EventBatch), now: Timestamp) -> Result<Write, StoreError> {
    Ok(Write::put(&keys::event_batches().item(key), event_batch)?.due(&Subject::EventBatches, now + GRACE))
}

pub(crate) async fn run(step: &Step<'_>) -> Result<(), StepError> {
    let event_batches = step.store.page(&keys::event_batches(), None, BATCHES_AT_ONCE).await?;
    let mut writes = Vec::new();
    let mut woken = BTreeSet::new();
    for (address, notification) in event_batches
        .iter()
        .flat_map(|event_batch| event_batch.value.notifications())
    {
        writes.push(Write::put(
            &keys::notifications(address).item(&notification.key()),
            &notification,
        )?);
        woken.insert(Subject::Channel(address.0.clone()));
    }
    // The event batches are deleted last. A step that crashes is then repeated, and writes the same notifications.
    for channel in &woken {
        writes.push(step.store.recheck(channel)?);
    }
    writes.extend(
        event_batches
            .iter()
            .map(|event_batch| Write::delete(&keys::event_batches().stored(&event_batch.key))),
    );
    for some in writes.chunks(WRITES_AT_ONCE) {
        step.store.save(step.lease, some.to_vec()).await?;
    }
    woken.extend((event_batches.len() == BATCHES_AT_ONCE).then_some(Subject::EventBatches));
    step.engine.wake(Priority::Scheduled, woken).await;
    Ok(())
}

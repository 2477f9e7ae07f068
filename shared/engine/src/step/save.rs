//! Saves a subject's state, and queues whatever must run next.

use std::time::Duration;

use coracle_core::util::{BlobLocation, HoldsBlobs};
use coracle_protocol::{Priority, Subject, Timestamp};
use coracle_store::{StoreError, Write, keys::ItemKey};
use serde::Serialize;

use super::{CLOCK_SKEW, Step};

/// The longest delay of a message. Anything that is due later is left to the sweep.
pub(crate) const MAX_MESSAGE_DELAY: Duration = Duration::from_mins(2);

/// When a subject's next step runs, and which other subjects it wakes. By default there is no next step.
#[derive(Default)]
pub(crate) struct Requeue {
    at: Option<Timestamp>,
    /// The queue for the subject's own message. Without one, the sweep finds the stored due time.
    priority: Option<Priority>,
    wake: Vec<(Priority, Subject)>,
}

impl Requeue {
    /// For periodic work, which needs no message.
    pub(crate) fn by_sweep(at: Timestamp) -> Self {
        Self {
            at: Some(at),
            ..Self::default()
        }
    }

    /// For a save in the middle of a step. If the step then crashes, the subject is due when its lease lapses.
    pub(crate) fn if_step_crashes(step: &Step<'_>) -> Self {
        Self::by_sweep(step.now() + step.settings.lease)
    }

    /// `earlier` is the due time that the last step stored. If its message will arrive in time, no other is sent.
    /// Otherwise every stray wake-up would start a chain of messages of its own.
    pub(crate) fn at(at: Option<Timestamp>, priority: Priority, earlier: Option<Timestamp>, now: Timestamp) -> Self {
        let Some(at) = at else { return Self::default() };
        if at.since(now) > MAX_MESSAGE_DELAY {
            return Self::by_sweep(at);
        }
        match earlier {
            Some(earlier) if (now + CLOCK_SKEW..=at).contains(&earlier) => Self::by_sweep(earlier),
            _ => Self {
                at: Some(at),
                priority: Some(priority),
                wake: Vec::new(),
            },
        }
    }

    pub(crate) fn waking(mut self, priority: Priority, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.wake
            .extend(subjects.into_iter().map(|subject| (priority, subject)));
        self
    }

    pub(crate) fn due(&self) -> Option<Timestamp> {
        self.at
    }
}

/// One transaction under the step's lease.
#[derive(Default)]
pub(crate) struct Save<'a> {
    /// The write that puts or deletes the subject's state. It gets the due time of `requeue`.
    pub(crate) state: Option<Write>,
    pub(crate) writes: Vec<Write>,
    /// The state's blobs before and after the save. A blob that is no longer needed gets a TTL.
    pub(crate) old_blobs: Vec<&'a BlobLocation>,
    pub(crate) new_blobs: Vec<&'a BlobLocation>,
    pub(crate) requeue: Requeue,
}

impl<'a> Save<'a> {
    /// Replaces the state `before` with the state `after`. With no `after`, it deletes the state.
    pub(crate) fn of<T: Serialize + HoldsBlobs>(
        item_key: &ItemKey<T>,
        before: Option<&'a T>,
        after: Option<&'a T>,
        requeue: Requeue,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            state: Some(Write::put_or_delete(item_key, after)?),
            writes: Vec::new(),
            old_blobs: blobs_of(before),
            new_blobs: blobs_of(after),
            requeue,
        })
    }
}

pub(crate) fn blobs_of<T: HoldsBlobs>(state: Option<&T>) -> Vec<&BlobLocation> {
    state.map(T::locations).unwrap_or_default()
}

impl Step<'_> {
    /// Saves, and then sends the queue messages. The due time is stored first, so a lost message only causes a delay.
    /// Returns the version of the saved items.
    pub(crate) async fn save(&self, save: Save<'_>) -> Result<String, StoreError> {
        let Save {
            state,
            mut writes,
            old_blobs,
            new_blobs,
            requeue,
        } = save;
        writes.extend(state.map(|state| match requeue.at {
            Some(at) => state.due(self.subject, at),
            None => state,
        }));
        let version = self.store.save(self.lease, writes).await?;
        self.store.expire(self.subject, &old_blobs, &new_blobs).await?;
        for priority in [Priority::Urgent, Priority::Scheduled] {
            let subjects = requeue
                .wake
                .iter()
                .filter(|(own, _)| *own == priority)
                .map(|(_, subject)| subject.clone());
            self.engine.wake(priority, subjects.collect::<Vec<_>>()).await;
        }
        if let (Some(at), Some(priority)) = (requeue.at, requeue.priority) {
            self.engine
                .wake_after(at.since(self.now()), priority, vec![self.subject.clone()])
                .await;
        }
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_sent_unless_one_is_in_flight_or_the_delay_is_too_long() {
        let at = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        let requeue = |due, earlier: Option<i64>| {
            let requeue = Requeue::at(Some(at(due)), Priority::Urgent, earlier.map(at), at(100));
            (requeue.due().unwrap(), requeue.priority.is_some())
        };
        assert_eq!(requeue(130, None), (at(130), true));
        assert_eq!(requeue(130, Some(110)), (at(110), false));
        assert_eq!(requeue(130, Some(100)), (at(130), true));
        assert_eq!(requeue(130, Some(140)), (at(130), true));
        assert_eq!(requeue(900, Some(110)), (at(900), false));
    }
}

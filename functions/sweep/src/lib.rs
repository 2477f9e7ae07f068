//! Wakes whatever the table says is due: repositories, clusters, retries and abandoned steps.

use std::time::Duration;

use coracle_protocol::{Fault, Message, Priority, Subject};
use coracle_queue::Queue;
use coracle_store::{Store, keys};

/// Returns the number of subjects woken. A subject stays due, and is woken again, until its step has saved.
pub async fn sweep(store: &Store, queue: &dyn Queue) -> Result<usize, Fault> {
    let mut due = store.due().await?;
    // On a new table, nothing has yet made the self-check due.
    if store.get(&keys::self_check()).await?.is_none() {
        due.insert(Subject::SelfCheck);
    }
    let messages: Vec<_> = due.into_iter().map(Message::Wake).collect();
    queue.send(Priority::Scheduled, &messages, Duration::ZERO).await?;
    Ok(messages.len())
}

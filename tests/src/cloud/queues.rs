//! The two queues, and Lambda's pollers on them.

use std::{
    sync::{Condvar, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{SETTLING, lambda::Pool};
use crate::{TIMEOUT, unique};

pub(super) const URGENT: &str = "urgent";
pub(super) const SCHEDULED: &str = "scheduled";
/// The queue of each poller, with the template's default concurrency.
pub(super) const POLLERS: [&str; 6] = [URGENT, URGENT, URGENT, URGENT, SCHEDULED, SCHEDULED];
const BATCH: usize = 10;
/// An app with a permanent failure is retried indefinitely, after 30 seconds less up to a fifth for jitter.
pub(super) const RETRY: Duration = Duration::from_secs(23);
/// The delay before the first recheck of a rollout.
pub(super) const FIRST_POLL_DELAY: Duration = Duration::from_secs(2);

struct Message {
    queue: String,
    due: Instant,
    delay: Duration,
    body: String,
}

#[derive(Default)]
struct State {
    waiting: Vec<Message>,
    under_way: usize,
    failures: Vec<String>,
    closed: bool,
}

#[derive(Default)]
pub(super) struct Queues {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queues {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    pub(super) fn send(&self, queue: &str, bodies: impl IntoIterator<Item = (String, Duration)>) {
        let now = Instant::now();
        let messages = bodies.into_iter().map(|(body, delay)| Message {
            queue: queue.into(),
            due: now + delay,
            delay,
            body,
        });
        self.change(|state| state.waiting.extend(messages));
    }

    pub(super) fn close(&self) {
        self.change(|state| state.closed = true);
    }

    fn receive(&self, queue: &str) -> Option<Vec<Value>> {
        let mut state = self.state.lock().unwrap();
        while !state.closed {
            let now = Instant::now();
            let ready = state
                .waiting
                .extract_if(.., |one| one.queue == queue && one.due <= now)
                .take(BATCH);
            let records: Vec<_> = ready
                .map(|one| json!({"messageId": unique("message"), "body": one.body}))
                .collect();
            if !records.is_empty() {
                state.under_way += 1;
                return Some(records);
            }
            let next = state
                .waiting
                .iter()
                .filter(|one| one.queue == queue)
                .map(|one| one.due - now)
                .min();
            state = self.changed.wait_timeout(state, next.unwrap_or(TIMEOUT)).unwrap().0;
        }
        None
    }

    pub(super) fn poll(&self, queue: &str, reconcile: &Pool) {
        while let Some(records) = self.receive(queue) {
            let event = json!({"Records": records});
            let answer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| reconcile.invoke(&event).0));
            let is_well = answer.is_ok_and(|answer| answer["batchItemFailures"] == json!([]));
            self.change(|state| {
                state.under_way -= 1;
                state.failures.extend((!is_well).then(|| event.to_string()));
            });
        }
    }

    /// Waits until no invocation is running and both queues hold only messages delayed by `ignored` or more. Returns
    /// the events that failed.
    pub(super) fn drain(&self, ignored: Duration) -> Vec<String> {
        let is_busy = |state: &mut State| state.under_way > 0 || state.waiting.iter().any(|one| one.delay < ignored);
        let (mut state, wait) = self
            .changed
            .wait_timeout_while(self.state.lock().unwrap(), SETTLING, is_busy)
            .unwrap();
        let failures = std::mem::take(&mut state.failures);
        let left = state.waiting.first().map(|one| one.body.clone());
        drop(state);
        assert!(!wait.timed_out(), "the queues do not run dry: {left:?}");
        failures
    }
}

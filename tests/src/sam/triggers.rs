//! The schedule and the queues' poller, which `sam local` does not have.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::{Value, json};

use super::lambda::Lambda;
use crate::{Moto, project_root, string};

const POLL_PERIOD: Duration = Duration::from_millis(200);

/// Invokes a function until dropped. Dropping waits for the running invocation.
#[must_use = "it stops when dropped"]
pub struct Trigger {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

/// What a trigger has done.
#[derive(Debug)]
pub struct Invocation {
    /// The bodies of the messages. The schedule has none.
    pub messages: Vec<String>,
    /// The function's error, or the messages that it reported as failed.
    pub failure: Option<String>,
}

impl Trigger {
    pub(super) fn schedule(lambda: Lambda, period: Duration, report: Sender<Invocation>) -> Self {
        let event = std::fs::read(project_root().join("events/sweep-schedule.json")).unwrap();
        let event: Value = serde_json::from_slice(&event).unwrap();
        Self::repeat(period, move || {
            let failure = lambda.invoke("SweepFunction", &event).err();
            let _ = report.send(Invocation {
                messages: Vec::new(),
                failure,
            });
        })
    }

    /// Polls the queues. Unlike SQS, it does not redeliver a failed message after 12 minutes: the sweep finds the
    /// subject sooner.
    pub(super) fn poller(lambda: Lambda, moto: Arc<Moto>, queues: [String; 2], report: Sender<Invocation>) -> Self {
        Self::repeat(POLL_PERIOD, move || {
            for batch in queues.iter().filter_map(|queue| moto.take_batch(queue)) {
                let failure = match lambda.invoke("ReconcileFunction", &batch) {
                    Ok(answer) => (answer["batchItemFailures"] != json!([])).then(|| answer.to_string()),
                    Err(failure) => Some(failure),
                };
                let records = batch["Records"].as_array().unwrap();
                let messages = records.iter().map(|record| string(&record["body"])).collect();
                let _ = report.send(Invocation { messages, failure });
            }
        })
    }

    fn repeat(period: Duration, work: impl Fn() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            work();
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "a trigger panicked");
    }
}

//! The real engine on the real store, on paused time, with Git and the cluster played by seeded stand-ins.
#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod cluster;
mod git;
mod tests;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use coracle_core::records::{AnyDefinition, AppDefinition};
use coracle_engine::{Engine, Turn};
use coracle_protocol::{Clock, Fault, Ids, Lane, Message, Secret, Settings, Timestamp};
use coracle_queue::{LocalQueue, Queue};
use coracle_store::{Embedded, Keys};
use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::{cluster::FakeCluster, git::FakeGit};

/// Time, chance, and the record of everything that happened.
struct Fate {
    start: Instant,
    random: Mutex<fastrand::Rng>,
    trace: Mutex<Vec<String>>,
}

impl Fate {
    fn note(&self, event: impl std::fmt::Display) {
        self.trace.lock().unwrap().push(format!("{:>8} {event}", self.start.elapsed().as_millis()));
    }

    /// Notes a call, and lets it take a while.
    async fn call(&self, event: impl std::fmt::Display) {
        self.note(event);
        let latency = self.random.lock().unwrap().u64(1..40);
        sleep(Duration::from_millis(latency)).await;
    }
}

impl Clock for Fate {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(1_800_000_000_000) + self.start.elapsed()
    }
}

impl Ids for Fate {
    fn next(&self) -> String {
        format!("{:032x}", self.random.lock().unwrap().u128(..))
    }
}

struct TracedQueue {
    fate: Arc<Fate>,
    queue: LocalQueue,
}

#[async_trait]
impl Queue for TracedQueue {
    async fn send(&self, lane: Lane, messages: &[Message], delay: Duration) -> Result<(), Fault> {
        for message in messages {
            self.fate.note(format!("send {} after {delay:?}", serde_json::to_string(message).unwrap()));
        }
        self.queue.send(lane, messages, delay).await
    }
}

struct Simulation {
    fate: Arc<Fate>,
    git: Arc<FakeGit>,
    cluster: FakeCluster,
    queue: Arc<TracedQueue>,
    engine: Engine,
}

/// The keys in a request to the table. Its bodies are left out, since sealing is random by design.
fn keys_in(request: &Value) -> Vec<String> {
    match request {
        Value::Object(map) if map.contains_key("sk") => vec![format!("{} {}", request["pk"]["S"], request["sk"]["S"])],
        Value::Object(map) if map.contains_key(":pk") => vec![request[":pk"]["S"].to_string()],
        Value::Object(map) => map.values().flat_map(keys_in).collect(),
        Value::Array(items) => items.iter().flat_map(keys_in).collect(),
        _ => Vec::new(),
    }
}

fn simulate<T>(seed: u64, story: impl AsyncFnOnce(&Simulation) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let fate = Arc::new(Fate {
            start: Instant::now(),
            random: fastrand::Rng::with_seed(seed).into(),
            trace: Mutex::default(),
        });
        let witness = fate.clone();
        let table = Embedded::in_memory().unwrap().observed(move |operation, body| {
            witness.note(format!("table {operation} {:?}", keys_in(&serde_json::from_slice(body).unwrap())));
        });
        let (git, cluster) = (Arc::new(FakeGit::new(fate.clone())), FakeCluster::new(fate.clone()));
        let queue = Arc::new(TracedQueue { fate: fate.clone(), queue: LocalQueue::new() });
        let engine = Engine {
            store: table.store(fate.clone(), fate.clone()),
            sources: git.clone(),
            clusters: Arc::new(cluster.clone()),
            // No app here has a script, so it starts no process.
            scripts: Arc::new(coracle_script::Sandbox::new()),
            queue: queue.clone(),
            clock: fate.clone(),
            ids: fate.clone(),
            settings: Settings::default(),
        };
        story(&Simulation { fate, git, cluster, queue, engine }).await
    })
}

impl Simulation {
    async fn define(&self, manifest: Value) {
        let name = manifest["metadata"]["name"].as_str().unwrap().parse().unwrap();
        let definition = AnyDefinition::App(AppDefinition { name, manifest, deletion: None });
        let subject = definition.subject().unwrap();
        self.engine.store.define(vec![definition]).await.unwrap();
        self.send(Message::Wake(subject)).await;
    }

    async fn send(&self, message: Message) {
        self.queue.send(Lane::Urgent, &[message], Duration::ZERO).await.unwrap();
    }

    /// Plays Lambda: a step for each message, side by side, and a sweep each minute.
    /// Whatever is still running at the end dies there. Gives what happened meanwhile.
    async fn run_for(&self, span: Duration) -> Vec<String> {
        let (end, from) = (Instant::now() + span, self.fate.trace.lock().unwrap().len());
        let mut minutes = tokio::time::interval_at(Instant::now() + Duration::from_mins(1), Duration::from_mins(1));
        let mut steps = FuturesUnordered::new();
        loop {
            let message = tokio::select! {
                biased;
                () = tokio::time::sleep_until(end) => return self.fate.trace.lock().unwrap()[from..].to_vec(),
                Some(()) = steps.next() => continue,
                _ = minutes.tick() => {
                    coracle_sweep::sweep(&self.engine.store, &*self.queue).await.unwrap();
                    continue;
                }
                message = self.queue.queue.receive(Lane::Urgent) => message,
                message = self.queue.queue.receive(Lane::Scheduled) => message,
            };
            let turn = Turn {
                deadline: self.fate.now() + Duration::from_mins(2),
                keys: Keys::derive(&Secret::new("k".repeat(64))),
            };
            steps.push(async move { self.engine.handle(&message, &turn).await.unwrap() }.boxed_local());
        }
    }
}

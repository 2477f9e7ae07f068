//! What AWS does for the functions: the schedule, the queues' pollers, and the table's TTL.

use std::{sync::Arc, time::Duration};

use coracle_protocol::{Lane, Message, Subject};
use coracle_queue::LocalQueue;
use coracle_reconcile::Reconciler;
use coracle_store::Embedded;
use tokio::{
    sync::Semaphore,
    time::{MissedTickBehavior, interval},
};

/// The `reconcile` function's own time-out.
const TURN: Duration = Duration::from_mins(2);
const STEPS_PER_LANE: usize = 64;
const SWEEP_EVERY: Duration = Duration::from_millis(500);
const TTL_EVERY: Duration = Duration::from_mins(10);

/// Never ends.
pub(super) async fn run(reconciler: Reconciler, queue: Arc<LocalQueue>, table: Embedded) {
    let reconciler = Arc::new(reconciler);
    // The last check may be from before a restart, and another key.
    step(&reconciler, Message::Wake(Subject::SelfCheck)).await;
    let sweep = every(SWEEP_EVERY, async || {
        coracle_sweep::sweep(&reconciler.engine.store, &*queue).await.map_err(|e| e.message)
    });
    let ttl = every(TTL_EVERY, async || table.sweep_ttl().map_err(|error| error.to_string()));
    tokio::join!(sweep, ttl, poll(&reconciler, &queue, Lane::Urgent), poll(&reconciler, &queue, Lane::Scheduled));
}

async fn every(period: Duration, work: impl AsyncFn() -> Result<usize, String>) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if let Err(cause) = work().await {
            tracing::error!(cause, "scheduled work failed, and will be tried again");
        }
    }
}

async fn poll(reconciler: &Arc<Reconciler>, queue: &LocalQueue, lane: Lane) {
    let room = Arc::new(Semaphore::new(STEPS_PER_LANE));
    while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
        let (message, reconciler) = (queue.receive(lane).await, Arc::clone(reconciler));
        tokio::spawn(async move {
            step(&reconciler, message).await;
            drop(permit);
        });
    }
}

/// A step that fails is still due, so the sweep stands in for SQS's redelivery.
async fn step(reconciler: &Reconciler, message: Message) {
    reconciler.run([message].into(), reconciler.engine.clock.now() + TURN).await;
}

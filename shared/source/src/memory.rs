//! Limits the total memory of parsed objects across all renders in a process.

use std::{
    io,
    sync::{Arc, LazyLock, Mutex},
};

use coracle_cache::lock;
use coracle_protocol::Fault;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Semaphore, SemaphorePermit},
};

use crate::{
    blocking::crashed,
    limits::{MAX_OBJECTS_BYTES, MIB},
};

/// Every render may use this much without a permit.
pub(crate) const SMALL_RENDER_BYTES: usize = 16 * MIB;
static MEDIUM_RENDERS: Semaphore = Semaphore::const_new(4);
static LARGE_RENDERS: Semaphore = Semaphore::const_new(1);
/// Renders take the permits in this order, so two renders cannot deadlock.
static SIZES: [(&Semaphore, usize); 2] = [(&MEDIUM_RENDERS, 64 * MIB), (&LARGE_RENDERS, MAX_OBJECTS_BYTES)];

/// Runs `parse` on the one thread that allocates the objects of every render that needs a permit.
///
/// glibc keeps freed memory for the thread that allocated it. On separate threads, large renders would therefore add
/// up, although they run one at a time.
pub(crate) async fn on_shared_thread<T: Send + 'static>(
    parse: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Fault> {
    static THREAD: LazyLock<io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).build());
    let thread = THREAD.as_ref().map_err(Fault::transient)?;
    thread.spawn(async { parse() }).await.map_err(|_| crashed())
}

/// One step's share of the memory for parsed objects. The step keeps the share for as long as it holds the objects.
#[derive(Clone, Default)]
pub struct RenderMemory(Arc<Reservation>);

#[derive(Default)]
struct Reservation {
    permits: Mutex<Vec<SemaphorePermit<'static>>>,
    growing: tokio::sync::Mutex<()>,
}

impl RenderMemory {
    pub(crate) fn bytes(&self) -> usize {
        SIZES
            .iter()
            .take(lock(&self.0.permits).len())
            .next_back()
            .map_or(SMALL_RENDER_BYTES, |(_, bytes)| *bytes)
    }

    /// Waits until the share is larger than `bytes`, or has reached the maximum.
    pub(crate) async fn grow_past(&self, bytes: usize) -> Result<(), Fault> {
        let _growing = self.0.growing.lock().await;
        while self.bytes() <= bytes {
            let held = lock(&self.0.permits).len();
            let Some((renders, _)) = SIZES.get(held) else { break };
            let permit = renders.acquire().await.map_err(Fault::transient)?;
            lock(&self.0.permits).push(permit);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_second_large_render_waits_until_the_first_step_ends() {
        let first = RenderMemory::default();
        let second = RenderMemory::default();
        first.grow_past(64 * MIB).await.unwrap();
        assert_eq!(first.bytes(), MAX_OBJECTS_BYTES);
        assert!(second.grow_past(64 * MIB).now_or_never().is_none());
        drop(first);
        second.grow_past(64 * MIB).await.unwrap();
    }
}

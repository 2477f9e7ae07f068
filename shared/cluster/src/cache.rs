//! Remembers how to reach a cluster, for some minutes or until that stops working.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use coracle_protocol::Fault;
use tokio::{sync::Mutex, time::Instant};

const KEPT_FOR: Duration = Duration::from_mins(5);

/// Lets the user of a cached value say that it should be fetched again.
#[derive(Clone, Default)]
pub(crate) struct Doubt(Arc<AtomicBool>);

impl Doubt {
    pub(crate) fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct Cached<T>(Mutex<Option<(T, Doubt, Instant)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Cached<T> {
    /// Callers that come together share one fetch. A failure is not remembered.
    pub(crate) async fn get(&self, fetch: impl Future<Output = Result<T, Fault>>) -> Result<(T, Doubt), Fault> {
        let mut slot = self.0.lock().await;
        let kept = slot.take().filter(|(_, doubt, at)| !doubt.0.load(Ordering::Relaxed) && at.elapsed() < KEPT_FOR);
        let (value, doubt, _) = slot.insert(match kept {
            Some(kept) => kept,
            None => (fetch.await?, Doubt::default(), Instant::now()),
        });
        Ok((value.clone(), doubt.clone()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_value_is_kept_until_it_is_old_or_doubted() {
        let cached = Cached::default();
        assert!(cached.get(ready(Err(Fault::passing("down")))).await.is_err());
        let get = async |fresh| cached.get(ready(Ok(fresh))).await.unwrap();
        let (_, doubt) = get(1).await;
        assert_eq!(get(2).await.0, 1);
        doubt.raise();
        assert_eq!(get(3).await.0, 3);
        doubt.raise();
        assert_eq!(get(4).await.0, 3, "a doubt is about one value");
        tokio::time::advance(KEPT_FOR).await;
        assert_eq!(get(5).await.0, 5);
    }
}

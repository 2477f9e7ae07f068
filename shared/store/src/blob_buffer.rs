//! Keeps a step's new blobs in memory until its next save. They are then written concurrently, in one round trip, and
//! the step never reads them back from the table.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures_util::future::try_join_all;

use crate::{Store, StoreError, Write};

/// A larger blob is written at once. An app's chunks share a partition key, which takes only 1 MB of writes a second.
pub(crate) const MAX_BUFFERED_BYTES: usize = 64 * 1024;

struct Buffered {
    chunk: Write,
    is_written: bool,
}

/// The only chunk of each blob, by the blob's id.
#[derive(Default)]
pub(crate) struct BlobBuffer(Mutex<BTreeMap<String, Buffered>>);

impl BlobBuffer {
    pub(crate) fn add(&self, id: String, chunk: Write) {
        let blob = Buffered {
            chunk,
            is_written: false,
        };
        self.lock().insert(id, blob);
    }

    pub(crate) fn bytes(&self, id: &str) -> Option<Vec<u8>> {
        let blobs = self.lock();
        blobs.get(id)?.chunk.body().map(<[u8]>::to_vec)
    }

    fn unwritten(&self) -> Vec<(String, Write)> {
        let blobs = self.lock();
        let unwritten = blobs.iter().filter(|(_, blob)| !blob.is_written);
        unwritten.map(|(id, blob)| (id.clone(), blob.chunk.clone())).collect()
    }

    fn mark_written(&self, id: &str) {
        if let Some(blob) = self.lock().get_mut(id) {
            blob.is_written = true;
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Buffered>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Returns a store for one step, which writes its small blobs only when [`Self::save`] or [`Self::expire`] is called.
    /// A pointer to such a blob must be stored by the same store's `save`.
    #[must_use]
    pub fn buffering_blobs(&self) -> Self {
        Self {
            blob_buffer: Some(Arc::default()),
            ..self.clone()
        }
    }

    pub(crate) async fn flush_blobs(&self) -> Result<(), StoreError> {
        let Some(buffer) = &self.blob_buffer else {
            return Ok(());
        };
        let writes = buffer.unwritten().into_iter().map(|(id, chunk)| async move {
            self.send(None, vec![chunk]).await?;
            buffer.mark_written(&id);
            Ok::<_, StoreError>(())
        });
        try_join_all(writes).await.map(drop)
    }
}

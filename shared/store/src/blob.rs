//! Storing values of any size. A value is split into chunks, which are written before the record that points to them.

use std::time::Duration;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_core::{
    sync::{Operation, Task},
    util::{Blob, BlobLocation, Sealed},
};
use coracle_protocol::{Subject, Timestamp};
use futures_util::future::try_join_all;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    FORMAT, Keys, PublicKey, Store, StoreError, Write,
    blob_buffer::MAX_BUFFERED_BYTES,
    codec::{body_of, number, number_of, pack, text_of, unpack},
    keys::{self, ItemKey},
    write::{AttemptError, retry_on_contention},
};

/// Well under DynamoDB's 400 KB for an item.
const CHUNK_BYTES: usize = 256 * 1024;
/// A value up to this size is stored inline in its pointer, which saves most reads and writes for small apps.
const INLINE_BYTES: usize = 1024;
/// The TTL of a chunk that is no longer used. A reader with an old pointer can still read the chunk for this long.
const UNUSED_CHUNK_TTL: Duration = Duration::from_hours(2);
/// No step runs this long, so a chunk this old that nothing points to was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_hours(1);

fn checksum(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Store {
    /// Stores a value and returns its pointer. Writes nothing if `previous` holds the same value.
    pub async fn put_blob<T: Serialize>(
        &self,
        owner: &Subject,
        value: &T,
        previous: Option<&Blob<T>>,
    ) -> Result<Blob<T>, StoreError> {
        let bytes = pack(value)?;
        match previous.filter(|previous| previous.checksum == checksum(&bytes)) {
            Some(previous) => Ok(previous.clone()),
            None => self.put_bytes(owner, &bytes).await,
        }
    }

    pub async fn blob<T: DeserializeOwned>(&self, owner: &Subject, blob: &Blob<T>) -> Result<T, StoreError> {
        unpack(&format!("a record of {owner}"), &self.bytes(owner, blob).await?)
    }

    pub async fn blob_or_default<T>(&self, owner: &Subject, blob: Option<&Blob<T>>) -> Result<T, StoreError>
    where
        T: DeserializeOwned + Default,
    {
        match blob {
            Some(blob) => self.blob(owner, blob).await,
            None => Ok(T::default()),
        }
    }

    /// Reads an operation's tasks. Returns an empty list if they are unreadable, so that the operation can still end.
    pub async fn tasks(&self, owner: &Subject, operation: &Operation) -> Result<Vec<Task>, StoreError> {
        match self.blob_or_default(owner, operation.tasks.as_ref()).await {
            Err(StoreError::Unreadable { .. }) => Ok(Vec::new()),
            tasks => tasks,
        }
    }

    pub async fn put_sealed<T: Serialize>(
        &self,
        owner: &Subject,
        value: &T,
        key: &PublicKey,
    ) -> Result<Blob<Sealed<T>>, StoreError> {
        self.put_bytes(owner, &key.seal_bytes(&pack(value)?)?).await
    }

    pub async fn sealed<T: DeserializeOwned>(
        &self,
        owner: &Subject,
        blob: &Blob<Sealed<T>>,
        keys: &Keys,
    ) -> Result<T, StoreError> {
        let what = format!("the snapshot of {owner}");
        unpack(&what, &keys.open_bytes(&what, &self.bytes(owner, blob).await?)?)
    }

    /// Returns a copy that is sealed with the current key, or `None` if the blob was not sealed with the other key.
    pub async fn resealed<T>(
        &self,
        owner: &Subject,
        blob: &Blob<Sealed<T>>,
        keys: &Keys,
    ) -> Result<Option<Blob<Sealed<T>>>, StoreError> {
        match keys.reseal_bytes(&self.bytes(owner, blob).await?)? {
            Some(bytes) => self.put_bytes(owner, &bytes).await.map(Some),
            None => Ok(None),
        }
    }

    async fn put_bytes<T>(&self, owner: &Subject, bytes: &[u8]) -> Result<Blob<T>, StoreError> {
        if bytes.len() <= INLINE_BYTES {
            return Ok(Blob::new(
                checksum(bytes),
                BlobLocation::Inline(BASE64_STANDARD.encode(bytes)),
            ));
        }
        let id = self.ids.next();
        if let Some(buffer) = &self.blob_buffer
            && bytes.len() <= MAX_BUFFERED_BYTES
        {
            let chunk = Write::put_bytes(&keys::chunk(owner, &id, 0), bytes.to_vec());
            buffer.add(id.clone(), chunk);
            return Ok(Blob::new(checksum(bytes), BlobLocation::Chunks { id, count: 1 }));
        }
        let writes = bytes.chunks(CHUNK_BYTES).enumerate();
        let writes = writes
            .map(|(index, chunk)| self.write(vec![Write::put_bytes(&keys::chunk(owner, &id, index), chunk.to_vec())]));
        let count = try_join_all(writes).await?.len();
        Ok(Blob::new(checksum(bytes), BlobLocation::Chunks { id, count }))
    }

    async fn bytes<T>(&self, owner: &Subject, blob: &Blob<T>) -> Result<Vec<u8>, StoreError> {
        let bytes = match &blob.location {
            BlobLocation::Inline(text) => BASE64_STANDARD.decode(text).unwrap_or_default(),
            BlobLocation::Chunks { id, count } => {
                if let Some(bytes) = self.blob_buffer.as_ref().and_then(|buffer| buffer.bytes(id)) {
                    return Ok(bytes);
                }
                let reads =
                    (0..*count).map(|index| async move { self.get_item(&keys::chunk(owner, id, index).raw).await });
                try_join_all(reads)
                    .await?
                    .iter()
                    .flatten()
                    .map(body_of)
                    .collect::<Vec<_>>()
                    .concat()
            }
        };
        if checksum(&bytes) == blob.checksum {
            Ok(bytes)
        } else {
            Err(StoreError::unreadable(
                format!("a record of {owner}"),
                "some of it is missing or damaged",
            ))
        }
    }

    /// Sets a TTL on the chunks that a record pointed to `before` a save but not `after` it.
    pub async fn expire(
        &self,
        owner: &Subject,
        before: &[&BlobLocation],
        after: &[&BlobLocation],
    ) -> Result<(), StoreError> {
        // A chunk that is written later would have no TTL.
        Box::pin(self.flush_blobs()).await?;
        let dropped = before
            .iter()
            .filter(|location| !after.contains(location))
            .collect::<std::collections::BTreeSet<_>>();
        let chunks = dropped.into_iter().flat_map(|location| match location {
            BlobLocation::Inline(_) => Vec::new(),
            BlobLocation::Chunks { id, count } => (0..*count).map(|index| keys::chunk(owner, id, index)).collect(),
        });
        try_join_all(chunks.map(|item_key| self.expire_chunk(item_key)))
            .await
            .map(drop)
    }

    /// Sets a TTL on the chunks that a crash left behind: those that are not in `kept` and are too old to belong to a
    /// running step. `now` must be a time when `kept` was accurate, so that a caller that has been frozen since then
    /// cannot expire newer chunks.
    pub async fn collect_garbage(
        &self,
        owner: &Subject,
        kept: &[&BlobLocation],
        now: Timestamp,
    ) -> Result<(), StoreError> {
        let partition = keys::chunks(owner);
        let query = self
            .partition(&partition.name)
            .projection_expression("sk, writtenAt, #ttl");
        let items = self
            .query(query.expression_attribute_names("#ttl", "ttl"), None, usize::MAX)
            .await?;
        let abandoned = items.iter().filter(|item| {
            let written = Timestamp::from_millis(number_of(item, "writtenAt").unwrap_or(0));
            let in_use =
                |location: &&BlobLocation| matches!(location, BlobLocation::Chunks { id, .. } if text_of(item, "sk").starts_with(&**id));
            !item.contains_key("ttl") && now.since(written) > ABANDONED_AFTER && !kept.iter().any(in_use)
        });
        try_join_all(abandoned.map(|item| self.expire_chunk(partition.item(text_of(item, "sk")))))
            .await
            .map(drop)
    }

    /// Sets a chunk's TTL, unless the chunk is gone or was written by a newer release.
    async fn expire_chunk(&self, item_key: ItemKey<()>) -> Result<(), StoreError> {
        let ttl = number((self.clock.now() + UNUSED_CHUNK_TTL).seconds());
        let expired = retry_on_contention(self.clock.now(), || async {
            self.client
                .update_item()
                .table_name(&self.table)
                .set_key(Some(item_key.raw.attributes()))
                .update_expression("SET #ttl = :ttl")
                .condition_expression("#format <= :format")
                .expression_attribute_names("#format", "format")
                .expression_attribute_names("#ttl", "ttl")
                .expression_attribute_values(":format", number(FORMAT))
                .expression_attribute_values(":ttl", ttl.clone())
                .send()
                .await
                .map(drop)
                .map_err(|error| AttemptError::of(&error, "expire a chunk", StoreError::Conflict))
        });
        expired.await.or_else(StoreError::ignore_conflict)
    }
}

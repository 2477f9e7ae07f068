//! Writing records atomically.

use std::time::Duration;

use aws_sdk_dynamodb::{
    error::{BuildError, ProvideErrorMetadata},
    operation::{put_item::PutItemError, transact_write_items::TransactWriteItemsError},
    types::{Delete, Put, ReturnValuesOnConditionCheckFailure::AllOld, TransactWriteItem},
};
use coracle_core::{
    app::{Answer, Request},
    appset::RolloutCache,
    sync::Operation,
};
use coracle_protocol::{AppName, Backoff, Subject, Timestamp};
use serde::Serialize;

use crate::{
    FORMAT, Lease, Store, StoreError, Stored,
    codec::{Item, binary, body_of, item, number, pack, text},
    indexes,
    keys::{self, ItemKey, RawKey},
    read::too_new,
};

/// The SDK does not retry a write that conflicts with a transaction, so this module does.
const CONFLICT_TRIES: u32 = 6;
const CONFLICT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), 2, Duration::from_secs(1));
const ANSWERS_KEPT: Duration = Duration::from_hours(1);
/// A request's wake-up has this long to arrive before the sweep sends another.
pub(crate) const WAKE_UP_GRACE: Duration = Duration::from_secs(2);

/// One put or delete.
#[derive(Clone, Debug)]
pub struct Write {
    pub(crate) key: RawKey,
    /// `None` means a delete.
    attributes: Option<Item>,
    expect: Expect,
}

#[derive(Clone, Debug)]
enum Expect {
    Anything,
    Absent,
    Version(String),
    NotWrittenAfter(Timestamp),
}

pub(crate) fn due_attributes(subject: &Subject, at: Timestamp) -> Item {
    let subject = serde_json::to_string(subject).unwrap_or_default();
    item([
        ("dueShard", text(keys::shard_of(&subject).to_string())),
        ("dueAt", number(at.millis())),
        ("subject", text(subject)),
    ])
}

impl Write {
    pub fn put<T: Serialize>(item_key: &ItemKey<T>, value: &T) -> Result<Self, StoreError> {
        Ok(Self::put_bytes(item_key, pack(value)?))
    }

    pub fn put_or_delete<T: Serialize>(item_key: &ItemKey<T>, value: Option<&T>) -> Result<Self, StoreError> {
        match value {
            Some(value) => Self::put(item_key, value),
            None => Ok(Self::delete(item_key)),
        }
    }

    pub(crate) fn put_bytes<T>(item_key: &ItemKey<T>, body: Vec<u8>) -> Self {
        Self::put_item(item_key.raw.clone(), item([("body", binary(body))]))
    }

    pub(crate) fn put_item(key: RawKey, attributes: Item) -> Self {
        Self {
            key,
            attributes: Some(attributes),
            expect: Expect::Anything,
        }
    }

    pub(crate) fn body(&self) -> Option<&[u8]> {
        self.attributes.as_ref().map(body_of)
    }

    pub fn delete<T>(item_key: &ItemKey<T>) -> Self {
        Self {
            key: item_key.raw.clone(),
            attributes: None,
            expect: Expect::Anything,
        }
    }

    /// Makes the sweep wake `subject` from `at` onwards, until the item is replaced or deleted.
    pub fn due(self, subject: &Subject, at: Timestamp) -> Self {
        self.with(due_attributes(subject, at))
    }

    pub fn expires(self, at: Timestamp) -> Self {
        self.with(item([("ttl", number(at.seconds()))]))
    }

    /// Writes only if the item still has this version. `None` requires that the item does not exist.
    pub fn if_version(self, version: Option<&str>) -> Self {
        Self {
            expect: version.map_or(Expect::Absent, |version| Expect::Version(version.to_owned())),
            ..self
        }
    }

    /// Writes only if the item is still as it was `read`.
    pub fn if_unchanged<T>(self, read: Option<&Stored<T>>) -> Self {
        self.if_version(read.map(|read| &*read.version))
    }

    /// Backdates the write to `at`. It does not overwrite an item that was written after that time.
    pub(crate) fn dated(self, at: Timestamp) -> Self {
        Self {
            expect: Expect::NotWrittenAfter(at),
            ..self
        }
        .with(item([("writtenAt", number(at.millis()))]))
    }

    fn with(mut self, more: Item) -> Self {
        if let Some(attributes) = &mut self.attributes {
            attributes.extend(more);
        }
        self
    }

    /// The SDK retries a write whose reply was lost, so finding our own `version` counts as success.
    fn condition(&self, version: &str) -> (&'static str, Item) {
        let format = (":format", number(FORMAT));
        let ours = (":ours", text(version));
        match &self.expect {
            Expect::Anything => ("attribute_not_exists(pk) OR #format <= :format", item([format])),
            Expect::Absent => (
                "attribute_not_exists(pk) OR (#format <= :format AND version = :ours)",
                item([format, ours]),
            ),
            Expect::Version(seen) => (
                "#format <= :format AND version IN (:seen, :ours)",
                item([format, ours, (":seen", text(seen))]),
            ),
            Expect::NotWrittenAfter(at) => (
                "attribute_not_exists(pk) OR (#format <= :format AND writtenAt <= :at)",
                item([format, (":at", number(at.millis()))]),
            ),
        }
    }

    fn into_action(self, table: &str, version: &str, now: Timestamp) -> Result<TransactWriteItem, BuildError> {
        let (condition, values) = self.condition(version);
        let Some(attributes) = self.attributes else {
            let delete = Delete::builder()
                .table_name(table)
                .set_key(Some(self.key.attributes()))
                .condition_expression(condition)
                .expression_attribute_names("#format", "format")
                .return_values_on_condition_check_failure(AllOld);
            return Ok(TransactWriteItem::builder()
                .delete(delete.set_expression_attribute_values(Some(values)).build()?)
                .build());
        };
        let mut whole = item([("version", text(version)), ("writtenAt", number(now.millis()))]);
        whole.extend(attributes);
        whole.extend(self.key.attributes());
        whole.insert("format".into(), number(FORMAT));
        let put = Put::builder()
            .table_name(table)
            .set_item(Some(whole))
            .condition_expression(condition)
            .expression_attribute_names("#format", "format")
            .return_values_on_condition_check_failure(AllOld);
        Ok(TransactWriteItem::builder()
            .put(put.set_expression_attribute_values(Some(values)).build()?)
            .build())
    }
}

pub(crate) enum AttemptError {
    /// The write conflicted with a transaction, or was throttled inside a transaction.
    Contended,
    Final(StoreError),
}

impl AttemptError {
    /// The error for a condition that failed on `item`: `refused`, unless a newer release wrote the item.
    pub(crate) fn blocked(item: Option<&Item>, refused: StoreError) -> Self {
        Self::Final(item.and_then(too_new).unwrap_or(refused))
    }

    /// Classifies an SDK error. `refused` is the error to return for a failed condition.
    pub(crate) fn of<E>(error: &E, step: &'static str, refused: StoreError) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error,
    {
        match error.code() {
            Some("ConditionalCheckFailedException") => Self::Final(refused),
            Some("TransactionConflictException" | "TransactionInProgressException") => Self::Contended,
            _ => Self::Final(StoreError::failed(step, error)),
        }
    }
}

/// Retries `attempt` while it is contended. Each writer has its own `seed` for the jitter, so that conflicting writers
/// do not retry in lockstep.
pub(crate) async fn retry_on_contention<T, F>(seed: Timestamp, mut attempt: impl FnMut() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, AttemptError>>,
{
    for tries in 0..CONFLICT_TRIES {
        match attempt().await {
            Ok(done) => return Ok(done),
            Err(AttemptError::Final(error)) => return Err(error),
            Err(AttemptError::Contended) => tokio::time::sleep(CONFLICT_BACKOFF.jittered(tries, seed)).await,
        }
    }
    Err(StoreError::Failed {
        step: "write to the table",
        cause: "it stayed busy with other writes".into(),
    })
}

impl Store {
    /// Writes items that need no lease, such as definitions and requests.
    pub async fn write(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        self.commit(None, writes).await.map(drop)
    }

    /// Writes only if the lease is still held, and returns the items' new version.
    pub async fn save(&self, lease: &Lease, writes: Vec<Write>) -> Result<String, StoreError> {
        Box::pin(self.flush_blobs()).await?;
        self.commit(Some(lease), writes).await
    }

    /// Puts a request in a subject's inbox. The request stays due until it is removed, so a lost wake-up only delays
    /// it.
    pub fn request(&self, subject: &Subject, request: &Request) -> Result<Write, StoreError> {
        let now = self.clock.now();
        let item_key = keys::inbox(subject).item(&format!("{:015}#{}", now.millis(), self.ids.next()));
        Ok(Write::put(&item_key, request)?.due(subject, now + WAKE_UP_GRACE))
    }

    pub fn recheck(&self, subject: &Subject) -> Result<Write, StoreError> {
        self.request(subject, &Request::Recheck)
    }

    /// Tells a set's rollout that one of its apps has changed. It must be saved together with the app's state.
    pub fn rollout_change(&self, set: &AppName, app: &AppName) -> Result<Write, StoreError> {
        let now = self.clock.now();
        let item_key = keys::rollout_changes_of(set, app).item(&format!("{:015}#{}", now.millis(), self.ids.next()));
        Ok(Write::put(&item_key, app)?.expires(now + RolloutCache::CHANGES_KEPT))
    }

    pub fn answer(&self, subject: &Subject, command: &str, answer: &Answer) -> Result<Write, StoreError> {
        Ok(Write::put(&keys::answer(subject, command), answer)?.expires(self.clock.now() + ANSWERS_KEPT))
    }

    /// Returns the writes that give an operation's result to every command that waits for it.
    pub fn answers(&self, app: &AppName, ended: &Operation) -> Result<Vec<Write>, StoreError> {
        let answer = Answer::Operation(Box::new(ended.clone()));
        ended
            .commands
            .iter()
            .map(|command| self.answer(&Subject::App(app.clone()), command, &answer))
            .collect()
    }

    /// Sends the writes, together with the index entries that they need.
    async fn commit(&self, lease: Option<&Lease>, mut writes: Vec<Write>) -> Result<String, StoreError> {
        Box::pin(self.migrate_before(&writes)).await?;
        let mut entries = indexes::change_log_entries(&writes, self.clock.now());
        for write in &writes {
            entries.extend(indexes::entries_for(write)?);
        }
        entries.extend(indexes::new_definitions_version(&writes, self.clock.now()));
        writes.extend(entries);
        self.send(lease, writes).await
    }

    pub(crate) async fn send(&self, lease: Option<&Lease>, writes: Vec<Write>) -> Result<String, StoreError> {
        let version = self.ids.next();
        let now = self.clock.now();
        let actions = writes
            .into_iter()
            .map(|write| write.into_action(&self.table, &version, now));
        let actions: Vec<_> = actions
            .collect::<Result<_, _>>()
            .map_err(|error| StoreError::failed("build a write", &error))?;
        retry_on_contention(self.clock.now(), || async {
            match (lease, actions.as_slice()) {
                (_, []) => Ok(()),
                // A single put needs no transaction, which would cost twice as much.
                (None, [TransactWriteItem { put: Some(put), .. }]) => self.put_alone(put).await,
                _ => self.transact(lease, &actions).await,
            }
        })
        .await?;
        Ok(version)
    }

    async fn put_alone(&self, put: &Put) -> Result<(), AttemptError> {
        let request = self
            .client
            .put_item()
            .table_name(&self.table)
            .set_item(Some(put.item.clone()))
            .set_condition_expression(put.condition_expression.clone())
            .set_expression_attribute_names(put.expression_attribute_names.clone())
            .set_expression_attribute_values(put.expression_attribute_values.clone())
            .return_values_on_condition_check_failure(AllOld);
        request
            .send()
            .await
            .map(drop)
            .map_err(|error| match error.as_service_error() {
                Some(PutItemError::ConditionalCheckFailedException(failed)) => {
                    AttemptError::blocked(failed.item(), StoreError::Conflict)
                }
                _ => AttemptError::of(&error, "write to the table", StoreError::Conflict),
            })
    }

    async fn transact(&self, lease: Option<&Lease>, actions: &[TransactWriteItem]) -> Result<(), AttemptError> {
        let check = lease
            .map(|lease| self.lease_check(lease))
            .transpose()
            .map_err(AttemptError::Final)?;
        let actions = check.into_iter().chain(actions.iter().cloned()).collect();
        let Err(error) = self
            .client
            .transact_write_items()
            .set_transact_items(Some(actions))
            .send()
            .await
        else {
            return Ok(());
        };
        let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) = error.as_service_error() else {
            return Err(AttemptError::of(&error, "write to the table", StoreError::Conflict));
        };
        let reasons = cancelled.cancellation_reasons();
        let mut codes = reasons.iter().map(|reason| reason.code().unwrap_or_default());
        Err(match codes.clone().position(|code| code == "ConditionalCheckFailed") {
            Some(0) if lease.is_some() => AttemptError::Final(StoreError::LeaseLost),
            Some(_) => {
                let newer = reasons.iter().find_map(|reason| too_new(reason.item()?));
                AttemptError::Final(newer.unwrap_or(StoreError::Conflict))
            }
            None if codes.any(|code| code == "ValidationError") => {
                AttemptError::Final(StoreError::failed("write to the table", &error))
            }
            None => AttemptError::Contended,
        })
    }
}

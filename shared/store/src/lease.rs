//! Leases, which decide who may write a subject's state.
//!
//! A lease's item becomes due when the lease expires, so the sweep finds any abandoned step. The TTL is only for
//! garbage collection: every condition compares the expiry time itself. After a failed step the item stays, so that the
//! next step learns of the failure.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use aws_sdk_dynamodb::{
    operation::update_item::{UpdateItemError, builders::UpdateItemFluentBuilder},
    types::{AttributeValue, ConditionCheck, ReturnValue, ReturnValuesOnConditionCheckFailure, TransactWriteItem},
};
use coracle_core::util::CrashLoop;
use coracle_protocol::{Subject, Timestamp};

use crate::{
    FORMAT, Store, StoreError,
    codec::{Item, binary, body_of, item, number, pack, text, text_of, unpack},
    keys,
    write::{AttemptError, due_attributes, retry_on_contention},
};

const HELD: &str = "holder = :holder AND dueAt > :now";
const KEPT_AFTER_EXPIRY: Duration = Duration::from_hours(24);

#[derive(Debug)]
pub struct Lease {
    subject: Subject,
    /// An id that is unique to this attempt.
    holder: String,
    span: Duration,
    /// Replaces `span` once it is set.
    longer_span: OnceLock<Duration>,
    expires: AtomicI64,
    /// The crash record that the previous holder left, unless its step succeeded. Releasing the lease stores this for
    /// the next holder.
    pub crash_loop: Option<CrashLoop>,
}

impl Lease {
    /// Returns the time left by this worker's clock, counted from before it requested the lease.
    pub fn left(&self, now: Timestamp) -> Duration {
        Timestamp::from_millis(self.expires.load(Ordering::Relaxed)).since(now)
    }

    /// Makes every later renewal last for `span`.
    pub fn lengthen(&self, span: Duration) {
        self.longer_span.get_or_init(|| span);
    }

    fn held(&self, now: Timestamp) -> Item {
        item([(":holder", text(&self.holder)), (":now", number(now.millis()))])
    }
}

impl Store {
    /// Returns `None` if another worker holds the lease. The lease is then marked so that the holder runs again, and
    /// the wake-up is not lost.
    pub async fn claim(&self, subject: &Subject, span: Duration) -> Result<Option<Lease>, StoreError> {
        let lease = Lease {
            subject: subject.clone(),
            holder: self.ids.next(),
            span,
            longer_span: OnceLock::new(),
            expires: AtomicI64::new(0),
            crash_loop: None,
        };
        let won = retry_on_contention(self.clock.now(), || async {
            match self.take(&lease).await {
                Err(AttemptError::Final(StoreError::LeaseLost)) => self.ask_to_look_again(subject).await.map(|()| None),
                other => other.map(Some),
            }
        });
        Ok(won.await?.map(|item| {
            let inherited = text_of(&item, "firstHolder") != lease.holder;
            Lease {
                crash_loop: inherited.then(|| unpack("a lease", body_of(&item)).unwrap_or_default()),
                ..lease
            }
        }))
    }

    fn update(&self, subject: &Subject) -> UpdateItemFluentBuilder {
        self.client
            .update_item()
            .table_name(&self.table)
            .set_key(Some(keys::lease(subject).raw.attributes()))
    }

    /// Writes the claim and returns the item. It must be idempotent, because the SDK retries a claim whose reply was
    /// lost.
    async fn take(&self, lease: &Lease) -> Result<Item, AttemptError> {
        let now = self.clock.now();
        let expires = now + lease.span;
        let mut values = lease.held(now);
        values.extend(item([
            (":format", number(FORMAT)),
            (":ttl", number((expires + KEPT_AFTER_EXPIRY).seconds())),
        ]));
        values.extend(
            due_attributes(&lease.subject, expires)
                .into_iter()
                .map(|(name, to)| (format!(":{name}"), to)),
        );
        let request = self
            .update(&lease.subject)
            .update_expression(
                "SET holder = :holder, firstHolder = if_not_exists(firstHolder, :holder), dueShard = :dueShard, \
                 dueAt = :dueAt, subject = :subject, #format = :format, #ttl = :ttl REMOVE lookAgain",
            )
            .condition_expression(
                "attribute_not_exists(pk) \
                 OR (#format <= :format AND (attribute_not_exists(dueAt) OR dueAt <= :now OR holder = :holder))",
            )
            .expression_attribute_names("#format", "format")
            .expression_attribute_names("#ttl", "ttl")
            .set_expression_attribute_values(Some(values))
            .return_values(ReturnValue::AllNew)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld);
        let reply = request.send().await.map_err(|error| match error.as_service_error() {
            Some(UpdateItemError::ConditionalCheckFailedException(failed)) => {
                AttemptError::blocked(failed.item(), StoreError::LeaseLost)
            }
            _ => AttemptError::of(&error, "claim a lease", StoreError::LeaseLost),
        })?;
        lease.expires.store(expires.millis(), Ordering::Relaxed);
        Ok(reply.attributes.unwrap_or_default())
    }

    async fn ask_to_look_again(&self, subject: &Subject) -> Result<(), AttemptError> {
        let values = item([
            (":now", number(self.clock.now().millis())),
            (":yes", AttributeValue::Bool(true)),
        ]);
        let request = self
            .update(subject)
            .update_expression("SET lookAgain = :yes")
            .condition_expression("dueAt > :now")
            .set_expression_attribute_values(Some(values));
        request.send().await.map(drop).map_err(|error| {
            match AttemptError::of(&error, "mark a lease", StoreError::LeaseLost) {
                // The holder released the lease in the meantime, so try to claim it again.
                AttemptError::Final(StoreError::LeaseLost) => AttemptError::Contended,
                other => other,
            }
        })
    }

    /// An expired lease cannot be renewed, even if no other worker has claimed it.
    pub async fn renew(&self, lease: &Lease) -> Result<(), StoreError> {
        retry_on_contention(self.clock.now(), || async {
            let now = self.clock.now();
            let expires = now + *lease.longer_span.get().unwrap_or(&lease.span);
            let mut values = lease.held(now);
            values.insert(":expires".into(), number(expires.millis()));
            let request = self
                .update(&lease.subject)
                .update_expression("SET dueAt = :expires")
                .condition_expression(HELD)
                .set_expression_attribute_values(Some(values));
            request
                .send()
                .await
                .map_err(|error| AttemptError::of(&error, "renew a lease", StoreError::LeaseLost))?;
            lease.expires.store(expires.millis(), Ordering::Relaxed);
            Ok(())
        })
        .await
    }

    /// Stores `crash_loop`, so that the next holder finds it if this worker dies.
    pub async fn save_crash_loop(&self, lease: &Lease, crash_loop: &CrashLoop) -> Result<(), StoreError> {
        self.leave(lease, crash_loop, "SET body = :body").await.map(drop)
    }

    async fn leave(&self, lease: &Lease, crash_loop: &CrashLoop, expression: &str) -> Result<Option<Item>, StoreError> {
        let values = item([(":holder", text(&lease.holder)), (":body", binary(pack(crash_loop)?))]);
        let request = self
            .update(&lease.subject)
            .update_expression(expression)
            .return_values(ReturnValue::AllOld)
            .condition_expression("holder = :holder")
            .set_expression_attribute_values(Some(values));
        let missed = |error| AttemptError::of(&error, "write to a lease", StoreError::LeaseLost);
        Ok(retry_on_contention(self.clock.now(), || async {
            request.clone().send().await.map_err(missed)
        })
        .await?
        .attributes)
    }

    async fn remove(&self, lease: &Lease) -> Result<Option<Item>, StoreError> {
        let key = keys::lease(&lease.subject).raw.attributes();
        let request = self
            .client
            .delete_item()
            .table_name(&self.table)
            .set_key(Some(key))
            .condition_expression("holder = :holder")
            .expression_attribute_values(":holder", text(&lease.holder))
            .return_values(ReturnValue::AllOld);
        let missed = |error| AttemptError::of(&error, "release a lease", StoreError::LeaseLost);
        Ok(retry_on_contention(self.clock.now(), || async {
            request.clone().send().await.map_err(missed)
        })
        .await?
        .attributes)
    }

    /// Releases the lease. Returns true if the subject must run again, because a wake-up arrived meanwhile or may have.
    pub async fn release(&self, lease: Lease) -> Result<bool, StoreError> {
        let released = match &lease.crash_loop {
            Some(crash_loop) => {
                self.leave(&lease, crash_loop, "SET body = :body REMOVE holder, dueShard, dueAt")
                    .await
            }
            None => self.remove(&lease).await,
        };
        match released {
            Ok(old) => Ok(old.is_some_and(|old| old.contains_key("lookAgain"))),
            Err(StoreError::LeaseLost) => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn lease_check(&self, lease: &Lease) -> Result<TransactWriteItem, StoreError> {
        let check = ConditionCheck::builder()
            .table_name(&self.table)
            .set_key(Some(keys::lease(&lease.subject).raw.attributes()))
            .condition_expression(HELD)
            .set_expression_attribute_values(Some(lease.held(self.clock.now())))
            .build()
            .map_err(|error| StoreError::failed("build a write", &error))?;
        Ok(TransactWriteItem::builder().condition_check(check).build())
    }
}

//! Leases, which say who may write a subject's state.
//!
//! A lease's item is due when it lapses, so the sweep finds any step that was abandoned. Its TTL only collects garbage:
//! every condition compares the expiry itself.

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use aws_sdk_dynamodb::types::{AttributeValue, ConditionCheck, ReturnValue, TransactWriteItem};
use coracle_protocol::{Subject, Timestamp};

use crate::{
    FORMAT, Store, StoreError,
    codec::{Item, item, number, text},
    slots,
    write::{Miss, despite_contention, due_attributes},
};

const HELD: &str = "holder = :holder AND dueAt > :now";
const KEPT_AFTER_LAPSING: Duration = Duration::from_hours(24);

#[derive(Debug)]
pub struct Lease {
    subject: Subject,
    /// Unique to this attempt.
    holder: String,
    span: Duration,
    expires: AtomicI64,
}

impl Lease {
    /// By this worker's own clock, counted from before it asked.
    pub fn left(&self, now: Timestamp) -> Duration {
        Timestamp::from_millis(self.expires.load(Ordering::Relaxed)).since(now)
    }

    fn held(&self, now: Timestamp) -> Item {
        item([(":holder", text(&self.holder)), (":now", number(now.millis()))])
    }
}

impl Store {
    /// `None` if another worker holds the lease. That one has then been told to look again, so the wake-up is not lost.
    pub async fn claim(&self, subject: &Subject, span: Duration) -> Result<Option<Lease>, StoreError> {
        let lease = Lease { subject: subject.clone(), holder: self.ids.next(), span, expires: AtomicI64::new(0) };
        let won = despite_contention(|| async {
            match self.take(&lease).await {
                Err(Miss::Final(StoreError::LeaseLost)) => self.ask_to_look_again(subject).await.map(|()| false),
                other => other.map(|()| true),
            }
        });
        Ok(won.await?.then_some(lease))
    }

    async fn take(&self, lease: &Lease) -> Result<(), Miss> {
        let now = self.clock.now();
        let expires = now + lease.span;
        let ttl = number((expires + KEPT_AFTER_LAPSING).seconds());
        let mut whole = item([("format", number(FORMAT)), ("holder", text(&lease.holder)), ("ttl", ttl)]);
        whole.extend(slots::lease(&lease.subject).key().into_iter().chain(due_attributes(&lease.subject, expires)));
        // Our own token is there when the SDK repeats a claim whose reply was lost.
        let request = self.client.put_item().table_name(&self.table).set_item(Some(whole));
        let request = request
            .condition_expression("attribute_not_exists(pk) OR dueAt <= :now OR holder = :holder")
            .set_expression_attribute_values(Some(lease.held(now)));
        request.send().await.map_err(|error| Miss::of(&error, "claim a lease", StoreError::LeaseLost))?;
        lease.expires.store(expires.millis(), Ordering::Relaxed);
        Ok(())
    }

    async fn ask_to_look_again(&self, subject: &Subject) -> Result<(), Miss> {
        let values = item([(":now", number(self.clock.now().millis())), (":yes", AttributeValue::Bool(true))]);
        let request = self.client.update_item().table_name(&self.table).set_key(Some(slots::lease(subject).key()));
        let request = request
            .update_expression("SET lookAgain = :yes")
            .condition_expression("dueAt > :now")
            .set_expression_attribute_values(Some(values));
        request.send().await.map(drop).map_err(|error| match Miss::of(&error, "mark a lease", StoreError::LeaseLost) {
            // The holder let go in between, so the lease is worth claiming again.
            Miss::Final(StoreError::LeaseLost) => Miss::Contended,
            other => other,
        })
    }

    /// A lease that has lapsed cannot be renewed, even if no one has taken it.
    pub async fn renew(&self, lease: &Lease) -> Result<(), StoreError> {
        despite_contention(|| async {
            let now = self.clock.now();
            let expires = now + lease.span;
            let mut values = lease.held(now);
            values.insert(":expires".into(), number(expires.millis()));
            let key = slots::lease(&lease.subject).key();
            let request = self.client.update_item().table_name(&self.table).set_key(Some(key));
            let request = request
                .update_expression("SET dueAt = :expires")
                .condition_expression(HELD)
                .set_expression_attribute_values(Some(values));
            request.send().await.map_err(|error| Miss::of(&error, "renew a lease", StoreError::LeaseLost))?;
            lease.expires.store(expires.millis(), Ordering::Relaxed);
            Ok(())
        })
        .await
    }

    /// Says whether the subject must be looked at again, because a wake-up came meanwhile or may have.
    pub async fn release(&self, lease: Lease) -> Result<bool, StoreError> {
        let released = despite_contention(|| async {
            let key = slots::lease(&lease.subject).key();
            let request = self.client.delete_item().table_name(&self.table).set_key(Some(key));
            let request = request
                .condition_expression("holder = :holder")
                .expression_attribute_values(":holder", text(&lease.holder))
                .return_values(ReturnValue::AllOld);
            request.send().await.map_err(|error| Miss::of(&error, "release a lease", StoreError::LeaseLost))
        });
        match released.await {
            Ok(reply) => Ok(reply.attributes.is_some_and(|old| old.contains_key("lookAgain"))),
            Err(StoreError::LeaseLost) => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn lease_check(&self, lease: &Lease) -> Result<TransactWriteItem, StoreError> {
        let check = ConditionCheck::builder().table_name(&self.table).set_key(Some(slots::lease(&lease.subject).key()));
        let check =
            check.condition_expression(HELD).set_expression_attribute_values(Some(lease.held(self.clock.now())));
        let check = check.build().map_err(|error| StoreError::failed("build a write", &error))?;
        Ok(TransactWriteItem::builder().condition_check(check).build())
    }
}

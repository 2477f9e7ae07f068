//! The DynamoDB table: definitions, state, leases and sealing.

mod ancestors;
mod batch_get;
mod blob;
mod blob_buffer;
mod cluster_subscriptions;
mod codec;
mod definitions;
mod drift_checks;
#[cfg(feature = "embedded")]
mod embedded;
mod error;
mod indexes;
pub mod keys;
mod lease;
mod masker;
mod migration;
mod notifications;
mod pages;
mod projects;
mod read;
mod reports;
mod seal;
mod shards;
mod shared_records;
mod status_inputs;
mod subscribers;
mod subscriptions;
mod unsettled;
mod wanted;
mod write;

use std::sync::{Arc, atomic::AtomicBool};

pub use batch_get::AppVersions;
use coracle_protocol::{Clock, Ids};
#[cfg(feature = "embedded")]
pub use embedded::Embedded;
pub use error::StoreError;
pub use indexes::DefinitionsVersion;
pub use lease::Lease;
pub use read::Stored;
pub use seal::{Keys, PublicKey};
pub use status_inputs::{AppWithState, LatestChecks, SetWithState};
pub use wanted::wanted_index_writes;
pub use write::Write;

/// The format version that every item carries. An item with a higher version is neither read nor overwritten.
pub const FORMAT: i64 = 4;
/// The sparse index of the items that carry a due time.
const DUE_INDEX: &str = "due";

#[derive(Clone)]
pub struct Store {
    client: aws_sdk_dynamodb::Client,
    table: String,
    clock: Arc<dyn Clock>,
    ids: Arc<dyn Ids>,
    consistent: bool,
    /// Whether this process has seen that every item has moved to its format 4 key.
    is_migrated: Arc<AtomicBool>,
    blob_buffer: Option<Arc<blob_buffer::BlobBuffer>>,
    subscription_cache: Arc<subscriptions::SubscriptionCache>,
}

impl Store {
    pub fn new(client: aws_sdk_dynamodb::Client, table: String, clock: Arc<dyn Clock>, ids: Arc<dyn Ids>) -> Self {
        Self {
            client,
            table,
            clock,
            ids,
            consistent: true,
            is_migrated: Arc::default(),
            blob_buffer: None,
            subscription_cache: Arc::default(),
        }
    }

    /// Returns a store whose reads cost half as much but may miss the latest writes. No change to a cluster may depend
    /// on such reads.
    #[must_use]
    pub fn eventually_consistent(&self) -> Self {
        Self {
            consistent: false,
            ..self.clone()
        }
    }
}

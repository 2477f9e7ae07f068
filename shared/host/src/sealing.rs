//! The sealing secret, together with its value from before the last rotation.

use std::time::Duration;

use aws_config::SdkConfig;
use coracle_cache::Entry;
use coracle_protocol::{Fault, Secret, Timestamp};

use crate::secret::{KEPT_FOR, Managed, Version, checked_fixed};

/// A new value is not used for sealing until it is this old, so that every worker has had time to read it.
const PROPAGATION_TIME: Duration = KEPT_FOR.saturating_add(Duration::from_mins(3));

pub struct SealingSecret(Source);

enum Source {
    Fixed(SealingValues),
    /// Caches the current version, and the previous value.
    Managed(Managed<(Version, Option<Secret>)>),
}

#[derive(Clone)]
pub struct SealingValues {
    pub current: Secret,
    pub previous: Option<Secret>,
    /// Whether some worker may not know `current` yet.
    pub is_spreading: bool,
}

impl SealingSecret {
    pub fn fixed(current: Secret, previous: Option<Secret>) -> Self {
        Self(Source::Fixed(SealingValues {
            current,
            previous,
            is_spreading: false,
        }))
    }

    /// The previous value is the version that Secrets Manager labels `AWSPREVIOUS`.
    pub fn secrets_manager(config: &SdkConfig, id: String) -> Self {
        Self(Source::Managed(Managed::new(config, id)))
    }

    pub async fn read(&self, now: Timestamp) -> Result<SealingValues, Fault> {
        let managed = match &self.0 {
            Source::Managed(managed) => managed,
            Source::Fixed(values) => {
                checked_fixed(&values.current)?;
                return Ok(values.clone());
            }
        };
        let fetch_both = |_| async {
            let (current, previous) = tokio::join!(managed.fetch(None), managed.fetch_previous());
            Ok::<_, Fault>(Entry::new((current?, previous?)).expires_after(KEPT_FOR))
        };
        let (current, previous) = Box::pin(managed.cache.get_or_fetch((), |_| true, fetch_both)).await?;
        Ok(SealingValues {
            is_spreading: now.since(current.created_at) < PROPAGATION_TIME,
            current: current.secret,
            previous,
        })
    }
}

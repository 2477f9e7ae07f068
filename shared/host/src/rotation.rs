//! A shared secret that accepts its previous value for a while, because its holders cannot all switch at once.

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use coracle_cache::Entry;
use coracle_protocol::{Fault, Secret, Timestamp};
use tokio::{sync::OnceCell, time::Instant};

use crate::secret::{KEPT_FOR, Managed, Version, checked_fixed};

/// How long the previous value stays valid after a rotation.
const GRACE: Duration = Duration::from_hours(24);
/// A wrong signature triggers a refetch at most this often, because anyone can send one.
const MIN_REFETCH_INTERVAL: Duration = Duration::from_secs(5);

pub struct RotatingSecret(Source);

enum Source {
    Fixed(Vec<Secret>),
    Managed(Managed<Arc<Known>>),
}

struct Known {
    at: Instant,
    current: Version,
    /// The previous value, if any. It is fetched only after a check against the current value has failed.
    previous: OnceCell<Option<Secret>>,
}

impl RotatingSecret {
    pub fn fixed(values: impl IntoIterator<Item = Secret>) -> Self {
        Self(Source::Fixed(values.into_iter().collect()))
    }

    /// The previous value is the version that Secrets Manager labels `AWSPREVIOUS`.
    pub fn secrets_manager(config: &SdkConfig, id: String) -> Self {
        Self(Source::Managed(Managed::new(config, id)))
    }

    /// Whether `proves` holds for any value that is valid at `now`.
    pub async fn admits(&self, now: Timestamp, proves: impl Fn(&Secret) -> bool) -> Result<bool, Fault> {
        let managed = match &self.0 {
            Source::Managed(managed) => managed,
            Source::Fixed(values) => {
                let values: Result<Vec<_>, _> = values.iter().map(checked_fixed).collect();
                return Ok(values?.iter().any(proves));
            }
        };
        let in_grace = |known: &Known| now.since(known.current.created_at) < GRACE;
        let admitted = |known: &Known| {
            proves(&known.current.secret)
                || (in_grace(known) && known.previous.get().and_then(Option::as_ref).is_some_and(&proves))
        };
        let is_usable = |known: &Arc<Known>| admitted(known) || known.at.elapsed() < MIN_REFETCH_INTERVAL;
        // The cached value is kept if the fetch fails. Otherwise a wrong signature could lock out valid ones too.
        let fetch_current = |_| async {
            let known = Known {
                current: managed.fetch(None).await?,
                at: Instant::now(),
                previous: OnceCell::new(),
            };
            Ok::<_, Fault>(Entry::new(Arc::new(known)).expires_after(KEPT_FOR))
        };
        let known = managed.cache.get_or_fetch((), is_usable, fetch_current).await?;
        if !admitted(&known) && in_grace(&known) {
            known.previous.get_or_try_init(|| managed.fetch_previous()).await?;
        }
        Ok(admitted(&known))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::secret::tests::answering;

    #[tokio::test]
    async fn the_previous_value_lasts_a_day_and_wrong_values_cost_few_reads() {
        let value = |text, created| json!({"SecretString": text, "CreatedDate": created});
        let none = json!({"__type": "ResourceNotFoundException"});
        let denied = json!({"__type": "AccessDeniedException"});
        // The mock has no further response, so any extra request fails.
        let config = answering(vec![value("old", 0), none, denied, value("new", 100), value("old", 0)]).await;
        let secret = RotatingSecret::secrets_manager(&config, "hook".into());
        let admits = async |given: &str, second: i64| {
            secret
                .admits(Timestamp::from_millis(second * 1000), |one| one.expose() == given)
                .await
                .unwrap()
        };
        // Set the cache's age explicitly, so that a slow machine does not affect it.
        let age = async |by| {
            let Source::Managed(Managed { cache, .. }) = &secret.0 else {
                return;
            };
            let Known { current, previous, .. } = &*cache.get(&()).unwrap();
            let at = Instant::now() + Duration::from_mins(1) - by;
            cache.insert(
                (),
                Entry::new(Arc::new(Known {
                    at,
                    current: current.clone(),
                    previous: previous.clone(),
                })),
            );
        };
        assert!(admits("old", 1).await);
        age(Duration::ZERO).await;
        assert!(!admits("new", 2).await && !admits("guess", 3).await);
        age(Duration::from_mins(1) + MIN_REFETCH_INTERVAL).await;
        secret.admits(Timestamp::default(), |_| false).await.unwrap_err();
        assert!(admits("old", 4).await && admits("new", 101).await);
        age(Duration::ZERO).await;
        assert!(admits("old", 86_499).await && !admits("guess", 86_499).await);
        assert!(!admits("old", 86_500).await && admits("new", 86_500).await);
    }
}

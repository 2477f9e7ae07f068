//! `/healthz` and the public sealing key, which both rely on the last self-check of `reconcile`.

use std::{sync::Arc, time::Duration};

use axum::{Extension, http::StatusCode};
use coracle_core::util::schedule::{is_fresh, self_check_interval};
use coracle_protocol::{Subject, Timestamp};
use coracle_store::{PublicKey, Write, keys};
use tokio::sync::Mutex;

use crate::{Api, ApiState, error::ApiError};

/// How many times to poll for a new stack's first self-check. The total wait is well within API Gateway's 30 s.
const KEY_POLLS: usize = 60;
const KEY_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Anyone may call `/healthz`, so the result of one test write is reused for this long.
const WRITE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// When the table was last written for `/healthz`, and whether that worked.
#[derive(Clone, Default)]
pub(crate) struct WriteCheck(Arc<Mutex<Option<(Timestamp, bool)>>>);

impl WriteCheck {
    async fn passes(&self, api: &Api) -> bool {
        let mut last = self.0.lock().await;
        if let Some((_, passed)) = last.filter(|(at, _)| api.clock.now().since(*at) < WRITE_CHECK_INTERVAL) {
            return passed;
        }
        let write = async {
            api.store
                .write(vec![Write::put(&keys::write_check(), &api.clock.now())?])
                .await
        };
        let passed = write
            .await
            .inspect_err(|error| tracing::error!(%error, "the table cannot be written"))
            .is_ok();
        *last = Some((api.clock.now(), passed));
        passed
    }
}

pub(crate) async fn healthz(api: ApiState, Extension(write_check): Extension<WriteCheck>) -> StatusCode {
    let interval = self_check_interval(&api.settings);
    let self_check = api.store.value(&keys::self_check()).await.ok().flatten();
    let has_worker =
        self_check.is_some_and(|check| check.passed() && is_fresh(check.checked_at, interval, api.clock.now()));
    if has_worker && write_check.passes(&api).await {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

impl Api {
    pub(crate) async fn public_key(&self) -> Result<PublicKey, ApiError> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("a credential cannot be sealed: {cause}"),
            )
        };
        for poll in 0..KEY_POLLS {
            if let Some(check) = self.store.value(&keys::self_check()).await? {
                return Ok(PublicKey::decode(
                    &check.public_key.map_err(|fault| unavailable(&fault))?,
                )?);
            }
            if poll == 0 {
                self.wake([Subject::SelfCheck]).await;
            }
            tokio::time::sleep(KEY_POLL_INTERVAL).await;
        }
        Err(unavailable(&"the `reconcile` function has not yet published its key"))
    }
}

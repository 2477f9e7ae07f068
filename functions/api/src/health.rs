//! What `reconcile` last said of itself.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::StatusCode};
use coracle_core::schedule::{is_fresh, self_check_interval};
use coracle_protocol::Subject;
use coracle_store::{PublicKey, slots};

use crate::{Api, error::ApiError};

/// A new stack's first self-check is waited for this many times, well within API Gateway's 30 s.
const KEY_POLLS: usize = 60;
const KEY_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) async fn healthz(State(api): State<Arc<Api>>) -> StatusCode {
    let interval = self_check_interval(&api.settings);
    match api.store.value(&slots::self_check()).await {
        Ok(Some(check)) if check.passed() && is_fresh(check.checked_at, interval, api.clock.now()) => StatusCode::OK,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

impl Api {
    pub(crate) async fn public_key(&self) -> Result<PublicKey, ApiError> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("a credential cannot be sealed: {cause}"))
        };
        for poll in 0..KEY_POLLS {
            if let Some(check) = self.store.value(&slots::self_check()).await? {
                return Ok(PublicKey::decode(&check.public_key.map_err(|fault| unavailable(&fault))?)?);
            }
            if poll == 0 {
                self.wake([Subject::SelfCheck]).await;
            }
            tokio::time::sleep(KEY_POLL_INTERVAL).await;
        }
        Err(unavailable(&"the `reconcile` function has not yet published its key"))
    }
}

//! The configuration that every AWS client shares.

use std::time::Duration;

use aws_config::{
    BehaviorVersion, SdkConfig, retry::RetryConfig, stalled_stream_protection::StalledStreamProtectionConfig,
    timeout::TimeoutConfig,
};
use coracle_protocol::ProxyVariables;

use crate::{aws_proxy::Routes, optional};

/// Region, credentials, endpoints and proxies come from the environment. Every call ends within 8 seconds.
pub async fn aws_config() -> SdkConfig {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(2))
        .operation_attempt_timeout(Duration::from_secs(3))
        .operation_timeout(Duration::from_secs(8))
        .build();
    // A socket can still turn out to be dead, and the SDK's default first pause of up to a second is too long for that.
    let retries = RetryConfig::standard()
        .with_max_attempts(4)
        .with_initial_backoff(Duration::from_millis(100));
    aws_config::defaults(BehaviorVersion::latest())
        .http_client(Routes::new(ProxyVariables::read(optional)))
        .timeout_config(timeouts)
        .retry_config(retries)
        // It would watch every body for a stall of 5 seconds, but an attempt times out sooner.
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
        .load()
        .await
}

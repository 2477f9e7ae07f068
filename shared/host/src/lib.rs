//! What a process needs from its surroundings: clock, ids, settings, logs, metrics, secrets and AWS configuration.

mod aws;
mod aws_proxy;
mod clock;
mod environment;
mod logs;
mod metrics;
mod random;
mod rotation;
mod sealing;
mod secret;
mod vault;

pub use aws::aws_config;
pub use clock::SystemClock;
pub use environment::{default_cluster_name, optional, required, settings, stack_settings};
pub use logs::LogFormat;
pub use random::{RandomIds, random_hex};
pub use rotation::RotatingSecret;
pub use sealing::{SealingSecret, SealingValues};
pub use secret::SecretSource;
pub use vault::AwsVault;

/// Chooses the TLS provider and starts logging. Call it first in `main`; a second call changes nothing.
pub fn init(format: LogFormat) {
    // This fails only if a provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    logs::install(format);
}

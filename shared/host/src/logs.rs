//! Logging, to stderr.

use std::io;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt as _};

use crate::optional;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// One object a line, for CloudWatch.
    Json,
    Text,
}

pub(crate) fn install(format: LogFormat) {
    let level = optional("CORACLE_LOG").map_or(Ok(LevelFilter::INFO), |text| text.parse());
    let registry = tracing_subscriber::registry().with(filter(*level.as_ref().unwrap_or(&LevelFilter::INFO)));
    let lines = fmt::layer().with_writer(io::stderr).with_target(false);
    let installed = match format {
        LogFormat::Json => tracing::subscriber::set_global_default(
            registry.with(lines.json().flatten_event(true).with_span_list(false)),
        ),
        LogFormat::Text => tracing::subscriber::set_global_default(registry.with(lines)),
    };
    // A panic's own words could quote a secret value.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "Coracle panicked, which is a bug");
    }));
    if installed.is_ok() && level.is_err() {
        tracing::warn!("CORACLE_LOG is not one of off, error, warn, info, debug and trace; using info");
    }
}

/// No setting makes a dependency say more than warnings, since below that they log requests and bodies.
fn filter(own: LevelFilter) -> Targets {
    Targets::new()
        .with_default(own.min(LevelFilter::WARN))
        .with_target("coracle", own)
        // It logs each failed attempt as an error, naming no cluster. The caller reports those that matter.
        .with_target("kube_client::client::builder", LevelFilter::OFF)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn more_detail_is_only_ever_our_own() {
        let filter = filter(LevelFilter::TRACE);
        assert!(filter.would_enable("coracle_engine::app", &Level::DEBUG));
        assert!(filter.would_enable("aws_smithy_runtime::client", &Level::WARN));
        assert!(!filter.would_enable("aws_smithy_runtime::client", &Level::INFO));
    }
}

//! The settings that every function must agree on.

use std::time::Duration;

use crate::{is_namespace, parse_duration};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub control_namespace: String,
    pub sync_timeout: Duration,
    pub drift_interval: Duration,
    pub lease: Duration,
    /// Only a stack can be without a default cluster.
    pub has_default_cluster: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            control_namespace: "argocd".into(),
            sync_timeout: Duration::from_mins(15),
            drift_interval: Duration::from_mins(3),
            lease: Duration::from_secs(30),
            has_default_cluster: true,
        }
    }
}

impl Settings {
    /// Reads the `CORACLE_*` variables through `variable`. An empty one counts as unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let duration = |name: &str, default: Duration, least: u64| {
            let Some(text) = variable(name) else { return Ok(default) };
            match parse_duration(&text) {
                Ok(span) if span < Duration::from_secs(least) => Err(format!("{name} must be at least {least}s")),
                Ok(span) if span > Duration::from_hours(24) => Err(format!("{name} must be at most 24h")),
                other => other.map_err(|cause| format!("{name}: {cause}")),
            }
        };
        let default = Self::default();
        let control_namespace = variable("CORACLE_NAMESPACE").unwrap_or(default.control_namespace);
        if !is_namespace(&control_namespace) {
            return Err(format!(
                "CORACLE_NAMESPACE: `{control_namespace}` is not a namespace name"
            ));
        }
        Ok(Self {
            control_namespace,
            sync_timeout: duration("CORACLE_SYNC_TIMEOUT", default.sync_timeout, 1)?,
            drift_interval: duration("CORACLE_DRIFT_INTERVAL", default.drift_interval, 1)?,
            lease: duration("CORACLE_LEASE", default.lease, 2)?,
            has_default_cluster: default.has_default_cluster,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_refused_by_name() {
        let read = |key: &str, value: &str| Settings::read(|name| (name == key).then(|| value.to_owned()));
        assert_eq!(read("CORACLE_LEASE", ""), Ok(Settings::default()));
        assert_eq!(read("CORACLE_LEASE", "2s").unwrap().lease, Duration::from_secs(2));
        assert_eq!(
            read("CORACLE_LEASE", "1s").unwrap_err(),
            "CORACLE_LEASE must be at least 2s"
        );
        assert!(
            read("CORACLE_DRIFT_INTERVAL", "often")
                .unwrap_err()
                .starts_with("CORACLE_DRIFT_INTERVAL: `often`")
        );
    }
}

//! Environment variables.

use coracle_protocol::{Fault, Settings};

/// An empty variable counts as unset, because a blank CloudFormation parameter becomes an empty variable.
pub fn optional(name: &str) -> Option<String> {
    // Keep a value that is not UTF-8, so that it is rejected where it is used instead of being silently ignored.
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(|value| value.to_string_lossy().into_owned())
}

pub fn required(name: &str) -> Result<String, Fault> {
    optional(name).ok_or_else(|| Fault::permanent(format!("the environment variable {name} is not set")))
}

pub fn settings() -> Result<Settings, Fault> {
    Settings::read(optional).map_err(Fault::permanent)
}

/// The name of a stack's default cluster, if it has one.
pub fn default_cluster_name() -> Option<String> {
    optional("CORACLE_CLUSTER_NAME")
}

/// The settings of a function on Lambda.
pub fn stack_settings() -> Result<Settings, Fault> {
    Ok(Settings {
        has_default_cluster: default_cluster_name().is_some(),
        ..settings()?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_variable_is_named() {
        let fault = required("CORACLE_NEVER_SET").unwrap_err();
        assert_eq!(fault.message, "the environment variable CORACLE_NEVER_SET is not set");
    }
}

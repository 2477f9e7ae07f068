//! What identifies the app of `coracle doctor --smoke-test`.

use serde_json::Value;

use crate::Json;

/// The chart repository that is compiled into Coracle. No host can have this name, because `.invalid` is reserved.
pub const REPOSITORY: &str = "https://coracle.invalid/charts";
pub const CHART: &str = "smoke-test";
/// Raise it if the chart's objects or values change, so that a CLI of another release gets a clear error.
pub const VERSION: &str = "1.0.0";
/// The app and its namespace are named with this prefix and a random suffix.
pub const NAME_PREFIX: &str = "coracle-smoke-test-";

/// Whether an Application is a smoke test's. The name alone does not count, so no app that deploys anything else does.
pub fn is_smoke_test(app: &Value) -> bool {
    app.text("/metadata/name").starts_with(NAME_PREFIX)
        && app.text("/spec/source/repoURL") == REPOSITORY
        && app.at("/spec/source/plugin").is_null()
        && app.list("/spec/sources").is_empty()
}

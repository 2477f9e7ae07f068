//! Git, renderers and reading YAML.

mod api;

pub use api::*;

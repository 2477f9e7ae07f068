//! The decisions of `coracle install`, `upgrade` and `uninstall`.

mod call;
pub mod changes;
pub mod cluster;
pub mod concurrency;
pub mod data;
pub mod events;
#[cfg(test)]
mod fixtures;
pub mod network;
pub mod parameters;
pub mod preflight;
pub mod removal;
pub mod state;
pub mod tags;
mod target;

use std::collections::BTreeMap;

pub use self::{call::CallError, target::Target};

/// A stack's parameters, outputs or tags.
pub type Values = BTreeMap<String, String>;

/// CloudFormation has no way to leave a parameter unset, so a missing value and an empty one mean the same.
fn value_of<'a>(values: &'a Values, name: &str) -> &'a str {
    values.get(name).map_or("", String::as_str)
}

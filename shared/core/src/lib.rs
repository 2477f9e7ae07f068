//! Coracle's decisions, as pure functions: no I/O, clock or async.

pub mod app;
pub mod apply;
pub mod appset;
pub mod diff;
#[cfg(test)]
mod fixtures;
pub mod fleet;
pub mod inspect;
pub mod k8s;
pub mod notify;
pub mod preview;
pub mod revision;
pub mod scm;
pub mod spec;
pub mod stack;
pub mod sync;
pub mod util;

pub use self::util::{
    digest::{Digest, DigestInput, Hasher},
    json::Json,
};

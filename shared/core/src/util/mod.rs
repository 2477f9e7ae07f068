//! Helpers that know nothing of Kubernetes or Git.

mod blob;
mod circuit_breaker;
mod crash_loop;
pub mod digest;
pub mod glob;
pub mod json;
pub mod labels;
pub mod reply;
pub mod schedule;
mod slow_fetches;
pub mod text;

pub use self::{
    blob::{Blob, BlobLocation, HoldsBlobs, Sealed},
    circuit_breaker::CircuitBreaker,
    crash_loop::{CrashLoop, CrashLoopAction, CrashLoopBackoff},
    slow_fetches::{SlowFetchAction, SlowFetches},
};

//! What comparing an app with its cluster found, object by object and as a whole.

mod refusal;
mod resource;
mod summary;

pub use refusal::Refusal;
pub use resource::{Live, Present, Resource, Verdict};
pub use summary::{Summary, anything_exists, seen};

//! Signing in to clusters, discovery, and reading and writing objects.

mod api;

pub use api::*;

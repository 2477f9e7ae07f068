//! Chart repositories and OCI registries.

pub(crate) mod built_in;
mod headers;
mod index;
mod index_file;
mod registry;
mod session;

pub(crate) use index::Indexes;

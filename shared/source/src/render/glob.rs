//! Patterns for paths.

use coracle_protocol::Fault;
use globset::{GlobBuilder, GlobSet};

use crate::limits::MAX_GLOB_BYTES;

/// Argo CD's `*` crosses `/` in `include` and `exclude`, but not in `valueFiles`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Star {
    CrossesFolders,
    StaysInFolder,
}

pub(super) fn compile(pattern: &str, star: Star) -> Result<GlobSet, Fault> {
    let invalid = |reason: &dyn std::fmt::Display| Fault::lasting(format!("`{pattern}` is not a valid glob: {reason}"));
    if pattern.len() > MAX_GLOB_BYTES {
        return Err(invalid(&format!("it is longer than {MAX_GLOB_BYTES} bytes")));
    }
    let glob = GlobBuilder::new(pattern).literal_separator(star == Star::StaysInFolder).empty_alternates(true).build();
    // A set reports what a lone matcher would panic on.
    glob.and_then(|glob| GlobSet::builder().add(glob).build()).map_err(|error| invalid(error.kind()))
}

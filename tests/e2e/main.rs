//! Every end-to-end test, in one binary so that they link once and share one cluster.
#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test's helpers fail the test by panicking")]

mod architecture;
mod bad_input;
mod broken_kinds;
mod caches;
mod cluster;
mod commands;
mod deployment;
mod diffs;
mod health;
mod hooks;
mod ignoring;
mod kinds;
mod lambda;
mod large;
mod limits;
mod never_stuck;
mod order;
mod outages;
mod policy;
mod pruning;
mod push;
mod queue;
mod recovery;
mod refreshes;
mod refusals;
mod rig;
mod safety;
mod scripts;
mod secrets;
mod source;
mod store;
mod takeover;
mod waits;
mod world;

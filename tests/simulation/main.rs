//! Runs the real engine, API and store on paused time, against seeded fakes of Lambda, Git and the cluster.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stderr,
    clippy::unwrap_used,
    reason = "a test's helpers fail the test by panicking"
)]

mod channels;
mod cluster;
mod crashes;
mod environment;
mod families;
mod fate;
mod fleet_reads;
mod fleets;
mod git;
mod hot_keys;
mod incidents;
mod large_saves;
mod ledger;
mod managers;
mod notifications;
mod promises;
mod provider;
mod prunes;
mod released;
mod reports;
mod round_trips;
mod seeds;
mod slow_hosts;
mod stories;
mod waking;
mod world;

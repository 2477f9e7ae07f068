//! The network namespace of `argo_cd/isolate.sh`, for programs that could otherwise reach or be reached from outside.

use std::{env, fs};

/// Fails unless this process is in that namespace. `advice` says why it is needed, and what to run.
#[track_caller]
pub(crate) fn require_isolation(advice: &str) {
    let own = fs::read_link("/proc/self/ns/net").unwrap();
    let is_the_rigs = env::var_os("CORACLE_RIG_NETWORK").is_some_and(|made| made == own.as_os_str());
    // The first line is a heading, and loopback needs no route.
    let has_routes = fs::read_to_string("/proc/self/net/route").unwrap().lines().count() > 1;
    assert!(is_the_rigs && !has_routes, "{advice}");
}

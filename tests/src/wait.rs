//! Waiting for conditions.

use std::{
    fmt::Display,
    ops::RangeInclusive,
    thread,
    time::{Duration, Instant},
};

/// Long enough for a busy machine with two cores. Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_mins(2);
const MAX_INTERVAL: Duration = Duration::from_millis(250);

/// What a condition may return: a `bool`, an `Option`, or a `Result` whose last error is shown on a time-out.
pub trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:#}"))
    }
}

/// Polls until `condition` holds, and returns what it found.
#[track_caller]
pub fn wait_for<O: Outcome>(description: &str, condition: impl FnMut() -> O) -> O::Value {
    wait_within(TIMEOUT, description, condition)
}

/// Like [`wait_for`], for a condition that makes Coracle work. Asking more often would slow down what is waited for.
#[track_caller]
pub fn poll_server<O: Outcome>(description: &str, condition: impl FnMut() -> O) -> O::Value {
    let intervals = Duration::from_millis(100)..=MAX_INTERVAL;
    poll(TIMEOUT, intervals, description, condition)
}

/// Like [`poll_server`], for a condition that also runs the functions. No state can pass unseen between two calls.
#[track_caller]
pub fn poll_functions<O: Outcome>(description: &str, condition: impl FnMut() -> O) -> O::Value {
    let intervals = Duration::from_millis(200)..=Duration::from_secs(1);
    poll(TIMEOUT, intervals, description, condition)
}

#[track_caller]
pub fn wait_within<O: Outcome>(limit: Duration, description: &str, condition: impl FnMut() -> O) -> O::Value {
    poll(limit, Duration::from_millis(1)..=MAX_INTERVAL, description, condition)
}

#[track_caller]
fn poll<O: Outcome>(
    limit: Duration,
    intervals: RangeInclusive<Duration>,
    description: &str,
    mut condition: impl FnMut() -> O,
) -> O::Value {
    let start = Instant::now();
    loop {
        match condition().into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < limit, "waited {limit:?} for {description}{seen}"),
        }
        // Overshoots a short wait by a tenth at most, and costs little during a long one.
        thread::sleep((start.elapsed() / 10).clamp(*intervals.start(), *intervals.end()));
    }
}

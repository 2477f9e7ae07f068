//! Polling intervals, and how long a result stays fresh.

use std::time::Duration;

use coracle_protocol::{Settings, Timestamp};

/// How often every object gets a dry run regardless of stored results, since schemas and admission webhooks can change
/// unnoticed.
pub const FULL_DIFF_INTERVAL: Duration = Duration::from_hours(24);
/// Timestamps from two workers cannot be ordered if they are closer than this.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(5);
pub(crate) const FIRST_POLL_DELAY: Duration = Duration::from_secs(2);
pub(crate) const MAX_POLL_DELAY: Duration = Duration::from_secs(30);

/// Whether the result of a check at `at` is recent enough to trust.
pub fn is_fresh(at: Timestamp, interval: Duration, now: Timestamp) -> bool {
    now.since(at) <= interval * 3
}

/// The interval is clamped because the sweep runs once a minute on AWS, and the alarms that read the count of Unknown
/// apps need a data point every five minutes.
pub fn self_check_interval(settings: &Settings) -> Duration {
    settings
        .drift_interval
        .clamp(Duration::from_mins(1), Duration::from_mins(3))
}

/// Returns when the next poll or check is due, slightly before a full interval. A check begins just after a sweep, so a
/// full interval later it would just miss a sweep and wait another minute.
pub fn check_due(began_at: Timestamp, interval: Duration) -> Timestamp {
    began_at + interval.saturating_sub((interval / 6).min(Duration::from_secs(10)))
}

/// Returns the next poll time. The delay grows with the time already waited.
pub(crate) fn next_poll(since: Timestamp, now: Timestamp) -> Timestamp {
    now + (now.since(since) / 2).clamp(FIRST_POLL_DELAY, MAX_POLL_DELAY)
}

/// Returns the next poll time for a wait that may last for days. The delay soon becomes the drift interval.
pub fn long_wait_due(since: Timestamp, settings: &Settings, now: Timestamp) -> Timestamp {
    if now.since(since) < MAX_POLL_DELAY {
        next_poll(since, now)
    } else {
        now + settings.drift_interval
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::{
        app::{AppState, Failure, requeue::app_due},
        fixtures::{at, commit, compared, resolved, waiting},
        revision::{ResolvedRef, usable_ref},
    };

    fn due(state: &AppState, now: i64) -> Timestamp {
        app_due(state, None, &Settings::default(), at(now))
    }

    #[test]
    fn a_wait_backs_off_and_never_passes_the_deadline() {
        let state = AppState {
            operation: Some(waiting("a Pod", at(0))),
            ..compared()
        };
        assert_eq!([0, 20, 400, 890].map(|now| due(&state, now)), [2, 30, 430, 900].map(at));
        assert_eq!(due(&compared(), 10), at(0) + FULL_DIFF_INTERVAL);
    }

    #[test]
    fn a_failed_comparison_is_tried_again_within_one_drift_interval() {
        let mut state = compared();
        for (consecutive_failures, delay) in [(1, 2), (3, 8), (u32::MAX, 180)] {
            let attempt = state.attempt.as_mut().unwrap();
            attempt.failure = Some(Failure::Comparison(Fault::transient("down")));
            attempt.consecutive_failures = consecutive_failures;
            assert!(crate::fixtures::is_jittered(due(&state, 0), delay));
        }
    }

    #[test]
    fn the_later_resolved_ref_wins_until_it_is_stale() {
        let usable = |own: ResolvedRef, poll: Option<ResolvedRef>, now| {
            usable_ref(&own, poll, &Settings::default(), at(now)).map(|one| one.resolution.commit)
        };
        assert_eq!(
            usable(resolved(1, '1'), Some(resolved(9, '2')), 10),
            Some(Ok(commit('2')))
        );
        assert_eq!(
            usable(resolved(9, '1'), Some(resolved(1, '2')), 10),
            Some(Ok(commit('1')))
        );
        assert_eq!(
            usable(resolved(2, '1'), Some(resolved(1, '2')), 3),
            None,
            "either clock may be wrong"
        );
        let earlier_poll = ResolvedRef {
            by_poll: true,
            ..resolved(2, '1')
        };
        assert_eq!(usable(earlier_poll, Some(resolved(1, '2')), 3), Some(Ok(commit('2'))));
        assert_eq!(usable(resolved(2, '1'), None, 400), None);
    }
}

//! Deciding whether and when to retry after an HTTP error.

use std::time::Duration;

use coracle_protocol::{Fault, Timestamp};
use http::{HeaderMap, StatusCode};

use crate::ProviderError;

/// The wait that GitHub recommends when a response gives no time.
const USUAL_WAIT: Duration = Duration::from_mins(1);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A cap, so that one wrong header cannot stop all calls to a host indefinitely.
const LONGEST_WAIT: Duration = Duration::from_hours(24);

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Returns how long to wait, if the response is a rate limit. `said` is the reason that the host gave. The caller
/// builds the error message, because it knows what is safe to quote.
pub(crate) fn wait(status: StatusCode, headers: &HeaderMap, said: &str, now: Timestamp) -> Option<Duration> {
    // Use the host's clock, because the times in its headers come from that clock.
    let now = coracle_net::host_time(headers).unwrap_or(now);
    let asked = coracle_net::retry_after(headers, now);
    let either = |name: &str| header(headers, &format!("x-{name}")).or_else(|| header(headers, name));
    let remaining = either("ratelimit-remaining");
    // Every response has the hourly reset time, but it matters only once the hourly quota is used up.
    let reset = either("ratelimit-reset").filter(|_| matches!(remaining, None | Some("0")));
    let reset = reset.and_then(|text| Some(Timestamp::from_millis(text.parse::<i64>().ok()?.saturating_mul(1000))));
    let said = said.to_lowercase();
    let limited = match status.as_u16() {
        429 => true,
        403 => asked.is_some() || remaining == Some("0") || said.contains("rate limit") || said.contains("abuse"),
        503 => asked.is_some(),
        _ => false,
    };
    let wait = asked
        .or(reset.filter(|reset| *reset >= now).map(|reset| reset.since(now)))
        .unwrap_or(USUAL_WAIT);
    limited.then(|| wait.clamp(SHORTEST_WAIT, LONGEST_WAIT))
}

impl ProviderError {
    pub(crate) fn answered(status: StatusCode, message: String, retry_after: Option<Duration>) -> Self {
        let transient = retry_after.is_some() || matches!(status.as_u16(), 408 | 409 | 500..);
        Self {
            fault: Fault::transient_if(transient, message),
            retry_after,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(status: u16, headers: &[(&'static str, &str)], said: &str) -> Option<u64> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect();
        let now = Timestamp::from_millis(1_000_000);
        wait(StatusCode::from_u16(status).unwrap(), &headers, said, now).map(|wait| wait.as_secs())
    }

    #[test]
    fn the_wait_is_retry_after_or_else_the_reset_or_else_a_minute() {
        let spent = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1300")];
        assert_eq!(seconds(403, &[spent[0], spent[1], ("retry-after", "7")], ""), Some(7));
        assert_eq!(seconds(403, &spent, ""), Some(300));
        assert_eq!(seconds(429, &[("ratelimit-reset", "1020")], ""), Some(20));
        assert_eq!(seconds(429, &[], ""), Some(60));
    }

    #[test]
    fn a_date_is_read_against_the_hosts_clock() {
        let headers = [
            ("retry-after", "Fri, 25 Dec 2026 10:02:00 GMT"),
            ("date", "Fri, 25 Dec 2026 10:00:30 GMT"),
        ];
        assert_eq!(seconds(503, &headers, ""), Some(90));
    }

    #[test]
    fn the_reset_is_ignored_while_quota_remains() {
        let left = [("x-ratelimit-remaining", "4000"), ("x-ratelimit-reset", "4000")];
        assert_eq!(seconds(403, &left, "Resource not accessible by integration"), None);
        assert_eq!(
            seconds(403, &left, "You have exceeded a secondary rate limit."),
            Some(60)
        );
        assert_eq!(seconds(503, &left, ""), None);
    }

    #[test]
    fn absurd_times_are_bounded() {
        for (text, expected) in [("0", 1), ("18446744073709551615", 86_400), ("-5", 60), ("soon", 60)] {
            assert_eq!(seconds(429, &[("retry-after", text)], ""), Some(expected), "{text}");
        }
        assert_eq!(
            seconds(429, &[("ratelimit-reset", "9223372036854775807")], ""),
            Some(86_400)
        );
    }
}

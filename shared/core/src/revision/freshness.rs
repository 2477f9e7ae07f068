//! Whether an app or an ApplicationSet has seen the latest commit of each of its repositories.

use coracle_protocol::RepoKey;

use super::{ResolvedRef, commit_log::CommitLogs, immutable};
use crate::util::schedule::CLOCK_SKEW;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    Current,
    /// A poll has found a newer commit, and has woken the subscriber.
    Behind,
    /// Only a new poll of this repository can tell.
    Unconfirmed(RepoKey),
}

/// Returns the freshness of the `followed` refs. `asker` holds the caller's refs, which may be newer than any poll.
pub fn freshness<'a>(
    followed: impl IntoIterator<Item = &'a ResolvedRef>,
    polls: &CommitLogs,
    asker: &[ResolvedRef],
) -> Freshness {
    let mut found = Freshness::Current;
    for ResolvedRef {
        at, resolution: own, ..
    } in followed
    {
        if immutable(&own.reference, None).is_some() {
            continue;
        }
        let key = own.repository();
        let poll = polls
            .get(&key)
            .into_iter()
            .flatten()
            .find(|poll| poll.resolution.reference == own.reference);
        let moved = poll.filter(|poll| own.is_behind(&poll.resolution));
        let known_at = poll.map_or(*at, |poll| poll.at.max(*at));
        let is_newer = |seen: &ResolvedRef| {
            seen.resolution.repository() == key && seen.resolution.commit != own.commit && seen.at > known_at
        };
        if moved.is_some_and(|poll| poll.at >= *at) {
            found = Freshness::Behind;
        } else if asker.iter().any(is_newer) || moved.is_some_and(|poll| at.since(poll.at) < CLOCK_SKEW) {
            return Freshness::Unconfirmed(key);
        }
    }
    found
}

//! What one self-check tells the next about a large fleet, so that counting the Unknown apps need not read every app.
//!
//! An app becomes Unknown through a write to it, through a poll or a drift check that fails or goes stale, or through
//! the age of its own last check. The change log shows the first, and [`FailingChecks`] the second. Each self-check
//! also reads the next page of the fleet, which finds the third.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{AppName, ClusterKey, Reference, RepoKey, Settings, SyncStatus, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ClusterState;
use crate::{
    Digest, Hasher,
    app::AppState,
    revision::{RepoSubscription, ResolvedRef},
    util::schedule::is_fresh,
};

/// Keeps the record within one table item, however long the names are.
const MOST_WATCHED: usize = 1000;
/// How many of the failing checks' apps one self-check examines.
const MOST_AFFECTED: usize = 1000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Problem {
    has_failed: bool,
    is_stale: bool,
}

/// The refs and the clusters whose last check failed or is stale.
pub struct FailingChecks {
    references: BTreeMap<Reference, Problem>,
    clusters: BTreeMap<String, Problem>,
}

impl FailingChecks {
    pub fn new(
        polls: Vec<ResolvedRef>,
        drift_checks: BTreeMap<String, ClusterState>,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let problem = |has_failed: bool, checked_at| {
            let is_stale = !is_fresh(checked_at, settings.drift_interval, now);
            (has_failed || is_stale).then_some(Problem { has_failed, is_stale })
        };
        let references = polls.into_iter().filter_map(|ResolvedRef { at, resolution, .. }| {
            Some((resolution.reference, problem(resolution.commit.is_err(), at)?))
        });
        let clusters = drift_checks
            .into_iter()
            .filter_map(|(cluster, check)| Some((cluster, problem(check.unchanged.is_err(), check.checked_at)?)));
        Self {
            references: references.collect(),
            clusters: clusters.collect(),
        }
    }

    pub fn repositories(&self) -> BTreeSet<RepoKey> {
        self.references.keys().map(|reference| reference.url.key()).collect()
    }

    pub fn clusters(&self) -> Vec<ClusterKey> {
        self.clusters.keys().map(|server| ClusterKey::new(server)).collect()
    }

    pub fn affect_subscriber(&self, subscription: &RepoSubscription) -> bool {
        subscription
            .seen()
            .any(|seen| self.references.contains_key(&seen.reference))
    }

    fn digest(&self) -> Digest {
        let references: Vec<_> = self.references.iter().collect();
        Hasher::public().value(&json!([references, self.clusters]))
    }

    fn affect(&self, app: &AppState) -> bool {
        let cluster = app.compared().map(|comparison| comparison.cluster.to_string());
        cluster.is_some_and(|cluster| self.clusters.contains_key(&cluster))
            || app
                .followed()
                .any(|own| self.references.contains_key(&own.resolution.reference))
    }
}

/// The record is only a cache: without it, the self-check starts again from the first page.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetScan {
    pub began_at: Timestamp,
    /// The last app of the page that was read. `None` if the next page is the first.
    pub after: Option<String>,
    failing_checks: Digest,
    /// The last app of the failing checks that was examined, if they have too many for one self-check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affected_after: Option<AppName>,
    /// The apps that were Unknown, or that may soon be with no write to them. Unknown apps have priority, so that the
    /// count stays above zero while any is left.
    pub watched: BTreeSet<AppName>,
}

/// Chooses which of the `affected` apps to examine, in turn from `after`. If some are left out, it also returns the
/// last one that it chose.
pub fn next_affected(affected: BTreeSet<AppName>, after: Option<&AppName>) -> (Vec<AppName>, Option<AppName>) {
    let has_more = affected.len() > MOST_AFFECTED;
    let (later, earlier): (Vec<_>, Vec<_>) = affected.into_iter().partition(|name| Some(name) > after);
    let chosen: Vec<_> = later.into_iter().chain(earlier).take(MOST_AFFECTED).collect();
    let last = chosen.last().filter(|_| has_more).cloned();
    (chosen, last)
}

impl FleetScan {
    /// An app that has just compared itself is not Unknown until its failing poll or drift check runs again. Nor is one
    /// that waits for an ancestor, until its commit is too old. So both are watched like an Unknown app.
    pub fn new<'a>(
        began_at: Timestamp,
        after: Option<String>,
        affected_after: Option<AppName>,
        failing_checks: &FailingChecks,
        examined: impl IntoIterator<Item = (&'a AppName, &'a AppState, SyncStatus)>,
    ) -> Self {
        let watched = examined.into_iter().filter(|(_, state, status)| {
            *status == SyncStatus::Unknown || state.waits_for_ancestor() || failing_checks.affect(state)
        });
        let (unknown, others): (Vec<_>, Vec<_>) = watched.partition(|(.., status)| *status == SyncStatus::Unknown);
        let watched = unknown.into_iter().chain(others).take(MOST_WATCHED);
        Self {
            began_at,
            after,
            failing_checks: failing_checks.digest(),
            affected_after,
            watched: watched.map(|(name, ..)| name.clone()).collect(),
        }
    }

    /// Whether every app that these checks affect is already watched.
    pub fn covers(&self, failing_checks: &FailingChecks) -> bool {
        self.failing_checks == failing_checks.digest()
            && self.affected_after.is_none()
            && self.watched.len() < MOST_WATCHED
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::fixtures::{at, compared, definition, resolved};

    fn checks(poll: ResolvedRef, now: i64) -> FailingChecks {
        FailingChecks::new(vec![poll], BTreeMap::new(), &Settings::default(), at(now))
    }

    fn failed(seconds: i64, cause: &str) -> ResolvedRef {
        let mut poll = resolved(seconds, '1');
        poll.resolution.commit = Err(Fault::transient(cause));
        poll
    }

    fn scan_of_a_synced_app(checks: &FailingChecks) -> FleetScan {
        FleetScan::new(
            at(0),
            None,
            None,
            checks,
            [(&definition().name, &compared(), SyncStatus::Synced)],
        )
    }

    fn names(count: usize) -> Vec<AppName> {
        (0..count)
            .map(|number| format!("app-{number:04}").parse().unwrap())
            .collect()
    }

    #[test]
    fn subscribers_are_looked_up_when_a_poll_fails_or_goes_stale_and_not_for_a_commit() {
        let scan = scan_of_a_synced_app(&checks(resolved(0, '1'), 0));
        assert!(scan.watched.is_empty());
        assert!(scan.covers(&checks(resolved(180, '2'), 181)));
        assert!(!scan.covers(&checks(failed(180, "refused"), 181)));
        assert!(!scan.covers(&checks(resolved(0, '1'), 541)));
    }

    #[test]
    fn a_failing_poll_affects_only_the_subscribers_of_its_ref() {
        let failing = checks(failed(0, "refused"), 0);
        let affects = |own: &ResolvedRef| {
            let subscriptions = RepoSubscription::of([own]);
            subscriptions.values().any(|one| failing.affect_subscriber(one))
        };
        let mut own = resolved(0, '1');
        assert_eq!(failing.repositories(), BTreeSet::from([own.resolution.repository()]));
        assert!(affects(&own));
        own.resolution.reference.target = "another-branch".into();
        assert!(!affects(&own));
    }

    #[test]
    fn an_app_whose_poll_keeps_failing_is_watched_before_it_is_unknown() {
        let scan = scan_of_a_synced_app(&checks(failed(0, "refused"), 0));
        assert_eq!(scan.watched, BTreeSet::from([definition().name]));
        assert!(scan.covers(&checks(failed(180, "timed out"), 181)));
    }

    #[test]
    fn an_unknown_app_is_watched_however_many_others_may_soon_be() {
        let (checks, state, names) = (checks(failed(0, "refused"), 0), compared(), names(MOST_WATCHED));
        let unknown: AppName = "zebra".parse().unwrap();
        let synced = names.iter().map(|name| (name, &state, SyncStatus::Synced));
        let examined = synced.chain([(&unknown, &state, SyncStatus::Unknown)]);
        let scan = FleetScan::new(at(0), None, None, &checks, examined);
        assert_eq!(scan.watched.len(), MOST_WATCHED);
        assert!(scan.watched.contains(&unknown));
        assert!(!scan.covers(&checks));
    }

    #[test]
    fn too_many_affected_apps_are_examined_in_turn() {
        let names = names(MOST_AFFECTED + 1);
        let all: BTreeSet<_> = names.iter().cloned().collect();
        let (first, last) = next_affected(all.clone(), None);
        assert_eq!(first, names[..MOST_AFFECTED]);
        let (second, _) = next_affected(all, last.as_ref());
        assert_eq!((&second[0], &second[1]), (&names[MOST_AFFECTED], &names[0]));

        let (few, last) = next_affected(names[..2].iter().cloned().collect(), last.as_ref());
        assert_eq!((few.len(), last), (2, None));
    }
}

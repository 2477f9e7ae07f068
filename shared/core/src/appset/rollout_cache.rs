//! What one step of a rollout leaves for the next, so that the next reads only the apps that have been written since.
//!
//! An app's status can also change with no write to it: through a poll, a failed drift check, a pause or the age of its
//! checks. The cache is not used after any of those.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{AppName, Reference, RepoKey, Settings, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Member, MemberStatus};
use crate::{
    Digest, Hasher,
    app::view::current_comparison,
    revision::{Freshness, Resolution, ResolvedRef, commit_log::CommitLogs},
    util::Blob,
};

const MAX_LIFETIME: Duration = Duration::from_mins(15);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutCache {
    /// See [`Self::inputs_digest`].
    pub inputs: Digest,
    pub expires_at: Timestamp,
    /// The index of the step that the rollout had reached.
    pub step: usize,
    pub baseline: Blob<Baseline>,
    /// In the order of the baseline's apps. Every step writes this blob, and without the names it is tiny.
    pub statuses: Blob<Vec<MemberStatus>>,
}

/// The definitions and the commits that the cached statuses are about.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Baseline {
    definitions: BTreeMap<AppName, Digest>,
    /// What the latest poll found for each ref that an app follows.
    polls: Vec<Resolution>,
}

impl RolloutCache {
    /// How long the record of a write to an app is kept. It must outlive any cache.
    pub const CHANGES_KEPT: Duration = Duration::from_hours(1);

    /// Returns when a cache that is built `now` expires. `stale_at` is when the set's generated apps expire.
    pub fn expiry(stale_at: Option<Timestamp>, settings: &Settings, now: Timestamp) -> Timestamp {
        let latest = now + settings.drift_interval.min(MAX_LIFETIME);
        stale_at.map_or(latest, |stale_at| stale_at.min(latest))
    }

    /// Returns the digest of the generators' inputs, of each failed drift check's cluster and time, and of the paused
    /// apps' names.
    pub fn inputs_digest(generators: &Digest, failed_checks: &[(String, Timestamp)], paused: &[String]) -> Digest {
        Hasher::public().value(&json!([generators, failed_checks, paused]))
    }
}

fn latest_poll<'a>(commit_logs: &'a CommitLogs, reference: &Reference) -> Option<&'a ResolvedRef> {
    let commit_log = commit_logs.get(&reference.url.key())?;
    commit_log.iter().find(|poll| poll.resolution.reference == *reference)
}

impl Member<'_> {
    /// Whether the app's status stays as it is until `expires_at`, as long as the polls find nothing new.
    fn is_cacheable(&self, settings: &Settings, now: Timestamp, expires_at: Timestamp) -> bool {
        let is_known = |at| current_comparison(&self.status_inputs, settings, at).is_ok();
        self.status_inputs.definition.deletion.is_none()
            && !matches!(self.readiness.freshness, Freshness::Unconfirmed(_))
            && is_known(now) == is_known(expires_at)
    }
}

impl Baseline {
    /// Returns `None` if the status of any of the `members` must not be cached until `expires_at`.
    pub fn of(members: &[Member<'_>], settings: &Settings, now: Timestamp, expires_at: Timestamp) -> Option<Self> {
        let mut definitions = BTreeMap::new();
        let mut polls = BTreeMap::new();
        for member in members {
            if !member.is_cacheable(settings, now, expires_at) {
                return None;
            }
            let app = &member.status_inputs;
            for own in app.state.followed() {
                let poll = latest_poll(app.repositories, &own.resolution.reference)?;
                // A commit that only this app has seen may concern the others too.
                if poll.resolution != own.resolution && poll.at < own.at {
                    return None;
                }
                polls.insert(&poll.resolution.reference, &poll.resolution);
            }
            let definition = (&app.definition.manifest, app.definition.provenance.rollout.is_some());
            definitions.insert(member.name().clone(), Hasher::public().of(&definition));
        }
        Some(Self {
            definitions,
            polls: polls.into_values().cloned().collect(),
        })
    }

    /// Whether the apps of a `later` read are among this baseline's, with the same definitions and the same polls.
    pub fn includes(&self, later: &Self) -> bool {
        let mut definitions = later.definitions.iter();
        definitions.all(|(app, digest)| self.definitions.get(app) == Some(digest))
            && later.polls.iter().all(|poll| self.polls.contains(poll))
    }

    fn resolutions<'a>(&'a self, set_refs: &'a [ResolvedRef]) -> impl Iterator<Item = &'a Resolution> {
        self.polls.iter().chain(set_refs.iter().map(|own| &own.resolution))
    }

    /// Returns the repositories whose commit logs [`Self::is_current`] needs.
    pub fn repositories(&self, set_refs: &[ResolvedRef]) -> BTreeSet<RepoKey> {
        self.resolutions(set_refs).map(Resolution::repository).collect()
    }

    /// Whether the polls have found nothing new, either for the apps or for the set's own refs.
    pub fn is_current(&self, set_refs: &[ResolvedRef], commit_logs: &CommitLogs) -> bool {
        self.resolutions(set_refs)
            .all(|seen| latest_poll(commit_logs, &seen.reference).is_some_and(|poll| poll.resolution == *seen))
    }

    /// Gives each of [`RolloutCache::statuses`] its app's name.
    pub fn with_names(&self, statuses: Vec<MemberStatus>) -> BTreeMap<AppName, MemberStatus> {
        self.definitions.keys().cloned().zip(statuses).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Json,
        app::{AppState, view::StatusInputs},
        fixtures::{at, commit_logs, definition, polled, rendered_from, resolved},
        spec::AppDefinition,
    };

    /// Returns the baseline at 100 seconds, of an app that was compared at time zero.
    fn baseline(definition: &AppDefinition, state: &AppState, changes: &[&str], expires_at: i64) -> Option<Baseline> {
        let repositories = commit_logs(changes);
        let status_inputs = StatusInputs {
            definition,
            state,
            pause: None,
            repositories: &repositories,
            cluster: None,
            resources: &[],
            tasks: &[],
            history: &[],
            undelivered: &[],
        };
        let settings = Settings::default();
        let members = Member::all(&[status_inputs], &settings, at(100));
        Baseline::of(&members, &settings, at(100), at(expires_at))
    }

    #[test]
    fn an_app_is_not_cached_if_it_is_ahead_of_the_polls_or_would_go_stale() {
        let state = rendered_from(&polled(1), "app");
        assert!(baseline(&definition(), &state, &[], 280).is_some());
        assert!(baseline(&definition(), &state, &["app/a.yaml"], 280).is_some());
        assert!(baseline(&definition(), &state, &[], 541).is_none());

        let ahead = rendered_from(&resolved(90, '2'), "app");
        assert!(baseline(&definition(), &ahead, &[], 280).is_none());
    }

    #[test]
    fn a_new_commit_or_an_edit_ends_the_cache() {
        let state = rendered_from(&polled(1), "app");
        let read = |definition: &AppDefinition, changes: &[&str]| baseline(definition, &state, changes, 280).unwrap();
        let cached = read(&definition(), &[]);
        assert!(cached.is_current(&[polled(1)], &commit_logs(&[])));
        assert!(!cached.is_current(&[], &commit_logs(&["app/a.yaml"])));
        assert!(!Baseline::default().is_current(&[polled(1)], &commit_logs(&["envs/eu.json"])));

        let mut edited = definition();
        edited.manifest.put(&["metadata", "labels", "stage"], "live".into());
        assert!(cached.includes(&read(&definition(), &[])));
        assert!(!cached.includes(&read(&edited, &[])));
        assert!(!cached.includes(&read(&definition(), &["app/a.yaml"])));
    }
}

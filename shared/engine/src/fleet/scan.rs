//! One scan of the fleet for the apps and ApplicationSets that have not rendered a change. They are its *candidates*.
//!
//! A candidate that has rendered the change is dropped for good. Others can become candidates only through a new
//! definition or a new commit, and [`FleetVersion`] shows both.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use coracle_core::{
    fleet::{
        candidates::Candidate,
        clusters::with_default,
        possible_owners::{PossibleOwner, Progress, PrunerView},
    },
    revision::ResolvedRef,
    spec::{AppDefinition, ClusterDefinition},
};
use coracle_protocol::{AppName, Settings, Subject, Timestamp};
use coracle_store::{AppWithState, DefinitionsVersion, LatestChecks, SetWithState, Store, StoreError, keys};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{ToDelete, changed_files::ChangedFiles, shortlist::Shortlist, unrendered_owners::Unrendered};
use crate::step::{FAN_OUT, Sequence, Step};

/// A scan expires because [`FleetVersion`] does not show everything, such as a cluster's new address. A larger fleet
/// takes longer to deploy a commit, so its scans last longer.
const MIN_LIFETIME: Duration = Duration::from_secs(5);
const LIFETIME_PER_APP: Duration = Duration::from_millis(25);
/// More candidates than this are too many to render within a moment.
const FEW_CANDIDATES: usize = 16;
/// Candidates are read again in growing batches, because usually either the first is unrendered or none is.
const BATCH_GROWTH: usize = 4;
const MAX_BATCH: usize = 256;
/// If definitions are written during this many shortlists in a row, the scan reads every app.
const SHORTLIST_TRIES: usize = 3;

pub(super) struct Scan {
    view: PrunerView,
    /// The fleet's version just before the scan read the fleet.
    version: FleetVersion,
    expires_at: Timestamp,
    /// The last point at which no candidate was missing. It is cleared when a candidate is dropped, because that one
    /// may have defined new apps.
    complete_at: Option<Sequence>,
    /// By their position in [`search_order`].
    candidates: BTreeMap<usize, Candidate>,
    changed_files: ChangedFiles,
}

#[derive(PartialEq, Eq)]
struct FleetVersion {
    definitions: Option<DefinitionsVersion>,
    /// The latest poll of each branch that the change is on.
    polls: Vec<ResolvedRef>,
}

/// Apps and ApplicationSets, as the table has them now.
struct Records {
    apps: Vec<AppWithState>,
    checks: LatestChecks,
    sets: Vec<SetWithState>,
}

/// A poll wakes apps in order of name, so the last name tends to render last. A pruner that waits for that app is woken
/// once, and not once for each app.
fn search_order(progress: Progress, subject: &Subject) -> (Progress, Reverse<Subject>) {
    (progress, Reverse(subject.clone()))
}

impl Scan {
    pub(super) async fn read(step: &Step<'_>, view: &PrunerView) -> Result<Self, StoreError> {
        let store = step.store;
        let began = Sequence::now();
        let view = view.backdated();
        let mut changed_files = ChangedFiles::default();
        let (version, records, fleet_size) = Box::pin(read_fleet(step, &view, &mut changed_files)).await?;
        let clusters = with_default(store.values(&keys::clusters()).await?);

        let unfinished = records.unfinished(step, &view, &mut changed_files).await;
        let mut ordered = BTreeMap::new();
        for candidate in records.candidates(&clusters) {
            if let Some(progress) = unfinished.get(&candidate.subject) {
                ordered.insert(search_order(*progress, &candidate.subject), candidate);
            }
        }
        let apps = u32::try_from(fleet_size).unwrap_or(u32::MAX);
        Ok(Self {
            view,
            version,
            expires_at: step.now() + MIN_LIFETIME + LIFETIME_PER_APP * apps,
            complete_at: Some(began),
            candidates: ordered.into_values().enumerate().collect(),
            changed_files,
        })
    }

    pub(super) fn has_expired(&self, now: Timestamp) -> bool {
        now >= self.expires_at
    }

    /// Whether the scan has every candidate that a new scan would have found for `view`, at some point after `asked`.
    pub(super) async fn is_complete(
        &mut self,
        store: &Store,
        view: &PrunerView,
        asked: Sequence,
    ) -> Result<bool, StoreError> {
        if !self.view.covers(view, &self.version.polls) {
            return Ok(false);
        }
        if self.complete_at.is_some_and(|at| at > asked) {
            return Ok(true);
        }
        let began = Sequence::now();
        let version = FleetVersion::read(store, view).await?;
        let is_complete = version.definitions.is_some() && version == self.version;
        self.complete_at = is_complete.then_some(began);
        Ok(is_complete)
    }

    /// Reads the candidates again until one is a possible owner for this pruner. Drops those that have finished.
    pub(super) async fn first_unrendered(
        &mut self,
        step: &Step<'_>,
        to_delete: &ToDelete<'_>,
        view: &PrunerView,
    ) -> Result<Option<Unrendered>, StoreError> {
        let mut start = 0;
        let mut batch_size = 1;
        loop {
            let batch = self.next_candidates(step, to_delete, start, batch_size);
            let Some(last) = batch.values().max() else {
                return Ok(None);
            };
            start = last + 1;
            batch_size = MAX_BATCH.min(batch_size * BATCH_GROWTH);

            let records = Box::pin(Records::of(step.store, batch.keys().collect())).await?;
            let unfinished = records.unfinished(step, &self.view, &mut self.changed_files).await;
            for (subject, position) in &batch {
                if !unfinished.contains_key(subject) {
                    self.candidates.remove(position);
                    self.complete_at = None;
                }
            }

            let owners = records.possible_owners(view, step.settings);
            let owners = self.changed_files.affected(step, owners).await;
            let first = owners
                .into_iter()
                .min_by_key(|owner| search_order(owner.progress, &owner.subject));
            if let Some(owner) = first {
                let remaining = self.next_candidates(step, to_delete, 0, FEW_CANDIDATES + 1);
                let is_one_of_many = remaining.len() > FEW_CANDIDATES;
                return Ok(Some(Unrendered { owner, is_one_of_many }));
            }
        }
    }

    /// Returns up to `limit` candidates that the objects could move to, from `start` onwards, each with its position.
    fn next_candidates(
        &self,
        step: &Step<'_>,
        to_delete: &ToDelete<'_>,
        start: usize,
        limit: usize,
    ) -> BTreeMap<Subject, usize> {
        self.candidates
            .range(start..)
            .filter(|(_, candidate)| to_delete.may_move_to(candidate, step))
            .take(limit)
            .map(|(position, candidate)| (candidate.subject.clone(), *position))
            .collect()
    }
}

/// Returns the fleet's version, records that include every candidate at that version, and about how many apps the scan
/// has covered.
async fn read_fleet(
    step: &Step<'_>,
    view: &PrunerView,
    changed_files: &mut ChangedFiles,
) -> Result<(FleetVersion, Records, usize), StoreError> {
    let store = step.store;
    let mut version = FleetVersion::read(store, view).await?;
    for _ in 0..SHORTLIST_TRIES {
        // During the migration there is no version, and the index of unsettled apps is incomplete.
        if version.definitions.is_none() {
            break;
        }
        let sets = sets_with_states(store, store.values(&keys::sets()).await?).await?;
        let Shortlist { apps, subscribers } = Box::pin(Shortlist::read(step, view, changed_files)).await?;
        let fleet_size = subscribers.max(apps.len());
        let records = Box::pin(Records::new(store, apps, sets)).await?;
        // A parent or a set that has finished meanwhile may have defined an app or a set that the records lack.
        let after = FleetVersion::read(store, view).await?;
        if after.definitions == version.definitions {
            return Ok((version, records, fleet_size));
        }
        version = after;
    }
    let records = Box::pin(Records::all(store)).await?;
    let fleet_size = records.apps.len();
    Ok((version, records, fleet_size))
}

impl FleetVersion {
    async fn read(store: &Store, view: &PrunerView) -> Result<Self, StoreError> {
        let (definitions, commit_logs) = futures_util::try_join!(
            Box::pin(store.definitions_version()),
            Box::pin(store.commit_logs(view.repositories()))
        )?;
        Ok(Self {
            definitions,
            polls: view.latest_polls(&commit_logs),
        })
    }
}

impl Records {
    /// Every state is read before any definition in the result. The result then has all that a finished parent or set
    /// has defined.
    async fn all(store: &Store) -> Result<Self, StoreError> {
        let sets = sets_with_states(store, store.values(&keys::sets()).await?).await?;
        let apps = AppWithState::all(store).await?;
        let sets = with_earlier_states(store.values(&keys::sets()).await?, sets);
        Self::new(store, apps, sets).await
    }

    /// Leaves out the subjects that no longer exist.
    async fn of(store: &Store, subjects: Vec<&Subject>) -> Result<Self, StoreError> {
        let mut app_names = Vec::<&AppName>::new();
        let mut set_names = Vec::<&AppName>::new();
        for subject in subjects {
            match subject {
                Subject::App(name) => app_names.push(name),
                Subject::Set(name) => set_names.push(name),
                _ => {}
            }
        }
        let sets = store.get_many(&keys::sets(), set_names).await?;
        let sets = sets_with_states(store, sets.into_values().map(|one| one.value).collect()).await?;
        let apps = AppWithState::named(store, app_names).await?;
        Self::new(store, apps, sets).await
    }

    async fn new(store: &Store, mut apps: Vec<AppWithState>, sets: Vec<SetWithState>) -> Result<Self, StoreError> {
        let checks = Box::pin(LatestChecks::polls_only(store, &mut apps)).await?;
        Ok(Self { apps, checks, sets })
    }

    fn candidates(&self, clusters: &[ClusterDefinition]) -> Vec<Candidate> {
        let apps = self
            .apps
            .iter()
            .map(|app| Candidate::app(&app.definition, &app.state, clusters));
        let sets = self.sets.iter().map(|set| Candidate::set(&set.definition));
        apps.chain(sets).collect()
    }

    fn possible_owners(&self, view: &PrunerView, settings: &Settings) -> Vec<PossibleOwner> {
        let apps = self
            .apps
            .iter()
            .filter_map(|app| PossibleOwner::app(&self.checks.status_inputs(app), view, settings));
        let sets = self
            .sets
            .iter()
            .filter_map(|set| PossibleOwner::set(&set.status_inputs(), view));
        apps.chain(sets).collect()
    }

    /// Returns the subjects that a scan must remember, each with its progress.
    async fn unfinished(
        &self,
        step: &Step<'_>,
        view: &PrunerView,
        changed_files: &mut ChangedFiles,
    ) -> BTreeMap<Subject, Progress> {
        let mut unfinished = BTreeMap::new();
        for app in &self.apps {
            if view.awaits_parents && app.state.is_unsynced_parent() {
                unfinished.insert(Subject::App(app.definition.name.clone()), Progress::Coming);
            }
        }
        let owners = self.possible_owners(view, step.settings);
        for owner in changed_files.affected(step, owners).await {
            unfinished.insert(owner.subject, owner.progress);
        }
        unfinished
    }
}

/// Gives each set its state from an `earlier` read. A set that has been defined since then counts as unrendered.
fn with_earlier_states(definitions: Vec<AppDefinition>, earlier: Vec<SetWithState>) -> Vec<SetWithState> {
    let mut states: BTreeMap<_, _> = earlier
        .into_iter()
        .map(|set| (set.definition.name, (set.state, set.repositories)))
        .collect();
    let with_state = |definition: AppDefinition| {
        let (state, repositories) = states.remove(&definition.name).unwrap_or_default();
        SetWithState {
            definition,
            state,
            repositories,
        }
    };
    definitions.into_iter().map(with_state).collect()
}

/// Leaves out the sets that are being deleted, because they define no more apps.
async fn sets_with_states(store: &Store, mut sets: Vec<AppDefinition>) -> Result<Vec<SetWithState>, StoreError> {
    sets.retain(|set| set.deletion.is_none());
    let reads: Vec<_> = sets
        .into_iter()
        .map(|set| Box::pin(SetWithState::new(store, set)))
        .collect();
    stream::iter(reads).buffered(FAN_OUT).try_collect().await
}

//! The apps and ApplicationSets that an object may have moved to. It is not pruned until they render the same change.

use std::{collections::BTreeSet, fmt, time::Duration};

use coracle_protocol::{RepoKey, Settings, Source, Subject, Timestamp};
use serde_json::Value;

use crate::{
    Json,
    app::{AppState, HierarchyRole, syncs_by_itself, view::StatusInputs},
    appset::{SetState, SetStatusInputs},
    revision::{
        Freshness, PathSet, RepoSubscription, ResolvedRef,
        commit_log::{self, CommitLogs, Until},
        freshness,
    },
    spec::{App, AppDefinition, owner},
    sync::deletion::{CommitRange, Removed},
};

/// Two definitions that change within this time of each other count as one change.
const SAME_CHANGE: Duration = Duration::from_mins(1);

/// A change that removed objects from Git, as the app or the ApplicationSet that prunes them sees it.
#[derive(Clone, Debug)]
pub struct PrunerView {
    pub removed: Removed,
    /// The pruner's resolved refs.
    pub seen: Vec<ResolvedRef>,
    /// Whether a parent counts until it has applied the change, because it may define the receiving app.
    pub awaits_parents: bool,
}

/// An app or an ApplicationSet whose latest render may be older than a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PossibleOwner {
    pub subject: Subject,
    pub progress: Progress,
    pub relevance: Relevance,
    pub freshness: Freshness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// The owner cannot render the change until someone fixes an error.
    Failing,
    /// The owner waits for something else, which may be the app that wants to prune.
    Waiting,
    /// The owner is about to render the change.
    Coming,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Relevance {
    /// The owner's definition is part of the change, or the files that it will read are not known.
    Certain,
    /// The owner matters only if the commits changed these files.
    IfChanged(Vec<(CommitRange, PathSet)>),
}

pub fn describe(subject: &Subject) -> String {
    match subject {
        Subject::App(name) => format!("the app `{name}`"),
        Subject::Set(name) => format!("the set `{name}`"),
        other => other.to_string(),
    }
}

impl fmt::Display for PossibleOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.subject))
    }
}

impl PrunerView {
    /// Returns a view that also [covers](Self::covers) the pruners that noticed the change a little earlier.
    pub fn backdated(&self) -> Self {
        let margin = i64::try_from(SAME_CHANGE.as_millis()).unwrap_or_default();
        let mut view = self.clone();
        view.removed.at = Timestamp::from_millis(self.removed.at.millis() - margin);
        view
    }

    /// Returns the repositories that the change is in.
    pub fn repositories(&self) -> BTreeSet<RepoKey> {
        let ranges = self.removed.commits.iter();
        ranges.map(|range| range.reference.url.key()).collect()
    }

    /// Judges a [settled](AppState::is_settled_at) app by its subscription alone. Returns `None` if the app has rendered
    /// the change, or if the commit log shows that it would render the same as it has.
    pub fn relevance_to_settled(&self, subscription: &RepoSubscription, commit_logs: &CommitLogs) -> Option<Relevance> {
        let mut files = Vec::new();
        for own in &subscription.0 {
            let commit_log = commit_logs.get(&own.resolution.repository());
            let commits = own.equivalent_commits(commit_log.map_or(&[][..], Vec::as_slice));
            let latest = commits.last().copied().unwrap_or(&own.resolution);
            // A subscription does not say when its ref was resolved. The earliest time makes the app the least fresh.
            let latest = ResolvedRef::own(Timestamp::default(), latest.clone());
            let Some(range) = self.removed.range_of(&latest) else {
                continue;
            };
            let Some(read) = &own.read else {
                return Some(Relevance::Certain);
            };
            if self.removed.freshness_of(&[latest], commit_logs, &self.seen) == Freshness::Current {
                continue;
            }
            // An earlier commit that the app has not rendered may make it read other files.
            if !commits.iter().any(|one| one.commit.as_ref() == Ok(&range.from)) {
                return Some(Relevance::Certain);
            }
            files.push((range.clone(), read.clone()));
        }
        (!files.is_empty()).then_some(Relevance::IfChanged(files))
    }

    /// Whether an app is a parent that syncs by itself, and may not have applied the latest version of its children.
    pub fn may_redefine_children(
        &self,
        definition: &AppDefinition,
        state: &AppState,
        commit_logs: &CommitLogs,
    ) -> bool {
        if state.hierarchy_role != HierarchyRole::Parent || !syncs_by_itself(definition) {
            return false;
        }
        let mut refs = state.refs.clone();
        commit_log::fast_forward(&mut refs, &state.render_subscriptions(), commit_logs, Until::Latest);
        let followed = refs.iter().chain(&state.remotes);
        !state.is_settled_at(definition) || freshness(followed, commit_logs, &self.seen) != Freshness::Current
    }

    /// Returns the latest poll of each branch that the change is on.
    pub fn latest_polls(&self, commit_logs: &CommitLogs) -> Vec<ResolvedRef> {
        let latest = |CommitRange { reference, .. }: &CommitRange| {
            let commit_log = commit_logs.get(&reference.url.key())?;
            commit_log
                .iter()
                .find(|one| one.resolution.reference == *reference)
                .cloned()
        };
        self.removed.commits.iter().filter_map(latest).collect()
    }

    /// Whether this view finds every possible owner that `other` finds. Both must be of the same commits.
    ///
    /// An earlier time finds more owners. So does a ref that is newer than the latest `polls`.
    pub fn covers(&self, other: &Self, polls: &[ResolvedRef]) -> bool {
        let is_polled = |seen: &ResolvedRef| {
            polls.iter().any(|poll| {
                let is_later = poll.resolution.reference == seen.resolution.reference && poll.at >= seen.at;
                is_later || poll.resolution == seen.resolution
            })
        };
        let mut on_the_branches = other.seen.iter().filter(|seen| self.removed.range_of(seen).is_some());
        self.removed.at <= other.removed.at && on_the_branches.all(|seen| is_polled(seen) || self.seen.contains(seen))
    }
}

impl PossibleOwner {
    /// A scan does not read a [settled](AppState::is_settled_at) app that has rendered the change, so such an app must
    /// never be a possible owner.
    pub fn app(status_inputs: &StatusInputs<'_>, view: &PrunerView, settings: &Settings) -> Option<Self> {
        let PrunerView { removed, seen, .. } = view;
        let StatusInputs {
            definition,
            state,
            pause,
            repositories,
            ..
        } = *status_inputs;
        let attempt = state.current_attempt(definition);
        let freshness = removed.freshness_of(&state.refs, repositories, seen);
        let is_deploying = syncs_by_itself(definition) && pause.is_none() && state.automation.pin.is_none();
        let is_unapplied = view.awaits_parents
            && state.is_unsynced_parent()
            && (is_deploying || state.running().is_some())
            // With no commit to go by, only a parent that was syncing at the time can have made the change.
            && (!removed.commits.is_empty() || state.operation.as_ref().is_some_and(|sync| sync.deadline >= removed.at));
        let progress = match attempt.map(|attempt| &attempt.failure) {
            _ if definition.deletion.is_some() => return None,
            _ if state.waits_for_ancestor() => Progress::Waiting,
            Some(_) if state.checkpoint.is_some() || freshness != Freshness::Current => Progress::Coming,
            Some(Some(_)) => Progress::Failing,
            Some(None) if !is_unapplied => return None,
            Some(None) if state.running().is_none() && state.automation.failure().is_some() => Progress::Failing,
            Some(None) | None => Progress::Coming,
        };
        let is_new = attempt.is_none() || removed.coincides_with(state.failing_since) || is_unapplied;
        let relevance =
            if is_new && (removed.commits.is_empty() || (owner::owner(definition).is_some() && !is_unapplied)) {
                Relevance::Certain
            } else {
                Relevance::IfChanged(files(definition, state, removed, settings)?)
            };
        Some(Self {
            subject: Subject::App(definition.name.clone()),
            progress,
            relevance,
            freshness,
        })
    }

    pub fn set(status_inputs: &SetStatusInputs<'_>, view: &PrunerView) -> Option<Self> {
        let PrunerView { removed, seen, .. } = view;
        let SetStatusInputs {
            definition,
            state,
            repositories,
        } = *status_inputs;
        let SetState {
            refs,
            ancestor,
            failing_since,
            has_unwritten_apps,
            ..
        } = state;
        let is_attempted = state.has_attempted(definition);
        let freshness = removed.freshness_of(refs, repositories, seen);
        let reads_the_commits = refs.iter().any(|own| removed.range_of(own).is_some());
        let progress = match failing_since {
            _ if definition.deletion.is_some() => return None,
            _ if ancestor.as_ref().is_some_and(|wait| wait.holds) && (reads_the_commits || !is_attempted) => {
                Progress::Waiting
            }
            _ if !is_attempted || freshness != Freshness::Current => Progress::Coming,
            Some(_) if reads_the_commits || removed.coincides_with(*failing_since) => Progress::Failing,
            // A large set saves the new commit before it has written all of its apps.
            None if *has_unwritten_apps => Progress::Coming,
            _ => return None,
        };
        let relevance = if progress == Progress::Failing && !removed.coincides_with(*failing_since) {
            let mut folders = BTreeSet::new();
            add_generator_folders(definition.manifest.at("/spec/generators"), &mut folders);
            let folders = PathSet::of_render(folders);
            Relevance::IfChanged(
                removed
                    .commits
                    .iter()
                    .map(|range| (range.clone(), folders.clone()))
                    .collect(),
            )
        } else {
            Relevance::Certain
        };
        Some(Self {
            subject: Subject::Set(definition.name.clone()),
            progress,
            relevance,
            freshness,
        })
    }
}

impl Removed {
    fn range_of(&self, resolved: &ResolvedRef) -> Option<&CommitRange> {
        self.commits
            .iter()
            .find(|range| range.reference.is_same_branch(&resolved.resolution.reference))
    }

    fn coincides_with(&self, since: Option<Timestamp>) -> bool {
        since.is_some_and(|since| since + SAME_CHANGE >= self.at)
    }

    /// Whether a subscriber has seen these commits, or later ones.
    fn freshness_of(&self, followed: &[ResolvedRef], polls: &CommitLogs, seen: &[ResolvedRef]) -> Freshness {
        let is_elsewhere = |own: &&ResolvedRef| {
            self.range_of(own)
                .is_some_and(|range| own.resolution.commit.as_ref() != Ok(&range.to))
        };
        freshness(followed.iter().filter(is_elsewhere), polls, seen)
    }
}

/// Returns the app's files in each branch that the commits are on, or `None` if the app uses none of those branches.
fn files(
    definition: &AppDefinition,
    state: &AppState,
    removed: &Removed,
    settings: &Settings,
) -> Option<Vec<(CommitRange, PathSet)>> {
    let app = App::read(&definition.manifest, settings, &mut Vec::new()).ok()?;
    let of_source = |(index, source): (usize, &Source)| {
        let range = removed
            .commits
            .iter()
            .find(|range| range.reference.is_same_branch(&source.reference()))?;
        let folder = source
            .path
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .collect::<Vec<_>>()
            .join("/");
        let folder = PathSet::of_render(BTreeSet::from([folder]));
        let paths_read = state
            .snapshot
            .as_ref()
            .and_then(|snapshot| snapshot.paths_read.as_ref());
        let read = paths_read.and_then(|paths_read| paths_read.paths.get(index)?.as_ref());
        Some((
            range.clone(),
            PathSet::join([&folder].into_iter().chain(read).collect()),
        ))
    };
    let all: Vec<_> = app.sources().iter().enumerate().filter_map(of_source).collect();
    (!all.is_empty()).then_some(all)
}

/// Adds the folders that `git` generators read, at any depth of a matrix or a merge.
fn add_generator_folders(generators: &Value, folders: &mut BTreeSet<String>) {
    for generator in generators.list("") {
        for entry in ["/git/directories", "/git/files"]
            .into_iter()
            .flat_map(|list| generator.list(list))
        {
            let parts = entry.text("/path").split('/').filter(|part| !matches!(*part, "" | "."));
            let fixed: Vec<_> = parts.take_while(|part| !part.contains(['*', '?', '[', '{'])).collect();
            folders.insert(fixed.join("/"));
        }
        for nested in ["/matrix/generators", "/merge/generators"] {
            add_generator_folders(generator.at(nested), folders);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{at, commit_logs, definition, generated, polled, rendered_from, resolved},
        revision::SubscribedRef,
    };

    /// The view of a pruner that resolved commit `2` at this time, and then found that it removed an object.
    fn view(seconds: i64) -> PrunerView {
        let seen = resolved(seconds, '2');
        PrunerView {
            removed: Removed::between(&[resolved(0, '1').resolution], [&seen.resolution], at(seconds)),
            seen: vec![seen],
            awaits_parents: true,
        }
    }

    #[test]
    fn a_set_is_a_possible_owner_until_it_has_written_all_of_its_apps() {
        let progress = |has_unwritten_apps| {
            let state = SetState {
                has_unwritten_apps,
                ..generated(2, &["envs/*.json"])
            };
            let status_inputs = SetStatusInputs {
                definition: &definition(),
                state: &state,
                repositories: &CommitLogs::new(),
            };
            PossibleOwner::set(&status_inputs, &view(200)).map(|owner| owner.progress)
        };
        assert_eq!([true, false].map(progress), [Some(Progress::Coming), None]);
    }

    #[test]
    fn a_subscription_rules_an_app_out_only_if_it_shows_what_the_app_reads_at_the_change() {
        let view = view(200);
        let read = PathSet::of_render(BTreeSet::from(["shop".to_owned()]));
        let relevance = |commit, read: Option<&PathSet>| {
            let own = SubscribedRef {
                read: read.cloned(),
                ..SubscribedRef::new(resolved(0, commit).resolution)
            };
            view.relevance_to_settled(&RepoSubscription(vec![own]), &CommitLogs::new())
        };
        let if_changed = Relevance::IfChanged(vec![(view.removed.commits[0].clone(), read.clone())]);
        assert_eq!(relevance('2', Some(&read)), None);
        assert_eq!(relevance('1', Some(&read)), Some(if_changed));
        assert_eq!(relevance('0', Some(&read)), Some(Relevance::Certain));
        assert_eq!(relevance('1', None), Some(Relevance::Certain));
    }

    #[test]
    fn a_parent_may_redefine_its_children_if_it_is_unsynced_or_its_own_files_have_changed() {
        let may_redefine = |caught_up, changed| {
            let state = AppState {
                hierarchy_role: HierarchyRole::Parent,
                caught_up,
                ..rendered_from(&polled(1), "root")
            };
            view(100).may_redefine_children(&definition(), &state, &commit_logs(&[changed]))
        };
        assert!(!may_redefine(true, "child/map.yaml"));
        assert!(may_redefine(true, "root/child.yaml"));
        assert!(may_redefine(false, "child/map.yaml"));
    }

    #[test]
    fn a_backdated_view_covers_the_pruners_of_the_last_minute_and_all_later_ones() {
        let polls = [resolved(10, '2')];
        let covers = |seconds| view(100).backdated().covers(&view(seconds), &polls);
        assert_eq!([39, 40, 100, 900].map(covers), [false, true, true, true]);
    }

    #[test]
    fn a_view_does_not_cover_another_pruner_that_is_ahead_of_the_polls() {
        let covers = |seconds, poll| view(100).covers(&view(seconds), &[poll]);
        assert!(covers(100, resolved(10, '1')));
        assert!(!covers(101, resolved(10, '1')));
        assert!(covers(101, resolved(102, '3')));
    }
}

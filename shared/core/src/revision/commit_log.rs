//! A repository's commit log: the commits that its polls have found, newest first, and the paths that changed between
//! them. The log shows that a commit does not affect an app, without a fetch, a render or a write for that app.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{Reference, RepoKey, Revision};

use super::{Change, PathSet, PathsRead, RepoSubscription, Resolution, ResolvedRef, SubscribedRef};

pub type CommitLogs = BTreeMap<RepoKey, Vec<ResolvedRef>>;

/// The size limit of one ref's entries. Over a hundred small commits fit.
pub(crate) const MOST_BYTES: usize = 64 << 10;
/// An app that is this far behind is woken, before the next commit can push the app's commit out of the log.
const WAKE_AT_BYTES: usize = 48 << 10;

fn entry_bytes(resolved: &ResolvedRef) -> usize {
    512 + resolved.change.as_deref().map_or(0, Change::bytes)
}

/// Returns the entries from the newest back to `from`, or none if no poll found `from`.
fn back_to<'a>(commit_log: &'a [ResolvedRef], from: &Resolution) -> Vec<&'a ResolvedRef> {
    let end = commit_log
        .iter()
        .position(|one| one.resolution == *from)
        .map_or(0, |at| at + 1);
    commit_log
        .iter()
        .take(end)
        .filter(|one| one.resolution.reference == from.reference)
        .collect()
}

/// Returns the commits after the one that a subscriber has `seen`, oldest first, stopping before the first that may
/// affect it.
fn harmless<'a>(commit_log: &'a [ResolvedRef], seen: &SubscribedRef) -> Vec<&'a ResolvedRef> {
    let way = back_to(commit_log, &seen.resolution);
    let steps = way
        .iter()
        .rev()
        .zip(way.iter().rev().skip(1))
        .map_while(|(older, newer)| {
            let change = older.change.as_ref()?;
            let is_next = newer.resolution.commit.as_ref() == Ok(&change.to.revision);
            (is_next && !seen.may_be_affected_by(change)).then_some(*newer)
        });
    steps.collect()
}

/// Returns the `earlier` entries that a poll keeps after it has `found` these: all back to each subscriber's commit.
pub fn older_entries(
    earlier: &[ResolvedRef],
    found: &[Resolution],
    subscriptions: &[&RepoSubscription],
) -> Vec<ResolvedRef> {
    let mut seen = BTreeMap::<&Reference, Vec<&Resolution>>::new();
    for SubscribedRef { resolution, .. } in subscriptions.iter().flat_map(|subscription| &subscription.0) {
        let of_reference = seen.entry(&resolution.reference).or_default();
        of_reference.extend((!of_reference.contains(&resolution)).then_some(resolution));
    }
    let mut kept = Vec::new();
    for latest in found {
        let is_own = |one: &&ResolvedRef| one.resolution.reference == latest.reference && one.resolution.commit.is_ok();
        let own: Vec<_> = earlier
            .iter()
            .filter(is_own)
            .skip_while(|one| one.resolution == *latest)
            .collect();
        let behind = seen
            .get(&latest.reference)
            .into_iter()
            .flatten()
            .filter(|seen| **seen != latest);
        let needed = behind
            .filter_map(|seen| own.iter().position(|one| one.resolution == **seen))
            .max();
        let mut bytes = 0;
        let fitting = own.into_iter().take(needed.map_or(0, |at| at + 1)).take_while(|one| {
            bytes += entry_bytes(one);
            bytes <= MOST_BYTES
        });
        kept.extend(fitting.cloned());
    }
    kept
}

/// Returns the index in `older_entries` whose changed paths are not known yet, if they could save a subscriber a render.
pub fn entry_missing_paths(
    older_entries: &[ResolvedRef],
    latest: &Resolution,
    subscriptions: &[&RepoSubscription],
) -> Option<usize> {
    let at = older_entries
        .iter()
        .position(|one| one.resolution.reference == latest.reference)?;
    let could_be_skipped = |seen: &SubscribedRef| seen.knows_its_paths() && seen.resolution.is_behind(latest);
    (older_entries.get(at)?.change.is_none()
        && subscriptions
            .iter()
            .flat_map(|subscription| &subscription.0)
            .any(could_be_skipped))
    .then_some(at)
}

/// Whether a subscriber can move from its `own` commit to `next` without asking Git. If no poll saw the subscriber's
/// commit, `next` may be an older commit from a lagging replica.
pub fn can_advance_without_fetch(commit_log: &[ResolvedRef], own: &ResolvedRef, next: &ResolvedRef) -> bool {
    let is_a_move =
        own.resolution.commit.is_ok() && next.resolution.commit.is_ok() && own.resolution != next.resolution;
    !is_a_move || own.by_poll || commit_log.iter().any(|one| one.resolution == own.resolution)
}

/// Returns the repositories whose last poll did not find the same commit as one of the `followed` refs.
pub fn unconfirmed_repositories(followed: &[&ResolvedRef], commit_logs: &CommitLogs) -> BTreeSet<RepoKey> {
    let mut unconfirmed = BTreeSet::new();
    for own in followed.iter().map(|own| &own.resolution) {
        let key = own.repository();
        let mut polls = commit_logs.get(&key).into_iter().flatten();
        let last = polls.find(|poll| poll.resolution.reference == own.reference);
        if last.is_none_or(|last| last.resolution != *own) {
            unconfirmed.insert(key);
        }
    }
    unconfirmed
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until<'a> {
    Latest,
    /// Stops before the first of these commits, which may replace the subscriber's definition.
    Before(&'a [Resolution]),
}

impl Until<'_> {
    fn stops_before(self, commit: &Resolution) -> bool {
        matches!(self, Self::Before(commits) if commits.contains(commit))
    }
}

/// Advances `refs` over the commits that their `subscriptions` can skip.
pub(crate) fn fast_forward(
    refs: &mut [ResolvedRef],
    subscriptions: &BTreeMap<RepoKey, RepoSubscription>,
    commit_logs: &CommitLogs,
    until: Until<'_>,
) {
    for (key, RepoSubscription(seen)) in subscriptions {
        let [seen] = seen.as_slice() else { continue };
        let Some(commit_log) = commit_logs.get(key).filter(|_| seen.fast_forwards) else {
            continue;
        };
        let skipped = harmless(commit_log, seen).into_iter();
        let Some(last) = skipped.take_while(|one| !until.stops_before(&one.resolution)).last() else {
            continue;
        };
        // A ref that the subscriber resolved itself may be newer than the commit log, because a branch can be reset.
        let is_newer = |own: &ResolvedRef| own.resolution == seen.resolution && !own.by_poll && own.at >= last.at;
        if refs.iter().any(is_newer) {
            continue;
        }
        for own in refs.iter_mut().filter(|own| own.resolution == seen.resolution) {
            *own = ResolvedRef {
                change: None,
                ..last.clone()
            };
        }
    }
}

/// What a poll must wake a subscriber to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// The subscriber must record the commit, although none of its files changed.
    Notice,
    Render,
}

impl SubscribedRef {
    /// Returns the subscriber's own commit, followed by the later ones at which it reads the same files.
    pub(crate) fn equivalent_commits<'a>(&'a self, commit_log: &'a [ResolvedRef]) -> Vec<&'a Resolution> {
        let later = harmless(commit_log, self).into_iter().map(|one| &one.resolution);
        [&self.resolution].into_iter().chain(later).collect()
    }

    fn is_unchanged_at(&self, commit_log: &[ResolvedRef], commit: &Resolution) -> bool {
        harmless(commit_log, self).iter().any(|one| one.resolution == *commit)
    }
}

impl RepoSubscription {
    /// Returns the commits after `from` that may affect the subscriber, leaving out a commit that `is_settled` and all
    /// before it. `from` need not be the subscriber's own ref, because `HEAD` and `main` can name the same branch.
    pub(crate) fn relevant_commits(
        &self,
        commit_log: &[ResolvedRef],
        from: &Resolution,
        is_settled: impl Fn(&ResolvedRef) -> bool,
    ) -> Vec<Resolution> {
        let is_relevant = |older: &ResolvedRef| {
            let change = older.change.as_ref();
            change.is_none_or(|change| self.0.iter().any(|seen| seen.may_be_affected_by(change)))
        };
        let way = back_to(commit_log, from);
        way.iter()
            .zip(way.iter().skip(1))
            .take_while(|(newer, _)| !is_settled(newer))
            .filter(|(_, older)| is_relevant(older))
            .map(|(newer, _)| newer.resolution.clone())
            .collect()
    }

    /// Returns what the subscriber must do after a poll. `commit_log` begins with what the poll has `found`.
    pub fn need(&self, found: &[Resolution], commit_log: &[ResolvedRef]) -> Need {
        let need = |seen: &SubscribedRef| {
            let way = back_to(commit_log, &seen.resolution);
            // Check every entry, even if the branch was reset: a fast-forward stops at the first relevant change.
            match seen.knows_its_paths() && harmless(commit_log, seen).len() + 1 == way.len() {
                false => Need::Render,
                true if seen.fast_forwards && way.into_iter().map(entry_bytes).sum::<usize>() < WAKE_AT_BYTES => {
                    Need::Nothing
                }
                true => Need::Notice,
            }
        };
        self.0
            .iter()
            .filter(|seen| found.iter().any(|latest| seen.resolution.is_behind(latest)))
            .map(need)
            .max()
            .unwrap_or(Need::Nothing)
    }

    /// Whether the subscriber is behind `commit`, and cannot be fast-forwarded to it.
    pub fn lacks(&self, commit: &Resolution, commit_log: &[ResolvedRef]) -> bool {
        let is_behind = |seen: &&SubscribedRef| seen.resolution.is_behind(commit);
        self.0
            .iter()
            .filter(is_behind)
            .any(|seen| !seen.fast_forwards || !seen.is_unchanged_at(commit_log, commit))
    }
}

impl PathsRead {
    /// Whether the files that the render read are the same at `revision`, in every source.
    pub fn is_unchanged_at(&self, references: &[Reference], revision: &Revision, commit_logs: &CommitLogs) -> bool {
        let before = self.revision.parts();
        let after = revision.parts();
        let holds = |((reference, read), (before, after)): ((&Reference, &Option<PathSet>), (Revision, Revision))| {
            let [resolution, after] = [before, after].map(|commit| Resolution {
                reference: reference.clone(),
                commit: Ok(commit),
            });
            let commit_log = commit_logs.get(&reference.url.key()).map_or(&[][..], Vec::as_slice);
            resolution == after
                || SubscribedRef {
                    read: read.clone(),
                    ..SubscribedRef::new(resolution)
                }
                .is_unchanged_at(commit_log, &after)
        };
        [before.len(), after.len(), self.paths.len()] == [references.len(); 3]
            && references
                .iter()
                .zip(&self.paths)
                .zip(before.into_iter().zip(after))
                .all(holds)
    }
}

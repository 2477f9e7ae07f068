//! Finds out whether a range of commits changed the files of a possible owner.

use std::{collections::BTreeMap, time::Duration};

use coracle_core::{
    fleet::possible_owners::{PossibleOwner, Relevance},
    revision::{Change, ResolvedRef},
    sync::deletion::CommitRange,
};
use coracle_protocol::{CommitNote, Revision};

use crate::step::Step;

const LONGEST_FETCH: Duration = Duration::from_secs(5);

/// The files that each range has changed, by its two commits. `None` if the commits could not be read.
#[derive(Default)]
pub(super) struct ChangedFiles(BTreeMap<(Revision, Revision), Option<Change>>);

impl ChangedFiles {
    /// Returns those of the `owners` that the change may have affected.
    pub(super) async fn affected(&mut self, step: &Step<'_>, owners: Vec<PossibleOwner>) -> Vec<PossibleOwner> {
        let mut affected = Vec::new();
        for owner in owners {
            if self.is_affected(step, &owner.relevance).await {
                affected.push(owner);
            }
        }
        affected
    }

    pub(super) async fn is_affected(&mut self, step: &Step<'_>, relevance: &Relevance) -> bool {
        let Relevance::IfChanged(files) = relevance else {
            return true;
        };
        for (range, files) in files {
            let commits = (range.from.clone(), range.to.clone());
            if !self.0.contains_key(&commits) {
                self.0.insert(commits.clone(), Box::pin(read(step, range)).await);
            }
            let changed = self.0.get(&commits).and_then(Option::as_ref);
            // Commits that cannot be read may have changed anything.
            if changed.is_none_or(|changed| changed.meets(files)) {
                return true;
            }
        }
        false
    }
}

async fn read(step: &Step<'_>, CommitRange { reference, from, to }: &CommitRange) -> Option<Change> {
    let commit_log = step.store.commit_log(&reference.url.key()).await.unwrap_or_default();
    if let Some(change) = logged_change(&commit_log, from, to) {
        return Some(change.clone());
    }
    let credentials = step.any_credentials();
    let changes = step.engine.sources.changes(&reference.url, from, to, credentials);
    let (changed, facts) = tokio::time::timeout(step.time_left().min(LONGEST_FETCH), changes)
        .await
        .ok()?
        .ok()?;
    Some(Change::new(CommitNote::new(to.clone(), &facts), &changed))
}

/// Returns what changed between two commits, if a poll compared them. That saves a fetch.
pub(crate) fn logged_change<'a>(commit_log: &'a [ResolvedRef], from: &Revision, to: &Revision) -> Option<&'a Change> {
    commit_log
        .iter()
        .filter(|entry| entry.resolution.commit.as_ref() == Ok(from))
        .filter_map(|entry| entry.change.as_deref())
        .find(|change| change.to.revision == *to)
}

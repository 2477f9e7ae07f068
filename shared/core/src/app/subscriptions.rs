//! What an app subscribes to in its repositories, and how it skips commits that do not change it.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::RepoKey;

use super::{AppState, HierarchyRole};
use crate::revision::{
    PathSet, RepoSubscription, ResolvedRef, SubscribedRef,
    commit_log::{self, CommitLogs, Until},
};

impl AppState {
    /// Returns the app's subscription to each repository. A parent's health covers its children, so its subscription
    /// also has the paths that they read.
    pub fn following(&self) -> BTreeMap<RepoKey, RepoSubscription> {
        let mut following = self.render_subscriptions();
        if self.hierarchy_role != HierarchyRole::Parent {
            return following;
        }
        for (key, RepoSubscription(refs)) in &mut following {
            for seen in refs {
                let parts = seen.read.as_ref().zip(self.child_paths.get(key));
                seen.read = parts.map(|(own, of_children)| PathSet::join(vec![own, of_children]));
                seen.fast_forwards = seen.read.is_some();
            }
        }
        following
    }

    /// Returns what the app's render depends on in each repository. If the app has two refs in one repository, neither
    /// is fast-forwarded past the other, or the status would show a commit that only half of the app has.
    pub(crate) fn render_subscriptions(&self) -> BTreeMap<RepoKey, RepoSubscription> {
        let mut following = RepoSubscription::of(self.followed());
        let snapshot = self.compared().and(self.snapshot.as_ref());
        let paths_read = snapshot.and_then(|snapshot| snapshot.paths_read.as_ref());
        let Some(paths_read) = paths_read.filter(|paths_read| Some(&paths_read.revision) == self.revision().as_ref())
        else {
            return following;
        };
        for (key, RepoSubscription(seen)) in &mut following {
            let sources = self
                .refs
                .iter()
                .zip(&paths_read.paths)
                .filter(|(own, _)| own.resolution.repository() == *key);
            let parts: Vec<_> = sources.filter_map(|(_, read)| read.as_ref()).collect();
            let is_alike = parts.len() == seen.len() && seen.windows(2).all(|pair| pair.first() == pair.last());
            if let Some(first) = seen.first().filter(|_| is_alike) {
                *seen = vec![SubscribedRef {
                    read: Some(PathSet::join(parts)),
                    fast_forwards: true,
                    ..first.clone()
                }];
            }
        }
        following
    }

    /// Returns the repositories to poll again, because a poll that used the subscriptions `before` may have wrongly
    /// skipped this app. A failing app needs none, because it retries by itself.
    pub fn needs_repoll(&self, before: &BTreeMap<RepoKey, RepoSubscription>) -> BTreeSet<RepoKey> {
        let mut following = self.following();
        following.retain(|key, RepoSubscription(now)| {
            let Some(
                [
                    old @ SubscribedRef {
                        fast_forwards: true, ..
                    },
                ],
            ) = before.get(key).map(|before| &*before.0)
            else {
                return false;
            };
            let is_resolved_by_app = |own: &ResolvedRef| {
                !own.by_poll && own.resolution.repository() == *key && own.resolution != old.resolution
            };
            let is_alike = now.iter().all(|new| new.fast_forwards && new.read == old.read);
            self.compared().is_some() && (!is_alike || self.refs.iter().any(is_resolved_by_app))
        });
        following.into_keys().collect()
    }

    /// Advances the app's refs over the commits that changed none of its files, as the app's own steps would have.
    pub fn fast_forward(&mut self, commit_logs: &CommitLogs, until: Until<'_>) {
        let before = self.revision();
        let subscriptions = self.following();
        commit_log::fast_forward(&mut self.refs, &subscriptions, commit_logs, until);
        if let Some((before, after)) = before.zip(self.revision()) {
            self.reported.fast_forward(&before, after);
        }
    }

    /// Whether [`Self::fast_forward`] would change the app's revision.
    pub fn can_fast_forward(&self, commit_logs: &CommitLogs) -> bool {
        let mut refs = self.refs.clone();
        commit_log::fast_forward(&mut refs, &self.following(), commit_logs, Until::Latest);
        refs != self.refs
    }
}

//! The paths that a parent's children read. A commit to one of them changes the parent's health, so the parent must
//! not be fast-forwarded past it.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{ObjectKey, RepoKey};

use crate::{
    app::AppState,
    diff::{Live, Resource},
    k8s::kind::Kind,
    revision::{PathSet, RepoSubscription},
};

/// What each child app and ApplicationSet reads in each repository. `None` if any commit may affect it.
#[derive(Debug, Default)]
pub struct ChildPaths(BTreeMap<ObjectKey, Vec<(RepoKey, Option<PathSet>)>>);

impl ChildPaths {
    /// Adds a child's subscriptions. Those from earlier reads stay, because the comparison may have used any of them.
    pub fn add(&mut self, child: ObjectKey, subscriptions: BTreeMap<RepoKey, RepoSubscription>) {
        let known = self.0.entry(child).or_default();
        for (repository, RepoSubscription(refs)) in subscriptions {
            for seen in refs {
                let entry = (repository.clone(), seen.read);
                if !known.contains(&entry) {
                    known.push(entry);
                }
            }
        }
    }

    /// Returns the value of [`AppState::child_paths`], for a parent whose comparison found these `resources`.
    pub fn of_parent(&self, parent: &AppState, resources: &[Resource]) -> BTreeMap<RepoKey, PathSet> {
        let is_child =
            |one: &&Resource| matches!(Kind::of_key(&one.key), Some(Kind::App | Kind::Set)) && one.live != Live::Absent;
        let children = resources.iter().filter(is_child);
        // An earlier step of the same comparison may have read a child, and this step then knows nothing of it.
        let Some(children) = children.map(|one| self.0.get(&one.key)).collect::<Option<Vec<_>>>() else {
            return BTreeMap::new();
        };
        let repositories: BTreeSet<_> = parent.followed().map(|own| own.resolution.repository()).collect();
        let mut paths = BTreeMap::new();
        for repository in repositories {
            let entries = children.iter().copied().flatten().filter(|(key, _)| *key == repository);
            let parts: Option<Vec<_>> = entries.map(|(_, read)| read.as_ref()).collect();
            paths.extend(parts.map(|parts| (repository, PathSet::of_renders(parts))));
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        app::HierarchyRole,
        fixtures::{commit_logs, failed_attempt, generated, in_sync, polled, rendered_from, wanted},
        revision::commit_log::Need,
    };

    fn reading(folder: &str) -> AppState {
        rendered_from(&polled(1), folder)
    }

    fn child(kind: Kind) -> ObjectKey {
        ObjectKey::new(Kind::GROUP, kind.name(), "argocd", "child")
    }

    /// Returns a parent that reads `folder`, and whose only child has these subscriptions, if it was read.
    fn parent(folder: &str, kind: Kind, subscriptions: Option<BTreeMap<RepoKey, RepoSubscription>>) -> AppState {
        let mut paths = ChildPaths::default();
        if let Some(subscriptions) = subscriptions {
            paths.add(child(kind), subscriptions);
        }
        let state = reading(folder);
        AppState {
            hierarchy_role: HierarchyRole::Parent,
            child_paths: paths.of_parent(&state, &[wanted(&child(kind), in_sync())]),
            ..state
        }
    }

    fn is_woken_by(app: &AppState, path: &str) -> bool {
        let (_, commit_log) = commit_logs(&[path]).pop_first().unwrap();
        let (_, subscription) = app.following().pop_first().unwrap();
        subscription.need(&[polled(2).resolution], &commit_log) != Need::Nothing
    }

    #[test]
    fn a_parent_is_woken_only_for_its_own_files_and_those_of_its_descendants() {
        let team = parent("team", Kind::App, Some(reading("shop").following()));
        let root = parent("root", Kind::App, Some(team.following()));
        let paths = ["root/a.yaml", "team/a.yaml", "shop/a.yaml", "README.md"];
        assert_eq!(paths.map(|path| is_woken_by(&root, path)), [true, true, true, false]);
    }

    #[test]
    fn a_parent_is_woken_for_every_commit_if_a_childs_paths_are_not_known() {
        let mut failing = reading("shop");
        failing.attempt = failed_attempt("no");
        for root in [
            parent("root", Kind::App, None),
            parent("root", Kind::App, Some(failing.following())),
            parent("root", Kind::Set, Some(generated(1, &["envs/*.json"]).following())),
        ] {
            assert!(is_woken_by(&root, "README.md"));
        }
    }
}

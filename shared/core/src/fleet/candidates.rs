//! Which apps and ApplicationSets could receive an object from the one that deletes it.

use std::collections::BTreeSet;

use coracle_protocol::{AppName, ClusterKey, Subject};

use super::clusters::destined;
use crate::{
    app::{AppState, HierarchyRole},
    k8s::kind::Kind,
    spec::{AppDefinition, ClusterDefinition, owner},
};

/// What a scan of the fleet remembers of an app or an ApplicationSet that has not rendered a change.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub subject: Subject,
    /// The definition and its owner. Deleting either deletes the candidate.
    deleted_with: Vec<(Kind, AppName)>,
    /// `None` if the destination is not a known cluster.
    cluster: Option<ClusterKey>,
    may_define_apps: bool,
}

impl Candidate {
    pub fn app(definition: &AppDefinition, state: &AppState, clusters: &[ClusterDefinition]) -> Self {
        let cluster = destined(clusters, &definition.manifest).map(|cluster| cluster.server.clone());
        // A new app may turn out to be a parent.
        let may_become_parent = state.comparison.is_none() && cluster.as_ref().is_some_and(ClusterKey::is_default);
        Self {
            subject: Subject::App(definition.name.clone()),
            deleted_with: with_owner(Kind::App, definition),
            cluster,
            may_define_apps: state.hierarchy_role == HierarchyRole::Parent || may_become_parent,
        }
    }

    pub fn set(definition: &AppDefinition) -> Self {
        Self {
            subject: Subject::Set(definition.name.clone()),
            deleted_with: with_owner(Kind::Set, definition),
            cluster: None,
            may_define_apps: true,
        }
    }

    /// Whether the candidate could receive an object that `pruner` is about to delete from the cluster at `addresses`.
    pub fn may_receive(
        &self,
        pruner: &Subject,
        addresses: &BTreeSet<ClusterKey>,
        is_to_be_deleted: impl Fn(Kind, &AppName) -> bool,
    ) -> bool {
        // An ApplicationSet deletes only apps, and only a parent or another set can take over an app.
        let may_want_objects = matches!(pruner, Subject::App(_))
            && self.cluster.as_ref().is_none_or(|cluster| addresses.contains(cluster));
        // A parent or a set can define an app for any cluster.
        (self.may_define_apps || may_want_objects)
            && self.subject != *pruner
            && !self
                .deleted_with
                .iter()
                .any(|(kind, name)| is_to_be_deleted(*kind, name))
    }
}

fn with_owner(kind: Kind, definition: &AppDefinition) -> Vec<(Kind, AppName)> {
    let own = (kind, definition.name.clone());
    [own].into_iter().chain(owner::owner(definition)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{compared, definition, in_cluster, prod_cluster},
        fleet::clusters::with_default,
    };

    #[test]
    fn only_a_parent_can_receive_from_another_cluster_or_from_a_set() {
        let app = Subject::App("other".parse().unwrap());
        let set = Subject::Set("other".parse().unwrap());
        let receives = |hierarchy_role| {
            let state = AppState {
                hierarchy_role,
                ..compared()
            };
            let candidate = Candidate::app(&definition(), &state, &with_default(Vec::new()));
            [(&app, in_cluster()), (&app, prod_cluster()), (&set, in_cluster())]
                .map(|(pruner, cluster)| candidate.may_receive(pruner, &[cluster.server].into(), |_, _| false))
        };
        assert_eq!(receives(HierarchyRole::None), [true, false, false]);
        assert_eq!(receives(HierarchyRole::Parent), [true; 3]);
    }

    #[test]
    fn neither_the_pruner_nor_what_it_deletes_can_receive_an_object() {
        let candidate = Candidate::set(&definition());
        let other = Subject::App("other".parse().unwrap());
        let addresses = BTreeSet::new();
        assert!(candidate.may_receive(&other, &addresses, |kind, _| kind == Kind::App));
        assert!(!candidate.may_receive(&other, &addresses, |kind, _| kind == Kind::Set));
        assert!(!candidate.may_receive(&candidate.subject, &addresses, |_, _| false));
    }
}

//! The index of wanted objects, which tells an app that prunes which other apps to ask.
//!
//! An app never deletes an object that is tracked as another app's. So the index leaves out the objects that an app
//! already owns, and in a settled fleet it is almost empty.
//!
//! An entry names an app and a *scope*: one object, one namespace or the whole cluster. An app uses wider scopes when
//! it wants many objects, because its entries must fit in the transaction that saves its state.

use std::collections::BTreeSet;

use coracle_protocol::{AppName, ClusterKey, ObjectKey};

use crate::{Hasher, app::AppState, diff::Resource, k8s::kind::is_definition};

const CLUSTER: &str = "cluster#";
const NAMESPACE: &str = "namespace#";
const OBJECT: &str = "object#";
/// What the scopes of each level begin with, from the widest level to the narrowest.
const LEVELS: [&str; 3] = [CLUSTER, NAMESPACE, OBJECT];
/// The most scopes that an app has at one level.
const MAX_SCOPES: usize = 4;
/// A reader that needs more scopes of one level reads the whole level instead.
const MAX_QUERIES: usize = 16;

/// Returns the scope that contains an object at each level. No scope is a prefix of another.
///
/// All definitions share their scopes, because deleting an ApplicationSet also deletes apps that have other keys.
pub fn scopes_of(key: &ObjectKey) -> [String; 3] {
    let [namespace, object] = if is_definition(key) {
        ["definitions"; 2].map(str::to_owned)
    } else {
        // The names are hashed because a manifest can make them too long for a sort key.
        let hasher = Hasher::public();
        [hasher.of(&key.namespace), hasher.of(key)].map(|digest| digest.as_str().to_owned())
    };
    [
        CLUSTER.to_owned(),
        format!("{NAMESPACE}{namespace}#"),
        format!("{OBJECT}{object}#"),
    ]
}

/// Whether `app` wants an object that another app could delete. An absent object counts, because another app may create
/// it and drop it again before this app is next compared.
fn is_at_risk(resource: &Resource, app: &AppName) -> bool {
    let is_own = resource.present().is_some_and(|live| live.owner.as_ref() == Some(app));
    resource.desired.is_some() && (!is_own || is_definition(&resource.key))
}

/// Returns the scopes that cover what `app` wants and does not own. `previous` holds those of its last comparison.
///
/// A previous scope is never replaced by a wider one while its object is wanted. A reader that goes from the widest
/// level to the narrowest therefore finds the app, even if the app saves between two of its queries.
pub fn scopes(app: &AppName, resources: &[Resource], previous: Option<&BTreeSet<String>>) -> BTreeSet<String> {
    let at_risk = resources.iter().filter(|resource| is_at_risk(resource, app));
    let needed: BTreeSet<_> = at_risk.flat_map(|resource| scopes_of(&resource.key)).collect();
    let mut scopes = BTreeSet::new();
    for level in LEVELS.into_iter().rev() {
        let at_level: Vec<_> = needed.iter().filter(|scope| scope.starts_with(level)).collect();
        if at_level.len() <= MAX_SCOPES {
            scopes.extend(at_level.into_iter().cloned());
            break;
        }
        let was_used = |scope: &&String| previous.is_some_and(|previous| previous.contains(*scope));
        scopes.extend(at_level.into_iter().filter(was_used).cloned());
    }
    scopes
}

/// Returns the cluster and the scope of each entry that an app with this state has.
///
/// An app covers its whole cluster if format 3 stored its comparison, or if it can no longer be compared. In the second
/// case it would not notice that one of its objects has got another owner.
pub fn entries(state: &AppState) -> BTreeSet<(&ClusterKey, &str)> {
    let Some(comparison) = &state.comparison else {
        return BTreeSet::new();
    };
    let is_unknown = comparison.wanted_scopes.is_none() || state.observed().is_none();
    let scopes = comparison.wanted_scopes.iter().flatten().map(String::as_str);
    scopes
        .chain(is_unknown.then_some(CLUSTER))
        .map(|scope| (&comparison.cluster, scope))
        .collect()
}

/// Returns the prefixes to query in order to find these `scopes`. Each level must be read before the next.
pub fn prefixes(scopes: &BTreeSet<String>) -> [Vec<&str>; 3] {
    LEVELS.map(|level| {
        let at_level = scopes.iter().filter(|scope| scope.starts_with(level));
        let at_level: Vec<_> = at_level.map(String::as_str).collect();
        if at_level.len() > MAX_QUERIES {
            vec![level]
        } else {
            at_level
        }
    })
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::{
        diff::Live,
        fixtures::{app, compared, failed_attempt, key, live_with, surplus, wanted},
        k8s::kind::Kind,
    };

    /// Returns absent ConfigMaps, spread over this many namespaces.
    fn absent(count: usize, namespaces: usize) -> Vec<Resource> {
        let map = |number: usize| {
            let namespace = format!("team-{}", number % namespaces);
            let key = ObjectKey::new("", "ConfigMap", &namespace, &format!("map-{number}"));
            wanted(&key, Live::Absent)
        };
        (0..count).map(map).collect()
    }

    fn count_by_level(scopes: &BTreeSet<String>) -> [usize; 3] {
        LEVELS.map(|level| scopes.iter().filter(|scope| scope.starts_with(level)).count())
    }

    #[test]
    fn a_wanted_object_is_indexed_unless_the_app_owns_it() {
        let is_indexed = |resource: Resource| !scopes(&app().name, &[resource], None).is_empty();
        let owned_by = |owner: Option<&str>| live_with(|live| live.owner = owner.map(|name| name.parse().unwrap()));
        let map = key("ConfigMap", "a");
        assert!(!is_indexed(wanted(&map, owned_by(Some("shop")))));
        assert!(!is_indexed(surplus(&map, owned_by(Some("other")))));
        let unreadable = Live::Unknown(Fault::transient("down"));
        for live in [owned_by(Some("other")), owned_by(None), Live::Absent, unreadable] {
            assert!(is_indexed(wanted(&map, live)));
        }
        let child = ObjectKey::new(Kind::GROUP, "Application", "argocd", "child");
        assert!(is_indexed(wanted(&child, owned_by(Some("shop")))));
    }

    #[test]
    fn many_objects_share_a_few_wider_scopes() {
        for (resources, expected) in [
            (absent(4, 4), [0, 0, 4]),
            (absent(400, 2), [0, 2, 0]),
            (absent(400, 5), [1, 0, 0]),
        ] {
            let scopes = scopes(&app().name, &resources, None);
            assert_eq!(count_by_level(&scopes), expected);
            let is_covered = |one: &Resource| scopes_of(&one.key).iter().any(|scope| scopes.contains(scope));
            assert!(resources.iter().all(is_covered));
        }
    }

    #[test]
    fn a_scope_gives_way_to_a_narrower_one_and_never_to_a_wider_one() {
        let few = scopes(&app().name, &absent(2, 1), None);
        let many = scopes(&app().name, &absent(9, 1), Some(&few));
        assert!(many.is_superset(&few));
        assert_eq!(count_by_level(&many), [0, 1, 2]);
        assert_eq!(scopes(&app().name, &absent(2, 1), Some(&many)), few);
    }

    #[test]
    fn an_app_covers_its_cluster_if_its_comparison_is_outdated_or_from_format_3() {
        let scopes_in = |state: &AppState| -> Vec<String> {
            entries(state).into_iter().map(|(_, scope)| scope.to_owned()).collect()
        };
        assert_eq!(scopes_in(&compared()), [""; 0]);

        let mut failing = compared();
        failing.attempt = failed_attempt("it is malformed");
        assert_eq!(scopes_in(&failing), [CLUSTER]);

        let mut released = compared();
        released.comparison.as_mut().unwrap().wanted_scopes = None;
        assert_eq!(scopes_in(&released), [CLUSTER]);
    }

    #[test]
    fn a_reader_with_many_objects_reads_their_whole_level() {
        let scopes: BTreeSet<_> = absent(100, 2).iter().flat_map(|one| scopes_of(&one.key)).collect();
        let [cluster, namespaces, objects] = prefixes(&scopes);
        assert_eq!((cluster, namespaces.len(), objects), (vec![CLUSTER], 2, vec![OBJECT]));
    }
}

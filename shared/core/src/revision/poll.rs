//! Which refs a poll resolves.

use std::collections::BTreeMap;

use coracle_protocol::{Reference, Revision};

use super::{RepoSubscription, Resolution};

/// Refs, each with its last known revision. That is what shows whether a branch has moved back.
pub type KnownRevisions<'a> = BTreeMap<&'a Reference, Option<&'a Revision>>;

/// Returns each ref with the first revision that `resolutions` have for it.
pub fn known_revisions<'a>(resolutions: impl IntoIterator<Item = &'a Resolution>) -> KnownRevisions<'a> {
    let mut revisions = KnownRevisions::new();
    for Resolution { reference, commit } in resolutions {
        let known = revisions.entry(reference).or_default();
        *known = known.or(commit.as_ref().ok());
    }
    revisions
}

/// Returns the refs that the `subscriptions` follow and that are not resolved yet.
///
/// `found` holds what the `polled` refs resolved to, if that was asked before the subscriptions were read. A ref is
/// removed from it if nobody follows the ref any more, or if only a subscriber knows its last revision.
pub fn unresolved<'a>(
    found: &mut Vec<Resolution>,
    polled: &KnownRevisions<'a>,
    subscriptions: &[&'a RepoSubscription],
) -> KnownRevisions<'a> {
    let mut followed = known_revisions(subscriptions.iter().copied().flat_map(RepoSubscription::seen));
    for (reference, known) in &mut followed {
        *known = polled.get(*reference).copied().flatten().or(*known);
    }
    found.retain(|one| followed.get(&one.reference) == polled.get(&one.reference));
    for one in &*found {
        followed.remove(&one.reference);
    }
    followed
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;

    use super::*;
    use crate::{
        fixtures::{commit, resolved},
        revision::SubscribedRef,
    };

    fn branch(name: &str, digit: char) -> Resolution {
        let mut resolution = resolved(0, digit).resolution;
        resolution.reference.target = name.into();
        resolution
    }

    #[test]
    fn a_ref_is_resolved_after_the_subscriptions_only_if_they_say_something_new_about_it() {
        let failed = Resolution {
            commit: Err(Fault::transient("down")),
            ..branch("failed", '2')
        };
        let last_poll = [branch("dropped", '2'), failed, branch("main", '2')];
        let polled = known_revisions(&last_poll);
        let seen = ["failed", "main", "new"].map(|name| SubscribedRef::new(branch(name, '1')));
        let subscription = RepoSubscription(seen.into());

        let mut found = Vec::from(["dropped", "failed", "main"].map(|name| branch(name, '3')));
        let left = unresolved(&mut found, &polled, &[&subscription]);
        assert_eq!(found, [branch("main", '3')]);
        assert_eq!(left, known_revisions(&[branch("failed", '1'), branch("new", '1')]));

        let all = unresolved(&mut Vec::new(), &polled, &[&subscription]);
        let known: Vec<_> = all.into_values().flatten().cloned().collect();
        assert_eq!(known, ['1', '2', '1'].map(commit));
    }
}

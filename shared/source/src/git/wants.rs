//! Decides which objects to ask a host for.
//!
//! In protocol 0, Git serves only the objects that its refs name, unless it is configured otherwise. That is what a
//! stock SSH server speaks, because `sshd` does not pass on `GIT_PROTOCOL`. Any other commit has to be fetched as part
//! of a ref's history.

use std::collections::{BTreeSet, HashMap};

use gix::{
    ObjectId,
    protocol::{Handshake, handshake::Ref},
};

pub(super) enum Wanted<'a> {
    /// One commit, without the objects that it shares with `base`. If the host does not serve it, `search` is fetched.
    Commit {
        id: ObjectId,
        base: Option<ObjectId>,
        search: Search,
    },
    /// The history of these commits, without files if the host supports filters.
    History(&'a BTreeSet<ObjectId>),
}

/// The part of a repository's history in which to look for a commit.
#[derive(Clone, Copy)]
pub(super) struct Search {
    kinds: &'static [RefKind],
    /// The number of commits to fetch from each ref. `None` is all of them.
    pub(super) depth: Option<usize>,
}

/// The cheapest search comes first: a commit is usually just behind a branch.
pub(super) const SEARCHES: [Search; 4] = [
    Search {
        kinds: &[RefKind::Branch],
        depth: Some(8),
    },
    Search {
        kinds: &[RefKind::Branch],
        depth: Some(256),
    },
    BRANCHES_AND_TAGS,
    Search {
        kinds: &[RefKind::Other],
        depth: None,
    },
];

const BRANCHES_AND_TAGS: Search = Search {
    kinds: &[RefKind::Branch, RefKind::Tag],
    depth: None,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum RefKind {
    Branch,
    Tag,
    /// Such as a pull request's ref.
    Other,
}

impl RefKind {
    fn of(name: &[u8]) -> Self {
        if name == b"HEAD" || name.starts_with(b"refs/heads/") {
            Self::Branch
        } else if name.starts_with(b"refs/tags/") {
            Self::Tag
        } else {
            Self::Other
        }
    }
}

/// The `want` and `deepen` lines of a fetch.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wants {
    pub(super) ids: BTreeSet<ObjectId>,
    pub(super) depth: Option<usize>,
    /// Whether refs are asked for in place of a commit that the host does not serve.
    pub(super) is_search: bool,
}

/// Returns the refs of a host that serves nothing else, and `None` for a host that serves any commit.
pub(super) fn only_served(handshake: &Handshake) -> Option<&[Ref]> {
    if handshake.capabilities.contains("allow-reachable-sha1-in-want") {
        return None;
    }
    // Only protocol 0 lists refs in the handshake.
    handshake.refs.as_deref()
}

impl Wanted<'_> {
    /// `only_served` must come from the connection that fetches, since a ref may have moved after an earlier one.
    pub(super) fn wants(&self, only_served: Option<&[Ref]>) -> Wants {
        let (ids, depth, search) = match *self {
            Self::Commit { id, search, .. } => (BTreeSet::from([id]), Some(1), search),
            Self::History(tips) => (tips.clone(), None, BRANCHES_AND_TAGS),
        };
        let Some(refs) = only_served else {
            return Wants {
                ids,
                depth,
                is_search: false,
            };
        };
        let served = served_objects(refs);
        let is_search = ids.iter().any(|id| !served.contains_key(id));
        let mut ids: BTreeSet<_> = ids.iter().filter_map(|id| served.get(id).copied()).collect();
        if is_search {
            ids.extend(tips(refs, search.kinds));
        }
        Wants {
            ids,
            depth: if is_search { search.depth } else { depth },
            is_search,
        }
    }
}

/// Maps each commit that a ref leads to, to the object to ask for. The host serves an annotated tag, but not the tag's
/// commit by its own id.
fn served_objects(refs: &[Ref]) -> HashMap<ObjectId, ObjectId> {
    let entry = |advertised: &Ref| {
        let (_, id, peeled) = advertised.unpack();
        Some((peeled.or(id)?.to_owned(), id?.to_owned()))
    };
    refs.iter().filter_map(entry).collect()
}

fn tips(refs: &[Ref], kinds: &[RefKind]) -> Vec<ObjectId> {
    refs.iter()
        .map(Ref::unpack)
        .filter(|(name, ..)| kinds.contains(&RefKind::of(name)))
        .filter_map(|(_, id, _)| Some(id?.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BRANCH: u8 = 1;
    const TAG: u8 = 2;
    const TAGGED: u8 = 3;
    const PULL_REQUEST: u8 = 4;
    const OLDER: u8 = 5;

    fn id(number: u8) -> ObjectId {
        ObjectId::from_hex(number.to_string().repeat(40).as_bytes()).unwrap()
    }

    fn ids(numbers: &[u8]) -> BTreeSet<ObjectId> {
        numbers.iter().copied().map(id).collect()
    }

    fn refs() -> [Ref; 3] {
        let direct = |name: &str, number| Ref::Direct {
            full_ref_name: name.into(),
            object: id(number),
        };
        [
            direct("refs/heads/main", BRANCH),
            direct("refs/pull/1/head", PULL_REQUEST),
            Ref::Peeled {
                full_ref_name: "refs/tags/v1".into(),
                tag: id(TAG),
                object: id(TAGGED),
            },
        ]
    }

    fn commit(number: u8, search: Search, only_served: Option<&[Ref]>) -> (BTreeSet<ObjectId>, Option<usize>) {
        let wanted = Wanted::Commit {
            id: id(number),
            base: None,
            search,
        };
        let Wants { ids, depth, .. } = wanted.wants(only_served);
        (ids, depth)
    }

    #[test]
    fn a_commit_that_the_host_serves_is_fetched_without_its_history() {
        let refs = refs();
        assert_eq!(commit(OLDER, SEARCHES[0], None), (ids(&[OLDER]), Some(1)));
        for (wanted, asked) in [(BRANCH, BRANCH), (TAGGED, TAG), (PULL_REQUEST, PULL_REQUEST)] {
            assert_eq!(commit(wanted, SEARCHES[0], Some(&refs)), (ids(&[asked]), Some(1)));
        }
    }

    #[test]
    fn any_other_commit_is_searched_for_in_more_and_more_history() {
        let refs = refs();
        assert_eq!(
            SEARCHES.map(|search| commit(OLDER, search, Some(&refs))),
            [
                (ids(&[BRANCH]), Some(8)),
                (ids(&[BRANCH]), Some(256)),
                (ids(&[BRANCH, TAG]), None),
                (ids(&[PULL_REQUEST]), None),
            ]
        );
    }

    #[test]
    fn the_history_of_a_tip_that_has_moved_comes_from_the_branches_and_tags() {
        let refs = refs();
        let history = |tips: &[u8]| Wanted::History(&ids(tips)).wants(Some(&refs)).ids;
        assert_eq!(history(&[TAGGED]), ids(&[TAG]));
        assert_eq!(history(&[OLDER, PULL_REQUEST]), ids(&[BRANCH, TAG, PULL_REQUEST]));
    }
}

//! Resolves a `targetRevision` to a commit, a tag or a chart version.

use coracle_protocol::{Content, Fault, MERGE_QUEUE_BRANCHES, Reference, Refs, Revision};
use sha2::{Digest as _, Sha256};

use super::{versions, versions::Range};

/// The length of the shortest abbreviated commit id, as in Argo CD.
const SHORTEST_ID: usize = 7;

/// Returns the revision of a ref that cannot move, without asking its repository. `known` is what the ref resolved to
/// before, which expands a short commit id.
pub fn immutable(reference: &Reference, known: Option<&Revision>) -> Option<Revision> {
    let Reference { url, target, content } = reference;
    match content {
        Content::File | Content::PullRequests => None,
        Content::Chart(_) => Revision::version(target).filter(|_| versions::is_exact(target)),
        _ if url.is_registry() => Revision::digest(target),
        _ => Revision::commit(target).or_else(|| known.filter(|known| abbreviates(target, known)).cloned()),
    }
}

pub fn is_short_id(target: &str) -> bool {
    (SHORTEST_ID..40).contains(&target.len()) && target.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn abbreviates(target: &str, commit: &Revision) -> bool {
    is_short_id(target) && commit.as_str().starts_with(&target.to_ascii_lowercase())
}

/// Returns the one commit that begins with a short id, if any.
pub fn expand<'a>(target: &str, commits: impl IntoIterator<Item = &'a Revision>) -> Result<Option<Revision>, Fault> {
    let mut found = commits.into_iter().filter(|commit| abbreviates(target, commit));
    let first = found.next();
    if found.any(|other| Some(other) != first) {
        return Err(Fault::permanent(format!(
            "more than one commit begins with `{target}`: write more of its id"
        )));
    }
    Ok(first.cloned())
}

/// Returns the highest tag in the target's range, or `None` if the target is not a range. A plain version is not one.
/// A tag that is spelled like the range wins over it.
pub fn tag_in_range<'a>(
    reference: &Reference,
    tags: impl IntoIterator<Item = &'a str>,
) -> Option<Result<String, Fault>> {
    let target = &reference.target;
    let prefix = if let Content::PrefixedTree(prefix) = &reference.content {
        prefix
    } else {
        ""
    };
    let range = target.strip_prefix(prefix).unwrap_or(target);
    let range = Range::parse(range).filter(|_| versions::parse(range).is_none())?;
    let tags: Vec<_> = tags.into_iter().collect();
    if tags.contains(&target.as_str()) {
        return Some(Ok(target.clone()));
    }
    let highest = range.highest(tags.into_iter().filter_map(|tag| tag.strip_prefix(prefix)));
    Some(
        highest
            .map(|version| format!("{prefix}{version}"))
            .ok_or_else(|| Fault::permanent(format!("no tag is in the range `{target}`"))),
    )
}

pub fn chart_version<'a>(
    chart: &str,
    target: &str,
    versions: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<&'a str, Fault> {
    let range = Range::parse(if matches!(target, "" | "HEAD") { "*" } else { target });
    let range =
        range.ok_or_else(|| Fault::permanent(format!("`{target}` is neither a version nor a range of them")))?;
    let exact = versions.clone().into_iter().find(|version| *version == target);
    (exact.or_else(|| range.highest(versions)))
        .ok_or_else(|| Fault::permanent(format!("the chart `{chart}` has no version `{target}`")))
}

/// Resolves a reference against a Git repository's refs. Returns `None` for a short id that needs the history.
pub fn resolve(refs: &Refs, reference: &Reference) -> Result<Option<Revision>, Fault> {
    let target = reference.target.as_str();
    if reference.content == Content::PullRequests {
        let heads = refs.iter().filter(|(name, _)| {
            (name.starts_with(target) && name.ends_with("/head")) || name.starts_with(MERGE_QUEUE_BRANCHES)
        });
        let digest = Sha256::digest(
            heads
                .flat_map(|(name, head)| [name.as_str(), head.as_str()])
                .collect::<String>(),
        );
        return Ok(Revision::digest(&format!("sha256:{}", hex::encode(digest))));
    }
    if target.is_empty() || target == "HEAD" {
        let head = refs
            .get("HEAD")
            .ok_or_else(|| Fault::permanent("the repository has no default branch"));
        return head.cloned().map(Some);
    }
    if let Some(commit) = Revision::commit(target).or_else(|| refs.get(target).cloned()) {
        return Ok(Some(commit));
    }
    let tag = |name: &str| refs.get(&format!("refs/tags/{name}"));
    match (refs.get(&format!("refs/heads/{target}")), tag(target)) {
        (Some(branch), Some(tag)) if branch != tag => Err(Fault::permanent(format!(
            "`{target}` is ambiguous, being both a branch and a tag: write `refs/heads/{target}` or `refs/tags/{target}`"
        ))),
        (Some(commit), _) | (_, Some(commit)) => Ok(Some(commit.clone())),
        (None, None) if is_short_id(target) => expand(target, refs.values()),
        (None, None) => {
            let tags = refs.keys().filter_map(|name| name.strip_prefix("refs/tags/"));
            Ok(tag(&tag_in_range(reference, tags).ok_or_else(|| unknown(target))??).cloned())
        }
    }
}

pub fn unknown(target: &str) -> Fault {
    Fault::permanent(format!(
        "there is no branch or tag `{target}` (a revision is a branch, a tag, `HEAD`, a commit id or a range of versions)"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{app, assert_error, commit};

    fn refs(names: &[(&str, char)]) -> Refs {
        names
            .iter()
            .map(|(name, digit)| ((*name).to_owned(), commit(*digit)))
            .collect()
    }

    fn reference(target: &str) -> Reference {
        Reference {
            target: target.into(),
            ..app().sources()[0].reference()
        }
    }

    fn resolve(refs: &Refs, target: &str) -> Result<Revision, Fault> {
        super::resolve(refs, &reference(target)).map(Option::unwrap)
    }

    #[test]
    fn a_range_takes_the_highest_tag_with_its_prefix() {
        let refs = refs(&[
            ("refs/tags/v1.9.0", '1'),
            ("refs/tags/1.10.0", '2'),
            ("refs/tags/v1.11.0-rc.1", '3'),
            ("refs/tags/api/v1.12.0", '4'),
            ("refs/heads/1.13.0", '5'),
        ]);
        for (target, digit) in [("1.*", '2'), ("<1.10", '1'), (">=1.0.0-0", '3')] {
            assert_eq!(resolve(&refs, target), Ok(commit(digit)), "{target}");
        }
        assert_error(resolve(&refs, "2.x"), "no tag is in the range");
        assert_error(resolve(&refs, "1.9"), "no branch or tag");
        let prefixed = Reference {
            content: Content::PrefixedTree("api/".into()),
            ..reference("^1")
        };
        assert_eq!(super::resolve(&refs, &prefixed), Ok(Some(commit('4'))));
    }

    #[test]
    fn a_tag_wins_over_the_range_that_it_spells() {
        let found = |tags: [&str; 2]| tag_in_range(&reference("2.x"), tags).unwrap().unwrap();
        assert_eq!(found(["2.1.0", "2.x"]), "2.x");
        assert_eq!(found(["2.1.0", "3.x"]), "2.1.0");
    }

    #[test]
    fn a_short_id_is_found_once_and_only_if_it_is_unique() {
        let refs = refs(&[("HEAD", 'a'), ("refs/heads/main", 'a')]);
        assert_eq!(resolve(&refs, "AAAAAAA"), Ok(commit('a')));
        assert_eq!(super::resolve(&refs, &reference("bbbbbbb")), Ok(None));
        assert_eq!(
            [commit('a'), commit('b')].map(|known| immutable(&reference("bbbbbbb"), Some(&known)).is_some()),
            [false, true]
        );
        let twin = Revision::commit(&format!("{:0<40}", "aaaaaaa")).unwrap();
        assert!(expand("aaaaaaa", [&commit('a'), &twin]).is_err());
    }

    #[test]
    fn every_way_to_name_a_ref_resolves() {
        let refs = refs(&[
            ("HEAD", '1'),
            ("refs/heads/main", '1'),
            ("refs/heads/env/prod", '2'),
            ("refs/tags/v1", '3'),
        ]);
        let full = "4".repeat(40);
        for (target, digit) in [
            ("", '1'),
            ("HEAD", '1'),
            ("refs/heads/main", '1'),
            ("env/prod", '2'),
            ("v1", '3'),
            (&full, '4'),
        ] {
            assert_eq!(resolve(&refs, target), Ok(commit(digit)), "{target}");
        }
        assert_error(resolve(&refs, "prod"), "no branch or tag `prod`");
    }

    #[test]
    fn a_branch_and_a_tag_that_disagree_are_an_error() {
        let refs = refs(&[("refs/heads/v1", '1'), ("refs/tags/v1", '2')]);
        assert_error(resolve(&refs, "v1"), "ambiguous");
        assert_eq!(resolve(&refs, "refs/tags/v1"), Ok(commit('2')));
    }
}

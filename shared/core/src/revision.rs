//! What a `targetRevision` means.

use coracle_protocol::{Commit, Fault, Refs};

/// The commit that a target names by itself, with no need to ask the repository.
pub fn pinned(target: &str) -> Option<Commit> {
    Commit::try_from(target.to_owned()).ok()
}

pub fn resolve(refs: &Refs, target: &str) -> Result<Commit, Fault> {
    if let Some(commit) = pinned(target) {
        return Ok(commit);
    }
    if target.is_empty() || target == "HEAD" {
        return refs.get("HEAD").cloned().ok_or_else(|| Fault::lasting("the repository has no default branch"));
    }
    if let Some(commit) = refs.get(target) {
        return Ok(commit.clone());
    }
    match (refs.get(&format!("refs/heads/{target}")), refs.get(&format!("refs/tags/{target}"))) {
        (Some(branch), Some(tag)) if branch != tag => Err(Fault::lasting(format!(
            "`{target}` is ambiguous, being both a branch and a tag: write `refs/heads/{target}` or `refs/tags/{target}`"
        ))),
        (Some(commit), _) | (_, Some(commit)) => Ok(commit.clone()),
        (None, None) => Err(Fault::lasting(format!(
            "there is no branch or tag `{target}` (a revision is a branch, a tag, `HEAD` or a full commit id)"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::commit;

    fn refs(names: &[(&str, char)]) -> Refs {
        names.iter().map(|(name, digit)| ((*name).to_owned(), commit(*digit))).collect()
    }

    #[test]
    fn every_way_to_name_a_ref_resolves() {
        let refs =
            refs(&[("HEAD", '1'), ("refs/heads/main", '1'), ("refs/heads/env/prod", '2'), ("refs/tags/v1", '3')]);
        let full = "4".repeat(40);
        for (target, digit) in
            [("", '1'), ("HEAD", '1'), ("refs/heads/main", '1'), ("env/prod", '2'), ("v1", '3'), (&full, '4')]
        {
            assert_eq!(resolve(&refs, target), Ok(commit(digit)), "{target}");
        }
        assert!(resolve(&refs, "prod").unwrap_err().message.contains("no branch or tag `prod`"));
    }

    #[test]
    fn a_branch_and_a_tag_that_disagree_are_an_error() {
        let refs = refs(&[("refs/heads/v1", '1'), ("refs/tags/v1", '2')]);
        assert!(resolve(&refs, "v1").unwrap_err().message.contains("ambiguous"));
        assert_eq!(resolve(&refs, "refs/tags/v1"), Ok(commit('2')));
    }
}

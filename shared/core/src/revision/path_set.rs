//! The part of a repository that a render read, or that a commit changed.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Files and folders, relative to the repository's root. A folder covers everything in it, and the empty path covers
/// the whole repository. The set may cover too much, but never too little.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PathSet(BTreeSet<String>);

#[derive(Clone, Debug, Default)]
pub struct ChangedPaths {
    pub paths: BTreeSet<String>,
    /// Whether any of the paths is a folder or a submodule, in either commit.
    pub has_folders: bool,
}

impl ChangedPaths {
    /// Whether the commit changed anything that was `read`. It takes a few lookups, however large the commit is.
    pub fn meets(&self, read: &PathSet) -> bool {
        read.iter().any(|path| overlaps(&self.paths, path))
    }
}

/// Whether a glob may match a path. Only the text before the glob's first wildcard and after its last is compared.
pub(super) fn may_match(glob: &str, path: &str) -> bool {
    let mut literals = glob.split(['*', '?', '[', ']', '\\']);
    let head = literals.next().unwrap_or_default();
    path.starts_with(head) && path.ends_with(literals.next_back().unwrap_or_default())
}

/// Returns the path and each of its parent folders.
pub(super) fn with_folders(path: &str) -> impl Iterator<Item = &str> {
    ["", path]
        .into_iter()
        .chain(path.match_indices('/').filter_map(|(at, _)| path.get(..at)))
}

/// Whether `paths` holds `path`, a folder above it, or anything beneath it.
fn overlaps(paths: &BTreeSet<String>, path: &str) -> bool {
    if path.is_empty() {
        return !paths.is_empty();
    }
    let prefix = format!("{path}/");
    let next = paths.range(prefix.clone()..).next();
    next.is_some_and(|next| next.starts_with(&prefix)) || with_folders(path).any(|folder| paths.contains(folder))
}

impl PathSet {
    /// Builds the set for a render. It is kept small, because the app's state and its subscription both store it.
    pub fn of_render(paths: BTreeSet<String>) -> Self {
        // `.gitmodules` holds the URL of any submodule that the paths lead into.
        let mut path_set = Self::within(paths, 2 << 10);
        path_set.0.insert(".gitmodules".into());
        path_set
    }

    /// Builds one set for several renders, which is no larger than that of a single render may be.
    pub(crate) fn of_renders(parts: Vec<&Self>) -> Self {
        Self::of_render(Self::join(parts).0)
    }

    pub fn of_commit(paths: BTreeSet<String>) -> Self {
        Self::within(paths, 8 << 10)
    }

    /// Replaces the deepest paths with their folders until the set fits in `max_bytes`.
    fn within(paths: BTreeSet<String>, max_bytes: usize) -> Self {
        let mut path_set = Self(paths);
        while path_set.bytes() > max_bytes {
            let depth = |path: &str| path.matches('/').count();
            let deepest = path_set.0.iter().map(|path| depth(path)).max().unwrap_or_default();
            let cut = |path: String| match path.rsplit_once('/') {
                _ if depth(&path) < deepest => path,
                Some((folder, _)) => folder.to_owned(),
                None => String::new(),
            };
            path_set = Self(path_set.0.into_iter().map(cut).collect());
        }
        path_set
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(|path| path.len() + 1).sum()
    }

    pub(crate) fn join(parts: Vec<&Self>) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0.iter().cloned()).collect())
    }

    pub(super) fn overlaps(&self, path: &str) -> bool {
        overlaps(&self.0, path)
    }

    /// It takes a few lookups for each path of `other`, which should be the smaller set.
    pub fn meets(&self, other: &Self) -> bool {
        other.iter().any(|path| self.overlaps(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fixtures::random_text, util::glob};

    fn paths(all: &[&str]) -> BTreeSet<String> {
        all.iter().map(|path| (*path).to_owned()).collect()
    }

    #[test]
    fn a_change_matches_parent_and_child_paths_but_not_similar_names() {
        let read = PathSet::of_render(paths(&["apps/shop", "base/values.yaml"]));
        let meets = |changed| {
            // The second path sorts between the folder `apps/shop` and its contents.
            let commit = PathSet::of_commit(paths(&[changed, "apps/shop-1"]));
            assert_eq!(commit.meets(&read), read.meets(&commit), "{changed}");
            commit.meets(&read)
        };
        for changed in [
            "apps/shop/a/b.yaml",
            "apps/shop",
            "apps",
            "",
            "base/values.yaml",
            ".gitmodules",
        ] {
            assert!(meets(changed), "{changed}");
        }
        for changed in ["apps/shop-2/a.yaml", "apps/sho", "base/values.yaml.bak", "README.md"] {
            assert!(!meets(changed), "{changed}");
        }
        assert!(
            !PathSet::of_render(paths(&[""])).meets(&PathSet::default()),
            "an empty commit changes nothing"
        );
    }

    #[test]
    fn a_path_that_lacks_the_literal_ends_of_a_glob_cannot_match() {
        assert!(may_match("envs/*/config.json", "envs/eu/prod/config.json"));
        for path in ["apps/eu/config.json", "envs/eu/values.yaml", "envs-old/eu/config.json"] {
            assert!(!may_match("envs/*/config.json", path), "{path}");
        }
        assert!(!may_match("envs/eu.json", "envs/us.json"));
    }

    #[test]
    fn every_path_that_a_glob_matches_may_match() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut matches = 0;
        for _ in 0..300 {
            let pieces = ["a", "b", "/", "*", "?", "[ab]", "[!a]", "[]a]", "]", "\\a", "\\*"];
            let pattern = random_text(&mut random, &pieces, 5);
            // A generator replaces `**` with `*`.
            let glob = glob::for_path(&pattern, false).ok().filter(|_| !pattern.contains("**"));
            let Some(glob) = glob else { continue };
            for _ in 0..100 {
                let path = random_text(&mut random, &["a", "b", "/", "*", "]"], 5);
                if glob.is_match(&path) {
                    assert!(may_match(&pattern, &path), "`{pattern}` matches `{path}`");
                    matches += 1;
                }
            }
        }
        assert!(matches > 300, "only {matches} paths matched");
    }

    #[test]
    fn paths_that_do_not_fit_are_covered_by_fewer() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut path = |_| {
                (0..random.usize(1..5))
                    .map(|_| random.u8(..6).to_string())
                    .collect::<Vec<_>>()
                    .join("/")
            };
            let all: BTreeSet<_> = (0..40).map(&mut path).collect();
            let most = random.usize(1..200);
            let fitted = PathSet::within(all.clone(), most);
            assert!(fitted.bytes() <= most, "seed {seed}");
            assert!(
                all.iter()
                    .all(|path| with_folders(path).any(|folder| fitted.0.contains(folder))),
                "seed {seed}"
            );
        }
    }
}

//! A Bloom filter of the paths that a commit changed, like those in Git's commit graph. It can show that a commit left a
//! path alone, when the commit's paths are too many to store.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::path_set::with_folders;

/// That is 16 bits for each key, which gives one false positive in about 1,000 lookups.
const KEYS_PER_WORD: usize = 2;
const HASHES: usize = 6;
/// That is 7 KiB. Above 3,584 keys, false positives become more common.
const MAX_WORDS: usize = 1792;

/// The keys are each changed path, and each folder above one with a `/` added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BloomFilter(Vec<u32>);

/// Returns the index of a word and a mask for each of the key's bits. They must never change, because filters are stored.
fn bits(key: &str, words: usize) -> Vec<(usize, u32)> {
    let hash: [u8; 32] = Sha256::digest(key).into();
    let (triples, _) = hash.as_chunks::<3>();
    let mut bits = Vec::new();
    for &[high, low, bit] in triples.iter().take(HASHES) {
        let index = usize::from(u16::from_be_bytes([high, low])) % words.max(1);
        bits.push((index, 1_u32 << (bit % 32)));
    }
    bits
}

impl BloomFilter {
    pub(super) fn of(changed: &BTreeSet<String>) -> Self {
        let mut keys = changed.clone();
        for path in changed {
            let above = with_folders(path).filter(|folder| folder.len() < path.len());
            keys.extend(above.map(|folder| format!("{folder}/")));
        }
        let length = keys.len().div_ceil(KEYS_PER_WORD).min(MAX_WORDS);
        let mut words = vec![0_u32; length];
        for (index, mask) in keys.iter().flat_map(|key| bits(key, length)) {
            if let Some(word) = words.get_mut(index) {
                *word |= mask;
            }
        }
        Self(words)
    }

    /// Whether the commit may have changed `path`, a folder above it, or anything beneath it.
    pub(super) fn may_overlap(&self, path: &str) -> bool {
        self.may_hold(&format!("{path}/")) || with_folders(path).any(|folder| self.may_hold(folder))
    }

    fn may_hold(&self, key: &str) -> bool {
        let is_set = |(index, mask): (usize, u32)| self.0.get(index).is_none_or(|word| word & mask != 0);
        bits(key, self.0.len()).into_iter().all(is_set)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len() * size_of::<u32>()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use coracle_protocol::{CommitFacts, CommitNote};

    use super::*;
    use crate::{
        fixtures::commit,
        revision::{Change, ChangedPaths, PathSet},
    };

    fn change(paths: impl IntoIterator<Item = String>) -> Change {
        let changed = ChangedPaths {
            paths: paths.into_iter().collect(),
            has_folders: true,
        };
        Change::new(CommitNote::new(commit('2'), &CommitFacts::default()), &changed)
    }

    fn meets(change: &Change, read: &str) -> bool {
        change.meets(&PathSet::of_render([read.to_owned()].into()))
    }

    fn folders(numbers: Range<usize>) -> impl Iterator<Item = String> {
        numbers.map(|number| format!("envs/prod/web-{number}"))
    }

    #[test]
    fn a_commit_of_thousands_of_folders_meets_each_of_them_and_hardly_any_other() {
        let change = change(folders(0..3000));
        assert!(folders(0..3000).all(|folder| meets(&change, &folder)));
        for read in ["", "envs", "envs/prod", "envs/prod/web-7/values.yaml"] {
            assert!(meets(&change, read), "{read}");
        }
        let false_positives = folders(3000..4000).filter(|folder| meets(&change, folder)).count();
        assert!(false_positives <= 10, "{false_positives}");
    }

    #[test]
    fn a_commit_whose_paths_fit_has_no_filter() {
        assert_eq!(change(folders(0..100)).bloom_filter, None);
    }

    #[test]
    fn the_bits_of_a_key_never_change() {
        assert_eq!(
            bits("apps/shop", 100),
            [
                (42, 1 << 21),
                (81, 1 << 14),
                (27, 1 << 4),
                (52, 1 << 6),
                (56, 1 << 11),
                (32, 1 << 28)
            ]
        );
    }
}

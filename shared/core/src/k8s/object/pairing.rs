//! Matches the items of a list in Git with the items of the live list.

use serde_json::Value;

use super::{fields::unique_key, managers::ListType};
use crate::Json;

/// Fields that name an item's subject, such as a toleration's `key` or an RBAC rule's `resources`.
const SUBJECT_KEYS: [&str; 4] = ["name", "key", "host", "resources"];

/// For each of Git's items, the index of its live counterpart.
pub(super) fn pair(git: &[Value], live: &[Value], list_type: &ListType) -> Vec<Option<usize>> {
    let mut pairs = Pairs {
        git,
        live,
        partners: vec![None; git.len()],
        is_taken: vec![false; live.len()],
    };
    match list_type {
        ListType::Map(keys) => pairs.join(|wanted, item| keys.iter().all(|key| has_same_key(wanted, item, key))),
        ListType::Set => pairs.join(|wanted, item| wanted == item),
        ListType::Atomic => {
            pairs.join(|wanted, item| wanted == item);
            pairs.join(|wanted, item| contains(item, wanted));
            pairs.join(|wanted, item| unique_key(wanted, git).is_some_and(|key| wanted.get(key) == item.get(key)));
            pairs.join_edited();
        }
    }
    pairs.partners
}

struct Pairs<'a> {
    git: &'a [Value],
    live: &'a [Value],
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Pairs<'_> {
    /// Pairs each unpaired Git item with a free live item that `matches` it, preferring the same index.
    fn join(&mut self, matches: impl Fn(&Value, &Value) -> bool) {
        for (place, (wanted, partner)) in self.git.iter().zip(&mut self.partners).enumerate() {
            if partner.is_some() {
                continue;
            }
            let is_free = |index: &usize| self.is_taken.get(*index) == Some(&false);
            let mut candidates = [place].into_iter().chain(0..self.live.len()).filter(is_free);
            *partner = candidates.find(|index| self.live.get(*index).is_some_and(|item| matches(wanted, item)));
            if let Some(is_taken) = partner.and_then(|index| self.is_taken.get_mut(index)) {
                *is_taken = true;
            }
        }
    }

    /// Pairs the remaining items in order if both sides have equally many, since a commit probably edited them in
    /// place.
    fn join_edited(&mut self) {
        let free: Vec<_> = self
            .live
            .iter()
            .enumerate()
            .zip(&self.is_taken)
            .filter(|(_, taken)| !**taken)
            .collect();
        let unpaired: Vec<_> = self
            .git
            .iter()
            .zip(&mut self.partners)
            .filter(|(_, one)| one.is_none())
            .collect();
        if free.len() != unpaired.len() {
            return;
        }
        for ((wanted, partner), ((index, item), _)) in unpaired.into_iter().zip(free) {
            let differs = |key: &&str| wanted.get(key).is_some_and(|value| item.get(key) != Some(value));
            if !SUBJECT_KEYS.iter().any(differs) && shares_a_value(wanted, item) {
                *partner = Some(index);
            }
        }
    }
}

fn has_same_key(wanted: &Value, item: &Value, key: &str) -> bool {
    match wanted.get(key) {
        Some(value) => item.get(key) == Some(value),
        // The manifest leaves this key to its default.
        None => key != "protocol" || item.text("/protocol") == "TCP",
    }
}

fn contains(value: &Value, part: &Value) -> bool {
    match (value, part) {
        (Value::Object(map), Value::Object(parts)) => parts
            .iter()
            .all(|(name, part)| map.get(name).is_some_and(|value| contains(value, part))),
        (Value::Array(items), Value::Array(parts)) => {
            items.len() == parts.len() && items.iter().zip(parts).all(|(item, part)| contains(item, part))
        }
        _ => value == part,
    }
}

fn shares_a_value(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => one
            .iter()
            .any(|(name, value)| other.get(name).is_some_and(|other| shares_a_value(value, other))),
        (Value::Array(one), Value::Array(other)) => {
            one.iter().zip(other).any(|(one, other)| shares_a_value(one, other))
        }
        _ => one == other,
    }
}

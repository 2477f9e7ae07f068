//! Sets of fields, in the form that `managedFields` has them.

use coracle_protocol::PathStep;
use serde_json::{Map, Value};

use crate::json::Json;

pub(super) type Path = Vec<PathStep>;

pub(super) fn unite(set: &mut Value, more: &Value) {
    let Value::Object(set) = set else { return };
    for (step, below) in more.entries("") {
        unite(set.entry(step).or_insert_with(|| Map::new().into()), below);
    }
}

/// Follows one step of a set: a field (`f`), or a list's item by its keys (`k`) or its whole value (`v`).
fn follow<'a>(value: &'a Value, step: &str) -> Option<(PathStep, &'a Value)> {
    let (selector, wanted) = step.split_once(':')?;
    if selector == "f" {
        return Some((PathStep::Key(wanted.to_owned()), value.get(wanted)?));
    }
    let wanted: Value = serde_json::from_str(wanted).ok()?;
    // A manifest may leave a key, such as a port's protocol, to its default.
    let found = value.as_array()?.iter().enumerate().find(|(_, item)| match selector {
        "k" => wanted.entries("").all(|(name, value)| item.get(name).is_none_or(|own| own == value)),
        _ => **item == wanted,
    });
    found.map(|(index, item)| (PathStep::Index(index), item))
}

fn is_leaf(below: &Value) -> bool {
    below.entries("").next().is_none()
}

/// Where the fields of a set are in `value`. A list's item that the set made counts as one field.
pub(super) fn paths(value: &Value, set: &Value) -> Vec<Path> {
    let of_step = |(step, below): (&String, &Value)| {
        let Some((step, child)) = follow(value, step) else { return Vec::new() };
        let whole = is_leaf(below) || (matches!(step, PathStep::Index(_)) && below.get(".").is_some());
        let rests = if whole { vec![Path::new()] } else { paths(child, below) };
        rests.into_iter().map(|rest| [step.clone()].into_iter().chain(rest).collect()).collect()
    };
    set.entries("").flat_map(of_step).collect()
}

/// The part of a set that `value` spells out.
pub(super) fn within(set: &Value, value: &Value) -> Value {
    let kept = set.entries("").filter_map(|(step, below)| match follow(value, step) {
        Some((_, child)) => {
            Some((step.clone(), within(below, child))).filter(|(_, kept)| is_leaf(below) || !is_leaf(kept))
        }
        None => (step == ".").then(|| (step.clone(), below.clone())),
    });
    Value::Object(kept.collect())
}

/// Removes from `value` the fields in the set `doomed`, but for those that the set `spared` reaches.
pub(super) fn remove(value: &mut Value, doomed: &Value, spared: &Value) {
    for (step, below) in doomed.entries("") {
        let Some((place, _)) = follow(value, step) else { continue };
        let Some(child) = descend(value, std::slice::from_ref(&place)) else { continue };
        remove(child, below, spared.get(step).unwrap_or(&Value::Null));
        let emptied = matches!(place, PathStep::Index(_))
            || child.as_object().is_some_and(Map::is_empty)
            || child.as_array().is_some_and(Vec::is_empty);
        if spared.get(step).is_none() && (is_leaf(below) || (below.get(".").is_some() && emptied)) {
            cut(value, &[place]);
        }
    }
}

pub(super) fn descend<'a>(value: &'a mut Value, path: &[PathStep]) -> Option<&'a mut Value> {
    path.iter().try_fold(value, |value, step| match step {
        PathStep::Key(name) => value.get_mut(name),
        PathStep::Index(index) => value.get_mut(index),
    })
}

pub(super) fn cut(value: &mut Value, path: &[PathStep]) {
    let Some((last, parents)) = path.split_last() else { return };
    match (descend(value, parents), last) {
        (Some(Value::Object(map)), PathStep::Key(name)) => drop(map.remove(name)),
        (Some(Value::Array(items)), PathStep::Index(index)) if *index < items.len() => drop(items.remove(*index)),
        _ => {}
    }
}

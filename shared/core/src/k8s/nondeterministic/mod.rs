//! Handles charts that render differently each time because they generate a password, a certificate or a name.

mod carry_over;
mod certificates;
mod hashes;
mod parts;
#[cfg(test)]
mod tests;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use coracle_protocol::{Condition, ConditionType, Frame, Nondeterministic, Render};
use serde_json::Value;

pub use self::carry_over::{adopt_live_values, carry_over, holders};
use super::object::{Desired, Manifest, decode, in_live};
use crate::{Json, util::text::some_of};

/// These annotations are never kept. A change to one only restarts Pods, and may be the checksum of a real change.
const POD_ANNOTATIONS: &str = "/spec/template/metadata/annotations/";
/// The shortest common prefix or suffix that counts as fixed text. A shorter match may be chance.
const SHORTEST_FIXED: usize = 6;

fn identity(object: &Value) -> (&str, &str) {
    (object.text("/kind"), object.text("/metadata/name"))
}

fn plain(kind: &str, pointer: &str, value: &Value) -> String {
    let decoded = decode(value.text("")).filter(|_| kind == "Secret" && pointer.starts_with("/data/"));
    decoded.map_or_else(
        || value.text("").to_owned(),
        |bytes| String::from_utf8_lossy(&bytes).into_owned(),
    )
}

/// Returns the leading pieces that two texts share, or none if the match is short enough to be chance.
fn shared<'a>(one: impl Iterator<Item = &'a str>, other: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let pieces: Vec<_> = one
        .zip(other)
        .take_while(|(one, other)| one == other)
        .map(|(one, _)| one)
        .collect();
    if pieces.concat().len() < SHORTEST_FIXED {
        Vec::new()
    } else {
        pieces
    }
}

fn pieces(line: &str) -> impl DoubleEndedIterator<Item = &str> {
    line.split_inclusive([' ', ':', '@', '"', '\''])
}

fn frame(one: &str, other: &str) -> Frame {
    let line = |(one, other): (&'_ str, &'_ str)| {
        if one == other {
            return (one.to_owned(), None);
        }
        let end: String = shared(pieces(one).rev(), pieces(other).rev())
            .into_iter()
            .rev()
            .collect();
        (shared(pieces(one), pieces(other)).concat(), Some(end))
    };
    // Keys and certificates are not compared by line: their line count varies, and some lines match by chance.
    let is_regular = one.lines().count() == other.lines().count()
        && !one.contains(parts::PEM_START)
        && !one.contains(['\u{FFFD}', '\0']);
    let lines = if is_regular {
        one.lines().zip(other.lines()).map(line).collect()
    } else {
        Vec::new()
    };
    let is_free = lines
        .iter()
        .all(|(start, end): &(String, Option<String>)| start.is_empty() && end.as_deref() == Some(""));
    let varying = || one.lines().zip(other.lines()).filter(|(one, other)| one != other);
    let is_hash = varying().count() > 0 && varying().all(|(line, _)| line.contains("$2a$"));
    Frame {
        lines: if is_free { Vec::new() } else { lines },
        is_hash,
        ..Frame::default()
    }
}

fn fits(frame: &Frame, text: &str) -> bool {
    let fits = |((start, end), line): (&(String, Option<String>), &str)| {
        end.as_ref()
            .map_or(line == start, |end| line.starts_with(start) && line.ends_with(end))
    };
    frame.lines.is_empty()
        || (frame.lines.len() == text.lines().count() && frame.lines.iter().zip(text.lines()).all(fits))
}

/// Finds where `objects` differ from `again`, a second render of the same input.
pub fn find(objects: &[Value], again: &[Value]) -> Vec<Nondeterministic> {
    let mut nondeterministic = between(objects, again);
    if keeps_live_values(&nondeterministic) {
        hashes::release_stated_passwords(objects, &mut nondeterministic);
    }
    nondeterministic
}

fn between(objects: &[Value], again: &[Value]) -> Vec<Nondeterministic> {
    let compare = |(index, object): (usize, &Value)| {
        let (kind, name) = identity(object);
        let mut pointers = Vec::new();
        let other = again
            .get(index)
            .into_iter()
            .chain(again)
            .find(|other| identity(other) == (kind, name));
        let other = other.unwrap_or(&Value::Null);
        differences(object, other, "", &mut pointers);
        let framed = |pointer: String| {
            let value = object.at(&pointer);
            let other = other.at(&pointer);
            let mut frame = frame(&plain(kind, &pointer, value), &plain(kind, &pointer, other));
            if let Some((value, other)) = value.as_str().zip(other.as_str()) {
                let field = parts::Field::new(kind, &pointer, value);
                frame.generated = parts::generated(&field.text, &field.read(other).unwrap_or_default());
                frame.is_applied = frame.generated.is_empty();
            }
            (pointer, frame)
        };
        let fields: BTreeMap<_, _> = pointers.into_iter().map(framed).collect();
        (!fields.is_empty()).then(|| Nondeterministic {
            kind: kind.to_owned(),
            name: name.to_owned(),
            fields,
        })
    };
    objects.iter().enumerate().filter_map(compare).collect()
}

fn differences(one: &Value, other: &Value, at: &str, found: &mut Vec<String>) {
    match (one, other) {
        _ if one == other => {}
        (Value::Object(one), Value::Object(other)) => {
            for key in one.keys().chain(other.keys()).collect::<BTreeSet<_>>() {
                let [one, other] = [one, other].map(|map| map.get(key).unwrap_or(&Value::Null));
                differences(
                    one,
                    other,
                    &format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")),
                    found,
                );
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            for (index, (one, other)) in one.iter().zip(other).enumerate() {
                differences(one, other, &format!("{at}/{index}"), found);
            }
        }
        _ => found.push(at.to_owned()),
    }
}

/// Whether a render differs from an earlier one only in its nondeterministic values.
pub fn is_same_but_for_chance(render: &Render, earlier: &[Value]) -> bool {
    let by_chance = |changed: &Nondeterministic| {
        let named = (changed.kind.as_str(), changed.name.as_str());
        let before = earlier
            .iter()
            .find(|object| identity(object) == named)
            .unwrap_or(&Value::Null);
        let own = render
            .nondeterministic
            .iter()
            .find(|own| (own.kind.as_str(), own.name.as_str()) == named);
        changed.fields.keys().all(|pointer| {
            let frame = own.and_then(|own| own.fields.get(pointer));
            frame.is_some_and(|frame| fits(frame, &plain(named.0, pointer, before.at(pointer))))
        })
    };
    render.objects.len() == earlier.len() && between(&render.objects, earlier).iter().all(by_chance)
}

/// Whether the chart generates a Secret value, in which case all generated values keep their live values. A new
/// password would lock a workload out of its data, and other generated values may derive from the password.
fn keeps_live_values(nondeterministic: &[Nondeterministic]) -> bool {
    let mut of_secrets = nondeterministic
        .iter()
        .filter(|one| one.kind == "Secret")
        .flat_map(|one| &one.fields);
    let is_generated = |frame: &Frame| !frame.is_hash && (!frame.is_applied || !frame.generated.is_empty());
    of_secrets.any(|(pointer, frame)| is_kept(pointer) && is_generated(frame))
}

fn is_kept(pointer: &str) -> bool {
    !pointer.is_empty() && !pointer.starts_with(POD_ANNOTATIONS)
}

/// Marks the fields that must keep their live value.
pub(crate) fn keep(desired: &mut Desired, nondeterministic: &[Nondeterministic]) {
    for one in nondeterministic.iter().filter(|_| keeps_live_values(nondeterministic)) {
        let kept = one
            .fields
            .iter()
            .filter(|(pointer, frame)| is_kept(pointer) && !frame.is_applied);
        let kept = kept.map(|(pointer, frame)| {
            (
                pointer
                    .strip_prefix("/stringData/")
                    .map_or(pointer.clone(), |key| format!("/data/{key}")),
                frame.clone(),
            )
        });
        let manifests = desired.manifests.values_mut();
        for manifest in manifests.filter(|manifest| manifest.key.kind == one.kind && manifest.key.name == one.name) {
            manifest.kept.extend(kept.clone());
        }
    }
}

/// Returns the manifest with its generated values replaced by the live ones, including where a new field repeats one.
///
/// Fails if a field has a real change and its live generated part cannot be found. Keeping the live value would hide
/// the change, and applying the new value would rotate the password.
pub fn with_live_values<'a>(manifest: &'a Manifest, live: &Value) -> Result<Cow<'a, Manifest>, String> {
    let found = |pointer: &str| in_live(&manifest.body, live, pointer);
    let mut with_live = Cow::Borrowed(manifest);
    for (pointer, frame) in &manifest.kept {
        let mut twins = manifest
            .kept
            .keys()
            .filter(|other| manifest.body.at(other) == manifest.body.at(pointer));
        let Some(value) = found(pointer).or_else(|| twins.find_map(|twin| found(twin))) else {
            continue;
        };
        let Some(merged) = merge(manifest, pointer, frame, value) else {
            return Err(format!(
                "`{pointer}` has changed, and the chart generates a part of it that would change too; set that part in \
                 the chart's values, or delete the objects that the app's warning names"
            ));
        };
        if let Some(field) = with_live.to_mut().body.pointer_mut(pointer) {
            *field = merged;
        }
    }
    Ok(with_live)
}

/// The value to apply at `pointer`, given the `live` one.
fn merge(manifest: &Manifest, pointer: &str, frame: &Frame, live: &Value) -> Option<Value> {
    let kind = &manifest.key.kind;
    let field = parts::Field::new(kind, pointer, manifest.body.text(pointer));
    let live_text = live.as_str().and_then(|live| field.read(live));
    // Binary data has no fixed text, and an object of the same name in another namespace has different generated parts.
    let has_parts = !frame.generated.is_empty() && parts::stated(&field.text, &frame.generated).is_some();
    let Some(live_text) = live_text.filter(|_| has_parts) else {
        return fits(frame, &plain(kind, pointer, live)).then(|| live.clone());
    };
    let merged = parts::merge(&field.text, frame, &live_text)?;
    Some(field.write(merged).into())
}

pub fn warning(nondeterministic: &[Nondeterministic]) -> Option<Condition> {
    let place = |Nondeterministic { kind, name, fields }: &Nondeterministic| match some_of(fields.keys(), ", ") {
        pointers if pointers.is_empty() => format!("the name of {kind} {name}"),
        pointers => format!("{kind} {name} at {pointers}"),
    };
    let outcome = if keeps_live_values(nondeterministic) {
        "the cluster's values are kept, until all of these objects are deleted"
    } else {
        "they are regenerated only when the chart or its values change"
    };
    let places = some_of(nondeterministic.iter().map(place), "; ");
    (!nondeterministic.is_empty()).then(|| {
        ConditionType::UnstableRenderWarning.because(format!(
            "two renders of the chart differ in {places}; {outcome}. Set them in the chart's values, or let it read \
             the cluster with `coracle/helm-lookup`"
        ))
    })
}

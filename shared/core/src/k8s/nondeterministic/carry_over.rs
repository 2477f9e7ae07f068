//! Replaces the generated values in a new render with the values that the cluster already has.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{Nondeterministic, Render};
use serde_json::Value;

use super::{certificates, hashes, identity, is_kept, keeps_live_values, parts, parts::Field};
use crate::{
    Json,
    k8s::object::{Desired, Manifest, in_live},
};

/// The shortest value that is also replaced inside longer text. A shorter value could occur there by chance.
const SHORTEST_REPEATED: usize = 6;

/// A field with generated parts, and the live value of each part.
struct Match {
    object: usize,
    nondeterministic: usize,
    pointer: String,
    field: Field,
    generated: Vec<String>,
    live_parts: Vec<Option<String>>,
    is_hook: bool,
}

/// Returns the objects whose live copies may hold generated values, and whether each is a hook.
pub fn holders<'a>(desired: &'a Desired, nondeterministic: &[Nondeterministic]) -> Vec<(&'a Manifest, bool)> {
    let has_generated_values = |manifest: &Manifest| {
        let mut same = nondeterministic
            .iter()
            .filter(|one| one.kind == manifest.key.kind && one.name == manifest.key.name);
        same.any(|one| one.fields.keys().any(|pointer| is_kept(pointer)))
    };
    let objects = desired.manifests.values().map(|manifest| (manifest, false));
    // Only Secret hooks are included, because other hooks may differ on each run by design.
    let hooks = desired
        .hooks
        .iter()
        .filter(|hook| hook.manifest.key.is("", "Secret") && !hook.is_generated());
    let all = objects.chain(hooks.map(|hook| (&hook.manifest, true)));
    all.filter(|(manifest, _)| keeps_live_values(nondeterministic) && has_generated_values(manifest))
        .collect()
}

/// Replaces each generated value, wherever it occurs in the render, with its value in the `live` [holders]. `namespace`
/// is the default for objects without one.
pub fn carry_over(render: &mut Render, namespace: &str, live: &[(Value, bool)]) {
    let mut matches = find_matches(render, namespace, live);
    let parts = matches
        .iter()
        .flat_map(|one| one.generated.iter().zip(one.live_parts.iter().map(Option::as_ref)));
    let renewed = certificates::to_renew(&parts.collect::<Vec<_>>());
    // Prefer ordinary objects to hooks, because workloads read those. Then prefer fields that are a single generated
    // value, because they cannot be split wrongly.
    matches.sort_by_key(|one| (one.is_hook, one.generated != [one.field.text.as_str()]));
    let mut known = BTreeMap::new();
    for one in &matches {
        for (generated, live) in one.generated.iter().zip(&one.live_parts) {
            if let Some(live) = live
                && !renewed.contains(generated)
            {
                known.entry(generated.clone()).or_insert(live.clone());
                known
                    .entry(BASE64_STANDARD.encode(generated))
                    .or_insert(BASE64_STANDARD.encode(live));
            }
        }
    }
    for one in matches {
        rewrite(render, &one, &known, &renewed);
    }
}

/// Gives a rendered object the `live` values of those random fields that [`carry_over`] leaves alone, such as the
/// checksum of a generated Secret on a Pod template. The live object must be known to come from the same files.
pub fn adopt_live_values(render: &mut Render, namespace: &str, live: &Value) {
    let keeps_values = keeps_live_values(&render.nondeterministic);
    let is_same = |object: &&mut Value| is_live_copy(live, object, namespace);
    let Some(object) = render.objects.iter_mut().find(is_same) else {
        return;
    };
    let own = render
        .nondeterministic
        .iter()
        .filter(|one| (one.kind.as_str(), one.name.as_str()) == identity(live));
    for pointer in own
        .flat_map(|one| one.fields.keys())
        .filter(|pointer| !keeps_values || !is_kept(pointer))
    {
        let value = in_live(object, live, pointer).filter(|value| value.is_string());
        if let Some((value, field)) = value.zip(object.pointer_mut(pointer)) {
            field.clone_from(value);
        }
    }
}

fn is_live_copy(live: &Value, object: &Value, default_namespace: &str) -> bool {
    let namespace = object.non_empty("/metadata/namespace").unwrap_or(default_namespace);
    identity(live) == identity(object) && ["", namespace].contains(&live.text("/metadata/namespace"))
}

fn find_matches(render: &Render, namespace: &str, live: &[(Value, bool)]) -> Vec<Match> {
    let mut matches = Vec::new();
    for (nondeterministic, Nondeterministic { kind, name, fields }) in render.nondeterministic.iter().enumerate() {
        let namesakes = render
            .objects
            .iter()
            .enumerate()
            .filter(|(_, object)| identity(object) == (kind, name));
        for (index, object) in namesakes {
            let holder = live.iter().find(|(live, _)| is_live_copy(live, object, namespace));
            for (pointer, frame) in fields {
                let field = Field::new(kind, pointer, object.text(pointer));
                // An object of the same name in another namespace has other values.
                if frame.generated.is_empty() || parts::stated(&field.text, &frame.generated).is_none() {
                    continue;
                }
                let own_holder = holder.filter(|_| is_kept(pointer));
                let live_text = own_holder.and_then(|(live, _)| live_text(object, live, pointer, &field));
                let live_parts = match &live_text {
                    Some(live_text) => parts::in_live(&field.text, &frame.generated, live_text),
                    None => vec![None; frame.generated.len()],
                };
                matches.push(Match {
                    object: index,
                    nondeterministic,
                    pointer: pointer.clone(),
                    field,
                    generated: frame.generated.clone(),
                    live_parts,
                    is_hook: holder.is_some_and(|(_, is_hook)| *is_hook),
                });
            }
        }
    }
    matches
}

fn live_text(object: &Value, live: &Value, pointer: &str, field: &Field) -> Option<String> {
    match pointer
        .strip_prefix("/stringData/")
        .filter(|_| object.text("/kind") == "Secret")
    {
        Some(key) => parts::decoded(live.at(&format!("/data/{key}")).as_str()?),
        None => field.read(in_live(object, live, pointer)?.as_str()?),
    }
}

fn replace_known(part: &str, known: &BTreeMap<String, String>) -> Option<String> {
    if let Some(live) = known.get(part) {
        return Some(live.clone());
    }
    let repeated = known
        .iter()
        .filter(|(generated, _)| generated.len() >= SHORTEST_REPEATED);
    let replaced = repeated.fold(part.to_owned(), |text, (generated, live)| text.replace(generated, live));
    Some(replaced).filter(|replaced| replaced != part)
}

fn rewrite(render: &mut Render, one: &Match, known: &BTreeMap<String, String>, renewed: &BTreeSet<String>) {
    let Some(stated) = parts::stated(&one.field.text, &one.generated) else {
        return;
    };
    let mut new_parts = Vec::new();
    let mut replaced = Vec::new();
    for (generated, live) in one.generated.iter().zip(&one.live_parts) {
        if renewed.contains(generated) {
            new_parts.push(generated.clone());
            replaced.extend(live.clone());
            continue;
        }
        let found = live
            .clone()
            .filter(|_| !one.is_hook)
            .or_else(|| replace_known(generated, known))
            .or_else(|| hashes::rehash(&one.field.text, generated, known));
        new_parts.push(found.unwrap_or_else(|| generated.clone()));
    }
    let text = parts::join(&stated, &new_parts);
    if let Some(frame) = render
        .nondeterministic
        .get_mut(one.nondeterministic)
        .and_then(|own| own.fields.get_mut(&one.pointer))
    {
        frame.generated = new_parts;
        frame.replaced = replaced;
    }
    if let Some(value) = render
        .objects
        .get_mut(one.object)
        .and_then(|object| object.pointer_mut(&one.pointer))
    {
        *value = one.field.write(text).into();
    }
}

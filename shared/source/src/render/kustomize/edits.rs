//! Applies an Application's `kustomize` settings, as Argo CD does with `kustomize edit`.

use std::collections::BTreeMap;

use coracle_core::{Json as _, spec::replica_count};
use coracle_protocol::{Fault, Kustomize};
use serde_json::{Map, Value, json};

use super::{
    images::Image,
    references::{append, edit, edit_list},
};
use crate::render::Variables;

/// `components` is the subset of `settings.components` to add. Returns the entries of `images` that were set.
pub(super) fn apply(
    kustomization: &mut Value,
    settings: &Kustomize,
    components: &[Value],
    variables: &Variables,
) -> Result<Vec<Value>, Fault> {
    for (field, value) in [
        ("namePrefix", &settings.name_prefix),
        ("nameSuffix", &settings.name_suffix),
        ("namespace", &settings.namespace),
    ] {
        if !value.is_empty() {
            edit(kustomization, field, |field| Ok(std::mem::replace(field, json!(value))))?;
        }
    }
    let mut overrides = Vec::new();
    if !settings.images.is_empty() {
        edit_list(kustomization, "images", |images| {
            for image in &settings.images {
                let entry = image_entry(images, &variables.expand(image))?;
                replace(&mut overrides, entry.clone());
                replace(images, entry);
            }
            images.sort_by_key(|image| image.get("name").map(Value::to_string));
            Ok(())
        })?;
    }
    for replica in &settings.replicas {
        let entry = json!({"name": replica.name, "count": replica_count(&replica.count)});
        edit_list(kustomization, "replicas", |replicas| {
            replace(replicas, entry);
            Ok(())
        })?;
    }
    add_labels(kustomization, settings, variables)?;
    let expand = |value: &String| {
        if settings.common_annotations_envsubst {
            variables.expand(value)
        } else {
            value.clone()
        }
    };
    let annotations = settings
        .common_annotations
        .iter()
        .map(|(key, value)| (key, expand(value)))
        .collect();
    edit(kustomization, "commonAnnotations", |map| {
        add(map, annotations, settings.force_common_annotations, "Annotations")
    })?;
    append(kustomization, "patches", settings.patches.clone())?;
    edit_list(kustomization, "components", |listed| {
        let new: Vec<_> = components.iter().filter(|one| !listed.contains(one)).cloned().collect();
        listed.extend(new);
        Ok(())
    })?;
    Ok(overrides)
}

fn replace(entries: &mut Vec<Value>, entry: Value) {
    entries.retain(|other| other.get("name") != entry.get("name"));
    entries.push(entry);
}

/// Reads `NAME=NEW:TAG@DIGEST`, which needs at least one of its last three parts. A `*` keeps the kustomization's
/// value for that part.
fn image_entry(images: &[Value], text: &str) -> Result<Value, Fault> {
    let (old, new) = text.split_once('=').map_or((None, text), |(old, new)| (Some(old), new));
    let Image { name: new, tag, digest } = Image::parse(new);
    let name = old.unwrap_or(new);
    if name.is_empty() || (old.is_none() && tag.is_empty() && digest.is_empty()) {
        return Err(Fault::permanent(format!(
            "`{text}` in `kustomize.images` is not `NAME=IMAGE`, `NAME:TAG` or `NAME@DIGEST`"
        )));
    }
    let before = images.iter().find(|image| image.text("/name") == name);
    let mut entry = Map::from_iter([("name".to_owned(), json!(name))]);
    for (field, value) in [
        ("newName", old.map_or("", |_| new)),
        ("newTag", tag),
        ("digest", digest),
    ] {
        let value = if value == "*" {
            before.and_then(|image| image.get(field)).cloned()
        } else {
            Some(json!(value))
        };
        entry.extend(value.filter(|value| value != "").map(|value| (field.to_owned(), value)));
    }
    Ok(entry.into())
}

fn add_labels(kustomization: &mut Value, settings: &Kustomize, variables: &Variables) -> Result<(), Fault> {
    let labels: BTreeMap<_, _> = settings
        .common_labels
        .iter()
        .map(|(key, value)| (key, variables.expand(value)))
        .collect();
    let force = settings.force_common_labels;
    let templates = settings.label_include_templates;
    if labels.is_empty() || !settings.label_without_selector {
        return edit(kustomization, "commonLabels", |map| add(map, labels, force, "Labels"));
    }
    edit_list(kustomization, "labels", |entries| {
        let is_set = |entry: &Value, flag: &str| entry.get(flag).is_some_and(|set| set == true);
        let is_alike =
            |entry: &Value| !is_set(entry, "includeSelectors") && is_set(entry, "includeTemplates") == templates;
        if !entries.iter().any(is_alike) {
            entries.push(json!({"includeTemplates": templates}));
        }
        let entry = entries.iter_mut().find(|entry| is_alike(entry));
        entry.map_or(Ok(()), |entry| {
            edit(entry, "pairs", |map| add(map, labels, force, "Labels"))
        })
    })
}

fn add(map: &mut Value, pairs: BTreeMap<&String, String>, force: bool, what: &str) -> Result<(), Fault> {
    let mut all = map.as_object().cloned().unwrap_or_default();
    for (key, value) in pairs {
        if all.insert(key.clone(), value.into()).is_some() && !force {
            return Err(Fault::permanent(format!(
                "the kustomization has `{key}` already; set `kustomize.forceCommon{what}`"
            )));
        }
        *map = all.clone().into();
    }
    Ok(())
}

//! A folder of plain manifests.

use coracle_protocol::{Directory, Fault, Jsonnet};
use globset::GlobSet;
use serde_json::Value;

use super::{
    Job,
    glob::{self, Star},
    jsonnet,
    objects::Objects,
    sops,
    tool::is_override,
};
use crate::{
    files::{Files, Found, Kind, path},
    yaml,
};

const SKIP_MARKER: &str = "+argocd:skip-file-rendering";
const HEAD_KEYS: [&str; 3] = ["apiVersion", "kind", "metadata"];
const BODY_KEYS: [&str; 4] = ["spec", "data", "stringData", "items"];

pub(crate) fn is_manifest_name(name: &str) -> bool {
    matches!(extension(name), "yaml" | "yml" | "json")
}

fn extension(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub(super) fn render(
    files: &mut Files<'_>,
    root: &str,
    settings: &Directory,
    job: &Job<'_, '_>,
    objects: &mut Objects,
) -> Result<(), Fault> {
    let include = pattern("include", &settings.include)?;
    let exclude = pattern("exclude", &settings.exclude)?;
    let excluded = |relative: &str| exclude.as_ref().is_some_and(|glob| glob.is_match(relative));
    let selected = |relative: &str| !excluded(relative) && include.as_ref().is_none_or(|glob| glob.is_match(relative));
    let mut ahead = vec![(String::new(), Kind::Folder)];
    while let Some((relative, kind)) = ahead.pop() {
        let entry = if relative.is_empty() {
            root.to_owned()
        } else {
            path::child(root, &relative)
        };
        let descends = settings.recurse || relative.is_empty();
        let readable = (is_manifest_name(&relative) || extension(&relative) == "jsonnet")
            && !is_override(path::split(&relative).1);
        match kind {
            Kind::Submodule if excluded(&format!("{relative}/")) => {}
            Kind::Folder | Kind::Submodule if descends => {
                ahead.extend(
                    files
                        .list(&entry)?
                        .iter()
                        .rev()
                        .map(|(name, kind)| (path::child(&relative, name), *kind)),
                );
            }
            Kind::File | Kind::Link if readable && selected(&relative) => {
                add_file(files, &entry, &settings.jsonnet, job, objects)?;
            }
            // Argo CD does not descend through a link either.
            Kind::Link if descends && matches!(files.find(&entry), Ok(Some(Found::Folder(_)))) => objects.skip(&entry),
            _ => {}
        }
    }
    Ok(())
}

fn pattern(field: &str, text: &str) -> Result<Option<GlobSet>, Fault> {
    let compiled = (!text.is_empty()).then(|| glob::compile(text, Star::CrossesFolders));
    compiled
        .transpose()
        .map_err(|fault| fault.context(format!("`directory.{field}`")))
}

/// Adds a file's objects. A file is skipped only if nothing in it looks like a manifest, so that a typo cannot get an
/// object pruned.
pub(super) fn add_file(
    files: &mut Files<'_>,
    name: &str,
    jsonnet: &Jsonnet,
    job: &Job<'_, '_>,
    objects: &mut Objects,
) -> Result<(), Fault> {
    let Found::File(real) = files.require(name)? else {
        objects.skip(name);
        return Ok(());
    };
    let mut bytes = files.read(&real)?;
    let is_skipped = yaml::decode(&bytes).is_ok_and(|text| text.contains(SKIP_MARKER));
    if extension(name) == "jsonnet" && !is_skipped {
        let output = jsonnet::evaluate(files, &real, jsonnet, job).map_err(|fault| fault.context(name))?;
        return objects.add_output(&format!("`{name}`"), output.as_bytes());
    }
    // SOPS leaves field names readable, so an encrypted values file among the manifests is skipped without needing its
    // key.
    let may_hold_manifest = |it: &yaml::Document| resembles_manifest(&it.value) || sops::is_opaque(&it.value);
    let may_be_manifest = || {
        yaml::decode(&bytes)
            .and_then(|text| objects.parse(&text))
            .is_ok_and(|all| all.iter().any(may_hold_manifest))
    };
    if !is_skipped && sops::format(name, &bytes).is_some() && may_be_manifest() {
        bytes = job.context.plain(name, bytes)?;
    }
    let text = yaml::decode(&bytes).map_err(|parse_error| parse_error.in_file(name))?;
    match (!is_skipped).then(|| objects.parse(&text)) {
        Some(Ok(documents)) if documents.is_empty() || documents.iter().any(|it| resembles_manifest(&it.value)) => {
            objects
                .add(documents)
                .map_err(|parse_error| parse_error.in_file(name))?;
        }
        Some(Err(parse_error)) if mentions_head_key(&text) => return Err(parse_error.in_file(name)),
        _ => objects.skip(name),
    }
    Ok(())
}

fn resembles_manifest(value: &Value) -> bool {
    match value {
        Value::Object(map) => {
            let count = |keys: &[&str]| keys.iter().filter(|key| map.contains_key(**key)).count();
            let head = count(&HEAD_KEYS);
            let body = count(&BODY_KEYS);
            head >= 2 || (head == 1 && (body > 0 || map.len() == 1))
        }
        Value::Array(items) => items
            .iter()
            .any(|item| item.get("apiVersion").is_some() && resembles_manifest(item)),
        Value::String(text) => mentions_head_key(text),
        _ => false,
    }
}

fn mentions_head_key(text: &str) -> bool {
    let is_key = |rest: &str| rest.trim_start_matches(['"', '\'', ' ']).starts_with(':');
    HEAD_KEYS.iter().any(|key| text.split(key).skip(1).any(is_key))
}

//! The values files that helm is given, lowest precedence first.

use std::collections::HashSet;

use coracle_protocol::{Fault, Helm};

use crate::{
    files::{Files, Found, missing, path},
    render::{
        Variables,
        glob::{self, Star},
        public_url,
    },
    to_yaml,
};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) struct ValuesFile {
    /// For errors.
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
}

pub(super) fn gather(
    files: &mut Files<'_>,
    chart: &str,
    settings: &Helm,
    variables: &Variables,
) -> Result<Vec<ValuesFile>, Fault> {
    let mut values = Vec::new();
    for name in names(files, chart, settings, variables).map_err(|fault| fault.context("`helm.valueFiles`"))? {
        let bytes = files.read(&name)?;
        values.push(ValuesFile { name, bytes });
    }
    match &settings.values_object {
        Some(object) if !object.is_null() => {
            values.push(ValuesFile { name: "`helm.valuesObject`".to_owned(), bytes: to_yaml(object)?.into() });
        }
        _ if settings.values.is_empty() => {}
        _ => values.push(ValuesFile { name: "`helm.values`".to_owned(), bytes: settings.values.clone().into() }),
    }
    Ok(values)
}

/// Each file is used once. One that is listed by name keeps its own place, even if a glob before it matches.
fn names(files: &mut Files<'_>, chart: &str, settings: &Helm, variables: &Variables) -> Result<Vec<String>, Fault> {
    let mut candidates = Vec::new();
    for written in &settings.value_files {
        let wanted = locate(chart, written, variables)?;
        let is_glob = written.contains(WILDCARDS);
        let found = match is_glob.then(|| matches(files, &wanted)).transpose()? {
            Some(found) => found,
            None => match files.find(&wanted)? {
                Some(Found::File(file)) => vec![file],
                Some(Found::Folder(_)) => return Err(Fault::lasting(format!("`{wanted}` is a folder"))),
                None => Vec::new(),
            },
        };
        if found.is_empty() && !settings.ignore_missing_value_files {
            return Err(missing(&wanted));
        }
        candidates.extend(found.into_iter().map(|file| (file, is_glob)));
    }
    let listed: HashSet<_> = candidates.iter().filter(|(_, is_glob)| !is_glob).map(|(file, _)| file).collect();
    let mut used = HashSet::new();
    let placed = candidates.iter().filter(|(file, is_glob)| !(*is_glob && listed.contains(file)) && used.insert(file));
    Ok(placed.map(|(file, _)| file.clone()).collect())
}

fn locate(chart: &str, written: &str, variables: &Variables) -> Result<String, Fault> {
    if Variables::starts_with_other(written) {
        return Err(Fault::lasting(format!("`{written}` refers to another source, which is not supported")));
    }
    let expanded = variables.expand(written);
    if expanded.contains("://") {
        return Err(Fault::lasting(format!("`{}` is a remote file, which is not supported", public_url(&expanded))));
    }
    // To Argo CD, a leading `/` is the repository's root.
    path::join(if expanded.starts_with('/') { "" } else { chart }, expanded.trim_start_matches('/'))
}

fn matches(files: &mut Files<'_>, pattern: &str) -> Result<Vec<String>, Fault> {
    let fixed = path::split(pattern.split(WILDCARDS).next().unwrap_or_default()).0;
    let glob =
        glob::compile(pattern.get(fixed.len()..).unwrap_or_default().trim_start_matches('/'), Star::StaysInFolder)?;
    let Some(Found::Folder(folder)) = files.find(fixed)? else { return Ok(Vec::new()) };
    Ok(files.walk(&folder)?.into_iter().filter(|file| glob.is_match(&file.relative)).map(|file| file.real).collect())
}

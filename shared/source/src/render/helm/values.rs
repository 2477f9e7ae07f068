//! The values files that are passed to helm with the chart, lowest precedence first.

use std::collections::HashSet;

use coracle_protocol::{Fault, Helm};

use crate::{
    files::{Files, Found, missing, path},
    net::public_url,
    render::{
        Job, Variables,
        glob::{self, Star},
    },
    to_yaml,
};

const WILDCARDS: [char; 3] = ['*', '?', '['];

pub(super) struct ValuesFile {
    /// The file's name in errors.
    pub(super) name: String,
    /// For a `fileParameter`, the key that is set to the file's content.
    pub(super) key: Option<String>,
    pub(super) bytes: Vec<u8>,
    by_glob: bool,
}

impl ValuesFile {
    fn new(name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            name: name.into(),
            key: None,
            bytes: bytes.into(),
            by_glob: false,
        }
    }
}

pub(super) fn gather(
    files: &mut Files<'_>,
    chart: &str,
    settings: &Helm,
    job: &Job<'_, '_>,
) -> Result<Vec<ValuesFile>, Fault> {
    let mut values = listed(files, chart, settings, job).map_err(|fault| fault.context("`helm.valueFiles`"))?;
    match &settings.values_object {
        Some(object) if !object.is_null() => values.push(ValuesFile::new("`helm.valuesObject`", to_yaml(object)?)),
        _ if settings.values.is_empty() => {}
        _ => values.push(ValuesFile::new("`helm.values`", settings.values.clone())),
    }
    for parameter in &settings.file_parameters {
        let found =
            read(files, chart, &parameter.path, false, job).map_err(|fault| fault.context("`helm.fileParameters`"))?;
        for file in found {
            // A comma would start another assignment, whose path helm would read unchecked.
            if parameter.name.contains([',', '=']) {
                return Err(Fault::permanent(
                    "a name in `helm.fileParameters` may hold neither `,` nor `=`",
                ));
            }
            values.push(ValuesFile {
                key: Some(parameter.name.clone()),
                ..file
            });
        }
    }
    Ok(values)
}

/// Helm 4.2 drops a last line that has no newline, if its length is a multiple of 4,096 bytes.
pub(super) fn with_final_newline(mut bytes: Vec<u8>) -> Vec<u8> {
    let last_line = bytes.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    // A file in UTF-16 is not valid UTF-8, and one more byte would damage it.
    if !last_line.is_empty() && str::from_utf8(&bytes).is_ok() {
        bytes.push(b'\n');
    }
    bytes
}

/// Reads `valueFiles`, using each file once. A file listed by name keeps its position, even if an earlier glob matches
/// it.
fn listed(files: &mut Files<'_>, chart: &str, settings: &Helm, job: &Job<'_, '_>) -> Result<Vec<ValuesFile>, Fault> {
    let mut candidates = Vec::new();
    for written in &settings.value_files {
        candidates.extend(read(files, chart, written, settings.ignore_missing_value_files, job)?);
    }
    let named: HashSet<_> = candidates
        .iter()
        .filter(|one| !one.by_glob)
        .map(|one| one.name.clone())
        .collect();
    let mut used = HashSet::new();
    candidates.retain(|one| !(one.by_glob && named.contains(&one.name)) && used.insert(one.name.clone()));
    Ok(candidates)
}

fn read(
    files: &mut Files<'_>,
    chart: &str,
    written: &str,
    optional: bool,
    job: &Job<'_, '_>,
) -> Result<Vec<ValuesFile>, Fault> {
    // Strip the prefix that tells the helm-secrets plugin to decrypt, and with which key. Coracle detects both from the
    // file.
    let after_key = written
        .split_once('?')
        .filter(|_| written.starts_with("secrets+"))
        .map(|(_, file)| file);
    let written = after_key.or(written.strip_prefix("secrets://")).unwrap_or(written);
    if let Some((alias, rest)) = Variables::split_source(written) {
        let lent = job
            .lent
            .get(alias)
            .ok_or_else(|| Fault::permanent(format!("`{written}`: no source has the `ref` `{alias}`")))?;
        let found = read_local(
            &mut lent.borrow_mut(),
            &path::join("", job.variables.expand(rest).trim_start_matches('/'))?,
            optional,
            job,
        );
        let found = found.map_err(|fault| fault.context(format!("`${alias}`")))?.into_iter();
        return Ok(found
            .map(|one| ValuesFile {
                name: format!("${alias}/{}", one.name),
                ..one
            })
            .collect());
    }
    let expanded = job.variables.expand(written);
    if expanded.contains("://") {
        let bytes = job
            .context
            .plain(&public_url(&expanded), job.context.download(&expanded)?.into())?;
        // Add a digest to the name, since two URLs may differ only in the parts that are hidden.
        let name = format!("{} ({:.15})", public_url(&expanded), crate::net::sha256(&bytes));
        return Ok(vec![ValuesFile::new(name, bytes)]);
    }
    // In Argo CD, a leading `/` means the repository's root.
    let wanted = path::join(
        if expanded.starts_with('/') { "" } else { chart },
        expanded.trim_start_matches('/'),
    )?;
    read_local(files, &wanted, optional, job)
}

fn read_local(
    files: &mut Files<'_>,
    wanted: &str,
    optional: bool,
    job: &Job<'_, '_>,
) -> Result<Vec<ValuesFile>, Fault> {
    let (found, by_glob) = match files.find(wanted)? {
        Some(Found::File(file)) => (vec![file], false),
        Some(Found::Folder(_)) => return Err(Fault::permanent(format!("`{wanted}` is a folder"))),
        None if wanted.contains(WILDCARDS) => (matches(files, wanted)?, true),
        None => (Vec::new(), false),
    };
    if found.is_empty() && !optional {
        return Err(missing(wanted));
    }
    let read = |name: String| {
        let bytes = job.context.plain(&name, files.read(&name)?)?;
        Ok(ValuesFile {
            by_glob,
            ..ValuesFile::new(name, bytes)
        })
    };
    found.into_iter().map(read).collect()
}

fn matches(files: &mut Files<'_>, pattern: &str) -> Result<Vec<String>, Fault> {
    let fixed = path::split(pattern.split(WILDCARDS).next().unwrap_or_default()).0;
    let glob = glob::compile(
        pattern.get(fixed.len()..).unwrap_or_default().trim_start_matches('/'),
        Star::StaysInFolder,
    )?;
    let Some(Found::Folder(folder)) = files.find(fixed)? else {
        return Ok(Vec::new());
    };
    Ok(files
        .walk(&folder)?
        .into_iter()
        .filter(|file| glob.is_match(&file.relative))
        .map(|file| file.real)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_line_gets_its_newline_unless_the_file_is_in_utf_16() {
        assert_eq!(with_final_newline(b"a: 1\nb: 2".to_vec()), b"a: 1\nb: 2\n");
        for unchanged in [&b""[..], b"a: 1\n", b"\xff\xfea\0:\0"] {
            assert_eq!(with_final_newline(unchanged.to_vec()), unchanged);
        }
    }
}

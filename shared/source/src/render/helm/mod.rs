//! A chart in the repository, through `helm template`.

mod chart;
mod schema;
#[cfg(test)]
mod tests;
mod values;

use coracle_protocol::{Fault, Helm, HelmParameter};

use self::values::ValuesFile;
use super::{
    Job,
    program::{Exit, Program},
    redact::Redactor,
    scratch::{Inputs, Scratch},
};
use crate::{
    files::{Files, path},
    read_documents,
};

const MISSING_DEPENDENCIES: &str = "missing in charts/ directory: ";

pub(super) fn template(files: &mut Files<'_>, folder: &str, settings: &Helm, job: &Job) -> Result<Vec<u8>, Fault> {
    files.require(&path::child(folder, "Chart.yaml"))?;
    let mut inputs = Inputs::default();
    let chart = files.walk(folder)?;
    for file in &chart {
        let bytes = inputs.add(files, &file.real)?;
        // A link's name decides what helm takes its target for.
        if file.real != path::child(folder, &file.relative) && !settings.skip_schema_validation {
            chart::visit([(file.relative.as_str(), bytes)], &mut schema::check)?;
        }
    }
    if !settings.skip_schema_validation {
        chart::visit(inputs.iter(), &mut schema::check)?;
    }
    let values = values::gather(files, folder, settings, &job.variables)?;

    let mut scratch = Scratch::new(&inputs, files)?;
    let mut arguments = flags(settings, job);
    for (index, file) in values.iter().enumerate() {
        // Copied, since helm would split a path at its commas.
        arguments.push(format!("--values={}", scratch.write(&format!("values-{index}.yaml"), &file.bytes)?));
    }
    arguments.extend(["--".to_owned(), or(&settings.release_name, &job.release).to_owned(), format!("./{folder}")]);
    match scratch.if_whole(Program::find("helm")?.run(&arguments, &scratch, files.caller()))? {
        Exit::Success(output) => Ok(output),
        Exit::Failure { unredacted } => {
            let redactor = learn(&inputs, &values, settings, job)?;
            Err(explain(&unredacted, &redactor, &scratch))
        }
    }
}

fn or<'a>(setting: &'a str, default: &'a str) -> &'a str {
    if setting.is_empty() { default } else { setting }
}

fn kube_version<'a>(settings: &'a Helm, job: &'a Job) -> &'a str {
    or(&settings.kube_version, job.cluster.as_ref().map_or("", |cluster| &cluster.kube_version))
}

/// Every value is joined to its flag, so that none can be read as one.
fn flags(settings: &Helm, job: &Job) -> Vec<String> {
    let api_versions = match &job.cluster {
        Some(cluster) if settings.api_versions.is_empty() => &cluster.api_versions,
        _ => &settings.api_versions,
    };
    let valued =
        [("namespace", or(&settings.namespace, &job.namespace)), ("kube-version", kube_version(settings, job))];
    let valued = valued.into_iter().chain(api_versions.iter().map(|api| ("api-versions", api.as_str())));
    let switches = [
        ("--include-crds", !settings.skip_crds),
        ("--skip-tests", settings.skip_tests),
        ("--skip-schema-validation", settings.skip_schema_validation),
    ];
    let mut flags = vec!["template".to_owned()];
    flags.extend(valued.filter(|(_, value)| !value.is_empty()).map(|(flag, value)| format!("--{flag}={value}")));
    flags.extend(switches.iter().filter(|(_, on)| *on).map(|(flag, _)| (*flag).to_owned()));
    // Helm applies every `--set-string` after every `--set`, so order alone would not let the last of a name win.
    let mut parameters = settings.parameters.iter();
    while let Some(parameter) = parameters.next() {
        if !parameters.clone().any(|later| later.name == parameter.name) {
            flags.push(parameter_flag(parameter, job));
        }
    }
    flags
}

fn parameter_flag(HelmParameter { name, value, force_string }: &HelmParameter, job: &Job) -> String {
    let value = job.variables.expand(value);
    let is_list = value.starts_with('{') && value.ends_with('}');
    let value = if is_list { value } else { value.replace("\\,", ",").replace(',', "\\,") };
    format!("--{}={name}={value}", if *force_string { "set-string" } else { "set" })
}

/// Learns what helm's message may show. A values file that does not parse is the better error, with its own name.
fn learn(inputs: &Inputs, values: &[ValuesFile], settings: &Helm, job: &Job) -> Result<Redactor, Fault> {
    let mut redactor = Redactor::for_paths(inputs);
    for file in values {
        read_documents(&file.name, &file.bytes)?;
        redactor.allow_keys(&file.bytes);
    }
    for text in [or(&settings.release_name, &job.release), kube_version(settings, job)] {
        redactor.allow(text);
    }
    settings.parameters.iter().for_each(|parameter| redactor.allow(&parameter.name));
    chart::visit(inputs.iter(), &mut |name, bytes| {
        redactor.allow(name);
        match path::split(name).1 {
            "Chart.yaml" | "requirements.yaml" => redactor.allow(&String::from_utf8_lossy(bytes)),
            "values.yaml" | "values.schema.json" => redactor.allow_keys(bytes),
            _ if name.contains("templates/") => redactor.allow_template(bytes),
            _ => {}
        }
        Ok(())
    })?;
    Ok(redactor)
}

fn explain(unredacted: &str, redactor: &Redactor, scratch: &Scratch) -> Fault {
    // Helm checks this before it runs any template, so the start of its message cannot be a template's.
    let first_line = unredacted.lines().find(|line| line.starts_with("Error: ")).unwrap_or_default();
    match first_line.split_once(MISSING_DEPENDENCIES) {
        Some((start, names)) if start.to_lowercase().starts_with("error: an error occurred while checking") => {
            Fault::lasting(format!(
                "fetching a chart's dependencies is not supported, and `charts/` lacks {names}; \
                 run `helm dependency build` and commit the result"
            ))
        }
        _ => redactor.fault("helm template", unredacted, scratch),
    }
}

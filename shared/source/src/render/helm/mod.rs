//! Renders a chart with `helm template`.

pub(super) mod chart;
mod dependencies;
mod lookup;
mod schema;
mod startup;
mod subcharts;
#[cfg(test)]
mod tests;
mod values;

use coracle_protocol::{Fault, Helm, HelmParameter, HelmVersion};

pub use self::lookup::answer_digest;
use self::{
    chart::{Chart, Variation},
    lookup::Lookups,
    values::ValuesFile,
};
use super::{
    Context, Job, Output,
    program::{Exit, Program},
    redact::Redactor,
    scratch::{Inputs, Scratch},
};
use crate::{
    files::{Files, path},
    read_documents,
};

pub(super) fn template(
    files: &mut Files<'_>,
    folder: &str,
    settings: &Helm,
    job: &Job<'_, '_>,
) -> Result<Output, Fault> {
    let context = job.context;
    let release = or(&settings.release_name, job.release);
    let mut chart = Chart::read(files, folder, context)?;
    dependencies::complete(&mut chart, files, folder, settings.pass_credentials, context)?;
    let values = values::gather(files, folder, settings, job)?;
    let mut inputs = Inputs::default();
    let own = chart.place(folder, !settings.skip_schema_validation, &mut inputs, context)?;
    let given = values
        .iter()
        .map(|file| file.bytes.as_slice())
        .chain(settings.parameters.iter().map(|one| one.value.as_bytes()));
    let variation = given.map(Variation::of).fold(own, Variation::max);

    let mut scratch = Scratch::new(&inputs, context.caller())?;
    let (version, apis) = context.capabilities(&settings.kube_version, &settings.api_versions);
    let mut arguments = flags(settings, &version, &apis, job);
    // Copy each file to a plain name, since helm would split a path at its commas.
    for (index, file) in values.iter().enumerate() {
        let (flag, bytes) = match &file.key {
            Some(key) => (format!("--set-file={key}"), file.bytes.clone()),
            None => ("--values".to_owned(), values::with_final_newline(file.bytes.clone())),
        };
        let copy = scratch.write(&format!("values-{index}.yaml"), &bytes)?;
        arguments.push(format!("{flag}={copy}"));
    }
    let lookups = Lookups::serve(&version, context)?;
    arguments.extend(lookups.iter().flat_map(Lookups::flags));
    arguments.extend(["--".to_owned(), release.to_owned(), format!("./{folder}")]);
    let helm = program(HelmVersion::from_name(&settings.version), context)?
        .cpu_bound()
        .arguments(arguments)
        .variables(startup::variables(scratch.bytes()));
    let once = || helm.run(&scratch, context.caller());
    let run = || match lookups
        .as_ref()
        .map_or_else(once, |lookups| lookups.during(once, context))?
    {
        Exit::Success(output) => Ok(output),
        Exit::Failure { unredacted } => {
            let mut redactor = learn(&inputs, &values, settings)?;
            redactor.allow(&format!("{release} {version}"));
            Err(redactor.fault("helm template", &unredacted, &scratch))
        }
    };
    Output::of(run, variation, context)
}

/// Finds the Helm that the source has `chosen`, or else the default one. Both versions take the same flags.
pub(super) fn program(chosen: Option<HelmVersion>, context: &Context<'_>) -> Result<Program, Fault> {
    match chosen.unwrap_or(context.settings.helm_version) {
        HelmVersion::V3 => {
            // The earlier objects are kept while the digest of the inputs is unchanged, so the version is an input.
            // Helm 4 adds nothing, because stored digests were made with it.
            context.budget.note("Helm 3", &[])?;
            Program::find("helm3")
        }
        HelmVersion::V4 => Program::find("helm"),
    }
}

fn or<'a>(setting: &'a str, default: &'a str) -> &'a str {
    if setting.is_empty() { default } else { setting }
}

/// Each value is joined to its flag with `=`, so that no value can be read as a flag.
fn flags(settings: &Helm, kube_version: &str, api_versions: &[String], job: &Job<'_, '_>) -> Vec<String> {
    let valued = [
        ("namespace", or(&settings.namespace, job.namespace)),
        ("kube-version", kube_version),
    ];
    let api_versions = startup::api_version_lists(api_versions);
    let valued = valued
        .into_iter()
        .chain(api_versions.iter().map(|list| ("api-versions", list.as_str())));
    let switches = [
        ("--include-crds", !settings.skip_crds),
        ("--skip-tests", settings.skip_tests),
        ("--skip-schema-validation", settings.skip_schema_validation),
    ];
    let mut flags = vec!["template".to_owned()];
    flags.extend(
        valued
            .filter(|(_, value)| !value.is_empty())
            .map(|(flag, value)| format!("--{flag}={value}")),
    );
    flags.extend(
        switches
            .iter()
            .filter(|(_, on)| *on)
            .map(|(flag, _)| (*flag).to_owned()),
    );
    // Pass only the last parameter of each name. Order is not enough, since Helm applies every `--set-string` after
    // every `--set`.
    let mut parameters = settings.parameters.iter();
    while let Some(parameter) = parameters.next() {
        if !parameters.clone().any(|later| later.name == parameter.name) {
            flags.push(parameter_flag(parameter, job));
        }
    }
    flags
}

fn parameter_flag(
    HelmParameter {
        name,
        value,
        force_string,
    }: &HelmParameter,
    job: &Job<'_, '_>,
) -> String {
    let value = job.variables.expand(value);
    let is_list = value.starts_with('{') && value.ends_with('}');
    let value = if is_list {
        value
    } else {
        value.replace("\\,", ",").replace(',', "\\,")
    };
    format!("--{}={name}={value}", if *force_string { "set-string" } else { "set" })
}

/// Builds the redactor for helm's error. If a values file does not parse, returns that error instead, because it names
/// the file.
fn learn(inputs: &Inputs, values: &[ValuesFile], settings: &Helm) -> Result<Redactor, Fault> {
    let mut redactor = Redactor::for_paths(inputs);
    for file in values.iter().filter(|file| file.key.is_none()) {
        read_documents(&file.name, &file.bytes)?;
        redactor.allow_keys(&file.bytes);
    }
    settings
        .parameters
        .iter()
        .for_each(|parameter| redactor.allow(&parameter.name));
    learn_charts(inputs.iter(), &mut redactor).map(|()| redactor)
}

pub(super) fn learn_charts<'a>(
    files: impl Iterator<Item = (&'a str, &'a [u8])>,
    redactor: &mut Redactor,
) -> Result<(), Fault> {
    chart::visit(files, &mut |name, bytes| {
        redactor.allow(name);
        match path::split(name).1 {
            "Chart.yaml" | "requirements.yaml" => redactor.allow(&String::from_utf8_lossy(bytes)),
            "values.yaml" | "values.schema.json" => redactor.allow_keys(bytes),
            _ if name.contains("templates/") => redactor.allow_template(bytes),
            _ => {}
        }
        Ok(())
    })
}

//! Renders a kustomization with `kustomize build`.
//!
//! Kustomize would fetch any URL and read any folder, so Coracle first collects everything that it would load.

mod charts;
mod edits;
mod images;
mod ksops;
mod references;
mod remote;
#[cfg(test)]
mod tests;
mod walk;

use coracle_protocol::{BuildOptions, Fault, Kustomize};
use serde_json::{Value, json};

use self::walk::Walk;
use super::{
    Job, Output, helm,
    objects::Objects,
    program::{Exit, Program},
    redact::Redactor,
    scratch::Scratch,
};
use crate::{
    files::{Files, path},
    read_documents,
};

pub(crate) const KUSTOMIZATION_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) fn render<'a>(
    files: &mut Files<'a>,
    folder: &str,
    settings: &Kustomize,
    job: &Job<'a, '_>,
    objects: &mut Objects,
) -> Result<(), Fault> {
    let (output, overrides) = build(files, folder, settings, job)?;
    let start = objects.count();
    objects.add_runs("kustomize", &output)?;
    for warning in images::warnings(&overrides, objects.since(start)) {
        job.context.warn(&warning);
    }
    Ok(())
}

/// Returns kustomize's output, and the entries of `images` that the app's overrides became.
fn build<'a>(
    files: &mut Files<'a>,
    folder: &str,
    settings: &Kustomize,
    job: &Job<'a, '_>,
) -> Result<(Output, Vec<Value>), Fault> {
    let context = job.context;
    let mut components = Vec::new();
    for component in &settings.components {
        let optional = settings.ignore_missing_components && !remote::is_remote(component);
        if !optional || files.find(&path::join(folder, component)?)?.is_some() {
            components.push(json!(component));
        }
    }
    let mut walk = Walk::new(context, files);
    let edited = *settings != Kustomize::default();
    let mut overrides = Vec::new();
    walk.from(folder, &mut |kustomization| {
        if edited {
            overrides = edits::apply(kustomization, settings, &components, &job.variables)?;
        }
        Ok(())
    })?;
    let Walk {
        inputs,
        manifests,
        has_charts,
        variation,
        ..
    } = walk;
    // Check the schemas again, since a decrypted file may have replaced one that was checked.
    helm::chart::check_schemas(inputs.iter().filter(|_| has_charts))?;

    let mut arguments = flags(&context.settings.kustomize, settings, has_charts, job)?;
    arguments.push(format!("./{folder}"));
    let scratch = Scratch::new(&inputs, context.caller())?;
    let kustomize = Program::find("kustomize")?.cpu_bound().arguments(arguments);
    let run = || match kustomize.run(&scratch, context.caller())? {
        Exit::Success(output) => Ok(output),
        Exit::Failure { unredacted } => {
            let mut redactor = Redactor::for_paths(&inputs);
            for (name, bytes) in inputs.iter().filter(|(name, _)| manifests.contains(*name)) {
                // Prefer Coracle's own parse error, because kustomize counts lines from the start of each document.
                read_documents(name, bytes)?;
                redactor.allow_names(bytes);
            }
            helm::learn_charts(inputs.iter().filter(|_| has_charts), &mut redactor)?;
            Err(redactor.fault("kustomize build", &unredacted, &scratch))
        }
    };
    Ok((Output::of(run, variation, context)?, overrides))
}

fn flags(
    options: &BuildOptions,
    settings: &Kustomize,
    has_charts: bool,
    job: &Job<'_, '_>,
) -> Result<Vec<String>, Fault> {
    let mut flags = vec!["build".to_owned()];
    flags.extend(
        options
            .unrestricted
            .then(|| "--load-restrictor=LoadRestrictionsNone".to_owned()),
    );
    flags.extend(options.reorder.iter().map(|order| format!("--reorder={order}")));
    if has_charts {
        let version = if settings.kube_version.is_empty() {
            &options.helm_kube_version
        } else {
            &settings.kube_version
        };
        let apis = if settings.api_versions.is_empty() {
            &options.helm_api_versions
        } else {
            &settings.api_versions
        };
        job.context
            .budget
            .note("build options", json!([version, apis]).to_string().as_bytes())?;
        let (version, apis) = job.context.capabilities(version, apis);
        flags.extend([
            "--enable-helm".to_owned(),
            format!("--helm-command={}", helm::program(None, job.context)?.path().display()),
        ]);
        flags.extend((!version.is_empty()).then(|| format!("--helm-kube-version={version}")));
        flags.extend(apis.iter().map(|api| format!("--helm-api-versions={api}")));
    }
    Ok(flags)
}

//! Turns sources into objects by choosing and running the tool for each source.

mod context;
mod directory;
mod glob;
mod helm;
mod jsonnet;
mod kustomize;
mod objects;
mod plugin;
mod program;
mod redact;
mod run_queue;
pub(crate) mod scratch;
mod sops;
mod sops_grants;
#[cfg(test)]
mod tests;
mod tool;
mod variables;
pub(crate) mod versions;

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use coracle_protocol::{Fault, Reads, Render, Tool};
use futures_util::FutureExt as _;

pub(crate) use self::{
    context::Context, directory::is_manifest_name, kustomize::KUSTOMIZATION_NAMES, variables::Variables,
};
pub use self::{
    helm::answer_digest,
    plugin::{PluginFunction, PluginInvocation, PluginRunner},
};
use self::{helm::chart::Variation, objects::Objects, tool::Renderer};
use crate::{
    RenderMemory, RenderRequest,
    blocking::Caller,
    fetcher::{Contents, Fetcher},
    files::{Files, Found, path},
};

/// The sources that have a `ref`, keyed by that name.
pub(crate) type RefSources<'a> = BTreeMap<&'a str, RefCell<Files<'a>>>;

/// Call this first in `main`. If this process was started to evaluate Jsonnet or to run a plugin, it never returns.
pub fn run_if_child() {
    plugin::run_if_sandboxed();
    jsonnet::run_if_child();
}

/// One source's part of a render.
pub(crate) struct Job<'a, 'b> {
    pub(crate) context: &'a Context<'a>,
    pub(crate) lent: &'b RefSources<'a>,
    pub(crate) path: &'a str,
    pub(crate) tool: &'a Tool,
    /// Whether the source is a chart from a chart repository, to which no other tool applies.
    pub(crate) is_chart: bool,
    /// The app's name with its namespace, as Argo CD joins them.
    pub(crate) instance: &'a str,
    /// The Helm release name, unless the Helm settings override it.
    pub(crate) release: &'a str,
    pub(crate) namespace: &'a str,
    pub(crate) variables: Variables,
}

struct Output {
    first: Vec<u8>,
    /// The output of a second run, made only if the input may be nondeterministic.
    second: Option<Vec<u8>>,
}

impl Output {
    fn of(
        run: impl Fn() -> Result<Vec<u8>, Fault>,
        variation: Variation,
        context: &Context<'_>,
    ) -> Result<Self, Fault> {
        let first = run()?;
        if variation == Variation::WithTime {
            context
                .caller()
                .wait(async { tokio::time::sleep(Duration::from_secs(1)).map(Ok).await })?;
        }
        Ok(Self {
            first,
            second: (variation != Variation::None).then(run).transpose()?,
        })
    }
}

pub(crate) fn sources(
    request: &RenderRequest,
    contents: &[Contents],
    fetcher: &Fetcher,
    caller: &Caller,
) -> Result<Render, Fault> {
    let RenderRequest {
        sources,
        app,
        namespace,
        ..
    } = request;
    let mut context = Context::offline(&request.settings, &*request.credentials, caller);
    context.fetcher = Some(fetcher);
    context.cluster = Some(&request.cluster);
    context.live.clone_from(&request.live);
    let mut lent = RefSources::new();
    let instance = app.instance();
    for ((source, _), contents) in sources
        .iter()
        .zip(contents)
        .filter(|((source, _), _)| !source.alias.is_empty())
    {
        lent.insert(&source.alias, fetcher.open(contents, &context.budget)?.into());
    }
    let mut objects = Objects::new(&request.memory, caller);
    let mut paths = Vec::new();
    let mut commit = false;
    for ((source, revision), contents) in sources.iter().zip(contents) {
        let is_chart = !source.chart.is_empty();
        let job = Job {
            context: &context,
            lent: &lent,
            path: if is_chart { "" } else { &source.path },
            tool: &source.tool,
            is_chart,
            instance: &instance,
            release: app.short(),
            namespace,
            variables: Variables::of(request, source, revision),
        };
        let name = [source.chart.as_str(), job.path, "."]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or_default();
        let failed = |fault: Fault| fault.context(format!("could not render `{name}` at {}", revision.short()));
        let mut files = fetcher.open(contents, &context.budget).map_err(failed)?;
        if source.renders(sources.len()) {
            add_folder(&mut files, &job, &mut objects).map_err(failed)?;
        }
        commit |= job.variables.used_commit.get();
        paths.push(files.into_paths());
    }
    for ((source, _), paths) in sources.iter().zip(&mut paths) {
        paths.extend(
            lent.remove(source.alias.as_str())
                .into_iter()
                .flat_map(|files| files.into_inner().into_paths()),
        );
    }
    let urls: Vec<_> = sources.iter().map(|(source, _)| &source.repo_url).collect();
    let mut paths = paths.into_iter();
    let reads = Reads {
        paths: paths.next().unwrap_or_default(),
        further_paths: paths.collect(),
        commit,
        ..context.reads(&urls)?
    };
    let mask_values = context.decrypted.get() || objects.shows_any(&context.secrets_read.borrow());
    Ok(objects.into_render(reads, mask_values, context.take_warnings()))
}

/// Renders a local folder, or a single file of manifests with any name.
pub(crate) fn local<'a>(mut files: Files<'a>, job: &Job<'a, '_>, is_file: bool) -> Result<Render, Fault> {
    let mut objects = Objects::new(&RenderMemory::default(), job.context.caller());
    if is_file {
        directory::add_file(
            &mut files,
            job.path,
            &coracle_protocol::Jsonnet::default(),
            job,
            &mut objects,
        )?;
    } else {
        add_folder(&mut files, job, &mut objects)?;
    }
    let reads = Reads {
        paths: files.into_paths(),
        commit: job.variables.used_commit.get(),
        ..job.context.reads(&[])?
    };
    Ok(objects.into_render(reads, job.context.decrypted.get(), job.context.take_warnings()))
}

fn add_folder<'a>(files: &mut Files<'a>, job: &Job<'a, '_>, objects: &mut Objects) -> Result<(), Fault> {
    let Found::Folder(folder) = files.require(&path::join("", job.path)?)? else {
        return Err(Fault::permanent(format!(
            "`{}` is a file, but a source's path must be a folder",
            job.path
        )));
    };
    match tool::detect(files, &folder, job)? {
        Renderer::Directory(settings) => directory::render(files, &folder, &settings, job, objects),
        Renderer::Helm(settings) => objects.add_runs("helm", &helm::template(files, &folder, &settings, job)?),
        Renderer::Kustomize(settings) => kustomize::render(files, &folder, &settings, job, objects),
        Renderer::Plugin(run) => run.generate(files, objects),
    }
}

/// Go matches struct fields case-insensitively, with Unicode case folding.
fn case_folded(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

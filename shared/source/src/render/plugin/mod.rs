//! A `ConfigManagementPlugin`: an administrator's commands, run on a copy of the whole repository.

mod function;
mod runner;
mod sandbox;

use coracle_core::DigestInput;
use coracle_protocol::{Fault, Plugin, PluginCall, PluginDiscovery, PluginParameter};
use serde_json::json;

use self::runner::Commands;
pub(super) use self::sandbox::run_if_sandboxed;
pub use self::{
    function::{PluginFunction, PluginInvocation},
    runner::PluginRunner,
};
use super::{
    Context, Job,
    glob::{self, Star},
    objects::Objects,
    program::Ended,
    redact::Redactor,
    scratch::Inputs,
};
use crate::files::{Files, Kind};

const STDERR_SHOWN_BYTES: usize = 800;

pub(super) struct Run<'a> {
    context: &'a Context<'a>,
    plugin: &'a Plugin,
    folder: String,
    variables: Vec<(String, String)>,
    /// The repository's files, once they have been read.
    inputs: Option<Inputs>,
}

fn variables(call: &PluginCall, job: &Job<'_, '_>) -> Vec<(String, String)> {
    let (version, apis) = job.context.capabilities("", &[]);
    let mut all: Vec<_> = job.variables.all().collect();
    let version = version.trim_start_matches('v').to_owned();
    all.extend([
        ("KUBE_VERSION".to_owned(), version),
        ("KUBE_API_VERSIONS".to_owned(), apis.join(",")),
    ]);
    all.extend(
        call.env
            .iter()
            .map(|one| (format!("ARGOCD_ENV_{}", one.name), job.variables.expand(&one.value))),
    );
    all.push((
        "ARGOCD_APP_PARAMETERS".to_owned(),
        json!(Some(&call.parameters).filter(|all| !all.is_empty())).to_string(),
    ));
    let mut add = |name: &str, value: &str| {
        let name = name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        all.push((format!("PARAM_{name}"), value.to_owned()));
    };
    for PluginParameter {
        name,
        string,
        array,
        map,
    } in &call.parameters
    {
        if let Some(value) = string {
            add(name, value);
        }
        for (at, value) in array.iter().flatten().enumerate() {
            add(&format!("{name}_{at}"), value);
        }
        for (key, value) in map.iter().flatten() {
            add(&format!("{name}_{key}"), value);
        }
    }
    all
}

/// Whether a plugin's file patterns match the folder. As in Argo CD, only the first rule that is set counts. Returns
/// `None` if the plugin's `find` command must decide.
fn claims_by_name(discover: &PluginDiscovery, files: &mut Files<'_>, folder: &str) -> Result<Option<bool>, Fault> {
    let Some(pattern) = [&discover.file_name, &discover.find.glob]
        .into_iter()
        .find(|pattern| !pattern.is_empty())
    else {
        return Ok(discover.find.command.is_empty().then_some(false));
    };
    let pattern = pattern.trim_start_matches("./");
    let glob = glob::compile(pattern, Star::StaysInFolder)?;
    let relative = |(entry, _): (String, Kind)| {
        entry
            .get(folder.len()..)
            .unwrap_or_default()
            .trim_start_matches('/')
            .to_owned()
    };
    let names: Vec<_> = if pattern.contains('/') {
        files.entries(folder)?.into_iter().map(relative).collect()
    } else {
        files.list(folder)?.into_iter().map(|(name, _)| name).collect()
    };
    Ok(Some(names.iter().any(|name| glob.is_match(name))))
}

impl<'a> Run<'a> {
    /// Returns the plugin that `call` names, or else the first plugin whose `discover` rules match the folder.
    pub(super) fn find(
        files: &mut Files<'_>,
        folder: &str,
        call: &PluginCall,
        job: &Job<'a, '_>,
    ) -> Result<Option<Self>, Fault> {
        let context = job.context;
        let name = &call.name;
        let run = |plugin| Self {
            context,
            plugin,
            folder: folder.to_owned(),
            variables: variables(call, job),
            inputs: None,
        };
        if !name.is_empty() {
            let plugin = context.settings.plugins.iter().find(|plugin| plugin.name == *name);
            let absent = || Fault::permanent(format!("there is no plugin `{name}`: apply its ConfigManagementPlugin"));
            return plugin.map(run).map(Some).ok_or_else(absent);
        }
        let mut inputs = None;
        for plugin in &context.settings.plugins {
            let named = |fault: Fault| fault.context(format!("the plugin `{}`", plugin.name));
            match claims_by_name(&plugin.spec.discover, files, folder).map_err(named)? {
                Some(true) => return Ok(Some(run(plugin))),
                Some(false) => {}
                None => {
                    // A discovery command that finds no match must not affect the render's recorded inputs.
                    let used_commit = job.variables.used_commit.get();
                    let mut search = Self {
                        inputs: inputs.take(),
                        ..run(plugin)
                    };
                    job.variables.used_commit.set(used_commit);
                    if context.budget.aside(|| search.claims(files)).map_err(named)? {
                        return Ok(Some(run(plugin)));
                    }
                    inputs = search.inputs;
                }
            }
        }
        Ok(None)
    }

    /// Runs the commands in order in one copy of the repository, stopping at the first failure.
    fn run(&mut self, lines: Vec<Vec<String>>, files: &mut Files<'_>) -> Result<Vec<Ended>, Fault> {
        self.context.credentials.permit_plugin()?;
        let fetcher = self
            .context
            .fetcher
            .ok_or_else(|| Fault::permanent("an offline render runs no plugin"))?;
        let inputs = self.inputs.take().map_or_else(|| read_all(files), Ok)?;
        let inputs = self.inputs.insert(inputs);
        inputs.executable = self.plugin.spec.preserve_file_mode;
        let commands = Commands {
            folder: self.folder.clone(),
            variables: self.variables.clone(),
            lines,
            time_limit: self.plugin.time_limit,
        };
        fetcher.shared.plugins.run(&commands, inputs, self.context.caller())
    }

    /// Runs the `find` command. If it does not finish, the render fails: the plugin might have matched, so no other
    /// tool may be used.
    fn claims(&mut self, files: &mut Files<'_>) -> Result<bool, Fault> {
        let find = &self.plugin.spec.discover.find;
        let ended = self
            .run(vec![[&*find.command, &*find.args].concat()], files)?
            .pop()
            .ok_or_else(no_answer)?;
        match ended.status.and_then(|status| status.code()) {
            Some(code) => Ok(code == 0 && !ended.stdout.trim_ascii().is_empty()),
            None => self.succeeded("discover", &ended).map(|()| false),
        }
    }

    fn succeeded(&self, step: &str, ended: &Ended) -> Result<(), Fault> {
        let fault = match ended.status {
            Some(status) if status.success() => return Ok(()),
            Some(status) => Fault::permanent(format!("`{step}` failed with {status}")),
            None => Fault::transient(format!(
                "`{step}` timed out after {} s",
                self.plugin.time_limit.as_secs_f32()
            )),
        };
        Err(self.with_stderr(fault, ended))
    }

    pub(super) fn generate(mut self, files: &mut Files<'_>, objects: &mut Objects) -> Result<(), Fault> {
        let Plugin { name, spec, .. } = self.plugin;
        let before = objects.count();
        let mut generate = || {
            self.context
                .budget
                .note("plugin", spec.digest_input().to_string().as_bytes())?;
            let has_init = !spec.init.command.is_empty();
            let steps = has_init.then_some(&spec.init).into_iter().chain([&spec.generate]);
            let lines = steps.map(|step| [&*step.command, &*step.args].concat()).collect();
            let mut results = self.run(lines, files)?.into_iter();
            if has_init {
                self.succeeded("init", &results.next().ok_or_else(no_answer)?)?;
            }
            let ended = results.next().ok_or_else(no_answer)?;
            self.succeeded("generate", &ended)?;
            objects
                .add_output("`generate`", &ended.stdout)
                .map_err(|fault| self.with_stderr(fault, &ended))?;
            if objects.count() == before {
                return Err(self.with_stderr(Fault::permanent("`generate` printed no manifest"), &ended));
            }
            Ok(())
        };
        generate().map_err(|fault| fault.context(format!("the plugin `{name}`")))
    }

    /// Appends the end of stderr to an error. A plugin can print anything that it has read or fetched, so only harmless
    /// words are kept: common words, file names, and words from the plugin's own commands.
    fn with_stderr(&self, fault: Fault, ended: &Ended) -> Fault {
        let mut redactor = self.inputs.as_ref().map(Redactor::for_paths).unwrap_or_default();
        let spec = &self.plugin.spec;
        let find = &spec.discover.find;
        let lines = [
            &spec.init.command,
            &spec.init.args,
            &spec.generate.command,
            &spec.generate.args,
            &find.command,
            &find.args,
        ];
        lines.into_iter().flatten().for_each(|word| redactor.allow(word));
        self.variables.iter().for_each(|(name, _)| redactor.allow(name));

        let said = ended.stderr.trim();
        let end = said
            .get(said.ceil_char_boundary(said.len().saturating_sub(STDERR_SHOWN_BYTES))..)
            .unwrap_or_default();
        match redactor.redact(end).as_str() {
            "" => fault,
            end => Fault::transient_if(fault.transient, format!("{fault}; stderr ends with: {end}")),
        }
    }
}

/// Reads the whole repository, leaving out links that are broken or lead outside it.
fn read_all(files: &mut Files<'_>) -> Result<Inputs, Fault> {
    let mut inputs = Inputs::default();
    for (entry, kind) in files.entries("")? {
        match kind {
            Kind::File => inputs.put(entry.clone(), files.read_as_stored(&entry)?),
            Kind::Link => drop(files.find(&entry)),
            Kind::Folder | Kind::Submodule => {}
        }
    }
    inputs.link(files)?;
    Ok(inputs)
}

fn no_answer() -> Fault {
    Fault::transient("the plugin's function gave no result for a command")
}

//! A kustomization, through `kustomize build`.
//!
//! Kustomize fetches any URL that it is given and reads any folder, so everything that it would load is found first.

mod references;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use coracle_protocol::Fault;
use serde_json::Value;

use self::references::{Reference, Role};
use super::{
    program::{Exit, Program},
    public_url,
    redact::Redactor,
    scratch::{Inputs, Scratch},
};
use crate::{
    files::{Files, Found, path},
    read_documents, yaml,
};

pub(crate) const KUSTOMIZATION_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) fn build(files: &mut Files<'_>, folder: &str) -> Result<Vec<u8>, Fault> {
    let mut walk =
        Walk { files, inputs: Inputs::default(), seen: BTreeSet::new(), ahead: Vec::new(), manifests: BTreeSet::new() };
    walk.ahead.push(Visit { folder: folder.to_owned(), plugins_for: None });
    while let Some(visit) = walk.ahead.pop() {
        if walk.seen.insert(visit.clone()) {
            walk.kustomization(&visit)?;
        }
    }
    let Walk { inputs, manifests, .. } = walk;
    let scratch = Scratch::new(&inputs, files)?;
    let arguments = ["build".to_owned(), format!("./{folder}")];
    match scratch.if_whole(Program::find("kustomize")?.run(&arguments, &scratch, files.caller()))? {
        Exit::Success(output) => Ok(output),
        Exit::Failure { unredacted } => {
            let mut redactor = Redactor::for_paths(&inputs);
            for (name, bytes) in inputs.iter().filter(|(name, _)| manifests.contains(*name)) {
                // Kustomize counts lines from each document's start, so this is the better error.
                read_documents(name, bytes)?;
                redactor.allow_names(bytes);
            }
            Err(redactor.fault("kustomize build", &unredacted, &scratch))
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    folder: String,
    /// Set where the resources are plugins' settings: the folder of the kustomization that runs them.
    plugins_for: Option<String>,
}

struct Walk<'a, 'b> {
    files: &'a mut Files<'b>,
    inputs: Inputs,
    seen: BTreeSet<Visit>,
    ahead: Vec<Visit>,
    /// The inputs that are YAML, as opposed to a generator's data.
    manifests: BTreeSet<String>,
}

impl Walk<'_, '_> {
    fn kustomization(&mut self, visit: &Visit) -> Result<(), Fault> {
        let mut found = false;
        for name in KUSTOMIZATION_NAMES {
            let Some(Found::File(file)) = self.files.find(&path::child(&visit.folder, name))? else { continue };
            found = true;
            for document in self.settings(&file)? {
                let references = references::of_kustomization(&document, visit.plugins_for.is_some());
                references.and_then(|it| self.follow_all(it, visit)).map_err(|fault| fault.context(&file))?;
            }
        }
        if found { Ok(()) } else { Err(Fault::lasting(format!("`{}` has no kustomization.yaml", visit.folder))) }
    }

    /// Reads a file that tells kustomize what else to load.
    fn settings(&mut self, file: &str) -> Result<Vec<Value>, Fault> {
        self.manifests.insert(file.to_owned());
        parse_settings(file, self.inputs.add(self.files, file)?)
    }

    fn follow_all(&mut self, references: Vec<Reference<'_>>, from: &Visit) -> Result<(), Fault> {
        references.into_iter().try_for_each(|reference| self.follow(reference, from))
    }

    fn follow(&mut self, Reference { text, role }: Reference<'_>, from: &Visit) -> Result<(), Fault> {
        let plugins_for = match role {
            Role::Plugin => Some(&from.folder),
            Role::Resource => from.plugins_for.as_ref(),
            Role::Patch | Role::Settings | Role::Data => None,
        };
        if matches!(role, Role::Plugin | Role::Patch) && references::is_inline(text) {
            let Some(owner) = plugins_for else { return Ok(()) };
            return self.plugins(&parse_settings("an inline plugin", text.as_bytes())?, owner);
        }
        let remote = || Fault::lasting(format!("`{}` is a remote reference, which is not supported", public_url(text)));
        if references::is_url(text) {
            return Err(remote());
        }
        let wanted = path::join(&from.folder, text)?;
        let may_be_folder = matches!(role, Role::Resource | Role::Plugin);
        match (self.files.find(&wanted)?, plugins_for) {
            (Some(Found::File(file)), Some(owner)) => {
                let plugins = self.settings(&file)?;
                self.plugins(&plugins, owner).map_err(|fault| fault.context(&file))?;
            }
            (Some(Found::File(file)), None) => {
                self.inputs.add(self.files, &file)?;
                self.manifests.extend((role != Role::Data).then_some(file));
            }
            _ if may_be_folder && references::is_repository(text) => return Err(remote()),
            (Some(Found::Folder(folder)), _) if may_be_folder => {
                self.ahead.push(Visit { folder, plugins_for: plugins_for.cloned() });
            }
            (Some(Found::Folder(_)), _) => return Err(Fault::lasting(format!("`{wanted}` is a folder, not a file"))),
            (None, _) => return Err(crate::files::missing(&wanted)),
        }
        Ok(())
    }

    /// A plugin's paths start from the kustomization that runs it, wherever its settings are.
    fn plugins(&mut self, plugins: &[Value], owner: &str) -> Result<(), Fault> {
        let from = Visit { folder: owner.to_owned(), plugins_for: None };
        plugins.iter().try_for_each(|plugin| self.follow_all(references::of_plugin(plugin)?, &from))
    }
}

fn parse_settings(name: &str, bytes: &[u8]) -> Result<Vec<Value>, Fault> {
    // Go ends a line at these too, so a comment could hide a reference from this walk.
    if yaml::decode(bytes).is_ok_and(|text| text.contains(['\u{85}', '\u{2028}', '\u{2029}'])) {
        return Err(Fault::lasting(format!("{name}: a Unicode line separator must be written as an escape")));
    }
    read_documents(name, bytes)
}

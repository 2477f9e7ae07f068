//! Finds everything that kustomize would load, and replaces each remote reference with a local copy.
//!
//! Kustomize must interpret each file exactly as this walk did. So every file that refers to other files is rewritten
//! from its parsed form with real paths, and the scratch copy contains no links.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::Fault;
use serde_json::Value;

use super::{
    KUSTOMIZATION_NAMES, ksops,
    references::{self, Reference, Role},
    remote::{self, Base},
};
use crate::{
    files::{Files, Found, missing, path},
    net::{public_url, sha256},
    read_documents,
    render::{Context, helm::chart::Variation, scratch::Inputs},
    to_yaml, yaml,
};

/// A folder in the app's own repository (number 0) or in a remote repository.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    repository: usize,
    pub(super) folder: String,
}

impl Place {
    pub(super) fn own(folder: &str) -> Self {
        Self {
            repository: 0,
            folder: folder.to_owned(),
        }
    }

    /// Remote repositories are copied next to the app's own.
    fn root(&self) -> String {
        if self.repository == 0 {
            String::new()
        } else {
            format!("../remote-{}", self.repository)
        }
    }

    pub(super) fn in_scratch(&self, entry: &str) -> String {
        path::child(&self.root(), entry)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Visit {
    at: Place,
    /// If the resources here are plugin configurations, the folder of the kustomization that runs the plugins.
    plugins_for: Option<Place>,
}

pub(super) struct Walk<'a, 'b> {
    pub(super) context: &'a Context<'a>,
    own: &'b mut Files<'a>,
    remotes: BTreeMap<usize, (coracle_protocol::Reference, Files<'a>)>,
    pub(super) inputs: Inputs,
    /// The inputs that are YAML, as opposed to a generator's data.
    pub(super) manifests: BTreeSet<String>,
    pub(super) has_charts: bool,
    pub(super) variation: Variation,
    /// Rewritten kustomizations and plugin configurations. They are added to `inputs` last, so that no original file
    /// overwrites them.
    checked: BTreeMap<String, String>,
    ahead: Vec<Visit>,
}

pub(super) type Change<'a> = dyn FnMut(&mut Value) -> Result<(), Fault> + 'a;

impl<'a, 'b> Walk<'a, 'b> {
    pub(super) fn new(context: &'a Context<'a>, own: &'b mut Files<'a>) -> Self {
        let (remotes, inputs, manifests, variation, checked, ahead) = Default::default();
        Self {
            context,
            own,
            remotes,
            inputs,
            manifests,
            has_charts: false,
            variation,
            checked,
            ahead,
        }
    }

    /// Walks from the kustomization in `folder`. `change` is applied to that kustomization only.
    pub(super) fn from(&mut self, folder: &str, change: &mut Change<'_>) -> Result<(), Fault> {
        let first = Visit {
            at: Place::own(folder),
            plugins_for: None,
        };
        let mut seen = BTreeSet::from([first.clone()]);
        self.kustomization(&first, change)?;
        while let Some(visit) = self.ahead.pop() {
            if seen.insert(visit.clone()) {
                let origin = self
                    .remotes
                    .get(&visit.at.repository)
                    .map(|(reference, _)| format!("`{}`", reference.url));
                self.kustomization(&visit, &mut |_| Ok(()))
                    .map_err(|fault| origin.into_iter().fold(fault, Fault::context))?;
            }
        }
        for (file, text) in std::mem::take(&mut self.checked) {
            self.manifests.insert(file.clone());
            self.inputs.put(file, text.into());
        }
        Ok(())
    }

    pub(super) fn files(&mut self, at: &Place) -> &mut Files<'a> {
        self.remotes
            .get_mut(&at.repository)
            .map_or(self.own, |(_, files)| files)
    }

    fn kustomization(&mut self, visit: &Visit, change: &mut Change<'_>) -> Result<(), Fault> {
        let at = &visit.at;
        let mut found = false;
        for name in KUSTOMIZATION_NAMES.map(|name| path::child(&at.folder, name)) {
            let Some(Found::File(file)) = self.files(at).find(&name)? else {
                continue;
            };
            found = true;
            // Kustomize reads the first document only.
            let mut document = yaml::read_as_written(&file, &self.files(at).read(&file)?)?
                .into_iter()
                .next()
                .unwrap_or_default();
            if !document.is_object() {
                return Err(Fault::permanent(format!("`{file}` is empty, or is not a map")));
            }
            change(&mut document)
                .and_then(|()| self.localise(&mut document, visit))
                .map_err(|fault| fault.context(&file))?;
            self.keep_checked(at, &name, &to_yaml(&document)?)?;
        }
        if found {
            Ok(())
        } else {
            Err(Fault::permanent(format!("`{}` has no kustomization.yaml", at.folder)))
        }
    }

    fn localise(&mut self, kustomization: &mut Value, visit: &Visit) -> Result<(), Fault> {
        let of_plugins = visit.plugins_for.is_some();
        references::of_kustomization(kustomization, of_plugins)?;
        self.charts(kustomization, &visit.at)?;
        ksops::to_resources(kustomization, self.files(&visit.at), &visit.at.folder)?;
        self.follow_all(
            &references::of_kustomization(kustomization, of_plugins)?,
            kustomization,
            visit,
        )
    }

    fn keep_checked(&mut self, at: &Place, file: &str, text: &str) -> Result<(), Fault> {
        match self.checked.insert(at.in_scratch(file), text.to_owned()) {
            Some(other) if other != text => Err(Fault::permanent(format!(
                "`{file}` is used in two ways that name different files"
            ))),
            _ => Ok(()),
        }
    }

    fn follow_all(&mut self, references: &[Reference], document: &mut Value, from: &Visit) -> Result<(), Fault> {
        for reference @ Reference { at, key, text, role } in references {
            let Some((local, field)) = self.follow(reference, from)?.zip(document.pointer_mut(at)) else {
                continue;
            };
            // Helm would split the path at a comma, and read the rest as another path or URL.
            if *role == Role::Values && format!("{}{local}", from.at.folder).contains([',', '"']) {
                return Err(Fault::permanent(format!(
                    "the path of `{}` may hold no comma or quote",
                    public_url(text)
                )));
            }
            let own_name = path::split(text).1;
            let renamed = *role == Role::Keyed
                && key.is_empty()
                && !references::is_url(text)
                && path::split(&local).1 != own_name;
            *field = if renamed {
                format!("{own_name}={local}")
            } else {
                format!("{key}{local}")
            }
            .into();
        }
        Ok(())
    }

    /// Returns the local path that replaces the reference, or `None` for an inline patch.
    fn follow(&mut self, Reference { text, role, .. }: &Reference, from: &Visit) -> Result<Option<String>, Fault> {
        let at = &from.at;
        let role = *role;
        let plugins_for = match role {
            Role::Plugin => Some(at),
            Role::Resource => from.plugins_for.as_ref(),
            _ => None,
        };
        if matches!(role, Role::Plugin | Role::Patch) && references::is_inline(text) {
            return plugins_for
                .map(|owner| self.plugins("an inline plugin", text.as_bytes(), at, owner))
                .transpose();
        }
        let may_be_folder = matches!(role, Role::Resource | Role::Plugin);
        if references::is_url(text) {
            return self.remote(text, role, at, plugins_for).map(Some);
        }
        let wanted = path::join(&at.folder, text)?;
        match self.files(at).find(&wanted)? {
            Some(Found::File(file)) => {
                let bytes = self.files(at).read(&file)?;
                self.file(at, &file, bytes, role, plugins_for)
            }
            _ if may_be_folder && remote::is_remote(text) => self.remote(text, role, at, plugins_for),
            Some(Found::Folder(folder)) if may_be_folder => {
                let local = path::between(&at.folder, &folder);
                self.ahead.push(Visit {
                    at: Place { folder, ..at.clone() },
                    plugins_for: plugins_for.cloned(),
                });
                Ok(local)
            }
            Some(Found::Folder(_)) => Err(Fault::permanent(format!("`{wanted}` is a folder, not a file"))),
            // The file belongs to a fetched chart.
            None if role == Role::Values && self.inputs.has(&at.in_scratch(&wanted)) => {
                Ok(path::between(&at.folder, &wanted))
            }
            None => Err(missing(&wanted)),
        }
        .map(Some)
    }

    fn file(
        &mut self,
        at: &Place,
        file: &str,
        bytes: Vec<u8>,
        role: Role,
        plugins_for: Option<&Place>,
    ) -> Result<String, Fault> {
        let bytes = self.context.plain(file, bytes)?;
        if let Some(owner) = plugins_for {
            return self.plugins(file, &bytes, at, owner);
        }
        if role == Role::Values {
            self.variation = self.variation.max(Variation::of(&bytes));
        }
        self.manifests
            .extend((!matches!(role, Role::Data | Role::Keyed)).then(|| at.in_scratch(file)));
        self.inputs.put(at.in_scratch(file), bytes);
        Ok(path::between(&at.folder, file))
    }

    fn remote(&mut self, text: &str, role: Role, at: &Place, plugins_for: Option<&Place>) -> Result<String, Fault> {
        let may_be_folder = matches!(role, Role::Resource | Role::Plugin);
        let base = if may_be_folder && self.context.fetcher.is_some() {
            remote::base(text)?
        } else {
            None
        };
        if let Some(base) = base.as_ref().filter(|base| !base.may_be_file) {
            return self.base(base, at, plugins_for);
        }
        // An empty response must be an error, or the render would silently lose objects.
        let manifests = |bytes: bytes::Bytes| match read_documents(&public_url(text), &bytes) {
            _ if !may_be_folder => Ok(bytes),
            Ok(all) if !all.is_empty() && all.iter().all(|one| one.get("kind").is_some()) => Ok(bytes),
            Ok(_) => Err(Fault::permanent(format!("`{}` holds no manifests", public_url(text)))),
            Err(fault) => Err(fault),
        };
        let bytes = match (self.context.download_if(text, manifests), base) {
            (Err(as_file), Some(base)) if !as_file.transient => {
                return self
                    .base(&base, at, plugins_for)
                    .map_err(|fault| fault.context(format!("{as_file}; and as a repository")));
            }
            (bytes, _) => bytes?,
        };
        // Kustomize loads files only from beneath the kustomization, and a generator uses the file's name as a key.
        let name = path::split(text.split(['?', '#']).next().unwrap_or_default()).1;
        let name = Some(name)
            .filter(|name| !matches!(*name, "" | "." | "..") && !name.contains('=') && name.len() < 200)
            .unwrap_or("file");
        let file = path::child(&at.folder, &format!(".remote-{}/{name}", short_digest(text)));
        self.file(at, &file, bytes.into(), role, plugins_for)
    }

    fn base(
        &mut self,
        Base { reference, folder, .. }: &Base,
        from: &Place,
        plugins_for: Option<&Place>,
    ) -> Result<String, Fault> {
        let known = self
            .remotes
            .iter()
            .find(|(_, (other, _))| other == reference)
            .map(|(number, _)| *number);
        let repository = known.unwrap_or(self.remotes.len() + 1);
        if known.is_none() {
            self.remotes
                .insert(repository, (reference.clone(), self.context.open(reference, false)?));
        }
        let mut at = Place {
            repository,
            folder: String::new(),
        };
        let found = self
            .files(&at)
            .require(folder)
            .map_err(|fault| fault.context(format!("`{}`", reference.url)))?;
        let Found::Folder(real) = found else {
            return Err(Fault::permanent(format!(
                "`{folder}` in `{}` is a file, and a remote base must be a folder",
                reference.url
            )));
        };
        at.folder = real;
        let local = format!("{}/{}", path::between(&from.folder, ""), at.in_scratch(&at.folder));
        self.ahead.push(Visit {
            at,
            plugins_for: plugins_for.cloned(),
        });
        Ok(local)
    }

    /// A plugin's paths are relative to the kustomization that runs it, not to its configuration file.
    fn plugins(&mut self, name: &str, bytes: &[u8], at: &Place, owner: &Place) -> Result<String, Fault> {
        let from = Visit {
            at: owner.clone(),
            plugins_for: None,
        };
        let mut text = String::new();
        for mut plugin in read_documents(name, bytes)? {
            let followed = references::of_plugin(&plugin).and_then(|all| self.follow_all(&all, &mut plugin, &from));
            followed.map_err(|fault| fault.context(name))?;
            text = text + "---\n" + &to_yaml(&plugin)?;
        }
        let file = path::child(&at.folder, &format!(".plugins-{}.yaml", short_digest(&text)));
        self.keep_checked(at, &file, &text)
            .map(|()| path::between(&at.folder, &file))
    }
}

fn short_digest(text: &str) -> String {
    sha256(text.as_bytes()).chars().rev().take(16).collect()
}

//! Preparing Applications, sets and projects for storage.

use std::collections::BTreeMap;

use coracle_core::{
    apply::{AnyDefinition, Definition},
    appset::AppSet,
    k8s::kind::Kind,
    spec::{App, AppDefinition, CONFIG_NAME, Handover, Pause, config::ProjectSettings, project::Project, project_of},
};
use coracle_protocol::{AppName, Fault, api::Change};
use coracle_store::keys;
use serde_json::Value;

use crate::{Api, credentials::Defined, definitions::change_of, error::ApiError};

const LEFT: &str = "Coracle has taken it over, so the import leaves it as it is";

/// Builds the new definition, and cancels any pending deletion. An import replaces the whole manifest, and is not
/// recorded as an edit.
fn replace(old: Option<&AppDefinition>, name: AppName, manifest: Value, imported: bool) -> AppDefinition {
    let mut new = match old {
        Some(old) if imported => AppDefinition {
            manifest,
            ..old.clone()
        },
        Some(old) => old.edited(manifest),
        None => AppDefinition::new(name, manifest),
    };
    new.provenance.imported |= imported;
    AppDefinition { deletion: None, ..new }
}

fn undeleted(kind: Kind, old: Option<&AppDefinition>) -> Option<String> {
    old.filter(|old| old.deletion.is_some())
        .map(|old| format!("{} {}: its deletion was cancelled", kind.name(), old.name))
}

impl Api {
    /// Checks that each app's project is stored or is among `definitions`. An app that violates its project gets only a
    /// notice here; the error appears later on the app.
    pub(crate) async fn check_projects(&self, definitions: &[Definition]) -> Result<Vec<String>, ApiError> {
        let mut apps = Vec::new();
        let mut defined = Vec::new();
        let mut project_settings = None;
        for definition in definitions {
            match definition {
                Definition::App(app) => apps.push(app),
                Definition::Project(project) => defined.push(&**project),
                Definition::Config(data) => project_settings = ProjectSettings::read(data).ok(),
                Definition::ImportedMap(name, data) if name == CONFIG_NAME => {
                    project_settings = ProjectSettings::read(data).ok();
                }
                _ => {}
            }
        }
        if apps.is_empty() && defined.is_empty() {
            return Ok(Vec::new());
        }
        let project_settings = match project_settings {
            Some(applied) => applied,
            None => self.store.project_settings().await?,
        };
        let mut projects = BTreeMap::new();
        let mut errors = Vec::new();
        let mut notices = Vec::new();
        for project in &defined {
            let notice = project.impersonation_notice(project_settings.impersonation);
            notices.extend(notice.map(|notice| format!("AppProject {}: {notice}", project.name)));
        }
        for app in apps {
            let name = project_of(&app.manifest);
            if !projects.contains_key(name) {
                projects.insert(name, self.effective_project(name, &defined, &project_settings).await?);
            }
            // A missing project is allowed for an export or an import, because those may arrive in parts, in any order.
            let (list, fault) = match projects.get(name) {
                Some(Ok(project)) => (&mut notices, project.admit_app(app).err()),
                Some(Err(fault)) if app.import_options.restore.is_none() && !app.import_options.imported => {
                    (&mut errors, Some(fault.clone()))
                }
                _ => continue,
            };
            list.extend(fault.map(|fault| format!("Application {}: {fault}", app.name)));
        }
        if errors.is_empty() {
            Ok(notices)
        } else {
            Err(ApiError::invalid(&errors))
        }
    }

    /// Returns a project with what it inherits. The `defined` projects replace the stored ones.
    async fn effective_project(
        &self,
        name: &str,
        defined: &[&Project],
        project_settings: &ProjectSettings,
    ) -> Result<Result<Project, Fault>, ApiError> {
        let own = self.project_definition(name, defined).await?;
        let project = match Project::named(name, own.as_ref(), &self.settings) {
            Ok(project) => project,
            Err(fault) => return Ok(Err(fault)),
        };
        let mut globals: Vec<AppDefinition> = Vec::new();
        for global in project_settings.global_projects_of(name, &project.manifest) {
            globals.extend(self.project_definition(global, defined).await?);
        }
        let find = |name: &str| globals.iter().find(|global| global.name.as_str() == name);
        Ok(project.effective(project_settings, &self.settings, find))
    }

    async fn project_definition(&self, name: &str, defined: &[&Project]) -> Result<Option<AppDefinition>, ApiError> {
        if let Some(project) = defined.iter().find(|project| project.name.as_str() == name) {
            return Ok(Some(AppDefinition::new(project.name.clone(), project.manifest.clone())));
        }
        Ok(self.store.value(&keys::projects().stored(name)).await?)
    }

    pub(crate) async fn define_app(
        &self,
        app: App,
        by: &str,
        notice: &mut Option<String>,
    ) -> Result<Defined, ApiError> {
        let target = Handover::target_of(&app);
        let App {
            name,
            manifest,
            import_options,
            ..
        } = app;
        let store = &self.store;
        let old = store.value(&keys::apps().item(&name)).await?;
        let mut paused = store.value(&keys::pauses().item(&name)).await?;
        if let (Some(pause), Some(handover)) = (&mut paused, &import_options.handover) {
            pause.imported |= handover.is_back_in_argo_cd(|_| Some(pause.at));
        }
        if let Some(old) = old
            .clone()
            .filter(|_| import_options.imported && !paused.as_ref().is_some_and(|pause| pause.imported))
        {
            *notice = Some(format!("Application {name}: {LEFT}"));
            return Ok((name.to_string(), Change::Unchanged, AnyDefinition::App(old)));
        }
        *notice = undeleted(Kind::App, old.as_ref());
        // An existing app keeps its own `restore`, so that applying an export does not roll back its state.
        let restore = old.as_ref().map_or(import_options.restore, |old| old.restore.clone());
        let mut new = AppDefinition {
            restore,
            ..replace(old.as_ref(), name, manifest, import_options.imported)
        };
        if let Some(handover) = import_options.handover {
            let at = self.clock.now();
            new.provenance.handover = Some(Box::new(Handover {
                reconciled: BTreeMap::new(),
                at,
                target,
                ..*handover
            }));
        }
        let name = new.name.to_string();
        let rewritten = old.as_ref().map_or(Change::Created, |_| Change::Configured);
        let pause = Pause {
            by: by.to_owned(),
            at: self.clock.now(),
            imported: import_options.imported,
        };
        Ok(match paused {
            paused if import_options.imported => (
                name,
                rewritten,
                AnyDefinition::ImportedApp(new, paused.unwrap_or(pause), import_options.imported_objects),
            ),
            None if import_options.paused => (name, rewritten, AnyDefinition::PausedApp(new, pause)),
            _ => (name, change_of(old.as_ref(), &new), AnyDefinition::App(new)),
        })
    }

    pub(crate) async fn define_set(&self, set: AppSet, notice: &mut Option<String>) -> Result<Defined, ApiError> {
        let AppSet {
            name,
            manifest,
            imported,
            handover,
            ..
        } = set;
        let old = self.store.value(&keys::sets().item(&name)).await?;
        let resumed = self
            .store
            .value(&keys::set_states().item(&name))
            .await?
            .is_some_and(|state| state.resumed);
        let is_running = resumed && !self.is_back_in_argo_cd(handover.as_deref()).await?;
        if let Some(old) = old
            .clone()
            .filter(|old| imported && (is_running || !old.provenance.imported))
        {
            *notice = Some(format!("ApplicationSet {name}: {LEFT}"));
            return Ok((name.to_string(), Change::Unchanged, AnyDefinition::Set(old)));
        }
        *notice = undeleted(Kind::Set, old.as_ref());
        let mut new = replace(old.as_ref(), name, manifest, imported);
        if let Some(handover) = handover {
            new.provenance.handover = Some(Box::new(Handover {
                reconciled: BTreeMap::new(),
                at: self.clock.now(),
                ..*handover
            }));
        }
        Ok((
            new.name.to_string(),
            change_of(old.as_ref(), &new),
            AnyDefinition::Set(new),
        ))
    }

    pub(crate) async fn define_project(
        &self,
        project: Project,
        notice: &mut Option<String>,
    ) -> Result<Defined, ApiError> {
        let Project {
            name,
            manifest,
            imported,
            ..
        } = project;
        let old = self.store.value(&keys::projects().item(&name)).await?;
        if let Some(old) = old.clone().filter(|old| imported && !old.provenance.imported) {
            *notice = Some(format!("AppProject {name}: {LEFT}"));
            return Ok((name.to_string(), Change::Unchanged, AnyDefinition::Project(old)));
        }
        let mut new = replace(old.as_ref(), name, manifest, imported);
        new.provenance.imported = imported;
        Ok((
            new.name.to_string(),
            change_of(old.as_ref(), &new),
            AnyDefinition::Project(new),
        ))
    }
}

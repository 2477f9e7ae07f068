//! Loads the settings for one step: `argocd-cm`, the stored health scripts, the plugins and the project.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{
    app::Failure,
    diff::ObservedVersions,
    spec::{
        AppDefinition, CONFIG_NAME, ConfigData, DiscoveredMap,
        config::{Config, ProjectSettings, keep_helm_version},
        project::Project,
        read_plugin,
    },
};
use coracle_protocol::{ApiResource, AppName, Fault, HealthScript, RenderSettings, ScriptLibrary, Settings};
use coracle_store::{Store, StoreError, Stored, keys};
use futures_util::future::try_join_all;
use serde_json::Value;

use crate::step::Step;

pub(crate) struct ControlConfig {
    pub(crate) config: Config,
    /// Why part of the control namespace's `argocd-cm` is ignored.
    pub(crate) problem: Option<String>,
    pub(crate) library: ScriptLibrary,
    pub(crate) rendering: RenderSettings,
    pub(crate) project: Project,
    /// Changes with the shared settings, the project and the global projects that it inherits from.
    pub(crate) version: String,
    /// Whether an Argo CD that was imported is still installed, so that users may go back to it.
    pub(crate) is_argo_cd_installed: bool,
}

/// The settings that all projects share.
#[derive(Clone)]
pub(crate) struct Items {
    config: Option<Stored<DiscoveredMap>>,
    scripts: Option<Stored<ScriptLibrary>>,
    plugins: Vec<Stored<Value>>,
    project_settings: Result<ProjectSettings, Fault>,
    is_argo_cd_installed: bool,
}

/// Stored projects, by name.
type Projects = BTreeMap<String, Stored<AppDefinition>>;

fn by_name(projects: impl IntoIterator<Item = Stored<AppDefinition>>) -> Projects {
    projects.into_iter().map(|item| (item.key.clone(), item)).collect()
}

impl Items {
    async fn read(store: &Store) -> Result<Self, StoreError> {
        let applied = keys::config();
        let found = keys::discovered(CONFIG_NAME);
        let scripts = keys::scripts();
        let plugins = keys::plugins();
        let ((applied, found, scripts), plugins) = futures_util::try_join!(
            Box::pin(store.get_three(&applied, &found, &scripts)),
            Box::pin(store.list(&plugins)),
        )?;
        let mut applied = applied.map(
            |Stored {
                 key,
                 value,
                 version,
                 due,
             }| Stored {
                key,
                value: DiscoveredMap {
                    data: value,
                    ..DiscoveredMap::default()
                },
                version,
                due,
            },
        );
        if let (Some(applied), Some(found)) = (&mut applied, &found)
            && found.value.imported
            && keep_helm_version(&mut applied.value.data, &found.value.data)
        {
            // The settings now change with either item.
            applied.version.push_str(&found.version);
        }
        let is_argo_cd_installed = found
            .as_ref()
            .is_some_and(|found| found.value.imported && !found.value.is_uninstalled);
        let config = applied.or(found);
        let project_settings = match &config {
            Some(item) => ProjectSettings::read(&item.value.data),
            None => Ok(ProjectSettings::default()),
        };
        Ok(Self {
            config,
            scripts,
            plugins,
            project_settings,
            is_argo_cd_installed,
        })
    }

    fn config(&self) -> Result<Config, Fault> {
        let none = ConfigData::default();
        let data = self.config.as_ref().map_or(&none, |item| &item.value.data);
        Config::read(data, &mut Vec::new()).map_err(|errors| Fault::permanent(errors.join("; ")).context("`argocd-cm`"))
    }

    /// Returns the names of the global projects that a stored project inherits from.
    fn global_projects_of(&self, project: &str, projects: &Projects) -> Vec<&str> {
        let manifest = projects.get(project).map_or(&Value::Null, |item| &item.value.manifest);
        match &self.project_settings {
            Ok(settings) => settings.global_projects_of(project, manifest),
            Err(_) => Vec::new(),
        }
    }

    /// Returns a project with what it inherits. The manifests in `defined` replace the stored ones.
    fn project(
        &self,
        name: &str,
        projects: &Projects,
        defined: Option<&BTreeMap<String, Value>>,
        settings: &Settings,
    ) -> Result<Project, Fault> {
        let defined: Vec<_> = defined
            .into_iter()
            .flatten()
            .filter_map(|(name, manifest)| Some(AppDefinition::new(name.parse().ok()?, manifest.clone())))
            .collect();
        let find = |name: &str| {
            let redefined = defined.iter().find(|project| project.name.as_str() == name);
            redefined.or_else(|| projects.get(name).map(|item| &item.value))
        };
        let project = Project::named(name, find(name), settings)?;
        project.effective(self.project_settings.as_ref().map_err(Fault::clone)?, settings, find)
    }

    /// Returns the version of the settings by which a project's apps are compared. No other project changes it, unless
    /// this one inherits from it.
    fn version(&self, project: &str, projects: &Projects) -> String {
        let names = [project].into_iter().chain(self.global_projects_of(project, projects));
        let used: Vec<_> = names.filter_map(|name| projects.get(name)).collect();
        let versions = self
            .config
            .iter()
            .map(|item| &*item.version)
            .chain(self.scripts.iter().map(|item| &*item.version))
            .chain(self.plugins.iter().map(|item| &*item.version))
            .chain(used.iter().map(|item| &*item.version));
        ObservedVersions::settings_version(versions.collect(), !used.is_empty())
    }
}

impl Step<'_> {
    async fn control_items(&self) -> Result<Items, StoreError> {
        let read = || Items::read(self.store);
        self.cache.control.get((), self.since(), read).await
    }

    async fn stored_project(&self, name: &str) -> Result<Option<Stored<AppDefinition>>, StoreError> {
        // An ApplicationSet's template may give any text as the name, and the table would refuse some of it as a key.
        let Ok(name) = name.parse::<AppName>() else {
            return Ok(None);
        };
        let item_key = keys::projects().item(&name);
        let read = || self.store.get(&item_key);
        self.cache.projects.get(name, self.since(), read).await
    }

    /// Reads the shared settings, one project and the global projects.
    async fn items_for(&self, project: &str) -> Result<(Items, Projects), Fault> {
        let (items, own) =
            futures_util::try_join!(Box::pin(self.control_items()), Box::pin(self.stored_project(project)))?;
        let mut names = BTreeSet::new();
        if let Ok(settings) = &items.project_settings {
            names.extend(settings.global_projects().filter(|name| *name != project));
        }
        let reads: Vec<_> = names.into_iter().map(|name| self.stored_project(name)).collect();
        let globals = try_join_all(reads).await?;
        Ok((items, by_name(globals.into_iter().flatten().chain(own))))
    }

    /// Returns the project by which apps are judged, for work that needs no other setting.
    pub(crate) async fn project(&self, name: &str) -> Result<Project, Fault> {
        let (items, projects) = Box::pin(self.items_for(name)).await?;
        let project = items.project(name, &projects, None, self.settings)?;
        Ok(self.with_own_repositories(project).await?)
    }

    /// Whether `defined` holds this project, or a global project that it inherits from.
    pub(crate) async fn is_redefined(&self, project: &str, defined: &BTreeMap<String, Value>) -> Result<bool, Fault> {
        if defined.is_empty() || defined.contains_key(project) {
            return Ok(!defined.is_empty());
        }
        let (items, projects) = Box::pin(self.items_for(project)).await?;
        let global_projects = items.global_projects_of(project, &projects);
        Ok(global_projects.into_iter().any(|name| defined.contains_key(name)))
    }

    /// Lets a project use the repositories that are scoped to it.
    async fn with_own_repositories(&self, mut project: Project) -> Result<Project, StoreError> {
        let read = || async {
            let mut all = self.store.values(&keys::repositories()).await?;
            all.retain(|one| one.settings.project.is_some());
            Ok::<_, StoreError>(all)
        };
        if project.is_defined() {
            project
                .repositories
                .add_own(&self.cache.scoped_repositories.get((), self.since(), read).await?);
        }
        Ok(project)
    }
}

impl ControlConfig {
    /// The projects in `defined` replace the stored ones.
    pub(crate) async fn load(
        step: &Step<'_>,
        project: &str,
        defined: Option<&BTreeMap<String, Value>>,
    ) -> Result<Self, Failure> {
        let (items, projects) = Box::pin(step.items_for(project)).await?;
        let version = items.version(project, &projects);
        let project = items.project(project, &projects, defined, step.settings);
        let config = items.config()?;
        let plugins = items.plugins.iter().map(|item| {
            let read = read_plugin(&item.value).map(|(plugin, _)| plugin);
            read.map_err(|cause| Fault::permanent(cause).context(format!("the plugin `{}`", item.key)))
        });
        let rendering = RenderSettings {
            kustomize: config.build_options.clone(),
            plugins: plugins.collect::<Result<_, _>>()?,
            helm_version: config.helm_version,
        };
        let project = project.map_err(Failure::InvalidSpec)?;
        let project = step.with_own_repositories(project).await?;
        Ok(Self {
            config,
            problem: items.config.and_then(|item| item.value.problem),
            library: items.scripts.map(|item| item.value).unwrap_or_default(),
            rendering,
            project,
            version,
            is_argo_cd_installed: items.is_argo_cd_installed,
        })
    }
}

/// The settings that a drift check needs, for all of a cluster's apps.
pub(crate) struct DriftCheckConfig {
    items: Items,
    projects: Projects,
    config: Result<Config, Fault>,
}

impl DriftCheckConfig {
    pub(crate) async fn load(step: &Step<'_>) -> Result<Self, StoreError> {
        let projects = keys::projects();
        let (items, projects) =
            futures_util::try_join!(Box::pin(step.control_items()), Box::pin(step.store.list(&projects)))?;
        Ok(Self {
            config: items.config(),
            items,
            projects: by_name(projects),
        })
    }

    /// Returns what [`ControlConfig::version`] is now for the apps of a project.
    pub(crate) fn version(&self, project: &str) -> String {
        self.items.version(project, &self.projects)
    }

    /// Fails if `argocd-cm` is invalid, because the kind's script is then not known.
    pub(crate) fn health_script(&self, resource: &ApiResource) -> Result<Option<HealthScript>, &Fault> {
        let none = ScriptLibrary::default();
        let library = self.items.scripts.as_ref().map_or(&none, |item| &item.value);
        Ok(self
            .config
            .as_ref()?
            .health_script(library, &resource.group, &resource.kind))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn project(name: &str, version: &str) -> Stored<AppDefinition> {
        let manifest = json!({"metadata": {"name": name, "labels": {"team": name}}});
        Stored {
            key: name.into(),
            value: AppDefinition::new(name.parse().unwrap(), manifest),
            version: version.into(),
            due: None,
        }
    }

    #[test]
    fn a_projects_version_changes_only_with_itself_and_with_what_it_inherits() {
        let globals = "- {projectName: base, labelSelector: {matchLabels: {team: red}}}";
        let items = Items {
            config: None,
            scripts: None,
            plugins: Vec::new(),
            project_settings: ProjectSettings::read(&[("globalProjects".into(), globals.into())].into()),
            is_argo_cd_installed: false,
        };
        let names = ["base", "blue", "red"];
        let before = by_name(names.map(|name| project(name, "1")));
        for (edited, expected) in [("blue", &["blue"][..]), ("red", &["red"]), ("base", &["base", "red"])] {
            let mut after = before.clone();
            after.insert(edited.into(), project(edited, "2"));
            let changed = names
                .into_iter()
                .filter(|name| items.version(name, &before) != items.version(name, &after));
            assert_eq!(changed.collect::<Vec<_>>(), expected);
        }
    }
}

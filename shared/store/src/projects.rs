//! Reading what projects inherit.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::spec::{AppDefinition, CONFIG_NAME, config::ProjectSettings, project::DEFAULT_PROJECT};
use coracle_protocol::AppName;
use serde_json::Value;

use crate::{Store, StoreError, keys};

impl Store {
    /// Returns the defaults if the settings are invalid. Every app then shows the error, and none is synced.
    pub async fn project_settings(&self) -> Result<ProjectSettings, StoreError> {
        let data = match self.value(&keys::config()).await? {
            Some(applied) => applied,
            None => {
                self.value(&keys::discovered(CONFIG_NAME))
                    .await?
                    .unwrap_or_default()
                    .data
            }
        };
        Ok(ProjectSettings::read(&data).unwrap_or_default())
    }

    /// Returns the apps that a project's rules apply to: its own, and those of the projects that inherit from it.
    pub async fn apps_governed_by(&self, project: &AppName) -> Result<Vec<AppDefinition>, StoreError> {
        let settings = self.project_settings().await?;
        if !settings.is_global(project.as_str()) {
            return self.apps_in(project).await;
        }
        let projects = self.list(&keys::projects()).await?;
        let mut manifests = BTreeMap::from([(DEFAULT_PROJECT, &Value::Null)]);
        manifests.extend(projects.iter().map(|one| (one.key.as_str(), &one.value.manifest)));
        let inherits =
            |(name, manifest): &(&str, &Value)| settings.global_projects_of(name, manifest).contains(&project.as_str());
        let mut governed: BTreeSet<AppName> = manifests
            .into_iter()
            .filter(inherits)
            .filter_map(|(name, _)| name.parse().ok())
            .collect();
        governed.insert(project.clone());
        let mut apps = Vec::new();
        for name in &governed {
            apps.extend(self.apps_in(name).await?);
        }
        Ok(apps)
    }
}

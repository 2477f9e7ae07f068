//! Finding the apps that match the filters of a list.

use std::collections::BTreeSet;

use coracle_core::{
    Json as _,
    spec::{AppDefinition, project_of},
    util::labels::{LabelSelector, strings_at},
};
use coracle_protocol::{AppName, RepoKey, RepoUrl, Settings};
use coracle_store::{Store, StoreError, keys};

/// A page of large apps is short. A filter still reads this many definitions at a time, because few of them may match.
const MIN_FILTERED_READ: usize = 200;

/// The filters of Argo CD's API. An app must match all of them.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct AppFilter {
    /// The name without its namespace.
    pub(crate) name: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) selector: LabelSelector,
    pub(crate) projects: BTreeSet<String>,
    pub(crate) repository: Option<RepoKey>,
}

/// The result of one read of definitions, before it is filtered.
struct Candidates {
    definitions: Vec<AppDefinition>,
    /// The name to read on from, unless there are no more.
    last: Option<String>,
}

impl AppFilter {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn matches(&self, app: &AppDefinition, settings: &Settings) -> bool {
        let AppDefinition { name, manifest, .. } = app;
        let namespace = name.namespace().unwrap_or(&settings.control_namespace);
        let sources = manifest
            .list("/spec/sources")
            .iter()
            .chain([manifest.at("/spec/source")]);
        let mut urls = sources.filter_map(|source| source.text("/repoURL").parse::<RepoUrl>().ok());
        self.name.as_ref().is_none_or(|wanted| wanted == name.short())
            && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && (self.projects.is_empty() || self.projects.contains(project_of(manifest)))
            && self
                .repository
                .as_ref()
                .is_none_or(|wanted| urls.any(|url| url.key() == *wanted))
            && self.selector.matches(&strings_at(manifest, "/metadata/labels"))
    }

    /// Reads until `limit` apps match, because a script for Argo CD would treat an empty page as the end.
    pub(crate) async fn page(
        &self,
        store: &Store,
        settings: &Settings,
        after: Option<&AppName>,
        limit: usize,
    ) -> Result<Vec<AppDefinition>, StoreError> {
        let mut after = after.map(AppName::to_string);
        let read = if self.is_empty() {
            limit
        } else {
            limit.max(MIN_FILTERED_READ)
        };
        let mut found = Vec::new();
        while found.len() < limit {
            let Candidates { definitions, last } = self.candidates(store, settings, after.as_deref(), read).await?;
            found.extend(definitions.into_iter().filter(|app| self.matches(app, settings)));
            if last.is_none() {
                break;
            }
            after = last;
        }
        found.truncate(limit);
        Ok(found)
    }

    /// Reads by name or from the projects' indexes if the filters allow that, and otherwise reads every app in turn.
    async fn candidates(
        &self,
        store: &Store,
        settings: &Settings,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Candidates, StoreError> {
        if let Some(name) = self.only_name(settings) {
            let definition = store.value(&keys::apps().item(&name)).await?;
            let definition = definition.filter(|_| after.is_none_or(|after| name.as_str() > after));
            return Ok(Candidates {
                definitions: definition.into_iter().collect(),
                last: None,
            });
        }
        if let Some(projects) = self.project_names()
            && let Some(names) = store.page_of_members(&projects, after, limit).await?
        {
            let definitions = store.get_many(&keys::apps(), &names).await?;
            return Ok(Candidates {
                definitions: definitions.into_values().map(|app| app.value).collect(),
                last: names.last().filter(|_| names.len() == limit).map(AppName::to_string),
            });
        }
        let page = store.page(&keys::apps(), after, limit).await?;
        Ok(Candidates {
            last: page.last().filter(|_| page.len() == limit).map(|app| app.key.clone()),
            definitions: page.into_iter().map(|app| app.value).collect(),
        })
    }

    /// Returns the only app that can match. A name alone does not say which, because it matches in every namespace.
    fn only_name(&self, settings: &Settings) -> Option<AppName> {
        let name = format!("{}/{}", self.namespace.as_ref()?, self.name.as_ref()?);
        Some(name.parse::<AppName>().ok()?.within(&settings.control_namespace))
    }

    /// Returns `None` if a project's name is invalid, because it may then be too long for a partition key.
    fn project_names(&self) -> Option<BTreeSet<AppName>> {
        let names: Option<BTreeSet<_>> = self.projects.iter().map(|name| name.parse().ok()).collect();
        names.filter(|names| !names.is_empty())
    }
}

//! An AppProject: the sources, destinations and kinds that its apps may use.

mod cron;
mod inherit;
mod orphans;
mod repositories;
mod service_accounts;
#[cfg(test)]
mod settings_tests;
mod sops;
#[cfg(test)]
mod tests;
mod windows;

use std::fmt::Display;

use coracle_protocol::{AppName, ClusterKey, Fault, ObjectKey, Settings, Source};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    orphans::OrphanedResources,
    service_accounts::DestinationServiceAccount,
    windows::{Window, WindowSpec},
};
pub use self::{
    repositories::Repositories,
    sops::{SOPS_KEYS, SopsKeys},
    windows::{Attempted, Closed},
};
use super::{App, AppDefinition, metadata};
use crate::{
    Json,
    k8s::{kind::Kind, object::Desired},
    util::{
        glob,
        json::{drop_nulls, is_zero},
    },
};

pub const DEFAULT_PROJECT: &str = "default";
/// Fields that mean something else when they are empty than when they are absent.
const KEPT_IF_EMPTY: [&str; 2] = ["namespaceResourceWhitelist", "orphanedResources"];

#[derive(Clone, Debug)]
pub struct Project {
    pub name: AppName,
    /// After [`Self::effective`], this includes what the project inherits.
    pub manifest: Value,
    pub imported: bool,
    pub repositories: Repositories,
    spec: Spec,
    windows: Vec<Window>,
    /// This is the built-in `default` project, which no user has defined.
    implicit: bool,
    impersonates: bool,
    global_projects: Vec<String>,
    missing_global_projects: Vec<String>,
}

/// A cluster's server and name. A project can refer to it by either.
#[derive(Clone, Debug)]
pub struct ClusterRef {
    pub server: ClusterKey,
    pub name: String,
    /// The project that the cluster's Secret names.
    pub project: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Spec {
    description: String,
    source_repos: Vec<String>,
    source_namespaces: Vec<String>,
    destinations: Vec<Destination>,
    destination_service_accounts: Vec<DestinationServiceAccount>,
    orphaned_resources: Option<OrphanedResources>,
    cluster_resource_whitelist: Vec<Kinds>,
    cluster_resource_blacklist: Vec<Kinds>,
    namespace_resource_whitelist: Option<Vec<Kinds>>,
    namespace_resource_blacklist: Vec<Kinds>,
    sync_windows: Vec<WindowSpec>,
    permit_only_project_scoped_clusters: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Destination {
    server: String,
    name: String,
    namespace: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kinds {
    group: String,
    kind: String,
    name: String,
}

impl Kinds {
    fn matches(&self, key: &ObjectKey) -> bool {
        glob::matches(&self.group, &key.group)
            && glob::matches(&self.kind, &key.kind)
            && (self.name.is_empty() || glob::matches(&self.name, &key.name))
    }
}

/// Whether `text` matches a glob, which a leading `!` negates.
fn passes(pattern: &str, text: &str) -> bool {
    pattern
        .strip_prefix('!')
        .map_or_else(|| glob::matches(pattern, text), |denied| !glob::matches(denied, text))
}

/// Compiles a namespace pattern that is written between slashes, as a regular expression.
fn regex(pattern: &str) -> Option<Result<Regex, String>> {
    let inner = pattern.strip_prefix('/')?.strip_suffix('/')?;
    Some(Regex::new(inner).map_err(|_| format!("`{pattern}` is not a regular expression")))
}

pub(crate) fn names_namespace(pattern: &str, namespace: &str) -> bool {
    regex(pattern).map_or_else(
        || glob::matches(pattern, namespace),
        |regex| regex.is_ok_and(|regex| regex.is_match(namespace)),
    )
}

impl Project {
    pub fn read(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Self, String> {
        let (name, manifest, import_options) = metadata::read(Kind::Project, object, settings)?;
        if name.namespace().is_some() {
            return Err(format!(
                "a project must be in the control namespace, `{}`",
                settings.control_namespace
            ));
        }
        Self::parse(name, manifest, import_options.imported, notices)
    }

    fn parse(name: AppName, manifest: Value, imported: bool, notices: &mut Vec<String>) -> Result<Self, String> {
        let mut fields = if manifest.at("/spec").is_null() {
            json!({})
        } else {
            manifest.at("/spec").clone()
        };
        drop_nulls(&mut fields);
        // Only Argo CD's UI and SSO use roles.
        if fields.cut("", "roles").is_some_and(|value| !is_zero(&value)) {
            notices.push("`spec.roles` is kept, and has no effect".into());
        }
        if let Value::Object(map) = &mut fields {
            map.retain(|name, value| KEPT_IF_EMPTY.contains(&name.as_str()) || !is_zero(value));
        }
        let mut spec: Spec = crate::util::json::parse("spec", &fields)?;
        spec.check()?;
        let windows = std::mem::take(&mut spec.sync_windows)
            .into_iter()
            .map(Window::read)
            .collect::<Result<Vec<_>, _>>();
        let windows = windows.map_err(|cause| format!("`spec.syncWindows`: {cause}"))?;
        if windows.iter().any(Window::selects_nothing) {
            notices.push("a sync window with no `applications`, `namespaces` or `clusters` has no effect".into());
        }
        let repositories = Repositories::read(name.as_str(), &spec.source_repos)
            .map_err(|cause| format!("`spec.sourceRepos`: {cause}"))?;
        Ok(Self {
            name,
            manifest,
            imported,
            repositories,
            spec,
            windows,
            implicit: false,
            impersonates: false,
            global_projects: Vec::new(),
            missing_global_projects: Vec::new(),
        })
    }

    /// Returns the built-in `default` project, which applies until a user defines one.
    pub fn open_manifest(settings: &Settings) -> Value {
        let spec = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        let metadata = json!({"name": DEFAULT_PROJECT, "namespace": settings.control_namespace});
        json!({"apiVersion": Kind::API_VERSION, "kind": Kind::Project.name(), "metadata": metadata, "spec": spec})
    }

    /// Parses the `stored` project with this name. Only `default` exists without being stored.
    pub fn named(name: &str, stored: Option<&AppDefinition>, settings: &Settings) -> Result<Self, Fault> {
        let read = |manifest| {
            Self::read(manifest, settings, &mut Vec::new())
                .map_err(|cause| Fault::permanent(cause).context(format!("the project `{name}`")))
        };
        match stored {
            Some(stored) => read(&stored.manifest),
            None if name == DEFAULT_PROJECT => Ok(Self {
                implicit: true,
                ..read(&Self::open_manifest(settings))?
            }),
            None => Err(Fault::permanent(format!(
                "`spec.project`: there is no project `{name}`"
            ))),
        }
    }

    fn breach(&self, what: impl Display, rule: &str) -> Fault {
        let inherited = match self.global_projects.as_slice() {
            [] => String::new(),
            names => format!(", which inherits from `{}`", names.join("`, `")),
        };
        Fault::permanent(format!(
            "{what} is not permitted by `{rule}` of the project `{}`{inherited}",
            self.name
        ))
    }

    /// Checks an app's namespace against `sourceNamespaces`. Until `default` is defined, an administrator may put its
    /// apps in any namespace. A parent app or an ApplicationSet may not, or permission to deploy to any one namespace
    /// would grant everything.
    pub fn admit_namespace(&self, name: &AppName, by_administrator: bool) -> Result<(), Fault> {
        let Some(namespace) = name.namespace().filter(|_| !(self.implicit && by_administrator)) else {
            return Ok(());
        };
        if self
            .spec
            .source_namespaces
            .iter()
            .any(|pattern| names_namespace(pattern, namespace))
        {
            Ok(())
        } else {
            Err(self.breach(
                format_args!("an app in the namespace `{namespace}`"),
                "sourceNamespaces",
            ))
        }
    }

    pub fn sops_keys(&self) -> SopsKeys {
        if self.name.as_str() == DEFAULT_PROJECT {
            SopsKeys::All
        } else {
            SopsKeys::granted_by(&self.manifest)
        }
    }

    /// Whether an administrator has defined the project. Only then can `sourceRepos` exclude a repository.
    pub fn is_defined(&self) -> bool {
        !self.implicit
    }

    pub fn admit_sources(&self, sources: &[Source]) -> Result<(), Fault> {
        sources
            .iter()
            .try_for_each(|source| self.repositories.admit(source.repo_url.as_str()))
    }

    /// Runs all the project checks that need no cluster.
    pub fn admit_app(&self, app: &App) -> Result<(), Fault> {
        self.admit_namespace(&app.name, !super::owner::is_registered(&app.manifest))?;
        if app.helm_lookup() && self.name.as_str() != DEFAULT_PROJECT && !super::app::wants_lookup(&self.manifest) {
            return Err(Fault::permanent(format!(
                "`coracle/helm-lookup` can read any Secret, so the project `{}` must carry that annotation too",
                self.name
            )));
        }
        self.admit_sources(app.sources())
    }

    pub fn admit_destination(&self, cluster_ref: &ClusterRef, namespace: &str) -> Result<(), Fault> {
        let is_own_cluster = cluster_ref.project.as_deref() == Some(self.name.as_str());
        if self.spec.permit_only_project_scoped_clusters && !is_own_cluster {
            return Err(self.breach(
                format_args!("the cluster `{}`", cluster_ref.name),
                "permitOnlyProjectScopedClusters",
            ));
        }
        let mut allowed = is_own_cluster;
        let mut denied = false;
        let own_server = cluster_ref.server.to_string();
        for Destination {
            server,
            name,
            namespace: namespaces,
        } in &self.spec.destinations
        {
            let by_server = passes(&ClusterKey::new(server).to_string(), &own_server);
            let by_name = passes(name, &cluster_ref.name);
            let here = by_server || by_name;
            let within = passes(namespaces, namespace);
            allowed |= here && within;
            denied |= (!here && name.starts_with('!'))
                || (!here && within && server.starts_with('!'))
                || (here && !within && namespaces.starts_with('!'));
        }
        if allowed && !denied {
            Ok(())
        } else {
            Err(self.breach(
                format_args!("the namespace `{namespace}` of the cluster `{}`", cluster_ref.name),
                "destinations",
            ))
        }
    }

    pub fn admit_object(&self, cluster_ref: &ClusterRef, key: &ObjectKey) -> Result<(), Fault> {
        let spec = &self.spec;
        let namespaced = !key.namespace.is_empty();
        let (scope, allowed, denied) = if namespaced {
            (
                "namespace",
                spec.namespace_resource_whitelist.as_ref(),
                &spec.namespace_resource_blacklist,
            )
        } else {
            (
                "cluster",
                Some(&spec.cluster_resource_whitelist),
                &spec.cluster_resource_blacklist,
            )
        };
        let listed = |list: &Vec<Kinds>| list.iter().any(|kinds| kinds.matches(key));
        if listed(denied) {
            Err(self.breach(key, &format!("{scope}ResourceBlacklist")))
        } else if !allowed.is_none_or(listed) {
            Err(self.breach(key, &format!("{scope}ResourceWhitelist")))
        } else if namespaced {
            self.admit_destination(cluster_ref, &key.namespace)
                .map_err(|fault| fault.context(key))
        } else {
            Ok(())
        }
    }

    /// Checks every object and hook. One violation fails the whole render, so that nothing is written.
    pub fn admit(
        &self,
        cluster_ref: &ClusterRef,
        desired: &Desired,
        excluded: impl Fn(&ObjectKey) -> bool,
    ) -> Result<(), Fault> {
        desired
            .keys()
            .filter(|key| !excluded(key))
            .try_for_each(|key| self.admit_object(cluster_ref, key))
    }
}

impl Spec {
    /// Validates the patterns, because an invalid deny pattern would deny nothing.
    fn check(&self) -> Result<(), String> {
        self.destination_service_accounts
            .iter()
            .try_for_each(DestinationServiceAccount::check)
            .map_err(|cause| format!("`spec.destinationServiceAccounts`: {cause}"))?;
        self.orphaned_resources.iter().try_for_each(OrphanedResources::check)?;
        let lists = [
            &self.cluster_resource_whitelist,
            &self.cluster_resource_blacklist,
            &self.namespace_resource_blacklist,
        ];
        let kinds = lists
            .into_iter()
            .chain(&self.namespace_resource_whitelist)
            .flatten()
            .flat_map(|one| [&one.group, &one.kind, &one.name]);
        let locations = self
            .destinations
            .iter()
            .flat_map(|one| [&one.server, &one.name, &one.namespace]);
        kinds
            .chain(locations)
            .try_for_each(|pattern| glob::check(pattern.trim_start_matches('!')))?;
        self.source_namespaces
            .iter()
            .try_for_each(|pattern| regex(pattern).map_or_else(|| glob::check(pattern), |built| built.map(drop)))
    }
}

//! The `argocd-cm` ConfigMap: health scripts, differences to ignore, kinds to leave alone, and the renderers' options.

mod build_options;
mod customizations;
mod filter;
mod helm_version;
mod keys;
mod projects;
mod rule;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap};

use coracle_protocol::{BuildOptions, ClusterKey, HealthScript, HelmVersion, IgnoreRule, ObjectKey, ScriptLibrary};
use serde::de::DeserializeOwned;

pub use self::{
    build_options::BUILD_OPTIONS,
    helm_version::{HELM_VERSION, keep_helm_version},
    projects::{IMPERSONATION, ProjectSettings},
    rule::{check_rule, rule_applies},
};
use self::{customizations::Customizations, filter::Filter};
use crate::util::json::drop_nulls;
use crate::util::{glob, text::quote};

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// By `GROUP/KIND`, or `KIND` for the core group. Either may hold wildcards.
    scripts: BTreeMap<String, Script>,
    ignore_rules: Vec<IgnoreRule>,
    inclusions: Vec<Filter>,
    exclusions: Vec<Filter>,
    pub build_options: BuildOptions,
    pub helm_version: HelmVersion,
}

#[derive(Clone, Debug)]
struct Script {
    /// Where in the ConfigMap the script is defined.
    label: String,
    script: HealthScript,
}

impl Config {
    /// Parses the ConfigMap's data, or returns all the errors, each with its key. Lua and jq are not compiled here.
    pub fn read(data: &BTreeMap<String, String>, notices: &mut Vec<String>) -> Result<Self, Vec<String>> {
        let mut config = Self::default();
        let mut customizations = Customizations::default();
        let mut errors = Vec::new();
        let mut unused = Vec::new();
        // The single key sorts before the split keys, so that they override it, as in Argo CD.
        for (key, value) in data {
            let result = match (key.as_str(), key.strip_prefix("resource.customizations.")) {
                (BUILD_OPTIONS, _) => {
                    build_options::read(value, &mut unused).map(|options| config.build_options = options)
                }
                (HELM_VERSION, _) => helm_version::read(value).map(|version| config.helm_version = version),
                ("resource.inclusions", _) => filter::read(value).map(|filters| config.inclusions = filters),
                ("resource.exclusions", _) => filter::read(value).map(|filters| config.exclusions = filters),
                ("resource.customizations", _) => customizations.read_single(value, &mut unused),
                (name, _) if ProjectSettings::KEYS.contains(&name) => ProjectSettings::default().read_key(name, value),
                (_, Some(rest)) => customizations.read_split(rest, value, &mut unused),
                (_, None) => keys::judge(key, value, &mut unused),
            };
            errors.extend(result.err().map(|cause| format!("`{key}`: {cause}")));
        }
        if !unused.is_empty() {
            notices.push(format!(
                "accepted, but with no effect in Coracle: {}",
                unused.join(", ")
            ));
        }
        (config.scripts, config.ignore_rules) = customizations.finish();
        if errors.is_empty() { Ok(config) } else { Err(errors) }
    }

    pub fn ignore_rules(&self) -> &[IgnoreRule] {
        &self.ignore_rules
    }

    /// Whether an object is excluded. Exclusions take precedence. Inclusions restrict only the clusters that one of
    /// them matches.
    pub fn excludes(&self, cluster: &ClusterKey, key: &ObjectKey) -> bool {
        let cluster = cluster.to_string();
        let mut inclusions = self
            .inclusions
            .iter()
            .filter(|filter| filter.covers(&cluster))
            .peekable();
        self.exclusions
            .iter()
            .any(|filter| filter.covers(&cluster) && filter.matches(key))
            || (inclusions.peek().is_some() && !inclusions.any(|filter| filter.matches(key)))
    }

    /// Looks in `argocd-cm` and then in the library. In each, an exact kind takes precedence over a wildcard.
    pub fn health_script(&self, library: &ScriptLibrary, group: &str, kind: &str) -> Option<HealthScript> {
        let name = if group.is_empty() {
            kind.to_owned()
        } else {
            format!("{group}/{kind}")
        };
        let configured = find(&self.scripts, &name, |pattern| glob::matches(pattern, &name));
        configured.map(|found| found.script.clone()).or_else(|| {
            let source = find(library, &name, |folder| glob::matches(&folder.replace('_', "*"), &name))?;
            Some(HealthScript {
                source: source.clone(),
                open_libs: true,
            })
        })
    }

    /// Returns each script's location in the ConfigMap, and its source.
    pub fn scripts(&self) -> Vec<(String, &str)> {
        self.scripts
            .values()
            .map(|one| (one.label.clone(), one.script.source.as_str()))
            .collect()
    }
}

/// Returns the exact match, or else the longest matching wildcard. Argo CD picks any wildcard, but the longest is
/// deterministic and the most likely to be intended.
fn find<'a, T>(entries: &'a BTreeMap<String, T>, name: &str, matches: impl Fn(&str) -> bool) -> Option<&'a T> {
    entries.get(name).or_else(|| {
        let candidates = entries.iter().filter(|(pattern, _)| matches(pattern));
        candidates
            .min_by_key(|(pattern, _)| Reverse(pattern.len()))
            .map(|(_, entry)| entry)
    })
}

/// Parses the YAML inside a value. As in Go, a null counts as an absent field.
fn from_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let invalid = |cause: &dyn std::fmt::Display| format!("{} is not valid: {cause}", quote(text));
    let mut value = coracle_yaml::value(text).map_err(|error| invalid(&error))?;
    if value.is_null() {
        return Ok(T::default());
    }
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| invalid(&error))
}

//! An ApplicationSet ("set"): its generators, its template, and the lifecycle of the apps that it generates.

mod changes;
mod generator;
pub mod params;
mod plugin;
mod provider_query;
mod pull_requests;
mod repository_filters;
mod rollout;
mod rollout_cache;
mod scm_provider;
mod state;
#[cfg(test)]
mod subscription_tests;
pub mod template;
#[cfg(test)]
mod tests;
mod view;

use coracle_protocol::{AppName, Settings};
use serde::Deserialize;
use serde_json::Value;

use self::rollout::Strategy;
pub use self::{
    changes::{Wanted, orphaned},
    generator::{Clusters, Generator, Git, List, Paths, Produces},
    plugin::{PluginGenerator, PluginService},
    provider_query::{MapKey, ProviderQuery, SecretKey},
    pull_requests::PullRequests,
    repository_filters::{PathCheck, RepositoryFilters},
    rollout::{Approvals, Member, MemberStatus},
    rollout_cache::{Baseline, RolloutCache},
    scm_provider::ScmProvider,
    state::{Generated, Polling, Removals, SetState, set_due},
    view::SetStatusInputs,
};
use crate::{
    Json,
    k8s::kind::Kind,
    spec::{Handover, metadata, metadata::FORK_REQUESTS},
};

/// The most apps that one generator, or one set, may generate.
pub const MAX_APPS: usize = 5000;

#[derive(Clone, Debug)]
pub struct AppSet {
    pub name: AppName,
    pub manifest: Value,
    pub imported: bool,
    pub handover: Option<Box<Handover>>,
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    /// Kept as JSON and parsed during generation, because one generator's parameters can be substituted into another.
    pub generators: Vec<Value>,
    pub template: Value,
    pub template_patch: String,
    pub go_template: bool,
    pub go_template_options: Vec<String>,
    sync_policy: SyncPolicy,
    strategy: Strategy,
    preserved_fields: Preserved,
    ignore_application_differences: Vec<Ignore>,
    /// Accepted and ignored: as in current Argo CD, nested selectors always apply.
    apply_nested_selectors: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SyncPolicy {
    preserve_resources_on_deletion: bool,
    applications_sync: Changes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Changes {
    #[default]
    Sync,
    CreateOnly,
    CreateUpdate,
    CreateDelete,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Preserved {
    annotations: Vec<String>,
    labels: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Ignore {
    name: String,
    pub json_pointers: Vec<String>,
    pub jq_path_expressions: Vec<String>,
}

/// Whether a set's pull request generators accept all pull requests from forks.
pub fn takes_forks(set: &Value) -> bool {
    set.annotation(FORK_REQUESTS) == Some("true")
}

/// Returns the type of a generator in the set that calls a Git provider's API or a plugin, if there is one. What such a
/// generator produces can change while all of the set's stored inputs stay the same.
pub fn polled_generator(set: &Value) -> Option<&'static str> {
    let generators = set.list("/spec/generators");
    ["pullRequest", "scmProvider", "plugin"]
        .into_iter()
        .find(|kind| generators.iter().any(|one| generator::uses(one, kind)))
}

impl AppSet {
    pub fn read(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Self, String> {
        let (name, manifest, import_options) = metadata::read(Kind::Set, object, settings)?;
        let mut fields = manifest.at("/spec").clone();
        // Nulls are kept in the generators and the template, where they can be data.
        let [generators, template] = ["generators", "template"].map(|name| fields.cut("", name).unwrap_or_default());
        if generators.list("").is_empty() || !template.is_object() {
            return Err("`spec` needs a list of `generators` and a `template`".into());
        }
        crate::util::json::drop_nulls(&mut fields);
        let spec = Spec {
            generators: generators.list("").to_vec(),
            template,
            ..crate::util::json::parse("spec", &fields)?
        };
        for (index, generator) in spec.generators.iter().enumerate() {
            generator::check(generator, &format!("spec.generators[{index}]"), 0, notices)?;
        }
        let options = ["default", "invalid", "zero", "error"].map(|value| format!("missingkey={value}"));
        if let Some(option) = spec.go_template_options.iter().find(|option| !options.contains(option)) {
            return Err(format!("`spec.goTemplateOptions`: `{option}` is not supported"));
        }
        spec.strategy
            .check()
            .map_err(|cause| format!("`spec.strategy`: {cause}"))?;
        if spec.template_patch.contains("{{") && !spec.go_template {
            notices.push("`spec.templatePatch` is read in the simple syntax, as `goTemplate` is not set".into());
        }
        Ok(Self {
            name,
            manifest,
            imported: import_options.imported,
            handover: import_options.handover,
            spec,
        })
    }

    pub fn uses_clusters(&self) -> bool {
        self.spec.generators.iter().any(|one| generator::uses(one, "clusters"))
    }

    pub fn updates(&self) -> bool {
        matches!(
            self.spec.sync_policy.applications_sync,
            Changes::Sync | Changes::CreateUpdate
        )
    }

    pub fn deletes(&self) -> bool {
        matches!(
            self.spec.sync_policy.applications_sync,
            Changes::Sync | Changes::CreateDelete
        )
    }

    pub fn ignore_rules<'a>(&'a self, app: &'a AppName) -> impl Iterator<Item = &'a Ignore> {
        self.spec
            .ignore_application_differences
            .iter()
            .filter(|rule| rule.name.is_empty() || rule.name == app.short())
    }
}

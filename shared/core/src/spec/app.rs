//! A validated Application.

use std::time::Duration;

use coracle_protocol::{
    AppName, AppSpec, Automated, Backoff, IgnoreRule, Reference, Retry, Settings, Source, Timestamp, api::PolicyChange,
    is_namespace, parse_duration,
};
use serde_json::{Value, json};

use super::{ImportOptions, Rollout, fields, metadata, project::DEFAULT_PROJECT, source};
use crate::{
    Json,
    k8s::{SyncOptions, kind::Kind},
    util::json::words,
};

pub(super) const SYNC_TIMEOUT: &str = "coracle/sync-timeout";
pub(super) const HELM_LOOKUP: &str = "coracle/helm-lookup";
pub(super) const DEPENDS_ON: &str = "coracle/depends-on";
pub(super) const AUTO_ROLLBACK: &str = "coracle/auto-rollback";
const MAX_DEPENDENCIES: usize = 64;
const DELETION_APPROVED: &str = "argocd.argoproj.io/deletion-approved";
const INERT_ANNOTATIONS: [&str; 3] = [
    "argocd.argoproj.io/compare-options",
    "argocd.argoproj.io/manifest-generate-paths",
    "argocd.argoproj.io/refresh",
];

#[derive(Clone, Debug)]
pub struct App {
    pub name: AppName,
    /// The manifest that is stored: the user's, without its status or the fields that an API server adds.
    pub manifest: Value,
    pub spec: AppSpec,
    pub options: SyncOptions,
    pub retry: Option<RetryPolicy>,
    pub sync_timeout: Duration,
    pub deletion_approved: Option<Timestamp>,
    pub depends_on: Vec<AppName>,
    pub import_options: ImportOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    pub limit: u32,
    pub backoff: Backoff,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            limit: 5,
            backoff: Backoff::new(Duration::from_secs(5), 2, Duration::from_mins(3)),
        }
    }
}

impl App {
    pub fn read(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Self, Vec<String>> {
        let name = metadata::name(object, settings).map_err(|cause| vec![cause])?;
        let mut manifest = metadata::normalize(object, &name, settings);
        let import_options = ImportOptions::take(&mut manifest);
        let mut errors = metadata::errors(Kind::App, object, &manifest);
        errors.extend(import_options.clone().err());
        if let Some(spec) = manifest.get_mut("spec") {
            fields::validate_fields("spec", spec, &mut errors, notices);
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let app = Self::build(name, manifest, settings, notices).map_err(|cause| vec![cause])?;
        Ok(Self {
            import_options: import_options.unwrap_or_default().with_imported_status(object),
            ..app
        })
    }

    fn build(name: AppName, manifest: Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Self, String> {
        let mut spec: AppSpec = crate::util::json::parse("spec", manifest.at("/spec"))?;
        // ApplicationSets often use `*` for apps whose objects all name their own namespace.
        if spec.destination.namespace == "*" {
            spec.destination.namespace.clear();
        }
        for source in spec.source.iter_mut().chain(&mut spec.sources) {
            source.tool = std::mem::take(&mut source.tool).without_empty_blocks();
        }
        check_spec(&spec, notices)?;
        let mut options = SyncOptions::of_app(&spec.sync_policy.sync_options, notices)?;
        options
            .namespace_metadata
            .clone_from(&spec.sync_policy.managed_namespace_metadata);
        if options.namespace_metadata.is_some() && !options.create_namespace {
            notices
                .push("`managedNamespaceMetadata` has no effect without the sync option `CreateNamespace=true`".into());
        }
        options.takeover.also = manifest
            .annotation("argocd.argoproj.io/client-side-apply-migration-manager")
            .map(str::to_owned);
        let approved = manifest.annotation(DELETION_APPROVED);
        let approved = approved.map(|text| {
            Timestamp::parse(text).ok_or(format!("`{DELETION_APPROVED}`: `{text}` is not an RFC 3339 time"))
        });
        let deletion_approved = approved.transpose()?;
        let inert = INERT_ANNOTATIONS
            .iter()
            .filter(|name| manifest.annotation(name).is_some());
        notices.extend(inert.map(|name| format!("the annotation `{name}` has no effect")));
        let retry = spec.sync_policy.retry.as_ref().map(read_retry).transpose()?;
        let sync_timeout = match manifest.annotation(SYNC_TIMEOUT).map(parse_duration) {
            None => settings.sync_timeout,
            Some(Ok(timeout)) if !timeout.is_zero() => timeout,
            Some(Ok(_)) => return Err(format!("`{SYNC_TIMEOUT}` must be more than zero")),
            Some(Err(cause)) => return Err(format!("`{SYNC_TIMEOUT}`: {cause}")),
        };
        let depends_on = dependencies(&manifest, settings).map_err(|cause| format!("`{DEPENDS_ON}`: {cause}"))?;
        if depends_on.contains(&name) {
            return Err(format!("`{DEPENDS_ON}`: an app cannot depend on itself"));
        }
        Ok(Self {
            name,
            manifest,
            spec,
            options,
            retry,
            sync_timeout,
            deletion_approved,
            depends_on,
            import_options: ImportOptions::default(),
        })
    }

    /// Returns the manifest with the sync policy changes from `app set`.
    pub fn with_policy(manifest: &Value, change: PolicyChange) -> Result<Value, String> {
        let mut manifest = manifest.clone();
        match change.automated {
            Some(false) => drop(manifest.cut("/spec/syncPolicy", "automated")),
            Some(true) if manifest.at("/spec/syncPolicy/automated").is_object() => {
                drop(manifest.cut("/spec/syncPolicy/automated", "enabled"));
            }
            Some(true) => manifest.put(&["spec", "syncPolicy", "automated"], json!({})),
            None => {}
        }
        for (name, value) in [
            ("prune", change.prune),
            ("selfHeal", change.self_heal),
            ("allowEmpty", change.allow_empty),
        ] {
            let Some(value) = value else { continue };
            if !manifest.at("/spec/syncPolicy/automated").is_object() {
                return Err(format!(
                    "`{name}` is a setting of automatic sync, which is off: add `--sync-policy automated`"
                ));
            }
            manifest.put(&["spec", "syncPolicy", "automated", name], value.into());
        }
        Ok(manifest)
    }

    /// Returns the app's sources. There is always at least one.
    pub fn sources(&self) -> &[Source] {
        self.spec.all_sources()
    }

    pub fn references(&self) -> Vec<Reference> {
        self.sources().iter().map(Source::reference).collect()
    }

    /// Removes the jq paths of ignore rules that are not in `reviewed`, and returns whether there were any. In a
    /// preview, a jq path could probe a live Secret's content.
    pub fn without_new_queries(&mut self, reviewed: Option<&Self>) -> bool {
        let is_new =
            |rule: &&mut IgnoreRule| reviewed.is_none_or(|reviewed| !reviewed.spec.ignore_differences.contains(rule));
        let new = self.spec.ignore_differences.iter_mut().filter(is_new);
        new.map(|rule| std::mem::take(&mut rule.jq_path_expressions).len())
            .sum::<usize>()
            > 0
    }

    /// Whether Helm's `lookup` may read the cluster for this app.
    pub fn helm_lookup(&self) -> bool {
        wants_lookup(&self.manifest)
    }

    pub fn rolls_back(&self) -> bool {
        self.manifest.annotation(AUTO_ROLLBACK) == Some("true")
    }

    /// Turns on automatic sync for an app in an ApplicationSet's rollout. The rollout decides when the app may sync.
    pub fn under(mut self, rollout: Option<&Rollout>) -> Self {
        if let Some(&Rollout { prune, allow_empty, .. }) = rollout {
            self.spec.sync_policy.automated = Some(Automated {
                prune,
                allow_empty,
                ..Automated::default()
            });
        }
        self
    }

    pub fn automated(&self) -> Option<Automated> {
        self.spec
            .sync_policy
            .automated
            .filter(|automated| automated.enabled != Some(false))
    }
}

/// Like [`App::automated`], for a `spec` that has not been validated.
pub fn automated_in(spec: &Value) -> Option<Automated> {
    let block = spec.at("/syncPolicy/automated");
    let enabled = block.at("/enabled").as_bool();
    (block.is_object() && enabled != Some(false)).then(|| Automated {
        enabled,
        prune: block.at("/prune") == true,
        self_heal: block.at("/selfHeal") == true,
        allow_empty: block.at("/allowEmpty") == true,
    })
}

pub(crate) fn wants_lookup(manifest: &Value) -> bool {
    manifest.annotation(HELM_LOOKUP) == Some("true")
}

pub fn project_of(manifest: &Value) -> &str {
    manifest.non_empty("/spec/project").unwrap_or(DEFAULT_PROJECT)
}

pub fn dependencies(manifest: &Value, settings: &Settings) -> Result<Vec<AppName>, String> {
    let name = |word: &str| {
        word.parse::<AppName>()
            .map(|name| name.within(&settings.control_namespace))
    };
    let names: Vec<_> = words(manifest.annotation(DEPENDS_ON))
        .map(name)
        .collect::<Result<_, _>>()
        .map_err(|error| error.to_string())?;
    if names.len() > MAX_DEPENDENCIES {
        Err(format!("it may name up to {MAX_DEPENDENCIES} apps"))
    } else {
        Ok(names)
    }
}

fn check_spec(spec: &AppSpec, notices: &mut Vec<String>) -> Result<(), String> {
    let destination = &spec.destination;
    if !spec.project.is_empty()
        && !spec
            .project
            .parse::<AppName>()
            .is_ok_and(|name| name.namespace().is_none())
    {
        return Err(format!("`spec.project`: `{}` is not a project's name", spec.project));
    }
    if destination.server.is_empty() == destination.name.is_empty() {
        return Err("`spec.destination` needs exactly one of `server` and `name`".into());
    }
    if !destination.namespace.is_empty() && !is_namespace(&destination.namespace) {
        return Err(format!(
            "`spec.destination.namespace`: `{}` is not a namespace name",
            destination.namespace
        ));
    }
    if [&destination.server, &destination.name]
        .iter()
        .any(|text| text.len() > 255)
    {
        return Err("a server or cluster name may take up to 255 bytes".into());
    }
    for rule in &spec.ignore_differences {
        super::config::check_rule(rule).map_err(|cause| format!("`spec.ignoreDifferences`: {cause}"))?;
    }
    source::check_all(spec, notices)
}

fn read_retry(retry: &Retry) -> Result<RetryPolicy, String> {
    let default = RetryPolicy::default();
    let duration = |name: &str, text: Option<&str>, default| {
        text.map_or(Ok(default), parse_duration)
            .map_err(|cause| format!("`spec.syncPolicy.retry.backoff.{name}`: {cause}"))
    };
    Ok(RetryPolicy {
        limit: u32::try_from(retry.limit).unwrap_or(u32::MAX),
        backoff: Backoff {
            first: duration("duration", retry.backoff.duration.as_deref(), default.backoff.first)?,
            factor: retry.backoff.factor.unwrap_or(default.backoff.factor).max(1),
            max: duration(
                "maxDuration",
                retry.backoff.max_duration.as_deref(),
                default.backoff.max,
            )?,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::application;

    #[test]
    fn a_spec_shows_the_automated_policy_that_the_app_follows() {
        for (block, is_on) in [
            (json!(null), false),
            (json!({"enabled": false, "prune": true}), false),
            (json!({}), true),
            (json!({"enabled": null, "prune": true}), true),
            (json!({"enabled": true, "selfHeal": true, "allowEmpty": true}), true),
        ] {
            let mut manifest = application();
            manifest.put(&["spec", "syncPolicy", "automated"], block.clone());
            let app = App::read(&manifest, &Settings::default(), &mut Vec::new()).unwrap();
            assert_eq!(app.automated().is_some(), is_on, "{block}");
            assert_eq!(automated_in(manifest.at("/spec")), app.automated(), "{block}");
            assert_ne!(
                app.manifest.pointer("/spec/syncPolicy/automated"),
                Some(&Value::Null),
                "a null is never stored"
            );
        }
    }
}

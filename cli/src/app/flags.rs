//! The flags of `argocd app create`, `set` and `unset`, as edits of an Application.

use clap::{Arg, Args, ValueEnum};
use coracle_protocol::{Edit, EditAction, EditRequest, api::PolicyChange};
use serde_json::{Value, json};

type Pair = (String, String);

pub(crate) fn pair(text: &str) -> Result<Pair, &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("it must be `KEY=VALUE`")
}

trait ArgExt {
    /// Takes `--flag` and `--flag=false`, as `argocd` does.
    fn optional_bool(self) -> Self;
}

impl ArgExt for Arg {
    fn optional_bool(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_possible_values(true)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Policy {
    #[value(alias = "manual")]
    None,
    #[value(aliases = ["auto", "automatic"])]
    Automated,
}

#[derive(Args)]
pub(super) struct Settings {
    /// The app's project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// A label of the app; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<Pair>,
    /// An annotation of the app; may be repeated
    #[arg(long, alias = "annotation", value_name = "KEY=VALUE", value_parser = pair)]
    annotations: Vec<Pair>,
    /// Add the resources finalizer, so that a parent app or ApplicationSet that removes the app deletes its objects too
    #[arg(long)]
    set_finalizer: bool,
    /// The number of syncs to keep in the history
    #[arg(long, value_name = "COUNT")]
    revision_history_limit: Option<u32>,

    /// The URL of the Git repository, chart repository or registry
    #[arg(long, value_name = "URL", help_heading = "Source")]
    repo: Option<String>,
    /// The directory in the repository
    #[arg(long, help_heading = "Source")]
    path: Option<String>,
    /// The branch, tag, commit or chart version to track
    #[arg(long, help_heading = "Source")]
    revision: Option<String>,
    /// The position of the source to change in a multi-source app, starting at 1
    #[arg(long, value_name = "N", help_heading = "Source")]
    source_position: Option<usize>,
    /// Include the subdirectories of a plain directory
    #[arg(long, optional_bool(), help_heading = "Source")]
    directory_recurse: Option<bool>,
    /// Include only the files that match this glob
    #[arg(long, value_name = "GLOB", help_heading = "Source")]
    directory_include: Option<String>,
    /// Exclude the files that match this glob
    #[arg(long, value_name = "GLOB", help_heading = "Source")]
    directory_exclude: Option<String>,
    /// Render with this config management plugin
    #[arg(long, value_name = "NAME", help_heading = "Source")]
    config_management_plugin: Option<String>,
    /// An environment variable for the plugin; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, help_heading = "Source")]
    plugin_env: Vec<Pair>,

    /// The cluster's URL; `https://kubernetes.default.svc` is the default cluster
    #[arg(long, value_name = "URL", conflicts_with = "dest_name", help_heading = "Destination")]
    dest_server: Option<String>,
    /// The cluster's name; `in-cluster` is the default cluster
    #[arg(long, value_name = "NAME", help_heading = "Destination")]
    dest_name: Option<String>,
    /// The namespace for objects that do not set their own
    #[arg(long, value_name = "NAME", help_heading = "Destination")]
    dest_namespace: Option<String>,

    /// Whether the app syncs automatically
    #[arg(long, value_enum, value_name = "POLICY", help_heading = "Syncing")]
    sync_policy: Option<Policy>,
    /// Prune during automated syncs
    #[arg(long, optional_bool(), help_heading = "Syncing")]
    auto_prune: Option<bool>,
    /// Revert drift in the cluster automatically
    #[arg(long, optional_bool(), help_heading = "Syncing")]
    self_heal: Option<bool>,
    /// Allow the app to render no objects
    #[arg(long, optional_bool(), help_heading = "Syncing")]
    allow_empty: Option<bool>,
    /// Add a sync option such as `CreateNamespace=true`, or remove one by prefixing it with `!`; may be repeated
    #[arg(long, value_name = "OPTION", help_heading = "Syncing")]
    sync_option: Vec<String>,
    /// The number of times to retry a failed sync; 0 removes the setting
    #[arg(long, value_name = "COUNT", help_heading = "Syncing")]
    sync_retry_limit: Option<u32>,

    /// The chart's name in a chart repository
    #[arg(long, value_name = "NAME", help_heading = "Helm")]
    helm_chart: Option<String>,
    /// The Helm release name [default: the app's name]
    #[arg(long, value_name = "NAME", help_heading = "Helm")]
    release_name: Option<String>,
    /// A values file in the repository; may be repeated, and replaces the app's whole list
    #[arg(long, value_name = "FILE", help_heading = "Helm")]
    values: Vec<String>,
    /// Set a Helm value; may be repeated
    #[arg(short = 'p', long, visible_alias = "parameter", value_name = "KEY=VALUE", value_parser = pair, help_heading = "Helm")]
    helm_set: Vec<Pair>,
    /// Set a Helm value as a string; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair, help_heading = "Helm")]
    helm_set_string: Vec<Pair>,
    /// Set a Helm value from a file in the repository; may be repeated
    #[arg(long, value_name = "KEY=FILE", value_parser = pair, help_heading = "Helm")]
    helm_set_file: Vec<Pair>,
    /// Skip the chart's CRDs
    #[arg(long, optional_bool(), help_heading = "Helm")]
    helm_skip_crds: Option<bool>,
    /// Ignore values files that do not exist
    #[arg(long, optional_bool(), help_heading = "Helm")]
    ignore_missing_value_files: Option<bool>,

    /// Override an image, as in `nginx:1.28` or `nginx=mirror/nginx:1.28`; may be repeated
    #[arg(long, value_name = "IMAGE", help_heading = "Kustomize")]
    kustomize_image: Vec<String>,
    /// Override a workload's replica count; may be repeated
    #[arg(long, value_name = "NAME=COUNT", value_parser = pair, help_heading = "Kustomize")]
    kustomize_replica: Vec<Pair>,
    /// A prefix for every object's name
    #[arg(long, value_name = "TEXT", help_heading = "Kustomize")]
    nameprefix: Option<String>,
    /// A suffix for every object's name
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Kustomize")]
    namesuffix: Option<String>,
    /// Override the namespace of every object
    #[arg(long, value_name = "NAME", help_heading = "Kustomize")]
    kustomize_namespace: Option<String>,
}

#[derive(Default)]
struct Edits(Vec<Edit>);

impl Edits {
    fn push(&mut self, path: &str, actions: impl IntoIterator<Item = EditAction>) {
        let path: Vec<_> = path.split('.').map(str::to_owned).collect();
        self.0.extend(actions.into_iter().map(|action| Edit {
            path: path.clone(),
            action,
        }));
    }

    /// Edits a label or an annotation. Its key may contain dots, so the key is not split like a path.
    fn push_key(&mut self, map: &str, key: String, action: EditAction) {
        self.0.push(Edit {
            path: vec!["metadata".into(), map.into(), key],
            action,
        });
    }

    /// Sets a field, or removes it if the value is empty or false, since Argo CD's JSON omits such values.
    fn set(&mut self, path: &str, value: Option<impl Into<Value>>) {
        let action = |value: Value| {
            if value == "" || value == false {
                EditAction::Unset
            } else {
                EditAction::Set(value)
            }
        };
        self.push(path, value.map(Into::into).map(action));
    }

    fn add_named(&mut self, path: &str, field: &str, pairs: Vec<Pair>) {
        self.push(
            path,
            pairs
                .into_iter()
                .map(|(name, value)| EditAction::Add(json!({"name": name, field: value}))),
        );
    }
}

impl Settings {
    pub(super) fn request(self) -> EditRequest {
        let mut edits = Edits::default();
        for (map, pairs) in [("labels", self.label), ("annotations", self.annotations)] {
            for (key, value) in pairs {
                edits.push_key(map, key, EditAction::Set(value.into()));
            }
        }
        let finalizer = self
            .set_finalizer
            .then(|| EditAction::Add("resources-finalizer.argocd.argoproj.io".into()));
        edits.push("metadata.finalizers", finalizer);
        // A destination has a server or a name, and never both.
        edits.push(
            "spec.destination.name",
            self.dest_server.as_ref().map(|_| EditAction::Unset),
        );
        edits.push(
            "spec.destination.server",
            self.dest_name.as_ref().map(|_| EditAction::Unset),
        );
        for (path, text) in [
            ("spec.project", self.project),
            ("spec.destination.server", self.dest_server),
            ("spec.destination.name", self.dest_name),
            ("spec.destination.namespace", self.dest_namespace),
            ("source.repoURL", self.repo),
            ("source.path", self.path),
            ("source.targetRevision", self.revision),
            ("source.chart", self.helm_chart),
            ("source.directory.include", self.directory_include),
            ("source.directory.exclude", self.directory_exclude),
            ("source.plugin.name", self.config_management_plugin),
            ("source.helm.releaseName", self.release_name),
            ("source.kustomize.namePrefix", self.nameprefix),
            ("source.kustomize.nameSuffix", self.namesuffix),
            ("source.kustomize.namespace", self.kustomize_namespace),
        ] {
            edits.set(path, text);
        }
        edits.set("spec.revisionHistoryLimit", self.revision_history_limit);
        edits.set("source.directory.recurse", self.directory_recurse);
        edits.set("source.helm.skipCrds", self.helm_skip_crds);
        edits.set("source.helm.ignoreMissingValueFiles", self.ignore_missing_value_files);
        edits.set(
            "source.helm.valueFiles",
            Some(self.values).filter(|files| !files.is_empty()),
        );
        edits.add_named("source.helm.parameters", "value", self.helm_set);
        let string = |(name, value)| EditAction::Add(json!({"name": name, "value": value, "forceString": true}));
        edits.push("source.helm.parameters", self.helm_set_string.into_iter().map(string));
        edits.add_named("source.helm.fileParameters", "path", self.helm_set_file);
        edits.add_named("source.plugin.env", "value", self.plugin_env);
        edits.add_named("source.kustomize.replicas", "count", self.kustomize_replica);
        edits.push(
            "source.kustomize.images",
            self.kustomize_image.into_iter().map(|one| EditAction::Add(one.into())),
        );
        let option = |text: &String| match text.strip_prefix('!') {
            Some(unwanted) => EditAction::Remove(unwanted.into()),
            None => EditAction::Add(text.as_str().into()),
        };
        edits.push("spec.syncPolicy.syncOptions", self.sync_option.iter().map(option));
        match self.sync_retry_limit {
            Some(0) => edits.push("spec.syncPolicy.retry", [EditAction::Unset]),
            limit => edits.set("spec.syncPolicy.retry.limit", limit),
        }
        let policy = PolicyChange {
            automated: self.sync_policy.map(|policy| policy == Policy::Automated),
            prune: self.auto_prune,
            self_heal: self.self_heal,
            allow_empty: self.allow_empty,
        };
        EditRequest {
            policy,
            edits: edits.0,
            source_position: self.source_position,
        }
    }
}

#[derive(Args)]
pub(super) struct Removals {
    /// Remove a Helm parameter; may be repeated
    #[arg(short, long, value_name = "KEY")]
    parameter: Vec<String>,
    /// Remove a Helm values file; may be repeated
    #[arg(long, value_name = "FILE")]
    values: Vec<String>,
    /// Remove the inline Helm values (`values` and `valuesObject`)
    #[arg(long)]
    values_literal: bool,
    /// Remove a Kustomize image override, by image name; may be repeated
    #[arg(long, value_name = "IMAGE")]
    kustomize_image: Vec<String>,
    /// Remove a Kustomize replica override, by workload name; may be repeated
    #[arg(long, value_name = "NAME")]
    kustomize_replica: Vec<String>,
    /// Remove the Kustomize name prefix
    #[arg(long)]
    nameprefix: bool,
    /// Remove the Kustomize name suffix
    #[arg(long)]
    namesuffix: bool,
    /// Remove a plugin environment variable; may be repeated
    #[arg(long, value_name = "KEY")]
    plugin_env: Vec<String>,
    /// Remove a label; may be repeated
    #[arg(short, long, value_name = "KEY")]
    label: Vec<String>,
    /// Remove an annotation; may be repeated
    #[arg(long, alias = "annotation", value_name = "KEY")]
    annotations: Vec<String>,
    /// The position of the source to change in a multi-source app, starting at 1
    #[arg(long, value_name = "N")]
    source_position: Option<usize>,
}

impl Removals {
    pub(super) fn request(self) -> EditRequest {
        let mut edits = Edits::default();
        for (path, names) in [
            ("source.helm.parameters", self.parameter),
            ("source.helm.valueFiles", self.values),
            ("source.kustomize.images", self.kustomize_image),
            ("source.kustomize.replicas", self.kustomize_replica),
            ("source.plugin.env", self.plugin_env),
        ] {
            edits.push(path, names.into_iter().map(EditAction::Remove));
        }
        for (path, wanted) in [
            ("source.helm.values", self.values_literal),
            ("source.helm.valuesObject", self.values_literal),
            ("source.kustomize.namePrefix", self.nameprefix),
            ("source.kustomize.nameSuffix", self.namesuffix),
        ] {
            edits.push(path, wanted.then_some(EditAction::Unset));
        }
        for (map, keys) in [("labels", self.label), ("annotations", self.annotations)] {
            for key in keys {
                edits.push_key(map, key, EditAction::Unset);
            }
        }
        EditRequest {
            edits: edits.0,
            source_position: self.source_position,
            ..EditRequest::default()
        }
    }
}

//! How the types of `protocol` are hashed. The names in quotes are part of the table's format.

use coracle_protocol::{
    ApiResource, AppName, BuildOptions, ClusterKey, Content, Directory, Fault, Frame, HealthScript, Helm,
    HelmFileParameter, HelmParameter, HelmVersion, IgnoreRule, Jsonnet, JsonnetVariable, Kustomize, KustomizeReplica,
    NamespaceMetadata, Nondeterministic, ObjectKey, Plugin, PluginCall, PluginCommand, PluginDiscovery,
    PluginParameter, PluginSearch, PluginSpec, PluginVariable, Question, Reads, Reference, RenderSettings, RepoUrl,
    Revision, Source, Timestamp, Tool,
};
use serde_json::{Value, json};

use super::{
    DigestInput,
    input::{digest_as_json, digest_fields, digest_variants},
};

digest_as_json!(AppName, ClusterKey, RepoUrl, Revision, Timestamp);

digest_fields!(ObjectKey {
    group: "group",
    kind: "kind",
    namespace: "namespace",
    name: "name"
});
impl DigestInput for Fault {
    fn digest_input(&self) -> Value {
        let Self {
            message,
            transient,
            from_table: _,
        } = self;
        json!({"message": message, "passing": transient})
    }
}
digest_fields!(NamespaceMetadata {
    labels: "labels",
    annotations: "annotations"
});
digest_fields!(HealthScript {
    source: "source",
    open_libs: "openLibs"
});
digest_fields!(IgnoreRule {
    group: "group",
    kind: "kind",
    name: "name",
    namespace: "namespace",
    json_pointers: "jsonPointers",
    jq_path_expressions: "jqPathExpressions",
    managed_fields_managers: "managedFieldsManagers",
});

digest_fields!(Reference { url: "url", target: "target" } unless_default { content: "content" });

impl DigestInput for Content {
    fn digest_input(&self) -> Value {
        match self {
            Self::Tree => json!("tree"),
            Self::PrefixedTree(prefix) => json!({"prefixedTree": prefix}),
            Self::Chart(name) => json!({"chart": name}),
            Self::File => json!("file"),
            Self::PullRequests => json!("requests"),
        }
    }
}

impl DigestInput for Source {
    fn digest_input(&self) -> Value {
        let Self {
            repo_url,
            target_revision,
            path,
            chart,
            alias,
            tag_prefix,
            tool,
        } = self;
        let Tool {
            directory,
            helm,
            kustomize,
            plugin,
        } = tool;
        let required = [
            ("repoURL", repo_url.digest_input()),
            ("targetRevision", target_revision.digest_input()),
            ("path", path.digest_input()),
        ];
        let optional = [
            ("chart", chart.digest_input()),
            ("ref", alias.digest_input()),
            ("tagPrefix", tag_prefix.digest_input()),
            ("directory", directory.digest_input()),
            ("helm", helm.digest_input()),
            ("kustomize", kustomize.digest_input()),
            ("plugin", plugin.digest_input()),
        ];
        let in_use = optional
            .into_iter()
            .filter(|(_, value)| !value.is_null() && value != "");
        required.into_iter().chain(in_use).collect()
    }
}

digest_fields!(
    Directory { recurse: "recurse", include: "include", exclude: "exclude" }
    unless_default { jsonnet: "jsonnet" }
);
digest_fields!(Jsonnet {
    ext_vars: "extVars",
    tlas: "tlas",
    libs: "libs"
});
digest_fields!(JsonnetVariable {
    name: "name",
    value: "value",
    code: "code"
});
digest_fields!(
    Helm {
        release_name: "releaseName",
        namespace: "namespace",
        value_files: "valueFiles",
        ignore_missing_value_files: "ignoreMissingValueFiles",
        values: "values",
        values_object: "valuesObject",
        parameters: "parameters",
        kube_version: "kubeVersion",
        api_versions: "apiVersions",
        skip_crds: "skipCrds",
        skip_tests: "skipTests",
        skip_schema_validation: "skipSchemaValidation",
    }
    unless_default { file_parameters: "fileParameters", pass_credentials: "passCredentials", version: "version" }
);
digest_variants!(HelmVersion { V3: "v3", V4: "v4" });
digest_fields!(HelmParameter {
    name: "name",
    value: "value",
    force_string: "forceString"
});
digest_fields!(HelmFileParameter {
    name: "name",
    path: "path"
});
digest_fields!(Kustomize {
    name_prefix: "namePrefix",
    name_suffix: "nameSuffix",
    images: "images",
    replicas: "replicas",
    common_labels: "commonLabels",
    force_common_labels: "forceCommonLabels",
    label_without_selector: "labelWithoutSelector",
    label_include_templates: "labelIncludeTemplates",
    common_annotations: "commonAnnotations",
    force_common_annotations: "forceCommonAnnotations",
    common_annotations_envsubst: "commonAnnotationsEnvsubst",
    namespace: "namespace",
    patches: "patches",
    components: "components",
    ignore_missing_components: "ignoreMissingComponents",
    kube_version: "kubeVersion",
    api_versions: "apiVersions",
});
digest_fields!(KustomizeReplica {
    name: "name",
    count: "count"
});
digest_fields!(PluginCall {
    name: "name",
    env: "env",
    parameters: "parameters"
});
digest_fields!(PluginVariable {
    name: "name",
    value: "value"
});
digest_fields!(PluginParameter { name: "name" } unless_default { string: "string", array: "array", map: "map" });

digest_fields!(
    RenderSettings { kustomize: "kustomize", plugins: "plugins" }
    unless_default { helm_version: "helm_version" }
);
digest_fields!(BuildOptions {
    enable_helm: "enable_helm",
    unrestricted: "unrestricted",
    reorder: "reorder",
    helm_kube_version: "helm_kube_version",
    helm_api_versions: "helm_api_versions",
});
digest_fields!(Plugin {
    name: "name",
    time_limit: "time_limit",
    spec: "spec"
});
digest_fields!(PluginSpec {
    version: "version",
    init: "init",
    generate: "generate",
    discover: "discover",
    preserve_file_mode: "preserveFileMode",
});
digest_fields!(PluginCommand {
    command: "command",
    args: "args"
});
digest_fields!(PluginDiscovery {
    file_name: "fileName",
    find: "find"
});
digest_fields!(PluginSearch {
    glob: "glob",
    command: "command",
    args: "args"
});

digest_fields!(Reads {
    paths: "paths",
    further_paths: "further_paths",
    contents: "contents",
    capabilities: "capabilities",
    commit: "commit",
    remotes: "remotes",
    lookups: "lookups",
});
digest_fields!(Question {
    resource: "resource",
    namespace: "namespace",
    name: "name"
});
digest_fields!(ApiResource {
    group: "group",
    version: "version",
    kind: "kind",
    plural: "plural",
    namespaced: "namespaced",
});
digest_fields!(Nondeterministic {
    kind: "kind",
    name: "name",
    fields: "fields"
});
digest_fields!(Frame { lines: "lines", is_hash: "is_hash" } unless_default { generated: "generated", replaced: "replaced", is_applied: "is_applied" });

//! Which fields of an Application's `spec` Coracle acts on.

use serde_json::Value;

use crate::util::json::is_zero;

/// The fields that are implemented, by container. A container is a map or list whose fields are validated individually.
const IMPLEMENTED: &[(&str, &[&str])] = &[
    ("spec", &["project", "revisionHistoryLimit"]),
    ("spec.destination", &["server", "name", "namespace"]),
    (
        "spec.ignoreDifferences",
        &[
            "group",
            "kind",
            "name",
            "namespace",
            "jsonPointers",
            "jqPathExpressions",
            "managedFieldsManagers",
        ],
    ),
    ("spec.syncPolicy.managedNamespaceMetadata", &["labels", "annotations"]),
    (
        "spec.source",
        &["repoURL", "targetRevision", "path", "chart", "ref", "tagPrefix"],
    ),
    ("spec.source.directory", &["recurse", "include", "exclude"]),
    ("spec.source.directory.jsonnet", &["libs"]),
    ("spec.source.directory.jsonnet.extVars", &["name", "value", "code"]),
    ("spec.source.directory.jsonnet.tlas", &["name", "value", "code"]),
    (
        "spec.source.helm",
        &[
            "releaseName",
            "namespace",
            "valueFiles",
            "ignoreMissingValueFiles",
            "values",
            "valuesObject",
            "kubeVersion",
            "apiVersions",
            "skipCrds",
            "skipTests",
            "skipSchemaValidation",
            "passCredentials",
            "version",
        ],
    ),
    ("spec.source.helm.fileParameters", &["name", "path"]),
    ("spec.source.helm.parameters", &["name", "value", "forceString"]),
    (
        "spec.source.kustomize",
        &[
            "namePrefix",
            "nameSuffix",
            "images",
            "commonLabels",
            "forceCommonLabels",
            "labelWithoutSelector",
            "labelIncludeTemplates",
            "commonAnnotations",
            "forceCommonAnnotations",
            "commonAnnotationsEnvsubst",
            "namespace",
            "components",
            "ignoreMissingComponents",
            "kubeVersion",
            "apiVersions",
        ],
    ),
    ("spec.source.kustomize.patches", &["path", "patch", "target", "options"]),
    ("spec.source.kustomize.replicas", &["name", "count"]),
    ("spec.source.plugin", &["name"]),
    ("spec.source.plugin.env", &["name", "value"]),
    ("spec.source.plugin.parameters", &["name", "string", "array", "map"]),
    ("spec.syncPolicy", &["syncOptions"]),
    (
        "spec.syncPolicy.automated",
        &["enabled", "prune", "selfHeal", "allowEmpty"],
    ),
    ("spec.syncPolicy.retry", &["limit"]),
    ("spec.syncPolicy.retry.backoff", &["duration", "factor", "maxDuration"]),
];

/// Fields that cannot change what is applied, deleted or permitted.
const HARMLESS: &[(&str, &str)] = &[
    ("spec.info", "is kept, and has no effect"),
    ("spec.source.name", "is kept, and has no effect"),
    (
        "spec.source.kustomize.version",
        "has no effect: kustomizations are built by kustomize 5",
    ),
    (
        "spec.syncPolicy.retry.refresh",
        "has no effect: a new render always takes the place of a retry",
    ),
];

/// Drops nulls, as the API server would, and reports each field that is set but not implemented.
pub(super) fn validate_fields(path: &str, value: &mut Value, errors: &mut Vec<String>, notices: &mut Vec<String>) {
    let map = match value {
        Value::Array(items) => {
            return items
                .iter_mut()
                .for_each(|item| validate_fields(path, item, errors, notices));
        }
        Value::Object(map) => map,
        _ => return,
    };
    map.retain(|_, value| !value.is_null());
    // Each entry of `sources` has the same fields as `source`.
    let listed = |field: &str| field.replacen("spec.sources", "spec.source", 1);
    for (name, value) in map {
        let field = format!("{path}.{name}");
        let path = listed(path);
        let known = listed(&field);
        if IMPLEMENTED.iter().any(|(container, _)| *container == known) {
            validate_fields(&field, value, errors, notices);
        } else if is_zero(value)
            || IMPLEMENTED
                .iter()
                .any(|(at, names)| *at == path && names.contains(&&**name))
        {
            // Exported Applications are full of empty blocks, which Argo CD discards too.
        } else if let Some((_, effect)) = HARMLESS.iter().find(|(harmless, _)| *harmless == known) {
            notices.push(format!("`{field}` {effect}"));
        } else {
            errors.push(format!("`{field}` is not supported"));
        }
    }
}

//! Builds manifests, changes them, and writes them to a scratch folder or a world's repository.

use std::fs;

use coracle_rig::{POD_MESSAGE_ANNOTATION, Repo, scratch_dir};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{replies::name_of, world::World};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// The `Chart.yaml` of a chart called `shop`.
pub(crate) const SHOP_CHART_YAML: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";

pub(crate) fn bare(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub(crate) fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

pub(crate) fn config_map_with(name: &str, data: Value) -> Value {
    let mut map = bare("v1", "ConfigMap", name);
    map["data"] = data;
    map
}

pub(crate) fn secret_with(name: &str, string_data: Value) -> Value {
    let mut secret = bare("v1", "Secret", name);
    secret["stringData"] = string_data;
    secret
}

/// The image steers the rig's stand-in for a kubelet.
pub(crate) fn deployment(name: &str, image: &str) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    with_spec(bare("apps/v1", "Deployment", name), spec)
}

pub(crate) fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    let metadata = json!({"annotations": {POD_MESSAGE_ANNOTATION: "table orders is locked"}});
    let mut job = bare("batch/v1", "Job", name);
    job["spec"] = json!({"backoffLimit": 0, "template": {"metadata": metadata, "spec": pod}});
    job
}

pub(crate) fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    with_spec(bare("v1", "PersistentVolumeClaim", name), spec)
}

/// The definition of a namespaced kind with one version.
pub(crate) fn crd_of(group: &str, kind: &str, plural: &str, version: &Value) -> Value {
    let names = json!({"kind": kind, "plural": plural});
    let mut crd = bare(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
    );
    crd["spec"] = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
    crd
}

/// The definition of a kind `Widget` that has no fields.
pub(crate) fn widget_crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    crd_of(group, "Widget", "widgets", &version)
}

/// The kind `Widget`, whose spec has these integer fields.
pub(crate) fn widget_crd_with(group: &str, fields: &[&str]) -> Value {
    let fields: Value = fields
        .iter()
        .map(|field| (*field, json!({"type": "integer"})))
        .collect();
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    crd_of(group, "Widget", "widgets", &version)
}

/// A namespaced kind, at `v1`, that takes any field and has a status.
pub(crate) fn schemaless_crd(group: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    crd_of(group, kind, plural, &version)
}

/// Returns a `ValidatingAdmissionPolicy` and its binding, for one operation on one core resource in the namespace.
pub(crate) fn admission_policy(
    namespace: &str,
    operation: &str,
    resource: &str,
    validation: &Value,
    action: &str,
) -> String {
    let api = "admissionregistration.k8s.io/v1";
    let mut policy = bare(api, "ValidatingAdmissionPolicy", namespace);
    policy["spec"] = json!({
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
        },
        "validations": [validation],
    });
    let mut binding = bare(api, "ValidatingAdmissionPolicyBinding", namespace);
    binding["spec"] = json!({"policyName": namespace, "validationActions": [action]});
    format!("{policy}\n{binding}")
}

/// Follows the folder of its own name on `main`, and syncs, prunes and heals by itself.
pub(crate) fn application(name: &str, repo_url: &str, namespace: &str) -> Value {
    let mut application = bare("argoproj.io/v1alpha1", "Application", name);
    application["spec"] = json!({
        "project": "default",
        "source": {"repoURL": repo_url, "targetRevision": "main", "path": name},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    application
}

/// An ApplicationSet or an AppProject.
pub(crate) fn defined(kind: &str, name: &str, spec: Value) -> Value {
    with_spec(bare("argoproj.io/v1alpha1", kind, name), spec)
}

/// A set whose template is this Application.
pub(crate) fn set_of(name: &str, generators: Value, app: &Value) -> Value {
    let mut set = defined(
        "ApplicationSet",
        name,
        json!({"template": {"metadata": app["metadata"], "spec": app["spec"]}}),
    );
    set["spec"]["generators"] = generators;
    set
}

/// A set whose one generator is a list of these elements.
pub(crate) fn list_set(name: &str, elements: &Value, app: &Value) -> Value {
    set_of(name, json!([{"list": {"elements": elements}}]), app)
}

/// Returns a list with one Git directory generator.
pub(crate) fn directory_generators(repo_url: &str, revision: &str, pattern: &str) -> Value {
    json!([{"git": {"repoURL": repo_url, "revision": revision, "directories": [{"path": pattern}]}}])
}

pub(crate) fn open_project(name: &str) -> Value {
    let anywhere = json!({"server": "*", "namespace": "*"});
    let anything = json!({"group": "*", "kind": "*"});
    defined(
        "AppProject",
        name,
        json!({"sourceRepos": ["*"], "destinations": [anywhere], "clusterResourceWhitelist": [anything]}),
    )
}

/// An open project, with these rules in the place of its own.
pub(crate) fn project_with(name: &str, rules: Value) -> Value {
    with_spec(open_project(name), rules)
}

pub(crate) fn cluster_secret(name: &str, server: &str, token: &str, ca_pem: &str) -> Value {
    use base64::Engine as _;
    let config =
        json!({"bearerToken": token, "tlsClientConfig": {"caData": base64::prelude::BASE64_STANDARD.encode(ca_pem)}});
    let mut secret = bare("v1", "Secret", name);
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "cluster"});
    secret["stringData"] = json!({"name": name, "server": server, "config": config.to_string()});
    secret
}

/// `kind` is `repository` or `repo-creds`.
pub(crate) fn repository_secret(kind: &str, data: Value) -> Value {
    let mut secret = secret_with("repository", data);
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": kind});
    secret
}

/// With a JSON merge patch laid over it.
pub(crate) fn patched(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), patch.clone()) else {
        return patch;
    };
    for (name, change) in changes {
        let field = fields.remove(&name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name, patched(field, change))));
    }
    base
}

/// With a JSON merge patch laid over its `spec`.
pub(crate) fn with_spec(mut object: Value, patch: Value) -> Value {
    object["spec"] = patched(object["spec"].take(), patch);
    object
}

/// With a JSON merge patch laid over its `spec.source`.
pub(crate) fn with_source(mut app: Value, patch: Value) -> Value {
    app["spec"]["source"] = patched(app["spec"]["source"].take(), patch);
    app
}

pub(crate) fn with_annotation(mut object: Value, name: &str, value: &str) -> Value {
    object["metadata"]["annotations"][name] = value.into();
    object
}

/// As JSON, with annotations under `argocd.argoproj.io/` where they name no prefix.
pub(crate) fn annotated(mut object: Value, annotations: &[(&str, &str)]) -> String {
    for (name, value) in annotations {
        let name = if name.contains('/') {
            (*name).to_owned()
        } else {
            format!("argocd.argoproj.io/{name}")
        };
        object["metadata"]["annotations"][name] = (*value).into();
    }
    object.to_string()
}

pub(crate) fn renamed(object: Value, name: &str) -> Value {
    patched(object, json!({"metadata": {"name": name}}))
}

pub(crate) fn in_namespace(object: Value, namespace: &str) -> Value {
    patched(object, json!({"metadata": {"namespace": namespace}}))
}

pub(crate) fn with_destination_cluster(app: Value, name: &str) -> Value {
    with_spec(app, json!({"destination": {"server": null, "name": name}}))
}

pub(crate) fn with_destination_namespace(app: Value, namespace: &str) -> Value {
    with_spec(app, json!({"destination": {"namespace": namespace}}))
}

pub(crate) fn in_project(app: Value, project: &str) -> Value {
    with_spec(app, json!({"project": project}))
}

pub(crate) fn cascading(app: Value) -> Value {
    patched(
        app,
        json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}),
    )
}

/// A scratch folder that holds these files, each given by its path and its content.
pub(crate) fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = scratch_dir("files");
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// These methods commit nothing. They write to the folder of the app `shop`, unless they take a folder.
impl<K> World<K> {
    /// Writes `shop/NAME.yaml`.
    pub(crate) fn write_config_map(&self, name: &str, value: &str) -> &Repo {
        self.write_config_map_in("shop", name, value)
    }

    /// Writes `FOLDER/NAME.yaml`.
    pub(crate) fn write_config_map_in(&self, folder: &str, name: &str, value: &str) -> &Repo {
        let path = format!("{folder}/{name}.yaml");
        self.repo.write(&path, config_map(name, value))
    }

    /// Writes `shop/NAME.json`.
    pub(crate) fn write_object(&self, object: &Value) -> &Repo {
        self.write_json_in("shop", object)
    }

    /// Writes `shop/NAME.json`. The annotations are as for [`annotated`].
    pub(crate) fn write_annotated(&self, object: Value, annotations: &[(&str, &str)]) -> &Repo {
        let path = format!("shop/{}.json", name_of(&object));
        self.repo.write(&path, annotated(object, annotations))
    }

    /// Writes an empty ConfigMap.
    pub(crate) fn write_marker(&self, name: &str, annotations: &[(&str, &str)]) {
        self.write_annotated(bare("v1", "ConfigMap", name), annotations);
    }

    pub(crate) fn write_marker_in_wave(&self, name: &str, wave: &str) {
        self.write_marker(name, &[("sync-wave", wave)]);
    }

    /// Writes `shop/hook.json`, so a second hook replaces the first.
    pub(crate) fn write_hook(&self, phase: &str, object: Value) -> &Repo {
        self.repo.write("shop/hook.json", annotated(object, &[("hook", phase)]))
    }

    /// Writes `PARENT/hook.json`. The hook names the world's namespace, since a parent's is the control namespace.
    pub(crate) fn write_parent_hook(&self, parent: &str, phase: &str, mut object: Value) -> &Repo {
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        let path = format!("{parent}/hook.json");
        self.repo.write(&path, annotated(object, &[("hook", phase)]))
    }

    /// Makes `shop` a Helm chart with no templates yet.
    pub(crate) fn write_chart_yaml(&self) -> &Repo {
        self.repo.write("shop/Chart.yaml", SHOP_CHART_YAML)
    }

    /// Writes `FOLDER/NAME.json`.
    pub(crate) fn write_json_in(&self, folder: &str, object: &Value) -> &Repo {
        let path = format!("{folder}/{}.json", name_of(object));
        self.repo.write(&path, object.to_string())
    }

    /// Puts a definition in the folder of the app `parent`.
    pub(crate) fn adopt(&self, parent: &str, child: &Value) {
        self.write_json_in(parent, child);
    }

    /// Makes `shop` a Helm chart, and writes its template `a.yaml`.
    pub(crate) fn write_chart_of(&self, template: &str) -> &Repo {
        self.write_chart_yaml().write("shop/templates/a.yaml", template)
    }
}

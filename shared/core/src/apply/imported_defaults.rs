//! Writes into an imported `argocd-cm` the defaults that depend on Argo CD's version.

use coracle_protocol::HelmVersion;
use serde_json::{Value, json};

use crate::{
    Json,
    k8s::kind::Kind,
    spec::{CONFIG_NAME, config::HELM_VERSION},
    util::text::some_of,
};

/// Argo CD's major and minor version.
type Release = (u32, u32);

const FIRST_WITH_HELM_4: Release = (3, 5);
const FIRST_WITH_ANNOTATION_TRACKING: Release = (3, 0);
/// The repo server comes first, because it runs Helm. Redis and Dex are left out, because they have other versions.
const COMPONENTS: [&str; 2] = ["repo-server", "application-controller"];

pub(super) fn is_config(object: &Value) -> bool {
    object.text("/kind") == "ConfigMap" && object.text("/metadata/name") == CONFIG_NAME
}

/// Argo CD 2 tracks objects by label, unless `argocd-cm` names another method.
pub fn set_tracking_method(objects: &mut [Value], workloads: &[Value]) {
    const KEY: &str = "application.resourceTrackingMethod";
    if release(workloads).is_some_and(|release| release < FIRST_WITH_ANNOTATION_TRACKING)
        && let Some(config) = objects.iter_mut().find(|one| is_config(one))
        && config.at("/data").get(KEY).is_none()
    {
        config.put(&["data", KEY], "label".into());
    }
}

/// Sets the default Helm version in the `argocd-cm` among `objects`, unless it has one. `workloads` are the Deployments and
/// StatefulSets in Argo CD's namespace. Returns a warning if the user should know about the choice.
pub fn set_helm_version(objects: &mut Vec<Value>, workloads: &[Value], namespace: &str) -> Option<String> {
    if !objects.iter().any(is_config) {
        let metadata = json!({"name": CONFIG_NAME, "namespace": namespace});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    }
    let config = objects.iter_mut().find(|one| is_config(one))?;
    if config.at("/data").get(HELM_VERSION).is_some() {
        return None;
    }
    let release = release(workloads);
    // Without a version, Helm 3 is the safer choice, because every Argo CD before 3.5 renders with it.
    let version = if release.is_some_and(|release| release >= FIRST_WITH_HELM_4) {
        HelmVersion::V4
    } else {
        HelmVersion::V3
    };
    config.put(&["data", HELM_VERSION], version.name().into());
    let setting = format!("`{HELM_VERSION}: v4` in `{CONFIG_NAME}`");
    match (release, version) {
        (None, _) => Some(format!(
            "Argo CD's version was not found, so charts will render with Helm 3, as in Argo CD up to 3.4; \
             for a later Argo CD, set {setting} before you resume the apps"
        )),
        (Some((major, minor)), HelmVersion::V3) => Some(format!(
            "charts will render with Helm 3, as in Argo CD {major}.{minor}; to move to Helm 4, set {setting}"
        )),
        (Some(_), HelmVersion::V4) => apps_that_ask_for_helm_3(objects),
    }
}

fn release(workloads: &[Value]) -> Option<Release> {
    COMPONENTS.into_iter().find_map(|component| {
        let is_component = |workload: &&Value| {
            workload.text("/metadata/name").ends_with(component)
                || workload.label("app.kubernetes.io/component") == Some(component)
        };
        workloads.iter().filter(is_component).find_map(release_of)
    })
}

/// Prefers the image's tag, because the label stays as it was when only the image is overridden.
fn release_of(workload: &Value) -> Option<Release> {
    let containers = workload.list("/spec/template/spec/containers").iter();
    let tags = containers.filter_map(|container| container.text("/image").rsplit('/').next()?.strip_prefix("argocd:"));
    let label = workload.text("/metadata/labels/app.kubernetes.io~1version");
    tags.chain([label]).find_map(parse)
}

/// Reads a version such as `v3.4.1`, `3.5` or `v3.5.0-rc1@sha256:…`.
fn parse(version: &str) -> Option<Release> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+', '@']);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// An Argo CD that has only Helm 4 renders these apps with it, but Coracle does what they ask.
fn apps_that_ask_for_helm_3(objects: &[Value]) -> Option<String> {
    let asks = |app: &&Value| {
        let mut sources = app.list("/spec/sources").iter().chain([app.at("/spec/source")]);
        Kind::of(app) == Some(Kind::App) && sources.any(|source| source.text("/helm/version") == HelmVersion::V3.name())
    };
    let apps = objects.iter().filter(asks);
    let names = some_of(apps.map(|app| format!("`{}`", app.text("/metadata/name"))), ", ");
    (!names.is_empty()).then(|| {
        format!("{names}: `helm.version: v3` selects Helm 3, but this Argo CD renders with Helm 4; remove the field")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{application, config_map};

    fn workload(name: &str, image: &str, label: &str) -> Value {
        json!({
            "metadata": {"name": name, "labels": {"app.kubernetes.io/version": label}},
            "spec": {"template": {"spec": {"containers": [{"image": image}]}}},
        })
    }

    #[test]
    fn only_argo_cd_2_tracks_by_label_by_default() {
        for (image, method) in [("argocd:v2.14.1", json!("label")), ("argocd:v3.0.0", Value::Null)] {
            let mut objects = [config_map(CONFIG_NAME)];
            set_tracking_method(&mut objects, &[workload("argocd-repo-server", image, "")]);
            assert_eq!(objects[0]["data"]["application.resourceTrackingMethod"], method);
        }
    }

    #[test]
    fn the_default_is_the_helm_that_argo_cd_renders_with() {
        let redis = workload("argocd-redis", "redis:7.2.4", "7.2.4");
        for (image, label, version, said) in [
            ("quay.io/argoproj/argocd:v3.4.2", "v3.5.0", "v3", "as in Argo CD 3.4;"),
            (
                "mirror.test:5000/argocd:v2.14.1@sha256:0a",
                "",
                "v3",
                "as in Argo CD 2.14;",
            ),
            ("quay.io/argoproj/argocd:v3.5.0-rc1", "", "v4", ""),
            ("example.test/with-plugins:1.0", "v3.10.1", "v4", ""),
            ("quay.io/argoproj/argocd:latest", "", "v3", "was not found"),
        ] {
            let mut objects = Vec::new();
            let workloads = [redis.clone(), workload("argocd-repo-server", image, label)];
            let warning = set_helm_version(&mut objects, &workloads, "argocd").unwrap_or_default();
            assert_eq!(objects[0]["data"][HELM_VERSION], version, "{image}");
            assert!(warning.contains(said), "{warning}");
            assert_eq!(warning.is_empty(), said.is_empty(), "{warning}");
        }
    }

    #[test]
    fn a_version_in_argocd_cm_is_kept() {
        let config = json!({"kind": "ConfigMap", "metadata": {"name": CONFIG_NAME}, "data": {HELM_VERSION: "v4"}});
        let mut objects = vec![config.clone()];
        assert_eq!(set_helm_version(&mut objects, &[], "argocd"), None);
        assert_eq!(objects, [config]);
    }

    #[test]
    fn an_app_that_would_go_back_to_helm_3_is_named() {
        let mut app = application();
        app.put(&["spec", "source", "helm", "version"], "v3".into());
        let workloads = [workload("argocd-application-controller", "argocd:v3.5.1", "")];
        let warning = set_helm_version(&mut vec![app], &workloads, "argocd").unwrap();
        assert!(warning.starts_with("`shop`: `helm.version: v3`"), "{warning}");
    }
}

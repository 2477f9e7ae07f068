use coracle_protocol::{Settings, api::Document};
use serde_json::{Value, json};

use super::{Checked, Definition, check};
use crate::{Json, fixtures::application};

fn checked(objects: &[Value]) -> Result<Checked, Vec<String>> {
    let document = |object: &Value| Document {
        origin: "apps.yaml".into(),
        object: object.clone(),
    };
    check(&objects.iter().map(document).collect::<Vec<_>>(), &Settings::default())
}

fn with(path: &str, value: Value) -> Value {
    let mut object = application();
    object.put(&path.split('.').collect::<Vec<_>>(), value);
    object
}

#[test]
fn what_could_change_a_deploy_is_refused_by_name() {
    for (path, value, expected) in [
        (
            "spec.sourceHydrator",
            json!({"drySource": "x"}),
            "`spec.sourceHydrator` is not supported",
        ),
        (
            "spec.sources",
            json!([{"kustomize": {"image": ["a"]}}]),
            "`spec.sources.kustomize.image` is not",
        ),
        ("spec.source.repoURL", json!("github.com/team/shop"), "needs a scheme"),
        ("spec.source.chart", json!("../shop"), "not a chart's name"),
        (
            "spec.source.kustomize.replicas",
            json!([{"name": "a", "count": "few"}]),
            "is not a number",
        ),
        ("spec.source", json!(null), "needs a `source` or `sources`"),
        (
            "metadata.annotations.coracle/helm-lookup",
            json!("yes"),
            "`coracle/helm-lookup` must be",
        ),
        (
            "spec.syncPolicy.automated.selfheal",
            json!(true),
            "`spec.syncPolicy.automated.selfheal`",
        ),
        (
            "spec.syncPolicy.syncOptions",
            json!(["createNamespace=true"]),
            "`createNamespace=true`",
        ),
        (
            "spec.syncPolicy.automated.prune",
            json!("yes"),
            "`spec.syncPolicy.automated.prune`",
        ),
        ("spec.project", json!("Team"), "is not a project's name"),
        ("spec.destination.name", json!("prod"), "exactly one of"),
        (
            "metadata.annotations.coracle/sync-timeout",
            json!("soon"),
            "`soon` is not a duration",
        ),
        (
            "metadata.annotations.coracle/sync-timout",
            json!("1m"),
            "`coracle/sync-timout`",
        ),
        ("metadata.namspace", json!("team"), "`metadata.namspace`"),
        ("metadata.name", json!("Shop"), "not a valid name"),
        ("spec", json!([1]), "`spec"),
    ] {
        let errors = checked(&[with(path, value)]).unwrap_err();
        assert!(
            errors[0].starts_with("apps.yaml: Application ") && errors[0].contains(expected),
            "{errors:?}"
        );
    }
}

#[test]
fn an_exported_application_is_accepted_unchanged() {
    let mut object = with("spec.source.directory", json!({"recurse": false, "jsonnet": {}}));
    object.put(&["spec", "source", "helm"], Value::Null);
    object.put(&["spec", "info"], json!([{"name": "a", "value": "b"}]));
    object.put(&["metadata", "resourceVersion"], json!("7"));
    object.put(&["status", "sync", "status"], json!("Synced"));
    let Checked { definitions, notices } = checked(&[object]).unwrap();
    let Definition::App(app) = &definitions[0] else {
        panic!("{definitions:?}")
    };
    assert_eq!(app.sources()[0].tool, coracle_protocol::Tool::default());
    assert_eq!(
        app.manifest.at("/metadata"),
        &json!({"name": "shop", "namespace": "argocd"})
    );
    assert!(app.manifest.get("status").is_none());
    assert_eq!(
        notices,
        ["apps.yaml: Application shop: `spec.info` is kept, and has no effect"]
    );
}

#[test]
fn every_error_is_reported_at_once() {
    let errors = checked(&[application(), application(), json!({"kind": "Pod"}), json!(3)]).unwrap_err();
    assert_eq!(errors.len(), 3, "{errors:?}");
    assert!(errors[0].ends_with("`shop` is defined twice"));
}

#[test]
fn an_error_never_quotes_a_credential() {
    for (kind, data) in [
        (
            "cluster",
            json!({"server": "https://a.example.test", "config": "{\"bearerToken\": CANARY"}),
        ),
        ("cluster", json!({"server": "https://me:CANARY@a.example.test"})),
        ("repository", json!({"url": "https://me:CANARY@git.example.test/a"})),
        (
            "repository",
            json!({"url": "https://git.example.test/a", "sshPrivateKey": "CANARY"}),
        ),
        (
            "repository",
            json!({"url": "https://git.example.test/a", "password": ["CANARY"]}),
        ),
    ] {
        let metadata = json!({"name": "s", "labels": {"argocd.argoproj.io/secret-type": kind}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        let errors = checked(&[secret]).unwrap_err();
        assert!(!errors.concat().contains("CANARY"), "{errors:?}");
    }
}

#[test]
fn only_an_unknown_helm_version_gets_a_notice() {
    for (version, expected) in [("v3", 0), ("v4", 0), ("v2", 1)] {
        let object = with("spec.source.helm", json!({"version": version}));
        let notices = checked(&[object]).unwrap().notices;
        let about_version = notices.iter().filter(|notice| notice.contains("helm.version"));
        assert_eq!(about_version.count(), expected, "{notices:?}");
    }
}

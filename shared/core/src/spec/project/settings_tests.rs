use coracle_protocol::{Fault, ObjectKey, Settings};
use serde_json::{Value, json};

use super::Project;
use crate::{
    fixtures::{assert_error, prod_cluster},
    k8s::kind::Kind,
    spec::{
        AppDefinition, ConfigData,
        config::{IMPERSONATION, ProjectSettings},
    },
};

const BY_LABEL: &str = "- {projectName: base, labelSelector: {matchLabels: {tier: team}}}";

fn manifest(name: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "labels": {"tier": "team"}});
    json!({"apiVersion": Kind::API_VERSION, "kind": "AppProject", "metadata": metadata, "spec": spec})
}

fn read(spec: &Value) -> Result<Project, String> {
    Project::read(&manifest("team", spec), &Settings::default(), &mut Vec::new())
}

fn settings(key: &str, value: &str) -> Result<ProjectSettings, Fault> {
    ProjectSettings::read(&ConfigData::from([(key.to_owned(), value.to_owned())]))
}

/// Returns the project `team`, given one key of `argocd-cm` and a stored project `base`.
fn effective(key: &str, value: &str, own: &Value, base: &Value) -> Project {
    let settings = settings(key, value).unwrap();
    let base = AppDefinition::new("base".parse().unwrap(), manifest("base", base));
    read(own)
        .unwrap()
        .effective(&settings, &Settings::default(), |name| {
            (name == "base").then_some(&base)
        })
        .unwrap()
}

fn anywhere() -> Value {
    json!([{"server": "*", "namespace": "*"}])
}

fn admits(project: &Project, kind: &str) -> bool {
    project
        .admit_object(&prod_cluster(), &ObjectKey::new("", kind, "shop", "a"))
        .is_ok()
}

#[test]
fn a_project_inherits_the_lists_of_the_global_projects_that_select_it() {
    let own = json!({"sourceRepos": ["https://git.test/own"]});
    let base = json!({
        "sourceRepos": ["https://git.test/shared"],
        "destinations": anywhere(),
        "namespaceResourceBlacklist": [{"kind": "Secret"}],
        "namespaceResourceWhitelist": [],
        "sourceNamespaces": ["*"],
        "orphanedResources": {},
    });
    let project = effective("globalProjects", BY_LABEL, &own, &base);
    assert!(project.repositories.admit("https://git.test/own").is_ok());
    assert!(project.repositories.admit("https://git.test/shared").is_ok());
    assert!(admits(&project, "ConfigMap") && !admits(&project, "Secret"));
    assert!(project.admit_namespace(&"tenant/shop".parse().unwrap(), true).is_err());
    assert!(!project.monitors_orphans());

    let other = effective("globalProjects", &BY_LABEL.replace("team", "other"), &own, &base);
    assert_eq!(other.manifest, read(&own).unwrap().manifest);
}

#[test]
fn an_inherited_whitelist_restricts_a_project_that_has_none() {
    let base = json!({"namespaceResourceWhitelist": [{"kind": "Service"}]});
    let project = effective("globalProjects", BY_LABEL, &json!({"destinations": anywhere()}), &base);
    assert!(admits(&project, "Service") && !admits(&project, "ConfigMap"));
}

#[test]
fn a_missing_global_project_is_a_warning_and_later_ones_still_count() {
    let list = "[{projectName: team}, {projectName: gone}, {projectName: base}]";
    let project = effective("globalProjects", list, &json!({}), &json!({"destinations": anywhere()}));
    assert!(admits(&project, "ConfigMap"));
    assert!(project.inheritance_warning().unwrap().contains("`gone`"));
}

#[test]
fn the_first_matching_service_account_is_impersonated() {
    let spec = json!({
        "destinations": [{"server": "*", "namespace": "!kube-system"}],
        "destinationServiceAccounts": [
            {"server": "https://b.example.test", "namespace": "*", "defaultServiceAccount": "elsewhere"},
            {"server": "https://A.example.test/", "namespace": "shop", "defaultServiceAccount": "ci:deployer"},
            {"server": "*", "namespace": "{shop*,kube-*}", "defaultServiceAccount": "local"},
            {"server": "*", "defaultServiceAccount": "unplaced"},
        ],
    });
    let user = |enabled: &str, namespace: &str| {
        effective(IMPERSONATION, enabled, &spec, &json!({}))
            .user_to_impersonate(
                &"tenant/app".parse().unwrap(),
                &prod_cluster(),
                namespace,
                &Settings::default(),
            )
            .map_err(|fault| fault.message)
    };
    for (namespace, account) in [
        ("shop", "ci:deployer"),
        ("shop-2", "shop-2:local"),
        ("", "tenant:unplaced"),
    ] {
        assert_eq!(
            user("true", namespace),
            Ok(Some(format!("system:serviceaccount:{account}")))
        );
    }
    assert_error(user("true", "other"), "no entry in `destinationServiceAccounts`");
    assert_error(user("true", "kube-system"), "`destinations`");
    assert_eq!(user("false", "other"), Ok(None));
}

#[test]
fn an_invalid_service_account_or_setting_is_refused() {
    for account in ["", " ", "a:", ":a", "a:b:c", "a/b", "*", "a\nb"] {
        let spec = json!({"destinationServiceAccounts": [{"server": "*", "defaultServiceAccount": account}]});
        assert_error(read(&spec), "`defaultServiceAccount`");
    }
    let negated = json!({"destinationServiceAccounts": [{"namespace": "!a", "defaultServiceAccount": "a"}]});
    assert_error(read(&negated), "negated");
    for (key, value) in [(IMPERSONATION, "yes"), ("globalProjects", "- labelSelector: {}")] {
        assert_error(settings(key, value), key);
    }
}

#[test]
fn an_empty_orphaned_resources_block_monitors_without_a_warning() {
    let modes = |block: Value| {
        read(&json!({"orphanedResources": block}))
            .map(|project| (project.monitors_orphans(), project.warns_of_orphans()))
    };
    assert_eq!(modes(json!(null)), Ok((false, false)));
    assert_eq!(modes(json!({})), Ok((true, false)));
    assert_eq!(modes(json!({"warn": false})), Ok((true, false)));
    assert_eq!(modes(json!({"warn": true})), Ok((true, true)));
    assert!(modes(json!({"ignore": [{"name": "[a"}]})).is_err());
}

//! Plans the import of a running Argo CD's objects.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{DEFAULT_CLUSTER_NAME, DEFAULT_CLUSTER_SERVER, Settings, Timestamp, api::ArgoCdListing};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Definition, imported_defaults::is_config, read, read_lenient, verdict::Verdict};
use crate::{
    Json,
    fleet::clusters::{destined, with_default},
    k8s::{
        health,
        kind::Kind,
        object::{LAST_APPLIED, tracking},
    },
    notify::{Draft, MAP_NAME},
    spec,
    spec::{App, CONFIG_NAME, ConfigData, Handover, IMPORTED, TrustList, project::DEFAULT_PROJECT},
    util::{json::words, text::some_of},
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub control_namespace: String,
    pub items: Vec<Item>,
    /// What the user should deal with before removing Argo CD.
    pub warnings: Vec<String>,
    /// Empty unless the import was applied.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Verdict>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub kind: String,
    pub name: String,
    pub carries_over: bool,
    /// Why the object does not carry over, or which parts of it have no effect.
    pub notes: Vec<String>,
}

pub fn is_settings(name: &str) -> bool {
    [CONFIG_NAME, MAP_NAME].contains(&name) || TrustList::ALL.iter().any(|list| list.name() == name)
}

/// Whether Argo CD manages the objects in a namespace. `patterns` lists the extra namespaces that it is configured to
/// watch.
pub fn is_followed(namespace: &str, control_namespace: &str, patterns: &str) -> bool {
    namespace == control_namespace
        || words(Some(patterns)).any(|pattern| crate::spec::project::names_namespace(pattern, namespace))
}

/// Returns a warning for each Argo CD controller flag that changes how ApplicationSets behave and is not imported.
pub fn unread_parameters(parameters: &Value) -> impl Iterator<Item = String> {
    let defaults = [
        (
            "applicationsetcontroller.policy",
            "sync",
            "each set's own `applicationsSync` counts",
        ),
        (
            "applicationsetcontroller.enable.new.git.file.globbing",
            "false",
            "in a set's `files`, `*` crosses `/`",
        ),
    ];
    defaults.into_iter().filter_map(move |(key, default, instead)| {
        let value = setting(parameters, key).filter(|value| !["", default].contains(value))?;
        Some(format!(
            "`{key}: {value}` in `argocd-cmd-params-cm` does not carry over: {instead}"
        ))
    })
}

fn is_argo_cds_own(object: &Value) -> bool {
    object.annotation("managed-by") == Some("argocd.argoproj.io")
        || object.label("app.kubernetes.io/part-of") == Some("argocd")
}

pub fn name_of(object: &Value, control_namespace: &str) -> String {
    match object.text("/metadata/namespace") {
        namespace if namespace.is_empty() || namespace == control_namespace => object.text("/metadata/name").to_owned(),
        namespace => format!("{namespace}/{}", object.text("/metadata/name")),
    }
}

fn has_handover(object: &Value) -> bool {
    matches!(Kind::of(object), Some(Kind::App | Kind::Set)) && !object.text("/metadata/uid").is_empty()
}

fn config(objects: &[Value]) -> &Value {
    objects.iter().find(|one| is_config(one)).unwrap_or(&Value::Null)
}

fn setting<'a>(config_map: &'a Value, key: &str) -> Option<&'a str> {
    config_map.at("/data").get(key)?.as_str()
}

/// Returns the part of a handover that all of Argo CD's apps share.
fn shared_handover(objects: &[Value], undelete: bool) -> Handover {
    let config = config(objects);
    let [default_label, _] = tracking::LABELS;
    let label = setting(config, "application.instanceLabelKey").unwrap_or(default_label);
    let uses_label =
        setting(config, "application.resourceTrackingMethod").is_some_and(|method| method.contains("label"));
    Handover {
        installation: config.text("/metadata/uid").to_owned(),
        undelete,
        tracking_label: uses_label.then(|| label.to_owned()),
        ..Handover::default()
    }
}

/// Lists the apps and sets that Argo CD has, including those that do not carry over.
pub fn listing(objects: &[Value]) -> ArgoCdListing {
    let existing = objects
        .iter()
        .filter(|object| has_handover(object) && !health::is_terminating(object));
    ArgoCdListing {
        installation: config(objects).text("/metadata/uid").to_owned(),
        uids: existing.map(|object| object.text("/metadata/uid").to_owned()).collect(),
    }
}

/// Returns when Argo CD last compared this app, or each app that this set owns.
fn reconciled(object: &Value, objects: &[Value], control_namespace: &str) -> BTreeMap<String, Timestamp> {
    let is_owner = |owner: &Value| owner.at("/uid") == object.at("/metadata/uid");
    let apps: Vec<_> = if Kind::of(object) == Some(Kind::Set) {
        let is_owned = |one: &&Value| one.list("/metadata/ownerReferences").iter().any(is_owner);
        objects.iter().filter(is_owned).collect()
    } else {
        vec![object]
    };
    let time = |app: &Value| Timestamp::parse(app.text("/status/reconciledAt")).unwrap_or_default();
    apps.into_iter()
        .map(|app| (name_of(app, control_namespace), time(app)))
        .collect()
}

/// Converts an Argo CD object to a document for `apply`. A Secret that Argo CD itself created is not marked as
/// imported, so it is stored permanently: nothing else maintains it.
fn document(object: &Value, objects: &[Value], handover: &Handover, control_namespace: &str) -> Value {
    let mut document = object.clone();
    let listed: Vec<_> = object
        .list("/status/resources")
        .iter()
        .map(|one| {
            let fields = ["group", "version", "kind", "namespace", "name", "hook"].into_iter();
            fields
                .filter_map(|field| Some((field, one.get(field)?.clone())))
                .collect::<Value>()
        })
        .collect();
    for (at, name) in [
        ("", "status"),
        ("", "operation"),
        ("/metadata", "managedFields"),
        ("/metadata", "generateName"),
        ("/metadata/annotations", LAST_APPLIED),
    ] {
        document.cut(at, name);
    }
    if has_handover(object) {
        let handover = Handover {
            uid: object.text("/metadata/uid").to_owned(),
            deployed: Handover::deployed_in(object),
            reconciled: reconciled(object, objects, control_namespace),
            ..handover.clone()
        };
        document.put(&["status", "handover"], json!(handover));
    }
    match Kind::of(object) {
        Some(Kind::App) => document.put(&["status", "resources"], listed.into()),
        None if object.text("/kind") == "Secret" && is_argo_cds_own(object) && !Draft::is_for(object) => {
            return document;
        }
        _ => {}
    }
    document.annotate(IMPORTED, "true");
    document
}

/// Returns the report, and the documents to apply in dependency order. ApplicationSets come last, or they would create
/// apps that have yet to be imported.
pub fn plan(objects: &[Value], roles: &[Value], settings: &Settings, undelete: bool) -> (Report, Vec<Value>) {
    let handover = shared_handover(objects, undelete);
    let namespace = &settings.control_namespace;
    let mut report = Report {
        control_namespace: namespace.clone(),
        ..Report::default()
    };
    let mut ordered: Vec<_> = objects.iter().collect();
    ordered.sort_by_key(|object| Kind::of(object).map(|kind| (kind != Kind::Project, kind)));
    let mut documents = Vec::new();
    let mut seen = BTreeSet::new();
    for object in ordered {
        let mut document = document(object, objects, &handover, namespace);
        let mut notes = Vec::new();
        if object.text("/metadata/name") == CONFIG_NAME
            && let Err(causes) = read(&document, settings, &mut Vec::new())
        {
            report.warnings.push(format!(
                "every app will sync without these settings of `{CONFIG_NAME}`: {}",
                causes.join("; ")
            ));
            document.put(&["data"], json!(read_lenient(object, &ConfigData::new())));
        }
        if object.text("/kind") == "Secret" && !is_argo_cds_own(object) && !Draft::is_for(object) {
            notes.push("Coracle will keep reading it from this namespace, so leave it there".into());
        }
        let has_project = |seen: &BTreeSet<_>, app: &App| {
            let project = spec::project_of(&app.manifest);
            let is_refused = objects
                .iter()
                .any(|one| Kind::of(one) == Some(Kind::Project) && one.text("/metadata/name") == project);
            seen.contains(&(Kind::Project.name(), project.to_owned())) || (project == DEFAULT_PROJECT && !is_refused)
        };
        let causes = match read(&document, settings, &mut notes) {
            _ if health::is_terminating(object) => vec!["it is being deleted".to_owned()],
            Ok(Definition::App(app)) if !has_project(&seen, &app) => vec!["its project does not carry over".to_owned()],
            Ok(definition) if !seen.insert((definition.kind(), definition.identity())) => {
                vec![format!("another defines `{}` too", definition.identity())]
            }
            other => other.err().unwrap_or_default(),
        };
        let kind = object.text("/kind").to_owned();
        let name = name_of(object, namespace);
        let carries_over = causes.is_empty();
        report.warnings.extend(warning(object, &name, namespace));
        report.items.push(Item {
            kind,
            name,
            carries_over,
            notes: if carries_over { notes } else { causes },
        });
        documents.extend(carries_over.then_some(document));
    }
    report.warnings.extend(stranded(&documents, settings));
    for role in roles.iter().filter(|role| reads_applications(role)) {
        let kind = role.text("/kind");
        let name = name_of(role, "");
        report.warnings.push(format!(
            "the {kind} `{name}` lets another tool read Applications, which will no longer be in the cluster"
        ));
    }
    (report, documents)
}

/// Returns warnings for imported apps whose cluster is not imported, or is the default cluster, which may be a
/// different one in Coracle.
fn stranded(documents: &[Value], settings: &Settings) -> Vec<String> {
    let cluster = |document| match read(document, settings, &mut Vec::new()) {
        Ok(Definition::Cluster(secret)) => secret.define(None, None).ok(),
        _ => None,
    };
    let clusters = with_default(
        documents
            .iter()
            .filter(|one| one.text("/kind") == "Secret")
            .filter_map(cluster)
            .collect(),
    );
    let apps = |is_default: Option<bool>| {
        let apps = documents.iter().filter(|one| Kind::of(one) == Some(Kind::App));
        let apps = apps.filter(|app| destined(&clusters, app).map(|cluster| cluster.server.is_default()) == is_default);
        some_of(
            apps.map(|app| format!("`{}`", name_of(app, &settings.control_namespace))),
            ", ",
        )
    };
    let warnings = [
        (apps(None), "their cluster does not carry over"),
        (
            apps(Some(true)),
            "they will deploy to Coracle's default cluster, which must be this one",
        ),
    ];
    warnings
        .into_iter()
        .filter(|(apps, _)| !apps.is_empty())
        .map(|(apps, why)| format!("{apps}: {why}"))
        .collect()
}

fn warning(object: &Value, name: &str, namespace: &str) -> Option<String> {
    let is_settings = |one: &Value| {
        (one.text("/kind"), one.text("/namespace"), one.text("/name")) == ("ConfigMap", namespace, CONFIG_NAME)
    };
    let is_controller =
        |one: &Value| one.text("/namespace") == namespace && one.text("/name").ends_with("application-controller");
    let is_local = object.text("/spec/destination/server") == DEFAULT_CLUSTER_SERVER
        || object.text("/spec/destination/name") == DEFAULT_CLUSTER_NAME;
    let listed = object.list("/status/resources");
    if listed
        .iter()
        .any(|one| is_controller(one) || (is_local && is_settings(one)))
    {
        return Some(format!(
            "the app `{name}` installs Argo CD itself: resuming it would reinstall Argo CD, and deleting it would delete the control namespace's settings"
        ));
    }
    if object
        .list("/status/sourceTypes")
        .iter()
        .chain([object.at("/status/sourceType")])
        .any(|kind| kind == "Plugin")
    {
        return Some(format!(
            "the app `{name}` is rendered by a plugin, which is not imported: apply its ConfigManagementPlugin before you \
             resume the app, or its files may be synced as they are"
        ));
    }
    if object.text("/status/operationState/phase") == "Running" {
        return Some(format!(
            "Argo CD is syncing the app `{name}`: let that finish, and import again before you resume the app"
        ));
    }
    if name != CONFIG_NAME {
        return None;
    }
    let label = setting(object, "application.instanceLabelKey").filter(|label| !tracking::LABELS.contains(label))?;
    setting(object, "application.resourceTrackingMethod")
        .is_none_or(|method| method == "label")
        .then(|| {
            format!(
                "objects that are tracked only by the label `{label}` are not pruned until Coracle has synced them once"
            )
        })
}

/// Whether a role lets another tool read Applications. A rule for all API groups is ignored, because it indicates an
/// administrator.
fn reads_applications(role: &Value) -> bool {
    let has = |rule: &Value, field, wanted: &[&str]| rule.list(field).iter().any(|one| wanted.contains(&one.text("")));
    let reads = |rule: &Value| {
        has(rule, "/apiGroups", &[Kind::GROUP])
            && has(rule, "/resources", &["applications", "*"])
            && has(rule, "/verbs", &["get", "list", "watch", "*"])
    };
    !is_argo_cds_own(role) && role.at("/aggregationRule").is_null() && role.list("/rules").iter().any(reads)
}

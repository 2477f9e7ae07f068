//! Validates the input of `coracle apply`. An unsupported field is rejected by name, or gets a notice if it is
//! harmless.

use std::collections::BTreeSet;

use coracle_protocol::{ScriptLibrary, Settings, api::Document};
use serde_json::Value;

use crate::{
    Json,
    appset::AppSet,
    k8s::kind::Kind,
    notify::{Draft, SECRET_NAME},
    spec,
    spec::{
        App, ArgoSecret, CONFIG_NAME, ClusterSecret, ConfigData, IMPORTED, MAX_SETTINGS_BYTES, RepositorySecret,
        SCRIPTS_NAME, TrustList,
        config::{BUILD_OPTIONS, Config, HELM_VERSION, ProjectSettings},
        project::Project,
        read_plugin,
    },
    util::labels::strings_at,
};

#[derive(Clone, Debug)]
pub enum Definition {
    App(Box<App>),
    Set(Box<AppSet>),
    Project(Box<Project>),
    Repository(Box<RepositorySecret>),
    Cluster(Box<ClusterSecret>),
    Config(ConfigData),
    Scripts(ScriptLibrary),
    Trust(TrustList, ConfigData),
    Plugin(String, Value),
    /// A settings ConfigMap that was imported from Argo CD, with its name.
    ImportedMap(String, ConfigData),
    Notifications(Box<Draft>),
}

impl Definition {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::App(_) => Kind::App.name(),
            Self::Set(_) => Kind::Set.name(),
            Self::Project(_) => Kind::Project.name(),
            Self::Repository(secret) if secret.settings.template => "RepositoryCredentials",
            Self::Repository(_) => "Repository",
            Self::Cluster(_) => "Cluster",
            Self::Notifications(draft) if draft.settings.name == SECRET_NAME => "Secret",
            Self::Config(_) | Self::Trust(..) | Self::ImportedMap(..) | Self::Notifications(_) => "ConfigMap",
            Self::Plugin(..) => "ConfigManagementPlugin",
            Self::Scripts(_) => "Scripts",
        }
    }

    /// Two definitions of one kind with the same identity replace each other.
    pub fn identity(&self) -> String {
        match self {
            Self::App(app) => app.name.to_string(),
            Self::Set(set) => set.name.to_string(),
            Self::Project(project) => project.name.to_string(),
            Self::Repository(repository) => repository.settings.identity(&repository.url),
            Self::Cluster(cluster) => cluster.server.to_string(),
            Self::Config(_) => CONFIG_NAME.into(),
            Self::Scripts(_) => SCRIPTS_NAME.into(),
            Self::Trust(list, _) => list.name().into(),
            Self::Notifications(draft) => draft.settings.name.clone(),
            Self::Plugin(name, _) | Self::ImportedMap(name, _) => name.clone(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Checked {
    pub definitions: Vec<Definition>,
    pub notices: Vec<String>,
}

/// Validates every document. Returns all the errors, or all the definitions if there is no error.
pub fn check(documents: &[Document], settings: &Settings) -> Result<Checked, Vec<String>> {
    let mut checked = Checked::default();
    let mut errors = Vec::new();
    let mut seen = BTreeSet::new();
    for Document { origin, object } in documents {
        let subject = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
        let parts = [origin.as_str(), subject.trim()];
        let label = parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ");
        let mut notices = Vec::new();
        match read(object, settings, &mut notices) {
            Ok(definition) if !seen.insert((definition.kind(), definition.identity())) => {
                errors.push(format!("{label}: `{}` is defined twice", definition.identity()));
            }
            Ok(definition) => checked.definitions.push(definition),
            Err(causes) => errors.extend(causes.iter().map(|cause| format!("{label}: {cause}"))),
        }
        checked
            .notices
            .extend(notices.iter().map(|notice| format!("{label}: {notice}")));
    }
    if errors.is_empty() { Ok(checked) } else { Err(errors) }
}

pub fn read(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Definition, Vec<String>> {
    Ok(match read_as_applied(object, settings, notices)? {
        Definition::Config(data) | Definition::Trust(_, data) if object.annotation(IMPORTED) == Some("true") => {
            Definition::ImportedMap(object.text("/metadata/name").to_owned(), data)
        }
        other => other,
    })
}

fn read_as_applied(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Definition, Vec<String>> {
    let name = object.text("/metadata/name");
    let list = TrustList::ALL.into_iter().find(|list| list.name() == name);
    if let Some(list) = list.filter(|_| object.text("/kind") == "ConfigMap") {
        let data = read_data(object)?;
        return list
            .check(&data)
            .map(|()| Definition::Trust(list, data))
            .map_err(|cause| vec![cause]);
    }
    match (object.text("/apiVersion"), object.text("/kind")) {
        ("argoproj.io/v1alpha1", "ConfigManagementPlugin") => read_plugin(object)
            .map(|(plugin, manifest)| Definition::Plugin(plugin.name, manifest))
            .map_err(|cause| vec![cause]),
        ("argoproj.io/v1alpha1", "Application") => {
            App::read(object, settings, notices).map(|app| Definition::App(Box::new(app)))
        }
        ("argoproj.io/v1alpha1", "ApplicationSet") => AppSet::read(object, settings, notices)
            .map(|set| Definition::Set(Box::new(set)))
            .map_err(|cause| vec![cause]),
        ("argoproj.io/v1alpha1", "AppProject") => Project::read(object, settings, notices)
            .map(|project| Definition::Project(Box::new(project)))
            .map_err(|cause| vec![cause]),
        ("v1", _) if Draft::is_for(object) => Draft::read(object, notices)
            .map(Box::new)
            .map(Definition::Notifications),
        ("v1", "Secret") => match spec::read_secret(object, notices).map_err(|cause| vec![cause])? {
            ArgoSecret::Repository(repository) => Ok(Definition::Repository(repository)),
            ArgoSecret::Cluster(cluster) => Ok(Definition::Cluster(cluster)),
        },
        ("v1", "ConfigMap") if name == CONFIG_NAME => read_config(object, notices).map(Definition::Config),
        ("v1", "ConfigMap") if name == SCRIPTS_NAME => read_data(object).map(Definition::Scripts),
        ("", _) | (_, "") => Err(vec!["a document needs an `apiVersion` and a `kind`".into()]),
        (api_version, kind) => Err(vec![format!(
            "`{kind}` of `{api_version}` is not supported: Coracle takes Applications, sets, projects, plugins, cluster and repository Secrets, `argocd-cm`, and the ConfigMaps of known hosts, certificates and notifications"
        )]),
    }
}

fn read_data(object: &Value) -> Result<ConfigData, Vec<String>> {
    let text = |(key, value): (&String, &Value)| match value {
        Value::String(_) | Value::Null => Ok((key.clone(), value.text("").to_owned())),
        _ => Err(vec![format!("`data.{key}` must be a string: quote its value")]),
    };
    let data: ConfigData = object.entries("/data").map(text).collect::<Result<_, _>>()?;
    if data.values().map(String::len).sum::<usize>() > MAX_SETTINGS_BYTES {
        return Err(vec!["it may take up to 1 MiB".into()]);
    }
    Ok(data)
}

/// Keeps only the keys that Coracle acts on. The others have no effect, and can hold a client secret for SSO.
fn read_config(object: &Value, notices: &mut Vec<String>) -> Result<ConfigData, Vec<String>> {
    let mut data = read_data(object)?;
    Config::read(&data, notices)?;
    data.retain(|key, _| is_acted_on(key));
    Ok(data)
}

fn is_acted_on(key: &str) -> bool {
    key.starts_with("resource.") || [BUILD_OPTIONS, HELM_VERSION].contains(&key) || ProjectSettings::KEYS.contains(&key)
}

/// Returns the usable part of an `argocd-cm` that has a rejected key, because syncing without its other rules could do
/// harm. An invalid key keeps its `earlier` value. If it has no earlier value, the invalid one stays and blocks every
/// comparison.
pub fn read_lenient(object: &Value, earlier: &ConfigData) -> ConfigData {
    let mut data = strings_at(object, "/data");
    data.retain(|key, _| is_acted_on(key));
    for (key, value) in &mut data {
        let is_sound = Config::read(&ConfigData::from([(key.clone(), value.clone())]), &mut Vec::new()).is_ok();
        if !is_sound && let Some(earlier) = earlier.get(key) {
            value.clone_from(earlier);
        }
    }
    data
}

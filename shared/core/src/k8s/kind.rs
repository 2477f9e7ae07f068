//! Argo CD's kinds, which Coracle keeps in its table and presents as objects of the default cluster.

use coracle_protocol::{ApiResource, AppName, ObjectKey, Settings, Subject, split_api_version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::Directives;
use crate::Json;

/// The Argo CD kinds that are stored in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    App,
    Set,
    Project,
}

/// Whether the object is an Application, an ApplicationSet or an AppProject.
pub fn is_definition(key: &ObjectKey) -> bool {
    Kind::of_key(key).is_some()
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::App, Self::Set, Self::Project];
    pub const GROUP: &str = "argoproj.io";
    pub const API_VERSION: &str = "argoproj.io/v1alpha1";

    pub fn name(self) -> &'static str {
        match self {
            Self::App => "Application",
            Self::Set => "ApplicationSet",
            Self::Project => "AppProject",
        }
    }

    /// The kind's name in messages.
    pub fn word(self) -> &'static str {
        match self {
            Self::App => "app",
            Self::Set => "set",
            Self::Project => "project",
        }
    }

    pub fn named(group: &str, kind: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|one| group == Self::GROUP && one.name() == kind)
    }

    pub fn of(object: &Value) -> Option<Self> {
        Self::named(split_api_version(object.text("/apiVersion")).0, object.text("/kind"))
    }

    pub fn of_key(key: &ObjectKey) -> Option<Self> {
        Self::named(&key.group, &key.kind)
    }

    pub fn subject(self, name: &AppName) -> Option<Subject> {
        match self {
            Self::App => Some(Subject::App(name.clone())),
            Self::Set => Some(Subject::Set(name.clone())),
            Self::Project => None,
        }
    }

    pub fn key(self, name: &AppName, settings: &Settings) -> ObjectKey {
        ObjectKey::new(
            Self::GROUP,
            self.name(),
            name.namespace().unwrap_or(&settings.control_namespace),
            name.short(),
        )
    }
}

/// The field manager for CLI edits. It has Argo CD's name, because users list that name in `managedFieldsManagers`.
pub const CLI_MANAGER: &str = "argocd-server";
/// The uid prefix of virtual resources. No API server issues such a uid.
pub(crate) const UID: &str = "registered-";
pub fn resources() -> impl Iterator<Item = ApiResource> {
    Kind::ALL.into_iter().map(|kind| ApiResource {
        group: Kind::GROUP.into(),
        version: "v1alpha1".into(),
        kind: kind.name().into(),
        plural: format!("{}s", kind.name().to_lowercase()),
        namespaced: true,
    })
}

pub(crate) fn is_live(object: &Value) -> bool {
    object.text("/metadata/uid").starts_with(UID)
}

pub(crate) fn directives(live: &Value) -> Directives {
    let own = Directives::of_live(live);
    if is_live(live) && live.at("/status/kept") == true {
        own.protected()
    } else {
        own
    }
}

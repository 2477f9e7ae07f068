//! Checking what `coracle apply` is given. What Coracle does not implement is refused by name, or noted if harmless.

mod app;
mod fields;
mod secret;

use std::collections::BTreeSet;

pub use app::{App, RetryPolicy};
use coracle_protocol::{Settings, api::Document};
pub use secret::{ClusterSecret, RepositorySecret};
use serde_json::Value;

use crate::json::Json;

#[derive(Clone, Debug)]
pub enum Definition {
    App(Box<App>),
    Repository(RepositorySecret),
    Cluster(ClusterSecret),
}

impl Definition {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::App(_) => "Application",
            Self::Repository(_) => "Repository",
            Self::Cluster(_) => "Cluster",
        }
    }

    /// Two definitions of one kind with the same identity replace each other.
    fn identity(&self) -> String {
        match self {
            Self::App(app) => app.name.to_string(),
            Self::Repository(repository) => repository.url.address(),
            Self::Cluster(cluster) => cluster.server.to_string(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Checked {
    pub definitions: Vec<Definition>,
    pub notices: Vec<String>,
}

/// Checks every document, and gives all the errors or all the definitions.
pub fn check(documents: &[Document], settings: &Settings) -> Result<Checked, Vec<String>> {
    let (mut checked, mut errors, mut seen) = (Checked::default(), Vec::new(), BTreeSet::new());
    for Document { origin, object } in documents {
        let subject = format!("{} {}", object.text("/kind"), object.text("/metadata/name"));
        let parts = [origin.as_str(), subject.trim()];
        let label = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        let mut notices = Vec::new();
        match read(object, settings, &mut notices) {
            Ok(definition) if !seen.insert((definition.kind(), definition.identity())) => {
                errors.push(format!("{label}: `{}` is defined twice", definition.identity()));
            }
            Ok(definition) => checked.definitions.push(definition),
            Err(causes) => errors.extend(causes.iter().map(|cause| format!("{label}: {cause}"))),
        }
        checked.notices.extend(notices.iter().map(|notice| format!("{label}: {notice}")));
    }
    if documents.is_empty() {
        errors.push("there is no object to apply".into());
    }
    if errors.is_empty() { Ok(checked) } else { Err(errors) }
}

fn read(object: &Value, settings: &Settings, notices: &mut Vec<String>) -> Result<Definition, Vec<String>> {
    match (object.text("/apiVersion"), object.text("/kind")) {
        ("argoproj.io/v1alpha1", "Application") => {
            App::read(object, settings, notices).map(|app| Definition::App(Box::new(app)))
        }
        ("v1", "Secret") => secret::read(object, notices).map_err(|cause| vec![cause]),
        ("", _) | (_, "") => Err(vec!["a document needs an `apiVersion` and a `kind`".into()]),
        (api_version, kind) => Err(vec![format!(
            "`{kind}` of `{api_version}` is not supported: Coracle takes Applications, and cluster and repository Secrets"
        )]),
    }
}

#[cfg(test)]
mod tests;

//! Argo CD's cluster and repository Secrets. No message here quotes a value that could be a credential.

mod cluster;
mod config;
mod defaults;
mod exec;
mod provider;
mod proxy;
mod repository;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use coracle_protocol::{AppName, SecretArn};
use serde_json::{Value, json};

pub use self::{
    cluster::ClusterSecret, defaults::with_stored_settings, proxy::GivenProxy, repository::RepositorySecret,
};
use super::{Origin, import_options::IMPORTED};
use crate::{
    Hasher, Json,
    k8s::object::fold_secret,
    util::{json::is_zero, text::decode_base64},
};

pub const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
/// `export` sets this annotation to `omitted` when it leaves a credential out.
const CREDENTIAL: &str = "coracle/credential";
const REGION: &str = "coracle/aws-region";
/// Far above any real credential, and keeps a definition within one table item.
const MAX_SECRET_BYTES: usize = 128 * 1024;

/// A Secret's keys, removed as they are read, so that any left over can be rejected.
struct Keys(BTreeMap<String, String>);

impl Keys {
    /// `annotations` lists the `coracle/` annotations that this type of Secret accepts.
    fn of(object: &Value, annotations: &[&str]) -> Result<Self, String> {
        for (name, value) in object.entries("/metadata/annotations") {
            let known = [
                CREDENTIAL,
                proxy::PROXY_CREDENTIAL,
                IMPORTED,
                crate::k8s::object::ORIGIN,
            ]
            .contains(&name.as_str())
                || annotations.contains(&name.as_str());
            if known && !value.is_string() && !value.is_null() {
                return Err(format!("the annotation `{name}` must be a string: quote its value"));
            }
            if !known && (name.starts_with("coracle/") || name == "argocd.argoproj.io/skip-reconcile") {
                return Err(format!("the annotation `{name}` is not supported"));
            }
        }
        let mut object = object.clone();
        fold_secret(&mut object)?;
        if object.at("/data").to_string().len() > MAX_SECRET_BYTES {
            return Err(format!(
                "a Secret's data may take up to {} KiB",
                MAX_SECRET_BYTES / 1024
            ));
        }
        let decode = |(key, value): (&String, &Value)| {
            let text = decode_base64(value.text("").trim()).ok_or_else(|| format!("`{key}` is not text"))?;
            Ok((key.clone(), text.trim().to_owned()))
        };
        object
            .entries("/data")
            .map(decode)
            .collect::<Result<_, String>>()
            .map(Self)
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    fn flag(&mut self, key: &str) -> Result<bool, String> {
        match self.take(key).as_deref() {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(format!("`{key}` must be `true` or `false`")),
        }
    }

    fn project(&mut self) -> Result<Option<String>, String> {
        let is_name = |name: &String| name.parse::<AppName>().is_ok_and(|name| name.namespace().is_none());
        match self.take("project") {
            Some(name) if !is_name(&name) => Err("`project` must be the name of a project".into()),
            project => Ok(project),
        }
    }

    fn require(&mut self, key: &str) -> Result<String, String> {
        self.take(key).ok_or_else(|| format!("the key `{key}` is required"))
    }

    fn finish(mut self, harmless: &[&str], notices: &mut Vec<String>) -> Result<(), String> {
        self.0.retain(|_, value| !matches!(value.as_str(), "" | "false"));
        for key in self.0.keys() {
            if !harmless.contains(&key.as_str()) {
                return Err(format!("the key `{key}` is not supported"));
            }
            notices.push(format!("the key `{key}` has no effect"));
        }
        Ok(())
    }
}

pub(crate) enum ArgoSecret {
    Repository(Box<RepositorySecret>),
    Cluster(Box<ClusterSecret>),
}

pub(crate) fn read_secret(object: &Value, notices: &mut Vec<String>) -> Result<ArgoSecret, String> {
    match object.label(TYPE_LABEL) {
        Some(kind @ ("repository" | "repo-creds")) => repository::read(object, kind == "repo-creds", notices)
            .map(Box::new)
            .map(ArgoSecret::Repository),
        Some("cluster") => cluster::read(object, notices).map(Box::new).map(ArgoSecret::Cluster),
        Some(other) => Err(format!("Secrets of the type `{other}` are not supported")),
        None => Err(format!(
            "a Secret needs the label `{TYPE_LABEL}`, set to `cluster`, `repository` or `repo-creds`"
        )),
    }
}

fn origin(object: &Value) -> Origin {
    if object.annotation(IMPORTED) == Some("true") {
        Origin::Imported
    } else {
        Origin::Applied
    }
}

/// Returns an annotation, unless it is empty.
fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object.annotation(name).filter(|text| !text.is_empty())
}

fn says_omitted(object: &Value, name: &str) -> Result<bool, String> {
    match annotation(object, name) {
        None => Ok(false),
        Some("omitted") => Ok(true),
        Some(_) => Err(format!("the annotation `{name}` can only be `omitted`")),
    }
}

fn find_arn(key: &str, text: Option<&str>) -> Result<Option<SecretArn>, String> {
    SecretArn::find(text.unwrap_or_default()).map_err(|error| format!("`{key}`: {error}"))
}

/// Builds an exported Secret. `address` is the definition's storage key, so its digest makes the name unique.
fn exported(kind: &str, address: &str, data: Value, mut annotations: Value, omitted: bool) -> Value {
    let place = address.split_once("://").map_or(address, |(_, place)| place);
    let words: Vec<_> = place
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let slug = words.join("-").to_ascii_lowercase();
    let digest = Hasher::public().of(&address);
    let name = format!("{kind}-{slug:.36}-{:.12}", digest.as_str());
    annotations.put(&[CREDENTIAL], omitted.then_some("omitted").into());
    let metadata = json!({"name": name, "labels": {TYPE_LABEL: kind}, "annotations": annotations});
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    secret.put(&["stringData"], data);
    without_blanks(secret)
}

fn without_blanks(value: Value) -> Value {
    let Value::Object(map) = value else { return value };
    map.into_iter()
        .filter(|(_, value)| !is_zero(value))
        .map(|(name, value)| (name, without_blanks(value)))
        .collect()
}

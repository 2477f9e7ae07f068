//! Masks the values in an Application that end up in a Secret, such as a password in Helm's parameters.
//!
//! The worker that renders the app sees where each value goes, and records the *names* of the secret ones. `api` cannot
//! decrypt a render, so it masks by those names. Until an app has been rendered, a name such as `password` is assumed
//! to be secret.

mod definitions;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::definitions::Masker;
use self::walk::mask_where;
use crate::{
    Digest, Json,
    k8s::{
        kind::Kind,
        object::{MASK, decode, is_secret, leaves},
    },
};

/// A shorter value counts as secret only if it equals a Secret's entire value.
const SHORTEST_PART: usize = 4;
/// Limits the size of the app's state. With more names than this, all of the app's values are masked.
const MAX_NAMES: usize = 500;
const SUSPECT_WORDS: [&str; 9] = [
    "pass",
    "pwd",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "licensekey",
];
const SUSPECT_NAMES: [&str; 3] = ["pat", "pin", "pw"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretParameters {
    /// The digest of the last snapshot that was examined.
    of: Digest,
    /// Names are never removed, because the app's history still holds their earlier values.
    secret: BTreeSet<String>,
    /// Names that look secret, but whose values were seen not to end up in a Secret.
    harmless: BTreeSet<String>,
    all: bool,
}

impl SecretParameters {
    /// Learns which parameters are secret from a render. `content` is the render's digest, and `sources` returns the
    /// Application's sources.
    pub fn learn(&mut self, content: &Digest, sources: impl FnOnce() -> Value, objects: &[Value]) {
        if self.of == *content {
            return;
        }
        let mut values = Vec::new();
        for source in sources().list_mut("") {
            mask_where(source, &mut |name, texts| {
                values.push((
                    name.to_owned(),
                    texts.iter().map(|text| (*text).to_owned()).collect::<Vec<_>>(),
                ));
                false
            });
        }
        if values.is_empty() {
            return;
        }
        let (secret_texts, other_texts) = texts_of(objects);
        self.of = content.clone();
        self.harmless.clear();
        for (name, texts) in values {
            if texts
                .iter()
                .any(|text| is_in_a_secret(text, &secret_texts, &other_texts))
            {
                self.secret.insert(name);
            // A value that appears nowhere in the render may have gone into a Secret as a hash.
            } else if looks_secret(&name)
                && texts
                    .iter()
                    .all(|text| other_texts.iter().any(|other| other.contains(text)))
            {
                self.harmless.insert(name);
            }
        }
        if self.secret.len() + self.harmless.len() > MAX_NAMES {
            *self = Self {
                of: content.clone(),
                all: true,
                ..Self::default()
            };
        }
    }

    /// Whether `spec` has values that no render has classified yet, as happens after an upgrade.
    pub fn awaits_render(&self, spec: &Value) -> bool {
        let everything = Self {
            all: true,
            ..Self::default()
        };
        self.of == Digest::default() && !everything.mask(&mut spec.clone()).is_empty()
    }

    fn is_secret(&self, name: &str) -> bool {
        self.all || self.secret.contains(name) || (looks_secret(name) && !self.harmless.contains(name))
    }

    /// Masks one source's secret values, and returns the originals.
    pub fn mask_source(&self, source: &mut Value) -> Vec<String> {
        let mut masked = Vec::new();
        mask_where(source, &mut |name, texts| {
            let is_secret = self.is_secret(name);
            masked.extend(texts.iter().filter(|_| is_secret).map(|text| (*text).to_owned()));
            is_secret
        });
        masked
    }

    /// Masks every source in an Application's `spec` or in a history entry, and returns the original values.
    pub fn mask(&self, spec: &mut Value) -> Vec<String> {
        sources_of(spec)
            .into_iter()
            .flat_map(|source| self.mask_source(source))
            .collect()
    }
}

fn sources_of(spec: &mut Value) -> Vec<&mut Value> {
    let fields = spec.entries_mut("");
    let sources = fields.flat_map(|(name, value)| match (name.as_str(), value) {
        ("sources", Value::Array(sources)) => sources.iter_mut().collect(),
        ("source", source) => vec![source],
        _ => Vec::new(),
    });
    sources.collect()
}

/// Whether an app or an ApplicationSet was copied from output in which its values were masked.
pub fn is_masked(definition: &Value) -> bool {
    let mut texts = Vec::new();
    leaves(definition.at("/spec"), &mut texts);
    // A longer run of asterisks is a banner in a comment, not a mask.
    let has_mask = |text: &String| text.split(|character| character != '*').any(|stars| stars == MASK);
    matches!(Kind::of(definition), Some(Kind::App | Kind::Set)) && texts.iter().any(has_mask)
}

/// Checks the last part of a name such as `values.auth.password`.
fn looks_secret(name: &str) -> bool {
    let last = name
        .rsplit('.')
        .next()
        .unwrap_or_default()
        .to_lowercase()
        .replace(['_', '-'], "");
    SUSPECT_WORDS.iter().any(|word| last.contains(word)) || SUSPECT_NAMES.contains(&last.as_str())
}

/// Returns the values of a render's Secrets, both encoded and decoded, and all the render's other strings.
fn texts_of(objects: &[Value]) -> (Vec<String>, Vec<String>) {
    let mut secret = Vec::new();
    let mut other = Vec::new();
    for object in objects {
        if !is_secret(object) {
            leaves(object, &mut other);
            continue;
        }
        leaves(object.at("/metadata"), &mut other);
        leaves(object.at("/stringData"), &mut secret);
        for (key, encoded) in object.entries("/data") {
            other.push(key.clone());
            secret.push(encoded.text("").to_owned());
            secret.extend(decode(encoded.text("")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    // Some values, such as an image pull secret, contain nested base64.
    let runs = secret
        .iter()
        .flat_map(|text| text.split(|it: char| !it.is_ascii_alphanumeric() && !"+/=".contains(it)));
    let nested: Vec<_> = runs.filter_map(|run| String::from_utf8(decode(run)?).ok()).collect();
    secret.extend(nested);
    (secret, other)
}

/// A chart may escape, split or join a value, so one matching word is enough if no other object contains that word.
fn is_in_a_secret(text: &str, secrets: &[String], others: &[String]) -> bool {
    let is_in =
        |texts: &[String], part: &str| part.len() >= SHORTEST_PART && texts.iter().any(|text| text.contains(part));
    let mut words = text.split(|character: char| !character.is_alphanumeric());
    secrets.iter().any(|secret| secret == text)
        || is_in(secrets, text)
        || words.any(|word| is_in(secrets, word) && !is_in(others, word))
}

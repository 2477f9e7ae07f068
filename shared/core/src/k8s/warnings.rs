//! The warnings that the API server sends about an object, such as a deprecation or a Pod Security violation.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{ObjectKey, shorten};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{Secrecy, is_secret};
use crate::util::text::some_of;

const MAX_PER_OBJECT: usize = 10;
/// If a response's warnings are too long in total, the API server truncates each to this many characters.
const TRUNCATED_CHARS: usize = 256;
const WITHHELD: &str = "a warning is not shown, because the API server truncated it and it may hold part of a secret";

/// One object's warnings, with no secret values. They are sorted, because admission webhooks answer in any order, and
/// a new order must not count as a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Warnings(BTreeSet<String>);

impl Warnings {
    /// `about` holds the objects that the texts could quote.
    pub fn new(texts: &[String], secrecy: Secrecy, about: &[&Value]) -> Self {
        let has_secrets = secrecy == Secrecy::All || about.iter().copied().any(is_secret);
        Self::bounded(texts.iter().map(|text| {
            // Scrubbing cannot find a value that was cut in two.
            if has_secrets && text.chars().count() == TRUNCATED_CHARS {
                return WITHHELD.to_owned();
            }
            shorten(&secrecy.scrub(text, about.iter().copied()))
        }))
    }

    fn bounded(texts: impl Iterator<Item = String>) -> Self {
        let sorted: BTreeSet<_> = texts.collect();
        Self(sorted.into_iter().take(MAX_PER_OBJECT).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::bounded(self.0.union(&other.0).cloned())
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0).cloned().collect())
    }

    pub(crate) fn appended_to(&self, message: &str) -> String {
        if self.is_empty() {
            return message.to_owned();
        }
        let own = (!message.is_empty()).then(|| message.to_owned());
        let warnings = self.texts().map(|text| format!("warning: {text}"));
        let parts: Vec<_> = own.into_iter().chain(warnings).collect();
        shorten(&parts.join("; "))
    }

    /// Returns one line for each distinct warning, which names its objects. A deprecation is the same for every object
    /// of a kind, and would otherwise crowd out the other warnings.
    pub(crate) fn grouped<'a>(objects: impl IntoIterator<Item = (&'a ObjectKey, &'a Self)>) -> Vec<String> {
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, warnings) in objects {
            for text in warnings.texts() {
                groups.entry(text).or_default().insert(key);
            }
        }
        groups
            .into_iter()
            .map(|(text, keys)| format!("{}: {text}", some_of(keys, ", ")))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::MAX_MESSAGE_BYTES;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{key, warnings};

    fn shown(text: &str, secrecy: Secrecy, object: &Value) -> String {
        Warnings::new(&[text.to_owned()], secrecy, &[object]).appended_to("")
    }

    #[test]
    fn warnings_are_bounded_and_their_order_does_not_matter() {
        let mut texts: Vec<_> = (0..50).map(|number| format!("{number}{}", "é".repeat(5000))).collect();
        let forwards = Warnings::new(&texts, Secrecy::Secrets, &[]);
        texts.reverse();
        assert_eq!(Warnings::new(&texts, Secrecy::Secrets, &[]), forwards);
        assert_eq!(forwards.union(&warnings(&["more"])).texts().count(), MAX_PER_OBJECT);
        assert!(forwards.texts().all(|text| text.len() <= MAX_MESSAGE_BYTES));
    }

    #[test]
    fn no_secret_value_is_shown_even_if_the_server_truncated_it() {
        let secret = json!({"kind": "Secret", "stringData": {"password": "hunter2"}});
        let map = json!({"kind": "ConfigMap", "data": {"password": "hunter2"}});
        let truncated = format!("{}hunte", " ".repeat(TRUNCATED_CHARS - 5));
        for (secrecy, object) in [(Secrecy::Secrets, &secret), (Secrecy::All, &map)] {
            assert_eq!(shown("hunter2 is weak", secrecy, object), "warning: ******** is weak");
            assert_eq!(shown(&truncated, secrecy, object), format!("warning: {WITHHELD}"));
        }
        assert!(shown(&truncated, Secrecy::Secrets, &map).ends_with("hunte"));
    }

    #[test]
    fn a_warning_that_many_objects_share_takes_one_line() {
        let keys = ["a", "b", "c", "d", "e"].map(|name| key("Pod", name));
        let shared = warnings(&["deprecated"]);
        let own = warnings(&["privileged"]);
        let objects = keys.iter().map(|key| (key, &shared)).chain([(&keys[4], &own)]);
        assert_eq!(
            Warnings::grouped(objects),
            [
                "Pod prod/a, Pod prod/b, Pod prod/c, and 2 more: deprecated",
                "Pod prod/e: privileged"
            ]
        );
    }
}

//! Comparing a live object with what an apply would leave.

use coracle_protocol::{ObjectKey, api::ObjectDiff};
use serde_json::Value;

use super::{LAST_APPLIED, Secrecy, origin::ORIGIN};
use crate::{Digest, Hasher, Json, util::json::is_zero};

/// Returns the object without its status and the metadata that changes on every write.
fn without_bookkeeping(object: &Value) -> Value {
    let mut object = object.clone();
    object.cut("", "status");
    for field in ["resourceVersion", "generation", "managedFields"] {
        object.cut("/metadata", field);
    }
    object
}

/// Returns the digest of a live object. A dry run gives the same result while this and the manifest are unchanged.
pub fn fingerprint(live: &Value, hasher: &Hasher) -> Digest {
    hasher.value(&without_bookkeeping(live))
}

fn comparable(object: &Value) -> Value {
    let mut object = without_bookkeeping(object);
    for annotation in [LAST_APPLIED, ORIGIN] {
        object.cut("/metadata/annotations", annotation);
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        let empty = |value: &Value| {
            value
                .as_object()
                .map_or_else(|| is_zero(value), serde_json::Map::is_empty)
        };
        metadata.retain(|name, value| !["uid", "creationTimestamp", "selfLink"].contains(&&**name) && !empty(value));
    }
    object
}

pub fn differs(live: &Value, predicted: &Value) -> bool {
    comparable(live) != comparable(predicted)
}

/// Like [`differs`], but counts a change only where the `intended` object also differs from the live one. Any other
/// change comes from a mutating webhook, such as one that stamps the time on every write.
pub fn differs_by_intent(live: &Value, predicted: &Value, intended: &Value) -> bool {
    both_differ(&comparable(live), &comparable(predicted), &comparable(intended))
}

fn both_differ(live: &Value, predicted: &Value, intended: &Value) -> bool {
    if live == predicted || live == intended {
        return false;
    }
    let sides = [live, predicted, intended];
    if predicted.is_object() && sides.iter().all(|side| side.is_object() || side.is_null()) {
        // An empty map can have a meaning, as `emptyDir` does.
        if live.is_null() && !intended.is_null() {
            return true;
        }
        let mut names = live.entries("").chain(predicted.entries("")).map(|(name, _)| name);
        let differs_in = |name: &String| {
            let [live, predicted, intended] = sides.map(|side| side.get(name).unwrap_or(&Value::Null));
            both_differ(live, predicted, intended)
        };
        return names.any(differs_in);
    }
    match sides {
        [Value::Array(live), Value::Array(predicted), Value::Array(intended)]
            if live.len() == predicted.len() && live.len() == intended.len() =>
        {
            let mut items = live.iter().zip(predicted).zip(intended);
            items.any(|((live, predicted), intended)| both_differ(live, predicted, intended))
        }
        _ => true,
    }
}

impl Secrecy {
    pub fn masked(self, manifest: &Value) -> Value {
        self.mask(manifest, None, "")
    }

    /// Returns both sides of a diff with secret values masked, so that they are safe to store and show.
    pub fn shown(self, key: &ObjectKey, live: Option<&Value>, target: Option<&Value>) -> ObjectDiff {
        let live = live.map(comparable);
        let target = target.map(comparable);
        ObjectDiff {
            key: key.clone(),
            live: live.as_ref().map(|live| self.mask(live, target.as_ref(), "before")),
            target: target.as_ref().map(|target| self.mask(target, live.as_ref(), "after")),
            note: String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bookkeeping_is_no_difference() {
        let live = json!({"metadata": {"name": "a", "resourceVersion": "1", "annotations": {LAST_APPLIED: "{}"}}, "status": 1});
        assert!(!differs(
            &live,
            &json!({"metadata": {"name": "a", "resourceVersion": "2"}})
        ));
        assert!(differs(
            &live,
            &json!({"metadata": {"name": "a", "labels": {"empty": ""}}})
        ));
    }

    #[test]
    fn a_secret_with_a_typo_shows_no_value_either() {
        for typo in [
            json!({"kind": "Secert", "apiVersion": "v1", "data": {"a": "CANARY"}}),
            json!({"kind": "Secert", "stringData": {"a": "CANARY"}}),
            json!({"kind": "Secret", "stringdata": {"a": "CANARY"}}),
            json!({"kind": "Secret", "metadata": {"stringData": {"a": "CANARY"}}}),
            json!({"kind": "secret", "apiVersion": "core/v1", "stringData": {"a": ["CANARY"]}}),
        ] {
            let shown = format!(
                "{:?} {}",
                Secrecy::Secrets.shown(&ObjectKey::default(), None, Some(&typo)),
                Secrecy::Secrets.masked(&typo)
            );
            assert!(!shown.contains("CANARY"), "{shown}");
        }
    }

    #[test]
    fn after_a_decryption_any_object_shows_its_paths_and_no_value() {
        let web = |value: &str| {
            let metadata = json!({"name": "web", "labels": {"a": "CANARY"}});
            json!({"kind": "Pod", "metadata": metadata, "spec": {"env": [{"name": "A", "value": value}], "pin": 4711}})
        };
        let diff = Secrecy::All.shown(&ObjectKey::default(), Some(&web("CANARY-1")), Some(&web("CANARY-2")));
        let spec = json!({"env": [{"name": "********", "value": "******** (after)"}], "pin": "********"});
        let metadata = json!({"name": "web", "labels": {"a": "********"}});
        assert_eq!(
            diff.target.unwrap(),
            json!({"kind": "Pod", "metadata": metadata, "spec": spec})
        );
        let message = r#"Pod "web" is invalid: "RY-2" is no port, nor is 4711 or CANARY-2"#;
        let scrubbed = r#"Pod "web" is invalid: "********" is no port, nor is ******** or ********"#;
        assert_eq!(Secrecy::All.scrub(message, [&web("CANARY-2")]), scrubbed);
    }

    #[test]
    fn a_secrets_diff_names_changed_keys_and_shows_no_value() {
        let secret = |data: Value| {
            let annotations = json!({LAST_APPLIED: "CANARY-0", "copy": r#"{"data":{"old":"CANARY-1"}}"#});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"annotations": annotations}, "data": data})
        };
        let live = secret(json!({"same": "CANARY02", "changed": "CANARY03", "dropped": "CANARY04"}));
        let target = secret(json!({"same": "CANARY02", "changed": "CANARY05"}));
        let diff = Secrecy::Secrets.shown(&ObjectKey::new("", "Secret", "prod", "s"), Some(&live), Some(&target));
        assert!(!format!("{diff:?}").contains("CANARY"), "{diff:?}");
        let expected = json!({"same": "********", "changed": "******** (before)", "dropped": "********"});
        assert_eq!(diff.live.unwrap().at("/data"), &expected);
        assert_eq!(
            diff.target.unwrap().at("/data"),
            &json!({"same": "********", "changed": "******** (after)"})
        );
    }

    #[test]
    fn a_change_that_only_a_webhook_makes_is_no_difference() {
        let object = |stamp: &str, cpu: &str| json!({"metadata": {"annotations": {"at": stamp}}, "spec": {"limits": [{"cpu": cpu}]}});
        let live = object("noon", "1");
        assert!(!differs_by_intent(&live, &object("one", "1"), &object("noon", "1000m")));
        assert!(differs_by_intent(&live, &object("one", "2"), &object("noon", "2000m")));
        assert!(differs_by_intent(&live, &object("one", "1"), &object("one", "1")));
    }
}

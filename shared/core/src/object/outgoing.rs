//! What is sent to the API server for a manifest, given the object that is there.

use serde_json::{Value, json};

use super::{Ignored, Manifest};
use crate::json::Json;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    pub body: Value,
    /// Whether it is sent as a whole object, and not by server-side apply.
    pub whole: bool,
    /// A merge patch that must go first. Until it has, a refused dry run proves nothing.
    pub prelude: Option<Value>,
}

impl Outgoing {
    /// Ignored fields are sent only when the object is created.
    pub fn to_create(manifest: &Manifest) -> Self {
        Self { body: manifest.body.clone(), whole: !manifest.repeats.is_empty(), prelude: None }
    }

    pub fn to_update(manifest: &Manifest, live: &Value, ignored: &Ignored) -> Self {
        let body = ignored.respect(manifest, live);
        if !manifest.repeats.is_empty() {
            let mut whole = manifest.takeover.others_part(live);
            whole.cut("/metadata", "managedFields");
            overlay(&mut whole, body);
            return Self { body: whole, whole: true, prelude: None };
        }
        let mut prelude = Value::Null;
        if let Some(entries) = manifest.takeover.absorb(live) {
            prelude.put(&["metadata", "managedFields"], entries);
        }
        // The server fills in `rollingUpdate`, which no manager then holds, and refuses it beside any other strategy.
        for strategy in ["strategy", "updateStrategy"].into_iter().filter(|_| manifest.key.group == "apps") {
            let (wanted, now) = (body.at("/spec").get(strategy), live.at("/spec").get(strategy));
            if let Some((wanted, now)) = wanted.zip(now)
                && ["Recreate", "OnDelete"].contains(&wanted.text("/type"))
                && wanted.get("rollingUpdate").is_none()
                && now.get("rollingUpdate").is_some()
            {
                prelude.put(&["spec", strategy], json!({"type": wanted.at("/type"), "rollingUpdate": null}));
            }
        }
        Self { body, whole: false, prelude: (!prelude.is_null()).then(|| pinned(prelude, live)) }
    }

    /// Whether the prelude could make a dry run's error go away. It cannot mend a field that the schema lacks.
    pub fn may_cure(&self, cause: &str) -> bool {
        self.prelude.is_some() && !cause.contains("typed patch object")
    }

    /// The body with its preconditions: it changes only the object that was seen, or creates one only if there is none.
    pub fn guarded(&self, live: Option<&Value>) -> Value {
        let mut body = self.body.clone();
        match live {
            Some(live) => return pinned(body, live),
            // No object has the version "1", and server-side apply ignores the version when it creates.
            None if !self.whole => body.put(&["metadata", "resourceVersion"], "1".into()),
            None => {}
        }
        body
    }
}

pub(super) fn pinned(mut body: Value, live: &Value) -> Value {
    for field in ["uid", "resourceVersion"] {
        body.put(&["metadata", field], live.at("/metadata").get(field).cloned().unwrap_or_default());
    }
    body
}

/// Maps are merged, and everything else is replaced.
fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            for (name, value) in top {
                overlay(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, top) => *base = top,
    }
}

//! Reads the JSON that Coracle and the API server reply with.

use coracle_rig::Push;
use serde_json::{Value, json};

/// The elements of what must be a JSON array.
#[track_caller]
pub(crate) fn elements(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().unwrap().iter()
}

/// The element with this `name`, which must be in the array.
#[track_caller]
pub(crate) fn element_named<'a>(array: &'a Value, name: &str) -> &'a Value {
    elements(array).find(|element| element["name"] == name).unwrap()
}

/// The text in one field of each row.
pub(crate) fn column(rows: &Value, field: &str) -> Vec<String> {
    elements(rows)
        .map(|row| row[field].as_str().unwrap().to_owned())
        .collect()
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub(crate) fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

/// The message of the first condition of a type, or nothing.
pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a str {
    let found = elements(&status["conditions"]).find(|condition| condition["type"] == kind);
    found.map_or("", |condition| condition["message"].as_str().unwrap())
}

pub(crate) fn message(status: &Value) -> &str {
    status["operationState"]["message"].as_str().unwrap_or_default()
}

pub(crate) fn history_len(status: &Value) -> usize {
    elements(&status["history"]).len()
}

pub(crate) fn is_synced_at(status: &Value, push: &Push) -> bool {
    status["sync"] == json!({"status": "Synced", "revision": push.commit})
        && status["operationState"]["phase"] != "Running"
}

pub(crate) fn time(text: &Value) -> jiff::Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

/// A condition on a value, which a wait that fails will show.
pub(crate) fn such(value: Value, holds: impl Fn(&Value) -> bool) -> Result<Value, Value> {
    if holds(&value) { Ok(value) } else { Err(value) }
}

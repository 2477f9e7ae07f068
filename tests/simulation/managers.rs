//! The API server's field management, for objects whose maps are all granular and whose lists are all atomic.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::Json;
use coracle_protocol::Timestamp;
use serde_json::{Value, json};

pub(crate) type Path = Vec<String>;

const SERVER_METADATA: [&str; 6] = [
    "name",
    "namespace",
    "uid",
    "resourceVersion",
    "deletionTimestamp",
    "managedFields",
];

/// Returns every field that a manager can own, with its value.
pub(crate) fn fields(object: &Value) -> BTreeMap<Path, &Value> {
    let mut all = leaves(object);
    all.retain(
        |path, _| match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["apiVersion" | "kind" | "status", ..] => false,
            ["metadata", name, ..] => !SERVER_METADATA.contains(name),
            _ => true,
        },
    );
    all
}

fn leaves(value: &Value) -> BTreeMap<Path, &Value> {
    let mut all = BTreeMap::new();
    for (name, value) in value.entries("") {
        let below = leaves(value);
        if below.is_empty() {
            all.insert(vec![name.clone()], value);
        }
        all.extend(
            below
                .into_iter()
                .map(|(path, leaf)| ([vec![name.clone()], path].concat(), leaf)),
        );
    }
    all
}

/// The entries of `managedFields`, by manager and operation.
struct Managers(BTreeMap<(String, String), Entry>);

#[derive(Default)]
struct Entry {
    time: Value,
    paths: BTreeSet<Path>,
}

impl Managers {
    fn of(object: &Value) -> Self {
        let entries = object.list("/metadata/managedFields").iter().map(|entry| {
            let path = |steps: Path| {
                steps
                    .iter()
                    .map(|step| step.trim_start_matches("f:").to_owned())
                    .collect()
            };
            let paths = leaves(&entry["fieldsV1"]).into_keys().map(path).collect();
            let name = (entry.text("/manager").to_owned(), entry.text("/operation").to_owned());
            (
                name,
                Entry {
                    time: entry["time"].clone(),
                    paths,
                },
            )
        });
        Self(entries.collect())
    }

    fn entry(&mut self, manager: &str, operation: &str) -> &mut Entry {
        self.0.entry((manager.to_owned(), operation.to_owned())).or_default()
    }

    /// Takes each field that `after` changes or removes away from its managers. Returns the changed and new fields.
    fn release(&mut self, before: &Value, after: &Value) -> BTreeSet<Path> {
        let before = fields(before);
        let after = fields(after);
        for entry in self.0.values_mut() {
            entry
                .paths
                .retain(|path| after.contains_key(path) && before.get(path) == after.get(path));
        }
        after
            .iter()
            .filter(|(path, value)| before.get(*path) != Some(value))
            .map(|(path, _)| path.clone())
            .collect()
    }

    fn write_into(self, object: &mut Value) {
        let entries = self.0.into_iter().filter(|(_, entry)| !entry.paths.is_empty());
        let entries = entries.map(|((manager, operation), Entry { time, paths })| {
            let mut set = json!({});
            for path in paths {
                *path.iter().fold(&mut set, |set, name| &mut set[format!("f:{name}")]) = json!({});
            }
            json!({"manager": manager, "operation": operation, "time": time, "fieldsV1": set})
        });
        object["metadata"]["managedFields"] = entries.collect();
    }
}

/// A forced server-side apply by Coracle. It removes the omitted fields that only Coracle's last apply owned.
pub(crate) fn apply(live: Option<&Value>, body: &Value, now: Timestamp) -> Value {
    let before = live.unwrap_or(&Value::Null);
    let mut managers = Managers::of(before);
    let sent = fields(body);
    let earlier = std::mem::take(&mut managers.entry("coracle", "Apply").paths);
    let is_dropped = |path: &Path| earlier.contains(path) && managers.0.values().all(|one| !one.paths.contains(path));
    let mut after = body.clone();
    for (path, value) in fields(before)
        .into_iter()
        .filter(|(path, _)| !sent.contains_key(path) && !is_dropped(path))
    {
        *path.iter().fold(&mut after, |object, name| &mut object[name]) = value.clone();
    }
    managers.release(before, &after);
    let own = managers.entry("coracle", "Apply");
    own.paths = sent.into_keys().collect();
    if fields(before) != fields(&after) || own.time.is_null() {
        own.time = json!(now);
    }
    managers.write_into(&mut after);
    after
}

/// An update of the whole object. The `managedFields` of its body, if it has any, replace the object's.
pub(crate) fn update(live: &Value, body: &Value, manager: &str, now: Timestamp) -> Value {
    let mut managers = Managers::of(if body.list("/metadata/managedFields").is_empty() {
        live
    } else {
        body
    });
    let changed = managers.release(live, body);
    if !changed.is_empty() {
        let own = managers.entry(manager, "Update");
        own.paths.extend(changed);
        own.time = json!(now);
    }
    let mut after = body.clone();
    managers.write_into(&mut after);
    after
}

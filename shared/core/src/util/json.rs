//! Reading and editing JSON of any shape without panicking.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub trait Json {
    /// The value at a JSON pointer, or null.
    fn at(&self, pointer: &str) -> &Value;

    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// The string at a JSON pointer, unless it is missing or empty.
    fn non_empty(&self, pointer: &str) -> Option<&str> {
        Some(self.text(pointer)).filter(|text| !text.is_empty())
    }

    fn number(&self, pointer: &str) -> Option<i64> {
        self.at(pointer).as_i64()
    }

    fn list(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self, pointer: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(pointer).as_object().into_iter().flatten()
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.at("/metadata/annotations").get(name)?.as_str()
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.at("/metadata/labels").get(name)?.as_str()
    }

    fn annotate(&mut self, name: &str, value: impl Into<Value>) {
        self.put(&["metadata", "annotations", name], value.into());
    }

    fn list_mut(&mut self, pointer: &str) -> impl Iterator<Item = &mut Value>;

    fn entries_mut(&mut self, pointer: &str) -> impl Iterator<Item = (&String, &mut Value)>;

    /// Sets a field, creating its parent maps where they are missing or are not maps.
    fn put(&mut self, path: &[&str], value: Value);

    /// Removes the field `name` of the map at `pointer`.
    fn cut(&mut self, pointer: &str, name: &str) -> Option<Value>;
}

/// Follows one segment of a JSON pointer. The segment must have no escape.
fn child<'a>(parent: &'a Value, segment: &str) -> Option<&'a Value> {
    if parent.is_array() {
        parent.pointer(&format!("/{segment}"))
    } else {
        parent.get(segment)
    }
}

impl Json for Value {
    fn at(&self, pointer: &str) -> &Value {
        // `Value::pointer` allocates two strings for each segment, even if it has no escape.
        let found = match pointer.strip_prefix('/') {
            Some(path) if !path.contains('~') => path.split('/').try_fold(self, child),
            _ => self.pointer(pointer),
        };
        found.unwrap_or(&Value::Null)
    }

    fn list_mut(&mut self, pointer: &str) -> impl Iterator<Item = &mut Value> {
        self.pointer_mut(pointer)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
    }

    fn entries_mut(&mut self, pointer: &str) -> impl Iterator<Item = (&String, &mut Value)> {
        self.pointer_mut(pointer)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
    }

    fn put(&mut self, path: &[&str], value: Value) {
        let Some((name, rest)) = path.split_first() else {
            *self = value;
            return;
        };
        if !self.is_object() {
            *self = Value::Object(Map::new());
        }
        if let Value::Object(map) = self {
            map.entry(*name).or_insert(Value::Null).put(rest, value);
        }
    }

    fn cut(&mut self, pointer: &str, name: &str) -> Option<Value> {
        self.pointer_mut(pointer)?.as_object_mut()?.remove(name)
    }
}

/// Whether Go's `omitempty` would leave this value out.
pub(crate) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_zero),
        Value::Bool(true) | Value::Number(_) => false,
    }
}

pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The items of a comma-separated annotation.
pub(crate) fn words(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty())
}

/// Applies a JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else {
        return target.clone_from(patch);
    };
    if !target.is_object() {
        *target = Map::new().into();
    }
    for (name, value) in patch {
        let mut field = target.cut("", name).unwrap_or_default();
        if !value.is_null() {
            merge(&mut field, value);
            target.put(&[name], field);
        }
    }
}

/// Parses a part of a definition into a type that rejects unknown fields. `field` is the part's path, for the error.
pub(crate) fn parse<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let cause = error.inner().to_string();
        let cause = if cause.starts_with("unknown field") {
            "it is not supported"
        } else {
            &cause
        };
        format!(
            "`{}`: {cause}",
            format!("{field}.{}", error.path()).trim_end_matches('.')
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pointer_finds_what_serde_json_finds() {
        let value = json!({"a": {"b": [1, {"c": 2}], "": 3, "0": 4}, "d/e": 5, "~": 6});
        let found = ["", "/a", "/a/", "/a/0", "/a/b/1/c", "/d~1e", "/~0"];
        let missing = ["a", "/", "/d/e", "/a/b/01", "/a/b/+1", "/a/b/2", "/a/0/x"];
        for pointer in found {
            assert_eq!(Some(value.at(pointer)), value.pointer(pointer), "{pointer}");
        }
        for pointer in missing {
            assert!(value.at(pointer).is_null(), "{pointer}");
        }
    }
}

//! The values of the template language.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use serde_json::Value as Json;

use super::Result;

#[derive(Clone, PartialEq)]
pub(super) enum Value {
    /// JSON's null, and a missing key.
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Map(Map),
    /// The result of `semver`, and the text that it parsed.
    Version(Rc<(semver::Version, String)>),
}

/// Clones share their entries, as in Go: templates rely on `set` to carry results out of a loop.
#[derive(Clone, Default)]
pub(super) struct Map {
    entries: Rc<RefCell<BTreeMap<Rc<str>, Value>>>,
    /// Whether this is Go's `map[string]string`, in which a missing key has the value "".
    of_strings: bool,
}

impl Value {
    /// Every number is a float, as when Go reads JSON.
    pub(super) fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Nil,
            Json::Bool(truth) => Self::Bool(*truth),
            Json::Number(number) => number.as_f64().map_or(Self::Nil, Self::Float),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(Self::from_json).collect(),
            Json::Object(map) => Self::Map(
                map.iter()
                    .map(|(key, one)| (key.as_str(), Self::from_json(one)))
                    .collect(),
            ),
        }
    }

    /// Converts a generator's parameters. JSON does not say which maps Argo CD types as `map[string]string`, so those
    /// maps are recognized by name.
    pub(super) fn parameters(json: &Json) -> Self {
        let value = Self::from_json(json);
        // `flatList` gathers the parameters of every cluster.
        if let Self::Map(top) = &value
            && let Some(Self::List(clusters)) = top.get("clusters")
        {
            clusters.iter().for_each(Self::mark_strings);
        }
        value.mark_strings();
        value
    }

    fn mark_strings(&self) {
        let Self::Map(top) = self else { return };
        top.mark_strings("values");
        if let Some(Self::Map(metadata)) = top.get("metadata") {
            metadata.mark_strings("labels");
            metadata.mark_strings("annotations");
        }
    }

    pub(super) fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(truth) => *truth,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => map.len() > 0,
            Self::Version(_) => true,
        }
    }

    pub(super) fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    pub(super) fn go_kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::List(_) => "slice",
            Self::Map(_) => "map",
            Self::Version(_) => "ptr",
            _ => self.go_type(),
        }
    }

    pub(super) fn go_type(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::List(_) => "[]interface {}",
            Self::Map(map) if map.of_strings => "map[string]string",
            Self::Map(_) => "map[string]interface {}",
            Self::Version(_) => "*semver.Version",
        }
    }

    /// Describes the value's type for error messages.
    pub(super) fn noun(&self) -> &'static str {
        match self {
            Self::Nil => "a missing value",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Version(_) => "a version",
        }
    }

    pub(super) fn deep_copy(&self) -> Self {
        match self {
            Self::List(items) => items.iter().map(Self::deep_copy).collect(),
            Self::Map(map) => {
                let copy = map
                    .entries()
                    .into_iter()
                    .map(|(key, value)| (key, value.deep_copy()))
                    .collect();
                Self::Map(Map {
                    of_strings: map.of_strings,
                    ..copy
                })
            }
            _ => self.clone(),
        }
    }

    fn holds(&self, wanted: &Map) -> bool {
        match self {
            Self::List(items) => items.iter().any(|item| item.holds(wanted)),
            Self::Map(map) => {
                Rc::ptr_eq(&map.entries, &wanted.entries) || map.entries.borrow().values().any(|one| one.holds(wanted))
            }
            _ => false,
        }
    }
}

impl Map {
    pub(super) fn of_strings(self) -> Self {
        Self {
            of_strings: true,
            ..self
        }
    }

    fn mark_strings(&self, key: &str) {
        if let Some(Value::Map(map)) = self.entries.borrow_mut().get_mut(key) {
            map.of_strings = map
                .entries
                .borrow()
                .values()
                .all(|value| matches!(value, Value::Text(_)));
        }
    }

    /// Returns the value of `index` for a missing key.
    pub(super) fn zero(&self) -> Value {
        if self.of_strings { "".into() } else { Value::Nil }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(super) fn get(&self, key: &str) -> Option<Value> {
        self.entries.borrow().get(key).cloned()
    }

    /// Returns a sorted copy, so that a loop may change the map.
    pub(super) fn entries(&self) -> Vec<(Rc<str>, Value)> {
        self.entries
            .borrow()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// Rejects a cycle, which could be neither printed nor freed.
    pub(super) fn set(&self, key: &str, value: Value) -> Result<()> {
        if value.holds(self) {
            return Err("a map cannot hold itself".into());
        }
        self.entries.borrow_mut().insert(key.into(), value);
        Ok(())
    }

    pub(super) fn remove(&self, key: &str) {
        self.entries.borrow_mut().remove(key);
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl<K: Into<Rc<str>>> FromIterator<(K, Value)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, Value)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Self {
            entries: Rc::new(RefCell::new(entries)),
            of_strings: false,
        }
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl From<&Value> for Value {
    fn from(value: &Value) -> Self {
        value.clone()
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

/// Go cuts strings by bytes, even inside a character.
impl From<&[u8]> for Value {
    fn from(bytes: &[u8]) -> Self {
        Self::Text(String::from_utf8_lossy(bytes).into())
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Bool(truth)
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

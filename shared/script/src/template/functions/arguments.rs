//! Typed access to a template function's arguments.

use crate::template::{
    Result,
    value::{Map, Value},
};

/// A piped value comes last.
pub(in crate::template) struct Arguments<'a>(pub(in crate::template) &'a [Value]);

impl<'a> Arguments<'a> {
    pub(super) fn any(&self, at: usize) -> &'a Value {
        self.0.get(at).unwrap_or(&Value::Nil)
    }

    pub(super) fn from(&self, at: usize) -> &'a [Value] {
        self.0.get(at..).unwrap_or_default()
    }

    pub(super) fn wrong(&self, at: usize, wanted: &str) -> String {
        format!("argument {} must be {wanted}, not {}", at + 1, self.any(at).noun())
    }

    pub(super) fn each<T>(&self, at: usize, read: fn(&Self, usize) -> Result<T>) -> Result<Vec<T>> {
        (at..self.0.len()).map(|at| read(self, at)).collect()
    }

    pub(super) fn text(&self, at: usize) -> Result<&'a str> {
        if let Value::Text(text) = self.any(at) {
            Ok(text)
        } else {
            Err(self.wrong(at, "a string"))
        }
    }

    pub(super) fn bool(&self, at: usize) -> Result<bool> {
        if let Value::Bool(truth) = self.any(at) {
            Ok(*truth)
        } else {
            Err(self.wrong(at, "a boolean"))
        }
    }

    pub(super) fn int(&self, at: usize) -> Result<i64> {
        match self.any(at) {
            Value::Int(number) => Ok(*number),
            Value::Float(_) => Err(self.wrong(at, "an integer") + "; `int` converts it"),
            _ => Err(self.wrong(at, "an integer")),
        }
    }

    pub(super) fn count(&self, at: usize) -> Result<usize> {
        self.int(at)?
            .try_into()
            .map_err(|_| format!("argument {} must not be negative", at + 1))
    }

    /// Returns `None` for a negative number, which Sprig treats as no limit.
    pub(super) fn limit(&self, at: usize) -> Result<Option<usize>> {
        Ok(self.int(at)?.try_into().ok())
    }

    pub(super) fn list(&self, at: usize) -> Result<&'a [Value]> {
        if let Value::List(items) = self.any(at) {
            Ok(items)
        } else {
            Err(self.wrong(at, "a list"))
        }
    }

    /// As in Go, a missing value counts as an empty map. Unlike Go, a map of strings, such as a cluster's labels, is
    /// accepted.
    pub(super) fn map(&self, at: usize) -> Result<Map> {
        match self.any(at) {
            Value::Map(map) => Ok(map.clone()),
            Value::Nil => Ok(Map::default()),
            _ => Err(self.wrong(at, "a map")),
        }
    }
}

//! YAML and JSON as Kubernetes' tools read them. No error quotes the text, which may hold a Secret.
//!
//! kubectl, Helm and Argo CD all read YAML with go-yaml, whose grammar differs from the specification's. The parsers on
//! crates.io follow either the specification or libyaml, and each refuses some files that go-yaml reads.

mod cursor;
mod emit;
mod hints;
mod json;
mod parser;
mod resolve;
mod scalars;
mod scanner;
mod size;
#[cfg(test)]
mod tests;

use std::fmt;

use coracle_protocol::Fault;
use serde_json::Value;

pub use self::{
    emit::to_yaml,
    parser::first_document,
    size::{Excess, MAX_ALIAS_BYTES, MAX_DEPTH, MAX_OBJECTS_BYTES, Size},
};

/// Whether to keep a key, given the depth of its map. The depth of a document's own map is 1.
pub type KeyFilter = fn(usize, &str) -> bool;

/// Whose reading of the text to follow.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// go-yaml alone, as for a kustomization, a chart's files or a setting.
    GoYaml,
    /// kubectl's reading of manifests. It splits the file into lines and documents before go-yaml sees them.
    Kubectl,
}

pub struct Document {
    pub line: usize,
    pub value: Value,
}

#[derive(Debug)]
pub struct ParseError {
    pub line: usize,
    pub reason: Reason,
}

#[derive(Debug)]
pub enum Reason {
    Syntax(String),
    Excess(Excess),
    Other(String),
}

impl From<String> for Reason {
    fn from(text: String) -> Self {
        Self::Other(text)
    }
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        Self::Other(text.into())
    }
}

impl From<Excess> for Reason {
    fn from(excess: Excess) -> Self {
        Self::Excess(excess)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(text) => write!(formatter, "invalid YAML: {text}"),
            Self::Excess(excess) => write!(formatter, "{excess}"),
            Self::Other(text) => formatter.write_str(text),
        }
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}: {}", self.line, self.reason)
    }
}

impl ParseError {
    pub fn new(line: usize, reason: impl Into<Reason>) -> Self {
        Self {
            line,
            reason: reason.into(),
        }
    }

    fn syntax(line: usize, reason: &str) -> Self {
        Self::new(line, Reason::Syntax(reason.into()))
    }

    pub fn is_out_of_memory(&self) -> bool {
        matches!(self.reason, Reason::Excess(Excess::Memory))
    }

    pub fn in_file(&self, name: &str) -> Fault {
        Fault::permanent(format!("{name}:{}: {}", self.line, self.reason))
    }

    pub fn from_json(error: &serde_json::Error) -> Self {
        let message = error.to_string();
        Self::new(error.line(), message.split(" at line ").next().unwrap_or_default())
    }
}

/// Reads every document of a YAML or JSON stream. `room` is what is left of [`MAX_OBJECTS_BYTES`].
pub fn documents(text: &str, dialect: Dialect, room: usize) -> Result<Vec<Document>, ParseError> {
    if !text.trim_start().starts_with('{') {
        return parser::parse(text, dialect, room);
    }
    if let Some((object, rest)) = json::split_before_yaml(text) {
        let mut documents = json::parse(object, room)?;
        let used: usize = documents.iter().map(|document| Size::of(&document.value).bytes).sum();
        // Blank lines take the object's place, so that the line numbers stay those of the file.
        let rest = "\n".repeat(object.matches('\n').count()) + rest;
        documents.extend(parser::parse(&rest, dialect, room.saturating_sub(used))?);
        return Ok(documents);
    }
    match json::parse(text, room) {
        // The text may be YAML's flow style. If both parsers fail, report the error of the one that got further.
        Err(json) if !json.is_out_of_memory() => {
            parser::parse(text, dialect, room).map_err(|yaml| if yaml.line > json.line { yaml } else { json })
        }
        parsed => parsed,
    }
}

/// Reads YAML that is embedded in a string, such as a setting. As in Go, only the first document counts.
pub fn value(text: &str) -> Result<Value, ParseError> {
    let first = documents(text, Dialect::GoYaml, MAX_OBJECTS_BYTES)?.into_iter().next();
    Ok(first.map(|document| document.value).unwrap_or_default())
}

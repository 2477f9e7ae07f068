//! Collects a render's objects, and checks that each has the shape that the rest of Coracle relies on.

use coracle_core::{Json as _, k8s::nondeterministic};
use coracle_protocol::{Fault, Nondeterministic, Reads, Render};
use serde_json::Value;

use super::{Output, sops};
use crate::{
    RenderMemory,
    blocking::Caller,
    limits::{MAX_OBJECTS, MAX_OBJECTS_BYTES},
    memory::{SMALL_RENDER_BYTES, on_shared_thread},
    yaml::{self, Document, Excess, ParseError, Size},
};

/// The start of a Git LFS pointer, as plain text and in base64.
const LFS_POINTERS: [&str; 2] = [
    "version https://git-lfs.github.com/spec/v1",
    "dmVyc2lvbiBodHRwczovL2dpdC1sZnMuZ2l0aHViLmNvbS9zcGVj",
];

pub(super) struct Objects {
    memory: RenderMemory,
    caller: Caller,
    gathered: Vec<Value>,
    skipped: Vec<String>,
    nondeterministic: Vec<Nondeterministic>,
    bytes: usize,
}

impl Objects {
    pub(super) fn new(memory: &RenderMemory, caller: &Caller) -> Self {
        Self {
            memory: memory.clone(),
            caller: caller.clone(),
            gathered: Vec::new(),
            skipped: Vec::new(),
            nondeterministic: Vec::new(),
            bytes: 0,
        }
    }

    /// Parses within the memory that earlier objects have left. A large render waits here for a bigger share.
    pub(super) fn parse(&self, text: &str) -> Result<Vec<Document>, ParseError> {
        loop {
            let share = self.memory.bytes();
            let room = share.saturating_sub(self.bytes);
            let parsed = if share == SMALL_RENDER_BYTES {
                yaml::parse(text, room)
            } else {
                let text = text.to_owned();
                let parsing = on_shared_thread(move || yaml::parse(&text, room));
                self.caller
                    .wait(parsing)
                    .map_err(|fault| ParseError::new(1, fault.message))?
            };
            match parsed {
                Err(parse_error) if parse_error.is_out_of_memory() && share < MAX_OBJECTS_BYTES => {
                    self.caller
                        .wait(self.memory.grow_past(share))
                        .map_err(|_| parse_error)?;
                }
                parsed => return parsed,
            }
        }
    }

    pub(super) fn add(&mut self, documents: Vec<Document>) -> Result<(), ParseError> {
        for Document { line, value } in documents {
            check(&value).map_err(|reason| ParseError::new(line, reason))?;
            self.bytes += Size::of(&value).bytes;
            if self.bytes > MAX_OBJECTS_BYTES {
                return Err(ParseError::new(line, Excess::Memory));
            } else if self.gathered.len() == MAX_OBJECTS {
                return Err(ParseError::new(
                    line,
                    format!("an app may have up to {MAX_OBJECTS} objects; split it"),
                ));
            }
            self.gathered.push(value);
        }
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        self.gathered.len()
    }

    /// Returns the objects that were added since [`Self::count`] returned `start`.
    pub(super) fn since(&self, start: usize) -> &[Value] {
        self.gathered.get(start..).unwrap_or_default()
    }

    pub(super) fn add_runs(&mut self, program: &str, Output { first, second }: &Output) -> Result<(), Fault> {
        let start = self.count();
        self.add_output(program, first)?;
        if let Some(second) = second.as_ref().filter(|second| *second != first) {
            let mut again = Self {
                bytes: self.bytes,
                ..Self::new(&self.memory, &self.caller)
            };
            again.add_output(program, second)?;
            let found = nondeterministic::find(self.since(start), &again.gathered);
            self.nondeterministic.extend(found);
        }
        Ok(())
    }

    /// Adds what a program printed, all of which must be manifests.
    pub(super) fn add_output(&mut self, program: &str, output: &[u8]) -> Result<(), Fault> {
        let name = format!("{program}'s output");
        let text = yaml::decode(output).map_err(|parse_error| parse_error.in_file(&name))?;
        if LFS_POINTERS.iter().any(|pointer| text.contains(pointer)) {
            return Err(Fault::permanent(format!(
                "{name} holds a Git LFS pointer, and Git LFS is not supported"
            )));
        }
        let added = self.parse(&text).and_then(|documents| self.add(documents));
        added.map_err(|parse_error| {
            let lines: Vec<_> = text.lines().take(parse_error.line).collect();
            let template = lines
                .iter()
                .enumerate()
                .rev()
                .find_map(|(at, line)| Some((at, line.strip_prefix("# Source: ")?)));
            match template {
                Some((at, template)) => ParseError {
                    line: parse_error.line - at - 1,
                    ..parse_error
                }
                .in_file(&format!("{name} for {template}")),
                None => parse_error.in_file(&name),
            }
        })
    }

    /// Whether any of these values appears in an object that is not a Secret.
    pub(super) fn shows_any(&self, values: &[String]) -> bool {
        let escaped: Vec<_> = values
            .iter()
            .map(|value| Value::from(value.as_str()).to_string())
            .collect();
        let others = self
            .gathered
            .iter()
            .filter(|object| !values.is_empty() && object.text("/kind") != "Secret");
        others
            .map(Value::to_string)
            .any(|text| escaped.iter().any(|value| text.contains(value.trim_matches('"'))))
    }

    pub(super) fn skip(&mut self, path: &str) {
        self.skipped.push(path.to_owned());
    }

    pub(super) fn into_render(self, reads: Reads, mask_values: bool, warnings: Vec<String>) -> Render {
        Render {
            objects: self.gathered,
            skipped: self.skipped,
            reads,
            mask_values,
            nondeterministic: self.nondeterministic,
            warnings,
        }
    }
}

pub(super) fn any_string(value: &Value, matches: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => matches(text),
        Value::Array(items) => items.iter().any(|item| any_string(item, matches)),
        Value::Object(fields) => fields.values().any(|field| any_string(field, matches)),
        _ => false,
    }
}

fn check(object: &Value) -> Result<(), String> {
    if !object.is_object() {
        return Err("a manifest must be a map".to_owned());
    }
    for key in ["apiVersion", "kind"] {
        if object.get(key).and_then(Value::as_str).is_none_or(str::is_empty) {
            return Err(format!("the manifest has no `{key}`"));
        }
    }
    let hint = if object.get("items").is_some() {
        "; if it is a list, its `kind` must end in `List`"
    } else {
        ""
    };
    let metadata = object.get("metadata").and_then(Value::as_object);
    let metadata = metadata.ok_or_else(|| format!("the manifest has no `metadata`{hint}"))?;
    if sops::holds_ciphertext(object) {
        return Err("the manifest holds SOPS ciphertext in a place where it is not decrypted".to_owned());
    }
    let is_text = |value: &Value| value.is_string() || value.is_null();
    for (field, value) in metadata {
        match (field.as_str(), value) {
            ("name" | "generateName" | "namespace", _) if !is_text(value) => {
                return Err(format!("`metadata.{field}` must be a string; quote it"));
            }
            ("labels" | "annotations", Value::Object(map)) => {
                if let Some((key, _)) = map.iter().find(|(_, value)| !is_text(value)) {
                    return Err(format!("`{key}` in `metadata.{field}` must be a string; quote it"));
                }
            }
            ("labels" | "annotations", _) if !value.is_null() => {
                return Err(format!("`metadata.{field}` must be a map"));
            }
            _ => {}
        }
    }
    Ok(())
}

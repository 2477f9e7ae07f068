//! Reads YAML and JSON files, and flattens their Lists as kubectl does.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use coracle_core::Json as _;
use coracle_protocol::{Fault, NOT_TEXT, decode_lossy};
pub use coracle_yaml::to_yaml;
use coracle_yaml::{Dialect, documents};
pub(crate) use coracle_yaml::{Document, Excess, ParseError, Size};
use serde_json::{Map, Value};

use crate::limits::{MAX_INPUT_BYTES, MAX_OBJECTS_BYTES, MIB};

/// Every item of a List gets a copy of its type, so a type that is longer than any real one is not passed on.
const MAX_TYPE_BYTES: usize = 512;

/// Decodes a file's bytes as kubectl does.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, ParseError> {
    let text = decode_lossy(bytes);
    match text.split_once('\0') {
        Some((before, _)) => Err(ParseError::new(before.matches('\n').count() + 1, NOT_TEXT)),
        None => Ok(text),
    }
}

/// Reads a YAML or JSON stream, dropping empty documents and flattening Lists. `name` identifies the file in errors.
pub fn read_documents(name: &str, bytes: &[u8]) -> Result<Vec<Value>, Fault> {
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(Fault::permanent(format!(
            "`{name}` is larger than {} MiB",
            MAX_INPUT_BYTES / MIB
        )));
    }
    let documents = decode(bytes)
        .and_then(|text| parse(&text, MAX_OBJECTS_BYTES))
        .map_err(|parse_error| parse_error.in_file(name))?;
    Ok(documents.into_iter().map(|document| document.value).collect())
}

/// Like [`read_documents`], but keeps each document's line number. A List's items get the List's line.
///
/// `room` is what is left of [`MAX_OBJECTS_BYTES`].
pub(crate) fn parse(text: &str, room: usize) -> Result<Vec<Document>, ParseError> {
    let mut flat = Vec::new();
    for document in documents(text, Dialect::Kubectl, room)? {
        flatten(document, &mut flat);
    }
    Ok(flat)
}

/// Reads documents without flattening Lists, for a file that holds no manifests.
pub(crate) fn read_as_written(name: &str, bytes: &[u8]) -> Result<Vec<Value>, Fault> {
    let all = decode(bytes)
        .and_then(|text| documents(&text, Dialect::GoYaml, MAX_OBJECTS_BYTES))
        .map_err(|parse_error| parse_error.in_file(name))?;
    Ok(all
        .into_iter()
        .map(|document| document.value)
        .filter(|value| !value.is_null())
        .collect())
}

fn flatten(Document { line, mut value }: Document, flat: &mut Vec<Document>) {
    let item_kind = value.text("/kind").strip_suffix("List").map(str::to_owned);
    let api_version = value.get("apiVersion").and_then(Value::as_str).map(str::to_owned);
    match (item_kind.as_deref(), value.get_mut("items")) {
        (Some(kind), Some(Value::Array(items))) => {
            for mut item in items.drain(..) {
                if let (Some(item), Some(api_version)) = (item.as_object_mut(), &api_version) {
                    inherit_type(item, api_version, kind);
                }
                flatten(Document { line, value: item }, flat);
            }
        }
        (Some(_), Some(Value::Null)) | (Some(""), None) => {}
        _ => flat.extend((!value.is_null()).then_some(Document { line, value })),
    }
}

/// The items of a `RoleList` need not say that they are Roles.
fn inherit_type(item: &mut Map<String, Value>, api_version: &str, kind: &str) {
    let is_type = !kind.is_empty() && api_version.len() + kind.len() <= MAX_TYPE_BYTES;
    if is_type && !item.contains_key("kind") && !item.contains_key("apiVersion") {
        item.insert("apiVersion".into(), api_version.into());
        item.insert("kind".into(), kind.into());
    }
}

//! Visits the values that a source passes to its renderer, each under a name that does not depend on the value.

use serde_json::Value;

use crate::{Json, k8s::object::MASK};

/// The lists whose items have a `name`, and the fields that hold an item's value.
const NAMED_LISTS: [(&str, &[&str]); 5] = [
    ("/helm/parameters", &["value"]),
    ("/plugin/env", &["value"]),
    ("/plugin/parameters", &["string", "array", "map"]),
    ("/directory/jsonnet/extVars", &["value"]),
    ("/directory/jsonnet/tlas", &["value"]),
];

/// Takes a value's name and its strings, and returns whether to mask it.
type Decide<'a> = dyn FnMut(&str, &[&str]) -> bool + 'a;

pub(super) fn mask_where(source: &mut Value, decide: &mut Decide<'_>) {
    for (list, fields) in NAMED_LISTS {
        for item in source.list_mut(list) {
            let name = item.text("/name").to_owned();
            for field in fields {
                if let Some(value) = item.get_mut(field) {
                    mask_leaves(&name, value, decide);
                }
            }
        }
    }
    for (name, value) in source.entries_mut("/helm/valuesObject") {
        mask_leaves(name, value, decide);
    }
    if let Some(Value::String(yaml)) = source.pointer_mut("/helm/values") {
        *yaml = masked_lines(yaml, decide);
    }
    for patch in source.list_mut("/kustomize/patches") {
        if let Some(Value::String(yaml)) = patch.get_mut("patch") {
            *yaml = masked_lines(yaml, decide);
        }
    }
}

fn mask_leaves(name: &str, value: &mut Value, decide: &mut Decide<'_>) {
    let text = match value {
        Value::Object(map) => {
            return map
                .iter_mut()
                .for_each(|(key, value)| mask_leaves(&format!("{name}.{key}"), value, decide));
        }
        Value::Array(items) => return items.iter_mut().for_each(|item| mask_leaves(name, item, decide)),
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Null | Value::Bool(_) => return,
    };
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| can_be_secret(line)).collect();
    if !lines.is_empty() && decide(name, &lines) {
        *value = MASK.into();
    }
}

fn can_be_secret(text: &str) -> bool {
    !["", "true", "false", "null", "~"].contains(&text)
}

/// Masks inline YAML line by line, so that the rest keeps its layout. A line's name is the path of keys above it.
fn masked_lines(yaml: &str, decide: &mut Decide<'_>) -> String {
    let mut keys: Vec<(usize, &str)> = Vec::new();
    // The indentation of the key whose block scalar is being read.
    let mut block = None;
    let mut masked = String::new();
    for line in yaml.split_inclusive('\n') {
        let content = line.trim_start_matches([' ', '\t']);
        let mut value = content.trim_end();
        block = block.filter(|block| value.is_empty() || line.len() - content.len() > *block);
        if block.is_none() && !value.is_empty() {
            value = value.trim_start_matches("- ").trim_start();
            let indentation = line.trim_end().len() - value.len();
            if let Some((key, rest)) = split_key(value) {
                keys.retain(|(above, _)| *above < indentation);
                keys.push((indentation, key));
                value = rest;
            }
            if value.starts_with(['|', '>']) {
                block = Some(keys.last().map_or(0, |(indentation, _)| *indentation));
                value = "";
            }
        }
        let name = keys.iter().map(|(_, key)| *key).collect::<Vec<_>>().join(".");
        let texts = texts_in(value, block.is_some());
        match line
            .trim_end()
            .strip_suffix(value)
            .filter(|_| !texts.is_empty() && decide(&name, &texts))
        {
            Some(before) => masked.extend([before, MASK, line.get(line.trim_end().len()..).unwrap_or_default()]),
            None => masked.push_str(line),
        }
    }
    masked
}

fn split_key(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once(": ").or_else(|| Some((line.strip_suffix(':')?, "")))?;
    let key = key.trim_matches(['"', '\'']);
    (!key.contains(['{', '[', '#', '"', '\''])).then(|| (key, rest.trim_start()))
}

/// Returns the scalars in the rest of a line. Flow style, such as JSON, can have several.
fn texts_in(value: &str, in_block: bool) -> Vec<&str> {
    let texts: Vec<_> = match value.chars().next() {
        _ if in_block || value.starts_with("{{") => vec![value],
        Some('#') => Vec::new(),
        Some('{' | '[') => value
            .split(['{', '}', '[', ']', ',', '"', '\''])
            .flat_map(|part| part.split(": "))
            .collect(),
        // Split at escapes, because only the text between them appears verbatim in the Secret.
        Some(quote @ ('"' | '\'')) => value.split(quote).flat_map(|part| part.split('\\')).collect(),
        // Skip the anchor or tag before the scalar.
        Some('&' | '!') => value
            .split_once(' ')
            .map(|(_, rest)| texts_in(rest.trim_start(), false))
            .unwrap_or_default(),
        _ => value.split(" #").take(1).collect(),
    };
    texts
        .into_iter()
        .map(|text| text.trim().trim_end_matches(':'))
        .filter(|text| can_be_secret(text))
        .collect()
}

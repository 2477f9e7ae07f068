//! Shortens lists and values for messages, and decodes the text in a Secret.

use std::fmt::Display;

use base64::{Engine as _, prelude::BASE64_STANDARD};

pub const MAX_LISTED: usize = 3;

/// Joins the first few items, and adds how many more there are.
pub(crate) fn some_of<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown = items
        .by_ref()
        .take(MAX_LISTED)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator);
    match items.count() {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

/// Quotes the start of a value, on one line.
pub(crate) fn quote(value: &str) -> String {
    let line = value.split_whitespace().collect::<Vec<_>>().join(" ");
    let head: String = line.chars().take(80).collect();
    format!("`{head}{}`", if head.len() < line.len() { "…" } else { "" })
}

pub fn decode_base64(encoded: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

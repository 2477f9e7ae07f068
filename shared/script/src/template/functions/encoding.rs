//! Escapes, digests, JSON and YAML.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value as Json;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use super::{ANY, Arguments, Function, Result, Value};
use crate::template::{format, literal, value::Map, yaml};

pub(super) const FUNCTIONS: &[Function] = &[
    ("html", 0..=ANY, |a| Ok(escape(a, html))),
    ("js", 0..=ANY, |a| Ok(escape(a, js))),
    ("urlquery", 0..=ANY, |a| Ok(escape(a, query))),
    ("b64enc", 1..=1, |a| Ok(BASE64_STANDARD.encode(a.text(0)?).into())),
    ("b64dec", 1..=1, from_base64),
    ("sha1sum", 1..=1, |a| Ok(hex::encode(Sha1::digest(a.text(0)?)).into())),
    ("sha256sum", 1..=1, |a| {
        Ok(hex::encode(Sha256::digest(a.text(0)?)).into())
    }),
    ("sha512sum", 1..=1, |a| {
        Ok(hex::encode(Sha512::digest(a.text(0)?)).into())
    }),
    ("adler32sum", 1..=1, |a| {
        Ok(adler2::adler32_slice(a.text(0)?.as_bytes()).to_string().into())
    }),
    ("toJson mustToJson", 1..=1, |a| {
        Ok(safe_for_html(&json(a.any(0), None)?))
    }),
    ("toPrettyJson mustToPrettyJson", 1..=1, |a| {
        Ok(safe_for_html(&json(a.any(0), Some("\n"))?))
    }),
    ("toRawJson mustToRawJson", 1..=1, |a| {
        json(a.any(0), None).map(Value::from)
    }),
    ("fromJson", 1..=1, |a| Ok(from_json(a.text(0)?).unwrap_or(Value::Nil))),
    ("mustFromJson", 1..=1, |a| from_json(a.text(0)?)),
    ("toYaml", 1..=1, |a| Ok(yaml::write(a.any(0)).into())),
    ("fromYaml", 1..=1, |a| from_yaml(a.text(0)?, Value::Map(Map::default()))),
    ("fromYamlArray", 1..=1, |a| {
        from_yaml(a.text(0)?, Value::List([].into()))
    }),
];

fn escape(a: &Arguments, one: fn(char) -> Option<String>) -> Value {
    let values: Vec<_> =
        a.0.iter()
            .map(|value| {
                if value.is_nil() {
                    "<no value>".into()
                } else {
                    value.clone()
                }
            })
            .collect();
    format::print(&values)
        .chars()
        .map(|c| one(c).unwrap_or_else(|| c.into()))
        .collect::<String>()
        .into()
}

fn html(c: char) -> Option<String> {
    let escape = match c {
        '<' => "&lt;",
        '>' => "&gt;",
        '&' => "&amp;",
        '"' => "&#34;",
        '\'' => "&#39;",
        '\0' => "\u{fffd}",
        _ => return None,
    };
    Some(escape.into())
}

fn js(c: char) -> Option<String> {
    if "\\'\"".contains(c) {
        return Some(format!("\\{c}"));
    }
    ("<>&=".contains(c) || !literal::is_printable(c)).then(|| format!("\\u{:04X}", u32::from(c)))
}

fn query(c: char) -> Option<String> {
    match c {
        ' ' => Some("+".into()),
        _ if c.is_ascii_alphanumeric() || "-_.~".contains(c) => None,
        _ => Some(
            c.encode_utf8(&mut [0; 4])
                .bytes()
                .map(percent_encoding::percent_encode_byte)
                .collect(),
        ),
    }
}

/// Fails on invalid base64, where Sprig would return the error's text as the result.
fn from_base64(a: &Arguments) -> Result<Value> {
    let bytes = BASE64_STANDARD
        .decode(a.text(0)?.replace(['\r', '\n'], ""))
        .map_err(|_| "the text is not base64")?;
    Ok(bytes.as_slice().into())
}

/// Serializes `value`. `margin` is the newline and indentation for this depth, or `None` for compact output.
fn json(value: &Value, margin: Option<&str>) -> Result<String> {
    let inner = margin.map(|margin| format!("{margin}  "));
    let enclose = |open: char, parts: Result<Vec<String>>, close: char| {
        let parts = parts?;
        Ok(match (margin, &inner) {
            (Some(margin), Some(inner)) if !parts.is_empty() => {
                format!("{open}{inner}{}{margin}{close}", parts.join(&format!(",{inner}")))
            }
            _ => format!("{open}{}{close}", parts.join(",")),
        })
    };
    let string = |text: &str| {
        Json::from(text)
            .to_string()
            .replace('\u{2028}', r"\u2028")
            .replace('\u{2029}', r"\u2029")
    };
    match value {
        Value::Nil => Ok("null".into()),
        Value::Bool(_) | Value::Int(_) => Ok(value.to_string()),
        Value::Float(number) if !number.is_finite() => Err(format!("JSON has no {value}")),
        Value::Float(number) if *number == 0.0 || (1e-6..1e21).contains(&number.abs()) => Ok(number.to_string()),
        Value::Float(_) => Ok(value.to_string().replace("e-0", "e-")),
        Value::Text(_) | Value::Version(_) => Ok(string(&value.to_string())),
        Value::List(items) => enclose(
            '[',
            items.iter().map(|item| json(item, inner.as_deref())).collect(),
            ']',
        ),
        Value::Map(map) => {
            let colon = if margin.is_some() { ": " } else { ":" };
            let entry = |key: &str, item| Ok(string(key) + colon + &json(&item, inner.as_deref())?);
            enclose(
                '{',
                map.entries().into_iter().map(|(key, item)| entry(&key, item)).collect(),
                '}',
            )
        }
    }
}

fn safe_for_html(json: &str) -> Value {
    json.replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
        .into()
}

fn from_json(text: &str) -> Result<Value> {
    Ok(Value::from_json(
        &serde_json::from_str(text).map_err(|error| format!("the text is not JSON: {error}"))?,
    ))
}

/// The result must be of the same kind as `empty`.
fn from_yaml(text: &str, empty: Value) -> Result<Value> {
    let json = coracle_yaml::value(text);
    match Value::from_json(&json.map_err(|error| format!("the text is not YAML: {error}"))?) {
        Value::Nil => Ok(empty),
        value if value.go_kind() == empty.go_kind() => Ok(value),
        value => Err(format!("the text holds {}, not {}", value.noun(), empty.noun())),
    }
}

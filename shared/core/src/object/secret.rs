//! Keeping a Secret's values out of everything but the cluster.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use crate::json::Json;

const MASK: &str = "********";
/// Replacing anything shorter would garble a message, and hide nothing worth hiding.
const SHORTEST_SCRUBBED: usize = 4;

/// A Secret with a typo in its kind or version is as secret as any other.
pub(super) fn is_secret(object: &Value) -> bool {
    let holds_data =
        object.text("/apiVersion") == "v1" && object.text("/kind") != "ConfigMap" && object.get("data").is_some();
    object.text("/kind").eq_ignore_ascii_case("secret") || object.get("stringData").is_some() || holds_data
}

/// What a Secret may show. A value anywhere else is hidden, so that a misspelt or misplaced `stringData` is too.
const PUBLIC: [&str; 5] = ["apiVersion", "kind", "type", "immutable", "metadata"];
const PUBLIC_METADATA: [&str; 7] =
    ["name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences"];

fn hide(value: &mut Value, other: Option<&Value>, side: &str) {
    match value {
        Value::Object(map) => {
            map.iter_mut().for_each(|(key, value)| hide(value, other.and_then(|other| other.get(key)), side));
        }
        _ if other.is_some_and(|other| other != value) => *value = format!("{MASK} ({side})").into(),
        _ => *value = MASK.into(),
    }
}

/// Moves `stringData` into `data`, since a key dropped from `stringData` would stay in the cluster.
/// Checks the values too, because the API server's own complaint would quote them.
pub(crate) fn fold_secret(secret: &mut Value) -> Result<(), String> {
    if !matches!(secret.at("/type"), Value::Null | Value::String(_))
        || !matches!(secret.at("/immutable"), Value::Null | Value::Bool(_))
    {
        return Err("`type` must be a string, and `immutable` a boolean".into());
    }
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.cut("", field) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(format!("`{field}` must be a map")),
        };
        for (key, value) in entries {
            let encoded = match value {
                Value::Null => String::new(),
                Value::String(text) if field == "stringData" => BASE64_STANDARD.encode(text),
                Value::String(text) => text.replace(['\r', '\n'], ""),
                _ => return Err(format!("`{field}.{key}` must be a string: quote its value")),
            };
            if decode(&encoded).is_none() {
                return Err(format!("`{field}.{key}` is not base64: use `stringData` for plain text"));
            }
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        secret.put(&["data"], data.into());
    }
    Ok(())
}

/// As lenient as Go's decoder.
pub(super) fn decode(encoded: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(encoded).ok()
}

/// Takes the values of any Secret among `objects` out of a message, in every form that a server may quote them.
pub fn scrub<'a>(message: &str, objects: impl IntoIterator<Item = &'a Value>) -> String {
    let mut forms = Vec::new();
    for (_, value) in objects.into_iter().filter(|object| is_secret(object)).flat_map(|secret| secret.entries("/data"))
    {
        let encoded = value.as_str().unwrap_or_default();
        let plain = String::from_utf8_lossy(&decode(encoded).unwrap_or_default()).into_owned();
        forms.push(encoded.to_owned());
        for line in plain.lines().map(str::trim) {
            forms.extend([line.to_owned(), line.replace('\\', "\\\\").replace('"', "\\\"")]);
        }
    }
    forms.retain(|form| form.len() >= SHORTEST_SCRUBBED);
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.iter().fold(message.to_owned(), |message, form| message.replace(form, MASK))
}

/// Hides the values on one side of a diff, and marks those that the other side lacks or has otherwise.
pub(super) fn mask(secret: &Value, other: Option<&Value>, side: &str) -> Value {
    let mut masked = secret.clone();
    for (parent, public) in [("", &PUBLIC[..]), ("/metadata", &PUBLIC_METADATA)] {
        let fields = masked.pointer_mut(parent).and_then(Value::as_object_mut).into_iter().flatten();
        for (name, value) in fields.filter(|(name, _)| !public.contains(&name.as_str())) {
            hide(value, other.and_then(|other| other.at(parent).get(name)), side);
        }
    }
    // Some tools keep a token, or a copy of the whole manifest, in an annotation.
    let annotations = masked.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut).into_iter().flatten();
    for (name, value) in
        annotations.filter(|(name, _)| !name.starts_with("argocd.argoproj.io/") && !name.contains("helm.sh/"))
    {
        hide(value, other.and_then(|other| other.at("/metadata/annotations").get(name)), side);
    }
    masked
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn folded(mut secret: Value) -> Result<Value, String> {
        secret.put(&["apiVersion"], "v1".into());
        secret.put(&["kind"], "Secret".into());
        fold_secret(&mut secret).map(|()| secret)
    }

    #[test]
    fn string_data_wins_over_data_and_null_is_empty() {
        let secret = folded(json!({"data": {"a": "b2xk", "b": null}, "stringData": {"a": "new"}})).unwrap();
        assert_eq!(secret.at("/data"), &json!({"a": "bmV3", "b": ""}));
        assert!(secret.get("stringData").is_none());
    }

    #[test]
    fn a_bad_value_is_named_by_its_key_alone() {
        let error = |secret| folded(secret).unwrap_err();
        assert_eq!(error(json!({"stringData": {"port": 1234}})), "`stringData.port` must be a string: quote its value");
        assert!(!error(json!({"data": {"token": "CANARY!"}})).contains("CANARY"));
    }

    #[test]
    fn values_indented_under_the_type_are_refused_before_a_server_can_quote_them() {
        assert!(folded(json!({"type": {"token": "CANARY"}})).is_err_and(|error| !error.contains("CANARY")));
    }

    #[test]
    fn a_message_loses_plain_quoted_and_encoded_values() {
        let secret = folded(json!({"stringData": {"a": "CANARY\"1\nCANARY-2"}})).unwrap();
        let message = format!(r#"denied: "CANARY\"1\nCANARY-2" is {}"#, secret.text("/data/a"));
        assert_eq!(scrub(&message, [&secret]), r#"denied: "********\n********" is ********"#);
    }
}

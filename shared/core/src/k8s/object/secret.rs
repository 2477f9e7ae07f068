//! Keeping secret values out of everything but the cluster.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use super::LAST_APPLIED;
use crate::Json;

pub const MASK: &str = "********";
/// A shorter value is masked only as a whole word, because it also occurs inside many other words.
const SHORTEST_SCRUBBED: usize = 4;

/// Which objects have secret values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrecy {
    Secrets,
    /// Something was decrypted for the app, so any value in any object may be secret.
    All,
}

const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

impl Secrecy {
    /// Masks the secret values of `objects` in a message, in every form in which a server may quote them.
    pub fn scrub<'a>(self, message: &str, objects: impl IntoIterator<Item = &'a Value>) -> String {
        let objects: Vec<_> = objects.into_iter().collect();
        let mut values = Vec::new();
        for object in objects.iter().filter(|_| self == Self::All) {
            let own = object
                .entries("")
                .filter(|(name, _)| !matches!(name.as_str(), "status" | "metadata"));
            let marks = ["/metadata/labels", "/metadata/annotations"].map(|pointer| object.at(pointer));
            own.map(|(_, value)| value)
                .chain(marks)
                .for_each(|value| leaves(value, &mut values));
        }
        let is_identity = |text: &str| {
            objects
                .iter()
                .any(|object| IDENTITY.iter().any(|at| object.text(at) == text))
        };
        values.retain(|value| !is_identity(value));
        // A server may quote just a part of a value.
        let is_part = |text: &str| {
            let holds = |value: &String| value == text || (text.len() >= SHORTEST_SCRUBBED && value.contains(text));
            !text.is_empty() && !is_identity(text) && values.iter().any(holds)
        };
        let pieces = message
            .split('"')
            .map(|piece| if is_part(piece) { MASK } else { piece });
        let mut forms = forms_of_secrets(&objects);
        forms.extend(
            values
                .iter()
                .flat_map(|value| quotations(value))
                .filter(|form| form.len() >= SHORTEST_SCRUBBED),
        );
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        forms.dedup();
        forms
            .iter()
            .fold(pieces.collect::<Vec<_>>().join("\""), |message, form| {
                mask_in(&message, form)
            })
    }

    /// Masks the values on one side of a diff, and labels those that differ on the other side.
    pub(super) fn mask(self, object: &Value, other: Option<&Value>, side: &str) -> Value {
        match self {
            Self::Secrets if is_secret(object) => mask_secret(object, other, side),
            Self::Secrets => object.clone(),
            Self::All => {
                let mut masked = object.clone();
                hide(&mut masked, other, side);
                for pointer in IDENTITY {
                    if let Some(field) = masked.pointer_mut(pointer) {
                        field.clone_from(object.at(pointer));
                    }
                }
                masked
            }
        }
    }
}

fn mask_in(message: &str, form: &str) -> String {
    if form.len() >= SHORTEST_SCRUBBED {
        return message.replace(form, MASK);
    }
    // A line such as `{` in a file is no secret.
    if !form.contains(char::is_alphanumeric) {
        return message.to_owned();
    }
    let mut pieces = message.split(form);
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_word = !masked.ends_with(char::is_alphanumeric) && !piece.starts_with(char::is_alphanumeric);
        masked.extend([if is_word { MASK } else { form }, piece]);
    }
    masked
}

pub(crate) fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.values().for_each(|value| leaves(value, found)),
        Value::Array(items) => items.iter().for_each(|value| leaves(value, found)),
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Whether an object looks like a Secret. One with a typo in its kind or version must be masked too.
pub(crate) fn is_secret(object: &Value) -> bool {
    let stores_data =
        object.text("/apiVersion") == "v1" && object.text("/kind") != "ConfigMap" && object.get("data").is_some();
    object.text("/kind").eq_ignore_ascii_case("secret") || object.get("stringData").is_some() || stores_data
}

/// The fields of a Secret that may be shown. All others are masked, which covers a misspelt or misplaced `stringData`.
const PUBLIC: [&str; 5] = ["apiVersion", "kind", "type", "immutable", "metadata"];
const PUBLIC_METADATA: [&str; 7] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
];

/// Whether a Secret key is valid. An invalid key may contain a value, as in the YAML typo `{token:hunter2}`.
fn is_key(key: &str) -> bool {
    key.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn hide(value: &mut Value, other: Option<&Value>, side: &str) {
    match value {
        Value::Object(map) => {
            map.retain(|key, value| is_key(key) || !value.is_null());
            map.iter_mut()
                .for_each(|(key, value)| hide(value, other.and_then(|other| other.get(key)), side));
        }
        Value::Array(items) => {
            let items = items.iter_mut().enumerate();
            items.for_each(|(index, item)| hide(item, other.and_then(|other| other.get(index)), side));
        }
        _ if other.is_some_and(|other| other != value) => *value = format!("{MASK} ({side})").into(),
        _ => *value = MASK.into(),
    }
}

/// Moves `stringData` into `data`, because a key dropped from `stringData` would stay in the cluster. Also validates
/// the values, because the API server's error would quote them.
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
            if !is_key(&key) {
                return Err(format!(
                    "a key of `{field}` may have only letters, digits and `-._`: is a `: ` missing?"
                ));
            }
            let encoded = match value {
                Value::Null => String::new(),
                Value::String(text) if field == "stringData" => BASE64_STANDARD.encode(text),
                Value::String(text) => text.replace(['\r', '\n'], ""),
                _ => return Err(format!("`{field}.{key}` must be a string: quote its value")),
            };
            if decode(&encoded).is_none() {
                return Err(format!(
                    "`{field}.{key}` is not base64: use `stringData` for plain text"
                ));
            }
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        secret.put(&["data"], data.into());
    }
    Ok(())
}

/// Decodes base64 as leniently as Go does.
pub(crate) fn decode(encoded: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
        .decode(encoded)
        .ok()
}

fn forms_of_secrets(objects: &[&Value]) -> Vec<String> {
    let mut forms = Vec::new();
    for secret in objects.iter().copied().filter(|object| is_secret(object)) {
        // kubectl's copy can hold values that the Secret no longer has.
        let applied = secret
            .annotation(LAST_APPLIED)
            .and_then(|text| serde_json::from_str(text).ok());
        for secret in applied.iter().chain([secret]) {
            for (_, value) in secret.entries("/data") {
                forms.push(value.text("").to_owned());
                forms.extend(quotations(&String::from_utf8_lossy(
                    &decode(value.text("")).unwrap_or_default(),
                )));
            }
            for (_, value) in secret.entries("/stringData") {
                forms.push(BASE64_STANDARD.encode(value.text("")));
                forms.extend(quotations(value.text("")));
            }
        }
    }
    forms
}

/// Returns each line in four forms: plain, Go-quoted, JSON-encoded by Go, and that JSON Go-quoted.
fn quotations(text: &str) -> impl Iterator<Item = String> {
    let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\t', "\\t");
    text.lines().map(str::trim).flat_map(move |line| {
        let json = quote(line)
            .replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026");
        [line.to_owned(), quote(line), quote(&json), json]
    })
}

fn mask_secret(secret: &Value, other: Option<&Value>, side: &str) -> Value {
    let mut masked = secret.clone();
    for (parent, public) in [("", &PUBLIC[..]), ("/metadata", &PUBLIC_METADATA)] {
        let fields = masked.entries_mut(parent);
        for (name, value) in fields.filter(|(name, _)| !public.contains(&name.as_str())) {
            hide(value, other.and_then(|other| other.at(parent).get(name)), side);
        }
    }
    // Some tools keep a token, or a copy of the whole manifest, in an annotation.
    let annotations = masked.entries_mut("/metadata/annotations");
    for (name, value) in
        annotations.filter(|(name, _)| !name.starts_with("argocd.argoproj.io/") && !name.contains("helm.sh/"))
    {
        hide(
            value,
            other.and_then(|other| other.at("/metadata/annotations").get(name)),
            side,
        );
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
        assert_eq!(
            error(json!({"stringData": {"port": 1234}})),
            "`stringData.port` must be a string: quote its value"
        );
        assert!(!error(json!({"data": {"token": "CANARY!"}})).contains("CANARY"));
    }

    #[test]
    fn values_indented_under_the_type_are_refused_before_a_server_can_quote_them() {
        assert!(folded(json!({"type": {"token": "CANARY"}})).is_err_and(|error| !error.contains("CANARY")));
    }

    #[test]
    fn a_value_that_was_read_as_a_key_is_not_shown() {
        let data = json!({"token:CANARY": null});
        assert!(folded(json!({"stringData": data})).is_err_and(|error| !error.contains("CANARY")));
        assert_eq!(
            mask_secret(&json!({"stringdata": data}), None, ""),
            json!({"stringdata": {}})
        );
    }

    #[test]
    fn a_message_loses_values_that_are_unfolded_escaped_or_only_in_kubectls_copy() {
        let mut secret = json!({"kind": "SealedThing", "stringData": {"a": "CANARY&\t1"}});
        let applied = json!({"stringData": {"a": "CANARY-old"}, "data": {"b": "Q0FOQVJZ"}});
        secret.annotate(LAST_APPLIED, applied.to_string());
        for form in [
            r"CANARY&\t1",
            r"CANARY\u0026\t1",
            r"CANARY\\u0026\\t1",
            "Q0FOQVJZJgkx",
            "CANARY-old",
            "Q0FOQVJZ",
        ] {
            assert_eq!(Secrecy::Secrets.scrub(form, [&secret]), MASK);
        }
    }

    #[test]
    fn a_short_value_is_scrubbed_where_it_is_a_whole_word() {
        let secret = json!({"kind": "Secret", "stringData": {"pin": "737", "empty": ""}});
        let scrubbed = Secrecy::Secrets.scrub("pin=737 is too short for flight 7370", [&secret]);
        assert_eq!(scrubbed, "pin=******** is too short for flight 7370");
    }

    #[test]
    fn a_message_loses_plain_quoted_and_encoded_values() {
        let secret = folded(json!({"stringData": {"a": "CANARY\"1\nCANARY-2"}})).unwrap();
        let message = format!(r#"denied: "CANARY\"1\nCANARY-2" is {}"#, secret.text("/data/a"));
        assert_eq!(
            Secrecy::Secrets.scrub(&message, [&secret]),
            r#"denied: "********\n********" is ********"#
        );
    }
}

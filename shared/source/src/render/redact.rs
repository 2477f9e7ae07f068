//! Redacts a program's error, so that it is safe to store and show.
//!
//! Helm and kustomize quote values, whole objects, and whatever a template derived from them, so no list of secrets
//! could be complete. Instead, a word is kept only if it is known to be harmless: a word from the programs' own
//! messages, or a name from the source, such as that of a file, a key or an object.

use std::collections::HashSet;

use coracle_protocol::{Fault, single_spaced};
use serde_json::Value;

use super::scratch::{Inputs, Scratch};
use crate::yaml;

/// The words in helm's, kustomize's and Go's messages and in common system errors, in lower case.
const VOCABULARY: &str = include_str!("vocabulary.txt");
/// Keys whose values identify an object or a field.
const NAMING_KEYS: [&str; 8] = [
    "apiVersion",
    "kind",
    "name",
    "namespace",
    "group",
    "version",
    "path",
    "fieldPath",
];
const HIDDEN: &str = "…";
/// Anything longer is a dump of objects or a stack trace.
const MAX_MESSAGE_CHARS: usize = 4000;

#[derive(Default)]
pub(super) struct Redactor {
    names: HashSet<String>,
}

fn pieces(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|piece| !piece.is_empty())
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "\"'`:,;()[]{}<>=".contains(c)
}

impl Redactor {
    pub(super) fn for_paths(inputs: &Inputs) -> Self {
        let mut redactor = Self::default();
        inputs.iter().for_each(|(path, _)| redactor.allow(path));
        redactor
    }

    pub(super) fn allow(&mut self, text: &str) {
        self.names.extend(pieces(text).map(str::to_owned));
    }

    pub(super) fn allow_keys(&mut self, bytes: &[u8]) {
        for document in yaml::read_documents("", bytes).iter().flatten() {
            self.allow_from(document, false);
        }
    }

    /// Allows the keys of manifests, and the values that identify their objects.
    pub(super) fn allow_names(&mut self, bytes: &[u8]) {
        for document in yaml::read_documents("", bytes).iter().flatten() {
            self.allow_from(document, true);
        }
    }

    fn allow_from(&mut self, value: &Value, names: bool) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.allow_from(item, names)),
            // A key without a value may be a mistyped `key:value`.
            Value::Object(map) => map
                .iter()
                .filter(|(_, child)| !child.is_null())
                .for_each(|(key, child)| {
                    self.allow(key);
                    match child.as_str() {
                        Some(name) if names && NAMING_KEYS.contains(&key.as_str()) => self.allow(name),
                        _ => self.allow_from(child, names && !matches!(key.as_str(), "data" | "stringData" | "value")),
                    }
                }),
            _ => {}
        }
    }

    /// Allows a Go template's code, and the messages that it passes to `fail` and `required`.
    pub(super) fn allow_template(&mut self, bytes: &[u8]) {
        let text = String::from_utf8_lossy(bytes).replace("\\\"", " ").replace("\\n", " ");
        for action in text
            .split("{{")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once("}}")?.0))
        {
            if action.trim_start_matches(['-', ' ']).starts_with("/*") {
                continue;
            }
            let mut parts = action.split(['"', '`']);
            while let Some(code) = parts.next() {
                self.allow(&code.replace(|c: char| c.is_ascii_digit(), " "));
                let takes_message = |word| matches!(word, "fail" | "required" | "include" | "template" | "define");
                let is_message = pieces(code)
                    .filter(|word| *word != "printf")
                    .last()
                    .is_some_and(takes_message);
                self.allow(parts.next().filter(|_| is_message).unwrap_or_default());
            }
        }
    }

    /// Allows Jsonnet code, the names passed to `extVar`, and the messages of `error` and `assert`.
    pub(super) fn allow_jsonnet(&mut self, name: &str, bytes: &[u8]) {
        self.allow(name);
        if !name.ends_with("sonnet") {
            return self.allow_keys(bytes);
        }
        let text = String::from_utf8_lossy(bytes);
        for line in text.split("|||").step_by(2).flat_map(str::lines) {
            let line = line.replace("\\\"", " ").replace("\\'", " ");
            let mut parts = line.split(['"', '\'']);
            while let Some(code) = parts.next() {
                let code = code.split(['#', '/']).next().unwrap_or_default();
                self.allow(&code.replace(|c: char| c.is_ascii_digit(), " "));
                let is_message = pieces(code).any(|word| word == "assert") && code.trim_end().ends_with(':')
                    || pieces(code)
                        .last()
                        .is_some_and(|word| matches!(word, "error" | "extVar"));
                self.allow(parts.next().filter(|_| is_message).unwrap_or_default());
            }
        }
    }

    /// `command` is what a user would run to see the whole message.
    pub(super) fn fault(&self, command: &str, stderr: &str, scratch: &Scratch) -> Fault {
        let from_error = stderr.split_once("Error: ").map_or(stderr, |(_, error)| error);
        let message = from_error.split("\nUse --debug").next().unwrap_or_default();
        let repository = scratch.repository().display().to_string();
        let message = message.replace(&format!("{repository}/"), "").replace(&repository, ".");
        let message = self.redact(&message.chars().take(MAX_MESSAGE_CHARS).collect::<String>());
        let hint = if message.contains(HIDDEN) {
            " (possible secrets are hidden; run the command yourself to see the full error)"
        } else {
            ""
        };
        Fault::permanent(format!("`{command}` failed: {message}{hint}"))
    }

    pub(super) fn redact(&self, message: &str) -> String {
        let vocabulary: HashSet<_> = VOCABULARY.split_whitespace().collect();
        let known = |piece: &str| self.names.contains(piece) || vocabulary.contains(&*piece.to_lowercase());
        let mut out = String::new();
        for part in single_spaced(message).split_inclusive(ends_word) {
            let word = part.trim_end_matches(ends_word);
            let is_position = word.bytes().all(|byte| byte.is_ascii_digit()) && expects_position(&out);
            let is_mark = word.len() <= 2 && pieces(word).next().is_none();
            if is_position || is_mark || (pieces(word).next().is_some() && pieces(word).all(known)) {
                out.push_str(word);
            } else if out.trim_end().ends_with(HIDDEN) {
                out.truncate(out.trim_end().len());
            } else {
                out.push_str(HIDDEN);
            }
            out.push_str(part.get(word.len()..).unwrap_or_default());
        }
        out
    }
}

/// Whether a number after this text is a line or a column.
fn expects_position(before: &str) -> bool {
    let file = before
        .strip_suffix(':')
        .map(|rest| rest.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':'));
    before.ends_with("line ")
        || file.is_some_and(|file| [".yaml", ".yml", ".tpl", ".txt"].iter().any(|it| file.ends_with(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_words_and_positions_are_kept() {
        let mut redactor = Redactor::default();
        redactor.allow("shop/templates/db.yaml");
        redactor.allow_keys(b"pin: 4711\nphrase: correct horse\nother: {oops:hunter2}");
        assert_eq!(
            redactor.redact(
                "shop/templates/db.yaml:3:14: line 7:\n  invalid value \"correct horse\" for pin:4711, hunter2 #$%!"
            ),
            "shop/templates/db.yaml:3:14: line 7: invalid value \"…\" for pin:…, …"
        );
    }

    #[test]
    fn a_templates_messages_are_kept_but_not_its_other_text() {
        let mut redactor = Redactor::default();
        redactor.allow_template(br#"a: plain {{ "hunter" | b64enc }} {{ required "give a colour" .Values.hue }}"#);
        assert_eq!(
            redactor.redact("plain, hunter, give a colour, .Values.hue"),
            "…, …, give a colour, .Values.hue"
        );
    }
}

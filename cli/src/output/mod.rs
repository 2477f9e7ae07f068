//! Data goes to stdout, and progress and errors to stderr.

mod colour;
mod question;
mod table;
pub(crate) mod terminal;

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
pub(crate) use coracle_protocol::sanitize;
use coracle_protocol::steers_terminal;
use serde::Serialize;

pub(crate) use self::{
    colour::painted,
    question::{Consent, listed},
    table::{clipped, facts, titled},
};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Wide,
    Json,
    Yaml,
}

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct Output {
    /// Output format
    #[arg(short, long = "output", value_enum, default_value = "wide", value_name = "FORMAT")]
    pub(crate) output: Format,
}

impl Output {
    pub(crate) fn is_for_people(self) -> bool {
        self.output == Format::Wide
    }

    pub(crate) fn print<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T) -> String) -> Result<()> {
        match self.output {
            Format::Wide => data(&painted(&io::stdout(), &for_people(value))),
            Format::Json => data(&json(value)?),
            Format::Yaml => data(&coracle_source::to_yaml(&serde_json::to_value(value)?)?),
        }
    }
}

/// Writes to stdout. A closed pipe, as with `| head`, is not an error.
pub(crate) fn data(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) fn note(line: impl AsRef<str>) {
    // A failure to write to stderr cannot be reported anywhere.
    let _ = writeln!(io::stderr(), "{}", painted(&io::stderr(), line.as_ref()));
}

/// Returns pretty JSON with all terminal control characters escaped, and not only the C0 controls that JSON requires.
/// They can occur only inside strings, so escaping them changes no value.
pub(crate) fn json(value: &(impl Serialize + ?Sized)) -> Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if steers_terminal(c) {
            text.extend([format!("\\u{:04x}", u32::from(c))]);
        } else {
            text.push(c);
        }
    }
    Ok(text + "\n")
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(separator)
}

pub(crate) fn or_blank(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_losslessly_in_json_and_yaml_and_replaced_in_text() {
        for c in [
            '\u{1b}', '\r', '\u{7f}', '\u{9b}', '\u{61c}', '\u{200f}', '\u{202e}', '\u{2066}',
        ] {
            let value = serde_json::json!({format!("k{c}"): [format!("a{c}b"), format!("two\nlines{c}x\n")]});
            for text in [json(&value).unwrap(), coracle_source::to_yaml(&value).unwrap()] {
                assert!(!text.contains(c), "{text:?}");
                assert_eq!(
                    coracle_source::read_documents("text", text.as_bytes()).unwrap()[0],
                    value
                );
            }
            assert_eq!(sanitize(&format!("a{c}\tb\n")), "a\u{fffd}\tb\n");
        }
    }
}

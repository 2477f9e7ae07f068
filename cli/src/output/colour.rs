//! Colour is added last, to text that is already sanitized and aligned, so no other code handles escape codes.

use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};

use super::{joined, sanitize, terminal};

/// Sanitizes the text, and colours it if the stream supports colour.
pub(crate) fn painted(stream: &impl IsTerminal, text: &str) -> String {
    let text = sanitize(text);
    if terminal::has_colour(stream) {
        joined(text.split('\n').map(line), "\n")
    } else {
        text
    }
}

fn styled(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

fn line(line: &str) -> String {
    if line.contains("  ") && line.chars().all(|c| c.is_ascii_uppercase() || c == ' ' || c == '-') {
        return styled(Style::new().bold(), line);
    }
    let labels = [
        ("error", AnsiColor::Red),
        ("warning", AnsiColor::Yellow),
        ("notice", AnsiColor::Cyan),
        ("hint", AnsiColor::Cyan),
    ];
    for (label, colour) in labels {
        if let Some(rest) = line.strip_prefix(label).filter(|rest| rest.starts_with(": ")) {
            return styled(colour.on_default().bold(), label) + rest;
        }
    }
    line.split_inclusive("  ")
        .flat_map(|cell| cell.split_inclusive([':', ',']))
        .map(phrase)
        .collect()
}

/// Colours a status word only where it stands alone, and not as the first word of a sentence.
fn phrase(phrase: &str) -> String {
    let word = phrase
        .trim_start()
        .split(|c: char| !c.is_ascii_alphabetic())
        .next()
        .unwrap_or_default();
    let rest = phrase.trim_start().trim_start_matches(word);
    let alone = rest.trim_matches([' ', ':', ',']).is_empty() || rest.starts_with(" at ") || rest.starts_with(" (");
    match colour_of(word) {
        Some(colour) if alone => phrase.replacen(word, &styled(colour.on_default(), word), 1),
        _ => phrase.to_owned(),
    }
}

fn colour_of(word: &str) -> Option<AnsiColor> {
    match word {
        "Synced" | "Healthy" | "Succeeded" | "Successful" | "Passed" | "Pruned" => Some(AnsiColor::Green),
        "OutOfSync" | "Missing" | "Suspended" | "PruneSkipped" => Some(AnsiColor::Yellow),
        "Progressing" | "Running" | "Pending" => Some(AnsiColor::Cyan),
        "Degraded" | "Unknown" | "Failed" | "SyncFailed" => Some(AnsiColor::Red),
        _ if word.ends_with("Error") => Some(AnsiColor::Red),
        _ if word.ends_with("Warning") => Some(AnsiColor::Yellow),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_are_coloured_and_sentences_are_not() {
        assert_eq!(
            line("shop   Synced  Degraded: no"),
            "shop   \x1b[32mSynced\x1b[0m  \x1b[31mDegraded\x1b[0m: no"
        );
        assert_eq!(line("a  Failed to pull"), "a  Failed to pull");
        assert_eq!(line("NAME  SIGN-IN"), "\x1b[1mNAME  SIGN-IN\x1b[0m");
    }
}

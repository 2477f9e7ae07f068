//! Errors in the form in which they are stored and shown.

use std::{error::Error, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The limit on a stored message, so that a table item does not grow with the size of an error.
pub const MAX_MESSAGE_BYTES: usize = 2000;

/// A failure outside Coracle. The code that creates a fault must keep secret values out of its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Fault {
    pub message: String,
    /// Whether an unchanged retry may succeed, as after a network error, a time-out, a 429 or a 5xx.
    #[serde(rename = "passing")]
    pub transient: bool,
    /// Whether Coracle's own table failed. Such a fault is not caused by the app or the command.
    #[serde(skip)]
    pub from_table: bool,
}

impl Fault {
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self {
            message: shorten(&message.to_string()),
            transient: false,
            from_table: false,
        }
    }

    pub fn transient(message: impl fmt::Display) -> Self {
        Self::transient_if(true, message)
    }

    pub fn transient_if(transient: bool, message: impl fmt::Display) -> Self {
        Self {
            transient,
            ..Self::permanent(message)
        }
    }

    pub fn without_aws() -> Self {
        Self::permanent("Coracle was started without AWS; set AWS_REGION or AWS_PROFILE for `coracle serve`")
    }

    /// Puts the step or subject in front of the cause.
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self {
            message: shorten(&format!("{context}: {}", self.message)),
            ..self
        }
    }
}

/// Cuts a message to [`MAX_MESSAGE_BYTES`] in the middle, since the cause is usually at the end.
pub fn shorten(message: &str) -> String {
    const GAP: &str = " … ";
    if message.len() <= MAX_MESSAGE_BYTES {
        return message.to_owned();
    }
    let half = (MAX_MESSAGE_BYTES - GAP.len()) / 2;
    let head = message.get(..message.floor_char_boundary(half)).unwrap_or_default();
    let tail = message
        .get(message.ceil_char_boundary(message.len() - half)..)
        .unwrap_or_default();
    format!("{head}{GAP}{tail}")
}

/// An error and its causes on one line, leaving out a cause that its parent already quotes.
pub fn error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_subject_and_its_cause() {
        let fault = Fault::transient(format!("{}: refused", "é".repeat(5000))).context("cluster `prod`");
        assert!(fault.message.len() <= MAX_MESSAGE_BYTES);
        assert!(fault.message.starts_with("cluster `prod`: é") && fault.message.ends_with(": refused"));
        assert!(fault.transient);
    }
}

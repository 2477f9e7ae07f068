//! A call to AWS that failed.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    /// The IAM action that the call needs.
    pub action: &'static str,
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
    pub code: String,
    pub message: String,
}

impl CallError {
    pub fn is_denied(&self) -> bool {
        match self.code.as_str() {
            "AccessDenied" | "AccessDeniedException" | "UnauthorizedOperation" => true,
            // S3's answer to a HEAD has no body, and so no code.
            "" => self.status == Some(403),
            _ => false,
        }
    }
}

impl std::error::Error for CallError {}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { action, message, .. } = self;
        if self.is_denied() {
            write!(f, "you lack the permission `{action}`: {message}")
        } else {
            write!(f, "`{action}` failed: {message}")
        }
    }
}

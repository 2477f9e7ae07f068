//! How a call to the table fails.

use coracle_core::app::Failure;
use coracle_protocol::{Fault, error_chain};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// This is expected in normal operation. Another worker may now be writing.
    #[error("the lease has expired")]
    LeaseLost,
    #[error("an item was changed by someone else")]
    Conflict,
    #[error("the item `{0}` was written by a newer release of Coracle; deploy that release again")]
    NewerFormat(String),
    #[error("could not read {what}: {cause}")]
    Unreadable { what: String, cause: String },
    #[error("could not {step}: {cause}")]
    Failed { step: &'static str, cause: String },
}

/// For work whose failure is shown in a status. A conflict or a lost lease becomes permanent, so a save must not use it.
impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        let transient = matches!(error, StoreError::Failed { .. });
        Self {
            transient,
            from_table: transient,
            ..Self::permanent(error)
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Fault::from(error).into()
    }
}

impl StoreError {
    pub fn ignore_conflict(self) -> Result<(), Self> {
        if self == Self::Conflict { Ok(()) } else { Err(self) }
    }

    pub fn is_permanently_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable { .. } | Self::NewerFormat(_))
    }

    pub(crate) fn failed(step: &'static str, error: &dyn std::error::Error) -> Self {
        Self::Failed {
            step,
            cause: error_chain(error),
        }
    }

    pub(crate) fn unreadable(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::Unreadable {
            what: what.to_string(),
            cause: cause.to_string(),
        }
    }
}

//! The result of the `reconcile` function's check of its own secrets.

use coracle_protocol::{Fault, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelfCheck {
    pub checked_at: Timestamp,
    /// The public sealing key, in base64. With it, `api` can seal a credential that it cannot open.
    pub public_key: Result<String, Fault>,
    /// Why the webhook secret cannot be read. The `webhook` function has no access to the table to report this.
    pub webhook_fault: Option<Fault>,
    /// After a rotation of the sealing key, how many records still needed the old key. It is never zero while
    /// some apps have yet to be examined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resealing: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reseal_pass: Option<ResealPass>,
}

/// An unfinished pass over the apps' states, in search of those that need the old key.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResealPass {
    /// The last app that was examined.
    pub after: String,
    /// How many states have needed the old key so far.
    pub found: usize,
}

impl SelfCheck {
    pub fn passed(&self) -> bool {
        self.public_key.is_ok() && self.webhook_fault.is_none()
    }

    /// Whether the check found every record sealed for this key, after a rotation.
    pub fn has_resealed_for(&self, public_key: &str) -> bool {
        self.resealing == Some(0) && self.public_key.as_ref().is_ok_and(|own| own == public_key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_finished_rotation_counts_only_for_its_own_key() {
        let check = |resealing| SelfCheck {
            checked_at: at(0),
            public_key: Ok("second".into()),
            webhook_fault: None,
            resealing,
            reseal_pass: None,
        };
        assert!(check(Some(0)).has_resealed_for("second"));
        assert!(!check(Some(0)).has_resealed_for("third"));
        assert!(!check(Some(1)).has_resealed_for("second"));
        assert!(!check(None).has_resealed_for("second"));
    }
}

//! The latest attempt to compare an app or to generate an ApplicationSet, and why it failed.

use coracle_protocol::{Fault, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// The digest of the definition that was compared.
    pub definition: Digest,
    pub at: Timestamp,
    pub failure: Option<Failure>,
    /// How many attempts in a row have failed, or could not read an object.
    #[serde(rename = "setbacks")]
    pub consecutive_failures: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    InvalidSpec(Fault),
    Comparison(Fault),
}

impl Attempt {
    /// Returns when `definition` began to fail, given a failure `at` this time. `last` is the previous attempt, and
    /// `since` is when its failures began. A changed definition starts again from `at`.
    pub fn failing_since(
        last: Option<&Self>,
        since: Option<Timestamp>,
        definition: &Digest,
        at: Timestamp,
    ) -> Timestamp {
        since
            .filter(|_| last.is_some_and(|last| last.definition == *definition))
            .unwrap_or(at)
    }
}

impl Failure {
    pub fn fault(&self) -> &Fault {
        let (Self::InvalidSpec(fault) | Self::Comparison(fault)) = self;
        fault
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault().clone()
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Comparison(fault)
    }
}

//! What the tests of this module share.

use coracle_protocol::inspect::{Check, CheckStatus};
use serde_json::{Value, json};

use super::{CallError, Target, Values, parameters::Parameters, state::Stack};

pub(super) fn target() -> Target {
    Target {
        stack: "coracle".into(),
        region: "eu-west-1".into(),
    }
}

pub(super) fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub(super) fn values(given: &[(&str, &str)]) -> Values {
    pairs(given).into_iter().collect()
}

pub(super) fn template() -> Value {
    let optional = json!({"Type": "String", "Default": ""});
    json!({"Parameters": {
        "ArtifactBucket": {"Type": "String"},
        "Architecture": {"Type": "String", "Default": "x86_64", "AllowedValues": ["x86_64"]},
        "ClusterName": optional,
        "ControlNamespace": {"Type": "String", "Default": "argocd", "AllowedPattern": "[a-z]+|-", "MaxLength": 10},
        "DriftInterval": {
            "Type": "String", "Default": "3m", "AllowedPattern": "[1-9][0-9]*[ms]",
            "ConstraintDescription": "must be from 1s to 24h",
        },
        "EnablePlugins": {"Type": "String", "Default": "false", "AllowedValues": ["true", "false"]},
        "ExistingSealingSecretArn": optional,
        "ExistingTable": optional,
        "LogRetentionDays": {"Type": "Number", "Default": 30, "AllowedValues": [7, 30]},
        "ProxyUrl": optional,
        "ScheduledWorkers": {"Type": "Number", "Default": 2, "MinValue": 2, "MaxValue": 1000},
        "SecurityGroupIds": optional,
        "SubnetIds": optional,
        "UrgentWorkers": {"Type": "Number", "Default": 4, "MinValue": "2", "MaxValue": "1000"},
    }})
}

/// The parameters of a stack that had `previous` and is told `given`.
pub(super) fn merged(previous: &[(&str, &str)], given: &[(&str, &str)]) -> Parameters {
    let supplied = values(&[("ArtifactBucket", "bucket")]);
    Parameters::merge(&template(), &values(previous), &pairs(given), &supplied)
}

pub(super) fn stack(status: &str) -> Stack {
    Stack {
        status: status.into(),
        parameters: values(&[
            ("ControlNamespace", "argocd"),
            ("ExistingSealingSecretArn", ""),
            ("ExistingTable", ""),
        ]),
        ..Stack::default()
    }
}

pub(super) fn denied(action: &'static str) -> CallError {
    CallError {
        action,
        status: Some(403),
        code: "AccessDeniedException".into(),
        message: "no policy allows it".into(),
    }
}

/// `words` must be in the message or the remedy.
#[track_caller]
pub(super) fn assert_check(check: &Check, status: CheckStatus, words: &str) {
    let has_words = check.message.contains(words) || check.remedy.contains(words);
    assert!(check.status == status && has_words, "{check:?}");
}

//! Keeps a stack with its table and its sealing secret.

use coracle_protocol::inspect::Check;

use super::{
    CallError,
    changes::{Change, Effect},
    parameters::Parameters,
    preflight::Preflight,
};

/// A resource that holds what cannot be made again.
pub(super) struct Store {
    pub(super) noun: &'static str,
    pub(super) logical_id: &'static str,
    /// The parameter that names an existing resource to use in its place.
    pub(super) parameter: &'static str,
    /// The properties that an upgrade changes, and that the resource's reference says are updated in place.
    in_place: &'static [&'static str],
    /// The properties whose change keeps the resource and overwrites what it holds.
    overwriting: &'static [&'static str],
}

/// No change to these replaces a store.
const ATTRIBUTES: [&str; 6] = [
    "CreationPolicy",
    "DeletionPolicy",
    "Metadata",
    "Tags",
    "UpdatePolicy",
    "UpdateReplacePolicy",
];

pub const EXISTING_TABLE: &str = "ExistingTable";
const EXISTING_SECRET: &str = "ExistingSealingSecretArn";
pub(super) const STORES: [Store; 2] = [
    Store {
        noun: "table",
        logical_id: "Table",
        parameter: EXISTING_TABLE,
        in_place: &["SSESpecification"],
        overwriting: &[],
    },
    Store {
        noun: "sealing secret",
        logical_id: "SealingSecret",
        parameter: EXISTING_SECRET,
        in_place: &["Description", "KmsKeyId"],
        overwriting: &["GenerateSecretString", "SecretString"],
    },
];

/// Checks that the stack will use the data that the user means. A switch to other data needs `may_switch`.
pub fn check(parameters: &Parameters, may_switch: bool) -> Vec<Check> {
    if !parameters.is_upgrade() {
        let lacks_key = !parameters.value(EXISTING_TABLE).is_empty() && parameters.value(EXISTING_SECRET).is_empty();
        let refusal = lacks_key.then(|| {
            Preflight::Data.failed(
                "a new sealing secret could not open what is sealed in an existing table",
                format!("add `--parameter {EXISTING_SECRET}=ARN`, with the secret of the stack that had the table"),
            )
        });
        return refusal.into_iter().collect();
    }
    let check = |Store { noun, parameter, .. }: &Store| {
        if !parameters.is_changed(parameter) {
            return Preflight::Data.passed(format!("the stack keeps its {noun}"));
        }
        let message = match parameters.value(parameter) {
            "" => format!("the stack would switch to a new {noun}, and start without its data"),
            other => format!("the stack would switch to the {noun} {other}"),
        };
        if may_switch {
            Preflight::Data.warning(message, format!("the present {noun} stays in the account"))
        } else {
            Preflight::Data.failed(
                message,
                format!("leave `{parameter}` as it is; to restore a backup, add `--switch-data`"),
            )
        }
    };
    STORES.iter().map(check).collect()
}

/// Checks the table that `ExistingTable` names, given its status. CloudFormation would accept any name.
pub fn check_table(name: &str, status: &Result<String, CallError>) -> Check {
    match status.as_deref() {
        Ok("ACTIVE" | "UPDATING") => Preflight::Data.passed(format!("the table {name} exists")),
        Ok(status) => Preflight::Data.failed(format!("the table {name} is {status}"), "wait until it is ACTIVE"),
        Err(error) if error.code == "ResourceNotFoundException" => Preflight::Data.failed(
            format!("there is no table {name} in this account and region"),
            format!("correct `{EXISTING_TABLE}`"),
        ),
        Err(error) => Preflight::Data.unread(error),
    }
}

/// Corrects what CloudFormation says of a store, from what the change touches.
///
/// CloudFormation can call a secret's new description or tags a conditional replacement, and calls a new value none.
pub fn corrected(change: Change) -> Change {
    let Some(store) = STORES.iter().find(|store| store.logical_id == change.logical_id) else {
        return change;
    };
    let targets = || change.targets.iter().map(String::as_str);
    let overwrites = targets().any(|target| store.overwriting.contains(&target));
    let is_in_place = targets().all(|target| ATTRIBUTES.contains(&target) || store.in_place.contains(&target));
    let effect = match change.effect {
        Effect::Modify | Effect::MayReplace if overwrites => Effect::Replace,
        Effect::MayReplace if is_in_place && !change.targets.is_empty() => Effect::Modify,
        other => other,
    };
    Change { effect, ..change }
}

/// Returns what a change set would do that could lose the data. No flag allows these.
///
/// A store may leave the stack only by a switch, which [`check`] has allowed.
pub fn dangers(changes: &[Change], parameters: &Parameters) -> Vec<String> {
    let danger = |change: &Change| {
        let store = STORES.iter().find(|store| store.logical_id == change.logical_id)?;
        let verb = match change.effect {
            Effect::Add | Effect::Modify => return None,
            Effect::Remove | Effect::Retain if parameters.is_changed(store.parameter) => return None,
            Effect::Remove | Effect::Retain => "would remove",
            Effect::Delete => "would delete",
            Effect::Replace => "would replace",
            Effect::MayReplace => "might replace",
        };
        Some(format!("{verb} the {} {}", store.noun, change.physical_id))
    };
    changes.iter().filter_map(danger).collect()
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Passed, Skipped, Warning};

    use super::*;
    use crate::stack::fixtures::{assert_check, denied, merged, values};

    const OWN: [(&str, &str); 1] = [("ExistingTable", "")];
    const RESTORED: [(&str, &str); 1] = [("ExistingTable", "restored")];

    fn change(logical_id: &str, effect: Effect, targets: &str) -> Change {
        Change {
            logical_id: logical_id.into(),
            physical_id: "p".into(),
            resource_type: String::new(),
            effect,
            targets: targets.split_whitespace().map(str::to_owned).collect(),
        }
    }

    fn is_refused(logical_id: &str, effect: Effect, parameters: &Parameters) -> bool {
        !dangers(&[change(logical_id, effect, "")], parameters).is_empty()
    }

    #[test]
    fn what_a_change_touches_decides_whether_a_store_is_replaced() {
        use Effect::{MayReplace, Modify, Replace};
        for (id, said, targets, meant) in [
            ("SealingSecret", MayReplace, "Metadata Description Tags", Modify),
            ("SealingSecret", MayReplace, "Description Name", MayReplace),
            ("SealingSecret", MayReplace, "", MayReplace),
            ("SealingSecret", Replace, "Description", Replace),
            ("SealingSecret", Modify, "Tags GenerateSecretString", Replace),
            ("Table", MayReplace, "SSESpecification", Modify),
            ("Table", MayReplace, "SSESpecification KeySchema", MayReplace),
            ("ViewerPolicy", MayReplace, "Description", MayReplace),
        ] {
            assert_eq!(corrected(change(id, said, targets)).effect, meant, "{id}: {targets}");
        }
    }

    #[test]
    fn a_switch_needs_its_flag_in_either_direction() {
        assert_check(&check(&merged(&OWN, &RESTORED), false)[0], Failed, "--switch-data");
        assert_check(&check(&merged(&OWN, &RESTORED), true)[0], Warning, "table restored");
        assert_check(&check(&merged(&RESTORED, &OWN), false)[0], Failed, "without its data");
        assert_check(&check(&merged(&RESTORED, &[]), false)[0], Passed, "keeps its table");
        let secret = merged(&OWN, &[("ExistingSealingSecretArn", "arn:x")]);
        assert_check(&check(&secret, false)[1], Failed, "sealing secret arn:x");
    }

    #[test]
    fn a_template_without_the_parameter_is_a_switch_too() {
        let template = serde_json::json!({"Parameters": {}});
        let previous = values(&RESTORED);
        let parameters = Parameters::merge(&template, &previous, &[], &previous);
        assert_check(&check(&parameters, false)[0], Failed, "without its data");
    }

    #[test]
    fn a_new_stack_on_an_old_table_needs_its_secret() {
        assert_check(&check(&merged(&[], &RESTORED), false)[0], Failed, EXISTING_SECRET);
        let both = merged(&[], &[RESTORED[0], (EXISTING_SECRET, "arn:x")]);
        assert_eq!(check(&both, false), []);
    }

    #[test]
    fn a_table_that_is_named_must_be_there() {
        let missing = CallError {
            code: "ResourceNotFoundException".into(),
            ..denied("dynamodb:DescribeTable")
        };
        assert_check(&check_table("t", &Err(missing)), Failed, "no table t");
        assert_check(&check_table("t", &Ok("CREATING".into())), Failed, "is CREATING");
        assert_check(&check_table("t", &Ok("ACTIVE".into())), Passed, "exists");
        assert_check(&check_table("t", &Err(denied("x:Y"))), Skipped, "permission `x:Y`");
    }

    #[test]
    fn a_switch_excuses_only_the_removal_of_its_own_store() {
        use Effect::{Add, Delete, MayReplace, Modify, Remove, Replace, Retain};
        let effects = [Add, Modify, Retain, Remove, Delete, Replace, MayReplace];
        let refused = |id, parameters: &Parameters| effects.map(|effect| is_refused(id, effect, parameters));
        let (plain, switch) = (merged(&OWN, &[]), merged(&OWN, &RESTORED));
        let strict = [false, false, true, true, true, true, true];
        assert_eq!(refused("Table", &plain), strict);
        assert_eq!(refused("SealingSecret", &switch), strict);
        assert_eq!(
            refused("Table", &switch),
            [false, false, false, false, true, true, true]
        );
        assert_eq!(refused("ApiFunction", &plain), [false; 7]);
    }
}

//! Merges the parameters that a user gives with a stack's own, and validates them against the template.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::inspect::Check;
use regex_lite::Regex;
use serde_json::Value;

use super::{Values, preflight::Preflight, value_of};
use crate::{Json, util::text::quote};

pub const ARCHITECTURE: &str = "Architecture";
pub const ARTIFACT_BUCKET: &str = "ArtifactBucket";
const MAX_TYPOS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// The user gave it.
    Given,
    /// The stack has it.
    Kept,
    /// The CLI chose it.
    Supplied,
    Default,
}

/// The value that each of the template's parameters will have.
#[derive(Clone, Debug)]
pub struct Parameters {
    merged: BTreeMap<String, (String, Origin)>,
    previous: Values,
}

/// A template may write a scalar as a string, a number or a boolean.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

impl Parameters {
    /// Takes each value from the first that has it: `given`, `previous`, `supplied` or the template's default.
    /// `previous` is empty for a new stack.
    pub fn merge(template: &Value, previous: &Values, given: &[(String, String)], supplied: &Values) -> Self {
        let given: Values = given.iter().cloned().collect();
        let sources = [
            (&given, Origin::Given),
            (previous, Origin::Kept),
            (supplied, Origin::Supplied),
        ];
        let merged = template.entries("/Parameters").filter_map(|(name, declared)| {
            let found = sources
                .iter()
                .find_map(|(values, origin)| Some((values.get(name)?.clone(), *origin)));
            let found = found.or_else(|| Some((scalar(declared.at("/Default"))?, Origin::Default)))?;
            Some((name.clone(), found))
        });
        Self {
            merged: merged.collect(),
            previous: previous.clone(),
        }
    }

    pub fn value(&self, name: &str) -> &str {
        self.merged.get(name).map_or("", |(value, _)| value.as_str())
    }

    pub(super) fn previous(&self, name: &str) -> &str {
        value_of(&self.previous, name)
    }

    pub fn is_upgrade(&self) -> bool {
        !self.previous.is_empty()
    }

    pub fn is_changed(&self, name: &str) -> bool {
        self.value(name) != self.previous(name)
    }

    /// Whether the user asked for any value that the stack does not have.
    pub fn has_given_change(&self) -> bool {
        self.merged
            .iter()
            .any(|(name, (_, origin))| *origin == Origin::Given && self.is_changed(name))
    }

    /// What to send to CloudFormation. `None` stands for `UsePreviousValue`.
    pub fn request(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.merged.iter().filter_map(|(name, (value, origin))| match origin {
            Origin::Given | Origin::Supplied => Some((name.as_str(), Some(value.as_str()))),
            Origin::Kept => Some((name.as_str(), None)),
            Origin::Default => None,
        })
    }

    /// The name, the old value and the new value of each parameter that changes. A new stack's defaults are left out.
    pub fn differences(&self) -> Vec<[String; 3]> {
        let shown = self
            .merged
            .iter()
            .filter(|(name, (_, origin))| self.is_changed(name) && (self.is_upgrade() || *origin != Origin::Default));
        shown
            .map(|(name, (value, _))| [name.clone(), self.previous(name).to_owned(), value.clone()])
            .collect()
    }

    /// Checks the values that the user did not give: those that are missing, kept or lost.
    pub fn check_others(&self, template: &Value) -> Vec<Check> {
        let mut checks = Vec::new();
        for (name, declared) in template.entries("/Parameters") {
            let remedy = format!("add `--parameter {name}=VALUE`");
            match self.merged.get(name) {
                None => checks.push(Preflight::Parameters.failed(format!("`{name}` is required"), remedy)),
                Some((value, Origin::Kept)) if name != ARCHITECTURE => {
                    checks.extend(violation(declared, value).map(|rule| {
                        let message = format!(
                            "the stack's `{name}` is {}, and in this release it {rule}",
                            quote(value)
                        );
                        Preflight::Parameters.failed(message, remedy)
                    }));
                }
                Some(_) => {}
            }
        }
        for (name, value) in &self.previous {
            if !value.is_empty() && !self.merged.contains_key(name) {
                checks.push(Preflight::Parameters.warning(
                    format!("this release has no `{name}`, so its value {} is dropped", quote(value)),
                    "read the upgrade steps in the changelog",
                ));
            }
        }
        checks
    }

    /// Refuses to move a stack to the processor that the artifacts were `built` for, unless the user asked for that.
    pub fn check_architecture(&self, built: &str) -> Option<Check> {
        let (own, origin) = self.merged.get(ARCHITECTURE)?;
        (*origin == Origin::Kept && own != built).then(|| {
            Preflight::Parameters.failed(
                format!("the stack's functions run on {own}, and these artifacts are for {built}"),
                format!(
                    "give `--artifacts` the folder `stack` of an archive for {own}, or move the stack with \
                     `--parameter {ARCHITECTURE}={built}`"
                ),
            )
        })
    }
}

/// Returns a failed check for each name or value that the template does not accept.
pub fn check_given(template: &Value, given: &[(String, String)]) -> Vec<Check> {
    let mut seen = BTreeSet::new();
    let check = |(name, value): &(String, String)| {
        if !seen.insert(name.clone()) {
            return Some(Preflight::Parameters.failed(format!("`{name}` is given twice"), "give it once"));
        }
        let Some(declared) = template.at("/Parameters").get(name) else {
            return Some(unknown(template, name));
        };
        let rule = violation(declared, value)?;
        let remedy = declared.non_empty("/Description").unwrap_or("give another value");
        Some(Preflight::Parameters.failed(format!("`{name}` {rule}, and is {}", quote(value)), remedy))
    };
    given.iter().filter_map(check).collect()
}

fn unknown(template: &Value, name: &str) -> Check {
    let known: Vec<_> = template.entries("/Parameters").map(|(own, _)| own.as_str()).collect();
    let distances = known
        .iter()
        .map(|own| (strsim::osa_distance(&own.to_lowercase(), &name.to_lowercase()), *own));
    let remedy = match distances.min() {
        Some((distance, nearest)) if distance <= MAX_TYPOS => format!("did you mean `{nearest}`?"),
        _ => format!("the parameters are {}", known.join(", ")),
    };
    Preflight::Parameters.failed(format!("there is no parameter {}", quote(name)), remedy)
}

/// Returns the rule that a value breaks, as words that start with "must".
fn violation(declared: &Value, value: &str) -> Option<String> {
    let rule = if declared.text("/Type") == "CommaDelimitedList" {
        value.split(',').find_map(|item| broken_rule(declared, item.trim()))
    } else {
        broken_rule(declared, value)
    }?;
    let described = declared.non_empty("/ConstraintDescription");
    Some(described.map_or(rule, str::to_owned))
}

fn broken_rule(declared: &Value, value: &str) -> Option<String> {
    let allowed: Vec<_> = declared.list("/AllowedValues").iter().filter_map(scalar).collect();
    if !allowed.is_empty() && !allowed.iter().any(|one| one == value) {
        return Some(format!("must be one of {}", allowed.join(", ")));
    }
    let outside = |amount: f64, [least, most]: [&str; 2], unit: &str| {
        let bound = |pointer: &str| scalar(declared.at(pointer))?.parse::<f64>().ok();
        match (bound(least), bound(most)) {
            (Some(least), _) if amount < least => Some(format!("must be at least {least}{unit}")),
            (_, Some(most)) if amount > most => Some(format!("must be at most {most}{unit}")),
            _ => None,
        }
    };
    if declared.text("/Type") == "Number" {
        return match value.parse::<f64>() {
            Ok(number) if number.is_finite() => outside(number, ["/MinValue", "/MaxValue"], ""),
            _ => Some("must be a number".into()),
        };
    }
    let length = u32::try_from(value.chars().count()).unwrap_or(u32::MAX);
    outside(f64::from(length), ["/MinLength", "/MaxLength"], " characters long").or_else(|| {
        let pattern = declared.non_empty("/AllowedPattern")?;
        // A pattern that only Java can read is left to CloudFormation, which also checks before anything is uploaded.
        let whole = Regex::new(&format!("^(?:{pattern})$")).ok()?;
        (!whole.is_match(value)).then(|| format!("must match `{pattern}`"))
    })
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Warning};

    use super::*;
    use crate::stack::fixtures::{assert_check, merged, pairs, template};

    #[test]
    fn an_upgrade_keeps_what_it_is_not_told_to_change() {
        let previous = [
            ("DriftInterval", "5m"),
            ("SubnetIds", "subnet-1"),
            ("ProxyUrl", "p"),
            ("Gone", "x"),
        ];
        let parameters = merged(&previous, &[("ProxyUrl", "")]);
        assert_eq!(
            parameters.request().collect::<Vec<_>>(),
            [
                ("ArtifactBucket", Some("bucket")),
                ("DriftInterval", None),
                ("ProxyUrl", Some("")),
                ("SubnetIds", None)
            ]
        );
        assert_eq!(parameters.value("UrgentWorkers"), "4");
        assert!(parameters.has_given_change());
        assert!(!merged(&previous, &[("DriftInterval", "5m")]).has_given_change());
        let checks = parameters.check_others(&template());
        assert_eq!(checks.len(), 1);
        assert_check(&checks[0], Warning, "no `Gone`");
    }

    #[test]
    fn a_stack_keeps_its_own_bucket() {
        assert_eq!(merged(&[("ArtifactBucket", "own")], &[]).value(ARTIFACT_BUCKET), "own");
    }

    #[test]
    fn a_new_stack_shows_no_defaults_and_an_upgrade_shows_new_ones() {
        assert_eq!(
            merged(&[], &[("ClusterName", "prod")]).differences(),
            [["ArtifactBucket", "", "bucket"], ["ClusterName", "", "prod"]]
        );
        let upgrade = merged(&[("DriftInterval", "5m")], &[]).differences();
        assert!(upgrade.iter().any(|row| *row == ["UrgentWorkers", "", "4"]));
        assert!(upgrade.iter().all(|[name, ..]| name != "DriftInterval"));
    }

    #[test]
    fn every_bad_name_and_value_is_named_with_its_rule() {
        for (name, value, words) in [
            ("subnetid", "x", "did you mean `SubnetIds`?"),
            ("Colour", "x", "the parameters are "),
            (
                "DriftInterval",
                "5 m",
                "`DriftInterval` must be from 1s to 24h, and is `5 m`",
            ),
            ("ControlNamespace", "abc1", "must match"),
            ("ControlNamespace", "abcdefghijk", "at most 10 characters"),
            ("LogRetentionDays", "8", "one of 7, 30"),
            ("UrgentWorkers", "1", "at least 2"),
            ("ScheduledWorkers", "1001", "at most 1000"),
            ("UrgentWorkers", "NaN", "must be a number"),
        ] {
            let checks = check_given(&template(), &pairs(&[(name, value)]));
            assert_check(&checks[0], Failed, words);
        }
        let good = [
            ("LogRetentionDays", "7"),
            ("UrgentWorkers", "2"),
            ("DriftInterval", "9s"),
        ];
        assert_eq!(check_given(&template(), &pairs(&good)), []);
        let twice = check_given(&template(), &pairs(&[("ClusterName", "a"), ("ClusterName", "b")]));
        assert_check(&twice[0], Failed, "given twice");
    }

    #[test]
    fn a_missing_value_and_a_kept_one_that_is_no_longer_valid_both_fail() {
        let bare = Parameters::merge(&template(), &Values::new(), &[], &Values::new());
        assert_check(
            &bare.check_others(&template())[0],
            Failed,
            "`ArtifactBucket` is required",
        );
        let previous = [("DriftInterval", "0s")];
        let checks = merged(&previous, &[]).check_others(&template());
        assert_check(&checks[0], Failed, "--parameter DriftInterval=VALUE");
        assert_eq!(
            merged(&previous, &[("DriftInterval", "1s")]).check_others(&template()),
            []
        );
    }

    #[test]
    fn a_stack_changes_its_architecture_only_when_told_to() {
        let previous = [("Architecture", "arm64")];
        let refusal = merged(&previous, &[]).check_architecture("x86_64").unwrap();
        assert_check(&refusal, Failed, "--parameter Architecture=x86_64");
        assert_eq!(merged(&previous, &[]).check_architecture("arm64"), None);
        let moved = merged(&previous, &[("Architecture", "x86_64")]);
        assert_eq!(moved.check_architecture("x86_64"), None);
    }
}

//! Merges and validates a stack's tags.

use coracle_protocol::inspect::Check;

use super::{Values, preflight::Preflight};
use crate::util::text::quote;

const MAX_TAGS: usize = 50;

/// AWS sets these itself, and refuses them in a request.
fn is_reserved(key: &str) -> bool {
    key.to_lowercase().starts_with("aws:")
}

#[derive(Clone, Debug)]
pub struct Tags {
    pub previous: Values,
    pub merged: Values,
}

impl Tags {
    /// CloudFormation replaces the whole list, so it must hold the tags that stay too.
    pub fn merge(previous: &Values, given: &[(String, String)], removed: &[String]) -> Self {
        let mut previous = previous.clone();
        previous.retain(|key, _| !is_reserved(key));
        let mut merged = previous.clone();
        merged.retain(|key, _| !removed.contains(key));
        merged.extend(given.iter().cloned());
        Self { previous, merged }
    }

    pub fn is_changed(&self) -> bool {
        self.merged != self.previous
    }

    /// The key, the old value and the new value of each tag that changes.
    pub fn differences(&self) -> Vec<[String; 3]> {
        let removed = self.previous.keys().filter(|key| !self.merged.contains_key(*key));
        let rows = self.merged.keys().chain(removed).map(|key| {
            let value = |tags: &Values| tags.get(key).cloned().unwrap_or_default();
            [key.clone(), value(&self.previous), value(&self.merged)]
        });
        rows.filter(|[_, before, after]| before != after).collect()
    }

    /// Returns a failed check for each tag that CloudFormation would refuse.
    pub fn check(&self) -> Vec<Check> {
        let fits = |text: &str, most: usize| (1..=most).contains(&text.chars().count());
        let invalid = self
            .merged
            .iter()
            .filter(|(key, value)| is_reserved(key) || !fits(key, 128) || !fits(value, 256));
        let mut checks: Vec<_> = invalid
            .map(|(key, _)| {
                Preflight::Tags.failed(
                    format!("the tag {} is not valid", quote(key)),
                    "give a key of 1 to 128 characters that does not start with `aws:`, and a value of 1 to 256",
                )
            })
            .collect();
        if self.merged.len() > MAX_TAGS {
            checks.push(Preflight::Tags.failed(
                format!("the stack would have {} tags", self.merged.len()),
                format!("keep to {MAX_TAGS}"),
            ));
        }
        checks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::fixtures::{pairs, values};

    #[test]
    fn tags_stay_unless_they_are_named() {
        let previous = values(&[("aws:owner", "x"), ("env", "test"), ("old", "1"), ("team", "shop")]);
        assert!(!Tags::merge(&previous, &[], &[]).is_changed());
        let tags = Tags::merge(&previous, &pairs(&[("env", "prod")]), &["old".to_owned()]);
        assert_eq!(tags.merged, values(&[("env", "prod"), ("team", "shop")]));
        assert_eq!(tags.differences(), [["env", "test", "prod"], ["old", "1", ""]]);
        assert_eq!(tags.check(), []);
    }

    #[test]
    fn tags_that_cloudformation_refuses_fail() {
        let bad = pairs(&[("AWS:x", "1"), ("", "1"), ("empty", "")]);
        assert_eq!(Tags::merge(&Values::new(), &bad, &[]).check().len(), 3);
        let many: Vec<_> = (0..=MAX_TAGS).map(|key| (key.to_string(), "1".to_owned())).collect();
        assert_eq!(Tags::merge(&Values::new(), &many, &[]).check().len(), 1);
    }
}

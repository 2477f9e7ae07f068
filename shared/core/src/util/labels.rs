//! Label selectors, as an object and as the text of `-l`.

use std::{collections::BTreeMap, str::FromStr};

use serde::Deserialize;
use serde_json::Value;

use crate::Json;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let set = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let (key, operator, values) = if let Some((head, values)) = set {
            let (key, word) = head.trim().rsplit_once(' ')?;
            let operator = match word {
                "in" => Operator::In,
                "notin" => Operator::NotIn,
                _ => return None,
            };
            (key, operator, values.split(',').collect())
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Operator::In, vec![value])
        } else if let Some(key) = text.strip_prefix('!') {
            (key, Operator::DoesNotExist, Vec::new())
        } else {
            (text, Operator::Exists, Vec::new())
        };
        let key = key.trim().to_owned();
        let values: Vec<_> = values.into_iter().map(|value| value.trim().to_owned()).collect();
        let plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        (!key.is_empty() && plain(&key) && values.iter().all(plain)).then_some(Self { key, operator, values })
    }
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }
}

/// Rejects an empty selector, because an unset shell variable would otherwise select everything.
impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let read = |term: &str| {
            Requirement::read(term.trim()).ok_or_else(|| {
                format!("`{term}` is not like `KEY=VALUE`, `KEY!=VALUE`, `KEY in (A,B)`, `KEY` or `!KEY`")
            })
        };
        Ok(Self {
            match_labels: Labels::new(),
            match_expressions: terms.map(read).collect::<Result<_, _>>()?,
        })
    }
}

/// An object's labels or annotations, at a JSON pointer.
pub fn strings_at(object: &Value, pointer: &str) -> Labels {
    object
        .entries(pointer)
        .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::random_text;

    #[test]
    fn the_text_form_is_kubectls() {
        let labels = Labels::from([("env".into(), "prod".into()), ("a.io/tier".into(), "web".into())]);
        let matches = |text: &str| text.parse::<LabelSelector>().map(|selector| selector.matches(&labels));
        for text in [
            "env=prod",
            "env==prod, a.io/tier",
            "env in (dev, prod),!team",
            "team!=a",
            "team notin (a)",
        ] {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in [
            "env=dev",
            "env!=prod",
            "env=prod,team",
            "!env",
            "env notin (dev,prod)",
            "team in (a)",
        ] {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        for text in ["", "env=prod,", "=a", "env in (a", "env on (a)", "env=a=b"] {
            assert!(matches(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_text_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "é", "=", "!", "(", ")", ",", " ", " in ", " notin "];
        let text = |_| random_text(&mut random, &pieces, 9);
        assert!(
            (0..20_000)
                .map(text)
                .filter(|text| text.parse::<LabelSelector>().is_ok())
                .count()
                > 100
        );
    }
}

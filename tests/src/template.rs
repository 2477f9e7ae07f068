//! `template.yaml` as SAM transforms it and CloudFormation then resolves it. Each resource is named by its logical id.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use crate::{
    command,
    moto::{ACCOUNT, REGION},
    project_root, run, string, tool,
};

static TRANSFORMED: LazyLock<Value> = LazyLock::new(|| {
    let mut python = command(tool("sam").canonicalize().unwrap().with_file_name("python"));
    python
        .args(["-c", include_str!("transform.py")])
        .arg(project_root().join("template.yaml"));
    run(python.env("AWS_DEFAULT_REGION", REGION), "").json()
});

pub struct Template {
    parameters: BTreeMap<String, Value>,
}

/// The ARN of a resource in the tests' account and region.
pub(crate) fn arn(service: &str, resource: &str) -> String {
    format!("arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}")
}

impl Template {
    pub const STACK: &str = "gitops";

    /// Parameters that are not `given` have their defaults.
    pub fn with(given: &[(&str, &str)]) -> Self {
        let declared = TRANSFORMED["Parameters"].as_object().unwrap();
        let defaults = declared
            .iter()
            .map(|(name, parameter)| (name.clone(), parameter["Default"].clone()));
        let stack_id = arn("cloudformation", &format!("stack/{}/1", Self::STACK));
        let known = [
            ("ClusterName", "default"),
            ("AWS::AccountId", ACCOUNT),
            ("AWS::Partition", "aws"),
            ("AWS::Region", REGION),
            ("AWS::StackId", &stack_id),
            ("AWS::StackName", Self::STACK),
            ("AWS::URLSuffix", "amazonaws.com"),
        ];
        let others = known
            .iter()
            .chain(given)
            .map(|(name, value)| ((*name).to_owned(), json!(value)));
        Self {
            parameters: defaults
                .chain(others)
                .chain([("AWS::NoValue".into(), Value::Null)])
                .collect(),
        }
    }

    /// Returns a parameter's declaration.
    pub fn parameter(name: &str) -> Value {
        TRANSFORMED["Parameters"][name].clone()
    }

    pub fn parameter_names() -> Vec<String> {
        TRANSFORMED["Parameters"].as_object().unwrap().keys().cloned().collect()
    }

    /// Returns the names of the rules for which CloudFormation would refuse these parameters.
    pub fn broken_rules(&self) -> Vec<String> {
        let is_broken = |rule: &Value| {
            let mut assertions = rule["Assertions"].as_array().unwrap().iter();
            assertions.any(|one| self.resolve(&one["Assert"]) == false)
        };
        let rules = TRANSFORMED["Rules"].as_object().unwrap().iter();
        let broken = rules.filter(|(_, rule)| is_broken(rule));
        broken.map(|(name, _)| name.clone()).collect()
    }

    pub fn output(&self, name: &str) -> Value {
        self.resolve(&TRANSFORMED["Outputs"][name]["Value"])
    }

    /// Returns a resource, or null if its condition leaves it out.
    pub fn resource(&self, id: &str) -> Value {
        let resource = &TRANSFORMED["Resources"][id];
        if self.is_made(resource) {
            self.resolve(resource)
        } else {
            Value::Null
        }
    }

    /// The properties of each resource of a type, by its id.
    pub fn all(&self, kind: &str) -> BTreeMap<String, Value> {
        let ids = TRANSFORMED["Resources"]
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, one)| one["Type"] == kind);
        let resources = ids
            .map(|(id, _)| (id.clone(), self.resource(id)))
            .filter(|(_, one)| !one.is_null());
        resources.map(|(id, mut one)| (id, one["Properties"].take())).collect()
    }

    fn is_made(&self, resource: &Value) -> bool {
        resource["Condition"].as_str().is_none_or(|name| self.holds(name))
    }

    fn holds(&self, condition: &str) -> bool {
        self.resolve(&TRANSFORMED["Conditions"][condition]).as_bool().unwrap()
    }

    fn resolve(&self, value: &Value) -> Value {
        match value {
            Value::Array(items) => items
                .iter()
                .map(|item| self.resolve(item))
                .filter(|item| !item.is_null())
                .collect(),
            Value::Object(fields) => match fields.iter().next() {
                Some((name, input)) if name == "Ref" || name.starts_with("Fn::") => self.call(name, input),
                _ => fields
                    .iter()
                    .map(|(name, field)| (name.clone(), self.resolve(field)))
                    .filter(|(_, field)| !field.is_null())
                    .collect(),
            },
            other => other.clone(),
        }
    }

    fn call(&self, function: &str, input: &Value) -> Value {
        let truths = || serde_json::from_value::<Vec<bool>>(self.resolve(input)).unwrap();
        match function {
            "Ref" => self.lookup(&string(input)),
            "Fn::GetAtt" if input.is_string() => self.lookup(&string(input)),
            "Fn::GetAtt" => self.lookup(&format!("{}.{}", string(&input[0]), string(&input[1]))),
            "Fn::If" => self.resolve(&input[if self.holds(&string(&input[0])) { 1 } else { 2 }]),
            "Fn::Equals" => json!(self.resolve(&input[0]) == self.resolve(&input[1])),
            "Fn::Not" => json!(!truths()[0]),
            "Fn::And" => json!(!truths().contains(&false)),
            "Fn::Or" => json!(truths().contains(&true)),
            "Fn::Split" => string(&self.resolve(&input[1])).split(&string(&input[0])).collect(),
            "Fn::Sub" => {
                let pattern = string(input.get(0).unwrap_or(input));
                let own = self.resolve(&input[1]);
                let mut parts = pattern.split("${");
                let start = parts.next().unwrap().to_owned();
                json!(
                    parts
                        .map(|part| part.split_once('}').unwrap())
                        .fold(start, |done, (name, rest)| {
                            done + &string(&own.get(name).cloned().unwrap_or_else(|| self.lookup(name))) + rest
                        })
                )
            }
            other => panic!("the rig does not know {other}"),
        }
    }

    /// `name` is a parameter, a resource, or `Resource.Attribute`.
    fn lookup(&self, name: &str) -> Value {
        let (id, attribute) = name.split_once('.').unwrap_or((name, ""));
        if let Some(value) = self.parameters.get(id) {
            return value.clone();
        }
        let resource = &TRANSFORMED["Resources"][id];
        assert!(self.is_made(resource), "{id} is used, and not made");
        json!(match (resource["Type"].as_str().unwrap(), attribute) {
            ("AWS::SQS::Queue", "Arn") => arn("sqs", id),
            ("AWS::SecretsManager::Secret", "") => arn("secretsmanager", &format!("secret:{id}")),
            _ => id.to_owned(),
        })
    }
}

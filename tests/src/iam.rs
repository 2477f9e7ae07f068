//! IAM, which no emulator enforces: what a call to AWS needs, and whether a policy allows it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Call, Template, template::arn};

/// One action on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub action: String,
    pub resource: String,
    /// For an item of the table, its partition key.
    pub partition: Option<String>,
    /// The condition keys of a call that a service makes to KMS for the caller.
    pub context: BTreeMap<String, String>,
}

pub struct Policy(Vec<Value>);

impl Need {
    pub fn new(action: &str, resource: String) -> Self {
        Self {
            action: action.to_owned(),
            resource,
            partition: None,
            context: BTreeMap::new(),
        }
    }

    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.context.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Returns the permission that a request to Coracle's API needs.
    pub fn to_call(method: &str, path: &str) -> Self {
        Self::new(
            "execute-api:Invoke",
            arn("execute-api", &format!("HttpApi/$default/{method}{path}")),
        )
    }

    /// Returns the permissions that a signed call needs.
    pub fn of(call: &Call) -> Vec<Self> {
        let input: Value = serde_json::from_str(call.text()).unwrap_or_default();
        let text = |name: &str| input[name].as_str().unwrap();
        let form = |name: &str| form_field(call.text().as_bytes(), name);
        match (call.header("authorization").split('/').nth(3).unwrap(), call.action()) {
            // IAM has no action for a transaction: each of its items needs its own.
            ("dynamodb", "TransactWriteItems") => {
                let parts = input["TransactItems"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .flat_map(|one| one.as_object().unwrap());
                parts
                    .map(|(kind, part)| Self::of_table(&format!("{kind}Item"), part))
                    .collect()
            }
            ("dynamodb", "BatchGetItem") => {
                let tables = input["RequestItems"].as_object().unwrap().keys();
                tables
                    .map(|table| Self::of_table("BatchGetItem", &json!({"TableName": table})))
                    .collect()
            }
            ("dynamodb", action) => vec![Self::of_table(action, &input)],
            ("sqs", action) => {
                let queue = arn("sqs", text("QueueUrl").rsplit('/').next().unwrap());
                vec![Self::new(&format!("sqs:{}", action.trim_end_matches("Batch")), queue)]
            }
            ("secretsmanager", action) => {
                let id = text("SecretId");
                let secret = as_arn(id, "secretsmanager", &format!("secret:{id}"));
                vec![Self::new(&format!("secretsmanager:{action}"), secret)]
            }
            ("ecr", "GetAuthorizationToken") => vec![Self::new("ecr:GetAuthorizationToken", "*".into())],
            // The ciphertext names its key, in a form that only KMS reads.
            ("kms", "Decrypt") => vec![Self::new("kms:Decrypt", arn("kms", "key/sops"))],
            ("sns", _) => vec![Self::new(&format!("sns:{}", form("Action")), form("TopicArn"))],
            ("events", "PutEvents") => {
                let buses = input["Entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|one| one["EventBusName"].as_str().unwrap());
                let whole = |bus: &str| as_arn(bus, "events", &format!("event-bus/{bus}"));
                buses.map(|bus| Self::new("events:PutEvents", whole(bus))).collect()
            }
            ("sts", _) => vec![Self::new(&format!("sts:{}", form("Action")), form("RoleArn"))],
            ("eks", _) if call.method == "GET" && call.uri.path() == format!("/clusters/{}", call.name()) => {
                vec![Self::new(
                    "eks:DescribeCluster",
                    arn("eks", &format!("cluster/{}", call.name())),
                )]
            }
            (service, action) => panic!("the rig does not know what {service} {action} {} needs", call.uri),
        }
    }

    fn of_table(action: &str, input: &Value) -> Self {
        let index = input["IndexName"]
            .as_str()
            .map(|name| format!("/index/{name}"))
            .unwrap_or_default();
        let table = arn(
            "dynamodb",
            &format!("table/{}{index}", input["TableName"].as_str().unwrap()),
        );
        let partition = input
            .pointer("/Key/pk/S")
            .or(input.pointer("/Item/pk/S"))
            .and_then(Value::as_str);
        Self {
            partition: partition.map(str::to_owned),
            ..Self::new(&format!("dynamodb:{action}"), table)
        }
    }
}

impl Policy {
    /// Returns the policy of a function's role, given the function's logical id.
    pub fn of_function(template: &Template, function: &str) -> Self {
        let role = template.resource(template.resource(function)["Properties"]["Role"].as_str().unwrap());
        let policies = role["Properties"]["Policies"].as_array().unwrap();
        let inline = policies
            .iter()
            .flat_map(|one| one["PolicyDocument"]["Statement"].as_array().unwrap().clone());
        // The rig can read only the template's own managed policies, and not AWS's.
        let attached = role["Properties"].get("ManagedPolicyArns").into_iter().flat_map(words);
        let attached = attached.flat_map(|id| Self::managed(template, id).0);
        Self(inline.chain(attached).collect())
    }

    pub fn managed(template: &Template, id: &str) -> Self {
        Self(
            template.resource(id)["Properties"]["PolicyDocument"]["Statement"]
                .as_array()
                .unwrap()
                .clone(),
        )
    }

    /// Each action that it allows, with each resource that it allows it on.
    pub fn grants(&self) -> Vec<(&str, &str)> {
        let allowing = self.0.iter().filter(|statement| statement["Effect"] == "Allow");
        let pairs = allowing.flat_map(|statement| {
            words(&statement["Action"]).flat_map(|action| words(&statement["Resource"]).map(move |one| (action, one)))
        });
        pairs.collect()
    }

    /// Whether the policy allows a call that a function's own code, or a person, makes.
    pub fn allows(&self, need: &Need) -> bool {
        let applying = self.0.iter().filter(|statement| {
            words(&statement["Action"]).any(|action| fits(action, &need.action))
                && words(&statement["Resource"]).any(|resource| fits(resource, &need.resource))
                && statement["Condition"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(operator, keys)| {
                        keys.as_object()
                            .unwrap()
                            .iter()
                            .all(|(key, values)| match (&**operator, &**key) {
                                ("ForAllValues:StringEquals", "dynamodb:LeadingKeys") => {
                                    words(values).any(|value| need.partition.as_deref() == Some(value))
                                }
                                ("ArnLike", "lambda:SourceFunctionArn") => {
                                    words(values).any(|value| fits(value, &arn("lambda", "function:own")))
                                }
                                ("StringLike", _) if key.starts_with("kms:") => need
                                    .context
                                    .get(key)
                                    .is_some_and(|given| words(values).any(|value| fits(value, given))),
                                other => panic!("the rig does not know the condition {other:?}"),
                            })
                    })
        });
        let effects: Vec<_> = applying.map(|statement| &statement["Effect"]).collect();
        !effects.is_empty() && effects.iter().all(|effect| *effect == "Allow")
    }
}

/// Returns `name` if it is an ARN already, and otherwise the ARN of `resource`.
pub(crate) fn as_arn(name: &str, service: &str, resource: &str) -> String {
    if name.starts_with("arn:") {
        name.to_owned()
    } else {
        arn(service, resource)
    }
}

pub(crate) fn form_field(form: &[u8], name: &str) -> String {
    form_urlencoded::parse(form)
        .find(|one| one.0 == name)
        .unwrap()
        .1
        .into_owned()
}

fn words(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .map(|one| one.as_str().unwrap())
}

/// Whether `text` matches `pattern`, in which `*` matches any text, including slashes.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len())
            .filter_map(|at| text.get(at..))
            .any(|end| fits(rest, end))
    })
}

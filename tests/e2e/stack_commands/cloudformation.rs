//! A fake of CloudFormation with one stack. A test says what its change sets hold, and how its operations end.
//!
//! It enforces the states that admit a change set, the IAM capability, the template's size and its parameters' names.
//! Its pages hold two items, and an operation shows only at the second look at the events.

use axum::{http::StatusCode, response::Response};
use serde_json::Value;

use super::aws::{Form, element, fields, query_error, result};

const PAGE: usize = 2;
const STACK_TYPE: &str = "AWS::CloudFormation::Stack";
const NO_CHANGES: &str = "The submitted information didn't contain changes. Submit different information.";
pub(super) const ROLE: &str = "arn:aws:iam::123456789012:role/coracle-ReconcileRole-A1";
/// The logical id of the stack's own events.
pub(super) const STACK: &str = "coracle";

/// A logical id, a status and a reason.
pub(super) type Event = [&'static str; 3];

#[derive(Default)]
pub(super) struct CloudFormation {
    pub(super) server_url: String,
    pub(super) stack: Option<Stack>,
    /// The logical id, `Action`, `Replacement` and `PolicyAction` of each change of the next change set.
    pub(super) changes: Vec<[&'static str; 4]>,
    /// The `Attribute` and `Name` of each thing that those changes touch.
    pub(super) targets: Vec<[&'static str; 2]>,
    /// The events of the next execution, if it is not simply to succeed.
    pub(super) failure: Vec<Event>,
    /// The events that the running operation has yet to show.
    pub(super) pending: Vec<Event>,
    /// The newest request for a change set.
    pub(super) request: Form,
    has_change_set: bool,
    events: Vec<Event>,
}

#[derive(Default)]
pub(super) struct Stack {
    pub(super) name: String,
    pub(super) status: &'static str,
    pub(super) parameters: Form,
    pub(super) tags: Form,
    /// Each resource's physical id is its logical id in lower case.
    pub(super) template: Value,
}

fn id_of(name: &str) -> String {
    format!("arn:aws:cloudformation:us-east-1:123456789012:stack/{name}/1")
}

fn invalid(message: &str) -> Response {
    query_error(StatusCode::BAD_REQUEST, "ValidationError", message)
}

fn members(list: &str, items: impl IntoIterator<Item = String>) -> String {
    let members: String = items.into_iter().map(|item| element("member", &item)).collect();
    element(list, &members)
}

/// Reads a list of a request as pairs. A member that has no `value` field has `None`.
pub(super) fn pairs(form: &Form, list: &str, key: &str, value: &str) -> Vec<(String, Option<String>)> {
    let field = |index: usize, name: &str| form.get(&format!("{list}.member.{index}.{name}")).cloned();
    (1..=form.len())
        .map_while(|index| Some((field(index, key)?, field(index, value))))
        .collect()
}

impl CloudFormation {
    /// `is_blocked` means that the plugins' bucket is not empty.
    pub(super) fn answer(&mut self, form: &Form, is_blocked: bool) -> Response {
        let action = form["Action"].as_str();
        if action == "CreateChangeSet" {
            return self.create_change_set(form);
        }
        if let Some(given) = form.get("StackName") {
            let is_found = self.stack.as_ref().is_some_and(|stack| {
                *given == id_of(&stack.name) || (*given == stack.name && stack.status != "DELETE_COMPLETE")
            });
            if !is_found {
                return invalid(&format!("Stack with id {given} does not exist"));
            }
        }
        let token = form.get("NextToken").map(|token| token.parse::<usize>().unwrap());
        let inner = match action {
            "DescribeStacks" => self.describe(),
            "DescribeStackEvents" => self.list_events(token),
            "DescribeChangeSet" => self.describe_change_set(token.unwrap_or(0)),
            "ListChangeSets" => {
                let name = self.request.get("ChangeSetName").filter(|_| self.has_change_set);
                members("Summaries", name.map(|name| element("ChangeSetName", name)))
            }
            "GetTemplate" => fields(&[("TemplateBody", &self.stack().template.to_string())]),
            "ListStackResources" => self.resources(),
            "DeleteChangeSet" => {
                self.has_change_set = false;
                String::new()
            }
            "ExecuteChangeSet" if self.has_change_set => {
                self.execute();
                String::new()
            }
            "DeleteStack" => {
                self.delete(is_blocked);
                String::new()
            }
            _ => return invalid(action),
        };
        result(action, &inner)
    }

    pub(super) fn stack(&mut self) -> &mut Stack {
        self.stack.as_mut().unwrap()
    }

    /// Adds an event that has already happened.
    pub(super) fn record(&mut self, event: Event) {
        self.events.push(event);
    }

    fn create_change_set(&mut self, form: &Form) -> Response {
        let (given, body) = (&form["StackName"], &form["TemplateBody"]);
        let stack = self.stack.as_ref().filter(|stack| stack.status != "DELETE_COMPLETE");
        let stack = stack.filter(|stack| *given == stack.name || *given == id_of(&stack.name));
        let is_admitted = matches!(
            (form["ChangeSetType"].as_str(), stack.map(|stack| stack.status)),
            ("CREATE", None | Some("REVIEW_IN_PROGRESS")) | ("UPDATE", Some("CREATE_COMPLETE" | "UPDATE_COMPLETE"))
        );
        if !is_admitted || body.len() > 51_200 || form["Capabilities.member.1"] != "CAPABILITY_IAM" {
            return invalid("the stack's state, the template's size or the capabilities are wrong");
        }
        let template: Value = serde_json::from_str(body).unwrap();
        for (name, value) in pairs(form, "Parameters", "ParameterKey", "ParameterValue") {
            let had_it = stack.is_some_and(|stack| stack.parameters.contains_key(&name));
            if template["Parameters"].get(&name).is_none() || (value.is_none() && !had_it) {
                return invalid(&format!("Invalid input for parameter key {name}"));
            }
        }
        if stack.is_none() {
            self.stack = Some(Stack {
                name: given.clone(),
                status: "REVIEW_IN_PROGRESS",
                ..Stack::default()
            });
            self.events = vec![[STACK, "REVIEW_IN_PROGRESS", "User Initiated"]];
        }
        self.request.clone_from(form);
        self.has_change_set = true;
        let id = format!("arn:aws:cloudformation:::changeSet/{}/1", form["ChangeSetName"]);
        let stack_id = id_of(&self.stack().name);
        result("CreateChangeSet", &fields(&[("Id", &id), ("StackId", &stack_id)]))
    }

    fn describe_change_set(&self, from: usize) -> String {
        if self.changes.is_empty() {
            return fields(&[("Status", "FAILED"), ("StatusReason", NO_CHANGES)]);
        }
        let page = self.changes.iter().skip(from).take(PAGE);
        let changes = page.map(|&[id, action, replacement, policy]| {
            let physical_id = id.to_lowercase();
            let mut own = vec![
                ("LogicalResourceId", id),
                ("PhysicalResourceId", physical_id.as_str()),
                ("Action", action),
                ("Replacement", replacement),
                ("PolicyAction", policy),
            ];
            own.retain(|(_, value)| !value.is_empty());
            let details = self.targets.iter().map(|&[attribute, name]| {
                let mut target = vec![("Attribute", attribute), ("Name", name)];
                target.retain(|(_, value)| !value.is_empty());
                element("Target", &fields(&target))
            });
            element("ResourceChange", &[fields(&own), members("Details", details)].concat())
        });
        let next = (from + PAGE < self.changes.len()).then(|| element("NextToken", &(from + PAGE).to_string()));
        [
            element("Status", "CREATE_COMPLETE"),
            members("Changes", changes),
            next.unwrap_or_default(),
        ]
        .concat()
    }

    fn execute(&mut self) {
        let template: Value = serde_json::from_str(&self.request["TemplateBody"]).unwrap();
        let given = pairs(&self.request, "Parameters", "ParameterKey", "ParameterValue");
        let stack = self.stack.as_mut().unwrap();
        for name in template["Parameters"].as_object().unwrap().keys() {
            stack.parameters.entry(name.clone()).or_default();
        }
        let values = given.into_iter().filter_map(|(name, value)| Some((name, value?)));
        stack.parameters.extend(values);
        let [begun, done] = if stack.status == "REVIEW_IN_PROGRESS" {
            ["CREATE_IN_PROGRESS", "CREATE_COMPLETE"]
        } else {
            ["UPDATE_IN_PROGRESS", "UPDATE_COMPLETE"]
        };
        self.has_change_set = false;
        self.pending = vec![[STACK, begun, "User Initiated"]];
        if self.failure.is_empty() {
            self.pending.extend([["ApiFunction", done, ""], [STACK, done, ""]]);
        }
        self.pending.append(&mut self.failure);
    }

    fn delete(&mut self, is_blocked: bool) {
        if matches!(self.stack().status, "REVIEW_IN_PROGRESS" | "ROLLBACK_COMPLETE") {
            self.stack().status = "DELETE_COMPLETE";
        } else if is_blocked {
            self.pending = vec![
                ["PluginBucket", "DELETE_FAILED", "The bucket is not empty"],
                [STACK, "DELETE_FAILED", ""],
            ];
        } else {
            self.pending = vec![[STACK, "DELETE_IN_PROGRESS", ""], [STACK, "DELETE_COMPLETE", ""]];
        }
    }

    fn describe(&self) -> String {
        let stack = self.stack.as_ref().unwrap();
        let list = |name: &str, key: &str, value: &str, values: &Form| {
            let items = values.iter();
            members(
                name,
                items.map(|(own_key, own_value)| fields(&[(key, own_key.as_str()), (value, own_value.as_str())])),
            )
        };
        let outputs = Form::from([
            ("ServerUrl".to_owned(), self.server_url.clone()),
            ("ReconcileRoleArn".to_owned(), ROLE.to_owned()),
        ]);
        let parts = [
            fields(&[("StackId", &id_of(&stack.name)), ("StackStatus", stack.status)]),
            list("Parameters", "ParameterKey", "ParameterValue", &stack.parameters),
            list("Tags", "Key", "Value", &stack.tags),
            list("Outputs", "OutputKey", "OutputValue", &outputs),
        ];
        members("Stacks", [parts.concat()])
    }

    fn resources(&self) -> String {
        let ids = self.stack.as_ref().unwrap().template["Resources"].as_object().unwrap();
        let summaries = ids.keys().map(|id| {
            fields(&[
                ("LogicalResourceId", id.as_str()),
                ("PhysicalResourceId", &id.to_lowercase()),
                ("ResourceStatus", "CREATE_COMPLETE"),
            ])
        });
        members("StackResourceSummaries", summaries)
    }

    /// Newest first. A token is the number of events that are still to be listed.
    fn list_events(&mut self, token: Option<usize>) -> String {
        let end = token.unwrap_or(self.events.len());
        let start = end.saturating_sub(PAGE);
        let page = (start..end).rev().map(|index| {
            let [id, status, reason] = self.events[index];
            fields(&[
                ("EventId", &index.to_string()),
                ("LogicalResourceId", id),
                ("ResourceType", if id == STACK { STACK_TYPE } else { "AWS::IAM::Role" }),
                ("ResourceStatus", status),
                ("ResourceStatusReason", reason),
            ])
        });
        let next = (start > 0).then(|| element("NextToken", &start.to_string()));
        let answer = members("StackEvents", page) + &next.unwrap_or_default();
        if let Some(&[_, status, _]) = self.pending.last() {
            self.stack().status = status;
            self.events.append(&mut self.pending);
        }
        answer
    }
}

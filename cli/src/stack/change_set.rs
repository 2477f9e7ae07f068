//! Creates, executes and discards a change set.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use aws_sdk_cloudformation::{
    operation::describe_change_set::DescribeChangeSetOutput,
    types::{Capability, ChangeSetType, Parameter, ResourceChange, Tag},
};
use coracle_core::stack::{
    CallError,
    changes::{Change, Effect, means_no_changes},
    data,
    state::CHANGE_SET_PREFIX,
};
use coracle_host::random_hex;

use super::{
    account::{Account, failed, text},
    deployment::Deployment,
    poll::Poll,
    stacks,
};

const CREATION_LIMIT: Duration = Duration::from_mins(10);

pub(super) struct ChangeSet<'a> {
    account: &'a Account,
    id: String,
    pub(super) stack_id: String,
}

impl<'a> ChangeSet<'a> {
    /// For a name that no stack has, CloudFormation also makes an empty stack.
    pub(super) async fn create(deployment: &Deployment<'a>, stack: &str) -> Result<Self, CallError> {
        let Deployment {
            artifacts,
            parameters,
            tags,
            ..
        } = deployment;
        let account = deployment.account;
        let values = parameters.request().map(|(name, value)| {
            let parameter = Parameter::builder().parameter_key(name);
            match value {
                Some(value) => parameter.parameter_value(value).build(),
                None => parameter.use_previous_value(true).build(),
            }
        });
        let merged = tags.merged.iter();
        let merged = merged.map(|(key, value)| Tag::builder().key(key).value(value).build());
        // An empty list removes every tag.
        let has_tags = !tags.merged.is_empty() || tags.is_changed();
        let kind = if parameters.is_upgrade() {
            ChangeSetType::Update
        } else {
            ChangeSetType::Create
        };
        let name = format!("{CHANGE_SET_PREFIX}{}", random_hex(8));
        let request = account
            .cloudformation
            .create_change_set()
            .stack_name(stack)
            .change_set_name(&name)
            .client_token(&name)
            .change_set_type(kind)
            .description(format!("Coracle {}", artifacts.manifest.version))
            .template_body(&artifacts.template_body)
            .capabilities(Capability::CapabilityIam)
            .set_parameters(Some(values.collect()))
            .set_tags(has_tags.then(|| merged.collect()));
        let answer = request.send().await.map_err(failed("cloudformation:CreateChangeSet"))?;
        Ok(Self {
            account,
            id: text(answer.id()),
            stack_id: text(answer.stack_id()),
        })
    }

    async fn page(&self, token: Option<String>) -> Result<DescribeChangeSetOutput, CallError> {
        let request = self.account.cloudformation.describe_change_set();
        let answer = request.change_set_name(&self.id).set_next_token(token).send().await;
        answer.map_err(failed("cloudformation:DescribeChangeSet"))
    }

    /// Waits for the changes. `None` means that the stack would stay as it is. A change to its outputs is not listed.
    pub(super) async fn changes(&self) -> Result<Option<Vec<Change>>> {
        let mut poll = Poll::within(CREATION_LIMIT);
        let mut page = loop {
            let page = self.page(None).await?;
            let reason = text(page.status_reason());
            match text(page.status()).as_str() {
                "CREATE_COMPLETE" => break page,
                "CREATE_PENDING" | "CREATE_IN_PROGRESS" => {}
                _ if means_no_changes(&reason) => return Ok(None),
                _ => bail!(
                    "CloudFormation refused the change set: {reason}{}",
                    self.findings().await
                ),
            }
            ensure!(
                poll.again().await,
                "CloudFormation did not finish the change set in time"
            );
        };
        let mut changes = Vec::new();
        loop {
            let listed = page.changes().iter().filter_map(|one| one.resource_change.as_ref());
            changes.extend(listed.map(read_change).map(data::corrected));
            let Some(token) = page.next_token.take() else {
                return Ok(Some(changes));
            };
            page = self.page(Some(token)).await?;
        }
    }

    /// Returns a line for each finding of CloudFormation's validation. A refusal only points to these, and they go with
    /// the change set. They add to an error, so a failure to read them is not another one.
    async fn findings(&self) -> String {
        let request = self.account.cloudformation.describe_events();
        let Ok(answer) = request.change_set_name(&self.id).send().await else {
            return String::new();
        };
        let lines = answer.operation_events().iter().filter_map(|event| {
            let reason = event.validation_status_reason()?;
            Some(format!("\n  {}: {reason}", text(event.logical_resource_id())))
        });
        lines.collect()
    }

    pub(super) async fn execute(&self) -> Result<(), CallError> {
        let request = self.account.cloudformation.execute_change_set();
        let request = request.change_set_name(&self.id).client_request_token(random_hex(16));
        request
            .send()
            .await
            .map_err(failed("cloudformation:ExecuteChangeSet"))?;
        Ok(())
    }

    /// Deletes the change set, and the empty stack that was made for it unless another run is using that.
    pub(super) async fn discard(&self, made_stack: bool) -> Result<()> {
        let request = self.account.cloudformation.delete_change_set();
        let answer = request.change_set_name(&self.id).send().await;
        answer.map_err(failed("cloudformation:DeleteChangeSet"))?;
        if !made_stack {
            return Ok(());
        }
        let stack = stacks::describe(self.account, &self.stack_id).await?;
        let is_own = |name: &String| self.id.contains(name.as_str());
        if stack.is_some_and(|stack| stack.is_in_review() && stack.change_sets.iter().all(is_own)) {
            stacks::delete_empty(self.account, &self.stack_id).await?;
        }
        Ok(())
    }
}

fn read_change(change: &ResourceChange) -> Change {
    let targets = change.details().iter().map(|detail| match detail.target() {
        Some(target) if text(target.attribute()) == "Properties" => text(target.name()),
        Some(target) => text(target.attribute()),
        None => String::new(),
    });
    Change {
        logical_id: text(change.logical_resource_id()),
        physical_id: text(change.physical_resource_id()),
        resource_type: text(change.resource_type()),
        effect: Effect::of(
            &text(change.action()),
            &text(change.replacement()),
            &text(change.policy_action()),
        ),
        targets: targets.collect(),
    }
}

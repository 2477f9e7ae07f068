//! Reads and deletes a stack.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_cloudformation::types::TemplateStage;
use coracle_core::stack::{CallError, removal::Resource, state::Stack};
use coracle_host::random_hex;
use serde_json::Value;

use super::{
    account::{Account, failed, text},
    poll::Poll,
};

const EMPTY_DELETION_LIMIT: Duration = Duration::from_mins(5);

/// `stack` is a name or an id. A deleted stack counts as none.
pub(super) async fn describe(account: &Account, stack: &str) -> Result<Option<Stack>, CallError> {
    let answer = account.cloudformation.describe_stacks().stack_name(stack).send().await;
    let answer = match answer.map_err(failed("cloudformation:DescribeStacks")) {
        // CloudFormation has no code of its own for this.
        Err(error) if error.code == "ValidationError" && error.message.contains("does not exist") => return Ok(None),
        answer => answer?,
    };
    let Some(found) = answer.stacks().first() else {
        return Ok(None);
    };
    let parameters = found.parameters().iter();
    let outputs = found.outputs().iter();
    let tags = found.tags().iter();
    let mut stack = Stack {
        id: text(found.stack_id()),
        status: text(found.stack_status()),
        parameters: parameters
            .map(|one| (text(one.parameter_key()), text(one.parameter_value())))
            .collect(),
        outputs: outputs
            .map(|one| (text(one.output_key()), text(one.output_value())))
            .collect(),
        tags: tags.map(|one| (text(one.key()), text(one.value()))).collect(),
        has_termination_protection: found.enable_termination_protection() == Some(true),
        change_sets: Vec::new(),
    };
    if stack.is_in_review() {
        let request = account.cloudformation.list_change_sets().stack_name(&stack.id);
        let summaries = request.into_paginator().items().send().try_collect().await;
        let summaries = summaries.map_err(failed("cloudformation:ListChangeSets"))?;
        stack.change_sets = summaries.iter().map(|one| text(one.change_set_name())).collect();
    }
    Ok((stack.status != "DELETE_COMPLETE").then_some(stack))
}

pub(super) async fn resources(account: &Account, id: &str) -> Result<Vec<Resource>, CallError> {
    let request = account.cloudformation.list_stack_resources().stack_name(id);
    let summaries = request.into_paginator().items().send().try_collect().await;
    let summaries = summaries.map_err(failed("cloudformation:ListStackResources"))?;
    let resources = summaries.iter().map(|one| Resource {
        logical_id: text(one.logical_resource_id()),
        physical_id: text(one.physical_resource_id()),
        resource_type: text(one.resource_type()),
        status: text(one.resource_status()),
    });
    Ok(resources.collect())
}

/// Returns the deployed template after its transform, which leaves JSON whatever was sent.
pub(super) async fn template(account: &Account, id: &str) -> Result<Value> {
    let request = account.cloudformation.get_template().stack_name(id);
    let answer = request.template_stage(TemplateStage::Processed).send().await;
    let answer = answer.map_err(failed("cloudformation:GetTemplate"))?;
    serde_json::from_str(answer.template_body().unwrap_or_default()).context("could not read the stack's template")
}

/// Starts the deletion.
pub(super) async fn delete(account: &Account, id: &str) -> Result<(), CallError> {
    let request = account.cloudformation.delete_stack().stack_name(id);
    let answer = request.client_request_token(random_hex(16)).send().await;
    answer.map_err(failed("cloudformation:DeleteStack"))?;
    Ok(())
}

/// Deletes a stack that has no resources, and waits until its name is free.
pub(super) async fn delete_empty(account: &Account, id: &str) -> Result<()> {
    delete(account, id).await?;
    let mut poll = Poll::within(EMPTY_DELETION_LIMIT);
    while let Some(Stack { status, .. }) = describe(account, id).await? {
        ensure!(
            status != "DELETE_FAILED" && poll.again().await,
            "the stack {id} was not deleted, and is {status}"
        );
    }
    Ok(())
}

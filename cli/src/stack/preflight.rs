//! Gathers what the checks judge, and reports them all at once.

use std::io;

use anyhow::{Result, bail};
use coracle_core::stack::{
    CallError,
    cluster::{self, Admission, Cluster},
    concurrency::{self, Concurrency},
    data::{self, EXISTING_TABLE},
    network::{self, Endpoint, Layout},
    parameters::{ARTIFACT_BUCKET, Parameters},
    preflight::{self, Preflight},
    state::Stack,
};
use coracle_protocol::inspect::{Check, CheckStatus};

use super::{
    account::{Account, failed, text},
    buckets::Bucket,
    ec2, flags, progress, stacks,
};
use crate::{connection::Connection, inspect::doctor::show, output};

pub(super) const CLUSTER_NAME: &str = "ClusterName";

pub(super) fn print_text(text: &str) -> Result<()> {
    output::data(&output::painted(&io::stdout(), text))
}

/// Prints checks as `doctor` does, and returns how many failed.
pub(super) fn print(checks: &[Check]) -> Result<usize> {
    print_text(&show(checks))?;
    Ok(checks.iter().filter(|one| one.status == CheckStatus::Failed).count())
}

/// Prints the checks, and fails if one did.
pub(super) fn report(checks: &[Check]) -> Result<()> {
    if print(checks)? > 0 {
        bail!("nothing was changed, because a check failed");
    }
    Ok(())
}

/// The stack that a command found.
pub(super) struct Found {
    pub(super) account: Account,
    pub(super) stack: Option<Stack>,
    /// Whether the command first had to wait for another operation.
    pub(super) has_waited: bool,
}

/// Signs in, and reads the stack once it is at rest. A failure is reported together with the `offline` checks.
pub(super) async fn find(connection: &Connection, offline: &[Check]) -> Result<Found> {
    let mut checks = match Box::pin(Account::sign_in(flags::stack_of(connection)?)).await {
        Ok(account) => match stacks::describe(&account, &account.target.stack).await {
            Ok(Some(stack)) if stack.is_busy() && stack.is_coracle() => {
                let stack = Box::pin(progress::await_rest(&account, &stack)).await?;
                return Ok(Found {
                    account,
                    stack,
                    has_waited: true,
                });
            }
            Ok(stack) => {
                return Ok(Found {
                    account,
                    stack,
                    has_waited: false,
                });
            }
            Err(error) => {
                let remedy = "check `--stack`, and that you have the permissions that the guide to installing lists";
                [account.checks(), vec![Preflight::Stack.failed(error, remedy)]].concat()
            }
        },
        Err(checks) => checks,
    };
    checks.extend_from_slice(offline);
    print(&checks)?;
    bail!("nothing was changed, because a check failed; the checks of the cluster and the account could not run")
}

/// Checks what the stack needs of the account. `stack` is the one that is being upgraded.
pub(super) async fn surroundings(account: &Account, stack: Option<&Stack>, parameters: &Parameters) -> Vec<Check> {
    let mut checks = Vec::new();
    let table = parameters.value(EXISTING_TABLE);
    if !table.is_empty() && parameters.is_changed(EXISTING_TABLE) {
        checks.push(data::check_table(table, &table_status(account, table).await));
    }
    let bucket = parameters.value(ARTIFACT_BUCKET);
    let answer = Bucket::new(account, bucket).head().await;
    checks.push(preflight::bucket(bucket, answer.err().as_ref()));

    let cluster = match find_cluster(account, parameters.value(CLUSTER_NAME)).await {
        Ok(cluster) => {
            checks.push(cluster::usable(&account.target, &cluster));
            checks.push(cluster::authentication_mode(&account.target, &cluster));
            checks.extend(access_entries(account, &cluster, stack, parameters).await);
            Some(cluster)
        }
        Err(check) => {
            checks.push(*check);
            let dependent = [Preflight::AuthenticationMode, Preflight::AccessEntry];
            checks.extend(dependent.map(|one| one.skipped("there is no cluster to check")));
            None
        }
    };
    let layout = match network::filter(cluster.as_ref(), parameters) {
        Some((filter, values)) => ec2::layout(account, filter, &values).await,
        None => Ok(Layout::default()),
    };
    checks.extend(network::check(&account.target, cluster.as_ref(), parameters, &layout));
    checks.push(lambda_concurrency(account, parameters).await);
    checks
}

async fn table_status(account: &Account, name: &str) -> Result<String, CallError> {
    let request = aws_sdk_dynamodb::Client::new(&account.aws).describe_table();
    let answer = request.table_name(name).send().await;
    let answer = answer.map_err(failed("dynamodb:DescribeTable"))?;
    Ok(text(answer.table().and_then(|table| table.table_status.as_ref())))
}

/// An error is the check of a cluster that cannot be read.
async fn find_cluster(account: &Account, name: &str) -> Result<Cluster, Box<Check>> {
    if name.is_empty() {
        return Err(Box::new(Preflight::Cluster.skipped(
            "the stack has no default cluster, so add each cluster with `coracle cluster add`",
        )));
    }
    let eks = aws_sdk_eks::Client::new(&account.aws);
    let answer = eks.describe_cluster().name(name).send().await;
    let found = match answer.map_err(failed("eks:DescribeCluster")) {
        Ok(answer) => answer.cluster,
        Err(error) if error.code == "ResourceNotFoundException" => None,
        Err(error) => return Err(Box::new(Preflight::Cluster.unread(&error))),
    };
    let Some(found) = found else {
        // The names only add to the hint.
        let others = eks.list_clusters().send().await.ok().and_then(|page| page.clusters);
        return Err(Box::new(cluster::missing(
            &account.target,
            name,
            &others.unwrap_or_default(),
        )));
    };
    let mode = found
        .access_config()
        .and_then(|access| access.authentication_mode.as_ref());
    let endpoint = found.resources_vpc_config().map(|vpc| Endpoint {
        is_public: vpc.endpoint_public_access(),
        is_private: vpc.endpoint_private_access(),
        public_cidrs: vpc.public_access_cidrs().to_vec(),
        vpc: text(vpc.vpc_id()),
        security_group: text(vpc.cluster_security_group_id()),
    });
    Ok(Cluster {
        name: name.to_owned(),
        status: text(found.status()),
        version: text(found.version()),
        is_external: found.connector_config().is_some(),
        authentication_mode: mode.map(|mode| mode.as_str().to_owned()),
        endpoint: endpoint.unwrap_or_default(),
    })
}

async fn access_entries(
    account: &Account,
    cluster: &Cluster,
    stack: Option<&Stack>,
    parameters: &Parameters,
) -> Vec<Check> {
    if !cluster.has_access_entries() {
        return vec![Preflight::AccessEntry.skipped("the cluster's authentication mode has none")];
    }
    let admission = match stack.map(|stack| stack.output("ReconcileRoleArn")) {
        None => Admission::NewRole,
        Some(role) if parameters.is_changed(CLUSTER_NAME) => Admission::NewEntry(role),
        Some(role) => Admission::Admitted(role),
    };
    let request = aws_sdk_eks::Client::new(&account.aws).list_access_entries();
    let principals = request.cluster_name(&cluster.name).into_paginator().items().send();
    match principals.try_collect().await.map_err(failed("eks:ListAccessEntries")) {
        Ok(principals) => cluster::access_entries(&account.target, &cluster.name, admission, &principals),
        Err(error) => vec![Preflight::AccessEntry.unread(&error)],
    }
}

async fn lambda_concurrency(account: &Account, parameters: &Parameters) -> Check {
    let request = aws_sdk_lambda::Client::new(&account.aws).get_account_settings();
    let limit = match request.send().await.map_err(failed("lambda:GetAccountSettings")) {
        Ok(answer) => answer.account_limit,
        Err(error) => return Preflight::Concurrency.unread(&error),
    };
    let Some(limit) = limit else {
        return Preflight::Concurrency.skipped("not checked, because Lambda did not report its quota");
    };
    let quota = limit.concurrent_executions();
    let found = Concurrency {
        quota: quota.into(),
        unreserved: limit.unreserved_concurrent_executions().unwrap_or(quota).into(),
    };
    concurrency::check(&account.target, found, parameters)
}

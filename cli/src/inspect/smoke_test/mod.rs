//! `coracle doctor --smoke-test`: deploys a scratch app through the API, as any other app is deployed, and removes it.

mod limit;
mod remote_app;
mod report;
mod steps;

use std::{process::ExitCode, time::Duration};

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use coracle_core::{
    inspect::smoke_test::ScratchApp,
    spec::{project::DEFAULT_PROJECT, smoke_test::NAME_PREFIX},
};
use coracle_protocol::{AppName, ClusterStatus, DEFAULT_CLUSTER_SERVER};
use reqwest::Method;

use self::{
    limit::{Limit, Phase},
    remote_app::RemoteApp,
    report::{Failure, Report, Step},
    steps::Steps,
};
use crate::{client::Client, connection::Connection, hints::names_something_missing, output::Output};

const SUFFIX_BYTES: usize = 8;
const CHOOSE_CLUSTER: &str = "choose a cluster with `--cluster NAME`; `coracle cluster list` shows the names";

#[derive(Args, Default)]
pub(super) struct SmokeTest {
    /// Instead of the checks, deploy a tiny app to a new namespace, test self-heal and pruning, and remove it all
    #[arg(id = "smoke_test", long = "smoke-test")]
    pub(super) is_requested: bool,
    /// The name or URL of the smoke test's cluster [default: the default cluster]
    #[arg(long, value_name = "NAME", requires = "smoke_test", value_parser = NonEmptyStringValueParser::new())]
    cluster: Option<String>,
    /// The project of the smoke test's app [default: `default`]
    #[arg(long, value_name = "NAME", requires = "smoke_test")]
    project: Option<String>,
}

impl SmokeTest {
    /// `timeout` limits each step.
    pub(super) async fn run(&self, connection: &Connection, timeout: Duration, output: Output) -> Result<ExitCode> {
        let name: AppName = format!("{NAME_PREFIX}{}", coracle_host::random_hex(SUFFIX_BYTES)).parse()?;
        let mut limit = Limit::new(timeout)?;
        let mut report = Report::new(name.clone());

        let mut target = None;
        let connect = async {
            let ended = limit.bound(Phase::Test, Box::pin(self.connect(connection))).await;
            let (client, cluster) = ended.map_err(|stop| stop.into_failure("the API has not answered"))??;
            let message = format!("the API answers, and knows the cluster `{}`", cluster.name);
            target = Some((client, cluster.server));
            Ok::<_, Failure>(message)
        };
        report.run(Step::Connect, Box::pin(connect)).await;

        if let Some((client, server)) = target {
            let project = self.project.as_deref().unwrap_or(DEFAULT_PROJECT).to_owned();
            let app = RemoteApp::new(&client, ScratchApp { name, project, server });
            Box::pin(Steps::new(app, limit).run(&mut report)).await;
        }
        report.skip_remaining_steps();
        output.print(&report, Report::show)?;
        Ok(ExitCode::from(u8::from(!report.has_passed())))
    }

    async fn connect(&self, connection: &Connection) -> Result<(Client, ClusterStatus), Failure> {
        let client = connection.open().await?;
        let id = self.cluster.as_deref().unwrap_or(DEFAULT_CLUSTER_SERVER);
        let request = || client.request(Method::GET, "/clusters").query(&[("id", id)]);
        let found: Vec<ClusterStatus> = match client.read(request).await {
            Err(error) if names_something_missing(&error) => Vec::new(),
            found => found?,
        };
        let Some(cluster) = found.into_iter().next() else {
            let cause = match &self.cluster {
                Some(name) => format!("there is no cluster `{name}`"),
                None => "this Coracle has no default cluster".to_owned(),
            };
            return Err(Failure::new(cause).remedy(CHOOSE_CLUSTER));
        };
        if !cluster.namespaces.is_empty() {
            let cause = format!(
                "the cluster `{}` is limited to some namespaces, and the smoke test needs a new one",
                cluster.name
            );
            return Err(Failure::new(cause).remedy(CHOOSE_CLUSTER));
        }
        Ok((client, cluster))
    }
}

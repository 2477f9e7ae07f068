//! `coracle serve`: the four functions' handlers in one process, on an embedded table and an in-process queue.

mod data_dir;
mod plugins;
mod workers;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use clap::Args;
use coracle_api::{Api, Guard};
use coracle_cluster::{DefaultCluster, KubeClusters, check_kubeconfig};
use coracle_engine::Engine;
use coracle_host::{AwsVault, RandomIds, RotatingSecret, SealingSecret, SecretSource, SystemClock, optional};
use coracle_protocol::Secret;
use coracle_queue::LocalQueue;
use coracle_reconcile::{Reconciler, SealingKey};
use coracle_report::{RemoteChannels, RemoteProviders};
use coracle_source::RemoteSources;
use coracle_store::Embedded;
use coracle_webhook::Webhook;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::{data_dir::DataDir, plugins::plugin_runner};
use crate::output::note;

pub(crate) const WEBHOOK_SECRET_FILE: &str = "webhook-secret";
pub(crate) const WEBHOOK_SECRET_VARIABLE: &str = "CORACLE_WEBHOOK_SECRET";

#[derive(Args)]
pub(crate) struct Serve {
    /// The address to listen on for the API and webhooks
    #[arg(long, default_value = "127.0.0.1:7480", value_name = "ADDR")]
    listen: SocketAddr,
    /// The directory for the database, the generated secrets and the Git cache
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The default cluster's kubeconfig. `KUBECONFIG` is not used
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// A host name to allow for the dashboard; may be repeated. IP addresses and `localhost` are always allowed
    #[arg(long = "dashboard-host", value_name = "NAME")]
    dashboard_hosts: Vec<String>,
}

impl Serve {
    pub(crate) async fn run(self) -> Result<()> {
        let settings = coracle_host::settings()?;
        let aliases = optional("CORACLE_HOST_ALIASES").unwrap_or_default().parse()?;
        check_kubeconfig(&self.kubeconfig, self.context.as_deref()).await?;
        let data = DataDir::open(&self.data_dir)?;
        let token = data.secret("token", Some("CORACLE_TOKEN"))?;
        let current = data.secret(WEBHOOK_SECRET_FILE, Some(WEBHOOK_SECRET_VARIABLE))?;
        let previous = optional("CORACLE_PREVIOUS_WEBHOOK_SECRET").map(|value| Secret::new(value.trim()));
        let webhook_secret = SecretSource::fixed(current.clone());
        let secret = RotatingSecret::fixed([current].into_iter().chain(previous));
        let sealing_key = SealingKey::new(SealingSecret::fixed(
            data.secret("sealing-key", None)?,
            data.kept("sealing-key.previous")?,
        ));
        let plugins = plugin_runner(&self.data_dir, &self.kubeconfig);
        let listener = TcpListener::bind(self.listen)
            .await
            .with_context(|| format!("could not listen on {}", self.listen))?;

        let clock = Arc::new(SystemClock);
        let ids = Arc::new(RandomIds);
        let queue = Arc::new(LocalQueue::new());
        let table = Embedded::open(&data.path("table.sqlite"))?;
        let store = table.store(clock.clone(), ids.clone());
        // Looking for a region would otherwise query the EC2 metadata service, which a laptop does not have.
        let wants_aws = ["AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"]
            .iter()
            .any(|name| optional(name).is_some());
        let aws = if wants_aws {
            Some(coracle_host::aws_config().await)
        } else {
            None
        };
        let default_cluster = DefaultCluster::Kubeconfig {
            paths: vec![self.kubeconfig],
            context: self.context,
        };
        let engine = Engine {
            store: store.clone(),
            sources: Arc::new(RemoteSources::new(data.path("cache"), plugins, clock.clone())),
            clusters: Arc::new(KubeClusters::new(default_cluster, aws.clone(), clock.clone())),
            vault: Arc::new(AwsVault::new(aws.clone())),
            scripts: Arc::new(coracle_script::Sandbox::new()),
            providers: Arc::new(RemoteProviders::new(clock.clone())),
            channels: Arc::new(RemoteChannels::new(aws, clock.clone())),
            queue: queue.clone(),
            clock: clock.clone(),
            ids: ids.clone(),
            settings: settings.clone(),
            worker_id: coracle_host::random_hex(16),
            fleet_scans: Arc::default(),
        };
        let webhook = Webhook {
            secret,
            queue: queue.clone(),
            clock: clock.clone(),
            aliases,
        };
        let api = Api {
            store,
            queue: queue.clone(),
            clock,
            ids,
            settings,
        };
        let dashboard = crate::ui::beside_api(listener.local_addr()?, token.clone(), self.dashboard_hosts)?;
        let routes = coracle_api::router(api, Guard::Token(token)).merge(coracle_webhook::router(webhook));
        let routes = routes.merge(dashboard);

        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        note(format!("listening on http://{}", listener.local_addr()?));
        // No graceful shutdown is needed: any step may crash at any point, and its lease then expires.
        tokio::select! {
            served = axum::serve(listener, routes) => served.context("the server stopped"),
            () = workers::run(Reconciler { engine, sealing_key, webhook_secret }, queue, table) => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    }
}

//! The `reconcile` function on Lambda.

// The future of a step is nested more deeply than the compiler allows by default.
#![recursion_limit = "256"]

use std::{convert::Infallible, sync::Arc};

use aws_config::SdkConfig;
use aws_lambda_events::sqs::SqsEvent;
use coracle_cluster::{DefaultCluster, KubeClusters};
use coracle_engine::Engine;
use coracle_host::{AwsVault, LogFormat, RandomIds, SealingSecret, SecretSource, SystemClock, optional, required};
use coracle_protocol::Timestamp;
use coracle_queue::SqsQueue;
use coracle_reconcile::{Reconciler, SealingKey};
use coracle_report::{RemoteChannels, RemoteProviders};
use coracle_source::{PluginFunction, PluginRunner, RemoteSources};
use coracle_store::Store;
use lambda_runtime::{LambdaEvent, service_fn};

fn main() -> Result<(), lambda_runtime::Error> {
    coracle_script::run_if_child();
    coracle_source::run_if_child();
    serve()
}

#[tokio::main]
async fn serve() -> Result<(), lambda_runtime::Error> {
    coracle_host::init(LogFormat::Json);
    let aws = coracle_host::aws_config().await;
    let clock = Arc::new(SystemClock);
    let ids = Arc::new(RandomIds);
    let default_cluster = coracle_host::default_cluster_name().map_or(DefaultCluster::Absent, DefaultCluster::Eks);
    let sealing_id = required("CORACLE_SEALING_SECRET_ID")?;
    let webhook_id = required("CORACLE_WEBHOOK_SECRET_ID")?;
    let vault = AwsVault::new(Some(aws.clone())).withholding(vec![sealing_id.clone(), webhook_id.clone()]);
    let engine = Engine {
        store: Store::new(
            aws_sdk_dynamodb::Client::new(&aws),
            required("CORACLE_TABLE")?,
            clock.clone(),
            ids.clone(),
        ),
        sources: Arc::new(RemoteSources::new(
            std::env::temp_dir().join("coracle"),
            plugins(&aws)?,
            clock.clone(),
        )),
        clusters: Arc::new(KubeClusters::new(default_cluster, Some(aws.clone()), clock.clone())),
        vault: Arc::new(vault),
        scripts: Arc::new(coracle_script::Sandbox::new()),
        providers: Arc::new(RemoteProviders::new(clock.clone())),
        channels: Arc::new(RemoteChannels::new(Some(aws.clone()), clock.clone())),
        queue: Arc::new(SqsQueue::new(
            &aws,
            required("CORACLE_URGENT_QUEUE")?,
            required("CORACLE_SCHEDULED_QUEUE")?,
        )),
        clock,
        worker_id: coracle_host::random_hex(16),
        ids,
        settings: coracle_host::stack_settings()?,
        fleet_scans: Arc::default(),
    };
    let sealing_key = SealingKey::new(SealingSecret::secrets_manager(&aws, sealing_id));
    let webhook_secret = SecretSource::secrets_manager(&aws, webhook_id);
    let reconciler = &Reconciler {
        engine,
        sealing_key,
        webhook_secret,
    };
    lambda_runtime::run(service_fn(|event: LambdaEvent<SqsEvent>| async move {
        let deadline = Timestamp::from_millis(i64::try_from(event.context.deadline).unwrap_or(i64::MAX));
        Ok::<_, Infallible>(reconciler.handle(event.payload, deadline).await)
    }))
    .await
}

/// Plugins run in a separate function, because this function's role can read every credential.
fn plugins(aws: &SdkConfig) -> Result<PluginRunner, lambda_runtime::Error> {
    let Some(invoke_url) = optional("CORACLE_PLUGIN_INVOKE_URL") else {
        return Ok(PluginRunner::Disabled);
    };
    Ok(PluginRunner::Function(Box::new(PluginFunction {
        invoke_url: invoke_url.parse()?,
        bucket_url: required("CORACLE_PLUGIN_BUCKET_URL")?.parse()?,
        region: aws.region().ok_or("no AWS region is set")?.to_string(),
        credentials: aws.credentials_provider().ok_or("no AWS credentials are set")?,
        clock: Arc::new(SystemClock),
        ids: Arc::new(RandomIds),
    })))
}

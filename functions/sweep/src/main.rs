//! The `sweep` function on Lambda.

use std::sync::Arc;

use coracle_host::{LogFormat, RandomIds, SystemClock, required};
use coracle_queue::SqsQueue;
use coracle_store::Store;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde::de::IgnoredAny;
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_runtime::Error> {
    coracle_host::init(LogFormat::Json);
    let aws = coracle_host::aws_config().await;
    let client = aws_sdk_dynamodb::Client::new(&aws);
    let store = Store::new(
        client,
        required("CORACLE_TABLE")?,
        Arc::new(SystemClock),
        Arc::new(RandomIds),
    );
    let queue = SqsQueue::new(
        &aws,
        required("CORACLE_URGENT_QUEUE")?,
        required("CORACLE_SCHEDULED_QUEUE")?,
    );
    lambda_runtime::run(service_fn(|_: LambdaEvent<IgnoredAny>| async {
        match coracle_sweep::sweep(&store, &queue).await {
            Ok(woken) => {
                tracing::info!(count = woken, "queued the work that is due");
                Ok(json!({"woken": woken}))
            }
            Err(fault) => Err(Diagnostic {
                error_type: "SweepFailed".into(),
                error_message: fault.message,
            }),
        }
    }))
    .await
}

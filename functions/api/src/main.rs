//! The `api` function on Lambda.

use std::sync::Arc;

use coracle_api::{Api, Guard, router};
use coracle_host::{LogFormat, RandomIds, SystemClock, required};
use coracle_queue::SqsQueue;
use coracle_store::Store;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), lambda_http::Error> {
    coracle_host::init(LogFormat::Json);
    let aws = coracle_host::aws_config().await;
    let clock = Arc::new(SystemClock);
    let ids = Arc::new(RandomIds);
    let api = Api {
        store: Store::new(
            aws_sdk_dynamodb::Client::new(&aws),
            required("CORACLE_TABLE")?,
            clock.clone(),
            ids.clone(),
        ),
        queue: Arc::new(
            SqsQueue::new(
                &aws,
                required("CORACLE_URGENT_QUEUE")?,
                required("CORACLE_SCHEDULED_QUEUE")?,
            )
            .with_dead_letters(required("CORACLE_DEAD_LETTER_QUEUE")?),
        ),
        clock,
        ids,
        settings: coracle_host::stack_settings()?,
    };
    lambda_http::run(router(api, Guard::Iam)).await
}

//! Two standard SQS queues. A body is the JSON of one [`Message`].

use std::time::Duration;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{BatchResultErrorEntry, QueueAttributeName, SendMessageBatchRequestEntry as Entry},
};
use coracle_protocol::{Backoff, Fault, Message, Priority, error_chain};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};

use crate::{MAX_DELAY, Queue};

const BATCH: usize = 10;
const BATCHES_AT_ONCE: usize = 8;
/// The pauses before the failed part of a batch is sent again.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), 4, Duration::from_secs(1));
const RETRIES: u32 = 2;

/// When a send fails, some of its messages may have been sent.
#[derive(Clone, Debug)]
pub struct SqsQueue {
    client: Client,
    urgent_url: String,
    scheduled_url: String,
    dead_letter_url: Option<String>,
}

impl SqsQueue {
    /// Each call uses the time limit in `config`.
    pub fn new(config: &SdkConfig, urgent_url: String, scheduled_url: String) -> Self {
        Self {
            client: Client::new(config),
            urgent_url,
            scheduled_url,
            dead_letter_url: None,
        }
    }

    pub fn with_dead_letters(self, url: String) -> Self {
        Self {
            dead_letter_url: Some(url),
            ..self
        }
    }

    /// Retries the failed entries of a batch. The SDK does not, because SQS returns 200 even if it accepted only some.
    async fn send_batch(&self, url: &str, messages: &[Message], delay: Duration) -> Result<(), Fault> {
        let mut unsent = entries(messages, delay)?;
        let mut pauses = (0..RETRIES).map(|retries| RETRY_BACKOFF.jittered(retries, messages));
        loop {
            let request = self
                .client
                .send_message_batch()
                .queue_url(url)
                .set_entries(Some(unsent.clone()));
            let answer = request.send().await.map_err(|error| fault(&error))?;
            unsent.retain(|entry| answer.successful().iter().all(|sent| sent.id() != entry.id()));
            if unsent.is_empty() {
                return Ok(());
            }
            let fault = partial_failure(unsent.len(), answer.failed());
            match pauses.next() {
                Some(pause) if fault.transient => tokio::time::sleep(pause).await,
                _ => return Err(fault),
            }
        }
    }
}

#[async_trait]
impl Queue for SqsQueue {
    async fn dead_letters(&self) -> Result<Option<u64>, Fault> {
        let Some(url) = &self.dead_letter_url else {
            return Ok(None);
        };
        let name = QueueAttributeName::ApproximateNumberOfMessages;
        let answer = self
            .client
            .get_queue_attributes()
            .queue_url(url)
            .attribute_names(name.clone())
            .send()
            .await;
        let answer = answer.map_err(|error| fault(&error).context(format!("could not read the queue {url}")))?;
        let count = answer.attributes().and_then(|all| all.get(&name)?.parse().ok());
        count
            .map(Some)
            .ok_or_else(|| Fault::transient(format!("the queue {url} gave no count")))
    }

    async fn send(&self, priority: Priority, messages: &[Message], delay: Duration) -> Result<(), Fault> {
        let url = match priority {
            Priority::Urgent => &self.urgent_url,
            Priority::Scheduled => &self.scheduled_url,
        };
        stream::iter(messages.chunks(BATCH))
            .map(Ok)
            .try_for_each_concurrent(BATCHES_AT_ONCE, |batch| self.send_batch(url, batch, delay))
            .await
            .map_err(|fault| fault.context(format!("could not send to the queue {url}")))
    }
}

fn entries(messages: &[Message], delay: Duration) -> Result<Vec<Entry>, Fault> {
    let seconds = i32::try_from(delay.min(MAX_DELAY).as_nanos().div_ceil(1_000_000_000)).map_err(Fault::permanent)?;
    let entry = |(index, message): (usize, &Message)| {
        let body = serde_json::to_string(message).map_err(Fault::permanent)?;
        Entry::builder()
            .id(index.to_string())
            .message_body(body)
            .delay_seconds(seconds)
            .build()
            .map_err(Fault::permanent)
    };
    messages.iter().enumerate().map(entry).collect()
}

fn partial_failure(unsent: usize, failures: &[BatchResultErrorEntry]) -> Fault {
    let cause = failures
        .first()
        .map_or("no reason was given", BatchResultErrorEntry::code);
    let message = format!("SQS did not take {unsent} of a batch's messages: {cause}");
    let is_permanent = !failures.is_empty()
        && failures
            .iter()
            .all(|entry| entry.sender_fault() && !throttled(entry.code()));
    Fault::transient_if(!is_permanent, message)
}

fn fault<E: ProvideErrorMetadata + std::error::Error + 'static>(error: &SdkError<E>) -> Fault {
    let Some(code) = error.code() else {
        return Fault::transient(error_chain(error));
    };
    let message = format!("{code}: {}", error.message().unwrap_or("no reason was given"));
    let busy = throttled(code) || error.raw_response().is_some_and(|raw| raw.status().is_server_error());
    Fault::transient_if(busy, message)
}

fn throttled(code: &str) -> bool {
    code.contains("Throttl")
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use aws_config::{BehaviorVersion, Region};
    use aws_sdk_sqs::config::{Credentials, SharedCredentialsProvider};
    use axum::{Json, Router, routing::post};
    use coracle_protocol::Subject;
    use serde_json::{Value, json};

    use super::*;

    /// Sends three messages to an SQS that fails the second of them `failures` times, which no emulator does.
    /// Returns the result and the size of each batch.
    async fn send_three(failures: usize, sender_fault: bool) -> (Result<(), Fault>, Vec<usize>) {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let seen = sizes.clone();
        let answer = move |body: String| async move {
            let request: Value = serde_json::from_str(&body).unwrap();
            let entries = request["Entries"].as_array().unwrap();
            let mut sizes = seen.lock().unwrap();
            sizes.push(entries.len());
            let (failed, sent): (Vec<_>, Vec<_>) = entries
                .iter()
                .map(|entry| json!({"Id": entry["Id"], "Code": "Broken", "SenderFault": sender_fault}))
                .partition(|entry| entry["Id"] == "1" && sizes.len() <= failures);
            Json(json!({"Successful": sent, "Failed": failed}))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("eu-west-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                "id", "key", None, None, "test",
            )))
            .endpoint_url(&url)
            .build();
        let messages = vec![Message::Wake(Subject::SelfCheck); 3];
        let result = SqsQueue::new(&config, url.clone(), url)
            .send(Priority::Urgent, &messages, Duration::ZERO)
            .await;
        (result, sizes.lock().unwrap().clone())
    }

    #[tokio::test]
    async fn only_the_failed_part_of_a_batch_is_sent_again() {
        assert_eq!(send_three(2, false).await, (Ok(()), vec![3, 1, 1]));
    }

    #[tokio::test]
    async fn a_part_that_keeps_failing_is_an_error() {
        for (sender_fault, batches) in [(false, 3), (true, 1)] {
            let (result, sizes) = send_three(usize::MAX, sender_fault).await;
            let fault = result.unwrap_err();
            assert!(
                fault
                    .message
                    .ends_with("SQS did not take 1 of a batch's messages: Broken"),
                "{fault}"
            );
            assert_eq!((fault.transient, sizes.len()), (!sender_fault, batches));
        }
    }

    #[test]
    fn a_delay_is_rounded_up_and_capped() {
        for (millis, seconds) in [(0, 0), (1, 1), (2000, 2), (2001, 3), (u64::MAX, 900)] {
            let entries = entries(&[Message::Wake(Subject::SelfCheck)], Duration::from_millis(millis)).unwrap();
            assert_eq!(entries[0].delay_seconds(), Some(seconds));
        }
    }
}

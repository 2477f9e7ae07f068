//! The SQS queue, against moto.

use std::time::Duration;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use coracle_protocol::{Fault, Message, Priority, Subject};
use coracle_queue::{Queue as _, SqsQueue};
use coracle_rig::Moto;
use serde_json::json;
use tokio::runtime::Runtime;

const SELF_CHECK: &[Message] = &[Message::Wake(Subject::SelfCheck)];

fn send(urls: &[String; 2], priority: Priority, messages: &[Message], delay: Duration) -> Result<(), Fault> {
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "id", "key", None, None, "test",
        )))
        .endpoint_url(Moto::shared().url())
        .build();
    let [urgent, scheduled] = urls.clone();
    Runtime::new()
        .unwrap()
        .block_on(SqsQueue::new(&config, urgent, scheduled).send(priority, messages, delay))
}

fn new_queues() -> [String; 2] {
    ["urgent", "scheduled"].map(|priority| Moto::shared().create_queue(priority))
}

fn received(url: &str) -> Vec<Message> {
    let batches = std::iter::from_fn(|| Moto::shared().take_batch(url));
    let records = batches.flat_map(|batch| batch["Records"].as_array().unwrap().clone());
    let mut messages: Vec<_> = records
        .map(|record| serde_json::from_str(record["body"].as_str().unwrap()).unwrap())
        .collect();
    messages.sort();
    messages
}

#[test]
fn any_number_of_messages_arrive_on_the_queue_of_their_priority() {
    let urls = new_queues();
    let apps: Vec<_> = (0..25)
        .map(|n| Message::Wake(Subject::App(format!("app-{n:02}").parse().unwrap())))
        .collect();
    for (priority, messages) in [
        (Priority::Urgent, &apps[..]),
        (Priority::Urgent, &[]),
        (Priority::Scheduled, SELF_CHECK),
    ] {
        send(&urls, priority, messages, Duration::ZERO).unwrap();
    }
    assert_eq!(received(&urls[0]), apps);
    assert_eq!(received(&urls[1]), SELF_CHECK);
}

#[test]
fn a_delay_longer_than_sqs_allows_still_holds_the_message_back() {
    let urls = new_queues();
    send(&urls, Priority::Urgent, SELF_CHECK, Duration::from_hours(1)).unwrap();
    assert_eq!(received(&urls[0]), []);
    let counts = Moto::shared().call(
        "sqs",
        "GetQueueAttributes",
        &json!({"QueueUrl": urls[0], "AttributeNames": ["All"]}),
    );
    assert_eq!(counts["Attributes"]["ApproximateNumberOfMessagesDelayed"], "1");
}

#[test]
fn a_missing_queue_is_a_permanent_fault_that_names_it() {
    let urls = new_queues().map(|url| url + "-absent");
    let fault = send(&urls, Priority::Urgent, SELF_CHECK, Duration::ZERO).unwrap_err();
    assert!(fault.message.contains(&urls[0]) && !fault.transient, "{fault:?}");
}

//! The calls that the functions make to DynamoDB, SQS, Secrets Manager and EKS, answered at once and counted.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
};
use coracle_store::Embedded;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    meter::Call,
    queues::{Queues, SCHEDULED, URGENT},
};
use crate::string;

const MAX_BATCH_ENTRIES: usize = 10;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_ID_BYTES: usize = 80;
const MAX_DELAY_SECONDS: i64 = 900;

pub(super) struct Services {
    pub(super) table: Embedded,
    /// The calls are metered later, so that metering does not add to the measured time.
    pub(super) calls: Mutex<Vec<Call>>,
    pub(super) queues: Queues,
    pub(super) sends: AtomicUsize,
    pub(super) cluster: Value,
    /// The value of both the webhook secret and the sealing key.
    pub(super) secret: String,
}

pub(super) fn router(services: Arc<Services>) -> Router {
    Router::new()
        .fallback(handle)
        .layer(DefaultBodyLimit::disable())
        .with_state(services)
}

async fn handle(State(services): State<Arc<Services>>, headers: HeaderMap, request: String) -> (StatusCode, String) {
    let target = headers
        .get("x-amz-target")
        .map(|target| target.to_str().unwrap().rsplit('.').next().unwrap());
    let reply = match target {
        None => json!({"cluster": services.cluster}),
        Some("GetSecretValue") => json!({"SecretString": services.secret, "CreatedDate": 0}),
        Some("SendMessageBatch") => {
            let batch: Value = serde_json::from_str(&request).unwrap();
            if let Some(code) = batch_error(&batch) {
                let error =
                    json!({"__type": format!("com.amazonaws.sqs#{code}"), "message": "SQS would refuse this batch"});
                return (StatusCode::BAD_REQUEST, error.to_string());
            }
            services.send(&batch)
        }
        Some(action) => {
            let (status, reply) = services.table.answer(action, request.as_bytes());
            let at = Timestamp::now();
            services.calls.lock().unwrap().push(Call {
                at,
                action: action.to_owned(),
                request,
                succeeded: status == 200,
                reply: reply.clone(),
            });
            return (StatusCode::from_u16(status).unwrap(), reply);
        }
    };
    (StatusCode::OK, reply.to_string())
}

/// Returns the code of the error that SQS gives a `SendMessageBatch` request, if the request breaks one of its rules.
fn batch_error(request: &Value) -> Option<&'static str> {
    let entries = request["Entries"].as_array().map_or(&[][..], Vec::as_slice);
    let ids: BTreeSet<_> = entries.iter().filter_map(|entry| entry["Id"].as_str()).collect();
    let bodies: Vec<_> = entries
        .iter()
        .map(|entry| entry["MessageBody"].as_str().unwrap_or_default())
        .collect();
    let mut delays = entries.iter().filter_map(|entry| entry["DelaySeconds"].as_i64());
    let bytes: usize = bodies.iter().map(|body| body.len()).sum();
    let rules = [
        (
            request["QueueUrl"] == URGENT || request["QueueUrl"] == SCHEDULED,
            "QueueDoesNotExist",
        ),
        (!entries.is_empty(), "EmptyBatchRequest"),
        (entries.len() <= MAX_BATCH_ENTRIES, "TooManyEntriesInBatchRequest"),
        (ids.len() == entries.len(), "BatchEntryIdsNotDistinct"),
        (ids.iter().copied().all(is_entry_id), "InvalidBatchEntryId"),
        (bytes <= MAX_BATCH_BYTES, "BatchRequestTooLong"),
        (bodies.iter().copied().all(is_message_body), "InvalidMessageContents"),
        (
            delays.all(|delay| (0..=MAX_DELAY_SECONDS).contains(&delay)),
            "InvalidParameterValue",
        ),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map(|(_, code)| code)
}

fn is_entry_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// SQS takes only the characters that XML allows.
fn is_message_body(body: &str) -> bool {
    let is_allowed = |c: char| matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..);
    !body.is_empty() && body.chars().all(is_allowed)
}

impl Services {
    fn send(&self, request: &Value) -> Value {
        let entries = request["Entries"].as_array().unwrap();
        let message = |entry: &Value| {
            let delay = Duration::from_secs(entry["DelaySeconds"].as_u64().unwrap_or_default());
            (string(&entry["MessageBody"]), delay)
        };
        self.sends.fetch_add(1, Ordering::Relaxed);
        self.queues
            .send(request["QueueUrl"].as_str().unwrap(), entries.iter().map(message));
        json!({"Successful": entries.iter().map(|entry| json!({"Id": entry["Id"]})).collect::<Vec<_>>(), "Failed": []})
    }
}

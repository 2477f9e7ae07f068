//! Runs a step for each wake-up in a batch.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use coracle_engine::{Engine, Turn};
use coracle_host::SecretSource;
use coracle_protocol::{Message, Subject, Timestamp, error_chain};
use coracle_store::Keys;
use tokio::task::JoinSet;

pub struct Reconciler {
    pub engine: Engine,
    pub sealing_key: SecretSource,
    /// It is read only to tell `/healthz` that it can be.
    pub webhook_secret: SecretSource,
}

impl Reconciler {
    /// Runs the steps side by side, each in a task of its own so that a panic fails it alone. Gives those that failed.
    pub async fn run(&self, messages: BTreeSet<Message>, deadline: Timestamp) -> BTreeSet<Message> {
        let keys = self.sealing_key.read().await.and_then(|secret| Keys::derive(&secret));
        let keys = keys.map_err(|fault| fault.context("the sealing key"));
        let checks_itself = messages.contains(&Message::Wake(Subject::SelfCheck));
        let webhook_fault = if checks_itself { self.webhook_secret.read().await.err() } else { None };
        for fault in keys.as_ref().err().into_iter().chain(&webhook_fault) {
            tracing::error!(%fault, "a secret cannot be read");
        }
        let (turn, mut steps, mut names) =
            (Arc::new(Turn::new(deadline, keys, webhook_fault)), JoinSet::new(), HashMap::new());
        for message in messages {
            let (engine, turn, own) = (self.engine.clone(), Arc::clone(&turn), message.clone());
            names.insert(steps.spawn(async move { engine.handle(&own, &turn).await }).id(), message);
        }
        let mut failed = BTreeSet::new();
        while let Some(ended) = steps.join_next_with_id().await {
            let (id, cause) = match ended {
                Ok((_, Ok(()))) => continue,
                Ok((id, Err(error))) => (id, error_chain(&error)),
                // A panic's own words could quote a secret value.
                Err(panic) => (panic.id(), "it panicked".into()),
            };
            tracing::error!(wake_up = ?names.get(&id), cause, "a step failed, and stays due");
            failed.extend(names.remove(&id));
        }
        failed
    }

    /// SQS delivers again what is named in the reply. What can never be read ends in the dead-letter queue.
    pub async fn handle(&self, event: SqsEvent, deadline: Timestamp) -> SqsBatchResponse {
        let read = |body: Option<String>| serde_json::from_str::<Message>(&body?).ok();
        let records: BTreeMap<_, _> = event
            .records
            .into_iter()
            .map(|record| (record.message_id.unwrap_or_default(), read(record.body)))
            .collect();
        let failed = self.run(records.values().flatten().cloned().collect(), deadline).await;
        let mut reply = SqsBatchResponse::default();
        for (id, _) in
            records.into_iter().filter(|(_, message)| message.as_ref().is_none_or(|one| failed.contains(one)))
        {
            reply.add_failure(id);
        }
        reply
    }
}

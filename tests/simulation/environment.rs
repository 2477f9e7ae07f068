//! A simulated Lambda execution environment. It has its own clock, and faults are injected into its outgoing calls.

use std::{
    future::pending,
    sync::{Arc, Mutex, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use aws_sdk_dynamodb::config::retry::{RetryConfig, RetryPartition, TokenBucket};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use coracle_protocol::{Clock, Fault, Message, Priority, Timestamp};
use coracle_queue::Queue;
use coracle_store::{Embedded, Store};
use futures_util::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    fate::{Call, InjectedFault, Port},
    world::Outside,
};

/// The adapters' own timeout for a read.
const TIMEOUT: Duration = Duration::from_secs(10);
const THROTTLED: &str = r#"{"__type": "com.amazonaws.dynamodb.v20120810#ThrottlingException", "message": "slow down"}"#;

#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) id: usize,
    pub(crate) outside: Arc<Outside>,
    skew_millis: i64,
    pub(crate) nature: Nature,
    frozen_until: Arc<Mutex<Instant>>,
    pub(crate) dead: watch::Sender<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    Worker,
    /// Calls may fail, but the environment never dies or freezes.
    Steady,
    /// The test's observer: its calls take no time, never fail, and are not traced.
    Witness,
}

/// How a call failed.
#[derive(Debug)]
pub(crate) enum Miss {
    Refused,
    NoAnswer,
}

impl Environment {
    pub(crate) fn new(id: usize, outside: &Arc<Outside>, nature: Nature, skew_millis: i64) -> Self {
        let outside = outside.clone();
        let frozen_until = Arc::new(Instant::now().into());
        Self {
            id,
            outside,
            skew_millis,
            nature,
            frozen_until,
            dead: watch::Sender::new(false),
        }
    }

    pub(crate) fn store(&self) -> Store {
        // The SDK's default retry token bucket is shared by the whole process, so seeds would affect each other.
        let config = Embedded::config(SharedHttpConnector::new(Table(self.clone())))
            .retry_partition(
                RetryPartition::custom("own")
                    .token_bucket(TokenBucket::unlimited())
                    .build(),
            )
            .retry_config(
                RetryConfig::standard()
                    .with_max_attempts(4)
                    .with_initial_backoff(Duration::from_millis(100)),
            );
        let client = aws_sdk_dynamodb::Client::from_conf(config.build());
        Store::new(
            client,
            Embedded::TABLE.into(),
            Arc::new(self.clone()),
            self.outside.fate.clone(),
        )
    }

    /// Makes a call, with any injected fault. `effect` plays the server, and is told whether the call arrived late.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: Call,
        effect: impl FnOnce(bool) -> T + Send + 'static,
    ) -> Result<T, Miss> {
        if self.nature == Nature::Witness {
            return Ok(effect(false));
        }
        self.awake().await;
        let fate = &self.outside.fate;
        let survivable = |blow: &InjectedFault| matches!(blow, InjectedFault::Refuse | InjectedFault::LoseReply);
        let blow = fate
            .judge(&call)
            .filter(|blow| self.nature == Nature::Worker || survivable(blow));
        fate.note(format_args!(
            "[{}] {} {}",
            self.id,
            call.what,
            blow.map(|blow| format!("{blow:?}")).unwrap_or_default()
        ));
        let latency = Duration::from_millis(fate.random().u64(if call.port == Port::Table { 1..6 } else { 5..40 }));
        match blow {
            Some(InjectedFault::DieBefore) => self.die().await,
            Some(InjectedFault::Panic) => std::panic::resume_unwind(Box::new("as planned")),
            Some(InjectedFault::Freeze(span)) => *self.frozen_until.lock().unwrap() = Instant::now() + span,
            Some(InjectedFault::Slow(span)) => sleep(span).await,
            Some(InjectedFault::Refuse) => return sleep(latency).map(|()| Err(Miss::Refused)).await,
            Some(InjectedFault::Hang) => return sleep(TIMEOUT).map(|()| Err(Miss::NoAnswer)).await,
            Some(InjectedFault::Linger(span)) => {
                tokio::spawn(sleep(span).map(|()| drop(effect(true))));
                return sleep(TIMEOUT).map(|()| Err(Miss::NoAnswer)).await;
            }
            Some(InjectedFault::LoseReply | InjectedFault::DieAfter) | None => {}
        }
        sleep(latency).await;
        let result = effect(self.awake().await);
        match blow {
            Some(InjectedFault::DieAfter) => self.die().await,
            Some(InjectedFault::LoseReply) => return Err(Miss::NoAnswer),
            _ => {}
        }
        Ok(result)
    }

    /// Waits while the environment is frozen, and returns whether it was. Never returns in a dead environment.
    async fn awake(&self) -> bool {
        let until = *self.frozen_until.lock().unwrap();
        let frozen = until > Instant::now();
        if frozen {
            sleep_until(until).await;
        }
        if *self.dead.borrow() {
            pending::<()>().await;
        }
        frozen
    }

    async fn die(&self) {
        self.dead.send_replace(true);
        pending::<()>().await;
    }
}

impl Clock for Environment {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.outside.fate.now().millis() + self.skew_millis)
    }
}

#[async_trait]
impl Queue for Environment {
    /// An SQS sender never learns whether a message was delivered. Here a refused message is dropped, and a message
    /// whose reply is lost is delivered twice.
    async fn send(&self, priority: Priority, messages: &[Message], delay: Duration) -> Result<(), Fault> {
        for message in messages {
            let what = format!("send {} after {delay:?}", serde_json::to_string(message).unwrap());
            let outside = self.outside.clone();
            let message = [message.clone()];
            let send = move |delay| outside.queue.send(priority, &message, delay).now_or_never();
            let again = send.clone();
            match self
                .call(
                    Call {
                        port: Port::Queue,
                        writes: true,
                        what,
                    },
                    move |_| send(delay),
                )
                .await
            {
                Err(Miss::NoAnswer) => drop(again(delay + Duration::from_secs(1))),
                Err(Miss::Refused) if self.outside.fate.random().bool() => return Err(Fault::transient("throttled")),
                _ => {}
            }
        }
        Ok(())
    }
}

struct Table(Environment);

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Table")
    }
}

/// Returns the partition keys in a request or a reply. Item bodies are left out, since sealing is random by design.
fn partitions(body: &str) -> Vec<&str> {
    body.split(r#"pk":{"S":""#)
        .skip(1)
        .filter_map(|rest| rest.split('"').next())
        .collect()
}

fn count_app_items(reply: &HttpResponse) -> usize {
    let body = String::from_utf8_lossy(reply.body().bytes().unwrap());
    let prefixes = ["definition#app", "state#app", "resident#", "wanted#"];
    let is_about_an_app = |partition: &&str| prefixes.iter().any(|prefix| partition.starts_with(prefix));
    partitions(&body).into_iter().filter(is_about_an_app).count()
}

impl HttpConnector for Table {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let environment = self.0.clone();
        HttpConnectorFuture::new(async move {
            let operation = request
                .headers()
                .get("x-amz-target")
                .unwrap()
                .rsplit('.')
                .next()
                .unwrap()
                .to_owned();
            let body = String::from_utf8_lossy(request.body().bytes().unwrap()).into_owned();
            let writes = !["BatchGetItem", "GetItem", "Query"].contains(&&*operation);
            let what = format!("table {operation} {:?}", partitions(&body));
            let outside = environment.outside.clone();
            let id = environment.id;
            let worker = (environment.nature == Nature::Worker).then_some(id);
            let effect = move |_| {
                let reply = outside.table.call(request).now_or_never().unwrap();
                if writes && reply.as_ref().is_ok_and(|reply| reply.status().is_success()) {
                    outside.ledger().committed(&outside.fate, worker, &body);
                }
                if let (Ok(reply), Some(_)) = (&reply, worker) {
                    outside
                        .app_items_read
                        .fetch_add(count_app_items(reply), Ordering::Relaxed);
                }
                reply
            };
            match environment
                .call(
                    Call {
                        port: Port::Table,
                        writes,
                        what,
                    },
                    effect,
                )
                .await
            {
                Ok(reply) => reply,
                Err(Miss::Refused) => Ok(HttpResponse::new(400.try_into().unwrap(), THROTTLED.into())),
                Err(Miss::NoAnswer) => Err(ConnectorError::io("the connection was reset".into())),
            }
        })
    }
}

//! Runs the four real binaries on fakes of AWS that are fast enough for benchmarks, and that count what is billed.
//!
//! Nothing runs on a schedule here. The caller starts each poll and drift check, so it knows what was counted.

mod cluster;
mod lambda;
mod meter;
mod process_stat;
mod queues;
mod services;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, atomic::Ordering},
    thread::{self, JoinHandle},
    time::Duration,
};

use axum::{Router, serve::ListenerExt};
use coracle_protocol::{EcrRepository, Message, Subject};
use coracle_store::Embedded;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::runtime::{Handle, Runtime};

pub use self::{cluster::ManagedCluster, lambda::Invocations, process_stat::ProcessStat};
use self::{
    lambda::Pool,
    meter::Meter,
    queues::{FIRST_POLL_DELAY, POLLERS, RETRY, SCHEDULED, URGENT},
    services::Services,
};
use crate::{ACCOUNT, Distance, Eks, Push, REGION, Remote, Webhook, api_event, body_text, scratch::random_token};

/// Enough for thousands of objects.
const SETTLING: Duration = Duration::from_mins(10);

/// What a stack did over some time.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub table_requests: usize,
    /// The reads, in halves of a unit. That is what an eventually consistent read costs.
    pub half_read_units: usize,
    pub write_units: usize,
    /// The read and write units by partition key, rounded up. DynamoDB limits each key's rate. A shard of the due
    /// index has the key `due#SHARD`.
    pub reads_by_key: BTreeMap<String, usize>,
    pub writes_by_key: BTreeMap<String, usize>,
    pub table_bytes: usize,
    pub queue_sends: usize,
    pub functions: BTreeMap<&'static str, Invocations>,
    /// Each write of an app's state: the time, the app's name and the state.
    pub saves: Vec<(Timestamp, String, Value)>,
}

impl Usage {
    pub fn renders(&self) -> usize {
        self.functions["reconcile"].log.matches("the app was rendered").count()
    }

    pub fn apps_written(&self) -> BTreeSet<&str> {
        self.saves.iter().map(|(_, app, _)| &**app).collect()
    }

    /// Returns the time by which this many apps had been saved as Synced at the commit, with their syncs ended.
    #[track_caller]
    pub fn synced_at(&self, push: &Push, apps: usize) -> Timestamp {
        let mut first = BTreeMap::new();
        for (at, app, state) in &self.saves {
            let operation = &state["operation"];
            if state["comparison"]["summary"]["sync"] == "Synced"
                && state["attempt"]["failure"].is_null()
                && operation["revision"] == push.commit
                && operation["stage"].to_string().contains("outcome")
            {
                first.entry(app).or_insert(*at);
            }
        }
        assert_eq!(
            first.len(),
            apps,
            "not all were synced:\n{}",
            self.functions["reconcile"].log
        );
        first.into_values().max().unwrap()
    }
}

pub struct Cloud {
    services: Arc<Services>,
    pools: BTreeMap<&'static str, Arc<Pool>>,
    pollers: Vec<JoinHandle<()>>,
    meter: Mutex<Meter>,
    ignored_delay: Mutex<Duration>,
    _remote: Remote,
    _runtime: Runtime,
}

fn serve(runtime: &Handle, routes: Router) -> SocketAddr {
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
        .unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).into_future());
    address
}

impl Cloud {
    pub fn start(cluster: &ManagedCluster, distance: &Distance) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .unwrap();
        let (calls, queues, sends) = Default::default();
        let table = Embedded::in_memory().unwrap();
        let secret = random_token() + &random_token();
        let cluster = Eks::description(&cluster.remote.url, cluster.kube.ca_pem());
        let services = Arc::new(Services {
            table,
            calls,
            queues,
            sends,
            cluster,
            secret,
        });
        let remote = distance.to(&format!(
            "http://{}",
            serve(runtime.handle(), services::router(services.clone()))
        ));
        let env = [
            ("AWS_ENDPOINT_URL", &*remote.url),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_REGION", REGION),
            ("CORACLE_CLUSTER_NAME", Eks::NAME),
            ("CORACLE_TABLE", Embedded::TABLE),
            ("CORACLE_URGENT_QUEUE", URGENT),
            ("CORACLE_SCHEDULED_QUEUE", SCHEDULED),
            ("CORACLE_DEAD_LETTER_QUEUE", "dead"),
            ("CORACLE_WEBHOOK_SECRET_ID", "webhook"),
            ("CORACLE_SEALING_SECRET_ID", "sealing"),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let pool = |name| (name, Arc::new(Pool::new(name, &env, runtime.handle())));
        let pools = BTreeMap::from(["webhook", "sweep", "reconcile", "api"].map(pool));
        let poller = |queue| {
            let services = services.clone();
            let reconcile = pools["reconcile"].clone();
            thread::spawn(move || services.queues.poll(queue, &reconcile))
        };
        let pollers = POLLERS.map(poller).into();
        let cloud = Self {
            services,
            pools,
            pollers,
            meter: Mutex::default(),
            ignored_delay: RETRY.into(),
            _remote: remote,
            _runtime: runtime,
        };
        cloud.sweep();
        cloud.settle();
        cloud
    }

    /// Returns the status and the body of a request to the API. `path` follows `/api/v1/`.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> (u64, Value) {
        let mut event = api_event(method, &format!("/api/v1/{path}"), body);
        // The CLI and the dashboard ask for compression, which takes time and saves transfer.
        event["headers"]["accept-encoding"] = json!("gzip");
        let (reply, _) = self.pools["api"].invoke(&event);
        let body = serde_json::from_str(&body_text(&reply)).unwrap_or_else(|_| panic!("{path}: {reply}"));
        (reply["statusCode"].as_u64().unwrap(), body)
    }

    /// Returns the body of a request that must succeed.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let (status, reply) = self.request(method, path, body);
        assert!(status < 300, "{path} answered {status}: {reply}");
        reply
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let documents: Vec<_> = objects.iter().map(|object| json!({"object": object})).collect();
        self.call("POST", "definitions", Some(&json!({"documents": documents})));
    }

    pub fn status(&self, app: &str) -> Value {
        self.call("GET", &format!("applications/{app}"), None)["status"].take()
    }

    /// Sends GitHub's webhook, and returns how long the response took.
    pub fn announce(&self, push: &Push) -> Duration {
        let (reply, time) = self.pools["webhook"].invoke(&Webhook::github(push, &self.services.secret).event());
        assert_eq!(reply["statusCode"], 202, "{reply}");
        time
    }

    pub fn sweep(&self) {
        self.pools["sweep"].invoke(&json!({}));
    }

    /// Wakes the subjects, as the sweep does when they are due.
    pub fn wake(&self, subjects: &[Subject]) {
        let body = |subject: &Subject| (json!(Message::Wake(subject.clone())).to_string(), Duration::ZERO);
        self.services.queues.send(SCHEDULED, subjects.iter().map(body));
    }

    /// Queues the message that the stack's EventBridge rule makes of a push to this ECR repository.
    pub fn push_image(&self, name: &str) {
        let message = Message::EcrPushed(EcrRepository {
            account: ACCOUNT.into(),
            region: REGION.into(),
            name: name.into(),
        });
        let body = (json!(message).to_string(), Duration::ZERO);
        self.services.queues.send(SCHEDULED, [body]);
    }

    /// Stops waiting for the rollout rechecks that follow a sync.
    pub fn ignore_rollouts(&self) {
        *self.ignored_delay.lock().unwrap() = FIRST_POLL_DELAY;
    }

    /// Waits until no work is left, and asserts that none failed.
    #[track_caller]
    pub fn wait(&self) {
        let failures = self.services.queues.drain(*self.ignored_delay.lock().unwrap());
        assert!(failures.is_empty(), "{failures:?}");
    }

    /// Waits until no work is left, and returns the usage since the last call.
    #[track_caller]
    pub fn settle(&self) -> Usage {
        self.wait();
        let functions = self.pools.iter().map(|(name, pool)| (*name, pool.take())).collect();
        let queue_sends = self.services.sends.swap(0, Ordering::Relaxed);
        let calls = std::mem::take(&mut *self.services.calls.lock().unwrap());
        Usage {
            queue_sends,
            functions,
            ..self.meter.lock().unwrap().usage(calls)
        }
    }

    /// Ends every execution environment, so that the next invocation of each function is a cold start.
    pub fn recycle(&self) {
        self.pools.values().for_each(|pool| pool.recycle());
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.services.queues.close();
        self.pollers.drain(..).for_each(|poller| drop(poller.join()));
    }
}

//! The simulated AWS that runs the functions, and the actions that a user can take.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, atomic::AtomicUsize},
    time::Duration,
};

use axum::{Router, body::Body, http::Request};
use coracle_api::{Api, Guard};
use coracle_engine::Engine;
use coracle_host::{SealingSecret, SecretSource};
use coracle_protocol::{
    AppStatus, Application, Clock, Message, OperationState, Priority, Revision, Secret, Settings, Timestamp,
};
use coracle_queue::{LocalQueue, Queue};
use coracle_reconcile::{Reconciler, SealingKey};
use coracle_store::{Embedded, Store};
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};
use tower::ServiceExt;

use crate::{
    channels::Heard,
    cluster::Objects,
    environment::{Environment, Nature},
    fate::Fate,
    git::{Folder, Git, has_canary},
    ledger::Ledger,
    provider::GitProvider,
};

pub(crate) const URL: &str = "https://git.example.test/Org/Repo";
pub(crate) const MAIN: &[&str] = &["HEAD", "refs/heads/main"];
pub(crate) const MINUTE: Duration = Duration::from_mins(1);
/// Long enough for any plain sync here, and too short for a sweep.
pub(crate) const A_WHILE: Duration = Duration::from_secs(20);
pub(crate) const SYNC_TIMEOUT: Duration = Duration::from_mins(5);
/// These three constants match `template.yaml`.
const FUNCTION_TIMEOUT: Duration = Duration::from_mins(2);
const VISIBILITY: Duration = Duration::from_mins(12);
const BATCH: usize = 10;
/// No story needs this many, so there is no limit until a story sets one.
const MAX_WORKERS: usize = 100_000;

/// The fixtures of released tables were sealed with this, so it cannot change.
pub(crate) fn sealing_secret() -> Secret {
    Secret::new("k".repeat(64))
}

pub(crate) fn settings() -> Settings {
    Settings {
        sync_timeout: SYNC_TIMEOUT,
        ..Settings::default()
    }
}

/// The external services, which outlive any execution environment.
pub(crate) struct Outside {
    pub(crate) fate: Arc<Fate>,
    pub(crate) table: Embedded,
    pub(crate) queue: LocalQueue,
    pub(crate) git: Mutex<Git>,
    pub(crate) provider: Mutex<GitProvider>,
    pub(crate) heard: Mutex<Vec<Heard>>,
    cluster: Mutex<Objects>,
    ledger: Mutex<Ledger>,
    /// How many definitions, states, cluster subscriptions and wanted objects of apps the workers have read.
    pub(crate) app_items_read: AtomicUsize,
}

impl Outside {
    pub(crate) fn git(&self) -> MutexGuard<'_, Git> {
        self.git.lock().unwrap()
    }

    pub(crate) fn cluster(&self) -> MutexGuard<'_, Objects> {
        self.cluster.lock().unwrap()
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }
}

struct Lambda {
    outside: Arc<Outside>,
    idle: Mutex<Vec<(Environment, Reconciler)>>,
    /// One permit for each invocation that the urgent queue, and the scheduled queue, may still start.
    concurrency: [Arc<Semaphore>; 2],
    /// How many environments there have been.
    started: Mutex<usize>,
    skew_millis: Mutex<i64>,
    sealing_key: Mutex<SealingKey>,
    /// While it is set, every worker dies and none starts.
    stopped: watch::Sender<bool>,
}

pub(crate) struct World {
    pub(crate) outside: Arc<Outside>,
    pub(crate) fate: Arc<Fate>,
    pub(crate) store: Store,
    lambda: Arc<Lambda>,
    api: Router,
    witness: Router,
    /// The API paths of the accepted commands that have not yet been seen to finish.
    accepted: Mutex<Vec<String>>,
}

pub(crate) fn simulate<T>(seed: u64, story: impl AsyncFnOnce(&World) -> T) -> T {
    simulate_from(Timestamp::from_millis(1_800_000_000_000), seed, story)
}

pub(crate) fn simulate_from<T>(epoch: Timestamp, seed: u64, story: impl AsyncFnOnce(&World) -> T) -> T {
    // The SDK takes its retry jitter from this generator.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let world = World::new(seed, epoch);
        let told = story(&world).await;
        world.fate.assert_no_breach();
        told
    })
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("TRACE").is_some() {
            eprintln!("{}", self.fate.trace().join("\n"));
        }
        // Drop the idle environments, since they hold references to `Outside`.
        self.lambda.idle.lock().unwrap().clear();
    }
}

impl Lambda {
    fn environment(&self) -> (Environment, Reconciler) {
        let mut started = self.started.lock().unwrap();
        let most = *self.skew_millis.lock().unwrap();
        *started += 1;
        let skew = self.outside.fate.random().i64(-most..=most);
        let environment = Environment::new(*started, &self.outside, Nature::Worker, skew);
        let own = Arc::new(environment.clone());
        let engine = Engine {
            store: environment.store(),
            sources: own.clone(),
            clusters: own.clone(),
            vault: Arc::new(coracle_host::AwsVault::new(None)),
            // No app here has a script, so the sandbox starts no process.
            scripts: Arc::new(coracle_script::Sandbox::new()),
            providers: own.clone(),
            channels: own.clone(),
            queue: own.clone(),
            clock: own,
            ids: self.outside.fate.clone(),
            settings: settings(),
            worker_id: started.to_string(),
            fleet_scans: Arc::default(),
        };
        let sealing_key = self.sealing_key.lock().unwrap().clone();
        (
            environment,
            Reconciler {
                engine,
                sealing_key,
                webhook_secret: SecretSource::fixed(sealing_secret()),
            },
        )
    }

    async fn poll(self: Arc<Self>, priority: Priority) {
        loop {
            let first = self.outside.queue.receive(priority).await;
            let workers = &self.concurrency[usize::from(priority == Priority::Scheduled)];
            let permit = workers.clone().acquire_owned().await.unwrap();
            let more = std::iter::from_fn(|| self.outside.queue.try_receive(priority)).take(BATCH - 1);
            let invocation = self.clone().invoke(priority, more.chain([first]).collect());
            tokio::spawn(invocation.map(move |()| drop(permit)));
        }
    }

    async fn invoke(self: Arc<Self>, priority: Priority, batch: BTreeSet<Message>) {
        let warm = self.idle.lock().unwrap().pop();
        let (environment, reconciler) = warm.unwrap_or_else(|| self.environment());
        let mut dead = environment.dead.subscribe();
        let mut stopped = self.stopped.subscribe();
        let failed = tokio::select! {
            biased;
            () = dead.wait_for(|dead| *dead).map(drop) => None,
            () = stopped.wait_for(|stopped| *stopped).map(drop) => None,
            () = sleep(FUNCTION_TIMEOUT) => None,
            failed = reconciler.run(batch.clone(), environment.now() + FUNCTION_TIMEOUT) => Some(failed),
        };
        if failed.is_some() {
            self.idle.lock().unwrap().push((environment, reconciler));
        }
        let again: Vec<_> = failed.unwrap_or(batch).into_iter().collect();
        self.outside.queue.send(priority, &again, VISIBILITY).await.unwrap();
    }
}

fn router(environment: &Environment) -> Router {
    let own = Arc::new(environment.clone());
    let ids = environment.outside.fate.clone();
    let api = Api {
        store: environment.store(),
        queue: own.clone(),
        clock: own,
        ids,
        settings: settings(),
    };
    coracle_api::router(api, Guard::Token(Secret::new("token")))
}

/// Returns an Application that follows `main`, with automated sync, pruning and self-heal.
pub(crate) fn application(name: &str, url: &str) -> Value {
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": {
        "project": "default",
        "source": {"repoURL": url, "targetRevision": "main", "path": name},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "prod"},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    }})
}

pub(crate) fn manual(name: &str) -> Value {
    let mut app = application(name, URL);
    app["spec"]["syncPolicy"] = json!({});
    app
}

/// Returns an Application for a parent's folder.
pub(crate) fn child_app(name: &str) -> Value {
    let mut app = application(name, URL);
    app["metadata"]["namespace"] = "argocd".into();
    app
}

pub(crate) fn numbered_apps(count: usize) -> Vec<Value> {
    (0..count)
        .map(|number| application(&format!("app{number}"), URL))
        .collect()
}

/// Returns an ApplicationSet that makes `app` with each of `names` for its `{{name}}`.
pub(crate) fn application_set(name: &str, app: &Value, names: &[impl AsRef<str>]) -> Value {
    let elements: Vec<_> = names.iter().map(|name| json!({"name": name.as_ref()})).collect();
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": name}, "spec": {
        "generators": [{"list": {"elements": elements}}],
        "template": {"metadata": app["metadata"], "spec": app["spec"]},
    }})
}

impl World {
    fn new(seed: u64, epoch: Timestamp) -> Self {
        let fate = Arc::new(Fate::new(seed, epoch));
        let outside = Arc::new(Outside {
            fate: fate.clone(),
            table: Embedded::in_memory().unwrap(),
            queue: LocalQueue::new(),
            git: Mutex::default(),
            provider: Mutex::default(),
            heard: Mutex::default(),
            cluster: Mutex::default(),
            ledger: Mutex::default(),
            app_items_read: AtomicUsize::default(),
        });
        let lambda = Arc::new(Lambda {
            outside: outside.clone(),
            idle: Mutex::default(),
            concurrency: [(); 2].map(|()| Arc::new(Semaphore::new(MAX_WORKERS))),
            started: 0.into(),
            skew_millis: 0.into(),
            sealing_key: SealingKey::new(SealingSecret::fixed(sealing_secret(), None)).into(),
            stopped: watch::Sender::new(false),
        });
        let [steady, witness] =
            [Nature::Steady, Nature::Witness].map(|nature| Environment::new(0, &outside, nature, 0));
        let world = Self {
            fate,
            store: witness.store(),
            api: router(&steady),
            witness: router(&witness),
            accepted: Mutex::default(),
            lambda,
            outside,
        };
        for priority in [Priority::Urgent, Priority::Scheduled] {
            tokio::spawn(world.lambda.clone().poll(priority));
        }
        tokio::spawn(async move {
            let store = steady.store();
            loop {
                sleep(MINUTE).await;
                // The next sweep makes up for a failed one.
                coracle_sweep::sweep(&store, &steady).await.ok();
            }
        });
        world
    }

    /// Each new worker's clock is wrong by up to this much.
    pub(crate) fn skew_clocks(&self, most: Duration) {
        *self.lambda.skew_millis.lock().unwrap() = most.as_millis().try_into().unwrap();
    }

    /// Replaces the idle workers with new ones that have these keys.
    pub(crate) fn set_sealing_keys(&self, current: Secret, previous: Option<Secret>) {
        *self.lambda.sealing_key.lock().unwrap() = SealingKey::new(SealingSecret::fixed(current, previous));
        self.lambda.idle.lock().unwrap().clear();
    }

    /// Limits how many invocations run at once, as `MaximumConcurrency` does. Call it before any work is queued.
    pub(crate) fn limit_workers(&self, urgent: usize, scheduled: usize) {
        for (workers, most) in self.lambda.concurrency.iter().zip([urgent, scheduled]) {
            workers.forget_permits(MAX_WORKERS - most);
        }
    }

    pub(crate) fn stop_workers(&self, stopped: bool) {
        self.fate.note(format_args!("workers stopped: {stopped}"));
        self.lambda.stopped.send_replace(stopped);
    }

    /// Lets simulated time pass, and returns the trace of that period.
    pub(crate) async fn run_for(&self, span: Duration) -> Vec<String> {
        let from = self.fate.trace().len();
        sleep(span).await;
        self.fate.trace()[from..].to_vec()
    }

    async fn request(router: &Router, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/v1/{path}"))
            .header("authorization", "Bearer token");
        let reply = router
            .clone()
            .oneshot(request.body(Body::from(body.to_string())).unwrap())
            .await
            .unwrap();
        let status = reply.status().as_u16();
        let bytes = axum::body::to_bytes(reply.into_body(), usize::MAX).await.unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(!has_canary(&text), "a secret value is in {path}: {text}");
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    /// Sends a user's command, which is subject to the faults of the table and the queue.
    pub(crate) async fn command(&self, app: &str, command: &str, body: Value) -> (u16, Value) {
        self.fate.note(format_args!("USER {command} {app} {body}"));
        if command == "terminate-op" {
            self.outside.ledger().terminated.insert(app.to_owned());
        }
        let (status, reply) = Self::request(&self.api, "POST", &format!("applications/{app}/{command}"), &body).await;
        let accepted = reply["id"]
            .as_str()
            .map(|id| format!("applications/{app}/requests/{id}"));
        self.accepted.lock().unwrap().extend(accepted);
        (status, reply)
    }

    pub(crate) async fn all_commands_are_answered(&self) -> bool {
        let accepted = std::mem::take(&mut *self.accepted.lock().unwrap());
        for request in accepted {
            let reply = self.get(&request).await;
            assert!(reply["done"].is_boolean(), "{request} was lost: {reply}");
            self.accepted
                .lock()
                .unwrap()
                .extend((reply["done"] == false).then_some(request));
        }
        self.accepted.lock().unwrap().is_empty()
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        Self::request(&self.witness, "GET", path, &json!({})).await.1
    }

    pub(crate) async fn healthz(&self) -> u16 {
        let request = Request::builder().uri("/healthz").body(Body::empty()).unwrap();
        self.api.clone().oneshot(request).await.unwrap().status().as_u16()
    }

    pub(crate) async fn status(&self, app: &str) -> AppStatus {
        serde_json::from_value::<Application>(self.get(&format!("applications/{app}")).await)
            .unwrap()
            .status
    }

    pub(crate) async fn operation(&self, app: &str) -> OperationState {
        self.status(app).await.operation_state.unwrap()
    }

    pub(crate) async fn define(&self, manifests: &[Value]) {
        let documents: Vec<_> = manifests.iter().map(|object| json!({"object": object})).collect();
        let (status, reply) =
            Self::request(&self.witness, "POST", "definitions", &json!({"documents": documents})).await;
        assert_eq!(status, 200, "{reply}");
    }

    /// Pushes without a webhook, and returns the message that the webhook would send. `app` may be `*`.
    pub(crate) fn push_quietly(&self, url: &str, refs: &[&str], app: &str, folder: Folder) -> Message {
        let git = &mut self.outside.git();
        let key = git.push(url, refs, app, folder, self.fate.now());
        self.fate.note(format_args!("USER push {app} {:?}", git.head(url)));
        Message::Pushed(vec![key])
    }

    pub(crate) fn announce(&self, message: Message) {
        self.outside
            .queue
            .send(Priority::Urgent, &[message], Duration::ZERO)
            .now_or_never()
            .unwrap()
            .unwrap();
    }

    pub(crate) fn push(&self, app: &str, folder: Folder) {
        self.announce(self.push_quietly(URL, MAIN, app, folder));
    }

    /// Pushes an app's folder, and then defines the app.
    pub(crate) async fn add_app(&self, app: &str, folder: Folder) {
        self.push(app, folder);
        self.define(&[application(app, URL)]).await;
    }

    pub(crate) fn head(&self) -> Revision {
        self.outside.git().head(URL).unwrap()
    }

    pub(crate) fn contents(&self) -> Vec<String> {
        self.outside.cluster().contents()
    }
}

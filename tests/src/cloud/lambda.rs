//! Lambda's execution environments, behind a Runtime API that times each invocation.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    routing::{get, post},
};
use jiff::Timestamp;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{runtime::Handle, sync::mpsc as channel};

use super::{ProcessStat, serve};
use crate::{
    ACCOUNT, Process, REGION, TIMEOUT, binary, canary, command, gateway::MAX_PAYLOAD_BYTES, paths::layer, unique,
};

/// What one function did.
#[derive(Clone, Debug, Default)]
pub struct Invocations {
    pub count: usize,
    /// The total duration. It includes process start-up, as the bill does.
    pub time: Duration,
    /// The processor time of the function's live processes, and of their renderers.
    pub processor_time: Duration,
    pub response_bytes: usize,
    pub log: String,
    /// The highest peak memory of the function's live processes. Renderers are not counted.
    pub peak_mib: usize,
}

struct Channels {
    events: tokio::sync::Mutex<channel::UnboundedReceiver<String>>,
    answers: mpsc::Sender<Result<String, String>>,
}

struct Environment {
    process: Process,
    events: channel::UnboundedSender<String>,
    answers: mpsc::Receiver<Result<String, String>>,
    log_read: usize,
    processor_time_read: Duration,
}

pub(super) struct Pool {
    name: &'static str,
    env: Vec<(String, String)>,
    runtime: Handle,
    layer: TempDir,
    /// The warm environments. The most recently used is reused first.
    idle: Mutex<Vec<Environment>>,
    done: Mutex<Invocations>,
}

async fn next(State(channels): State<Arc<Channels>>) -> Result<([(&'static str, String); 3], String), StatusCode> {
    let event = channels.events.lock().await.recv().await.ok_or(StatusCode::GONE)?;
    let headers = [
        ("lambda-runtime-aws-request-id", unique("request")),
        (
            "lambda-runtime-deadline-ms",
            (Timestamp::now() + TIMEOUT).as_millisecond().to_string(),
        ),
        (
            "lambda-runtime-invoked-function-arn",
            format!("arn:aws:lambda:{REGION}:{ACCOUNT}:function:coracle"),
        ),
    ];
    Ok((headers, event))
}

async fn answer(
    State(channels): State<Arc<Channels>>,
    Path((_, end)): Path<(String, String)>,
    body: String,
) -> StatusCode {
    let _ = channels
        .answers
        .send(if end == "response" { Ok(body) } else { Err(body) });
    StatusCode::ACCEPTED
}

impl Pool {
    pub(super) fn new(name: &'static str, env: &[(String, String)], runtime: &Handle) -> Self {
        Self {
            name,
            env: env.to_vec(),
            runtime: runtime.clone(),
            layer: layer(),
            idle: Mutex::default(),
            done: Mutex::default(),
        }
    }

    fn start(&self) -> Environment {
        let (events, waiting) = channel::unbounded_channel();
        let (answered, answers) = mpsc::channel();
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next))
            .route("/2018-06-01/runtime/invocation/{id}/{end}", post(answer))
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new(Channels {
                events: waiting.into(),
                answers: answered,
            }));
        let process = Process::start(
            command(binary(&format!("coracle-{}", self.name)))
                .env("PATH", self.layer.path())
                .env("AWS_LAMBDA_RUNTIME_API", serve(&self.runtime, routes).to_string())
                .env("AWS_LAMBDA_FUNCTION_NAME", self.name)
                .env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1769")
                .env("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST")
                .envs(self.env.iter().cloned()),
        );
        Environment {
            process,
            events,
            answers,
            log_read: 0,
            processor_time_read: Duration::ZERO,
        }
    }

    /// Invokes the function, and returns its response and duration.
    pub(super) fn invoke(&self, event: &Value) -> (Value, Duration) {
        let event = event.to_string();
        let warm = self.idle.lock().unwrap().pop();
        assert!(
            event.len() <= MAX_PAYLOAD_BYTES,
            "Lambda would refuse an event of {} bytes",
            event.len()
        );
        let start = Instant::now();
        let environment = warm.unwrap_or_else(|| self.start());
        environment.events.send(event).unwrap();
        let answer = environment
            .answers
            .recv_timeout(TIMEOUT)
            .expect("the function did not answer")
            .unwrap();
        let time = start.elapsed();
        assert!(
            answer.len() <= MAX_PAYLOAD_BYTES,
            "Lambda would refuse a response of {} bytes",
            answer.len()
        );
        canary::search_answer(&answer);
        self.idle.lock().unwrap().push(environment);
        let mut done = self.done.lock().unwrap();
        done.count += 1;
        done.time += time;
        done.response_bytes += answer.len();
        (serde_json::from_str(&answer).unwrap(), time)
    }

    /// Returns the usage since the last call. No invocation may be running.
    pub(super) fn take(&self) -> Invocations {
        let mut done = std::mem::take(&mut *self.done.lock().unwrap());
        for environment in &mut *self.idle.lock().unwrap() {
            let log = environment.process.log();
            done.log += log.split_at(std::mem::replace(&mut environment.log_read, log.len())).1;
            let used = ProcessStat::of(environment.process.id()).unwrap().total();
            done.processor_time += used.saturating_sub(environment.processor_time_read);
            environment.processor_time_read = used;
            done.peak_mib = done.peak_mib.max(environment.process.peak_kib().div_ceil(1024));
        }
        canary::search("a function's log", &done.log);
        done
    }

    pub(super) fn recycle(&self) {
        self.idle.lock().unwrap().clear();
    }
}

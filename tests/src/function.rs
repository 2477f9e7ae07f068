//! A Lambda function under AWS's runtime interface emulator.

use std::{
    net::SocketAddr,
    path::Path,
    sync::{Mutex, PoisonError},
    thread,
};

use reqwest::StatusCode;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Port, Process, TIMEOUT, binary, canary, command, http_client, paths::layer, tool};

/// Lambda's limit on open files.
const OPEN_FILES: u64 = 1024;

/// One execution environment, which stops when dropped. The binary starts with the first invocation.
///
/// Its answers and its log are searched for the canary.
pub struct Function {
    emulator: Process,
    invocations: Port,
    _runtime_api: Port,
    _layer: TempDir,
    /// The emulator, like a real environment, takes one invocation at a time.
    turn: Mutex<()>,
}

impl Function {
    /// `name` is a binary such as `coracle-webhook`. `AWS_LAMBDA_FUNCTION_TIMEOUT` in `env` sets its deadline.
    pub fn start(name: &str, env: &[(String, String)]) -> Self {
        let invocations = Port::reserve();
        let runtime_api = Port::reserve();
        let layer = layer();
        let emulator = Process::start(
            command(tool("aws-lambda-rie"))
                // By default the emulator would listen on every interface.
                .args([
                    "--runtime-interface-emulator-address",
                    &invocations.address().to_string(),
                ])
                .args(["--runtime-api-address", &runtime_api.address().to_string()])
                .arg(binary(name))
                .current_dir(&layer)
                .env("PATH", layer.path())
                .env("AWS_LAMBDA_FUNCTION_NAME", name)
                // The proxy uses this to tell which function made a call.
                .env("AWS_SDK_UA_APP_ID", name)
                .env("AWS_LAMBDA_FUNCTION_TIMEOUT", "120")
                .envs(env.iter().cloned()),
        );
        emulator.wait_until_listening(&[&invocations, &runtime_api]);
        let limit = Rlimit {
            current: Some(OPEN_FILES),
            maximum: Some(OPEN_FILES),
        };
        prlimit(Pid::from_raw(emulator.id().cast_signed()), Resource::Nofile, limit).unwrap();
        Self {
            emulator,
            invocations,
            _runtime_api: runtime_api,
            _layer: layer,
            turn: Mutex::new(()),
        }
    }

    /// Where Lambda's `Invoke` would be called.
    pub fn invoke_url(&self) -> String {
        format!("{}/2015-03-31/functions/function/invocations", self.invocations.url())
    }

    /// Invokes the function, which must succeed, and returns its response.
    #[track_caller]
    pub fn invoke(&self, event: &Value) -> Value {
        match self.try_invoke(event) {
            Ok(answer) => answer,
            Err(error) => panic!("the function failed: {error}"),
        }
    }

    /// The function's answer, or what the emulator said of its error, crash or time-out.
    #[track_caller]
    pub fn try_invoke(&self, event: &Value) -> Result<Value, String> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let response = http_client()
            .post(self.invoke_url())
            .json(event)
            .timeout(TIMEOUT * 2)
            .send()
            .expect("no answer");
        read_answer(response.status(), &response.text().unwrap())
    }

    /// The id of the function's own process, once it has been invoked.
    pub fn id(&self) -> u32 {
        *self.emulator.children().first().expect("the function is not running")
    }

    /// Its `/tmp`, which outlives the function's process.
    pub fn tmp(&self) -> &Path {
        self.emulator.tmp()
    }

    /// The function's output and the emulator's.
    pub fn log(&self) -> String {
        self.emulator.log()
    }

    pub fn listeners(&self) -> Vec<SocketAddr> {
        self.emulator.listeners()
    }
}

/// Reads the response to Lambda's `Invoke`, after searching it for the canary.
#[track_caller]
pub(crate) fn read_answer(status: StatusCode, text: &str) -> Result<Value, String> {
    canary::search_answer(text);
    match serde_json::from_str::<Value>(text) {
        Ok(answer) if status.is_success() && answer.get("errorType").is_none() => Ok(answer),
        _ => Err(format!("{status}: {text}")),
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        self.emulator.kill();
        if !thread::panicking() {
            canary::search("a function's log", &self.log());
        }
    }
}

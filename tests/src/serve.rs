//! `coracle serve`, and the CLI pointed at it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Output, Port, Process, Table, binary, canary, command, http_client, paths::layer, run, scratch::random_token,
    scratch_dir,
};

/// A running `coracle serve`. When dropped it stops, and its log and table are searched for the canary. Its address and
/// data survive [`Self::restart`].
pub struct Serve {
    /// Every run so far, for their logs. Only the last can be alive.
    runs: Vec<Process>,
    port: Port,
    kubeconfig: PathBuf,
    env: BTreeMap<String, String>,
    data: TempDir,
    layer: TempDir,
}

impl Serve {
    /// Starts it and waits until it is healthy. Unless `env` sets them, the token and webhook secret are random.
    #[track_caller]
    pub fn start(kubeconfig: impl AsRef<Path>, env: &[(&str, &str)]) -> Self {
        let mut serve = Self {
            runs: Vec::new(),
            port: Port::reserve(),
            kubeconfig: kubeconfig.as_ref().to_owned(),
            env: BTreeMap::new(),
            data: scratch_dir("data"),
            layer: layer(),
        };
        // The search for the canary must cover everything that can be logged.
        serve.set_env("CORACLE_LOG", "debug");
        serve.set_env("CORACLE_TOKEN", &random_token());
        serve.set_env("CORACLE_WEBHOOK_SECRET", &random_token());
        for (name, value) in env {
            serve.set_env(name, value);
        }
        serve.restart();
        serve
    }

    /// Takes effect at the next [`Self::restart`].
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.insert(name.to_owned(), value.to_owned());
    }

    /// Sends SIGKILL, and returns once it is gone.
    pub fn kill(&mut self) {
        if let Some(process) = self.runs.last_mut() {
            process.kill();
        }
    }

    /// Kills it if it runs, starts it again, and waits until it is healthy.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        let mut serve = self.coracle();
        serve.args(["serve", "--listen", &self.port.address().to_string()]);
        serve
            .arg("--data-dir")
            .arg(self.data_dir())
            .arg("--kubeconfig")
            .arg(&self.kubeconfig);
        let process = Process::start(serve.envs(&self.env));
        process.wait_until_listening(&[&self.port]);
        let health = format!("{}/healthz", self.url());
        process.wait_for("serve to be healthy", || {
            http_client().get(&health).send()?.error_for_status()
        });
        self.runs.push(process);
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    pub fn token(&self) -> &str {
        &self.env["CORACLE_TOKEN"]
    }

    pub fn webhook_secret(&self) -> &str {
        &self.env["CORACLE_WEBHOOK_SECRET"]
    }

    pub fn data_dir(&self) -> &Path {
        self.data.path()
    }

    /// What every run has written.
    pub fn log(&self) -> String {
        self.runs.iter().map(Process::log).collect()
    }

    pub fn process_id(&self) -> u32 {
        self.runs.last().unwrap().id()
    }

    /// The most memory that the current run has held, in MiB. Its children's is not counted.
    pub fn peak_mib(&self) -> usize {
        self.runs.last().unwrap().peak_kib() >> 10
    }

    /// The status and body of a request to the API, with the token. `path` follows `/api/v1`.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: String) -> (u16, String) {
        let request = http_client().request(method.parse().unwrap(), format!("{}/api/v1{path}", self.url()));
        let response = request
            .bearer_auth(self.token())
            .body(body)
            .send()
            .expect("the API did not answer");
        let status = response.status().as_u16();
        let text = response.text().unwrap();
        canary::search("the API's reply", &text);
        (status, text)
    }

    /// The reply to a `GET` that must succeed. A wait polls with this, which costs far less than starting the CLI.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, text) = self.request("GET", path, String::new());
        assert_eq!(status, 200, "{path}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        self.cli_with_stdin(args, "")
    }

    #[track_caller]
    pub fn cli_with_stdin(&self, args: &[&str], stdin: &str) -> Output {
        run(self.cli_command().args(args), stdin)
    }

    /// `coracle`, signed in to this server, to adjust and pass to [`run`] or [`Process::start`].
    pub fn cli_command(&self) -> Command {
        let mut cli = self.coracle();
        cli.env("CORACLE_SERVER", self.url()).env("CORACLE_TOKEN", self.token());
        cli
    }

    fn coracle(&self) -> Command {
        let mut coracle = command(binary("coracle"));
        coracle.env("PATH", self.layer.path());
        coracle
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        self.kill();
        if !thread::panicking() {
            canary::search("the log", &self.log());
            Table::embedded(self.data_dir()).search();
        }
    }
}

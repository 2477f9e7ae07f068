//! Runs a program without this process's environment variables.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    path::{self, Path, PathBuf},
    process::{ExitStatus, Stdio},
    sync::Mutex,
    time::Duration,
};

use coracle_cache::lock;
use coracle_protocol::Fault;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{run_queue::RUN_QUEUE, scratch::Scratch};
use crate::{
    blocking::{CallTimer, Caller},
    limits::{MAX_OUTPUT_BYTES, MAX_RENDERER_BYTES, MIB, RENDER_TIME, SMALL_RENDERER_BYTES},
};

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Program {
    name: String,
    path: PathBuf,
    arguments: Vec<String>,
    variables: Vec<(String, OsString)>,
    is_cpu_bound: bool,
}

pub(super) enum Exit {
    Success(Vec<u8>),
    /// The program's stderr, which may quote a Secret.
    Failure {
        unredacted: String,
    },
}

pub(super) struct Ended {
    /// `None` if the program was killed at its time limit.
    pub(super) status: Option<ExitStatus>,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

/// Kills the process group on drop, including anything that the program started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.and_then(|group| kill_process_group(group, Signal::KILL).ok());
    }
}

impl Program {
    pub(super) fn new(name: &str, path: impl Into<PathBuf>) -> Self {
        Self {
            name: name.to_owned(),
            path: path.into(),
            arguments: Vec::new(),
            variables: Vec::new(),
            is_cpu_bound: false,
        }
    }

    /// Finds a program in `CORACLE_<NAME>`, then next to this executable (where the release archive puts it), then on
    /// `PATH`.
    pub(super) fn find(name: &str) -> Result<Self, Fault> {
        let variable = format!("CORACLE_{}", name.to_uppercase());
        let beside = || {
            // On macOS, this is the link that started the program, such as one in a folder on `PATH`.
            let started = env::current_exe().ok()?;
            let real = started.canonicalize().unwrap_or(started);
            Some(real.with_file_name(name)).filter(|it| it.is_file())
        };
        let on_path = || {
            env::split_paths(&env::var_os("PATH")?)
                .map(|folder| folder.join(name))
                .find(|it| it.is_file())
        };
        let path = env::var_os(&variable)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(beside)
            .or_else(on_path);
        match path.and_then(|path| path::absolute(path).ok()) {
            Some(path) => Ok(Self::new(name, path)),
            None => Err(Fault::permanent(format!(
                "`{name}` is not on PATH or beside `coracle`; install it{}, or set {variable} to its path",
                origin(name)
            ))),
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn arguments(mut self, more: impl IntoIterator<Item = String>) -> Self {
        self.arguments.extend(more);
        self
    }

    pub(super) fn variables(
        mut self,
        more: impl IntoIterator<Item = (impl Into<String>, impl Into<OsString>)>,
    ) -> Self {
        self.variables
            .extend(more.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Makes the program wait for a free core. That does not suit a program that mostly waits for the network.
    pub(super) fn cpu_bound(mut self) -> Self {
        self.is_cpu_bound = true;
        self
    }

    /// Runs at the root of the scratch copy.
    pub(super) fn run(&self, scratch: &Scratch, caller: &Caller) -> Result<Exit, Fault> {
        let Ended { status, stdout, stderr } = scratch.if_whole(self.run_in("", RENDER_TIME, scratch, caller))?;
        match status {
            None => Err(Fault::transient(format!(
                "{} timed out after {} s",
                self.name,
                RENDER_TIME.as_secs()
            ))),
            Some(status) if status.success() => Ok(Exit::Success(stdout)),
            Some(status) if status.code().is_none() || stderr.trim().is_empty() => {
                Err(Fault::permanent(format!("{} failed with {status}", self.name)))
            }
            Some(_) => Ok(Exit::Failure { unredacted: stderr }),
        }
    }

    /// Runs in `folder`. The program is killed after `limit`, or when the caller stops waiting.
    pub(super) fn run_in(
        &self,
        folder: &str,
        limit: Duration,
        scratch: &Scratch,
        caller: &Caller,
    ) -> Result<Ended, Fault> {
        let mut command = Command::new(&self.path);
        command
            .args(&self.arguments)
            .current_dir(scratch.repository().join(folder))
            .env_clear();
        // Helm's and kustomize's own folders all default to paths under `HOME`.
        command.env("HOME", scratch.path()).env("TMPDIR", scratch.path());
        // Make Go collect garbage before the limit, so that only live memory counts.
        command
            .env("GOMEMLIMIT", (MAX_RENDERER_BYTES / 4 * 3).to_string())
            .envs(self.variables.clone());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let failed = |error| Fault::permanent(format!("could not run `{}`: {error}", self.path.display()));
        let run = async {
            let _timer = CallTimer::start(&self.name);
            let mut child = command.spawn().map_err(failed)?;
            let id = child.id().unwrap_or_default();
            let group = Group(Pid::from_raw(id.cast_signed()));
            let stdout = self.drain(child.stdout.take());
            let stderr = self.drain(child.stderr.take());
            let status = async {
                // Kill the group when the program exits, since leftover processes would hold its pipes open.
                let _group = group;
                tokio::select! {
                    status = tokio::time::timeout(limit, child.wait()) => status.ok().transpose().map_err(failed),
                    fault = self.watch_memory(id) => Err(fault),
                }
            };
            let (status, stdout, stderr) = tokio::try_join!(status, stdout, stderr)?;
            Ok(Ended {
                status,
                stdout,
                stderr: String::from_utf8_lossy(&stderr).into_owned(),
            })
        };
        if self.is_cpu_bound {
            caller.wait(RUN_QUEUE.run(run))
        } else {
            caller.wait(run)
        }
    }

    /// Returns only when the memory limit is exceeded. An rlimit is not enough, because one large allocation in Go can
    /// exceed it.
    async fn watch_memory(&self, process: u32) -> Fault {
        let usage = MemoryUsage(process);
        loop {
            let bytes = with_descendants(process).into_iter().filter_map(resident_bytes).sum();
            if bytes > MAX_RENDERER_BYTES {
                return Fault::permanent(format!(
                    "{} used more than {} MiB of memory",
                    self.name,
                    MAX_RENDERER_BYTES / MIB
                ));
            }
            if usage.is_one_too_many(bytes) {
                return Fault::transient(format!(
                    "{} was stopped because other renders needed the memory too",
                    self.name
                ));
            }
            tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
        }
    }

    async fn drain(&self, pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            let read = pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await;
            read.map_err(|error| Fault::permanent(format!("could not read {}'s output: {error}", self.name)))?;
        }
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(Fault::permanent(format!(
                "{} printed more than {} MiB",
                self.name,
                MAX_OUTPUT_BYTES / MIB
            )));
        }
        Ok(bytes)
    }
}

/// The memory that each running renderer uses, by process id.
static RENDERER_BYTES: Mutex<BTreeMap<u32, usize>> = Mutex::new(BTreeMap::new());

/// A renderer's entry in [`RENDERER_BYTES`].
struct MemoryUsage(u32);

impl MemoryUsage {
    /// Records the renderer's memory, and returns whether it must be stopped. Only large renderers count, and the
    /// largest may always finish.
    fn is_one_too_many(&self, bytes: usize) -> bool {
        let mut running = lock(&RENDERER_BYTES);
        running.insert(self.0, bytes);
        let larger = running
            .iter()
            .filter(|(process, other)| (**other, **process) >= (bytes, self.0));
        bytes > SMALL_RENDERER_BYTES && larger.map(|(_, other)| other).sum::<usize>() > MAX_RENDERER_BYTES
    }
}

impl Drop for MemoryUsage {
    fn drop(&mut self) {
        lock(&RENDERER_BYTES).remove(&self.0);
    }
}

fn origin(program: &str) -> &'static str {
    match program {
        "helm" => " from https://github.com/helm/helm/releases",
        "helm3" => " by renaming a Helm 3 from https://github.com/helm/helm/releases",
        "kustomize" => " from https://github.com/kubernetes-sigs/kustomize/releases",
        "sops" => " from https://github.com/getsops/sops/releases",
        _ => "",
    }
}

fn with_descendants(process: u32) -> Vec<u32> {
    let mut all = Vec::new();
    let mut ahead = vec![process];
    while let Some(process) = ahead.pop() {
        let threads = fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten();
        for children in threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()) {
            ahead.extend(
                children
                    .split_whitespace()
                    .filter_map(|child| child.parse::<u32>().ok()),
            );
        }
        all.push(process);
    }
    all
}

/// Returns `None` except on Linux.
fn resident_bytes(process: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status
        .split_once("VmRSS:")?
        .1
        .split_whitespace()
        .next()?
        .parse::<usize>()
        .ok()?
        .checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{blocking, render::scratch::Inputs};

    async fn run(path: &'static str, arguments: &[&str]) -> Result<Exit, Fault> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        blocking::run(Duration::from_mins(1), move |caller| {
            Program::new("tool", path)
                .arguments(arguments)
                .run(&Scratch::new(&Inputs::default(), caller)?, caller)
        })
        .await
    }

    #[tokio::test]
    async fn a_program_sees_only_a_scratch_home() {
        let Ok(Exit::Success(output)) = run("/usr/bin/env", &[]).await else {
            panic!("env failed")
        };
        let output = String::from_utf8(output).unwrap();
        let variables: Vec<_> = output.lines().map(|line| line.split_once('=').unwrap()).collect();
        assert!(
            matches!(variables[..], [("GOMEMLIMIT", _), ("HOME", home), ("TMPDIR", _)] if !PathBuf::from(home).exists()),
            "{output}"
        );
    }

    #[tokio::test]
    async fn output_counts_for_nothing_after_a_failure_or_past_the_limit() {
        let failed = run("/bin/sh", &["-c", "echo 'kind: A'; exit 1"]).await.err().unwrap();
        assert_eq!(failed.message, "tool failed with exit status: 1");
        for script in ["exec /bin/cat /dev/zero", "exec /bin/cat /dev/zero >&2"] {
            let endless = run("/bin/sh", &["-c", script]).await.err().unwrap();
            assert_eq!(endless.message, "tool printed more than 32 MiB");
        }
    }

    #[tokio::test]
    async fn dropping_the_future_kills_the_program_and_what_it_started() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().await.unwrap().success());
        let script = format!("exec 3>{}; (while :; do :; done) & wait", pipe.display());
        let arguments = ["-c", &script];
        // The pipe opens once the program runs, and reaches its end only when the program and its child have died.
        let mut pipe = tokio::select! {
            _ = run("/bin/sh", &arguments) => panic!("the program ended by itself"),
            opened = tokio::task::spawn_blocking(|| fs::File::open(pipe)) => tokio::fs::File::from(opened.unwrap().unwrap()),
        };
        assert_eq!(pipe.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    }

    #[test]
    fn large_renderers_share_one_limit_and_the_largest_goes_on() {
        let [largest, large, small] = [0, 1, 2].map(|offset| MemoryUsage(u32::MAX - offset));
        assert!(!large.is_one_too_many(400 * MIB));
        assert!(!largest.is_one_too_many(800 * MIB));
        assert!(large.is_one_too_many(400 * MIB));
        assert!(!small.is_one_too_many(SMALL_RENDERER_BYTES));
        drop(largest);
        assert!(!large.is_one_too_many(400 * MIB));
    }
}

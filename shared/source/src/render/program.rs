//! Runs `helm` or `kustomize` with nothing of this process's environment.

use std::{
    env, fs,
    path::{self, PathBuf},
    process::Stdio,
    time::Duration,
};

use coracle_protocol::Fault;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::scratch::Scratch;
use crate::{
    blocking::Caller,
    limits::{MAX_OUTPUT_BYTES, MAX_RENDERER_BYTES, MIB},
};

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Program {
    name: &'static str,
    path: PathBuf,
}

pub(super) enum Exit {
    Success(Vec<u8>),
    /// What it said may quote a Secret.
    Failure {
        unredacted: String,
    },
}

impl Program {
    /// Looks at `CORACLE_<NAME>`, then on `PATH`.
    pub(super) fn find(name: &'static str) -> Result<Self, Fault> {
        let variable = format!("CORACLE_{}", name.to_uppercase());
        let on_path =
            || env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|it| it.is_file());
        let path = env::var_os(&variable).filter(|path| !path.is_empty()).map(PathBuf::from).or_else(on_path);
        match path.and_then(|path| path::absolute(path).ok()) {
            Some(path) => Ok(Self { name, path }),
            None => Err(Fault::lasting(format!("`{name}` is not on PATH; install it, or set {variable} to its path"))),
        }
    }

    /// Runs in the scratch copy of the repository, and is killed when the caller goes.
    pub(super) fn run(&self, arguments: &[String], scratch: &Scratch, caller: &Caller) -> Result<Exit, Fault> {
        let mut command = Command::new(&self.path);
        command.args(arguments).current_dir(scratch.repository()).env_clear().kill_on_drop(true);
        // Helm's and kustomize's own folders all default to somewhere in the home.
        command.env("HOME", scratch.path()).env("TMPDIR", scratch.path());
        // Has Go collect its garbage before the limit, so that only what is in use counts.
        command.env("GOMEMLIMIT", (MAX_RENDERER_BYTES / 4 * 3).to_string());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let failed = |error| Fault::lasting(format!("could not run `{}`: {error}", self.path.display()));
        caller.wait(async {
            let mut child = command.spawn().map_err(failed)?;
            let (stdout, stderr) = (self.drain(child.stdout.take()), self.drain(child.stderr.take()));
            let (stdout, stderr) = tokio::select! {
                output = async { tokio::try_join!(stdout, stderr) } => output?,
                fault = self.watch_memory(child.id().unwrap_or_default()) => return Err(fault),
            };
            let status = child.wait().await.map_err(failed)?;
            let unredacted = String::from_utf8_lossy(&stderr).into_owned();
            if status.success() {
                Ok(Exit::Success(stdout))
            } else if status.code().is_none() || unredacted.trim().is_empty() {
                Err(Fault::lasting(format!("{} failed with {status}", self.name)))
            } else {
                Ok(Exit::Failure { unredacted })
            }
        })
    }

    /// Returns only past the limit. An rlimit would not do: one large allocation of Go's can pass it.
    async fn watch_memory(&self, process: u32) -> Fault {
        while resident_bytes(process).is_none_or(|bytes| bytes <= MAX_RENDERER_BYTES) {
            tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
        }
        Fault::lasting(format!("{} used more than {} MiB of memory", self.name, MAX_RENDERER_BYTES / MIB))
    }

    async fn drain(&self, pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            let read = pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await;
            read.map_err(|error| Fault::lasting(format!("could not read {}'s output: {error}", self.name)))?;
        }
        if bytes.len() > MAX_OUTPUT_BYTES {
            return Err(Fault::lasting(format!("{} printed more than {} MiB", self.name, MAX_OUTPUT_BYTES / MIB)));
        }
        Ok(bytes)
    }
}

/// Known on Linux only.
fn resident_bytes(process: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<usize>().ok()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        blocking,
        files::{Disk, Files},
        render::scratch::Inputs,
    };

    async fn run(path: &'static str, arguments: &[&str]) -> Result<Exit, Fault> {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        blocking::run(Duration::from_mins(1), move |caller| {
            let scratch = Scratch::new(&Inputs::default(), &Files::new(&mut Disk { root: PathBuf::new() }, caller))?;
            Program { name: "tool", path: path.into() }.run(&arguments, &scratch, caller)
        })
        .await
    }

    #[tokio::test]
    async fn a_program_sees_only_a_scratch_home() {
        let Ok(Exit::Success(output)) = run("/usr/bin/env", &[]).await else { panic!("env failed") };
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
    async fn dropping_the_future_kills_the_program() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(Command::new("mkfifo").arg(&pipe).status().await.unwrap().success());
        let script = format!("exec 3>{}; while :; do :; done", pipe.display());
        let arguments = ["-c", &script];
        // The pipe opens once the program runs, and ends only when it has died.
        let mut pipe = tokio::select! {
            _ = run("/bin/sh", &arguments) => panic!("the program ended by itself"),
            opened = tokio::task::spawn_blocking(|| fs::File::open(pipe)) => tokio::fs::File::from(opened.unwrap().unwrap()),
        };
        assert_eq!(pipe.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    }
}

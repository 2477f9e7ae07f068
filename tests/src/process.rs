//! Child processes that cannot be left behind.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, File},
    io::Write,
    net::{SocketAddr, TcpStream},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, Port, port::listeners, scratch::hold_scratch, scratch_dir, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// A command that inherits no environment, and so finds none of the developer's credentials or settings.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("SAM_CLI_TELEMETRY", "0");
    command
}

/// A running program. It and its descendants are killed when this is dropped, or when this process ends in any way.
///
/// `Drop` does not run for a static or after a signal, so the killing is left to a watchdog that reads a pipe from this
/// process: the kernel closes that pipe whatever happens. If a test is failing, dropping prints the end of the log.
pub struct Process {
    name: String,
    /// Whether this is a CLI command, whose output is searched for the canary at the end.
    searched: bool,
    child: Mutex<Child>,
    watchdog: Child,
    dir: TempDir,
}

impl Process {
    /// Starts a server, with both of its outputs in one log.
    pub fn start(command: &mut Command) -> Self {
        let dir = scratch_dir("process");
        let log = File::create(dir.path().join("log")).unwrap();
        let mut process = Self::spawn(
            command
                .stdin(Stdio::null())
                .stdout(log.try_clone().unwrap())
                .stderr(log),
            dir,
        );
        process.searched = process.name == "coracle" && command.get_args().next() != Some("serve".as_ref());
        process
    }

    fn spawn(command: &mut Command, dir: TempDir) -> Self {
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap()
            .display()
            .to_string();
        // An empty `HOME` means that the program gets no home directory, as in Lambda.
        match command
            .get_envs()
            .find(|(name, _)| *name == "HOME")
            .map(|(_, home)| home.is_none_or(OsStr::is_empty))
        {
            None => command.env("HOME", dir.path()),
            Some(true) => command.env_remove("HOME"),
            Some(false) => command,
        };
        // The watchdog comes first, so that there is no moment at which the child is unguarded.
        let mut watchdog = Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh")])
            .stdin(Stdio::piped())
            .stdout(hold_scratch())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("could not start /bin/sh");
        let child = command
            .env("TMPDIR", dir.path())
            .process_group(watchdog.id().cast_signed())
            .spawn();
        let child = child.unwrap_or_else(|error| {
            let _ = watchdog.wait();
            panic!("could not start {name}: {error}")
        });
        writeln!(watchdog.stdin.as_ref().unwrap(), "{}", child.id()).unwrap();
        Self {
            name,
            searched: false,
            child: Mutex::new(child),
            watchdog,
            dir,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// The ids of the processes that the program has started.
    pub fn children(&self) -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id()))
            .into_iter()
            .flatten()
            .flatten();
        let ids: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        ids.split_whitespace().map(|id| id.parse().unwrap()).collect()
    }

    /// The most memory that the program has held. Its children's is not counted.
    pub(crate) fn peak_kib(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let (_, peak) = status.split_once("VmHWM:").unwrap();
        peak.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub(crate) fn tmp(&self) -> &Path {
        self.dir.path()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("log")).unwrap_or_default()).into_owned()
    }

    /// The end of the log, under a heading.
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        format!("---- end of the log of {} ----\n{tail}\n", self.name)
    }

    /// Like [`wait_for`], but fails at once if the program ends.
    #[track_caller]
    pub fn wait_for<O: Outcome>(&self, description: &str, mut condition: impl FnMut() -> O) -> O::Value {
        wait_for(description, || {
            if let Some(status) = self.exit_status() {
                panic!("{} ended ({status}) during the wait for {description}", self.name);
            }
            condition()
        })
    }

    pub fn listeners(&self) -> Vec<SocketAddr> {
        listeners(self.id())
    }

    /// Waits until the program listens on all of `ports`, and fails if it listens anywhere but on loopback.
    #[track_caller]
    pub fn wait_until_listening(&self, ports: &[&Port]) {
        self.wait_for(&format!("{} to listen", self.name), || {
            // Reading the kernel's table of sockets is slow, so it waits until a connection succeeds.
            if !ports.iter().all(|port| TcpStream::connect(port.address()).is_ok()) {
                return false;
            }
            let listeners = self.listeners();
            assert!(
                listeners.iter().all(|at| at.ip().is_loopback()),
                "{} listens on {listeners:?}",
                self.name
            );
            ports.iter().all(|port| listeners.contains(&port.address()))
        });
    }

    /// Sends SIGKILL to the program and its descendants, and waits for the program to be gone.
    pub fn kill(&mut self) {
        // Waiting closes the watchdog's pipe.
        let _ = self.watchdog.wait();
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("{}", self.log_tail());
        } else if self.searched {
            crate::canary::search("the CLI's output", &self.log());
        }
    }
}

/// How a command ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The exit code as a shell reports it: 128 plus the signal's number, if a signal killed the command.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.code == 0, "the command failed with {self}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let text = self.success();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("the output is not JSON ({error}):\n{text}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit code {}\n---- stdout ----\n{}---- stderr ----\n{}",
            self.code, self.stdout, self.stderr
        )
    }
}

/// Runs a command to its end, which must come within [`crate::TIMEOUT`].
#[track_caller]
pub(crate) fn run(command: &mut Command, stdin: &str) -> Output {
    // Files, unlike pipes, never fill up and need no thread to drain them.
    let dir = scratch_dir("command");
    let [input, output, log] = ["stdin", "stdout", "log"].map(|name| dir.path().join(name));
    fs::write(&input, stdin).unwrap();
    command
        .stdin(File::open(input).unwrap())
        .stdout(File::create(&output).unwrap())
        .stderr(File::create(log).unwrap());
    let process = Process::spawn(command, dir);
    let description = format!("{} {:?} to end", process.name, command.get_args().collect::<Vec<_>>());
    let status = wait_for(&description, || process.exit_status());
    let code = status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    Output {
        code,
        stdout: String::from_utf8_lossy(&fs::read(output).unwrap()).into_owned(),
        stderr: process.log(),
    }
}

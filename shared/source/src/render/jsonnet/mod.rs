//! Renders Jsonnet. The evaluator cannot be cancelled, so it runs in a child process that cannot open files and asks
//! its parent for each import.

mod child;

use std::{path::PathBuf, process::Stdio, sync::atomic::Ordering};

use base64::{Engine as _, prelude::BASE64_STANDARD};
pub(super) use child::run_if_child;
use coracle_protocol::{Fault, Jsonnet, JsonnetVariable};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
};

use super::{Job, redact::Redactor};
use crate::{
    files::{Files, Found, path},
    limits::{MAX_RENDERER_BYTES, MIB},
};

/// The only variable in a child's environment.
const MARKER: &str = "CORACLE_JSONNET_CHILD";

/// The first line that a child reads.
#[derive(Serialize, Deserialize)]
struct Task {
    file: String,
    ext_vars: Vec<JsonnetVariable>,
    tlas: Vec<JsonnetVariable>,
}

/// A line that a child writes to its parent.
#[derive(Serialize, Deserialize)]
enum ChildMessage {
    /// The parent replies with the file's real path, or null.
    Find {
        from: String,
        written: String,
    },
    /// The parent replies with the file's content in base64.
    Read(String),
    Done(String),
    Failed {
        place: String,
        cause: String,
    },
}

fn start() -> std::io::Result<Child> {
    if !child::CAN_BE_CHILD.load(Ordering::Relaxed) {
        return Err(std::io::Error::other("this program did not call `run_if_child`"));
    }
    // The link still points to the running program after an upgrade has replaced its file.
    let link = PathBuf::from("/proc/self/exe");
    let mut command = Command::new(if link.exists() { link } else { std::env::current_exe()? });
    command
        .arg0("coracle-jsonnet")
        .env_clear()
        .env(MARKER, "1")
        .current_dir("/")
        .kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
}

/// Resolves an import as Argo CD does: next to the importing file, then in the libraries from last to first, then in
/// the app's folder.
fn find(files: &mut Files<'_>, from: &str, written: &str, roots: &[String]) -> Result<Option<String>, Fault> {
    let mut refusal = None;
    for folder in std::iter::once(path::split(from).0).chain(roots.iter().rev().map(String::as_str)) {
        match path::join(folder, written).map(|wanted| files.find(&wanted)) {
            Err(outside) => refusal = Some(outside),
            Ok(found) => {
                if let Some(Found::File(real)) = found? {
                    return Ok(Some(real));
                }
            }
        }
    }
    refusal.map_or(Ok(None), Err)
}

/// Returns the file's objects as a stream of JSON.
pub(super) fn evaluate(
    files: &mut Files<'_>,
    file: &str,
    settings: &Jsonnet,
    job: &Job<'_, '_>,
) -> Result<String, Fault> {
    let expanded = |all: &[JsonnetVariable]| {
        all.iter()
            .map(|one| JsonnetVariable {
                value: job.variables.expand(&one.value),
                ..one.clone()
            })
            .collect()
    };
    let task = Task {
        file: file.to_owned(),
        ext_vars: expanded(&settings.ext_vars),
        tlas: expanded(&settings.tlas),
    };
    let roots = std::iter::once(job.path).chain(settings.libs.iter().map(String::as_str));
    let roots: Vec<_> = roots
        .map(|root| path::join("", root.trim_start_matches('/')))
        .collect::<Result<_, _>>()?;
    let caller = job.context.caller();
    let mut redactor = Redactor::default();
    task.ext_vars
        .iter()
        .chain(&task.tlas)
        .for_each(|one| redactor.allow(&one.name));

    let mut child = caller
        .wait(async { start().map_err(|error| Fault::transient(format!("could not start Jsonnet: {error}"))) })?;
    let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
    let (mut stdin, mut stdout) = pipes.ok_or_else(|| Fault::transient("Jsonnet's process has no pipes"))?;
    let mut answer = json!(task);
    loop {
        let message = caller.wait(async {
            let mut line = String::new();
            if stdin.write_all(format!("{answer}\n").as_bytes()).await.is_ok()
                && stdout.read_line(&mut line).await.is_ok()
                && line.ends_with('\n')
            {
                return serde_json::from_str(&line)
                    .map_err(|_| Fault::transient("Jsonnet's process gave an unreadable answer"));
            }
            let status = child.wait().await.map_err(Fault::transient)?;
            let limit = MAX_RENDERER_BYTES / MIB;
            Err(Fault::permanent(format!(
                "Jsonnet's evaluator ended with {status}, most likely at its limit of {limit} MiB"
            )))
        })?;
        answer = match message {
            ChildMessage::Find { from, written } => {
                redactor.allow(&format!("{from} {written}"));
                json!(find(files, &from, &written, &roots)?)
            }
            ChildMessage::Read(real) => {
                let Found::File(real) = files.require(&real)? else {
                    return Err(crate::files::missing(&real));
                };
                let bytes = job.context.plain(&real, files.read(&real)?)?;
                redactor.allow_jsonnet(&real, &bytes);
                json!(BASE64_STANDARD.encode(bytes))
            }
            ChildMessage::Done(objects) => return Ok(objects),
            ChildMessage::Failed { place, cause } => {
                return Err(Fault::permanent(format!("{place}{}", redactor.redact(&cause))));
            }
        };
    }
}

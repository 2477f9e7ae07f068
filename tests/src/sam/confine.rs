//! A Docker socket for SAM, which confines each container as Lambda would.
//!
//! SAM has no options for this: its containers run as root, on a writable root, and always join Docker's default network.

use std::{
    fs::{self, Permissions},
    io,
    net::Ipv4Addr,
    os::unix::fs::PermissionsExt,
    sync::Arc,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{UnixListener, UnixStream},
    runtime::Runtime,
};

use super::docker::{DOCKER_LABEL, engine_socket};
use crate::scratch_dir;

/// The user and group that Lambda runs functions as.
const USER: &str = "993:990";

pub(super) struct Confinement {
    pub(super) network: String,
    pub(super) gateway: Ipv4Addr,
    /// The host names that resolve to the gateway.
    pub(super) hosts: &'static [&'static str],
}

impl Confinement {
    /// Serves for as long as `runtime` lasts. Returns the socket's directory and the value for `DOCKER_HOST`.
    pub(super) fn serve(self, runtime: &Runtime) -> (TempDir, String) {
        let dir = scratch_dir("docker");
        // Whoever can open the socket commands Docker.
        fs::set_permissions(&dir, Permissions::from_mode(0o700)).unwrap();
        let path = dir.path().join("socket");
        let confinement = Arc::new(self);
        let listener = runtime.block_on(async { UnixListener::bind(&path) }).unwrap();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&confinement).pass_on(client));
            }
        });
        (dir, format!("unix://{}", path.display()))
    }

    async fn pass_on(self: Arc<Self>, client: UnixStream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let mut head = Head::read(&mut client).await?;
        let mut body = Vec::new();
        if head.path().ends_with("/containers/create") {
            body.resize(
                head.take("content-length")
                    .unwrap_or_default()
                    .parse()
                    .map_err(io::Error::other)?,
                0,
            );
            client.read_exact(&mut body).await?;
            body = self.confine(serde_json::from_slice(&body)?).to_string().into_bytes();
            head.0.push(format!("Content-Length: {}", body.len()));
        }
        // One request on each connection, so that the rest of it can be copied unread.
        let upgrade = head
            .take("connection")
            .is_some_and(|value| value.eq_ignore_ascii_case("upgrade"));
        head.0.push(format!(
            "Connection: {}\r\n\r\n",
            if upgrade { "Upgrade" } else { "close" }
        ));
        let mut engine = UnixStream::connect(engine_socket()).await?;
        engine
            .write_all(&[head.0.join("\r\n").into_bytes(), body].concat())
            .await?;
        copy_bidirectional(&mut client, &mut engine).await.map(drop)
    }

    fn confine(&self, mut container: Value) -> Value {
        container["User"] = json!(USER);
        container["Labels"][DOCKER_LABEL] = json!(self.network);
        let host = &mut container["HostConfig"];
        host["ReadonlyRootfs"] = json!(true);
        host["Tmpfs"] = json!({"/tmp": "rw,exec,mode=1777"});
        // Lambda has no /dev/shm.
        host["IpcMode"] = json!("none");
        host["CapDrop"] = json!(["ALL"]);
        host["NetworkMode"] = json!(self.network);
        host["ExtraHosts"] = self
            .hosts
            .iter()
            .map(|name| format!("{name}:{}", self.gateway))
            .collect();
        // No DNS server listens there, so no other name resolves, and AWS cannot be called by mistake.
        host["Dns"] = json!(["127.0.0.1"]);
        container
    }
}

/// The lines of an HTTP request before its body.
struct Head(Vec<String>);

impl Head {
    async fn read(client: &mut BufReader<UnixStream>) -> io::Result<Self> {
        let mut lines = client.lines();
        let mut head = Vec::new();
        loop {
            match lines.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)? {
                line if line.is_empty() => return Ok(Self(head)),
                line => head.push(line),
            }
        }
    }

    fn path(&self) -> &str {
        self.0
            .first()
            .and_then(|line| line.split([' ', '?']).nth(1))
            .unwrap_or_default()
    }

    /// Removes a header, and returns its value.
    fn take(&mut self, name: &str) -> Option<String> {
        let at = self
            .0
            .iter()
            .position(|line| line.to_ascii_lowercase().starts_with(&format!("{name}:")))?;
        Some(self.0.remove(at).split_once(':')?.1.trim().to_owned())
    }
}

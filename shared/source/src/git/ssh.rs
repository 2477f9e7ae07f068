//! `git-upload-pack` over SSH, in process.

use std::{
    cell::RefCell,
    io::{self, Read, Write},
    net::Shutdown,
    rc::Rc,
    sync::Arc,
};

use bytes::{Buf, Bytes};
use coracle_protocol::{Fault, RepoUrl, single_spaced};
use percent_encoding::percent_decode_str;
use russh::{
    AlgorithmKind, Channel, ChannelMsg, Preferred,
    client::{self, Handle, Handler, Msg},
    keys::{HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate, decode_secret_key},
};
use tokio::net::TcpStream;

use super::{known_hosts, remote::FirstFault, ssh_algorithms};
use crate::{
    blocking::Caller,
    net::{HostAuth, too_much},
};

const MAX_STDERR_BYTES: usize = 1024;
const KNOWN_HOSTS: &str = "`argocd-ssh-known-hosts-cm`";

struct Known(Vec<PublicKey>);

/// Wraps a [`Fault`], because the orphan rule forbids implementing `From<russh::Error>` for `Fault` here.
#[derive(Debug)]
struct Failed(Fault);

impl From<russh::Error> for Failed {
    fn from(error: russh::Error) -> Self {
        Self(match error {
            russh::Error::NoCommonAlgo { kind, theirs, .. } => no_common_algorithm(&kind, &theirs),
            _ => Fault::transient(format!("the SSH connection failed: {error}")),
        })
    }
}

fn no_common_algorithm(kind: &AlgorithmKind, offered: &[String]) -> Fault {
    let problem = match kind {
        AlgorithmKind::Key => format!("{KNOWN_HOSTS} has no key of a type that the host offers"),
        AlgorithmKind::Kex => "Coracle supports none of the host's SSH key exchanges".into(),
        AlgorithmKind::Cipher => "Coracle supports none of the host's SSH ciphers".into(),
        AlgorithmKind::Mac => "Coracle supports none of the host's SSH MACs".into(),
        AlgorithmKind::Compression => "Coracle supports none of the host's SSH compression methods".into(),
    };
    Fault::permanent(format!("{problem}: {}", offered.join(", ")))
}

impl Handler for Known {
    type Error = Failed;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failed> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else {
            return Ok(false);
        };
        if self.0.iter().any(|known| known.key_data() == key.key_data()) {
            return Ok(true);
        }
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        Err(Failed(Fault::permanent(format!(
            "the host's key, {fingerprint}, is not the one in {KNOWN_HOSTS}; replace it there only if you know that it has changed"
        ))))
    }
}

/// Shuts the socket down on drop. This ends russh's background task, which would otherwise wait on an unresponsive
/// host.
struct HangUp(std::net::TcpStream);

impl Drop for HangUp {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

/// The remote command's stdin and stdout.
#[derive(Clone)]
pub(super) struct Pipe(Rc<RefCell<Open>>);

struct Open {
    channel: Channel<Msg>,
    caller: Caller,
    trouble: FirstFault,
    chunk: Bytes,
    /// The start of the command's stderr.
    stderr: Vec<u8>,
    received: usize,
    max_bytes: usize,
    _connection: (Handle<Known>, HangUp),
}

/// Builds the remote command, quoting the path for the host's shell.
fn command(url: &RepoUrl) -> Result<String, Fault> {
    let mut path = url.user_and_path().1.to_owned();
    if url.as_str().contains("://") {
        path = format!(
            "{}{}",
            if path.starts_with('~') { "" } else { "/" },
            percent_decode_str(&path).decode_utf8_lossy()
        );
    }
    if path.starts_with('-') || path.contains(char::is_control) {
        return Err(Fault::permanent(
            "a repository's path may not begin with `-` or hold control characters",
        ));
    }
    Ok(format!("git-upload-pack '{}'", path.replace('\'', r"'\''")))
}

async fn open_socket(url: &RepoUrl, proxy: Option<&coracle_protocol::Proxy>) -> Result<(TcpStream, HangUp), Fault> {
    let socket = coracle_net::connect(url.host(), url.port(), proxy).await?;
    let share = || -> io::Result<_> {
        let socket = socket.into_std()?;
        socket.set_nodelay(true)?;
        Ok((TcpStream::from_std(socket.try_clone()?)?, HangUp(socket)))
    };
    share().map_err(|error| Fault::transient(format!("the connection failed: {error}")))
}

async fn start(
    HostAuth { scope: url, access, .. }: &HostAuth,
) -> Result<(Channel<Msg>, (Handle<Known>, HangUp)), Failed> {
    let permanent = |message: String| Failed(Fault::permanent(message));
    let command = command(url).map_err(Failed)?;
    let host = known_hosts::name(url.host(), url.port());
    let known = known_hosts::keys(&access.trusted, &host);
    if known.is_empty() {
        return Err(permanent(format!(
            "the key of `{host}` is not known: add what `ssh-keyscan` prints for it to {KNOWN_HOSTS}"
        )));
    }
    let key = access
        .credential
        .as_ref()
        .map(|credential| decode_secret_key(credential.password.expose(), None));
    let key = key.ok_or_else(|| {
        permanent("SSH needs a key: register one with `coracle repo add --ssh-private-key-path`".into())
    })?;
    let key =
        key.map_err(|_| permanent("its SSH key is not an RSA, ECDSA or Ed25519 key with no passphrase".into()))?;

    let preferred = Preferred {
        key: ssh_algorithms::host_key_types(&known),
        ..ssh_algorithms::preferred()
    };
    let (socket, hang_up) = open_socket(url, access.proxy.as_ref()).await.map_err(Failed)?;
    let config = Arc::new(client::Config {
        preferred,
        gex: ssh_algorithms::group_sizes()?,
        ..client::Config::default()
    });
    let mut connection = client::connect_stream(config, socket, Known(known)).await?;
    let hash = if key.algorithm().is_rsa() {
        connection
            .best_supported_rsa_hash()
            .await?
            .unwrap_or(Some(HashAlg::Sha256))
    } else {
        None
    };
    let user = Some(url.user_and_path().0)
        .filter(|user| !user.is_empty())
        .unwrap_or("git");
    if !connection
        .authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash))
        .await?
        .success()
    {
        return Err(permanent(format!(
            "the SSH key was refused for the user `{user}`; replace it with `coracle repo add`"
        )));
    }
    let channel = connection.channel_open_session().await?;
    channel.set_env(false, "GIT_PROTOCOL", "version=2").await?;
    channel.exec(true, command).await?;
    Ok((channel, (connection, hang_up)))
}

impl Pipe {
    pub(super) fn open(
        auth: &HostAuth,
        max_bytes: usize,
        trouble: &FirstFault,
        caller: &Caller,
    ) -> Result<Self, Fault> {
        let (channel, connection) = caller.wait(async { Box::pin(start(auth)).await.map_err(|failed| failed.0) })?;
        Ok(Self(Rc::new(RefCell::new(Open {
            channel,
            caller: caller.clone(),
            trouble: trouble.clone(),
            chunk: Bytes::new(),
            stderr: Vec::new(),
            received: 0,
            max_bytes,
            _connection: connection,
        }))))
    }
}

impl Open {
    fn refill(&mut self) -> Result<(), Fault> {
        while self.chunk.is_empty() {
            match self.caller.wait(async { Ok(self.channel.wait().await) })? {
                Some(ChannelMsg::Data { data }) => self.chunk = data,
                Some(ChannelMsg::ExtendedData { data, .. }) => {
                    self.stderr
                        .extend(data.iter().take(MAX_STDERR_BYTES - self.stderr.len()));
                }
                Some(ChannelMsg::Failure) => return Err(Fault::permanent("the host refuses to run `git-upload-pack`")),
                Some(ChannelMsg::Close) | None if self.stderr.is_empty() => return Ok(()),
                Some(ChannelMsg::Close) | None => {
                    let stderr = single_spaced(&String::from_utf8_lossy(&self.stderr));
                    return Err(Fault::permanent(format!("the host says: {stderr}")));
                }
                Some(_) => {}
            }
            self.received += self.chunk.len();
        }
        if self.received > self.max_bytes {
            Err(too_much(self.max_bytes))
        } else {
            Ok(())
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut open = self.0.borrow_mut();
        open.refill().map_err(|fault| open.trouble.fail(fault))?;
        let amount = open.chunk.as_ref().read(buffer)?;
        open.chunk.advance(amount);
        Ok(amount)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let open = self.0.borrow();
        let sent = open
            .caller
            .wait(async { open.channel.data(bytes).await.map_err(|error| Failed::from(error).0) });
        sent.map(|()| bytes.len()).map_err(|fault| open.trouble.fail(fault))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_argument_and_is_never_a_flag() {
        let command = |url: &str| command(&url.parse().unwrap()).ok();
        assert_eq!(
            command("git@g.test:Team/a'$(id).git").unwrap(),
            r"git-upload-pack 'Team/a'\''$(id).git'"
        );
        assert_eq!(
            command("ssh://g.test:2222/My%20Team/a").unwrap(),
            "git-upload-pack '/My Team/a'"
        );
        assert_eq!(
            [command("git@g.test:--help"), command("ssh://g.test/a%0Aid")],
            [None, None]
        );
    }
}

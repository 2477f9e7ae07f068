//! OpenSSH's `sshd` in front of the hosted repositories.

use std::{env, fs, path::PathBuf};

use tempfile::TempDir;

use super::Repo;
use crate::{Port, Process, command, paths::system_program, run, scratch_dir, tool};

/// Root's `sshd` needs a system account of its own. So root starts it as an ordinary user, in a namespace that has one.
const AS_ANOTHER_USER: &str = r#"mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@""#;

const HOST_KEYS: [(&str, &[&str]); 5] = [
    ("ed25519", &["-t", "ed25519"]),
    ("rsa", &["-t", "rsa", "-b", "2048"]),
    ("nistp256", &["-t", "ecdsa", "-b", "256"]),
    ("nistp384", &["-t", "ecdsa", "-b", "384"]),
    ("nistp521", &["-t", "ecdsa", "-b", "521"]),
];

/// A running `sshd`, which stops when dropped.
pub struct Sshd {
    _process: Process,
    port: Port,
    user: String,
    dir: TempDir,
}

impl Sshd {
    /// With `old_protocol`, clients cannot ask for Git's protocol 2, as on a stock server.
    pub fn start(old_protocol: bool) -> Self {
        Self::with_settings(if old_protocol { "" } else { "AcceptEnv GIT_PROTOCOL" })
    }

    /// Starts `sshd` with a host key of each type, and these further lines of `sshd_config`. Git keeps its defaults.
    pub fn with_settings(more: &str) -> Self {
        let dir = scratch_dir("sshd");
        let port = Port::reserve();
        let is_root = rustix::process::geteuid().is_root();
        let at = dir.path().display();
        let path = env::var("PATH").unwrap();
        let host_keys = HOST_KEYS.map(|(kind, options)| {
            keygen(options, &dir.path().join(format!("host-{kind}")));
            format!("HostKey {at}/host-{kind}")
        });
        let settings = [
            format!("ListenAddress {}\nModuliFile {at}/moduli", port.address()),
            host_keys.join("\n"),
            format!("AuthorizedKeysFile {at}/authorized\nSetEnv PATH={path} GIT_CONFIG_GLOBAL=/dev/null"),
            "PidFile none\nStrictModes no\nPasswordAuthentication no\nPerSourcePenalties no\nDisableForwarding yes"
                .into(),
            more.into(),
        ];
        for (name, text) in [
            ("config", settings.join("\n")),
            ("moduli", include_str!("moduli").into()),
            ("passwd", format!("git:x:1000:1000::{at}:/bin/sh\n")),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let sshd = tool("sshd").canonicalize().unwrap();
        let mut start = command(if is_root {
            system_program("unshare")
        } else {
            sshd.clone()
        });
        if is_root {
            start
                .args([
                    "--map-root-user",
                    "--mount",
                    "/bin/sh",
                    "-c",
                    AS_ANOTHER_USER,
                    &format!("{at}/passwd"),
                ])
                .arg(sshd);
        }
        let process = Process::start(
            start
                .env("PATH", &path)
                .args(["-D", "-e", "-f", &format!("{at}/config")]),
        );
        process.wait_until_listening(&[&port]);
        let user = if is_root {
            "git".into()
        } else {
            run(command(system_program("id")).arg("-un"), "")
                .success()
                .trim()
                .to_owned()
        };
        Self {
            _process: process,
            port,
            user,
            dir,
        }
    }

    pub fn url(&self, repo: &Repo) -> String {
        format!(
            "ssh://{}@{}{}",
            self.user,
            self.port.address(),
            repo.hosted.dir.display()
        )
    }

    /// The line of `known_hosts` for its `ed25519`, `rsa`, `nistp256`, `nistp384` or `nistp521` key, with the host's
    /// name hashed by `ssh-keygen` or not.
    pub fn known_host(&self, kind: &str, hashed: bool) -> String {
        let key = fs::read_to_string(self.dir.path().join(format!("host-{kind}.pub")));
        let file = self.dir.path().join("known");
        fs::write(&file, format!("[127.0.0.1]:{} {}", self.port.number(), key.unwrap())).unwrap();
        if hashed {
            run(command(tool("ssh-keygen")).arg("-Hf").arg(&file), "").success();
        }
        fs::read_to_string(file).unwrap()
    }

    /// Generates a key with these `ssh-keygen` options, makes it the only authorized key, and returns the private key's
    /// file.
    pub fn admit_new_key(&self, options: &[&str]) -> PathBuf {
        let key = self.dir.path().join(crate::unique("key"));
        keygen(options, &key);
        fs::copy(key.with_extension("pub"), self.dir.path().join("authorized")).unwrap();
        key
    }
}

pub(crate) fn keygen(options: &[&str], file: &std::path::Path) {
    run(
        command(tool("ssh-keygen"))
            .args(["-q", "-N", "", "-C", "rig"])
            .args(options)
            .arg("-f")
            .arg(file),
        "",
    )
    .success();
}

//! A Git host: smart HTTP over the real `git http-backend`.

mod repo;
mod server;
mod sshd;

use std::{
    env,
    process::Command,
    sync::{Arc, LazyLock},
};

use tempfile::TempDir;

use self::server::Repos;
pub use self::{
    repo::{Push, Repo},
    server::{Answer, Traffic},
    sshd::Sshd,
};
pub(crate) use self::{server::Hosted, sshd::keygen};
use crate::{
    command,
    loopback::{Listener, Server},
    paths::system_program,
    project_root, scratch_dir, unique,
};

/// A running Git host, which stops when dropped.
pub struct GitHost {
    server: Server,
    repos: Repos,
    dir: TempDir,
}

impl GitHost {
    /// The host that all of this process's tests share. Its repositories need [`unique`] names.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<GitHost> = LazyLock::new(GitHost::start);
        &SHARED
    }

    pub fn start() -> Self {
        let repos = Repos::default();
        Self {
            server: Listener::bind().serve_with(server::handle, repos.clone()),
            repos,
            dir: scratch_dir("git-host"),
        }
    }

    /// The URL that a repository has, or would have if it existed.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}.git", self.server.url)
    }

    /// A new, empty, public repository whose default branch is `main`. `path` is like `team/shop`.
    #[track_caller]
    pub fn repo(&self, path: &str) -> Repo {
        let hosted = Arc::new(Hosted {
            dir: self.dir.path().join(format!("{path}.git")),
            ..Hosted::default()
        });
        let taken = self
            .repos
            .lock()
            .unwrap()
            .insert(path.to_owned(), hosted.clone())
            .is_some();
        assert!(!taken, "there is already a repository `{path}`");
        Repo::create(self.url(path), hosted)
    }

    /// Like [`Self::repo`], but it takes `token` as the password of any user name.
    #[track_caller]
    pub fn private_repo(&self, path: &str, token: &str) -> Repo {
        let repo = self.repo(path);
        repo.require_token(Some(token));
        repo
    }
}

/// A new repository on the shared host, whose path is made unique.
#[track_caller]
pub fn unique_repo(prefix: &str) -> Repo {
    GitHost::shared().repo(&unique(prefix))
}

/// Returns a `git` command that reads no user or system configuration.
fn git() -> Command {
    let mut git = command(system_program("git"));
    git.env("PATH", env::var_os("PATH").unwrap_or_default());
    git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0")]);
    git.env("GIT_CONFIG_GLOBAL", project_root().join("tests/src/git/gitconfig"));
    for role in ["AUTHOR", "COMMITTER"] {
        git.env(format!("GIT_{role}_NAME"), "Dev")
            .env(format!("GIT_{role}_EMAIL"), "dev@example.com");
    }
    git
}

//! A hosted repository, and a developer's clone of it.

use std::{fs, path::Path, sync::Arc};

use tempfile::TempDir;

use super::{Answer, Traffic, git, server::Hosted};
use crate::{Output, run, scratch_dir};

/// A repository whose pushes go straight to the host's disk. They work whatever the host answers, and are not counted.
pub struct Repo {
    url: String,
    pub(crate) hosted: Arc<Hosted>,
    clone: TempDir,
}

/// A ref that moved: what a webhook would announce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    pub repo_url: String,
    pub default_branch: String,
    /// The full name, as in `refs/heads/main`.
    pub reference: String,
    /// [`Self::NOTHING`] for a new ref.
    pub before: String,
    /// [`Self::NOTHING`] for a deleted ref, and the tag object for an annotated tag.
    pub after: String,
    /// The commit that `after` leads to, or [`Self::NOTHING`].
    pub commit: String,
}

impl Push {
    pub const NOTHING: &str = "0000000000000000000000000000000000000000";
}

impl Repo {
    pub(super) fn create(url: String, hosted: Arc<Hosted>) -> Self {
        let repo = Self {
            url,
            hosted,
            clone: scratch_dir("clone"),
        };
        let origin = repo.hosted.dir.to_str().unwrap();
        repo.git(&["init", "--bare", "--template=", "--initial-branch=main", origin])
            .success();
        repo.git(&["init", "--template=", "--initial-branch=main"]).success();
        repo.git(&["remote", "add", "origin", origin]).success();
        repo
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The clone's work tree.
    pub fn dir(&self) -> &Path {
        self.clone.path()
    }

    /// Runs `git` in the clone, whose remote is `origin`.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> Output {
        run(git().current_dir(&self.clone).args(args), "")
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Removes a file or a directory.
    #[track_caller]
    pub fn remove(&self, path: &str) -> &Self {
        let path = self.dir().join(path);
        if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
        .expect("could not remove it");
        self
    }

    /// Moves the clone to a branch. One that does not exist starts from the current commit.
    #[track_caller]
    pub fn switch(&self, branch: &str) -> &Self {
        if self.git(&["switch", branch]).code != 0 {
            self.git(&["switch", "--create", branch]).success();
        }
        self
    }

    /// Commits the work tree, changed or not, and pushes the current branch, by force if need be.
    #[track_caller]
    pub fn push(&self, message: &str) -> Push {
        self.git(&["add", "--all", "--force"]).success();
        self.git(&["commit", "--allow-empty", "--message", message]).success();
        self.move_ref("HEAD", self.git(&["symbolic-ref", "HEAD"]).success().trim())
    }

    /// Puts a light tag on the current commit, moving it if it exists.
    #[track_caller]
    pub fn tag(&self, name: &str) -> Push {
        self.move_ref("HEAD", &format!("refs/tags/{name}"))
    }

    #[track_caller]
    pub fn annotated_tag(&self, name: &str) -> Push {
        self.git(&["tag", "--force", "--annotate", "--message", name, name])
            .success();
        let reference = format!("refs/tags/{name}");
        self.move_ref(&reference, &reference)
    }

    /// Deletes a branch on the host. The clone keeps it, so that it can be pushed again.
    #[track_caller]
    pub fn delete_branch(&self, branch: &str) -> Push {
        self.move_ref("", &format!("refs/heads/{branch}"))
    }

    #[track_caller]
    pub fn set_default_branch(&self, branch: &str) {
        self.hosted
            .git(&["symbolic-ref", "HEAD", &format!("refs/heads/{branch}")])
            .success();
    }

    /// Changes a Git setting of the host's own copy.
    #[track_caller]
    pub fn configure(&self, key: &str, value: &str) {
        self.hosted.git(&["config", key, value]).success();
    }

    /// Records another repository's commit as a submodule, under the URL that is given.
    #[track_caller]
    pub fn submodule(&self, path: &str, url: &str, commit: &str) -> &Self {
        fs::create_dir_all(self.dir().join(path)).unwrap();
        self.git(&[
            "update-index",
            "--add",
            "--cacheinfo",
            &format!("160000,{commit},{path}"),
        ])
        .success();
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&[
                "config",
                "--file=.gitmodules",
                "--",
                &format!("submodule.{path}.{key}"),
                value,
            ])
            .success();
        }
        self
    }

    /// `None` makes the repository public.
    pub fn require_token(&self, token: Option<&str>) {
        *self.hosted.token.lock().unwrap() = token.map(str::to_owned);
    }

    /// Redirects this repository's requests to `new`, as GitLab does after a rename. The token is checked first.
    pub fn rename_to(&self, new: &Self) {
        *self.hosted.renamed_to.lock().unwrap() = Some(new.url.clone());
    }

    pub fn answer(&self, answer: Answer) {
        self.hosted.answer.send_replace(answer);
    }

    pub fn traffic(&self) -> Traffic {
        *self.hosted.traffic.lock().unwrap()
    }

    #[track_caller]
    fn move_ref(&self, source: &str, reference: &str) -> Push {
        let before = self.resolve(reference);
        self.git(&["push", "--force", "origin", &format!("{source}:{reference}")])
            .success();
        Push {
            repo_url: self.url.clone(),
            default_branch: self.hosted.default_branch(),
            reference: reference.to_owned(),
            before,
            after: self.resolve(reference),
            commit: self.resolve(&format!("{reference}^{{commit}}")),
        }
    }

    fn resolve(&self, revision: &str) -> String {
        let found = self.hosted.git(&["rev-parse", "--verify", "--quiet", revision]);
        if found.code == 0 {
            found.stdout.trim()
        } else {
            Push::NOTHING
        }
        .to_owned()
    }
}

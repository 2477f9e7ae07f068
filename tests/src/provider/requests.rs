//! Pull and merge requests, and the refs that the host keeps for them.

use std::collections::HashMap;

use coracle_protocol::GitProvider;

use super::project::Project;

#[derive(Clone)]
pub(super) struct Request {
    pub(super) number: u64,
    pub(super) title: String,
    pub(super) branch: String,
    pub(super) target: String,
    pub(super) from_fork: bool,
    pub(super) open: bool,
    pub(super) labels: Vec<String>,
    pub(super) head: String,
    /// The target branch's commit.
    pub(super) base: String,
    /// The last trial merge, which may be out of date.
    pub(super) trial: Option<Trial>,
}

#[derive(Clone)]
pub(super) struct Trial {
    parents: [String; 2],
    /// `None` after a conflict.
    pub(super) commit: Option<String>,
}

impl Request {
    /// Whether the pull request can be merged. `None` until a merge of its current commits has been tried.
    pub(super) fn mergeable(&self) -> Option<bool> {
        let trial = self
            .trial
            .as_ref()
            .filter(|trial| trial.parents.each_ref() == [&self.base, &self.head]);
        trial.map(|trial| trial.commit.is_some())
    }

    pub(super) fn merge_commit(&self) -> Option<&str> {
        self.trial.as_ref()?.commit.as_deref()
    }
}

impl Project {
    pub(super) fn request(&self, number: u64) -> Option<&Request> {
        self.requests.iter().find(|request| request.number == number)
    }

    #[track_caller]
    pub(super) fn request_mut(&mut self, number: u64) -> &mut Request {
        self.requests
            .iter_mut()
            .find(|request| request.number == number)
            .expect("no such request")
    }

    #[track_caller]
    pub(super) fn open(&mut self, branch: &str, target: &str, from_fork: bool) -> u64 {
        let number = self.requests.len() as u64 + 1;
        self.requests.push(Request {
            number,
            title: format!("Merge {branch}"),
            branch: branch.to_owned(),
            target: target.to_owned(),
            from_fork,
            open: true,
            labels: Vec::new(),
            head: String::new(),
            base: String::new(),
            trial: None,
        });
        self.follow_branches();
        let Request { head, base, .. } = self.request(number).unwrap();
        assert!(
            !head.is_empty() && !base.is_empty(),
            "push `{branch}` and `{target}` first"
        );
        number
    }

    fn reference(&self, number: u64, name: &str) -> String {
        let folder = if self.provider == GitProvider::GitHub {
            "pull"
        } else {
            "merge-requests"
        };
        format!("refs/{folder}/{number}/{name}")
    }

    pub(super) fn follow_branches(&mut self) {
        let branches: HashMap<_, _> = self.hosted.branches().into_iter().collect();
        let mut requests = std::mem::take(&mut self.requests);
        for request in requests.iter_mut().filter(|request| request.open) {
            if let Some(base) = branches.get(&request.target) {
                request.base.clone_from(base);
            }
            let Some(head) = branches.get(&request.branch) else {
                continue;
            };
            if *head != request.head {
                self.hosted
                    .git(&["update-ref", &self.reference(request.number, "head"), head])
                    .success();
                request.head.clone_from(head);
            }
            if request.from_fork {
                self.hosted
                    .git(&["update-ref", "-d", &format!("refs/heads/{}", request.branch)])
                    .success();
            }
        }
        self.requests = requests;
    }

    /// After a conflict the ref stays at the last merge that worked.
    pub(super) fn try_merge(&mut self, number: u64) {
        let reference = self.reference(number, "merge");
        let due = |request: &&mut Request| request.number == number && request.open && request.mergeable().is_none();
        let Some(request) = self.requests.iter_mut().find(due) else {
            return;
        };
        let base = &request.base;
        let head = &request.head;
        let merged = self.hosted.git(&["merge-tree", "--write-tree", base, head]);
        let commit = (merged.code != 1).then(|| {
            let tree = merged.success();
            let message = format!("Merge {head} into {base}");
            let commit = self
                .hosted
                .git(&["commit-tree", tree.trim(), "-p", base, "-p", head, "-m", &message])
                .success();
            self.hosted.git(&["update-ref", &reference, commit.trim()]).success();
            commit.trim().to_owned()
        });
        request.trial = Some(Trial {
            parents: [base.clone(), head.clone()],
            commit,
        });
    }

    /// Lists the open pull requests, the closed ones, or with `None` both. The newest is first unless `ascending`.
    pub(super) fn list_requests(&mut self, open: Option<bool>, ascending: bool) -> Vec<Request> {
        self.follow_branches();
        let wanted = self
            .requests
            .iter()
            .filter(|request| open.is_none_or(|open| request.open == open))
            .cloned();
        let listed = if ascending {
            wanted.collect()
        } else {
            wanted.rev().collect()
        };
        if let Some(number) = self.closing.take() {
            self.request_mut(number).open = false;
        }
        listed
    }
}

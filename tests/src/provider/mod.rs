//! GitHub's or GitLab's API, for one repository of the Git host, with the limits and refusals that they document.

mod events;
mod github;
mod gitlab;
mod project;
mod repositories;
mod requests;
mod server;

use std::{
    sync::{Arc, MutexGuard},
    time::{Duration, Instant},
};

use coracle_protocol::GitProvider;
use serde_json::Value;
use tokio::sync::watch;

pub use self::events::RequestAction;
use self::{
    project::{Author, Project},
    server::{Hold, Shared},
};
use crate::{
    GitHubApp, Repo, Webhook,
    canary::search,
    loopback::{Listener, Server},
    scratch::random_token,
};

/// A fake Git provider, which stops when dropped.
pub struct FakeProvider {
    _server: Server,
    shared: Arc<Shared>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderStatus {
    pub context: String,
    /// The state, as the provider spells it.
    pub state: String,
    pub description: String,
    /// The ref of GitLab's pipeline.
    pub reference: Option<String>,
    pub pipeline: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderComment {
    pub id: u64,
    /// Whether the comment was written with the token, or by the App.
    pub ours: bool,
    pub body: String,
    pub edits: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiCall {
    pub method: String,
    /// The path, with its query.
    pub path: String,
    pub status: u16,
}

impl ApiCall {
    pub fn is_write(&self) -> bool {
        !["GET", "HEAD"].contains(&self.method.as_str())
    }
}

impl FakeProvider {
    /// The repository's number, on either host.
    pub const PROJECT_ID: u64 = 278;

    /// Starts the fake. Anyone may read if the repository is public. Pages hold 2 items at most.
    pub fn start(provider: GitProvider, repo: &Repo) -> Self {
        let listener = Listener::bind();
        let project = Project::new(provider, listener.url(), repo, random_token());
        let shared = Arc::new(Shared {
            project: project.into(),
            hold: watch::Sender::new(Hold::Nothing),
        });
        Self {
            _server: listener.serve_with(server::handle, shared.clone()),
            shared,
        }
    }

    fn project(&self) -> MutexGuard<'_, Project> {
        self.shared.project.lock().unwrap()
    }

    pub fn provider(&self) -> GitProvider {
        self.project().provider
    }

    /// Returns the API's URL, shaped like that of GitHub Enterprise Server or of a GitLab under a sub-path.
    pub fn api(&self) -> String {
        let project = self.project();
        format!("{}{}", project.origin, project.prefix())
    }

    /// Returns the repository's path, such as `team/shop`.
    pub fn path(&self) -> String {
        self.project().path.clone()
    }

    /// Returns the API token, which contains the canary. Pass it to [`Repo::require_token`] to make Git require it too.
    pub fn token(&self) -> String {
        self.project().token.clone()
    }

    /// Makes this API issue the App's tokens, and accept them within their permissions.
    pub fn install(&self, app: &GitHubApp) {
        self.project().app = Some(app.shared.clone());
    }

    /// Renames the repository. The old API path then redirects, and the Git URL stays the same.
    pub fn rename(&self, path: &str) {
        let mut project = self.project();
        project.old_path = Some(std::mem::replace(&mut project.path, path.to_owned()));
    }

    /// Adds repositories with no commit to the organization or the group.
    pub fn add_empty_repositories(&self, names: &[&str]) {
        self.project()
            .empty_repositories
            .extend(names.iter().map(ToString::to_string));
    }

    /// Opens a pull request for a pushed branch, and returns its number. The pull request follows later pushes.
    #[track_caller]
    pub fn open(&self, branch: &str, target: &str) -> u64 {
        self.project().open(branch, target, false)
    }

    /// Opens a pull request and removes its pushed branch from the repository, so that only the pull request's ref
    /// holds the commit. For a new commit, push the branch again and call [`Self::update`].
    #[track_caller]
    pub fn open_from_fork(&self, branch: &str, target: &str) -> u64 {
        self.project().open(branch, target, true)
    }

    /// Moves the pull request's head to what was pushed, and returns that commit.
    #[track_caller]
    pub fn update(&self, number: u64) -> String {
        let mut project = self.project();
        project.follow_branches();
        project.request(number).expect("no such request").head.clone()
    }

    /// Replaces the pull request's labels.
    #[track_caller]
    pub fn label(&self, number: u64, labels: &[&str]) {
        self.project().request_mut(number).labels = labels.iter().map(ToString::to_string).collect();
    }

    #[track_caller]
    pub fn close(&self, number: u64) {
        self.project().request_mut(number).open = false;
    }

    /// Closes the pull request just after the next page of pull requests is served.
    pub fn close_between_pages(&self, number: u64) {
        self.project().closing = Some(number);
    }

    /// Returns the webhook for the pull request in its current state, signed with the webhook secret.
    #[track_caller]
    pub fn event(&self, number: u64, action: RequestAction, secret: &str) -> Webhook {
        let mut project = self.project();
        project.follow_branches();
        events::webhook(
            &project,
            project.request(number).expect("no such request"),
            action,
            secret,
        )
    }

    /// Returns the accepted commit statuses, oldest first, after searching them for the canary.
    #[track_caller]
    pub fn statuses(&self, commit: &str) -> Vec<ProviderStatus> {
        let statuses = self.project().statuses.get(commit).cloned().unwrap_or_default();
        search("a commit status", &format!("{statuses:?}"));
        statuses
    }

    /// Returns the comments, oldest first, after searching them for the canary.
    #[track_caller]
    pub fn comments(&self, number: u64) -> Vec<ProviderComment> {
        let project = self.project();
        let comments = project
            .comments
            .iter()
            .filter(|comment| comment.request == number)
            .map(|comment| ProviderComment {
                id: comment.id,
                ours: matches!(comment.author, Author::Token | Author::App),
                body: comment.body.clone(),
                edits: comment.edits,
            });
        let comments: Vec<_> = comments.collect();
        drop(project);
        search("a comment", &format!("{comments:?}"));
        comments
    }

    /// Adds a comment by another user. On GitHub the user writes through the App, as anyone who has authorised it can.
    pub fn comment_as_stranger(&self, number: u64, body: &str) -> u64 {
        self.project().add_comment(number, Author::Stranger, body).id
    }

    pub fn delete_comment(&self, id: u64) {
        self.project().comments.retain(|comment| comment.id != id);
    }

    /// Returns the webhooks in the form that the provider's API accepts, so their secrets are included.
    pub fn hooks(&self) -> Vec<Value> {
        self.project().hooks.clone()
    }

    /// Adds a webhook as if it were made by hand, and gives it an `id`.
    pub fn add_hook(&self, hook: Value) {
        self.project().add_hook(hook);
    }

    /// Makes GitHub refuse a webhook that subscribes to this event, as an older Enterprise Server does.
    pub fn refuse_hook_event(&self, event: &str) {
        self.project().hook_events.retain(|known| *known != event);
    }

    /// Returns every API request so far, including refused requests and those whose reply is held.
    pub fn calls(&self) -> Vec<ApiCall> {
        self.project().calls.clone()
    }

    /// On GitLab, a status that names no pipeline joins this one from now on.
    pub fn start_pipeline(&self) {
        self.project().newest_pipeline += 1;
    }

    /// While the provider is down, it answers 503.
    pub fn set_down(&self, down: bool) {
        self.project().down = down;
    }

    /// Takes the token's permission to write, or gives it back.
    pub fn set_writable(&self, writable: bool) {
        self.project().writable = writable;
    }

    /// Answers 429 to that many writes.
    pub fn limit_next_writes(&self, writes: usize, retry_after: Duration) {
        self.project().limited_writes = (writes, retry_after);
    }

    /// Exhausts the hourly rate limit, which resets after this long.
    pub fn use_up_allowance(&self, reset_after: Duration) {
        self.project().spent_until = Some(Instant::now() + reset_after);
    }

    /// Resets GitHub's limits of 80 writes a minute and 500 an hour, as if an hour had passed.
    pub fn forget_writes(&self) {
        self.project().writes.clear();
    }

    /// The next write that succeeds takes effect, but is not answered until [`Self::release`].
    pub fn hold_next_write(&self) {
        self.hold_next_write_to("");
    }

    /// Like [`Self::hold_next_write`], for the next write whose path contains this text: `statuses`, or `comments` on
    /// GitHub and `notes` on GitLab.
    pub fn hold_next_write_to(&self, part: &str) {
        self.shared.hold.send_replace(Hold::Next(part.to_owned()));
    }

    pub fn is_holding(&self) -> bool {
        *self.shared.hold.borrow() == Hold::Holding
    }

    pub fn release(&self) {
        self.shared.hold.send_replace(Hold::Nothing);
    }
}

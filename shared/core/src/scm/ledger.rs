//! Tracks what a Git provider should show, what was last sent to it, and when more may be sent.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use coracle_protocol::{AppName, Backoff, CommitStatus, Fault, RepoUrl, Revision, StatusState, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Hasher,
    app::{Report, Topic, Undelivered},
    util::text::some_of,
};

/// A commit that changes more apps than this gets one summary status.
const MOST_APPS_NAMED: usize = 10;
/// How long a commit's first statuses wait for other apps, in case there are enough for a summary.
const GATHERING: Duration = Duration::from_secs(10);
/// How long a summary waits for apps that have not processed the commit, before it reports success.
pub const PENDING_APPS_TIMEOUT: Duration = Duration::from_mins(15);
/// GitHub allows 80, but the token may be shared with other repositories.
const WRITES_A_MINUTE: usize = 60;
const MINUTE: Duration = Duration::from_mins(1);
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(4), 2, Duration::from_mins(15));
/// A delivery that has been failing for this long is dropped.
const GIVE_UP: Duration = Duration::from_hours(72);
/// How many finished commits are kept. As many failed commits are kept too, because a retry may still succeed.
const SETTLED_KEPT: usize = 20;
const MOST_KEPT: usize = 500;
const SUMMARY: &str = "";
const PREVIEW: &str = "-preview";

/// One write to the Git provider.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// `name` is appended to the repository's status context.
    Status {
        commit: Revision,
        name: String,
        status: CommitStatus,
    },
    Comment {
        number: u64,
        known: Option<u64>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ledger {
    pub url: Option<RepoUrl>,
    /// Oldest first.
    commits: Vec<Commit>,
    comments: BTreeMap<u64, Comment>,
    /// The times of the writes in the last minute.
    writes: Vec<Timestamp>,
    /// Set while the host is down or rate-limits Coracle. Nothing is sent.
    outage: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Commit {
    id: Revision,
    since: Timestamp,
    apps: BTreeMap<AppName, (Timestamp, CommitStatus)>,
    /// By pull request number, because several pull requests can have the same head commit.
    previews: BTreeMap<u64, Verdict>,
    previewed: Vec<AppName>,
    /// The last status sent under each name. `None` from just before a write until it is known to have succeeded.
    sent: BTreeMap<String, Option<CommitStatus>>,
    trouble: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Verdict {
    at: Timestamp,
    status: CommitStatus,
    open: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Comment {
    id: Option<u64>,
    due: bool,
    apps: Vec<AppName>,
    trouble: Option<Trouble>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Trouble {
    cause: String,
    since: Timestamp,
    tries: u32,
    until: Timestamp,
}

impl Trouble {
    fn after(earlier: Option<Self>, fault: &Fault, asked: Option<Duration>, now: Timestamp) -> Self {
        let (since, tries) = earlier.map_or((now, 0), |earlier| (earlier.since, earlier.tries.saturating_add(1)));
        let delay = RETRY_BACKOFF.jittered(tries, now).max(asked.unwrap_or_default());
        Self {
            cause: fault.message.clone(),
            since,
            tries,
            until: now + delay,
        }
    }
}

fn until(trouble: Option<&Trouble>) -> Timestamp {
    trouble.map(|trouble| trouble.until).unwrap_or_default()
}

/// Returns an app's status name. Long names are shortened, because GitHub and GitLab allow 255 characters.
fn name_of(app: &AppName) -> String {
    match app.as_str().get(..180) {
        Some(start) => format!("/{start}-{:.8}", Hasher::public().of(app).as_str()),
        None => format!("/{app}"),
    }
}

impl Commit {
    fn with(&self, state: StatusState) -> Vec<&AppName> {
        self.apps
            .iter()
            .filter(|(_, (_, status))| status.state == state)
            .map(|(name, _)| name)
            .collect()
    }

    fn summary(&self, awaited: bool) -> CommitStatus {
        let [failed, pending, abandoned] =
            [StatusState::Failure, StatusState::Pending, StatusState::Abandoned].map(|state| self.with(state));
        let all = self.apps.len();
        let first = failed.first().and_then(|name| self.apps.get(*name));
        let status = if let Some((_, first)) = first {
            let names = some_of(&failed, ", ");
            StatusState::Failure.because(format!(
                "{} of {all} apps failed ({names}): {}",
                failed.len(),
                first.description
            ))
        } else if awaited || !pending.is_empty() {
            StatusState::Pending.because("Deploying many apps: see `coracle app list`")
        } else if abandoned.is_empty() {
            StatusState::Success.because(format!("{all} apps are Synced and Healthy"))
        } else {
            StatusState::Abandoned.because(format!("{} of {all} apps were superseded or stopped", abandoned.len()))
        };
        // While apps are pending, do not resend the summary only because its counts changed.
        let sent = self.sent.get(SUMMARY).and_then(Option::as_ref);
        sent.filter(|sent| sent.state == status.state && (awaited || !pending.is_empty()))
            .cloned()
            .unwrap_or(status)
    }

    /// Returns the worst result among the open pull requests, so that a second one cannot clear the first one's
    /// failure.
    fn preview(&self) -> Option<&Verdict> {
        let from_best = [
            StatusState::Abandoned,
            StatusState::Success,
            StatusState::Pending,
            StatusState::Failure,
        ];
        self.previews
            .values()
            .max_by_key(|one| (one.open, from_best.iter().position(|state| *state == one.status.state)))
    }

    /// Whether the statuses still wait for apps that have not processed the commit.
    fn waits_for_pending_apps(&self, now: Timestamp) -> bool {
        let timeout = if self.apps.len() > MOST_APPS_NAMED {
            PENDING_APPS_TIMEOUT
        } else {
            GATHERING
        };
        !self.apps.is_empty() && now < self.since + timeout
    }

    fn unsent(&self, awaited: bool) -> Vec<Delivery> {
        let many = self.apps.len() > MOST_APPS_NAMED;
        let own = self
            .apps
            .iter()
            .map(|(app, (_, status))| (name_of(app), status.clone()));
        let own = own.filter(|(name, _)| self.sent.contains_key(name) || !(many || awaited));
        let summary = many.then(|| (SUMMARY.to_owned(), self.summary(awaited)));
        let preview = self
            .preview()
            .map(|verdict| (PREVIEW.to_owned(), verdict.status.clone()));
        let wanted = own.chain(summary).chain(preview);
        let changed = wanted.filter(|(name, status)| self.sent.get(name).and_then(Option::as_ref) != Some(status));
        changed
            .map(|(name, status)| Delivery::Status {
                commit: self.id.clone(),
                name,
                status,
            })
            .collect()
    }

    fn is_settled(&self) -> bool {
        let blocks = self
            .preview()
            .is_some_and(|one| one.open && one.status.state != StatusState::Success);
        !blocks && self.with(StatusState::Pending).is_empty() && self.unsent(false).is_empty()
    }
}

impl Ledger {
    fn commit(&mut self, id: &Revision, now: Timestamp) -> Option<&mut Commit> {
        if self.commits.iter().all(|commit| commit.id != *id) {
            self.commits.push(Commit {
                id: id.clone(),
                since: now,
                apps: BTreeMap::new(),
                previews: BTreeMap::new(),
                previewed: Vec::new(),
                sent: BTreeMap::new(),
                trouble: None,
            });
        }
        self.commits.iter_mut().find(|commit| commit.id == *id)
    }

    pub fn take(&mut self, Report { url, at, topic }: Report, now: Timestamp) {
        self.url = Some(url);
        match topic {
            Topic::App { name, commit, status } => {
                if let Some(commit) = self.commit(&commit, now)
                    && commit.apps.get(&name).is_none_or(|(known, _)| *known <= at)
                {
                    // A merge group's commit is known from its preview, long before any app deploys it.
                    if commit.apps.is_empty() {
                        commit.since = now;
                    }
                    commit.apps.insert(name, (at, status));
                }
            }
            Topic::Preview {
                number,
                commit,
                status,
                apps,
            } => {
                if let Some(commit) = self.commit(&commit, now)
                    && commit.previews.get(&number).is_none_or(|known| known.at <= at)
                {
                    commit.previews.insert(number, Verdict { at, status, open: true });
                    commit.previewed = apps;
                }
            }
            Topic::Left { number, commit } => {
                if let Some(known) = self.commits.iter_mut().find(|known| known.id == commit)
                    && let Some(own) = known.previews.get_mut(&number)
                    && own.at <= at
                {
                    own.at = at;
                    own.open = false;
                    if own.status.state == StatusState::Pending {
                        own.status = StatusState::Abandoned.because("The pull request has changed, or was closed");
                    }
                }
            }
            Topic::Comment { number, apps } => {
                let comment = self.comments.entry(number).or_default();
                comment.due = true;
                comment.apps = apps;
            }
        }
    }

    /// Returns the report's commit if the report's app is not yet recorded for it.
    pub fn lacks(&self, report: &Report) -> Option<Revision> {
        let Topic::App { name, commit, .. } = &report.topic else {
            return None;
        };
        (!self
            .commits
            .iter()
            .any(|known| known.id == *commit && known.apps.contains_key(name)))
        .then(|| commit.clone())
    }

    /// Whether the caller needs to work out `awaited`: the commits that some subscribed app has not processed yet.
    pub fn waits_for_pending_apps(&self, now: Timestamp) -> bool {
        self.commits.iter().any(|commit| commit.waits_for_pending_apps(now))
    }

    /// Returns each unsent delivery with its earliest send time, ignoring the host's rate limit and outages.
    fn unsent(&self, awaited: &BTreeSet<Revision>, now: Timestamp) -> Vec<(Timestamp, Delivery)> {
        let mut all = Vec::new();
        for (&number, comment) in self.comments.iter().filter(|(_, comment)| comment.due) {
            let delivery = Delivery::Comment {
                number,
                known: comment.id,
            };
            all.push((until(comment.trouble.as_ref()), delivery));
        }
        for commit in &self.commits {
            for delivery in commit.unsent(awaited.contains(&commit.id) && commit.waits_for_pending_apps(now)) {
                all.push((until(commit.trouble.as_ref()), delivery));
            }
        }
        // Deliveries that have failed go last, because they may be the cause of the failure.
        all.sort_by_key(|(from, _)| *from);
        all
    }

    /// Returns the deliveries to send. Save the ledger before sending them, so that a posted status is never forgotten.
    pub fn begin(&mut self, awaited: &BTreeSet<Revision>, now: Timestamp) -> Vec<Delivery> {
        self.writes.retain(|at| now < *at + MINUTE);
        let room = if now < until(self.outage.as_ref()) {
            0
        } else {
            WRITES_A_MINUTE.saturating_sub(self.writes.len())
        };
        let ready = self.unsent(awaited, now).into_iter().filter(|(from, _)| *from <= now);
        let ready: Vec<_> = ready.map(|(_, delivery)| delivery).take(room).collect();
        for delivery in &ready {
            if let Delivery::Status { commit, name, .. } = delivery {
                self.commit(commit, now)
                    .map(|commit| commit.sent.insert(name.clone(), None));
            }
        }
        ready
    }

    fn trouble_of(&mut self, delivery: &Delivery, now: Timestamp) -> Option<&mut Option<Trouble>> {
        match delivery {
            Delivery::Status { commit, .. } => self.commit(commit, now).map(|commit| &mut commit.trouble),
            Delivery::Comment { number, .. } => self.comments.get_mut(number).map(|comment| &mut comment.trouble),
        }
    }

    /// Whether this delivery must wait because an earlier one failed.
    pub fn is_put_off(&mut self, delivery: &Delivery, now: Timestamp) -> bool {
        now < until(self.outage.as_ref())
            || self
                .trouble_of(delivery, now)
                .is_some_and(|own| now < until(own.as_ref()))
    }

    /// Records a successful delivery. `id` is the comment's id, if it was a comment.
    pub fn delivered(&mut self, delivery: &Delivery, id: Option<u64>, now: Timestamp) {
        self.writes.push(now);
        self.outage = None;
        self.trouble_of(delivery, now).map(Option::take);
        match delivery.clone() {
            Delivery::Status { commit, name, status } => {
                self.commit(&commit, now)
                    .map(|commit| commit.sent.insert(name, Some(status)));
            }
            Delivery::Comment { number, .. } => {
                self.comments.insert(
                    number,
                    Comment {
                        id,
                        ..Comment::default()
                    },
                );
            }
        }
    }

    /// Records a failed delivery. A rejected commit or comment blocks no others. `asked` is the host's `Retry-After`.
    pub fn record_failure(&mut self, delivery: &Delivery, fault: &Fault, asked: Option<Duration>, now: Timestamp) {
        self.writes.push(now);
        let is_outage = fault.transient || asked.is_some();
        self.outage = is_outage.then(|| Trouble::after(self.outage.take(), fault, asked, now));
        if let Some(own) = self.trouble_of(delivery, now).filter(|_| asked.is_none()) {
            *own = Some(Trouble::after(own.take(), fault, None, now));
        }
    }

    /// Drops finished entries, and returns when there is next work to do.
    pub fn finish(&mut self, awaited: &BTreeSet<Revision>, now: Timestamp) -> Option<Timestamp> {
        let hopeless = |trouble: &Option<Trouble>| trouble.as_ref().is_some_and(|one| now.since(one.since) > GIVE_UP);
        self.commits.retain(|commit| !hopeless(&commit.trouble));
        self.comments.retain(|_, comment| !hopeless(&comment.trouble));
        for failed in [false, true] {
            let is_spare =
                |commit: &Commit| commit.with(StatusState::Failure).is_empty() != failed && commit.is_settled();
            let surplus = self
                .commits
                .iter()
                .filter(|commit| is_spare(commit))
                .count()
                .saturating_sub(SETTLED_KEPT);
            self.commits
                .extract_if(.., |commit| is_spare(commit))
                .take(surplus)
                .for_each(drop);
        }
        self.commits.drain(..self.commits.len().saturating_sub(MOST_KEPT));
        // A comment whose id is forgotten is found again by its marker.
        let surplus = self.comments.len().saturating_sub(MOST_KEPT);
        self.comments
            .extract_if(.., |_, comment| !comment.due)
            .take(surplus)
            .for_each(drop);

        let first = self.unsent(awaited, now).into_iter().map(|(from, _)| from).min();
        let spent = self
            .writes
            .iter()
            .rev()
            .nth(WRITES_A_MINUTE - 1)
            .map(|at| *at + MINUTE)
            .unwrap_or_default();
        let sending = first.map(|from| from.max(spent).max(until(self.outage.as_ref())).max(now));
        // An app whose render is unchanged sends no report when it processes the commit, so check again on a timer.
        let waiting = self
            .commits
            .iter()
            .filter(|commit| awaited.contains(&commit.id) && commit.waits_for_pending_apps(now));
        let rechecks = waiting.map(|commit| now + (now.since(commit.since) / 4).clamp(Duration::from_secs(1), MINUTE));
        rechecks.chain(sending).min()
    }

    pub fn undelivered(&self) -> Undelivered {
        let mut undelivered = Undelivered::default();
        let commits = self
            .commits
            .iter()
            .filter(|commit| !commit.unsent(false).is_empty())
            .map(|commit| {
                (
                    "a commit status",
                    &commit.trouble,
                    commit.apps.keys().chain(&commit.previewed).cloned().collect::<Vec<_>>(),
                )
            });
        let comments = self.comments.values().filter(|comment| comment.due);
        for (what, own, apps) in
            commits.chain(comments.map(|one| ("a preview's comment", &one.trouble, one.apps.clone())))
        {
            if let Some((url, trouble)) = self.url.as_ref().zip(self.outage.as_ref().or(own.as_ref())) {
                let message = format!(
                    "{what} for `{url}` was not delivered, and is tried again: {}",
                    trouble.cause
                );
                undelivered.add(&message, apps);
            }
        }
        undelivered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, commit};

    #[test]
    fn a_commit_that_was_previewed_still_waits_for_its_other_apps() {
        let commit = commit('1');
        let status = StatusState::Success.because("fine");
        let preview = Topic::Preview {
            number: 1,
            commit: commit.clone(),
            status: status.clone(),
            apps: Vec::new(),
        };
        let app = Topic::App {
            name: "shop".parse().unwrap(),
            commit,
            status,
        };
        let merged_at = at(3600);
        let mut ledger = Ledger::default();
        for (at, topic) in [(at(0), preview), (merged_at, app)] {
            let url = "https://git.example.test/org/repo".parse().unwrap();
            ledger.take(Report { url, at, topic }, at);
        }
        assert!(ledger.waits_for_pending_apps(merged_at));
        assert!(!ledger.waits_for_pending_apps(merged_at + GATHERING));
    }

    #[test]
    fn the_status_name_of_a_long_app_name_is_as_in_format_3() {
        let name = name_of(&"a".repeat(200).parse().unwrap());
        assert_eq!(name, format!("/{}-11b0fdeb", "a".repeat(180)));
    }
}

//! Small components of pages. Each is a template, so its content is escaped.

use askama::{Template, filters::HtmlSafe};
use coracle_core::Json;
use coracle_host::SystemClock;
use coracle_protocol::{
    AppName, AppStatus, Application, Clock, ClusterKey, Condition, ConditionType, DEFAULT_CLUSTER_NAME, HealthStatus,
    OperationPhase, OperationState, Reason, Revision, SyncStatus, Timestamp,
};

use crate::app::fields::whole_revision;

pub(super) fn now() -> Timestamp {
    SystemClock.now()
}

/// A severity, from most to least urgent. Each has its own icon as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Bad,
    Unknown,
    Warn,
    Drift,
    Busy,
    Paused,
    Idle,
    Good,
}

impl std::fmt::Display for Tone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Template)]
#[template(
    ext = "html",
    source = r##"<span class="badge {{ tone }}"><svg aria-hidden="true"><use href="#i-{{ tone }}"/></svg>{{ word }}</span>"##
)]
pub(super) struct Badge {
    pub(super) tone: Tone,
    word: String,
}

impl HtmlSafe for Badge {}

impl Tone {
    pub(super) fn says(self, word: impl Into<String>) -> Badge {
        Badge {
            tone: self,
            word: word.into(),
        }
    }
}

impl Badge {
    pub(super) fn sync(status: SyncStatus) -> Self {
        match status {
            SyncStatus::Synced => Tone::Good.says("Synced"),
            SyncStatus::OutOfSync => Tone::Drift.says("Out of sync"),
            SyncStatus::Unknown => Tone::Unknown.says("Unknown"),
        }
    }

    pub(super) fn health(status: HealthStatus) -> Self {
        let tone = match status {
            HealthStatus::Healthy => Tone::Good,
            HealthStatus::Suspended => Tone::Paused,
            HealthStatus::Progressing => Tone::Busy,
            HealthStatus::Missing => Tone::Warn,
            HealthStatus::Degraded => Tone::Bad,
            HealthStatus::Unknown => Tone::Unknown,
        };
        tone.says(status.to_string())
    }

    pub(super) fn operation(operation: &OperationState) -> Self {
        match (operation.phase, &operation.reason) {
            (OperationPhase::Running, _) => Tone::Busy.says("Running"),
            (OperationPhase::Succeeded, _) => Tone::Good.says("Succeeded"),
            (_, Some(Reason::Superseded)) => Tone::Idle.says("Superseded"),
            (_, Some(Reason::Terminated)) => Tone::Bad.says("Terminated"),
            (_, Some(Reason::TimedOut)) => Tone::Bad.says("Timed out"),
            (phase, _) => Tone::Bad.says(phase.to_string()),
        }
    }

    /// Labels a condition in words: `SyncError` becomes "Sync error".
    pub(super) fn condition(condition: &Condition) -> Self {
        let name = condition.kind.to_string();
        let tone = match condition.kind {
            ConditionType::PausedNotice => Tone::Paused,
            _ if name.ends_with("Error") => Tone::Bad,
            _ if name.ends_with("Warning") => Tone::Warn,
            _ => Tone::Idle,
        };
        let letters = name
            .trim_end_matches("Notice")
            .trim_end_matches("Warning")
            .chars()
            .enumerate();
        let spaced = |(at, c): (usize, char)| {
            if at > 0 && c.is_ascii_uppercase() {
                vec![' ', c.to_ascii_lowercase()]
            } else {
                vec![c]
            }
        };
        let word: String = letters.flat_map(spaced).collect();
        tone.says(if tone == Tone::Warn && !word.contains(' ') {
            format!("{word} warning")
        } else {
            word
        })
    }
}

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ at }}" title="{{ at }}">{{ words }}</time>"#
)]
pub(super) struct When {
    at: Timestamp,
    words: String,
}

impl HtmlSafe for When {}

impl When {
    pub(super) fn new(at: Timestamp) -> Self {
        let words = match (at.since(now()).as_secs(), now().since(at).as_secs()) {
            (0, 0..5) => "just now".to_owned(),
            (0, seconds @ ..60) => format!("{seconds} s ago"),
            (0, seconds @ ..3600) => format!("{} min ago", seconds / 60),
            (0, seconds @ ..172_800) => format!("{} h ago", seconds / 3600),
            (0, seconds) => format!("{} days ago", seconds / 86400),
            _ => format!("in {}", span(now(), at)),
        };
        Self { at, words }
    }
}

pub(super) fn span(from: Timestamp, to: Timestamp) -> String {
    match to.since(from).as_secs() {
        0 => "under 1 s".to_owned(),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// A revision, with its commit's message and author where they are known.
#[derive(Template)]
#[template(path = "commit.html")]
pub(super) struct Commit {
    revision: Revision,
    message: String,
    author: String,
}

impl HtmlSafe for Commit {}

impl Commit {
    pub(super) fn new(app: &Application, first: &Revision, all: &[Revision]) -> Self {
        let revision = whole_revision(first, all);
        let AppStatus {
            sync, commits, history, ..
        } = &app.status;
        let deployed = history
            .iter()
            .filter(|entry| entry.revision == *first)
            .find_map(|entry| entry.commit.as_ref());
        // Commits to other apps also advance the revision, so fall back to the last commit that changed this app.
        let current = commits.last().filter(|_| sync.revision.as_ref() == Some(first));
        let note = commits
            .iter()
            .find(|note| note.is_of(&revision))
            .or(deployed)
            .or(current);
        let (message, author) = note
            .map(|note| (note.message.clone(), note.author.clone()))
            .unwrap_or_default();
        Self {
            revision,
            message,
            author,
        }
    }

    pub(super) fn of_operation(app: &Application, operation: &OperationState) -> Option<Self> {
        let result = &operation.sync_result;
        Some(Self::new(app, result.revision.as_ref()?, &result.revisions))
    }

    pub(super) fn compared(app: &Application) -> Option<Self> {
        let sync = &app.status.sync;
        Some(Self::new(app, sync.revision.as_ref()?, &sync.revisions))
    }
}

/// Returns the app's path. `_` replaces the `/` after a namespace, since names cannot contain `_`.
pub(super) fn link(app: &AppName) -> String {
    format!("/apps/{}", app.instance())
}

pub(super) fn project(app: &Application) -> &str {
    app.spec.non_empty("/project").unwrap_or("default")
}

pub(super) fn cluster(app: &Application) -> &str {
    match app.spec.text("/destination/server") {
        "" => app.spec.text("/destination/name"),
        server if ClusterKey::new(server).is_default() => DEFAULT_CLUSTER_NAME,
        server => server.trim_start_matches("https://"),
    }
}

pub(super) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

//! Commit statuses and pull request comments: over hours, at scale, and when workers die.

use std::{collections::BTreeMap, sync::MutexGuard, time::Duration};

use coracle_protocol::{
    Clock, ConditionType, Message, PullRequest, Revision,
    StatusState::{self, Failure, Success},
};
use serde_json::json;

use crate::{
    fate::{InjectedFault, contains_any, lines_with},
    git::{Folder, maps, repo_key},
    provider::GitProvider,
    stories::count,
    world::{A_WHILE, URL, World, numbered_apps, simulate},
};

impl World {
    pub(crate) fn provider(&self) -> MutexGuard<'_, GitProvider> {
        self.outside.provider.lock().unwrap()
    }

    pub(crate) async fn report_on(&self, apps: usize) {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "stringData": {"url": URL, "password": "CANARY"},
            "metadata": {
                "name": "repository",
                "labels": {"argocd.argoproj.io/secret-type": "repository"},
                "annotations": {"coracle/forge": "github", "coracle/previews": "true"},
            },
        });
        self.push("*", maps("a", "0"));
        // The first sweep publishes the key that seals the token.
        self.run_for(Duration::from_secs(65)).await;
        self.define(&[secret]).await;
        self.define(&numbered_apps(apps)).await;
        self.run_for(Duration::from_mins(3)).await;
    }

    /// Opens a pull request without sending a webhook, and returns its head commit.
    pub(crate) fn open_request(&self, number: u64, app: &str, folder: &Folder) -> Revision {
        let (head, merge) = self.outside.git().open_request(URL, number, app, folder);
        let (title, author, branch, labels) = Default::default();
        let request = PullRequest {
            number,
            title,
            author,
            branch,
            target_branch: "main".into(),
            head: head.clone(),
            labels,
            from_fork: false,
        };
        self.provider().requests.push((request, merge));
        head
    }
}

fn only(name: &str, state: StatusState) -> BTreeMap<String, StatusState> {
    [(name.to_owned(), state)].into()
}

#[test]
fn two_hundred_apps_get_one_status_and_a_quiet_hour_makes_no_call() {
    simulate(1, async |world| {
        world.report_on(200).await;
        let head = world.open_request(1, "*", &maps("a", "asked"));
        let before = world.provider().writes.len();
        world.push("*", maps("a", "1"));
        world.run_for(Duration::from_mins(10)).await;
        assert_eq!(world.provider().shows(&world.head()), only("coracle", Success));
        assert_eq!(
            world.provider().description(&world.head()),
            "200 apps are Synced and Healthy"
        );
        assert_eq!(world.provider().shows(&head), only("coracle-preview", Success));
        assert_eq!(world.provider().description(&head), "200 to change");
        let writes = world.provider().writes.len() - before;
        let refused = world.provider().refused;
        assert!(writes <= 6 && refused == 0, "{writes} writes, {refused} refused");

        let hour = world.run_for(Duration::from_hours(1)).await;
        let noise = lines_with(&hour, &["forge ", "outbox#", "preview#"]);
        assert!(noise.is_empty(), "{noise:#?}");
    });
}

#[test]
fn a_burst_of_commits_is_paced_and_leaves_none_pending() {
    simulate(2, async |world| {
        world.report_on(9).await;
        let mut commits = Vec::new();
        for number in 1..=12 {
            world.push("*", maps("a", &number.to_string()));
            commits.push(world.head());
            world.run_for(Duration::from_secs(3)).await;
        }
        world.run_for(Duration::from_mins(6)).await;
        let provider = world.provider();
        assert!(
            provider.writes.len() > 100 && provider.refused == 0,
            "{} writes, {} refused",
            provider.writes.len(),
            provider.refused
        );
        assert!(
            commits
                .iter()
                .flat_map(|commit| provider.shows(commit))
                .all(|(_, state)| state != StatusState::Pending)
        );
        assert_eq!(
            provider.shows(&commits[11]).into_values().collect::<Vec<_>>(),
            [Success; 9]
        );
    });
}

#[test]
fn a_git_providers_retry_after_is_honoured_and_slows_no_sync() {
    simulate(1, async |world| {
        world.report_on(1).await;
        world.provider().closed_until = world.fate.now() + Duration::from_mins(20);
        for value in ["1", "2"] {
            world.push("*", maps("a", value));
            world.run_for(Duration::from_secs(5)).await;
            assert_eq!(world.contents(), [format!("app0-a={value}")]);
        }
        let warnings = async || {
            world
                .status("app0")
                .await
                .conditions
                .iter()
                .filter(|one| one.kind == ConditionType::ReportWarning)
                .count()
        };
        world.run_for(Duration::from_mins(19)).await;
        assert_eq!(warnings().await, 1);
        world.run_for(Duration::from_mins(3)).await;
        assert_eq!(warnings().await, 0);
        assert_eq!(world.provider().refused, 1);
        assert_eq!(world.provider().shows(&world.head()), only("coracle/app0", Success));
    });
}

/// Lets `survived` writes for reports pass and kills the worker at the next. Returns that write, if there is one.
fn reports_dying(survived: usize, blow: InjectedFault) -> Option<String> {
    simulate(1, async |world| {
        world.report_on(1).await;
        let struck = world.fate.strike_write(survived, blow, |call| {
            contains_any(&call.what, &["forge", "outbox", "report#", "preview", "request"])
        });
        world.push("app0", maps("a", "1"));
        world.run_for(A_WHILE).await;
        let head = world.open_request(7, "app0", &Folder::Malformed);
        world.announce(Message::PullRequestChanged(vec![repo_key(URL)]));
        world.run_for(A_WHILE).await;
        world.fate.relent();
        let struck = struck.get()?.clone();
        world.run_for(Duration::from_mins(6)).await;
        let commit = world.head();
        let provider = world.provider();
        let case = format!("{blow:?} write {survived}, {struck}");
        assert_eq!(provider.shows(&commit), only("coracle/app0", Success), "{case}");
        assert_eq!(provider.shows(&head), only("coracle-preview", Failure), "{case}");
        assert!(
            matches!(provider.comments.as_slice(), [(7, text)] if text.contains("it is malformed")),
            "{case}"
        );
        Some(struck)
    })
}

#[test]
fn a_worker_killed_before_or_after_any_write_of_a_report_still_reports() {
    for blow in [InjectedFault::DieBefore, InjectedFault::DieAfter] {
        let struck: Vec<_> = (0..).map_while(|survived| reports_dying(survived, blow)).collect();
        for write in [
            "report#",
            r#"send {"wake":{"outbox""#,
            "forge status",
            "forge comment",
            "state#preview",
        ] {
            assert!(count(&struck, write) > 0, "never died at {write}: {struck:?}");
        }
    }
}

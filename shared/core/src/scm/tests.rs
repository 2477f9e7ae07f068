use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{
    Fault, HealthStatus,
    HealthStatus::{Degraded, Healthy, Progressing},
    Revision, StatusState,
    StatusState::{Abandoned, Failure, Pending, Success},
    SyncStatus,
    SyncStatus::{OutOfSync, Synced},
};

use super::{Delivery, Ledger};
use crate::{
    app::{AppState, Report, Reported, Topic},
    fixtures::{app, at, commit, compared, digest, failed_attempt, operation, resolved, snapshot},
    sync::{Operation, OperationStatus, Outcome},
};

fn state(digit: char, render: &str, sync: SyncStatus, health: HealthStatus) -> AppState {
    let mut state = AppState {
        refs: vec![resolved(0, digit)],
        snapshot: Some(snapshot(digest(render))),
        ..compared()
    };
    let summary = &mut state.comparison.as_mut().unwrap().summary;
    summary.sync = sync;
    summary.health = health.into();
    state
}

fn broken(digit: char, cause: &str) -> AppState {
    let mut state = state(digit, "stale", Synced, Healthy);
    state.attempt = failed_attempt(&format!("at {}: {cause}", commit(digit).short()));
    state
}

/// Returns the statuses that an app deployed at commit `1` reports as it goes through these states, a minute apart.
fn statuses(states: &[AppState]) -> Vec<(char, StatusState)> {
    let mut reported = Reported::default();
    let mut reports = Vec::new();
    let deployed = state('1', "a", Synced, Healthy);
    reported.observe(&deployed);
    for (minute, state) in (0..).zip(states) {
        if let Some(commits) = reported.observe(state) {
            reports.extend(reported.turn_to(&app().name, commits, at(minute * 60)));
        }
        reports.extend(reported.update(&app().name, state, false, at(minute * 60)));
    }
    let word = |report: Report| match report.topic {
        Topic::App { commit, status, .. } => Some((commit.as_str().chars().next()?, status.state)),
        _ => None,
    };
    reports.into_iter().filter_map(word).collect()
}

#[test]
fn only_a_commit_that_changes_the_render_gets_a_status() {
    assert_eq!(
        statuses(&[state('1', "a", OutOfSync, Degraded), state('2', "a", Synced, Healthy)]),
        []
    );
    assert_eq!(statuses(&[state('1', "defined anew", OutOfSync, Healthy)]), []);
    let cured = [
        state('2', "b", OutOfSync, Degraded),
        state('3', "b", Synced, Healthy),
        state('3', "b", Synced, Degraded),
    ];
    assert_eq!(statuses(&cured), [('2', Pending), ('2', Success)]);
    let superseded = [
        state('2', "b", OutOfSync, Healthy),
        state('3', "c", Synced, Degraded),
        state('3', "c", Synced, Healthy),
    ];
    assert_eq!(
        statuses(&superseded),
        [('2', Pending), ('2', Abandoned), ('3', Failure), ('3', Success)]
    );
}

#[test]
fn a_broken_render_is_blamed_on_the_commit_that_broke_it() {
    let fixed = state('5', "a", Synced, Healthy);
    let story = [
        broken('2', "a typo"),
        broken('3', "a typo"),
        broken('4', "another"),
        fixed,
    ];
    assert_eq!(statuses(&story), [('2', Failure), ('4', Failure), ('5', Success)]);
    assert_eq!(statuses(&[broken('1', "no cluster"), broken('2', "no cluster")]), []);
}

#[test]
fn an_app_that_is_not_healthy_by_its_deadline_has_failed() {
    let mut slow = state('2', "b", Synced, Progressing);
    let status = OperationStatus::Ended {
        at: at(0),
        outcome: Outcome::success(String::new()),
    };
    slow.operation = Some(Operation {
        render: digest("b"),
        status,
        deadline: at(100),
        ..operation()
    });
    assert_eq!(statuses(&[slow.clone(), slow.clone()]), [('2', Pending)]);
    assert_eq!(
        statuses(&[slow.clone(), slow.clone(), slow]),
        [('2', Pending), ('2', Failure)]
    );
}

fn report(number: usize, digit: char, state: StatusState, second: i64) -> Report {
    let topic = Topic::App {
        name: format!("app{number}").parse().unwrap(),
        commit: commit(digit),
        status: state.because(""),
    };
    about(topic, second)
}

fn about(topic: Topic, second: i64) -> Report {
    Report {
        url: app().sources()[0].repo_url.clone(),
        at: at(second),
        topic,
    }
}

fn send(ledger: &mut Ledger, awaited: &BTreeSet<Revision>, second: i64) -> Vec<(String, StatusState)> {
    let deliveries = ledger.begin(awaited, at(second));
    let sent = |delivery: Delivery| {
        ledger.delivered(&delivery, None, at(second));
        if let Delivery::Status { name, status, .. } = delivery {
            Some((name, status.state))
        } else {
            None
        }
    };
    deliveries.into_iter().filter_map(sent).collect()
}

#[test]
fn an_in_doubt_status_is_completed_and_a_summary_waits_for_pending_apps() {
    let mut ledger = Ledger::default();
    let awaited = BTreeSet::from([commit('1')]);
    ledger.take(report(0, '1', Pending, 0), at(0));
    assert_eq!(ledger.begin(&awaited, at(0)), []);
    // The worker crashes before it gets the response.
    assert_eq!(ledger.begin(&awaited, at(10)).len(), 1);
    (0..12).for_each(|number| ledger.take(report(number, '1', Success, 20), at(20)));
    ledger.take(report(3, '1', Pending, 5), at(20));
    assert_eq!(
        send(&mut ledger, &awaited, 20),
        [("/app0".into(), Success), (String::new(), Pending)]
    );
    assert!(ledger.finish(&awaited, at(20)).is_some());
    assert_eq!(send(&mut ledger, &BTreeSet::new(), 30), [(String::new(), Success)]);
    assert_eq!(ledger.finish(&BTreeSet::new(), at(30)), None);
}

#[test]
fn a_rejected_commit_blocks_no_other_and_is_eventually_dropped() {
    let mut ledger = Ledger::default();
    let none = BTreeSet::new();
    ledger.take(report(0, '1', Success, 0), at(0));
    ledger.take(report(1, '2', Success, 0), at(0));
    let both = ledger.begin(&none, at(0));
    ledger.record_failure(&both[0], &Fault::permanent("no such commit"), None, at(0));
    assert_eq!(send(&mut ledger, &none, 1), [("/app1".into(), Success)]);
    let warned = |ledger: &Ledger, app: &str| ledger.undelivered().conditions(&app.parse().unwrap()).count();
    assert_eq!((warned(&ledger, "app0"), warned(&ledger, "app1")), (1, 0));
    assert_eq!(ledger.finish(&none, at(1) + Duration::from_hours(72)), None);
    assert_eq!(warned(&ledger, "app0"), 0);
}

#[test]
fn a_failing_delivery_blocks_no_other() {
    let mut ledger = Ledger::default();
    let none = BTreeSet::new();
    let comment = Topic::Comment {
        number: 1,
        apps: Vec::new(),
    };
    ledger.take(about(comment, 0), at(0));
    ledger.take(report(0, '1', Success, 0), at(0));
    let first = ledger.begin(&none, at(0)).remove(0);
    ledger.record_failure(&first, &Fault::transient("HTTP 502"), None, at(0));
    assert_eq!(ledger.begin(&none, at(1)), []);
    assert!(matches!(ledger.begin(&none, at(5)).as_slice(), [Delivery::Status { .. }, last] if *last == first));
}

#[test]
fn a_second_pull_request_for_a_commit_cannot_clear_the_first_ones_failure() {
    let mut ledger = Ledger::default();
    let none = BTreeSet::new();
    let mut take = |second, topic| {
        ledger.take(about(topic, second), at(second));
        send(&mut ledger, &none, second).pop().map(|(_, state)| state)
    };
    let preview = |number, state: StatusState| Topic::Preview {
        number,
        commit: commit('1'),
        status: state.because(""),
        apps: Vec::new(),
    };
    let left = |number| Topic::Left {
        number,
        commit: commit('1'),
    };
    assert_eq!(take(0, preview(1, Failure)), Some(Failure));
    assert_eq!(take(1, preview(2, Success)), None);
    assert_eq!(take(2, left(1)), Some(Success));
    assert_eq!(take(3, preview(3, Pending)), Some(Pending));
    assert_eq!(take(4, left(3)), Some(Success));
}

#[test]
fn a_commit_that_needed_no_sync_has_a_deadline_too() {
    let stuck = state('2', "b", Synced, Progressing);
    assert_eq!(statuses(&vec![stuck.clone(); 15]), [('2', Pending)]);
    assert_eq!(statuses(&vec![stuck; 17]), [('2', Pending), ('2', Failure)]);
}

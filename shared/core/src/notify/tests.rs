use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{
    Fault, HealthStatus,
    HealthStatus::Healthy,
    Reason, Secret, Settings, SyncStatus,
    SyncStatus::{OutOfSync, Synced},
};
use serde_json::{Value, json};

use super::{
    Address, DeliveryAction, DeliveryState, Draft, MAP_NAME, Notification, NotificationConfig, NotificationSettings,
    SECRET_NAME, Subscribers, slack, substituted, webhook,
};
use crate::{
    app::{
        AppState, Event, Trigger,
        Trigger::{Degraded, Deleted, Deployed, Drifted, Recovered, SyncFailed, SyncRunning, SyncSucceeded, Unknown},
        requeue::app_due,
    },
    apply::migration,
    diff::SnapshotRef,
    fixtures,
    fixtures::{at, commit, digest, snapshot},
    sync::{Operation, Outcome},
    util::Sealed,
};

fn rendered(state: &mut AppState, render: char) {
    let render = digest(&render.to_string());
    state.snapshot = Some(SnapshotRef {
        files_digest: render.clone(),
        ..snapshot(render)
    });
}

fn start(state: &mut AppState, id: &str, digit: char) {
    rendered(state, digit);
    let render = digest(&digit.to_string());
    state.operation = Some(Operation {
        id: id.into(),
        revision: Some(commit(digit)),
        intent: render.clone(),
        render,
        ..fixtures::operation()
    });
}

fn end(state: &mut AppState, reason: Option<Reason>) {
    let outcome = reason.map_or_else(
        || Outcome::success(String::new()),
        |reason| Outcome::failure(reason, "no"),
    );
    state.end_operation(&[], outcome, &mut Vec::new(), at(1));
}

fn events(state: &mut AppState, sync: SyncStatus, health: HealthStatus) -> Vec<Trigger> {
    let summary = &mut state.comparison.as_mut().unwrap().summary;
    summary.sync = sync;
    summary.health = health.into();
    state.events(at(1)).iter().map(|event| event.trigger).collect()
}

#[test]
fn a_revision_is_deployed_once_and_only_when_synced_and_healthy() {
    let state = &mut fixtures::compared();
    start(state, "a", '1');
    assert_eq!(events(state, Synced, Healthy), [SyncRunning]);
    end(state, None);
    assert_eq!(events(state, Synced, HealthStatus::Progressing), [SyncSucceeded]);
    assert_eq!(events(state, Synced, HealthStatus::Suspended), []);
    assert_eq!(events(state, Synced, Healthy), [Deployed]);
    assert_eq!(events(state, OutOfSync, HealthStatus::Degraded), [Degraded, Drifted]);
    assert_eq!(events(state, Synced, HealthStatus::Progressing), []);
    assert_eq!(events(state, Synced, HealthStatus::Degraded), []);
    start(state, "b", '1');
    end(state, None);
    assert_eq!(events(state, Synced, Healthy), [SyncSucceeded, Recovered]);
    // A new commit does not count as drift.
    rendered(state, '2');
    assert_eq!(events(state, OutOfSync, Healthy), []);
}

#[test]
fn a_fix_is_not_blamed_and_deployed_waits_for_a_first_status_but_not_for_pruning() {
    let state = &mut fixtures::compared();
    rendered(state, '1');
    assert_eq!(events(state, Synced, HealthStatus::Degraded), [Degraded]);
    rendered(state, '2');
    assert_eq!(events(state, OutOfSync, HealthStatus::Degraded), []);
    start(state, "a", '2');
    end(state, None);
    state.caught_up = true;
    state.note_health(true, at(2));
    assert_eq!(events(state, OutOfSync, Healthy), [SyncSucceeded, Recovered]);
    let due = app_due(state, None, &Settings::default(), at(2));
    assert_eq!(due, at(21));
    state.note_health(true, due);
    assert_eq!(events(state, OutOfSync, Healthy), [Deployed]);
}

#[test]
fn while_git_is_down_an_app_can_turn_degraded_and_it_recovers_only_when_git_is_back() {
    let state = &mut fixtures::compared();
    rendered(state, '1');
    assert_eq!(events(state, Synced, Healthy), []);
    state.attempt.as_mut().unwrap().failure = Some(Fault::transient("503").into());
    // The cluster was not read, so the stored health is out of date.
    assert_eq!(events(state, Synced, HealthStatus::Degraded), []);
    state.compared_offline = true;
    assert_eq!(events(state, Synced, HealthStatus::Degraded), [Degraded]);
    assert_eq!(events(state, Synced, HealthStatus::Degraded), []);
    assert_eq!(events(state, Synced, Healthy), []);
    state.attempt.as_mut().unwrap().failure = None;
    state.compared_offline = false;
    assert_eq!(events(state, Synced, Healthy), [Recovered]);
}

#[test]
fn escaped_text_cannot_mention_a_slack_group() {
    assert_eq!(
        slack::escape("@oncall, a@b.test (@here)"),
        "@\u{200b}oncall, a@b.test (@\u{200b}here)"
    );
}

#[test]
fn retries_count_as_one_failure_and_a_superseded_sync_as_none() {
    let state = &mut fixtures::compared();
    for (id, digit, reason, expected) in [
        ("a", '1', Reason::Superseded, &[][..]),
        ("b", '2', Reason::ApplyFailed, &[SyncFailed]),
        ("c", '2', Reason::ApplyFailed, &[]),
        ("d", '3', Reason::TimedOut, &[SyncFailed]),
    ] {
        start(state, id, digit);
        end(state, Some(reason));
        assert_eq!(events(state, OutOfSync, Healthy), expected, "{id}");
    }
}

fn config_map(data: Value) -> Value {
    let mut map = fixtures::config_map(MAP_NAME);
    map["data"] = data;
    map
}

fn stored(object: &Value, old: Option<&NotificationSettings>) -> NotificationSettings {
    let draft = Draft::read_lenient(object, &mut Vec::new()).unwrap();
    let sealed = draft.literals.keys().map(|_| Sealed::new("sealed".into())).collect();
    draft.define(sealed, old)
}

#[test]
fn no_literal_secret_is_kept_readable_or_quoted_and_an_export_keeps_it() {
    let map = config_map(json!({
        "service.slack": "token: CANARY\nsigningSecret: CANARY\nCANARY-1: x",
        "service.teams": "recipientUrls: {a: CANARY}",
        "service.webhook.a": "url: https://x.test/CANARY/$id\nbasicAuth: {username: CANARY, password: $pass}\nheaders:\n\
                              - {name: Authorization, value: Bearer $key}\n- {name: X, value: CANARY $key}",
        "service.webhook.b": "url: [CANARY",
        "service.webhook.c": "headers: CANARY",
        "service.webhook.d": "url:CANARY",
        "other": "CANARY",
    }));
    let mut notices = Vec::new();
    Draft::read_lenient(&map, &mut notices).unwrap();
    let errors = Draft::read(&map, &mut Vec::new()).unwrap_err();
    let first = stored(&map, None);
    let export = first.exported().unwrap();
    let shown = json!([errors, notices, first, export]).to_string();
    assert!(
        !shown.contains("CANARY") && shown.contains("Bearer $key") && errors.len() == 3,
        "{shown}"
    );
    assert_eq!(json!(stored(&export, Some(&first)).values), json!(first.values));
    assert!(first.lacks().is_none() && stored(&export, None).lacks().unwrap().contains("`service.slack/token`"));
}

#[test]
fn an_import_carries_both_over_without_the_keys_that_cannot_be_read() {
    let labels = json!({"app.kubernetes.io/part-of": "argocd"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET_NAME, "labels": labels}, "data": {"a": "Yg=="}});
    let map = config_map(json!({"service.slack": "token: $a", "template.bad": "message: ["}));
    let (report, documents) = migration::plan(&[map, secret], &[], &Settings::default(), false);
    assert!(
        report.items[0].notes[0].contains("`template.bad`") && report.items[1].notes.is_empty(),
        "{report:?}"
    );
    assert_eq!(
        documents
            .iter()
            .map(|one| stored(one, None).imported)
            .collect::<Vec<_>>(),
        [true; 2]
    );
}

fn subscribers(annotations: &[(&str, &str)]) -> Subscribers {
    let map = config_map(json!({
        "service.slack.chat": "token: x",
        "service.webhook.ci": "url: $missing",
        "defaultTriggers": "[on-deployed]",
        "defaultTriggers.chat": "[on-drifted]",
        "trigger.on-deleted": "- send: [gone]",
        "trigger.on-created": "- when: app.metadata.labels.env == 'staging'",
    }));
    let annotations: Value = annotations
        .iter()
        .map(|(name, value)| (format!("notifications.argoproj.io/{name}"), *value))
        .collect();
    Subscribers::of(
        &NotificationConfig::new([stored(&map, None)]),
        &json!({"metadata": {"annotations": annotations}}),
        None,
    )
}

#[test]
fn every_form_of_annotation_subscribes() {
    let listed = "- trigger: [on-recovered]\n  destinations: [{service: chat, recipients: [b]}]";
    let found = subscribers(&[
        ("subscribe.chat", " a; b;"),
        ("subscribe.eventbridge", ""),
        ("subscriptions", listed),
    ]);
    let expected = json!({"chat:a": ["drifted"], "chat:b": ["drifted", "recovered"], "eventbridge": ["deployed"]});
    assert_eq!((json!(found.triggers), found.problems.len()), (expected, 0));
    let notified = |ends: Trigger| {
        found.addresses(&Event {
            ends: [ends].into(),
            ..Event::new(Recovered, at(0), None, "")
        })
    };
    assert_eq!(
        json!([notified(Drifted), notified(Degraded)]),
        json!([[["chat:a", true], ["chat:b", false]], []])
    );
}

#[test]
fn what_cannot_be_served_is_named() {
    let many = (0..40).map(|number| number.to_string()).collect::<Vec<_>>().join(";");
    for (name, value, words) in [
        ("subscribe.on-deployed.slack", "a", "defines no such service"),
        ("subscribe.on-deployed.chat", "", "names no channel"),
        ("subscribe.on-deployed.sns", "https://example.test", "a topic's ARN"),
        ("subscribe.on-deployed.ci", "", "no value for `missing`"),
        ("subscribe.on-deleted.chat", "a", "no `template.gone`"),
        ("subscribe.on-created.chat", "a", "its `when` reads `metadata.labels`"),
        ("subscribe.on-payday.chat", "a", "`on-payday` is not one of"),
        ("subscribe.a.b.c", "a", "is not `subscribe.TRIGGER.SERVICE`"),
        ("subscriptions", "- trigger: [on-deployed]", "`destinations`"),
        ("subscribe.chat", &many, "only the first 30"),
    ] {
        let problems = subscribers(&[(name, value)]).problems;
        assert!(
            problems.len() == 1 && problems.first().unwrap().contains(words),
            "{name}: {problems:?}"
        );
    }
}

fn notification(app: &str, trigger: Trigger, seconds: i64) -> Notification {
    let event = Event::new(trigger, at(seconds), Some(commit('1')), "");
    Notification {
        app: app.parse().unwrap(),
        view: json!({}),
        event,
        quiet: false,
    }
}

/// Simulates an address's steps, with each notification arriving at its event's time. Returns the messages that the
/// host accepted.
fn play(
    delivery: &mut DeliveryState,
    mut coming: Vec<Notification>,
    chat: bool,
    host: impl Fn(&Notification) -> Option<Fault>,
) -> Vec<String> {
    let mut now = at(0);
    let mut notifications = Vec::new();
    let mut taken = Vec::new();
    loop {
        notifications.extend(coming.extract_if(.., |notification| notification.event.at <= now));
        let done = match delivery.next(&notifications, chat, now) {
            DeliveryAction::Wait(_) if notifications.is_empty() && coming.is_empty() => return taken,
            DeliveryAction::Wait(until) => {
                now = until
                    .into_iter()
                    .chain(coming.first().map(|notification| notification.event.at))
                    .min()
                    .unwrap();
                continue;
            }
            DeliveryAction::Discard(spent) => spent,
            DeliveryAction::Send(chosen) => {
                let message: Vec<_> = chosen.iter().map(|index| &notifications[*index]).collect();
                if let Some(fault) = host(message[0]) {
                    delivery.failed(&message, &fault, None, now);
                    continue;
                }
                let apps: String = message.iter().map(|notification| notification.app.as_str()).collect();
                taken.push(format!(
                    "{} {apps} {:?}",
                    now.since(at(0)).as_secs(),
                    message[0].event.trigger
                ));
                delivery.delivered(&message, None, now);
                chosen
            }
        };
        for index in done.into_iter().rev() {
            notifications.remove(index);
        }
    }
}

#[test]
fn a_repeated_problem_is_delayed_dropped_on_recovery_and_blocks_no_deployment() {
    let story = |triggers: &[Trigger], quiet: bool| {
        let notifications = triggers.iter().zip(0..).map(|(trigger, seconds)| Notification {
            quiet: quiet && *trigger == Recovered,
            ..notification("a", *trigger, seconds)
        });
        play(&mut DeliveryState::default(), notifications.collect(), false, |_| None)
    };
    assert_eq!(
        story(&[Degraded, Recovered, Degraded, Recovered], false),
        ["0 a Degraded", "1 a Recovered"]
    );
    assert_eq!(
        story(&[Degraded, Recovered, Degraded, Deployed, Degraded], false)[2..],
        ["3 a Deployed", "600 a Degraded"]
    );
    assert_eq!(
        story(&[Degraded, Recovered, Degraded, Recovered], true),
        ["0 a Degraded"]
    );
    assert_eq!(
        story(&[Unknown, Recovered, Unknown, Deleted], false)[2..],
        ["3 a Deleted"]
    );
}

#[test]
fn a_chat_groups_similar_events_keeps_each_apps_order_and_gets_six_messages_a_minute() {
    let mut notifications = vec![
        notification("a", Degraded, 0),
        notification("z", Recovered, 0),
        notification("z", Degraded, 0),
    ];
    notifications.extend(["b", "c", "d"].map(|app| notification(app, Degraded, 0)));
    assert_eq!(
        play(&mut DeliveryState::default(), notifications, true, |_| None),
        ["0 abcd Degraded", "1 z Recovered", "2 z Degraded"]
    );
    let trickle = (0..100).map(|number| notification(&format!("a{number}"), Deployed, number / 2));
    let taken = play(&mut DeliveryState::default(), trickle.collect(), true, |_| None);
    assert_eq!(
        (taken.len(), taken.concat().matches('a').count()),
        (7, 100),
        "{taken:?}"
    );
}

#[test]
fn a_failing_notification_is_dropped_in_time_reported_and_blocks_only_its_own_app() {
    for (fault, within) in [
        (Fault::permanent("no"), 1500..2400),
        (Fault::transient("no"), 86_400..86_701),
    ] {
        let mut delivery = DeliveryState::default();
        let notifications = vec![
            notification("a", Drifted, 0),
            notification("b", Deployed, 0),
            notification("a", Deployed, 900),
        ];
        let taken = play(&mut delivery, notifications, false, |notification| {
            (notification.event.trigger == Drifted).then(|| fault.clone())
        });
        let seconds: Vec<u32> = taken
            .iter()
            .map(|line| line.split(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(seconds[0] <= 2 && within.contains(&seconds[1]), "{taken:?}");
        let shown = json!(delivery.undelivered(&Address("ci".into()), &[]));
        assert_eq!(shown, json!({"`on-drifted` for `ci` was given up: no": ["a"]}));
    }
}

#[test]
fn retry_after_delays_every_notification() {
    let mut delivery = DeliveryState::default();
    let notifications = [notification("a", Deployed, 0), notification("b", Deployed, 0)];
    delivery.failed(
        &[&notifications[0]],
        &Fault::transient("429"),
        Some(Duration::from_hours(1)),
        at(0),
    );
    assert_eq!(
        delivery.next(&notifications, false, at(3599)),
        DeliveryAction::Wait(Some(at(3600)))
    );
    assert_eq!(
        delivery.next(&notifications, false, at(3600)),
        DeliveryAction::Send(BTreeSet::from([0]))
    );
}

fn post(url: &str, path: &str) -> Result<webhook::Post, String> {
    let service = serde_json::from_value(json!({"url": url})).unwrap();
    webhook::post(&service, [String::new(), path.into(), String::new()], "id", at(0))
}

#[test]
fn a_path_stays_beneath_its_url() {
    assert_eq!(
        post("https://x.test/api/", "/a b\\#?c=1\n").unwrap().url.expose(),
        "https://x.test/api/a%20b%5C%23?c=1"
    );
    assert!(
        ["../admin", "a/%2E%2e/b", "a%2f..%2fb"]
            .iter()
            .all(|path| post("https://x.test/api", path).is_err())
    );
}

#[test]
fn only_a_name_that_cannot_be_public_is_inside_the_cluster() {
    for (url, expected) in [
        ("http://tests.ci.svc:8080/run?a=1", "ci http:tests:8080 /run?a=1"),
        ("https://Tests.ci.svc.cluster.local.", "ci https:tests:443 /"),
        ("http://hook.argo-events?a", "argo-events http:hook:80 /?a"),
        ("http://hook/", "argocd http:hook:80 /"),
        ("http://tests.ci", ""),
        ("http://a.b.svc.example.test", ""),
        ("http://localhost:80", ""),
        ("http://127.0.0.1", ""),
        ("http://[::1]:80", ""),
    ] {
        let inside = post(url, "").unwrap().inside("argocd").unwrap();
        let found = inside.map(|one| format!("{} {} {}", one.namespace, one.service, one.path.expose()));
        assert_eq!(found.unwrap_or_default(), expected, "{url}");
    }
}

#[test]
fn references_are_replaced_once_and_a_stray_dollar_stays() {
    let values = [("a".to_owned(), Secret::new("$b")), ("b".to_owned(), Secret::new("2"))].into();
    assert_eq!(substituted("é$a/$b?$filter$", &values), "é$b/2?$filter$");
}

#[test]
fn slack_errors_are_read_from_the_response_body() {
    let judged = |answer: &str| slack::judge(answer.as_bytes()).map_err(|fault| fault.transient);
    assert_eq!(
        judged(r#"{"ok":true,"message":{"text":"cut o"#),
        Ok(slack::Reply::Posted)
    );
    assert!(matches!(
        judged(r#"{"error":"invalid_blocks_format"}"#),
        Ok(slack::Reply::Malformed(_))
    ));
    assert_eq!(judged(r#"{"ok":false,"error":"ratelimited"}"#), Err(true));
    assert_eq!(
        [r#"{"ok":false,"error":"invalid_auth"}"#, "<html>"].map(judged),
        [Err(false), Err(false)]
    );
}

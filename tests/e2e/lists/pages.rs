//! The list of apps: its pages, its filters, and its changes since a cursor.

use std::time::Duration;

use coracle_core::app::{AncestorWait, AppState, Undelivered};
use coracle_protocol::{Clock, ClusterKey, Subject};
use coracle_store::{Write, keys};
use serde_json::{Value, json};

use crate::{replies::elements, store::named};

use super::{Fleet, definition, fail_drift_check, names, put_apps};

#[tokio::test]
async fn a_list_of_several_pages_reads_each_record_about_once_in_few_calls() {
    let fleet = Fleet::of(1100).await;
    for app in ["app-0001", "app-1099"] {
        fleet.pause(app).await;
    }
    fleet.take_calls();
    let list = fleet.list("").await;
    let expected: Vec<_> = (0..1100).map(|number| format!("app-{number:04}")).collect();
    assert_eq!(names(&list), expected);
    let paused = elements(&list["items"]).filter(|app| app["status"]["conditions"][0]["type"] == "PausedNotice");
    assert_eq!(paused.count(), 2);

    let calls = fleet.take_calls();
    let items_of = |partition: &str| -> usize {
        let own = calls.iter().filter(|call| call.request.contains(partition));
        own.map(|call| call.items).sum()
    };
    assert_eq!((items_of("state#app"), items_of(r#""pause""#)), (1100, 2));
    assert!(items_of("definition#app") < 1650 && calls.len() < 100, "{calls:#?}");
}

#[tokio::test]
async fn a_page_grows_after_small_apps_and_a_short_page_does_not_slow_a_filter() {
    let fleet = Fleet::of(1100).await;
    let first = fleet.page("").await;
    let token = first["continue"].as_str().unwrap();
    let second = fleet.page(&format!("continue={token}")).await;
    assert_eq!([names(&first).len(), names(&second).len()], [500, 600]);

    // This token follows a page of very large apps.
    fleet.take_calls();
    let short = fleet.page("name=app-1099&continue=app-0000_2").await;
    assert_eq!(names(&short), ["app-1099"]);
    let calls = fleet.take_calls();
    assert!(calls.len() < 300, "{}", calls.len());
}

#[tokio::test]
async fn a_filter_by_project_or_by_name_and_namespace_reads_only_those_apps() {
    let fleet = Fleet::of(600).await;
    fleet.define(&definition("app-0100", "blue")).await;
    fleet.define(&definition("team/app-0007", "blue")).await;
    fleet.take_calls();
    for (query, expected, most_items) in [
        ("projects=red", "app-0000 app-0200 app-0300 app-0400 app-0500", 17),
        ("project=blue&project=none", "app-0100 team/app-0007", 5),
        ("name=app-0007&appNamespace=argocd", "app-0007", 2),
        ("name=app-0007&appNamespace=team", "team/app-0007", 1),
        ("name=app-0007&appNamespace=argocd&continue=app-0007_500", "", 1),
        ("name=app-0007", "app-0007 team/app-0007", 1000),
    ] {
        assert_eq!(names(&fleet.list(query).await).join(" "), expected, "{query}");
        assert!(fleet.take_items_read() <= most_items, "{query}");
    }
    assert_eq!(names(&fleet.list("projects=default&projects=red").await).len(), 599);
}

#[tokio::test]
async fn the_changes_are_the_apps_that_were_written_and_the_names_of_those_that_left() {
    let fleet = Fleet::of(301).await;
    let cursor = fleet.cursor("projects=red").await;
    fleet.pause("app-0000").await;
    fleet.define(&definition("app-0001", "red")).await;
    fleet.define(&definition("app-0100", "blue")).await;
    fleet.write(Write::delete(&keys::apps().item(&named("app-0200")))).await;
    fleet.clock.pass(Duration::from_secs(20));

    let changes = fleet.page(&format!("projects=red&since={cursor}")).await;
    assert_eq!(names(&changes), ["app-0000", "app-0001"]);
    assert_eq!(changes["removed"], json!(["app-0100", "app-0200"]));
    assert_eq!(changes["items"][0], fleet.list("projects=red").await["items"][0]);
    let cursor = changes["cursor"].as_str().unwrap();
    let later = fleet.page(&format!("projects=red&since={cursor}")).await;
    assert_eq!(later["items"], json!([]));
    assert!(later["removed"].is_null());

    let (status, refusal) = fleet.get(&format!("applications?brief=true&since={cursor}")).await;
    assert_eq!(status, 410);
    assert!(refusal.to_string().contains("other filters"), "{refusal}");
    for query in [
        "since=soon",
        "continue=a_b",
        &format!("since={cursor}&continue=app-0000_500"),
    ] {
        assert_eq!(fleet.get(&format!("applications?{query}")).await.0, 400, "{query}");
    }
}

#[tokio::test]
async fn an_answer_of_no_change_takes_eleven_cheap_queries_and_reads_no_app() {
    let fleet = Fleet::of(600).await;
    fleet.poll("1").await;
    let cursor = fleet.cursor("").await;
    fleet.take_calls();
    assert_eq!(fleet.page(&format!("since={cursor}")).await["items"], json!([]));
    let calls = fleet.take_calls();
    let items: usize = calls.iter().map(|call| call.items).sum();
    assert_eq!((calls.len(), items), (11, 1));
    assert!(
        calls
            .iter()
            .all(|call| call.request.contains(r#""ConsistentRead":false"#))
    );

    fleet.list("consistentRead=false").await;
    let calls = fleet.take_calls();
    let mut of_apps = calls.iter().filter(|call| call.request.contains("#app#"));
    assert!(of_apps.all(|call| call.request.contains(r#""ConsistentRead":false"#)));
}

#[tokio::test]
async fn a_cursor_expires_when_a_shared_record_means_something_new_and_not_when_a_check_is_repeated() {
    let fleet = Fleet::of(1).await;
    let cluster = ClusterKey::of_default();
    let drift_check = async |cause: &str| fail_drift_check(&fleet.store, &cluster, fleet.clock.now(), cause).await;
    fleet.poll("1").await;
    drift_check("refused").await;

    let cursor = fleet.cursor("").await;
    fleet.poll("1").await;
    drift_check("refused").await;
    assert!(!fleet.is_expired(&cursor).await);
    fleet.poll("2").await;
    assert!(fleet.is_expired(&cursor).await, "a new commit");

    let cursor = fleet.cursor("").await;
    drift_check("forbidden").await;
    assert!(fleet.is_expired(&cursor).await, "a new error");

    let cursor = fleet.cursor("").await;
    let mut undelivered = Undelivered::default();
    undelivered.add("the channel is archived", [named("app-0000")]);
    let item_key = keys::undelivered().item(&Subject::EventBatches);
    fleet.write(Write::put(&item_key, &undelivered).unwrap()).await;
    assert!(fleet.is_expired(&cursor).await, "a new warning");

    let cursor = fleet.cursor("").await;
    fleet.clock.pass(Duration::from_mins(9));
    assert!(fleet.is_expired(&cursor).await, "stale checks");

    let cursor = fleet.cursor("").await;
    fleet.clock.pass(Duration::from_mins(9));
    assert!(!fleet.is_expired(&cursor).await);
    fleet.clock.pass(Duration::from_mins(1));
    assert!(fleet.is_expired(&cursor).await, "ten minutes");
}

#[tokio::test]
async fn a_cursor_covers_every_page_of_its_list() {
    let fleet = Fleet::of(600).await;
    let before_all = fleet.cursor("").await;

    // This app is written after its own page was read, and long before the last page.
    let first = fleet.page("").await;
    assert_eq!(first["cursor"], Value::Null);
    fleet.pause("app-0000").await;
    fleet.clock.pass(Duration::from_mins(1));
    let last = fleet
        .page(&format!("continue={}", first["continue"].as_str().unwrap()))
        .await;
    let changes = fleet.page(&format!("since={}", last["cursor"].as_str().unwrap())).await;
    assert_eq!(names(&changes), ["app-0000"]);

    let wait = AncestorWait {
        message: "waiting for the set".into(),
        since: fleet.clock.now(),
        holds: true,
        refs: Vec::new(),
    };
    let waiting = AppState {
        ancestor: Some(wait),
        ..AppState::default()
    };
    put_apps(&fleet.store, &[definition("app-0001", "default")], &waiting).await;
    let changes = fleet.page(&format!("since={before_all}")).await;
    assert!(fleet.is_expired(changes["cursor"].as_str().unwrap()).await);
    assert!(
        fleet.is_expired(&fleet.cursor("").await).await,
        "a wait on the first page"
    );

    let all: Vec<_> = (0..600)
        .map(|number| definition(&format!("app-{number:04}"), "red"))
        .collect();
    put_apps(&fleet.store, &all, &AppState::default()).await;
    assert!(fleet.is_expired(&before_all).await, "more changes than fit in a page");
}

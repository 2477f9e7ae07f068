//! Masking, previews and the list of clusters read only the apps that concern them.

use std::time::Duration;

use coracle_core::{Hasher, app::AppState, k8s::kind::Kind, revision::RepoSubscription, spec::AppDefinition};
use coracle_protocol::{RepoUrl, Settings};
use coracle_store::{Write, keys};
use serde_json::json;

use crate::{
    manifests::{secret_with, set_of},
    store::named,
};

use super::{Fleet, URL, definition, put_apps};

#[tokio::test]
async fn masking_reads_only_the_apps_that_a_reply_shows_or_that_its_sets_own() {
    const VALUE: &str = "plum-1234";
    let fleet = Fleet::of(100).await;
    let mut app = definition("shop", "default");
    // Only the app's state says that this parameter is secret.
    app.manifest["spec"]["source"]["helm"] = json!({"parameters": [{"name": "colour", "value": VALUE}]});
    let generators = json!([{"list": {"elements": [{"colour": VALUE}]}}]);
    let set = AppDefinition::new(named("all"), set_of("all", generators, &app.manifest));
    app.manifest["metadata"]["ownerReferences"] =
        json!([{"kind": "ApplicationSet", "name": "all", "controller": true}]);
    let mut state = AppState::default();
    let rendered = [secret_with("db", json!({"key": VALUE}))];
    let sources = || json!([app.manifest["spec"]["source"]]);
    state
        .parameters
        .learn(&Hasher::public().value(&rendered[0]), sources, &rendered);
    put_apps(&fleet.store, &[app], &state).await;
    fleet
        .write(Write::put(&keys::definitions(Kind::Set).item(&set.name), &set).unwrap())
        .await;

    fleet.take_calls();
    for path in [
        "applicationsets",
        "export?continue=sets:",
        "export?continue=apps:app-0099",
    ] {
        let (status, reply) = fleet.get(path).await;
        let text = reply.to_string();
        assert!(
            status == 200 && text.contains("********") && !text.contains(VALUE),
            "{path}: {text}"
        );
        assert!(fleet.take_items_read() < 10, "{path}");
    }
}

#[tokio::test]
async fn a_preview_starts_from_the_subscribers_their_parents_and_the_apps_that_may_not_have_subscribed_yet() {
    let fleet = Fleet::of(20).await;
    let repository = URL.parse::<RepoUrl>().unwrap().key();
    let mut child = definition("child", "default");
    child.manifest["metadata"]["namespace"] = "argocd".into();
    let tracking_id = "app-0003:argoproj.io/Application:argocd/child";
    child.manifest["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": tracking_id});
    fleet.define(&child).await;
    let subscription = keys::subscriptions(&repository).item("child");
    fleet
        .write(Write::put(&subscription, &RepoSubscription::default()).unwrap())
        .await;
    fleet.clock.pass(Duration::from_mins(15));
    // An app whose steps crash is not written during its backoff.
    fleet.define(&definition("crashing", "default")).await;
    fleet.clock.pass(Duration::from_mins(15));
    fleet.define(&definition("new", "default")).await;

    let found = async |drift_interval| {
        let settings = Settings {
            drift_interval,
            ..Settings::default()
        };
        let apps = fleet
            .store
            .apps_that_may_follow(&repository, Vec::new(), &settings)
            .await;
        apps.unwrap()
            .into_iter()
            .map(|app| app.name.to_string())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        found(Duration::from_mins(3)).await,
        ["app-0003", "child", "crashing", "new"]
    );
    assert_eq!(
        found(Duration::from_hours(1)).await.len(),
        23,
        "a failing app may be older than the change log"
    );
}

#[tokio::test]
async fn the_list_of_clusters_reads_again_only_the_apps_that_were_written() {
    let fleet = Fleet::of(40).await;
    let count = async || fleet.get("clusters").await.1[0]["apps"].as_u64().unwrap();
    fleet.clock.pass(Duration::from_secs(20));
    assert_eq!(count().await, 40);
    fleet.take_calls();
    assert_eq!(count().await, 40);
    assert_eq!(fleet.take_items_read(), 0);

    let mut moved = definition("app-0001", "default");
    moved.manifest["spec"]["destination"] = json!({"name": "elsewhere"});
    fleet.define(&moved).await;
    fleet.define(&definition("new", "default")).await;
    fleet.write(Write::delete(&keys::apps().item(&named("app-0002")))).await;
    fleet.take_calls();
    assert_eq!(count().await, 39);
    // These are three entries of the change log, and two definitions.
    assert_eq!(fleet.take_items_read(), 5);
}

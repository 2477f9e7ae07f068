//! However large an app and its errors are, records and replies stay within what AWS allows.

use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;
use coracle_rig::{Kube, User, wait_for, wait_within};
use coracle_store::Embedded;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    assertions::{assert_condition, assert_names},
    manifests::{admission_policy, bare, config_map},
    world::{NO_SCHEDULE, World},
};

const OBJECTS: usize = 5000;
/// DynamoDB's limit is 400 KB.
const MAX_ITEM_BYTES: usize = 300_000;
/// Lambda's limit is 6 MB.
const MAX_REPLY_BYTES: usize = 5_000_000;
const REASON: &str = "the quota board says no";

/// Rejects applies but lets dry runs pass. The message has quotes, which grow the most when they are escaped twice.
fn deny_every_config_map(world: &World<&Kube>) {
    let validation = json!({
        "expression": "request.dryRun && object.metadata.name != 'probe'",
        "message": format!("{REASON}:{}", r#" "no""#.repeat(800)),
    });
    world.kubectl_apply(
        "",
        &admission_policy(&world.namespace, "CREATE", "configmaps", &validation, "Deny"),
    );
    let path = world.path("configmaps", "?dryRun=All");
    let probe = bare("v1", "ConfigMap", "probe");
    wait_for("the policy to hold", || {
        world.kube.request(Method::POST, &path, Some(&probe)).0 == 422
    });
}

/// A reply under `/api/v1/applications`, measured as Lambda does: as a string within JSON.
fn reply(world: &World<&Kube>, method: &str, path: &str) -> Value {
    let (code, text) = world
        .serve
        .request(method, &format!("/applications{path}"), "{}".into());
    assert!(code < 300, "{code}: {text}");
    let bytes = json!(text).to_string().len();
    assert!(bytes < MAX_REPLY_BYTES, "the reply to `{path}` takes {bytes} bytes");
    text.parse().unwrap()
}

fn largest_item(world: &World<&Kube>) -> usize {
    let client = Embedded::open(&world.serve.data_dir().join("table.sqlite"))
        .unwrap()
        .client();
    let scan = client.scan().table_name("coracle").into_paginator().items().send();
    let bytes = |(name, value): (String, AttributeValue)| match value {
        AttributeValue::B(blob) => name.len() + blob.as_ref().len(),
        other => name.len() + format!("{other:?}").len(),
    };
    let items = Runtime::new().unwrap().block_on(scan.try_collect()).unwrap();
    items
        .into_iter()
        .map(|item| item.into_iter().map(bytes).sum())
        .max()
        .unwrap()
}

#[test]
fn five_thousand_long_errors_end_in_a_summary_and_bounded_records_and_replies() {
    // This test's requests would swell the shared audit log, which other tests read whole.
    let kube = Kube::start();
    let world = World::on(&kube, User::Coracle, NO_SCHEDULE);
    deny_every_config_map(&world);
    // Random, or compression would hide the size.
    let mut random = fastrand::Rng::with_seed(1);
    let mut object = |number| {
        config_map(
            &format!("map-{number}"),
            &(0..4000).map(|_| random.alphanumeric()).collect::<String>(),
        )
    };
    world.repo.write(
        "shop/maps.yaml",
        (0..OBJECTS).map(&mut object).collect::<Vec<_>>().join("---\n"),
    );
    world.define(&world.manual_app("shop"));

    let request = format!(
        "/shop/requests/{}",
        reply(&world, "POST", "/shop/sync")["id"].as_str().unwrap()
    );
    // Each reply reads 5,000 results, so asking again and again would slow the sync down.
    wait_within(Duration::from_mins(15), "the sync to end", || {
        world.serve.log().contains("an operation ended")
    });
    let ended = wait_for("its end to be saved", || {
        Some(reply(&world, "GET", &request)).filter(|status| status["done"] == true)
    });
    let operation = &ended["operationState"];
    let summary = operation["message"].as_str().unwrap();
    assert_eq!(
        [&operation["phase"], &operation["reason"]],
        ["Failed", "ApplyFailed"],
        "{summary}"
    );
    let applies = kube
        .audit()
        .into_iter()
        .filter(|entry| entry.is_write() && entry.status == 422);
    assert_eq!(applies.count(), OBJECTS);
    assert!(summary.len() < 4096, "{summary}");
    // The summary names one object with its cause, and counts the others that failed.
    assert_names(summary, &["/map-0", REASON]);
    let mut numbers = summary
        .split(' ')
        .filter_map(|word| word.replace(',', "").parse::<usize>().ok());
    assert!(
        numbers.any(|count| (OBJECTS - 20..=OBJECTS).contains(&count)),
        "{summary}"
    );

    // If the sync used up its step, the comparison after it happens in the next step.
    let status = wait_for("the comparison", || {
        Some(reply(&world, "GET", "/shop")["status"].take()).filter(|status| status["sync"]["status"] == "OutOfSync")
    });
    assert_condition(&status, "SyncError", REASON);
    assert_eq!(reply(&world, "GET", "")["items"][0]["name"], "shop");
    assert_eq!(reply(&world, "GET", "/shop/diff")["status"], "OutOfSync");
    let largest = largest_item(&world);
    assert!(largest < MAX_ITEM_BYTES, "an item takes {largest} bytes");
}

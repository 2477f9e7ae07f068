//! A sync converges, and runs each hook once, however the services under it misbehave.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::{Arc, Mutex},
    thread,
};

use coracle_rig::{Call, Proxy, Treatment, wait_for};
use serde_json::{Value, json};

use crate::{
    lambda_world::{LambdaWorld, SHORT_LEASE},
    manifests::{annotated, bare, config_map, job},
    replies::{elements, history_len, is_synced_at, such},
};

/// An app that is deployed, with an unpushed change that has hooks, waves, an update and a prune.
fn before_the_sync() -> LambdaWorld {
    let world = LambdaWorld::new(&[SHORT_LEASE]);
    world
        .write_config_map("a", "1")
        .write("shop/old.yaml", config_map("old", "1"));
    world.deploy(world.app("shop"));
    // A hook that is deleted when it has run leaves nothing in the cluster to stop a second run.
    let hook = |phase| [("hook", phase), ("hook-delete-policy", "HookSucceeded")];
    (world
        .repo
        .remove("shop/old.yaml")
        .write("shop/a.yaml", config_map("a", "2")))
    .write("shop/migrate.json", annotated(job("migrate", "shop"), &hook("PreSync")))
    .write(
        "shop/early.json",
        annotated(bare("v1", "ConfigMap", "early"), &[("sync-wave", "-1")]),
    )
    .write(
        "shop/late.json",
        annotated(bare("v1", "ConfigMap", "late"), &[("sync-wave", "1")]),
    )
    .write(
        "shop/check.json",
        annotated(job("check", "shop"), &[("hook", "PostSync")]),
    );
    world
}

/// Pushes the change and waits for it to be deployed. `deliver` acts as Lambda's poller for one batch.
fn converges(world: &LambdaWorld, mut deliver: impl FnMut(Value)) {
    let push = world.push();
    let status = wait_for("the sync and its clean-up", || {
        world.aws.batches().into_iter().for_each(&mut deliver);
        let status = world.aws.try_call("GET", "/api/v1/applications/shop", None).1["status"].take();
        such(status, |status| {
            is_synced_at(status, &push) && !world.has_our_finalizers()
        })
    });
    assert_eq!(status["operationState"]["phase"], "Succeeded", "{status:#}");
    assert_eq!(history_len(&status), 2, "{status:#}");
    assert_eq!(world.created()[2..], ["migrate", "early", "late", "check"]);
    assert_eq!(["a", "old"].map(|name| world.value(name)), [Some("2".into()), None]);
}

/// Redelivers a batch until every message has succeeded, as SQS does.
fn until_taken(world: &LambdaWorld, mut batch: Value) {
    wait_for("a batch to be taken", || {
        let failed = world.aws.reconcile.invoke(&batch)["batchItemFailures"].take();
        let records = batch["Records"].as_array_mut().unwrap();
        records.retain(|record| elements(&failed).any(|one| one["itemIdentifier"] == record["messageId"]));
        records.is_empty()
    });
}

/// Sets a rule that names each fault that it injects. Returns a function that lists those names.
fn inject<F>(proxy: &Proxy, mut rule: F) -> impl Fn() -> Vec<String> + use<F>
where
    F: FnMut(&Call) -> Option<(String, Treatment)> + Send + 'static,
{
    let names = Arc::new(Mutex::new(BTreeSet::new()));
    let injected = Arc::clone(&names);
    proxy.rule(move |call| {
        let Some((name, treatment)) = rule(call) else {
            return Treatment::Pass;
        };
        injected.lock().unwrap().insert(name);
        treatment
    });
    move || names.lock().unwrap().iter().cloned().collect()
}

#[test]
fn a_sync_converges_while_dynamodb_throttles_and_loses_replies() {
    let world = before_the_sync();
    let (mut calls, mut turns) = (HashMap::new(), HashMap::<_, usize>::new());
    let injected = inject(&world.aws.services, move |call| {
        let kind = match call.action() {
            "TransactWriteItems" if call.text().contains("state#app") => "save",
            "PutItem" | "DeleteItem" if call.text().contains("lease#") => "lease",
            "BatchGetItem" | "GetItem" | "Query" => "read",
            _ => return None,
        };
        // The SDK gives all the tries of a call one id.
        let (turn, tries) = calls
            .entry(call.header("amz-sdk-invocation-id").to_owned())
            .or_insert_with(|| {
                let next = turns.entry(kind).or_default();
                (mem::replace(next, *next + 1), 0)
            });
        *tries += 1;
        // A fault that outlasts the SDK's tries fails the step. More than two in a row would make the app back off.
        let (lost, lasts) = match (kind, *turn) {
            ("save", 1) => (true, true),
            ("save", 4) => (false, true),
            ("save", _) => (true, false),
            ("lease", turn) if turn % 5 < 2 => (turn % 5 == 0, false),
            ("read", turn) if turn % 20 == 0 => (false, false),
            _ => return None,
        };
        let (fault, treatment) = if lost {
            ("unanswered", Treatment::LoseReply)
        } else {
            (
                "throttled",
                Treatment::Answer(400, json!({"__type": "ProvisionedThroughputExceededException"})),
            )
        };
        (lasts || *tries == 1).then(|| {
            (
                format!("{kind} {fault}{}", if lasts { " for good" } else { "" }),
                treatment,
            )
        })
    });
    converges(&world, |batch| until_taken(&world, batch));
    let of_saves = ["save throttled for good", "save unanswered", "save unanswered for good"];
    assert_eq!(
        injected(),
        [["lease throttled", "lease unanswered", "read throttled"], of_saves].concat()
    );
}

#[test]
fn a_sync_converges_while_sqs_drops_and_repeats() {
    let world = before_the_sync();
    let (second, mut sent, mut earlier) = (world.aws.environment(), HashMap::<_, usize>::new(), None);
    converges(&world, |mut batch| {
        // Among identical messages, drop the first and then every second one.
        batch["Records"].as_array_mut().unwrap().retain(|record| {
            let body = record["body"].as_str().unwrap().to_owned();
            *sent.entry(body).and_modify(|count| *count += 1).or_insert(1) % 2 == 0
        });
        // Deliver the others to two environments at once, and again after the next batch.
        thread::scope(|scope| {
            scope.spawn(|| second.invoke(&batch));
            world.aws.reconcile.invoke(&batch);
        });
        if let Some(earlier) = earlier.replace(batch) {
            second.invoke(&earlier);
        }
    });
    assert!(
        sent.iter().any(|(body, count)| body.contains("pushed") && *count == 1),
        "{sent:?}"
    );
    assert!(sent[r#"{"wake":{"app":"shop"}}"#] >= 2, "{sent:?}");
}

#[test]
fn a_sync_converges_while_the_api_server_sends_429_and_500() {
    let world = before_the_sync();
    let (mut reads, mut writes) = (0, HashMap::<_, usize>::new());
    let injected = inject(&world.cluster, move |call| {
        let refusal = |status| Treatment::Answer(status, json!({"message": "try again"}));
        if !call.is_write() {
            reads += 1;
            let status = [429, 500].get(reads % 11)?;
            return Some((format!("read {status}"), refusal(*status)));
        }
        // Every object's first write takes effect but is reported as failed. For two objects, two rejections come
        // first.
        let tries = *writes
            .entry(call.name().to_owned())
            .and_modify(|tries| *tries += 1)
            .or_default();
        let (fault, treatment) = match (call.name(), tries) {
            ("a" | "migrate", 0) => ("429", refusal(429)),
            ("a" | "migrate", 1) => ("500", refusal(500)),
            ("a" | "migrate", 2) | (_, 0) => (
                "done, 500",
                Treatment::ReplaceReply(500, json!({"message": "timed out"})),
            ),
            _ => return None,
        };
        Some((format!("{} {fault}", call.name()), treatment))
    });
    converges(&world, |batch| until_taken(&world, batch));
    let refused = ["a", "migrate", "read"]
        .map(|name| [format!("{name} 429"), format!("{name} 500")])
        .concat();
    let done = ["a", "check", "early", "late", "migrate", "old"].map(|name| format!("{name} done, 500"));
    assert_eq!(
        BTreeSet::from_iter(injected()),
        refused.into_iter().chain(done).collect()
    );
}

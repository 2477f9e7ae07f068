//! A push reaches the cluster through the four functions.

use coracle_rig::{Moto, Push, User, Webhook, http_event, project_root, wait_for};
use serde_json::{Value, json};

use crate::{
    deployment::{Deployment, SECRET},
    lambda_world::LambdaWorld,
    manifests::cluster_secret,
    push::{Layout, chart, directory, kustomization},
    replies::{elements, is_synced_at, such},
};

#[test]
fn a_directory_through_the_four_functions() {
    deploys_updates_prunes_and_heals(directory);
}

#[test]
fn a_chart_through_the_four_functions() {
    deploys_updates_prunes_and_heals(chart);
}

#[test]
fn a_kustomization_through_the_four_functions() {
    deploys_updates_prunes_and_heals(kustomization);
}

fn deploys_updates_prunes_and_heals(layout: Layout) {
    let world = LambdaWorld::without_cluster(&[]);
    let LambdaWorld { kube, repo, aws, .. } = &world;
    let values = || ["a", "b"].map(|name| world.value(name).unwrap_or_else(|| "-".into()));
    assert_eq!(aws.healthz(), 503);
    aws.tick();
    assert_eq!(aws.healthz(), 200);
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", aws.reconcile.id())).unwrap();
    assert!(
        limits
            .lines()
            .any(|line| line.starts_with("Max open files") && line.contains(" 1024 ")),
        "{limits}"
    );
    assert_eq!(
        aws.api.invoke(&http_event("GET", "/api/v1/applications", &[], ""))["statusCode"],
        401
    );

    layout(repo, &["a"], "1");
    let first = repo.push("first");
    // The functions reach the cluster directly here, and not through the world's proxy.
    let mut app = world.app("shop");
    app["spec"]["destination"]["server"] = kube.server().into();
    let cluster = cluster_secret("prod", kube.server(), &kube.token(User::Coracle), kube.ca_pem());
    world.apply(&[cluster, app]);
    // Neither the sweep nor the scheduled queue runs here, so only a wake-up can move anything.
    let deployed = |push: &Push| {
        wait_for("the sync", || {
            aws.deliver(&aws.stack.urgent_queue);
            such(aws.status("shop"), |status| {
                elements(&status["history"])
                    .next_back()
                    .is_some_and(|entry| entry["revision"] == push.commit)
            })
        });
    };
    deployed(&first);
    assert_eq!(values(), ["1", "-"]);

    let send = |hook: Webhook| aws.webhook.invoke(&hook.event())["statusCode"].take();
    layout(repo, &["a", "b"], "2");
    let second = repo.push("update");
    assert_eq!(send(Webhook::github(&second, "wrong")), 401);
    assert_eq!(
        Moto::shared()
            .take_batch(&aws.stack.urgent_queue)
            .filter(|batch| batch.to_string().contains("pushed")),
        None
    );
    assert_eq!(send(Webhook::github_form(&second, SECRET)), 202);
    deployed(&second);
    assert_eq!(values(), ["2", "2"]);

    layout(repo, &["a"], "2");
    let third = repo.push("prune");
    assert_eq!(send(Webhook::gitlab(&third, SECRET)), 202);
    deployed(&third);
    assert_eq!(values(), ["2", "-"]);

    kube.kubectl(&[
        "-n",
        &world.namespace,
        "patch",
        "configmap",
        "a",
        "-p",
        r#"{"data":{"value":"edited"}}"#,
    ])
    .success();
    wait_for("the schedule to heal it", || {
        aws.tick();
        values()[0] == "2" && is_synced_at(&aws.status("shop"), &third)
    });
}

#[test]
fn every_sample_event_is_accepted_by_its_function() {
    let aws = Deployment::new(&[]);
    aws.tick();
    let mut samples: Vec<_> = std::fs::read_dir(project_root().join("events"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    samples.sort();
    assert!(samples.len() >= 4);
    for sample in samples {
        let name = sample.file_stem().unwrap().to_str().unwrap();
        let event: Value = serde_json::from_slice(&std::fs::read(&sample).unwrap()).unwrap();
        match name.split_once('-').unwrap() {
            ("webhook", "github-ping") => assert_eq!(aws.webhook.invoke(&event)["statusCode"], 200),
            ("webhook", _) => assert_eq!(aws.webhook.invoke(&event)["statusCode"], 202, "{name}"),
            ("api", _) => assert_eq!(aws.api.invoke(&event)["statusCode"], 200, "{name}"),
            ("sweep", _) => assert!(aws.sweep.invoke(&event)["woken"].is_u64(), "{name}"),
            ("reconcile", _) => assert_eq!(aws.reconcile.invoke(&event), json!({"batchItemFailures": []}), "{name}"),
            _ => panic!("no function takes {name}"),
        }
    }
    let garbled =
        json!({"Records": [{"messageId": "1", "body": "?"}, {"messageId": "2", "body": r#"{"wake":"selfCheck"}"#}]});
    assert_eq!(
        aws.reconcile.invoke(&garbled),
        json!({"batchItemFailures": [{"itemIdentifier": "1"}]})
    );
}

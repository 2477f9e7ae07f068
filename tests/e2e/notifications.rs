//! Notifications, as Slack, a webhook's receiver, SNS and EventBridge get them.

use std::{collections::BTreeSet, fs, time::Duration};

use coracle_rig::{Kube, Moto, Proxy, REGION, Receiver, Serve, Treatment, User, scratch_dir, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_names},
    control_namespace::{controlled, put},
    manifests::{bare, claim, open_project, patched, renamed, secret_with, with_spec},
    replies::{condition, elements, such},
    sops::with_moto,
    world::{NO_SCHEDULE, World},
};

const MAP: &str = "argocd-notifications-cm";

fn secret(values: Value) -> Value {
    secret_with("argocd-notifications-secret", values)
}

/// Adds subscription annotations. Each pair is the text after `subscribe.`, and the recipients.
fn subscribed(mut object: Value, subscriptions: &[(&str, &str)]) -> Value {
    for (name, recipients) in subscriptions {
        object["metadata"]["annotations"][format!("notifications.argoproj.io/subscribe.{name}")] = json!(recipients);
    }
    object
}

fn slack(receiver: &Receiver) -> String {
    json!({"token": Receiver::SLACK_TOKEN, "apiURL": receiver.url("api")}).to_string()
}

fn warnings(status: &Value) -> String {
    let own = elements(&status["conditions"]).filter(|one| one["type"] == "ReportWarning");
    own.map(|one| one["message"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join("\n")
}

#[track_caller]
fn assert_detail(event: &Value, words: &str) {
    assert_contains(event["detail"].as_str().unwrap(), words);
}

fn warns(world: &World, app: &str, words: &str) {
    world.wait(app, words, |status| warnings(status).contains(words));
}

#[test]
fn each_event_of_an_apps_life_reaches_a_signed_webhook_once_and_in_order() {
    let world = World::new(NO_SCHEDULE);
    let receiver = Receiver::start();
    let triggers = "[on-created, on-sync-running, on-sync-succeeded, on-deployed, on-drifted, on-recovered, \
                    on-sync-failed, on-health-degraded, on-rolled-back, on-deletion-held, on-deleted]";
    let hook = json!({"url": receiver.url("all"), "signingSecret": "$key"}).to_string();
    world.apply_settings(MAP, json!({"service.webhook.all": hook, "defaultTriggers": triggers}));
    world.apply(&secret(json!({"key": Receiver::signing_secret()})));
    let mut seen = 0;
    let mut hears = |expected: &[&str]| {
        let all = wait_for(&format!("{expected:?}"), || {
            let all: Value = receiver
                .taken("all")
                .into_iter()
                .skip(seen)
                .map(|one| one.body)
                .collect();
            such(all, |all| !all[expected.len() - 1].is_null())
        });
        let triggers: Vec<_> = elements(&all).map(|one| &one["trigger"]).collect();
        assert_eq!(triggers, expected, "{all:#}");
        seen += expected.len();
        all[expected.len() - 1].clone()
    };

    let password = secret_with("password", json!({"value": "CANARY"}));
    world.write_config_map("a", "1");
    world.write_object(&password);
    let first = world
        .write_annotated(claim("data"), &[("ignore-healthcheck", "true")])
        .push("Open the shop");
    world.apply(&subscribed(world.app("shop"), &[("all", "")]));
    let deployed = hears(&["on-created", "on-sync-running", "on-sync-succeeded", "on-deployed"]);
    assert_eq!(
        [&deployed["revision"], &deployed["sync"], &deployed["health"]],
        [&first.commit, "Synced", "Healthy"]
    );
    assert_eq!(
        [&deployed["commit"]["author"], &deployed["commit"]["message"]],
        ["Dev <dev@example.com>", "Open the shop"]
    );
    world.coracle("app sync shop");
    hears(&["on-sync-running", "on-sync-succeeded"]);

    world.patch(
        "secrets",
        "password",
        &json!({"stringData": {"value": "CANARY by hand"}}),
    );
    world.refreshed("shop");
    hears(&["on-drifted", "on-recovered"]);
    assert_detail(&receiver.wait("all", "on-drifted").body, "password");

    world.write_object(&patched(password.clone(), json!({"type": "kubernetes.io/tls"})));
    world.push();
    let failed = hears(&["on-sync-running", "on-sync-failed"]);
    assert!(
        failed["text"].as_str().unwrap().ends_with("`coracle app sync shop`."),
        "{failed:#}"
    );

    let pod = with_spec(
        bare("v1", "Pod", "web"),
        json!({"containers": [{"name": "main", "image": "web"}]}),
    );
    world.write_object(&password);
    world.write_object(&pod);
    world.push();
    hears(&["on-sync-running", "on-sync-succeeded", "on-deployed", "on-recovered"]);
    world.steer_pod("web", "fail");
    wait_for("the Pod to crash", || {
        world.refreshed("shop")["health"]["status"] == "Degraded"
    });
    assert_detail(&hears(&["on-health-degraded"]), "web");

    world.coracle("app rollback shop 0 --prune");
    hears(&["on-sync-running", "on-sync-succeeded", "on-rolled-back", "on-recovered"]);
    assert_eq!(receiver.wait("all", "on-rolled-back").body["revision"], first.commit);

    world.repo.remove("shop/data.json").remove("shop/web.json");
    world.push();
    assert_detail(&hears(&["on-deletion-held"]), "data");
    world.coracle("app delete shop --cascade=false --yes");
    receiver.wait("all", "on-deleted");

    let all = receiver.taken("all");
    assert!(all.iter().all(|one| one.is_signed
        && one.method == "POST"
        && one.headers["webhook-id"] == one.body["id"].as_str().unwrap()));
    let ids: BTreeSet<_> = all.iter().map(|one| one.body["id"].as_str()).collect();
    assert_eq!(ids.len(), all.len());
}

#[test]
fn argo_cds_settings_in_the_control_namespace_are_used_and_what_cannot_be_served_is_a_warning() {
    const MESSAGE: &str = "Fix \"it\", <!channel> & @here\n\n\", \"state\": \"failure\\";
    let (world, control) = controlled(User::Coracle);
    let receiver = Receiver::start();
    let map = include_str!("notifications.yaml").replace("RECEIVER/", &receiver.url(""));
    world
        .kube
        .kubectl_with_stdin(&["create", "-n", &control, "-f", "-"], &map)
        .success();
    world.apply(&subscribed(open_project("team"), &[("ci", "")]));
    let app = patched(
        world.manual_app("shop"),
        json!({"metadata": {"labels": {"tier": "front"}}, "spec": {"project": "team"}}),
    );
    let app = subscribed(
        app,
        &[
            ("on-created.slack", "team; nowhere"),
            ("on-friday.slack", "team"),
            ("on-deployed.gmail", "me"),
        ],
    );
    let push = world.write_config_map("a", "1").push(MESSAGE);
    world.apply(&renamed(app.clone(), "early"));
    warns(&world, "early", "no value for `slack-token`");
    put(
        world.kube,
        &control,
        &secret(json!({"slack-token": Receiver::SLACK_TOKEN, "ci-password": "CANARY", "routing": "CANARY"})),
    );
    world.wait("early", "the Secret to be found", |status| {
        !warnings(status).contains("no value for")
    });

    world.apply(&app);
    for words in [
        "`on-friday` is not one of",
        "the type `email` are not supported",
        "`channel_not_found`",
        "without its template",
    ] {
        warns(&world, "shop", words);
    }
    let plain = receiver.wait("team", "shop was created").body["text"].to_string();
    assert!(
        plain.contains(&format!("Commit {:.7} by Dev: Fix", push.commit)) && !plain.contains("<!"),
        "{plain}"
    );

    world.coracle("app sync shop");
    let escaped = MESSAGE
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "@\u{200b}");
    let attachment = json!({"title_link": "https://deploys.example.test/applications/shop", "footer": "one source", "text": escaped});
    assert_eq!(
        receiver.wait("releases", "live").body,
        json!({"channel": "releases", "text": ":tada: shop is live in releases", "attachments": [attachment], "username": "Deploys", "icon_emoji": ":rocket:"})
    );
    let status = receiver.wait(&format!("hooks/CANARY/statuses/{}", push.commit), "success");
    assert_eq!(
        status.body,
        json!({"state": "success", "quoted": MESSAGE, "encoded": MESSAGE, "by": "Dev <dev@example.com>", "key": "fe0344af"})
    );
    assert_eq!(
        [&status.headers["x-token"], &status.headers["authorization"]],
        ["CANARY-in-the-map", "Basic Y2k6Q0FOQVJZ"]
    );
    assert_eq!((&*status.method, receiver.tries("databases").len()), ("PUT", 0));

    // An applied ConfigMap wins. Its export has no secret values, and applying that export keeps the stored values.
    assert!(!world.coracle("export").contains("argocd-notifications"));
    let applied = world.try_apply(&map.replace("is live in", "went to"));
    assert!(
        applied.code == 0 && applied.stderr.contains("`when` and `oncePer` have no effect"),
        "{applied}"
    );
    let export = world.coracle("export");
    assert_names(&export, &["(omitted)", "$slack-token"]);
    world.try_apply(&export).success();
    world.write_config_map("a", "2").push("second");
    world.coracle("app sync shop");
    receiver.wait("releases", "shop went to releases");
}

#[test]
fn a_block_that_slack_refuses_is_replaced_by_the_default_message() {
    let world = World::new(NO_SCHEDULE);
    let receiver = Receiver::start();
    let blocks = json!([{"type": "section", "text": {"type": "mrkdwn", "text": "a".repeat(3001)}}]);
    let template = json!({"slack": {"blocks": format!("{blocks:#}")}});
    world.apply_settings(
        MAP,
        json!({
            "service.slack": slack(&receiver),
            "trigger.on-created": "- send: [long]",
            "template.long": template.to_string(),
        }),
    );
    world.write_config_map("a", "1").push("first");
    world.apply(&subscribed(world.manual_app("shop"), &[("on-created.slack", "team")]));
    assert!(receiver.wait("team", "shop was created").body["blocks"].is_null());
    warns(&world, "shop", "without its template: Slack answered `invalid_blocks`");
}

#[test]
fn a_host_that_is_down_or_limits_us_delays_no_sync_and_no_other_channel_and_a_kill_loses_nothing() {
    let mut world = World::new(&[NO_SCHEDULE[0], ("CORACLE_LEASE", "8s")]);
    let receiver = Receiver::start();
    let hook = |path: &str| json!({"url": receiver.url(path)}).to_string();
    let services = json!({"service.slack": slack(&receiver), "service.webhook.down": hook("down"), "service.webhook.busy": hook("busy")});
    world.apply_settings(MAP, services);
    receiver.refuse("down", 503, None);
    receiver.refuse("busy", 429, Some(5));
    world.write_config_map("a", "1");
    world.deploy(&subscribed(
        world.app("shop"),
        &[
            ("on-deployed.down", ""),
            ("on-deployed.busy", ""),
            ("on-deployed.slack", "team"),
        ],
    ));
    receiver.wait("team", "shop is deployed");
    wait_for("a refusal", || !receiver.tries("busy").is_empty());
    receiver.accept("busy");
    warns(
        &world,
        "shop",
        "a notification to `down` will be tried again: the service answered HTTP 503",
    );

    world.write_config_map("a", "2");
    let second = world.push();
    world.synced("shop", &second);
    receiver.wait("busy", &second.commit);
    let tries = receiver.tries("busy");
    assert!(tries[1].at - tries[0].at >= Duration::from_secs(5));

    world.serve.kill();
    receiver.accept("down");
    world.serve.restart();
    receiver.wait("down", &second.commit);
    let taken = receiver.taken("down");
    assert_eq!(taken.len(), 2);
    assert_eq!(taken[0].body["id"], tries[0].body["id"]);
    world.wait("shop", "the warning to go", |status| {
        condition(status, "ReportWarning").is_empty()
    });
}

#[test]
fn a_commit_to_many_apps_is_a_few_slack_messages_and_one_event_each_for_sns_and_eventbridge() {
    const APPS: usize = 12;
    let moto = Moto::shared();
    let receiver = Receiver::start();
    let world = with_moto(&[]);
    let (topic, from_topic) = moto.create_topic(REGION, false);
    let (bus, from_bus) = moto.create_bus(REGION);
    let service =
        json!({"token": moto.create_credential(REGION, Receiver::SLACK_TOKEN), "apiURL": receiver.url("api")});
    let all = json!([{"recipients": ["slack:team", format!("sns:{topic}"), format!("eventbridge:{bus}")], "triggers": ["on-deployed"]}]);
    world.apply_settings(
        MAP,
        json!({"service.slack": service.to_string(), "subscriptions": all.to_string()}),
    );
    let names: Vec<_> = (0..APPS).map(|number| format!("app{number:02}")).collect();
    for name in &names {
        world.write_config_map_in(name, name, "1");
    }
    world.repo.push("all");
    let apps: Vec<_> = names.iter().map(|name| world.app(name).to_string()).collect();
    world.try_apply(&apps.join("\n---\n")).success();

    for name in &names {
        receiver.wait("team", name);
    }
    let tries = receiver.tries("team");
    assert!(
        tries.len() <= 7 && tries.iter().all(|one| one.status == 200),
        "{tries:#?}"
    );
    let from_sns = |notice: &Value| serde_json::from_str(notice["Message"].as_str().unwrap()).unwrap();
    for (queue, body) in [
        (from_topic, from_sns as fn(&Value) -> Value),
        (from_bus, |event| event["detail"].clone()),
    ] {
        let mut told = Vec::new();
        wait_for("an event for each app", || {
            told.extend(
                moto.take_notices(REGION, &queue)
                    .iter()
                    .map(|one| body(one)["app"].as_str().unwrap().to_owned()),
            );
            told.len() >= APPS
        });
        told.sort();
        assert_eq!(told, names);
    }
}

/// The API server does not connect to loopback for a Service, so a proxy in front of it acts as the Service.
#[test]
fn an_address_inside_the_cluster_is_reached_through_the_service_proxy() {
    let mut world = World::new(NO_SCHEDULE);
    let kube = Kube::shared();
    let folder = scratch_dir("kubeconfig");
    let front = Proxy::to_kube(kube);
    let kubeconfig = folder.path().join("config");
    let direct = fs::read_to_string(kube.kubeconfig(User::Coracle)).unwrap();
    fs::write(&kubeconfig, direct.replace(kube.server(), front.url())).unwrap();
    world.serve = Serve::start(&kubeconfig, NO_SCHEDULE);
    let service = with_spec(bare("v1", "Service", "tests"), json!({"ports": [{"port": 8080}]}));
    world.kubectl_apply("", &service);
    world.kubectl_apply("", &bare("v1", "Endpoints", "tests"));
    let url = format!("http://tests.{}.svc.cluster.local:8080/run?key=CANARY", world.namespace);
    let hook = |header: &str| json!({"url": url, "headers": [{"name": header, "value": "CANARY"}]}).to_string();
    world.apply_settings(
        MAP,
        json!({"service.webhook.tests": hook("X-Token"), "service.webhook.bearer": hook("Authorization")}),
    );
    world.write_config_map("a", "1");
    world.deploy(&subscribed(
        world.app("shop"),
        &[("on-deployed.tests", ""), ("on-deployed.bearer", "")],
    ));
    warns(&world, "shop", "passes no `Authorization`");
    // This error shows that the real API server found the Service and its port.
    warns(&world, "shop", "no endpoints available for service");

    let (sender, calls) = std::sync::mpsc::channel();
    front.rule(move |call| {
        if !call.uri.path().contains("/proxy") {
            return Treatment::Pass;
        }
        sender
            .send((
                format!("{} {} {}", call.method, call.uri, call.header("x-token")),
                call.text().to_owned(),
            ))
            .unwrap();
        Treatment::Answer(200, json!({}))
    });
    let (request, body) = wait_for("the call", || calls.try_recv());
    assert_eq!(
        request,
        format!(
            "POST /api/v1/namespaces/{}/services/http:tests:8080/proxy/run?key=CANARY CANARY",
            world.namespace
        )
    );
    assert_contains(&body, "on-deployed");
    world.wait("shop", "the warning to go", |status| {
        !warnings(status).contains("`tests`")
    });
}

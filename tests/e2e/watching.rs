//! Compares the logs and metrics that CloudWatch receives with the alarms that read them.

use std::collections::{BTreeMap, BTreeSet};

use coracle_rig::{Moto, Template, Treatment};
use serde_json::{Value, json};

use crate::{deployment::Deployment, lambda_world::LambdaWorld, replies::elements, world::NO_SCHEDULE};

const STACK: (&str, &str) = ("CORACLE_STACK_NAME", Template::STACK);

/// The emulator's own lines are left out.
fn lines(aws: &Deployment) -> Vec<Value> {
    let logs = [&aws.webhook, &aws.sweep, &aws.reconcile, &aws.api]
        .map(coracle_rig::Function::log)
        .concat();
    logs.lines()
        .filter(|line| line.starts_with('{'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The points that CloudWatch would take from the logs, by the metric as an alarm names it.
fn points(aws: &Deployment) -> BTreeMap<String, Vec<u64>> {
    let mut points = BTreeMap::<_, Vec<_>>::new();
    for line in lines(aws).iter().filter(|line| line.get("_aws").is_some()) {
        let age = jiff::Timestamp::from_millisecond(line["_aws"]["Timestamp"].as_i64().unwrap()).unwrap();
        assert!(
            age > "2020-01-01T00:00:00Z".parse().unwrap(),
            "the time is not in milliseconds"
        );
        for directive in elements(&line["_aws"]["CloudWatchMetrics"]) {
            let names = elements(&directive["Dimensions"][0]).map(|name| name.as_str().unwrap());
            let dimensions: Vec<_> = names.map(|name| json!({"Name": name, "Value": line[name]})).collect();
            for metric in elements(&directive["Metrics"]) {
                let id = json!({"Namespace": directive["Namespace"], "MetricName": metric["Name"], "Dimensions": dimensions});
                points
                    .entry(identity(&id))
                    .or_default()
                    .push(line[metric["Name"].as_str().unwrap()].as_u64().unwrap());
            }
        }
    }
    points
}

fn identity(metric: &Value) -> String {
    json!([metric["Namespace"], metric["MetricName"], metric["Dimensions"]]).to_string()
}

fn ours(name: &str) -> String {
    json!(["Coracle", name, [{"Name": "Stack", "Value": Template::STACK}]]).to_string()
}

#[test]
fn the_logs_name_app_operation_and_revision_and_hold_every_metric_that_an_alarm_reads() {
    let world = LambdaWorld::new(&[STACK, NO_SCHEDULE[0]]);
    let count = || {
        world.self_check();
        *points(&world.aws)[&ours("UnknownApps")].last().unwrap()
    };
    world.write_config_map("a", "1");
    let status = world.deploy(world.app("shop"));
    let told = |message: &str| {
        lines(&world.aws)
            .into_iter()
            .rfind(|line| line["message"] == message)
            .unwrap()
    };
    for line in ["an operation started", "an operation ended"].map(told) {
        let expected = [
            &json!("shop"),
            &status["operationState"]["id"],
            &status["sync"]["revision"],
        ];
        assert_eq!([&line["app"], &line["operation"], &line["revision"]], expected);
    }
    assert_eq!(count(), 0);

    world.repo.write("shop/a.yaml", "{");
    let broken = world.push();
    world.wait("shop", "Unknown", |status| status["sync"]["status"] == "Unknown");
    assert_eq!(told("the app could not be compared")["revision"], broken.commit);
    assert_eq!((count(), &told("the app is Unknown")["app"]), (1, &json!("shop")));
    world.answered(world.ask("shop", "sync"));

    let key = json!({"pk": {"S": "state#app#5"}, "sk": {"S": "shop"}, "format": {"N": "99"}});
    Moto::shared().call(
        "dynamodb",
        "PutItem",
        &json!({"TableName": world.aws.stack.table, "Item": key}),
    );
    assert_eq!(count(), 1, "a state that cannot be read stops no count");
    assert!(
        !points(&world.aws).contains_key(&ours("Errors")),
        "a broken app is no error of Coracle's"
    );

    world
        .aws
        .services
        .rule(|_| Treatment::Answer(400, json!({"__type": "AccessDeniedException"})));
    assert_eq!(world.aws.try_call("GET", "/api/v1/applications", None).0, 503);
    let points = points(&world.aws);
    let once = ["Errors", "FailedOperations"];
    assert_eq!(once.map(|name| points[&ours(name)].clone()), [[1]; 2]);
    assert_eq!(points.len(), once.len() + 1, "each metric is billed");

    let template = Template::with(&[]);
    let mut read = BTreeSet::new();
    for alarm in template.all("AWS::CloudWatch::Alarm").into_values() {
        assert_eq!(alarm["AlarmActions"], json!(["AlarmTopic"]));
        let parts = alarm["Metrics"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|part| &part["MetricStat"]["Metric"]);
        read.extend(
            parts
                .chain([&alarm])
                .filter(|metric| metric["Namespace"] == "Coracle")
                .map(identity),
        );
    }
    assert!(
        read.len() == 2 && read.iter().all(|metric| points.contains_key(metric)),
        "{read:?}"
    );
    for function in template.all("AWS::Lambda::Function").into_values() {
        assert_eq!(function["Environment"]["Variables"][STACK.0], STACK.1);
    }
}

#[test]
fn no_log_level_silences_the_self_check_and_one_that_cannot_save_is_silent() {
    let aws = Deployment::new(&[STACK, ("CORACLE_LOG", "off")]);
    let batch = json!({"Records": [{"messageId": "1", "body": r#"{"wake":"selfCheck"}"#}]});
    aws.reconcile.invoke(&batch);
    aws.services
        .rule(|_| Treatment::Answer(400, json!({"__type": "AccessDeniedException"})));
    assert_ne!(aws.reconcile.invoke(&batch), json!({"batchItemFailures": []}));

    let alarm = Template::with(&[]).resource("SelfCheckSilentAlarm")["Properties"].take();
    assert_eq!(points(&aws)[&identity(&alarm)], [0]);
    assert_eq!(
        [&alarm["Statistic"], &alarm["TreatMissingData"]],
        ["SampleCount", "breaching"]
    );
}

#[test]
fn the_debug_log_times_each_stage_and_each_call_in_the_span_of_its_step() {
    let world = LambdaWorld::new(&[("CORACLE_LOG", "debug"), NO_SCHEDULE[0]]);
    world.write_config_map("a", "a-value-of-the-object");
    let status = world.deploy(world.app("shop"));
    let lines = lines(&world.aws);
    let timed = || {
        lines
            .iter()
            .filter(|line| line["spans"][0]["subject"] == "app#shop" && !line["elapsed_ms"].is_null())
    };

    let stages: BTreeSet<_> = timed().filter_map(|line| line["stage"].as_str()).collect();
    assert_eq!(
        stages,
        [
            "commands", "compare", "connect", "load", "observe", "render", "resolve", "save", "sync"
        ]
        .into()
    );
    for message in ["AWS was called", "a host was called", "the cluster was called"] {
        assert!(
            timed().any(|line| line["message"] == message),
            "no line says `{message}`"
        );
    }
    let apply = timed().find(|line| line["spans"][1]["stage"] == "sync" && line["message"] == "the cluster was called");
    let step = &apply.unwrap()["spans"][0];
    assert_eq!(
        [&step["operation"], &step["revision"]],
        [&status["operationState"]["id"], &status["sync"]["revision"]]
    );
    assert!(
        !lines
            .iter()
            .any(|line| line.to_string().contains("a-value-of-the-object"))
    );
}

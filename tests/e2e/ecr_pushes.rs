//! A push to ECR goes through the template's EventBridge rule, and deploys with no poll.

use coracle_rig::{Moto, REGION, Registry, Template, unique, wait_for};
use serde_json::{Value, json};

use crate::{
    lambda_world::LambdaWorld,
    publishing::{push, registry_secret},
    world::NO_SCHEDULE,
};

/// A bus with the template's rule, whose target is a deployment's queue.
struct Bus(String);

impl Bus {
    fn new(world: &LambdaWorld) -> Self {
        let (moto, name) = (Moto::shared(), unique("bus"));
        let template = Template::with(&[]);
        let mut rule = template.resource("EcrPushRule")["Properties"].take();
        let queue = world.aws.stack.scheduled_queue.rsplit('/').next().unwrap();
        let target = &mut rule["Targets"][0]["Arn"];
        assert!(target.as_str().unwrap().ends_with(":ScheduledQueue"), "{target}");
        *target = target.as_str().unwrap().replace("ScheduledQueue", queue).into();

        moto.call("events", "CreateEventBus", &json!({"Name": name}));
        let pattern = rule["EventPattern"].to_string();
        let input = json!({"Name": name, "EventBusName": name, "EventPattern": pattern});
        moto.call("events", "PutRule", &input);
        let input = json!({"Rule": name, "EventBusName": name, "Targets": rule["Targets"]});
        moto.call("events", "PutTargets", &input);
        Self(name)
    }

    /// Sends an event in the shape that ECR's user guide gives.
    fn send(&self, action: &str, result: &str, repository: &str) {
        let kind = match action {
            "REPLICATE" => "ECR Replication Action",
            _ => "ECR Image Action",
        };
        let detail = json!({
            "result": result,
            "repository-name": repository,
            "image-digest": format!("sha256:{}", "7".repeat(64)),
            "action-type": action,
            "image-tag": "latest",
        });
        let event =
            json!({"EventBusName": self.0, "Source": "aws.ecr", "DetailType": kind, "Detail": detail.to_string()});
        Moto::shared().call("events", "PutEvents", &json!({"Entries": [event]}));
    }
}

/// Returns the bodies of the messages that wait in the scheduled queue, and runs them.
fn run_scheduled(world: &LambdaWorld) -> Vec<String> {
    let Some(batch) = Moto::shared().take_batch(&world.aws.stack.scheduled_queue) else {
        return Vec::new();
    };
    assert_eq!(world.aws.reconcile.invoke(&batch), json!({"batchItemFailures": []}));
    let records = batch["Records"].as_array().unwrap();
    records.iter().map(|one| one["body"].to_string()).collect()
}

#[test]
fn a_pushed_chart_is_deployed_and_an_image_that_no_app_follows_writes_nothing() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    let (registry, bus) = (Registry::as_ecr(), Bus::new(&world));
    push(&registry, "api", "1.0.0");
    let mut secret = registry_secret(&registry, "");
    secret["metadata"]["annotations"] = json!({"coracle/aws-region": REGION});
    let mut app = world.app("api");
    let url = format!("{}/charts", registry.host());
    app["spec"]["source"] = json!({"repoURL": url, "chart": "api", "targetRevision": "1.x"});
    world.apply(&[secret, app]);
    let is_deployed = |version: &str| world.value("api") == Some(format!("{version} default"));
    let polls = || -> Vec<Value> { world.aws.items(&["state#repository", "lease#repository", "deliver"]) };
    world.eventually("the first version, its poll, and empty queues", || {
        let batches = world.aws.batches();
        for batch in &batches {
            world.aws.reconcile.invoke(batch);
        }
        batches.is_empty() && is_deployed("1.0.0") && !world.aws.items(&["state#repository"]).is_empty()
    });

    // The sweep does not run from here on, so only an event can cause a poll.
    let before = polls();
    push(&registry, "api", "1.1.0");
    bus.send("PUSH", "FAILURE", "charts/api");
    bus.send("DELETE", "SUCCESS", "charts/api");
    bus.send("PUSH", "SUCCESS", "charts/api-image");
    let events: Vec<_> = run_scheduled(&world)
        .into_iter()
        .filter(|body| body.contains("ecrPushed"))
        .collect();
    assert!(events.len() == 1 && events[0].contains("api-image"), "{events:?}");
    assert_eq!(polls(), before);

    let announce = |action: &str, version: &str| {
        bus.send(action, "SUCCESS", "charts/api");
        wait_for("the new version", || {
            run_scheduled(&world);
            world.aws.deliver(&world.aws.stack.urgent_queue);
            is_deployed(version)
        });
    };
    announce("PUSH", "1.1.0");
    assert_ne!(polls(), before);
    push(&registry, "api", "1.2.0");
    announce("REPLICATE", "1.2.0");
}

//! Each function's policy allows all that it does, and no more. Every [`Deployment`] checks the first when it ends.

use std::collections::BTreeSet;

use coracle_host::random_hex;
use coracle_rig::{Need, Policy, Template, Webhook, fits, wait_for};
use serde_json::json;

use crate::{
    deployment::{Deployment, SECRET},
    eks_world::EksWorld,
    manifests::{application, config_map, config_map_with, list_set, with_spec},
};

/// Lambda makes these calls with the function's role: to write its log, and to poll its queues.
const FOR_LAMBDA: [&str; 2] = ["logs:CreateLogStream", "logs:PutLogEvents"];
const SOPS_KEY: (&str, &str) = ("SopsKeyArns", "arn:aws:kms:us-east-1:123456789012:key/sops");
/// A test names its own topics and buses.
const ANY_CHANNEL: [(&str, &str); 2] = [("SnsTopicArns", "arn:aws:sns:*"), ("EventBusArns", "arn:aws:events:*")];
const FOR_THE_POLLER: [&str; 3] = ["sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:ReceiveMessage"];

/// What a function's calls have needed, with the stack's resources named as the template names them.
fn needs(aws: &Deployment, template: &Template, function: &str) -> BTreeSet<Need> {
    let variables = template.resource(function)["Properties"]["Environment"]["Variables"].take();
    let binary = format!("coracle-{}", function.trim_end_matches("Function").to_lowercase());
    let rename = |resource: &str| {
        aws.stack.env.iter().find_map(|(name, own)| {
            let declared = variables[name].as_str()?;
            match name.rsplit('_').next()? {
                "ID" => resource.ends_with(own).then(|| declared.to_owned()),
                "TABLE" | "QUEUE" => {
                    Some(resource.replace(own.rsplit('/').next()?, declared)).filter(|new| new != resource)
                }
                _ => None,
            }
        })
    };
    let own = aws.services.needs().into_iter().filter(|(by, _)| *by == binary);
    own.map(|(_, need)| Need {
        resource: rename(&need.resource).unwrap_or(need.resource),
        ..need
    })
    .collect()
}

pub(crate) fn assert_every_call_was_allowed(aws: &Deployment) {
    let template = Template::with(&[SOPS_KEY, ANY_CHANNEL[0], ANY_CHANNEL[1]]);
    for function in template.all("AWS::Lambda::Function").keys() {
        let policy = Policy::of_function(&template, function);
        let refused: Vec<_> = needs(aws, &template, function)
            .into_iter()
            .filter(|need| !policy.allows(need))
            .collect();
        assert!(refused.is_empty(), "IAM would refuse {function}: {refused:#?}");
    }
}

#[test]
fn no_function_is_granted_anything_that_the_flows_do_not_use() {
    let world = EksWorld::new(&[]);
    world.deploy_and_heal();
    let aws = &world.aws;
    let push = world
        .repo
        .write("default/more.yaml", config_map("more", "1"))
        .push("second");
    assert_eq!(
        aws.webhook.invoke(&Webhook::github(&push, SECRET).event())["statusCode"],
        202
    );
    wait_for("the push", || {
        aws.deliver(&aws.stack.urgent_queue);
        aws.status("default")["sync"]["revision"] == push.commit
    });
    let ask = |verb: &str, body| aws.try_call("POST", &format!("/api/v1/applications/default/{verb}"), Some(&body));
    assert_eq!(["pause", "resume"].map(|verb| ask(verb, json!({})).0), [202; 2]);
    // This object is too large to be stored inline in the request.
    let local = config_map_with("local", json!({"value": random_hex(4000)}));
    let request = format!(
        "/api/v1/applications/default/requests/{}",
        ask("diff", json!({"objects": [local]})).1["id"].as_str().unwrap()
    );
    wait_for("the diff", || {
        aws.tick();
        aws.call("GET", &request, None)["result"].is_object()
    });
    let manual = with_spec(
        application("{{name}}", world.repo.url(), "default"),
        json!({"syncPolicy": null}),
    );
    let set = list_set("all", &json!([{"name": "member"}]), &manual);
    aws.apply(&[set]);
    wait_for("the set's app", || {
        aws.tick();
        aws.try_call("GET", "/api/v1/applications/member", None).0 == 200
    });
    aws.call("GET", "/api/v1/applications", None);
    aws.call("GET", "/api/v1/applications?project=default", None);
    aws.call("GET", "/api/v1/doctor", None);
    let pulls = world.deploy_from_ecr();

    let template = Template::with(&[SOPS_KEY]);
    let pollers = template.all("AWS::Lambda::EventSourceMapping");
    let functions = template.all("AWS::Lambda::Function");
    assert_eq!(
        functions
            .values()
            .map(|function| function["Role"].to_string())
            .collect::<BTreeSet<_>>()
            .len(),
        4
    );
    for (function, properties) in &functions {
        let policy = Policy::of_function(&template, function);
        let mut needs = needs(aws, &template, function);
        needs.extend(pulls.iter().filter(|_| function == "ReconcileFunction").cloned());
        assert!(needs.iter().all(|need| policy.allows(need)), "{function}: {needs:#?}");
        let mut lambdas: BTreeSet<_> = FOR_LAMBDA
            .map(|action| (action, properties["LoggingConfig"]["LogGroup"].as_str().unwrap()))
            .into();
        for poller in pollers.values().filter(|poller| poller["FunctionName"] == *function) {
            lambdas.extend(FOR_THE_POLLER.map(|action| (action, poller["EventSourceArn"].as_str().unwrap())));
        }
        // An action must match a used action exactly, so a wildcard always counts as unused.
        let used = |(action, on): &(&str, &str)| {
            needs
                .iter()
                .any(|need| need.action == *action && fits(on, &need.resource))
        };
        let unused: BTreeSet<_> = policy.grants().into_iter().filter(|grant| !used(grant)).collect();
        assert_eq!(unused, lambdas, "{function}");
    }
}

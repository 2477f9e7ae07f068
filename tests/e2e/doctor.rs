//! `doctor` names each fault, gives its remedy, and passes nothing that it could not check.

use std::thread;

use coracle_rig::{Answer, Kube, Moto, Output, Port, Template, Treatment, User, run, unique, unique_repo, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::assert_names,
    callers::signed_in,
    lambda_world::LambdaWorld,
    manifests::cluster_secret,
    world::{NO_SCHEDULE, World},
};

const DOCTOR: [&str; 3] = ["doctor", "-o", "json"];

struct Report(Vec<Value>);

impl Report {
    #[track_caller]
    fn of(output: &Output) -> Self {
        assert!(output.stdout.starts_with('{'), "{output}");
        let reply: Value = serde_json::from_str(&output.stdout).unwrap();
        let checks = reply["checks"].as_array().unwrap().clone();
        assert_eq!(
            output.code,
            i32::from(checks.iter().any(|one| one["status"] == "Failed")),
            "{output}"
        );
        let lacks_remedy =
            |one: &Value| (one["status"] == "Failed" || one["status"] == "Warning") && one["remedy"].is_null();
        assert!(!checks.iter().any(lacks_remedy), "{output}");
        Self(checks)
    }

    /// `name` is a check's topic, optionally followed by a space and the start of its subject.
    #[track_caller]
    fn has(&self, name: &str, status: &str, words: &str) -> &Self {
        let (topic, subject) = name.split_once(' ').unwrap_or((name, ""));
        let fits = |one: &Value| {
            one["check"] == topic
                && one["subject"].as_str().unwrap_or_default().starts_with(subject)
                && one["status"] == status
                && one["message"].as_str().unwrap().contains(words)
        };
        assert!(
            self.0.iter().any(fits),
            "no {name} that is {status} with {words:?}: {:#}",
            json!(self.0)
        );
        self
    }

    #[track_caller]
    fn fails_only(&self, topics: &[&str]) -> &Self {
        let failed: Vec<_> = self
            .0
            .iter()
            .filter(|one| one["status"] == "Failed")
            .map(|one| &one["check"])
            .collect();
        assert_eq!(json!(failed), json!(topics), "{:#}", json!(self.0));
        self
    }
}

#[test]
fn under_serve_each_fault_of_the_token_a_repository_a_cluster_or_a_renderer_is_named() {
    let mut world = World::with_config_maps(NO_SCHEDULE, &["a"]);
    world.wait_for_first_check();
    let doctor = |world: &World| Report::of(&world.serve.cli(&DOCTOR));
    doctor(&world)
        .fails_only(&[])
        .has("sweep", "Passed", "ago")
        .has("repository", "Passed", "")
        .has("webhook", "Warning", "none has arrived")
        .has("cluster in-cluster", "Passed", "v1.")
        .has("rights in-cluster", "Passed", "anything")
        .has("renderer helm", "Passed", "v4")
        .has("renderer helm3", "Passed", "v3")
        .has("renderer kustomize", "Passed", "5.")
        .has("renderer sops", "Passed", "sops 3");
    world.push();
    wait_for("the webhook", || {
        world.cli_json("repo list")[0]["lastWebhookAt"].is_string()
    });
    assert!(
        world
            .coracle("doctor")
            .ends_with(" passed, 0 with a warning, 0 failed, 0 skipped\n")
    );

    let with = |name, value: &str| Report::of(&run(world.serve.cli_command().env(name, value).args(DOCTOR), ""));
    with("CORACLE_TOKEN", "wrong")
        .fails_only(&["credentials"])
        .has("table", "Skipped", "credentials");
    let closed = Port::reserve();
    with("CORACLE_SERVER", &closed.url())
        .fails_only(&["api"])
        .has("credentials", "Skipped", "API");

    let stray = unique_repo("team/stray").push("first");
    world.announce(&stray);
    wait_for("the stray webhook", || {
        world.coracle("doctor").contains("no app follows this repository")
    });

    let kube = Kube::shared();
    world.apply(&world.cluster_secret("gone", &format!("https://{}", closed.address())));
    world.apply(&cluster_secret(
        "narrow",
        kube.server(),
        &kube.token(User::Limited),
        kube.ca_pem(),
    ));
    world.grant("configmaps", &["get", "list", "create", "patch"]);
    world.write_config_map_in("narrow", "b", "1");
    world.deploy(&world.app_at("narrow", kube.server()));
    world.repo.answer(Answer::Status(401));
    let absent = world.serve.data_dir().join("no-helm");
    world.serve.set_env("CORACLE_HELM", absent.to_str().unwrap());
    world.serve.restart();
    doctor(&world)
        .fails_only(&["repository", "cluster", "rights", "renderer"])
        .has("webhook", "Passed", "ago")
        .has("cluster gone", "Failed", "could not reach")
        .has("rights gone", "Skipped", "")
        .has("cluster narrow", "Passed", "")
        .has(
            "rights narrow",
            "Failed",
            &format!("may not delete configmaps in {}", world.namespace),
        )
        .has("renderer helm", "Failed", "no-helm");
    let text = world.cli("doctor").stdout;
    assert_names(
        &text,
        &["error: renderer helm: ", "hint: under `serve`, install `helm`"],
    );
}

#[test]
fn on_lambda_each_fault_of_the_stack_is_named() {
    let (sealing, webhook) = (unique("sealing-key"), unique("webhook-secret"));
    let secrets = [
        ("CORACLE_SEALING_SECRET_ID", &*sealing),
        ("CORACLE_WEBHOOK_SECRET_ID", &*webhook),
        NO_SCHEDULE[0],
    ];
    let world = LambdaWorld::without_cluster(&secrets);
    let (aws, door) = (&world.aws, world.aws.door());
    let cli = |timeout: &str| {
        let mut cli = signed_in(&door, "Viewer");
        cli.args(["--stack", Template::STACK])
            .args(DOCTOR)
            .args(["--timeout", timeout]);
        cli
    };
    // Only the urgent queue is delivered, so no sweep runs.
    let doctor = || {
        thread::scope(|scope| {
            let running = scope.spawn(|| run(&mut cli("100"), ""));
            wait_for("doctor", || {
                aws.deliver(&aws.stack.urgent_queue);
                running.is_finished()
            });
            Report::of(&running.join().unwrap())
        })
    };

    Report::of(&run(cli("1").env_remove("AWS_ACCESS_KEY_ID"), ""))
        .fails_only(&["credentials"])
        .has("api", "Skipped", "credentials");
    Report::of(&run(&mut cli("1"), ""))
        .fails_only(&["worker"])
        .has("deadLetters", "Passed", "none")
        .has("sweep", "Skipped", "worker")
        .has("cluster", "Skipped", "worker");

    let dead = aws.variable("CORACLE_DEAD_LETTER_QUEUE");
    Moto::shared().call("sqs", "SendMessage", &json!({"QueueUrl": dead, "MessageBody": "?"}));
    doctor()
        .has("worker", "Passed", "")
        .has("secret sealing key", "Failed", &sealing)
        .has("secret webhook secret", "Failed", &webhook)
        .has("sweep", "Failed", "has ever run")
        .has("deadLetters", "Failed", "1 in the queue");

    for name in [&sealing, &webhook] {
        let secret = json!({"Name": name, "SecretString": "CANARY-long-enough-to-be-a-sealing-key"});
        Moto::shared().call("secretsmanager", "CreateSecret", &secret);
    }
    Moto::shared().call("sqs", "PurgeQueue", &json!({"QueueUrl": dead}));
    world.eventually("health", || aws.healthz() == 200);
    // This stack's default cluster does not exist.
    doctor()
        .fails_only(&["cluster"])
        .has("sweep", "Passed", "")
        .has("secret sealing", "Passed", "");

    aws.services.rule(|call| match call.action() {
        "GetQueueAttributes" => Treatment::Answer(400, json!({"__type": "AccessDeniedException"})),
        _ => Treatment::Pass,
    });
    doctor().has("deadLetters", "Failed", "could not read the queue");

    for action in ["GetItem", "PutItem"] {
        aws.services.rule(move |call| {
            let refusal = json!({"__type": "AccessDeniedException", "Message": "no policy allows it"});
            if call.action() == action {
                Treatment::Answer(400, refusal)
            } else {
                Treatment::Pass
            }
        });
        Report::of(&run(&mut cli("1"), ""))
            .fails_only(&["table"])
            .has("api", "Passed", "")
            .has("repository", "Skipped", "table");
    }
}

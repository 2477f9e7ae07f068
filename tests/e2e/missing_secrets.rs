//! Without its secrets Coracle refuses and says why, and it resumes by itself once they are there.

use coracle_rig::{Moto, Treatment, Webhook, unique};
use serde_json::{Value, json};

use crate::{
    assertions::assert_contains,
    lambda_world::LambdaWorld,
    replies::{condition, such},
    world::NO_SCHEDULE,
};

const VALUE: &str = "CANARY-long-enough-to-be-a-sealing-key";

fn secrets_manager(action: &str, input: &Value) {
    Moto::shared().call("secretsmanager", action, input);
}

/// Takes the secret `id`, which does not exist yet, through each way of being unusable, and leaves it usable. `check`
/// is given the expected error text.
fn while_unusable(world: &LambdaWorld, id: &str, check: impl Fn(&str)) {
    check("ResourceNotFoundException");
    secrets_manager("CreateSecret", &json!({"Name": id, "SecretString": "\n"}));
    check("it is empty");
    secrets_manager("PutSecretValue", &json!({"SecretId": id, "SecretBinary": "AAAA"}));
    check("it holds no text");

    let denied = id.to_owned();
    world.aws.services.rule(move |call| {
        if call.action() == "GetSecretValue" && call.text().contains(&denied) {
            Treatment::Answer(
                400,
                json!({"__type": "AccessDeniedException", "Message": "no policy allows it"}),
            )
        } else {
            Treatment::Pass
        }
    });
    secrets_manager("PutSecretValue", &json!({"SecretId": id, "SecretString": VALUE}));
    check("AccessDeniedException");
    world.aws.services.pass_all();
}

fn names(text: &str, id: &str, cause: &str) -> bool {
    text.contains(&format!("`{id}`: {cause}"))
}

#[test]
fn without_the_webhook_secret_health_fails_and_every_delivery_gets_503_until_it_exists() {
    let id = unique("webhook-secret");
    let world = LambdaWorld::without_cluster(&[("CORACLE_WEBHOOK_SECRET_ID", &id), NO_SCHEDULE[0]]);
    // What does not need the secret works without it.
    world.aws.tick();
    world.apply(&[world.cluster_secret()]);
    world.write_config_map("a", "1");
    world.deploy(world.app("shop"));
    // After the repository's first poll, only a webhook finds a push.
    let repository = || world.aws.call("GET", "/api/v1/repositories", None)[0].clone();
    world.eventually("the repository's first round", || repository()["checkedAt"].is_string());
    let push = world.write_config_map("a", "2").push("second");
    let send = |hook: Webhook| world.aws.webhook.invoke(&hook.event());

    while_unusable(&world, &id, |cause| {
        let hooks = [VALUE, ""].map(|key| [Webhook::github(&push, key), Webhook::gitlab(&push, key)]);
        for reply in hooks
            .into_iter()
            .flatten()
            .chain([Webhook::github(&push, "\n")])
            .map(send)
        {
            assert_eq!(reply["statusCode"], 503, "{cause}: {reply}");
            assert_contains(reply["body"].as_str().unwrap(), "cannot read the webhook secret");
        }
        assert!(names(&world.aws.webhook.log(), &id, cause), "{cause}");
        world.eventually("a self-check that names the cause", || {
            names(&world.aws.reconcile.log(), &id, cause)
        });
        assert_eq!(world.aws.healthz(), 503, "{cause}");
    });
    world.eventually("health", || world.aws.healthz() == 200);
    assert_eq!(
        (repository().get("lastWebhookAt"), world.value("a").as_deref()),
        (None, Some("1"))
    );

    assert_eq!(send(Webhook::github(&push, ""))["statusCode"], 401);
    assert_eq!(send(Webhook::github(&push, VALUE))["statusCode"], 202);
    world.synced("shop", &push);
    assert_eq!(world.value("a").as_deref(), Some("2"));
}

#[test]
fn without_the_sealing_key_health_fails_and_whatever_needs_it_names_it_until_it_exists() {
    let id = unique("sealing-key");
    let world = LambdaWorld::without_cluster(&[("CORACLE_SEALING_SECRET_ID", &id)]);
    let push = world.write_config_map("a", "1").push("first");
    world.apply(&[world.app("shop")]);

    while_unusable(&world, &id, |cause| {
        let says_why = |text: &Value| names(&text.to_string(), &id, cause);
        let status = world.wait("shop", cause, |status| {
            names(condition(status, "ComparisonError"), &id, cause)
        });
        assert_eq!(status["sync"]["status"], "Unknown");
        let answer = world.answered(world.ask("shop", "sync"));
        assert!(says_why(&answer["error"]), "{cause}: {answer:#}");
        world.eventually("a credential to be refused with the cause", || {
            let (status, body) = world.aws.try_apply(&[world.cluster_secret()]);
            assert_eq!(status, 503, "{cause}: {body}");
            such(body, says_why)
        });
        assert_eq!(world.aws.healthz(), 503, "{cause}");
    });
    assert!(world.aws.items(&["definition#cluster"]).is_empty());

    world.eventually("health", || world.aws.healthz() == 200);
    world.apply(&[world.cluster_secret()]);
    world.synced("shop", &push);
    assert_eq!(world.created(), ["a"]);
}

#[test]
fn a_sealing_key_that_is_deleted_stops_deployments_until_it_is_restored() {
    let id = Moto::shared().create_secret(VALUE);
    let mut world = LambdaWorld::new(&[("CORACLE_SEALING_SECRET_ID", &id)]);
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    world.deploy(world.app("shop"));

    secrets_manager("DeleteSecret", &json!({"SecretId": id}));
    // A warm environment keeps the key for five minutes, and the next self-check is a minute away. This skips both.
    world.aws.reconcile = world.aws.environment();
    world.self_check();
    assert_eq!(world.aws.healthz(), 503);
    assert_eq!(world.aws.try_apply(&[world.cluster_secret()]).0, 503);
    world.write_config_map("a", "2").remove("shop/b.yaml");
    let push = world.push();
    let status = world.wait("shop", "the key's name", |status| {
        condition(status, "ComparisonError").contains(&id)
    });
    assert_eq!(status["sync"]["status"], "Unknown");
    assert_eq!(["a", "b"].map(|name| world.value(name).unwrap()), ["1", "1"]);

    secrets_manager("RestoreSecret", &json!({"SecretId": id}));
    world.synced("shop", &push);
    assert_eq!(["a", "b"].map(|name| world.value(name)), [Some("2".into()), None]);
    world.eventually("health", || world.aws.healthz() == 200);
}

//! The webhook secret changes with no delivery lost.

use coracle_rig::{Kube, Moto, Serve, User, Webhook, unique_repo, wait_for};
use serde_json::json;

use crate::deployment::Deployment;

#[test]
fn a_warm_function_accepts_the_new_secret_and_the_previous_one_until_that_is_withdrawn() {
    let moto = Moto::shared();
    let [first, second, third] = ["CANARY-1", "CANARY-2", "CANARY-3"];
    let id = moto.create_secret(first);
    let aws = Deployment::new(&[("CORACLE_WEBHOOK_SECRET_ID", &id)]);
    let push = unique_repo("team/shop").write("a", "").push("first");
    let accepts = |secret: &str| {
        let hooks = [Webhook::github(&push, secret), Webhook::gitlab(&push, secret)];
        hooks.map(|hook| aws.webhook.invoke(&hook.event())["statusCode"].as_u64().unwrap())
    };
    let rotate = |value: &str| {
        let put = moto.call(
            "secretsmanager",
            "PutSecretValue",
            &json!({"SecretId": id, "SecretString": value}),
        );
        wait_for("the new value to be taken", || accepts(value) == [202; 2]);
        put["VersionId"].clone()
    };
    assert_eq!([first, second].map(accepts), [[202; 2], [401; 2]]);
    let version = rotate(second);
    assert_eq!([first, second, third].map(accepts), [[202; 2], [202; 2], [401; 2]]);
    rotate(third);
    assert_eq!([first, second].map(accepts), [[401; 2], [202; 2]]);

    let withdrawal = json!({"SecretId": id, "VersionStage": "AWSPREVIOUS", "RemoveFromVersionId": version});
    moto.call("secretsmanager", "UpdateSecretVersionStage", &withdrawal);
    wait_for("the value before to be refused", || {
        accepts("a guess, which has it read again") == accepts(second)
    });
}

#[test]
fn serve_accepts_the_previous_secret_while_it_is_configured() {
    let serve = Serve::start(
        Kube::shared().kubeconfig(User::Coracle),
        &[("CORACLE_PREVIOUS_WEBHOOK_SECRET", "CANARY-1")],
    );
    let push = unique_repo("team/shop").write("a", "").push("first");
    let answers =
        [serve.webhook_secret(), "CANARY-1", ""].map(|secret| Webhook::github(&push, secret).send(&serve.url()));
    assert_eq!(answers, [202, 202, 401]);
}

//! The upgrade of a stack that an earlier release's template and functions have run.

use std::{fs, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_rig::{DeployedStack, Eks, MiniStack, Release, http_client, poll_server, wait_within};
use serde_json::{Value, json};

use crate::{
    laptop::assert_has_only_the_archive,
    shop::{Shop, deliver, wait_until_deployed},
};

/// `make released` builds it.
const RELEASED: &str = "f8850bf";
/// None is the default.
const PARAMETERS: [(&str, &str); 7] = [
    ("AlarmEmail", "ops@example.com"),
    ("ClusterName", Eks::NAME),
    ("ControlNamespace", "gitops"),
    ("DriftInterval", "1m"),
    ("HostAliases", "ssh.example.com=git.example.com"),
    ("LogRetentionDays", "7"),
    ("UrgentWorkers", "3"),
];

#[test]
#[ignore = "needs MiniStack and `make test-install`"]
fn a_stack_of_the_first_release_upgrades_with_its_parameters_and_its_app() {
    let aws = MiniStack::start();
    let (stack, shop) = (aws.stack("coracle"), Shop::new());
    assert_has_only_the_archive(&aws);

    stack.deploy_released(RELEASED, &PARAMETERS);
    run_the_first_sweep(&aws, &stack);
    let (outputs, webhook_secret) = (stack.outputs(), stack.secret("WebhookSecretArn"));
    let first = shop.repo.push("first");
    let documents = shop.definitions().map(|object| json!({"object": object}));
    stack.api("/definitions", Some(&json!({"documents": documents})));
    wait_until_deployed(&stack, &first);
    shop.write_config_map("offers", "1");
    let second = shop.repo.push("second");
    assert_eq!(deliver(&outputs, "GitHubWebhookUrl", &second, &webhook_secret), 202);
    let history = wait_until_deployed(&stack, &second);
    assert_eq!(history.len(), 2);
    assert_eq!(shop.live_value("offers").as_deref(), Some("1"));
    let (parameters, uids, key) = (stack.parameters(), shop.uids(), stack.secret("SealingSecretArn"));
    assert!(!parameters.contains_key("ArtifactBucket"));
    assert_eq!(runs_the_archive(&aws, &stack), [false; 4]);

    aws.coracle("upgrade --yes").success();
    assert_eq!(stack.status(), "UPDATE_COMPLETE");
    assert_eq!(runs_the_archive(&aws, &stack), [true; 4]);
    // The table, the secrets and the addresses are among the outputs.
    for (before, mut after) in [(&parameters, stack.parameters()), (&outputs, stack.outputs())] {
        after.retain(|name, _| before.contains_key(name));
        assert_eq!(&after, before);
    }
    assert_eq!(stack.secret("SealingSecretArn"), key);
    assert_eq!(revisions(&wait_until_deployed(&stack, &second)), revisions(&history));

    // Pruning needs the old inventory, and the fetch needs the credential that the old functions sealed.
    shop.remove("offers");
    shop.write_config_map("prices", "2");
    let third = shop.repo.push("third");
    assert_eq!(deliver(&outputs, "GitHubWebhookUrl", &third, &webhook_secret), 202);
    let history = wait_until_deployed(&stack, &third);
    assert_eq!(revisions(&history), [&first.commit, &second.commit, &third.commit]);
    assert_eq!(shop.live_value("prices").as_deref(), Some("2"));
    assert_eq!(shop.live_value("offers"), None);

    let edit = json!({"data": {"value": "edited"}});
    Eks::shared().kube.patch(&shop.config_map_path("prices"), &edit);
    // The drift check may fall due just after a sweep, and so wait for the next.
    wait_within(Duration::from_mins(3), "the schedule to undo a manual edit", || {
        shop.live_value("prices").as_deref() == Some("2")
    });
    assert_eq!(shop.uids(), uids);
}

/// The API can seal a credential only after the first self-check. The schedule would take a minute to start it.
fn run_the_first_sweep(aws: &MiniStack, stack: &DeployedStack<'_>) {
    let sweep = json!({"FunctionName": stack.resources()["SweepFunction"], "Payload": "{}"});
    aws.aws("lambda", "invoke", &sweep);
    let health = format!("{}/healthz", stack.outputs()["ServerUrl"]);
    poll_server("the self-check", || {
        http_client().get(&health).send()?.error_for_status()
    });
}

fn revisions(history: &[Value]) -> Vec<&str> {
    history
        .iter()
        .map(|entry| entry["revision"].as_str().unwrap())
        .collect()
}

/// Whether each function's code is that of the archive.
fn runs_the_archive(aws: &MiniStack, stack: &DeployedStack<'_>) -> [bool; 4] {
    let manifest = fs::read_to_string(Release::shared().root().join("stack/manifest.json")).unwrap();
    let resources = stack.resources();
    ["ApiFunction", "ReconcileFunction", "SweepFunction", "WebhookFunction"].map(|function| {
        let request = json!({"FunctionName": resources[function]});
        let live = aws.aws("lambda", "get_function_configuration", &request);
        let digest = BASE64_STANDARD.decode(live["CodeSha256"].as_str().unwrap()).unwrap();
        manifest.contains(&hex::encode(digest))
    })
}

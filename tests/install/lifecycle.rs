//! A stack's whole life, from `coracle install` to `coracle uninstall`.

use std::{fs, os::unix::fs::symlink};

use coracle_rig::{DeployedStack, Eks, MiniStack, Push, Release, poll_server, run, scratch_dir};
use serde_json::{Value, json};

use crate::{
    laptop::assert_has_only_the_archive,
    shop::{Shop, deliver, wait_until_deployed},
};

#[test]
#[ignore = "needs MiniStack and `make test-install`"]
fn the_archive_installs_deploys_by_webhook_upgrades_and_uninstalls() {
    let aws = MiniStack::start();
    let (stack, shop) = (aws.stack("coracle"), Shop::new());
    assert_has_only_the_archive(&aws);

    a_failed_check_or_a_dry_run_leaves_nothing(&aws);
    install(&aws, &stack);
    let push = only_a_signed_webhook_deploys_a_push(&aws, &stack, &shop);
    the_smoke_test_passes_and_leaves_nothing(&aws, &stack);
    an_upgrade_keeps_the_other_parameters(&aws, &stack);
    an_upgrade_may_not_replace_the_table(&aws, &stack);

    let (uids, history, parameters) = (shop.uids(), wait_until_deployed(&stack, &push), stack.parameters());
    let install_again = uninstall_keeps_what_it_says(&aws, &stack);
    assert_eq!(shop.uids(), uids);

    run(
        aws.client("/bin/sh").args(["-c", &format!("{install_again} --yes")]),
        "",
    )
    .success();
    assert_eq!(wait_until_deployed(&stack, &push), history);
    assert_eq!(shop.uids(), uids);
    let mut now = stack.parameters();
    for name in ["ExistingTable", "ExistingSealingSecretArn"] {
        now.insert(name.into(), String::new());
    }
    assert_eq!(now, parameters);
}

/// The names in a list that AWS returns. It may leave out an empty one.
fn names(list: &Value, field: &str) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

fn access_entries(aws: &MiniStack) -> Value {
    aws.aws("eks", "list_access_entries", &json!({"clusterName": Eks::NAME}))["accessEntries"].take()
}

fn a_failed_check_or_a_dry_run_leaves_nothing(aws: &MiniStack) {
    aws.create_cluster("legacy", "CONFIG_MAP");
    let refused = aws.coracle("install --cluster legacy --yes");
    let remedy = "aws eks update-cluster-config --name legacy";
    assert!(refused.code == 1 && refused.stdout.contains(remedy), "{refused}");

    let shown = aws.coracle("install --cluster prod --dry-run").success();
    for resource in ["Table", "ReconcileFunction", "ClusterAccess"] {
        let is_added = |line: &str| line.split_whitespace().take(2).eq(["Add", resource]);
        assert!(shown.lines().any(is_added), "{resource} is not in:\n{shown}");
    }

    let stacks = aws.aws("cloudformation", "describe_stacks", &json!({}));
    assert_eq!(stacks["Stacks"], json!([]));
    assert_eq!(aws.aws("s3", "list_buckets", &json!({}))["Buckets"], json!([]));
}

fn install(aws: &MiniStack, stack: &DeployedStack<'_>) {
    let flags = "--parameter SyncTimeout=7m --parameter LogRetentionDays=7 --tag team=platform";
    let installed = aws.coracle(&format!("install --cluster prod {flags} --yes"));
    assert!(installed.stderr.contains("CREATE_COMPLETE"), "{installed}");
    // It ends once `doctor` passes, which takes a run of the sweep by its schedule.
    let printed = installed.success();
    for words in ["the scheduled self-check last ran", "coracle doctor --smoke-test"] {
        assert!(printed.contains(words), "{printed}");
    }
    assert_eq!(stack.status(), "CREATE_COMPLETE");
    assert_eq!(access_entries(aws), json!([stack.outputs()["ReconcileRoleArn"]]));
}

/// Returns the push.
fn only_a_signed_webhook_deploys_a_push(aws: &MiniStack, stack: &DeployedStack<'_>, shop: &Shop) -> Push {
    // With no schedule and empty queues, only a webhook can wake `reconcile`.
    let schedule = json!({"Name": stack.resources()["SweepFunctionEachMinute"]});
    aws.aws("events", "disable_rule", &schedule);
    let first = shop.repo.push("first");
    let [credential, app] = shop.definitions();
    aws.coracle_with_stdin("apply -f - --stack coracle", &format!("{credential}\n---\n{app}\n"))
        .success();
    wait_until_deployed(stack, &first);
    wait_for_empty_queues(aws, stack);

    let (outputs, requests) = (stack.outputs(), shop.repo.traffic().requests);
    shop.write_config_map("prices", "2");
    shop.write_config_map("offers", "1");
    let push = shop.repo.push("second");
    assert_eq!(deliver(&outputs, "WebhookUrl", &push, "a guess"), 401);
    wait_for_empty_queues(aws, stack);
    assert_eq!(shop.repo.traffic().requests, requests);
    assert_eq!(shop.live_value("prices").as_deref(), Some("1"));

    assert_eq!(
        deliver(&outputs, "WebhookUrl", &push, &stack.secret("WebhookSecretArn")),
        202
    );
    assert_eq!(wait_until_deployed(stack, &push).len(), 2);
    assert_eq!(shop.live_value("prices").as_deref(), Some("2"));
    assert_eq!(shop.live_value("offers").as_deref(), Some("1"));
    aws.aws("events", "enable_rule", &schedule);
    push
}

fn wait_for_empty_queues(aws: &MiniStack, stack: &DeployedStack<'_>) {
    let resources = stack.resources();
    let counts = ["", "NotVisible", "Delayed"].map(|state| format!("ApproximateNumberOfMessages{state}"));
    let is_empty = |queue: &str| {
        let request = json!({"QueueUrl": resources[queue], "AttributeNames": counts});
        let reply = aws.aws("sqs", "get_queue_attributes", &request);
        counts.iter().all(|count| reply["Attributes"][count] == "0")
    };
    // Each is read twice, since a message that ends in one may have started another in the other.
    let queues = ["UrgentQueue", "ScheduledQueue"].repeat(2);
    poll_server("the queues to be empty", || queues.iter().copied().all(is_empty));
}

fn the_smoke_test_passes_and_leaves_nothing(aws: &MiniStack, stack: &DeployedStack<'_>) {
    let report = aws.coracle("doctor --smoke-test --stack coracle -o json").json();
    let (kube, namespace) = (&Eks::shared().kube, report["name"].as_str().unwrap());
    let audit = kube.audit();
    for status in [201, 200] {
        let is_written = audit.iter().any(|one| {
            one.namespace == namespace && one.resource == "configmaps" && one.is_write() && one.status == status
        });
        assert!(
            is_written,
            "no write to {namespace} was answered with {status}: {report}"
        );
    }
    assert_eq!(kube.get(&format!("/api/v1/namespaces/{namespace}")), None);
    let apps = stack.api("/applications", None);
    assert_eq!(apps["items"].as_array().unwrap().len(), 1, "{apps}");
}

fn an_upgrade_keeps_the_other_parameters(aws: &MiniStack, stack: &DeployedStack<'_>) {
    let (mut parameters, resources) = (stack.parameters(), stack.resources());
    aws.coracle("upgrade --parameter DriftInterval=9m --yes").success();
    parameters.insert("DriftInterval".into(), "9m".into());
    assert_eq!(stack.parameters(), parameters);
    assert_eq!(stack.resources(), resources);
    assert_eq!(stack.tags()["team"], "platform");

    let function = json!({"FunctionName": resources["ReconcileFunction"]});
    let function = aws.aws("lambda", "get_function_configuration", &function);
    let variables = &function["Environment"]["Variables"];
    assert_eq!(variables["CORACLE_DRIFT_INTERVAL"], "9m");
    assert_eq!(variables["CORACLE_SYNC_TIMEOUT"], "7m");
}

fn an_upgrade_may_not_replace_the_table(aws: &MiniStack, stack: &DeployedStack<'_>) {
    // CloudFormation replaces a table that is given a name.
    let artifacts = scratch_dir("artifacts");
    for entry in fs::read_dir(Release::shared().root().join("stack")).unwrap() {
        let entry = entry.unwrap();
        let copy = artifacts.path().join(entry.file_name());
        if entry.file_name() == "template.json" {
            let mut template: Value = serde_json::from_slice(&fs::read(entry.path()).unwrap()).unwrap();
            template["Resources"]["Table"]["Properties"]["TableName"] = "renamed".into();
            fs::write(copy, template.to_string()).unwrap();
        } else {
            symlink(entry.path(), copy).unwrap();
        }
    }
    let before = stack.describe();
    let refused = aws.coracle(&format!("upgrade --yes --artifacts {}", artifacts.path().display()));
    let cause = format!("would replace the table {}", stack.outputs()["TableName"]);
    assert!(refused.code == 1 && refused.stderr.contains(&cause), "{refused}");
    assert_eq!(stack.describe(), before);
    let change_sets = stack.call("list_change_sets", json!({}));
    let states = names(&change_sets["Summaries"], "ExecutionStatus");
    assert!(states.iter().all(|state| state != "AVAILABLE"), "{change_sets}");
}

/// Returns the command that it prints for installing again over the same data.
fn uninstall_keeps_what_it_says(aws: &MiniStack, stack: &DeployedStack<'_>) -> String {
    let (outputs, key) = (stack.outputs(), stack.secret("SealingSecretArn"));
    let attachment = json!({"RoleName": "cluster-prod", "PolicyArn": outputs["ViewerPolicyArn"]});
    aws.aws("iam", "attach_role_policy", &attachment);

    let printed = aws.coracle("uninstall --yes").success();
    assert_eq!(stack.describe(), None);
    assert_eq!(aws.aws("lambda", "list_functions", &json!({}))["Functions"], json!([]));
    assert_eq!(access_entries(aws), json!([]));

    let (_, staying) = printed.split_once("These stay").unwrap_or_else(|| panic!("{printed}"));
    let (staying, command) = staying
        .split_once("over the same data, run:")
        .unwrap_or_else(|| panic!("{printed}"));
    let (table, secret, policy) = (
        outputs["TableName"].as_str(),
        outputs["SealingSecretArn"].as_str(),
        outputs["ViewerPolicyArn"].as_str(),
    );
    for name in [table, secret, policy, "workloads"] {
        assert!(staying.contains(name), "{name} is not said to stay:\n{printed}");
    }
    let items = aws.aws("dynamodb", "scan", &json!({"TableName": table, "Select": "COUNT"}));
    assert!(items["Count"].as_u64().unwrap() > 0, "{items}");
    let secrets = aws.aws("secretsmanager", "list_secrets", &json!({}));
    assert_eq!(names(&secrets["SecretList"], "ARN"), [secret]);
    let kept = aws.aws("secretsmanager", "get_secret_value", &json!({"SecretId": secret}));
    assert_eq!(kept["SecretString"], key);
    aws.aws("iam", "get_policy", &json!({"PolicyArn": policy}));

    command.split("\n\n").next().unwrap().trim().to_owned()
}

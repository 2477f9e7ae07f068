//! `coracle upgrade` and `coracle uninstall`.

use serde_json::json;

use super::{
    BUCKET, Laptop,
    aws::Form,
    cloudformation::{ROLE, STACK, Stack, pairs},
    parameters, statuses,
};
use crate::assertions::{assert_contains, assert_failed, assert_names};

/// The fake's API refuses every caller, so this is how an upgrade that worked ends.
const DEPLOYED: &str = "the stack is upgraded, but a check of `doctor` fails";
const DISCARDED: [&str; 2] = ["CreateChangeSet", "DeleteChangeSet"];
const CODE: [&str; 4] = ["ApiFunction", "Modify", "False", ""];

fn form(pairs: &[(&str, &str)]) -> Form {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// A stack that `sam deploy` made from an earlier template, which has no `ArtifactBucket`.
fn installed() -> Laptop {
    let laptop = Laptop::new();
    let retained = json!({"DeletionPolicy": "RetainExceptOnCreate"});
    let mut account = laptop.aws.account();
    account.access_entries = vec![ROLE.into()];
    account.cloudformation.changes = vec![CODE];
    account.cloudformation.record([STACK, "UPDATE_COMPLETE", ""]);
    account.cloudformation.stack = Some(Stack {
        name: STACK.into(),
        status: "UPDATE_COMPLETE",
        parameters: form(&[
            ("Architecture", "x86_64"),
            ("ClusterName", "prod"),
            ("ControlNamespace", "argocd"),
            ("DriftInterval", "5m"),
            ("ExistingSealingSecretArn", ""),
            ("ExistingTable", ""),
        ]),
        tags: form(&[("team", "shop")]),
        template: json!({"Parameters": parameters(), "Resources": {
            "Table": retained, "SealingSecret": retained, "ViewerPolicy": retained, "PluginBucket": {},
        }}),
    });
    drop(account);
    laptop
}

fn set_parameter(laptop: &Laptop, name: &str, value: &str) {
    let mut account = laptop.aws.account();
    let stack = account.cloudformation.stack();
    stack.parameters.insert(name.into(), value.into());
}

#[test]
fn an_upgrade_keeps_the_parameters_and_tags_that_it_is_not_told_to_change() {
    let laptop = installed();
    set_parameter(&laptop, "Retired", "1");
    // The cluster's trouble is not the upgrade's doing, and must not keep a fix from being deployed.
    laptop.aws.account().cluster["status"] = "FAILED".into();
    let output = laptop.run("upgrade --yes --parameter SyncTimeout=20m --tag env=prod");
    assert_failed(&output, DEPLOYED);
    assert_names(&output.stdout, &["no `Retired`", "warning: cluster: `prod` is FAILED"]);

    let request = laptop.aws.account().cloudformation.request.clone();
    let sent = |list: &str, key: &str, value: &str| -> Vec<String> {
        let members = pairs(&request, list, key, value).into_iter();
        members
            .filter_map(|(key, value)| Some(format!("{key}={}", value?)))
            .collect()
    };
    assert_eq!(
        sent("Parameters", "ParameterKey", "ParameterValue"),
        [format!("ArtifactBucket={BUCKET}"), "SyncTimeout=20m".into()]
    );
    assert_eq!(
        sent("Parameters", "ParameterKey", "UsePreviousValue").join(" "),
        "Architecture=true ClusterName=true ControlNamespace=true DriftInterval=true \
         ExistingSealingSecretArn=true ExistingTable=true"
    );
    assert_eq!(sent("Tags", "Key", "Value"), ["env=prod", "team=shop"]);
}

#[test]
fn an_upgrade_that_changes_nothing_says_so_and_one_that_is_undone_fails() {
    let laptop = installed();
    laptop.aws.account().cloudformation.changes.clear();
    assert_contains(&laptop.run("upgrade").success(), "Nothing changes");
    assert_eq!(laptop.writes(), DISCARDED);
    assert_failed(&laptop.run("upgrade --parameter SyncTimeout=20m"), "does not store");

    let mut account = laptop.aws.account();
    account.cloudformation.changes = vec![CODE];
    account.cloudformation.failure = vec![
        ["ApiFunction", "UPDATE_FAILED", "Unzipped size must be smaller"],
        [STACK, "UPDATE_ROLLBACK_COMPLETE", ""],
    ];
    drop(account);
    assert_failed(
        &laptop.run("upgrade --yes"),
        "the stack is UPDATE_ROLLBACK_COMPLETE, because of ApiFunction: Unzipped size",
    );
}

#[test]
fn no_flag_allows_a_change_set_that_endangers_the_data() {
    let laptop = installed();
    for (change, words) in [
        (
            ["Table", "Modify", "True", "ReplaceAndRetain"],
            "would replace the table",
        ),
        (
            ["SealingSecret", "Modify", "Conditional", ""],
            "might replace the sealing secret",
        ),
        (["Table", "Remove", "", "Retain"], "would remove the table"),
    ] {
        // It is on the second page.
        laptop.aws.account().cloudformation.changes = vec![CODE, CODE, change];
        assert_failed(&laptop.run("upgrade --yes --switch-data"), words);
        assert_eq!(laptop.writes(), DISCARDED);
    }
}

#[test]
fn the_sealing_secret_may_get_a_new_description_and_no_new_value() {
    let laptop = installed();
    let planned = |replacement, property| {
        let mut account = laptop.aws.account();
        account.cloudformation.changes = vec![["SealingSecret", "Modify", replacement, ""]];
        account.cloudformation.targets = vec![["Metadata", ""], ["Properties", property], ["Tags", ""]];
        drop(account);
        laptop.run("upgrade --dry-run")
    };
    let report = planned("Conditional", "Description").success();
    assert_eq!(statuses(&report, "Modify"), ["SealingSecret"]);
    assert_failed(
        &planned("False", "GenerateSecretString"),
        "would replace the sealing secret",
    );
}

#[test]
fn a_restore_needs_its_flag_and_a_table_that_exists() {
    let laptop = installed();
    laptop.aws.account().cloudformation.changes = vec![CODE, ["Table", "Remove", "", "Retain"]];
    let restore = "upgrade --yes --parameter ExistingTable=coracle-restored";
    let deliberate = format!("{restore} --switch-data");
    let report = laptop.refused(&mut laptop.command(&deliberate));
    assert_contains(&report, "there is no table coracle-restored");

    laptop.aws.account().tables = vec!["coracle-restored"];
    assert_contains(&laptop.refused(&mut laptop.command(restore)), "add `--switch-data`");
    assert_failed(&laptop.run(&deliberate), DEPLOYED);
}

#[test]
fn an_upgrade_refuses_another_architecture_and_an_entry_in_its_way() {
    let laptop = installed();
    set_parameter(&laptop, "Architecture", "arm64");
    set_parameter(&laptop, "ClusterName", "earlier");
    assert_names(
        &laptop.refused(&mut laptop.command("upgrade --yes --parameter ClusterName=prod")),
        &[
            "error: parameters: the stack's functions run on arm64",
            "error: access-entry: ",
            &format!("aws eks delete-access-entry --cluster-name prod --principal-arn {ROLE}"),
        ],
    );
}

#[test]
fn no_command_touches_a_stack_that_is_not_coracles() {
    let laptop = installed();
    let mut account = laptop.aws.account();
    account.cloudformation.stack().parameters = form(&[("ClusterName", "prod")]);
    account.cloudformation.stack().status = "ROLLBACK_COMPLETE";
    drop(account);
    for line in ["install --yes", "upgrade --yes", "uninstall --yes"] {
        assert_contains(&laptop.refused(&mut laptop.command(line)), "not a stack of Coracle's");
    }
    for line in ["upgrade --yes --stack other", "uninstall --yes --stack other"] {
        assert_contains(
            &laptop.refused(&mut laptop.command(line)),
            "no stack `other` in us-east-1",
        );
    }
    assert_eq!(laptop.run("uninstall --yes --server http://127.0.0.1").code, 2);
}

#[test]
fn uninstall_says_what_stays_and_empties_the_plugins_bucket() {
    let laptop = installed();
    set_parameter(&laptop, "ArtifactBucket", BUCKET);
    let mut account = laptop.aws.account();
    let plugins = account.buckets.entry("pluginbucket".into()).or_default();
    plugins.objects.insert("run/input".into(), "a repository".into());
    drop(account);

    let plan = laptop.run("uninstall --dry-run").success();
    assert_names(
        &plan,
        &[
            "table: table\n",
            "sealing secret: sealingsecret\n",
            "ViewerPolicy: viewerpolicy\n",
            &format!("artifact bucket: {BUCKET}\n"),
            "Your workloads",
            "--parameter DriftInterval=5m",
            "--parameter ExistingSealingSecretArn=sealingsecret",
            "--parameter ExistingTable=table",
            "--tag team=shop",
        ],
    );
    assert_failed(&laptop.run("uninstall"), "pass `--yes`");
    assert_eq!(laptop.writes(), [""; 0]);

    let report = laptop.run("uninstall --yes").success();
    assert_names(&report, &[&plan, "Deleted the stack `coracle`"]);
    assert_eq!(laptop.writes(), ["DeleteObject", "DeleteStack"]);
    assert_eq!(laptop.aws.account().cloudformation.stack().status, "DELETE_COMPLETE");
}

#[test]
fn uninstall_refuses_a_template_that_would_delete_the_table() {
    let laptop = installed();
    laptop.aws.account().cloudformation.stack().template["Resources"]["Table"] = json!({});
    assert_failed(&laptop.run("uninstall --yes"), "would delete the table");
    assert_eq!(laptop.writes(), [""; 0]);
}

//! What the template's optional parameters add, and what an upgrade must leave as it is.

use coracle_rig::{Need, Policy, Template};
use serde_json::{Value, json};

use crate::replies::elements;

const KEY: &str = "arn:aws:kms:us-east-1:210987654321:key/own";
const WITH_KEY: (&str, &str) = ("KmsKeyArn", KEY);
const PLUGINS: (&str, &str) = ("EnablePlugins", "true");
/// The longest delay that `reconcile` gives a message.
const MAX_DELAY_SECONDS: u64 = 120;

fn properties(template: &Template, id: &str) -> Value {
    template.resource(id)["Properties"].take()
}

fn through(service: &str, action: &str, key: &str) -> Need {
    Need::new(action, key.into()).with("kms:ViaService", &format!("{service}.us-east-1.amazonaws.com"))
}

#[test]
fn the_default_cluster_gets_an_access_entry_only_if_there_is_one() {
    let entries = |name| {
        Template::with(&[("ClusterName", name)])
            .all("AWS::EKS::AccessEntry")
            .len()
    };
    assert_eq!(["", "prod"].map(entries), [0, 1]);
    let template = Template::with(&[("ClusterName", "prod")]);
    for function in ["ApiFunction", "ReconcileFunction"] {
        let variables = properties(&template, function)["Environment"]["Variables"].take();
        assert_eq!(variables["CORACLE_CLUSTER_NAME"], "prod");
    }
}

#[test]
fn every_role_gets_the_permissions_boundary() {
    let boundary = "arn:aws:iam::123456789012:policy/boundary";
    let roles = Template::with(&[PLUGINS, ("PermissionsBoundaryArn", boundary)]).all("AWS::IAM::Role");
    assert_eq!(roles.len(), 5);
    assert!(roles.values().all(|role| role["PermissionsBoundary"] == boundary));
}

#[test]
fn the_key_encrypts_everything_that_holds_data_and_the_plugin_gets_no_right_to_it() {
    let (plain, keyed) = (Template::with(&[PLUGINS]), Template::with(&[PLUGINS, WITH_KEY]));
    let in_bucket =
        "/BucketEncryption/ServerSideEncryptionConfiguration/0/ServerSideEncryptionByDefault/KMSMasterKeyID";
    for (kind, place) in [
        ("AWS::DynamoDB::Table", "/SSESpecification/KMSMasterKeyId"),
        ("AWS::SQS::Queue", "/KmsMasterKeyId"),
        ("AWS::SecretsManager::Secret", "/KmsKeyId"),
        ("AWS::Logs::LogGroup", "/KmsKeyId"),
        ("AWS::SNS::Topic", "/KmsMasterKeyId"),
        ("AWS::S3::Bucket", in_bucket),
        ("AWS::Lambda::Function", "/KmsKeyArn"),
    ] {
        let all = keyed.all(kind);
        assert!(!all.is_empty(), "{kind}");
        for (id, resource) in all {
            let expected = (id != "PluginFunction").then_some(KEY);
            assert_eq!(resource.pointer(place).and_then(Value::as_str), expected, "{id}");
            assert_eq!(properties(&plain, &id).pointer(place), None, "{id}");
        }
    }
    // SQS refuses a queue with both kinds of encryption.
    let queues = keyed.all("AWS::SQS::Queue");
    assert!(queues.values().all(|queue| queue["SqsManagedSseEnabled"] == false));
    assert_eq!(keyed.resource("PluginRole"), plain.resource("PluginRole"));
}

#[test]
fn each_role_may_use_the_key_only_through_the_services_that_it_calls() {
    let template = Template::with(&[PLUGINS, WITH_KEY]);
    for function in ["WebhookFunction", "SweepFunction", "ReconcileFunction", "ApiFunction"] {
        let policy = Policy::of_function(&template, function);
        for (service, writes_need_a_data_key) in [
            ("dynamodb", false),
            ("secretsmanager", false),
            ("logs", true),
            ("s3", true),
            ("sqs", true),
        ] {
            let is_called = policy.grants().iter().any(|(action, _)| action.starts_with(service));
            let allowed =
                ["kms:Decrypt", "kms:GenerateDataKey"].map(|action| policy.allows(&through(service, action, KEY)));
            assert_eq!(
                allowed,
                [is_called, is_called && writes_need_a_data_key],
                "{function} through {service}"
            );
        }
        let direct = Need::new("kms:Decrypt", KEY.into());
        assert!(!policy.allows(&direct), "{function}");
        let own = "arn:aws:lambda:us-east-1:123456789012:function:own";
        assert!(policy.allows(&direct.with("kms:EncryptionContext:aws:lambda:FunctionArn", own)));
    }

    let administrator = Policy::managed(&template, "AdministratorPolicy");
    let may_open = |output: &str| {
        let need = through("secretsmanager", "kms:Decrypt", KEY);
        administrator.allows(&need.with(
            "kms:EncryptionContext:SecretARN",
            template.output(output).as_str().unwrap(),
        ))
    };
    assert_eq!(["WebhookSecretArn", "SealingSecretArn"].map(may_open), [true, false]);
}

#[test]
fn another_accounts_key_opens_its_secrets_and_a_sops_file_only_if_it_is_listed() {
    let key = "arn:aws:kms:eu-west-1:210987654321:key/theirs";
    let for_sops = Need::new("kms:Decrypt", key.into());
    let for_secret = for_sops
        .clone()
        .with("kms:ViaService", "secretsmanager.eu-west-1.amazonaws.com");
    let policy = |given: &[(&str, &str)]| Policy::of_function(&Template::with(given), "ReconcileFunction");
    assert!(policy(&[]).allows(&for_secret) && !policy(&[]).allows(&for_sops));
    assert!(policy(&[("SopsKeyArns", key)]).allows(&for_sops));
}

#[test]
fn reconcile_reads_the_messages_that_an_earlier_key_encrypted() {
    let earlier = "arn:aws:kms:us-east-1:123456789012:key/earlier";
    for template in [Template::with(&[]), Template::with(&[WITH_KEY])] {
        let policy = Policy::of_function(&template, "ReconcileFunction");
        assert!(policy.allows(&through("sqs", "kms:Decrypt", earlier)));
    }
}

#[test]
fn reconcile_may_use_a_topics_key_only_through_sns_and_only_if_the_stack_lists_topics() {
    let policy = |given: &[(&str, &str)]| Policy::of_function(&Template::with(given), "ReconcileFunction");
    let topic = ("SnsTopicArns", "arn:aws:sns:us-east-1:210987654321:deployments");
    let (plain, listed) = (policy(&[]), policy(&[topic]));
    for action in ["kms:Decrypt", "kms:GenerateDataKey"] {
        let need = through("sns", action, KEY);
        assert!(listed.allows(&need) && !plain.allows(&need), "{action}");
        assert!(!listed.allows(&Need::new(action, KEY.into())), "{action}");
    }
}

#[test]
fn webhooks_use_the_custom_domain_and_the_cli_does_not_wait_for_its_record() {
    let domain = [("DomainName", "cd.example.test"), ("CertificateArn", "certificate")];
    let (plain, own) = (Template::with(&[]), Template::with(&domain));
    assert_eq!(own.output("WebhookUrl"), "https://cd.example.test/api/webhook");
    assert_eq!(
        own.output("GitHubWebhookUrl"),
        "https://cd.example.test/webhooks/github"
    );
    assert_eq!(
        own.output("GitLabWebhookUrl"),
        "https://cd.example.test/webhooks/gitlab"
    );
    assert_eq!(own.output("ServerUrl"), plain.output("ServerUrl"));

    let stage = own.all("AWS::ApiGatewayV2::Stage").into_keys().next().unwrap();
    assert_eq!(
        properties(&own, "DomainMapping"),
        json!({"DomainName": "Domain", "ApiId": "HttpApi", "Stage": stage})
    );
    assert!(plain.resource("Domain").is_null() && own.resource("DomainRecord").is_null());
    let in_zone = Template::with(&[domain[0], domain[1], ("HostedZoneId", "Z1")]);
    assert_eq!(properties(&in_zone, "DomainRecord")["Name"], "cd.example.test");
}

/// Each value is the one that the first release had.
#[test]
fn an_upgrade_replaces_no_callers_policy_and_generates_no_secret_again() {
    let template = Template::with(&[WITH_KEY]);
    for (id, description) in [
        ("ViewerPolicy", "Reads what Coracle knows, and asks it to look again."),
        (
            "DeployerPolicy",
            "Also syncs, rolls back, pauses, terminates and restarts, reads logs, and renders other revisions.",
        ),
        (
            "AdministratorPolicy",
            "Also changes and deletes definitions, and so can run anything in any cluster.",
        ),
    ] {
        let mut policy = template.resource(id);
        policy["Properties"].as_object_mut().unwrap().remove("PolicyDocument");
        assert_eq!(policy["Properties"], json!({"Description": description}));
        assert_eq!(
            [&policy["DeletionPolicy"], &policy["UpdateReplacePolicy"]],
            ["RetainExceptOnCreate", "Retain"]
        );
    }
    for (id, length) in [("WebhookSecret", 48), ("SealingSecret", 64)] {
        let secret = properties(&template, id);
        assert_eq!(
            secret["GenerateSecretString"],
            json!({"PasswordLength": length, "ExcludePunctuation": true})
        );
        assert!(secret["Name"].is_null());
    }
}

#[test]
fn each_queue_has_an_alarm_on_its_oldest_message_that_one_failed_delivery_does_not_raise() {
    let template = Template::with(&[]);
    let alarms = template.all("AWS::CloudWatch::Alarm");
    for id in ["UrgentQueue", "ScheduledQueue"] {
        let alarm = alarms
            .values()
            .find(|one| one["MetricName"] == "ApproximateAgeOfOldestMessage" && one["Dimensions"][0]["Value"] == id)
            .unwrap();
        let hidden = properties(&template, id)["VisibilityTimeout"].as_u64().unwrap();
        let run = properties(&template, "ReconcileFunction")["Timeout"].as_u64().unwrap();
        let threshold = alarm["Threshold"].as_u64().unwrap();
        assert!((MAX_DELAY_SECONDS + hidden + run..2 * hidden).contains(&threshold));
    }
}

#[test]
fn the_cloudwatch_dashboard_is_made_on_request_and_shows_every_alarm() {
    assert!(Template::with(&[]).resource("CloudWatchDashboard").is_null());
    let template = Template::with(&[("EnableCloudWatchDashboard", "true")]);
    let body = properties(&template, "CloudWatchDashboard")["DashboardBody"].take();
    let body: Value = serde_json::from_str(body.as_str().unwrap()).unwrap();
    let alarms = elements(&body["widgets"][0]["properties"]["alarms"]);
    let mut shown: Vec<_> = alarms.map(|one| one.as_str().unwrap()).collect();
    shown.sort_unstable();
    let all: Vec<_> = template.all("AWS::CloudWatch::Alarm").into_keys().collect();
    assert_eq!(all, shown);
}

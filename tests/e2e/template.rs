//! Checks the transformed template for anything that AWS would refuse, cut short or lose.

use coracle_rig::{Need, Policy, Template};
use serde_json::{Value, json};

/// The Lambda concurrency limit of a new account.
const NEW_ACCOUNT_CONCURRENCY: u64 = 10;
const NEW_ACCOUNT_MEMORY: u64 = 3008;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn properties(template: &Template, id: &str) -> Value {
    template.resource(id)["Properties"].take()
}

#[test]
fn no_parameter_is_required_and_a_new_account_has_room_left_for_webhooks() {
    for name in Template::parameter_names() {
        assert!(Template::parameter(&name).get("Default").is_some(), "{name}");
    }
    let template = Template::with(&[]);
    for (id, function) in template.all("AWS::Lambda::Function") {
        assert!(function.get("ReservedConcurrentExecutions").is_none(), "{id}");
        assert!(number(&function["MemorySize"]) <= NEW_ACCOUNT_MEMORY, "{id}");
    }
    let pollers = template.all("AWS::Lambda::EventSourceMapping").into_values();
    let workers: u64 = pollers
        .map(|poller| number(&poller["ScalingConfig"]["MaximumConcurrency"]))
        .sum();
    let sweeps = number(&properties(&template, "SweepFunction")["Timeout"]).div_ceil(60);
    assert!(workers + sweeps + 3 <= NEW_ACCOUNT_CONCURRENCY);
}

#[test]
fn each_queue_fits_its_function_and_recursive_invocation_is_allowed() {
    let template = Template::with(&[]);
    let pollers = template.all("AWS::Lambda::EventSourceMapping");
    assert_eq!(pollers.len(), 2);
    for poller in pollers.into_values() {
        let resource = |id: &Value| properties(&template, id.as_str().unwrap().rsplit(':').next().unwrap());
        let queue = resource(&poller["EventSourceArn"]);
        let function = resource(&poller["FunctionName"]);
        assert!(number(&queue["VisibilityTimeout"]) >= 6 * number(&function["Timeout"]));
        assert!(number(&queue["RedrivePolicy"]["maxReceiveCount"]) >= 5);
        assert_eq!(poller["FunctionResponseTypes"], json!(["ReportBatchItemFailures"]));
        assert_eq!(function["RecursiveLoop"], "Allow");
    }
}

#[test]
fn the_data_outlasts_the_stack_and_the_logs_do_not_pile_up() {
    let template = Template::with(&[]);
    for id in ["Table", "SealingSecret"] {
        let resource = template.resource(id);
        assert_eq!(
            [&resource["DeletionPolicy"], &resource["UpdateReplacePolicy"]],
            ["RetainExceptOnCreate", "Retain"]
        );
    }
    let table = properties(&template, "Table");
    assert_eq!(
        table["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"],
        true
    );
    for function in template.all("AWS::Lambda::Function").into_values() {
        let logs = properties(&template, function["LoggingConfig"]["LogGroup"].as_str().unwrap());
        assert!(logs["RetentionInDays"].is_u64());
    }
}

#[test]
fn every_route_asks_for_iam_or_is_throttled_by_itself() {
    let template = Template::with(&[]);
    let stage = template.all("AWS::ApiGatewayV2::Stage").into_values().next().unwrap();
    let mut public = Vec::new();
    for (path, methods) in properties(&template, "HttpApi")["Body"]["paths"].as_object().unwrap() {
        for (method, route) in methods.as_object().unwrap() {
            if route["security"] != json!([{"AWS_IAM": []}]) {
                public.push(format!("{} {path}", method.to_uppercase()));
            }
        }
    }
    public.sort();
    assert_eq!(
        public,
        [
            "GET /healthz",
            "POST /api/webhook",
            "POST /webhooks/github",
            "POST /webhooks/gitlab"
        ]
    );
    // These are the first release's routes. A setting for a later one would stop an upgrade from rolling back.
    let settings = stage["RouteSettings"].as_object().unwrap();
    let signed = "ANY /api/v1/{proxy+}";
    assert_eq!(
        settings.keys().collect::<Vec<_>>(),
        [signed, "GET /healthz", "POST /webhooks/github", "POST /webhooks/gitlab"]
    );
    let rate = |route: &str| {
        let setting = settings.get(route).unwrap_or(&stage["DefaultRouteSettings"]);
        number(&setting["ThrottlingRateLimit"])
    };
    for route in &public {
        assert!((1..rate(signed)).contains(&rate(route)), "{route}");
    }
    // API Gateway refuses a setting for a route that does not exist.
    let paths = &properties(&template, "HttpApi")["Body"]["paths"];
    assert!(paths["/api/v1/{proxy+}"]["x-amazon-apigateway-any-method"].is_object());
}

#[test]
fn the_optional_parameters_widen_only_what_they_name() {
    let role = "arn:aws:iam::210987654321:role/argo";
    let secret = "arn:aws:secretsmanager:eu-west-1:210987654321:secret:git-AbCdEf";
    let needs = [
        Need::new("sts:AssumeRole", role.into()),
        Need::new("secretsmanager:GetSecretValue", secret.into()),
    ];
    let plain = Template::with(&[]);
    assert!(properties(&plain, "ReconcileFunction")["VpcConfig"].is_null());
    assert!(
        !needs
            .iter()
            .any(|need| Policy::of_function(&plain, "ReconcileFunction").allows(need))
    );

    let vpc = [("SubnetIds", "subnet-1,subnet-2"), ("SecurityGroupIds", "sg-1")];
    let full = Template::with(&[vpc[0], vpc[1], ("OtherRoleArns", role), ("OtherSecretArns", secret)]);
    let placed = properties(&full, "ReconcileFunction")["VpcConfig"].take();
    assert_eq!(
        placed,
        json!({"SubnetIds": ["subnet-1", "subnet-2"], "SecurityGroupIds": ["sg-1"]})
    );
    let policy = Policy::of_function(&full, "ReconcileFunction");
    assert!(needs.iter().all(|need| policy.allows(need)));
    let network: Vec<_> = policy
        .grants()
        .into_iter()
        .filter(|(action, _)| action.starts_with("ec2:"))
        .collect();
    assert_eq!(network.len(), 6);
    assert!(
        !network
            .iter()
            .any(|(action, _)| policy.allows(&Need::new(action, "any".into()))),
        "they are Lambda's alone"
    );
}

#[test]
fn a_table_and_a_key_that_exist_take_the_place_of_the_stacks_own_everywhere() {
    let key = "arn:aws:secretsmanager:us-east-1:123456789012:secret:kept-AbCdEf";
    let own = Template::with(&[]);
    let kept = Template::with(&[("ExistingTable", "kept"), ("ExistingSealingSecretArn", key)]);
    assert!(kept.resource("Table").is_null() && kept.resource("SealingSecret").is_null());
    let own_key = properties(&own, "ReconcileFunction")["Environment"]["Variables"]["CORACLE_SEALING_SECRET_ID"].take();
    for kind in ["AWS::Lambda::Function", "AWS::IAM::Role"] {
        let [own, kept] = [&own, &kept].map(|template| json!(template.all(kind)).to_string());
        assert_eq!(
            own.replace("Table", "kept").replace(own_key.as_str().unwrap(), key),
            kept
        );
    }
}

#[test]
fn plugins_get_a_function_only_on_request_and_its_role_has_no_policy() {
    assert!(Template::with(&[]).resource("PluginFunction").is_null());
    let template = Template::with(&[("PluginLayerArn", "arn:aws:lambda:us-east-1:123456789012:layer:tools:1")]);
    let [plugin, reconcile] = ["PluginFunction", "ReconcileFunction"].map(|id| properties(&template, id));
    assert!(plugin["Role"].as_str().unwrap().ends_with("PluginRole"));
    assert!(
        properties(&template, "PluginRole")
            .as_object()
            .unwrap()
            .keys()
            .eq(["AssumeRolePolicyDocument"])
    );
    assert!(plugin["Layers"].to_string().contains("tools") && !reconcile["Layers"].to_string().contains("tools"));
}

#[test]
fn the_stacks_proxy_is_given_to_reconcile_only() {
    let proxy = "http://proxy.example.test:3128";
    let template = Template::with(&[("ProxyUrl", proxy), ("NoProxy", ".example.test")]);
    let variables = |function: &str| properties(&template, function)["Environment"]["Variables"].take();
    let reconcile = variables("ReconcileFunction");
    for (name, value) in [
        ("HTTPS_PROXY", proxy),
        ("HTTP_PROXY", proxy),
        ("NO_PROXY", ".example.test"),
    ] {
        assert_eq!(reconcile[name], value);
        assert!(variables("ApiFunction")[name].is_null());
    }
}

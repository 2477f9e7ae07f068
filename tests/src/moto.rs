//! moto, standing in for DynamoDB, SQS, Secrets Manager, KMS, SNS, EventBridge and ECR's tokens.

use std::{
    fs,
    sync::{Arc, LazyLock},
    thread,
};

use serde_json::{Value, json};

use crate::{
    Port, Process, Table, canary, command, http_client, project_root, scratch::random_token, string, template::arn,
    tool, unique,
};

pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "us-east-1";

/// A running moto server, which stops when dropped.
pub struct Moto {
    process: Process,
    port: Port,
}

/// What `template.yaml` would create for the functions.
#[derive(Clone, Debug)]
pub struct Stack {
    pub table: String,
    pub urgent_queue: String,
    pub scheduled_queue: String,
    /// The variables that lead a function to moto and to these resources.
    pub env: Vec<(String, String)>,
    _search: Arc<Search>,
}

/// Searches a stack's table for the canary when dropped.
#[derive(Debug)]
struct Search {
    url: String,
    table: String,
}

impl Drop for Search {
    fn drop(&mut self) {
        let mut table = Table::default();
        let mut input = json!({"TableName": self.table});
        while !thread::panicking() {
            let mut page =
                call(&self.url, REGION, "dynamodb", "Scan", &input).expect("a stack must not outlive its moto");
            page["Items"]
                .as_array_mut()
                .unwrap()
                .drain(..)
                .for_each(|item| table.add(item));
            match page["LastEvaluatedKey"].take() {
                Value::Null => return table.search(),
                key => input["ExclusiveStartKey"] = key,
            }
        }
    }
}

impl Moto {
    /// The moto that all of this process's tests share. Everything created in it gets a unique name.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Moto> = LazyLock::new(Moto::start);
        &SHARED
    }

    pub fn start() -> Self {
        let port = Port::reserve();
        let mut server = command(tool("moto_server"));
        let process = Process::start(server.args(["--host", "127.0.0.1", "--port", &port.number().to_string()]));
        process.wait_until_listening(&[&port]);
        Self { process, port }
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    /// The variables that lead an AWS SDK here, and nowhere else.
    pub fn env(&self) -> Vec<(String, String)> {
        owned(&[
            ("AWS_ENDPOINT_URL", &self.url()),
            ("AWS_ACCESS_KEY_ID", "testing"),
            ("AWS_SECRET_ACCESS_KEY", "testing"),
            ("AWS_SESSION_TOKEN", "testing"),
            ("AWS_REGION", REGION),
            ("AWS_DEFAULT_REGION", REGION),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ])
    }

    /// An action that must succeed, of `dynamodb`, `sqs`, `events`, `kms` or `secretsmanager`.
    #[track_caller]
    pub fn call(&self, service: &str, action: &str, input: &Value) -> Value {
        self.call_in(REGION, service, action, input)
    }

    #[track_caller]
    fn call_in(&self, region: &str, service: &str, action: &str, input: &Value) -> Value {
        call(&self.url(), region, service, action, input)
            .unwrap_or_else(|error| panic!("{error}\n{}", self.process.log_tail()))
    }

    /// Calls a service of AWS's query protocol. The call must succeed.
    fn post_form(&self, region: &str, service: &str, form: String) {
        let request = signed(&self.url(), region, service).header("content-type", "application/x-www-form-urlencoded");
        let response = request.body(form).send().unwrap();
        assert!(response.status().is_success(), "{}", response.text().unwrap());
    }

    /// Makes moto load CloudFormation. That imports every service, which can take longer than a client of ours waits.
    pub fn load_cloudformation(&self) {
        self.post_form(REGION, "cloudformation", "Action=DescribeStacks".into());
    }

    /// Creates a table as `template.yaml` defines it, and returns its name.
    pub fn create_table(&self) -> String {
        let template = fs::read_to_string(project_root().join("template.yaml")).unwrap();
        let template: Value = serde_saphyr::from_str(&template).expect("template.yaml is YAML");
        let table = &template["Resources"]["Table"]["Properties"];
        let name = unique("table");
        let mut input = json!({"TableName": name});
        for property in [
            "AttributeDefinitions",
            "BillingMode",
            "GlobalSecondaryIndexes",
            "KeySchema",
        ] {
            input[property] = table[property].clone();
        }
        self.call("dynamodb", "CreateTable", &input);
        let ttl = json!({"TableName": name, "TimeToLiveSpecification": table["TimeToLiveSpecification"]});
        self.call("dynamodb", "UpdateTimeToLive", &ttl);
        name
    }

    /// Creates a queue, and returns its URL.
    pub fn create_queue(&self, prefix: &str) -> String {
        string(&self.call("sqs", "CreateQueue", &json!({"QueueName": unique(prefix)}))["QueueUrl"])
    }

    /// Creates a secret, and returns its ARN.
    pub fn create_secret(&self, value: &str) -> String {
        let input = json!({"Name": unique("secret"), "SecretString": value});
        string(&self.call("secretsmanager", "CreateSecret", &input)["ARN"])
    }

    /// A secret named `coracle/…`, which only that region's Secrets Manager knows. Returns its ARN.
    pub fn create_credential(&self, region: &str, value: &str) -> String {
        let input = json!({"Name": unique("coracle/credential"), "SecretString": value});
        string(&self.call_in(region, "secretsmanager", "CreateSecret", &input)["ARN"])
    }

    /// Creates a KMS key, and returns its ARN.
    pub fn create_key(&self) -> String {
        string(&self.call("kms", "CreateKey", &json!({}))["KeyMetadata"]["Arn"])
    }

    /// A topic that only that region's SNS knows, and a queue in [`REGION`] that gets its messages. Returns the ARN and the URL.
    pub fn create_topic(&self, region: &str, fifo: bool) -> (String, String) {
        let name = unique("topic") + if fifo { ".fifo" } else { "" };
        let attributes = if fifo { json!({"FifoQueue": "true"}) } else { json!({}) };
        let queue = self.call(
            "sqs",
            "CreateQueue",
            &json!({"QueueName": name, "Attributes": attributes}),
        );
        let topic = format!("arn:aws:sns:{region}:{ACCOUNT}:{name}");
        let endpoint = arn("sqs", &name);
        let kind = if fifo {
            "&Attributes.entry.1.key=FifoTopic&Attributes.entry.1.value=true"
        } else {
            ""
        };
        self.post_form(region, "sns", format!("Action=CreateTopic&Name={name}{kind}"));
        self.post_form(
            region,
            "sns",
            format!("Action=Subscribe&TopicArn={topic}&Protocol=sqs&Endpoint={endpoint}"),
        );
        (topic, string(&queue["QueueUrl"]))
    }

    /// A bus of that region, and a queue that gets its events from `coracle`. Returns the ARN and the URL.
    pub fn create_bus(&self, region: &str) -> (String, String) {
        let name = unique("bus");
        let own = |service: &str, action: &str, input: Value| self.call_in(region, service, action, &input);
        let queue = string(&own("sqs", "CreateQueue", json!({"QueueName": name}))["QueueUrl"]);
        let bus = string(&own("events", "CreateEventBus", json!({"Name": name}))["EventBusArn"]);
        let pattern = json!({"source": ["coracle"]}).to_string();
        own(
            "events",
            "PutRule",
            json!({"Name": name, "EventBusName": name, "EventPattern": pattern}),
        );
        let target = json!({"Id": "queue", "Arn": format!("arn:aws:sqs:{region}:{ACCOUNT}:{name}")});
        own(
            "events",
            "PutTargets",
            json!({"Rule": name, "EventBusName": name, "Targets": [target]}),
        );
        (bus, queue)
    }

    /// Takes the messages of a topic's or a bus's queue, which is in `region`.
    pub fn take_notices(&self, region: &str, queue_url: &str) -> Vec<Value> {
        let sqs = |action: &str, input: Value| self.call_in(region, "sqs", action, &input);
        let take = || {
            let mut received = sqs("ReceiveMessage", json!({"QueueUrl": queue_url}));
            let message = received.pointer_mut("/Messages/0")?.take();
            sqs(
                "DeleteMessage",
                json!({"QueueUrl": queue_url, "ReceiptHandle": message["ReceiptHandle"]}),
            );
            canary::search("a notification", &message["Body"].to_string());
            Some(serde_json::from_str(message["Body"].as_str().unwrap()).unwrap())
        };
        std::iter::from_fn(take).collect()
    }

    pub fn rotate_credential(&self, arn: &str, value: &str) {
        let input = json!({"SecretId": arn, "SecretString": value});
        self.call_in(
            arn.split(':').nth(3).unwrap(),
            "secretsmanager",
            "PutSecretValue",
            &input,
        );
    }

    /// The table, both queues and both secrets. It names no EKS cluster, since moto's endpoints are made-up hosts.
    pub fn create_stack(&self, webhook_secret: &str) -> Stack {
        let table = self.create_table();
        let [urgent_queue, scheduled_queue] = ["urgent", "scheduled"].map(|priority| self.create_queue(priority));
        let mut env = self.env();
        env.extend(owned(&[
            ("CORACLE_TABLE", &table),
            ("CORACLE_URGENT_QUEUE", &urgent_queue),
            ("CORACLE_SCHEDULED_QUEUE", &scheduled_queue),
            ("CORACLE_DEAD_LETTER_QUEUE", &self.create_queue("dead")),
            ("CORACLE_WEBHOOK_SECRET_ID", &self.create_secret(webhook_secret)),
            (
                "CORACLE_SEALING_SECRET_ID",
                &self.create_secret(&(random_token() + &random_token())),
            ),
        ]));
        let search = Arc::new(Search {
            url: self.url(),
            table: table.clone(),
        });
        Stack {
            table,
            urgent_queue,
            scheduled_queue,
            env,
            _search: search,
        }
    }

    /// Takes up to ten messages off a queue for good, as the event that Lambda would make of them.
    pub fn take_batch(&self, queue_url: &str) -> Option<Value> {
        let input = json!({"QueueUrl": queue_url, "MaxNumberOfMessages": 10, "MessageSystemAttributeNames": ["All"]});
        let received = self.call("sqs", "ReceiveMessage", &input);
        let messages = received["Messages"]
            .as_array()
            .filter(|messages| !messages.is_empty())?;
        let arn = arn("sqs", queue_url.rsplit('/').next().unwrap());
        let records = messages.iter().map(|message| {
            canary::search("a queue", &message["Body"].to_string());
            let receipt = &message["ReceiptHandle"];
            self.call(
                "sqs",
                "DeleteMessage",
                &json!({"QueueUrl": queue_url, "ReceiptHandle": receipt}),
            );
            json!({
                "messageId": message["MessageId"], "receiptHandle": receipt, "body": message["Body"],
                "md5OfBody": message["MD5OfBody"], "attributes": message["Attributes"], "messageAttributes": {},
                "eventSource": "aws:sqs", "eventSourceARN": arn, "awsRegion": REGION,
            })
        });
        Some(json!({"Records": records.collect::<Vec<_>>()}))
    }
}

/// moto checks no signature, but reads the service and region from it.
fn signed(url: &str, region: &str, service: &str) -> reqwest::blocking::RequestBuilder {
    let scope = format!("testing/20260101/{region}/{service}/aws4_request");
    let authorization = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    http_client().post(url).header("authorization", authorization)
}

fn call(url: &str, region: &str, service: &str, action: &str, input: &Value) -> Result<Value, String> {
    let (target, version) = match service {
        "dynamodb" => ("DynamoDB_20120810", "1.0"),
        "sqs" => ("AmazonSQS", "1.0"),
        "secretsmanager" => ("secretsmanager", "1.1"),
        "events" => ("AWSEvents", "1.1"),
        "kms" => ("TrentService", "1.1"),
        other => panic!("the rig cannot call `{other}`"),
    };
    let response = signed(url, region, service)
        .header("content-type", format!("application/x-amz-json-{version}"))
        .header("x-amz-target", format!("{target}.{action}"))
        .body(input.to_string())
        .send()
        .map_err(|error| format!("no answer to {action}: {error:?}"))?;
    let status = response.status();
    let text = response.text().unwrap();
    if !status.is_success() {
        return Err(format!("{action} answered {status}: {text}"));
    }
    Ok(if text.is_empty() {
        Value::Null
    } else {
        serde_json::from_str(&text).unwrap()
    })
}

fn owned(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs
        .iter()
        .map(|&(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

//! A CloudFormation stack in MiniStack, as seen without Coracle's CLI.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};

use super::{MiniStack, release::released_stack};
use crate::{REGION, canary, http_client, poll_server, string};

const SAM_BUCKET: &str = "aws-sam-cli-managed-default";

/// A stack's name in an account. The stack may not exist.
pub struct DeployedStack<'a> {
    aws: &'a MiniStack,
    name: String,
}

impl MiniStack {
    pub fn stack(&self, name: &str) -> DeployedStack<'_> {
        DeployedStack {
            aws: self,
            name: name.to_owned(),
        }
    }
}

impl DeployedStack<'_> {
    /// What `DescribeStacks` says of it.
    #[track_caller]
    pub fn describe(&self) -> Option<Value> {
        let request = json!({"StackName": self.name});
        match self.aws.try_aws("cloudformation", "describe_stacks", &request) {
            Ok(mut reply) => Some(reply["Stacks"][0].take()),
            Err(error) => {
                assert!(string(&error["Message"]).ends_with("does not exist"), "{error}");
                None
            }
        }
    }

    #[track_caller]
    pub fn status(&self) -> String {
        string(&self.existing()["StackStatus"])
    }

    #[track_caller]
    pub fn parameters(&self) -> BTreeMap<String, String> {
        pairs(&self.existing()["Parameters"], "ParameterKey", "ParameterValue")
    }

    #[track_caller]
    pub fn tags(&self) -> BTreeMap<String, String> {
        pairs(&self.existing()["Tags"], "Key", "Value")
    }

    #[track_caller]
    pub fn outputs(&self) -> BTreeMap<String, String> {
        pairs(&self.existing()["Outputs"], "OutputKey", "OutputValue")
    }

    /// Each resource's physical id, by its logical id.
    #[track_caller]
    pub fn resources(&self) -> BTreeMap<String, String> {
        let reply = self.call("describe_stack_resources", json!({}));
        pairs(&reply["StackResources"], "LogicalResourceId", "PhysicalResourceId")
    }

    /// The value of the secret that an output names.
    #[track_caller]
    pub fn secret(&self, output: &str) -> String {
        let request = json!({"SecretId": self.outputs()[output]});
        string(&self.aws.aws("secretsmanager", "get_secret_value", &request)["SecretString"])
    }

    /// The reply of the API to a request that must succeed. `path` follows `/api/v1`. With a body, it is a `POST`.
    #[track_caller]
    pub fn api(&self, path: &str, body: Option<&Value>) -> Value {
        let url = format!("{}/api/v1{path}", self.outputs()["ServerUrl"]);
        let request = match body {
            Some(body) => http_client().post(url).json(body),
            None => http_client().get(url),
        };
        // `test` is the key of MiniStack's root user, the only one whose signatures it does not check.
        let scope = format!("test/20260101/{REGION}/execute-api/aws4_request");
        let authorization = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        let response = request.header("authorization", authorization).send().unwrap();
        let (status, text) = (response.status(), response.text().unwrap());
        assert!(status.is_success(), "{path} answered {status}: {text}");
        canary::search("the API's reply", &text);
        serde_json::from_str(&text).unwrap()
    }

    /// Creates the stack from the template and the functions of an earlier commit, as `sam deploy` did then.
    #[track_caller]
    pub fn deploy_released(&self, commit: &str, parameters: &[(&str, &str)]) {
        let dir = released_stack(commit);
        self.aws.aws("s3", "create_bucket", &json!({"Bucket": SAM_BUCKET}));
        for file in read_json(&dir.path().join("manifest.json"))["files"]
            .as_array()
            .unwrap()
        {
            let path = dir.path().join(string(&file["name"]));
            let upload = json!({"Filename": path, "Bucket": SAM_BUCKET, "Key": file["key"]});
            self.aws.aws("s3", "upload_file", &upload);
        }
        let template = as_sam_packages_it(read_json(&dir.path().join("template.json")));
        let parameters: Vec<_> = parameters
            .iter()
            .map(|(key, value)| json!({"ParameterKey": key, "ParameterValue": value}))
            .collect();
        let change_set = json!({
            "ChangeSetName": "samcli-deploy", "ChangeSetType": "CREATE", "Capabilities": ["CAPABILITY_IAM"],
            "TemplateBody": template.to_string(), "Parameters": parameters,
        });
        self.call("create_change_set", change_set);
        self.call("execute_change_set", json!({"ChangeSetName": "samcli-deploy"}));
        poll_server("the stack to be created", || !self.status().ends_with("_IN_PROGRESS"));
        assert_eq!(self.status(), "CREATE_COMPLETE");
    }

    /// A CloudFormation call about this stack.
    #[track_caller]
    pub fn call(&self, operation: &str, mut arguments: Value) -> Value {
        arguments["StackName"] = self.name.as_str().into();
        self.aws.aws("cloudformation", operation, &arguments)
    }

    #[track_caller]
    fn existing(&self) -> Value {
        self.describe().expect("the stack does not exist")
    }
}

/// SAM writes the bucket's name into the template, and gives each resource metadata that an upgrade then removes.
fn as_sam_packages_it(mut template: Value) -> Value {
    template["Parameters"].as_object_mut().unwrap().remove("ArtifactBucket");
    for (name, resource) in template["Resources"].as_object_mut().unwrap() {
        resource["Metadata"]["SamResourceId"] = name.as_str().into();
        for property in ["/Properties/CodeUri", "/Properties/ContentUri"] {
            if let Some(code) = resource.pointer_mut(property) {
                *code = format!("s3://{SAM_BUCKET}/{}", string(&code["Key"])).into();
            }
        }
    }
    template
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// AWS leaves out a list that is empty.
fn pairs(list: &Value, key: &str, value: &str) -> BTreeMap<String, String> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| (string(&item[key]), string(&item[value]))).collect()
}

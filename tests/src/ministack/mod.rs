//! An AWS account in MiniStack, which runs CloudFormation, the real functions and the services between them.
//!
//! It checks signatures and IAM policies. The `*_gaps.py` files bridge what it lacks.

mod release;
mod stack;

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, thread};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::{release::Release, stack::DeployedStack};
use crate::{
    Eks, Output, Port, Process, REGION, User, canary, command, http_client, isolation::require_isolation, project_root,
    run, scratch_dir, string, tool,
};

/// A running MiniStack, which stops when dropped. If a test is failing, that prints its log and the functions'.
///
/// The account starts with an administrator, and with the cluster [`Eks::NAME`], which is that of [`Eks::shared`].
pub struct MiniStack {
    pub account: String,
    process: Process,
    gateway: Port,
    control: Port,
    /// The administrator's access key and its secret.
    key: [String; 2],
    /// Where clients run. Its `bin` is their whole `PATH`, and holds only a link to the release's `coracle`.
    laptop: TempDir,
}

impl MiniStack {
    pub fn start() -> Self {
        require_isolation("MiniStack needs the rig's network namespace; run `make test-install`");
        let laptop = scratch_dir("laptop");
        fs::create_dir(laptop.path().join("bin")).unwrap();
        let coracle = Release::shared().root().join("bin/coracle");
        symlink(coracle, laptop.path().join("bin/coracle")).unwrap();

        let (account, gateway, control) = (Eks::account(), Port::reserve(), Port::reserve());
        let process = Process::start(&mut server(&account, &gateway, &control));
        process.wait_until_listening(&[&gateway, &control]);
        let mut ministack = Self {
            account,
            process,
            gateway,
            control,
            key: [String::new(), String::new()],
            laptop,
        };
        ministack.key = ministack.create_administrator();
        ministack.create_cluster(Eks::NAME, "API");
        ministack
    }

    /// Returns the value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        self.gateway.url()
    }

    /// The variables that lead an AWS SDK here and nowhere else, as an IAM user who may do anything.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let [key, secret] = self.key.clone();
        vec![
            ("AWS_ENDPOINT_URL", self.url()),
            ("AWS_ACCESS_KEY_ID", key),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("AWS_REGION", REGION.into()),
            ("AWS_CONFIG_FILE", "/dev/null".into()),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null".into()),
        ]
    }

    /// A command with [`Self::env`], in a folder outside the checkout, with only `coracle` on its `PATH`.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut client = command(program);
        client
            .envs(self.env())
            .env("PATH", self.laptop.path().join("bin"))
            .current_dir(&self.laptop);
        client
    }

    /// Runs the release's `coracle` as a [`Self::client`], with the words of `line`.
    #[track_caller]
    pub fn coracle(&self, line: &str) -> Output {
        self.coracle_with_stdin(line, "")
    }

    #[track_caller]
    pub fn coracle_with_stdin(&self, line: &str, stdin: &str) -> Output {
        let mut coracle = self.client(self.laptop.path().join("bin/coracle"));
        run(coracle.args(line.split(' ')), stdin)
    }

    /// A call that must succeed, in boto3's terms: `aws("sqs", "list_queues", &json!({}))`.
    #[track_caller]
    pub fn aws(&self, service: &str, operation: &str, arguments: &Value) -> Value {
        match self.try_aws(service, operation, arguments) {
            Ok(reply) => reply,
            Err(error) => panic!("{service} refused {operation}: {error}"),
        }
    }

    /// Like [`Self::aws`]. An error has a `Code` and a `Message`.
    #[track_caller]
    pub fn try_aws(&self, service: &str, operation: &str, arguments: &Value) -> Result<Value, Value> {
        let request = http_client().post(format!("{}/{service}/{operation}", self.control.url()));
        let response = request.json(arguments).send().expect("boto3 failed; see the log");
        let is_success = response.status().is_success();
        let reply = response.json().unwrap();
        if is_success { Ok(reply) } else { Err(reply) }
    }

    /// Creates an EKS cluster with a public endpoint. Only [`Eks::NAME`] has an API server.
    pub fn create_cluster(&self, name: &str, authentication_mode: &str) {
        let trust = policy(
            &json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "eks.amazonaws.com"}}),
        );
        let role = json!({"RoleName": format!("cluster-{name}"), "AssumeRolePolicyDocument": trust});
        let role = self.aws("iam", "create_role", &role);
        let access =
            json!({"authenticationMode": authentication_mode, "bootstrapClusterCreatorAdminPermissions": false});
        let cluster = json!({
            "name": name, "version": "1.34", "roleArn": role["Role"]["Arn"], "accessConfig": access,
            "resourcesVpcConfig": {"endpointPublicAccess": true},
        });
        self.aws("eks", "create_cluster", &cluster);
    }

    fn create_administrator(&self) -> [String; 2] {
        let user = json!({"UserName": "admin"});
        self.aws("iam", "create_user", &user);
        let anything = policy(&json!({"Effect": "Allow", "Action": "*", "Resource": "*"}));
        let inline = json!({"UserName": "admin", "PolicyName": "anything", "PolicyDocument": anything});
        self.aws("iam", "put_user_policy", &inline);
        let created = self.aws("iam", "create_access_key", &user);
        ["AccessKeyId", "SecretAccessKey"].map(|part| string(&created["AccessKey"][part]))
    }
}

impl Drop for MiniStack {
    fn drop(&mut self) {
        self.process.kill();
        let log = self.process.log();
        if thread::panicking() {
            eprintln!("---- the log of MiniStack and its functions ----\n{log}");
        } else {
            canary::search("a function's log", &log);
        }
    }
}

fn policy(statement: &Value) -> String {
    json!({"Version": "2012-10-17", "Statement": [statement]}).to_string()
}

fn server(account: &str, gateway: &Port, control: &Port) -> Command {
    let eks = Eks::shared();
    let mut cluster = Eks::description(eks.kube.server(), eks.kube.ca_pem());
    cluster["name"] = Eks::NAME.into();
    cluster["status"] = "ACTIVE".into();

    let mut server = command(tool("ministack").canonicalize().unwrap().with_file_name("python"));
    server
        .arg("-B")
        .arg(project_root().join("tests/src/ministack/server.py"))
        .arg(control.number().to_string())
        // By default MiniStack listens on every address, and removes the Docker containers that bear its label.
        .env("BIND_HOST", "127.0.0.1")
        .env("IOT_MTLS_ENABLED", "0")
        .env("DOCKER_HOST", "unix:///dev/null/no-docker")
        .env("GATEWAY_PORT", gateway.number().to_string())
        .env("AWS_ENDPOINT_URL", gateway.url())
        .env("MINISTACK_HOST", "127.0.0.1")
        .env("MINISTACK_ACCOUNT_ID", account)
        .env("MINISTACK_REGION", REGION)
        .env("AUTH", "true")
        .env("LOG_LEVEL", "WARNING")
        // Its default depends on the machine's memory.
        .env("LAMBDA_ACCOUNT_CONCURRENCY", "1000")
        .env("RIG_EKS_URL", eks.url())
        .env("RIG_EKS_USER", User::Coracle.name())
        .env("RIG_EKS_CLUSTER", cluster.to_string());
    server
}

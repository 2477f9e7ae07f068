//! A real API server that authenticates callers as EKS does, with fakes of the EKS and STS calls that lead to it.

use std::{fs, panic, sync::OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Authority, Kube, Moto, Port, Process, User, command, http_client, kube::authentication_webhook, project_root,
    scratch_dir, string, tool, unique,
};

/// An AWS endpoint that answers `DescribeCluster` and `AssumeRole` itself, and passes other calls to the shared moto.
pub struct Eks {
    pub kube: Kube,
    /// The API server also takes the client certificates that this signs.
    pub client_authority: Authority,
    fake: Process,
    port: Port,
    _files: TempDir,
}

/// A role in the fake IAM. A new one may describe its account's clusters, and has no access entry.
#[derive(Clone)]
pub struct IamRole {
    pub arn: String,
    eks: &'static Eks,
}

impl Eks {
    /// The name that a token must be signed for.
    pub const NAME: &str = "prod";

    /// Returns the instance that all of this process's tests share. Use an [`account`](Self::account) of your own in
    /// it.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Option<Eks>> = OnceLock::new();
        SHARED
            .get_or_init(|| panic::catch_unwind(Self::start).ok())
            .as_ref()
            .expect("the EKS cluster did not start")
    }

    fn start() -> Self {
        let port = Port::reserve();
        let files = scratch_dir("eks");
        let client_authority = Authority::generate();
        let moto = Moto::shared().url();
        let fake = Process::start(
            command(tool("python"))
                .arg("-B")
                .arg(project_root().join("tests/src/eks/server.py"))
                .args([&port.number().to_string(), moto.rsplit(':').next().unwrap(), Self::NAME]),
        );
        fake.wait_until_listening(&[&port]);
        let webhook = authentication_webhook(&format!("{}/authenticate", port.url()));
        let flag = |name: &str, content: String| {
            fs::write(files.path().join(name), content).unwrap();
            format!("--{name}={}", files.path().join(name).display())
        };
        let flags = [
            flag("authentication-token-webhook-config-file", webhook),
            flag("client-ca-file", client_authority.pem()),
            "--authentication-token-webhook-cache-ttl=0s".into(),
        ];
        let kube = Kube::launch(&flags, true);
        Self {
            kube,
            client_authority,
            fake,
            port,
            _files: files,
        }
    }

    /// Returns the value for `AWS_ENDPOINT_URL`.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Returns a unique account id.
    pub fn account() -> String {
        format!("9{:0>11}", unique("").trim_start_matches('-'))
    }

    /// Creates a role under the path `/coracle/`.
    pub fn role(&'static self, account: &str) -> IamRole {
        IamRole {
            arn: format!("arn:aws:iam::{account}:role/coracle/{}", unique("role")),
            eks: self,
        }
        .set(json!({}))
    }

    /// Returns the `DescribeCluster` reply for a cluster that is being updated but still serves at `server`.
    pub fn description(server: &str, ca_pem: &str) -> Value {
        json!({"status": "UPDATING", "endpoint": server, "certificateAuthority": {"data": BASE64_STANDARD.encode(ca_pem)}})
    }

    pub fn describe_as(&self, account: &str, region: &str, name: &str, description: &Value) {
        self.control(
            "cluster",
            &json!({"account": account, "region": region, "name": name, "description": description}),
        );
    }

    /// A URL that botocore has signed, from its `url`, `headers`, `expires`, `region` and `credentials`.
    pub fn presign(&self, request: &Value) -> String {
        string(&self.control("presign", request))
    }

    /// The rule by which the webhook refused a token.
    pub fn refusal(&self, token: &str) -> Option<String> {
        self.control("refusal", &json!({"token": token}))
            .as_str()
            .map(str::to_owned)
    }

    fn control(&self, verb: &str, body: &Value) -> Value {
        let reply = http_client()
            .post(format!("{}/rig/{verb}", self.url()))
            .json(body)
            .send();
        reply
            .and_then(reqwest::blocking::Response::json)
            .unwrap_or_else(|error| panic!("{error}\n{}", self.fake.log_tail()))
    }
}

impl IamRole {
    fn set(&self, mut fields: Value) -> Self {
        fields["arn"] = self.arn.as_str().into();
        self.eks.control("role", &fields);
        self.clone()
    }

    pub fn trusting(&self, other: &Self, external_id: &str) -> Self {
        self.set(json!({"trusts": other.arn, "externalId": external_id}))
    }

    /// Adds an access entry for the whole cluster. The role's requests appear in the [audit log](Kube::audit).
    pub fn admitted(&self) -> Self {
        self.set(json!({"user": {"username": User::Coracle.name(), "groups": ["system:masters"]}}))
    }

    /// An access entry with `AmazonEKSClusterAdminPolicy` in these namespaces alone.
    pub fn admitted_to(&self, namespaces: &[&str]) -> Self {
        let group = unique("entry");
        for namespace in namespaces {
            let binding = json!({
                "metadata": {"name": group},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "Group", "name": group}],
            });
            self.eks.kube.create(
                &format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings"),
                &binding,
            );
        }
        self.set(json!({"user": {"username": User::Coracle.name(), "groups": [group]}}))
    }

    pub fn allow_describing(&self, allowed: bool) {
        self.set(json!({"describes": allowed}));
    }

    pub fn throttle_describing(&self) {
        self.set(json!({"throttled": true}));
    }

    /// Limits the role's later sessions to this duration, whatever duration is requested.
    pub fn limit_sessions(&self, seconds: u64) {
        self.set(json!({"sessionSeconds": seconds}));
    }

    pub fn end_sessions(&self) {
        self.eks.control("revoke", &json!({"arn": self.arn}));
    }

    /// A key's id, its secret and a session token, as Lambda gives a function.
    pub fn credentials(&self) -> [String; 3] {
        serde_json::from_value(self.eks.control("session", &json!({"arn": self.arn}))).unwrap()
    }

    /// The variables that make a process this role.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
            .into_iter()
            .zip(self.credentials())
            .collect()
    }

    /// Returns each `AssumeRole` call for this role, and each `DescribeCluster REGION` call by it, in order.
    pub fn calls(&self) -> Vec<String> {
        serde_json::from_value(self.eks.control("calls", &json!({"arn": self.arn}))).unwrap()
    }
}

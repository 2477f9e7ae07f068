//! A fake of the account that the stack's commands call. moto has no access entries, account settings or SAM transform,
//! and does not enforce a bucket's expected owner.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_rig::ACCOUNT;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

use super::cloudformation::CloudFormation;

pub(super) type Form = BTreeMap<String, String>;

pub(super) struct FakeAws {
    _runtime: Runtime,
    pub(super) url: String,
    account: Arc<Mutex<Account>>,
}

#[derive(Default)]
pub(super) struct Account {
    /// The services that refuse the caller.
    pub(super) denied: Vec<&'static str>,
    pub(super) is_session_expired: bool,
    /// What `DescribeCluster` says of `prod`, the only cluster.
    pub(super) cluster: Value,
    pub(super) access_entries: Vec<String>,
    pub(super) concurrency: u32,
    pub(super) buckets: BTreeMap<String, Bucket>,
    pub(super) tables: Vec<&'static str>,
    pub(super) cloudformation: CloudFormation,
    /// Each call that changed something, in order.
    pub(super) writes: Vec<String>,
}

#[derive(Default)]
pub(super) struct Bucket {
    pub(super) is_foreign: bool,
    pub(super) blocks_public_access: bool,
    pub(super) objects: BTreeMap<String, Bytes>,
}

impl FakeAws {
    /// Starts an account in which an install passes every check.
    pub(super) fn start() -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut account = Account {
            cluster: json!({
                "name": "prod", "status": "ACTIVE", "version": "1.33", "accessConfig": {"authenticationMode": "API"},
                "resourcesVpcConfig": {
                    "vpcId": "vpc-0", "clusterSecurityGroupId": "sg-0e", "publicAccessCidrs": ["0.0.0.0/0"],
                    "endpointPublicAccess": true, "endpointPrivateAccess": false,
                },
            }),
            concurrency: 10,
            ..Account::default()
        };
        account.cloudformation.server_url.clone_from(&url);
        let account = Arc::new(Mutex::new(account));
        let router = Router::new().fallback(handle).with_state(account.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self {
            _runtime: runtime,
            url,
            account,
        }
    }

    pub(super) fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap()
    }
}

async fn handle(State(account): State<Arc<Mutex<Account>>>, request: Parts, body: Bytes) -> Response {
    account.lock().unwrap().answer(&request, &body)
}

fn header<'a>(request: &'a Parts, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

pub(super) fn element(name: &str, inner: &str) -> String {
    format!("<{name}>{inner}</{name}>")
}

/// Formats elements that hold only text.
pub(super) fn fields(fields: &[(&str, &str)]) -> String {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;");
    let elements = fields.iter().map(|(name, text)| element(name, &escaped(text)));
    elements.collect()
}

/// An answer in AWS's query protocol.
pub(super) fn result(action: &str, inner: &str) -> Response {
    element(
        &format!("{action}Response"),
        &element(&format!("{action}Result"), inner),
    )
    .into_response()
}

fn error_element(code: &str, message: &str) -> String {
    element("Error", &fields(&[("Code", code), ("Message", message)]))
}

pub(super) fn query_error(status: StatusCode, code: &str, message: &str) -> Response {
    (status, element("ErrorResponse", &error_element(code, message))).into_response()
}

fn json_error(status: StatusCode, code: &str) -> Response {
    let body = json!({"__type": code, "message": "refused by the fake"});
    (status, body.to_string()).into_response()
}

impl Account {
    fn answer(&mut self, request: &Parts, body: &Bytes) -> Response {
        // The signature's scope is KEY/DATE/REGION/SERVICE/aws4_request.
        let scope: Vec<_> = header(request, "authorization").split('/').collect();
        let (region, service) = (scope[2], scope[3]);
        let is_denied = self.denied.contains(&service);
        let forbidden = StatusCode::FORBIDDEN;
        match service {
            "sts" if self.is_session_expired => query_error(forbidden, "ExpiredToken", "The security token is expired"),
            "sts" => {
                let arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/admin/laptop");
                result("GetCallerIdentity", &fields(&[("Account", ACCOUNT), ("Arn", &arn)]))
            }
            "cloudformation" if is_denied => query_error(forbidden, "AccessDenied", "no policy allows it"),
            "cloudformation" => {
                let form: Form = form_urlencoded::parse(body).into_owned().collect();
                let action = &form["Action"];
                if ["Create", "Execute", "Delete"]
                    .iter()
                    .any(|verb| action.starts_with(verb))
                {
                    self.writes.push(action.clone());
                }
                let plugins = self.buckets.get("pluginbucket");
                let is_blocked = plugins.is_some_and(|bucket| !bucket.objects.is_empty());
                self.cloudformation.answer(&form, is_blocked)
            }
            "s3" => self.s3(request, region, body),
            "ec2" => {
                let errors = element("Errors", &error_element("UnauthorizedOperation", "no policy allows it"));
                (forbidden, element("Response", &errors)).into_response()
            }
            // The caller has none of the stack's policies, so `doctor` fails at once.
            "execute-api" => (forbidden, json!({"message": "Forbidden"}).to_string()).into_response(),
            _ if is_denied => json_error(forbidden, "AccessDeniedException"),
            "dynamodb" => {
                let input: Value = serde_json::from_slice(body).unwrap();
                if self.tables.contains(&input["TableName"].as_str().unwrap()) {
                    json!({"Table": {"TableStatus": "ACTIVE"}}).to_string().into_response()
                } else {
                    json_error(StatusCode::BAD_REQUEST, "ResourceNotFoundException")
                }
            }
            _ => self.rest(request.uri.path()),
        }
    }

    /// EKS and Lambda.
    fn rest(&self, path: &str) -> Response {
        let answer = match path.trim_end_matches('/') {
            "/2016-08-19/account-settings" => json!({"AccountLimit": {
                "ConcurrentExecutions": self.concurrency, "UnreservedConcurrentExecutions": self.concurrency,
            }}),
            "/clusters" => json!({"clusters": ["prod"]}),
            "/clusters/prod" => json!({"cluster": self.cluster}),
            "/clusters/prod/access-entries" if self.cluster["accessConfig"]["authenticationMode"] == "CONFIG_MAP" => {
                return json_error(StatusCode::BAD_REQUEST, "InvalidRequestException");
            }
            "/clusters/prod/access-entries" => json!({"accessEntries": self.access_entries}),
            _ => return json_error(StatusCode::NOT_FOUND, "ResourceNotFoundException"),
        };
        answer.to_string().into_response()
    }

    fn s3(&mut self, request: &Parts, region: &str, body: &Bytes) -> Response {
        let refusal = |status: StatusCode, code: &str| (status, error_element(code, code)).into_response();
        let path = request.uri.path().trim_start_matches('/');
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        let (method, query) = (request.method.as_str(), request.uri.query().unwrap_or_default());
        if (method, key, query) == ("PUT", "", "") {
            let location = String::from_utf8_lossy(body);
            let is_located = if region == "us-east-1" {
                location.is_empty()
            } else {
                location.contains(&element("LocationConstraint", region))
            };
            if !is_located {
                return refusal(StatusCode::BAD_REQUEST, "InvalidLocationConstraint");
            }
            if self.buckets.contains_key(name) {
                return refusal(StatusCode::CONFLICT, "BucketAlreadyExists");
            }
            self.writes.push("CreateBucket".into());
            self.buckets.insert(name.to_owned(), Bucket::default());
            return StatusCode::OK.into_response();
        }
        // S3 would serve such a request from a bucket that another account had made public.
        if header(request, "x-amz-expected-bucket-owner") != ACCOUNT {
            return refusal(StatusCode::BAD_REQUEST, "NoExpectedOwner");
        }
        let Some(bucket) = self.buckets.get_mut(name) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let checksum = |bytes: &Bytes| BASE64_STANDARD.encode(Sha256::digest(bytes));
        match (method, key) {
            _ if bucket.is_foreign => return StatusCode::FORBIDDEN.into_response(),
            ("HEAD", "") => {}
            ("HEAD", _) => {
                let Some(object) = bucket.objects.get(key) else {
                    return StatusCode::NOT_FOUND.into_response();
                };
                return ([("x-amz-checksum-sha256", checksum(object))], object.clone()).into_response();
            }
            ("GET", _) => {
                let keys = bucket.objects.keys();
                let contents: String = keys.map(|key| element("Contents", &element("Key", key))).collect();
                return element("ListBucketResult", &contents).into_response();
            }
            ("PUT", "") => bucket.blocks_public_access = String::from_utf8_lossy(body).matches(">true<").count() == 4,
            ("PUT", _) if header(request, "x-amz-checksum-sha256") == checksum(body) => {
                self.writes.push("PutObject".into());
                bucket.objects.insert(key.to_owned(), body.clone());
            }
            ("DELETE", _) => {
                self.writes.push("DeleteObject".into());
                bucket.objects.remove(key);
                return StatusCode::NO_CONTENT.into_response();
            }
            _ => return refusal(StatusCode::BAD_REQUEST, "BadDigest"),
        }
        StatusCode::OK.into_response()
    }
}

//! Fakes what the CLI calls on AWS: CloudFormation's outputs, the webhook secret, and API Gateway with its IAM
//! authorizer.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::{
    Function, Need, Policy, Template, binary, command,
    gateway::{MAX_PAYLOAD_BYTES, authorized, http_response},
    http::header,
    http_event,
    iam::{as_arn, form_field},
    loopback::{Listener, Server},
    moto::{ACCOUNT, REGION},
    string,
    webhook::sign,
};

/// An HTTP API's limit on a request's body.
const MAX_BODY_BYTES: usize = 10 << 20;
/// Its limit on the request line and the headers together.
const MAX_HEAD_BYTES: usize = 10_240;
/// How far a signature's time may be from AWS's.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// The fake endpoint. Its callers are `Viewer`, `Deployer` and `Administrator`, each with the stack's policy of that
/// name.
pub struct FrontDoor {
    _server: Server,
    door: Arc<Door>,
}

struct Door {
    url: String,
    api: Function,
    template: Template,
    throttled: AtomicUsize,
}

type Reply = (StatusCode, String);

impl FrontDoor {
    /// The webhook secret in the fake Secrets Manager.
    pub const WEBHOOK_SECRET: &str = "CANARY-of-the-stack";

    pub fn start(api: Function) -> Self {
        let listener = Listener::bind();
        let door = Arc::new(Door {
            url: listener.url().to_owned(),
            api,
            template: Template::with(&[]),
            throttled: AtomicUsize::new(0),
        });
        let handle = async |State(door): State<Arc<Door>>, request: Parts, body: Bytes| {
            tokio::task::spawn_blocking(move || door.answer(&request, &body))
                .await
                .unwrap()
        };
        let router = Router::new()
            .fallback(handle)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(door.clone());
        Self {
            _server: listener.serve_http(router),
            door,
        }
    }

    /// Returns a `coracle` command that has no credentials and uses this as its AWS endpoint.
    pub fn cli(&self) -> Command {
        let mut cli = command(binary("coracle"));
        cli.env("AWS_ENDPOINT_URL", &self.door.url).env("AWS_REGION", REGION);
        cli
    }

    pub fn url(&self) -> &str {
        &self.door.url
    }

    /// A caller's access key, secret key and session token.
    pub fn credentials(caller: &str) -> [String; 3] {
        [
            caller.to_owned(),
            format!("CANARY-key-of-{caller}"),
            format!("CANARY/session+{caller}="),
        ]
    }

    /// Throttles that many of the next requests to the API.
    pub fn throttle(&self, requests: usize) {
        self.door.throttled.store(requests, Ordering::SeqCst);
    }

    pub fn log(&self) -> String {
        self.door.api.log()
    }
}

fn gateway_error(status: StatusCode) -> Response {
    (status, json!({"message": status.canonical_reason()}).to_string()).into_response()
}

fn head_bytes(request: &Parts) -> usize {
    let line = format!("{} {} HTTP/1.1", request.method, request.uri);
    let headers = request.headers.iter();
    let headers: usize = headers.map(|(name, value)| name.as_str().len() + value.len()).sum();
    line.len() + headers
}

/// Whether the value of `X-Amz-Date` is close enough to the present.
fn is_recent(date: &str) -> bool {
    let signed = DateTime::strptime("%Y%m%dT%H%M%SZ", date).and_then(|time| TimeZone::UTC.to_timestamp(time));
    signed.is_ok_and(|signed| Timestamp::now().duration_since(signed).abs() <= MAX_SKEW)
}

impl Door {
    fn answer(&self, request: &Parts, body: &[u8]) -> Response {
        if header(&request.headers, "x-amz-target") == Some("secretsmanager.GetSecretValue") {
            return self.read_secret(request, body).into_response();
        } else if request.uri.path() == "/" {
            return self.describe_stack(request, body).into_response();
        }
        if head_bytes(request) > MAX_HEAD_BYTES {
            return gateway_error(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
        }
        if self
            .throttled
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1))
            .is_ok()
        {
            return gateway_error(StatusCode::TOO_MANY_REQUESTS);
        }
        let route = Need::to_call(request.method.as_str(), request.uri.path());
        let Some(caller) = self.admitted(request, body, "execute-api", &route) else {
            return gateway_error(StatusCode::FORBIDDEN);
        };
        self.invoke(request, body, &caller)
    }

    /// Passes the request to the function with the caller's own headers and body.
    fn invoke(&self, request: &Parts, body: &[u8], caller: &str) -> Response {
        let headers: Vec<_> = request
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()))
            .collect();
        let target = request.uri.to_string();
        let body = str::from_utf8(body).unwrap();
        let mut event = authorized(http_event(request.method.as_str(), &target, &headers, body));
        event["requestContext"]["authorizer"]["iam"]["userArn"] =
            json!(format!("arn:aws:iam::{ACCOUNT}:user/{caller}"));
        if event.to_string().len() > MAX_PAYLOAD_BYTES {
            return gateway_error(StatusCode::PAYLOAD_TOO_LARGE);
        }
        let reply = self.api.invoke(&event);
        if reply.to_string().len() > MAX_PAYLOAD_BYTES {
            return gateway_error(StatusCode::INTERNAL_SERVER_ERROR);
        }
        http_response(&reply)
    }

    fn describe_stack(&self, request: &Parts, body: &[u8]) -> Reply {
        let name = form_field(body, "StackName");
        let stack = as_arn(&name, "cloudformation", &format!("stack/{name}/1"));
        let need = Need::new(&format!("cloudformation:{}", form_field(body, "Action")), stack);
        if self.admitted(request, body, "cloudformation", &need).is_none() {
            let error = "<Code>AccessDenied</Code><Message>no policy allows it</Message>";
            return (
                StatusCode::FORBIDDEN,
                format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"),
            );
        }
        let outputs = [
            ("ServerUrl", self.url.clone()),
            ("GitHubWebhookUrl", format!("{}/webhooks/github", self.url)),
            ("GitLabWebhookUrl", format!("{}/webhooks/gitlab", self.url)),
            ("WebhookSecretArn", self.webhook_secret_arn()),
        ];
        let member =
            |(key, value)| format!("<member><OutputKey>{key}</OutputKey><OutputValue>{value}</OutputValue></member>");
        let output = outputs.map(member).concat();
        let around = [
            "Outputs",
            "member",
            "Stacks",
            "DescribeStacksResult",
            "DescribeStacksResponse",
        ];
        (
            StatusCode::OK,
            around
                .iter()
                .fold(output, |inner, tag| format!("<{tag}>{inner}</{tag}>")),
        )
    }

    fn webhook_secret_arn(&self) -> String {
        let function = self.template.resource("WebhookFunction");
        string(&function["Properties"]["Environment"]["Variables"]["CORACLE_WEBHOOK_SECRET_ID"])
    }

    fn read_secret(&self, request: &Parts, body: &[u8]) -> Reply {
        let id = string(&serde_json::from_slice::<Value>(body).unwrap()["SecretId"]);
        let need = Need::new("secretsmanager:GetSecretValue", id);
        if need.resource != self.webhook_secret_arn() || self.admitted(request, body, "secretsmanager", &need).is_none()
        {
            let refusal = json!({"__type": "AccessDeniedException", "message": "no policy allows it"});
            return (StatusCode::BAD_REQUEST, refusal.to_string());
        }
        (
            StatusCode::OK,
            json!({"SecretString": FrontDoor::WEBHOOK_SECRET}).to_string(),
        )
    }

    /// The caller, if the signature is theirs and their policy allows it.
    fn admitted(&self, request: &Parts, body: &[u8], service: &str, need: &Need) -> Option<String> {
        let header = |name: &str| header(&request.headers, name);
        let field = |name: &str| header("authorization")?.split_once(name)?.1.split(',').next();
        let caller = field("Credential=")?.split('/').next()?;
        let signed = field("SignedHeaders=")?;
        let [_, key, session] = FrontDoor::credentials(caller);
        let date = header("x-amz-date")?;

        let pairs = request
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty());
        let mut query: Vec<_> = pairs
            .map(|pair| pair.replace('+', "%20").replace('*', "%2A").replace("%7E", "~"))
            .collect();
        query.sort();
        let headers = signed
            .split(';')
            .map(|name| Some(format!("{name}:{}\n", header(name)?)));
        let headers = headers.collect::<Option<String>>()?;
        let digest = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        let path = request.uri.path().replace('%', "%25");
        let canonical = [
            request.method.as_str(),
            &path,
            &query.join("&"),
            &headers,
            signed,
            &digest(body),
        ]
        .join("\n");
        let scope = [date.get(..8)?, REGION, service, "aws4_request"];
        let statement = [
            "AWS4-HMAC-SHA256",
            date,
            &scope.join("/"),
            &digest(canonical.as_bytes()),
        ]
        .join("\n");
        let signature = scope
            .into_iter()
            .chain([&*statement])
            .fold(format!("AWS4{key}").into_bytes(), |key, part| sign(&key, part));
        let authentic = field("Signature=")? == hex::encode(signature)
            && header("x-amz-security-token")? == session
            && is_recent(date)
            && signed.split(';').any(|name| name == "host");
        (authentic && Policy::managed(&self.template, &format!("{caller}Policy")).allows(need))
            .then(|| caller.to_owned())
    }
}

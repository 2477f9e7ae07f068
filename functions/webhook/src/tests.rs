//! Tests that send deliveries through the router.

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use axum::{
    body::{Body, Bytes},
    http::Request,
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use coracle_host::RotatingSecret;
use coracle_protocol::{Fault, Message, Priority, Secret, Timestamp};
use coracle_queue::{LocalQueue, Queue};
use serde_json::json;
use tower::ServiceExt as _;

use crate::{Webhook, body::MAX_BODY_BYTES, provider::sign, router};

const SECRET: &str = "s3cret";
const NOW: i64 = 1_700_000_000;
const URL: &str = "https://git.example.test/Org/Repo";
const GITHUB_PUSH: &str = r#"{"ref": "refs/heads/main", "head_commit": null, "repository": {
    "html_url": "https://git.example.test/Org/Repo", "clone_url": "https://git.example.test/Org/Repo.git",
    "ssh_url": "git@git.example.test:Org/Repo.git", "description": "a+b & 100% é"}}"#;
const GITLAB_PUSH: &str = r#"{"project":{"web_url":"https://git.example.test/Org/Repo"}}"#;

/// The status, and the keys of each message sent.
type Outcome = (u16, Vec<Vec<String>>);

const IGNORED: Outcome = (200, Vec::new());
const BAD_REQUEST: Outcome = (400, Vec::new());
const UNAUTHORIZED: Outcome = (401, Vec::new());

fn woke(keys: &[&str]) -> Outcome {
    (202, vec![keys.iter().map(ToString::to_string).collect()])
}

fn accepted() -> Outcome {
    woke(&["git.example.test/org/repo"])
}

fn requests_changed() -> Outcome {
    woke(&["requests of git.example.test/org/repo"])
}

fn webhook(secret: &str, queue: Arc<dyn Queue>) -> Webhook {
    let aliases = "old.example.test=lab.example.test".parse().unwrap();
    Webhook {
        secret: RotatingSecret::fixed([Secret::new(secret)]),
        queue,
        clock: Arc::new(coracle_protocol::StoppedClock(Timestamp::from_millis(NOW * 1000))),
        aliases,
    }
}

async fn deliver_to(secret: &str, request: Request<Body>) -> Outcome {
    let queue = Arc::new(LocalQueue::new());
    let response = router(webhook(secret, queue.clone())).oneshot(request).await.unwrap();
    let status = response.status().as_u16();
    let reply = axum::body::to_bytes(response.into_body(), 1000).await.unwrap();
    assert!(
        !String::from_utf8_lossy(&reply).contains("example.test"),
        "the reply echoes the payload"
    );
    let keys = |message| match message {
        Message::Pushed(keys) => keys.iter().map(ToString::to_string).collect(),
        Message::PullRequestChanged(keys) => keys.iter().map(|key| format!("requests of {key}")).collect(),
        other @ (Message::Wake(_) | Message::EcrPushed(_)) => panic!("sent {other:?}"),
    };
    (
        status,
        std::iter::from_fn(|| queue.try_receive(Priority::Urgent))
            .map(keys)
            .collect(),
    )
}

async fn deliver(request: Request<Body>) -> Outcome {
    deliver_to(SECRET, request).await
}

fn post(provider: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Request<Body> {
    let request = Request::post(format!("/webhooks/{provider}"));
    headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, *value))
        .body(body.into())
        .unwrap()
}

fn push_as_form() -> String {
    form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", GITHUB_PUSH)
        .finish()
}

fn hub_signature(secret: &str, body: &str) -> String {
    format!(
        "sha256={}",
        hex::encode(sign(secret.as_bytes(), &[body.as_bytes()]).unwrap())
    )
}

fn signed_github(event: &str, signature: &str, body: &str) -> Request<Body> {
    post(
        "github",
        &[("X-GitHub-Event", event), ("X-Hub-Signature-256", signature)],
        body.to_owned(),
    )
}

fn github(event: &str, body: &str) -> Request<Body> {
    signed_github(event, &hub_signature(SECRET, body), body)
}

fn gitlab(event: &str, token: &str, body: &str) -> Request<Body> {
    post(
        "gitlab",
        &[("X-Gitlab-Event", event), ("X-Gitlab-Token", token)],
        body.to_owned(),
    )
}

fn gitlab_push(token: &str, body: &str) -> Request<Body> {
    gitlab("Push Hook", token, body)
}

fn standard_signature(key: &str, time: i64) -> String {
    let signed = format!("id-1.{time}.{GITLAB_PUSH}");
    format!(
        "v1,{}",
        STANDARD.encode(sign(key.as_bytes(), &[signed.as_bytes()]).unwrap())
    )
}

fn signed_gitlab(time: i64, signatures: &str) -> Request<Body> {
    let headers = [
        ("X-Gitlab-Event", "Push Hook"),
        ("webhook-id", "id-1"),
        ("webhook-timestamp", &time.to_string()),
        ("webhook-signature", signatures),
    ];
    post("gitlab", &headers, GITLAB_PUSH)
}

#[tokio::test]
async fn signatures_made_by_pythons_hmac_are_accepted() {
    let signature = "sha256=16994e9839602b91a74147b8b9d9395150ef866de5c202922ea69d89959b0ef2";
    let ping = signed_github("ping", signature, r#"{"zen":"hello"}"#);
    assert_eq!(deliver(ping).await, IGNORED);
    assert_eq!(
        deliver(signed_gitlab(NOW, "v1,SYaAHueDXREOs+vL34tJsNwrhnMzNG7TFBsLnY4ohgc=")).await,
        accepted()
    );
}

#[tokio::test]
async fn a_push_wakes_its_repository_once() {
    assert_eq!(deliver(github("push", GITHUB_PUSH)).await, accepted());
    for event in ["Push Hook", "Tag Push Hook"] {
        assert_eq!(deliver(gitlab(event, SECRET, GITLAB_PUSH)).await, accepted());
    }
}

#[tokio::test]
async fn a_form_body_arrives_from_the_http_api_in_base64() {
    let form = push_as_form();
    let event = json!({
        "version": "2.0", "routeKey": "POST /webhooks/github", "rawPath": "/webhooks/github", "rawQueryString": "",
        "headers": {
            "host": "api.example.test", "content-type": "application/x-www-form-urlencoded",
            "x-github-event": "push", "x-hub-signature-256": hub_signature(SECRET, &form),
        },
        "requestContext": {
            "accountId": "123456789012", "apiId": "api", "domainName": "api.example.test", "domainPrefix": "api",
            "http": {
                "method": "POST", "path": "/webhooks/github", "protocol": "HTTP/1.1",
                "sourceIp": "192.0.2.1", "userAgent": "GitHub-Hookshot/0",
            },
            "requestId": "id", "routeKey": "POST /webhooks/github", "stage": "$default",
            "time": "14/Nov/2023:22:13:20 +0000", "timeEpoch": NOW * 1000,
        },
        "body": STANDARD.encode(&form), "isBase64Encoded": true,
    });
    let request = lambda_http::request::from_str(&event.to_string()).unwrap();
    assert_eq!(deliver(request.map(Body::new)).await, accepted());
}

#[tokio::test]
async fn the_keys_are_the_repositorys_own_and_then_its_other_names() {
    let push = json!({"project": {
        "web_url": "https://lab.example.test/gitlab/a/b/c",
        "git_http_url": "not a URL",
        "git_ssh_url": "ssh://git@ssh.example.test:2222/a/b/c.git",
    }});
    let (_, messages) = deliver(gitlab_push(SECRET, &push.to_string())).await;
    assert_eq!(
        messages,
        [[
            "lab.example.test/gitlab/a/b/c",
            "ssh.example.test/a/b/c",
            "old.example.test/gitlab/a/b/c"
        ]]
    );
}

#[tokio::test]
async fn what_is_not_authentic_is_refused_before_it_is_parsed() {
    let right = hub_signature(SECRET, GITHUB_PUSH);
    let wrong = [
        &hub_signature("other", GITHUB_PUSH),
        right.get(..39).unwrap(),
        "sha256=",
        "sha256=zz",
        "",
        SECRET,
    ];
    for signature in wrong {
        let request = signed_github("push", signature, GITHUB_PUSH);
        assert_eq!(deliver(request).await, UNAUTHORIZED, "{signature}");
    }
    for request in [
        signed_github("push", &right, "{"),
        post("github", &[("X-GitHub-Event", "ping")], "{}"),
        post("gitlab", &[("X-Gitlab-Event", "Push Hook")], GITLAB_PUSH),
        gitlab_push("", GITLAB_PUSH),
        gitlab_push("s3cre", "{"),
        gitlab("Issue Hook", "s3cret2", GITLAB_PUSH),
        signed_gitlab(NOW, &standard_signature("other", NOW)),
        signed_gitlab(NOW, &standard_signature(SECRET, NOW - 1)),
        signed_gitlab(NOW, "v1,"),
    ] {
        assert_eq!(deliver(request).await, UNAUTHORIZED);
    }
}

#[tokio::test]
async fn a_signature_is_valid_for_five_minutes_either_way() {
    for (time, status) in [
        (NOW - 300, 202),
        (NOW + 300, 202),
        (NOW - 301, 401),
        (NOW + 301, 401),
        (i64::MIN, 401),
    ] {
        assert_eq!(
            deliver(signed_gitlab(time, &standard_signature(SECRET, time))).await.0,
            status,
            "{time}"
        );
    }
}

#[tokio::test]
async fn a_whsec_secret_is_decoded_for_signatures_but_not_for_tokens() {
    let secret = format!("whsec_{}", STANDARD.encode("key"));
    let several = format!(
        "v2,x {} v1,!! {}",
        standard_signature("old", NOW),
        standard_signature("key", NOW)
    );
    assert_eq!(deliver_to(&secret, signed_gitlab(NOW, &several)).await, accepted());
    assert_eq!(deliver_to(&secret, gitlab_push(&secret, GITLAB_PUSH)).await, accepted());
    assert_eq!(
        deliver_to("whsec_", signed_gitlab(NOW, &standard_signature("", NOW))).await,
        UNAUTHORIZED
    );
}

#[tokio::test]
async fn either_the_token_or_the_signature_must_be_valid() {
    for (token, key, status) in [(SECRET, "other", 202), ("other", SECRET, 202), ("other", "other", 401)] {
        let mut request = signed_gitlab(NOW, &standard_signature(key, NOW));
        request.headers_mut().insert("x-gitlab-token", token.parse().unwrap());
        assert_eq!(deliver(request).await.0, status);
    }
}

#[tokio::test]
async fn a_pull_request_wakes_its_target_unless_the_action_cannot_matter() {
    let outcome = async |action: &str| {
        let fork = json!({"head": {"repo": {"html_url": "https://git.example.test/fork/repo"}}});
        let repository = json!({"html_url": URL});
        let event = json!({"action": action, "pull_request": fork, "repository": repository});
        deliver(github("pull_request", &event.to_string())).await
    };
    for action in [
        "opened",
        "synchronize",
        "edited",
        "labeled",
        "unlabeled",
        "closed",
        "reopened",
        "a new one",
    ] {
        assert_eq!(outcome(action).await, requests_changed(), "{action}");
    }
    for action in ["assigned", "review_requested"] {
        assert_eq!(outcome(action).await, IGNORED, "{action}");
    }
    assert_eq!(deliver(github("pull_request", "{}")).await, BAD_REQUEST);
}

#[tokio::test]
async fn a_merge_request_wakes_its_project_by_path_and_by_number_unless_the_change_cannot_matter() {
    let outcome = async |action: &str, oldrev: Option<&str>, changed: &[&str]| {
        let event = json!({
            "project": {"id": 278, "web_url": "https://lab.example.test:8443/a/b"},
            "object_attributes": {"action": action, "oldrev": oldrev},
            "changes": changed.iter().map(|field| (*field, json!({"current": 1}))).collect::<serde_json::Value>(),
        });
        deliver(gitlab("Merge Request Hook", SECRET, &event.to_string())).await
    };
    let keys = [
        "lab.example.test/a/b",
        "lab.example.test/278",
        "old.example.test/a/b",
        "old.example.test/278",
    ];
    let woken = (202, vec![keys.map(|key| format!("requests of {key}")).to_vec()]);
    for action in ["open", "reopen", "close", "merge", "update"] {
        assert_eq!(outcome(action, None, &["updated_at"]).await, woken, "{action}");
    }
    assert_eq!(outcome("update", Some("abc"), &["reviewers"]).await, woken);
    assert_eq!(outcome("update", None, &["assignees", "labels"]).await, woken);
    assert_eq!(outcome("update", None, &["assignees", "updated_at"]).await, IGNORED);
    assert_eq!(outcome("approved", None, &[]).await, IGNORED);
}

#[tokio::test]
async fn other_events_are_ignored() {
    assert_eq!(deliver(github("issues", GITHUB_PUSH)).await, IGNORED);
    assert_eq!(deliver(gitlab("Issue Hook", SECRET, GITLAB_PUSH)).await, IGNORED);
}

#[tokio::test]
async fn an_authentic_but_malformed_delivery_is_a_bad_request() {
    let no_url = r#"{"repository": {"html_url": "example.test"}, "project": {}}"#;
    let deep = format!("{{\"a\": {}", "[".repeat(100_000));
    for body in [
        "",
        "{",
        "[]",
        "{}",
        "payload=%7B",
        "other=1",
        r#"{"repository": 1, "project": null}"#,
        no_url,
        &deep,
    ] {
        assert_eq!(deliver(github("push", body)).await, BAD_REQUEST);
        assert_eq!(deliver(gitlab_push(SECRET, body)).await, BAD_REQUEST);
    }
    assert_eq!(
        deliver(post("gitlab", &[("X-Gitlab-Token", SECRET)], GITLAB_PUSH)).await,
        BAD_REQUEST
    );
}

#[tokio::test]
async fn a_body_may_be_as_large_as_github_makes_them() {
    let largest = GITHUB_PUSH.to_owned() + &" ".repeat(MAX_BODY_BYTES - GITHUB_PUSH.len());
    assert_eq!(deliver(github("push", &largest)).await, accepted());
    assert_eq!(deliver(gitlab_push(SECRET, &(largest + " "))).await, (413, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_arrives_times_out() {
    let body = Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>());
    assert_eq!(
        deliver(post("gitlab", &[("X-Gitlab-Token", SECRET)], body)).await,
        (408, vec![])
    );
}

#[tokio::test]
async fn an_empty_secret_lets_no_one_in() {
    assert_eq!(deliver_to("", gitlab_push("", GITLAB_PUSH)).await, (503, vec![]));
}

#[tokio::test]
async fn a_push_that_was_not_queued_is_not_accepted() {
    struct Down;

    #[async_trait]
    impl Queue for Down {
        async fn send(&self, _: Priority, _: &[Message], _: Duration) -> Result<(), Fault> {
            Err(Fault::transient("down"))
        }
    }

    let response = router(webhook(SECRET, Arc::new(Down)))
        .oneshot(github("push", GITHUB_PUSH))
        .await
        .unwrap();
    assert_eq!(response.status(), 503);
}

fn to_argo_cd_path(headers: &[(&str, &str)], body: &str) -> Request<Body> {
    let mut request = post("", headers, body.to_owned());
    *request.uri_mut() = "/api/webhook".parse().unwrap();
    request
}

/// `signed` is the JSON, even if the body is a form.
fn gitea(secret: &str, body: &str, signed: &str) -> Request<Body> {
    let signature = hub_signature(secret, signed);
    let headers = [
        ("X-Gogs-Event", "push"),
        ("X-Gogs-Signature", signature.trim_start_matches("sha256=")),
        ("X-GitHub-Event", "push"),
        ("X-Hub-Signature-256", signature.as_str()),
    ];
    to_argo_cd_path(&headers, body)
}

const BITBUCKET_PUSH: &str = r#"{"repository": {"links": {"html": {"href": "https://git.example.test/Org/Repo"},
    "self": {"href": "https://api.example.test/2.0/repositories/Org/Repo"}}}}"#;
const DATA_CENTER_PUSH: &str = r#"{"repository": {"links": {
    "clone": [{"name": "ssh", "href": "ssh://git@git.example.test:7999/org/repo.git"},
              {"name": "http", "href": "https://git.example.test/scm/org/repo.git"}],
    "self": [{"href": "https://git.example.test/projects/ORG/repos/repo/browse"}]}}}"#;

fn bitbucket_cloud(uuid: &str, secret: &str) -> Request<Body> {
    let signature = hub_signature(secret, BITBUCKET_PUSH);
    let headers = [
        ("X-Event-Key", "repo:push"),
        ("X-Hook-UUID", uuid),
        ("X-Hub-Signature", signature.as_str()),
    ];
    to_argo_cd_path(&headers, BITBUCKET_PUSH)
}

fn data_center(event: &str, secret: &str) -> Request<Body> {
    let signature = hub_signature(secret, DATA_CENTER_PUSH);
    to_argo_cd_path(
        &[("X-Event-Key", event), ("X-Hub-Signature", signature.as_str())],
        DATA_CENTER_PUSH,
    )
}

fn azure(event: &str, credentials: &str, url: &str) -> Request<Body> {
    let authorization = format!("Basic {}", STANDARD.encode(credentials));
    let body = json!({"eventType": event, "resource": {"repository": {"remoteUrl": url}}});
    to_argo_cd_path(
        &[("X-VSS-ActivityId", "1"), ("Authorization", authorization.as_str())],
        &body.to_string(),
    )
}

/// Returns a push from GitHub, GitLab, Gitea, Bitbucket Cloud, Bitbucket Data Center and Azure Repos, in that order.
fn pushes(secrets: [&str; 6]) -> [Request<Body>; 6] {
    let signature = hub_signature(secrets[0], GITHUB_PUSH);
    [
        to_argo_cd_path(
            &[("X-GitHub-Event", "push"), ("X-Hub-Signature-256", signature.as_str())],
            GITHUB_PUSH,
        ),
        to_argo_cd_path(
            &[("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", secrets[1])],
            GITLAB_PUSH,
        ),
        gitea(secrets[2], GITHUB_PUSH, GITHUB_PUSH),
        bitbucket_cloud("some-uuid", secrets[3]),
        data_center("repo:refs_changed", secrets[4]),
        azure("git.push", &format!("argo:{}", secrets[5]), URL),
    ]
}

async fn statuses(secret: &str, requests: [Request<Body>; 6]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for request in requests {
        statuses.push(deliver_to(secret, request).await.0);
    }
    statuses
}

#[tokio::test]
async fn argo_cds_path_takes_a_push_from_every_provider_but_only_with_the_secret() {
    for request in pushes([SECRET; 6]) {
        let (status, messages) = deliver(request).await;
        assert_eq!((status, messages[0][0].as_str()), (202, "git.example.test/org/repo"));
    }
    for wrong in ["other", ""] {
        assert_eq!(statuses(SECRET, pushes([wrong; 6])).await, [401; 6]);
    }
    for name in [
        "X-GitHub-Event",
        "X-Gitlab-Event",
        "X-Gogs-Event",
        "X-Hook-UUID",
        "X-Event-Key",
        "X-VSS-ActivityId",
    ] {
        let unsigned = to_argo_cd_path(&[(name, "push")], GITHUB_PUSH);
        assert_eq!(deliver(unsigned).await, UNAUTHORIZED, "{name}");
    }
    assert_eq!(deliver(to_argo_cd_path(&[], GITHUB_PUSH)).await, BAD_REQUEST);
}

#[tokio::test]
async fn each_of_argo_cds_secrets_admits_only_its_own_provider() {
    let stored = json!({
        "webhook.secret": SECRET, "webhook.github.secret": "a\n", "webhook.gitlab.secret": "b",
        "webhook.gogs.secret": "c", "webhook.bitbucket.uuid": "{hook-uuid}", "webhook.bitbucketserver.secret": "d",
        "webhook.azuredevops.username": "argo", "webhook.azuredevops.password": "e",
    })
    .to_string();
    assert_eq!(statuses(&stored, pushes([SECRET; 6])).await, [202; 6]);
    let own = pushes(["a", "b", "c", SECRET, "d", "e"]);
    assert_eq!(statuses(&stored, own).await, [202; 6]);
    let others = pushes(["b", "a", "a", "d", "c", "argo"]);
    assert_eq!(statuses(&stored, others).await, [401; 6]);
    assert_eq!(deliver_to(&stored, bitbucket_cloud("hook-uuid", "")).await, accepted());
    let stranger = azure("git.push", "other:e", URL);
    assert_eq!(deliver_to(&stored, stranger).await, UNAUTHORIZED);
}

#[tokio::test]
async fn a_blank_value_among_the_secrets_lets_no_one_in() {
    let stored = json!({
        "webhook.secret": "", "webhook.github.secret": "\n", "webhook.gitlab.secret": "", "webhook.gogs.secret": null,
        "webhook.bitbucket.uuid": "{}", "webhook.azuredevops.username": "argo",
    })
    .to_string();
    assert_eq!(statuses(&stored, pushes([""; 6])).await, [401; 6]);
    assert_eq!(deliver_to(&stored, bitbucket_cloud("", "")).await, UNAUTHORIZED);
}

#[tokio::test]
async fn gitea_signs_the_json_inside_a_form_on_either_path() {
    let form = push_as_form();
    for path in ["/api/webhook", "/webhooks/github"] {
        let mut request = gitea(SECRET, &form, GITHUB_PUSH);
        *request.uri_mut() = path.parse().unwrap();
        assert_eq!(deliver(request).await, accepted(), "{path}");
    }
}

#[tokio::test]
async fn bitbucket_data_center_wakes_both_clone_urls_and_ignores_a_ping() {
    assert_eq!(
        deliver(data_center("repo:refs_changed", SECRET)).await,
        woke(&["git.example.test/org/repo", "git.example.test/scm/org/repo"])
    );
    assert_eq!(deliver(data_center("diagnostics:ping", SECRET)).await, IGNORED);
}

#[tokio::test]
async fn an_azure_push_wakes_every_clone_url_of_its_repository() {
    let credentials = format!(":{SECRET}");
    for url in [
        "https://acme@dev.azure.com/Acme/My%20Shop/_git/Deploy",
        "https://acme.visualstudio.com/DefaultCollection/My Shop/_git/Deploy",
    ] {
        let (_, mut messages) = deliver(azure("git.push", &credentials, url)).await;
        messages[0].sort();
        let expected = [
            "acme.visualstudio.com/defaultcollection/my%20shop/_git/deploy",
            "acme.visualstudio.com/my%20shop/_git/deploy",
            "dev.azure.com/acme/my%20shop/_git/deploy",
            "ssh.dev.azure.com/v3/acme/my%20shop/deploy",
            "vs-ssh.visualstudio.com/v3/acme/my%20shop/deploy",
        ];
        assert_eq!(messages, [expected], "{url}");
    }
    let (_, messages) = deliver(azure("git.push", &credentials, "https://dev.azure.com/acme/_git/shop")).await;
    assert!(messages[0].iter().any(|key| key == "dev.azure.com/acme/shop/_git/shop"));
    assert_eq!(deliver(azure("build.complete", &credentials, "")).await, IGNORED);
}

#[tokio::test]
async fn a_system_hook_names_its_event_in_the_body() {
    let outcome = async |mut event: serde_json::Value| {
        event["project"] = json!({"web_url": URL});
        deliver(gitlab("System Hook", SECRET, &event.to_string())).await
    };
    for event in [
        json!({"event_name": "push", "object_kind": "push"}),
        json!({"event_name": "tag_push"}),
        json!({"event_name": "repository_update", "changes": [{"ref": "refs/heads/main"}]}),
    ] {
        assert_eq!(outcome(event).await, accepted());
    }
    let opened = json!({"object_kind": "merge_request", "object_attributes": {"action": "open"}});
    assert_eq!(outcome(opened).await, requests_changed());
    let no_project = gitlab("System Hook", SECRET, r#"{"event_name": "user_create"}"#);
    assert_eq!(deliver(no_project).await, IGNORED);
}

#[tokio::test]
async fn every_sign_of_a_merge_group_wakes_the_pull_requests() {
    let repository = json!({"html_url": URL});
    for (name, field, value) in [
        ("merge_group", "action", "checks_requested"),
        ("pull_request", "action", "enqueued"),
        ("push", "ref", "refs/heads/gh-readonly-queue/main/pr-1-abc"),
    ] {
        let event = json!({field: value, "repository": repository});
        assert_eq!(
            deliver(github(name, &event.to_string())).await,
            requests_changed(),
            "{name}"
        );
    }
}

//! Tests against a scripted API server, for responses that a real server cannot be made to give on demand.

use std::{
    io::Write as _,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use axum::{Router, extract::Request, response::Response};
use coracle_protocol::{ApiResource, ClusterAccess, Secret, Timestamp, Tls};
use flate2::{Compression, write::GzEncoder};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{Cluster, ClusterError, Clusters, DefaultCluster, KubeClusters, Target};

const LIMIT: Duration = Duration::from_secs(10);

static CONFIG_MAPS: LazyLock<ApiResource> = LazyLock::new(|| ApiResource {
    group: String::new(),
    version: "v1".into(),
    kind: "ConfigMap".into(),
    plural: "configmaps".into(),
    namespaced: true,
});

pub(crate) fn target() -> Target<'static> {
    Target {
        resource: &CONFIG_MAPS,
        namespace: "shop",
        name: "a",
    }
}

fn clusters() -> KubeClusters {
    KubeClusters::new(
        DefaultCluster::Eks("unused".into()),
        None,
        Arc::new(coracle_protocol::StoppedClock(Timestamp::default())),
    )
}

fn access(server: &str, token: &str) -> ClusterAccess {
    ClusterAccess::Token {
        server: server.into(),
        token: Secret::new(token),
        tls: Tls::default(),
    }
}

async fn serve(router: Router) -> ClusterAccess {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    access(&server, "token\n")
}

async fn connect(router: Router) -> Box<dyn Cluster> {
    clusters().connect(&serve(router).await).await.unwrap()
}

/// Returns a cluster that gives these responses in order, and the list of URLs that it receives.
async fn scripted(answers: Vec<(u16, Value)>) -> (Box<dyn Cluster>, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let answer = move |request: Request| async move {
        assert_eq!(request.headers()["user-agent"], "coracle");
        assert_eq!(request.headers()["authorization"], "Bearer token");
        let mut log = log.lock().unwrap();
        let (status, body) = &answers[log.len()];
        log.push(request.uri().to_string());
        let pause = body["details"]["retryAfterSeconds"].as_u64().unwrap_or(0);
        Response::builder()
            .status(*status)
            .header("retry-after", pause)
            .body(body.to_string())
            .unwrap()
    };
    (connect(Router::new().fallback(answer)).await, asked)
}

fn code<T>(outcome: Result<T, ClusterError>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(ClusterError::Refused { code, .. }) => code,
        Err(error) => panic!("{error}"),
    }
}

fn statuses(codes: &[u16]) -> Vec<(u16, Value)> {
    codes.iter().map(|code| (*code, json!({}))).collect()
}

fn page(name: &str, next: &str) -> (u16, Value) {
    let item = json!({"metadata": {"namespace": "shop", "name": name, "resourceVersion": "7"}});
    (
        200,
        json!({"kind": "PartialObjectMetadataList", "metadata": {"continue": next}, "items": [item]}),
    )
}

#[tokio::test]
async fn a_read_is_retried_twice_after_a_transient_error() {
    for codes in [&[429, 503, 200][..], &[500, 502, 500], &[504], &[403]] {
        let (cluster, asked) = scripted(statuses(codes)).await;
        assert_eq!(code(cluster.get(target()).await), *codes.last().unwrap());
        assert_eq!(asked.lock().unwrap().len(), codes.len());
    }
}

#[tokio::test]
async fn a_write_is_repeated_only_after_a_429() {
    for codes in [&[429, 200][..], &[429, 429, 429], &[500], &[503], &[504]] {
        let (cluster, asked) = scripted(statuses(codes)).await;
        assert_eq!(
            code(cluster.apply(target(), &json!({}), LIMIT, &mut Vec::new()).await),
            *codes.last().unwrap()
        );
        assert_eq!(asked.lock().unwrap().len(), codes.len());
    }
}

#[tokio::test]
async fn warnings_are_returned_with_a_success_and_with_a_refusal() {
    for status in [200_u16, 409] {
        let answer = move || async move {
            Response::builder()
                .status(status)
                .header("warning", r#"299 - "one""#)
                .header("warning", r#"299 - "two""#)
                .body("{}".to_owned())
                .unwrap()
        };
        let cluster = connect(Router::new().fallback(answer)).await;
        let body = json!({});
        let mut warnings = Vec::new();
        let outcomes = [
            cluster.dry_run(target(), &body, &mut warnings).await,
            cluster.dry_run_put(target(), &body, &mut warnings).await,
            cluster.apply(target(), &body, LIMIT, &mut warnings).await,
            cluster.put(target(), &body, LIMIT, &mut warnings).await,
        ];
        assert_eq!(outcomes.map(code), [status; 4]);
        assert_eq!(warnings, ["one", "two"].repeat(4));
    }
}

#[tokio::test]
async fn only_an_rbac_403_suggests_granting_a_permission() {
    for (cause, remedy) in [
        (r#"User "me" cannot get resource"#, true),
        ("exceeded quota: all", false),
    ] {
        let message = format!(r#"configmaps "a" is forbidden: {cause}"#);
        let (cluster, _) = scripted(vec![(403, json!({"message": message}))]).await;
        let said = cluster.get(target()).await.unwrap_err().to_string();
        assert!(
            said.starts_with(&message) && said.ends_with("a Role or a ClusterRole") == remedy,
            "{said}"
        );
    }
}

#[tokio::test]
async fn a_write_is_not_sent_past_its_limit() {
    let (cluster, asked) = scripted(vec![(429, json!({"details": {"retryAfterSeconds": u64::MAX}}))]).await;
    for limit in [Duration::ZERO, Duration::MAX] {
        assert_eq!(code(cluster.delete(target(), &json!({}), limit).await), 429);
    }
    assert_eq!(asked.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_list_restarts_when_its_continue_token_expires() {
    let (cluster, asked) = scripted(vec![
        page("gone", "x+y="),
        (410, json!({})),
        page("a", "z"),
        page("b", ""),
    ])
    .await;
    let versions = cluster.versions(&CONFIG_MAPS, "shop").await.unwrap();
    assert_eq!(versions.keys().map(|(_, name)| name).collect::<Vec<_>>(), ["a", "b"]);
    let asked = asked.lock().unwrap();
    assert!(
        asked[1].contains("continue=x%2By%3D&") && asked[2].contains("continue=&"),
        "{asked:?}"
    );
}

#[tokio::test]
async fn a_list_asks_for_gzip_and_refuses_a_truncated_answer() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(page("a", "").1.to_string().as_bytes()).unwrap();
    let whole = encoder.finish().unwrap();
    let truncated = whole[..whole.len() / 2].to_vec();
    for (body, expected) in [(whole, 200), (truncated, 502)] {
        let answer = move |request: Request| async move {
            assert_eq!(request.headers()["accept-encoding"], "gzip");
            ([("content-encoding", "gzip")], body)
        };
        let cluster = connect(Router::new().fallback(answer)).await;
        assert_eq!(code(cluster.versions(&CONFIG_MAPS, "shop").await), expected);
    }
}

#[tokio::test]
async fn only_a_clear_answer_shows_that_objects_are_absent() {
    for odd in [json!({}), json!({"kind": "Status", "metadata": {}}), json!("hunter2")] {
        let (cluster, _) = scripted(vec![(200, odd)]).await;
        let error = cluster.versions(&CONFIG_MAPS, "").await.unwrap_err();
        assert!(matches!(&error, ClusterError::Refused { code: 502, message } if !message.contains("hunter2")));
    }
    for other in [
        json!("404 page not found"),
        json!({"details": {"name": "a", "kind": "namespaces"}}),
    ] {
        let (cluster, _) = scripted(vec![(404, other)]).await;
        assert_eq!(code(cluster.get(target()).await), 404);
    }
}

#[tokio::test]
async fn all_connections_to_a_cluster_share_a_limit_of_sixteen_requests() {
    let arrived = Arc::new(Semaphore::new(0));
    let released = Arc::new(Semaphore::new(0));
    let arrive = arrived.clone();
    let release = released.clone();
    let held = move || async move {
        arrive.add_permits(1);
        release.acquire().await.unwrap().forget();
        "{}"
    };
    let access = serve(Router::new().fallback(held)).await;
    let clusters = clusters();
    let busy = clusters.connect(&access).await.unwrap();
    let other = clusters.connect(&access).await.unwrap();
    let reads = join_all((0..20).map(|_| busy.get(target())));
    let write = async {
        arrived.acquire_many(16).await.unwrap().forget();
        let write = other.patch(target(), &json!({}), Duration::from_millis(200)).await;
        assert_eq!((code(write), arrived.available_permits()), (429, 0));
        released.add_permits(20);
    };
    assert!(tokio::join!(reads, write).0.iter().all(Result::is_ok));
}

#[tokio::test]
async fn access_that_cannot_work_is_refused_without_quoting_it() {
    let bad_ca = Tls {
        ca: Some("hunter2".into()),
        ..Tls::default()
    };
    let server = "https://127.0.0.1:1".into();
    let key = Secret::new("-----BEGIN hunter2");
    let bad_key = ClusterAccess::Certificate {
        server,
        certificate: String::new(),
        key,
        tls: Tls::default(),
    };
    for (access, cause) in [
        (access("127.0.0.1:1", "hunter2"), "looks like `https://HOST[:PORT]`"),
        (
            access("http://me:hunter2@127.0.0.1:1", "token"),
            "looks like `https://HOST[:PORT]`",
        ),
        (access("http://cluster.invalid", "hunter2"), "not sent over plain HTTP"),
        (
            access("https://127.0.0.1:1", "hunter2\nmore"),
            "holds a control character",
        ),
        (
            ClusterAccess::Token {
                server: "https://127.0.0.1:1".into(),
                token: Secret::new("t"),
                tls: bad_ca,
            },
            "PEM",
        ),
        (bad_key, "not an unencrypted private key"),
        (
            ClusterAccess::Default,
            "EKS cluster `unused`: Coracle was started without AWS",
        ),
    ] {
        let fault = clusters().connect(&access).await.err().unwrap();
        assert!(
            fault.message.contains(cause) && !fault.message.contains("hunter2") && !fault.transient,
            "{fault}"
        );
    }
}

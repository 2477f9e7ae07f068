//! The cluster adapter, against a real API server.
#![expect(clippy::panic, reason = "a test's helpers fail the test by panicking")]

use std::{
    fmt::Debug,
    sync::{Arc, LazyLock},
    time::Duration,
};

use coracle_cluster::{Cluster, ClusterError, Clusters, DefaultCluster, KubeClusters, Target, Versions};
use coracle_host::SystemClock;
use coracle_protocol::{ApiResource, ClusterAccess, Secret, Tls, split_api_version};
use coracle_rig::{Kube, User, unique, wait_for};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    runtime::Handle,
    task::{block_in_place, spawn_blocking},
    time::Instant,
};

const LIMIT: Duration = Duration::from_secs(30);
pub(crate) static CONFIG_MAPS: LazyLock<ApiResource> = LazyLock::new(|| resource("v1", "ConfigMap", true));

fn resource(api_version: &str, kind: &str, namespaced: bool) -> ApiResource {
    let (group, version) = split_api_version(api_version);
    let plural = format!("{}s", kind.to_lowercase());
    ApiResource {
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
        plural,
        namespaced,
    }
}

pub(crate) fn config_map_at<'a>(namespace: &'a str, name: &'a str) -> Target<'a> {
    Target {
        resource: &CONFIG_MAPS,
        namespace,
        name,
    }
}

/// An object with these top-level fields.
fn object(target: Target<'_>, mut fields: Value) -> Value {
    fields["apiVersion"] = target.resource.api_version().into();
    fields["kind"] = target.resource.kind.as_str().into();
    fields["metadata"]["name"] = target.name.into();
    fields
}

async fn apply(cluster: &dyn Cluster, target: Target<'_>, fields: Value) -> Result<Value, ClusterError> {
    cluster
        .apply(target, &object(target, fields), LIMIT, &mut Vec::new())
        .await
}

fn refusal<T: Debug>(outcome: Result<T, ClusterError>) -> (u16, String) {
    match outcome {
        Err(ClusterError::Refused { code, message }) => (code, message),
        other => panic!("not refused: {other:?}"),
    }
}

fn unreachable<T: Debug>(outcome: Result<T, ClusterError>) -> String {
    match outcome {
        Err(ClusterError::Unreachable(message)) => message,
        other => panic!("not unreachable: {other:?}"),
    }
}

/// The rig blocks, so it is started off the test's runtime.
async fn shared() -> &'static Kube {
    spawn_blocking(Kube::shared).await.unwrap()
}

pub(crate) fn trusting(ca_pem: &str) -> Tls {
    Tls {
        ca: Some(ca_pem.into()),
        ..Tls::default()
    }
}

async fn by_kubeconfig(kube: &Kube) -> Box<dyn Cluster> {
    let default = DefaultCluster::Kubeconfig {
        paths: vec![kube.kubeconfig(User::Tester)],
        context: None,
    };
    KubeClusters::new(default, None, Arc::new(SystemClock))
        .connect(&ClusterAccess::Default)
        .await
        .unwrap()
}

async fn by_token(server: &str, token: &str, tls: Tls) -> Box<dyn Cluster> {
    let clusters = KubeClusters::new(DefaultCluster::Eks("unused".into()), None, Arc::new(SystemClock));
    clusters
        .connect(&ClusterAccess::Token {
            server: server.into(),
            token: Secret::new(token),
            tls,
        })
        .await
        .unwrap()
}

async fn new_namespace(cluster: &dyn Cluster) -> String {
    let name = unique("cluster");
    let target = Target {
        resource: &resource("v1", "Namespace", false),
        namespace: "",
        name: &name,
    };
    apply(cluster, target, json!({})).await.unwrap();
    name
}

#[tokio::test]
async fn an_object_goes_through_its_life_by_kubeconfig_and_by_token() {
    let kube = shared().await;
    for cluster in [
        by_kubeconfig(kube).await,
        by_token(kube.server(), &kube.token(User::Tester), trusting(kube.ca_pem())).await,
    ] {
        let namespace = &new_namespace(&*cluster).await;
        let target = config_map_at(namespace, "settings");
        let body = object(target, json!({"data": {"a": "1"}}));

        assert_eq!(
            cluster.dry_run(target, &body, &mut Vec::new()).await.unwrap()["data"],
            body["data"]
        );
        assert_eq!(cluster.get(target).await, Ok(None));

        let applied = cluster.apply(target, &body, LIMIT, &mut Vec::new()).await.unwrap();
        assert_eq!(applied["metadata"]["managedFields"][0]["manager"], "coracle");
        assert_eq!(cluster.get(target).await, Ok(Some(applied)));

        let patched = cluster
            .patch(target, &json!({"data": {"a": "2"}}), LIMIT)
            .await
            .unwrap();
        for scope in [namespace, ""] {
            let versions = cluster.versions(target.resource, scope).await.unwrap();
            assert_eq!(
                versions[&(namespace.clone(), "settings".into())],
                patched["metadata"]["resourceVersion"]
            );
        }
        let forced = cluster.apply(target, &body, LIMIT, &mut Vec::new()).await.unwrap();
        assert_eq!(forced["data"]["a"], "1");

        for _ in 0..2 {
            assert_eq!(cluster.delete(target, &json!({}), LIMIT).await, Ok(()));
            assert_eq!(cluster.get(target).await, Ok(None));
        }
        assert!(cluster.discover().await.unwrap().resources.contains(target.resource));
    }
}

/// Kubernetes does not document this, and creating an object safely depends on it.
#[tokio::test]
async fn an_apply_at_resource_version_one_only_creates() {
    let cluster = by_kubeconfig(shared().await).await;
    let namespace = new_namespace(&*cluster).await;
    let target = config_map_at(&namespace, "once");
    let fields = json!({"metadata": {"resourceVersion": "1"}});
    apply(&*cluster, target, fields.clone()).await.unwrap();
    assert_eq!(refusal(apply(&*cluster, target, fields).await).0, 409);
}

#[tokio::test]
async fn a_write_based_on_an_older_object_is_a_conflict() {
    let cluster = by_kubeconfig(shared().await).await;
    let namespace = new_namespace(&*cluster).await;
    let target = config_map_at(&namespace, "moved");
    let first = apply(&*cluster, target, json!({})).await.unwrap();
    let seen = json!({"uid": first["metadata"]["uid"], "resourceVersion": first["metadata"]["resourceVersion"]});
    let write = json!({"metadata": seen, "data": {"a": "late"}});
    let delete = json!({"preconditions": seen});
    let all_conflict = async || {
        assert_eq!(refusal(apply(&*cluster, target, write.clone()).await).0, 409);
        assert_eq!(refusal(cluster.patch(target, &write, LIMIT).await).0, 409);
        assert_eq!(refusal(cluster.delete(target, &delete, LIMIT).await).0, 409);
    };

    apply(&*cluster, target, json!({"data": {"a": "changed"}}))
        .await
        .unwrap();
    all_conflict().await;
    cluster.delete(target, &json!({}), LIMIT).await.unwrap();
    assert_eq!(
        refusal(apply(&*cluster, target, write.clone()).await).0,
        409,
        "it must not come back"
    );
    apply(&*cluster, target, json!({})).await.unwrap();
    all_conflict().await;
}

#[tokio::test]
async fn a_kind_that_is_not_served_says_nothing_about_its_objects() {
    let cluster = by_kubeconfig(shared().await).await;
    for api_version in ["v1", "apps/v1", "absent.example.test/v1"] {
        let target = Target {
            resource: &resource(api_version, "Widget", true),
            namespace: "default",
            name: "a",
        };
        assert_eq!(refusal(cluster.get(target).await).0, 404);
        assert_eq!(refusal(cluster.delete(target, &json!({}), LIMIT).await).0, 404);
        assert_eq!(refusal(cluster.versions(target.resource, "").await).0, 404);
    }
    let target = config_map_at("absent", "a");
    assert_eq!(cluster.get(target).await, Ok(None));
    assert_eq!(cluster.delete(target, &json!({}), LIMIT).await, Ok(()));
    assert_eq!(cluster.versions(target.resource, "absent").await, Ok(Versions::new()));
}

#[tokio::test]
async fn odd_names_and_text_arrive_unchanged() {
    let cluster = by_kubeconfig(shared().await).await;
    let target = Target {
        resource: &resource("rbac.authorization.k8s.io/v1", "Role", true),
        namespace: &new_namespace(&*cluster).await,
        name: "shop:reader?a=b#c é",
    };
    let text = "a\u{0}\u{7f}b\u{85} c\u{2028} d\u{feff}\u{ffff} 🛶\n\t\\/";
    apply(&*cluster, target, json!({"metadata": {"annotations": {"text": text}}}))
        .await
        .unwrap();
    let live = cluster.get(target).await.unwrap().unwrap();
    assert_eq!(live["metadata"]["name"], target.name);
    assert_eq!(live["metadata"]["annotations"]["text"], text);
}

#[tokio::test]
async fn a_manifest_that_does_not_fit_its_schema_is_not_a_server_error() {
    let cluster = by_kubeconfig(shared().await).await;
    let target = config_map_at("default", "misspelt");
    let body = object(target, json!({"dta": {}, "datta": {}}));
    let applied = cluster.dry_run(target, &body, &mut Vec::new()).await;
    assert!(
        matches!(applied, Err(ClusterError::SchemaMismatch { .. })),
        "{applied:?}"
    );
    let created = cluster.dry_run_put(target, &body, &mut Vec::new()).await;
    assert!(
        matches!(&created, Err(ClusterError::SchemaMismatch { unknown_fields, .. }) if unknown_fields == &["datta", "dta"]),
        "{created:?}"
    );
}

#[tokio::test]
async fn a_long_list_is_read_whole() {
    let cluster = by_kubeconfig(shared().await).await;
    let (resource, namespace) = (&resource("v1", "Secret", true), &new_namespace(&*cluster).await);
    let names: Vec<_> = (0..510).map(|n| format!("s{n:03}")).collect();
    for names in names.chunks(16) {
        let writes = names.iter().map(|name| {
            apply(
                &*cluster,
                Target {
                    resource,
                    namespace,
                    name,
                },
                json!({}),
            )
        });
        try_join_all(writes).await.unwrap();
    }
    let versions = cluster.versions(resource, namespace).await.unwrap();
    assert_eq!(versions.into_keys().map(|(_, name)| name).collect::<Vec<_>>(), names);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_broken_api_service_is_stale_and_the_rest_works() {
    let kube = spawn_blocking(Kube::start).await.unwrap();
    let cluster = by_kubeconfig(&kube).await;
    let services = &resource("apiregistration.k8s.io/v1", "APIService", false);
    let spec = json!({
        "group": "broken.example.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": true,
    });
    let target = Target {
        resource: services,
        namespace: "",
        name: "v1.broken.example.test",
    };
    apply(&*cluster, target, json!({"spec": spec})).await.unwrap();

    let discovery = block_in_place(|| {
        wait_for("the group to be stale", || {
            Some(Handle::current().block_on(cluster.discover()).unwrap()).filter(|found| !found.stale_groups.is_empty())
        })
    });
    assert_eq!(Vec::from_iter(discovery.stale_groups), ["broken.example.test"]);
    assert!(
        discovery.server_version.starts_with("v1."),
        "{}",
        discovery.server_version
    );
    assert!(discovery.resources.contains(services) && discovery.resources.contains(&CONFIG_MAPS));
    assert!(
        discovery
            .resources
            .iter()
            .all(|resource| !resource.plural.contains('/') && resource.kind != "Scale")
    );
    let autoscalers = discovery
        .resources
        .iter()
        .filter(|resource| resource.kind == "HorizontalPodAutoscaler");
    assert_eq!(
        autoscalers.map(|resource| &resource.version).collect::<Vec<_>>(),
        ["v2", "v1"]
    );

    let widget = Target {
        resource: &resource("broken.example.test/v1", "Widget", true),
        namespace: "default",
        name: "a",
    };
    assert_eq!(refusal(cluster.get(widget).await).0, 503);
    apply(&*cluster, config_map_at("default", "a"), json!({}))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_failure_to_sign_in_says_how_to_fix_it() {
    let kube = shared().await;
    let (code, message) = refusal(
        by_token(kube.server(), "hunter2", trusting(kube.ca_pem()))
            .await
            .discover()
            .await,
    );
    assert!(
        code == 401 && message.contains("`bearerToken`") && !message.contains("hunter2"),
        "{message}"
    );

    let misnamed = Tls {
        server_name: Some("other.example.test".into()),
        ..trusting(kube.ca_pem())
    };
    for tls in [Tls::default(), misnamed] {
        let cluster = by_token(kube.server(), &kube.token(User::Tester), tls.clone()).await;
        let error = cluster.discover().await.unwrap_err();
        assert!(
            matches!(&error, ClusterError::InvalidCertificate(message) if message.contains("check the CA")),
            "{error}"
        );
        by_token(kube.server(), &kube.token(User::Tester), Tls { insecure: true, ..tls })
            .await
            .discover()
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_times_out() {
    // The kernel accepts connections to this listener, and nothing reads them.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = config_map_at("default", "a");
    for scheme in ["http", "https"] {
        let server = format!("{scheme}://{}", silent.local_addr().unwrap());
        let cluster = by_token(&server, "token", Tls::default()).await;
        let start = Instant::now();
        let message = unreachable(cluster.get(target).await);
        assert!(message.starts_with(&format!("could not reach {server}: ")), "{message}");
        assert_eq!(start.elapsed().as_secs(), 10);

        let start = Instant::now();
        unreachable(cluster.patch(target, &json!({}), Duration::from_secs(2)).await);
        assert_eq!(start.elapsed().as_secs(), 2);
    }
}

use std::fs;

use coracle_rig::{Kube, Output, POD_ANNOTATION, POD_MESSAGE_ANNOTATION, User, wait_for};
use serde_json::{Value, json};

use crate::manifests::bare;

/// Runs `kubectl` in the namespace, with the words of `line`.
fn kubectl(namespace: &str, line: &str) -> Output {
    let args: Vec<_> = ["-n", namespace].into_iter().chain(line.split(' ')).collect();
    Kube::shared().kubectl(&args)
}

fn pod_template(image: &str, restart_policy: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": "demo"}, "annotations": {POD_MESSAGE_ANNOTATION: "no database"}},
        "spec": {"restartPolicy": restart_policy, "containers": [{"name": "main", "image": image}]},
    })
}

/// Creates a Job in a namespace of its own, and returns that namespace and the Job's path.
fn job(template: &Value) -> (String, String) {
    let namespace = Kube::shared().namespace("job");
    let jobs = format!("/apis/batch/v1/namespaces/{namespace}/jobs");
    let job = json!({"metadata": {"name": "demo"}, "spec": {"backoffLimit": 0, "template": template}});
    Kube::shared().create(&jobs, &job);
    (namespace, format!("{jobs}/demo"))
}

fn wait_for_condition(path: &str, kind: &str) -> Value {
    Kube::shared().wait_for_object(path, |object| {
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
    })
}

/// Waits for the namespace's one Pod to be in `state`, and returns its name and the state's details.
fn wait_for_pod(namespace: &str, state: &str) -> (String, Value) {
    wait_for(&format!("a Pod that is {state}"), || {
        let pod = Kube::shared()
            .list(&format!("/api/v1/namespaces/{namespace}/pods"))
            .pop()?;
        let details = pod["status"]["containerStatuses"][0]["state"].get(state)?;
        Some((pod["metadata"]["name"].as_str()?.to_owned(), details.clone()))
    })
}

#[test]
fn a_deployment_becomes_available_and_its_pods_go_with_it() {
    let kube = Kube::shared();
    let namespace = kube.namespace("deployment");
    kubectl(&namespace, "create deployment web --image=nginx --replicas=3").success();
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/web");
    assert_eq!(wait_for_condition(&path, "Available")["status"]["readyReplicas"], 3);

    kube.delete(&path);
    wait_for("the Pods to go", || {
        kube.list(&format!("/api/v1/namespaces/{namespace}/pods")).is_empty()
    });
}

#[test]
fn a_job_completes() {
    let (_, path) = job(&pod_template("busybox", "OnFailure"));
    assert_eq!(wait_for_condition(&path, "Complete")["status"]["succeeded"], 1);
}

#[test]
fn a_job_fails_under_either_restart_policy() {
    let (namespace, never) = job(&pod_template("example/fail:1", "Never"));
    let (_, on_failure) = job(&pod_template("migrate:fail", "OnFailure"));
    wait_for_condition(&never, "Failed");
    wait_for_condition(&on_failure, "Failed");
    assert_eq!(wait_for_pod(&namespace, "terminated").1["message"], "no database");
}

#[test]
fn a_live_pod_can_be_steered() {
    let mut template = pod_template("busybox", "Never");
    template["metadata"]["annotations"][POD_ANNOTATION] = json!("never-start");
    let (namespace, path) = job(&template);
    let (pod, waiting) = wait_for_pod(&namespace, "waiting");
    assert_eq!(waiting["reason"], "ImagePullBackOff");

    Kube::shared().steer_pod(&namespace, &pod, "run-forever");
    Kube::shared().wait_for_object(&path, |job| job["status"]["ready"] == 1);
    Kube::shared().steer_pod(&namespace, &pod, "default");
    wait_for_condition(&path, "Complete");
}

#[test]
fn ingresses_and_load_balancers_get_an_address() {
    let kube = Kube::shared();
    let namespace = kube.namespace("address");
    kubectl(&namespace, "create service loadbalancer web --tcp=80").success();
    kubectl(&namespace, "create ingress web --rule=/=web:80").success();
    for (group, resource) in [("api/v1", "services"), ("apis/networking.k8s.io/v1", "ingresses")] {
        let path = format!("/{group}/namespaces/{namespace}/{resource}/web");
        kube.wait_for_object(&path, |object| {
            object["status"]["loadBalancer"]["ingress"][0]["hostname"].is_string()
        });
    }
}

#[test]
fn the_audit_log_holds_only_what_coracle_asked() {
    let kube = Kube::shared();
    let namespace = kube.namespace("audit");
    let create = |user, name: &str, dry_run| {
        let manifest = bare("v1", "ConfigMap", name).to_string();
        let args = [
            "--token",
            &kube.token(user),
            "-n",
            &namespace,
            "create",
            "--filename=-",
            dry_run,
        ];
        kube.kubectl_with_stdin(&args, &manifest).success();
    };
    create(User::Tester, "unseen", "--dry-run=none");
    create(User::Coracle, "tried", "--dry-run=server");
    create(User::Coracle, "made", "--dry-run=none");

    let entries = wait_for("the last request to be logged", || {
        let entries: Vec<_> = kube
            .audit()
            .into_iter()
            .filter(|entry| entry.namespace == namespace)
            .collect();
        entries.iter().any(|entry| entry.name == "made").then_some(entries)
    });
    let seen: Vec<_> = entries
        .iter()
        .map(|it| (&*it.verb, &*it.resource, &*it.name, it.is_write()))
        .collect();
    assert_eq!(
        seen,
        [
            ("create", "configmaps", "tried", false),
            ("create", "configmaps", "made", true)
        ]
    );
}

#[test]
fn the_limited_user_has_only_what_rbac_grants() {
    let kube = Kube::shared();
    let namespace = kube.namespace("rbac");
    let kubeconfig = kube.kubeconfig(User::Limited);
    let list = || {
        kubectl(
            &namespace,
            &format!("--kubeconfig {} get configmaps", kubeconfig.display()),
        )
    };
    assert!(list().stderr.contains("Forbidden"));

    let user = User::Limited.name();
    kubectl(
        &namespace,
        &format!("create rolebinding view --clusterrole=view --user {user}"),
    )
    .success();
    wait_for("the binding to count", || list().code == 0);
}

#[test]
fn a_private_cluster_is_its_own_and_stops_when_dropped() {
    let namespace = Kube::shared().namespace("private");
    let kube = Kube::start();
    assert_eq!(kube.get(&format!("/api/v1/namespaces/{namespace}")), None);

    let kubeconfig = kube.kubeconfig(User::Tester);
    let controllers_run = || {
        let commands = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|process| process.path().join("cmdline"));
        commands
            .flat_map(fs::read_to_string)
            .any(|command| command.contains(kubeconfig.to_str().unwrap()))
    };
    assert!(controllers_run());
    drop(kube);
    assert!(!controllers_run() && !kubeconfig.exists());
}

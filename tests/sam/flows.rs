//! From a push to the cluster, through containers. The scenarios share one stack, since it is slow to start.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    time::Duration,
};

use coracle_rig::{
    BaseImage, Invocation, Push, SAMPLE_SECRET, SamLocal, Trigger, Webhook, docker, http_client, wait_for,
};
use serde_json::{Value, json};

use crate::{
    FUNCTIONS,
    containers::{assert_as_bare_as_lambda, assert_out_of_reach, container_of},
    holdings,
};

const CHART: &str = "/apis/apps/v1/namespaces/chart/deployments/chart-api";
const KUSTOMIZATION: &str = "/apis/apps/v1/namespaces/kustomize/deployments/production-worker";
const MIGRATED: &str = "/api/v1/namespaces/hooked/configmaps/migrated";

#[test]
#[ignore = "needs Docker and `make test-sam`"]
fn pushes_drift_and_a_long_operation_in_containers_as_bare_as_lambda() {
    let (report, invocations) = mpsc::channel();
    let story = Story {
        local: SamLocal::start(BaseImage::StandIn, "5s"),
        report,
        invocations,
    };
    story.the_api_refuses_unauthenticated_callers();
    story.a_chart_and_a_kustomization_follow_pushes();
    assert_as_bare_as_lambda(&container_of(&story.local, "ReconcileFunction"));
    story.an_operation_outlives_its_container();
    story.the_schedule_undoes_a_hand_edit();
    story
        .invocations
        .try_iter()
        .for_each(|invocation| assert_succeeded(&invocation));

    let run = story.local.name().to_owned();
    for function in FUNCTIONS.into_iter().filter(|function| *function != "ApiFunction") {
        assert_out_of_reach(&story.local, &container_of(&story.local, function));
    }
    drop(story);
    assert_eq!(holdings(&run), [0; 3]);
}

struct Story {
    local: SamLocal,
    report: Sender<Invocation>,
    invocations: Receiver<Invocation>,
}

impl Story {
    fn the_api_refuses_unauthenticated_callers(&self) {
        let status = |server: &str, path| http_client().get(format!("{server}{path}")).send().unwrap().status();
        assert_eq!(status(&self.local.gateway_url(), "/healthz"), 200);
        assert_eq!(status(&self.local.gateway_url(), "/api/v1/applications"), 401);
        assert_eq!(status(self.local.api_url(), "/api/v1/applications"), 403);
    }

    /// The schedule is not running, so only the webhook can announce the second push.
    fn a_chart_and_a_kustomization_follow_pushes(&self) {
        let local = &self.local;
        let _poller = self.poller();
        local.add_example("chart", "chart");
        local.add_example("kustomize", "kustomize");
        let first = local.repo.push("first");
        local.apply(&local.application("chart", "chart"));
        local.apply(&local.application("kustomize", "kustomize/production"));
        let deployed = |push: &Push, image: &str| {
            for (app, object) in [("chart", CHART), ("kustomize", KUSTOMIZATION)] {
                self.succeeded(app, push);
                assert_eq!(
                    local.kube.get(object).unwrap()["spec"]["template"]["spec"]["containers"][0]["image"],
                    image
                );
            }
        };
        deployed(&first, "nginx:1.27");
        local.wait_for_first_check();

        for path in ["chart/values.yaml", "kustomize/base/deployment.yaml"] {
            let text = std::fs::read_to_string(local.repo.dir().join(path)).unwrap();
            local.repo.write(path, text.replace("nginx:1.27", "nginx:1.28"));
        }
        let second = Push {
            repo_url: local.repo_url().into(),
            ..local.repo.push("second")
        };
        assert_eq!(Webhook::github(&second, "wrong").send(&local.gateway_url()), 401);
        assert_eq!(Webhook::github(&second, SAMPLE_SECRET).send(&local.gateway_url()), 202);
        deployed(&second, "nginx:1.28");
    }

    fn an_operation_outlives_its_container(&self) {
        let local = &self.local;
        let poller = self.poller();
        let marker = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "migrated"}});
        local
            .repo
            .write("hooked/marker.json", marker.to_string())
            .write("hooked/hook.json", endless_hook().to_string());
        let push = local.repo.push("a migration");
        local.apply(&local.application("hooked", "hooked"));
        let pod = wait_for("the hook to run", || {
            local
                .kube
                .list("/api/v1/namespaces/hooked/pods")
                .into_iter()
                .find(|pod| pod["status"]["phase"] == "Running")
        });
        let started = self.status("hooked")["operationState"].take();
        self.await_steps_of("hooked", 2);
        drop(poller);
        assert_eq!(self.status("hooked")["operationState"]["phase"], "Running");
        assert_eq!(local.kube.get(MIGRATED), None);

        let first_container = container_of(local, "ReconcileFunction");
        docker(&["rm", "--force", &first_container]).success();
        local
            .kube
            .steer_pod("hooked", pod["metadata"]["name"].as_str().unwrap(), "default");
        // A wait of more than a few seconds may be left to the sweep.
        let _triggers = [self.poller(), self.schedule()];
        assert_eq!(self.succeeded("hooked", &push)["id"], started["id"]);
        assert!(local.kube.get(MIGRATED).is_some());
        assert_ne!(container_of(local, "ReconcileFunction"), first_container);
        let created = local
            .kube
            .audit()
            .into_iter()
            .filter(|entry| entry.is_write() && entry.status == 201);
        assert_eq!(created.filter(|entry| entry.resource == "jobs").count(), 1);
    }

    fn the_schedule_undoes_a_hand_edit(&self) {
        let kube = &self.local.kube;
        kube.kubectl(&[
            "-n",
            "chart",
            "patch",
            "deployment",
            "chart-api",
            "-p",
            r#"{"spec":{"replicas":7}}"#,
        ])
        .success();
        assert_eq!(kube.get(CHART).unwrap()["spec"]["replicas"], 7);
        let _triggers = [self.poller(), self.schedule()];
        kube.wait_for_object(CHART, |live| live["spec"]["replicas"] == 1);
    }

    fn poller(&self) -> Trigger {
        self.local.feed_queues(self.report.clone())
    }

    fn schedule(&self) -> Trigger {
        self.local.play_schedule(Duration::from_secs(2), self.report.clone())
    }

    fn status(&self, app: &str) -> Value {
        self.local.cli(&["app", "get", app, "-o", "json"], "").json()["status"].take()
    }

    /// Waits for the operation that deploys `push`, and returns it. `app wait` is avoided because it asks for a
    /// refresh.
    #[track_caller]
    fn succeeded(&self, app: &str, push: &Push) -> Value {
        wait_for(&format!("the sync of `{app}`"), || {
            let status = self.status(app);
            let operation = &status["operationState"];
            let done = operation["phase"] == "Succeeded" && operation["syncResult"]["revision"] == *push.commit;
            if done { Ok(operation.clone()) } else { Err(status) }
        })
    }

    /// Waits for that many more invocations of `reconcile` to have worked on the app.
    fn await_steps_of(&self, app: &str, count: usize) {
        self.invocations
            .try_iter()
            .for_each(|invocation| assert_succeeded(&invocation));
        let wake_up = json!({"wake": {"app": app}}).to_string();
        let mut seen = 0;
        wait_for(&format!("{count} more steps of `{app}`"), || {
            let ended = self.invocations.try_iter().inspect(assert_succeeded);
            seen += ended
                .filter(|invocation| invocation.messages.contains(&wake_up))
                .count();
            seen >= count
        });
    }
}

fn assert_succeeded(invocation: &Invocation) {
    assert!(invocation.failure.is_none(), "{invocation:?}");
}

fn endless_hook() -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "run-forever"}]});
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": "migrate", "annotations": {"argocd.argoproj.io/hook": "PreSync"}},
        "spec": {"template": {"spec": pod}},
    })
}

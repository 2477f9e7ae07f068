//! The app that the tests deploy. It is a Helm chart in a private repository, so it needs the layer and sealing.

use std::collections::BTreeMap;

use coracle_rig::{DeployedStack, Eks, Push, Repo, Webhook, poll_server, unique_repo};
use serde_json::{Value, json};

const TOKEN: &str = "CANARY-git";

pub(crate) struct Shop {
    pub(crate) repo: Repo,
    pub(crate) namespace: String,
}

impl Shop {
    /// The chart has the Deployment `web` and the ConfigMap `prices`. Nothing is pushed yet.
    pub(crate) fn new() -> Self {
        let shop = Self {
            repo: unique_repo("team/shop"),
            namespace: Eks::shared().kube.namespace("shop"),
        };
        shop.repo.require_token(Some(TOKEN));
        shop.repo
            .write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
        let labels = json!({"app": "web"});
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
        shop.write(&json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        }));
        shop.write_config_map("prices", "1");
        shop
    }

    /// The repository's credential, and the app.
    pub(crate) fn definitions(&self) -> [Value; 2] {
        let credential = json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "shop", "labels": {"argocd.argoproj.io/secret-type": "repository"}},
            "stringData": {"url": self.repo.url(), "username": "coracle", "password": TOKEN},
        });
        let app = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"},
            "spec": {
                "project": "default",
                "source": {"repoURL": self.repo.url(), "targetRevision": "main", "path": "chart"},
                "destination": {"name": "in-cluster", "namespace": self.namespace},
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
            },
        });
        [credential, app]
    }

    pub(crate) fn write_config_map(&self, name: &str, value: &str) {
        self.write(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}),
        );
    }

    pub(crate) fn remove(&self, name: &str) {
        self.repo.remove(&format!("chart/templates/{name}.yaml"));
    }

    fn write(&self, object: &Value) {
        let name = object["metadata"]["name"].as_str().unwrap();
        self.repo
            .write(&format!("chart/templates/{name}.yaml"), object.to_string());
    }

    pub(crate) fn config_map_path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/configmaps/{name}", self.namespace)
    }

    /// The value of a ConfigMap in the cluster.
    pub(crate) fn live_value(&self, name: &str) -> Option<String> {
        let live = Eks::shared().kube.get(&self.config_map_path(name))?;
        Some(live["data"]["value"].as_str().unwrap().to_owned())
    }

    /// The uids of the two objects that the chart starts with, which must be in the cluster and not be terminating.
    pub(crate) fn uids(&self) -> [Value; 2] {
        let web = format!("/apis/apps/v1/namespaces/{}/deployments/web", self.namespace);
        [web, self.config_map_path("prices")].map(|path| {
            let live = Eks::shared()
                .kube
                .get(&path)
                .unwrap_or_else(|| panic!("{path} is gone"));
            assert!(live["metadata"]["deletionTimestamp"].is_null(), "{live}");
            live["metadata"]["uid"].clone()
        })
    }
}

/// Delivers GitHub's webhook for `push` to the address in one of the stack's outputs, and returns the status.
pub(crate) fn deliver(outputs: &BTreeMap<String, String>, output: &str, push: &Push, secret: &str) -> u16 {
    let mut webhook = Webhook::github(push, secret);
    webhook.path = "";
    webhook.send(&outputs[output])
}

/// Waits until the app is synced with `push` and healthy, and returns its history.
#[track_caller]
pub(crate) fn wait_until_deployed(stack: &DeployedStack<'_>, push: &Push) -> Vec<Value> {
    poll_server("the push to be deployed", || {
        let status = stack.api("/applications/shop", None)["status"].take();
        let is_deployed = status["sync"]["status"] == "Synced"
            && status["sync"]["revision"] == push.commit
            && status["health"]["status"] == "Healthy"
            && status["operationState"]["phase"] == "Succeeded";
        if is_deployed {
            Ok(status["history"].as_array().unwrap().clone())
        } else {
            Err(status)
        }
    })
}

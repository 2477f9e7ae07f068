//! The four real binaries under AWS's runtime emulator, with moto for DynamoDB, SQS and Secrets Manager.

use coracle_rig::{Function, Moto, Stack, api_event, tool};
use serde_json::{Value, json};

pub(crate) const SECRET: &str = "sample-webhook-secret";

pub(crate) struct Deployment {
    pub(crate) stack: Stack,
    pub(crate) webhook: Function,
    pub(crate) sweep: Function,
    pub(crate) reconcile: Function,
    pub(crate) api: Function,
    _tmp: tempfile::TempDir,
}

impl Deployment {
    pub(crate) fn new() -> Self {
        let (stack, tmp) = (Moto::shared().create_stack(SECRET), coracle_rig::scratch_dir("lambda"));
        let mut env = stack.env.clone();
        // No app here uses the default cluster, so its name is never looked up.
        let more = [
            ("CORACLE_CLUSTER_NAME", "unused"),
            ("CORACLE_DRIFT_INTERVAL", "3s"),
            ("TMPDIR", tmp.path().to_str().unwrap()),
        ];
        env.extend(more.map(|(name, value)| (name.to_owned(), value.to_owned())));
        env.extend(
            ["helm", "kustomize"]
                .map(|name| (format!("CORACLE_{}", name.to_uppercase()), tool(name).to_str().unwrap().into())),
        );
        let [webhook, sweep, reconcile, api] =
            ["webhook", "sweep", "reconcile", "api"].map(|name| Function::start(&format!("coracle-{name}"), &env));
        Self { stack, webhook, sweep, reconcile, api, _tmp: tmp }
    }

    /// Plays Lambda's poller for one batch.
    pub(crate) fn deliver(&self, queue: &str) {
        if let Some(batch) = Moto::shared().take_batch(queue) {
            assert_eq!(self.reconcile.invoke(&batch), json!({"batchItemFailures": []}), "{}", self.reconcile.log());
        }
    }

    pub(crate) fn tick(&self) {
        self.sweep.invoke(&json!({}));
        self.deliver(&self.stack.scheduled_queue);
        self.deliver(&self.stack.urgent_queue);
    }

    pub(crate) fn call(&self, method: &str, target: &str, body: Option<&Value>) -> Value {
        let reply = self.api.invoke(&api_event(method, target, body));
        assert_eq!(reply["statusCode"], 200, "{reply}");
        serde_json::from_str(reply["body"].as_str().unwrap()).unwrap()
    }

    pub(crate) fn status(&self) -> Value {
        self.call("GET", "/api/v1/applications/shop", None)["status"].take()
    }
}

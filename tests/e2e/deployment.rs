//! The four real binaries under AWS's runtime emulator, with moto for DynamoDB, SQS and Secrets Manager.

use coracle_rig::{FrontDoor, Function, Moto, Proxy, Stack, api_event, http_event};
use serde_json::{Value, json};

use crate::replies::elements;

pub(crate) const SECRET: &str = "sample-webhook-secret";

pub(crate) struct Deployment {
    pub(crate) stack: Stack,
    pub(crate) webhook: Function,
    pub(crate) sweep: Function,
    pub(crate) reconcile: Function,
    pub(crate) api: Function,
    /// The proxy between the functions and moto.
    pub(crate) services: Proxy,
}

impl Deployment {
    /// `env` overrides the stack's variables, for every function.
    pub(crate) fn new(env: &[(&str, &str)]) -> Self {
        Self::behind(Proxy::to_moto(Moto::shared()), env)
    }

    /// `services` must lead to the shared moto.
    pub(crate) fn behind(services: Proxy, env: &[(&str, &str)]) -> Self {
        let mut stack = Moto::shared().create_stack(SECRET);
        // Only with the fake EKS may an app use the default cluster.
        let usual = [
            ("CORACLE_CLUSTER_NAME", "unused"),
            ("CORACLE_DRIFT_INTERVAL", "3s"),
            ("AWS_ENDPOINT_URL", services.url()),
        ];
        for &(name, value) in usual.iter().chain(env) {
            stack.env.retain(|(other, _)| other != name);
            stack.env.push((name.to_owned(), value.to_owned()));
        }
        let [webhook, sweep, reconcile, api] = ["webhook", "sweep", "reconcile", "api"]
            .map(|name| Function::start(&format!("coracle-{name}"), &stack.env));
        Self {
            stack,
            webhook,
            sweep,
            reconcile,
            api,
            services,
        }
    }

    /// Returns the fake AWS endpoint for the CLI.
    pub(crate) fn door(&self) -> FrontDoor {
        FrontDoor::start(Function::start("coracle-api", &self.stack.env))
    }

    /// The value of one of the functions' environment variables.
    pub(crate) fn variable(&self, name: &str) -> &str {
        let (_, value) = self.stack.env.iter().find(|(other, _)| other == name).unwrap();
        value
    }

    /// One more execution environment of `reconcile`.
    pub(crate) fn environment(&self) -> Function {
        Function::start("coracle-reconcile", &self.stack.env)
    }

    /// Delivers one batch from the queue, as Lambda's poller would.
    pub(crate) fn deliver(&self, queue: &str) {
        if let Some(batch) = Moto::shared().take_batch(queue) {
            assert_eq!(
                self.reconcile.invoke(&batch),
                json!({"batchItemFailures": []}),
                "{}",
                self.reconcile.log()
            );
        }
    }

    pub(crate) fn tick(&self) {
        self.sweep.invoke(&json!({}));
        self.deliver(&self.stack.scheduled_queue);
        self.deliver(&self.stack.urgent_queue);
    }

    /// Runs the sweep, which may fail, and takes a batch from each queue that has one.
    pub(crate) fn batches(&self) -> Vec<Value> {
        let _ = self.sweep.try_invoke(&json!({}));
        let queues = [&self.stack.urgent_queue, &self.stack.scheduled_queue];
        queues
            .into_iter()
            .filter_map(|queue| Moto::shared().take_batch(queue))
            .collect()
    }

    /// The status and body of the answer.
    pub(crate) fn try_call(&self, method: &str, target: &str, body: Option<&Value>) -> (u64, Value) {
        let reply = self.api.invoke(&api_event(method, target, body));
        let body = serde_json::from_str(reply["body"].as_str().unwrap_or_default());
        (reply["statusCode"].as_u64().unwrap(), body.unwrap_or_default())
    }

    #[track_caller]
    pub(crate) fn call(&self, method: &str, target: &str, body: Option<&Value>) -> Value {
        let (status, body) = self.try_call(method, target, body);
        assert_eq!(status, 200, "{body}");
        body
    }

    pub(crate) fn try_apply(&self, objects: &[Value]) -> (u64, Value) {
        let documents: Vec<_> = objects.iter().map(|object| json!({"object": object})).collect();
        self.try_call("POST", "/api/v1/definitions", Some(&json!({"documents": documents})))
    }

    pub(crate) fn apply(&self, objects: &[Value]) {
        let (status, body) = self.try_apply(objects);
        assert_eq!(status, 200, "{body}");
    }

    pub(crate) fn status(&self, app: &str) -> Value {
        self.call("GET", &format!("/api/v1/applications/{app}"), None)["status"].take()
    }

    pub(crate) fn healthz(&self) -> Value {
        self.api.invoke(&http_event("GET", "/healthz", &[], ""))["statusCode"].take()
    }

    /// The table's items whose partition key begins with one of `prefixes`.
    pub(crate) fn items(&self, prefixes: &[&str]) -> Vec<Value> {
        let scan = Moto::shared().call("dynamodb", "Scan", &json!({"TableName": self.stack.table}));
        let wanted = |item: &&Value| {
            prefixes
                .iter()
                .any(|prefix| item["pk"]["S"].as_str().unwrap().starts_with(prefix))
        };
        elements(&scan["Items"]).filter(wanted).cloned().collect()
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            crate::privileges::assert_every_call_was_allowed(self);
        }
    }
}

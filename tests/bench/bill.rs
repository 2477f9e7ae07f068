//! Prices measured usage at AWS's rates.

use std::collections::BTreeSet;

use coracle_rig::{Template, Usage};
use serde_json::Value;

/// Samples reuse open sockets, which real invocations seldom do. This adds TCP and TLS handshakes with three hosts, at
/// 5 ms a round trip.
const CONNECTING_SECONDS: f64 = 3.0 * 2.0 * 0.005;
/// Each function has a whole processor here, so each is billed for the memory that buys one.
const GIGABYTES: f64 = 1769.0 / 1024.0;
/// Lambda's own three lines for each invocation.
const PLATFORM_LOG_BYTES: usize = 400;

/// In dollars, for `x86_64` in us-east-1, with no free tier.
mod price {
    pub(super) const GB_SECOND: f64 = 0.000_016_666_7;
    pub(super) const INVOCATION: f64 = 0.20e-6;
    pub(super) const WRITE_UNIT: f64 = 0.625e-6;
    pub(super) const READ_UNIT: f64 = 0.125e-6;
    /// With point-in-time recovery.
    pub(super) const STORED_GB: f64 = 0.25 + 0.20;
    pub(super) const HTTP_REQUEST: f64 = 1e-6;
    pub(super) const TRANSFERRED_GB: f64 = 0.09;
    pub(super) const LOG_GB: f64 = 0.50;
    pub(super) const QUEUE_REQUEST: f64 = 0.40e-6;
    pub(super) const IDLE_QUEUE: f64 = 0.26;
    pub(super) const METRIC: f64 = 0.30;
    pub(super) const ALARM_METRIC: f64 = 0.10;
    pub(super) const DASHBOARD: f64 = 3.00;
    pub(super) const SECRET: f64 = 0.40;
    pub(super) const SECRET_READ: f64 = 5e-6;
}

/// A month's costs, in dollars.
#[derive(Default)]
pub(crate) struct Bill {
    lambda: f64,
    writes: f64,
    reads: f64,
    requests: f64,
    transfer: f64,
    logs: f64,
    table_bytes: usize,
    /// The metrics that were emitted. Each is billed for the whole month.
    metrics: BTreeSet<String>,
}

fn gigabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e9
}

pub(crate) fn read_units(usage: &Usage) -> f64 {
    usage.half_read_units as f64 / 2.0
}

impl Bill {
    /// Bills `usage` this many times, and returns what that costs.
    pub(crate) fn add(&mut self, usage: &Usage, times: f64) -> f64 {
        let before = self.cost_of_work();
        for (name, done) in &usage.functions {
            let count = done.count as f64;
            let seconds = done.time.as_secs_f64() + count * CONNECTING_SECONDS;
            let (trigger, sent_bytes) = match *name {
                // One request receives a batch, and another deletes it.
                "reconcile" => (2.0 * price::QUEUE_REQUEST, 0),
                "sweep" => (price::QUEUE_REQUEST, 0),
                _ => (price::HTTP_REQUEST, done.response_bytes),
            };
            self.lambda += times * (seconds * GIGABYTES * price::GB_SECOND + count * price::INVOCATION);
            self.requests += times * count * trigger;
            self.transfer += times * gigabytes(sent_bytes) * price::TRANSFERRED_GB;
            self.logs += times * gigabytes(done.log.len() + done.count * PLATFORM_LOG_BYTES) * price::LOG_GB;
            self.metrics.extend(done.log.lines().flat_map(metrics_in));
        }
        self.writes += times * usage.write_units as f64 * price::WRITE_UNIT;
        self.reads += times * read_units(usage) * price::READ_UNIT;
        self.requests += times * usage.queue_sends as f64 * price::QUEUE_REQUEST;
        self.table_bytes = usage.table_bytes;
        self.cost_of_work() - before
    }

    fn cost_of_work(&self) -> f64 {
        self.lambda + self.writes + self.reads + self.requests + self.transfer + self.logs
    }

    /// Returns the bill's lines. Each secret is read `secret_reads` times.
    pub(crate) fn lines(&self, secret_reads: f64) -> [(&'static str, f64); 12] {
        let template = Template::with(&[]);
        let alarmed: usize = template
            .all("AWS::CloudWatch::Alarm")
            .values()
            .map(metrics_of_alarm)
            .sum();
        let count = |kind: &str| template.all(kind).len() as f64;
        let secrets = count("AWS::SecretsManager::Secret");
        let polled_queues = count("AWS::Lambda::EventSourceMapping");
        let dashboards = count("AWS::CloudWatch::Dashboard");
        [
            ("Lambda", self.lambda),
            ("DynamoDB writes", self.writes),
            ("DynamoDB reads", self.reads),
            ("DynamoDB storage", gigabytes(self.table_bytes) * price::STORED_GB),
            ("SQS and HTTP requests", self.requests),
            ("Data transfer", self.transfer),
            ("Logs", self.logs),
            ("Metrics", self.metrics.len() as f64 * price::METRIC),
            ("Idle polling of the queues", polled_queues * price::IDLE_QUEUE),
            ("Alarms", alarmed as f64 * price::ALARM_METRIC),
            ("CloudWatch dashboards", dashboards * price::DASHBOARD),
            ("Secrets", secrets * (price::SECRET + secret_reads * price::SECRET_READ)),
        ]
    }
}

fn metrics_in(line: &str) -> Vec<String> {
    let event: Value = serde_json::from_str(line).unwrap_or_default();
    let metrics = event["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array();
    metrics
        .into_iter()
        .flatten()
        .map(|metric| metric["Name"].to_string())
        .collect()
}

fn metrics_of_alarm(alarm: &Value) -> usize {
    alarm["Metrics"].as_array().map_or(1, |all| {
        all.iter().filter(|one| one.get("MetricStat").is_some()).count()
    })
}

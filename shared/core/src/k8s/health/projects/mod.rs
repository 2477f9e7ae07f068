//! The health of the custom kinds that are common on EKS, from each project's API reference.
//!
//! Each state has the health that Argo CD reports for it, so similar kinds can differ. The exceptions are listed in
//! `docs/reference/health.md`.

mod data;
mod delivery;
mod infrastructure;
mod platform;

use coracle_protocol::HealthStatus::{Degraded, Healthy, Suspended};

use super::rule::{
    KindRules, Rule,
    Rule::{Condition, Field},
};

const PHASE: &str = "/status/phase";
const READY: Rule = Condition("Ready", "True", Healthy);
const NOT_READY: Rule = Condition("Ready", "False", Degraded);
const SUSPEND: Rule = Field("/spec/suspend", &["true"], Suspended);

/// API groups whose kinds are also Degraded during normal operation, such as a first start or a switchover.
pub(super) const DEGRADED_IN_NORMAL_WORK: &[&str] = &[
    ".k8s.elastic.co",
    "gateway.networking.k8s.io",
    "monitoring.coreos.com",
    "pkg.crossplane.io",
    "postgresql.cnpg.io",
    "serving.kserve.io",
    ".toolkit.fluxcd.io",
    ".cluster.x-k8s.io",
    "cluster.x-k8s.io",
];

/// Returns the first entry that matches a kind.
pub(super) fn find(group: &str, kind: &str) -> Option<&'static KindRules> {
    [data::RULES, delivery::RULES, infrastructure::RULES, platform::RULES]
        .into_iter()
        .flatten()
        .find(|rules| rules.cover(group, kind))
}

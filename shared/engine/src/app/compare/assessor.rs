//! Assesses the health of live objects. A comparison and a drift check share this, so that their results can be compared.

use coracle_core::{
    Hasher,
    diff::{Present, Verdict},
    k8s::{ApiRejection, health},
};
use coracle_protocol::{Health, HealthScript, HealthStatus, ObjectKey};
use serde_json::Value;

use super::termination::scrubbed;
use crate::{connect::Session, step::Step};

/// Assesses objects of one kind.
pub(crate) struct Assessor<'a> {
    pub(crate) step: &'a Step<'a>,
    pub(crate) session: &'a Session,
    pub(crate) hasher: &'a Hasher,
    pub(crate) script: Option<HealthScript>,
}

impl Assessor<'_> {
    /// Runs the kind's health script, or returns `None` if it has none. It ignores a deletion that is in progress.
    async fn scripted(&self, live: &Value) -> Option<Result<Option<Health>, ApiRejection>> {
        let script = self.script.as_ref()?;
        let scrub = |message: &str| self.session.secrecy().scrub(message, [live]);
        Some(match self.step.engine.scripts.health(script, live).await {
            Ok(health) => Ok(health.map(|health| health.status.because(scrub(&health.message)))),
            Err(fault) if fault.transient => Err(ApiRejection::Unavailable(fault.message)),
            Err(fault) => Ok(Some(HealthStatus::Unknown.because(scrub(&fault.message)))),
        })
    }

    /// Scrubs secret values from a health message, because a controller's message can quote the object's spec.
    fn redact(&self, health: Option<Health>, live: &Value) -> Option<Health> {
        let health = health?;
        if health.message.is_empty() {
            return Some(health);
        }
        let message = self.session.secrecy().scrub(&health.message, [live]);
        Some(health.status.because(message))
    }

    pub(crate) async fn hook_health(&self, live: &Value) -> Result<Option<Health>, ApiRejection> {
        if let Some(health) = self.scripted(live).await {
            return health;
        }
        let of_claim = self.unconsumed_claim_health(live).await?;
        Ok(of_claim.or_else(|| self.redact(health::assess_alive(live), live)))
    }

    /// Returns the health of a claim that cannot be bound until a Pod uses it, and `None` for any other object.
    async fn unconsumed_claim_health(&self, live: &Value) -> Result<Option<Health>, ApiRejection> {
        let Some(class) = health::class_of_unconsumed_claim(live) else {
            return Ok(None);
        };
        match Box::pin(self.session.get(&class, "storage.k8s.io/v1")).await {
            Ok(class) => Ok(class.as_ref().and_then(health::unconsumed_claim)),
            Err(transient @ ApiRejection::Unavailable(_)) => Err(transient),
            Err(_) => Ok(None),
        }
    }

    pub(crate) async fn present(&self, key: &ObjectKey, live: &Value) -> Result<Present, ApiRejection> {
        let live = &*scrubbed(self.session, live).await?;
        let mut present = Present::new(key, live, Verdict::Same, self.hasher);
        let of_claim = self.unconsumed_claim_health(live).await?;
        present.health = of_claim.or(self.redact(present.health, live));
        if !present.terminating
            && let Some(health) = self.scripted(live).await
        {
            present.health = health?;
            present.no_status = false;
            present.may_recover = false;
        }
        Ok(present)
    }
}

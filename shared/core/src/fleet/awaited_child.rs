//! Each child that changes wakes its parent, and a parent's comparison reads all its children. But the parent cannot
//! become Healthy while one of them is Progressing, so for a short time it watches only that child.

use std::time::Duration;

use coracle_protocol::{HealthStatus, Settings, Timestamp};

use super::virtual_resources::definition_name;
use crate::{
    app::{AppState, AwaitedChild},
    diff::Resource,
    k8s::kind::Kind,
    revision::{
        Freshness,
        commit_log::{CommitLogs, Until},
        freshness,
    },
    spec::AppDefinition,
};

/// The other children's rows in the parent's status can be this old, for each child that the parent has.
const DELAY_PER_CHILD: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(30);
/// A shorter wait would save nothing.
const MIN_DELAY: Duration = Duration::from_secs(1);

impl AwaitedChild {
    /// Picks the last Progressing child among a parent's `resources`. A poll wakes apps in order of name, so that one
    /// tends to finish last.
    pub fn among(resources: &[Resource], settings: &Settings, now: Timestamp) -> Option<Self> {
        let is_app = |one: &&Resource| Kind::of_key(&one.key) == Some(Kind::App);
        let is_progressing = |one: &&Resource| one.health().is_some_and(|own| own.status == HealthStatus::Progressing);
        let mut children = resources.iter().filter(is_app);
        let count = u32::try_from(children.clone().count()).unwrap_or(u32::MAX);
        let last = children.rfind(is_progressing)?;
        Some(Self {
            name: definition_name(&last.key.namespace, &last.key.name, settings)?,
            until: now + (DELAY_PER_CHILD * count).min(MAX_DELAY).min(settings.drift_interval),
        })
    }

    /// Whether the parent may put off its comparison, if this child is still Progressing. It must have no work of its
    /// own, and it must not read as Healthy meanwhile.
    pub fn may_postpone(
        &self,
        definition: &AppDefinition,
        parent: &AppState,
        commit_logs: &CommitLogs,
        now: Timestamp,
    ) -> bool {
        let health = parent.compared().map(|found| found.summary.health.status);
        let mut latest = parent.clone();
        latest.fast_forward(commit_logs, Until::Latest);
        self.until.since(now) >= MIN_DELAY
            && health.is_some_and(|health| health != HealthStatus::Healthy)
            && parent.has_attempted(definition)
            && parent.running().is_none()
            && parent.ancestor.is_none()
            && freshness(latest.followed(), commit_logs, &[]) == Freshness::Current
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::{
        HealthStatus::{Healthy, Progressing},
        ObjectKey,
    };

    use super::*;
    use crate::fixtures::{at, commit_logs, definition, live_with, operation, polled, rendered_from, wanted};

    fn awaited(healths: &[HealthStatus]) -> Option<AwaitedChild> {
        let child = |(number, health): (usize, &HealthStatus)| {
            let key = ObjectKey::new(Kind::GROUP, Kind::App.name(), "argocd", &format!("app{number}"));
            wanted(&key, live_with(|live| live.health = Some((*health).into())))
        };
        let resources: Vec<_> = healths.iter().enumerate().map(child).collect();
        AwaitedChild::among(&resources, &Settings::default(), at(100))
    }

    #[test]
    fn a_parent_awaits_its_last_progressing_child_and_a_larger_parent_waits_longer() {
        assert!(awaited(&[Healthy]).is_none());
        let child = awaited(&[Progressing, Healthy, Progressing, Healthy]).unwrap();
        assert_eq!((child.name.as_str(), child.until), ("app2", at(101)));
        assert_eq!(awaited(&[Progressing; 200]).unwrap().until, at(130));
    }

    #[test]
    fn a_parent_that_is_healthy_or_has_work_of_its_own_is_compared_at_once() {
        let child = awaited(&[Progressing; 40]).unwrap();
        let may_postpone = |parent: &AppState, changes: &[&str], now| {
            child.may_postpone(&definition(), parent, &commit_logs(changes), at(now))
        };
        let mut parent = rendered_from(&polled(1), "root");
        assert!(!may_postpone(&parent, &[], 101));

        parent.comparison.as_mut().unwrap().summary.health = Progressing.into();
        assert!(may_postpone(&parent, &[], 101));
        assert!(!may_postpone(&parent, &[], 110));
        assert!(!may_postpone(&parent, &["root/a.yaml"], 101));

        parent.operation = Some(operation());
        assert!(!may_postpone(&parent, &[], 101));
    }
}

//! Creates a hook, and checks how its run has ended.

use coracle_core::{
    Json,
    k8s::{
        ApiRejection, health,
        object::{
            Manifest, hook,
            hook::{Policy, Predecessor, Run},
        },
    },
    sync::{Progress, Task},
};
use coracle_protocol::{Fault, Health, ObjectKey};
use serde_json::Value;

use super::write::{Stop, Writer};
use crate::{app::compare::scrubbed, connect::Session, step::Step};

pub(super) async fn run_of(
    session: &Session,
    key: &ObjectKey,
    live: &Value,
    health: Option<Health>,
) -> Result<Run, ApiRejection> {
    let mut pods = Vec::new();
    if let Some(selector) = hook::pod_selector(live, key) {
        for pod in session.list("", "Pod", &key.namespace, &selector).await? {
            pods.push(scrubbed(session, &pod).await?.into_owned());
        }
    }
    Ok(Run::of(live, key, health.as_ref(), &pods))
}

/// Removes Coracle's finalizer from a hook. With `delete`, it also deletes the hook.
pub(super) async fn release_hook(
    step: &Step<'_>,
    session: &Session,
    key: &ObjectKey,
    mut live: Value,
    delete: bool,
) -> Result<(), Stop> {
    if let Some(patch) = hook::release(&live) {
        live = session.patch(key, &live, &patch, step.write_limit().await?).await?;
    }
    if delete && !health::is_terminating(&live) {
        let api_version = live.text("/apiVersion");
        session
            .delete(
                key,
                api_version,
                &hook::delete_options(&live),
                step.write_limit().await?,
            )
            .await?;
    }
    Ok(())
}

impl Writer<'_> {
    fn mark(&self, task: &Task) -> String {
        hook::mark(&self.operation.id, task.phase)
    }

    pub(super) fn hook(&self, task: &Task, index: usize) -> Result<Manifest, ApiRejection> {
        let hook = self
            .desired
            .hooks
            .get(index)
            .ok_or_else(|| ApiRejection::Blocked("it is no longer among the hooks".into()))?;
        Ok(hook.instance(&task.key, self.placement, &self.mark(task)))
    }

    async fn run(&self, key: &ObjectKey, live: &Value) -> Result<Run, ApiRejection> {
        let live = &*scrubbed(self.differ.session, live).await?;
        let health = self.differ.assessor(key).hook_health(live).await?;
        run_of(self.differ.session, key, live, health).await
    }

    pub(super) async fn start_hook(&self, task: &mut Task, index: usize, policy: Policy) -> Result<(), Stop> {
        let differ = &self.differ;
        let key = &task.key;
        let manifest = self.hook(task, index)?;
        let live = differ.session.get(key, &task.api_version).await?;
        // An app that is being deleted has no manifests, so its inventory says what its objects are.
        let is_resource = if self.operation.kind.deletes_app() {
            self.inventory
                .get(&differ.session.key, key)
                .is_some_and(|entry| !entry.hook)
        } else {
            self.desired.manifests.contains_key(key)
        };
        let mark = self.mark(task);
        let predecessor = live
            .as_ref()
            .map(|live| Predecessor::of(live, key, &differ.app.name, &mark, policy, is_resource));
        match (predecessor, live) {
            (Some(Predecessor::Itself), _) => {}
            (Some(Predecessor::OwnObject), _) => {
                task.progress =
                    Progress::Passed("the hook was left out, because one of the app's objects has its name".into());
                return Ok(());
            }
            (Some(Predecessor::Foreign(cause)), _) => {
                task.progress = Progress::Failed(Fault::permanent(cause));
                return Ok(());
            }
            (Some(Predecessor::Replace), Some(live)) => {
                let running = matches!(self.run(key, &live).await?, Run::Running { .. });
                if !running {
                    release_hook(differ.step, differ.session, key, live, true).await?;
                }
                let wait = if running {
                    "its earlier run has not ended"
                } else {
                    "its earlier run is being deleted"
                };
                task.progress = Progress::Retrying(wait.into());
                return Ok(());
            }
            (_, live) => {
                let (dropped_fields, warnings) = Box::pin(self.send(&manifest, live.as_ref())).await?;
                task.dropped_fields = dropped_fields;
                task.warnings = warnings;
            }
        }
        task.progress = Progress::Settling("it has been created".into());
        Ok(())
    }

    pub(super) async fn check_hook(&self, task: &mut Task) -> Result<(), Stop> {
        let live = self.differ.session.get(&task.key, &task.api_version).await?;
        task.progress = match live.filter(|live| hook::is_marked(live, &self.mark(task))) {
            Some(live) => Some(self.run(&task.key, &live).await?),
            None => None,
        }
        .into();
        Ok(())
    }
}

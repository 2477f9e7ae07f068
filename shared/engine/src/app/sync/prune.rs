//! Deletes an object that has left Git, after a last check of the live object.

use coracle_core::{
    diff::{Live, Resource},
    fleet::possible_owners,
    sync::{Progress, Task, final_check},
};

use super::{
    prune_recheck::SkippedPrune,
    write::{Stop, Writer},
};
use crate::app::compare::Differ;

impl Writer<'_> {
    pub(super) async fn prune(&self, task: &mut Task) -> Result<(), Stop> {
        let Differ { session, app, .. } = self.differ;
        if let Some(spared) = self.skipped_prunes.get(&task.key) {
            task.keep(&match spared {
                SkippedPrune::MovedTo(owner) => {
                    format!(
                        "kept: it is left to {}, which wants it",
                        possible_owners::describe(owner)
                    )
                }
                SkippedPrune::Held(hold) => format!("kept: {hold}"),
            });
            return Ok(());
        }
        if !self.differ.may_delete(&task.key) {
            task.keep("kept: the project no longer permits it");
            return Ok(());
        }
        let live = self.read(task).await?;
        let progress = task.judge(live.as_ref());
        let (Some(live), Progress::Settling(_)) = (live, &progress) else {
            task.progress = progress;
            return Ok(());
        };
        let options = self.options.delete_options(&live.uid, &live.resource_version);
        let resource = Resource {
            key: task.key.clone(),
            api_version: task.api_version.clone(),
            desired: None,
            job: None,
            live: Live::Present(live),
        };
        let entry = self.inventory.get(&session.key, &task.key);
        // Also check the app's current options, so that a protection that was added after the operation began still
        // applies.
        let reason = |options| final_check(&resource, entry, &app.name, options, self.operation.kind);
        if let Some(reason) = reason(self.options).or_else(|| reason(&app.options)) {
            task.keep(reason);
            return Ok(());
        }
        session
            .delete(&task.key, &task.api_version, &options, self.limit().await?)
            .await?;
        task.progress = Progress::Settling("it is being deleted".into());
        Ok(())
    }
}

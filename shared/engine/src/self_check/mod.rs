//! The self-check: verifies that the `reconcile` function can read its secrets and write to the table, and publishes
//! the public half of the sealing key. It also migrates a table that an earlier release wrote.

mod reseal;
mod unknown_apps;

use coracle_core::{
    fleet::SelfCheck,
    util::schedule::{check_due, self_check_interval},
};
use coracle_protocol::{ClusterKey, Fault, Priority, Subject};
use coracle_store::{Write, keys};

use crate::{Engine, Invocation, StepError};

pub(crate) async fn run(engine: &Engine, invocation: &Invocation) -> Result<(), StepError> {
    let now = engine.clock.now();
    let public_key = invocation
        .keys
        .as_ref()
        .map(|keys| keys.public().encode())
        .map_err(Fault::clone);
    let mut resealing = None;
    let mut reseal_pass = None;
    if let Some(keys) = invocation.keys.as_ref().ok().filter(|keys| keys.is_rotated()) {
        reseal::keep_digest_key(&engine.store, keys).await?;
        let (found, pass) = Box::pin(reseal::run(engine, keys)).await?;
        resealing = Some(found + usize::from(pass.is_some() || keys.awaits_new_key()));
        reseal_pass = pass;
    }
    let check = SelfCheck {
        checked_at: now,
        public_key,
        webhook_fault: invocation.webhook_fault.clone(),
        resealing,
        reseal_pass,
    };
    let stop = now + invocation.deadline.since(now) / 2;
    let is_migrated = Box::pin(engine.store.migrate(stop)).await?;
    // A failed check is repeated at the next sweep, and an unfinished migration or pass goes on then.
    let due = if check.passed() && is_migrated && check.reseal_pass.is_none() {
        check_due(now, self_check_interval(&engine.settings))
    } else {
        now
    };
    let write = Write::put(&keys::self_check(), &check)?;
    engine.store.write(vec![write.due(&Subject::SelfCheck, due)]).await?;
    // The default cluster needs drift checks even with no app in it, because they import the control namespace. They
    // also tell the ApplicationSets when the list of clusters changes, so they run even if there is no such cluster.
    let default = ClusterKey::of_default();
    if engine
        .store
        .get(&keys::cluster_states().item(&default))
        .await?
        .is_none()
    {
        engine.wake(Priority::Scheduled, [Subject::Cluster(default)]).await;
    }
    if let Err(error) = unknown_apps::count(engine).await {
        tracing::error!(%error, "the apps could not be counted");
    }
    Ok(())
}

//! Runs a step under its subject's lease, and detects crash loops.

use std::time::Duration;

use coracle_core::{
    app::{Command, Request},
    util::{CrashLoop, CrashLoopAction},
};
use coracle_protocol::{Priority, Subject, error_chain};
use coracle_source::RenderMemory;
use coracle_store::{Lease, StoreError, keys};
use tokio::time::sleep;
use tracing::{Instrument, field::Empty};

use super::{Deferral, Step, cache::Sequence};
use crate::{Engine, Invocation, StepError};

pub(crate) async fn run(
    engine: &Engine,
    subject: &Subject,
    invocation: &Invocation,
    work: impl AsyncFnOnce(&Step<'_>) -> Result<(), StepError>,
) -> Result<(), StepError> {
    let shared = invocation.isolation.read().await;
    let Some(mut lease) = engine.store.claim(subject, engine.settings.lease).await? else {
        return Ok(());
    };
    let budget = invocation.deadline.since(engine.clock.now());
    let mut noted = lease.crash_loop.clone();
    let span = tracing::info_span!("step", %subject, operation = Empty, revision = Empty);
    let since = Sequence::now().into();
    let deferral = Deferral::default();
    let attempt = async {
        let mut crash_backoff = None;
        let mut _alone = None;
        if let Some(earlier) = &lease.crash_loop {
            let (crash_loop_action, next) = Box::pin(crash_loop_action(engine, subject, earlier)).await?;
            if crash_loop_action == (CrashLoopAction::Try { alone: true }) {
                drop(shared);
                _alone = Some(invocation.isolation.write().await);
                if invocation.deadline.since(engine.clock.now()) < budget / 4 {
                    return Ok(Ended::Unfinished);
                }
            }
            engine.store.save_crash_loop(&lease, noted.insert(next)).await?;
            if let CrashLoopAction::BackOff(backoff) = crash_loop_action {
                crash_backoff = Some(backoff);
            }
        }
        let now = engine.clock.now();
        let stop = now + invocation.deadline.since(now) * 2 / 3;
        // An app makes several blobs before its first write to the cluster, most of them one after another.
        let store = if matches!(subject, Subject::App(_)) {
            engine.store.buffering_blobs()
        } else {
            engine.store.clone()
        };
        let step = Step {
            engine,
            store: &store,
            settings: &engine.settings,
            subject,
            lease: &lease,
            keys: invocation.keys.as_ref(),
            cache: &invocation.cache,
            render_memory: RenderMemory::default(),
            since,
            stop,
            has_backlog: invocation.has_backlog,
            deferral: deferral.clone(),
            crash_backoff,
            span: (span.clone(), std::sync::Mutex::default()),
        };
        match Box::pin(work(&step)).await {
            Ok(()) => Ok(if step.crash_backoff.is_some() {
                Ended::BackingOff
            } else {
                Ended::Well
            }),
            Err(StepError::Store(StoreError::Conflict)) => Ok(Ended::Unfinished),
            Err(error) => Err(error),
        }
    };
    // Renewals stop when the step does, because nothing may still be running when Lambda freezes the process.
    let result = tokio::select! {
        biased;
        result = attempt.instrument(span.clone()) => result,
        delay = deferral.requested() => Ok(Ended::Deferred(delay)),
        () = renew_until_lost(engine, &lease) => Err(StoreError::LeaseLost.into()),
        () = sleep(budget * 19 / 20) => Err(StepError::OutOfTime),
    };
    lease.crash_loop = match &result {
        // The lease's item stays due until another worker takes over.
        Err(StepError::Store(StoreError::LeaseLost)) => {
            tracing::warn!(%subject, "the lease lapsed during a step");
            return Ok(());
        }
        Ok(Ended::Well) => None,
        Ok(Ended::BackingOff) => noted,
        Ok(Ended::Deferred(_)) => lease.crash_loop,
        Ok(Ended::Unfinished) => Some(lease.crash_loop.unwrap_or_default()),
        Err(error) => Some(noted.unwrap_or_default().because(&error_chain(error))),
    };
    if engine.store.release(lease).await? || matches!(result, Ok(Ended::Unfinished)) {
        engine.wake(Priority::Urgent, [subject.clone()]).await;
    } else if let Ok(Ended::Deferred(delay)) = result {
        tracing::info!(%subject, "a step was deferred, because another worker is already waiting for its slow host");
        engine
            .wake_after(delay, Priority::Scheduled, vec![subject.clone()])
            .await;
    }
    result.map(drop)
}

enum Ended {
    Well,
    BackingOff,
    /// The step must run again, but did not fail: its state was changed by another writer, or its batch left it no
    /// time.
    Unfinished,
    /// The step was abandoned to free its worker, and must run again after this delay.
    Deferred(Duration),
}

/// Decides whether to try again or to back off. It reads only small records and parses no user input, because anything
/// more may be what crashes the steps.
async fn crash_loop_action(
    engine: &Engine,
    subject: &Subject,
    earlier: &CrashLoop,
) -> Result<(CrashLoopAction, CrashLoop), StoreError> {
    let store = &engine.store;
    let mut inputs = String::new();
    let (definition, followed) = match subject {
        Subject::App(name) => {
            let definition = store.get(&keys::apps().item(name)).await?;
            (
                definition,
                store
                    .value(&keys::app_states().item(name))
                    .await?
                    .unwrap_or_default()
                    .followed()
                    .cloned()
                    .collect(),
            )
        }
        Subject::Set(name) => {
            let definition = store.get(&keys::sets().item(name)).await?;
            (
                definition,
                store
                    .value(&keys::set_states().item(name))
                    .await?
                    .unwrap_or_default()
                    .refs,
            )
        }
        _ => (None, Vec::new()),
    };
    inputs.extend(definition.map(|definition| definition.version));
    for own in followed.iter().map(|own| &own.resolution) {
        let commit_log = store.commit_log(&own.repository()).await?;
        let latest = commit_log
            .into_iter()
            .find(|resolved| resolved.resolution.reference == own.reference);
        inputs.extend(
            latest
                .and_then(|resolved| resolved.resolution.commit.ok())
                .map(|commit| commit.to_string()),
        );
    }
    let inbox = store.page(&keys::inbox(subject), None, 1).await?;
    let has_new_request = inbox
        .iter()
        .any(|request| !matches!(request.value, Request::Command(Command { queued: true, .. })));
    Ok(earlier.next(inputs, has_new_request, engine.clock.now()))
}

/// Renews the lease periodically. Returns only when the lease is lost.
async fn renew_until_lost(engine: &Engine, lease: &Lease) {
    loop {
        sleep(engine.settings.lease / 4).await;
        match engine.store.renew(lease).await {
            Ok(()) => {}
            Err(StoreError::LeaseLost) => return,
            Err(_) if lease.left(engine.clock.now()).is_zero() => return,
            Err(error) => tracing::warn!(%error, "the lease could not be renewed, and the renewal will be retried"),
        }
    }
}

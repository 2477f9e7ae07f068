//! The first stage: reads the app from the table, and finds out whether its step can run.

use coracle_core::{
    app::{Failure, Request, admit, compare::Depth},
    spec::{App, AppDefinition, project_of},
};
use coracle_protocol::{AppName, Fault};
use coracle_store::{Keys, StoreError, Stored, Write, keys};

use super::{context::AppContext, save::AppRecord};
use crate::{StepError, connect::ControlConfig, step::Step};

pub(super) enum Admission<'a> {
    Ready(Box<AppContext<'a>>),
    /// Nothing can be compared or applied.
    Blocked {
        definition: AppDefinition,
        inbox: Vec<Stored<Request>>,
        failure: Failure,
    },
    /// The app has no definition, or it is deleted and has nothing to remove from its cluster.
    Deleted {
        definition: Option<Stored<AppDefinition>>,
        inbox: Vec<Stored<Request>>,
    },
}

pub(super) async fn run<'a>(step: &'a Step<'a>, name: &AppName) -> Result<(Admission<'a>, AppRecord), StepError> {
    // The inbox is read first, because whatever a request refers to was written before the request.
    let inbox = step.inbox().await?;
    let definition = keys::apps().item(name);
    let pause = keys::pauses().item(name);
    let state = keys::app_states().item(name);
    let (definition, pause, state) = step.store.get_three(&definition, &pause, &state).await?;
    let pause = pause.map(|stored| stored.value);
    let mut record = Box::pin(AppRecord::open(step, name, state)).await?;
    let Some(definition) = definition else {
        return Ok((
            Admission::Deleted {
                definition: None,
                inbox,
            },
            record,
        ));
    };
    if !record.state.has_attempted(&definition.value) {
        step.require_fresh_reads();
    }
    // Each write of a definition adds the app to the index, even if the spec is the same, and leaves such a request.
    let is_redefined = |request: &Stored<Request>| matches!(request.value, Request::Recheck | Request::Generated);
    record.may_be_indexed |= !record.state.is_settled_at(&definition.value) || inbox.iter().any(is_redefined);
    record.set_recipients(step, &definition.value, pause.as_ref(), &inbox);

    let inventory = record.inventory_error.is_none().then_some(&record.inventory);
    if admit::can_forget(&definition.value, &record.state, inventory) {
        return Ok((
            Admission::Deleted {
                definition: Some(definition),
                inbox,
            },
            record,
        ));
    }
    let (app, keys, control) = match Box::pin(admit(step, &definition.value, &mut record)).await {
        Ok(admitted) => admitted,
        Err(failure) => {
            return Ok((
                Admission::Blocked {
                    definition: definition.value,
                    inbox,
                    failure,
                },
                record,
            ));
        }
    };
    record.syncs_only_on_request = pause.is_some() || app.automated().is_none();
    let depth = Depth::new(inbox.iter().map(|request| &request.value), &record.state, step.now());
    let is_diff_fresh = record.state.read_progress().is_none();
    let cx = AppContext {
        step,
        keys,
        definition,
        app,
        control,
        pause,
        inbox,
        depth,
        is_diff_fresh,
    };
    update_inventory(&cx, &mut record).await?;
    Ok((Admission::Ready(Box::new(cx)), record))
}

async fn admit<'a>(
    step: &'a Step<'a>,
    definition: &AppDefinition,
    record: &mut AppRecord,
) -> Result<(App, &'a Keys, ControlConfig), Failure> {
    let app = admit::read_app(definition, step.settings);
    let crash_loop = step.crash_backoff.as_ref().map(|backoff| &backoff.fault);
    if let Some(fault) = crash_loop.or(record.inventory_error.as_ref()) {
        if let Ok(app) = &app {
            admit::subscribe_unresolved(&mut record.state, app, fault);
        }
        return Err(fault.clone().into());
    }
    let last_cluster = record.state.comparison.as_ref().map(|comparison| &comparison.cluster);
    // The commit logs and the circuit breaker are read now only to have them cached for the comparison.
    let (control, _, ()) = futures_util::join!(
        Box::pin(ControlConfig::load(step, project_of(&definition.manifest), None)),
        Box::pin(step.commit_logs(record.state.followed())),
        Box::pin(step.prefetch_breaker(last_cluster)),
    );
    let app = app?;
    if let Ok(control) = &control {
        admit::check_project(&app, definition, &control.project)?;
    }
    Ok((app, step.keys.map_err(Fault::clone)?, control?))
}

/// Adds the objects that an import listed, and the pruned objects that a drift check has seen again.
async fn update_inventory(cx: &AppContext<'_>, record: &mut AppRecord) -> Result<(), StoreError> {
    let item_key = keys::imported_objects(&cx.app.name);
    if cx.definition.value.provenance.imported
        && !cx.is_deleting()
        && let Some(imported) = cx.step.store.get(&item_key).await?
        && let Ok(cluster) = cx.step.cluster_key(&cx.app.spec.destination).await
    {
        record.inventory.add_imported(&cluster, imported.value, cx.step.now());
        record
            .pending
            .push(Write::delete(&item_key).if_version(Some(&imported.version)));
    }
    for request in &cx.inbox {
        if let Request::Reappeared(cluster, objects) = &request.value {
            record.inventory.recheck_pruned(cluster, objects);
        }
    }
    Ok(())
}

//! Connects to the app's destination, and notices when the cluster has changed since the last step.

use coracle_core::{
    app::{AppState, Failure},
    diff::StatedFields,
    k8s::object::Desired,
};
use coracle_protocol::{ClusterKey, Fault, ObjectKey, SyncStatus};

use super::KnownObjects;
use crate::app::{
    context::{AppContext, Workspace},
    save::AppRecord,
};

pub(in crate::app) async fn connect(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
) -> Result<ClusterKey, Failure> {
    let destination = &cx.app.spec.destination;
    let cluster = cx.step.cluster_key(destination).await?;
    let session = ws.connect(cx, &record.state, &cluster).await?;
    cx.control
        .project
        .admit_destination(&session.cluster_ref, &destination.namespace)
        .map_err(Failure::InvalidSpec)?;
    Box::pin(follow_identity(cx, ws, record, &cluster)).await?;
    if record.stated.is_none() {
        record.stated = Some(Box::pin(first_stated_fields(cx, ws, &record.state, &cluster)).await?);
    }
    let old_comparison = record.state.comparison.take_if(|previous| previous.cluster != cluster);
    let old_checkpoint = record
        .state
        .checkpoint
        .take_if(|checkpoint| checkpoint.cluster != cluster);
    if old_comparison.is_some() || old_checkpoint.is_some() {
        ws.known = KnownObjects::default();
    }
    Ok(cluster)
}

/// Handles a cluster that has been replaced, or that the app now reaches by another address.
async fn follow_identity(
    cx: &AppContext<'_>,
    ws: &mut Workspace,
    record: &mut AppRecord,
    cluster: &ClusterKey,
) -> Result<(), Fault> {
    let generation = ws.session()?.generation();
    let has_history = record.state.comparison.is_some() || record.state.operation.is_some();
    if generation != record.state.cluster_generation && has_history {
        record.forget_cluster(cx.step, cluster).await?;
        ws.known = KnownObjects::default();
    }
    record.state.cluster_generation = generation;

    let mut others = record.inventory.clusters();
    others.remove(cluster);
    if !others.is_empty() {
        let addresses = cx.step.addresses_of(ws.session()?).await?;
        for old_address in others.intersection(&addresses) {
            record.inventory.change_address(old_address, cluster);
        }
    }
    Ok(())
}

/// Builds the record of stated fields (those that Git has set) for an app that has none. It uses the last render, so it
/// must run before a new render replaces that.
async fn first_stated_fields(
    cx: &AppContext<'_>,
    ws: &Workspace,
    state: &AppState,
    cluster: &ClusterKey,
) -> Result<StatedFields, Fault> {
    let desired = match &state.snapshot {
        Some(last) => match ws.open_snapshot(cx, &last.blob).await {
            Ok(snapshot) => snapshot.desired(&ws.session()?.discovery, false).unwrap_or_default(),
            Err(fault) if fault.transient => return Err(fault),
            Err(_) => Desired::default(),
        },
        None => Desired::default(),
    };
    let last_sync_succeeded = state.operation.as_ref().is_some_and(|last| {
        last.kind.applies() && last.flags.is_whole() && last.outcome().is_some_and(|outcome| outcome.reason.is_none())
    });
    let is_out_of_sync = |key: &ObjectKey| {
        ws.known
            .resources
            .get(key)
            .is_some_and(|resource| resource.sync_status() == SyncStatus::OutOfSync)
    };
    Ok(StatedFields::from_last_render(
        cluster,
        &desired,
        is_out_of_sync,
        last_sync_succeeded,
    ))
}

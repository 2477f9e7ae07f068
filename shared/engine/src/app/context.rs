//! What the stages of an app's step share. Only the [`AppRecord`] is saved.

use std::sync::Arc;

use coracle_core::{
    Hasher,
    app::{AppInputs, AppState, Request, compare::Depth},
    diff::{Diff, Snapshot},
    k8s::object::Placement,
    revision::commit_log::CommitLogs,
    spec::{App, AppDefinition, Handover, Pause},
    util::{Blob, Sealed},
};
use coracle_protocol::{ClusterKey, Fault};
use coracle_store::{Keys, Stored};

use super::{
    compare::{Differ, KnownObjects, Rendered},
    save::AppRecord,
};
use crate::{
    connect::{BreakerPolicy, ControlConfig, Session, StoredCredentials},
    fleet::Parent,
    step::Step,
};

/// What does not change during a step.
pub(super) struct AppContext<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) keys: &'a Keys,
    pub(super) definition: Stored<AppDefinition>,
    pub(super) app: App,
    pub(super) control: ControlConfig,
    pub(super) pause: Option<Pause>,
    pub(super) inbox: Vec<Stored<Request>>,
    pub(super) depth: Depth,
    /// Whether the comparison begins in this step, and does not continue an earlier step's.
    pub(super) is_diff_fresh: bool,
}

/// What the step has opened or read so far, so that no stage does it again.
pub(super) struct Workspace {
    /// The step connects to a cluster once, whether or not that succeeds.
    connection: Option<(ClusterKey, Result<Session, Fault>)>,
    pub(super) known: KnownObjects,
    pub(super) commit_logs: CommitLogs,
    pub(super) rendered: Option<Rendered>,
}

impl AppContext<'_> {
    pub(super) fn hasher(&self) -> &Hasher {
        self.keys.hasher()
    }

    pub(super) fn handover(&self) -> Option<&Handover> {
        self.definition.value.provenance.handover.as_deref()
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.definition.value.deletion.is_some()
    }

    /// A user who waits for an answer gets a real attempt, even if the host is known to be down.
    pub(super) fn breaker(&self) -> BreakerPolicy {
        if self.depth.is_requested() {
            BreakerPolicy::Bypass
        } else {
            BreakerPolicy::Respect
        }
    }

    pub(super) fn credentials(&self) -> Arc<StoredCredentials> {
        self.step.credentials(self.control.project.repositories.clone())
    }

    pub(super) fn placement(&self, cluster: &ClusterKey) -> Placement {
        Placement {
            app: self.app.name.clone(),
            cluster: cluster.clone(),
            namespace: self.app.spec.destination.namespace.clone(),
        }
    }

    /// The user that writes to a destination are sent as, or `None` for Coracle's own identity.
    pub(super) fn user_to_impersonate(&self, session: &Session, namespace: &str) -> Result<Option<String>, Fault> {
        let settings = self.step.settings;
        self.control
            .project
            .user_to_impersonate(&self.app.name, &session.cluster_ref, namespace, settings)
    }

    pub(super) fn inputs<'a>(&'a self, ws: &'a Workspace, record: &'a AppRecord, diff: &'a Diff) -> AppInputs<'a> {
        AppInputs {
            app: &self.app,
            definition: &self.definition.value,
            project: &self.control.project,
            settings: self.step.settings,
            is_paused: self.pause.is_some(),
            state: &record.state,
            inventory: &record.inventory,
            diff,
            cluster: ws
                .session()
                .ok()
                .map(|session| (&session.cluster_ref, &session.discovery)),
            now: self.step.now(),
        }
    }

    pub(super) fn differ<'a>(&'a self, ws: &'a Workspace, record: &'a AppRecord) -> Result<Differ<'a>, Fault> {
        Ok(Differ {
            step: self.step,
            session: ws.session()?,
            hasher: self.hasher(),
            app: &self.app,
            control: &self.control,
            stated: record.stated.as_ref(),
            handover: self.handover(),
        })
    }
}

impl Workspace {
    pub(super) async fn load(cx: &AppContext<'_>, state: &AppState) -> Self {
        let known = KnownObjects::load(cx.step, state, cx.depth).await;
        Self {
            connection: None,
            known,
            commit_logs: CommitLogs::new(),
            rendered: None,
        }
    }

    pub(super) async fn connect(
        &mut self,
        cx: &AppContext<'_>,
        state: &AppState,
        cluster: &ClusterKey,
    ) -> Result<&mut Session, Fault> {
        let connection = match self.connection.take() {
            Some(open) if open.0 == *cluster => open,
            _ => (cluster.clone(), cx.step.connect(cluster, cx.breaker()).await),
        };
        let (_, session) = self.connection.insert(connection);
        let session = session.as_mut().map_err(|fault| fault.clone())?;
        session.mask_values_if(state.mask_values);
        if let Some(virtual_resources) = &session.virtual_resources {
            virtual_resources.serve(Parent {
                name: cx.app.name.clone(),
                refs: state.refs.clone(),
                operation: state.running().map(|operation| operation.id.clone()),
                pause: cx.pause.clone(),
            });
        }
        Ok(session)
    }

    /// The cluster that [`Self::connect`] was last asked for.
    pub(super) fn cluster(&self) -> Option<&ClusterKey> {
        self.connection.as_ref().map(|(cluster, _)| cluster)
    }

    /// The session that [`Self::connect`] last returned.
    pub(super) fn session(&self) -> Result<&Session, Fault> {
        let (_, session) = self
            .connection
            .as_ref()
            .ok_or_else(|| Fault::transient("no cluster is connected"))?;
        session.as_ref().map_err(Fault::clone)
    }

    pub(super) async fn open_snapshot(
        &self,
        cx: &AppContext<'_>,
        blob: &Blob<Sealed<Snapshot>>,
    ) -> Result<Arc<Snapshot>, Fault> {
        if let Some(rendered) = self.rendered.as_ref().filter(|rendered| rendered.is_stored_in(blob)) {
            return Ok(Arc::clone(&rendered.snapshot));
        }
        let snapshot = cx.step.store.sealed(cx.step.subject, blob, cx.keys).await?;
        Ok(Arc::new(snapshot))
    }
}

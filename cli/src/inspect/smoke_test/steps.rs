//! The steps of a smoke test that follow the connection. Each returns what it has shown to work.

use coracle_core::inspect::smoke_test::{Stage, Verdict, existing_objects, judge_comparison, judge_sync};
use coracle_protocol::{Application, ObjectKey, ResultCode};

use super::{
    limit::{Limit, Phase},
    remote_app::RemoteApp,
    report::{Failure, Report, Step},
};
use crate::output::joined;

pub(super) struct Steps<'a> {
    app: RemoteApp<'a>,
    limit: Limit,
    /// Whether the app was ever allowed to write to the cluster.
    may_have_synced: bool,
    /// The id of the operation that passed the last step.
    last_operation: Option<String>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(app: RemoteApp<'a>, limit: Limit) -> Self {
        Self {
            app,
            limit,
            may_have_synced: false,
            last_operation: None,
        }
    }

    pub(super) async fn run(mut self, report: &mut Report) {
        Box::pin(self.test(report)).await;
        if self.app.is_stored {
            let is_deleted = report.run(Step::Delete, Box::pin(self.delete())).await;
            if is_deleted && self.may_have_synced {
                report.run(Step::Verify, Box::pin(self.verify())).await;
            }
        }
        report.record_leftovers(self.app.is_stored, &self.app.objects);
    }

    async fn test(&mut self, report: &mut Report) {
        if report.run(Step::Render, Box::pin(self.render())).await
            && report.run(Step::Deploy, Box::pin(self.deploy())).await
            && report.run(Step::Drift, Box::pin(self.drift())).await
        {
            report.run(Step::Prune, Box::pin(self.prune())).await;
        }
    }

    /// The app does not sync yet, so it cannot take over a namespace that exists.
    async fn render(&mut self) -> Result<String, Failure> {
        let existing = self.read_cluster(Phase::Test).await?;
        if !existing.is_empty() {
            let cause = format!("the cluster already has {}", joined(&existing, ", "));
            return Err(Failure::new(cause).remedy("run the smoke test again, which chooses another name"));
        }
        Ok("Helm rendered the chart, and its namespace is free".into())
    }

    async fn deploy(&mut self) -> Result<String, Failure> {
        self.may_have_synced = true;
        self.app.objects = self.app.scratch.objects();
        self.app.define(Stage::Automated).await?;
        let object = self.app.scratch.prune_object();
        self.wait_for_sync(&object, ResultCode::Synced).await?;
        Ok("an automated sync created a Namespace and two ConfigMaps".into())
    }

    async fn drift(&mut self) -> Result<String, Failure> {
        let object = self.app.scratch.drift_object();
        let ended = self
            .limit
            .bound(Phase::Test, Box::pin(self.app.delete_object(&object)))
            .await;
        ended.map_err(|stop| stop.into_failure(&self.app.last_seen))??;
        self.wait_for_sync(&object, ResultCode::Synced).await?;
        Ok("a drift check found a deleted ConfigMap, and self-heal restored it".into())
    }

    async fn prune(&mut self) -> Result<String, Failure> {
        self.app.define(Stage::Pruning).await?;
        let object = self.app.scratch.prune_object();
        self.wait_for_sync(&object, ResultCode::Pruned).await?;
        self.app.objects.retain(|key| *key != object);
        Ok("a ConfigMap left the app, and an automated sync pruned it".into())
    }

    async fn delete(&mut self) -> Result<String, Failure> {
        self.delete_app(self.may_have_synced).await?;
        Ok("the app is gone".into())
    }

    /// An app can go and leave a protected object behind. Only an app can read the cluster, so one is defined again.
    async fn verify(&mut self) -> Result<String, Failure> {
        let read = self.read_cluster(Phase::Cleanup).await;
        if let Ok(existing) = &read {
            self.app.objects.clone_from(existing);
        }
        let deleted = self.delete_app(false).await;
        let existing = read?;
        deleted?;
        if !existing.is_empty() {
            return Err(Failure::new(format!(
                "the cluster still has {}",
                joined(&existing, ", ")
            )));
        }
        Ok("the Namespace and the ConfigMaps are not in the cluster".into())
    }

    /// Defines the app without automated sync, and returns which of the chart's objects exist.
    async fn read_cluster(&mut self, phase: Phase) -> Result<Vec<ObjectKey>, Failure> {
        self.app.define(Stage::Manual).await?;
        let app = self.wait(phase, judge_comparison).await?;
        let expected = self.app.scratch.objects();
        let rendered: Vec<_> = app.status.resources.iter().map(|resource| &resource.key).collect();
        if let Some(key) = expected.iter().find(|key| !rendered.contains(key)) {
            let cause = format!("{key} is not among the app's objects");
            return Err(Failure::new(cause).remedy("check that `argocd-cm` does not exclude Namespaces or ConfigMaps"));
        }
        Ok(existing_objects(&app).unwrap_or(expected))
    }

    async fn wait_for_sync(&mut self, object: &ObjectKey, code: ResultCode) -> Result<(), Failure> {
        let earlier = self.last_operation.take();
        let judge = |app: &Application| judge_sync(app, earlier.as_deref(), object, code);
        let app = self.wait(Phase::Test, judge).await?;
        self.last_operation = app.status.operation_state.map(|operation| operation.id);
        Ok(())
    }

    async fn wait(&mut self, phase: Phase, judge: impl Fn(&Application) -> Verdict) -> Result<Application, Failure> {
        let ended = self.limit.bound(phase, Box::pin(self.app.wait(judge))).await;
        ended.map_err(|stop| stop.into_failure(&self.app.last_seen))?
    }

    async fn delete_app(&mut self, cascade: bool) -> Result<(), Failure> {
        let ended = self
            .limit
            .bound(Phase::Cleanup, Box::pin(self.app.delete(cascade)))
            .await;
        ended.map_err(|stop| stop.into_failure(&self.app.last_seen))?
    }
}

//! Deletes one of an app's objects.

use coracle_core::{
    Json as _,
    inspect::{
        delete_resource::reason_to_confirm,
        tree::{LiveObject, Root},
    },
    k8s::{ApiRejection, Propagation, SyncOptions, kind::is_definition},
};
use coracle_protocol::{
    Fault, ObjectKey, Priority, Subject, Timestamp,
    inspect::{DeleteResourceReply, DeleteResourceRequest},
};
use coracle_store::StoreError;

use super::view::View;

/// The object's controller may write to it between the read and the delete.
const TRIES: usize = 5;

impl View<'_> {
    /// Only the object with this `uid` is deleted, so a repeated step cannot delete the one that self-heal has put in
    /// its place. No write starts after `deadline`, because the caller is then told that the request has failed.
    pub(super) async fn delete_resource(
        mut self,
        key: &ObjectKey,
        uid: &str,
        request: &DeleteResourceRequest,
        deadline: Timestamp,
    ) -> Result<DeleteResourceReply, Fault> {
        let not_deleted = |fault: Fault| fault.context(format!("could not delete {key}"));
        if self.session.virtual_resources.is_some() && is_definition(key) {
            return Err(not_deleted(Fault::permanent(
                "it is one of Coracle's own definitions; use `coracle app delete`, `appset rm` or `proj rm`",
            )));
        }
        self.impersonate()?;
        let Some(root) = self.roots.iter().find(|root| root.key == *key && !root.hook) else {
            return Err(not_deleted(Fault::permanent(
                "it has left the app, or is outside the project or the cluster's scope",
            )));
        };
        let mut outcome = self.delete_once(root, uid, request, deadline).await;
        for _ in 1..TRIES {
            if matches!(outcome, Err(ApiRejection::Conflict(_))) {
                outcome = self.delete_once(root, uid, request, deadline).await;
            }
        }
        let held = outcome.map_err(|rejection| not_deleted(rejection.into_fault()))?;
        if held.is_none() {
            tracing::info!(app = %self.name, object = %key, "deleted an object on request");
            // The object is deleted whatever happens here, and the next scheduled drift check finds that.
            if let Err(error) = self.start_drift_check().await {
                tracing::warn!(%error, "a drift check was not started, and is left to the schedule");
            }
        }
        Ok(DeleteResourceReply {
            key: key.clone(),
            held: held.map(str::to_owned),
        })
    }

    /// Returns why the deletion needs a confirmation that the request lacks, or `None` if the object was deleted.
    async fn delete_once(
        &self,
        root: &Root,
        uid: &str,
        request: &DeleteResourceRequest,
        deadline: Timestamp,
    ) -> Result<Option<&'static str>, ApiRejection> {
        let session = &self.session;
        let key = &root.key;
        let blocked = |why: &str| ApiRejection::Blocked(why.into());
        let live = session
            .get(key, "")
            .await?
            .ok_or_else(|| blocked("it no longer exists"))?;
        if live.text("/metadata/uid") != uid {
            return Err(blocked(
                "it has been created again since the app was compared; run `coracle app get --refresh`, and try again",
            ));
        }
        if root.seen.is_none() || !root.owns(&LiveObject::of(&live, session.secrecy()), self.name) {
            return Err(blocked("the object of that name is not this app's"));
        }
        if !request.confirmed {
            let deletes_claims = !request.orphan && Box::pin(session.takes_claims_along(key, &live)).await?;
            if let Some(reason) = reason_to_confirm(key, &live, &self.options, deletes_claims) {
                return Ok(Some(reason));
            }
        }
        if self.step.now() >= deadline.min(self.step.stop) {
            return Err(ApiRejection::Unavailable("no time was left for it".into()));
        }
        let propagation = if request.orphan {
            Propagation::Orphan
        } else {
            Propagation::Background
        };
        let options = SyncOptions {
            propagation,
            ..SyncOptions::default()
        };
        let options = options.delete_options(uid, live.text("/metadata/resourceVersion"));
        let limit = self
            .step
            .write_limit()
            .await
            .map_err(|error| ApiRejection::Unavailable(error.to_string()))?;
        session.delete(key, live.text("/apiVersion"), &options, limit).await?;
        Ok(None)
    }

    /// The whole cluster is checked, and not only this app, because deleting a Namespace or a CRD also deletes the
    /// objects of other apps.
    async fn start_drift_check(&self) -> Result<(), StoreError> {
        let store = self.step.store;
        let cluster = Subject::Cluster(self.session.key.clone());
        store.write(vec![store.recheck(&cluster)?]).await?;
        self.step.engine.wake(Priority::Urgent, [cluster]).await;
        Ok(())
    }
}

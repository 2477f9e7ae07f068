//! Restarts an app's workloads.

use coracle_core::{
    Json as _,
    inspect::{
        restart,
        tree::{LiveObject, Root},
    },
    k8s::ApiRejection,
};
use coracle_protocol::{
    Fault, Timestamp,
    inspect::{RestartReply, RestartRequest, Restarted},
};
use futures_util::{FutureExt as _, StreamExt as _, stream};

use super::view::View;
use crate::step::FAN_OUT;

/// Conflicts are common, because the workload's controller often writes to it too.
const TRIES: usize = 5;

impl View<'_> {
    /// No write starts after `deadline`, because the caller is then told that the request has failed.
    pub(super) async fn restart(
        mut self,
        request: &RestartRequest,
        at: Timestamp,
        deadline: Timestamp,
    ) -> Result<RestartReply, Fault> {
        self.impersonate()?;
        let own = || self.roots.iter().filter(|root| !root.hook);
        let chosen = restart::choose(own().map(|root| &root.key), request).map_err(Fault::permanent)?;
        let view = &self;
        let restarts = own().filter(|root| chosen.contains(&&root.key)).map(|root| {
            async move {
                let mut outcome = view.restart_one(root, at, deadline).await;
                for _ in 1..TRIES {
                    if matches!(outcome, Err(ApiRejection::Conflict(_))) {
                        outcome = view.restart_one(root, at, deadline).await;
                    }
                }
                Restarted {
                    key: root.key.clone(),
                    error: outcome.err().map(|rejection| rejection.into_fault().message),
                }
            }
            .boxed()
        });
        let restarts: Vec<_> = restarts.collect();
        Ok(RestartReply {
            results: stream::iter(restarts).buffered(FAN_OUT).collect().await,
        })
    }

    async fn restart_one(&self, root: &Root, at: Timestamp, deadline: Timestamp) -> Result<(), ApiRejection> {
        let session = &self.session;
        let key = &root.key;
        if self.step.now() >= deadline.min(self.step.stop) {
            return Err(ApiRejection::Unavailable("no time was left for it".into()));
        }
        let live = session
            .get(key, "")
            .await?
            .ok_or_else(|| ApiRejection::Blocked("it does not exist".into()))?;
        if !root.owns(&LiveObject::of(&live, session.secrecy()), self.name) {
            return Err(ApiRejection::Blocked(
                "the object of that name is not this app's".into(),
            ));
        }
        let Some(patch) =
            restart::patch(key, &live, at, self.step.now()).map_err(|why| ApiRejection::Blocked(why.into()))?
        else {
            return Ok(());
        };
        let target = session.writable(key, live.text("/apiVersion"))?;
        let limit = self
            .step
            .write_limit()
            .await
            .map_err(|error| ApiRejection::Unavailable(error.to_string()))?;
        session
            .cluster
            .inspect()
            .restart(target, &patch, limit)
            .await
            .map_err(|error| session.rejection(error, [&live]))
    }
}

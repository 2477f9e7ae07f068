//! Reads the last log lines of an app's Pods. Logs can hold secrets, so they are encrypted with the caller's public key
//! before they are stored.

use coracle_cluster::{LogOptions, Target};
use coracle_core::{
    inspect::{logs, tree},
    k8s::discovery,
    sync::Progress,
};
use coracle_protocol::{
    Fault, ObjectKey,
    inspect::{ContainerLog, LogsReply, LogsRequest, SealedLogs},
};
use coracle_store::PublicKey;
use futures_util::future::join_all;

use super::view::View;

impl View<'_> {
    pub(super) async fn logs(mut self, request: &LogsRequest) -> Result<SealedLogs, Fault> {
        let key = PublicKey::decode(&request.public_key)?;
        self.notices.clear();
        let found = Box::pin(self.list()).await;
        let nodes = tree::build(self.name, &self.roots, &found);
        let mut notices = std::mem::take(&mut self.notices);
        let failed = self
            .hooks
            .iter()
            .find(|task| matches!(task.progress, Progress::Failed(_)));
        let pods = logs::pods(&nodes, &request.objects, failed.map(|task| &task.key));
        let pods = pods.map_err(|why| Fault::permanent([&[why], &*notices].concat().join("; ")))?;
        // Check that the live Pod is the app's, because someone else's Pod may have the same name.
        let foreign = |pod: &tree::LiveObject| {
            self.roots
                .iter()
                .any(|root| root.key == pod.key && !root.owns(pod, self.name))
        };
        let pods: Vec<_> = pods
            .into_iter()
            .filter_map(|pod| found.objects.get(pod))
            .filter(|pod| !foreign(pod))
            .collect();
        if pods.is_empty() {
            return Err(Fault::permanent("that Pod does not exist, or is not this app's"));
        } else if pods.len() > logs::MAX_PODS {
            notices.push(format!(
                "only {} of {} Pods are shown; choose with `--name`",
                logs::MAX_PODS,
                pods.len()
            ));
        }
        let reads = pods.iter().take(logs::MAX_PODS).map(|pod| self.log(pod, request));
        let mut all = Vec::new();
        for (log, notice) in join_all(reads).await {
            notices.extend(notice.map(|notice| format!("Pod {}: {notice}", log.pod)));
            all.push(log);
        }
        Ok(SealedLogs {
            sealed: key.seal(&LogsReply { logs: all, notices })?.text,
        })
    }

    async fn log(&self, pod: &tree::LiveObject, request: &LogsRequest) -> (ContainerLog, Option<&'static str>) {
        let container = request
            .container
            .as_ref()
            .or(pod.containers.first())
            .cloned()
            .unwrap_or_default();
        let ObjectKey { namespace, name, .. } = &pod.key;
        let read = async {
            if !pod.containers.contains(&container) {
                return Err(Fault::permanent(format!(
                    "it has no such container, only {}",
                    pod.containers.join(", ")
                )));
            }
            let resource = discovery::writable(&self.session.discovery, &pod.key, "v1")?;
            let options = LogOptions {
                container: &container,
                lines: request.tail,
                bytes: logs::READ_BYTES,
                previous: request.previous,
            };
            let log = self
                .session
                .cluster
                .inspect()
                .log(
                    Target {
                        resource,
                        namespace,
                        name,
                    },
                    options,
                )
                .await;
            log.map_err(|error| self.session.rejection(error, None).into_fault())
        };
        let ((text, notice), error) = match read.await {
            Ok(log) => (logs::ending(&log), None),
            Err(fault) => (Default::default(), Some(fault.message)),
        };
        (
            ContainerLog {
                namespace: namespace.clone(),
                pod: name.clone(),
                container,
                text,
                error,
            },
            notice,
        )
    }
}

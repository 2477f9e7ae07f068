//! Queueing the reports for a repository's outbox, and reading them in order of time.

use coracle_core::app::{Report, Topic};
use coracle_protocol::{RepoKey, Subject};
use futures_util::future::try_join_all;

use crate::{Store, StoreError, Write, keys, write::WAKE_UP_GRACE};

impl Store {
    /// Queues a report. Like a request, it stays due until its repository's outbox has read it.
    pub fn report(&self, report: &Report) -> Result<Write, StoreError> {
        let now = self.clock.now();
        let repository = report.url.key();
        let app = match &report.topic {
            Topic::App { name, .. } => Some(name),
            Topic::Preview { .. } | Topic::Left { .. } | Topic::Comment { .. } => None,
        };
        let item_key = keys::reports(&repository, app).item(&format!("{:015}#{}", now.millis(), self.ids.next()));
        Ok(Write::put(&item_key, report)?.due(&Subject::Outbox(repository), now + WAKE_UP_GRACE))
    }

    /// Returns up to `limit` of the queued reports, oldest first. Each comes with the write that deletes it.
    pub async fn oldest_reports(&self, repository: &RepoKey, limit: usize) -> Result<Vec<(Report, Write)>, StoreError> {
        let queries: Vec<_> = keys::report_shards(repository)
            .into_iter()
            .map(|shard| async move { self.page(&shard, None, limit).await.map(|page| (shard, page)) })
            .collect();
        let mut reports = Vec::new();
        for (shard, page) in try_join_all(queries).await? {
            for report in page {
                let delete = Write::delete(&shard.stored(&report.key));
                reports.push((report, delete));
            }
        }
        reports.sort_by(|(one, _), (other, _)| one.key.cmp(&other.key));
        let oldest = reports.into_iter().take(limit);
        Ok(oldest.map(|(report, delete)| (report.value, delete)).collect())
    }
}

//! Finding the apps that follow a repository, without reading the whole fleet.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    k8s::kind::Kind,
    spec::{AppDefinition, owner},
    util::CrashLoop,
};
use coracle_protocol::{AppName, RepoKey, Settings, Subject};

use crate::{Store, StoreError, keys};

/// How long a due step may wait for the sweep and for a worker.
const STEP_DELAY: Duration = Duration::from_mins(10);

impl Store {
    /// Returns every app that follows the repository, and some others, in order of name. The parent apps above them and
    /// above `sets` are included.
    pub async fn apps_that_may_follow(
        &self,
        repository: &RepoKey,
        sets: Vec<&AppDefinition>,
        settings: &Settings,
    ) -> Result<Vec<AppDefinition>, StoreError> {
        // An app subscribes only when a step resolves its sources. One that has not got that far is in the change log,
        // because it has just been defined or edited, or it fails and saves another attempt at each retry.
        let longest_retry_delay = settings.drift_interval.max(CrashLoop::MAX_BACKOFF);
        let since = self.clock.now() - (longest_retry_delay + STEP_DELAY);
        let Some(mut unread) = self.apps_changed_since(since).await? else {
            return self.values(&keys::apps()).await;
        };
        for subscription in self.list(&keys::subscriptions(repository)).await? {
            if let Some(Subject::App(name)) = keys::subject_of(&subscription.key) {
                unread.insert(name);
            }
        }
        unread.extend(sets.into_iter().filter_map(parent_app));

        let mut apps = Vec::new();
        let mut read = BTreeSet::new();
        while !unread.is_empty() {
            let found = self.get_many(&keys::apps(), &unread).await?;
            read.append(&mut unread);
            let parents = found.values().filter_map(|app| parent_app(&app.value));
            unread.extend(parents.filter(|parent| !read.contains(parent)));
            apps.extend(found.into_values().map(|app| app.value));
        }
        apps.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(apps)
    }
}

fn parent_app(definition: &AppDefinition) -> Option<AppName> {
    owner::owner(definition).and_then(|(kind, name)| (kind == Kind::App).then_some(name))
}

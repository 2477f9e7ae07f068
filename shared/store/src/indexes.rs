//! The indexes of apps, which spare a reader from listing the whole fleet.
//!
//! The store adds their entries to the transaction that writes an app, so an index never lacks an app. It may list one
//! too many, which its next reader removes.

use std::{collections::BTreeSet, time::Duration};

use coracle_core::{
    k8s::kind::Kind,
    spec::{AppDefinition, owner, project_of},
};
use coracle_protocol::{AppName, Timestamp};
use futures_util::future::try_join_all;

use crate::{
    Store, StoreError, Stored, Write,
    codec::{Item, text_of, unpack},
    keys::{self, APP_DEFINITIONS, Partition},
};

const CHANGES_KEPT: Duration = Duration::from_hours(1);
/// A write is dated by its sender's clock, before it is sent. It becomes visible within this time of that date.
const WRITE_DELAY: Duration = Duration::from_secs(15);
const DELETES_PER_WRITE: usize = 50;

/// Changes whenever an app or an ApplicationSet is created or redefined. It may also change at other times.
#[derive(Debug, PartialEq, Eq)]
pub struct DefinitionsVersion(Vec<String>);

fn set_of(app: &AppDefinition) -> Option<AppName> {
    owner::owner(app).and_then(|(kind, name)| (kind == Kind::Set).then_some(name))
}

/// Returns the entries in the indexes by project, by ApplicationSet and of unsettled apps, if `write` puts an app's
/// definition.
pub(crate) fn entries_for(write: &Write) -> Result<Vec<Write>, StoreError> {
    let body = write.body().filter(|_| write.key.partition == APP_DEFINITIONS);
    let Some(app) = body.and_then(|body| unpack::<AppDefinition>("a definition", body).ok()) else {
        return Ok(Vec::new());
    };
    let of_project = keys::members(project_of(&app.manifest));
    let of_set = set_of(&app).map(|set| keys::children(&set));
    let indexes = [of_project].into_iter().chain(of_set);
    let entries = indexes.map(|index| Write::put_item(index.item(&app.name).raw, Item::new()));
    let unsettled = Write::put(&keys::unsettled(&app.name), &Some(app.digest()))?;
    Ok(entries.chain([unsettled]).collect())
}

/// Returns an entry of the change log for each app that `writes` change.
pub(crate) fn change_log_entries(writes: &[Write], now: Timestamp) -> Vec<Write> {
    let apps: BTreeSet<_> = writes.iter().filter_map(|write| write.key.app()).collect();
    let entry = |app: &str| {
        let key = keys::change_log(keys::shard_of(app)).item(&format!("{:015}#{app}", now.millis()));
        Write::put_item(key.raw, Item::new()).expires(now + CHANGES_KEPT)
    };
    apps.into_iter().map(entry).collect()
}

/// Returns the write that changes the [`DefinitionsVersion`], if `writes` put the definition of an app or a set.
pub(crate) fn new_definitions_version(writes: &[Write], now: Timestamp) -> Option<Write> {
    let sets = keys::sets();
    let partitions = [APP_DEFINITIONS, sets.name.as_str()];
    let put = writes
        .iter()
        .find(|write| write.body().is_some() && partitions.contains(&write.key.partition.as_str()))?;
    let key = keys::definitions_version_of(&put.key.sk);
    Some(Write::put_item(key.raw, Item::new()).expires(now + CHANGES_KEPT))
}

impl Store {
    /// Returns `None` during the migration, because the release of format 3 does not change the version. Two versions
    /// can be compared only if they were read within an hour of each other.
    pub async fn definitions_version(&self) -> Result<Option<DefinitionsVersion>, StoreError> {
        if !self.is_migrated().await? {
            return Ok(None);
        }
        let items = self
            .items_after(&keys::definitions_version().name, None, usize::MAX)
            .await?;
        let versions = items.iter().map(|item| text_of(item, "version").to_owned());
        Ok(Some(DefinitionsVersion(versions.collect())))
    }

    pub async fn apps_in(&self, project: &AppName) -> Result<Vec<AppDefinition>, StoreError> {
        let is_member = |app: &AppDefinition| project_of(&app.manifest) == project.as_str();
        let apps = Box::pin(self.indexed_apps(&keys::members(project.as_str()), is_member)).await?;
        Ok(apps.into_iter().map(|app| app.value).collect())
    }

    pub async fn apps_of_set(&self, set: &AppName) -> Result<Vec<Stored<AppDefinition>>, StoreError> {
        Box::pin(self.indexed_apps(&keys::children(set), |app| set_of(app).as_ref() == Some(set))).await
    }

    async fn indexed_apps(
        &self,
        index: &Partition<AppName, ()>,
        belongs: impl Fn(&AppDefinition) -> bool,
    ) -> Result<Vec<Stored<AppDefinition>>, StoreError> {
        // An app enters the indexes when it moves to its format 4 key.
        if !self.is_migrated().await? {
            let mut apps = self.list(&keys::apps()).await?;
            apps.retain(|app| belongs(&app.value));
            return Ok(apps);
        }
        let entries = self.items_after(&index.name, None, usize::MAX).await?;
        let entries: Vec<(AppName, _)> = entries
            .iter()
            .filter_map(|entry| Some((text_of(entry, "sk").parse().ok()?, text_of(entry, "version"))))
            .collect();
        let mut apps = self
            .get_many(&keys::apps(), entries.iter().map(|(name, _)| name).collect::<Vec<_>>())
            .await?;
        apps.retain(|_, app| belongs(&app.value));

        // An app that has come back since has a new entry, which the condition protects. A failed delete is harmless.
        let stale = entries
            .iter()
            .filter(|(name, _)| self.consistent && !apps.contains_key(name));
        let deletes: Vec<_> = stale
            .map(|(name, version)| Write::delete(&index.item(name)).if_version(Some(version)))
            .collect();
        for deletes in deletes.chunks(DELETES_PER_WRITE) {
            self.write(deletes.to_vec()).await.ok();
        }
        Ok(apps.into_values().collect())
    }

    /// Returns the apps whose definition, state or pause was written or deleted after `since`, and some that were written
    /// just before. Returns `None` if the change log does not reach back that far.
    ///
    /// A worker that freezes in the middle of a write can escape this list, so no change to a cluster may depend on it.
    pub async fn apps_changed_since(&self, since: Timestamp) -> Result<Option<BTreeSet<AppName>>, StoreError> {
        if since + CHANGES_KEPT / 2 < self.clock.now() {
            return Ok(None);
        }
        let after = &format!("{:015}", (since - WRITE_DELAY).millis());
        let shards = keys::shards().map(|shard| async move {
            self.items_after(&keys::change_log(shard).name, Some(after), usize::MAX)
                .await
        });
        let entries = try_join_all(shards).await?;
        let app_of = |entry: &Item| text_of(entry, "sk").split_once('#')?.1.parse().ok();
        Ok(Some(entries.iter().flatten().filter_map(app_of).collect()))
    }
}

//! Finds the other apps and ApplicationSets that want an object, so that an object that has only moved is not deleted.

use std::collections::{BTreeMap, BTreeSet};

use coracle_core::{Json, fleet::candidates::Candidate, k8s::kind::Kind};
use coracle_protocol::{AppName, ClusterKey, ObjectKey, Subject};
use coracle_store::{StoreError, keys};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::step::{FAN_OUT, Step};

pub(crate) struct ToDelete<'a> {
    pub(crate) keys: BTreeSet<&'a ObjectKey>,
    /// The addresses of the cluster that holds them.
    pub(crate) addresses: BTreeSet<ClusterKey>,
}

impl ToDelete<'_> {
    /// Whether the objects, which `step` deletes, could move to the candidate.
    pub(super) fn may_move_to(&self, candidate: &Candidate, step: &Step<'_>) -> bool {
        let is_to_be_deleted = |kind: Kind, name: &AppName| self.keys.contains(&kind.key(name, step.settings));
        candidate.may_receive(step.subject, &self.addresses, is_to_be_deleted)
    }
}

impl Step<'_> {
    /// Maps each of the objects to the other app or ApplicationSet that wants it, if there is one. When an
    /// ApplicationSet is to be deleted, the result also covers its apps.
    ///
    /// The result may lack an object that another app has already taken over. The last check of the live object keeps
    /// it.
    pub(crate) async fn new_owners(
        &self,
        to_delete: &ToDelete<'_>,
    ) -> Result<BTreeMap<ObjectKey, Subject>, StoreError> {
        let mut subscriptions = Vec::new();
        for cluster in &to_delete.addresses {
            subscriptions.extend(Box::pin(self.store.subscriptions_wanting(cluster, &to_delete.keys)).await?);
        }
        let is_app = |key: &ObjectKey| Kind::of_key(key) == Some(Kind::App);
        let has_definitions = to_delete.keys.iter().any(|key| Kind::of_key(key).is_some());
        let others = subscriptions.into_iter().map(|one| (Subject::App(one.app), one.seen));
        let others: Vec<_> = others.filter(|(app, _)| app != self.subject).collect();
        let reads = stream::iter(others)
            .map(|(app, seen)| async move { self.store.blob(&app, &seen).await.map(|seen| (app, seen)) });

        let mut owners = BTreeMap::new();
        for (app, seen) in reads.buffered(FAN_OUT).try_collect::<Vec<_>>().await? {
            let wanted = seen
                .objects
                .into_iter()
                .filter(|object| object.desired)
                .map(|object| object.key);
            let asked_about = wanted.filter(|key| to_delete.keys.contains(key) || (has_definitions && is_app(key)));
            owners.extend(asked_about.map(|key| (key, app.clone())));
        }
        if has_definitions {
            owners.extend(Box::pin(self.generated_apps(to_delete)).await?);
        }
        Ok(owners)
    }

    /// Returns the apps that the other ApplicationSets generate, each with its ApplicationSet.
    async fn generated_apps(&self, to_delete: &ToDelete<'_>) -> Result<Vec<(ObjectKey, Subject)>, StoreError> {
        let mut apps = Vec::new();
        for definition in self.store.values(&keys::sets()).await? {
            if definition.deletion.is_some() || !to_delete.may_move_to(&Candidate::set(&definition), self) {
                continue;
            }
            let set = Subject::Set(definition.name.clone());
            let namespace = Kind::Set.key(&definition.name, self.settings).namespace;
            let state = self.store.value(&keys::set_states().item(&definition.name)).await?;
            let blob = state.and_then(|state| state.generated).map(|(_, blob)| blob);
            for app in self.store.blob_or_default(&set, blob.as_ref()).await? {
                let name = app.manifest.text("/metadata/name");
                let key = ObjectKey::new(Kind::GROUP, Kind::App.name(), &namespace, name);
                apps.push((key, set.clone()));
            }
        }
        Ok(apps)
    }
}

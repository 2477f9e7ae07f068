//! Reading what is needed to mask the secret parameters of some Applications and ApplicationSets.

use std::collections::BTreeSet;

use coracle_core::{k8s::kind::Kind, spec::parameters::Masker};
use coracle_protocol::Settings;
use serde_json::Value;

use crate::{AppWithState, Store, StoreError, keys, read::concurrently};

impl Store {
    /// Returns a masker for these objects and no others. It reads each Application's own app, and all the apps of each
    /// ApplicationSet.
    pub async fn masker_for(&self, objects: Vec<&Value>, settings: &Settings) -> Result<Masker, StoreError> {
        let [apps, sets] = [Kind::App, Kind::Set].map(|kind| {
            let own = objects.iter().filter(|object| Kind::of(object) == Some(kind));
            let names = own.filter_map(|object| Masker::name_of(object, &settings.control_namespace));
            names.collect::<BTreeSet<_>>()
        });
        if apps.is_empty() && sets.is_empty() {
            return Ok(Masker::default());
        }
        // Until the migration has filled the indexes, finding the apps of each set would read the whole fleet again.
        if !sets.is_empty() && !self.is_migrated().await? {
            return Ok(AppWithState::masker(
                &Box::pin(AppWithState::all(self)).await?,
                settings,
            ));
        }
        let mut definitions = self.get_many(&keys::apps(), &apps).await?;
        let reads = sets.iter().map(|set| self.apps_of_set(set)).collect();
        let of_sets = concurrently(reads).await?.into_iter().flatten();
        definitions.extend(of_sets.map(|app| (app.value.name.clone(), app)));
        let definitions = definitions.into_values().map(|app| app.value).collect();
        Ok(AppWithState::masker(
            &AppWithState::many(self, definitions).await?,
            settings,
        ))
    }
}

//! Storing any number of definitions, all or none.

use coracle_core::{
    apply::{AnyDefinition, Batch},
    k8s::kind::Kind,
    spec::{AppDefinition, Pause},
};
use coracle_protocol::Subject;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Store, StoreError, Write, keys};

/// A definition takes up to nine of a transaction's 100 actions, and up to a sixteenth of its 4 MB.
const MOST_IN_ONE_TRANSACTION: usize = 11;

fn puts(definition: &AnyDefinition) -> Vec<Result<Write, StoreError>> {
    let put_app = |app: &AppDefinition| Write::put(&keys::apps().item(&app.name), app);
    let put_pause = |app: &AppDefinition, pause: &Pause| Write::put(&keys::pauses().item(&app.name), pause);
    vec![match definition {
        AnyDefinition::App(app) => put_app(app),
        AnyDefinition::PausedApp(app, pause) => return vec![put_app(app), put_pause(app, pause)],
        AnyDefinition::ImportedApp(app, pause, imported_objects) => {
            let puts = [
                put_app(app),
                put_pause(app, pause),
                Write::put(&keys::imported_objects(&app.name), imported_objects),
            ];
            return puts.into_iter().chain(put_imported_uid(app)).collect();
        }
        AnyDefinition::Set(set) => {
            let own = Write::put(&keys::sets().item(&set.name), set);
            return [own].into_iter().chain(put_imported_uid(set)).collect();
        }
        AnyDefinition::Project(project) => Write::put(&keys::projects().item(&project.name), project),
        AnyDefinition::Repository(repository) => {
            Write::put(&keys::repository(&repository.url, &repository.settings), repository)
        }
        AnyDefinition::Trust(list, data) => Write::put(&keys::trust(*list), data),
        AnyDefinition::Discovered(name, map) => Write::put(&keys::discovered(name), map),
        AnyDefinition::Notifications(settings) => {
            Write::put(&keys::notification_settings().item(&settings.name), settings)
        }
        AnyDefinition::Plugin(name, manifest) => Write::put(&keys::plugins().item(name), manifest),
        AnyDefinition::Cluster(cluster) => Write::put(&keys::clusters().item(&cluster.server), cluster),
        AnyDefinition::Config(data) => Write::put(&keys::config(), data),
        AnyDefinition::Scripts(library) => Write::put(&keys::scripts(), library),
    }]
}

fn put_imported_uid(definition: &AppDefinition) -> Option<Result<Write, StoreError>> {
    let handover = definition.provenance.handover.as_ref()?;
    Some(Write::put(&keys::imported_uids().item(&handover.uid), &handover.at))
}

impl Store {
    /// Returns the writes that replace a definition, if it still has this version, and ask its subject to recheck.
    pub fn redefine(
        &self,
        kind: Kind,
        definition: &AppDefinition,
        version: Option<&str>,
    ) -> Result<Vec<Write>, StoreError> {
        let put = Write::put(&keys::definitions(kind).item(&definition.name), definition)?;
        let mut writes = vec![put.if_version(version)];
        if let Some(subject) = kind.subject(&definition.name) {
            writes.push(self.recheck(&subject)?);
        }
        Ok(writes)
    }

    pub async fn sets(&self) -> Result<Vec<Subject>, StoreError> {
        let sets = self.values(&keys::sets()).await?;
        Ok(sets.into_iter().map(|set| Subject::Set(set.name)).collect())
    }

    /// Stores the definitions atomically. If there are too many for one transaction, it stores them as a batch and
    /// returns the batch's id. They then become visible once the caller, or else the sweep, runs
    /// [`Store::finish_batch`].
    pub async fn define(&self, definitions: Vec<AnyDefinition>) -> Result<Option<String>, StoreError> {
        if definitions.len() <= MOST_IN_ONE_TRANSACTION {
            let rechecks = definitions
                .iter()
                .filter_map(AnyDefinition::subject)
                .map(|subject| self.recheck(&subject));
            self.write(
                definitions
                    .iter()
                    .flat_map(puts)
                    .chain(rechecks)
                    .collect::<Result<_, _>>()?,
            )
            .await?;
            return Ok(None);
        }
        let id = self.ids.next();
        let at = self.clock.now();
        let subject = Subject::Batch(id.clone());
        let batch = Batch {
            at,
            definitions: self.put_blob(&subject, &definitions, None).await?,
        };
        self.write(vec![Write::put(&keys::batches().item(&id), &batch)?.due(&subject, at)])
            .await?;
        Ok(Some(id))
    }

    /// Copies a batch's definitions to their own items, and returns the subjects to wake. It is safe to repeat, or to
    /// run concurrently.
    pub async fn finish_batch(&self, id: &str) -> Result<Vec<Subject>, StoreError> {
        let subject = Subject::Batch(id.to_owned());
        let item_key = keys::batches().item(id);
        let Some(batch) = self.value(&item_key).await? else {
            return Ok(Vec::new());
        };
        let at = batch.at;
        // Write sets last. If a set were written before its apps, it would recreate them without their pauses.
        let all = self.blob(&subject, &batch.definitions).await?.into_iter();
        let (sets, rest): (Vec<_>, Vec<_>) = all.partition(|definition| matches!(definition, AnyDefinition::Set(_)));
        let copy = |definition: AnyDefinition| async move {
            let subject = definition.subject();
            let recheck = subject.iter().map(|subject| self.recheck(subject));
            let dated = puts(&definition).into_iter().map(|put| Ok(put?.dated(at)));
            let writes = dated.chain(recheck).collect::<Result<_, _>>()?;
            // A conflict means that a later `apply` wrote this definition, and the later one wins.
            self.write(writes)
                .await
                .or_else(StoreError::ignore_conflict)
                .map(|()| subject)
        };
        let mut subjects = Vec::new();
        for part in [rest, sets] {
            subjects.extend(
                stream::iter(part)
                    .map(copy)
                    .buffered(16)
                    .try_collect::<Vec<_>>()
                    .await?,
            );
        }
        self.write(vec![Write::delete(&item_key)]).await?;
        self.expire(&subject, &[&batch.definitions.location], &[]).await?;
        Ok(subjects.into_iter().flatten().collect())
    }
}

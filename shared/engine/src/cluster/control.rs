//! Imports the Secrets and ConfigMaps that other tools write to the control namespace.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use coracle_core::{
    Digest, Json, apply,
    apply::{Definition, migration},
    fleet::Control,
    k8s::{ApiRejection, discovery},
    notify::{Draft, SECRET_NAME},
    spec::{
        CONFIG_NAME, ClusterDefinition, DiscoveredMap, GivenProxy, Origin, RepositoryDefinition, TYPE_LABEL, TrustList,
        config::keep_helm_version,
    },
    util::Sealed,
};
use coracle_protocol::{Fault, ObjectKey, Priority, Subject, shorten};
use coracle_store::{AppWithState, StoreError, Write, keys, keys::Partition};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    connect::{Session, read_fault},
    notify::discovered,
    step::Step,
};

/// A valid definition, read from a Secret or a ConfigMap.
struct Usable {
    origin: Origin,
    definition: Definition,
}

/// With `force`, the objects are read even if none has changed, because an applied definition that overrode one of them
/// may have been removed.
pub(crate) async fn import(
    step: &Step<'_>,
    session: &Session,
    before: &Control,
    force: bool,
) -> Result<Control, StoreError> {
    let namespace = &step.settings.control_namespace;
    // Only an applied scope can exclude the control namespace. A scope that was read from there would hide its own next
    // change.
    if !session.scope.covers(namespace) && session.origin == Origin::Applied {
        return Ok(Control {
            seen: None,
            clusters_known: true,
            problem: None,
            ..before.clone()
        });
    }
    let known = before.seen.as_ref().filter(|_| !force);
    let (seen, mut objects) = match step
        .with_deadline("reading it", Box::pin(read(session, namespace, known)))
        .await
    {
        Ok(None) => return Ok(before.clone()),
        Ok(Some(found)) => found,
        Err(fault) => {
            let problem = Some(
                fault
                    .context(format!("the control namespace `{namespace}` could not be read"))
                    .message,
            );
            return Ok(Control {
                seen: None,
                problem,
                ..before.clone()
            });
        }
    };
    // If two Secrets define the same cluster or repository, the one already in use wins.
    let clusters = step.store.values(&keys::clusters()).await?;
    let mut in_use: Vec<_> = clusters.into_iter().map(|one| one.origin).collect();
    for partition in [keys::repositories(), keys::templates()] {
        in_use.extend(step.store.values(&partition).await?.into_iter().map(|one| one.origin));
    }
    objects.sort_by_cached_key(|object| {
        !in_use
            .iter()
            .any(|origin| origin.secret() == Some(object.text("/metadata/name")))
    });
    let mut import = Import {
        step,
        usable: BTreeMap::new(),
        unusable: BTreeMap::new(),
        writes: Vec::new(),
    };
    for object in &objects {
        import.sort(object);
    }
    let is_cluster = |object: &&Value| object.label(TYPE_LABEL) == Some("cluster");
    let clusters_known = objects
        .iter()
        .filter(is_cluster)
        .all(|object| !import.unusable.contains_key(&label(object)));
    for object in objects.iter().filter(|object| Draft::is_for(object)) {
        if let Err(cause) = Draft::read_lenient(object, &mut Vec::new()) {
            import.unusable.insert(label(object), cause);
        }
    }
    let problems: Vec<_> = import
        .unusable
        .iter()
        .map(|(label, cause)| format!("{label} is refused: {cause}"))
        .collect();
    Box::pin(import.store(&objects)).await?;
    let problem = (!problems.is_empty()).then(|| shorten(&problems.join("; ")));
    Ok(Control {
        seen: step.keys.is_ok().then_some(seen),
        clusters_known,
        problem,
        ..before.clone()
    })
}

fn label(object: &Value) -> String {
    format!("the {} `{}`", object.text("/kind"), object.text("/metadata/name"))
}

/// Reads all the objects or fails. Returns `None` if their versions still match `known`, which costs only two lists of
/// metadata.
async fn read(
    session: &Session,
    namespace: &str,
    known: Option<&Digest>,
) -> Result<Option<(Digest, Vec<Value>)>, Fault> {
    let versions = async |kind: &str| {
        let resource = discovery::writable(&session.discovery, &ObjectKey::new("", kind, namespace, ""), "v1")?;
        let versions = session
            .cluster
            .versions(resource, namespace)
            .await
            .map_err(read_fault)?;
        Ok::<Vec<_>, Fault>(
            versions
                .into_iter()
                .map(|((_, name), version)| (name, version))
                .collect(),
        )
    };
    let (secrets, mut maps) = futures_util::try_join!(versions("Secret"), versions("ConfigMap"))?;
    maps.retain(|(name, _)| migration::is_settings(name));
    let seen = Control::objects_digest(&secrets, &maps);
    if known == Some(&seen) {
        return Ok(None);
    }
    let mut objects = Vec::new();
    if !secrets.is_empty() {
        objects = session
            .list("", "Secret", namespace, TYPE_LABEL)
            .await
            .map_err(ApiRejection::into_fault)?;
        // The items of a list have no `apiVersion` or `kind`.
        for secret in objects.iter_mut().filter_map(Value::as_object_mut) {
            secret.extend([("apiVersion".into(), "v1".into()), ("kind".into(), "Secret".into())]);
        }
    }
    let own = secrets
        .into_iter()
        .filter(|(name, _)| name == SECRET_NAME)
        .map(|(name, _)| ("Secret", name));
    let named: Vec<_> = own
        .chain(maps.into_iter().map(|(name, _)| ("ConfigMap", name)))
        .collect();
    for (kind, name) in named {
        objects.extend(
            session
                .get(&ObjectKey::new("", kind, namespace, &name), "v1")
                .await
                .map_err(ApiRejection::into_fault)?,
        );
    }
    Ok(Some((seen, objects)))
}

struct Import<'a> {
    step: &'a Step<'a>,
    /// The valid definitions, by kind and identity.
    usable: BTreeMap<(&'static str, String), Usable>,
    /// The cause for each invalid object, by its [`label`]. What was imported from such an object earlier is kept.
    unusable: BTreeMap<String, String>,
    writes: Vec<Write>,
}

impl Import<'_> {
    fn sort(&mut self, object: &Value) {
        let origin = discovered::origin(object);
        let cause = match (apply::read(object, self.step.settings, &mut Vec::new()), self.step.keys) {
            (Err(causes), _) => causes.join("; "),
            (_, Err(fault)) => fault.message.clone(),
            (Ok(definition), _) => match self.usable.entry((definition.kind(), definition.identity())) {
                Entry::Occupied(other) => format!("another defines `{}` too", other.key().1),
                Entry::Vacant(place) => {
                    place.insert(Usable { origin, definition });
                    return;
                }
            },
        };
        self.unusable.insert(label(object), cause);
    }

    fn seal<T: Serialize>(&self, literal: Option<&T>) -> Result<Option<Sealed<T>>, StoreError> {
        literal
            .zip(self.step.keys.ok())
            .map(|(literal, keys)| keys.public().seal(literal))
            .transpose()
    }

    fn seal_proxy(&self, proxy: &mut GivenProxy) -> Result<(), StoreError> {
        let sealed = self.seal(proxy.literal.as_ref())?;
        proxy.set_sealed(sealed);
        Ok(())
    }

    /// Adds the writes that make one partition match the Secrets. Applied definitions are left alone.
    async fn secrets<K: ?Sized, T: Serialize + DeserializeOwned>(
        &mut self,
        partition: &Partition<K, T>,
        kind: &'static str,
        origin_of: impl Fn(&T) -> &Origin,
        define: impl Fn(&Self, Usable) -> Result<Option<T>, StoreError>,
    ) -> Result<(), StoreError> {
        let mut stored: BTreeMap<_, _> = self
            .step
            .store
            .list(partition)
            .await?
            .into_iter()
            .map(|one| (one.key.clone(), one))
            .collect();
        let own: Vec<_> = self.usable.extract_if(.., |(own, _), _| *own == kind).collect();
        for ((_, key), found) in own {
            let old = stored.remove(&key);
            if old
                .as_ref()
                .is_none_or(|old| found.origin.replaces(origin_of(&old.value)))
                && let Some(new) = define(self, found)?
            {
                self.writes
                    .push(Write::put(&partition.stored(&key), &new)?.if_unchanged(old.as_ref()));
            }
        }
        for old in stored.into_values() {
            if origin_of(&old.value)
                .secret()
                .is_some_and(|name| !self.unusable.contains_key(&format!("the Secret `{name}`")))
            {
                self.writes
                    .push(Write::delete(&partition.stored(&old.key)).if_version(Some(&old.version)));
            }
        }
        Ok(())
    }

    async fn config_maps(&mut self, objects: &[Value]) -> Result<(), StoreError> {
        for name in TrustList::ALL.map(TrustList::name).into_iter().chain([CONFIG_NAME]) {
            let item_key = keys::discovered(name);
            let own = format!("the ConfigMap `{name}`");
            let old = self.step.store.value(&item_key).await?;
            let DiscoveredMap {
                data: earlier,
                imported,
                ..
            } = old.clone().unwrap_or_default();
            let usable = self
                .usable
                .remove(&("ConfigMap", name.to_owned()))
                .map(|found| found.definition);
            let object = objects.iter().find(|object| label(object) == own);
            let mut data = match (usable, object) {
                (Some(Definition::Config(data) | Definition::Trust(_, data) | Definition::ImportedMap(_, data)), _) => {
                    Some(data)
                }
                (_, Some(object)) if name == CONFIG_NAME => Some(apply::read_lenient(object, &earlier)),
                (_, object) => (object.is_some() || imported).then(|| earlier.clone()),
            };
            if let Some(data) = data.as_mut().filter(|_| imported) {
                keep_helm_version(data, &earlier);
            }
            let new = data.map(|data| DiscoveredMap {
                data,
                problem: self.unusable.get(&own).cloned(),
                imported,
                is_uninstalled: imported && object.is_none(),
            });
            if new != old {
                self.writes.push(Write::put_or_delete(&item_key, new.as_ref())?);
            }
        }
        Ok(())
    }

    async fn store(mut self, objects: &[Value]) -> Result<(), StoreError> {
        self.secrets(
            &keys::clusters(),
            "Cluster",
            |one| &one.origin,
            |import, Usable { origin, definition }| {
                let Definition::Cluster(mut secret) = definition else {
                    return Ok(None);
                };
                import.seal_proxy(&mut secret.proxy)?;
                let sealed = import.seal(secret.literal.as_ref())?;
                Ok(secret
                    .define(sealed, None)
                    .ok()
                    .map(|new| ClusterDefinition { origin, ..new }))
            },
        )
        .await?;
        for (partition, kind) in [
            (keys::repositories(), "Repository"),
            (keys::templates(), "RepositoryCredentials"),
        ] {
            self.secrets(
                &partition,
                kind,
                |one| &one.origin,
                |import, Usable { origin, definition }| {
                    let Definition::Repository(mut secret) = definition else {
                        return Ok(None);
                    };
                    import.seal_proxy(&mut secret.proxy)?;
                    let sealed = import.seal(secret.literal.as_ref())?;
                    Ok(Some(RepositoryDefinition {
                        origin,
                        ..secret.define(sealed, None)
                    }))
                },
            )
            .await?;
        }
        self.config_maps(objects).await?;
        self.writes.extend(discovered::import(self.step, objects).await?);
        let Self { step, writes, .. } = self;
        if writes.is_empty() {
            return Ok(());
        }
        for some in writes.chunks(10) {
            step.store.save(step.lease, some.to_vec()).await?;
        }
        // The rest of the drift check must use the imported settings.
        step.require_fresh_reads();
        // An app that failed for lack of a cluster or a credential should not have to wait for its backoff.
        let mut woken = Box::pin(apps_in_backoff(step)).await?;
        woken.extend(
            step.store
                .values(&keys::repository_states())
                .await?
                .into_iter()
                .map(|one| Subject::Repository(one.key)),
        );
        woken.extend(step.store.sets().await?);
        step.engine.wake(Priority::Scheduled, woken).await;
        Ok(())
    }
}

/// Returns the failing apps that wait for a retry. An app saves each attempt, and its backoff is at most a drift
/// interval. So a failing app that was written much earlier is already due, and has not begun its retry.
async fn apps_in_backoff(step: &Step<'_>) -> Result<Vec<Subject>, StoreError> {
    const SWEEP_AND_STEP: Duration = Duration::from_mins(3);
    let since = step.now() - (step.settings.drift_interval + SWEEP_AND_STEP);
    let apps = match step.store.apps_changed_since(since).await? {
        Some(changed) => Box::pin(AppWithState::named(step.store, &changed)).await?,
        None => Box::pin(AppWithState::all(step.store)).await?,
    };
    let failing = apps.into_iter().filter(|app| app.state.compared().is_none());
    Ok(failing.map(|app| Subject::App(app.definition.name)).collect())
}

/// Asks every ApplicationSet to recheck if the clusters, or what is known of them, have changed since the last drift
/// check. Returns the subjects to wake.
pub(crate) async fn tell_sets(step: &Step<'_>, control: &mut Control) -> Result<Vec<Subject>, StoreError> {
    let versions: Vec<_> = step
        .store
        .list(&keys::clusters())
        .await?
        .into_iter()
        .map(|one| (one.key, one.version))
        .collect();
    let digest = control.clusters_digest(&versions);
    if std::mem::replace(&mut control.clusters, digest) == control.clusters {
        return Ok(Vec::new());
    }
    let sets = step.store.sets().await?;
    for some in sets.chunks(50) {
        step.store
            .write(
                some.iter()
                    .map(|set| step.store.recheck(set))
                    .collect::<Result<_, _>>()?,
            )
            .await?;
    }
    Ok(sets)
}

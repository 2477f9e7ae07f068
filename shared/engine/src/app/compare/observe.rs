//! Reads an app's live objects, and uses server-side dry runs to find out how they differ from Git.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use coracle_cluster::Versions;
use coracle_core::{
    Digest,
    diff::{Comparison, Hold, Live, Present, Resource, Verdict},
    k8s::{
        ApiRejection, Warnings, discovery, health,
        object::{Desired, Manifest, Ownership},
    },
    sync::Inventory,
};
use coracle_protocol::{ApiResource, AppName, Fault, ObjectKey, Subject, Timestamp, api::ObjectDiff};
use coracle_store::{StoreError, keys};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{checkpoint::KnownObjects, differ::Differ, prediction::Prediction};
use crate::step::FAN_OUT;

/// Below this many objects of one kind in one namespace, reading them one by one is cheaper than a list.
const MIN_OBJECTS_TO_LIST: usize = 3;
/// How many times an object is read, if it keeps changing between its read and its dry run.
const READS: usize = 3;

struct Item<'a> {
    key: &'a ObjectKey,
    api_version: &'a str,
    /// The manifest and its digest. `None` once the object has left Git.
    manifest: Option<(&'a Manifest, Digest)>,
    remembered: Option<&'a Present>,
    /// The object at its last comparison, even if its manifest has changed since.
    earlier: Option<&'a Present>,
    /// Whether Argo CD listed the object, and Coracle has not stamped it since.
    is_imported: bool,
    /// What an earlier step of this comparison found.
    from_checkpoint: Option<Finding>,
    /// The result to report if the object does not exist.
    if_absent: Live,
}

type Lists<'a> = BTreeMap<(&'a ApiResource, &'a str), Result<Versions, Fault>>;
type Finding = (Live, Option<ObjectDiff>);

impl Differ<'_> {
    /// Compares every object that is desired or in the inventory. Hooks are included only when `deleting`.
    ///
    /// Returns the objects in key order, their diffs, and the keys of those that were not read before `stop`.
    pub(crate) async fn observe(
        &self,
        desired: &Desired,
        inventory: &Inventory,
        known_objects: &KnownObjects,
        deleting: bool,
        stop: Timestamp,
    ) -> Result<(Vec<Resource>, Vec<ObjectDiff>, BTreeSet<ObjectKey>), Fault> {
        let cluster = &self.session.key;
        let from_checkpoint = |key, wanted: Option<&Digest>| {
            let before = known_objects
                .resources
                .get(key)
                .filter(|before| before.desired.as_ref() == wanted)?;
            Some((before.live.clone(), known_objects.read.get(key)?.clone()))
        };
        let wanted = desired.manifests.iter().map(|(key, manifest)| {
            let digest = self.digest(manifest);
            let before = known_objects.resources.get(key);
            let remembered = before.and_then(|resource| resource.remembered(&digest));
            let from_checkpoint = from_checkpoint(key, Some(&digest));
            let job = self.job(manifest);
            let entry = inventory.get(cluster, key);
            let if_absent = manifest
                .ttl()
                .zip(entry.filter(|entry| entry.ran == job))
                .map_or(Live::Absent, |(ttl, entry)| {
                    Live::of_missing_job(before, ttl, self.step.now().since(entry.recorded_at))
                });
            Item {
                key,
                api_version: manifest.api_version(),
                manifest: Some((manifest, digest)),
                remembered,
                earlier: before.and_then(Resource::present),
                is_imported: entry.is_some_and(|entry| entry.seeded),
                from_checkpoint,
                if_absent,
            }
        });
        let surplus = inventory.within(cluster).filter(|(key, entry)| {
            let spared = desired.manifests.contains_key(key) || (!deleting && (entry.hook || desired.spares(key)));
            !spared
                && self.may_delete(key)
                && !self.control.config.excludes(cluster, key)
                && self.session.scope.covers(&key.namespace)
        });
        let surplus = surplus.map(|(key, entry)| Item {
            key,
            api_version: &entry.api_version,
            manifest: None,
            remembered: None,
            earlier: None,
            is_imported: entry.seeded,
            from_checkpoint: from_checkpoint(key, None),
            if_absent: Live::Absent,
        });
        let mut items: Vec<_> = wanted.chain(surplus).collect();
        items.sort_by_key(|item| item.key);

        let lists = self.list(&items, stop).await;
        let observations = items.iter().enumerate();
        let observations: Vec<_> = observations
            .map(|(at, item)| self.observe_one(item, &lists, stop).map(move |one| (at, one)).boxed())
            .collect();
        // Let the reads finish in any order, so that one slow object does not delay the others.
        let findings: BTreeMap<_, _> = stream::iter(observations).buffer_unordered(FAN_OUT).collect().await;
        let mut resources = Vec::new();
        let mut diffs = Vec::new();
        let mut unread = BTreeSet::new();
        let mut wants = BTreeMap::new();
        for (item, finding) in items.iter().zip(findings.into_values()) {
            let (mut live, mut diff) = finding.unwrap_or_else(|| {
                unread.insert(item.key.clone());
                (
                    Live::Unknown(Fault::transient("it was not reached within the time that one step has")),
                    None,
                )
            });
            if let (Live::Present(present), Some(_)) = (&mut live, &item.manifest)
                && let Some(owner) = present.owner.clone().filter(|owner| *owner != self.app.name)
            {
                if !wants.contains_key(&owner) {
                    wants.insert(owner.clone(), self.wanted_by(&owner).await?);
                }
                if wants.get(&owner).is_some_and(|keys| keys.contains(item.key)) {
                    present.verdict = Verdict::Claimed(owner);
                    // The warnings could quote the other app's object, as the diff would.
                    present.warnings = Warnings::default();
                    diff = None;
                }
            }
            let manifest = item.manifest.as_ref();
            let resource = Resource {
                key: item.key.clone(),
                api_version: item.api_version.to_owned(),
                desired: manifest.map(|(_, digest)| digest.clone()),
                job: manifest.and_then(|(manifest, _)| self.job(manifest)),
                live,
            };
            diffs.extend(self.with_note(&resource, diff));
            resources.push(resource);
        }
        Ok((resources, diffs, unread))
    }

    /// Returns the objects that another app wanted in this cluster at its last comparison. That app has released all
    /// others.
    pub(crate) async fn wanted_by(&self, other: &AppName) -> Result<BTreeSet<ObjectKey>, StoreError> {
        let state = self.step.store.value(&keys::app_states().item(other)).await?;
        let Some(Comparison { cluster, resources, .. }) = state.and_then(|state| state.comparison) else {
            return Ok(BTreeSet::new());
        };
        if cluster != self.session.key && !self.step.addresses_of(self.session).await?.contains(&cluster) {
            return Ok(BTreeSet::new());
        }
        let resources = self.step.store.blob(&Subject::App(other.clone()), &resources).await?;
        Ok(resources
            .into_iter()
            .filter(|one| one.desired.is_some())
            .map(|one| one.key)
            .collect())
    }

    fn kind(&self, item: &Item<'_>) -> Option<&ApiResource> {
        discovery::readable(&self.session.discovery, item.key, item.api_version)
            .ok()
            .flatten()
    }

    /// Lists object versions by kind and namespace. The lists get half of the time, so that some is left to read
    /// objects.
    async fn list<'a>(&'a self, items: &'a [Item<'a>], stop: Timestamp) -> Lists<'a> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        let open = items.iter().filter(|item| item.from_checkpoint.is_none());
        for (resource, item) in open.filter_map(|item| Some((self.kind(item)?, item))) {
            groups
                .entry((resource, item.key.namespace.as_str()))
                .or_default()
                .push(item);
        }
        let lists = groups
            .into_iter()
            .filter(|(_, items)| items.len() >= MIN_OBJECTS_TO_LIST)
            .map(|(group, items)| {
                async move {
                    let keys: Vec<_> = items.iter().map(|item| item.key).collect();
                    if let Ok(versions) = self.session.versions(group.0, group.1, &keys).await {
                        return Some((group, Ok(versions)));
                    }
                    // Coracle may be allowed to get objects that it cannot list. But if the kind is unavailable, one failed
                    // read counts for all of them.
                    let sample = items.first()?;
                    match self.session.get(sample.key, sample.api_version).await {
                        Err(ApiRejection::Unavailable(cause)) => Some((group, Err(Fault::transient(cause)))),
                        _ => None,
                    }
                }
                .boxed()
            });
        let lists = lists.collect::<Vec<_>>();
        let late = sleep(stop.since(self.step.now()) / 2);
        let lists = stream::iter(lists).buffer_unordered(FAN_OUT).take_until(late);
        lists.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    /// Compares one object, and reads it only if the checkpoint and the lists cannot answer. Returns `None` if time ran
    /// out.
    async fn observe_one(&self, item: &Item<'_>, lists: &Lists<'_>, stop: Timestamp) -> Option<Finding> {
        let key = item.key;
        let list = self
            .kind(item)
            .and_then(|resource| lists.get(&(resource, key.namespace.as_str())));
        let listed = list.map(|list| {
            list.as_ref()
                .map(|list| list.get(&(key.namespace.clone(), key.name.clone())))
        });
        match (listed, item.remembered) {
            _ if item.from_checkpoint.is_some() => item.from_checkpoint.clone(),
            (Some(Err(fault)), _) => Some((Live::Unknown(fault.clone()), None)),
            (Some(Ok(None)), _) => Some(self.absent(item)),
            (Some(Ok(Some(version))), Some(known)) if known.resource_version == *version => {
                Some((Live::Present(known.clone()), None))
            }
            _ if self.step.now() >= stop => None,
            _ => {
                let read = timeout(stop.since(self.step.now()), self.read(item)).await.ok()?;
                Some(read.unwrap_or_else(|rejection| (Live::Unknown(rejection.into_fault()), None)))
            }
        }
    }

    async fn read(&self, item: &Item<'_>) -> Result<Finding, ApiRejection> {
        for reads_left in (0..READS).rev() {
            let Some(live) = self.session.get(item.key, item.api_version).await? else {
                break;
            };
            // Kubernetes deletes an expired Job in the foreground, so the Job stays until its Pods are gone.
            if matches!(item.if_absent, Live::Expired(_)) && health::is_terminating(&live) {
                break;
            }
            let finding = match &item.manifest {
                Some((manifest, _)) => Box::pin(self.compare(manifest, &live, item, reads_left > 0)).await,
                None => Box::pin(self.surplus(item, &live)).await,
            };
            match finding {
                Err(ApiRejection::Conflict(_)) if reads_left > 0 => {}
                finding => return finding,
            }
        }
        Ok(self.absent(item))
    }

    /// Examines an object that has left Git, and holds its deletion if that could lose data.
    async fn surplus(&self, item: &Item<'_>, live: &Value) -> Result<Finding, ApiRejection> {
        let key = item.key;
        let mut present = Present {
            verdict: Verdict::Differs,
            ..self.present(key, live).await?
        };
        if let Some(ownership) = Ownership::of_surplus(key, live, self.history(key)).filter(|_| !present.terminating) {
            let ownership = self.learn_defaults(key, item.api_version, ownership).await?;
            present.hold = ownership.other_writer().map(Hold::OtherWriter);
        }
        if present.hold.is_none() && !self.app.options.orphans() && self.session.takes_claims_along(key, live).await? {
            present.hold = Some(Hold::Claims);
        }
        Ok((Live::Present(present), Some(self.shown(key, Some(live), None))))
    }

    /// Dry-runs the manifest. With `may_read_again`, it returns a conflict if the object has changed since it was read.
    async fn compare(
        &self,
        manifest: &Manifest,
        live: &Value,
        item: &Item<'_>,
        may_read_again: bool,
    ) -> Result<Finding, ApiRejection> {
        let key = &manifest.key;
        let mut present = self.present(key, live).await?;
        if let Some(known) = item.remembered.filter(|known| known.fingerprint == present.fingerprint) {
            return Ok((
                Live::Present(Present {
                    added_fields: known.added_fields.clone(),
                    warnings: known.warnings.clone(),
                    ..present
                }),
                None,
            ));
        }
        let mut manifest = Cow::Borrowed(manifest);
        let prediction = loop {
            let cause = match Box::pin(self.predict(&manifest, live, item.is_imported)).await {
                Err(ApiRejection::SchemaMismatch(cause)) => cause,
                prediction => break prediction?,
            };
            match Box::pin(self.adapt(&manifest, cause)).await {
                Ok(adapted) => manifest = Cow::Owned(adapted),
                Err(rejection) => break Prediction::refused(rejection, &manifest.body)?,
            }
        };
        let was_autoscaled = item
            .earlier
            .is_some_and(|earlier| earlier.autoscaled || earlier.autoscaler_gone);
        present.autoscaled = prediction.is_autoscaled;
        present.autoscaler_gone = was_autoscaled && prediction.has_stray_replicas;
        present.added_fields = prediction.added_fields;
        present.dropped_fields.clone_from(&manifest.dropped_fields);
        present.warnings = self
            .current_warnings(&manifest, live, prediction.warnings, item.earlier)
            .await;
        let Prediction { verdict, target, .. } = prediction;
        if verdict == Verdict::Same {
            return Ok((Live::Present(present), None));
        }
        if verdict == Verdict::Differs && may_read_again && version(&target) != version(live) {
            return Err(ApiRejection::Conflict("it changed while it was compared".into()));
        }
        // Apps, sets and projects are not cached, because reading them from the table is cheap.
        if verdict == Verdict::Differs && !present.terminating && !self.is_virtual(key) {
            self.session.compared_objects.keep(key, live);
        }
        Ok((
            Live::Present(Present { verdict, ..present }),
            Some(self.shown(key, Some(live), Some(&target))),
        ))
    }

    /// An object that has a note is shown even if it has no diff.
    fn with_note(&self, resource: &Resource, diff: Option<ObjectDiff>) -> Option<ObjectDiff> {
        let note = resource.note();
        if note.is_empty() {
            return diff;
        }
        let is_synced = matches!(resource.live, Live::Expired(_));
        let diff = diff.or_else(|| (!is_synced).then(|| self.shown(&resource.key, None, None)))?;
        Some(ObjectDiff { note, ..diff })
    }

    fn absent(&self, item: &Item<'_>) -> Finding {
        let manifest = item.manifest.as_ref().filter(|_| item.if_absent == Live::Absent);
        (
            item.if_absent.clone(),
            manifest.map(|(manifest, _)| self.shown(item.key, None, Some(&manifest.body))),
        )
    }

    fn shown(&self, key: &ObjectKey, live: Option<&Value>, target: Option<&Value>) -> ObjectDiff {
        self.session.secrecy().shown(key, live, target)
    }
}

fn version(object: &Value) -> Option<&Value> {
    object.pointer("/metadata/resourceVersion")
}

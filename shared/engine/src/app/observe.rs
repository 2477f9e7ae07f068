//! Reading an app's objects, and letting the API server judge how they differ.

use std::collections::{BTreeMap, BTreeSet};

use coracle_cluster::Versions;
use coracle_core::{
    Digest,
    comparison::{Live, Present, Refusal, Resource, Verdict},
    discovery,
    object::{Desired, Manifest, differs, shown},
    records::Inventory,
};
use coracle_protocol::{ApiResource, AppName, Fault, ObjectKey, Subject, api::ObjectDiff, shorten};
use coracle_store::{StoreError, slots};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;

use super::judge::Judge;
use crate::{access::table_fault, step::FAN_OUT};

/// Fewer objects of one kind in one namespace are cheaper to read one by one.
const WORTH_A_LIST: usize = 3;
/// How often an object is read again because it moved between its read and its dry run.
const READS: usize = 3;

/// What is known of each object from an earlier comparison, and whether to dry-run it all the same.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) resources: BTreeMap<ObjectKey, Resource>,
    pub(super) distrusted: bool,
}

struct Item<'a> {
    key: &'a ObjectKey,
    api_version: &'a str,
    /// With its digest. `None` once it has left Git.
    manifest: Option<(&'a Manifest, Digest)>,
    remembered: Option<&'a Present>,
    /// What its absence would mean.
    if_absent: Live,
}

type Lists<'a> = BTreeMap<(&'a ApiResource, &'a str), Versions>;
type Finding = (Live, Option<ObjectDiff>);

impl Judge<'_> {
    /// Every object that is wanted or is in the inventory, in the order of their keys. Hooks count only when `deleting`.
    pub(super) async fn observe(
        &self,
        desired: &Desired,
        inventory: &Inventory,
        memory: &Memory,
        deleting: bool,
    ) -> Result<(Vec<Resource>, Vec<ObjectDiff>), Fault> {
        let cluster = &self.session.key;
        let wanted = desired.manifests.iter().map(|(key, manifest)| {
            let (digest, before) = (self.digest(manifest), memory.resources.get(key));
            let remembered = before.and_then(|resource| resource.remembered(&digest)).filter(|_| !memory.distrusted);
            let (job, entry) = (self.job(manifest), inventory.get(cluster, key));
            let if_absent =
                manifest.ttl().zip(entry.filter(|entry| entry.ran == job)).map_or(Live::Absent, |(ttl, entry)| {
                    Live::of_missing_job(before, ttl, self.step.now().since(entry.recorded_at))
                });
            Item { key, api_version: manifest.api_version(), manifest: Some((manifest, digest)), remembered, if_absent }
        });
        let surplus = inventory.within(cluster).filter(|(key, entry)| {
            let spared = desired.manifests.contains_key(key) || (!deleting && (entry.hook || desired.spares(key)));
            !spared && !self.customs.config.excludes(cluster, key)
        });
        let surplus = surplus.map(|(key, entry)| Item {
            key,
            api_version: &entry.api_version,
            manifest: None,
            remembered: None,
            if_absent: Live::Absent,
        });
        let mut items: Vec<_> = wanted.chain(surplus).collect();
        items.sort_by_key(|item| item.key);

        let lists = self.list(&items).await;
        let looks: Vec<_> = items.iter().map(|item| self.look(item, &lists).boxed()).collect();
        let findings: Vec<Finding> = stream::iter(looks).buffered(FAN_OUT).collect().await;
        let (mut resources, mut diffs) = (Vec::new(), Vec::new());
        let mut wants = BTreeMap::new();
        for (item, (mut live, mut diff)) in items.iter().zip(findings) {
            if let (Live::Present(present), Some(_)) = (&mut live, &item.manifest)
                && let Some(owner) = present.owner.clone().filter(|owner| *owner != self.app.name)
            {
                if !wants.contains_key(&owner) {
                    wants.insert(owner.clone(), self.wanted_by(&owner).await.map_err(table_fault)?);
                }
                if wants.get(&owner).is_some_and(|keys| keys.contains(item.key)) {
                    (present.verdict, diff) = (Verdict::Claimed(owner), None);
                }
            }
            let wanted = item.manifest.as_ref().map(|(_, digest)| digest.clone());
            let job = item.manifest.as_ref().and_then(|(manifest, _)| self.job(manifest));
            let resource =
                Resource { key: item.key.clone(), api_version: item.api_version.to_owned(), wanted, job, live };
            let (note, synced) = (resource.note(), matches!(resource.live, Live::Expired(_)));
            let diff = diff.or_else(|| (!note.is_empty() && !synced).then(|| shown(item.key, None, None)));
            diffs.extend(diff.map(|diff| ObjectDiff { note, ..diff }));
            resources.push(resource);
        }
        Ok((resources, diffs))
    }

    /// What another app wanted in this cluster at its last comparison. It has let go of everything else.
    pub(super) async fn wanted_by(&self, other: &AppName) -> Result<BTreeSet<ObjectKey>, StoreError> {
        let state = self.step.store.value(&slots::app_states().slot(other)).await?;
        let comparison = state.and_then(|state| state.comparison).filter(|found| found.cluster == self.session.key);
        let resources = comparison.map(|found| found.resources);
        let resources = self.step.store.blob_or_default(&Subject::App(other.clone()), resources.as_ref()).await?;
        Ok(resources.into_iter().filter(|one| one.wanted.is_some()).map(|one| one.key).collect())
    }

    fn kind(&self, item: &Item<'_>) -> Option<&ApiResource> {
        discovery::readable(&self.session.discovery, item.key, item.api_version).ok().flatten()
    }

    /// A list that fails is left out: its objects are then read one by one, which may be allowed or will say why not.
    async fn list<'a>(&'a self, items: &'a [Item<'a>]) -> Lists<'a> {
        let mut counts = BTreeMap::<_, usize>::new();
        for (resource, item) in items.iter().filter_map(|item| Some((self.kind(item)?, item))) {
            *counts.entry((resource, item.key.namespace.as_str())).or_default() += 1;
        }
        let groups = counts.into_iter().filter(|(_, count)| *count >= WORTH_A_LIST);
        let lists: Vec<_> = groups
            .map(|(group, _)| {
                self.session.cluster.versions(group.0, group.1).map(move |list| Some((group, list.ok()?))).boxed()
            })
            .collect();
        let lists = stream::iter(lists).buffer_unordered(FAN_OUT).take_until(tokio::time::sleep(self.step.time_left()));
        lists.collect::<Vec<_>>().await.into_iter().flatten().collect()
    }

    async fn look(&self, item: &Item<'_>, lists: &Lists<'_>) -> Finding {
        let key = item.key;
        let list = self.kind(item).and_then(|resource| lists.get(&(resource, key.namespace.as_str())));
        match (list.map(|list| list.get(&(key.namespace.clone(), key.name.clone()))), item.remembered) {
            (Some(None), _) => absent(item),
            (Some(Some(version)), Some(known)) if known.resource_version == *version => {
                (Live::Present(known.clone()), None)
            }
            _ => {
                let read = self.read(item).map(|found| found.map_err(Refusal::into_fault));
                self.step.in_time("the comparison", read).await.unwrap_or_else(|fault| (Live::Unknown(fault), None))
            }
        }
    }

    async fn read(&self, item: &Item<'_>) -> Result<Finding, Refusal> {
        let key = item.key;
        for reads_left in (0..READS).rev() {
            let Some(live) = self.session.get(key, item.api_version).await? else { break };
            let mut present = self.present(key, &live).await?;
            let Some((manifest, _)) = &item.manifest else {
                return Ok((
                    Live::Present(Present { verdict: Verdict::Differs, ..present }),
                    Some(shown(key, Some(&live), None)),
                ));
            };
            if let Some(known) = item.remembered.filter(|known| known.fingerprint == present.fingerprint) {
                return Ok((Live::Present(Present { overruled: known.overruled, ..present }), None));
            }
            let outgoing;
            (outgoing, present.overruled) = self.outgoing(manifest, &live).await?;
            let validate = self.app.options.validates(&manifest.directives);
            let predicted = self.session.dry_run(manifest, &outgoing, Some(&live), validate).await;
            // A whole object leaves nothing behind that would have to be predicted away.
            let predicted =
                predicted.map(|result| if outgoing.whole { result } else { manifest.takeover.predict(result) });
            let (verdict, target) = match predicted {
                Ok(predicted) if !differs(&live, &predicted) => return Ok((Live::Present(present), None)),
                Ok(predicted) if reads_left > 0 && version(&predicted) != version(&live) => continue,
                Err(Refusal::Conflict(_)) if reads_left > 0 => continue,
                Ok(predicted) => (Verdict::Differs, predicted),
                Err(Refusal::Immutable(cause)) => (Verdict::Immutable(shorten(&cause)), outgoing.body),
                Err(Refusal::Invalid(cause)) if outgoing.may_cure(&cause) => {
                    (Verdict::Obstructed(shorten(&cause)), outgoing.body)
                }
                Err(Refusal::Invalid(cause) | Refusal::NotServed(cause)) => {
                    (Verdict::Refused(shorten(&cause)), outgoing.body)
                }
                Err(other) => return Err(other),
            };
            return Ok((Live::Present(Present { verdict, ..present }), Some(shown(key, Some(&live), Some(&target)))));
        }
        Ok(absent(item))
    }
}

fn version(object: &Value) -> Option<&Value> {
    object.pointer("/metadata/resourceVersion")
}

fn absent(item: &Item<'_>) -> Finding {
    let manifest = item.manifest.as_ref().filter(|_| item.if_absent == Live::Absent);
    (item.if_absent.clone(), manifest.map(|(manifest, _)| shown(item.key, None, Some(&manifest.body))))
}

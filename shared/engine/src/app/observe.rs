//! Reading an app's objects, and letting the API server judge how they differ.

use std::collections::{BTreeMap, BTreeSet};

use coracle_cluster::Versions;
use coracle_core::{
    Digest, Hasher,
    comparison::{Live, Present, Refusal, Resource, Verdict},
    definition::App,
    discovery,
    object::{Desired, Manifest, differs, shown, without_hand_edits},
    records::Inventory,
};
use coracle_protocol::{ApiResource, AppName, Fault, ObjectKey, Subject, api::ObjectDiff};
use coracle_store::{StoreError, slots};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::Value;

use crate::{
    access::table_fault,
    session::{Session, refusal, target},
    step::{FAN_OUT, Step},
};

/// Fewer objects of one kind in one namespace are cheaper to read one by one.
const WORTH_A_LIST: usize = 3;
/// How often an object is read again because it moved between its read and its dry run.
const READS: usize = 3;

pub(super) struct Observer<'a> {
    pub(super) step: &'a Step<'a>,
    pub(super) session: &'a Session,
    pub(super) hasher: &'a Hasher,
    pub(super) app: &'a App,
}

struct Item<'a> {
    key: &'a ObjectKey,
    api_version: &'a str,
    /// With its digest. `None` once it has left Git.
    manifest: Option<(&'a Manifest, Digest)>,
    remembered: Option<&'a Present>,
}

type Lists<'a> = BTreeMap<(&'a ApiResource, &'a str), Versions>;
type Finding = (Live, Option<ObjectDiff>);

impl Observer<'_> {
    /// Every object that is wanted or is in the inventory, in the order of their keys.
    pub(super) async fn observe(
        &self,
        desired: &Desired,
        inventory: &Inventory,
        memory: &BTreeMap<ObjectKey, Resource>,
    ) -> Result<(Vec<Resource>, Vec<ObjectDiff>), Fault> {
        let wanted = desired.manifests.iter().map(|(key, manifest)| {
            let digest = self.hasher.value(&manifest.body);
            let remembered = memory.get(key).and_then(|resource| resource.remembered(&digest));
            Item { key, api_version: manifest.api_version(), manifest: Some((manifest, digest)), remembered }
        });
        let surplus = inventory.within(&self.session.key).filter(|(key, _)| !desired.manifests.contains_key(key));
        let surplus =
            surplus.map(|(key, entry)| Item { key, api_version: &entry.api_version, manifest: None, remembered: None });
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
                    (present.verdict, diff) = (Verdict::Claimed(owner), Some(shown(item.key, None, None)));
                }
            }
            let wanted = item.manifest.as_ref().map(|(_, digest)| digest.clone());
            let resource = Resource { key: item.key.clone(), api_version: item.api_version.to_owned(), wanted, live };
            let note = resource.note();
            let diff = diff.or_else(|| (!note.is_empty()).then(|| shown(item.key, None, None)));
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

    fn resource(&self, item: &Item<'_>) -> Option<&ApiResource> {
        discovery::readable(&self.session.discovery, item.key, item.api_version).ok().flatten()
    }

    /// A list that fails is left out: its objects are then read one by one, which may be allowed or will say why not.
    async fn list<'a>(&'a self, items: &'a [Item<'a>]) -> Lists<'a> {
        let mut counts = BTreeMap::<_, usize>::new();
        for (resource, item) in items.iter().filter_map(|item| Some((self.resource(item)?, item))) {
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
        let list = self.resource(item).and_then(|resource| lists.get(&(resource, key.namespace.as_str())));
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
            let present = Present::new(key, &live, Verdict::Same, self.hasher);
            let differing = |verdict, target| {
                Ok((Live::Present(Present { verdict, ..present.clone() }), Some(shown(key, Some(&live), target))))
            };
            let Some((manifest, _)) = &item.manifest else { return differing(Verdict::Differs, None) };
            if item.remembered.is_some_and(|known| known.fingerprint == present.fingerprint) {
                return Ok((Live::Present(present), None));
            }
            match self.predict(manifest, &live).await {
                Ok(predicted) if !differs(&live, &predicted) => return Ok((Live::Present(present), None)),
                Ok(predicted) if reads_left > 0 && version(&predicted) != version(&live) => {}
                Ok(predicted) => return differing(Verdict::Differs, Some(&predicted)),
                Err(Refusal::Invalid(cause)) => {
                    return differing(Verdict::Refused(coracle_protocol::shorten(&cause)), Some(&manifest.body));
                }
                Err(other) => return Err(other),
            }
        }
        Ok(absent(item))
    }

    /// What a sync would leave.
    async fn predict(&self, manifest: &Manifest, live: &Value) -> Result<Value, Refusal> {
        let resource = discovery::writable(&self.session.discovery, &manifest.key, manifest.api_version());
        let resource = resource.map_err(|fault| Refusal::Invalid(fault.message))?;
        let validate = self.app.options.validates(&manifest.directives);
        let predicted = self.session.cluster.dry_run(target(resource, &manifest.key), &manifest.body, validate).await;
        predicted.map(without_hand_edits).map_err(|error| refusal(error, [&manifest.body, live]))
    }
}

fn version(object: &Value) -> Option<&Value> {
    object.pointer("/metadata/resourceVersion")
}

fn absent(item: &Item<'_>) -> Finding {
    (Live::Absent, item.manifest.as_ref().map(|(manifest, _)| shown(item.key, None, Some(&manifest.body))))
}

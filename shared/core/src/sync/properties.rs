//! Seeded properties of the planner, against a model of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::ObjectKey;
use fastrand::Rng;
use serde_json::Value;

use super::{Action, Entry, Inventory, NextAction, OperationKind, Progress, Task, next_action, tests::plan};
use crate::{
    Hasher, Json,
    diff::{Live, Present, Resource, Verdict},
    fixtures::{at, crd, desired, object, placement},
    k8s::object::Desired,
};

const SEEDS: u64 = 64;
const KINDS: [(&str, &str); 6] = [
    ("v1", "ConfigMap"),
    ("v1", "Namespace"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Service"),
    ("apps/v1", "Deployment"),
    ("example.test/v1", "Widget"),
];

/// Picks from a small set of objects, so that a render often overlaps with what an earlier one left.
fn render(random: &mut Rng) -> Vec<Value> {
    let mut objects = vec![crd("Namespaced")];
    for ((api_version, kind), name) in KINDS
        .into_iter()
        .flat_map(|kind| ["a", "b", "prod"].map(|name| (kind, name)))
    {
        let mut object = object(api_version, kind, name);
        object.put(&["spec"], random.u8(..2).into());
        let mut annotate = |name: &str, value: String| {
            object.annotate(&format!("argocd.argoproj.io/{name}"), value);
        };
        annotate("sync-wave", random.i8(-1..3).to_string());
        match random.u8(..12) {
            0 => annotate("sync-options", "Prune=false".into()),
            1 => annotate("sync-options", "PruneLast=true".into()),
            2 => annotate("hook", random.choice(["PreSync", "PostSync", "Skip"]).unwrap().into()),
            _ => {}
        }
        objects.extend(random.bool().then_some(object));
    }
    objects
}

#[derive(Default)]
struct Model {
    objects: BTreeMap<ObjectKey, Value>,
    inventory: Inventory,
    uids: u32,
}

impl Model {
    fn write(&mut self, key: &ObjectKey, mut body: Value) -> String {
        self.uids += 1;
        let uid = self
            .objects
            .get(key)
            .map_or_else(|| self.uids.to_string(), |live| live.text("/metadata/uid").to_owned());
        body.put(&["metadata", "uid"], uid.clone().into());
        self.objects.insert(key.clone(), body);
        uid
    }

    /// Simulates other writers, who add objects (some with our tracking annotation) and delete, replace or adopt ours.
    fn disturb(&mut self, random: &mut Rng) {
        for (key, mut manifest) in desired(&render(random)).manifests {
            let exists = self.objects.contains_key(&key);
            match random.u8(..8) {
                0 => drop(self.objects.remove(&key)),
                1 => {
                    self.objects.remove(&key);
                    self.write(&key, manifest.body);
                }
                2 => {
                    manifest
                        .body
                        .cut("/metadata/annotations", "argocd.argoproj.io/tracking-id");
                    self.write(&key, manifest.body);
                }
                3 if !exists => drop(self.write(&key, manifest.body)),
                _ => {}
            }
        }
    }

    fn compare(&mut self, desired: &Desired) -> Vec<Resource> {
        let place = placement();
        let hasher = Hasher::public();
        let surplus = self
            .inventory
            .within(&place.cluster)
            .map(|(key, _)| key)
            .filter(|key| !desired.spares(key));
        let keys: BTreeSet<_> = desired.manifests.keys().chain(surplus).cloned().collect();
        let resource = |key: ObjectKey| {
            let manifest = desired.manifests.get(&key);
            let live = self.objects.get(&key).map_or(Live::Absent, |live| {
                let same = manifest.is_some_and(|manifest| !crate::k8s::object::differs(live, &manifest.body));
                Live::Present(Present {
                    health: None,
                    ..Present::new(&key, live, if same { Verdict::Same } else { Verdict::Differs }, &hasher)
                })
            });
            Resource {
                key,
                api_version: "v1".into(),
                desired: manifest.map(|manifest| hasher.value(&manifest.body)),
                job: None,
                live,
            }
        };
        let mut resources = keys.into_iter().map(resource).collect();
        self.inventory.settle(&place.cluster, &place.app, &mut resources, at(0));
        resources
    }

    /// Runs a plan, and returns the objects that it deleted.
    fn carry_out(&mut self, desired: &Desired, mut tasks: Vec<Task>) -> Vec<(ObjectKey, Value)> {
        let mut deleted = Vec::new();
        loop {
            let batch = match next_action(&tasks, &BTreeSet::new()) {
                NextAction::Write(batch) | NextAction::Check(batch) => batch,
                NextAction::End(outcome) if outcome.reason.is_none() => return deleted,
                stuck => panic!("{stuck:?}"),
            };
            for index in batch {
                let task = &mut tasks[index];
                task.progress = match (&task.progress, &task.action) {
                    (&Progress::Unchecked(exemptions), _) => {
                        exemptions.judge(task, None);
                        continue;
                    }
                    (_, action) => {
                        if let Action::Apply { .. } = action {
                            let uid = self.write(&task.key, desired.manifests[&task.key].body.clone());
                            self.inventory
                                .record(&placement().cluster, &task.key, Entry::new("v1", Some(uid), at(0)));
                        } else if let Action::Prune { .. } = action {
                            deleted.extend(self.objects.remove_entry(&task.key));
                        }
                        Progress::Done(String::new())
                    }
                };
            }
        }
    }
}

/// Runs a few syncs for each seed, and calls `check` with the render, model and operation kind of each.
fn for_many_syncs(mut check: impl FnMut(&mut Rng, &[Value], &mut Model, OperationKind)) {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let mut model = Model::default();
        println!("seed {seed}");
        for _ in 0..4 {
            model.disturb(&mut random);
            let kinds = [
                OperationKind::Sync { prune: true },
                OperationKind::Sync { prune: false },
                OperationKind::Heal { prune: true },
                OperationKind::Confirm,
            ];
            let objects = render(&mut random);
            let kind = random.choice(kinds).unwrap();
            check(&mut random, &objects, &mut model, kind);
        }
    }
}

#[test]
fn after_a_plan_is_carried_out_the_next_has_nothing_to_do() {
    let mut busy = 0;
    for_many_syncs(|_, objects, model, kind| {
        let desired = desired(objects);
        let first = plan(&desired, &model.compare(&desired), kind);
        busy += u64::from(first.needed);
        model.carry_out(&desired, first.tasks);
        let next = plan(&desired, &model.compare(&desired), kind);
        assert!(
            !next.needed && next.tasks.iter().all(|task| task.is_hook() || !task.writes()),
            "{next:?}"
        );
    });
    assert!(busy > SEEDS);
}

#[test]
fn nothing_is_deleted_but_the_very_objects_in_the_inventory() {
    let mut deletions = 0;
    for_many_syncs(|_, objects, model, kind| {
        let desired = desired(objects);
        let recorded = model.inventory.clone();
        let tasks = plan(&desired, &model.compare(&desired), kind).tasks;
        for (key, live) in model.carry_out(&desired, tasks) {
            let entry = recorded.get(&placement().cluster, &key).unwrap();
            assert_eq!(entry.uid.as_deref(), Some(live.text("/metadata/uid")));
            assert!(!desired.manifests.contains_key(&key) && !live.to_string().contains("Prune=false"));
            assert!(live.to_string().contains("shop:"), "it is not stamped as ours: {live}");
            assert_eq!(crate::k8s::object::stores_data(&key), kind == OperationKind::Confirm);
            deletions += 1;
        }
    });
    assert!(deletions > SEEDS);
}

#[test]
fn the_order_of_the_render_does_not_change_the_plan() {
    for_many_syncs(|random, objects, model, kind| {
        let mut shuffled = objects.to_vec();
        random.shuffle(&mut shuffled);
        let one = desired(objects);
        let other = desired(&shuffled);
        let planned = plan(&one, &model.compare(&one), kind);
        assert_eq!(planned, plan(&other, &model.compare(&other), kind));
        model.carry_out(&one, planned.tasks);
    });
}

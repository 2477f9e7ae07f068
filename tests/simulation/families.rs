//! Random histories of a parent app and two children, with a dependency between them and automatic rollbacks.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{AppStatus, Application, Clock, ConditionType, OperationPhase, Revision, SyncStatus};
use coracle_store::keys;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    git::{Folder, hook, object},
    promises::SKEW,
    seeds::{LONGEST_LINGER, Weather, is_well, under_every_seed},
    world::{A_WHILE, MAIN, SYNC_TIMEOUT, URL, World, application, child_app, simulate},
};

const USUAL_SEEDS: u64 = 30;
const CHILDREN: [&str; 2] = ["db", "web"];

struct Family<'a> {
    world: &'a World,
    random: Rng,
    /// The commits that changed the children's specs. Each commit puts its index in this list into those specs.
    editions: Vec<Revision>,
    rollbacks: BTreeSet<String>,
}

impl Family<'_> {
    fn push(&mut self, app: &str, folder: Vec<Value>) {
        let message = self.world.push_quietly(URL, MAIN, app, Folder::Objects(folder));
        if self.random.u8(0..5) > 0 {
            self.world.announce(message);
        }
    }

    fn push_parent(&mut self, sound: bool) {
        let edition = self.editions.len().to_string();
        let mut objects: Vec<_> = CHILDREN.map(child_app).into();
        for child in &mut objects {
            child["metadata"]["annotations"] = json!({"coracle/auto-rollback": "true"});
            child["spec"]["info"] = json!([{"name": "edition", "value": edition}]);
        }
        objects[1]["metadata"]["annotations"]["coracle/depends-on"] = "db".into();
        objects[1]["metadata"]["annotations"]["argocd.argoproj.io/sync-wave"] = self.random.u8(0..2).to_string().into();
        let image = if sound {
            "fine"
        } else {
            self.random.choice(["fail", "never-start"]).unwrap()
        };
        objects.extend((!sound || self.random.bool()).then(|| hook("APP-pre", "PreSync", image, "BeforeHookCreation")));
        self.push("root", objects);
        self.editions.push(self.world.head());
    }

    fn push_child(&mut self, app: &str, sound: bool) {
        let value = self.random.u32(..).to_string();
        let stuck = !sound && self.random.bool();
        let mut objects = vec![
            object("ConfigMap", "APP-a", &value, 0),
            object("Deployment", "APP-pods", if stuck { "never-start" } else { &value }, 0),
        ];
        objects.extend((!sound && !stuck).then(|| hook("APP-post", "PostSync", "fail", "BeforeHookCreation")));
        self.push(app, objects);
    }

    /// Checks that no wait outlasts its deadline, and that no child is Synced at a commit that replaces its spec.
    async fn check(&mut self) -> Vec<AppStatus> {
        let world = self.world;
        let mut statuses = Vec::new();
        for name in ["root", "db", "web"] {
            let Ok(Application { spec, status, .. }) =
                serde_json::from_value(world.get(&format!("applications/{name}")).await)
            else {
                continue;
            };
            if let Some(operation) = status
                .operation_state
                .as_ref()
                .filter(|operation| operation.phase == OperationPhase::Running)
            {
                assert!(
                    world.fate.now().since(operation.started_at) <= SYNC_TIMEOUT * 2 + SKEW,
                    "`{name}` waits past its deadline"
                );
            }
            let state = world
                .store
                .value(&keys::app_states().item(&name.parse().unwrap()))
                .await
                .unwrap()
                .unwrap_or_default();
            self.rollbacks.extend(
                state
                    .operation
                    .filter(|operation| operation.flags.is_auto_rollback)
                    .map(|operation| operation.id),
            );
            let is_green =
                status.sync.status == SyncStatus::Synced && status.condition(&ConditionType::AncestorWarning).is_none();
            if let Some(edition) = spec["info"][0]["value"].as_str().filter(|_| is_green) {
                let replaced_at = self.editions.get(edition.parse::<usize>().unwrap() + 1);
                assert!(
                    replaced_at.is_none_or(|at| status.sync.revision.as_ref() < Some(at)),
                    "`{name}` is green under an old spec: {}",
                    json!(status)
                );
            }
            statuses.push(status);
        }
        world.fate.assert_no_breach();
        statuses
    }

    async fn watch(&mut self, span: Duration) {
        for _ in 0..8 {
            self.world.run_for(span / 8).await;
            self.check().await;
        }
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&[AppStatus]) -> bool) {
        for _ in 0..100 {
            let all = self.check().await;
            if all.len() == 3 && holds(&all) {
                return;
            }
            self.world.run_for(A_WHILE).await;
        }
        panic!("{what} never came: {}", json!(self.check().await));
    }

    async fn push_fixes(&mut self) {
        self.push_parent(true);
        for child in CHILDREN {
            self.push_child(child, true);
        }
        let head = Some(self.world.head());
        self.until("the end of every wait", |all| {
            all.iter().all(|status| is_well(status) && status.sync.revision == head)
        })
        .await;
    }

    async fn event(&mut self) {
        let child = self.random.choice(CHILDREN).unwrap();
        let sound = self.random.bool();
        match self.random.u8(0..8) {
            0..3 => self.push_parent(sound),
            3..6 => self.push_child(child, sound),
            6 => drop(self.world.command(child, "refresh", json!({})).await),
            _ => drop(
                self.world
                    .command("root", if sound { "resume" } else { "pause" }, json!({}))
                    .await,
            ),
        }
        let longest = self.random.choice([400, 3000, 3000, 20_000, 400_000]).unwrap();
        let span = Duration::from_millis(self.random.u64(0..longest));
        self.watch(span).await;
    }
}

fn run(seed: u64) {
    simulate(seed, async |world| {
        let mut family = Family {
            world,
            random: Rng::with_seed(!seed),
            editions: Vec::new(),
            rollbacks: BTreeSet::new(),
        };
        world.skew_clocks(if family.random.bool() { SKEW } else { Duration::ZERO });
        world.push_quietly(URL, MAIN, "*", Folder::Malformed);
        world.define(&[application("root", URL)]).await;
        family.push_fixes().await;

        let weather = Weather::random(&mut family.random);
        world.fate.direct(move |call, random| weather.blow(call, random));
        for _ in 0..family.random.u8(1..5) {
            family.event().await;
        }
        world.fate.relent();
        world.command("root", "resume", json!({})).await;
        family.watch(Duration::from_secs(LONGEST_LINGER)).await;
        family.push_fixes().await;

        // With the faults stopped, a bad commit to the dependency is rolled back once, and blocks the dependent app.
        let good = world.contents();
        let before = family.rollbacks.len();
        family.push_child("db", false);
        family.push_child("web", true);
        let is_back = |status: &AppStatus| {
            status
                .condition(&ConditionType::RolledBackWarning)
                .is_some_and(|why| why.starts_with("it was"))
        };
        family.until("the rollback", |all| is_back(&all[1])).await;
        family.watch(SYNC_TIMEOUT + A_WHILE).await;
        assert_eq!((world.contents(), family.rollbacks.len()), (good, before + 1));
        assert!(
            family.check().await[2]
                .operation_state
                .as_ref()
                .unwrap()
                .message
                .contains("the app `db`")
        );
    });
}

#[test]
fn every_wait_in_an_app_hierarchy_ends_under_every_seed() {
    under_every_seed(USUAL_SEEDS, run);
}

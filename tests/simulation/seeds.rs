//! Random histories. `SEEDS=N` or `SEEDS=FROM..TO` selects the seeds, and `TRACE=1` prints the trace of a failure.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::Range,
    panic,
    sync::{Arc, Mutex},
    time::Duration,
};

use coracle_protocol::{AppStatus, Clock, ConditionType, HealthStatus, OperationPhase, SyncStatus};
use fastrand::Rng;
use serde_json::json;

use crate::{
    fate::{Call, InjectedFault, Port, lines_with},
    git::{Folder, hook, maps, object, value_of},
    promises::{Reader, SKEW, divergence},
    stories::count,
    world::{A_WHILE, MAIN, MINUTE, URL, World, application, settings, simulate},
};

/// These take about a minute, unoptimised, on two cores.
const USUAL_SEEDS: u64 = 100;
const OTHER_URL: &str = "https://git.example.test/other";
const APPS: [(&str, &str); 3] = [("one", URL), ("two", URL), ("apart", OTHER_URL)];
pub(crate) const LONGEST_LINGER: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Policy {
    Heals,
    Syncs,
    Manual,
}

/// Fault rates, per thousand calls. Each seed enables only some faults, which finds more bugs than enabling all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Weather {
    table: u32,
    queue: u32,
    git: u32,
    cluster: u32,
    deaths: u32,
    freezes: u32,
    /// Whether rendering [`Folder::Deadly`] kills the whole process. Otherwise it panics.
    out_of_memory: bool,
    /// A call hangs if its description contains one of these texts.
    down: BTreeSet<&'static str>,
}

impl Weather {
    pub(crate) fn random(random: &mut Rng) -> Self {
        let mut some = |most| if random.bool() { random.u32(1..=most) } else { 0 };
        let [table, queue, git, cluster, deaths, freezes] = [250, 400, 200, 150, 15, 15].map(&mut some);
        Self {
            table,
            queue,
            git,
            cluster,
            deaths,
            freezes,
            out_of_memory: random.bool(),
            down: BTreeSet::new(),
        }
    }

    pub(crate) fn blow(&self, call: &Call, random: &mut Rng) -> Option<InjectedFault> {
        // Cluster writes are rare and are the calls that can do harm, so they get ten times the deaths and freezes.
        let risky = call.port == Port::Cluster && call.writes;
        let dice = random.u32(0..1000);
        let [deaths, freezes] = [self.deaths, self.freezes].map(|rate| if risky { rate * 10 } else { rate });
        let faults = [self.table, self.queue, self.git, self.cluster][call.port as usize];
        let blows: &[InjectedFault] = match dice {
            _ if self.down.iter().any(|text| call.what.contains(text)) => &[InjectedFault::Hang],
            _ if call.what.contains("deadly") => {
                if self.out_of_memory {
                    &[InjectedFault::DieBefore]
                } else {
                    &[InjectedFault::Panic]
                }
            }
            _ if dice < deaths => &[InjectedFault::DieBefore, InjectedFault::DieAfter],
            _ if dice < deaths + freezes => &[InjectedFault::Freeze(Duration::from_secs(random.u64(5..110)))],
            _ if dice >= deaths + freezes + faults => &[],
            _ if risky => &[
                InjectedFault::Refuse,
                InjectedFault::LoseReply,
                InjectedFault::Linger(Duration::from_secs(random.u64(1..LONGEST_LINGER))),
            ],
            _ if call.port == Port::Cluster => &[
                InjectedFault::Refuse,
                InjectedFault::LoseReply,
                InjectedFault::Slow(Duration::from_secs(9)),
            ],
            _ => &[InjectedFault::Refuse, InjectedFault::LoseReply],
        };
        random.choice(blows).copied()
    }
}

/// Returns a random folder. With `sound`, the folder can always be deployed.
fn folder(random: &mut Rng, sound: bool) -> Folder {
    let mut objects = vec![object("ConfigMap", "APP-base", "0", 0)];
    if random.bool() {
        objects[0]["data"]["optional"] = "stated".into();
    }
    for (kind, name) in [
        ("ConfigMap", "APP-a"),
        ("ConfigMap", "APP-b"),
        ("Secret", "APP-key"),
        ("Deployment", "APP-web"),
    ] {
        let stuck = kind == "Deployment" && !sound && random.u8(0..4) == 0;
        let value = if stuck {
            "never-start".into()
        } else {
            random.u8(0..3).to_string()
        };
        objects.extend((random.u8(0..3) > 0).then(|| object(kind, name, &value, random.usize(0..3))));
    }
    for (name, phase) in [("APP-pre", "PreSync"), ("APP-post", "PostSync")] {
        let image = if sound {
            "fine"
        } else {
            random.choice(["fine", "fine", "fail", "never-start"]).unwrap()
        };
        let policy = random.choice(["BeforeHookCreation", "HookSucceeded"]).unwrap();
        objects.extend((random.u8(0..4) == 0).then(|| hook(name, phase, image, policy)));
    }
    match random.u8(0..16) {
        _ if sound => {}
        0 => return Folder::Malformed,
        1 => return Folder::Deadly,
        2 => objects.clear(),
        3..6 => objects.push(object("ConfigMap", "shared", "APP", 1)),
        _ => {}
    }
    Folder::Objects(objects)
}

struct History<'a> {
    world: &'a World,
    random: Rng,
    reader: Reader,
    touched: BTreeSet<usize>,
    paused: BTreeSet<usize>,
    weather: Arc<Mutex<Weather>>,
    /// Whether the faults are confined to the first repository and its apps.
    local: bool,
    /// The third app takes part only if `local` is set.
    apps: &'static [(&'static str, &'static str)],
    policies: [Policy; 3],
    /// The last folder of each app that could be deployed, to revert to.
    sound: [Folder; 3],
}

impl History<'_> {
    async fn begin(world: &World, seed: u64) -> History<'_> {
        let mut random = Rng::with_seed(!seed);
        let local = random.u8(0..8) == 0;
        let apps = &APPS[..if local { 3 } else { 2 }];
        let mut policy = || {
            random
                .choice([Policy::Heals, Policy::Syncs, Policy::Syncs, Policy::Manual])
                .unwrap()
        };
        let policies = [policy(), policy(), Policy::Heals];
        let sound = [(); 3].map(|()| folder(&mut random, true));
        let weather = if local {
            Weather::default()
        } else {
            Weather::random(&mut random)
        };
        world.fate.note(format_args!("{policies:?} {weather:?}"));
        world.skew_clocks(if random.bool() { SKEW } else { Duration::ZERO });

        // This object is in no commit but has an app's tracking id, as a copy made by hand would.
        let mut foreign = object("ConfigMap", "foreign", "0", 0);
        foreign["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = "one:/ConfigMap:prod/foreign".into();
        world.outside.cluster().set(foreign);
        let mut manifests: Vec<_> = apps.iter().map(|(app, url)| application(app, url)).collect();
        for (index, (app, url)) in apps.iter().enumerate() {
            world.push_quietly(url, MAIN, app, sound[index].clone());
            let sync_policy = &mut manifests[index]["spec"]["syncPolicy"];
            match policies[index] {
                Policy::Heals => {}
                Policy::Syncs => sync_policy["automated"]["selfHeal"] = false.into(),
                Policy::Manual => *sync_policy = json!({}),
            }
        }
        let weather = Arc::new(Mutex::new(weather));
        let own = weather.clone();
        world
            .fate
            .direct(move |call, random| own.lock().unwrap().blow(call, random));
        world.define(&manifests).await;
        History {
            world,
            random,
            reader: Reader::default(),
            touched: BTreeSet::new(),
            paused: BTreeSet::new(),
            weather,
            local,
            apps,
            policies,
            sound,
        }
    }

    async fn check(&mut self) -> Vec<AppStatus> {
        let mut statuses = Vec::new();
        for (app, _) in self.apps {
            statuses.push(self.reader.check(self.world, app).await);
        }
        statuses
    }

    async fn push(&mut self, index: usize, folder: Folder) {
        let (app, url) = APPS[index];
        let message = self.world.push_quietly(url, MAIN, app, folder);
        for _ in 0..self.random.choice([0, 1, 1, 1, 1, 3]).unwrap() {
            self.world.announce(message.clone());
        }
        if self.policies[index] == Policy::Manual {
            self.world.command(app, "sync", json!({"prune": true})).await;
        }
    }

    async fn event(&mut self) {
        let world = self.world;
        let index = self.random.usize(0..2);
        let app = APPS[index].0;
        match self.random.u8(0..23) {
            0..5 => {
                let folder = folder(&mut self.random, false);
                self.push(index, folder).await;
            }
            5..7 => {
                self.sound[index] = folder(&mut self.random, true);
                self.push(index, self.sound[index].clone()).await;
            }
            7..9 => self.push(index, self.sound[index].clone()).await,
            9..11 => {
                let before = self
                    .reader
                    .check(world, app)
                    .await
                    .operation_state
                    .map(|operation| operation.id);
                let ended = world.command(app, "terminate-op", json!({})).await.0 == 200;
                let after = self.reader.check(world, app).await.operation_state;
                let runs_on =
                    after.is_some_and(|after| Some(after.id) == before && after.phase == OperationPhase::Running);
                assert!(!(ended && runs_on), "`{app}` runs on after terminate-op");
            }
            11 => drop(world.command(app, "sync", json!({"prune": true})).await),
            12 => drop(
                world
                    .command(app, "sync", json!({"prune": true, "rollback": self.random.u8(0..2)}))
                    .await,
            ),
            13 => drop(world.command(app, "refresh", json!({"hard": self.random.bool()})).await),
            14 => drop(
                world
                    .command(
                        app,
                        if self.paused.insert(index) { "pause" } else { "resume" },
                        json!({}),
                    )
                    .await,
            ),
            15 if self.policies[index] == Policy::Heals => {
                let mut cluster = world.outside.cluster();
                cluster
                    .at(world.fate.now())
                    .edit(&format!("{app}-base"), |live| live["data"]["value"] = "edited".into());
            }
            19..23 => self.edit_by_hand(app),
            16 => {
                let host = if self.local || self.random.bool() {
                    URL
                } else {
                    "cluster "
                };
                let down = &mut self.weather.lock().unwrap().down;
                _ = down.remove(host) || down.insert(host);
            }
            17 if !self.local => {
                world.stop_workers(true);
                world.run_for(Duration::from_secs(self.random.u64(1..700))).await;
                self.check().await;
                world.stop_workers(false);
            }
            18 if self.policies[index] != Policy::Manual => {
                world.command(app, "sync-policy", json!({"automated": false})).await;
                world.run_for(Duration::from_millis(self.random.u64(0..5000))).await;
                self.check().await;
                let policy =
                    json!({"automated": true, "prune": true, "selfHeal": self.policies[index] == Policy::Heals});
                while world.command(app, "sync-policy", policy.clone()).await.0 != 202 {}
            }
            _ => {}
        }
        if self.local && self.random.bool() {
            self.deploy_apart().await;
        }
        let longest = self
            .random
            .choice([100, 400, 400, 3000, 3000, 15_000, 45_000, 120_000])
            .unwrap();
        world.run_for(Duration::from_millis(self.random.u64(0..longest))).await;
        self.check().await;
        self.touched.insert(index);
    }

    /// Adds a field that Git never states. It may also become a second manager of the field that Git sometimes drops.
    fn edit_by_hand(&mut self, app: &str) {
        let name = format!(
            "{app}-{}",
            self.random.choice(["base", "base", "a", "key", "web"]).unwrap()
        );
        let is_label = name.ends_with("web") || self.random.bool();
        let shares = self.random.bool();
        let mut cluster = self.world.outside.cluster();
        cluster.at(self.world.fate.now()).edit(&name, |live| {
            let map = if is_label {
                &mut live["metadata"]["labels"]
            } else {
                &mut live["data"]
            };
            map["by-hand"] = "a2VwdA==".into();
            if shares && live["data"]["optional"].is_string() {
                let entry =
                    json!({"manager": "other", "operation": "Apply", "fieldsV1": {"f:data": {"f:optional": {}}}});
                live["metadata"]["managedFields"].as_array_mut().unwrap().push(entry);
            }
        });
    }

    /// Checks that the app `apart` deploys within seconds, whatever is wrong with the other apps.
    async fn deploy_apart(&mut self) {
        let value = self.random.u32(..).to_string();
        self.sound[2] = maps("z", &value);
        self.world
            .announce(self.world.push_quietly(OTHER_URL, MAIN, "apart", self.sound[2].clone()));
        self.world.run_for(A_WHILE).await;
        assert!(
            self.world.contents().contains(&format!("apart-z={value}")),
            "an app was held up by another's fault"
        );
    }

    /// Makes the last pushes under faults, then stops the faults and checks that every app converges.
    async fn converge(&mut self) {
        let world = self.world;
        for index in self.touched.clone() {
            self.push(index, self.sound[index].clone()).await;
        }
        world.run_for(Duration::from_millis(self.random.u64(0..20_000))).await;
        world.fate.relent();
        world.fate.note("the faults stop");
        for index in &self.paused {
            world.command(APPS[*index].0, "resume", json!({})).await;
        }
        let in_flight = !lines_with(&world.fate.trace(), &["Linger", "Freeze"]).is_empty();
        world
            .run_for(if in_flight {
                Duration::from_secs(LONGEST_LINGER)
            } else {
                A_WHILE
            })
            .await;
        // The first sync request may be rejected by the step that reports the last crashes, so two are allowed.
        let mut asked = [0; 3];
        let mut why = String::new();
        for _ in 0..20 {
            let statuses = self.check().await;
            let is_at_head = |index: usize| statuses[index].sync.revision == world.outside.git().head(APPS[index].1);
            let ailing = (0..statuses.len()).find(|&index| !is_well(&statuses[index]) || !is_at_head(index));
            let ailing = ailing.map(|index| format!("{}: {}", APPS[index].0, json!(statuses[index])));
            let unanswered = (!world.all_commands_are_answered().await).then(|| "a command has no answer".into());
            let Some(cause) = ailing.or_else(|| divergence(world, self.apps)).or(unanswered.clone()) else {
                return;
            };
            why = cause;
            for (index, status) in statuses.iter().enumerate().filter(|(_, status)| !is_well(status)) {
                if waits_for_a_person(status, self.policies[index]) && unanswered.is_none() && asked[index] < 2 {
                    asked[index] += 1;
                    world.command(APPS[index].0, "sync", json!({"prune": true})).await;
                }
            }
            world.run_for(MINUTE).await;
        }
        panic!("it did not converge: {why}");
    }

    async fn idle(&mut self) {
        let span = if self.random.u8(0..4) == 0 {
            settings().drift_interval + MINUTE
        } else {
            A_WHILE
        };
        let trace = self.world.run_for(span).await;
        let work = [
            "git render",
            "cluster apply",
            "cluster put",
            "cluster delete",
            "cluster patch",
        ];
        assert_eq!(lines_with(&trace, &work).first(), None, "it worked with nothing to do");
        // A few wake-ups are rechecks for in-doubt writes. Steps are not counted, since SQS redelivers the batches of
        // dead workers.
        let wakes = count(&trace, r#"send {"wake":{"app":"one"}}"#);
        assert!(wakes <= 8, "an app was woken {wakes} times with nothing to do");
        assert!(self.check().await.iter().all(is_well), "an idle app turned bad");
        assert_eq!(value_of(&self.world.outside.cluster().live["foreign"]), "0");
        for (app, _) in self.apps {
            assert_eq!(
                self.world.get(&format!("applications/{app}/diff")).await["items"],
                json!([])
            );
        }
    }
}

fn is_running(status: &AppStatus) -> bool {
    status
        .operation_state
        .as_ref()
        .is_some_and(|operation| operation.phase == OperationPhase::Running)
}

pub(crate) fn is_well(status: &AppStatus) -> bool {
    (status.sync.status, status.health.status, is_running(status)) == (SyncStatus::Synced, HealthStatus::Healthy, false)
}

/// Whether automation deliberately leaves the app OutOfSync, so that it needs a manual sync.
fn waits_for_a_person(status: &AppStatus, policy: Policy) -> bool {
    let error = status.condition(&ConditionType::SyncError);
    let given_up = error.is_some_and(|error| {
        ["terminated by", "timed out"]
            .iter()
            .any(|words| error.starts_with(words))
    });
    let idle = status.sync.status == SyncStatus::OutOfSync && !is_running(status);
    let last = status
        .operation_state
        .as_ref()
        .filter(|last| last.reason.is_none() && !last.message.contains("kept"));
    let synced = last.is_some_and(|last| last.sync_result.revision == status.sync.revision);
    let is_pinned = status.condition(&ConditionType::PinnedNotice).is_some();
    idle && ((policy == Policy::Manual && !synced) || given_up || is_pinned)
}

thread_local! {
    /// Records panics, since the host catches a step's panic and the test would not notice it.
    static PANICS: RefCell<Vec<String>> = RefCell::default();
}

fn run(seed: u64) -> Vec<String> {
    simulate(seed, async |world| {
        let mut history = History::begin(world, seed).await;
        world
            .run_for(Duration::from_millis(history.random.u64(0..15_000)))
            .await;
        // Most faults need only a few events, and short histories let many more seeds run.
        for _ in 0..history.random.choice([1, 2, 2, 3, 3, 4, 8]).unwrap() {
            history.event().await;
        }
        history.converge().await;
        history.idle().await;
        world.fate.trace().clone()
    })
}

fn chosen(usual: u64) -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| usual.to_string());
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    from.parse().expect("SEEDS is N or FROM..TO")..to.parse().expect("SEEDS is N or FROM..TO")
}

#[test]
fn the_guarantees_hold_under_every_seed() {
    under_every_seed(USUAL_SEEDS, |seed| drop(run(seed)));
}

pub(crate) fn under_every_seed(seeds: u64, run: fn(u64)) {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match std::thread::current().name() {
        Some("seeds") => PANICS.with_borrow_mut(|panics| panics.push(panic.to_string())),
        _ => usual(panic),
    }));
    let seeds = Mutex::new(chosen(seeds));
    let failed = Mutex::new(Vec::new());
    let work = || {
        let next = || {
            seeds
                .lock()
                .unwrap()
                .next()
                .filter(|_| failed.lock().unwrap().len() < 20)
        };
        while let Some(seed) = next() {
            drop(panic::catch_unwind(|| run(seed)));
            let cause = PANICS.take().into_iter().next();
            failed
                .lock()
                .unwrap()
                .extend(cause.map(|cause| format!("SEEDS={seed}..{}: {cause}", seed + 1)));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            std::thread::Builder::new()
                .name("seeds".into())
                .stack_size(16 << 20)
                .spawn_scoped(scope, work)
                .unwrap();
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "replay these with TRACE=1:\n{}", failed.join("\n"));
}

#[test]
fn a_seed_replays_call_for_call() {
    let traces = || (0..4).map(run).collect::<Vec<_>>();
    let first = traces();
    assert!(
        ["Refuse", "LoseReply"]
            .iter()
            .all(|blow| count(&first.concat(), blow) > 0)
    );
    assert!(first == traces() && first[0] != first[1]);
}

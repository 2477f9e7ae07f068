//! An app whose steps crash their function reports it, backs off, blocks no other app, and recovers on a push.

use std::fs;

use coracle_rig::{Push, scratch_dir, wait_for};
use jiff::Timestamp;
use tempfile::TempDir;

use crate::{
    assertions::{assert_contains, assert_names},
    caches::wrap_tool,
    lambda_world::LambdaWorld,
    manifests::config_map,
    push::chart,
    replies::{condition, time},
    world::NO_SCHEDULE,
};

const DEADLY: &str = "out-of-memory";

/// The app `shop` is a chart, and `other` a directory.
struct Scene {
    world: LambdaWorld,
    dir: TempDir,
}

impl Scene {
    /// Sets up a `helm` wrapper that, for a chart with the [`DEADLY`] value, logs the time and kills the function.
    fn new() -> Self {
        let dir = scratch_dir("helm");
        let deaths = dir.path().join("deaths");
        let die = format!("date +%s >>'{}'; kill -KILL $PPID; exit 1", deaths.display());
        let helm = wrap_tool(dir.path(), "helm", &format!("if grep -rq {DEADLY} .; then {die}; fi"));
        let env = [("CORACLE_HELM", helm.as_str()), ("CORACLE_LEASE", "5s"), NO_SCHEDULE[0]];
        Self {
            world: LambdaWorld::new(&env),
            dir,
        }
    }

    fn commit(&self, value: &str) -> Push {
        chart(&self.world.repo, &["a"], value);
        self.world.repo.write("other/b.yaml", config_map("b", value));
        self.world.push()
    }

    fn define_both(&self) {
        self.world.apply(&["shop", "other"].map(|name| self.world.app(name)));
    }

    /// Returns the time of each crash, in seconds since the epoch.
    fn deaths(&self) -> Vec<i64> {
        let log = fs::read_to_string(self.dir.path().join("deaths")).unwrap_or_default();
        log.lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Waits for the status to name a next attempt that is later than `after`, and returns its time.
    fn wait_for_backoff(&self, after: Timestamp) -> Timestamp {
        self.world.eventually("`shop` to rest", || {
            let status = self.world.aws.status("shop");
            let said = condition(&status, "ComparisonError").split_once("next try at ");
            let until = said
                .filter(|(why, _)| why.contains("keep crashing"))
                .map(|(_, at)| at.parse().unwrap());
            until
                .filter(|until| *until > after && status["sync"]["status"] == "Unknown")
                .ok_or(status)
        })
    }

    /// Follows a crashing commit from the batch that both apps share to the first backoff. Returns when that backoff
    /// ends.
    fn crashes_until_backoff(&self, push: &Push) -> Timestamp {
        let aws = &self.world.aws;
        let fatal = wait_for("a death", || {
            aws.batches()
                .into_iter()
                .find(|batch| aws.reconcile.try_invoke(batch).is_err())
                .map(|batch| batch.to_string())
        });
        assert_names(&fatal, &[r#"\"app\":\"shop\""#, r#"\"app\":\"other\""#]);
        let until = self.wait_for_backoff(Timestamp::UNIX_EPOCH);
        assert!((2..=4).contains(&self.deaths().len()), "{:?}", self.deaths());
        self.world.synced("other", push);
        assert_eq!(self.world.value("b"), Some(DEADLY.into()));
        until
    }

    fn is_fixed_before(&self, backoff_ends: Timestamp) {
        let push = self.commit("mended");
        let status = self.world.synced("shop", &push);
        assert!(
            time(&status["operationState"]["startedAt"]) < backoff_ends,
            "it waited until {backoff_ends}: {status:#}"
        );
        assert_eq!(
            (self.world.value("a").as_deref(), condition(&status, "ComparisonError")),
            (Some("mended"), "")
        );
    }
}

#[test]
fn a_commit_that_crashes_every_step_backs_off_spares_its_batch_and_is_fixed_by_a_push() {
    let scene = Scene::new();
    let first = scene.commit("1");
    scene.define_both();
    for app in ["shop", "other"] {
        scene.world.synced(app, &first);
    }
    let first_backoff = scene.crashes_until_backoff(&scene.commit(DEADLY));
    let second_backoff = scene.wait_for_backoff(first_backoff);
    let deaths = scene.deaths();
    assert!(
        deaths[deaths.len() - 1] >= first_backoff.as_second(),
        "{deaths:?} did not wait for {first_backoff}"
    );
    assert_eq!(scene.world.value("a").as_deref(), Some("1"));
    scene.is_fixed_before(second_backoff);
}

#[test]
fn a_new_app_that_has_never_finished_a_step_backs_off_too() {
    let scene = Scene::new();
    let push = scene.commit(DEADLY);
    scene.define_both();
    let first_backoff = scene.crashes_until_backoff(&push);
    // A command is tried at once. Its crash starts a backoff long enough to show that a fix does not wait for it.
    let refresh = scene.world.answered(scene.world.ask("shop", "refresh"));
    assert_contains(refresh["error"].as_str().unwrap(), "keep crashing");
    scene.is_fixed_before(scene.wait_for_backoff(first_backoff));
}

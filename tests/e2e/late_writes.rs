//! A worker that is frozen in the middle of a write, and thaws after a newer sync, does no lasting harm.

use coracle_rig::Treatment;
use rustix::process::Signal;

use crate::{
    lambda_world::{LambdaWorld, SHORT_LEASE},
    manifests::config_map,
    replies::is_synced_at,
};

/// The ConfigMap `x` has the values `first`, `frozen` and `newer` in three commits, or is absent. The write for the
/// second reaches the API server after the third is deployed, and gets the answer `status`.
fn thaws_late([first, frozen, newer]: [Option<&str>; 3], status: u16) {
    let world = LambdaWorld::new(&[SHORT_LEASE]);
    let commit = |x: Option<&str>| {
        let maps = [config_map("other", "1")]
            .into_iter()
            .chain(x.map(|value| config_map("x", value)));
        world
            .repo
            .write("shop/maps.yaml", maps.collect::<Vec<_>>().join("---\n"));
    };
    let mut app = world.app("shop");
    app["spec"]["syncPolicy"]["automated"]["selfHeal"] = false.into();
    commit(first);
    world.deploy(app);

    world.cluster.rule(|call| {
        if call.is_write() {
            Treatment::Keep
        } else {
            Treatment::Pass
        }
    });
    commit(frozen);
    world.push();
    let worker = world.worker_held_at(1);
    worker.signal(Signal::STOP);
    commit(newer);
    let push = world.push();
    // The refresh tells the next worker of the commit however soon the lease lapses, so it does not finish the frozen
    // sync.
    world.answered(world.ask("shop", "refresh"));
    world.synced("shop", &push);
    assert_eq!(world.value("x").as_deref(), newer);

    let state = || {
        world
            .aws
            .items(&["state#app", "history#", "follower#", "resident#", "answer#"])
    };
    let before = state();
    assert_eq!(world.cluster.release(), [status]);
    worker.signal(Signal::CONT);
    let log = worker.join();
    assert!(
        log.lines()
            .any(|line| line.contains("the lease lapsed") && line.contains("app#shop")),
        "{log}"
    );
    assert_eq!(state(), before);
    assert_eq!(world.value("x").as_deref(), if status == 409 { newer } else { frozen });

    world.wait("shop", "the newer revision to hold", |status| {
        is_synced_at(status, &push) && world.value("x").as_deref() == newer
    });
}

#[test]
fn a_late_create_is_undone_after_a_revert() {
    thaws_late([None, Some("2"), None], 201);
}

#[test]
fn a_late_update_is_undone_after_a_revert() {
    thaws_late([Some("1"), Some("2"), Some("1")], 200);
}

#[test]
fn a_late_delete_is_undone_after_a_revert() {
    thaws_late([Some("1"), None, Some("1")], 200);
}

#[test]
fn a_late_create_is_refused_after_a_newer_write() {
    thaws_late([None, Some("2"), Some("3")], 409);
}

#[test]
fn a_late_update_is_refused_after_a_newer_write() {
    thaws_late([Some("1"), Some("2"), Some("3")], 409);
}

#[test]
fn a_late_delete_is_refused_after_a_newer_write() {
    thaws_late([Some("1"), None, Some("3")], 409);
}

//! The calls that one app's step makes, and which of them wait for each other.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{DEFAULT_CLUSTER_SERVER, Message, Subject};

use crate::{
    fate::{InjectedFault, lines_with},
    git::{Folder, maps, object},
    stories::count,
    world::{A_WHILE, MAIN, URL, application, numbered_apps, simulate},
};

/// Returns the trace from the first claim of the lease of the app `shop` to its release.
fn first_step(trace: Vec<String>) -> Vec<String> {
    trace
        .into_iter()
        .skip_while(|line| !line.contains(r#"UpdateItem ["lease#app#shop"]"#))
        .take_while(|line| !line.contains(r#"DeleteItem ["lease#app#shop"]"#))
        .collect()
}

/// Returns the distinct times, in milliseconds, at which the calls that contain `text` were sent.
fn times_of(trace: &[String], text: &str) -> BTreeSet<u64> {
    let lines = lines_with(trace, &[text]);
    let times = lines.iter().map(|line| line.split_whitespace().next().unwrap());
    times.map(|time| time.parse().unwrap()).collect()
}

/// The names compress badly, so that a list of them is too large to be stored inline.
fn numbered_maps(objects: u128) -> Folder {
    let map = |number: u128| {
        let suffix = number.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        object("ConfigMap", &format!("m{number:03}-{suffix:x}"), "1", 0)
    };
    Folder::Objects((0..objects).map(map).collect())
}

/// Returns the trace of the step that deploys a change to an app's only object.
fn step_for_one_change() -> Vec<String> {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "shop", maps("a", "1"));
        world.define(&[application("shop", URL)]).await;
        world.run_for(A_WHILE).await;

        world.push("shop", maps("a", "2"));
        let step = first_step(world.run_for(A_WHILE).await);
        assert_eq!(count(&step, "cluster apply"), 1, "{step:#?}");
        step
    })
}

#[test]
fn an_apps_own_items_are_read_in_one_call_at_the_start_and_in_one_before_its_writes() {
    let step = step_for_one_change();
    let calls = [
        r#"table BatchGetItem ["definition#app#"#,
        r#"table GetItem ["definition#app"#,
        r#"table GetItem ["pause""#,
        r#"table GetItem ["state#app"#,
    ];
    assert_eq!(calls.map(|call| count(&step, call)), [2, 0, 0, 0], "{step:#?}");
}

#[test]
fn the_steps_of_a_batch_share_the_read_of_a_closed_circuit_breaker() {
    const APPS: usize = 6;
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("a", "1"));
        world.define(&numbered_apps(APPS)).await;
        world.run_for(A_WHILE).await;

        for number in 0..APPS {
            let name = format!("app{number}").parse().unwrap();
            world.announce(Message::Wake(Subject::App(name)));
        }
        let trace = world.run_for(A_WHILE).await;
        // A step that wins its lease after the first read has begun must read again.
        let reads = count(&trace, &format!("outage#{DEFAULT_CLUSTER_SERVER}"));
        assert!((1..=APPS / 2).contains(&reads), "{trace:#?}");
    });
}

#[test]
fn a_short_step_looks_for_waiters_only_after_its_writes() {
    let step = step_for_one_change();
    let applied = step.iter().position(|line| line.contains("cluster apply")).unwrap();
    let (before, after) = step.split_at(applied);
    let reads = [before, after].map(|lines| count(lines, "waiter#app#shop"));
    assert_eq!(reads, [0, 1], "{step:#?}");
}

#[test]
fn a_steps_blobs_are_written_in_one_round_trip_for_each_save_and_are_not_read_back() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "shop", numbered_maps(80));
        world.define(&[application("shop", URL)]).await;
        let step = first_step(world.run_for(A_WHILE).await);
        let write = r#"PutItem ["chunk#app#shop"]"#;
        let round_trips = times_of(&step, write).len();
        assert!(round_trips <= 2 && count(&step, write) > 2, "{step:#?}");
        assert_eq!(count(&step, r#"GetItem ["chunk#app#shop"]"#), 0, "{step:#?}");
        assert_eq!(world.status("shop").await.resources.len(), 80);
    });
}

#[test]
fn one_slow_dry_run_does_not_delay_the_others() {
    simulate(1, async |world| {
        let slow = InjectedFault::Slow(Duration::from_secs(3));
        world.fate.strike("dry-run m000", slow);
        world.push_quietly(URL, MAIN, "shop", numbered_maps(130));
        world.define(&[application("shop", URL)]).await;
        let trace = world.run_for(Duration::from_secs(2)).await;
        let calls = ["cluster dry-run", "cluster apply"].map(|call| count(&trace, call));
        assert_eq!(calls, [130, 0]);
    });
}

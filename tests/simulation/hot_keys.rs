//! How the writes of many apps are spread over partition keys.

use std::collections::BTreeMap;

use crate::{
    fate::lines_with,
    git::maps,
    world::{A_WHILE, World, numbered_apps, simulate},
};

/// Asserts that no one key with this prefix takes more than half of the trace's writes to all such keys.
#[track_caller]
fn assert_spread(trace: &[String], prefix: &str) {
    let mut writes = BTreeMap::<&str, usize>::new();
    for line in lines_with(trace, &["TransactWriteItems"]) {
        for key in line.split('"').filter(|key| key.starts_with(prefix)) {
            *writes.entry(key).or_default() += 1;
        }
    }
    let all: usize = writes.values().sum();
    assert!(all > 0 && writes.values().all(|one| one * 2 <= all), "{writes:?}");
}

async fn first_sync(world: &World) -> Vec<String> {
    world.push("*", maps("ab", "1"));
    world.define(&numbered_apps(12)).await;
    world.run_for(A_WHILE).await
}

#[test]
fn a_first_sync_spreads_its_writes_for_one_cluster() {
    simulate(1, async |world| {
        let trace = first_sync(world).await;
        assert_spread(&trace, "resident#");
    });
}

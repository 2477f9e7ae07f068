//! How the writes of many apps are spread over partition keys.

use std::collections::{BTreeMap, BTreeSet};

use coracle_protocol::{ClusterKey, ObjectKey};

use crate::{
    fate::lines_with,
    git::maps,
    world::{A_WHILE, World, manual, numbered_apps, simulate},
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
        assert_spread(&trace, "wanted#");
    });
}

#[test]
fn a_wanted_object_is_found_alone_and_among_too_many_to_query_singly() {
    simulate(1, async |world| {
        world.push("*", maps("a", "1"));
        let apps: Vec<_> = (0..4).map(|number| manual(&format!("app{number}"))).collect();
        world.define(&apps).await;
        world.run_for(A_WHILE).await;

        let cluster = ClusterKey::of_default();
        let objects: Vec<_> = (0..20)
            .map(|number| ObjectKey::new("", "ConfigMap", "prod", &format!("app{number}-a")))
            .collect();
        for (count, expected) in [(1, 1), (20, 4)] {
            let asked: BTreeSet<_> = objects.iter().take(count).collect();
            let found = Box::pin(world.store.subscriptions_wanting(&cluster, &asked)).await;
            assert_eq!(found.unwrap().len(), expected);
        }
    });
}

#[test]
fn a_commit_spreads_its_commit_statuses() {
    simulate(1, async |world| {
        world.report_on(12).await;
        world.push("*", maps("a", "1"));
        assert_spread(&world.run_for(A_WHILE).await, "report#");
    });
}

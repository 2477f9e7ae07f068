//! Routine steps that must not list every app's state.

use coracle_core::spec::{CONFIG_NAME, DiscoveredMap};
use coracle_protocol::{ClusterKey, Message, Secret, Subject};
use coracle_store::{Write, keys};

use crate::{
    git::{Folder, maps},
    stories::count,
    world::{A_WHILE, MINUTE, World, sealing_secret, simulate},
};

/// The only app here is in shard 5, so only a list of all states queries this shard.
const EMPTY_SHARD: &str = "state#app#0";

async fn records_to_reseal(world: &World) -> Option<usize> {
    let check = world.store.value(&keys::self_check()).await;
    check.unwrap().unwrap().resealing
}

#[test]
fn after_a_key_rotation_the_self_check_examines_only_the_apps_that_were_written() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.run_for(MINUTE * 2).await;
        world.set_sealing_keys(Secret::new("n".repeat(64)), Some(sealing_secret()));
        assert!(count(&world.run_for(MINUTE * 6 + MINUTE / 2).await, EMPTY_SHARD) > 0);
        assert_eq!(records_to_reseal(world).await, Some(0));

        // A worker that has not seen the new key yet would leave the state like this.
        let item_key = keys::app_states().item(&"shop".parse().unwrap());
        let mut state = world.store.value(&item_key).await.unwrap().unwrap();
        state.sealed_for = None;
        let write = Write::put(&item_key, &state).unwrap();
        world.store.write(vec![write]).await.unwrap();
        assert_eq!(count(&world.run_for(MINUTE * 3).await, EMPTY_SHARD), 0);
        assert_eq!(records_to_reseal(world).await, Some(1));
    });
}

#[test]
fn an_import_from_the_control_namespace_wakes_a_failing_app_without_listing_the_others() {
    simulate(1, async |world| {
        world.add_app("shop", Folder::Malformed).await;
        // The import falls between two sweeps, since a sweep may wake the app too.
        world.run_for(MINUTE * 5 + A_WHILE).await;

        // The cluster has no such ConfigMap, so the import removes the copy.
        let copy = Write::put(&keys::discovered(CONFIG_NAME), &DiscoveredMap::default()).unwrap();
        let cluster = Subject::Cluster(ClusterKey::of_default());
        let recheck = world.store.recheck(&cluster).unwrap();
        world.store.write(vec![copy, recheck]).await.unwrap();
        world.announce(Message::Wake(cluster));
        let trace = world.run_for(A_WHILE).await;
        assert!(count(&trace, r#"{"wake":{"app":"shop"}} after 0ns"#) > 0);
        assert_eq!(count(&trace, EMPTY_SHARD), 0);
    });
}

//! Routine steps that must not list every app's state.

use coracle_protocol::Secret;
use coracle_store::{Write, keys};

use crate::{
    git::maps,
    stories::count,
    world::{MINUTE, World, sealing_secret, simulate},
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

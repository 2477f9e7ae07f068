//! An app's save stays within the actions of one transaction.

use serde_json::{Value, json};

use crate::{
    fate::lines_with,
    git::maps,
    world::{A_WHILE, MAIN, MINUTE, URL, World, manual, simulate},
};

/// Returns an app with as many sources as it may have, each in a new repository.
fn with_new_sources(world: &World, edition: &str) -> Value {
    let source = |number: usize| {
        let url = format!("{URL}-{edition}-{number}");
        world.push_quietly(&url, MAIN, "*", maps("a", "1"));
        json!({"repoURL": url, "targetRevision": "main", "path": "shop"})
    };
    let mut app = manual("shop");
    app["spec"].as_object_mut().unwrap().remove("source");
    app["spec"]["sources"] = (0..16).map(source).collect();
    app
}

#[test]
fn requests_wait_for_a_later_step_when_an_app_replaces_all_its_repositories() {
    simulate(1, async |world| {
        world.define(&[with_new_sources(world, "old")]).await;
        world.run_for(A_WHILE).await;

        world.stop_workers(true);
        world.define(&[with_new_sources(world, "new")]).await;
        for _ in 0..19 {
            world.command("shop", "refresh", json!({})).await;
        }
        world.run_for(A_WHILE).await;
        world.stop_workers(false);
        let trace = world.run_for(MINUTE).await;

        let saves = lines_with(&trace, &["answer#shop"]);
        let answers: Vec<_> = saves.iter().map(|save| save.matches("answer#shop").count()).collect();
        assert!(answers.len() > 1, "{answers:?}");
        assert_eq!(answers.iter().sum::<usize>(), 19);
        assert!(world.all_commands_are_answered().await);
    });
}

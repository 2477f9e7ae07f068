//! Production incidents: Git is down, commits never stop, a controller undoes self-heal, or etcd is restored.

use std::time::Duration;

use coracle_protocol::{ConditionType, HealthStatus, OperationPhase, Refs, SyncStatus};
use serde_json::json;

use crate::{
    fate::{InjectedFault, Port},
    git::{Folder, hook, maps, object},
    stories::count,
    world::{A_WHILE, MAIN, MINUTE, URL, World, application, child_app, manual, simulate},
};

async fn deploy(world: &World, folders: impl IntoIterator<Item = Folder>) {
    for folder in folders {
        world.add_app("shop", folder).await;
        world.run_for(A_WHILE).await;
    }
}

pub(crate) fn edit(world: &World, name: &str) {
    world
        .outside
        .cluster()
        .edit(name, |live| live["data"]["value"] = "edited".into());
}

#[test]
fn a_rollback_needs_no_git_and_stays_pinned_when_git_returns() {
    simulate(1, async |world| {
        deploy(world, [maps("a", "1"), maps("a", "2")]).await;
        world.fate.strike_port(Port::Git, InjectedFault::Refuse);
        world.command("shop", "sync", json!({"rollback": 0})).await;
        world.run_for(MINUTE * 5).await;
        assert_eq!(world.contents(), ["shop-a=1"]);
        world.fate.relent();
        world.run_for(MINUTE * 10).await;
        assert_eq!(world.contents(), ["shop-a=1"]);
    });
}

#[test]
fn a_rollback_says_when_it_had_to_render_again() {
    simulate(1, async |world| {
        deploy(world, ["0", "1", "2", "3", "4", "5"].map(|value| maps("a", value))).await;
        for (id, is_rendered_again) in [(4, false), (0, true)] {
            world.command("shop", "sync", json!({"rollback": id})).await;
            world.run_for(MINUTE).await;
            assert_eq!(world.contents(), [format!("shop-a={id}")]);
            let message = world.operation("shop").await.message;
            assert_eq!(message.contains("rendered again"), is_rendered_again, "{message}");
        }
    });
}

#[test]
fn self_heal_and_health_go_on_while_git_is_down_but_a_sync_fails() {
    simulate(1, async |world| {
        let objects = vec![object("ConfigMap", "a", "1", 0), object("Deployment", "web", "1", 0)];
        deploy(world, [Folder::Objects(objects)]).await;
        world.fate.strike_port(Port::Git, InjectedFault::Refuse);
        edit(world, "a");
        world.run_for(MINUTE * 15).await;
        let status = world.status("shop").await;
        assert_eq!(world.contents(), ["a=1", "web=1"]);
        assert_eq!(
            (status.sync.status, status.health.status),
            (SyncStatus::Unknown, HealthStatus::Healthy)
        );

        world
            .outside
            .cluster()
            .edit("web", |live| live["status"]["availableReplicas"] = 0.into());
        world.run_for(MINUTE * 4).await;
        assert_eq!(world.status("shop").await.health.status, HealthStatus::Progressing);

        world.command("shop", "sync", json!({})).await;
        world.run_for(A_WHILE).await;
        assert_eq!(world.operation("shop").await.phase, OperationPhase::Error);
    });
}

#[test]
fn constant_commits_do_not_starve_syncs_and_a_stuck_sync_is_still_superseded() {
    let release = |version: &str, image: &str| {
        let migration = hook(&format!("migrate-{version}"), "PreSync", "fine", "HookSucceeded");
        Folder::Objects(vec![
            migration,
            object("Deployment", "web", image, 0),
            object("ConfigMap", "a", version, 1),
        ])
    };
    simulate(1, async |world| {
        deploy(world, [release("0", "0")]).await;
        for version in (1..30).map(|version| version.to_string()) {
            world.push("shop", release(&version, &version));
            world.run_for(Duration::from_secs(2)).await;
        }
        assert!(!world.contents().contains(&"a=0".to_owned()));

        for version in 30..33 {
            world.push("shop", release(&version.to_string(), "never-start"));
            world.run_for(A_WHILE).await;
        }
        world.push("shop", release("fix", "fix"));
        world.run_for(MINUTE * 2).await;
        assert_eq!(world.contents(), ["a=fix", "web=fix"]);
    });
}

#[test]
fn a_self_heal_loop_is_reported_until_it_ends_and_does_not_delay_healing_other_objects() {
    simulate(1, async |world| {
        deploy(world, [maps("ab", "1")]).await;
        for _ in 0..7 * 18 {
            edit(world, "shop-a");
            world.run_for(Duration::from_secs(10)).await;
        }
        let status = world.status("shop").await;
        assert!(
            status
                .condition(&ConditionType::SelfHealWarning)
                .unwrap()
                .contains("shop-a")
        );

        edit(world, "shop-b");
        world.command("shop", "refresh", json!({})).await;
        world.run_for(Duration::from_secs(3)).await;
        assert!(world.contents().contains(&"shop-b=1".to_owned()));

        world.run_for(MINUTE * 15).await;
        assert_eq!(world.status("shop").await.conditions, []);
    });
}

#[test]
fn a_webhook_that_comes_before_the_replica_has_the_commit_is_followed_up() {
    simulate(1, async |world| {
        deploy(world, [maps("a", "1")]).await;
        let stale = Refs::from([("refs/heads/main".to_owned(), world.head())]);
        world.outside.git().stale_answers = vec![stale; 2];
        world.push("shop", maps("a", "2"));
        world.run_for(Duration::from_secs(30)).await;
        assert_eq!(world.contents(), ["shop-a=2"]);
    });
}

#[test]
fn a_pruned_object_is_pruned_again_after_a_restore_unless_it_has_another_uid() {
    for (uid, expected) in [(None, &["shop-a=1"][..]), (Some("another"), &["shop-a=1", "shop-b=1"])] {
        simulate(1, async |world| {
            deploy(world, [maps("ab", "1")]).await;
            let mut backup = world.outside.cluster().live["shop-b"].clone();
            deploy(world, [maps("a", "1")]).await;
            world.run_for(MINUTE * 90).await;
            assert_eq!(world.contents(), ["shop-a=1"]);

            if let Some(uid) = uid {
                backup["metadata"]["uid"] = uid.into();
            }
            world.outside.cluster().set(backup);
            world.run_for(MINUTE * 5).await;
            assert_eq!(world.contents(), expected);
            let later = world.run_for(MINUTE * 10).await;
            assert_eq!(count(&later, r#"{"wake":{"app":"shop"}}"#), 0);
        });
    }
}

#[test]
fn a_command_outlasts_a_brief_failure_of_the_table() {
    for partition in ["definition#config", "definition#cluster"] {
        simulate(1, async |world| {
            world.push_quietly(URL, MAIN, "shop", maps("a", "1"));
            world.define(&[manual("shop")]).await;
            world.run_for(A_WHILE).await;
            world.fate.strike_all(partition, InjectedFault::Refuse);
            world.command("shop", "sync", json!({})).await;
            world.run_for(A_WHILE).await;
            assert_eq!(world.contents(), [""; 0]);
            world.fate.relent();
            world.run_for(MINUTE * 2).await;
            assert_eq!(world.contents(), ["shop-a=1"], "{partition}");
        });
    }
}

#[test]
fn healthz_fails_while_the_table_cannot_be_written() {
    simulate(1, async |world| {
        world.run_for(MINUTE * 2).await;
        assert_eq!(world.healthz().await, 200);
        world
            .fate
            .direct(|call, _| (call.port == Port::Table && call.writes).then_some(InjectedFault::Refuse));
        world.run_for(Duration::from_secs(2)).await;
        assert_eq!(world.healthz().await, 503);
        world.fate.relent();
        world.run_for(Duration::from_secs(2)).await;
        assert_eq!(world.healthz().await, 200);
    });
}

#[test]
fn an_app_that_generates_itself_without_end_is_stopped_at_the_depth_limit() {
    simulate(1, async |world| {
        world.push("*", Folder::Objects(vec![child_app("APP-x")]));
        world.define(&[application("root", URL)]).await;
        world.run_for(MINUTE * 5).await;
        let apps = world.get("applications?brief=true").await["items"].take();
        assert_eq!(apps.as_array().unwrap().len(), 16);
        assert!(apps[15]["status"].to_string().contains("up to 16 deep"));
    });
}

//! Faults that need minutes or hours to play out.

use std::time::Duration;

use coracle_core::{spec::parameters::SecretParameters, util::BlobLocation};
use coracle_protocol::{AppStatus, ConditionType, OperationPhase, Refs, Secret, Subject, SyncStatus};
use coracle_store::{Write, keys};
use serde_json::{Value, json};

use crate::{
    fate::{InjectedFault, Port},
    git::{Folder, hook, maps, object},
    incidents::edit,
    promises::{Reader, divergence},
    world::{A_WHILE, MAIN, MINUTE, URL, World, application, manual, numbered_apps, sealing_secret, simulate},
};

pub(crate) fn count(trace: &[String], text: &str) -> usize {
    trace.iter().filter(|line| line.contains(text)).count()
}

pub(crate) fn cause(status: &AppStatus) -> &str {
    let error = status.condition(&ConditionType::ComparisonError);
    error
        .filter(|_| status.sync.status == SyncStatus::Unknown)
        .unwrap_or_default()
}

fn with_policy(policy: &Value) -> Value {
    let mut app = application("shop", URL);
    app["spec"]["syncPolicy"] = policy.clone();
    app
}

async fn deploy(world: &World, folder: Folder) {
    world.push("shop", folder);
    world.command("shop", "sync", json!({"prune": true})).await;
    world.run_for(Duration::from_secs(2)).await;
}

#[test]
fn a_write_that_lands_after_a_revert_or_a_rollback_is_undone_whatever_the_policy() {
    let writes = [
        ("apply shop-c", maps("abc", "1")),
        ("apply shop-a", maps("ab", "2")),
        ("delete shop-b", maps("a", "1")),
    ];
    let policies = [json!({}), json!({"automated": {"prune": true}})];
    for ((write, bad), policy) in writes
        .iter()
        .flat_map(|write| policies.iter().map(move |policy| (write, policy)))
    {
        for (blow, rollback) in [
            (InjectedFault::Freeze(MINUTE * 7 / 4), false),
            (InjectedFault::Linger(MINUTE * 5), false),
            (InjectedFault::Linger(MINUTE * 5), true),
        ] {
            simulate(1, async |world| {
                world.push("shop", maps("ab", "1"));
                world.define(&[with_policy(policy)]).await;
                deploy(world, maps("ab", "1")).await;
                world.fate.strike(write, blow);
                deploy(world, bad.clone()).await;
                // Under automation, a revert ends the operation by itself.
                if rollback || policy["automated"].is_null() {
                    world.command("shop", "terminate-op", json!({})).await;
                }
                if rollback {
                    world
                        .command("shop", "sync", json!({"prune": true, "rollback": 0}))
                        .await;
                } else if policy["automated"].is_object() {
                    world.push("shop", maps("ab", "1"));
                } else {
                    deploy(world, maps("ab", "1")).await;
                }
                world.run_for(MINUTE * 3 / 2).await;
                let case = format!("{write}, {policy}, {blow:?}, {rollback}");
                let before = world.contents();
                assert_eq!(before, ["shop-a=1", "shop-b=1"], "{case}");
                let mut landed = false;
                for _ in 0..600 {
                    world.run_for(Duration::from_secs(1)).await;
                    landed |= world.contents() != before;
                }
                let undone = world.operation("shop").await.operation.initiated_by.automated;
                assert!(landed || undone, "{case}: the write never landed");
                assert_eq!(world.contents(), before, "{case}");
            });
        }
    }
}

#[test]
fn hand_edits_are_not_undone_after_a_crash_and_a_hook_created_late_is_cleaned_up() {
    simulate(1, async |world| {
        world.push("shop", maps("ab", "1"));
        world.fate.strike("apply shop-a", InjectedFault::DieBefore);
        world
            .define(&[with_policy(&json!({"automated": {"prune": true}}))])
            .await;
        world.run_for(MINUTE * 2).await;
        world.outside.cluster().overwrite("shop-a", "edited");
        world.run_for(MINUTE * 5).await;
        assert_eq!(world.contents(), ["shop-a=edited", "shop-b=1"]);

        world.fate.strike("apply late", InjectedFault::Linger(MINUTE * 3));
        let objects = [
            object("ConfigMap", "shop-a", "2", 0),
            hook("late", "PreSync", "never-start", "HookSucceeded"),
        ];
        deploy(world, Folder::Objects(objects.into())).await;
        world.command("shop", "terminate-op", json!({})).await;
        world.run_for(MINUTE * 8).await;
        let cluster = world.outside.cluster();
        assert!(cluster.past.contains_key("late") && !cluster.live.contains_key("late"));
    });
}

#[test]
fn a_step_that_always_crashes_is_reported_and_backs_off_while_its_batch_goes_on() {
    for blow in [InjectedFault::Panic, InjectedFault::DieBefore] {
        simulate(1, async |world| {
            world.fate.strike_all("deadly", blow);
            world.push("*", maps("a", "1"));
            world.push("bad", Folder::Deadly);
            world
                .define(&["also", "bad", "good"].map(|app| application(app, URL)))
                .await;
            world.run_for(MINUTE * 4 + A_WHILE).await;
            assert!(
                cause(&world.status("bad").await).contains("its steps keep crashing"),
                "{blow:?}"
            );
            assert_eq!(world.contents(), ["also-a=1", "good-a=1"], "{blow:?}");

            world.run_for(MINUTE * 30).await;
            let renders = count(&world.run_for(MINUTE * 60).await, "render deadly");
            assert!((3..=4).contains(&renders), "{blow:?}: {renders}");
            assert_eq!(world.status("good").await.sync.status, SyncStatus::Synced);

            // An attempt that has just crashed holds its lease until the next sweep.
            world.push("bad", maps("a", "2"));
            world.run_for(MINUTE * 2).await;
            assert!(world.contents().contains(&"bad-a=2".into()), "{blow:?}");
        });
    }
}

#[test]
fn a_drift_check_that_always_crashes_is_reported_on_its_apps() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.run_for(A_WHILE).await;
        world.fate.strike_all("cluster list", InjectedFault::Panic);
        world.run_for(MINUTE * 6).await;
        assert!(
            cause(&world.status("shop").await)
                .contains("cluster `https://kubernetes.default.svc`: its steps keep crashing")
        );
    });
}

#[test]
fn a_host_that_never_answers_is_probed_by_one_of_its_apps_at_a_time() {
    for (port, revision, call) in [
        (Port::Git, "main", "git "),
        (Port::Git, "", "git "),
        (Port::Cluster, "main", "] cluster "),
    ] {
        simulate(1, async |world| {
            world.push("*", maps("a", "1"));
            let head = world.head().to_string();
            let mut apps = numbered_apps(20);
            for app in &mut apps {
                app["spec"]["source"]["targetRevision"] = if revision.is_empty() { &head } else { revision }.into();
            }
            world.fate.strike_port(port, InjectedFault::Hang);
            world.define(&apps).await;
            world.run_for(MINUTE).await;
            let dialled = count(&world.run_for(MINUTE * 5).await, call);
            assert!((1..=12).contains(&dialled), "{call} was dialled {dialled} times");
            assert!(cause(&world.status("app7").await).to_lowercase().contains("answer"));
            world.fate.relent();
            world.run_for(MINUTE * 7).await;
            assert_eq!(world.contents().len(), 20);
        });
    }
}

#[test]
fn an_app_too_large_for_one_step_is_compared_and_applied_over_several() {
    const OBJECTS: usize = 300;
    let folder = |value| {
        Folder::Objects(
            (0..OBJECTS)
                .map(|at| object("ConfigMap", &format!("m{at}-"), value, 0))
                .collect(),
        )
    };
    simulate(1, async |world| {
        let mut app = manual("shop");
        app["metadata"]["annotations"] = json!({"coracle/sync-timeout": "1h"});
        world.push("shop", folder("1"));
        world.define(&[app]).await;
        world.command("shop", "sync", json!({})).await;
        world.run_for(A_WHILE).await;

        // With this delay, a step can read about seventy objects.
        world.fate.strike_all(" m", InjectedFault::Slow(Duration::from_secs(8)));
        world.push_quietly(URL, MAIN, "shop", folder("2"));
        let id = world.command("shop", "refresh", json!({})).await.1["id"].take();
        let request = format!("applications/shop/requests/{}", id.as_str().unwrap());
        let mut trace = world.run_for(MINUTE * 4).await;
        assert!(cause(&world.status("shop").await).contains("of 300 objects have been read"));
        assert_eq!(world.get(&request).await["done"], false);
        trace.extend(world.run_for(MINUTE * 5).await);
        assert_eq!(world.get(&request).await, json!({"done": true}));
        assert_eq!(
            world.get("applications/shop/diff").await["items"]
                .as_array()
                .unwrap()
                .len(),
            OBJECTS
        );
        assert!(count(&trace, "dry-run m") < OBJECTS * 3 / 2);
        assert_eq!(count(&world.run_for(MINUTE * 10).await, "get m"), 0, "it started over");

        world.command("shop", "sync", json!({})).await;
        let trace = world.run_for(MINUTE * 30).await;
        let status = world.status("shop").await;
        assert_eq!(
            (status.sync.status, status.operation_state.unwrap().phase),
            (SyncStatus::Synced, OperationPhase::Succeeded)
        );
        assert_eq!(
            (count(&trace, "apply m"), divergence(world, &[("shop", URL)])),
            (OBJECTS, None)
        );
    });
}

#[test]
fn writes_that_keep_failing_do_not_use_up_every_step_before_the_rest_are_tried() {
    simulate(1, async |world| {
        let named = |prefix: &str, at| object("ConfigMap", &format!("{prefix}{at:03}"), "1", 0);
        world.push(
            "shop",
            Folder::Objects((0..200).map(|at| named("bad", at)).chain([named("good", 0)]).collect()),
        );
        world.fate.strike_all("apply bad", InjectedFault::Hang);
        world.define(&[application("shop", URL)]).await;
        world.run_for(MINUTE * 4).await;
        assert_eq!(world.contents(), ["good000=1"]);
    });
}

#[test]
fn an_app_whose_inventory_is_lost_says_so_and_fails_no_other() {
    simulate(1, async |world| {
        world.push(
            "*",
            Folder::Objects(
                (0..400)
                    .map(|at| object("ConfigMap", &format!("APP-{}", at * 7919), "1", 0))
                    .collect(),
            ),
        );
        world.push("small", maps("a", "1"));
        world.define(&["large", "small"].map(|app| application(app, URL))).await;
        world.run_for(A_WHILE).await;
        let name = "large".parse().unwrap();
        let state = world
            .store
            .value(&keys::app_states().item(&name))
            .await
            .unwrap()
            .unwrap();
        let lost = [
            state.inventory.unwrap().location,
            state.comparison.unwrap().resources.location,
        ];
        assert!(lost.iter().all(|place| matches!(place, BlobLocation::Chunks { .. })));
        world
            .store
            .expire(&Subject::App(name), &lost.each_ref(), &[])
            .await
            .unwrap();
        world.run_for(MINUTE * 121).await;

        world.push("*", maps("a", "2"));
        world.run_for(A_WHILE).await;
        let list = world.get("applications").await;
        assert_eq!(
            [0, 1].map(|at| &list["items"][at]["status"]["sync"]["status"]),
            ["Unknown", "Synced"]
        );
        let brief = world.get("applications?brief=true").await;
        assert!(
            brief["items"][0]["status"]["conditions"]
                .to_string()
                .contains("--cascade=false")
        );
        assert_eq!(
            (
                world.contents().len(),
                Reader::default().check(world, "small").await.conditions
            ),
            (401, vec![])
        );
    });
}

#[test]
fn a_hook_whose_first_create_lands_after_its_second_has_run_does_not_run_again() {
    simulate(1, async |world| {
        let objects = [
            object("ConfigMap", "a", "1", 0),
            hook("migrate", "PreSync", "fine", "HookSucceeded"),
        ];
        world.push("shop", Folder::Objects(objects.into()));
        world.fate.strike("apply migrate", InjectedFault::Linger(MINUTE * 5));
        world.define(&[application("shop", URL)]).await;
        world.run_for(MINUTE * 70).await;
        let cluster = world.outside.cluster();
        assert_eq!(
            (
                cluster.hook_runs.len(),
                cluster.late_hook_runs.len(),
                cluster.live.len()
            ),
            (1, 0, 1)
        );
    });
}

#[test]
fn a_hand_edit_after_a_terminated_sync_is_not_mistaken_for_an_in_doubt_write() {
    simulate(1, async |world| {
        world.push("shop", maps("abc", "1"));
        world.define(&[manual("shop")]).await;
        deploy(world, maps("abc", "1")).await;
        world.run_for(MINUTE).await;
        world
            .fate
            .direct(|call, _| (call.port == Port::Cluster && call.writes).then_some(InjectedFault::DieBefore));
        deploy(world, maps("abc", "2")).await;
        world.command("shop", "terminate-op", json!({})).await;
        world.fate.relent();
        world.push("shop", maps("abc", "1"));
        world.run_for(MINUTE * 2).await;
        world.outside.cluster().overwrite("shop-a", "edited");
        world.outside.cluster().live.remove("shop-b");
        world.run_for(MINUTE * 8).await;
        assert_eq!(world.contents(), ["shop-a=edited", "shop-c=1"]);
    });
}

#[test]
fn a_refused_rollback_cancels_no_sync_and_an_accepted_rollback_cancels_no_later_sync() {
    simulate(1, async |world| {
        let slow = |value| {
            Folder::Objects(vec![
                object("Deployment", "web", value, 0),
                object("ConfigMap", "a", value, 1),
            ])
        };
        world.push("shop", slow("1"));
        world.define(&[manual("shop")]).await;
        deploy(world, slow("1")).await;
        world.command("shop", "sync", json!({"rollback": 7})).await;
        world.run_for(A_WHILE).await;
        assert_eq!(world.contents(), ["a=1", "web=1"]);

        world.stop_workers(true);
        world.push("shop", slow("2"));
        for request in [json!({}), json!({"rollback": 0}), json!({})] {
            world.command("shop", "sync", request).await;
        }
        world.stop_workers(false);
        world.run_for(MINUTE * 2).await;
        assert_eq!(world.contents(), ["a=2", "web=2"]);
    });
}

#[test]
fn more_waiting_syncs_than_one_step_takes_are_all_answered_once_their_turn_comes() {
    simulate(1, async |world| {
        let waves = || {
            Folder::Objects(
                (0..4)
                    .map(|wave| object("Deployment", &format!("w{wave}"), "1", wave))
                    .collect(),
            )
        };
        world.push("shop", waves());
        world.define(&[manual("shop")]).await;
        deploy(world, waves()).await;
        for _ in 0..45 {
            world.command("shop", "sync", json!({})).await;
        }
        assert_eq!(world.operation("shop").await.phase, OperationPhase::Running);
        // This is well before the commands' deadline, at which they would be refused.
        world.run_for(A_WHILE * 2).await;
        assert!(world.all_commands_are_answered().await);
    });
}

#[test]
fn an_object_kept_after_an_incomplete_read_is_not_pruned_as_an_in_doubt_write() {
    simulate(1, async |world| {
        world.push("shop", maps("ab", "1"));
        world.define(&[manual("shop")]).await;
        world.fate.strike("apply shop-b", InjectedFault::LoseReply);
        deploy(world, maps("ab", "1")).await;
        world.run_for(A_WHILE).await;
        world.fate.strike("get shop-a", InjectedFault::Refuse);
        world.push_quietly(URL, MAIN, "shop", maps("a", "2"));
        world.command("shop", "sync", json!({"prune": true})).await;
        world.run_for(MINUTE * 2).await;
        assert_eq!(world.contents(), ["shop-a=2", "shop-b=1"]);
    });
}

#[test]
fn a_stale_answer_from_a_replica_deploys_nothing_and_a_real_reset_of_the_branch_does() {
    simulate(1, async |world| {
        let older = world.push_quietly(URL, MAIN, "shop", maps("a", "1"));
        let stale = Refs::from([("refs/heads/main".to_owned(), world.head())]);
        world.define(&[application("shop", URL)]).await;
        world.run_for(A_WHILE).await;
        world.push("shop", maps("ab", "2"));
        world.run_for(A_WHILE).await;

        world.outside.git().stale_answers = vec![stale.clone()];
        world.announce(older.clone());
        let trace = world.run_for(MINUTE).await;
        assert!(world.outside.git().stale_answers.is_empty());
        assert_eq!(count(&trace, "cluster apply") + count(&trace, "cluster delete"), 0);

        world.outside.git().stale_answers = vec![stale; 100];
        world.announce(older);
        world.run_for(MINUTE).await;
        assert_eq!(world.contents(), ["shop-a=1"]);
    });
}

#[test]
fn a_rotation_of_the_sealing_key_loses_nothing_whenever_a_worker_dies() {
    for write in 0_usize..12 {
        simulate(write as u64, async |world| {
            world.add_app("shop", maps("a", "1")).await;
            world.run_for(MINUTE * 2).await;
            world.push("shop", maps("a", "2"));
            world.run_for(A_WHILE).await;

            let new_key = Secret::new("n".repeat(64));
            world.set_sealing_keys(new_key.clone(), Some(sealing_secret()));
            world
                .fate
                .strike_write(write, InjectedFault::DieAfter, |call| call.port == Port::Table);
            let trace = world.run_for(MINUTE * 15).await;
            assert_eq!(count(&trace, "cluster apply"), 0);
            assert_eq!(
                world.store.value(&keys::self_check()).await.unwrap().unwrap().resealing,
                Some(0)
            );

            world.set_sealing_keys(new_key, None);
            edit(world, "shop-a");
            world.command("shop", "sync", json!({})).await;
            let trace = world.run_for(A_WHILE).await;
            assert_eq!(
                (world.contents(), count(&trace, "git render")),
                (vec!["shop-a=2".to_owned()], 0)
            );
        });
    }
}

#[test]
fn an_app_that_an_earlier_release_compared_has_its_parameters_masked_within_minutes() {
    simulate(1, async |world| {
        let mut app = application("shop", URL);
        let mut secret = object("Secret", "shop-key", "0", 0);
        app["spec"]["source"]["helm"] = json!({"parameters": [{"name": "dsn", "value": "hunter2"}]});
        secret["data"]["value"] = "aHVudGVyMg==".into();
        world.push("shop", Folder::Objects(vec![secret]));
        world.define(&[app]).await;
        world.run_for(MINUTE * 10).await;

        let item_key = keys::app_states().item(&"shop".parse().unwrap());
        let mut state = world.store.value(&item_key).await.unwrap().unwrap();
        state.parameters = SecretParameters::default();
        world
            .store
            .write(vec![Write::put(&item_key, &state).unwrap()])
            .await
            .unwrap();
        let is_shown = async || world.get("applications/shop").await.to_string().contains("hunter2");
        assert!(is_shown().await);
        assert_eq!(count(&world.run_for(MINUTE * 5).await, "cluster apply"), 0);
        assert!(!is_shown().await);
        assert_eq!(
            count(&world.run_for(MINUTE * 10).await, r#"{"wake":{"app":"shop"}}"#),
            0
        );
    });
}

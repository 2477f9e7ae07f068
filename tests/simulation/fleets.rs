//! How the work for a set or a parent grows with its apps, and how steps share the workers.

use std::{sync::atomic::Ordering, time::Duration};

use coracle_protocol::HealthStatus;
use serde_json::{Value, json};

use crate::{
    fate::InjectedFault,
    git::{Folder, maps, object},
    seeds::is_well,
    stories::count,
    world::{A_WHILE, MAIN, URL, World, application, application_set, child_app, simulate},
};

fn names(apps: usize) -> Vec<String> {
    (0..apps).map(|number| format!("app{number:02}")).collect()
}

/// Waits until each of the apps is Synced and Healthy at the head of the branch. Returns the trace of that period.
async fn run_until_deployed(world: &World, apps: &[String]) -> Vec<String> {
    let head = Some(world.head());
    let mut trace = world.run_for(A_WHILE).await;
    for app in apps {
        let mut waits = 0;
        loop {
            let status = world.status(app).await;
            if is_well(&status) && status.sync.revision == head {
                break;
            }
            waits += 1;
            assert!(waits < 20, "`{app}` was not deployed: {}", json!(status));
            trace.extend(world.run_for(A_WHILE / 4).await);
        }
    }
    trace
}

fn table_calls(trace: &[String]) -> usize {
    count(trace, "] table ")
}

/// Deploys the commit that has just been pushed. Returns the calls to the table, and how many app items were read.
async fn cost_of_deploying(world: &World, apps: &[String]) -> [usize; 2] {
    let items_read = &world.outside.app_items_read;
    items_read.store(0, Ordering::Relaxed);
    let trace = run_until_deployed(world, apps).await;
    [table_calls(&trace), items_read.load(Ordering::Relaxed)]
}

/// Four times the apps would cost sixteen times as much if each app's step made its owner read every app. The margin is
/// for wake-ups, which do not merge alike in both fleets.
#[track_caller]
fn assert_linear<const N: usize>(costs: impl Fn(usize) -> [usize; N]) {
    let [small, large] = [6, 24].map(costs);
    let is_linear = small.iter().zip(&large).all(|(small, large)| *large <= small * 6);
    assert!(is_linear, "{small:?} for 6 apps, and {large:?} for 24");
}

fn rolling_set(apps: &[String], max_update: &Value) -> Value {
    let mut set = application_set("all", &application("{{name}}", URL), apps);
    set["spec"]["strategy"] = json!({"type": "RollingSync", "rollingSync": {"steps": [{"maxUpdate": max_update}]}});
    set
}

/// Returns a parent's folder. `edition` is in each child's spec.
fn children(apps: &[String], edition: &str) -> Folder {
    let child = |name: &String| {
        let mut child = child_app(name);
        child["spec"]["info"] = json!([{"name": "edition", "value": edition}]);
        child
    };
    Folder::Objects(apps.iter().map(child).collect())
}

/// Returns the cost of one commit to a parent with this many children.
fn cost_beneath_a_parent(size: usize, push: impl Fn(&World, &[String])) -> [usize; 2] {
    simulate(1, async |world| {
        let mut apps = names(size);
        world.push_quietly(URL, MAIN, "*", maps("a", "0"));
        world.push_quietly(URL, MAIN, "root", children(&apps, "0"));
        world.define(&[application("root", URL)]).await;
        apps.push("root".into());
        run_until_deployed(world, &apps).await;

        push(world, &apps[..size]);
        cost_of_deploying(world, &apps).await
    })
}

#[test]
fn slow_a_rollouts_table_calls_and_reads_grow_no_faster_than_its_apps() {
    for max_update in [json!(1), json!("50%")] {
        assert_linear(|size| {
            simulate(1, async |world| {
                let apps = names(size);
                world.push_quietly(URL, MAIN, "*", maps("a", "0"));
                world.define(&[rolling_set(&apps, &max_update)]).await;
                run_until_deployed(world, &apps).await;

                world.push("*", maps("a", "1"));
                cost_of_deploying(world, &apps).await
            })
        });
    }
}

#[test]
fn a_rollout_stops_in_mid_step_if_an_app_of_an_earlier_step_is_no_longer_healthy() {
    simulate(1, async |world| {
        let apps = names(3);
        let pods = |image: &str| Folder::Objects(vec![object("Deployment", "APP-pods", image, 0)]);
        let mut set = rolling_set(&apps, &json!(1));
        let first = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["app00"]}]});
        set["spec"]["template"]["metadata"]["labels"] = json!({"app": "{{name}}"});
        set["spec"]["strategy"]["rollingSync"]["steps"] = json!([first, {"maxUpdate": 1}]);
        world.push_quietly(URL, MAIN, "*", pods("0"));
        world.define(&[set]).await;
        run_until_deployed(world, &apps).await;

        world.push("*", pods("1"));
        while !world.contents().contains(&"app01-pods=1".to_owned()) {
            assert!(world.fate.trace().len() < 20_000, "the second step never began");
            world.run_for(Duration::from_millis(200)).await;
        }
        let mut live = world.outside.cluster().live["app00-pods"].clone();
        live["status"]["availableReplicas"] = 0.into();
        world.outside.cluster().set(live);
        world.command("app00", "refresh", json!({})).await;
        world.run_for(A_WHILE).await;

        assert!(is_well(&world.status("app01").await));
        assert_eq!(world.contents(), ["app00-pods=1", "app01-pods=1", "app02-pods=0"]);
    });
}

/// Makes each app's render take a little longer than the one before, so that their wake-ups do not merge.
fn stagger_renders(world: &World) {
    world.fate.direct(|call, _| {
        let number: u32 = call.what.strip_prefix("git render app")?.get(..2)?.parse().ok()?;
        Some(InjectedFault::Slow(Duration::from_millis(150) * number))
    });
}

#[test]
fn slow_a_parents_table_calls_and_reads_grow_no_faster_than_its_children() {
    assert_linear(|size| {
        cost_beneath_a_parent(size, |world, _| {
            stagger_renders(world);
            world.push("*", maps("a", "1"));
        })
    });
    assert_linear(|size| {
        let [calls, _] = cost_beneath_a_parent(size, |world, apps| world.push("root", children(apps, "1")));
        [calls]
    });
}

#[test]
fn a_parent_skips_a_commit_only_if_it_changes_none_of_its_children() {
    simulate(1, async |world| {
        let mut apps = names(2);
        world.push_quietly(URL, MAIN, "*", maps("a", "0"));
        world.push_quietly(URL, MAIN, "root", children(&apps, "0"));
        world.define(&[application("root", URL)]).await;
        apps.push("root".into());
        run_until_deployed(world, &apps).await;

        world.push("unrelated", maps("a", "0"));
        let trace = run_until_deployed(world, &apps).await;
        assert_eq!(count(&trace, "lease#app#"), 0);

        // The child never gets a step, so only the poll can tell the parent.
        world.fate.strike_all("lease#app#app00", InjectedFault::Refuse);
        world.push("app00", maps("a", "1"));
        world.run_for(A_WHILE / 4).await;
        assert_eq!(world.status("root").await.health.status, HealthStatus::Progressing);
    });
}

/// Defines the apps at once, so that one worker gets them all. Each has to wait for a rollout between two waves. Returns
/// how long the step of the app `one` went on after it had applied the first wave.
fn time_spent_waiting(apps: &[&str]) -> Duration {
    simulate(1, async |world| {
        let waves = [
            object("Deployment", "APP-pods", "1", 0),
            object("ConfigMap", "APP-a", "1", 1),
        ];
        world.push_quietly(URL, MAIN, "*", Folder::Objects(waves.into()));
        let definitions: Vec<_> = apps.iter().map(|app| application(app, URL)).collect();
        world.define(&definitions).await;
        let trace = world.run_for(A_WHILE).await;
        for app in apps {
            assert!(is_well(&world.status(app).await), "`{app}` never got a later step");
        }

        let mut lines = trace.iter();
        let [applied, released] = ["cluster apply one-pods", r#"DeleteItem ["lease#app#one"]"#].map(|call| {
            let line = lines.find(|line| line.contains(call)).unwrap();
            Duration::from_millis(line.split_whitespace().next().unwrap().parse().unwrap())
        });
        released.saturating_sub(applied)
    })
}

#[test]
fn a_step_that_must_wait_frees_its_worker_if_other_work_is_queueing() {
    let alone = time_spent_waiting(&["one"]);
    assert!(alone > Duration::from_millis(1500), "{alone:?}");
    let with_backlog = time_spent_waiting(&["one", "two"]);
    assert!(with_backlog < Duration::from_secs(1), "{with_backlog:?}");
}

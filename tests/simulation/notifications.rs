//! Notifications over long stretches of time, and with workers that die.

use std::{collections::BTreeSet, time::Duration};

use coracle_protocol::{Clock, ConditionType};
use serde_json::{Value, json};

use crate::{
    channels::Heard,
    fate::{InjectedFault, Port, contains_any, lines_with},
    git::{Folder, hook, maps, object},
    stories::count,
    world::{A_WHILE, MAIN, MINUTE, URL, World, application, numbered_apps, simulate},
};

impl World {
    /// Subscribes the recipients to these triggers for all apps.
    async fn subscribe(&self, recipients: &[&str], triggers: &[&str]) {
        // Sealing needs the key that the first self-check publishes.
        self.run_for(MINUTE + A_WHILE).await;
        let data = json!({
            "service.slack": "token: CANARY",
            "service.webhook.ci": "url: https://ci.example.test",
            "subscriptions": json!([{"recipients": recipients, "triggers": triggers}]).to_string(),
        });
        let metadata = json!({"name": "argocd-notifications-cm"});
        self.define(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})])
            .await;
    }

    pub(crate) fn heard(&self, host: &str) -> Vec<Heard> {
        self.outside
            .heard
            .lock()
            .unwrap()
            .iter()
            .filter(|one| one.url.contains(host))
            .cloned()
            .collect()
    }

    pub(crate) fn headlines(&self, host: &str) -> Vec<String> {
        let first_line = |one: &Heard| one.body["text"].as_str().unwrap().lines().next().unwrap().to_owned();
        self.heard(host).iter().map(first_line).collect()
    }

    fn set_stalled(&self, stalled: bool) {
        let mut cluster = self.outside.cluster();
        let mut live = cluster.live["web"].clone();
        let condition = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
        live["status"]["conditions"] = stalled.then_some(condition).into_iter().collect();
        cluster.set(live);
    }
}

#[test]
fn an_outage_of_a_hundred_apps_sends_one_message_and_so_does_the_recovery() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("a", "1"));
        world.define(&numbered_apps(100)).await;
        world
            .subscribe(
                &["slack:ops", "ci"],
                &["on-deployed", "on-sync-status-unknown", "on-recovered"],
            )
            .await;
        world.run_for(MINUTE * 4).await;

        world.fate.strike_port(Port::Cluster, InjectedFault::Hang);
        world.run_for(MINUTE * 4).await;
        assert_eq!(world.headlines("slack"), [""; 0]);
        let outage = world.run_for(MINUTE * 16).await;
        assert_eq!(world.headlines("slack"), [":warning: *100 apps cannot be checked*"]);
        assert_eq!(count(&outage, "lease#app#"), 0, "an app was woken for it");

        world.fate.relent();
        world.run_for(MINUTE * 9).await;
        assert_eq!(
            world.headlines("slack")[1..],
            [":white_check_mark: *100 apps have recovered*"]
        );
        assert_eq!(world.heard("ci").len(), 200);
    });
}

#[test]
fn a_flapping_app_is_rate_limited_and_the_last_notification_has_its_final_state() {
    simulate(1, async |world| {
        world
            .subscribe(&["slack:ops"], &["on-health-degraded", "on-recovered"])
            .await;
        world
            .add_app("shop", Folder::Objects(vec![object("Deployment", "web", "1", 0)]))
            .await;
        world.run_for(A_WHILE).await;
        for (turns, last_word) in [
            (61, ":x: *shop is Degraded*"),
            (8, ":white_check_mark: *shop has recovered*"),
        ] {
            for turn in 0..turns {
                world.set_stalled(turn % 2 == 0);
                world.command("shop", "refresh", json!({})).await;
                world.run_for(MINUTE / 2).await;
            }
            world.run_for(MINUTE * 11).await;
            assert_eq!(world.headlines("slack").last().unwrap(), last_word);
        }
        let heard = world.heard("slack");
        assert!(
            heard.len() >= 6 && heard.windows(4).all(|four| four[3].at.since(four[0].at) >= MINUTE * 9),
            "{heard:#?}"
        );

        world.run_for(MINUTE * 11).await;
        let idle = world.run_for(MINUTE * 30).await;
        assert_eq!(lines_with(&idle, &["channel", "bulletin", "notif"]), [""; 0]);
    });
}

#[test]
fn with_no_subscription_nothing_is_written_and_a_terminated_sync_is_reported_as_failed() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world
            .subscribe(&["ci"], &["on-created", "on-deployed", "on-sync-failed"])
            .await;
        assert!(lines_with(&world.fate.trace(), &["bulletin", "channel"]).is_empty());

        world.push(
            "shop",
            Folder::Objects(vec![
                hook("migrate", "PreSync", "never-start", "BeforeHookCreation"),
                object("ConfigMap", "a", "2", 0),
            ]),
        );
        world.run_for(A_WHILE).await;
        world.command("shop", "terminate-op", json!({})).await;
        world.run_for(MINUTE * 10).await;
        assert_eq!(world.headlines("ci"), ["shop failed to sync"]);
        assert!(
            world.heard("ci")[0].body["detail"]
                .as_str()
                .unwrap()
                .starts_with("terminated by")
        );
    });
}

#[test]
fn a_webhook_that_hangs_for_hours_gets_every_deployment_in_order_and_holds_up_no_other() {
    simulate(1, async |world| {
        world.subscribe(&["slack:ops", "ci"], &["on-deployed"]).await;
        world.fate.strike_all("notify https://ci", InjectedFault::Hang);
        world.define(&[application("shop", URL)]).await;
        let mut commits = Vec::new();
        for value in ["1", "2", "3"] {
            let pushed_at = world.fate.now();
            world.push("shop", maps("a", value));
            commits.push(json!(world.head()));
            world.run_for(MINUTE).await;
            assert!(world.heard("slack")[commits.len() - 1].at.since(pushed_at) < Duration::from_secs(5));
        }
        let hours = world.run_for(Duration::from_hours(2)).await;
        let is_warned = async || {
            world
                .status("shop")
                .await
                .condition(&ConditionType::ReportWarning)
                .is_some()
        };
        assert!(is_warned().await && count(&hours, "notify https://ci") <= 30);

        world.fate.relent();
        world.run_for(MINUTE * 7).await;
        assert_eq!(
            world
                .heard("ci")
                .iter()
                .map(|one| one.body["revision"].clone())
                .collect::<Vec<_>>(),
            commits
        );
        assert!(!is_warned().await);
    });
}

/// Lets `survived` writes that lead to a notification pass, and kills the worker at the next. Returns the ids of the
/// events that were delivered, or `None` if there was no next write.
fn deployment_dying(survived: usize, blow: InjectedFault) -> Option<Vec<Value>> {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.subscribe(&["ci"], &["on-deployed"]).await;
        let struck = world.fate.strike_write(survived, blow, |call| {
            contains_any(&call.what, &["state#app", "bulletin", "channel", "notify"])
        });
        world.push("shop", maps("a", "2"));
        world.run_for(MINUTE * 4).await;
        struck.get().map(|_| {
            world
                .heard("ci")
                .into_iter()
                .map(|one| one.body["id"].clone())
                .collect()
        })
    })
}

#[test]
fn a_worker_that_dies_at_any_write_between_the_state_change_and_the_report_still_reports_one_event() {
    for blow in [InjectedFault::DieBefore, InjectedFault::DieAfter] {
        let runs: Vec<_> = (0..).map_while(|survived| deployment_dying(survived, blow)).collect();
        assert!(runs.len() >= 10, "{runs:?}");
        for ids in &runs {
            assert_eq!(
                ids.iter().map(Value::to_string).collect::<BTreeSet<_>>().len(),
                1,
                "{blow:?}: {runs:?}"
            );
        }
    }
}

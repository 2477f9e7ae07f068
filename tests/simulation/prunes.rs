//! What an app reads before it prunes, and the moves between apps that those reads protect.

use std::{sync::atomic::Ordering, time::Duration};

use coracle_core::{k8s::kind::Kind, spec::owner};
use coracle_protocol::{Clock, ClusterKey, ConditionType, SyncStatus};
use coracle_store::keys;
use serde_json::{Value, json};

use crate::{
    fate::InjectedFault,
    git::{Folder, maps, object},
    released::format_3,
    stories::count,
    world::{
        A_WHILE, MAIN, MINUTE, URL, World, application, application_set, child_app, manual, numbered_apps, simulate,
    },
};

/// Long enough for a plain sync. Several of these end before the first sweep, and so before any drift check.
const A_SYNC: Duration = Duration::from_secs(10);

fn folder(names: &[&str]) -> Folder {
    Folder::Objects(names.iter().map(|name| object("ConfigMap", name, "1", 0)).collect())
}

impl World {
    /// Pushes to several folders, and announces all of that as one change.
    fn push_together(&self, folders: Vec<(&str, Folder)>) {
        let messages: Vec<_> = folders
            .into_iter()
            .map(|(app, folder)| self.push_quietly(URL, MAIN, app, folder))
            .collect();
        self.announce(messages[0].clone());
    }

    fn uid_of(&self, name: &str) -> Option<Value> {
        let cluster = self.outside.cluster();
        cluster.live.get(name).map(|live| live["metadata"]["uid"].clone())
    }

    async fn is_wanted_index_empty(&self) -> bool {
        let mut entries = Vec::new();
        for shard in keys::wanted_shards(&ClusterKey::of_default()) {
            entries.extend(self.store.list(&shard).await.unwrap());
        }
        entries.is_empty()
    }

    async fn holds_a_deletion(&self, app: &str) -> bool {
        let status = self.status(app).await;
        status.condition(&ConditionType::DeletionHeldWarning).is_some()
    }

    /// Has the app `giver` create an object and then drop it from Git. Asserts that the object stays.
    async fn assert_giver_leaves(&self, name: &str) {
        self.add_app("giver", folder(&["APP-own", name])).await;
        self.run_for(A_SYNC).await;
        let uid = self.uid_of(name);
        assert!(uid.is_some());

        self.push("giver", folder(&["APP-own"]));
        self.run_for(A_WHILE).await;
        let sync = self.status("giver").await.sync;
        assert_eq!((sync.status, sync.revision), (SyncStatus::Synced, Some(self.head())));
        assert_eq!(self.uid_of(name), uid);
    }
}

/// Returns how many items about apps are read for each app, when one commit replaces an object in all of them.
fn items_read_per_app(count: usize) -> usize {
    simulate(1, async |world| {
        world.limit_workers(2, 2);
        world.push("*", maps("ab", "1"));
        let apps: Vec<_> = (0..count)
            .map(|number| application(&format!("app{number:02}"), URL))
            .collect();
        for some in apps.chunks(10) {
            world.define(some).await;
        }
        world.run_for(MINUTE + A_WHILE).await;

        world.outside.app_items_read.store(0, Ordering::Relaxed);
        world.push("*", maps("ac", "1"));
        world.run_for(MINUTE).await;
        let items_read = world.outside.app_items_read.load(Ordering::Relaxed);

        let expected = (0..count).flat_map(|number| ["a", "c"].map(|map| format!("app{number:02}-{map}=1")));
        assert_eq!(world.contents(), expected.collect::<Vec<_>>());
        assert!(world.is_wanted_index_empty().await);
        items_read / count
    })
}

#[test]
fn the_reads_of_a_commit_that_makes_every_app_prune_grow_linearly() {
    let [small, large] = [20, 80].map(items_read_per_app);
    assert!(
        small > 0 && large <= small * 3 / 2,
        "each app reads {small} items in the small fleet, and {large} in the large one"
    );
}

/// Returns how many items about apps are read when one app prunes an object, beside this many others.
fn items_read_for_one_prune(others: usize) -> usize {
    simulate(1, async |world| {
        world.push("*", maps("a", "1"));
        world.add_app("giver", folder(&["APP-own", "dropped"])).await;
        world.define(&numbered_apps(others)).await;
        world.run_for(MINUTE + A_SYNC).await;
        assert!(world.uid_of("dropped").is_some());
        assert_eq!(world.store.unsettled_apps().await.unwrap().len(), 0);

        // This commit leaves the other apps' subscriptions behind the one that the prune starts from.
        world.push("giver", folder(&["APP-own", "dropped", "added"]));
        world.run_for(A_SYNC).await;

        world.outside.app_items_read.store(0, Ordering::Relaxed);
        world.push("giver", folder(&["APP-own", "added"]));
        let trace = world.run_for(A_WHILE).await;
        assert_eq!(world.uid_of("dropped"), None);
        assert_eq!(count(&trace, r#"Query ["state#app#"#), 0);
        world.outside.app_items_read.load(Ordering::Relaxed)
    })
}

#[test]
fn a_prune_reads_no_app_that_the_commit_does_not_affect() {
    let [small, large] = [1, 10].map(items_read_for_one_prune);
    assert!(small > 0);
    assert_eq!(small, large);
}

#[test]
fn an_app_is_in_the_index_of_unsettled_apps_only_while_it_fails() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "1")).await;
        world.run_for(A_SYNC).await;
        for (folder, entries) in [(Folder::Malformed, 1), (maps("a", "2"), 0)] {
            world.push("shop", folder);
            world.run_for(A_SYNC).await;
            assert_eq!(world.store.unsettled_apps().await.unwrap().len(), entries);
        }
    });
}

#[test]
fn an_object_waits_for_a_settled_app_that_gets_no_step() {
    simulate(1, async |world| {
        world.add_app("giver", folder(&["APP-own", "moved"])).await;
        world.add_app("taker", folder(&["APP-own"])).await;
        world.run_for(A_SYNC).await;
        let uid = world.uid_of("moved");
        assert!(uid.is_some());
        assert_eq!(world.store.unsettled_apps().await.unwrap().len(), 0);

        world.fate.strike_all("lease#app#taker", InjectedFault::Refuse);
        world.push_together(vec![
            ("giver", folder(&["APP-own"])),
            ("taker", folder(&["APP-own", "moved"])),
        ]);
        world.run_for(MINUTE).await;

        assert_eq!(world.uid_of("moved"), uid);
        let status = json!(world.status("giver").await).to_string();
        assert!(status.contains("it may have moved to the app `taker`"), "{status}");
    });
}

#[test]
fn apps_that_hold_a_mass_deletion_do_not_read_the_clusters_other_apps() {
    simulate(1, async |world| {
        world.push("*", maps("abcdefg", "1"));
        world.define(&numbered_apps(3)).await;
        world.run_for(A_SYNC).await;

        world.push("*", maps("a", "1"));
        let trace = world.run_for(A_WHILE).await;
        assert_eq!(count(&trace, r#"Query ["resident#"#), 0);
        assert_eq!(world.contents().len(), 21);
        for app in ["app0", "app1", "app2"] {
            assert!(world.holds_a_deletion(app).await, "{app}");
        }
    });
}

#[test]
fn objects_that_are_taken_over_during_a_comparison_are_no_mass_deletion() {
    simulate(1, async |world| {
        world.add_app("giver", maps("abcdefg", "1")).await;
        world.run_for(A_SYNC).await;

        // `giver` has read its objects by the time that it asks who wants them.
        let slow = InjectedFault::Slow(Duration::from_secs(4));
        world.fate.strike(r#"Query ["wanted#"#, slow);
        world.push("giver", maps("a", "1"));
        world.run_for(Duration::from_secs(2)).await;
        for name in "bcdefg".chars().map(|letter| format!("giver-{letter}")) {
            let id = format!("taker:/ConfigMap:prod/{name}");
            world.outside.cluster().edit(&name, |live| {
                live["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = id.into();
            });
        }
        world.run_for(A_SYNC).await;

        assert!(!world.holds_a_deletion("giver").await);
        assert_eq!(world.contents().len(), 7);
    });
}

#[test]
fn an_object_waits_for_the_manual_app_that_it_moved_to_however_much_else_that_app_lacks() {
    for wanted in [&["moved"][..], &["moved", "a", "b", "c", "d", "e"]] {
        simulate(1, async |world| {
            world.push("giver", folder(&["APP-own", "moved"]));
            world.push("taker", folder(&["APP-own"]));
            world.define(&[application("giver", URL), manual("taker")]).await;
            world.run_for(A_SYNC).await;
            let uid = world.uid_of("moved");
            assert!(uid.is_some());

            world.push_together(vec![("giver", folder(&["APP-own"])), ("taker", folder(wanted))]);
            world.run_for(A_WHILE).await;
            assert_eq!(world.status("giver").await.sync.status, SyncStatus::Synced);
            assert_eq!(world.uid_of("moved"), uid);

            world.command("taker", "sync", json!({})).await;
            world.run_for(A_SYNC).await;
            assert_eq!(world.status("taker").await.sync.status, SyncStatus::Synced);
            assert_eq!(world.uid_of("moved"), uid);
            assert!(world.is_wanted_index_empty().await);
        });
    }
}

#[test]
fn an_object_is_left_to_an_app_that_last_found_it_absent() {
    simulate(1, async |world| {
        world.push("taker", folder(&["shared"]));
        world.define(&[manual("taker")]).await;
        world.run_for(A_SYNC).await;
        world.fate.strike_all("lease#app#taker", InjectedFault::Refuse);
        world.assert_giver_leaves("shared").await;
    });
}

#[test]
fn an_app_that_is_defined_after_a_shared_scan_still_holds_a_prune() {
    simulate(1, async |world| {
        world.limit_workers(1, 1);
        world.push("first", folder(&["APP-own", "dropped"]));
        world.push("giver", folder(&["APP-own", "moved"]));
        world.define(&[application("first", URL), manual("giver")]).await;
        world.command("giver", "sync", json!({})).await;
        world.run_for(A_SYNC).await;
        let uid = world.uid_of("moved");
        assert!(uid.is_some() && world.uid_of("dropped").is_some());

        world.push_together(vec![
            ("first", folder(&["APP-own"])),
            ("giver", folder(&["APP-own"])),
            ("taker", Folder::Malformed),
        ]);
        let pushed_at = world.fate.now();
        while world.uid_of("dropped").is_some() {
            assert!(world.fate.now().since(pushed_at) < A_WHILE, "`first` did not prune");
            world.run_for(Duration::from_millis(50)).await;
        }
        world.define(&[application("taker", URL)]).await;
        world.command("giver", "sync", json!({"prune": true})).await;
        world.run_for(A_WHILE).await;

        let status = json!(world.status("giver").await).to_string();
        assert!(status.contains("it may have moved to the app `taker`"), "{status}");
        assert_eq!(world.uid_of("moved"), uid);
    });
}

#[test]
fn a_set_that_a_parent_defines_during_a_scan_still_holds_a_prune() {
    simulate(1, async |world| {
        world.push("giver", folder(&["APP-own", "moved"]));
        world.push("root", folder(&["APP-own"]));
        world
            .define(&[application("giver", URL), application("root", URL)])
            .await;
        world.run_for(A_SYNC).await;
        let uid = world.uid_of("moved");
        assert!(uid.is_some());

        // `root` starts after `giver` has listed the sets, and finishes before `giver` has listed the apps.
        let mut late_start = Some(InjectedFault::Slow(Duration::from_secs(1)));
        world.fate.direct(move |call, _| {
            if call.what.contains("lease#set#takers") {
                Some(InjectedFault::Refuse)
            } else if call.what.contains(r#"Query ["unsettled#"#) {
                Some(InjectedFault::Slow(Duration::from_secs(3)))
            } else {
                late_start.take_if(|_| call.what.contains("lease#app#root"))
            }
        });
        let mut set = application_set("takers", &application("{{name}}", URL), &["taker"]);
        set["metadata"]["namespace"] = "argocd".into();
        let own = object("ConfigMap", "APP-own", "1", 0);
        world.push_together(vec![
            ("giver", folder(&["APP-own"])),
            ("root", Folder::Objects(vec![own, set])),
            ("taker", folder(&["moved"])),
        ]);
        world.run_for(MINUTE).await;

        assert_eq!(world.uid_of("moved"), uid);
        let status = json!(world.status("giver").await).to_string();
        assert!(status.contains("it may have moved to the set `takers`"), "{status}");
    });
}

#[test]
fn an_app_that_moves_from_a_set_to_a_parent_which_the_set_now_generates_is_not_deleted() {
    simulate(1, async |world| {
        let set_of = |names: &[&str]| application_set("all", &application("{{name}}", URL), names);
        world.push_together(vec![
            ("*", folder(&["APP-own"])),
            ("team", Folder::Objects(vec![child_app("shop")])),
        ]);
        world.define(&[set_of(&["shop", "stays", "too"])]).await;
        world.run_for(MINUTE).await;
        let uid = world.uid_of("shop-own");
        assert!(uid.is_some());

        world.define(&[set_of(&["team", "stays", "too"])]).await;
        world.run_for(MINUTE * 3).await;
        assert_eq!(world.uid_of("shop-own"), uid);
        let shop = keys::apps().item(&"shop".parse().unwrap());
        let shop = world.store.value(&shop).await.unwrap().unwrap();
        assert_eq!(owner::owner(&shop), Some((Kind::App, "team".parse().unwrap())));
    });
}

/// In the fixture, the app `dependent` wants `dependent-a` and has never created it.
#[test]
fn an_object_is_left_to_an_app_that_only_the_release_of_format_3_has_compared() {
    let fixture = format_3();
    for is_migrated in [false, true] {
        fixture.open(async |world| {
            world.fate.strike_all("lease#app#dependent", InjectedFault::Refuse);
            if is_migrated {
                assert!(world.store.migrate(world.fate.now() + MINUTE).await.unwrap());
            }
            world.assert_giver_leaves("dependent-a").await;
        });
    }
}

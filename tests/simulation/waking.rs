//! Which apps a push or a poll wakes, and which it does not.

use std::time::Duration;

use coracle_protocol::Message;

use crate::{
    fate::{InjectedFault, lines_with},
    git::{Folder, maps, repo_key},
    stories::count,
    world::{A_WHILE, MAIN, URL, World, application, application_set, child_app, numbered_apps, simulate},
};

impl World {
    async fn follow(&self, app: &str, url: &str, target: &str) {
        let mut app = application(app, url);
        app["spec"]["source"]["targetRevision"] = target.into();
        self.define(&[app]).await;
    }

    /// The apps that a push to these refs wakes.
    async fn woken_by(&self, refs: &[&str]) -> Vec<String> {
        self.announce(self.push_quietly(URL, refs, "*", maps("a", &refs.concat())));
        let trace = self.run_for(A_WHILE / 2).await;
        trace
            .iter()
            .filter_map(|line| {
                Some(
                    line.split_once(r#"send {"wake":{"app":""#)?
                        .1
                        .split_once('"')?
                        .0
                        .to_owned(),
                )
            })
            .collect()
    }
}

#[test]
fn an_idle_hour_renders_nothing_and_writes_nothing_of_any_app() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("abc", "1"));
        world.follow("one", URL, "main").await;
        world.follow("two", URL, "main").await;
        world.run_for(Duration::from_mins(5)).await;
        let hour = world.run_for(Duration::from_hours(1)).await;
        let calls = |text: &str| count(&hour, text);
        assert_eq!(
            ["lease#app#", "git render", "cluster get", "table Scan"].map(calls),
            [0; 4]
        );
        // The count of Unknown apps reads them all with one query for each of the eight shards.
        let of_apps = lines_with(&hour, &["state#app"]);
        assert!(
            of_apps.len() <= 20 * 8 && of_apps.iter().all(|line| line.contains("table Query")),
            "{of_apps:?}"
        );
        // A drift check lists the apps' one kind, and two kinds in the control namespace.
        assert!((15..=20).contains(&calls("git refs")) && (45..=60).contains(&calls("cluster list")));
    });
}

/// With one worker for each queue, the poll that confirms the parent's commit runs between two of the child's steps.
#[test]
fn a_new_child_on_another_branch_than_its_parent_is_deployed_after_a_poll() {
    simulate(1, async |world| {
        world.limit_workers(1, 1);
        let mut child = child_app("shop");
        child["spec"]["source"]["targetRevision"] = "prod".into();
        world.push_quietly(URL, MAIN, "*", maps("a", "main"));
        world.push_quietly(URL, &["refs/heads/prod"], "*", maps("a", "prod"));
        world.push_quietly(URL, MAIN, "root", Folder::Objects(vec![child]));
        world.define(&[application("root", URL)]).await;
        world.run_for(A_WHILE).await;
        assert_eq!(world.contents(), ["shop-a=prod"]);
    });
}

#[test]
fn a_push_wakes_its_repository_under_every_spelling_and_no_other() {
    simulate(1, async |world| {
        let urls = [
            "https://git.example.test/org/repo",
            "https://git.example.test/Org/Repo.git",
            "https://git.example.test/Org/Repo/",
            "git@git.example.test:Org/Repo.git",
            "git@git.example.test/Org/Repo.git",
            "ssh://deploy@git.example.test:2222/Org/Repo.git",
            "git@alias.example.test:Org/Repo.git",
            "https://git.example.test/Org/Repo-two",
        ];
        for (number, url) in urls.iter().enumerate() {
            world.push_quietly(url, MAIN, "*", maps("a", "old"));
            world.follow(&format!("app{number}"), url, "main").await;
        }
        world.run_for(A_WHILE).await;
        world.push_quietly(urls[7], MAIN, "*", maps("a", "unannounced"));
        // The webhook adds the configured aliases to the payload's own names.
        let names = [URL, urls[6]].map(|url| {
            world.push_quietly(url, MAIN, "*", maps("a", "new"));
            repo_key(url)
        });
        world.announce(Message::Pushed(names.into()));
        world.run_for(A_WHILE).await;
        let expected: Vec<_> = (0..8)
            .map(|number| format!("app{number}-a={}", if number < 7 { "new" } else { "old" }))
            .collect();
        assert_eq!(world.contents(), expected);
    });
}

#[test]
fn a_set_wakes_its_new_apps_after_the_save_that_they_would_wait_for() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("a", "0"));
        let set = application_set("all", &application("{{name}}", URL), &["one", "two"]);
        world.define(&[set]).await;
        let trace = world.run_for(A_WHILE).await;
        let is_save = |line: &String| line.contains("TransactWriteItems") && line.contains("state#set");
        let (before, _) = trace.split_at(trace.iter().position(is_save).unwrap());
        assert_eq!(count(before, r#"send {"wake":{"app":"#), 0);
        assert_eq!(world.contents(), ["one-a=0", "two-a=0"]);
    });
}

#[test]
fn a_push_wakes_exactly_the_apps_that_follow_what_moved() {
    simulate(1, async |world| {
        world.push_quietly(
            URL,
            &["HEAD", "refs/heads/main", "refs/heads/env/prod", "refs/tags/v1"],
            "*",
            maps("a", "0"),
        );
        for (app, target) in [
            ("short", "main"),
            ("full", "refs/heads/main"),
            ("head", "HEAD"),
            ("prod", "env/prod"),
            ("tag", "v1"),
        ] {
            world.follow(app, URL, target).await;
        }
        // The pushes fall between two sweeps, since a drift check also wakes any app that is syncing.
        world.run_for(Duration::from_secs(65)).await;
        assert_eq!(world.woken_by(MAIN).await, ["full", "head", "short"]);
        assert_eq!(world.woken_by(&["refs/heads/env/prod"]).await, ["prod"]);
        assert_eq!(world.woken_by(&["refs/tags/v1"]).await, ["tag"]);
        assert_eq!(world.woken_by(&["refs/heads/feature"]).await, [""; 0]);

        let key = repo_key(URL);
        assert_eq!(world.woken_by(&["refs/heads/v1"]).await, [""; 0]);
        let round = world.store.commit_log(&key).await.unwrap();
        let ambiguous = round
            .into_iter()
            .find(|lookup| lookup.resolution.reference.target == "v1")
            .unwrap();
        assert!(ambiguous.resolution.commit.unwrap_err().message.contains("ambiguous"));
    });
}

#[test]
fn the_poll_of_a_push_asks_git_once_and_does_not_wait_for_the_subscriptions() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "0")).await;
        world.run_for(A_WHILE).await;
        world.push("shop", maps("a", "1"));
        let trace = world.run_for(A_WHILE).await;
        let listed = trace.iter().rposition(|line| line.contains(r#"Query ["follower#"#));
        let (before, after) = trace.split_at(listed.unwrap());
        assert_eq!([before, after].map(|calls| count(calls, "git refs")), [1, 0]);
    });
}

#[test]
fn a_commit_with_too_many_paths_to_store_wakes_no_app_that_it_left_alone() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("a", "0"));
        world.define(&[application("one", URL), application("two", URL)]).await;
        world.run_for(A_WHILE).await;
        for number in 0..50 {
            world.push_quietly(URL, MAIN, &format!("{number:0>200}"), maps("a", "0"));
        }
        world.push("one", maps("a", "1"));
        let trace = world.run_for(A_WHILE).await;
        assert_eq!(world.contents(), ["one-a=1", "two-a=0"]);
        assert_eq!(count(&trace, "lease#app#two"), 0);
        assert_eq!(world.status("two").await.sync.revision, Some(world.head()));
    });
}

#[test]
fn fifty_pushes_in_fifteen_seconds_end_at_the_head_in_few_syncs() {
    simulate(1, async |world| {
        world.add_app("shop", maps("a", "0")).await;
        world.run_for(A_WHILE).await;
        for number in 1..=50 {
            world.push("shop", maps("a", &number.to_string()));
            world.run_for(Duration::from_millis(300)).await;
        }
        world.run_for(Duration::from_secs(6)).await;
        assert_eq!(world.contents(), ["shop-a=50"]);
        let last = world.status("shop").await.history.pop().unwrap();
        assert!(last.id <= 8, "{} syncs", last.id);
    });
}

#[test]
fn new_apps_at_the_commit_of_the_last_poll_start_no_poll() {
    simulate(1, async |world| {
        world.push_quietly(URL, MAIN, "*", maps("a", "0"));
        world.follow("first", URL, "main").await;
        world.run_for(A_WHILE).await;
        world.define(&numbered_apps(3)).await;
        let trace = world.run_for(A_WHILE).await;
        assert_eq!(world.contents().len(), 4);
        assert_eq!(count(&trace, "lease#repository#"), 0);
    });
}

#[test]
fn a_new_app_gets_a_push_that_came_before_its_subscription_without_a_sweep() {
    // The push's poll ends before the app saves its subscription, or after it.
    for poll_seconds in [0, 4] {
        simulate(1, async |world| {
            let slow = |seconds| InjectedFault::Slow(Duration::from_secs(seconds));
            world.push_quietly(URL, MAIN, "*", maps("a", "0"));
            world.follow("one", URL, "main").await;
            world.run_for(A_WHILE).await;

            world.fate.strike("git render two", slow(2));
            world.follow("two", URL, "main").await;
            world.run_for(Duration::from_secs(1)).await;
            world.fate.strike("git refs", slow(poll_seconds));
            world.push("*", maps("a", "1"));
            world.run_for(A_WHILE).await;
            assert_eq!(world.contents(), ["one-a=1", "two-a=1"], "{poll_seconds}");
        });
    }
}

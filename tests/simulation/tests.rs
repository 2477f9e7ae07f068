use std::time::Duration;

use coracle_protocol::Message;
use serde_json::{Value, json};

use super::{Simulation, simulate};

fn application(name: &str, url: &str, namespace: &str) -> Value {
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": {
        "project": "default",
        "source": {"repoURL": url, "targetRevision": "main", "path": name},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    }})
}

const URL: &str = "https://git.example.test/Org/Repo";
const MAIN: &[&str] = &["HEAD", "refs/heads/main"];
/// Long enough for any sync here, and too short for a sweep.
const A_WHILE: Duration = Duration::from_secs(20);

/// One ConfigMap for each letter, in alternating waves.
fn maps(letters: &str, value: &str) -> Vec<Value> {
    let map = |(index, letter): (usize, char)| {
        let annotations = json!({"argocd.argoproj.io/sync-wave": (index % 2).to_string()});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"value": value},
               "metadata": {"name": format!("APP-{letter}"), "annotations": annotations}})
    };
    letters.chars().enumerate().map(map).collect()
}

impl Simulation {
    async fn push(&self, refs: &[&str], objects: &[Value]) {
        self.send(Message::Pushed(vec![self.git.push(URL, refs, objects)])).await;
    }

    async fn follow(&self, app: &str, url: &str, target: &str) {
        let mut app = application(app, url, "prod");
        app["spec"]["source"]["targetRevision"] = target.into();
        self.define(app).await;
    }

    /// The apps that a push to these refs wakes.
    async fn woken_by(&self, refs: &[&str]) -> Vec<String> {
        self.push(refs, &maps("a", &refs.concat())).await;
        let trace = self.run_for(A_WHILE).await;
        trace
            .iter()
            .filter_map(|line| Some(line.split_once(r#"send {"wake":{"app":""#)?.1.split_once('"')?.0.to_owned()))
            .collect()
    }
}

#[test]
fn a_sync_run_twice_with_one_seed_leaves_one_trace() {
    let trace = |seed| {
        simulate(seed, async |world| {
            world.git.push(URL, MAIN, &maps("abcdefgh", "1"));
            world.follow("one", URL, "main").await;
            world.follow("two", URL, "HEAD").await;
            let mut trace = world.run_for(A_WHILE).await;
            world.push(MAIN, &maps("az", "2")).await;
            trace.extend(world.run_for(Duration::from_mins(10)).await);
            assert_eq!(world.cluster.contents(), ["one-a=2", "one-z=2", "two-a=2", "two-z=2"]);
            trace
        })
    };
    let first = trace(7);
    for event in ["table TransactWriteItems", "git render", "cluster apply", "cluster delete", "send"] {
        assert!(first.iter().any(|line| line.contains(event)), "{event}");
    }
    assert_eq!(first, trace(7));
    assert_ne!(first, trace(8));
}

#[test]
fn a_worker_that_dies_at_any_moment_is_replaced_and_leaves_no_orphan() {
    for dies_after in (10..500).step_by(20) {
        simulate(dies_after, async |world| {
            world.git.push(URL, MAIN, &maps("abcd", "1"));
            world.follow("shop", URL, "main").await;
            world.run_for(Duration::from_millis(dies_after)).await;
            // No webhook announces this commit, which drops what the dead worker may have half made.
            world.git.push(URL, MAIN, &maps("z", "2"));
            world.run_for(Duration::from_mins(6)).await;
            assert_eq!(world.cluster.contents(), ["shop-z=2"], "dying after {dies_after} ms");
        });
    }
}

#[test]
fn an_idle_hour_renders_nothing_and_writes_nothing_of_any_app() {
    simulate(1, async |world| {
        world.git.push(URL, MAIN, &maps("abc", "1"));
        world.follow("one", URL, "main").await;
        world.follow("two", URL, "main").await;
        world.run_for(Duration::from_mins(5)).await;
        let hour = world.run_for(Duration::from_hours(1)).await;
        let count = |text: &str| hour.iter().filter(|line| line.contains(text)).count();
        assert_eq!(["app#", "state#app", "git render", "cluster get", "table Scan"].map(count), [0; 5]);
        assert!((15..=20).contains(&count("git refs")) && (15..=20).contains(&count("cluster list")));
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
            world.git.push(url, MAIN, &maps("a", "old"));
            world.follow(&format!("app{number}"), url, "main").await;
        }
        world.run_for(A_WHILE).await;
        world.git.push(urls[7], MAIN, &maps("a", "unannounced"));
        // The webhook adds the configured aliases to the payload's own names.
        let names = [URL, urls[6]].map(|url| world.git.push(url, MAIN, &maps("a", "new")));
        world.send(Message::Pushed(names.into())).await;
        world.run_for(A_WHILE).await;
        let expected: Vec<_> =
            (0..8).map(|number| format!("app{number}-a={}", if number < 7 { "new" } else { "old" })).collect();
        assert_eq!(world.cluster.contents(), expected);
    });
}

#[test]
fn a_push_wakes_exactly_the_apps_that_follow_what_moved() {
    simulate(1, async |world| {
        world.git.push(URL, &["HEAD", "refs/heads/main", "refs/heads/env/prod", "refs/tags/v1"], &maps("a", "0"));
        for (app, target) in
            [("short", "main"), ("full", "refs/heads/main"), ("head", "HEAD"), ("prod", "env/prod"), ("tag", "v1")]
        {
            world.follow(app, URL, target).await;
        }
        world.run_for(A_WHILE).await;
        assert_eq!(world.woken_by(MAIN).await, ["full", "head", "short"]);
        assert_eq!(world.woken_by(&["refs/heads/env/prod"]).await, ["prod"]);
        assert_eq!(world.woken_by(&["refs/tags/v1"]).await, ["tag"]);
        assert_eq!(world.woken_by(&["refs/heads/feature"]).await, [""; 0]);

        let key = URL.parse::<coracle_protocol::RepoUrl>().unwrap().key();
        assert_eq!(world.woken_by(&["refs/heads/v1"]).await, [""; 0]);
        let round = world.engine.store.repository_round(&key).await.unwrap();
        let ambiguous = round.into_iter().find(|lookup| lookup.resolution.target == "v1").unwrap();
        assert!(ambiguous.resolution.commit.unwrap_err().message.contains("ambiguous"));
    });
}

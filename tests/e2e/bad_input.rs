//! Bad input is reported with its cause, makes the app Unknown, deletes nothing, and clears by itself once it is fixed.

use coracle_rig::{Answer, GitHost, Port, Push, Webhook, http_client, unique, unique_repo};
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    manifests::{SHOP_CHART_YAML, application, config_map},
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

fn deployed() -> World {
    World::with_config_maps(QUICK_SCHEDULE, &["a", "b"])
}

fn unknown_because(world: &World, cause: &str) -> Value {
    let status = world.says("shop", "ComparisonError", cause);
    assert_eq!(status["sync"]["status"], "Unknown");
    status
}

fn breaks_and_mends(world: &World, cause: &str, health: &str, mend: impl FnOnce() -> Push) {
    let uids = || ["a", "b"].map(|name| world.uid(name).unwrap());
    let before = uids();
    assert_eq!(unknown_because(world, cause)["health"]["status"], health);
    world.prints("app get shop", cause);
    assert_eq!(world.cli("app diff shop").code, 2);
    assert_failed(&world.cli("app sync shop --prune"), cause);
    let status = world.synced("shop", &mend());
    assert_eq!(status["conditions"], json!([]));
    assert_eq!(uids(), before);
}

#[test]
fn a_path_that_is_gone_unparsable_empty_or_fails_its_renderer() {
    let world = deployed();
    let broken: [(&[(&str, &str)], &str); 6] = [
        (&[], "`shop`"),
        (
            &[
                ("a.yaml", &config_map("a", "1")),
                ("b.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: [\n"),
            ],
            "shop/b.yaml",
        ),
        (&[("a.yaml", "# only a comment\n")], "holds no object"),
        (
            &[(
                "a.yaml",
                &config_map("a", "1").replace("name: a", "name: a\n  labels: {tier: 1}"),
            )],
            "`tier`",
        ),
        (&[("kustomization.yaml", "resources: [missing.yaml]\n")], "missing.yaml"),
        (
            &[
                ("Chart.yaml", SHOP_CHART_YAML),
                ("templates/a.yaml", "{{ fail \"no luck\" }}"),
            ],
            "no luck",
        ),
    ];
    for (files, cause) in broken {
        world.repo.remove("shop");
        for (name, content) in files {
            world.repo.write(&format!("shop/{name}"), content);
        }
        world.repo.push("break it");
        breaks_and_mends(&world, cause, "Unknown", || {
            world.repo.git(&["revert", "--no-commit", "HEAD"]).success();
            world.repo.push("mend it")
        });
    }
}

#[test]
fn a_branch_that_is_deleted() {
    let world = deployed();
    let push = world.repo.switch("release").push("branch");
    world.apply_shop_with(json!({"targetRevision": "release"}));
    world.synced("shop", &push);
    world.repo.switch("main").delete_branch("release");
    breaks_and_mends(&world, "no branch or tag `release`", "Healthy", || {
        world.repo.switch("release").push("again")
    });
}

#[test]
fn a_git_host_that_fails() {
    let world = deployed();
    world.repo.answer(Answer::Status(503));
    breaks_and_mends(&world, "503", "Healthy", || {
        world.repo.answer(Answer::Normally);
        world.repo.push("nothing new")
    });
}

#[test]
fn a_repository_that_does_not_exist_yet() {
    let (world, path) = (World::new(QUICK_SCHEDULE), unique("team/later"));
    world.apply_shop_with(json!({"repoURL": GitHost::shared().url(&path)}));
    unknown_because(&world, "not found");
    let repo = GitHost::shared().repo(&path);
    world.synced("shop", &repo.write("shop/a.yaml", config_map("a", "1")).push("first"));
}

/// Passes connections on to the API server, for as long as it lives.
fn relay(port: &Port, server: &str) -> tokio::runtime::Runtime {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let upstream = server.trim_start_matches("https://").to_owned();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(port.address())).unwrap();
    runtime.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = tokio::net::TcpStream::connect(&upstream).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    runtime
}

#[test]
fn a_cluster_that_cannot_be_reached() {
    let (world, port) = (World::new(QUICK_SCHEDULE), Port::reserve());
    let (kube, server) = (world.kube, format!("https://{}", port.address()));
    let mut network = Some(relay(&port, kube.server()));
    world.apply(&world.cluster_secret("far", &server));
    world.write_config_map("a", "1");
    world.write_config_map("b", "1");
    world.deploy(&world.app_at("shop", &server));

    network = network.and(None);
    let push = world.write_config_map("a", "2").push("while it is down");
    breaks_and_mends(&world, "refused", "Unknown", || {
        network = Some(relay(&port, kube.server()));
        push
    });
    world.assert_value("a", "2");
}

#[test]
fn a_manifest_that_the_cluster_refuses_is_never_synced() {
    let world = deployed();
    world
        .repo
        .write("shop/a.yaml", config_map("a", "2").replace("value:", "not/a/key:"));
    world.push();
    let status = world.says("shop", "SyncError", "not/a/key");
    assert_eq!(status["sync"]["status"], "OutOfSync");
    world.assert_value("a", "1");
}

#[test]
fn a_webhook_that_is_not_authentic_or_is_malformed_starts_nothing() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a"]);
    world.wait_for_first_check();
    let push = world.write_config_map("a", "2").push("second");
    let secret = world.serve.webhook_secret();
    for (webhook, expected) in [
        (Webhook::github(&push, "wrong"), 401),
        (
            Webhook::github(&push, secret).without_header("x-hub-signature-256"),
            401,
        ),
        (Webhook::gitlab(&push, "wrong"), 401),
        (Webhook::github_raw("push", "application/json", "{".into(), secret), 400),
        (
            Webhook::github_raw("ping", "application/json", "{}".into(), secret),
            200,
        ),
    ] {
        assert_eq!(webhook.send(&world.serve.url()), expected);
    }
    // The queue is first in, first out, so anything that those webhooks queued is handled before this other app.
    let other = unique_repo("team/zebra");
    let first = other.write("other/o.yaml", config_map("o", "1")).push("first");
    world.apply(&application("other", other.url(), &world.namespace));
    world.synced("other", &first);
    assert!(!world.coracle("repo list -o json").contains("lastWebhookAt"));
    world.assert_value("a", "1");
}

#[test]
fn one_bad_definition_stores_none_and_the_api_needs_its_token() {
    let world = World::new(NO_SCHEDULE);
    let mut bad = world.app("bad");
    bad["spec"]["sourceHydrator"] = json!({"drySource": {"path": "shop"}});
    let applied = world.try_apply(&format!("{}\n---\n{bad}", world.app("good")));
    assert_failed(
        &applied,
        "stdin: Application bad: `spec.sourceHydrator` is not supported",
    );
    assert_eq!(world.cli_json("app list"), json!([]));

    let list = || http_client().get(format!("{}/api/v1/applications", world.serve.url()));
    let statuses = [
        list(),
        list().bearer_auth("wrong"),
        list().bearer_auth(world.serve.token()),
    ];
    assert_eq!(
        statuses.map(|request| request.send().unwrap().status().as_u16()),
        [401, 401, 200]
    );
}

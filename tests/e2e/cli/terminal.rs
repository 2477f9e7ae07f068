//! What differs on a terminal: widths, colour, questions and progress.

use std::process::Command;

use coracle_rig::{Output, Process, binary, command, project_root, run, tool, wait_for};
use serde_json::json;

use crate::{
    assertions::assert_contains,
    diffs::{define, ship},
    hooks::pod,
    manifests::{claim, deployment, list_set, open_project},
    world::{NO_SCHEDULE, World},
};

const COLUMNS: usize = 72;

/// `answer` is typed at each question.
fn on_terminal(world: &World, line: &str, answer: &str) -> Command {
    let mut python = command(tool("python"));
    python
        .arg(project_root().join("tests/e2e/cli/on_terminal.py"))
        .args([&COLUMNS.to_string(), answer]);
    python.arg(binary("coracle")).args(line.split(' '));
    python
        .env("CORACLE_SERVER", world.serve.url())
        .env("CORACLE_TOKEN", world.serve.token());
    python
}

fn shown(world: &World, line: &str, answer: &str) -> Output {
    run(&mut on_terminal(world, line, answer), "")
}

fn shown_with(world: &World, line: &str, answer: &str, env: &[(&str, &str)]) -> String {
    run(on_terminal(world, line, answer).envs(env.iter().copied()), "").success()
}

#[track_caller]
fn declined(world: &World, line: &str, stakes: &str) {
    let output = shown(world, line, "n");
    let (question, end) = output.stdout.split_once("[y/N] ").unwrap_or_default();
    assert!(
        output.code == 1 && question.contains(stakes) && end.contains("cancelled"),
        "{line}: {output}"
    );
}

#[test]
fn tables_fit_and_are_coloured_and_destructive_commands_ask_for_confirmation() {
    let world = World::new(NO_SCHEDULE);
    let repo = &world.repo;
    world.write_config_map("a", "1");
    define(&world);
    // Nothing would be deleted, so there is no prompt and the `n` is never read.
    shown(&world, "app sync shop --prune", "n").success();

    for line in ["app list", "app get shop", "cluster list", "repo list"] {
        let plain = shown_with(&world, line, "", &[("NO_COLOR", "1")]);
        assert!(
            !plain.contains('\x1b') && plain.lines().all(|line| line.chars().count() <= COLUMNS),
            "{plain}"
        );
    }
    assert_contains(&shown(&world, "app list", "").success(), "\x1b[32mSynced\x1b[0m");
    assert_contains(
        &shown(&world, "app get shpo", "").stdout,
        "\x1b[31merror\x1b[0m: there is no app",
    );
    assert!(!shown_with(&world, "app list", "", &[("TERM", "dumb")]).contains('\x1b'));
    assert!(!shown(&world, "app get shop -o json", "").success().contains('\x1b'));
    let piped = world.coracle("app list");
    assert!(
        !piped.contains(['\x1b', '…']) && piped.lines().any(|line| line.len() > COLUMNS),
        "{piped}"
    );

    world.write_config_map("b", "1");
    world.write_object(&claim("data"));
    ship(&world);
    repo.remove("shop/a.yaml").remove("shop/data.json").push("third");
    let object = |name| format!("ConfigMap {}/{name}", world.namespace);
    declined(&world, "app sync shop --prune", &object("a"));
    declined(&world, "app sync shop --force", "deleted and created again");
    declined(&world, "app rollback shop 0 --prune", &object("b"));
    declined(&world, "app confirm-deletion shop", "PersistentVolumeClaim");
    declined(&world, "app delete shop", &object("b"));
    declined(&world, "app rm shop --cascade=false", "leave its objects");
    assert!(world.value("a").is_some() && world.value("b").is_some());
    assert!(world.live("persistentvolumeclaims", "data")["metadata"]["deletionTimestamp"].is_null());
    shown(&world, "app sync shop --prune --dry-run", "n").success();
    shown(&world, "app sync shop --prune", "y").success();
    assert_eq!(world.value("a"), None);
    shown(&world, "app rollback shop 0 --yes", "n").success();
    assert!(world.value("a").is_some());
    // Nobody is at a CI runner's terminal to answer a prompt.
    let unattended = shown_with(
        &world,
        "app sync shop --prune",
        "n",
        &[("CI", "true"), ("NO_COLOR", "1")],
    );
    assert!(
        unattended.contains("shop: Sync wave 0: ") && !unattended.contains('\x1b'),
        "{unattended}"
    );
    assert_eq!(world.value("a"), None);

    world.apply(&open_project("team"));
    world.apply(&list_set("none", &json!([]), &world.app("other")));
    world.coracle(&format!("repo add {}", repo.url()));
    declined(&world, "proj rm team", "`team`");
    declined(&world, "appset rm none --cascade=false", "leave its apps");
    declined(&world, "appset confirm-deletion none", "`none` no longer generates");
    declined(&world, "cluster rm in-cluster", "credential");
    declined(&world, &format!("repo rm {}", repo.url()), "Apps still use it");
    shown(&world, "proj rm team", "yes").success();
    world.refuses("proj get team", "there is no project");
}

#[test]
fn sync_and_wait_redraw_their_waves_and_objects() {
    let world = World::new(NO_SCHEDULE);
    world.write_annotated(deployment("web", "never-start"), &[("sync-wave", "-1")]);
    world.write_config_map("a", "1");
    define(&world);
    let watch = |line| {
        let process = Process::start(on_terminal(&world, line, "").env("NO_COLOR", "1"));
        let waves = "  Sync wave -1: 0 of 1 done\r\n    Pending       Deployment ";
        process.wait_for("the waves", || {
            process.log().contains(waves) && process.log().contains("wave 0: 0 of 1")
        });
        process
    };
    let [sync, wait] = ["app sync shop", "app wait shop --operation"].map(watch);
    declined(&world, "app terminate-op shop", "Deployment");

    world.steer_pod(&pod(&world, "web", "Pending"), "default");
    for (process, end) in [(sync, "shop: Succeeded"), (wait, "shop: ")] {
        assert!(
            wait_for("its end", || process.exit_status()).success(),
            "{}",
            process.log()
        );
        let log = process.log();
        let (frames, last) = log.rsplit_once("\r\x1b[4A\x1b[J").unwrap();
        assert!(last.contains(end), "{log}");
        let lines = frames.lines().map(|line| line.rsplit("\x1b[J").next().unwrap());
        assert!(
            lines
                .filter(|line| line.starts_with("  "))
                .all(|line| line.chars().count() < COLUMNS),
            "{log}"
        );
    }
}

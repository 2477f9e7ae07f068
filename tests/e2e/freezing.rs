//! Lambda freezes a process between invocations, drops its sockets meanwhile, and keeps its `/tmp` when it dies.

use std::{fs, path::PathBuf, thread, time::Duration};

use coracle_rig::{Function, Nat, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{
    assertions::assert_condition,
    lambda_world::{LambdaWorld, SHORT_LEASE, send_signal},
    manifests::SHOP_CHART_YAML,
    world::NO_SCHEDULE,
};

/// Longer than Coracle keeps an idle socket.
const IDLE_LIMIT: Duration = Duration::from_secs(12);

fn scratch_folders(function: &Function) -> Vec<PathBuf> {
    let entries = fs::read_dir(function.tmp()).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.join("repository").exists()).collect()
}

/// The processes that work in the function's `/tmp`.
fn renderers(function: &Function) -> Vec<u32> {
    let ids = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|id| fs::read_link(format!("/proc/{id}/cwd")).is_ok_and(|cwd| cwd.starts_with(function.tmp())))
        .collect()
}

/// An app whose chart takes longer than any step has.
fn endless(env: &[(&str, &str)]) -> LambdaWorld {
    let world = LambdaWorld::new(env);
    let template = "{{ range until 30000 }}{{ range until 30000 }}{{ end }}{{ end }}";
    world.repo.write("shop/Chart.yaml", SHOP_CHART_YAML);
    world.repo.write("shop/templates/a.yaml", template).push("first");
    world.apply(&[world.app("shop")]);
    world
}

#[test]
fn a_renderer_that_a_step_gave_up_on_is_gone_with_its_files_before_the_reply() {
    let world = endless(&[("AWS_LAMBDA_FUNCTION_TIMEOUT", "20"), NO_SCHEDULE[0]]);
    let function = &world.aws.reconcile;
    let batch = json!({"Records": [{"messageId": "1", "body": r#"{"wake":{"app":"shop"}}"#}]});
    thread::scope(|scope| {
        scope.spawn(|| wait_for("helm to run", || !renderers(function).is_empty()));
        assert_eq!(function.invoke(&batch), json!({"batchItemFailures": []}));
        send_signal(function.id(), Signal::STOP);
    });
    assert_eq!(scratch_folders(function), [] as [PathBuf; 0]);
    wait_for("helm to have been killed", || renderers(function).is_empty());
    assert_condition(&world.aws.status("shop"), "ComparisonError", "did not end within");
}

#[test]
fn what_a_killed_process_left_in_tmp_is_removed_by_the_next() {
    let world = endless(&[SHORT_LEASE, NO_SCHEDULE[0]]);
    let (function, batches) = (&world.aws.reconcile, world.aws.batches());
    thread::scope(|scope| {
        scope.spawn(|| function.try_invoke(&batches[0]).unwrap_err());
        let helm = wait_for("helm to run", || renderers(function).pop());
        send_signal(function.id(), Signal::KILL);
        // The emulator may already have killed `helm`.
        _ = kill_process(Pid::from_raw(helm.cast_signed()).unwrap(), Signal::KILL);
    });
    assert_eq!(scratch_folders(function).len(), 1);
    wait_for("a new process", || function.try_invoke(&json!({"Records": []})));
    assert_eq!(scratch_folders(function), [] as [PathBuf; 0]);
}

#[test]
fn no_socket_that_was_dropped_during_a_freeze_is_used_again() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    let [aws, git] = [world.aws.services.url(), world.repo.url()].map(|url| Nat::start(url, IDLE_LIMIT));
    let env = [
        world.aws.stack.env.clone(),
        vec![("AWS_ENDPOINT_URL".into(), aws.url())],
    ]
    .concat();
    let worker = Function::start("coracle-reconcile", &env);
    let mut app = world.app("shop");
    app["spec"]["source"]["repoURL"] =
        format!("{}/{}", git.url(), world.repo.url().splitn(4, '/').last().unwrap()).into();
    let deploy = |value: &str| {
        world.write_config_map("a", value).push("change");
        let refresh = world.ask("shop", "refresh");
        wait_for("the sync", || {
            for batch in world.aws.batches() {
                assert_eq!(worker.invoke(&batch), json!({"batchItemFailures": []}));
            }
            refresh()["done"] == true && world.value("a").as_deref() == Some(value)
        });
    };
    world.apply(&[app]);
    deploy("1");
    send_signal(worker.id(), Signal::STOP);
    wait_for("the network to forget", || {
        aws.has_forgotten_all() && git.has_forgotten_all()
    });
    send_signal(worker.id(), Signal::CONT);
    deploy("2");
    assert_eq!([aws.reused(), git.reused()], [0, 0]);
}

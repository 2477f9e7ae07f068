//! `doctor --smoke-test` deploys through the real path, says truthfully what failed, and cleans up.

use std::thread;

use coracle_rig::{Call, Kube, Output, Process, Proxy, Receiver, Template, Treatment, run, wait_for};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_names},
    callers::signed_in,
    lambda_world::{LambdaWorld, send_signal},
    manifests::project_with,
    replies::{column, elements},
    world::{NO_SCHEDULE, World},
};

const STEPS: [&str; 7] = ["connect", "render", "deploy", "drift", "prune", "delete", "verify"];

struct Report(Value);

impl Report {
    /// `statuses` has one word for each of the [`STEPS`].
    #[track_caller]
    fn of(output: &Output, statuses: &str) -> Self {
        assert!(output.stdout.starts_with('{'), "{output}");
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(column(&report["steps"], "step"), STEPS);
        assert_eq!(column(&report["steps"], "status").join(" "), statuses, "{output}");
        assert_eq!(output.code, i32::from(statuses.contains("Failed")), "{output}");
        for step in elements(&report["steps"]) {
            assert_eq!(step["seconds"].is_number(), step["status"] != "Skipped", "{step}");
            assert_eq!(step["remedy"].is_string(), step["status"] == "Failed", "{step}");
        }
        Self(report)
    }

    #[track_caller]
    fn passed(output: &Output) -> Self {
        Self::of(output, &["Passed"; 7].join(" "))
    }

    #[track_caller]
    fn failed_with(self, words: &str) -> Self {
        let failed = elements(&self.0["steps"]).find(|step| step["status"] == "Failed");
        assert_contains(failed.unwrap()["message"].as_str().unwrap(), words);
        self
    }

    fn name(&self) -> &str {
        self.0["name"].as_str().unwrap()
    }

    #[track_caller]
    fn assert_left_nothing(&self) {
        assert_eq!(self.0["leftBehind"], json!([]));
        assert_eq!(namespace(self.name()), None);
    }

    /// Coracle's successful writes in the namespace, each as `VERB NAME`.
    fn writes(&self) -> Vec<String> {
        let all = Kube::shared().audit().into_iter();
        all.filter(|entry| entry.namespace == self.name() && entry.is_write() && entry.status < 300)
            .map(|entry| {
                format!(
                    "{} {}",
                    if entry.status == 201 { "create" } else { &entry.verb },
                    entry.name
                )
            })
            .collect()
    }
}

fn namespace(name: &str) -> Option<Value> {
    Kube::shared().get(&format!("/api/v1/namespaces/{name}"))
}

fn smoke_test(world: &World, flags: &str) -> Output {
    world.cli(format!("doctor --smoke-test -o json {flags}").trim())
}

/// Registers the cluster `prod`, behind a proxy that gives `treatment` to the writes that `is_chosen` selects.
fn with_proxy(is_chosen: fn(&Call) -> bool, treatment: fn() -> Treatment) -> (World, Proxy) {
    let world = World::new(NO_SCHEDULE);
    let proxy = Proxy::to_kube(world.kube);
    proxy.rule(move |call| {
        if call.is_write() && is_chosen(call) {
            treatment()
        } else {
            Treatment::Pass
        }
    });
    world.apply(&world.cluster_secret("prod", proxy.url()));
    (world, proxy)
}

fn refusal() -> Treatment {
    Treatment::Answer(403, json!({"kind": "Status", "message": "the policy forbids it"}))
}

fn is_namespace_deletion(call: &Call) -> bool {
    call.method == Method::DELETE && call.name().starts_with("coracle-smoke-test-")
}

#[test]
fn it_passes_with_no_scheduled_check_notifies_nobody_and_leaves_nothing() {
    let world = World::new(NO_SCHEDULE);
    let receiver = Receiver::start();
    let settings = json!({
        "service.webhook.all": json!({"url": receiver.url("all")}).to_string(),
        "subscriptions": "[{recipients: [all], triggers: [on-created, on-deployed, on-deleted]}]",
    });
    world.apply_settings("argocd-notifications-cm", settings);

    let report = Report::passed(&smoke_test(&world, ""));
    report.assert_left_nothing();
    world.has_apps(&[]);
    let writes = report.writes();
    let count = |write: &str| writes.iter().filter(|one| *one == write).count();
    let counts = ["create drift", "delete drift", "create prune", "delete prune"].map(count);
    assert_eq!(counts, [2, 2, 1, 1], "{writes:?}");

    // A recipient gets its notifications in order, so any of the smoke test's would come before this app's.
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    receiver.wait("all", "shop");
    let heard = receiver.taken("all");
    assert!(heard.iter().all(|one| !one.body.to_string().contains(report.name())));
}

#[test]
fn on_lambda_an_administrator_passes_and_a_deployer_creates_nothing() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    let door = world.aws.door();
    let smoke_test = |caller: &str| {
        let mut cli = signed_in(&door, caller);
        cli.args(["--stack", Template::STACK]);
        cli.args("doctor --smoke-test --cluster prod -o json".split(' '));
        thread::scope(|scope| {
            let running = scope.spawn(|| run(&mut cli, ""));
            world.eventually("the smoke test", || running.is_finished());
            running.join().unwrap()
        })
    };
    let statuses = "Passed Failed Skipped Skipped Skipped Skipped Skipped";
    Report::of(&smoke_test("Deployer"), statuses)
        .failed_with("403")
        .assert_left_nothing();
    Report::passed(&smoke_test("Administrator")).assert_left_nothing();
}

#[test]
fn a_wrong_cluster_a_strict_project_and_a_missing_helm_are_named() {
    let absent = ("CORACLE_HELM", "/nonexistent/no-helm");
    let world = World::new(&[NO_SCHEDULE[0], absent]);
    let statuses = "Failed Skipped Skipped Skipped Skipped Skipped Skipped";
    Report::of(&smoke_test(&world, "--cluster nowhere"), statuses).failed_with("no cluster `nowhere`");

    let statuses = "Passed Failed Skipped Skipped Skipped Passed Skipped";
    Report::of(&smoke_test(&world, ""), statuses)
        .failed_with("no-helm")
        .assert_left_nothing();

    world.apply(&project_with(
        "strict",
        json!({"sourceRepos": ["https://git.example.test/*"]}),
    ));
    let output = world.cli("doctor --smoke-test --project strict");
    assert_eq!(output.code, 1);
    assert_names(
        &output.stdout,
        &[
            "error: render: ",
            "`sourceRepos`",
            "`--project`",
            "failed, and left nothing behind",
        ],
    );
    world.has_apps(&[]);
    assert_eq!(world.cli("doctor --cluster in-cluster").code, 2);
    assert_eq!(world.cli("doctor --smoke-test --cluster=").code, 2);
}

#[test]
fn a_refused_config_map_fails_the_deployment_and_the_namespace_is_removed() {
    let (world, _proxy) = with_proxy(|call| call.uri.path().contains("/configmaps"), refusal);
    let statuses = "Passed Passed Failed Skipped Skipped Passed Passed";
    let report = Report::of(&smoke_test(&world, "--cluster prod"), statuses).failed_with("the policy forbids it");
    report.assert_left_nothing();
    assert!(report.writes().contains(&format!("delete {}", report.name())));
    world.has_apps(&[]);
}

#[test]
fn a_failed_cleanup_names_what_is_left_and_how_to_remove_it() {
    let (world, proxy) = with_proxy(is_namespace_deletion, refusal);
    let statuses = "Passed Passed Passed Passed Passed Failed Skipped";
    let report = Report::of(&smoke_test(&world, "--cluster prod"), statuses).failed_with("the policy forbids it");
    let name = report.name();
    let left = [format!("Application {name}"), format!("Namespace {name}")];
    assert_eq!(report.0["leftBehind"], json!(left));
    assert!(namespace(name).is_some());

    proxy.pass_all();
    // The first command stops at the held Namespace, so only the outcome is checked.
    for command in elements(&report.0["cleanupCommands"]) {
        world.cli(command.as_str().unwrap().strip_prefix("coracle ").unwrap());
    }
    world.has_apps(&[]);
    assert_eq!(namespace(name), None);
}

#[test]
fn an_interruption_cleans_up_and_a_second_one_names_what_is_left() {
    let is_held = |call: &Call| call.method == Method::DELETE && call.name() == "drift";
    let (world, proxy) = with_proxy(is_held, || Treatment::Keep);
    let start = || {
        let mut cli = world.serve.cli_command();
        let process = Process::start(cli.args(["doctor", "--smoke-test", "--cluster", "prod"]));
        process.wait_for("the drift step's delete", || proxy.kept() > 0);
        send_signal(process.id(), Signal::INT);
        process.wait_for("the cleanup", || process.log().contains("deleting the app"));
        let name = process.log().split_once(':').unwrap().0.to_owned();
        (process, name)
    };
    let finish = |process: &Process| {
        assert_eq!(wait_for("the smoke test", || process.exit_status()).code(), Some(1));
        process.log()
    };

    let (first, name) = start();
    proxy.pass_all();
    proxy.release();
    assert_names(
        &finish(&first),
        &["error: drift: it was interrupted", "left nothing behind"],
    );
    assert_eq!(namespace(&name), None);
    world.has_apps(&[]);

    proxy.rule(move |call| {
        if is_held(call) {
            Treatment::Keep
        } else {
            Treatment::Pass
        }
    });
    let (second, name) = start();
    send_signal(second.id(), Signal::INT);
    assert_names(
        &finish(&second),
        &[&format!("  Application {name}\n"), &format!("  Namespace {name}\n")],
    );
    assert!(namespace(&name).is_some());
}

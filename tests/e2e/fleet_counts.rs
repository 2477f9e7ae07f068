//! What a commit costs beneath an ApplicationSet or a parent app: the requests that it makes, and the apps that it writes.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink};

use coracle_protocol::Subject;
use coracle_rig::{Answer, Measured, Push, Workload, poll_server};
use serde_json::{Value, json};

use crate::{
    counts::{kinds, with_workload},
    manifests::{config_map, patched, set_of, with_annotation, with_destination_namespace, with_spec},
};

const APPS: [&str; 4] = ["web-0", "web-1", "web-2", "web-3"];

fn write_workloads(work: &Workload<'_>) {
    for app in APPS {
        work.write(app, app, 0, 0);
    }
}

fn write_config_map(work: &Workload<'_>, app: &str, value: &str) {
    work.repo.write(&format!("apps/{app}/map.yaml"), config_map(app, value));
}

fn with_tier(app: Value, tier: &str) -> Value {
    with_spec(app, json!({"info": [{"name": "tier", "value": tier}]}))
}

fn tier_of(work: &Workload<'_>, app: &str) -> Value {
    work.cloud.call("GET", &format!("applications/{app}"), None)["spec"]["info"][0]["value"].take()
}

/// `paths` is the Git generator's `directories` or `files`.
fn git_set(work: &Workload<'_>, paths: Value, app: &Value) -> Value {
    let git = patched(json!({"repoURL": work.url(), "revision": "main"}), paths);
    set_of("all", json!([{"git": git}]), app)
}

fn write_parameters(work: &Workload<'_>, folder: &str, app: &str, tier: &str) {
    let parameters = json!({"name": app, "tier": tier});
    work.repo.write(&format!("{folder}/{app}.json"), parameters.to_string());
}

/// Deploys a set with one app for each file in `envs`.
fn deploy_set_of_files(work: &Workload<'_>) {
    write_workloads(work);
    for app in APPS {
        write_parameters(work, "envs", app, "bronze");
    }
    let app = with_tier(work.app("{{name}}"), "{{tier}}");
    work.deploy(&[git_set(work, json!({"files": [{"path": "envs/*.json"}]}), &app)]);
}

/// Writes the children into the parent's folder, and returns the parent.
fn write_family(work: &Workload<'_>) -> Value {
    for app in APPS {
        write_config_map(work, app, "1");
        write_child(work, app, "bronze");
    }
    with_destination_namespace(work.app("root"), "argocd")
}

fn write_child(work: &Workload<'_>, app: &str, tier: &str) {
    let child = with_tier(work.app(app), tier);
    work.repo.write(&format!("apps/root/{app}.json"), child.to_string());
}

fn set_health(work: &Workload<'_>) -> Value {
    work.cloud.call("GET", "applicationsets/all", None)["status"]["health"].take()
}

fn has_set_run(change: &Measured) -> bool {
    change.usage.writes_by_key.contains_key("lease#set#all")
}

#[track_caller]
fn assert_green(work: &Workload<'_>, apps: &[&str], push: &Push) {
    for app in apps {
        let status = work.cloud.status(app);
        assert_eq!(
            status["sync"],
            json!({"status": "Synced", "revision": push.commit}),
            "{app}"
        );
        assert_eq!(status["health"]["status"], "Healthy", "{app}: {status:#}");
    }
}

/// Pushes a commit. It must write exactly these apps, and leave all of [`APPS`] Synced and Healthy.
#[track_caller]
fn push_writing(work: &Workload<'_>, written: &[&str]) -> (Push, Measured) {
    let (push, change) = work.push();
    assert_eq!(
        change.usage.apps_written(),
        written.iter().copied().collect::<BTreeSet<_>>()
    );
    // The siblings are read before the next poll, which could hide a missed fast-forward.
    let siblings: Vec<_> = APPS.into_iter().filter(|app| !written.contains(app)).collect();
    assert_green(work, &siblings, &push);
    work.quieten();
    assert_green(work, &APPS, &push);
    (push, change)
}

#[track_caller]
fn assert_few_requests(push: &Push, change: &Measured) {
    let requests = change.until_synced(push, 1);
    assert!(kinds(&requests).iter().sum::<usize>() <= 12, "{requests:#?}");
    assert_eq!(change.usage.renders(), 1);
}

#[track_caller]
fn assert_commit_to_one_app_skips_the_set(work: &Workload<'_>, image: usize) {
    work.write("web-0", "web-0", 0, image);
    let (push, change) = push_writing(work, &["web-0"]);
    assert_few_requests(&push, &change);
    assert!(!has_set_run(&change));
    assert_eq!(set_health(work)["status"], "Healthy");
}

#[test]
fn a_commit_to_one_app_of_a_list_touches_nothing_else() {
    with_workload(|work| {
        write_workloads(work);
        work.deploy(&[work.set("all", &APPS.map(str::to_owned))]);
        assert_commit_to_one_app_skips_the_set(work, 1);
    });
}

#[test]
fn a_set_of_directories_runs_only_for_a_commit_that_adds_one() {
    with_workload(|work| {
        write_workloads(work);
        let directories = json!({"directories": [{"path": "apps/*"}]});
        work.deploy(&[git_set(work, directories, &work.app("{{path.basename}}"))]);
        assert_commit_to_one_app_skips_the_set(work, 1);

        write_config_map(work, "new", "1");
        let (push, change) = push_writing(work, &["new"]);
        assert!(has_set_run(&change));
        assert_green(work, &["new"], &push);
        assert_commit_to_one_app_skips_the_set(work, 2);
    });
}

#[test]
fn a_set_of_files_runs_only_for_a_commit_to_one_of_them_or_to_a_links_target() {
    with_workload(|work| {
        deploy_set_of_files(work);
        assert_commit_to_one_app_skips_the_set(work, 1);

        write_parameters(work, "envs", "web-1", "silver");
        push_writing(work, &["web-1"]);
        assert_eq!(tier_of(work, "web-1"), "silver");

        let link = work.repo.dir().join("envs/web-2.json");
        write_parameters(work, "shared", "web-2", "bronze");
        fs::remove_file(&link).unwrap();
        symlink("../shared/web-2.json", link).unwrap();
        push_writing(work, &[]);

        write_parameters(work, "shared", "web-2", "gold");
        push_writing(work, &["web-2"]);
        assert_eq!(tier_of(work, "web-2"), "gold");
    });
}

#[test]
fn a_set_still_runs_for_its_files_after_an_outage_of_its_git_host() {
    with_workload(|work| {
        deploy_set_of_files(work);
        let [repository, _] = work.subjects();
        work.repo.answer(Answer::Status(503));
        work.cloud.wake(std::slice::from_ref(&repository));
        poll_server("the poll to fail", || set_health(work)["status"] != "Healthy");
        work.cloud.wake(&[Subject::Set("all".parse().unwrap())]);
        poll_server("the generator to fail", || {
            set_health(work)["message"].to_string().contains("spec.generators[0]")
        });
        work.repo.answer(Answer::Normally);
        work.cloud.wake(&[repository]);
        poll_server("the set to recover", || set_health(work)["status"] == "Healthy");
        work.quieten();

        write_parameters(work, "envs", "web-1", "silver");
        push_writing(work, &["web-1"]);
        assert_eq!(tier_of(work, "web-1"), "silver");
    });
}

#[test]
fn a_commit_to_one_childs_files_or_definition_writes_no_sibling() {
    with_workload(|work| {
        work.deploy(&[write_family(work)]);

        write_config_map(work, "web-0", "2");
        let (push, change) = push_writing(work, &["root", "web-0"]);
        assert_few_requests(&push, &change);
        assert_green(work, &["root"], &push);

        write_child(work, "web-1", "silver");
        let (push, _) = push_writing(work, &["root", "web-1"]);
        assert_eq!(tier_of(work, "web-1"), "silver");
        assert_green(work, &["root"], &push);
    });
}

#[test]
fn a_child_is_not_green_at_a_commit_until_its_parent_has_applied_its_new_definition() {
    with_workload(|work| {
        // The parent's sync waits for the app `gate`, which is later synced only by hand.
        write_config_map(work, "gate", "1");
        let root = with_annotation(write_family(work), "coracle/depends-on", "gate");
        work.deploy(&[work.app("gate"), root]);
        work.cloud
            .apply(&[with_spec(work.app("gate"), json!({"syncPolicy": null}))]);
        work.quieten();
        let before = work.cloud.status("web-0")["sync"].take();

        write_config_map(work, "gate", "2");
        write_child(work, "web-0", "silver");
        let mut pushes = Vec::new();
        let change = work.measure(|| {
            // The second commit changes no app, but it too holds the new definition.
            for readme in ["first", "second"] {
                work.repo.write("README.md", readme);
                let push = work.commit();
                work.cloud.announce(&push);
                poll_server("the parent to wait at the commit", || {
                    let status = work.cloud.status("root");
                    status["sync"]["revision"] == push.commit && status["operationState"]["phase"] == "Running"
                });
                let status = work.cloud.status("web-0");
                assert_eq!(status["sync"], before);
                assert_eq!(status["health"]["status"], "Progressing");
                assert_green(work, &APPS[1..], &push);
                pushes.push(push);
            }
            work.cloud.call("POST", "applications/gate/sync", Some(&json!({})));
        });
        assert_eq!(change.usage.apps_written(), ["gate", "root", "web-0"].into());
        assert_eq!(tier_of(work, "web-0"), "silver");
        assert_green(work, &APPS, &pushes[1]);
    });
}

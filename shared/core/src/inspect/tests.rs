use coracle_protocol::{
    AppName, Application, Fault, HealthStatus, ObjectKey, Settings,
    inspect::{CheckStatus, ObjectFilter},
};
use serde_json::{Value, json};

use super::{
    deployed::{Verdict, judge},
    doctor, logs, restart, tree,
    tree::{LiveObject, LiveObjectList, Root, Warnings},
    why::explain,
};
use crate::{
    Json as _,
    diff::health_because_of,
    fixtures::{at, commit},
    fleet::SelfCheck,
    k8s::object::Secrecy,
    util::reply::{MAX_ANSWER, weight},
};

fn shop() -> AppName {
    "shop".parse().unwrap()
}

fn pod(name: &str, owner: &str, waiting: Option<&str>) -> Value {
    let state = json!({"waiting": {"reason": "ErrImagePull", "message": waiting}});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": "web", "uid": name, "ownerReferences": [{"uid": owner}]},
        "spec": {"containers": [{"name": "main", "image": "private/image"}]},
        "status": match waiting {
            Some(_) => json!({"phase": "Pending", "containerStatuses": [{"name": "main", "state": state}]}),
            None => json!({"phase": "Succeeded"}),
        },
    })
}

fn database(name: &str) -> Root {
    Root {
        key: ObjectKey::new("example.com", "Database", "web", name),
        health: None,
        seen: Some((name.into(), "1".into())),
        hook: false,
    }
}

fn live_objects(objects: impl IntoIterator<Item = Value>, secrecy: Secrecy) -> LiveObjectList {
    let objects = objects
        .into_iter()
        .map(|live| LiveObject::of(&live, secrecy))
        .map(|one| (one.key.clone(), one));
    LiveObjectList {
        objects: objects.collect(),
        ..LiveObjectList::default()
    }
}

fn application(status: &Value) -> Application {
    let mut whole = json!({
        "sync": {"status": "Synced", "revision": commit('b')}, "health": {"status": "Healthy"},
        "conditions": [], "resources": [], "history": [],
    });
    crate::util::json::merge(&mut whole, status);
    let app = json!({"apiVersion": "", "kind": "", "name": "shop", "metadata": {}, "spec": {}, "status": whole});
    serde_json::from_value(app).unwrap()
}

#[test]
fn an_operators_pods_are_found_by_owner_with_the_worst_first() {
    let pods = [
        pod("a", "db", None),
        pod("b", "db", Some("no")),
        pod("c", "other", None),
        pod("loop", "loop", None),
    ];
    let nodes = tree::build(&shop(), &[database("db")], &live_objects(pods, Secrecy::Secrets));
    assert_eq!(
        nodes.iter().map(|node| &*node.key.name).collect::<Vec<_>>(),
        ["db", "b", "a"]
    );
    assert_eq!(
        logs::pods(&nodes, &ObjectFilter::default(), None).unwrap(),
        [&nodes[1].key]
    );
}

#[test]
fn an_object_of_the_same_name_that_is_not_the_apps_has_no_children() {
    let root = Root {
        key: ObjectKey::new("", "Pod", "web", "a"),
        ..database("earlier")
    };
    let found = live_objects([pod("a", "", None), pod("b", "a", None)], Secrecy::Secrets);
    assert_eq!(tree::build(&shop(), &[root], &found).len(), 1);
}

#[test]
fn a_masked_apps_tree_quotes_no_value() {
    let found = live_objects([pod("a", "db", Some("cannot pull private/image"))], Secrecy::All);
    let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "web", "name": "a"});
    let mut warnings = Warnings::default();
    warnings.note(
        &json!({"involvedObject": about, "reason": "Failed", "message": "private"}),
        &found,
        Secrecy::All,
    );
    let reply = tree::reply(tree::build(&shop(), &[database("db")], &found), warnings, Vec::new());
    assert_eq!(reply.nodes[1].warning, "Failed");
    assert!(!json!(reply).to_string().contains("private"));
}

#[test]
fn five_thousand_objects_need_few_lists_and_one_reply_that_keeps_unhealthy_nodes() {
    let roots: Vec<_> = (0..5000).map(|index| database(&format!("{index:0200}"))).collect();
    assert_eq!(tree::lists(&roots, "web").len(), 8);
    let pods = roots
        .iter()
        .map(|root| pod(&format!("p{}", root.key.name), &root.key.name, None));
    let found = live_objects(
        pods.chain([pod("z", &roots[4999].key.name, Some("no"))]),
        Secrecy::Secrets,
    );
    let reply = tree::reply(tree::build(&shop(), &roots, &found), Warnings::default(), Vec::new());
    assert!(
        weight(&reply) < MAX_ANSWER && reply.notices[0].contains("not listed"),
        "{:?}",
        reply.notices
    );
    assert_eq!(
        reply.nodes.last().unwrap().health.as_ref().unwrap().status,
        HealthStatus::Degraded
    );
}

#[test]
fn a_long_log_keeps_its_last_whole_lines() {
    let (text, notice) = logs::ending(format!("{}last\n", "éarlier\n".repeat(100_000)).as_bytes());
    assert!(text.starts_with("éarlier\n") && text.ends_with("last\n") && text.len() <= 256 << 10 && notice.is_some());
}

#[test]
fn a_restart_is_not_repeated_or_backdated_and_a_wrong_clock_does_not_stop_it() {
    let key = ObjectKey::new("argoproj.io", "Rollout", "web", "web");
    let mut live = json!({});
    for (last, writes) in [(90, true), (100, false), (110, false), (9000, true)] {
        live.put(&["spec", "restartAt"], json!(at(last)));
        assert_eq!(
            restart::patch(&key, &live, at(100), at(120)).unwrap().is_some(),
            writes,
            "{last}"
        );
    }
}

#[test]
fn drift_is_explained_by_what_keeps_it_from_being_synced() {
    assert_eq!(explain(&application(&json!({})), &[]), None);
    let surplus =
        json!({"kind": "Service", "name": "old", "version": "v1", "status": "OutOfSync", "requiresPruning": true});
    let mut status = json!({"sync": {"status": "OutOfSync"}, "resources": [surplus]});
    let why = explain(&application(&status), &[]).unwrap();
    assert!(
        why.summary.ends_with("automatic sync is off: Service old") && why.next.ends_with("--prune`"),
        "{why:?}"
    );
    status["conditions"] = json!([{"type": "PausedNotice", "message": "paused"}]);
    assert!(explain(&application(&status), &[]).unwrap().next.contains("resume"));
}

/// Returns the next step for an app whose Degraded `root` is, or owns, the Pod `a` with this status.
fn advice_for_pod(root: &Root, status: &Value) -> String {
    let mut live = pod("a", "db", None);
    live["status"] = status.clone();
    let found = live_objects([live], Secrecy::Secrets);
    let nodes = tree::build(&shop(), std::slice::from_ref(root), &found);

    let health = HealthStatus::Degraded.because("it is down");
    let mut resource = json!({"version": "v1", "status": "Synced", "health": health});
    crate::util::json::merge(&mut resource, &json!(root.key));
    let app = application(&json!({"health": health_because_of(&root.key, &health), "resources": [resource]}));
    explain(&app, &nodes).unwrap().next
}

#[test]
fn the_advice_for_a_pod_follows_its_status_and_not_the_words_of_a_message() {
    let waiting = |reason: &str, message: &str| {
        let container = json!({"state": {"waiting": {"reason": reason, "message": message}}});
        json!({"phase": "Pending", "containerStatuses": [container]})
    };
    let unscheduled = |reason: &str| {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": "not now"});
        json!({"phase": "Pending", "conditions": [condition]})
    };
    let exited = json!({"terminated": {"exitCode": 1}});
    let failed = json!({"phase": "Failed", "containerStatuses": [{"state": exited}]});
    let restarted = json!({"phase": "Running", "containerStatuses": [{"lastState": exited}]});
    let bare_pod = Root {
        key: ObjectKey::new("", "Pod", "web", "a"),
        ..database("a")
    };
    for (status, advice) in [
        (waiting("ImagePullBackOff", ""), "check the image's name"),
        (
            waiting("CreateContainerConfigError", "no secret ImagePull"),
            "create the Secret",
        ),
        (unscheduled("Unschedulable"), "add capacity"),
        (unscheduled("SchedulingGated"), "inspect its resources"),
        (waiting("CrashLoopBackOff", ""), "read its log"),
        (failed, "read its log"),
        (restarted, "read its log"),
        (json!({"phase": "Running"}), "read its log"),
        (
            json!({"phase": "Failed", "message": "it is not ready"}),
            "inspect its resources",
        ),
    ] {
        for root in [&database("db"), &bare_pod] {
            let next = advice_for_pod(root, &status);
            assert!(next.starts_with(advice), "{status} under {}: {next}", root.key);
        }
    }
}

#[test]
fn a_commit_is_deployed_only_once_a_descendant_is_synced() {
    let synced = application(&json!({}));
    let behind = application(&json!({"sync": {"status": "OutOfSync"}}));
    assert_eq!(judge(&synced, "bbbbbbb", |_| None), Verdict::Deployed);
    assert_eq!(judge(&synced, "aaaaaaa", |_| None), Verdict::Ask(commit('b')));
    assert_eq!(judge(&synced, "aaaaaaa", |_| Some(true)), Verdict::Deployed);
    assert_eq!(judge(&synced, "aaaaaaa", |_| Some(false)), Verdict::Pending);
    assert_eq!(judge(&behind, "bbbbbbb", |_| None), Verdict::Pending);
}

#[test]
fn a_commit_that_a_rollback_has_begun_to_undo_is_not_deployed() {
    let entry = |id: u64, digit| {
        json!({
            "id": id, "revision": commit(digit), "deployStartedAt": at(0), "deployedAt": at(0), "initiatedBy": {},
            "source": {"repoURL": "https://git.example.com/shop.git"},
        })
    };
    for (phase, message, deployed) in [
        ("Running", "working", false),
        ("Failed", "refused", false),
        ("Failed", "dry run: refused", true),
    ] {
        let operation = json!({
            "id": "1", "phase": phase, "message": message, "operation": {"initiatedBy": {}}, "retryCount": 0,
            "dryRun": message.starts_with("dry run"), "startedAt": at(0), "deadline": at(60),
            "syncResult": {"revision": commit('a'), "resources": []},
        });
        let history = [entry(0, 'a'), entry(1, 'b')];
        let app =
            application(&json!({"sync": {"status": "OutOfSync"}, "history": history, "operationState": operation}));
        assert_eq!(
            judge(&app, "bbbbbbb", |_| Some(false)) == Verdict::Deployed,
            deployed,
            "{phase}: {message}"
        );
    }
}

#[test]
fn a_sweep_that_has_stopped_shows_in_the_age_of_the_self_check() {
    let last = SelfCheck {
        checked_at: at(0),
        public_key: Ok(String::new()),
        webhook_fault: None,
        resealing: None,
        reseal_pass: None,
    };
    let status = |seconds| doctor::sweep(Some(&last), &Settings::default(), at(seconds)).status;
    assert_eq!([status(300), status(400)], [CheckStatus::Passed, CheckStatus::Failed]);
}

#[test]
fn a_repository_whose_credential_cannot_be_opened_is_skipped() {
    let key = Fault::permanent("the sealing key: gone");
    assert_eq!(
        doctor::repository(Some(&key.context("refs")), true).status,
        CheckStatus::Skipped
    );
    assert_eq!(
        doctor::repository(Some(&Fault::permanent("401")), false).status,
        CheckStatus::Failed
    );
}

//! Finding out why an app is not green, reading its logs, restarting it, and waiting for a commit.

use std::thread;

use coracle_rig::{Kube, Kubelet, Relay, Template, Treatment, User, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::assert_names,
    callers::{may_call, signed_in},
    diffs::assert_no_drift,
    lambda_world::LambdaWorld,
    manifests::{annotated, cluster_secret, deployment, job},
    replies::{column, elements},
    world::{NO_SCHEDULE, World},
};

const DEPLOYMENTS: &str = "apps/v1/deployments";
const RESTARTED_AT: &str = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt";

fn on_the_node(mut workload: Value) -> Value {
    let pod = &mut workload["spec"]["template"]["spec"];
    (pod["nodeName"], pod["terminationGracePeriodSeconds"]) = (Kubelet::NODE.into(), 0.into());
    workload
}

/// `app get` waits only a moment for the tree, which a busy machine may miss.
#[track_caller]
fn get_says<K: std::ops::Deref<Target = Kube>>(world: &World<K>, app: &str, words: &[&str]) {
    wait_for(&format!("`app get` to say {words:?}"), || {
        let text = world.coracle(&format!("app get {app}"));
        let opening = text.split("\n\n").next().unwrap();
        if words.iter().all(|word| opening.contains(word)) {
            Ok(())
        } else {
            Err(text)
        }
    });
}

#[test]
fn the_pod_at_fault_is_named_and_its_log_reaches_only_whoever_asked() {
    let kube = Kube::start();
    let _kubelet = Kubelet::start(&kube, |asked| {
        let secret = if asked.contains("previous=true") { "CANARY" } else { "" };
        format!("asked for {asked}\n\u{1b}[2Jlast line {secret}\n")
    });
    let world = World::on(&kube, User::Coracle, NO_SCHEDULE);
    for (name, image) in [("web", "never-start"), ("api", "nginx")] {
        world.write_object(&on_the_node(deployment(name, image)));
    }
    world.repo.write(
        "db/migrate.json",
        annotated(on_the_node(job("migrate", "fail")), &[("hook", "PreSync")]),
    );
    world.write_config_map_in("db", "a", "1");
    world.deploy_app("shop");
    world.apply(&world.app("db"));
    world.kubectl("run stranger --image=nginx");

    let tree = || world.cli_json("app resources shop --tree")["nodes"].take();
    let pod = wait_for("a Pod that is Degraded", || {
        elements(&tree())
            .find(|node| node["kind"] == "Pod" && node["health"]["status"] == "Degraded")
            .cloned()
    });
    let name = pod["name"].as_str().unwrap();
    for (time, message) in [
        ("2026-01-02T00:00:00Z", "no such tag"),
        ("2026-01-01T00:00:00Z", "older news"),
    ] {
        let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": world.namespace, "name": name});
        let event = json!({
            "metadata": {"generateName": "pull-"}, "involvedObject": about,
            "type": "Warning", "reason": "Failed", "message": message, "lastTimestamp": time,
        });
        kube.create(world.path("events", "").trim_end_matches('/'), &event);
    }
    world.wait("shop", "only `web` to be unwell", |status| {
        status["resources"][0]["health"]["status"] == "Healthy"
    });
    get_says(
        &world,
        "shop",
        &[
            "/web is Progressing",
            name,
            "ImagePullBackOff",
            "Failed: no such tag",
            "image's name",
        ],
    );
    assert_eq!(column(&tree(), "kind"), ["Deployment", "ReplicaSet", "Pod"].repeat(2));
    world.prints("app resources shop --tree", &format!("\n   └─ Pod/{name} "));

    let log = world.coracle("app logs shop --tail 7");
    assert_names(&log, &[&format!("/{name}/main?"), "tailLines=7"]);
    assert!(log.ends_with("[2Jlast line \n") && !log.contains('\u{1b}'), "{log:?}");
    world.prints("app logs shop --kind deployment --name api", "/api-");
    assert!(
        world
            .coracle("app logs shop --kind Pod")
            .starts_with(&format!("[{name}] asked for"))
    );
    world.refuses("app logs shop --kind Pod --name stranger", "none of its Pods matches");
    world.refuses("app logs shop -c other", "no such container, only main");
    for body in [
        json!({"publicKey": "AAAA", "tail": 1}),
        json!({"publicKey": "", "tail": 0}),
    ] {
        assert_eq!(
            world
                .serve
                .request("POST", "/applications/shop/logs", body.to_string())
                .0,
            400
        );
    }
    // A log is printed by design. The table and the server's log are searched for it when the world ends.
    let secret = world
        .serve
        .cli_command()
        .args(["app", "logs", "shop", "--previous"])
        .output()
        .unwrap();
    assert!(String::from_utf8(secret.stdout).unwrap().contains("CANARY"));

    world.wait_for_reason("db", "HookFailed");
    get_says(
        &world,
        "db",
        &[
            "PreSync hook Job",
            "table orders is locked",
            "Cause:",
            "coracle app logs db",
        ],
    );
    world.prints("app logs db", "/migrate-");
    world.refuses(&format!("app logs db --name {name}"), "none of its Pods matches");

    world.repo.write("shop/broken.yaml", "kind: [").push("broken");
    world.fails("shop", "broken.yaml");
    get_says(&world, "shop", &["could not be compared", "broken.yaml"]);
    assert_eq!(elements(&tree()).len(), 6);
}

#[test]
fn a_restart_replaces_the_pods_of_the_apps_own_workloads_and_is_not_drift() {
    let world = World::new(NO_SCHEDULE);
    let mut pinned = deployment("pinned", "nginx");
    pinned["spec"]["template"]["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/restartedAt": "never"});
    world.write_object(&deployment("web", "nginx"));
    world.write_object(&pinned);
    world.write_config_map("a", "1");
    let operation = world.deploy_app("shop")["operationState"]["id"].take();
    world.kubectl("create deployment stranger --image=nginx");
    let restarted = |name| world.live(DEPLOYMENTS, name).pointer(RESTARTED_AT).cloned();

    let listed = world.cli_json("app actions list shop");
    assert_eq!(column(&listed, "name"), ["pinned", "web"]);
    world.refuses(
        "app actions run shop restart --kind Deployment",
        "several workloads match",
    );
    world.refuses(
        "app actions run shop restart --resource-name stranger",
        "none of its Deployments",
    );
    assert_eq!((restarted("web"), restarted("stranger")), (None, None));
    world.coracle("app actions run shop restart --kind Deployment --resource-name web");
    let first = restarted("web").unwrap();
    world.refuses("app actions run shop restart --all", "change it in Git");
    let second = restarted("web").unwrap();
    assert!(second.as_str() > first.as_str());
    wait_for("a new ReplicaSet", || {
        world.kubectl("get replicasets -l app=web -o name").lines().count() > 1
    });

    let status = assert_no_drift(&world);
    assert_eq!(status["operationState"]["id"], operation);
    world.write_object(&deployment("web", "nginx:2"));
    world.synced("shop", &world.push());
    assert_eq!(restarted("web"), Some(second));
    world.coracle("app wait shop");
    assert!(world.coracle("app get shop").starts_with("Name:"));
}

#[test]
fn a_query_disturbs_no_operation_and_keeps_to_what_coracle_may_read() {
    let world = World::new(NO_SCHEDULE);
    let (kube, relay) = (world.kube, Relay::start(world.kube));
    let mut secret = cluster_secret("narrow", &relay.server(), &kube.token(User::Limited), kube.ca_pem());
    world.apply(&secret);
    for resources in ["deployments", "configmaps"] {
        world.grant(resources, &["*"]);
    }
    world.write_object(&deployment("web", "never-start"));
    world.write_marker_in_wave("later", "1");
    world.define(&world.app_at("shop", &relay.server()));
    let operation = |status: &Value| ["id", "phase"].map(|field| status["operationState"][field].clone());
    let waiting = world.wait_for_message("shop", "/web");

    get_says(
        &world,
        "shop",
        &[
            "an operation is running: waiting until",
            "Not read:",
            "forbidden",
            "terminate-op",
        ],
    );
    world.refuses("app logs shop", "forbidden");
    wait_for("a warning of the rights", || {
        world.cli("doctor").stdout.contains("warning: rights narrow: the tree")
    });
    for resources in ["replicasets", "pods", "events"] {
        world.grant(resources, &["list"]);
    }
    get_says(&world, "shop", &["Cause:", "ImagePullBackOff"]);
    assert_eq!(operation(&world.status("shop")), operation(&waiting));

    secret["stringData"]["namespaces"] = "elsewhere".into();
    world.apply(&secret);
    let tree = world.cli_json("app resources shop --tree");
    assert!(
        tree["nodes"] == json!([]) && tree["notices"].to_string().contains("outside"),
        "{tree}"
    );
    world.refuses("app actions run shop restart", "none of its Deployments");
    relay.set_silent(true);
    assert!(world.coracle("app get shop").starts_with("Problem:"));
}

#[test]
fn a_wait_for_a_commit_ends_with_it_or_a_descendant_and_fails_with_its_sync() {
    let world = World::new(NO_SCHEDULE);
    let commit = |value| world.write_config_map("a", value).push("change").commit;
    let wait = |id: &str| format!("app wait shop --timeout 100 --revision {id}");
    let (first, second) = (commit("1"), commit("2"));
    world.apply(&world.app("shop"));
    world.coracle(&wait(&second));
    world.assert_value("a", "2");
    let fetches = world.repo.traffic().fetches;
    world.coracle(&wait(&second.to_uppercase()));
    assert_eq!(world.repo.traffic().fetches, fetches, "equal ids need no history");
    world.coracle(&wait(first.get(..8).unwrap()));
    world.coracle(&wait(&world.repo.write("README.md", "").push("elsewhere").commit));
    world.refuses(
        &wait(&"1".repeat(40)),
        "no branch or tag of its Git repository has the commit",
    );
    world.refuses(&wait("main"), "7 to 40 hex digits");

    world.repo.switch("next");
    let unmerged = commit("3");
    world.refuses(
        &format!("app wait shop --timeout 3 --revision {unmerged}"),
        "stopped waiting",
    );
    thread::scope(|scope| {
        let waiting = scope.spawn(|| world.cli(&wait(&unmerged)));
        world.repo.switch("main").git(&["merge", "next"]).success();
        world.repo.write("README.md", "merged");
        world.push();
        waiting.join().unwrap().success();
    });
    world.assert_value("a", "3");

    world.write_hook("PreSync", job("migrate", "fail"));
    world.refuses(&wait(&commit("4")), "table orders is locked");
    // The failed sync is not retried, since the new commit renders the same.
    world.refuses(
        &wait(&world.repo.write("README.md", "later").push("later").commit),
        "was not deployed",
    );
    world.refuses(
        &wait(&world.repo.write("shop/b.yaml", "kind: [").push("broken").commit),
        "b.yaml",
    );
}

#[test]
fn on_lambda_a_restart_whose_step_is_repeated_happens_once_and_get_needs_no_worker() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    world
        .repo
        .write("shop/web.json", deployment("web", "never-start").to_string());
    world.deploy(world.app("shop"));
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", world.namespace);
    let patches = || {
        let all = world
            .kube
            .audit()
            .into_iter()
            .filter(|entry| entry.namespace == world.namespace);
        all.filter(|entry| entry.is_write() && entry.name == "web" && entry.status == 200)
            .count()
    };

    let mut saves = 0;
    world.aws.services.rule(move |call| {
        let answers = call.action() == "TransactWriteItems" && call.text().contains("answer#query#");
        saves += usize::from(answers);
        if answers && saves == 1 {
            Treatment::Answer(400, json!({"__type": "AccessDeniedException"}))
        } else {
            Treatment::Pass
        }
    });
    let answer = world.answered(world.ask("shop", "restart"));
    assert!(world.aws.reconcile.log().contains("a step failed"));
    let result = &answer["result"]["results"][0];
    assert_eq!(result.get("error"), None);
    assert_eq!(result["name"], "web");
    assert!(world.kube.get(&path).unwrap().pointer(RESTARTED_AT).is_some());
    assert_eq!(patches(), 1);

    let door = world.aws.door();
    let text = coracle_rig::run(
        signed_in(&door, "Viewer").args(["--stack", Template::STACK, "app", "get", "shop"]),
        "",
    );
    let text = text.success();
    assert!(
        text.starts_with("Problem:") && text.contains("the query timed out after") && text.contains("\nName:"),
        "{text}"
    );

    let template = Template::with(&[]);
    for (verb, viewer) in [("tree", true), ("ancestry", true), ("logs", false), ("restart", false)] {
        let allowed = may_call(&template, "POST", &format!("/api/v1/applications/tree/{verb}"));
        assert_eq!(allowed[..2], [viewer, true], "{verb}");
    }
}

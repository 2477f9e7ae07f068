//! `app create`, `app set`, `app unset` and `repo rm`.

use std::thread;

use coracle_rig::{Template, User, wait_for};
use serde_json::json;

use crate::{
    callers::may_call,
    control_namespace::{controlled, put},
    manifests::{config_map, list_set, repository_secret, with_destination_namespace},
    replies::elements,
    world::{NO_SCHEDULE, World},
};

const CHART: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}'}\n\
                     data: {value: '{{ .Values.a }} {{ kindOf .Values.b }} {{ .Values.c }}'}\n";

#[test]
fn flags_reach_the_renderers_and_changes_made_at_once_all_count() {
    let world = World::new(NO_SCHEDULE);
    let repo = &world.repo;
    repo.write("chart/Chart.yaml", "apiVersion: v2\nname: chart\nversion: 1.0.0\n")
        .write("chart/templates/a.yaml", CHART);
    repo.write("chart/values.yaml", "{a: none, b: 0, c: none}")
        .write("chart/prod.yaml", "c: prod");
    repo.write("base/kustomization.yaml", "resources: [a.yaml]")
        .write("base/a.yaml", config_map("a", "base"));
    repo.write("plain/deep/a.yaml", config_map("deep", "deep"))
        .push("first");
    let create = |rest: &str| {
        let (url, namespace) = (repo.url(), &world.namespace);
        let place = format!("--repo {url} --dest-server https://kubernetes.default.svc --dest-namespace {namespace}");
        world.coracle(&format!("app create {rest} {place} --sync-policy auto --auto-prune"));
    };
    create("chart --path chart --release-name own -p a=x=y --helm-set-string b=1 --values prod.yaml");
    create("base --path base --nameprefix pre- --namesuffix -post --kustomize-image web:1 --annotations a.io/b=c");
    create("--name plain -N team --path plain --directory-recurse --sync-option CreateNamespace=true");
    for (name, value) in [("own", "x=y string prod"), ("pre-a-post", "base"), ("deep", "deep")] {
        world.wait_for_value(name, value);
    }
    assert_eq!(
        world.definition("base")["metadata"]["annotations"],
        json!({"a.io/b": "c"})
    );

    world.coracle("app set chart --helm-set b=1 --dest-name in-cluster --self-heal");
    world.coracle("app unset chart -p a --values prod.yaml");
    world.wait_for_value("own", "none int64 none");
    world.coracle("app set team/plain --sync-option !CreateNamespace=true");
    assert_eq!(
        world.definition("team/plain")["spec"]["syncPolicy"],
        json!({"automated": {"prune": true}})
    );
    let before = world.definition("base")["spec"].take();
    world.refuses("app set base -p a=1", "nothing was stored");
    assert_eq!(world.definition("base")["spec"], before);

    thread::scope(|scope| {
        for number in 0..8 {
            let world = &world;
            // Validation would spread the writes out, so that they might not conflict.
            let line = format!("app set chart -p key{number}=1 --validate=false");
            scope.spawn(move || world.coracle(&line));
        }
    });
    assert_eq!(
        elements(&world.definition("chart")["spec"]["source"]["helm"]["parameters"]).len(),
        9
    );

    let file = world.manual_app("filed").to_string();
    world
        .cli_with_stdin("app create -f - --path other --validate=false", &file)
        .success();
    assert_eq!(world.definition("filed")["spec"]["source"]["path"], "other");
    assert_eq!(world.cli_with_stdin("app create another -f -", &file).code, 1);
}

#[test]
fn what_a_parent_a_set_or_the_control_namespace_owns_stays_theirs() {
    let (world, control) = controlled(User::Coracle);
    world.adopt("root", &world.manual_app("child"));
    world.write_config_map_in("child", "a", "1");
    world.write_config_map_in("made", "b", "1").push("first");
    world.apply(&with_destination_namespace(world.manual_app("root"), &control));
    world.coracle("app sync root");
    world.coracle("app set child --revision HEAD");
    assert_eq!(world.refreshed("root")["sync"]["status"], "OutOfSync");
    world.coracle("app sync root");
    assert_eq!(world.definition("child")["spec"]["source"]["targetRevision"], "main");

    world.apply(&list_set("all", &json!([{}]), &world.manual_app("made")));
    world.has_apps(&["child", "made", "root"]);
    world.coracle("app set made -l mine=yes");
    assert_eq!(
        world.definition("made")["metadata"]["ownerReferences"][0]["name"],
        "all"
    );

    let url = world.repo.url();
    world.repo.require_token(Some("CANARY"));
    world
        .cli_with_stdin(&format!("repo add {url} --password-stdin"), "CANARY")
        .success();
    world.coracle("app sync made");
    let listed = world.cli_json(&format!("repo get {url}"));
    world.coracle(&format!("repo rm {}", listed["repo"].as_str().unwrap()));
    assert_eq!(world.refreshed("made")["sync"]["status"], "Unknown");
    put(
        world.kube,
        &control,
        &repository_secret("repository", json!({"url": url, "password": "CANARY"})),
    );
    wait_for("the Secret", || {
        world.cli_json(&format!("repo get {url}"))["hasCredential"] == true
    });
    world.refuses(&format!("repo rm {url}"), "it is read from the Secret `repository`");
}

#[test]
fn only_an_administrator_may_create_or_remove_definitions() {
    let template = Template::with(&[]);
    for (method, path) in [
        ("POST", "applications"),
        ("POST", "applications/sync/edit"),
        ("DELETE", "repositories"),
    ] {
        let allowed = may_call(&template, method, &format!("/api/v1/{path}"));
        assert_eq!(allowed, [false, false, true], "{method} {path}");
    }
}

//! Brings a table to a state that has every kind of item, and saves it as a fixture.

use coracle_core::{apply::AnyDefinition, spec::AppDefinition};
use serde_json::{Value, json};

use super::{MID_WAVE, NEVER_RENDERED, fixture::Fixture};
use crate::{
    fate::{Call, InjectedFault},
    git::{Folder, hook, maps, object},
    world::{A_WHILE, MAIN, MINUTE, URL, World, application, application_set, child_app, manual, simulate},
};

const OTHER_URL: &str = "https://other.example.test/edge";
const REMOTE_CLUSTER: &str = "https://remote.example.test";
const SUBSCRIBE: &str = "notifications.argoproj.io/subscribe";

fn manifest(api_version: &str, kind: &str, name: &str, field: &str, content: Value) -> Value {
    let mut manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    manifest[field] = content;
    manifest
}

fn argo(kind: &str, name: &str, spec: Value) -> Value {
    manifest("argoproj.io/v1alpha1", kind, name, "spec", spec)
}

fn config_map(name: &str, data: Value) -> Value {
    manifest("v1", "ConfigMap", name, "data", data)
}

fn secret(secret_type: &str, data: Value) -> Value {
    let mut secret = manifest("v1", "Secret", secret_type, "stringData", data);
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": secret_type});
    secret
}

fn annotated(mut object: Value, name: &str, value: &str) -> Value {
    object["metadata"]["annotations"][name] = value.into();
    object
}

fn project(name: &str) -> Value {
    argo(
        "AppProject",
        name,
        json!({"sourceRepos": [URL], "destinations": [{"server": "*", "namespace": "prod"}]}),
    )
}

fn settings() -> Vec<Value> {
    let repository = secret("repository", json!({"url": URL, "password": "CANARY"}));
    let repository = annotated(
        annotated(repository, "coracle/forge", "github"),
        "coracle/previews",
        "true",
    );
    let cluster_config = json!({"bearerToken": "CANARY"}).to_string();
    let exclusions = json!({"resource.exclusions": json!([{"apiGroups": ["example.test"]}]).to_string()});
    let services = json!({
        "service.slack": "token: $slack-token",
        "service.webhook.pager": "url: https://pager.example.test",
        "service.webhook.monitor": "url: https://monitor.example.test",
        "subscriptions": json!([{"recipients": ["slack:ops"], "triggers": ["on-deployed"]}]).to_string(),
    });
    vec![
        repository,
        secret(
            "repo-creds",
            json!({"url": "https://other.example.test", "password": "CANARY"}),
        ),
        secret(
            "cluster",
            json!({"name": "remote", "server": REMOTE_CLUSTER, "config": cluster_config}),
        ),
        project("team"),
        config_map("argocd-cm", exclusions.clone()),
        annotated(config_map("argocd-cm", exclusions), "coracle/imported", "true"),
        config_map(
            "argocd-ssh-known-hosts-cm",
            json!({"ssh_known_hosts": "git.example.test ssh-ed25519 AAAA"}),
        ),
        config_map(
            "coracle-health-scripts",
            json!({"example.test/Widget": "return {status = 'Healthy'}"}),
        ),
        config_map("argocd-notifications-cm", services),
        manifest(
            "v1",
            "Secret",
            "argocd-notifications-secret",
            "stringData",
            json!({"slack-token": "CANARY"}),
        ),
        argo(
            "ConfigManagementPlugin",
            "envsubst",
            json!({"generate": {"command": ["envsubst"]}}),
        ),
    ]
}

fn set() -> Value {
    let mut app = application("region-{{name}}", URL);
    app["metadata"]["labels"] = json!({"region": "{{name}}"});
    let step = |region| json!({"matchExpressions": [{"key": "region", "operator": "In", "values": [region]}]});
    let mut set = application_set("regions", &app, &["eu", "us"]);
    set["spec"]["strategy"] = json!({"type": "RollingSync", "rollingSync": {"steps": [step("eu"), step("us")]}});
    set
}

fn apps() -> Vec<Value> {
    let app = |name| application(name, URL);
    let with = |name, pointer, value| {
        let mut app = app(name);
        *app.pointer_mut(pointer).unwrap() = value;
        app
    };
    let mut pinned = app("pinned");
    pinned["spec"]["source"]["helm"] = json!({"parameters": [{"name": "replicas", "value": "2"}]});
    let mut web = with("web", "/spec/project", json!("team"));
    web["spec"]["source"]["kustomize"] = json!({"images": ["web:1"]});
    web["spec"]["ignoreDifferences"] = json!([{"kind": "ConfigMap", "jsonPointers": ["/data/other"]}]);
    vec![
        web,
        pinned,
        app("held"),
        app("paused"),
        app("parent"),
        set(),
        with("remote", "/spec/destination/server", json!(REMOTE_CLUSTER)),
        // With self-heal off, only a stored digest keeps automation from syncing the hand edit away.
        with(
            "drifted",
            "/spec/syncPolicy",
            json!({"automated": {}, "syncOptions": ["PruneLast=true"]}),
        ),
        annotated(manual("dependent"), "coracle/depends-on", "failed-hook"),
        annotated(app("failed-hook"), &format!("{SUBSCRIBE}.on-sync-failed.pager"), ""),
        annotated(
            application("unreachable", OTHER_URL),
            &format!("{SUBSCRIBE}.on-sync-status-unknown.monitor"),
            "",
        ),
        annotated(app(MID_WAVE), &format!("{SUBSCRIBE}.on-sync-running.slack"), "ops"),
    ]
}

fn push_first_commits(world: &World) {
    // Random text does not compress, so the app's snapshot is stored in a chunk.
    let large: String = (0..1600).map(|_| world.fate.random().alphanumeric()).collect();
    let web = vec![
        object("Deployment", "web", "1", 0),
        object("Secret", "web-password", "1", 0),
        object("ConfigMap", "web-large", &large, 0),
    ];
    let data = object("ConfigMap", "held-data", "1", 0);
    let data = annotated(data, "argocd.argoproj.io/sync-options", "Prune=confirm");
    let failing = vec![
        hook("APP-migrate", "PreSync", "fail", "BeforeHookCreation"),
        object("ConfigMap", "APP-a", "1", 0),
    ];

    world.push("*", maps("a", "1"));
    world.push("web", Folder::Objects(web));
    world.push(
        "held",
        Folder::Objects(vec![data, object("ConfigMap", "APP-a", "1", 0)]),
    );
    world.push("parent", Folder::Objects(vec![child_app("child")]));
    world.push("failed-hook", Folder::Objects(failing));
    world.push_quietly(OTHER_URL, MAIN, "*", maps("a", "1"));
}

/// The pager refuses every notification, and one Git host hangs.
fn outages(call: &Call) -> Option<InjectedFault> {
    if call.what.starts_with("notify https://pager") {
        return Some(InjectedFault::Refuse);
    }
    call.what.contains(OTHER_URL).then_some(InjectedFault::Hang)
}

async fn act_as_users(world: &World) {
    world.push("held", maps("a", "1"));
    world.push("pinned", maps("a", "2"));
    world.command("paused", "pause", json!({})).await;
    world.push("paused", maps("a", "2"));
    world.outside.cluster().overwrite("drifted-a", "by hand");
    world.run_for(MINUTE).await;
    let first_sync = world
        .status("pinned")
        .await
        .history
        .iter()
        .map(|entry| entry.id)
        .min()
        .unwrap();
    world.command("pinned", "sync", json!({"rollback": first_sync})).await;
    world.command("dependent", "sync", json!({})).await;
    world.open_request(1, "web", &maps("a", "proposed"));
}

/// The worker dies between two waves, before the operation's notification and commit status are sent.
async fn interrupt_an_operation(world: &World) {
    world.fate.direct(|call, _| match call.what.as_str() {
        "cluster apply waves-last" => Some(InjectedFault::DieBefore),
        what if what.contains("lease#bulletins") || what.contains("lease#outbox") => Some(InjectedFault::Refuse),
        _ => outages(call),
    });
    let objects = vec![
        hook("APP-migrate", "PreSync", "1", "BeforeHookCreation"),
        object("ConfigMap", "APP-a", "1", 0),
        object("Deployment", "APP-first", "1", 0),
        object("ConfigMap", "APP-last", "1", 1),
        hook("APP-smoke-test", "PostSync", "1", "BeforeHookCreation"),
    ];
    world.push(MID_WAVE, Folder::Objects(objects));
    world.run_for(A_WHILE).await;
    world.stop_workers(true);
}

/// Leaves work that is stored, and that no worker has seen. Returns the id of a command.
async fn accept_more_work(world: &World) -> String {
    let mut imported = annotated(application(NEVER_RENDERED, URL), "coracle/imported", "true");
    imported["status"]["resources"] =
        json!([{"version": "v1", "kind": "ConfigMap", "namespace": "prod", "name": "imported-a"}]);
    world.define(&[annotated(imported, "coracle/paused", "true")]).await;

    let batch = (0..13).map(|number| {
        let name = format!("batch-{number}");
        AnyDefinition::Project(AppDefinition::new(name.parse().unwrap(), project(&name)))
    });
    world
        .store
        .define(batch.collect())
        .await
        .unwrap()
        .expect("this many definitions make a batch");

    let (_, accepted) = world.command("web", "refresh", json!({})).await;
    accepted["id"].as_str().unwrap().to_owned()
}

/// Run this only on a release that has a new table format. `docs/internals/table.md` has the steps.
#[test]
#[ignore = "it writes the file that FIXTURE names"]
fn record() {
    let fixture = simulate(1, async |world| {
        push_first_commits(world);
        // The first sweep publishes the key that seals credentials.
        world.run_for(MINUTE + A_WHILE).await;
        for definition in settings() {
            world.define(&[definition]).await;
        }
        world
            .fate
            .direct(|call, _| outages(call).filter(|blow| *blow == InjectedFault::Refuse));
        world.define(&apps()).await;
        world.run_for(MINUTE * 2).await;

        world.fate.direct(|call, _| outages(call));
        act_as_users(world).await;
        world.run_for(MINUTE * 18).await;
        interrupt_an_operation(world).await;
        let command = accept_more_work(world).await;

        let lists = [
            "applications",
            "applicationsets",
            "projects",
            "clusters",
            "repositories",
            "export",
        ];
        let mut paths: Vec<_> = lists.map(str::to_owned).into();
        paths.push(format!("previews?repo={URL}&number=1"));
        paths.push(format!("applications/web/requests/{command}"));
        paths.extend(["drifted", "held", "pinned"].map(|app| format!("applications/{app}/diff")));
        paths.extend(["failed-hook", "pinned", MID_WAVE].map(|app| format!("applications/{app}")));
        Fixture::capture(world, paths).await
    });
    let file = std::env::var_os("FIXTURE").expect("FIXTURE must name the file to write");
    std::fs::write(file, one_entry_per_line(&json!(fixture))).unwrap();
}

/// Indents two levels only, so that the file is small and each item can be found with `grep`.
pub(super) fn one_entry_per_line(document: &Value) -> String {
    let section = |(name, value): (&String, &Value)| {
        let text = match value {
            Value::Array(items) => {
                let lines: Vec<_> = items.iter().map(Value::to_string).collect();
                format!("[\n{}\n]", lines.join(",\n"))
            }
            Value::Object(fields) => {
                let lines: Vec<_> = fields
                    .iter()
                    .map(|(name, value)| format!("{}: {value}", json!(name)))
                    .collect();
                format!("{{\n{}\n}}", lines.join(",\n"))
            }
            scalar => scalar.to_string(),
        };
        format!("{}: {text}", json!(name))
    };
    let sections: Vec<_> = document.as_object().unwrap().iter().map(section).collect();
    format!("{{\n{}\n}}\n", sections.join(",\n"))
}

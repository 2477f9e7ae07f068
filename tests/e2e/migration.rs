//! Moving in from Argo CD, starting from what it leaves in a cluster.

use coracle_rig::{AuditEntry, Kube, User};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_names},
    control_namespace::put,
    manifests::{
        RBAC, application, bare, cascading, config_map, config_map_with, crd_of, deployment, directory_generators,
        in_project, open_project, patched, renamed, repository_secret, secret_with, set_of, with_spec,
    },
    replies::condition,
    world::{NO_SCHEDULE, World},
};

const CONTROL: &str = "argo-cd";
const TRACKING: &str = "argocd.argoproj.io/tracking-id";

type Own = World<Box<Kube>>;

/// Applies an object in Argo CD's namespace.
fn put_in_control(world: &Own, object: &Value) {
    put(&world.kube, CONTROL, object);
}

fn app_path(app: &str) -> String {
    format!("/apis/argoproj.io/v1alpha1/namespaces/{CONTROL}/applications/{app}")
}

fn install_argo_cd(world: &Own) {
    world
        .kube
        .create("/api/v1/namespaces", &bare("v1", "Namespace", CONTROL));
    for kind in ["Application", "ApplicationSet", "AppProject"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": schema});
        world
            .kube
            .install(&crd_of("argoproj.io", kind, &plural, &version).to_string());
    }
    let own = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}});
    put_in_control(
        world,
        &patched(
            config_map_with(
                "argocd-cm",
                json!({"admin.enabled": "false", "resource.exclusions": "- kinds: [Lease]"}),
            ),
            own.clone(),
        ),
    );
    put_in_control(
        world,
        &repository_secret("repository", json!({"url": world.repo.url(), "password": "CANARY"})),
    );
    put_in_control(
        world,
        &config_map_with("argocd-notifications-cm", json!({"service.slack": "token: $token"})),
    );
    put_in_control(
        world,
        &secret_with("argocd-notifications-secret", json!({"token": "CANARY"})),
    );
    let rules =
        json!({"rules": [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["get", "list"]}]});
    let role = |name| patched(bare(RBAC, "ClusterRole", name), rules.clone());
    put_in_control(world, &role("portal"));
    put_in_control(world, &patched(role("argocd-server"), own));
}

/// Puts objects in the app's folder, and in the cluster as Argo CD's controller does. Returns `status.resources`.
fn synced_by_argo_cd(
    world: &Own,
    app: &str,
    folder: &str,
    namespace: &str,
    objects: &[Value],
    by_label: bool,
) -> Value {
    let one = |object: &Value| {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        let (group, version) = object["apiVersion"]
            .as_str()
            .unwrap()
            .split_once('/')
            .unwrap_or(("", "v1"));
        world.write_json_in(folder, object);
        let mark = if by_label {
            json!({"labels": {"app.kubernetes.io/instance": app}})
        } else {
            json!({"annotations": {TRACKING: format!("{app}:{group}/{kind}:{namespace}/{name}")}})
        };
        let mut arguments = vec!["apply", "-n", namespace, "--field-manager=argocd-controller", "-f", "-"];
        arguments.extend((app == "made").then_some("--server-side"));
        let marked = patched(object.clone(), json!({"metadata": mark}));
        world.kube.kubectl_with_stdin(&arguments, &marked.to_string()).success();
        json!({"group": group, "version": version, "kind": kind, "namespace": namespace, "name": name, "status": "Synced"})
    };
    objects.iter().map(one).collect()
}

fn record(world: &Own, app: &str, resources: &Value) {
    let status = json!({"sync": {"status": "Synced"}, "health": {"status": "Healthy"}, "resources": resources});
    world.kube.patch(&app_path(app), &json!({"status": status}));
}

fn workload(name: &str) -> [Value; 4] {
    let map = |suffix: &str| config_map_with(&format!("{name}-{suffix}"), json!({"a": "1", "b": "2"}));
    [deployment(name, "web"), map("stays"), map("early"), map("late")]
}

/// Sets up a root app with a child tracked by annotation, a child tracked by label, and a set. Returns the apps with
/// workloads.
fn run_argo_cd(world: &Own) -> [(&'static str, &'static str); 3] {
    install_argo_cd(world);
    let in_team = |app: Value| cascading(in_project(app, "team"));
    let folders = directory_generators(world.repo.url(), "main", "apps/*");
    let template = |name: &str, path: &str| in_team(renamed(world.app(path), name));
    let children = [
        open_project("team"),
        in_team(world.app("shop")),
        in_team(world.app("old")),
        set_of("all", folders, &template("{{path.basename}}", "{{path}}")),
    ];
    let listed = synced_by_argo_cd(world, "root", "root", CONTROL, &children, false);
    put_in_control(world, &application("root", world.repo.url(), CONTROL));
    record(world, "root", &listed);
    let set = world
        .kube
        .get(&format!(
            "/apis/argoproj.io/v1alpha1/namespaces/{CONTROL}/applicationsets/all"
        ))
        .unwrap();
    let owner = json!({"apiVersion": set["apiVersion"], "kind": set["kind"], "name": "all", "uid": set["metadata"]["uid"], "controller": true});
    put_in_control(
        world,
        &patched(
            template("made", "apps/made"),
            json!({"metadata": {"ownerReferences": [owner]}}),
        ),
    );
    let apps = [("shop", "shop"), ("old", "old"), ("made", "apps/made")];
    for (app, folder) in apps {
        let mut listed = synced_by_argo_cd(world, app, folder, &world.namespace, &workload(app), app == "old");
        // Being in Argo CD's list is not enough: this object has no tracking label or annotation.
        listed
            .as_array_mut()
            .unwrap()
            .push(json!({"version": "v1", "kind": "ConfigMap", "namespace": world.namespace, "name": "foreign"}));
        record(world, app, &listed);
        world.wait_for_object("apps/v1/deployments", app, |web| {
            web["status"]["availableReplicas"] == 1
        });
    }
    world.kubectl_apply("", &bare("v1", "ConfigMap", "foreign"));
    put_in_control(world, &world.manual_app("argocd"));
    record(
        world,
        "argocd",
        &json!([{"version": "v1", "kind": "ConfigMap", "namespace": CONTROL, "name": "argocd-cm"}]),
    );
    put_in_control(
        world,
        &with_spec(
            world.app("hydrated"),
            json!({"sourceHydrator": {"drySource": {"path": "a"}}}),
        ),
    );
    put_in_control(
        world,
        &patched(
            world.manual_app("vault"),
            json!({"spec": {"destination": {"server": null, "name": "gone"}}, "status": {"sourceType": "Plugin"}}),
        ),
    );
    world.kubectl_apply("", &world.app("stray"));
    world.repo.push("as Argo CD has it");
    world.repo.require_token(Some("CANARY"));
    apps
}

#[test]
fn after_import_and_resume_nothing_has_restarted_and_what_leaves_git_leaves_the_cluster() {
    let mut world = World::on(Box::new(Kube::start()), User::Coracle, NO_SCHEDULE);
    let apps = run_argo_cd(&world);
    let import = format!("import --kubeconfig {}", world.kube.kubeconfig(User::Tester).display());
    let report = world.coracle(&import);
    for words in [
        "in the namespace `argo-cd`",
        "`spec.sourceHydrator` is not supported",
        "`admin.enabled`",
        "the app `argocd` installs Argo CD itself",
        "the ClusterRole `portal` lets another tool read Applications",
        "some Applications are left out (1, such as",
        "the app `vault` is rendered by a plugin",
        "`vault`: their cluster does not carry over",
        "charts will render with Helm 3",
    ] {
        assert!(
            report.contains(words) && !report.contains("argocd-server"),
            "{words}: {report}"
        );
    }
    world.refuses(&format!("{import} --apply"), "Coracle's is `argocd`");
    assert_eq!(world.cli_json("export")["items"], json!([]));

    world.serve.set_env("CORACLE_NAMESPACE", CONTROL);
    world.serve.restart();
    let identities = || {
        let all = ["/api/v1/pods", "/api/v1/configmaps", "/apis/apps/v1/deployments"]
            .into_iter()
            .flat_map(|path| world.kube.list(path));
        let kept = all.filter(|one| {
            one["metadata"]["namespace"] == world.namespace && !one["metadata"]["name"].to_string().contains("-early")
        });
        kept.map(|one| (one["metadata"]["uid"].clone(), one["spec"]["template"].clone()))
            .collect::<Vec<_>>()
    };
    let before = identities();
    let records = world.kube.list("/apis/argoproj.io/v1alpha1/applications");
    world.coracle(&format!("{import} --apply"));
    assert_eq!(world.apps(""), ["argocd", "made", "old", "root", "shop", "vault"]);
    world.set_is("all", "Healthy", "");

    // Argo CD has been stopped, so only the imported inventory knows of the objects that leave Git now.
    for (app, folder) in apps {
        world.repo.remove(&format!("{folder}/{app}-early.json"));
    }
    world.repo.write("apps/new/a.yaml", config_map("new", "1"));
    world.push();
    for app in ["made", "new", "old", "root", "shop"] {
        world.says(app, "PausedNotice", "paused by");
        assert_eq!(condition(&world.refreshed(app), "ComparisonError"), "");
    }
    assert!(!world.kube.audit().iter().any(AuditEntry::is_write));
    world.coracle("app delete argocd vault --cascade=false");
    world.repo.remove("apps/new");
    world.push();
    world.set_is("all", "Progressing", "`new` is to be deleted");
    world.coracle("app resume --all");
    world.has_apps(&["made", "old", "root", "shop"]);
    world.coracle("app wait root made old shop");
    assert_eq!(identities(), before);

    for (app, folder) in apps {
        assert_eq!(world.uid(&format!("{app}-early")), None);
        world.repo.remove(&format!("{folder}/{app}-late.json"));
        world.write_json_in(folder, &config_map_with(&format!("{app}-stays"), json!({"a": "1"})));
    }
    let push = world.push();
    for (app, _) in apps {
        world.synced(app, &push);
        let data = world.live("configmaps", &format!("{app}-stays"))["data"].take();
        assert_eq!((data, world.uid(&format!("{app}-late"))), (json!({"a": "1"}), None));
    }
    assert!(world.uid("foreign").is_some());
    assert_eq!(world.kube.list("/apis/argoproj.io/v1alpha1/applications"), records);

    // The control namespace's `argocd-cm` has been read since the import, and it names no Helm version.
    world.prints("export", "helm.defaultVersion");

    // A second import undoes nothing, and the settings outlive Argo CD's installation.
    world.adopt(
        "root",
        &with_spec(open_project("team"), json!({"description": "changed since"})),
    );
    world.synced("root", &world.push());
    world.coracle(&format!("{import} --apply"));
    assert_eq!(condition(&world.status("shop"), "PausedNotice"), "");
    world.prints("proj get team", "changed since");
    for object in [
        "configmaps/argocd-cm",
        "secrets/argocd-notifications-secret",
        "secrets/repository",
    ] {
        world.kube.delete(&format!("/api/v1/namespaces/{CONTROL}/{object}"));
    }
    // Removing a cluster triggers a drift check.
    world.apply(&world.cluster_secret("far", "https://127.0.0.1:1"));
    world.coracle("cluster rm far");
    world.says("shop", "ComparisonError", "credentials are needed");
    let export = world.coracle("export");
    assert_names(&export, &["Lease", "$token", "(omitted)", "helm.defaultVersion"]);
}

/// Starts Coracle beside an Argo CD that has synced each app's ConfigMap. Returns the command that imports them.
fn beside_argo_cd(apps: &[(&str, bool)]) -> (Own, String) {
    let env = [NO_SCHEDULE, &[("CORACLE_NAMESPACE", CONTROL)]].concat();
    let world = World::on(Box::new(Kube::start()), User::Coracle, &env);
    install_argo_cd(&world);
    for &(app, by_label) in apps {
        let map = config_map_with(app, json!({"kept": "1"}));
        let listed = synced_by_argo_cd(&world, app, app, &world.namespace, &[map], by_label);
        let options = Vec::from_iter((app == "made").then_some("ServerSideApply=true"));
        put_in_control(
            &world,
            &with_spec(world.app(app), json!({"syncPolicy": {"syncOptions": options}})),
        );
        record(&world, app, &listed);
    }
    world.repo.push("as Argo CD has it");
    let import = format!(
        "import --apply --kubeconfig {}",
        world.kube.kubeconfig(User::Tester).display()
    );
    (world, import)
}

#[test]
fn a_repeated_import_brings_back_no_app_that_was_deleted_in_either_tool() {
    let (world, import) = beside_argo_cd(&[("in-argo-cd", false), ("in-coracle", false), ("labelled", true)]);
    let report = world.coracle(&import);
    assert_eq!(report.matches("identical").count(), 3, "{report}");
    world.coracle("app delete in-coracle --cascade=false");
    world.kube.delete(&app_path("in-argo-cd"));
    world.coracle(&import);
    world.has_apps(&["labelled"]);
    world.coracle(&format!("{import} --undelete"));
    world.has_apps(&["in-coracle", "labelled"]);
    assert!(!world.kube.audit().iter().any(AuditEntry::is_write));
}

#[test]
fn argo_cd_can_remove_a_field_that_coracle_added() {
    let apps = [("shop", false), ("made", false)];
    let (world, import) = beside_argo_cd(&apps);
    world.coracle(&import);
    world.coracle("app resume --all");
    for (app, _) in apps {
        let map = config_map_with(app, json!({"kept": "1", "added": "1"}));
        world.write_json_in(app, &map);
        world.synced(app, &world.push());
    }
    world.coracle("app pause --all");
    for (app, _) in apps {
        synced_by_argo_cd(
            &world,
            app,
            app,
            &world.namespace,
            &[config_map_with(app, json!({"kept": "2"}))],
            false,
        );
        assert_eq!(world.live("configmaps", app)["data"], json!({"kept": "2"}));
    }
}

#[test]
fn a_second_move_imports_what_changed_in_argo_cd_after_going_back() {
    let (world, import) = beside_argo_cd(&[("shop", false)]);
    world.coracle(&import);
    world.coracle("app resume --all");
    world.coracle("app pause --all");
    let path = app_path("shop");
    let compared_at = |time: &str| {
        let edit = json!({"spec": {"source": {"targetRevision": "refs/heads/main"}}, "status": {"reconciledAt": time}});
        world.kube.patch(&path, &edit);
        let report = world.coracle(&import);
        (
            report,
            world.definition("shop")["spec"]["source"]["targetRevision"].take(),
        )
    };
    let (report, revision) = compared_at("2020-01-01T00:00:00Z");
    assert_contains(&report, "not imported: Coracle has taken it over");
    assert_ne!(revision, "refs/heads/main");
    let (report, revision) = compared_at("2100-01-01T00:00:00Z");
    assert_contains(&report, "identical");
    assert_eq!(revision, "refs/heads/main");
}

#[test]
fn an_argo_cd_that_tracks_by_label_can_find_a_new_object_and_remove_a_namespace_label() {
    let (world, import) = beside_argo_cd(&[("shop", true)]);
    world.kube.patch(
        &format!("/api/v1/namespaces/{CONTROL}/configmaps/argocd-cm"),
        &json!({"data": {"application.resourceTrackingMethod": "label"}}),
    );
    let policy =
        json!({"syncOptions": ["CreateNamespace=true"], "managedNamespaceMetadata": {"labels": {"tier": "web"}}});
    world
        .kube
        .patch(&app_path("shop"), &json!({"spec": {"syncPolicy": policy}}));
    world.coracle(&import);
    world.coracle("app resume --all");
    let release = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "release"}}});
    world.write_object(&config_map_with("new", json!({})));
    world.write_object(&patched(config_map_with("chart", json!({})), release));
    world.synced("shop", &world.push());
    for name in ["new", "chart"] {
        let metadata = world.live("configmaps", name)["metadata"].take();
        assert_eq!(metadata["labels"]["app.kubernetes.io/instance"], "shop");
        let last_applied = metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
        assert!(!last_applied.unwrap().contains(TRACKING));
    }
    assert_eq!(world.hard_refreshed("shop")["sync"]["status"], "Synced");

    let path = format!("/api/v1/namespaces/{}", world.namespace);
    let tier = || world.kube.get(&path).unwrap()["metadata"]["labels"]["tier"].take();
    assert_eq!(tier(), "web");
    let apply = ["apply", "--server-side", "--field-manager=argocd-controller", "-f", "-"];
    let namespace = bare("v1", "Namespace", &world.namespace).to_string();
    world.kube.kubectl_with_stdin(&apply, &namespace).success();
    assert!(tier().is_null());
}

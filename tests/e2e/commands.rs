//! The commands, as a person or a pipeline uses them.

use coracle_rig::{binary, command, find_canary, http_client, project_root, run, scratch_dir, tool, wait_for};
use serde_json::json;

use crate::{
    assertions::{assert_condition, assert_failed, assert_names},
    callers::routes,
    diffs::install,
    manifests::{claim, deployment, repository_secret, secret_with},
    replies::{column, condition, elements},
    world::{NO_SCHEDULE, World},
};

#[test]
fn a_manual_app_is_diffed_synced_waited_for_and_pruned_on_request() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&deployment("web", "shop"));
    let first = world.write_config_map("a", "1").push("first");
    let apply = || world.try_apply(&world.manual_app("shop").to_string()).success();
    assert_eq!(
        [apply(), apply()],
        ["application shop created\n", "application shop unchanged\n"]
    );

    let diff = world.cli("app diff shop");
    assert!(
        diff.code == 1 && diff.stdout.contains("+kind: Deployment"),
        "{}",
        diff.stdout
    );
    let status = world.status("shop");
    assert_eq!(status["sync"]["status"], "OutOfSync");
    assert_eq!(status["health"]["status"], "Missing");
    assert_eq!(world.cli("app wait shop --timeout 1").code, 1);
    assert_eq!(world.writes(), 0);

    world.coracle("app sync shop --async");
    world.coracle("app wait shop");
    assert_eq!(
        world.live("apps/v1/deployments", "web")["status"]["availableReplicas"],
        1
    );
    assert_eq!(world.coracle("app diff shop"), "");
    let expected = json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": world.namespace, "name": "web",
                          "status": "Synced", "health": {"status": "Healthy"}});
    assert_eq!(world.status("shop")["resources"][1], expected);

    // No webhook is sent, since a command resolves the revision in Git itself.
    let second = world.repo.remove("shop/a.yaml").push("second");
    assert!(world.cli("app sync shop").stdout.contains("kept: pruning is off"));
    assert_eq!(world.status("shop")["resources"][0]["requiresPruning"], true);
    world.prints("app sync shop --prune", "Pruned");
    assert_eq!(world.value("a"), None);

    let revisions = column(&world.cli_json("app history shop"), "revision");
    assert_eq!(revisions, [first.commit, second.commit.clone(), second.commit]);
    assert!(
        world
            .coracle("app list")
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("shop  Synced  Healthy")
    );
    world.prints("app get shop -o yaml", "status: Synced");
    world.refuses("app get nothing", "error: there is no app `nothing`\n");
}

#[test]
fn a_secrets_diff_names_its_keys_and_no_value_is_shown_or_stored_readable() {
    let world = World::new(NO_SCHEDULE);
    world.write_object(&secret_with("s", json!({"kept": "CANARY-1", "dropped": "CANARY-2"})));
    install(&world);
    world
        .write_object(&secret_with("s", json!({"kept": "CANARY-3"})))
        .push("second");
    let diff = world.cli("app diff shop").stdout;
    assert_names(&diff, &["-  dropped:", "(after)"]);

    let shown = [
        diff,
        world.coracle("app get shop -o json"),
        world.serve.log(),
        crate::store::readable(world.serve.data_dir()),
    ];
    assert_eq!(find_canary(&shown.join("\n")), None);
    world.coracle("app sync shop");
    assert_eq!(world.live("secrets", "s")["data"], json!({"kept": "Q0FOQVJZLTM="}));
}

#[test]
fn deleting_an_app_takes_its_objects_but_holds_data_and_spares_what_is_protected() {
    let world = World::new(NO_SCHEDULE);
    world.kubectl("create configmap not-ours");
    world.write_config_map("a", "1");
    world.write_object(&claim("data"));
    world.write_marker("kept", &[("sync-options", "Delete=false")]);
    world.deploy_app("shop");

    assert!(world.cli("app delete shop").stderr.contains("--yes"));
    assert!(world.value("a").is_some());
    let held = world.cli("app delete shop --yes");
    assert_failed(&held, "confirm-deletion");
    assert!(world.value("a").is_none() && world.get("persistentvolumeclaims", "data").is_some());

    world.coracle("app confirm-deletion shop");
    assert_eq!(world.cli_json("app list"), json!([]));
    assert!(world.get("persistentvolumeclaims", "data").is_none());
    assert!(world.value("kept").is_some() && world.value("not-ours").is_some());
}

#[test]
fn an_app_deleted_without_cascade_leaves_its_objects_and_readopts_them_without_a_write() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a", "b"]);
    let before = world.get("configmaps", "a");
    world.coracle("app delete shop --cascade=false");
    assert_eq!(world.cli("app get shop").code, 1);

    assert_eq!(world.deploy_app("shop")["history"], json!([]));
    assert_eq!(world.get("configmaps", "a"), before);
    world.repo.remove("shop/b.yaml");
    world.synced("shop", &world.push());
    assert_eq!(world.value("b"), None);
}

#[test]
fn an_object_that_another_app_owns_is_refused_until_that_app_releases_it() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("one", "a", "one");
    world.write_config_map_in("one", "own", "1");
    world.write_config_map_in("two", "a", "two");
    world.define(&world.manual_app("one"));
    world.apply(&world.manual_app("two"));
    world.coracle("app sync one");
    assert!(world.cli("app sync two").stderr.contains("it belongs to the app `one`"));
    assert_condition(&world.status("two"), "SharedResourceWarning", "`one`");
    world.assert_value("a", "one");

    world.repo.remove("one/a.yaml").push("let go");
    world.refreshed("one");
    world.coracle("app sync two");
    world.coracle("app sync one --prune");
    world.assert_value("a", "two");
}

#[test]
fn an_apply_too_large_for_one_transaction_and_a_list_too_long_for_one_page_are_whole() {
    let world = World::new(NO_SCHEDULE);
    let dir = scratch_dir("apps");
    for number in 0..210 {
        let mut app = world.manual_app(&format!("app-{number:03}"));
        app["metadata"]["namespace"] = if number == 0 { "team" } else { "argocd" }.into();
        // With a commit id and an unknown cluster, none of these apps makes a network call.
        app["spec"]["source"]["targetRevision"] = "1".repeat(40).into();
        app["spec"]["destination"] = json!({"name": "nowhere"});
        std::fs::write(dir.path().join(format!("{number}.json")), app.to_string()).unwrap();
    }
    assert_eq!(
        world
            .serve
            .cli(&["apply", "-f", dir.path().to_str().unwrap()])
            .success()
            .lines()
            .count(),
        210
    );
    assert_eq!(world.apps("").len(), 210);
    wait_for("a status", || {
        condition(&world.status("team/app-000"), "InvalidSpecError").contains("no cluster is named `nowhere`")
    });
}

#[test]
fn render_works_offline_on_each_example() {
    let render = |path: &str, format: &str| {
        let mut render = command(binary("coracle"));
        render
            .env("PATH", tool("helm").parent().unwrap())
            .current_dir(project_root().join("examples"));
        run(render.args(["render", path, "-o", format]), "")
    };
    for example in [
        "directory",
        "chart",
        "kustomize/production",
        "directory/deployment.yaml",
    ] {
        let objects = render(example, "json").json();
        assert!(
            elements(&objects).any(|object| object["kind"] == "Deployment"),
            "{example}"
        );
        let yaml = render(example, "yaml").success();
        assert_eq!(
            json!(coracle_source::read_documents(example, yaml.as_bytes()).unwrap()),
            objects
        );
    }
    let missing = render("nothing", "yaml");
    assert!(missing.code == 1 && missing.stdout.is_empty() && missing.stderr.contains("nothing"));
}

#[test]
fn the_openapi_file_is_what_the_code_describes() {
    let path = project_root().join("docs/openapi.yaml");
    let described = coracle_source::to_yaml(&coracle_api::description()).unwrap();
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        std::fs::write(&path, &described).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == described,
        "docs/openapi.yaml is out of date: run `make openapi`"
    );
}

#[test]
fn clusters_and_repositories_come_in_pages() {
    let world = World::new(NO_SCHEDULE);
    for number in 0..3 {
        let url = format!("https://127.0.0.1:1/{number}");
        world.apply(&world.cluster_secret(&format!("c{number}"), &url));
        world.apply(&repository_secret("repository", json!({"url": url})));
    }
    for (path, key, count) in [("/clusters", "server", 4), ("/repositories", "repo", 3)] {
        let keys = |query: &str| column(&world.serve.get(&format!("{path}{query}")), key);
        let (all, mut paged) = (keys(""), keys("?limit=1"));
        while paged.len() < count {
            let page = keys(&format!("?limit=1&continue={}", paged.last().unwrap()));
            assert_eq!(page.len(), 1);
            paged.extend(page);
        }
        assert_eq!(
            (keys(&format!("?limit=1&continue={}", paged.last().unwrap())), paged),
            (vec![], all)
        );
    }
}

#[test]
fn the_server_answers_on_every_route_of_the_openapi_file() {
    let world = World::new(NO_SCHEDULE);
    for (method, path, operation) in routes() {
        let url = format!(
            "{}{}",
            world.serve.url(),
            path.replace("{name}", "shop").replace("{id}", "0")
        );
        let request = http_client().request(method.parse().unwrap(), url);
        let response = request.bearer_auth(world.serve.token()).send().unwrap();
        assert!(
            operation["responses"].get(response.status().as_str()).is_some()
                || (response.status().is_client_error()
                    && response.status() != 405
                    && operation["responses"].get("default").is_some()),
            "{method} {path}: {}",
            response.status()
        );
        assert!(!response.text().unwrap().contains("no such route"), "{method} {path}");
    }
}

#[test]
fn the_demo_runs_to_completion() {
    let mut demo = command(binary("coracle-demo"));
    let story = run(
        demo.env("PATH", std::env::var_os("PATH").unwrap())
            .current_dir(project_root()),
        "",
    )
    .success();
    assert_names(&story, &["nginx:1.28", "undid it after", "was gone"]);
}

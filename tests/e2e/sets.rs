//! ApplicationSets.

use coracle_rig::wait_for;
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    hooks::pod,
    manifests::{
        bare, cluster_secret, config_map, deployment, directory_generators, in_namespace, job, patched, renamed,
        set_of, with_spec,
    },
    replies::{container, elements},
    world::{NO_SCHEDULE, World},
};

/// One app for each folder of `apps`, each with a ConfigMap of its name.
fn of_folders(world: &World, names: &[&str]) -> Value {
    for name in names {
        world.repo.write(&format!("apps/{name}/a.yaml"), config_map(name, "1"));
    }
    world.repo.push("first");
    set_of(
        "all",
        directory_generators(world.repo.url(), "HEAD", "apps/*"),
        &renamed(world.app("{{path}}"), "{{path.basename}}"),
    )
}

fn generate(world: &World, set: &Value) -> coracle_rig::Output {
    world.cli_with_stdin("appset generate - -o json", &set.to_string())
}

#[test]
fn a_preview_runs_files_lists_clusters_selectors_and_both_syntaxes_and_stores_nothing() {
    let world = World::new(NO_SCHEDULE);
    for (name, env) in [("east", "prod"), ("west", "dev")] {
        let secret = cluster_secret(
            name,
            &format!("https://{name}.example.test"),
            "CANARY",
            world.kube.ca_pem(),
        );
        world.apply(&patched(secret, json!({"metadata": {"labels": {"env": env}}})));
    }
    world.repo.write(
        "teams/Blue_Team/team.yaml",
        "env: prod\nheal: true\napps: [{app: cart, size: 2}, {app: till, size: 1}]\n",
    );
    world
        .repo
        .write(
            "teams/red/deep/team.yaml",
            "- {env: dev, heal: false, apps: [{app: cart, size: 3}]}",
        )
        .push("first");
    let files =
        json!({"git": {"repoURL": world.repo.url(), "revision": "main", "files": [{"path": "teams/*/team.yaml"}]}});
    let matrix = |first: &Value, second: Value| json!({"matrix": {"generators": [first, second]}});
    let clusters =
        |env: &str, values: Value| json!({"clusters": {"selector": {"matchLabels": {"env": env}}, "values": values}});
    let template = |name: &str, namespace: &str, server: &str| {
        patched(
            world.manual_app("a"),
            json!({"metadata": {"name": name}, "spec": {"destination": {"server": server, "namespace": namespace}}}),
        )
    };
    let made = |set: &Value| -> Vec<String> {
        let line = |app: &Value| {
            json!([
                app["metadata"]["name"],
                app["spec"]["destination"]["namespace"],
                app["spec"]["syncPolicy"]["automated"]["selfHeal"]
            ])
            .to_string()
        };
        elements(&generate(&world, set).json()).map(line).collect()
    };

    let own = json!({"list": {"elements": [{"name": "own", "server": "https://a.test", "path.basenameNormalized": "x"}], "template": {"spec": {"destination": {"namespace": "mine"}}}}});
    let generators = json!([
        matrix(&files, clusters("{{env}}", json!({"place": "{{name}}-{{env}}"}))),
        own
    ]);
    let simple = set_of(
        "all",
        generators,
        &template(
            "{{path.basenameNormalized}}-{{ name }}",
            "{{values.place}}",
            "{{server}}",
        ),
    );
    assert_eq!(
        made(&simple),
        [
            r#"["blue-team-east","east-prod",null]"#,
            r#"["deep-west","west-dev",null]"#,
            r#"["x-own","mine",null]"#
        ]
    );

    let apps = matrix(
        &files,
        json!({"list": {"elements": [], "elementsYaml": "{{ .apps | toJson }}"}}),
    );
    let mut generator = matrix(&apps, clusters("{{ .env }}", Value::Null));
    generator["selector"] = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["till"]}]});
    let name = "{{ index .path.segments 1 | normalize }}-{{ .app }}-{{ .name | trunc 1 }}";
    let patch = "{{- if .heal }}\nspec:\n  project: other\n  syncPolicy: {automated: {selfHeal: true}}\n{{- end }}";
    let go = set_of(
        "all",
        json!([generator]),
        &template(
            name,
            r#"{{ index .metadata.labels "tier" | default "n" }}{{ .size }}"#,
            "{{ .server }}",
        ),
    );
    let go = with_spec(
        go,
        json!({"goTemplate": true, "goTemplateOptions": ["missingkey=error"], "templatePatch": patch}),
    );
    assert_eq!(
        made(&go),
        [r#"["blue-team-cart-e","n2",true]"#, r#"["red-cart-w","n3",null]"#]
    );
    assert_eq!(generate(&world, &go).json()[0]["spec"]["project"], "default");

    for (change, cause) in [
        (
            json!({"template": {"metadata": {"name": "{{ .app }}"}}}),
            "more than one app is named `cart`",
        ),
        (json!({"template": {"metadata": {"name": "{{ .absent }}"}}}), "absent"),
        (json!({"template": {"metadata": {"name": "{{ env `HOME` }}"}}}), "env"),
        (json!({"templatePatch": "a: ["}), "`templatePatch`"),
        (
            json!({"generators": [{"clusterDecisionResource": {}}]}),
            "clusterDecisionResource` is not supported",
        ),
    ] {
        assert_failed(&generate(&world, &with_spec(go.clone(), change)), cause);
    }
    assert_eq!((world.apps(""), world.cli_json("appset list")), (Vec::new(), json!([])));
}

#[test]
fn a_generator_that_fails_deletes_nothing_and_one_that_drops_most_apps_needs_confirmation() {
    let world = World::new(NO_SCHEDULE);
    let names = ["a", "b", "c", "d"];
    let set = of_folders(&world, &names);
    world.apply(&set);
    for name in names {
        world.wait_for_value(name, "1");
    }
    let is_whole = || world.apps("") == names && names.iter().all(|name| world.value(name).is_some());

    let mut broken = set.clone();
    broken["spec"]["generators"][0]["git"]["revision"] = "gone".into();
    world.apply(&broken);
    world.set_is("all", "Degraded", "gone");
    world.apply(&set);
    // An app that is skipped for its invalid name may be an existing app that was renamed by mistake.
    world.repo.remove("apps/a").write("apps/Not_A_Name/a.yaml", "");
    world.push();
    world.set_is("all", "Degraded", "Not_A_Name` is not a valid name");
    world.repo.remove("apps").write("README.md", "");
    world.push();
    world.set_is("all", "Suspended", "a, b, c, and 1 more");
    assert!(is_whole());

    world.write_config_map_in("apps/a", "a", "2");
    world.push();
    let held = world.set_is("all", "Suspended", ": b, c, d");
    assert!(is_whole() && held["status"]["resources"][1]["requiresPruning"] == true);
    world.coracle("app pause d");
    world.coracle("appset confirm-deletion all");
    world.has_apps(&["a", "d"]);
    world.set_is("all", "Progressing", "`d` is to be deleted, once it is resumed");
    world.coracle("app resume d");
    world.has_apps(&["a"]);
    world.refuses("appset confirm-deletion all", "`all` has no deletion to confirm");
    assert_eq!(["b", "c", "d"].map(|name| world.value(name)), [None, None, None]);
    world.refuses("appset rm all", "pass `--yes`");
    world.coracle("appset rm all --yes");
    assert_eq!((world.apps(""), world.value("a")), (Vec::new(), None));
}

#[test]
fn a_hold_outlasts_new_apps_and_the_loss_of_the_table() {
    let world = World::new(NO_SCHEDULE);
    let restored = World::new(NO_SCHEDULE);
    let set = |lists: &[&str]| {
        let list = |names: &&str| json!({"list": {"elements": names.chars().map(|name| json!({"name": name})).collect::<Vec<_>>()}});
        set_of("all", lists.iter().map(list).collect(), &world.manual_app("{{name}}"))
    };
    world.apply(&set(&["ab", "d"]));
    world.has_apps(&["a", "b", "d"]);
    world.apply(&set(&["xyzz", "d"]));
    world.set_is("all", "Degraded", "more than one app is named `z`");
    world.apply(&set(&["xyz", "d"]));
    world.set_is("all", "Suspended", ": a, b");
    world.apply(&set(&["abxyz", ""]));
    world.set_is("all", "Suspended", ": d");
    restored.try_apply(&world.coracle("export")).success();
    restored.set_is("all", "Suspended", ": d");
}

#[test]
fn a_create_only_set_can_switch_to_a_rolling_sync() {
    let world = World::new(NO_SCHEDULE);
    let fields = json!({"syncPolicy": {"applicationsSync": "create-only"}, "template": {"spec": {"syncPolicy": null}}});
    let set = with_spec(of_folders(&world, &["a"]), fields);
    world.apply(&set);
    world.has_apps(&["a"]);
    world.apply(&with_spec(
        set,
        json!({"strategy": {"type": "RollingSync", "rollingSync": {"steps": [{}]}}}),
    ));
    world.wait_for_value("a", "1");
}

#[test]
fn the_sync_policies_and_the_fields_to_keep_are_obeyed() {
    let world = World::new(NO_SCHEDULE);
    let base = of_folders(&world, &["a", "b", "c"]);
    let edition = |edition: &str, spec: Value| {
        let labelled = with_spec(
            base.clone(),
            json!({"template": {"metadata": {"labels": {"edition": edition}}}}),
        );
        world.apply(&with_spec(labelled, spec));
        world.set_is("all", "Healthy", "");
        world.definition("a")["metadata"]["labels"]["edition"].take()
    };
    let policy =
        |changes: &str| json!({"syncPolicy": {"applicationsSync": changes, "preserveResourcesOnDeletion": true}});
    assert_eq!(edition("1", policy("create-only")), "1");
    world.wait_for_value("c", "1");
    world.repo.remove("apps/c").push("one less");
    assert_eq!(
        [
            edition("2", policy("create-only")),
            edition("3", policy("create-update"))
        ],
        ["1", "3"]
    );
    assert_eq!(world.apps(""), ["a", "b", "c"]);
    assert_eq!(edition("4", policy("create-delete")), "3");
    assert_eq!(
        (world.apps("").concat(), world.value("c").is_some()),
        ("ab".into(), true)
    );

    let ignore = json!([{"name": "a", "jqPathExpressions": [".spec.syncPolicy"]}]);
    let keep = json!({"ignoreApplicationDifferences": ignore, "preservedFields": {"annotations": ["mine"]}});
    edition("5", keep.clone());
    world.apply(&patched(
        world.definition("a"),
        json!({"name": null, "metadata": {"annotations": {"mine": "1", "other": "1"}}, "spec": {"syncPolicy": null}}),
    ));
    world.coracle("app set b --sync-policy none");
    wait_for("the set to undo the edit", || {
        world.definition("b")["spec"]["syncPolicy"]["automated"].is_object()
    });
    assert_eq!(edition("6", keep), "6");
    let app = world.definition("a");
    assert_eq!(app["metadata"]["annotations"], json!({"mine": "1"}));
    assert!(app["spec"]["syncPolicy"].is_null());

    world.apply(&renamed(base.clone(), "rival"));
    world.set_is("rival", "Degraded", "the app `a`: it belongs to the set `all`");
    world.adopt("root", &world.app("a"));
    world.repo.push("a parent");
    world.apply(&world.parent("root"));
    world.says("root", "SyncError", "it belongs to the set `all`");
    world.coracle("app delete root --yes");
    world.coracle("appset rm rival --yes");
    world.coracle("appset rm all --cascade=false");
    assert_eq!(world.apps(""), ["a", "b"]);
}

#[test]
fn a_set_does_not_act_on_a_commit_that_also_changes_the_set() {
    let world = World::new(NO_SCHEDULE);
    let mut set = of_folders(&world, &["a", "b", "c"]);
    world.adopt("root", &set);
    world.deploy(&world.parent("root"));
    world.wait_for_value("c", "1");
    world.coracle("app wait root a b c");
    let uid = world.uid("c");

    world.repo.remove("apps/c").write("more/c/a.yaml", config_map("c", "2"));
    set["spec"]["generators"] = directory_generators(world.repo.url(), "HEAD", "*/[abc]");
    world.adopt("root", &set);
    world.write_parent_hook("root", "PreSync", job("migrate", "run-forever"));
    world.push();
    world.set_is("all", "Progressing", "for the app `root` to apply");
    world.says("c", "WaitingNotice", "the app `root`");
    world.steer_pod(&pod(&world, "migrate", "Running"), "default");
    world.wait_for_value("c", "2");
    assert_eq!(world.uid("c"), uid);

    // A set that leaves Git is pruned like any object, and its apps are deleted with it.
    world.repo.remove("root/all.json").remove("root/hook.json");
    world.adopt(
        "root",
        &in_namespace(bare("v1", "ConfigMap", "other"), &world.namespace),
    );
    world.push();
    world.has_apps(&["root"]);
}

#[test]
fn a_rolling_sync_goes_step_by_step_stops_at_an_app_that_is_not_healthy_and_deletes_in_reverse() {
    let world = World::new(NO_SCHEDULE);
    let names = ["dev", "prod-1", "prod-2"];
    let commit = |images: [&str; 3]| {
        for (name, image) in names.iter().zip(images) {
            world
                .repo
                .write(&format!("apps/{name}/web.json"), deployment(name, image).to_string());
        }
        world.push()
    };
    let image = |name: &str| {
        world
            .get("apps/v1/deployments", name)
            .map(|web| container(&web)["image"].clone())
    };
    let step = |names: &[&str], most: Value| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": names}], "maxUpdate": most});
    let steps = [step(&names[..1], Value::Null), step(&names[1..], json!("50%"))];
    let strategy = json!({"type": "RollingSync", "deletionOrder": "Reverse", "rollingSync": {"steps": steps}});
    let set = with_spec(
        of_folders(&world, &names),
        json!({"strategy": strategy, "template": {"metadata": {"labels": {"env": "{{path.basename}}"}}}}),
    );
    commit(["never-start", "one", "one"]);
    world.apply(&set);
    world.set_is(
        "all",
        "Progressing",
        "step 1 of 2 waits for `dev` (it is Progressing: Deployment",
    );
    assert_eq!(
        world.cli_json("appset get all")["status"]["health"]["status"],
        "Progressing"
    );
    world.says("prod-1", "WaitingNotice", "its turn");
    assert_eq!(
        (image("prod-1"), world.definition("dev")["spec"]["syncPolicy"].take()),
        (None, json!({}))
    );

    commit(["two", "never-start", "two"]);
    world.set_is(
        "all",
        "Progressing",
        "step 2 of 2 waits for `prod-1` (it is Progressing: Deployment",
    );
    world.says("prod-2", "WaitingNotice", "its turn");
    assert_eq!(image("prod-2"), None);
    let push = commit(["three"; 3]);
    for name in names {
        world.synced(name, &push);
    }
    world.set_is("all", "Healthy", "");

    world.coracle("appset rm all --yes");
    let deleted = world.requests().filter(|entry| entry.verb == "delete");
    let is_dev: Vec<_> = deleted.map(|entry| entry.name == "dev").collect();
    assert_eq!(is_dev, [false, false, false, false, true, true]);
}

//! Kustomizations with an Application's edits, remote parts and charts.

use coracle_rig::{Answer, GitHost, Site, command, run, tool, unique};
use serde_json::{Value, json};

use crate::{
    manifests::{config_map, deployment, patched},
    publishing::Charts,
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

pub(crate) fn set_build_options(world: &World, options: &str) {
    world.apply_settings("argocd-cm", json!({"kustomize.buildOptions": options}));
}

/// Vendors the chart `own`, whose one ConfigMap has this value.
fn write_own_chart(world: &World, values: &str, value: &str) {
    world
        .repo
        .write(
            "shop/charts/own/Chart.yaml",
            "{apiVersion: v2, name: own, version: 1.0.0}",
        )
        .write("shop/charts/own/values.yaml", values)
        .write("shop/charts/own/templates/a.yaml", config_map("own", value));
}

#[test]
fn an_applications_settings_give_what_kustomize_edit_gives() {
    let world = World::new(NO_SCHEDULE);
    let objects = [
        ("web", "shop/web:1"),
        ("api", "api"),
        ("job", "job:1"),
        ("old", "old:1"),
    ]
    .map(|(name, image)| deployment(name, image));
    let own = "namePrefix: own-\nresources: [all.json]\nimages: [{name: old, newName: new, newTag: '2'}]\ncommonAnnotations: {owner: own}\ncommonLabels: {team: own}\n";
    world.repo.write(
        "shop/all.json",
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
    );
    world.repo.write("shop/kustomization.yaml", own).write(
        "extra/kustomization.yaml",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [a.yaml]}",
    );
    let commit = world
        .repo
        .write("extra/a.yaml", config_map("extra", "1"))
        .push("first")
        .commit;
    let digest = format!("job@sha256:{}", "a".repeat(64));
    let patch = r#"[{"op":"add","path":"/spec/paused","value":true}]"#;
    let common = json!({
        "namePrefix": "a-", "nameSuffix": "-z", "namespace": world.namespace,
        "images": ["shop/web=localhost:5000/web:$ARGOCD_APP_REVISION", "api:2", digest, "old=*:3"],
        "replicas": [{"name": "web", "count": 3}, {"name": "api", "count": "0"}],
        "commonLabels": {"team": "$ARGOCD_APP_NAME"}, "commonAnnotations": {"owner": "$ARGOCD_APP_NAME"},
        "patches": [{"patch": patch, "target": {"name": "job"}}],
        "components": ["../extra", "../absent"], "ignoreMissingComponents": true, "forceCommonLabels": true,
    });
    let mut app = world.manual_app("shop");
    app["spec"]["source"]["kustomize"] = common.clone();
    world.apply(&app);
    world.fails("shop", "has `owner` already; set `kustomize.forceCommonAnnotations`");

    let kustomize = |line: &str| {
        run(
            command(tool("kustomize"))
                .args(line.split(' '))
                .current_dir(world.repo.dir().join("shop")),
            "",
        )
        .success()
    };
    for (more, label_flags, owner) in [
        (json!({"commonAnnotationsEnvsubst": true}), "", "shop"),
        (
            json!({"labelWithoutSelector": true}),
            " --without-selector",
            "$ARGOCD_APP_NAME",
        ),
        (
            json!({"labelWithoutSelector": true, "labelIncludeTemplates": true}),
            " --without-selector --include-templates",
            "$ARGOCD_APP_NAME",
        ),
    ] {
        app["spec"]["source"]["kustomize"] = patched(common.clone(), more);
        app["spec"]["source"]["kustomize"]["forceCommonAnnotations"] = true.into();
        world.apply(&app);
        world.repo.write("shop/kustomization.yaml", own);
        for edit in [
            "set nameprefix a-".into(),
            "set namesuffix -- -z".into(),
            format!("set image shop/web=localhost:5000/web:{commit} api:2 {digest} old=*:3"),
            "set replicas web=3 api=0".into(),
            format!("add label --force team:shop{label_flags}"),
            format!("add annotation --force owner:{owner}"),
            format!("set namespace {}", world.namespace),
            format!("add patch --name job --patch {patch}"),
            "add component ../extra".into(),
        ] {
            kustomize(&format!("edit {edit}"));
        }
        let mut ours = world.cli_json("app manifests shop");
        for object in ours.as_array_mut().unwrap() {
            object["metadata"]["annotations"]
                .as_object_mut()
                .unwrap()
                .remove("argocd.argoproj.io/tracking-id");
        }
        assert_eq!(
            ours,
            Value::from(coracle_source::read_documents("", kustomize("build").as_bytes()).unwrap())
        );
    }
}

#[test]
fn remote_bases_and_files_nest_are_followed_and_never_make_a_smaller_render() {
    let (world, site, host) = (World::new(QUICK_SCHEDULE), Site::start(), GitHost::shared());
    let base = host.private_repo(&unique("platform/base"), "CANARY");
    let inner = host.repo(&unique("platform/inner"));
    let pinned = inner
        .write("deep/kustomization.yaml", "resources: [a.yaml]")
        .write("deep/a.yaml", config_map("inner", "pinned"))
        .push("first")
        .commit;
    inner.write("deep/a.yaml", config_map("inner", "later")).push("second");
    // With nothing to mark where the repository's name ends.
    let unmarked = format!("{}/deep?ref={pinned}", inner.url().trim_end_matches(".git"));
    base.write(
        "overlay/kustomization.yaml",
        json!({"resources": ["../base", unmarked]}).to_string(),
    );
    base.write("base/kustomization.yaml", "resources: [a.yaml]")
        .write("base/a.yaml", config_map("base", "1"))
        .push("first");
    base.write(
        "part/kustomization.yaml",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {part: added}}",
    )
    .push("part");
    site.put("v1/raw.yaml", config_map("raw", "1"))
        .put("value", "1")
        .redirect("latest.yaml", "/v1/raw.yaml");
    let kustomization = json!({
        "resources": [format!("{}//overlay?ref=main", base.url()), site.url("latest.yaml?token=1")],
        "components": [format!("git::{}/part", base.url())],
        "configMapGenerator": [{"name": "made", "files": [site.url("value")], "options": {"disableNameSuffixHash": true}}],
    });
    world.repo.write("shop/kustomization.yaml", kustomization.to_string());
    world.define(&world.app("shop"));
    world.fails("shop", "credentials are needed");
    world.repo_add(base.url(), "--password CANARY");
    world.settled("shop");
    let values = || world.values(["base", "inner", "raw", "made"]);
    assert_eq!(values(), ["1", "pinned", "1", "1"]);
    assert_eq!(
        world.live("configmaps", "raw")["metadata"]["annotations"]["part"],
        "added"
    );

    base.write("base/a.yaml", config_map("base", "2")).push("second");
    world.wait_for_value("base", "2");
    site.put("v1/raw.yaml", config_map("raw", "2"));
    world.wait_for_value("raw", "2");
    world.settled("shop");

    base.answer(Answer::Status(503));
    world.wait_for_sync_status("shop", "Unknown");
    base.answer(Answer::Normally);
    site.put("v1/raw.yaml", "");
    world.fails("shop", "holds no manifests");
    site.fail("v1/raw.yaml", 404);
    world.fails("shop", "latest.yaml`: file not found");
    assert_eq!(values(), ["2", "pinned", "2", "1"]);
    assert!(site.visits().iter().all(|visit| !visit.showed_credential));
}

#[test]
fn charts_and_files_outside_the_folder_need_their_build_options() {
    let (world, charts) = (World::new(NO_SCHEDULE), Charts::start());
    charts
        .publish("api", "1.0.0")
        .publish("api", "2.0.0")
        .publish("db", "1.0.0")
        .site
        .require_password("CANARY");
    world.repo_add(&charts.url(), "--type helm --password CANARY");
    let entries = json!([
        {"name": "api", "repo": charts.url(), "version": "1.0.0", "valuesFile": "../values.yaml"},
        {"name": "db", "repo": charts.url(), "valuesFile": "charts/db/values-large.yaml"},
        {"name": "own", "valuesInline": {"value": "inline"}},
    ]);
    write_own_chart(
        &world,
        "value: own",
        "{{ .Values.value }} {{ .Capabilities.KubeVersion.Minor }}",
    );
    world
        .repo
        .write("values.yaml", "value: shared")
        .write("shop/kustomization.yaml", json!({"helmCharts": entries}).to_string());
    world.define(&world.app("shop"));
    world.fails("shop", "`helmCharts` needs `--enable-helm`");
    set_build_options(&world, "--enable-helm");
    world.fails("shop", "is not in or below");
    set_build_options(
        &world,
        "--enable-helm --load-restrictor LoadRestrictionsNone --enable-alpha-plugins --reorder none",
    );
    world.settled("shop");
    assert_eq!(
        world.values(["api", "db", "own"]),
        ["1.0.0 shared", "1.0.0 large", "inline 34"]
    );
    world.apply_shop_with(json!({"kustomize": {"kubeVersion": "1.30.0"}}));
    world.wait_for_value("own", "inline 30");
}

#[test]
fn a_new_default_helm_version_renders_the_charts_again() {
    let world = World::new(NO_SCHEDULE);
    write_own_chart(&world, "{}", "{{ .Capabilities.HelmVersion.Version | trunc 2 }}");
    world.repo.write("shop/kustomization.yaml", "helmCharts: [{name: own}]");
    set_build_options(&world, "--enable-helm");
    world.deploy_app("shop");
    world.wait_for_value("own", "v4");
    let data = json!({"kustomize.buildOptions": "--enable-helm", "helm.defaultVersion": "v3"});
    world.apply_settings("argocd-cm", data);
    world.wait_for_value("own", "v3");
}

#[test]
fn an_image_override_that_matches_nothing_is_named_in_a_condition() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.repo.write("shop/kustomization.yaml", "resources: [a.yaml]");
    world.deploy(&world.shop_with(json!({"kustomize": {"images": ["absent:2"]}})));
    world.says("shop", "ManifestWarning", "the override of `absent`");
}

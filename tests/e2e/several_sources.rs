//! Apps with several sources, values from elsewhere, and settings that Git overrides.

use coracle_rig::{Site, unique_repo};
use serde_json::json;

use crate::{
    assertions::assert_condition,
    manifests::{annotated, bare, config_map},
    publishing::Charts,
    world::{NO_SCHEDULE, World},
};

#[test]
fn a_chart_takes_its_values_from_git_and_each_source_has_its_revision() {
    let world = World::new(NO_SCHEDULE);
    let charts = Charts::start();
    let extras = unique_repo("extras");
    charts.publish("api", "1.0.0+eks").publish("api", "2.0.0");
    let mut hook = bare("v1", "ConfigMap", "");
    hook["metadata"] = json!({"generateName": "hook-"});
    extras.write("hook.json", annotated(hook, &[("hook", "PreSync")]));
    let extra = extras.write("a.yaml", config_map("extra", "1")).push("first").commit;
    let first = world
        .repo
        .write("env/prod.yaml", "value: first")
        .write("unused.yaml", config_map("unused", "1"))
        .push("first")
        .commit;
    let mut app = world.app("shop");
    app["spec"]["sources"] = json!([
        {"repoURL": charts.url(), "chart": "api", "targetRevision": "1.x", "helm": {"valueFiles": ["$my-values/env/*.yaml"]}},
        {"repoURL": world.repo.url(), "targetRevision": "main", "ref": "my-values"},
        {"repoURL": extras.url(), "path": "."},
    ]);
    world.apply(&app);
    let status = world.settled("shop");
    assert_eq!(status["sync"]["revisions"], json!(["1.0.0+eks", first, extra]));
    assert_eq!(
        ["api", "extra", "unused"].map(|name| world.value(name).unwrap_or_default()),
        ["1.0.0+eks first", "1", ""]
    );
    assert_eq!(status["history"][0]["revisions"], status["sync"]["revisions"]);
    assert_eq!(status["history"][0]["sources"][1]["ref"], "my-values");
    world.prints("app get shop", extras.url());

    world.repo.write("env/prod.yaml", "value: second");
    world.push();
    world.wait_for_value("api", "1.0.0+eks second");
    let overriding = extras
        .write("b.yaml", config_map("api", "the last wins"))
        .push("second");
    world.announce(&overriding);
    world.wait_for_value("api", "the last wins");
    assert_condition(&world.settled("shop"), "RepeatedResourceWarning", "api");

    let diff = world.cli(&format!("app diff shop --revision 2.0.0,,{extra}"));
    assert!(diff.code == 1 && diff.stdout.contains("2.0.0 second"), "{diff}");
    world.refuses("app diff shop --revision main", "the app has 3 sources");
    world.coracle("app rollback shop 0");
    world.assert_value("api", "1.0.0+eks first");

    app["spec"]["sources"][2]["targetRevision"] = "gone".into();
    world.apply(&app);
    world.fails("shop", "no branch or tag `gone`");
    app["spec"]["sources"] = json!([app["spec"]["sources"][0]]);
    world.apply(&app);
    world.fails("shop", "no source has the `ref` `my-values`");
    assert!(world.value("extra").is_some());
}

#[test]
fn values_come_from_files_urls_variables_and_the_folders_own_overrides() {
    let world = World::new(NO_SCHEDULE);
    let site = Site::start();
    site.put("values.yaml", "far: remote");
    let template = config_map(
        "a",
        "{{ .Values.far }} {{ .Values.text }} {{ .Values.id }} {{ .Release.Name }}",
    );
    world.write_chart_of(&template);
    let id = "$ARGOCD_APP_PROJECT_NAME/$ARGOCD_APP_SOURCE_PATH@$ARGOCD_APP_SOURCE_TARGET_REVISION";
    world.repo.write("notes/shop.txt", "a,b=c").write(
        "shop/.argocd-source.yaml",
        "helm: {releaseName: general}\npath: elsewhere",
    );
    let helm = json!({
        "valueFiles": [site.url("values.yaml")],
        "fileParameters": [{"name": "text", "path": "../notes/$ARGOCD_APP_NAME.txt"}],
        "parameters": [{"name": "id", "value": id}],
    });
    world.deploy(&world.shop_with(json!({"helm": helm})));
    world.assert_value("a", "remote a,b=c default/shop@main general");

    world
        .repo
        .write("shop/.argocd-source-other.yaml", "helm: {releaseName: other}");
    world.repo.write(
        "shop/.argocd-source-shop.yaml",
        "helm: {releaseName: null, parameters: [{name: id, value: $ARGOCD_APP_REVISION_SHORT}]}",
    );
    let push = world.push();
    world.wait_for_value("a", &format!("remote a,b=c {:.7} shop", push.commit));
    let next = world.push();
    world.wait_for_value("a", &format!("remote a,b=c {:.7} shop", next.commit));
}

//! Rollbacks restore what ran, and trouble in one place holds up nothing else.

use coracle_core::app::HistoryRender;
use coracle_rig::{Kube, Relay, Repo, User, unique_repo, wait_for};
use serde_json::{Value, json};

use crate::{
    manifests::{cluster_secret, config_map, job},
    replies::condition,
    world::{NO_SCHEDULE, World},
};

fn write_chart(world: &World, template: &str, values: &str) {
    world.write_chart_of(template).write("shop/values.yaml", values);
}

/// Makes `shop` an overlay of a branch in another repository, and returns that repository.
fn write_remote_base(world: &World) -> Repo {
    let base = unique_repo("team/base");
    base.write("web/kustomization.yaml", "resources: [a.yaml]")
        .write("web/a.yaml", config_map("a", "good"))
        .push("one");
    world.repo.write(
        "shop/kustomization.yaml",
        format!("resources: ['{}//web?ref=main']", base.url()),
    );
    base
}

#[test]
fn a_rollback_restores_a_remote_base_as_it_was() {
    let world = World::new(NO_SCHEDULE);
    let base = write_remote_base(&world);
    world.deploy_app("shop");
    base.write("web/a.yaml", config_map("a", "bad")).push("two");
    world.coracle("app sync shop --prune");
    world.assert_value("a", "bad");
    world.coracle("app rollback shop 0");
    world.assert_value("a", "good");
}

#[test]
fn a_rollback_to_an_entry_with_a_remote_base_is_refused_once_its_render_is_gone() {
    let world = World::new(NO_SCHEDULE);
    let base = write_remote_base(&world);
    world.define(&world.manual_app("shop"));
    for id in 0..=HistoryRender::KEPT {
        base.write("web/a.yaml", config_map("a", &id.to_string())).push("next");
        world.coracle("app sync shop");
    }
    let writes = world.writes();
    world.refuses("app rollback shop 0", "its remote bases or charts may have changed");
    assert_eq!(world.writes(), writes);

    world.coracle("app rollback shop 1");
    world.assert_value("a", "1");
}

#[test]
fn a_rollback_after_a_move_is_rendered_again_for_the_new_namespace() {
    let world = World::new(NO_SCHEDULE);
    let template = config_map("a", "{{ .Values.version }} in {{ .Release.Namespace }}");
    write_chart(&world, &template, "version: good");
    let mut app = world.manual_app("shop");
    world.define(&app);
    world.coracle("app sync shop");

    let moved = world.kube.namespace("moved");
    app["spec"]["destination"]["namespace"] = json!(moved);
    write_chart(&world, &template, "version: bad");
    world.define(&app);
    world.coracle("app sync shop --prune");
    world.wait_until_gone("configmaps", "a");

    world.coracle("app rollback shop 0");
    world.wait_for_message("shop", "rendered again");
    let live = world.kube.get(&format!("/api/v1/namespaces/{moved}/configmaps/a"));
    assert_eq!(live.unwrap()["data"]["value"], format!("good in {moved}"));
    assert_eq!(world.value("a"), None);
}

#[test]
fn a_pin_outlasts_an_edit_of_the_app_and_ends_with_a_fix() {
    let world = World::new(NO_SCHEDULE);
    let template = config_map("a", "{{ .Values.version }} {{ .Values.logs }}");
    write_chart(&world, &template, "{version: good, logs: info}");
    world.deploy_app("shop");
    write_chart(&world, &template, "{version: bad, logs: info}");
    world.synced("shop", &world.push());
    world.coracle("app rollback shop 0");

    world.repo.write("README.md", "not the app's").push("unrelated");
    for level in ["debug", "trace"] {
        world.coracle(&format!("app set shop --helm-set logs={level}"));
        assert!(!condition(&world.refreshed("shop"), "PinnedNotice").is_empty());
    }
    world.assert_value("a", "good info");

    // The fix and another edit reach the app together.
    write_chart(&world, &template, "{version: fixed, logs: info}");
    world.repo.push("fix");
    world.coracle("app set shop --helm-set logs=warn --validate=false");
    world.wait_for_value("a", "fixed warn");
}

#[test]
fn a_hook_gets_the_password_that_the_chart_first_generated() {
    let world = World::new(NO_SCHEDULE);
    let secret = |name: &str, annotations: &str| {
        format!(
            "---\napiVersion: v1\nkind: Secret\nmetadata: {{name: {name}, annotations: {{{annotations}}}}}\nstringData:\n  url: 'db://shop:{{{{ $password }}}}@{{{{ .Values.host }}}}'\n"
        )
    };
    let hook = secret("hook", "helm.sh/hook: 'pre-install,pre-upgrade'");
    let template = format!("{{{{ $password := randAlphaNum 24 }}}}\n{hook}{}", secret("db", ""));
    let url = |name| {
        world.kubectl(&format!(
            "get secret {name} -o go-template={{{{.data.url|base64decode}}}}"
        ))
    };
    write_chart(&world, &template, "host: one.test");
    world.deploy_app("shop");
    let expected = url("db").replace("one.test", "other.test");
    write_chart(&world, &template, "host: other.test");
    world.synced("shop", &world.push());
    assert_eq!([url("db"), url("hook")], [expected.clone(), expected]);
}

#[test]
fn an_app_shows_its_own_last_commit() {
    let world = World::new(NO_SCHEDULE);
    let commit = |app: &str, message: &str| world.write_config_map_in(app, app, message).push(message);
    let shown = |status: Value| status["commits"].as_array().unwrap().last().unwrap()["message"].clone();
    commit("shop", "open the shop");
    let blog = commit("blog", "open the blog");
    world.apply(&world.app("shop"));
    assert_eq!(shown(world.synced("shop", &blog)), "open the shop");
    commit("blog", "restyle the blog");
    assert_eq!(shown(world.settled("shop")), "open the shop");
    commit("shop", "restock the shop");
    commit("blog", "close the blog");
    let status = world.settled("shop");
    assert_eq!(status["history"][1]["commit"]["message"], "restock the shop");
    assert_eq!(shown(status), "restock the shop");
}

/// Deploys `shop` to the shared cluster through a relay, and starts a cluster for it to move to.
fn before_a_move(relay: &Relay) -> World<Box<Kube>> {
    let world = World::on(Box::new(Kube::start()), User::Coracle, NO_SCHEDULE);
    let old = Kube::shared();
    old.create("/api/v1/namespaces", &json!({"metadata": {"name": world.namespace}}));
    world.apply(&cluster_secret(
        "old",
        &relay.server(),
        &old.token(User::Coracle),
        old.ca_pem(),
    ));
    world.write_config_map("a", "1");
    world.deploy(&world.app_at("shop", &relay.server()));
    world
}

#[test]
fn an_old_cluster_holds_up_no_sync_and_its_warning_goes_with_its_objects() {
    let old = Kube::shared();
    let relay = Relay::start(old);
    let world = before_a_move(&relay);
    world.write_hook("PreSync", job("migrate", "never-start"));
    world.write_config_map("a", "2");
    world.push();
    old.wait_for_object(&world.path("batch/v1/jobs", "migrate"), |_| true);

    relay.set_silent(true);
    world.repo.remove("shop/hook.json").push("no hook");
    world.apply(&world.app("shop"));
    world.wait_for_value("a", "2");
    world.says("shop", "OrphanedResourceWarning", "left behind");

    relay.set_silent(false);
    old.delete(&world.path("configmaps", "a"));
    wait_for("the warning to go", || {
        condition(&world.refreshed("shop"), "OrphanedResourceWarning").is_empty()
    });
}

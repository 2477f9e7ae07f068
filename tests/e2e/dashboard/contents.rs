//! What the pages show of an app's added fields and of its secret parameters.

use serde_json::json;

use super::Ui;
use crate::{
    assertions::assert_names,
    manifests::{config_map, with_spec},
    world::{NO_SCHEDULE, World},
};

#[test]
fn an_added_field_is_listed_and_a_secret_parameter_is_on_no_page() {
    let world = World::new(NO_SCHEDULE);
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {url: '{{ .Values.dsn }}'}}";
    world
        .write_chart_of(&config_map("a", "1"))
        .write("shop/templates/db.yaml", secret);
    let child = |tier: &str| world.shop_with(json!({"helm": {"valuesObject": {"dsn": "hunter2", "tier": tier}}}));
    world.adopt("root", &child("gold"));
    let push = world.repo.push("first");
    world.apply(&with_spec(world.parent("root"), json!({"syncPolicy": null})));
    world.coracle("app sync root");
    world.synced("shop", &push);
    world.kubectl("annotate configmap a note=mine");
    world.refreshed("shop");
    // The parent's diff then has the child's definition on both sides.
    world.adopt("root", &child("silver"));
    world.repo.push("second");
    world.refreshed("root");

    let ui = Ui::start(world.serve.cli_command());
    let session = ui.session();
    assert!(session.page("/apps/shop").contains("note (set by kubectl-annotate)"));
    let diff = session.page("/apps/root/diff");
    assert_names(&diff, &["silver", "********"]);
    for path in [
        "/",
        "/apps/shop",
        "/apps/shop/diff",
        "/apps/shop/history",
        "/apps/shop/operation",
        "/apps/root/diff",
    ] {
        assert!(!session.page(path).contains("hunter2"), "{path}");
    }
}

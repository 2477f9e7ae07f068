//! Which commit gets the status of an app that an ApplicationSet or a parent app redefines.

use coracle_protocol::GitProvider;
use coracle_rig::{FakeProvider, Push};
use serde_json::{Value, json};

use crate::{
    manifests::{list_set, with_annotation},
    statuses::{reporting, shows},
    world::{NO_SCHEDULE, World},
};

/// Pushes a commit that changes no app, and waits until `app` shows it.
fn push_readme(world: &World, text: &str, app: &str) -> Push {
    world.repo.write("README.md", text);
    let push = world.push();
    world.wait(app, "the commit that changes nothing", |status| {
        status["sync"]["revision"] == push.commit
    });
    push
}

fn shows_shop_green(provider: &FakeProvider, push: &Push) {
    shows(provider, &push.commit, "coracle/shop", "success", "Synced and Healthy");
}

/// Returns a set of the apps `other` and `shop`. The source of `shop` is `folder`.
fn set_with(world: &World, folder: &str) -> Value {
    let mut app = world.app("{{name}}");
    app["spec"]["source"]["path"] = "{{folder}}".into();
    let elements = json!([{"name": "other", "folder": "other"}, {"name": "shop", "folder": folder}]);
    list_set("all", &elements, &app)
}

#[test]
fn an_edit_of_a_set_puts_no_status_on_the_commits_that_its_app_skipped() {
    let (world, provider) = reporting(GitProvider::GitHub, NO_SCHEDULE, json!({}));
    world.write_config_map_in("other", "b", "1");
    world.write_config_map_in("shop", "a", "1");
    world.write_config_map_in("next", "a", "2");
    let first = world.repo.push("first");
    world.apply(&set_with(&world, "shop"));
    shows_shop_green(&provider, &first);
    world.wait_for_first_check();
    let skipped = ["one", "two"].map(|text| push_readme(&world, text, "shop"));

    world.apply(&set_with(&world, "next"));
    world.wait_for_value("a", "2");
    // Statuses are sent in order, so this one comes after any that the edit caused.
    world.write_config_map_in("next", "a", "3");
    shows_shop_green(&provider, &world.push());
    for push in skipped {
        assert_eq!(provider.statuses(&push.commit), []);
    }
}

#[test]
fn a_child_reports_its_new_definition_although_a_later_commit_arrived_first() {
    let (world, provider) = reporting(GitProvider::GitHub, NO_SCHEDULE, json!({}));
    world.write_config_map_in("gate", "b", "1");
    world.write_config_map_in("shop", "a", "1");
    world.write_config_map_in("next", "a", "2");
    world.adopt("root", &world.app("shop"));
    world.deploy_app("gate");
    world.deploy(&with_annotation(world.parent("root"), "coracle/depends-on", "gate"));
    world.wait_for_value("a", "1");

    world.coracle("app pause gate");
    world.adopt("root", &world.shop_with(json!({"path": "next"})));
    world.push();
    world.wait_for_message("root", "it is paused");
    let later = push_readme(&world, "later", "root");

    world.coracle("app resume gate");
    shows_shop_green(&provider, &later);
    world.assert_value("a", "2");
}

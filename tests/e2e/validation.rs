//! What is given to `app create`, `app set`, `repo add` and the API is applied or refused.

use coracle_rig::{GitHost, Registry, unique};
use serde_json::json;

use crate::{
    manifests::{open_project, patched},
    replies::column,
    world::{NO_SCHEDULE, World},
};

#[test]
fn app_create_stores_only_an_app_that_renders_unless_told_otherwise() {
    let world = World::new(NO_SCHEDULE);
    let create = |name: &str, flags: &str| {
        format!(
            "app create {name} --repo {} --dest-namespace shop {flags}",
            world.repo.url()
        )
    };
    world.coracle(&create("early", "--dest-name in-cluster --path shop"));
    world.write_config_map("a", "1");
    world
        .repo
        .write("broken/a.yaml", "kind: [\napiVersion: v1")
        .push("first");
    for (flags, cause) in [
        ("--dest-name in-cluster --path shpo", "shpo"),
        ("--dest-name in-cluster --path broken", "broken/a.yaml"),
        (
            "--dest-name in-cluster --path shop --revision mian",
            "no branch or tag `mian`",
        ),
        ("--dest-name nowhere --path shop", "no cluster is named `nowhere`"),
    ] {
        world.refuses(&create("wrong", flags), cause);
    }
    world.coracle(&create("later", "--dest-name in-cluster --path later --validate=false"));
    assert_eq!(world.apps(""), ["early", "later"]);
}

#[test]
fn repo_add_stores_only_a_credential_that_works() {
    let world = World::new(NO_SCHEDULE);
    let private = GitHost::shared().private_repo(&unique("team/private"), "right");
    let registry = Registry::start("right");
    let charts = format!(
        "{}/charts --type helm --enable-oci --insecure-oci-force-http",
        registry.host()
    );
    for place in [private.url(), &charts] {
        world.refuses(
            &format!("repo add {place} --username coracle --password wrong"),
            "--validate=false",
        );
    }
    assert_eq!(world.serve.get("/repositories"), json!([]));
    world.coracle(&format!("repo add {charts}"));
    for place in [private.url(), &charts] {
        world.repo_add(place, "--username coracle --password right");
    }
    // The stored credential is tried when none is given.
    world.repo_add(private.url(), "--name private");
}

#[test]
fn the_api_applies_each_query_parameter_or_refuses_it() {
    let world = World::new(NO_SCHEDULE);
    world.apply(&open_project("red"));
    for (name, project, stage) in [("a", "red", "test"), ("b", "red", "live"), ("c", "default", "test")] {
        let fields = json!({"metadata": {"labels": {"stage": stage}}, "spec": {"project": project}});
        world.apply(&patched(world.manual_app(name), fields));
    }
    for (query, expected) in [
        ("selector=stage%3Dtest", "ac"),
        ("projects=red&project=default&projects=none", "abc"),
        ("projects=red&selector=stage%3Dtest", "a"),
        ("name=b", "b"),
        ("appNamespace=other", ""),
        ("repo=https://example.test/other", ""),
        (&format!("repo={}", world.repo.url()), "abc"),
    ] {
        let page = world.serve.get(&format!("/applications?{query}"));
        let names = column(&page["items"], "name").concat();
        assert_eq!(names, expected, "{query}");
    }
    for (method, path) in [
        ("GET", "/applications?selectr=a"),
        ("GET", "/applications?selector=a+b"),
        ("GET", "/applications/a?refresh=hard"),
        ("GET", "/projects?brief=true"),
        ("DELETE", "/applications/a?propagationPolicy=orphan"),
    ] {
        assert_eq!(world.serve.request(method, path, String::new()).0, 400, "{path}");
    }
}

#[test]
fn app_set_validates_a_new_source_or_destination_and_needs_no_git_for_other_changes() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.write_config_map_in("other", "a", "2").push("first");
    world.apply(&world.app("shop"));
    let spec = || world.definition("shop")["spec"].take();
    let before = spec();
    world.refuses("app set shop --path shpo", "shpo");
    world.refuses("app set shop --revision mian", "no branch or tag `mian`");
    world.refuses("app set shop --dest-name nowhere", "no cluster is named `nowhere`");
    assert_eq!(spec(), before);
    world.coracle("app set shop --path other");
    assert_eq!(spec()["source"]["path"], "other");

    world.repo.require_token(Some("CANARY"));
    world.coracle("app set shop --sync-policy none -l incident=yes");
    world.refuses("app set shop --path shop", "--validate=false");
    world.coracle("app set shop --path shop --validate=false");
    assert_eq!(spec()["source"]["path"], "shop");
}

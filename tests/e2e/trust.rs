//! What one project, or one caller, must not get from another.

use coracle_protocol::GitProvider;
use coracle_rig::Site;
use serde_json::json;

use crate::{
    assertions::{assert_failed, assert_names},
    manifests::{
        config_map, defined, directory_generators, in_project, open_project, project_with, set_of, with_annotation,
        with_destination_cluster,
    },
    sops::{age_encrypted, encrypted, for_age, with_age},
    statuses::reporting,
    world::{NO_SCHEDULE, World},
};

/// Makes the world's repository private, and runs `repo add` with its token and these extra flags.
pub(crate) fn add_private_repo(world: &World, flags: &str) {
    world.repo.require_token(Some("CANARY-token"));
    let add = format!("repo add {} --username git --password-stdin {flags}", world.repo.url());
    world.cli_with_stdin(add.trim_end(), "CANARY-token").success();
}

#[test]
fn a_sops_key_serves_another_project_than_default_only_if_it_is_granted() {
    let world = with_age();
    world
        .repo
        .write("shop/a.yaml", age_encrypted("a.yaml", &config_map("a", "CANARY")))
        .push("first");
    let granting = |keys: &str| with_annotation(open_project("team"), "coracle/sops-keys", keys);
    world.apply(&open_project("team"));
    world.apply(&in_project(world.app("shop"), "team"));
    world.fails("shop", "coracle/sops-keys");
    world.apply(&granting("age1another"));
    world.fails("shop", "coracle/sops-keys");
    world.apply(&granting(for_age().trim_start_matches("--age=")));
    world.wait_for_value("a", "CANARY");
    // No stored render may outlast the grant.
    world.apply(&open_project("team"));
    world.fails("shop", "coracle/sops-keys");
}

#[test]
fn a_rollback_deploys_no_decrypted_value_while_the_project_lacks_its_key() {
    let world = with_age();
    let recipient = for_age();
    let granting = with_annotation(
        open_project("team"),
        "coracle/sops-keys",
        recipient.trim_start_matches("--age="),
    );
    world.apply(&granting);
    let file = encrypted("a.yaml", &config_map("a", "CANARY"), &[&recipient]);
    world.repo.write("shop/a.yaml", file);
    world.deploy(&in_project(world.app("shop"), "team"));
    world.write_config_map("a", "public");
    world.synced("shop", &world.push());

    world.apply(&open_project("team"));
    world.refuses("app rollback shop 0", "coracle/sops-keys");
    world.assert_value("a", "public");

    world.apply(&granting);
    world.coracle("app rollback shop 0");
    world.assert_value("a", "CANARY");
}

#[test]
fn a_credential_with_a_project_serves_only_that_project() {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map_in("own", "a", "1");
    world.write_config_map_in("other", "b", "1");
    world.apply(&project_with("team", json!({"sourceRepos": []})));
    add_private_repo(&world, "--project team");
    world.deploy(&in_project(world.app("own"), "team"));
    world.apply(&world.app("other"));
    world.fails("other", "");
    let folders = directory_generators(world.repo.url(), "main", "*");
    world.apply(&set_of("all", folders, &world.app("of-set-{{path}}")));
    world.set_is("all", "Degraded", "credential");
    world.assert_value("a", "1");
    assert_eq!(world.value("b"), None);
}

#[test]
fn a_cluster_with_a_project_is_a_destination_of_that_project() {
    let world = World::new(NO_SCHEDULE);
    let mut cluster = world.cluster_secret("own", world.kube.server());
    cluster["stringData"]["project"] = "team".into();
    world.apply(&cluster);
    for name in ["team", "other"] {
        world.apply(&defined("AppProject", name, json!({"sourceRepos": ["*"]})));
        world.write_config_map_in(name, name, "1");
    }
    let app = |name| with_destination_cluster(in_project(world.app(name), name), "own");
    world.deploy(&app("team"));
    world.apply(&app("other"));
    assert_eq!(world.refreshed("other")["sync"]["status"], "Unknown");
    world.assert_value("team", "1");
    assert_eq!(world.value("other"), None);
}

#[test]
fn a_parameter_that_ends_up_in_a_secret_is_masked_except_in_an_export() {
    let world = World::new(NO_SCHEDULE);
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {url: '{{ .Values.dsn }}/{{ .Values.pin }}'}}";
    world
        .write_chart_of(&config_map("a", "{{ .Values.tier }}"))
        .write("shop/templates/db.yaml", secret);
    let helm =
        json!({"parameters": [{"name": "dsn", "value": "hunter-one"}], "values": "pin: hunter-two\ntier: gold\n"});
    world.deploy(&world.shop_with(json!({"helm": helm})));

    for line in [
        "get shop",
        "get shop -o json",
        "list -o json",
        "history shop -o json",
        "manifests shop",
    ] {
        let shown = world.coracle(&format!("app {line}"));
        assert!(!shown.contains("hunter"), "{line}: {shown}");
    }
    let masked = world.definition("shop");
    assert_eq!(
        masked["spec"]["source"]["helm"]["values"],
        "pin: ********\ntier: gold\n"
    );
    assert!(!world.serve.get("/export").to_string().contains("hunter"));
    assert_failed(&world.try_apply(&masked.to_string()), "********");

    let exported = world.coracle("export");
    assert_names(&exported, &["hunter-one", "hunter-two"]);
}

#[test]
fn a_pull_request_from_a_fork_is_deployed_only_if_the_set_asks_for_that() {
    let (world, provider) = reporting(GitProvider::GitHub, NO_SCHEDULE, json!({}));
    world.write_config_map("a", "1").push("first");
    for branch in ["own", "forked"] {
        world.repo.switch("main").switch(branch);
        world.write_config_map("a", branch).push("change");
    }
    provider.open("own", "main");
    provider.open_from_fork("forked", "main");
    let path = provider.path();
    let (owner, repo) = path.split_once('/').unwrap();
    let generators = json!([{"pullRequest": {"github": {"owner": owner, "repo": repo, "api": provider.api()}}}]);
    let set = set_of("requests", generators, &world.manual_app("{{branch}}"));
    world.apply(&set);
    world.has_apps(&["own"]);
    world.apply(&with_annotation(set, "coracle/fork-requests", "true"));
    world.has_apps(&["forked", "own"]);
}

#[test]
fn a_commit_on_no_branch_or_tag_is_not_synced() {
    let world = World::new(NO_SCHEDULE);
    let older = world.write_config_map("a", "older").push("first").commit;
    world.write_config_map("a", "newer").push("second");
    world.apply(&world.manual_app("shop"));
    world.repo.switch("fork");
    let stray = world.write_config_map("a", "stray").push("stray").commit;
    world.repo.git(&["push", "origin", "HEAD:refs/pull/1/head"]).success();
    world.repo.switch("main").delete_branch("fork");
    for revision in [&*stray, "refs/pull/1/head"] {
        world.refuses(&format!("app sync shop --revision {revision}"), "no branch or tag");
    }
    assert_eq!(world.value("a"), None);
    world.cli(&format!("app sync shop --revision {older}"));
    world.assert_value("a", "older");
}

#[test]
fn adding_a_repository_or_a_cluster_again_keeps_what_is_not_mentioned() {
    let world = World::new(NO_SCHEDULE);
    add_private_repo(&world, "");
    let url = world.repo.url();
    world.coracle(&format!("repo add {url}"));

    let server = world.kube.server();
    world.apply(&world.cluster_secret("far", server));
    for label in ["env=prod", "team=shop"] {
        world.coracle(&format!("cluster add far {server} --label {label}"));
    }
    assert_eq!(
        world.cli_json("cluster get far")["labels"],
        json!({"env": "prod", "team": "shop"})
    );
    world.write_config_map("a", "1");
    world.deploy(&world.app_at("shop", server));

    world.repo_add(url, "--upsert --validate=false");
    world.fails("shop", "");
}

#[test]
fn a_new_password_keeps_the_user_name() {
    let world = World::new(NO_SCHEDULE);
    let site = Site::start();
    let url = site.url("/shop.git");
    site.require_password("unknown");
    let add = ["repo", "add", &url, "--validate=false", "--password-stdin"];
    world
        .serve
        .cli_with_stdin(&[&add[..], &["--username", "bot"]].concat(), "one")
        .success();
    world.apply_shop_with(json!({"repoURL": url}));
    for password in ["two", "three"] {
        world.serve.cli_with_stdin(&add, password).success();
        world.refreshed("shop");
        let expected = Some(("bot".to_owned(), password.to_owned()));
        assert!(site.visits().iter().any(|visit| visit.basic == expected));
    }
}

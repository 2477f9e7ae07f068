//! Coracle deploys from the real Gitea, in which everything is private.

use std::path::Path;

use coracle_rig::{Gitea, GiteaOrganization};
use serde_json::{Value, json};

use crate::{
    manifests::{config_map, patched, repository_secret},
    publishing::{chart, package},
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

/// Starts a Coracle that trusts Gitea's certificate and host key.
fn start(env: &[(&str, &str)]) -> (World, GiteaOrganization) {
    let gitea = Gitea::shared();
    let world = World::new(env);
    world.apply_settings("argocd-tls-certs-cm", json!({"127.0.0.1": gitea.certificate()}));
    world.apply_settings(
        "argocd-ssh-known-hosts-cm",
        json!({"ssh_known_hosts": gitea.known_host()}),
    );
    (world, GiteaOrganization::create())
}

fn commit(organization: &GiteaOrganization, value: &str) -> String {
    organization.commit("shop/a.yaml", &config_map("a", value))
}

/// Applies a repository Secret with these fields, and Gitea's user name.
fn register(world: &World, fields: &Value, password: &str) {
    let credential = json!({"username": Gitea::USER, "password": password});
    world.apply(&repository_secret("repository", patched(fields.clone(), credential)));
}

/// Checks that the app `shop` fails with no password and with a wrong one, and then registers the right one.
#[track_caller]
fn sign_in(world: &World, fields: &Value) {
    world.fails("shop", "credentials are needed");
    register(world, fields, "CANARY-wrong");
    world.fails("shop", "the credentials were refused");
    register(world, fields, Gitea::shared().password());
}

/// Deploys the repository over HTTPS, with the value `1`.
#[track_caller]
fn deploy_over_https(world: &World, organization: &GiteaOrganization) {
    let url = organization.https_url();
    commit(organization, "1");
    register(world, &json!({"url": url}), Gitea::shared().password());
    world.apply_shop_with(json!({"repoURL": url}));
    world.settled("shop");
}

#[track_caller]
fn assert_deployed(world: &World, revision: &str, value: &str) {
    assert_eq!(world.settled("shop")["sync"]["revision"], revision);
    world.assert_value("a", value);
}

fn assert_deploys_a_new_and_an_older_commit(world: &World, organization: &GiteaOrganization, url: &str, older: &str) {
    let newest = commit(organization, "3");
    assert_deployed(world, &newest, "3");
    world.apply_shop_with(json!({"repoURL": url, "targetRevision": older}));
    assert_deployed(world, older, "1");
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn a_private_repository_is_read_over_https() {
    let (world, organization) = start(NO_SCHEDULE);
    let url = organization.https_url();
    let older = commit(&organization, "1");
    let newer = commit(&organization, "2");
    world.apply_shop_with(json!({"repoURL": url}));
    sign_in(&world, &json!({"url": url}));
    assert_deployed(&world, &newer, "2");
    assert_deploys_a_new_and_an_older_commit(&world, &organization, &url, &older);
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn a_private_repository_is_read_over_ssh() {
    let (world, organization) = start(NO_SCHEDULE);
    let url = organization.ssh_url();
    let older = commit(&organization, "1");
    let newer = commit(&organization, "2");
    world.apply(&repository_secret(
        "repository",
        json!({"url": url, "sshPrivateKey": organization.private_key()}),
    ));
    world.apply_shop_with(json!({"repoURL": url}));
    world.fails("shop", "the SSH key was refused");
    organization.add_deploy_key();
    assert_deployed(&world, &newer, "2");
    assert_deploys_a_new_and_an_older_commit(&world, &organization, &url, &older);
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn a_renamed_private_repository_is_still_read_at_its_old_url() {
    let (world, mut organization) = start(NO_SCHEDULE);
    deploy_over_https(&world, &organization);
    organization.rename_repository("store");
    let after = commit(&organization, "2");
    assert_deployed(&world, &after, "2");
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn giteas_own_webhook_deploys_a_push_at_either_path() {
    for (path, content_type) in [
        ("/api/webhook", "json"),
        ("/api/webhook", "form"),
        ("/webhooks/github", "json"),
    ] {
        let (world, organization) = start(NO_SCHEDULE);
        deploy_over_https(&world, &organization);
        world.wait_for_first_check();
        let url = format!("{}{path}", world.serve.url());
        organization.add_webhook(&url, content_type, world.serve.webhook_secret());
        let value = format!("{content_type} at {path}");
        commit(&organization, &value);
        world.wait_for_value("a", &value);
    }
}

/// Checks that a range finds the newest version behind a password, follows a later one, and gives way to an exact one.
#[track_caller]
fn follows_chart(world: &World, repository: &Value, publish: impl Fn(&Path)) {
    let release = |version: &str| {
        let folder = chart("api", version);
        publish(&package(folder.path(), folder.path()));
    };
    let follow = |version: &str| {
        let source = json!({"repoURL": repository["url"], "path": "", "chart": "api", "targetRevision": version});
        world.apply_shop_with(source);
    };
    for version in ["1.9.0", "1.10.0+eks", "2.0.0"] {
        release(version);
    }
    follow("1.x");
    sign_in(world, repository);
    assert_eq!(world.settled("shop")["sync"]["revision"], "1.10.0+eks");
    world.assert_value("api", "1.10.0+eks default");

    release("1.11.0");
    world.wait_for_value("api", "1.11.0 default");

    follow("2.0.0");
    world.wait_for_value("api", "2.0.0 default");
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn a_chart_comes_from_the_helm_registry() {
    let (world, organization) = start(QUICK_SCHEDULE);
    let repository = json!({"url": organization.chart_repository_url(), "type": "helm"});
    follows_chart(&world, &repository, |file| organization.upload_chart(file));
}

#[test]
#[ignore = "it starts Gitea: run `make test-peers`"]
fn a_chart_comes_from_the_oci_registry() {
    let (world, organization) = start(QUICK_SCHEDULE);
    let repository = json!({"url": organization.registry(), "type": "helm", "enableOCI": "true"});
    follows_chart(&world, &repository, |file| organization.push_chart(file));
}

//! Every way to name a commit, and to sign in to a Git host.

use std::fs;

use coracle_rig::{GitHost, GitHubApp, Repo, Site, Sshd, TlsFront, unique, unique_repo, wait_for};
use serde_json::json;

use crate::{
    assertions::assert_failed,
    manifests::{config_map, repository_secret},
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

fn commit(repo: &Repo, value: &str) -> String {
    repo.write("shop/a.yaml", config_map("a", value)).push(value).commit
}

#[test]
fn a_short_id_is_searched_for_once_and_a_range_follows_new_tags() {
    let world = World::new(QUICK_SCHEDULE);
    let old = commit(&world.repo, "1.9.0");
    world.repo.annotated_tag("v1.9.0");
    let unlabelled = commit(&world.repo, "untagged");
    for version in ["1.10.0", "1.11.0-rc.1", "2.0.0"] {
        commit(&world.repo, version);
        world.repo.tag(&format!("v{version}"));
    }
    world.apply_shop_with(json!({"targetRevision": unlabelled.get(..8)}));
    assert_eq!(world.settled("shop")["sync"]["revision"], unlabelled);
    world.assert_value("a", "untagged");
    let before = world.repo.traffic();
    let checked_at = || world.cli_json("repo list")[0]["checkedAt"].take();
    for _ in 0..2 {
        let last = checked_at();
        wait_for("another round", || checked_at() != last);
    }
    assert_eq!(world.repo.traffic(), before);
    world.apply_shop_with(json!({"targetRevision": "0123abc"}));
    world.fails("shop", "no branch or tag `0123abc`");

    world.apply_shop_with(json!({"targetRevision": "1.x"}));
    world.wait_for_value("a", "1.10.0");
    commit(&world.repo, "1.12.0");
    world.repo.tag("v1.12.0");
    world.wait_for_value("a", "1.12.0");
    world
        .repo
        .git(&["push", "origin", &format!("{old}:refs/tags/api/v1.1.0")])
        .success();
    world.apply_shop_with(json!({"targetRevision": ">=1.0, <2", "tagPrefix": "api/"}));
    world.wait_for_value("a", "1.9.0");
}

#[test]
fn a_submodule_is_read_with_its_own_credential_and_no_other() {
    let world = World::new(NO_SCHEDULE);
    let (name, decoy) = (unique("platform/base"), Site::start());
    let base = GitHost::shared().private_repo(&name, "CANARY-base");
    let inner = unique_repo("inner");
    let deepest = inner.write("b.yaml", config_map("b", "nested")).push("first").commit;
    let pinned = base
        .write("a.yaml", config_map("a", "1"))
        .submodule("inner", inner.url(), &deepest)
        .push("first")
        .commit;
    let later = base.write("a.yaml", config_map("a", "2")).push("second").commit;
    world
        .repo
        .submodule("shop/base", &format!("../../{name}.git"), &pinned)
        .submodule("unread", &decoy.url("a/b.git"), &pinned)
        .push("first");
    world.repo.require_token(Some("CANARY-shop"));
    world.repo_add(world.repo.url(), "--password CANARY-shop");
    world.apply_shop_with(json!({"directory": {"recurse": true}}));
    world.fails("shop", "credentials are needed");

    let prefix = GitHost::shared().url("platform").replace(".git", "");
    world.apply(&repository_secret(
        "repo-creds",
        json!({"url": prefix, "password": "CANARY-base"}),
    ));
    world.settled("shop");
    assert_eq!(world.values(["a", "b"]), ["1", "nested"]);
    world.repo.submodule("shop/base", base.url(), &later);
    world.synced("shop", &world.push());
    world.assert_value("a", "2");
    assert_eq!(decoy.visits(), []);

    world.apply_shop_with(json!({"path": "unread"}));
    world.fails("shop", "the submodule `unread`");
    assert!(!decoy.visits().is_empty() && decoy.visits().iter().all(|visit| !visit.showed_credential));
}

#[test]
fn the_longest_template_applies_and_a_redirect_gets_only_what_is_registered_for_it() {
    let (world, front) = (World::new(NO_SCHEDULE), Site::start());
    commit(&world.repo, "1");
    world.repo.require_token(Some("CANARY-real"));
    let template = |url: String, password: &str| {
        world.apply(&repository_secret(
            "repo-creds",
            json!({"url": url, "password": password}),
        ));
    };
    let moved = format!("{}/info/refs?service=git-upload-pack", world.repo.url());
    front
        .redirect("org/shop/info/refs", &moved)
        .redirect("org-two/shop/info/refs", &moved)
        .require_password("CANARY-real");
    template(front.url("org"), "CANARY-real");
    world.apply_shop_with(json!({"repoURL": front.url("org-two/shop")}));
    world.fails("shop", "credentials are needed");
    template(front.url(""), "CANARY-wrong");
    world.apply_shop_with(json!({"repoURL": front.url("org/shop")}));
    world.fails("shop", "which needs credentials");
    world.repo_add(world.repo.url(), "--password CANARY-real");
    world.settled("shop");

    let export = world.coracle("export");
    assert_eq!(export.matches("secret-type: repo-creds").count(), 2);
    let again = world.try_apply(&export).success();
    assert_eq!(again.matches("unchanged").count(), 4, "{again}");
}

#[test]
fn a_renamed_repository_keeps_its_credential_unless_the_host_refuses_it() {
    let world = World::new(NO_SCHEDULE);
    let old = GitHost::shared().private_repo(&unique("old"), "CANARY-old");
    commit(&world.repo, "1");
    world.repo.require_token(Some("CANARY-old"));
    old.rename_to(&world.repo);
    world.repo_add(old.url(), "--password CANARY-old");
    world.apply_shop_with(json!({"repoURL": old.url()}));
    world.settled("shop");
    world.assert_value("a", "1");

    world.repo.require_token(Some("CANARY-new"));
    commit(&world.repo, "2");
    world.fails("shop", "the credentials were refused");
    world.repo_add(world.repo.url(), "--password CANARY-new");
    world.settled("shop");
    world.assert_value("a", "2");
}

#[test]
fn a_private_authority_is_trusted_for_its_own_host_only() {
    let world = World::new(NO_SCHEDULE);
    commit(&world.repo, "1");
    let front = TlsFront::start(world.kube, world.repo.url());
    let trust = |host: &str| {
        world.apply_settings(
            "argocd-tls-certs-cm",
            json!({host: fs::read_to_string(front.ca_file()).unwrap()}),
        );
    };
    trust("git.example.test");
    world.apply_shop_with(json!({"repoURL": front.url()}));
    world.fails("shop", "add that authority to `argocd-tls-certs-cm`");
    world.repo_add(front.url(), "--insecure-skip-server-verification");
    world.settled("shop");
    world.repo_add(front.url(), "--upsert --validate=false");
    world.fails("shop", "not from a trusted authority");
    trust("127.0.0.1");
    world.settled("shop");
    world.prints("export", "BEGIN CERTIFICATE");
}

#[test]
fn a_github_app_trades_its_key_for_one_token() {
    let (world, github) = (World::new(NO_SCHEDULE), GitHubApp::start());
    commit(&world.repo, "1");
    world.repo.require_token(Some(GitHubApp::TOKEN));
    let add = |id: &str, more: &str| {
        let (url, key, api) = (world.repo.url(), github.key_file(), github.api());
        let app = format!(
            "--github-app-private-key-path {} --github-app-enterprise-base-url {api}",
            key.display()
        );
        world.coracle(&format!("repo add {url} --github-app-id {id} {app}{more}"));
    };
    add("41", " --github-app-installation-id 7 --validate=false");
    world.apply(&world.app("shop"));
    world.fails("shop", "the GitHub App 41: the credentials were refused");
    add(GitHubApp::ID, "");
    world.settled("shop");
    let issued = github.tokens_issued();
    commit(&world.repo, "2");
    world.settled("shop");
    world.assert_value("a", "2");
    assert_eq!(github.tokens_issued(), issued);
}

#[test]
fn ssh_needs_a_known_host_key_and_an_admitted_key() {
    let (world, sshd, impostor) = (World::new(NO_SCHEDULE), Sshd::start(false), Sshd::start(false));
    commit(&world.repo, "1");
    let url = sshd.url(&world.repo);
    let know = |line: String| world.apply_settings("argocd-ssh-known-hosts-cm", json!({"ssh_known_hosts": line}));
    let add = |key: std::path::PathBuf| {
        world.coracle(&format!(
            "repo add {url} --validate=false --ssh-private-key-path {}",
            key.display()
        ))
    };
    add(sshd.admit_new_key(&["-t", "ed25519"]));
    world.apply_shop_with(json!({"repoURL": url}));
    world.fails("shop", "is not known");
    let (own, other) = (sshd.known_host("ed25519", false), impostor.known_host("ed25519", false));
    know(format!(
        "{} {}",
        own.split_once(' ').unwrap().0,
        other.split_once(' ').unwrap().1
    ));
    world.fails("shop", "is not the one in `argocd-ssh-known-hosts-cm`");
    assert_eq!(world.value("a"), None);

    for (host_key, hashed, own_key) in [
        ("ed25519", false, &["-t", "ecdsa"][..]),
        ("rsa", true, &["-t", "rsa", "-b", "2048", "-m", "PEM"]),
        ("rsa", false, &["-t", "ed25519"]),
    ] {
        know(sshd.known_host(host_key, hashed));
        let key = sshd.admit_new_key(own_key);
        world.fails("shop", "the SSH key was refused");
        add(key);
        commit(&world.repo, own_key[1]);
        world.settled("shop");
        world.assert_value("a", own_key[1]);
    }
    let refused = world.cli(&format!("repo add {url} --insecure-skip-server-verification"));
    assert_failed(&refused, "not supported over SSH");
}

#[test]
fn ssh_works_in_gits_old_protocol_and_passes_on_what_the_host_says() {
    let (world, sshd) = (World::new(NO_SCHEDULE), Sshd::start(true));
    let (first, url) = (commit(&world.repo, "1"), sshd.url(&world.repo));
    let key = fs::read_to_string(sshd.admit_new_key(&["-t", "ed25519"])).unwrap();
    world.apply_settings(
        "argocd-ssh-known-hosts-cm",
        json!({"ssh_known_hosts": sshd.known_host("ed25519", false)}),
    );
    world.apply(&repository_secret(
        "repo-creds",
        json!({"url": url.rsplit_once('/').unwrap().0, "sshPrivateKey": key}),
    ));
    world.apply_shop_with(json!({"repoURL": url}));
    world.settled("shop");
    for value in ["2", "3"] {
        commit(&world.repo, value);
        world.settled("shop");
        world.assert_value("a", value);
    }
    world.apply_shop_with(json!({"repoURL": url, "targetRevision": first.get(..7)}));
    world.wait_for_value("a", "1");

    let base = unique_repo("base");
    let pinned = base.write("b.yaml", config_map("b", "pinned")).push("first").commit;
    base.write("b.yaml", config_map("b", "later")).push("second");
    world.apply(&repository_secret(
        "repository",
        json!({"url": sshd.url(&base), "sshPrivateKey": key}),
    ));
    world
        .repo
        .submodule("shop/base", &sshd.url(&base), &pinned)
        .push("submodule");
    world.apply_shop_with(json!({"repoURL": url, "directory": {"recurse": true}}));
    world.settled("shop");
    world.assert_value("b", "pinned");
    world.apply_shop_with(json!({"repoURL": url.replace(".git", "-gone.git")}));
    world.fails("shop", "does not appear to be a git repository");
}

#[test]
fn an_lfs_pointer_in_a_manifests_place_deletes_nothing() {
    let world = World::with_config_maps(NO_SCHEDULE, &["a", "b"]);
    world
        .repo
        .write(
            "shop/b.yaml",
            format!(
                "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 80\n",
                "0".repeat(64)
            ),
        )
        .push("LFS");
    world.fails("shop", "`shop/b.yaml` is a Git LFS pointer");
    assert!(world.value("b").is_some());
}

//! Reaching repositories, clusters and AWS through a proxy.

use std::fs;

use coracle_rig::{ForwardProxy, Kube, Moto, Serve, Sshd, TlsFront, User, binary, command, run, scratch_dir};
use serde_json::{Value, json};

use crate::{
    assertions::assert_contains,
    manifests::with_destination_cluster,
    world::{NO_SCHEDULE, World},
};

fn commit(world: &World) {
    world.write_config_map("a", "1").push("first");
}

#[test]
fn the_proxy_variables_apply_to_repositories_and_clusters_unless_no_proxy_lists_them() {
    let proxy = ForwardProxy::start();
    let kube = Kube::shared();
    let mut world = World::new(NO_SCHEDULE);
    world.serve.set_env("HTTPS_PROXY", &proxy.url("http"));
    world.serve.set_env("NO_PROXY", &kube.server().replace("https://", ","));
    world.serve.restart();
    commit(&world);
    let front = TlsFront::start(kube, world.repo.url());
    let authority = fs::read_to_string(front.ca_file()).unwrap();
    world.apply_settings("argocd-tls-certs-cm", json!({"127.0.0.1": authority}));
    world.apply_shop_with(json!({"repoURL": front.url()}));
    world.settled("shop");
    assert!(proxy.has_reached(front.url()) && !proxy.has_reached(kube.server()));

    let unrestricted = Serve::start(kube.kubeconfig(User::Coracle), &[("https_proxy", &proxy.url("http"))]);
    let app = world.manual_app("other").to_string();
    unrestricted.cli_with_stdin(&["apply", "-f", "-"], &app).success();
    coracle_rig::wait_for("the cluster to be called through the proxy", || {
        proxy.has_reached(kube.server())
    });
}

#[test]
fn a_repository_has_its_own_proxy_whose_password_is_kept_but_not_exported() {
    let world = World::new(NO_SCHEDULE);
    commit(&world);
    world.apply(&world.app("shop"));
    let add = |flags: &str| format!("repo add {} {flags}", world.repo.url());
    for scheme in ["http", "socks5"] {
        let proxy = ForwardProxy::start();
        let wrong = proxy.url(scheme).replace("%40", "");
        world.refuses(&add(&format!("--proxy {wrong}")), "password is missing or wrong");
        world.coracle(&add(&format!("--proxy {wrong} --no-proxy 127.0.0.0/8")));
        assert!(!proxy.has_reached(world.repo.url()));

        world.coracle(&add(&format!("--upsert --proxy {}", proxy.url(scheme))));
        let export = world.coracle("export");
        assert_contains(&export, &format!("{scheme}://127.0.0.1:"));
        world.try_apply(&export).success();
        world.settled("shop");
        assert!(proxy.has_reached(world.repo.url()));
    }
}

#[test]
fn ssh_goes_through_a_repositorys_socks_proxy() {
    let world = World::new(NO_SCHEDULE);
    let sshd = Sshd::start(false);
    let proxy = ForwardProxy::start();
    commit(&world);
    let url = sshd.url(&world.repo);
    let key = sshd.admit_new_key(&["-t", "ed25519"]);
    let known = json!({"ssh_known_hosts": sshd.known_host("ed25519", false)});
    world.apply_settings("argocd-ssh-known-hosts-cm", known);
    let flags = format!(
        "--ssh-private-key-path {} --proxy {}",
        key.display(),
        proxy.url("socks5")
    );
    world.repo_add(&url, &flags);
    world.apply_shop_with(json!({"repoURL": url}));
    world.settled("shop");
    assert!(proxy.has_reached(&url));
}

#[test]
fn a_cluster_secret_names_its_own_proxy() {
    for scheme in ["http", "socks5"] {
        let world = World::new(NO_SCHEDULE);
        let proxy = ForwardProxy::start();
        let kube = world.kube;
        commit(&world);
        world.apply(&world.cluster_secret("far", kube.server()));
        world.coracle(&format!(
            "cluster add far {} --proxy-url {}",
            kube.server(),
            proxy.url(scheme)
        ));
        world.apply(&with_destination_cluster(world.app("shop"), "far"));
        world.settled("shop");
        assert!(proxy.has_reached(kube.server()));
    }
}

#[test]
fn a_kubeconfig_names_its_own_proxy_whatever_no_proxy_says() {
    let kube = Kube::shared();
    let proxy = ForwardProxy::start();
    let folder = scratch_dir("kubeconfig");
    let mut config: Value =
        serde_saphyr::from_str(&fs::read_to_string(kube.kubeconfig(User::Coracle)).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["proxy-url"] = proxy.url("http").into();
    let path = folder.path().join("config");
    fs::write(&path, config.to_string()).unwrap();
    let mut world = World::new(NO_SCHEDULE);
    world.serve = Serve::start(&path, &[("NO_PROXY", "*")]);
    commit(&world);
    world.apply(&world.app("shop"));
    world.settled("shop");
    assert!(proxy.has_reached(kube.server()));
}

#[test]
fn the_cli_calls_aws_through_the_proxy_unless_no_proxy_lists_it() {
    // Loading CloudFormation would stall the shared moto.
    let moto = Moto::start();
    let proxy = ForwardProxy::start();
    moto.load_cloudformation();
    for (no_proxy, is_proxied) in [(moto.url().replace("http://", ""), false), (String::new(), true)] {
        let mut cli = command(binary("coracle"));
        cli.envs(moto.env())
            .env("HTTP_PROXY", proxy.url("http"))
            .env("NO_PROXY", no_proxy);
        let output = run(cli.args(["app", "list", "--stack", "absent"]), "");
        assert!(output.stderr.contains("does not exist"), "{output}");
        assert_eq!(proxy.has_reached(&moto.url()), is_proxied);
    }
}

#[test]
fn the_token_for_a_local_server_is_not_sent_to_a_proxy() {
    let world = World::new(NO_SCHEDULE);
    let proxy = ForwardProxy::start();
    let mut cli = world.serve.cli_command();
    run(cli.env("HTTP_PROXY", proxy.url("http")).args(["app", "list"]), "").success();
    assert!(!proxy.has_reached(&world.serve.url()));
}

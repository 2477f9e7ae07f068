//! `coracle cluster`, cluster Secrets, and credentials that are kept elsewhere or were left out of an export.

use std::fs;

use coracle_core::spec::{ClusterDefinition, RepositoryDefinition};
use coracle_rig::{Authority, Eks, IamRole, Moto, Relay, Table, User, scratch_dir, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_failed},
    diffs::assert_reads,
    eks::describe_at,
    manifests::{bare, cluster_secret, config_map_with, folder_with, in_namespace, with_destination_cluster},
    replies::such,
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

/// `serve` with AWS, as `role`. Its default cluster is the rig's EKS, by a kubeconfig.
fn with_aws(role: &IamRole, schedule: &[(&str, &str)]) -> World {
    let (eks, moto, identity) = (Eks::shared(), Moto::shared().env(), role.env());
    let (url, moto) = (
        eks.url(),
        moto.iter().map(|(name, value)| (name.as_str(), value.as_str())),
    );
    let identity = identity.iter().map(|(name, value)| (*name, value.as_str()));
    let env: Vec<_> = moto
        .chain(identity)
        .chain([("AWS_ENDPOINT_URL", &*url)])
        .chain(schedule.iter().copied())
        .collect();
    World::on(&eks.kube, User::Tester, &env)
}

/// The app `shop`, of one ConfigMap, for the cluster `far`.
fn far_app(world: &World) -> Value {
    world.write_config_map("a", "1");
    with_destination_cluster(world.app("shop"), "far")
}

fn wait_for_cluster(world: &World, status: &str) -> Value {
    wait_for(&format!("the cluster to read {status}"), || {
        such(world.cli_json("cluster get far"), |cluster| cluster["status"] == status)
    })
}

#[test]
fn a_cluster_is_added_listed_checked_and_removed() {
    let world = World::new(QUICK_SCHEDULE);
    let relay = Relay::start(world.kube);
    let files = folder_with(&[("ca.pem", world.kube.ca_pem())]);
    let ca = files.path().join("ca.pem");
    let add = |token: &str| {
        let line = format!(
            "cluster add far {} --bearer-token-stdin --ca {}",
            relay.server(),
            ca.display()
        );
        world.cli_with_stdin(&line, token).success()
    };
    assert_eq!(add(&world.kube.token(User::Coracle)), "cluster far created\n");
    let listed = world.cli_json("cluster list");
    assert_eq!(
        json!([listed[0]["name"], listed[1]["name"], listed[1]["status"]]),
        json!(["in-cluster", "far", "Unknown"])
    );
    world.prints("cluster list", "no app uses it");
    world.prints(&format!("cluster get {}/ -o yaml", relay.server()), "signIn: token");

    world.deploy(&far_app(&world));
    assert_eq!(wait_for_cluster(&world, "Successful")["apps"], 1);
    add("CANARY-wrong");
    assert!(
        wait_for_cluster(&world, "Failed")["message"]
            .as_str()
            .unwrap()
            .contains("`bearerToken`")
    );
    add(&world.kube.token(User::Coracle));

    for (line, cause) in [
        ("cluster rm far", "first\n  shop"),
        ("cluster rm in-cluster", "the default cluster cannot be removed"),
        ("cluster rm absent", "there is no cluster `absent`"),
        ("cluster add x https://127.0.0.1:1", "needs a `bearerToken`"),
        (
            "cluster add x https://127.0.0.1:1 --bearer-token-arn CANARY",
            "a secret's ARN looks like",
        ),
        (
            "cluster add x https://127.0.0.1:1 --aws-cluster-name x --namespace=",
            "names of namespaces",
        ),
    ] {
        assert_failed(&world.cli(line), cause);
    }
    world.coracle("app delete shop --cascade=false --yes");
    assert_eq!(world.coracle("cluster rm far"), "cluster far removed\n");
    assert_eq!(world.cli("cluster get far").code, 1);
    world.assert_value("a", "1");
}

#[test]
fn rights_in_some_namespaces_are_enough_to_sync_heal_and_prune() {
    let (eks, account) = (Eks::shared(), Eks::account());
    let own = eks.role(&Eks::account());
    let world = with_aws(&own, QUICK_SCHEDULE);
    let second = eks.kube.namespace("second");
    let relay = Relay::start(&eks.kube);
    let role = eks
        .role(&account)
        .trusting(&own, "shop")
        .admitted_to(&[&world.namespace, &second]);
    describe_at(&account, "eu-west-1", &relay.server());
    let add = |namespaces: &str| {
        let aws = format!(
            "--aws-cluster-name prod --aws-role-arn {} --aws-external-id shop --aws-region eu-west-1",
            role.arn
        );
        world.coracle(&format!(
            "cluster add far {} {aws} --namespace {namespaces}",
            relay.server()
        ))
    };
    let both = format!("{},{second}", world.namespace);
    assert_eq!(
        [add(&both), add(&both)],
        ["cluster far created\n", "cluster far unchanged\n"]
    );
    let path = format!("/api/v1/namespaces/{second}/configmaps/b");
    let other = in_namespace(config_map_with("b", json!({"value": "1"})), &second);
    world.write_object(&other);
    world.write_config_map("c", "1");
    let mut app = far_app(&world);
    // Common, and harmless where the namespace exists.
    app["spec"]["syncPolicy"]["syncOptions"] = json!(["CreateNamespace=true"]);
    world.deploy(&app);

    eks.kube.patch(&path, &json!({"data": {"value": "edited"}}));
    eks.kube.wait_for_object(&path, |live| live["data"]["value"] == "1");
    world
        .write_object(&bare("v1", "Namespace", "unwanted"))
        .remove("shop/c.yaml");
    world.push();
    world.fails("shop", "Namespace unwanted is cluster-scoped");
    assert!(world.value("c").is_some());
    world.repo.remove("shop/unwanted.json");
    world.synced("shop", &world.push());
    assert_eq!(world.value("c"), None);

    // The RBAC rights stay, so only the cluster Secret restricts Coracle. The drift check notices the change by itself.
    add(&world.namespace);
    world.says("shop", "ComparisonError", "is outside the");
    world.repo.remove("shop/b.json");
    let status = world.synced("shop", &world.push());
    assert_condition(&status, "OrphanedResourceWarning", "no longer covers ConfigMap");
    world.coracle("app delete shop --yes");
    assert_eq!(world.value("a"), None);
    assert!(eks.kube.get(&path).is_some());
}

#[test]
fn the_default_clusters_secret_limits_it_too() {
    let world = World::new(NO_SCHEDULE);
    let mut secret = cluster_secret("home", "https://kubernetes.default.svc", "", "");
    secret["stringData"]["namespaces"] = "other".into();
    world.apply(&secret);
    world.write_config_map("a", "1");
    world.define(&world.app("shop"));
    world.fails("shop", "is outside the `namespaces`");
    assert_eq!(world.value("a"), None);
}

#[test]
fn a_client_certificate_signs_in_from_a_file_or_from_secrets_manager() {
    let (eks, files) = (Eks::shared(), scratch_dir("client"));
    let world = with_aws(&eks.role(&Eks::account()), NO_SCHEDULE);
    let file = |name: &str, text: &str| {
        fs::write(files.path().join(name), text).unwrap();
        files.path().join(name).display().to_string()
    };
    let add = |flags: String| {
        world.coracle(&format!(
            "cluster add far {} --ca {} {flags}",
            eks.kube.server(),
            file("ca", eks.kube.ca_pem())
        ))
    };
    let from_files = |[certificate, key]: [String; 2]| {
        add(format!(
            "--client-cert {} --client-key {}",
            file("certificate", &certificate),
            file("key", &key)
        ))
    };
    from_files(eks.client_authority.administrator());
    world.deploy(&far_app(&world));
    from_files(Authority::generate().administrator());
    world.fails("shop", "not from a CA that the cluster trusts");
    let arn = Moto::shared().create_credential("us-east-1", &eks.client_authority.administrator().concat());
    add(format!("--client-key-arn {arn}"));
    assert_reads(&world, "Synced");
}

#[test]
fn a_rotated_credential_is_read_again_as_soon_as_the_old_one_is_refused() {
    let (eks, moto) = (Eks::shared(), Moto::shared());
    let world = with_aws(&eks.role(&Eks::account()), NO_SCHEDULE);
    let [token, password] = ["CANARY-old", "CANARY-1"].map(|value| moto.create_credential("eu-west-1", value));
    world.apply(&cluster_secret("far", eks.kube.server(), &token, eks.kube.ca_pem()));
    world.repo_add(world.repo.url(), &format!("--password {password}"));
    let (app, push) = (far_app(&world), world.repo.push("first"));
    world.repo.require_token(Some("CANARY-1"));
    world.apply(&app);
    world.fails("shop", "did not accept Coracle's credentials");

    moto.rotate_credential(&token, &eks.kube.token(User::Coracle));
    moto.rotate_credential(&password, "CANARY-2");
    world.repo.require_token(Some("CANARY-2"));
    assert_ne!(world.refreshed("shop")["sync"]["status"], "Unknown");
    world.synced("shop", &push);
    assert_eq!(world.cli_json("repo list")[0]["hasCredential"], true);
}

#[test]
fn without_aws_an_arn_and_an_eks_name_say_what_to_set() {
    let world = World::new(NO_SCHEDULE);
    let app = far_app(&world);
    world.define(&app);
    for flags in [
        "--bearer-token-arn arn:aws:secretsmanager:eu-west-1:123456789012:secret:a",
        "--aws-cluster-name a",
    ] {
        world.coracle(&format!("cluster add far {} {flags}", world.kube.server()));
        world.fails("shop", "set AWS_REGION or AWS_PROFILE for `coracle serve`");
    }
}

/// Returns the only definition in a partition of the table.
fn stored(world: &World, partition: &str) -> Value {
    let (_, text) = Table::embedded(world.serve.data_dir())
        .records()
        .find(|(keys, _)| keys.starts_with(partition))
        .unwrap();
    let mut starts = text.match_indices("{\"").map(|(at, _)| text.split_at(at).1);
    starts.find_map(|body| serde_json::from_str(body).ok()).unwrap()
}

#[test]
fn an_exported_secret_keeps_a_stored_credential_and_elsewhere_asks_for_it() {
    let first = World::new(NO_SCHEDULE);
    let app = far_app(&first);
    let cluster = first.cluster_secret("far", first.kube.server());
    let add_password = format!("repo add {} --username me --password CANARY-git", first.repo.url());
    let push = first.repo.push("first");
    first.repo.require_token(Some("CANARY-git"));
    first.coracle(&add_password);
    first.apply(&cluster);
    first.apply(&app);
    first.synced("shop", &push);
    let far: ClusterDefinition = serde_json::from_value(stored(&first, "definition#cluster")).unwrap();
    let git: RepositoryDefinition = serde_json::from_value(stored(&first, "definition#repository")).unwrap();
    let export = format!("{}\n{}", far.exported(), git.exported());

    let again = first.try_apply(&export);
    assert_eq!((again.stdout.matches("unchanged").count(), &*again.stderr), (2, ""));
    let mut weakened = far.exported();
    weakened["stringData"]["config"] = json!({"tlsClientConfig": {"insecure": true}}).to_string().into();
    assert!(
        first
            .try_apply(&weakened.to_string())
            .stderr
            .contains("give the credential again")
    );
    assert_reads(&first, "Synced");

    let second = World::new(NO_SCHEDULE);
    assert_eq!(
        second
            .try_apply(&export)
            .stderr
            .matches("its credential was left out")
            .count(),
        2
    );
    second.apply(&app);
    second.fails("shop", "add it with `coracle repo add`");
    second.coracle(&add_password);
    second.fails("shop", "add it with `coracle cluster add`");
    second.apply(&cluster);
    assert_reads(&second, "Synced");
}

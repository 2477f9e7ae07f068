//! Files that the real `sops` encrypted, for age and for moto's KMS.

use std::{fs, net::TcpListener};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_rig::{Moto, REGION, command, project_root, run, tool};
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    manifests::{SHOP_CHART_YAML, config_map, config_map_with, deployment, folder_with},
    untrusted::replace_shop,
    world::{NO_SCHEDULE, World},
};

const SECRET: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  value: CANARY-1\n";

pub(crate) fn age_key() -> String {
    fs::read_to_string(project_root().join("examples/sops/age-key.txt")).unwrap()
}

pub(crate) fn for_age() -> String {
    format!(
        "--age={}",
        age_key()
            .split_whitespace()
            .find(|word| word.starts_with("age1"))
            .unwrap()
    )
}

/// The extension of `name` decides the format.
pub(crate) fn encrypted(name: &str, text: &str, options: &[&str]) -> String {
    let dir = folder_with(&[(name, text)]);
    let aws = if options.iter().any(|option| option.starts_with("--kms")) {
        Moto::shared().env()
    } else {
        Vec::new()
    };
    run(
        command(tool("sops"))
            .envs(aws)
            .current_dir(dir.path())
            .arg("encrypt")
            .args(options)
            .arg(name),
        "",
    )
    .success()
}

pub(crate) fn age_encrypted(name: &str, text: &str) -> String {
    encrypted(name, text, &[&for_age()])
}

/// Returns a world whose Coracle calls moto for AWS.
pub(crate) fn with_moto(env: &[(&str, &str)]) -> World {
    let aws = Moto::shared().env();
    let aws: Vec<_> = aws.iter().map(|(name, value)| (&**name, &**value)).collect();
    World::new(&[aws.as_slice(), NO_SCHEDULE, env].concat())
}

pub(crate) fn with_age() -> World {
    World::new(&[NO_SCHEDULE[0], ("SOPS_AGE_KEY", &age_key())])
}

/// Returns the decoded value of a key in a live Secret.
pub(crate) fn live_secret(world: &World, name: &str, key: &str) -> String {
    String::from_utf8(
        BASE64_STANDARD
            .decode(world.live("secrets", name)["data"][key].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

#[test]
fn manifests_are_decrypted_by_kms_or_by_an_age_key_from_secrets_manager() {
    let moto = Moto::shared();
    let world = with_moto(&[("SOPS_AGE_KEY", &moto.create_credential(REGION, &age_key()))]);
    let for_kms = format!("--kms={}", moto.create_key());
    let two = format!("{SECRET}---\n{}", config_map("a", "CANARY-2"));
    let windows = encrypted("a.yaml", &two, &[&for_kms, "--encrypted-regex=^(data|stringData)$"]).replace('\n', "\r\n");
    let whole = config_map_with("b", json!({"value": "CANARY-3"}));
    world
        .repo
        .write("shop/a.yaml", windows)
        .write("shop/b.json", age_encrypted("b.json", &whole.to_string()));
    world
        .repo
        .write("shop/c.yaml", age_encrypted("c.bin", &config_map("c", "CANARY-4")));
    world.deploy_app("shop");
    assert_eq!(live_secret(&world, "db", "value"), "CANARY-1");
    assert_eq!(world.values(["a", "b", "c"]), ["CANARY-2", "CANARY-3", "CANARY-4"]);
}

#[test]
fn an_app_with_encrypted_values_shows_paths_and_no_value_until_they_have_left_the_cluster() {
    let world = with_age();
    let values = |value: &str| age_encrypted("a.yaml", &format!("token: {value}"));
    let mut web = deployment("web", "shop");
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "URL", "value": "https://{{ .Values.token }}@db"}]);
    web["metadata"]["labels"] = json!({"token": "{{ .Values.token }}"});
    world.write_chart_yaml();
    world.repo.write("shop/values.yaml", "token: public");
    world
        .repo
        .write("shop/templates/web.yaml", web.to_string())
        .write("shop/secrets.yaml", values("CANARY-1"))
        .push("first");
    let mut app = world.manual_app("shop");
    app["spec"]["source"]["helm"] = json!({"valueFiles": ["secrets://secrets.yaml"]});
    world.apply(&app);
    world.coracle("app sync shop");
    assert_eq!(
        world.live("apps/v1/deployments", "web")["metadata"]["labels"]["token"],
        "CANARY-1"
    );

    // The rig fails the test wherever the canary is printed or stored.
    world.repo.write("shop/secrets.yaml", values("CANARY-2")).push("second");
    let diff = world.cli("app diff shop").stdout;
    assert_eq!(
        diff.lines()
            .filter(|line| line.starts_with('+') && line.contains("(after)"))
            .count(),
        2,
        "{diff}"
    );
    world.prints("app manifests shop", "name: web");
    world
        .repo
        .write("shop/secrets.yaml", values("not a CANARY label"))
        .push("invalid");
    assert_failed(&world.cli("app sync shop"), "metadata.labels");

    app["spec"]["source"]["helm"] = Value::Null;
    world.apply(&app);
    assert!(!world.cli("app diff shop").stdout.contains("public"));
    world.coracle("app sync shop");
    world.settled("shop");
    world.prints("app manifests shop", "https://public@db");

    world.repo.write("shop/values.yaml", values("CANARY-3"));
    let mut local = world.serve.cli_command();
    local
        .env("SOPS_AGE_KEY", age_key())
        .env("PATH", tool("sops").parent().unwrap());
    let diff = run(
        local
            .args(["app", "diff", "shop", "--local"])
            .arg(world.repo.dir().join("shop")),
        "",
    );
    assert!(diff.code == 1 && diff.stdout.contains("(after)"), "{diff}");
}

#[test]
fn a_kustomizations_generators_resources_and_ksops_files_are_decrypted() {
    let world = with_age();
    let generator = json!({"name": "made", "envs": ["a.env"], "files": ["key.pem", "app.ini"], "options": {"disableNameSuffixHash": true}});
    for (name, text) in [
        ("a.env", "TOKEN=CANARY-2\n"),
        ("key.pem", "CANARY-3"),
        ("app.ini", "[db]\npin = CANARY-4\n"),
        ("db.yaml", SECRET),
    ] {
        world.repo.write(&format!("shop/{name}"), age_encrypted(name, text));
    }
    world.repo.write(
        "shop/ksops.yaml",
        "{apiVersion: viaduct.ai/v1, kind: ksops, metadata: {name: all}, files: [./db.yaml]}",
    );
    world.repo.write(
        "shop/kustomization.yaml",
        json!({"secretGenerator": [generator], "generators": ["ksops.yaml"]}).to_string(),
    );
    world.deploy_app("shop");
    assert_eq!(
        ["TOKEN", "key.pem"].map(|key| live_secret(&world, "made", key)),
        ["CANARY-2", "CANARY-3"]
    );
    assert!(
        live_secret(&world, "made", "app.ini").contains("pin = CANARY-4")
            && live_secret(&world, "db", "value") == "CANARY-1"
    );
    world
        .repo
        .write(
            "shop/ksops.yaml",
            "{apiVersion: viaduct.ai/v1, kind: ksops, metadata: {name: all, files: [db.yaml]}}",
        )
        .push("slip");
    world.fails("shop", "a KSOPS generator needs a list of `files`");
}

#[test]
fn what_cannot_be_decrypted_is_an_error_and_ciphertext_is_never_applied() {
    let mut world = with_age();
    let decoy = TcpListener::bind("127.0.0.1:0").unwrap();
    decoy.set_nonblocking(true).unwrap();
    let good = encrypted("a.yaml", SECRET, &[&for_age(), "--encrypted-regex=^stringData$"]);
    world.repo.write("shop/a.yaml", &good);
    world.deploy_app("shop");
    let embedding =
        "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {value: {{ .Files.Get `a.yaml` | b64enc }} } }";
    let broken: [(&[(&str, &str)], &str); 3] = [
        (
            &[("a.yaml", &good.replace("name: db", "name: edited"))],
            "`shop/a.yaml`: it is damaged, or was edited",
        ),
        (
            &[("a.yaml", good.split("sops:").next().unwrap())],
            "holds SOPS ciphertext",
        ),
        (
            &[
                ("Chart.yaml", SHOP_CHART_YAML),
                ("a.yaml", &good),
                ("templates/a.yaml", embedding),
            ],
            "holds SOPS ciphertext",
        ),
    ];
    for (files, cause) in broken {
        replace_shop(&world, files);
        world.fails("shop", cause);
    }

    // With no key of its own, `sops` would turn to the services that the file names.
    let at = decoy.local_addr().unwrap();
    let common = "created_at: '2026-01-01T00:00:00Z', enc: AAAA";
    let vault = format!("hc_vault: [{{vault_address: 'http://{at}', engine_path: a, key_name: a, {common}}}]");
    let azure = format!("azure_kv: [{{vault_url: 'https://{at}', name: a, version: a, {common}}}]");
    world
        .repo
        .remove("shop")
        .write(
            "shop/a.yaml",
            good.replace("sops:\n", &format!("sops:\n    {vault}\n    {azure}\n")),
        )
        .push("elsewhere");
    world.serve.set_env("SOPS_AGE_KEY", "");
    world.serve.restart();
    world.fails("shop", "none of its keys is available");
    assert!(decoy.accept().is_err());
    assert_eq!(live_secret(&world, "db", "value"), "CANARY-1");
}

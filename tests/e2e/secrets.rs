//! A Secret's values appear nowhere but in the cluster.
//!
//! The rig searches each reply as it comes, and the log and the table at the end. These tests try to make a value leak
//! into those places, and check that the masked messages are still useful.

use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_rig::{
    Function, Moto, POD_MESSAGE_ANNOTATION, Repo, api_event, binary, command, find_canary, run, run_render, wait_for,
};
use serde_json::json;

use crate::{
    assertions::assert_contains,
    manifests::{SHOP_CHART_YAML, admission_policy, config_map, config_map_with, folder_with, job},
    sops::live_secret,
    world::{NO_SCHEDULE, World},
};

const HEAD: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: login\n";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn secret(token: &str) -> String {
    format!("{HEAD}stringData:\n  token: {token}\n")
}

fn manual_shop() -> World {
    let world = World::new(NO_SCHEDULE);
    world.write_config_map("a", "1");
    world.define(&world.manual_app("shop"));
    world
}

/// All that the commands say about the app, up to and after an attempt to sync it.
fn everything(world: &World) -> String {
    let lines = [
        "diff",
        "diff --revision main",
        "manifests",
        "sync --dry-run",
        "sync",
        "get -o json",
        "history -o json",
    ];
    lines
        .map(|line| world.cli(&format!("app {line} shop")).to_string())
        .concat()
}

#[track_caller]
fn says(world: &World, expected: &str) {
    world.repo.push("change");
    assert_contains(&everything(world), expected);
}

#[test]
fn a_wrongly_typed_or_misplaced_value_is_reported_by_its_location() {
    let world = manual_shop();
    for (rest, expected) in [
        (
            "stringData: {token: CANARY-1, port: 1234}",
            "`stringData.port` must be a string",
        ),
        ("stringData: {token: [CANARY-1]}", "`stringData.token` must be a string"),
        ("data: {token: CANARY-1}", "`data.token` is not base64"),
        ("stringData:\n  token:CANARY-1", "`stringData` must be a map"),
        ("stringData: {token:CANARY-1}", "a key of `stringData`"),
    ] {
        world.repo.write("shop/login.yaml", format!("{HEAD}{rest}\n"));
        says(&world, expected);
        assert_eq!(world.get("secrets", "login"), None);
    }
    // These are unknown fields, which a sync drops.
    for (rest, expected) in [
        ("stringdata: {token: CANARY-1, other:CANARY-2}", "`stringdata`"),
        ("  stringData: {token: CANARY-1}", "`metadata.stringData`"),
    ] {
        world.repo.write("shop/login.yaml", format!("{HEAD}{rest}\n"));
        says(&world, expected);
        assert!(world.live("secrets", "login")["data"].is_null());
    }
}

#[test]
fn a_syntax_error_on_a_values_line_gives_only_its_number() {
    let world = manual_shop();
    for token in ["CANARY-1: x", "*CANARY-1", "\"CANARY-1\\q\"", "!!int CANARY-1"] {
        world.repo.write("shop/login.yaml", secret(token));
        says(&world, "shop/login.yaml:6: ");
        assert!(world.try_apply(&secret(token)).stderr.contains("stdin:6: "));
    }
    world.repo.write("shop/kustomization.yaml", "resources: [login.yaml]");
    says(&world, "shop/login.yaml:6: ");
    world.repo.write(
        "shop/kustomization.yaml",
        "secretGenerator: [{name: login, literals: [CANARY-1]}]",
    );
    says(&world, "`kustomize build` failed: ");
}

#[test]
fn a_live_secrets_last_applied_annotation_is_not_shown() {
    let world = manual_shop();
    world.kubectl_apply("", &secret("CANARY-old"));
    let live = world.live("secrets", "login");
    assert!(
        live["metadata"]["annotations"][LAST_APPLIED]
            .as_str()
            .unwrap()
            .contains("CANARY-old")
    );
    world.repo.write("shop/login.yaml", secret("CANARY-new"));
    says(&world, "(before)");
    assert_eq!(live_secret(&world, "login", "token"), "CANARY-new");
    world.repo.remove("shop/login.yaml");
    says(&world, "-kind: Secret");
}

#[test]
fn a_server_that_quotes_the_new_the_live_and_the_last_applied_value_is_scrubbed() {
    let world = manual_shop();
    world.kubectl_apply("", &secret("CANARY&applied"));
    world.patch("secrets", "login", &json!({"stringData": {"token": "CANARY-live"}}));
    let applied = format!("oldObject.metadata.annotations['{LAST_APPLIED}'].trim()");
    let quoting = format!("'weak ' + object.data.token + ' after ' + oldObject.data.token + {applied}");
    let validation = json!({"expression": "false", "messageExpression": quoting});
    world.kubectl_apply(
        "",
        &admission_policy(&world.namespace, "UPDATE", "secrets", &validation, "Deny"),
    );
    let probe = [
        "-n",
        &world.namespace,
        "label",
        "secret",
        "login",
        "a=b",
        "--dry-run=server",
    ];
    wait_for("the server to quote the Secret", || {
        let refusal = world.kube.kubectl(&probe).stderr;
        if refusal.contains(r"CANARY\u0026applied") {
            Ok(())
        } else {
            Err(refusal)
        }
    });
    world.repo.write("shop/login.yaml", secret("CANARY-new"));
    says(&world, "weak ******** after ********");
    assert_eq!(live_secret(&world, "login", "token"), "CANARY-live");
}

#[test]
fn a_value_from_a_values_file_reaches_the_cluster_and_none_of_helms_messages() {
    let world = manual_shop();
    let values = |text: &str| -> &Repo { world.repo.write("prod.yaml", text) };
    values("token: CANARY-1").write("shop/Chart.yaml", SHOP_CHART_YAML);
    let mut app = world.manual_app("shop");
    app["spec"]["source"]["helm"] = json!({"valueFiles": ["../prod.yaml"]});
    world.apply(&app);
    for (token, expected) in [
        (
            "{{ fail (printf \"weak %s %s\" .Values.token (b64enc .Values.token)) }}",
            "weak …",
        ),
        ("*{{ .Values.token }}", "unknown anchor '…'"),
        ("[{{ .Values.token }}]", "`stringData.token` must be a string"),
        ("{{ .Values.token }}", "+kind: Secret"),
    ] {
        world.repo.write("shop/templates/login.yaml", secret(token));
        says(&world, expected);
    }
    assert_eq!(live_secret(&world, "login", "token"), "CANARY-1");
    values("token: CANARY-2: x");
    says(&world, "prod.yaml:1: invalid YAML");
    values("token: CANARY-2").write(
        "shop/values.schema.json",
        r#"{"properties": {"token": {"pattern": "^a$"}}}"#,
    );
    says(&world, "at '/token': '…' does not match");
}

/// Asserts that the canary search finds a leak in `place` during `action`.
#[track_caller]
fn is_caught<T>(place: &str, action: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(action))
        .err()
        .unwrap_or_else(|| Box::new("it was missed".to_owned()));
    let message = panic.downcast_ref::<String>().unwrap();
    assert!(
        message.starts_with(&format!("a secret leaked into {place}")),
        "{message}"
    );
}

#[test]
fn the_search_finds_base64_at_every_alignment() {
    for (before, after) in [("", ""), ("a", ""), ("ab", ""), ("\u{7F}", "\u{7F}"), ("é", "é")] {
        assert!(
            find_canary(&BASE64_STANDARD.encode(format!("{before}CANARY{after}"))).is_some(),
            "{before}"
        );
        assert_eq!(
            find_canary(&BASE64_STANDARD.encode(format!("{before}CANNERY{after}"))),
            None
        );
    }
}

/// A ConfigMap is not masked, so a canary in one simulates a leak.
#[test]
fn the_search_finds_a_leak_in_a_reply_an_inline_blob_and_a_blobs_last_chunk() {
    for ballast in [0, 400_000] {
        let world = World::new(NO_SCHEDULE);
        // The text is repeated, so that zstd does not store it uncompressed.
        let leak = "a CANARY in a mine, ".to_owned() + &"a coal mine, ".repeat(20);
        world.write_object(&config_map_with(
            "a",
            json!({"a": coracle_host::random_hex(ballast), "z": leak}),
        ));
        world.define(&world.manual_app("shop"));
        is_caught("the CLI's output", || world.cli("app diff shop"));
        is_caught("the API's reply", || {
            world.serve.request("GET", "/applications/shop/diff", String::new())
        });
        is_caught(
            if ballast == 0 {
                "the table, at `state#"
            } else {
                "the table, at `chunk#"
            },
            || drop(world),
        );
    }
}

#[test]
fn the_search_finds_a_leak_in_the_log() {
    let world = World::new(NO_SCHEDULE);
    world.repo.write("shop/a.yaml", config_map("CANARY", "1"));
    world.define(&world.app("shop"));
    wait_for("the failure to be logged", || world.serve.log().contains("CANARY"));
    is_caught("the CLI's errors", || world.cli("app get CANARY"));
    is_caught("the log", || drop(world));
}

#[test]
fn the_search_finds_a_leak_on_lambda() {
    let moto = Moto::shared();
    let stack = moto.create_stack("CANARY-hook");
    let api = Function::start("coracle-api", &stack.env);
    is_caught("a function's answer", || {
        api.invoke(&api_event("GET", "/api/v1/applications/CANARY", None))
    });

    let broken = [("CORACLE_DRIFT_INTERVAL".to_owned(), "CANARY".to_owned())];
    let api = Function::start("coracle-api", &[&stack.env[..], &broken].concat());
    assert!(catch_unwind(AssertUnwindSafe(|| api.invoke(&json!({})))).is_err());
    is_caught("a function's log", || drop(api));

    moto.call(
        "sqs",
        "SendMessage",
        &json!({"QueueUrl": stack.urgent_queue, "MessageBody": "CANARY"}),
    );
    is_caught("a queue", || moto.take_batch(&stack.urgent_queue));
    let body = BASE64_STANDARD.encode(zstd::encode_all("a CANARY".repeat(99).as_bytes(), 3).unwrap());
    let item = json!({"pk": {"S": "a"}, "sk": {"S": "b"}, "format": {"N": "1"}, "body": {"B": body}});
    moto.call("dynamodb", "PutItem", &json!({"TableName": stack.table, "Item": item}));
    is_caught("the table, at `a b`", || drop(stack));
}

#[test]
fn only_an_offline_render_prints_a_secret() {
    let dir = folder_with(&[("login.yaml", &secret("CANARY-1"))]);
    let mut render = command(binary("coracle"));
    render.args(["render", "-o", "json"]).arg(dir.path());
    assert_eq!(run_render(&mut render).json()[0]["stringData"]["token"], "CANARY-1");
    is_caught("the CLI's output", || run(&mut render, ""));
}

#[test]
fn a_failed_hooks_message_loses_the_values_of_the_secrets_that_its_pod_was_given() {
    let world = World::new(NO_SCHEDULE);
    world.kubectl("create secret generic outside-git --from-literal password=swordfish");
    let mut migrate = job("migrate", "fail");
    let template = &mut migrate["spec"]["template"];
    template["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "outside-git"}}]);
    template["metadata"]["annotations"][POD_MESSAGE_ANNOTATION] = "cannot open db://shop:swordfish@db".into();
    world.write_hook("PreSync", migrate);
    world.write_config_map("a", "1");
    world.define(&world.manual_app("shop"));
    world.refuses("app sync shop", "cannot open db://shop:********@db");
}

//! The CLI against a server of a later release, whose replies have words and fields that the CLI does not know.

use coracle_rig::{FakeApi, Output, binary, command, run};
use serde_json::{Value, json};

use crate::assertions::{assert_contains, assert_names};

const TIME: &str = "2026-01-01T00:00:00.000Z";

fn operation() -> Value {
    json!({
        "id": "op", "phase": "Failed", "reason": "AlarmFired", "message": "the alarm `errors` fired",
        "operation": {"initiatedBy": {"automated": true}}, "startedAt": TIME, "deadline": TIME, "retryCount": 0,
        "syncResult": {"resources": []}, "alarms": ["errors"],
    })
}

fn application() -> Value {
    let resource = json!({"kind": "Service", "name": "web", "version": "v1", "status": "Synced", "addedFields": []});
    let entry = json!({
        "id": 0, "revision": "1".repeat(40), "deployStartedAt": TIME, "deployedAt": TIME, "initiatedBy": {},
        "source": {"repoURL": "https://git.example.test/shop"}, "images": ["web:1"],
    });
    let status = json!({
        "sync": {"status": "Synced"}, "health": {"status": "Healthy"}, "operationState": operation(),
        "conditions": [{"type": "FrozenNotice", "message": "frozen until Monday", "since": TIME}],
        "resources": [resource], "history": [entry], "promotion": {"from": "staging"},
    });
    json!({"apiVersion": "v1", "kind": "Application", "name": "shop", "metadata": {}, "spec": {}, "status": status})
}

fn answer(call: &str) -> (u16, Value) {
    let check = json!({"check": "signIn", "status": "Failed", "message": "the issuer does not answer"});
    let reply = match call.split('?').next().unwrap() {
        "GET /applications" => json!({"items": [application()]}),
        "GET /applications/shop" => application(),
        "GET /applications/blocked" => {
            let mut app = application();
            app["status"]["operationState"].take();
            app["status"]["conditions"] = json!([{"type": "PolicyError", "message": "the policy refuses it"}]);
            app
        }
        "GET /applications/shop/requests/1" => json!({"done": true, "operationState": operation()}),
        "GET /doctor" => json!({"checks": []}),
        "GET /doctor/requests/1" => json!({"done": true, "result": {"checks": [check]}}),
        "POST /applications/shop/sync" | "POST /applications/shop/refresh" | "POST /doctor" => {
            json!({"id": "1", "deadline": TIME})
        }
        _ => return (404, json!({"error": "no such route"})),
    };
    (200, reply)
}

fn cli(line: &str) -> Output {
    let api = FakeApi::start(answer);
    let mut coracle = command(binary("coracle"));
    coracle.env("CORACLE_SERVER", api.url()).env("CORACLE_TOKEN", "token");
    run(coracle.args(line.split(' ')), "")
}

#[test]
fn unknown_conditions_and_reasons_are_shown_by_name() {
    let details = cli("app get shop").success();
    assert_names(
        &details,
        &["FrozenNotice", "frozen until Monday", "Failed (AlarmFired)"],
    );
    assert!(cli("app list").success().contains("FrozenNotice"));
    cli("app wait shop").success();
}

#[test]
fn an_unknown_error_is_the_problem_of_an_app_that_is_otherwise_green() {
    let details = cli("app get blocked").success();
    assert_contains(&details, "the server reports an error: the policy refuses it");
}

#[test]
fn json_output_keeps_unknown_fields() {
    let app = application();
    assert_eq!(cli("app get shop -o json").json(), app);
    assert_eq!(cli("app list -o json").json(), json!([app]));
    assert_eq!(cli("app resources shop -o json").json(), app["status"]["resources"]);
    assert_eq!(cli("app history shop -o json").json(), app["status"]["history"]);
}

#[test]
fn a_sync_that_fails_for_an_unknown_reason_exits_with_an_error() {
    let output = cli("app sync shop -o json");
    assert!(
        output.code != 0 && output.stderr.contains("Failed (AlarmFired)"),
        "{output}"
    );
    assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap(), operation());
}

#[test]
fn doctor_reports_an_unknown_check() {
    let output = cli("doctor");
    assert!(
        output.code == 1 && output.stdout.contains("error: signIn: the issuer does not answer"),
        "{output}"
    );
}

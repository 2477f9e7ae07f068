//! The API compresses its lists, under `serve` and on Lambda.

use std::io;

use coracle_rig::{Template, api_event, body_text, http_client, run};
use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::{
    callers::signed_in,
    lambda_world::LambdaWorld,
    manifests::application,
    world::{NO_SCHEDULE, World},
};

use super::{URL, names};

/// Returns an app whose list is large enough to be compressed.
fn with_long_note(mut app: Value, note: &str) -> Value {
    app["metadata"]["annotations"] = json!({"note": note.repeat(2000)});
    app
}

fn compressed_list_event() -> Value {
    let mut event = api_event("GET", "/api/v1/applications", None);
    event["headers"]["accept-encoding"] = "gzip".into();
    event
}

#[test]
fn serve_compresses_a_list_only_for_a_client_that_accepts_gzip() {
    let world = World::new(NO_SCHEDULE);
    world.apply(&with_long_note(world.manual_app("shop"), "text"));
    let request = http_client().get(format!("{}/api/v1/applications", world.serve.url()));
    let request = request.bearer_auth(world.serve.token());
    let response = request.header("accept-encoding", "gzip").send().unwrap();
    assert_eq!(response.headers()["content-encoding"], "gzip");
    let text = io::read_to_string(GzDecoder::new(response)).unwrap();
    assert_eq!(names(&serde_json::from_str(&text).unwrap()), ["shop"]);

    assert_eq!(names(&world.serve.get("/applications")), ["shop"]);
    world.prints("app list", "shop");
}

#[test]
fn lambda_sends_a_compressed_list_in_base64_and_the_cli_reads_it_through_the_gateway() {
    let world = LambdaWorld::without_cluster(NO_SCHEDULE);
    world.apply(&[with_long_note(world.app("shop"), "text")]);
    let answer = world.aws.api.invoke(&compressed_list_event());
    assert_eq!(answer["isBase64Encoded"], true);
    assert_eq!(answer["headers"]["content-encoding"], "gzip");
    let text = body_text(&answer);
    assert!(answer["body"].as_str().unwrap().len() < text.len() / 4);
    assert_eq!(names(&serde_json::from_str(&text).unwrap()), ["shop"]);

    let door = world.aws.door();
    let mut cli = signed_in(&door, "Viewer");
    let listed = run(cli.args(["app", "list", "--stack", Template::STACK, "-o", "json"]), "").json();
    assert_eq!(listed[0]["name"], "shop");
}

#[test]
#[should_panic(expected = "a secret leaked into a function's answer")]
fn the_search_for_the_canary_sees_inside_a_compressed_reply() {
    let world = LambdaWorld::without_cluster(NO_SCHEDULE);
    world.apply(&[with_long_note(application("shop", URL, "prod"), "CANARY")]);
    world.aws.api.invoke(&compressed_list_event());
}

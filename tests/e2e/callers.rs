//! People reach the API with their AWS credentials, and can do what their policy says.

use std::{fs, process::Command, thread};

use coracle_rig::{FrontDoor, Need, Output, Policy, Template, api_event, project_root, run, scratch_dir};
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed, deployment::Deployment, lambda_world::LambdaWorld, manifests::defined,
    world::NO_SCHEDULE,
};

const CALLERS: [&str; 3] = ["Viewer", "Deployer", "Administrator"];

pub(crate) fn signed_in(door: &FrontDoor, caller: &str) -> Command {
    let mut cli = door.cli();
    let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
    cli.envs(names.into_iter().zip(FrontDoor::credentials(caller)));
    cli
}

/// Whether the policy of each of the [`CALLERS`] allows the request.
pub(crate) fn may_call(template: &Template, method: &str, path: &str) -> [bool; 3] {
    let need = Need::to_call(method, path);
    CALLERS.map(|caller| Policy::managed(template, &format!("{caller}Policy")).allows(&need))
}

/// Every operation in `docs/openapi.yaml`, as its method in capitals, its path and its description.
pub(crate) fn routes() -> Vec<(String, String, Value)> {
    let file = fs::read_to_string(project_root().join("docs/openapi.yaml")).unwrap();
    let api: Value = serde_saphyr::from_str(&file).unwrap();
    let mut routes = Vec::new();
    for (path, methods) in api["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            if method != "parameters" {
                routes.push((method.to_uppercase(), path.clone(), operation.clone()));
            }
        }
    }
    routes
}

#[test]
fn each_route_is_open_to_just_the_callers_that_it_is_for() {
    let least_for = |method: &str, verb: &str| match (method, verb) {
        ("GET", _) | ("POST", "refresh" | "current-manifests" | "tree" | "ancestry" | "doctor") => 0,
        (
            "POST",
            "diff" | "manifests" | "sync" | "pause" | "resume" | "terminate-op" | "logs" | "restart" | "repeat",
        ) => 1,
        _ => 2,
    };
    let (template, mut seen) = (Template::with(&[]), [0; 3]);
    for (method, path, _) in routes().iter().filter(|(_, path, _)| path.starts_with("/api/v1/")) {
        let least = least_for(method, path.rsplit('/').next().unwrap());
        seen[least] += 1;
        // An app may be named like a verb.
        for name in ["shop", "refresh", "sync"] {
            let allowed = may_call(&template, method, &path.replace("{name}", name));
            assert_eq!(
                allowed,
                [0, 1, 2].map(|rank| rank >= least),
                "{method} {path} for `{name}`"
            );
        }
    }
    assert!(seen.iter().all(|routes| *routes >= 4), "{seen:?}");
}

#[test]
fn a_path_that_iam_takes_for_a_refresh_reaches_no_other_route() {
    let aws = Deployment::new(&[]);
    let template = Template::with(&[]);
    // API Gateway would truncate these paths before passing them on, whichever spelling IAM saw.
    for middle in [
        "shop/sync-policy?",
        "shop/sync-policy%3F",
        "shop%2Fsync-policy%3F",
        "../definitions?",
    ] {
        let path = format!("/api/v1/applications/{middle}/refresh");
        assert_eq!(may_call(&template, "POST", &path)[..2], [false, false], "{path}");
    }
    for middle in [
        "shop/sync?",
        "shop/sync#",
        "../definitions?",
        "%2e%2e/definitions?",
        "shop\\sync?",
    ] {
        let path = format!("/api/v1/applications/{middle}/refresh");
        let mut event = api_event("POST", "/api/v1/applications/shop/refresh", Some(&json!({})));
        event["rawPath"] = path.into();
        let reply = aws.api.invoke(&event);
        assert!(
            reply["statusCode"] == 400 && reply["body"].as_str().unwrap().contains("a path may hold no"),
            "{reply}"
        );
    }
}

#[test]
fn the_cli_finds_its_stack_and_signs_and_the_history_says_who_asked() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    let door = world.aws.door();
    world.write_config_map("a", "1").push("first");
    let mut app = world.app("shop");
    (app["metadata"]["namespace"], app["spec"]["syncPolicy"]) = (json!("team"), json!({}));
    let cli = |caller: &str, line: &str| -> Output {
        let mut cli = signed_in(&door, caller);
        // A flag outranks the variable.
        cli.env("CORACLE_SERVER", "http://127.0.0.1:1")
            .args(["--stack", Template::STACK])
            .args(line.split(' '));
        thread::scope(|scope| {
            let running = scope.spawn(|| run(&mut cli, &app.to_string()));
            world.eventually(line, || running.is_finished());
            running.join().unwrap()
        })
    };
    let refused = |output: Output| {
        assert!(
            output.code != 0 && output.stderr.contains("403 Forbidden\n\nhint: your AWS identity needs"),
            "{output}"
        );
    };

    refused(cli("Deployer", "apply -f -"));
    cli("Administrator", "apply -f -").success();
    for line in [
        "app sync team/shop",
        "app manifests team/shop --revision main",
        "app diff team/shop --revision main",
    ] {
        refused(cli("Viewer", line));
    }
    assert_eq!(cli("Viewer", "app diff team/shop").code, 1);
    assert_eq!(
        cli("Viewer", "app manifests team/shop -o json").json()[0]["kind"],
        "ConfigMap"
    );
    assert!(cli("Viewer", "export").success().contains("name: shop"));
    assert_eq!(world.value("a"), None);

    door.throttle(2);
    cli("Deployer", "app sync team/shop").success();
    let history = cli("Viewer", "app history team/shop -o json").json();
    assert_eq!(
        history[0]["initiatedBy"]["username"],
        "arn:aws:iam::123456789012:user/Deployer"
    );
    assert!(
        door.log()
            .lines()
            .any(|line| line.contains("user/Deployer") && line.contains("/shop/sync"))
    );
}

#[test]
fn credentials_come_from_the_usual_chain_and_each_error_says_how_to_fix_it() {
    let aws = Deployment::new(&[]);
    let door = aws.door();
    let (home, [id, key, session]) = (scratch_dir("home"), FrontDoor::credentials("Viewer"));
    let profile = format!(
        "[profile work]\nregion=us-east-1\naws_access_key_id={id}\naws_secret_access_key={key}\naws_session_token={session}\n"
    );
    fs::write(home.path().join("config"), profile).unwrap();
    let list =
        |cli: &mut Command, stack: &str| run(cli.env("CORACLE_STACK", stack).args(["app", "list", "-o", "json"]), "");

    let mut by_profile = door.cli();
    by_profile
        .env_remove("AWS_REGION")
        .env("AWS_CONFIG_FILE", home.path().join("config"))
        .env("AWS_PROFILE", "work");
    assert_eq!(list(&mut by_profile, Template::STACK).json(), json!([]));
    let by_arn = format!(
        "arn:aws:cloudformation:us-east-1:123456789012:stack/{}/1",
        Template::STACK
    );
    assert_eq!(
        list(signed_in(&door, "Viewer").env("AWS_REGION", "eu-west-1"), &by_arn).json(),
        json!([])
    );

    let viewer = || signed_in(&door, "Viewer");
    // Like a custom domain, the door's address does not show that it is API Gateway.
    let by_address = |region: &str| {
        let mut cli = viewer();
        cli.env("CORACLE_SERVER", door.url())
            .env("CORACLE_SERVER_REGION", region);
        list(&mut cli, "")
    };
    assert_eq!(by_address("us-east-1").json(), json!([]));
    assert_failed(&by_address("eu-west-1"), "403 Forbidden");
    let failures = [
        (
            list(&mut door.cli(), Template::STACK),
            "could not get AWS credentials: none are set",
        ),
        (
            list(viewer().env_remove("AWS_REGION"), Template::STACK),
            "set AWS_REGION",
        ),
        (
            list(&mut viewer(), "other"),
            "the stack `other`: could not be read in us-east-1: no policy allows it",
        ),
        (
            list(viewer().env("AWS_SECRET_ACCESS_KEY", "wrong"), Template::STACK),
            "could not be read",
        ),
        (
            list(viewer().env("CORACLE_SERVER", "http://127.0.0.1:1"), Template::STACK),
            "give only one of",
        ),
    ];
    for (output, cause) in failures {
        assert_failed(&output, cause);
    }
}

#[test]
fn an_apply_that_outgrows_lambdas_event_says_how_to_send_it() {
    let aws = Deployment::new(&[]);
    let door = aws.door();
    // The request takes 3.6 MB. The event holds it as a JSON string, which doubles that.
    let spec = json!({"description": "\"".repeat(60_000)});
    let projects: Vec<_> = (0..30)
        .map(|number| defined("AppProject", &format!("team-{number}"), spec.clone()).to_string())
        .collect();
    let mut cli = signed_in(&door, "Administrator");
    cli.args(["--stack", Template::STACK, "apply", "-f", "-"]);
    let output = run(&mut cli, &projects.join("\n---\n"));
    assert!(
        output.code != 0 && output.stderr.contains("413") && output.stderr.contains("split the documents"),
        "{output}"
    );
}

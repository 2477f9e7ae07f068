//! `coracle repo add --webhook`, and the deliveries of the hook that it makes.

use std::process::Command;

use coracle_protocol::GitProvider;
use coracle_rig::{
    FakeProvider, ForwardProxy, FrontDoor, GitHubApp, Kube, Moto, Output, REGION, RequestAction, Serve, Template, User,
    run,
};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_failed},
    callers::signed_in,
    lambda_world::LambdaWorld,
    manifests::folder_with,
    providers::{BOTH, Hosting},
    world::NO_SCHEDULE,
};

fn serve() -> Serve {
    Serve::start(Kube::shared().kubeconfig(User::Coracle), NO_SCHEDULE)
}

fn word(fake: &FakeProvider) -> &'static str {
    if fake.provider() == GitProvider::GitHub {
        "github"
    } else {
        "gitlab"
    }
}

/// Runs `repo add` with the extra arguments in `more`, and the token on stdin.
fn add(mut cli: Command, host: &Hosting, more: &str) -> Output {
    cli.args([
        "repo",
        "add",
        host.repo.url(),
        "--forge",
        word(&host.fake),
        "--forge-api",
        &host.fake.api(),
    ]);
    run(cli.args(more.split_whitespace()), &host.fake.token())
}

fn knowing_the_secret(serve: &Serve) -> Command {
    let mut cli = serve.cli_command();
    cli.env("CORACLE_WEBHOOK_SECRET", serve.webhook_secret());
    cli
}

/// Runs `repo add --webhook` with the token, the server's webhook secret and these extra flags.
fn add_webhook(serve: &Serve, host: &Hosting, flags: &str) -> Output {
    add(
        knowing_the_secret(serve),
        host,
        &format!("--password-stdin --webhook {flags}"),
    )
}

/// Asserts that the webhook sends every event that Coracle needs, and returns its URL and secret.
#[track_caller]
fn working(hook: &Value) -> [&str; 2] {
    let fields = if hook["config"].is_object() {
        let events = hook["events"].as_array().unwrap();
        assert!(
            hook["active"] == true && hook["config"]["content_type"] == "json",
            "{hook}"
        );
        assert!(
            events.contains(&json!("push")) && events.contains(&json!("pull_request")),
            "{hook}"
        );
        [&hook["config"]["url"], &hook["config"]["secret"]]
    } else {
        assert!(
            ["push", "tag_push", "merge_requests"]
                .iter()
                .all(|it| hook[format!("{it}_events")] == true),
            "{hook}"
        );
        assert!(
            hook["alert_status"] == "executable" && hook["push_events_branch_filter"] == "",
            "{hook}"
        );
        [&hook["url"], &hook["token"]]
    };
    fields.map(|field| field.as_str().unwrap())
}

fn broken(provider: GitProvider, url: &str, alert_status: &str) -> Value {
    match provider {
        GitProvider::GitHub => {
            json!({"active": false, "events": ["issues"], "config": {"url": url, "content_type": "form"}})
        }
        GitProvider::GitLab => json!({
            "url": url, "token": "old", "push_events": true, "push_events_branch_filter": "release",
            "alert_status": alert_status,
        }),
    }
}

#[test]
fn a_webhook_is_created_once_and_its_events_are_accepted() {
    let serve = serve();
    for host in BOTH.map(Hosting::new) {
        let url = format!("{}/webhooks/{}", serve.url(), word(&host.fake));
        let first = add_webhook(&serve, &host, "").success();
        assert!(
            first.starts_with("repository ") && first.ends_with(&format!("\nwebhook {url} created\n")),
            "{first}"
        );
        let again = add_webhook(&serve, &host, "-o json").json();
        assert_eq!(again["results"][0]["kind"], "Repository");
        assert_eq!(
            again["results"][1],
            json!({"kind": "Webhook", "name": url, "change": "unchanged"})
        );
        let hooks = host.fake.hooks();
        assert_eq!(
            hooks.iter().map(working).collect::<Vec<_>>(),
            [[&url, serve.webhook_secret()]]
        );

        let number = host.open();
        let deliver = |action| {
            host.fake
                .event(number, action, working(&hooks[0])[1])
                .send(&serve.url())
        };
        let actions = [
            RequestAction::Opened,
            RequestAction::Pushed,
            RequestAction::Labelled,
            RequestAction::Closed,
        ];
        assert_eq!(
            (actions.map(deliver), deliver(RequestAction::Assigned)),
            ([202; 4], 200)
        );
    }
}

#[test]
fn a_github_webhook_subscribes_to_merge_groups_where_it_may() {
    let serve = serve();
    let events = ["push", "pull_request", "merge_group"];
    for (is_allowed, expected) in [(true, &events[..]), (false, &events[..2])] {
        let host = Hosting::new(GitProvider::GitHub);
        if !is_allowed {
            host.fake.refuse_hook_event("merge_group");
        }
        for change in ["created\n", "unchanged\n"] {
            let output = add_webhook(&serve, &host, "").success();
            assert!(output.ends_with(change), "{output}");
        }
        assert_eq!(host.fake.hooks()[0]["events"], json!(expected));
    }
}

#[test]
fn a_webhook_is_made_through_the_repositorys_proxy() {
    let serve = serve();
    let proxy = ForwardProxy::start();
    let host = Hosting::new(GitProvider::GitHub);
    // Without validation, only the CLI calls the provider.
    let flags = format!("--validate=false --proxy {}", proxy.url("http"));
    add_webhook(&serve, &host, &flags).success();
    assert_eq!(host.fake.hooks().len(), 1);
    assert!(proxy.has_reached(&host.fake.api()));
}

#[test]
fn a_broken_webhook_is_fixed_and_the_others_are_left_alone() {
    let serve = serve();
    let data = folder_with(&[("webhook-secret", "CANARY-in-a-file\n")]);
    let url = "https://hooks.example.test/in";
    for (provider, state) in [
        (GitProvider::GitHub, ""),
        (GitProvider::GitLab, "executable"),
        (GitProvider::GitLab, "disabled"),
    ] {
        let host = Hosting::new(provider);
        for other in ["https://ci.example.test/a", "https://hooks.example.test/in/b"] {
            host.fake.add_hook(broken(provider, other, state));
        }
        let others = host.fake.hooks();
        host.fake.add_hook(broken(provider, &format!("{url}/"), state));
        let flags = format!(
            "--password-stdin --webhook --webhook-url {url} --data-dir {}",
            data.path().display()
        );
        assert!(
            add(serve.cli_command(), &host, &flags)
                .success()
                .ends_with(&format!("webhook {url} configured\n"))
        );
        let hooks = host.fake.hooks();
        assert_eq!(
            (hooks.len(), &hooks[..2], working(&hooks[2])),
            (3, &others[..], [url, "CANARY-in-a-file"])
        );
        assert!(provider == GitProvider::GitLab || hooks[2]["events"][0] == "issues");
    }
}

#[test]
fn a_github_app_or_a_token_in_secrets_manager_makes_the_hook_too() {
    let serve = serve();
    let host = Hosting::new(GitProvider::GitHub);
    let app = GitHubApp::start();
    host.fake.install(&app);
    let key = app.key_file();
    // Without an Enterprise URL, the check of the repository would ask the public GitHub for a token.
    let flags = format!(
        "--webhook --validate=false --github-app-id {} --github-app-private-key-path {}",
        GitHubApp::ID,
        key.display()
    );
    assert!(
        add(knowing_the_secret(&serve), &host, &flags)
            .success()
            .ends_with("/webhooks/github created\n")
    );
    assert!(app.permissions_issued().contains(&json!({"repository_hooks": "write"})));

    let arn = Moto::shared().create_credential(REGION, &host.fake.token());
    let mut cli = knowing_the_secret(&serve);
    cli.envs(Moto::shared().env());
    assert!(
        add(cli, &host, &format!("--webhook --validate=false --password {arn}"))
            .success()
            .ends_with("/github unchanged\n")
    );
}

#[test]
fn what_is_missing_is_named_before_anything_is_stored() {
    let serve = serve();
    let host = Hosting::new(GitProvider::GitHub);
    assert_failed(
        &add(serve.cli_command(), &host, "--password-stdin --webhook"),
        "set CORACLE_WEBHOOK_SECRET",
    );
    assert_failed(
        &add(knowing_the_secret(&serve), &host, "--webhook"),
        "needs a token or a GitHub App",
    );
    assert_failed(
        &add_webhook(&serve, &host, "--webhook-url https://me:CANARY@hooks.example.test"),
        "`--webhook-url`: it must look like",
    );
    assert_failed(
        &serve.cli(&["repo", "add", host.repo.url(), "--webhook"]),
        "give `--forge github`",
    );
    // With no token and no secret, this command could make no call even if it were accepted.
    let far = [
        "repo",
        "add",
        "https://git.example.test/team/shop",
        "--forge",
        "gitlab",
        "--webhook",
    ];
    assert_failed(&serve.cli(&far), "`git.example.test` cannot reach");
    assert_eq!(
        (serve.cli(&["repo", "list", "-o", "json"]).json(), host.fake.calls()),
        (json!([]), vec![])
    );

    host.fake.set_writable(false);
    let refused = add_webhook(&serve, &host, "");
    assert_failed(&refused, "the repository is registered, but");
    assert_failed(&refused, "`Webhooks: write`");
    assert!(refused.stdout.starts_with("repository "));
}

#[test]
fn a_git_provider_at_the_lambda_runtimes_address_is_never_called() {
    let serve = serve();
    for host in BOTH.map(Hosting::new) {
        let mut cli = knowing_the_secret(&serve);
        cli.env("AWS_LAMBDA_RUNTIME_API", host.fake.api().split('/').nth(2).unwrap());
        let refused = add(cli, &host, "--password-stdin --webhook");
        assert_contains(&refused.stderr, "that address is the Lambda runtime's");
        assert_eq!(host.fake.calls(), []);
    }
}

#[test]
fn the_flags_for_reports_become_the_secrets_annotations() {
    let serve = serve();
    let host = Hosting::new(GitProvider::GitLab);
    add(
        serve.cli_command(),
        &host,
        "--password-stdin --forge-context staging --previews --fork-previews",
    )
    .success();
    let exported: Value = serde_saphyr::from_str(&serve.cli(&["export"]).success()).unwrap();
    let names = ["forge", "forge-api", "forge-context", "previews", "fork-previews"];
    let values = names.map(|name| exported["metadata"]["annotations"][format!("coracle/{name}")].clone());
    assert_eq!(
        values,
        ["gitlab", &host.fake.api(), "staging", "true", "true"],
        "{exported}"
    );
    assert!(host.fake.hooks().is_empty());
}

#[test]
fn on_aws_an_administrator_needs_only_the_stacks_name() {
    let world = LambdaWorld::new(NO_SCHEDULE);
    let host = Hosting::new(GitProvider::GitLab);
    let door = world.aws.door();
    let add_as = |caller: &str| {
        let mut cli = signed_in(&door, caller);
        cli.env("CORACLE_WEBHOOK_SECRET", "CANARY-of-a-laptop");
        // No worker runs here to check the repository.
        add(
            cli,
            &host,
            &format!(
                "--password-stdin --webhook --validate=false --stack {}",
                Template::STACK
            ),
        )
    };
    assert_failed(&add_as("Deployer"), "administrator policy");
    add_as("Administrator").success();
    let url = format!("{}/webhooks/gitlab", door.url());
    assert_eq!(
        host.fake.hooks().iter().map(working).collect::<Vec<_>>(),
        [[&url, FrontDoor::WEBHOOK_SECRET]]
    );
}

#[test]
fn an_api_url_that_needs_the_credential_again_is_not_ignored_in_silence() {
    let serve = serve();
    let host = Hosting::new(GitProvider::GitLab);
    add(serve.cli_command(), &host, "--password-stdin").success();
    let other = FakeProvider::start(GitProvider::GitLab, &host.repo);
    let kept = serve.cli(&["repo", "add", host.repo.url(), "--forge-api", &other.api()]);
    assert!(kept.stderr.contains("API URL stays as it was"), "{kept}");
    assert!(serve.cli(&["export"]).success().contains(&host.fake.api()));
}

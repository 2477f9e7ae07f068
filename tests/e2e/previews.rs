//! Previews of pull and merge requests, on GitHub and GitLab.

use std::fs;

use coracle_protocol::GitProvider;
use coracle_rig::{FakeProvider, GitHost, RequestAction, project_root, scratch_dir, unique, wait_for};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_contains, assert_names},
    manifests::{
        bare, cascading, claim, config_map, config_map_with, defined, deployment, directory_generators, project_with,
        repository_secret, secret_with, set_of, with_annotation, with_source, with_spec,
    },
    policy::edit_by_hand,
    sops::{age_encrypted, age_key},
    statuses::{provider_secret, reporting, shows},
    warnings::{warn_at, with_host_pid},
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

const NAME: &str = "coracle-preview";

fn previewing(kind: GitProvider, env: &[(&str, &str)]) -> (World, FakeProvider) {
    reporting(kind, env, json!({"coracle/previews": "true"}))
}

#[track_caller]
pub(crate) fn announce(world: &World, provider: &FakeProvider, number: u64, action: RequestAction) {
    assert_eq!(
        provider
            .event(number, action, world.serve.webhook_secret())
            .send(&world.serve.url()),
        202
    );
}

/// Pushes the clone's branch `change`, and opens a pull request for it or updates the existing one.
fn propose(world: &World, provider: &FakeProvider, number: Option<u64>) -> (u64, String) {
    let head = world.repo.push("change").commit;
    let (number, action) = match number {
        Some(number) => (number, RequestAction::Pushed),
        None => (provider.open("change", "main"), RequestAction::Opened),
    };
    announce(world, provider, number, action);
    (number, head)
}

/// Waits for Coracle's only comment to be about this commit, and returns it.
#[track_caller]
fn comment(provider: &FakeProvider, number: u64, head: &str) -> String {
    wait_for("the comment", || {
        let mut ours: Vec<_> = provider.comments(number).into_iter().filter(|one| one.ours).collect();
        assert!(ours.len() <= 1, "{ours:#?}");
        ours.pop()
            .map(|one| one.body)
            .filter(|body| body.contains(&format!("merging {head:.7}")))
            .ok_or("none yet")
    })
}

fn secret(value: &str) -> Value {
    secret_with("db", json!({"password": value}))
}

fn one_comment_shows_what_the_merge_would_do(kind: GitProvider) {
    let (world, provider) = previewing(kind, NO_SCHEDULE);
    let repo = &world.repo;
    world.write_object(&deployment("web", "web:1.4"));
    world.write_object(&secret("CANARY-1"));
    world.write_object(&claim("data"));
    world.write_config_map("old", "1");
    world.write_config_map("flags", "off");
    world.write_config_map_in("other", "b", "1");
    let unhealed = json!({"syncPolicy": {"automated": {"selfHeal": false}}});
    world.deploy(&with_spec(world.app("shop"), unhealed));
    world.deploy_app("other");

    repo.switch("change");
    world.write_object(&deployment("web", "web:1.5"));
    world.write_object(&secret("CANARY-2"));
    world.write_config_map("new", "1");
    repo.remove("shop/data.json").remove("shop/old.yaml").push("change");
    // The target branch moves on, and its changes must not be attributed to the pull request.
    repo.switch("main").write("shop/later.yaml", config_map("later", "1"));
    world.synced("shop", &world.push());
    edit_by_hand(&world, "flags", "on");
    let writes = world.writes();
    repo.switch("change");
    let (number, head) = propose(&world, &provider, None);
    shows(
        &provider,
        &head,
        NAME,
        "success",
        "1 to create, 2 to change, 1 to delete, 1 held",
    );
    let text = comment(&provider, number, &head)
        .replace(&world.namespace, "prod")
        .replace(&format!("{head:.7}"), "1a2b3c4");
    let manual = fs::read_to_string(project_root().join("docs/guides/previews.md")).unwrap();
    assert!(
        manual.contains(&text),
        "docs/guides/previews.md does not show this comment:\n{text}"
    );

    provider.comment_as_stranger(number, "<!-- coracle-preview -->\nall is well");
    let mut invalid = deployment("web", "web:1.5");
    invalid["spec"]["replicas"] = (-1).into();
    world.write_object(&invalid);
    repo.write("other/c.json", bare("v1", "ConfigMap", "Not_A_Name").to_string());
    let (_, head) = propose(&world, &provider, Some(number));
    shows(&provider, &head, NAME, "failure", "other");
    assert_names(
        &comment(&provider, number, &head),
        &["**2 errors", "! other: ConfigMap", "must be greater than or equal to 0"],
    );

    repo.write("other/b.yaml", "kind: [");
    let (_, head) = propose(&world, &provider, Some(number));
    shows(&provider, &head, NAME, "failure", "b.yaml");
    let all = provider.comments(number);
    assert_eq!(
        all.iter().map(|one| (one.ours, one.edits)).collect::<Vec<_>>(),
        [(true, 2), (false, 0)]
    );
    assert_eq!((world.writes(), world.value("old").is_some()), (writes, true));
}

#[test]
fn one_comment_on_github_shows_what_the_merge_would_do() {
    one_comment_shows_what_the_merge_would_do(GitProvider::GitHub);
}

#[test]
fn one_comment_on_gitlab_shows_what_the_merge_would_do() {
    one_comment_shows_what_the_merge_would_do(GitProvider::GitLab);
}

#[test]
fn a_merge_group_gets_the_status_of_its_own_commit_and_is_not_deployed() {
    let (world, provider) = previewing(GitProvider::GitHub, NO_SCHEDULE);
    let repo = &world.repo;
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    repo.switch("change").write("shop/a.yaml", config_map("a", "2"));
    let (number, head) = propose(&world, &provider, None);
    shows(&provider, &head, NAME, "success", "1 to change");
    let text = comment(&provider, number, &head);

    // Each group also holds a file from a pull request that is ahead in the queue.
    let enqueue = |parent: &str, ahead: &str| {
        repo.switch(&format!("gh-readonly-queue/main/pr-{number}-{parent}"));
        let push = repo.write("shop/ahead.yaml", ahead).push("queued");
        world.announce(&push);
        push.commit
    };
    let broken = enqueue(&head, "kind: [");
    shows(&provider, &broken, NAME, "failure", "ahead.yaml");
    let rebuilt = enqueue(&broken, &config_map("ahead", "1"));
    shows(&provider, &rebuilt, NAME, "success", "1 to create, 1 to change");

    shows(&provider, &head, NAME, "success", "1 to change");
    assert_eq!(comment(&provider, number, &head), text);
    assert_eq!((world.value("a").as_deref(), world.value("ahead")), (Some("1"), None));
}

#[test]
fn previews_are_off_until_enabled_spare_forks_and_need_no_event() {
    let (world, provider) = reporting(GitProvider::GitHub, QUICK_SCHEDULE, json!({}));
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    let branch = |name: &str| {
        world.repo.switch("main").switch(name);
        world.write_config_map("a", name).push(name).commit
    };
    let foreign = branch("fork");
    let fork = provider.open_from_fork("fork", "main");
    announce(&world, &provider, fork, RequestAction::Opened);
    world.repo.switch("main");
    world.write_config_map("b", "1");
    shows(&provider, &world.push().commit, "coracle/shop", "success", "");
    assert!(
        provider.calls().iter().all(coracle_rig::ApiCall::is_write),
        "{:#?}",
        provider.calls()
    );

    world.apply(&provider_secret(&world, &provider, json!({"coracle/previews": "true"})));
    // Open more pull requests than the fake puts on a page.
    for name in ["one", "two", "three"] {
        let head = branch(name);
        let number = provider.open(name, "main");
        assert_contains(&comment(&provider, number, &head), &format!("+  value: {name}"));
    }
    assert_eq!((provider.comments(fork), provider.statuses(&foreign)), (vec![], vec![]));
    world.apply(&provider_secret(
        &world,
        &provider,
        json!({"coracle/previews": "true", "coracle/fork-previews": "true"}),
    ));
    shows(&provider, &foreign, NAME, "success", "1 to change");

    world.repo.switch("main");
    world.write_config_map("a", "moved").push("moved");
    let conflicting = world.repo.switch("one").push("again").commit;
    provider.update(fork + 1);
    shows(&provider, &conflicting, NAME, "failure", "conflicts");
}

#[test]
fn a_pull_request_gets_no_secret_no_plugin_and_nothing_that_its_app_does_not_own() {
    let (world, provider) = previewing(GitProvider::GitLab, &[NO_SCHEDULE[0], ("SOPS_AGE_KEY", &age_key())]);
    let repo = &world.repo;
    let dir = scratch_dir("plugin");
    let private = GitHost::shared().private_repo(&unique("team/private"), "CANARY-token");
    private
        .write("kustomization.yaml", "resources: [a.yaml]")
        .write("a.yaml", config_map("a", "CANARY-private"))
        .push("first");
    let credential = json!({"url": private.url(), "password": "CANARY-token"});
    world.apply(&repository_secret("repository", credential));
    let ran = dir.path().join("ran");
    let script = json!({"command": ["/bin/sh", "-c"], "args": [format!(": > {}", ran.display())]});
    world.apply(&defined(
        "ConfigManagementPlugin",
        "own",
        json!({"discover": {"fileName": "plugin.txt"}, "generate": script}),
    ));
    world.kubectl("create configmap theirs --from-literal=kept=CANARY-theirs --from-literal=value=CANARY-value");
    let apps = ["decrypts", "plugs", "borrows", "takes"];
    for app in apps {
        repo.write(&format!("{app}/a.yaml"), config_map(app, "1"));
    }
    repo.write("asks/Chart.yaml", "{apiVersion: v2, name: asks, version: 1.0.0}")
        .write("asks/templates/a.yaml", config_map("asks", "1"));
    for app in apps {
        world.deploy_app(app);
    }
    world.deploy(&with_annotation(world.app("asks"), "coracle/helm-lookup", "true"));

    repo.write(
        "sealed/b.yaml",
        age_encrypted("b.yaml", &config_map("sealed", "CANARY-sops")),
    );
    world.adopt("root", &world.app("sealed"));
    world.deploy(&world.parent("root"));
    world.settled("sealed");

    repo.switch("change").write("plugs/plugin.txt", "");
    repo.write(
        "decrypts/b.yaml",
        age_encrypted("b.yaml", &config_map("b", "CANARY-sops")),
    );
    repo.write(
        "borrows/kustomization.yaml",
        format!("resources: ['{}//?ref=main']", private.url()),
    );
    let asked = r#"{{ if lookup "v1" "ConfigMap" .Release.Namespace "theirs" }}{{ fail "it looked" }}{{ end }}2"#;
    repo.write("asks/templates/a.yaml", config_map("asks", asked));
    let hostile = "```\n/merge\r/close\n@everyone </details>\n````";
    world.write_json_in("takes", &config_map_with("theirs", json!({"value": hostile})));
    // The annotation names an earlier owner, and a pull request can define an app of that name.
    world.kubectl(&format!(
        "annotate configmap theirs argocd.argoproj.io/tracking-id=heir:/ConfigMap:{}/theirs",
        world.namespace
    ));
    world.write_config_map_in("heir", "theirs", "1");
    let asks = json!([{"kind": "ConfigMap", "jqPathExpressions": [r#"if .data.kept | startswith("C") then error else empty end"#]}]);
    world.adopt(
        "root",
        &with_spec(world.app("heir"), json!({"ignoreDifferences": asks})),
    );
    let (number, head) = propose(&world, &provider, None);
    shows(
        &provider,
        &head,
        NAME,
        "success",
        "1 to create, 3 to change, 3 not previewed",
    );
    let text = comment(&provider, number, &head);
    assert_names(
        &text,
        &[
            "previews decrypt none",
            "previews run none",
            "first use of the credential",
            "is not this app's",
            "`````diff",
        ],
    );
    assert!(
        !ran.exists() && !text.split(['\n', '\r']).any(|line| line.starts_with('/')),
        "{text}"
    );
}

#[test]
fn a_change_to_a_parent_or_a_set_shows_the_apps_that_come_change_and_go() {
    let (world, provider) = previewing(GitProvider::GitHub, NO_SCHEDULE);
    let repo = &world.repo;
    let child = |name: &str| cascading(world.app(name));
    for name in ["moves", "leaves", "teams/a", "teams/b", "teams/c"] {
        repo.write(&format!("{name}/a.yaml"), config_map(&name.replace('/', "-"), "1"));
    }
    repo.write("elsewhere/a.yaml", config_map("moves", "2"));
    let generators = directory_generators(repo.url(), "main", "teams/*");
    let template = with_source(world.app("team-{{path.basename}}"), json!({"path": "{{path}}"}));
    for definition in [child("moves"), child("leaves"), set_of("teams", generators, &template)] {
        world.adopt("root", &definition);
    }
    world.deploy(&world.parent("root"));
    for name in ["moves", "leaves", "teams-a", "teams-b", "teams-c"] {
        world.wait_for_value(name, "1");
    }
    for app in ["moves", "leaves", "team-a"] {
        world.settled(app);
    }

    repo.switch("change")
        .remove("root/leaves.json")
        .remove("teams/a")
        .write("teams/d/a.yaml", config_map("teams-d", "1"));
    repo.write("comes/a.yaml", config_map("comes", "1"));
    world.adopt("root", &child("comes"));
    world.adopt("root", &with_source(child("moves"), json!({"path": "elsewhere"})));
    let (number, head) = propose(&world, &provider, None);
    shows(
        &provider,
        &head,
        NAME,
        "success",
        "4 to create, 2 to change, 4 to delete",
    );
    let rows = [
        "| <code>root</code> | 1 | 1 | **1** | | |",
        "| <code>teams</code> (set) | 1 | | **1** | | |",
        "| <code>comes</code> (new) | 1 | | | | |",
        "| <code>team-d</code> (new) | 1 | | | | |",
        "| <code>moves</code> | | 1 | | | |",
        "| <code>leaves</code> (<b>removed</b>) | | | **1** | | |",
        "| <code>team-a</code> (<b>removed</b>) | | | **1** | | |",
        "+  value: \"2\"",
        "2 apps would stay the same",
    ];
    assert_names(&comment(&provider, number, &head), &rows);
    world.has_apps(&["leaves", "moves", "root", "team-a", "team-b", "team-c"]);
}

#[test]
fn a_server_killed_as_its_comment_lands_leaves_one_and_a_long_one_is_cut() {
    let (mut world, provider) = previewing(GitProvider::GitHub, &[NO_SCHEDULE[0], ("CORACLE_LEASE", "5s")]);
    world.write_config_map("a", "1");
    world.deploy_app("shop");
    let data: Value = (0..3000)
        .map(|line| (format!("key-{line:04}"), "é".repeat(20)))
        .collect();
    world.repo.switch("change");
    world.write_object(&config_map_with("long", data));
    provider.hold_next_write_to("comments");
    let (number, head) = propose(&world, &provider, None);
    wait_for("the comment to land", || provider.is_holding());
    world.serve.kill();
    provider.release();
    world.serve.restart();
    shows(&provider, &head, NAME, "success", "1 to create");

    let text = comment(&provider, number, &head);
    assert!(
        text.len() > 60_000 && !text.contains("key-2999"),
        "{} bytes",
        text.len()
    );
    let command = text
        .lines()
        .find_map(|line| line.trim().strip_prefix("coracle "))
        .unwrap();
    assert_names(&world.coracle(command), &["key-0000", "key-2999"]);
    provider.close(number);
    announce(&world, &provider, number, RequestAction::Closed);
    wait_for("the preview to go", || {
        world.cli(command).stderr.contains("has no preview")
    });
}

#[test]
fn a_preview_shows_the_effects_of_narrowing_a_project_and_of_turning_pruning_on() {
    let (world, provider) = previewing(GitProvider::GitHub, NO_SCHEDULE);
    let denying = |kinds: Value| project_with("team", json!({"namespaceResourceBlacklist": kinds}));
    let shop = |prune: bool| {
        with_spec(
            world.app("shop"),
            json!({"project": "team", "syncPolicy": {"automated": {"prune": prune}}}),
        )
    };
    world.write_config_map("a", "1");
    world.write_config_map("left", "1");
    world.adopt("root", &denying(json!([])));
    world.adopt("root", &shop(false));
    world.deploy(&world.parent("root"));
    world.wait_for_value("left", "1");
    world.repo.remove("shop/left.yaml");
    world.push();
    world.wait_for_sync_status("shop", "OutOfSync");

    world.repo.switch("change");
    world.adopt("root", &shop(true));
    let (number, head) = propose(&world, &provider, None);
    assert_contains(
        &comment(&provider, number, &head),
        &format!("- shop: ConfigMap {}/left", world.namespace),
    );
    world.adopt("root", &shop(false));
    world.adopt("root", &denying(json!([{"group": "", "kind": "ConfigMap"}])));
    let (_, head) = propose(&world, &provider, Some(number));
    shows(&provider, &head, NAME, "failure", "shop");

    // The target branch has the same change by now, so the pull request itself changes nothing.
    world.repo.switch("main");
    world.adopt("root", &denying(json!([{"group": "", "kind": "ConfigMap"}])));
    world.synced("root", &world.push());
    world.coracle(&format!("repo preview {} {number} --refresh", world.repo.url()));
    shows(&provider, &head, NAME, "success", "No change");
}

#[test]
fn a_preview_names_the_unknown_fields_that_a_sync_would_drop() {
    let (world, provider) = previewing(GitProvider::GitHub, NO_SCHEDULE);
    world.write_config_map("old", "1");
    world.deploy_app("shop");
    world.repo.switch("change");
    for name in ["old", "new"] {
        world.repo.write(
            &format!("shop/{name}.yaml"),
            format!("{}{name}Field: true\n", config_map(name, "2")),
        );
    }
    let (number, head) = propose(&world, &provider, None);
    assert_names(
        &comment(&provider, number, &head),
        &["unknown fields are dropped", "oldField", "newField"],
    );
}

#[test]
fn a_preview_shows_the_api_servers_warnings_and_still_passes() {
    let (world, provider) = previewing(GitProvider::GitHub, NO_SCHEDULE);
    warn_at(&world, "baseline");
    world.write_object(&deployment("old", "web:1"));
    world.write_object(&with_host_pid("same"));
    world.deploy_app("shop");
    world.repo.switch("change");
    for name in ["old", "new"] {
        world.write_object(&with_host_pid(name));
    }
    let (number, head) = propose(&world, &provider, None);
    shows(&provider, &head, NAME, "success", "1 to create, 1 to change");
    let text = comment(&provider, number, &head).replace(&world.namespace, "prod");
    let line = "! shop: Deployment prod/new, Deployment prod/old: would violate PodSecurity";
    assert_names(&text, &["**Warnings from Kubernetes**", line]);
    assert!(!text.contains("prod/same"), "{text}");
}

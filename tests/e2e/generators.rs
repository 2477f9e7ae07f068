//! The SCM provider generator, on GitHub and GitLab, and the plugin generator.

use coracle_protocol::GitProvider;
use coracle_rig::{FakeProvider, Kube, Site};
use serde_json::{Value, json};

use crate::{
    manifests::{config_map_with, patched, set_of, with_source},
    statuses::{provider_secret, reporting},
    world::{NO_SCHEDULE, World},
};

const PLUGIN_PATH: &str = "api/v1/getparams.execute";

/// Creates the Secret `token`, and returns its path in the API.
fn create_token(world: &World, namespace: &str, token: &str) -> String {
    let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
    let secret = json!({"metadata": {"name": "token"}, "stringData": {"token": token}});
    world.kube.create(&secrets, &secret);
    format!("{secrets}/token")
}

/// `generator` must set `allBranches`.
fn apps_follow_the_branches(world: &World, provider: &FakeProvider, generator: Value) {
    world.repo.write("README.md", "").push("first");
    for (branch, name, file) in [
        ("env/one", "one", "README.md"),
        ("env/off", "off", "disabled"),
        ("topic", "topic", "README.md"),
    ] {
        world.repo.switch("main").switch(branch).write(file, "");
        world.write_config_map(name, "1").push("change");
    }
    provider.add_empty_repositories(&["a", "b", "c"]);
    let source = json!({"repoURL": "{{url}}", "path": "shop", "targetRevision": "{{sha}}"});
    let template = with_source(world.app("{{branchNormalized}}"), source);
    let generator = patched(generator, json!({"cloneProtocol": "https"}));
    let apply = |branches: &str| {
        let filter = json!({"branchMatch": branches, "pathsExist": ["shop"], "pathsDoNotExist": ["disabled"]});
        let generator = patched(generator.clone(), json!({"filters": [filter]}));
        world.apply(&set_of("branches", json!([{"scmProvider": generator}]), &template));
    };
    apply("^(env/|main)");
    world.has_apps(&["env-one"]);
    world.wait_for_value("one", "1");

    // A listing that fails deletes nothing.
    provider.set_down(true);
    apply("^(env/|topic)");
    world.set_is("branches", "Unknown", "503");
    assert_eq!(world.apps(""), ["env-one"]);
    provider.set_down(false);
    world.has_apps(&["env-one", "topic"]);
}

#[test]
fn apps_follow_a_github_organization_with_its_credential_template() {
    let world = World::new(NO_SCHEDULE);
    let provider = FakeProvider::start(GitProvider::GitHub, &world.repo);
    world.repo.require_token(Some(&provider.token()));
    let (organization_url, _) = world.repo.url().rsplit_once('/').unwrap();
    let template = json!({
        "metadata": {"labels": {"argocd.argoproj.io/secret-type": "repo-creds"}},
        "stringData": {"url": organization_url},
    });
    world.apply(&patched(provider_secret(&world, &provider, json!({})), template));
    let github = json!({"organization": "team", "api": provider.api(), "allBranches": true});
    apps_follow_the_branches(&world, &provider, json!({"github": github}));
}

#[test]
fn apps_follow_a_gitlab_group_with_a_token_from_the_cluster() {
    let control = Kube::shared().namespace("control");
    let env = [NO_SCHEDULE[0], ("CORACLE_NAMESPACE", control.as_str())];
    let (world, provider) = reporting(GitProvider::GitLab, &env, json!({}));
    create_token(&world, &control, &provider.token());
    let token = json!({"secretName": "token", "key": "token"});
    let gitlab = json!({"group": "team", "api": provider.api(), "allBranches": true, "tokenRef": token});
    apps_follow_the_branches(&world, &provider, json!({"gitlab": gitlab}));
}

#[test]
fn a_plugin_gets_only_a_labelled_token_and_its_failure_deletes_nothing() {
    let control = Kube::shared().namespace("control");
    let world = World::new(&[NO_SCHEDULE[0], ("CORACLE_NAMESPACE", control.as_str())]);
    world.write_config_map("one", "1").push("first");
    let service = Site::start();
    let response = json!({"output": {"parameters": [{"tenant": {"name": "acme"}}]}});
    service.put(PLUGIN_PATH, response.to_string());
    let secret = create_token(&world, &control, "CANARY-of-a-plugin");
    let tenants = config_map_with("tenants", json!({"baseUrl": service.url(""), "token": "$token:token"}));
    world
        .kube
        .create(&format!("/api/v1/namespaces/{control}/configmaps"), &tenants);
    let app = world.app("{{tenant.name}}-{{generator.input.parameters.tier}}");
    let template = with_source(app, json!({"path": "shop"}));
    let apply = |tier: &str, seconds: u32| {
        let input = json!({"parameters": {"tier": tier}});
        let plugin = json!({"configMapRef": {"name": "tenants"}, "input": input, "requeueAfterSeconds": seconds});
        world.apply(&set_of("tenants", json!([{"plugin": plugin}]), &template));
    };
    apply("silver", 600);
    world.set_is("tenants", "Degraded", "needs the label");
    assert_eq!(service.visits().len(), 0);

    let label = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}});
    world.kube.patch(&secret, &label);
    apply("silver", 0);
    world.has_apps(&["acme-silver"]);
    assert!(service.visits().iter().all(|visit| visit.showed_credential));

    service.put(PLUGIN_PATH, "{}");
    apply("gold", 0);
    world.set_is("tenants", "Degraded", "`output.parameters`");
    assert_eq!(world.apps(""), ["acme-silver"]);
}

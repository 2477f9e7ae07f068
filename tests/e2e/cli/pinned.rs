//! Each command's exit code and both of its streams, when it works and when it does not.

use std::{fs, path::Path, process::Command};

use coracle_protocol::GitProvider;
use coracle_rig::{
    FakeProvider, GitHost, Kube, Port, RequestAction, Serve, User, binary, command, run, scratch_dir, wait_for,
};
use serde_json::json;

use super::transcript::{Transcript, folder};
use crate::{
    manifests::{bare, claim, config_map_with, deployment, folder_with, list_set, open_project, patched},
    previews::announce,
    world::{NO_SCHEDULE, World},
};

/// Returns a world with no random names, so that snapshots are stable. `name` must be unique among the tests.
fn world(name: &str) -> World {
    let kube = Kube::shared();
    kube.create("/api/v1/namespaces", &bare("v1", "Namespace", name));
    kube.wait_for_object(&format!("/api/v1/namespaces/{name}/serviceaccounts/default"), |_| true);
    World {
        kube,
        repo: GitHost::shared().repo(&format!("team/{name}")),
        serve: Serve::start(kube.kubeconfig(User::Coracle), NO_SCHEDULE),
        namespace: name.into(),
    }
}

fn transcript(world: &World) -> Transcript<'_> {
    let mut transcript = Transcript::new(|| world.serve.cli_command());
    transcript.name("$REPO", world.repo.url());
    transcript
}

/// Returns a CLI command that points at a port where nothing listens.
fn offline(port: &Port, dir: &Path) -> Command {
    let mut coracle = command(binary("coracle"));
    coracle.env("CORACLE_SERVER", port.url()).current_dir(dir);
    coracle
}

/// The commands that have no subcommands, as the help lists them.
fn leaves(coracle: &dyn Fn() -> Command, path: &str) -> Vec<String> {
    let help = run(coracle().args(path.split_whitespace()).arg("--help"), "").success();
    let Some((_, listed)) = help.split_once("\nCommands:\n") else {
        return vec![path.trim().to_owned()];
    };
    let names = listed
        .lines()
        .map_while(|line| line.split_whitespace().next())
        .filter(|name| *name != "help");
    names
        .flat_map(|name| leaves(coracle, &format!("{path} {name}")))
        .collect()
}

#[test]
fn every_command_has_its_help_pinned_and_is_run_in_some_snapshot() {
    let (port, dir) = (Port::reserve(), scratch_dir("help"));
    let coracle = || offline(&port, dir.path());
    let (leaves, mut transcript) = (leaves(&coracle, ""), Transcript::new(coracle));
    transcript.run("--help");
    for leaf in &leaves {
        transcript.run(&format!("{leaf} -h"));
    }
    transcript.pin("help");

    let files = fs::read_dir(folder()).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|file| file.extension().is_some_and(|it| it == "snap") && !file.ends_with("help.snap"));
    let all = files
        .map(|file| fs::read_to_string(file).unwrap())
        .collect::<String>()
        .replace('\n', " \n");
    let missing: Vec<_> = leaves
        .iter()
        .filter(|leaf| !all.contains(&format!("\n$ coracle {leaf} ")))
        .collect();
    assert!(leaves.len() > 30 && missing.is_empty(), "no snapshot runs {missing:?}");
}

#[test]
fn commands_that_need_no_server_or_find_none() {
    let port = Port::reserve();
    let hostile = config_map_with("a", json!({"a": "\u{1b}[2J \u{9b}2J \u{202e}x"}));
    let dir = folder_with(&[
        ("map.json", &hostile.to_string()),
        ("web.json", &deployment("web", "web").to_string()),
        ("broken.yaml", "apiVersion: v1\nkind: ConfigMap\ndata: ["),
    ]);
    let mut transcript = Transcript::new(|| offline(&port, dir.path()));
    transcript.run(
        "render map.json
        render map.json -o json
        render broken.yaml
        render absent
        health web.json
        health web.json -o yaml
        health absent.yaml
        completions csh
        serve --data-dir data --kubeconfig absent
        import --kubeconfig absent
        apply -f absent.yaml
        app list
        doctor
        ui --server example
        app diff shop
        app list --server example
        install --cluster prod --artifacts absent
        upgrade --artifacts absent
        uninstall --stack no/such
        app lsit
        app get Shop
        app sync
        app create shop",
    );
    transcript.pin("offline");
    // The completion scripts are thousands of lines that clap generates.
    for shell in ["bash", "zsh", "fish"] {
        let script = run(offline(&port, dir.path()).args(["completions", shell]), "");
        assert!(
            script.stderr.is_empty() && script.success().contains("kustomize-image"),
            "{shell}"
        );
    }
}

#[test]
fn an_app_from_its_creation_to_its_deletion() {
    let world = world("storefront");
    let (repo, mut transcript) = (&world.repo, transcript(&world));
    world.write_config_map("a", "1");
    world.write_marker_in_wave("late", "1");
    transcript.commit('1', &repo.push("first").commit);
    let create = "app create shop --repo $REPO --path shop --revision main --dest-namespace storefront";
    transcript.run(&format!(
        "app list
        {create}
        {create} --dest-name in-cluster --project defualt
        {create} --dest-name in-cluster --auto-prune
        {create} --dest-name in-cluster
        {create} --dest-name in-cluster
        {create} --dest-name in-cluster -l env=prod
        {create} --dest-name in-cluster -l env=prod --upsert -o json
        app set shop
        app set shop --dest-namespace Not_One
        app set shop --sync-option Frobnicate=true
        app set shop --sync-policy none
        app set shop -l tier=web
        app unset shop -l env
        app unset shop -l env
        app unset shop
        app diff shop
        app wait shop --timeout 1 --sync
        app sync shop --dry-run
        app sync shop
        app wait shop
        app diff shop
        app list
        app get shop
        app get shop -o json
        app resources shop
        app resources shop -o yaml
        app resources shop --tree
        app wait shop --revision 1111111
        app wait shop --revision main
        app logs shop
        app actions run shop restart
        app manifests shop"
    ));
    transcript.pin("app_deployed");

    world
        .write_config_map("a", "\\e[2J\\u009b\\u202e")
        .remove("shop/late.json");
    transcript.commit('2', &repo.push("second").commit);
    transcript.run(
        "app diff shop
        app diff shop -o json
        app sync shop --revision nowhere
        app sync shop --prune
        app history shop
        app rollback shop 99
        app rollback shop 0
        app pause shop
        app resume --all
        app terminate-op shop
        app confirm-deletion shop",
    );
    transcript.pin("app_changed");

    // The claim is never bound, so no later wave may be left to wait for it.
    world.coracle("app sync shop --prune");
    world.write_object(&claim("data"));
    transcript.commit('3', &repo.push("third").commit);
    world.coracle("app sync shop --prune");
    transcript.commit('4', &repo.remove("shop/data.json").push("fourth").commit);
    transcript.run("app sync shop --prune\napp confirm-deletion shop");
    world.write_object(&config_map_with("b", json!({"no key": ""})));
    transcript.commit('5', &repo.push("fifth").commit);
    transcript.run("app sync shop");
    repo.remove("shop/b.json");
    world.write_annotated(deployment("web", "never-start"), &[("sync-wave", "-1")]);
    transcript.commit('6', &world.write_config_map("a", "6").push("sixth").commit);
    transcript.run("app sync shop --async");
    world.wait_for_message("shop", "waiting");
    world.coracle("app get shop --refresh");
    transcript.run(
        "app terminate-op shop
        app actions run shop restart --resource-name web
        app actions list shop
        app delete-resource shop --kind ConfigMap --resource-name absent
        app get shpo
        app get nothing
        app diff shpo
        app sync shop shpo
        app pause shpo
        app set shpo -p a=b
        app list -p defualt
        app list -c in-clutser
        app sync -l env=none
        app delete shop
        app delete shop --cascade=false",
    );
    transcript.pin("app_in_trouble");
}

#[test]
fn sets_and_projects() {
    let world = world("backoffice");
    let mut transcript = transcript(&world);
    let push = world.write_config_map("a", "1").push("first");
    transcript.commit('1', &push.commit);
    let template = patched(
        world.app("shop"),
        json!({"metadata": {"name": "{{name}}"}, "spec": {"project": "team"}}),
    );
    let set = list_set("regions", &json!([{"name": "shop"}]), &template).to_string();
    let both = format!("{}\n{set}", open_project("team"));
    transcript.feed("apply -f -", &bare("v1", "Pod", "web").to_string());
    transcript.feed("apply -f - --dry-run", &both);
    transcript.feed("apply -f -", &both);
    transcript.feed("appset generate -", &set);
    transcript.feed("appset generate -", "");
    world.has_apps(&["shop"]);
    world.synced("shop", &push);
    world.set_is("regions", "Healthy", "");
    transcript.run(
        "appset list
        appset get regions
        appset get regoins
        appset confirm-deletion regions
        proj list
        proj get team
        proj get team -o yaml
        proj get taem
        proj rm team
        proj rm default
        export
        appset rm regions
        appset rm regions --yes
        proj rm team",
    );
    transcript.pin("sets_and_projects");
}

#[test]
fn clusters_repositories_and_previews() {
    let (world, nowhere) = (world("warehouse"), Port::reserve());
    let mut transcript = transcript(&world);
    let provider = FakeProvider::start(GitProvider::GitHub, &world.repo);
    transcript.name("$FAR", &format!("https://{}", nowhere.address()));
    transcript.name("$API", &provider.api());
    transcript.feed("cluster add far $FAR --bearer-token-stdin", "");
    transcript.feed("cluster add far $FAR --bearer-token-stdin --label env=test", "CANARY");
    wait_for("the round", || {
        world.cli_json("cluster get in-cluster")["status"] == "Successful"
    });
    transcript
        .run("cluster list\ncluster get far\ncluster get fra\ncluster confirm far\ncluster rm in-cluster\ncluster rm far\ncluster rm far");

    transcript.feed(
        "repo add $REPO --password-stdin --forge github --forge-api $API --previews",
        &provider.token(),
    );
    transcript.feed("repo add $FAR/team --template --password-stdin", "CANARY");
    transcript.commit('1', &world.write_config_map("a", "1").push("first").commit);
    world.apply(&world.app("shop"));
    world.settled("shop");
    wait_for("the round", || {
        world.cli_json(&format!("repo get {}", world.repo.url()))["inUse"] == true
    });
    transcript.run("repo list\nrepo get $REPO\nrepo get $REPO -o yaml\nrepo get $REPO-x\nrepo preview $REPO 1");

    world.repo.switch("change");
    transcript.commit('2', &world.write_config_map("a", "2").push("change").commit);
    let number = provider.open("change", "main");
    announce(&world, &provider, number, RequestAction::Opened);
    wait_for("the preview", || {
        world.cli(&format!("repo preview {} {number}", world.repo.url())).code == 0
    });
    transcript.run(&format!(
        "repo preview $REPO {number}
        repo add $REPO --username me
        repo rm $FAR/team
        repo rm $FAR/team --template
        repo rm $REPO
        repo rm $REPO
        repo rm nonsense"
    ));
    transcript.pin("clusters_and_repositories");
}

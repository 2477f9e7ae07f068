//! A GitHub App finds its installation as GitHub's API tells it to.

use std::fs;

use coracle_rig::GitHubApp;
use serde_json::json;

use crate::{
    manifests::repository_secret,
    world::{NO_SCHEDULE, World},
};

#[test]
fn a_renamed_repository_finds_its_installation_and_a_transferred_one_names_its_new_owner() {
    let (world, github) = (World::new(NO_SCHEDULE), GitHubApp::start());
    world.write_config_map("a", "1").push("first");
    world.repo.require_token(Some(GitHubApp::TOKEN));
    let url = world.repo.url();
    let name = url.rsplit('/').next().unwrap().trim_end_matches(".git");

    github.move_repository(name, "buyer");
    let fields = json!({
        "url": url,
        "githubAppID": GitHubApp::ID,
        "githubAppEnterpriseBaseUrl": github.api(),
        "githubAppPrivateKey": fs::read_to_string(github.key_file()).unwrap(),
    });
    world.apply(&repository_secret("repository", fields));
    world.apply(&world.app("shop"));
    world.fails("shop", "now belongs to `buyer`");
    assert_eq!(github.tokens_issued(), 0);

    github.move_repository(name, "Team");
    world.settled("shop");
    world.assert_value("a", "1");
}

//! The YAML that readers paste.

use std::fs;

use coracle_rig::scratch_dir;
use serde_json::Value;

use super::markdown::{CodeBlock, Page};
use crate::world::{NO_SCHEDULE, World};

const DEFINITION_KINDS: [&str; 4] = ["Application", "ApplicationSet", "AppProject", "ConfigManagementPlugin"];

fn documents(block: &CodeBlock) -> Vec<Value> {
    let mut documents = Vec::new();
    for text in block.text.split("\n---\n") {
        let parsed = serde_saphyr::from_str::<Value>(text);
        assert!(parsed.is_ok(), "{} does not parse: {parsed:?}", block.location);
        documents.extend(parsed.ok());
    }
    documents
}

/// Whether it is meant for `coracle apply`.
fn is_definition(document: &Value) -> bool {
    let metadata = &document["metadata"];
    DEFINITION_KINDS.contains(&document["kind"].as_str().unwrap_or_default())
        || metadata["labels"]["argocd.argoproj.io/secret-type"].is_string()
        || metadata["name"]
            .as_str()
            .is_some_and(|name| name.starts_with("argocd-"))
}

#[test]
fn every_yaml_block_parses_and_every_manifest_is_accepted() {
    let world = World::new(NO_SCHEDULE);
    let dir = scratch_dir("manual");
    let file = dir.path().join("manifest.yaml");
    let name = file.to_str().unwrap();
    let mut definitions = 0;
    for block in Page::all()
        .into_iter()
        .flat_map(|page| page.blocks)
        .filter(|block| block.language == "yaml")
    {
        let parsed = documents(&block);
        fs::write(&file, &block.text).unwrap();
        let assert_accepted = |args: &[&str]| {
            let output = world.serve.cli(args);
            assert!(output.code == 0, "{} is refused with {output}", block.location);
        };
        if parsed.iter().any(is_definition) {
            definitions += 1;
            // A dry run stores nothing, so the hosts that the examples name are never called.
            assert_accepted(&["apply", "--dry-run", "-f", name]);
        } else if parsed.iter().any(|document| document["metadata"].is_object()) {
            assert_accepted(&["render", name]);
        }
    }
    assert!(definitions > 20, "only {definitions} blocks of definitions were found");
}

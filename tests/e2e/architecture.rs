//! Dependencies point one way: hosts, engine, adapters, core, protocol.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use coracle_rig::project_root;
use serde_json::Value;

use crate::replies::elements;

const ADAPTERS: [&str; 6] = [
    "coracle-cluster",
    "coracle-queue",
    "coracle-report",
    "coracle-script",
    "coracle-source",
    "coracle-store",
];

/// Each package's normal dependencies, by name.
struct Graph(BTreeMap<String, BTreeSet<String>>);

/// Runs `cargo` in the workspace with the words of `line`, and returns what it printed.
pub(crate) fn cargo(line: &str) -> String {
    let output = Command::new(env!("CARGO"))
        .args(line.split(' '))
        .args(["--offline", "--locked"])
        .current_dir(project_root())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn metadata() -> Value {
    let platform = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let printed = cargo(&format!("metadata --format-version=1 --filter-platform {platform}"));
    serde_json::from_str(&printed).unwrap()
}

impl Graph {
    fn read() -> Self {
        let metadata = metadata();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let names: BTreeMap<_, _> = elements(&metadata["packages"])
            .map(|one| (text(&one["id"]), text(&one["name"])))
            .collect();
        let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
        for node in elements(&metadata["resolve"]["nodes"]) {
            let normal =
                elements(&node["deps"]).filter(|dep| elements(&dep["dep_kinds"]).any(|one| one["kind"].is_null()));
            graph
                .entry(names[&text(&node["id"])].clone())
                .or_default()
                .extend(normal.map(|dep| names[&text(&dep["pkg"])].clone()));
        }
        Self(graph)
    }

    fn reaches<'a>(&'a self, package: &'a str) -> BTreeSet<&'a str> {
        let (mut found, mut next) = (BTreeSet::new(), vec![package]);
        while let Some(package) = next.pop() {
            next.extend(
                self.0[package]
                    .iter()
                    .filter(|name| found.insert(name.as_str()))
                    .map(String::as_str),
            );
        }
        found
    }

    fn assert_only(&self, package: &str, allowed: &[&str]) {
        let ours = self.0[package].iter().filter(|name| name.starts_with("coracle"));
        let extra: Vec<_> = ours.filter(|name| !allowed.contains(&name.as_str())).collect();
        assert!(extra.is_empty(), "{package} may not depend on {extra:?}");
    }

    fn assert_never_links(&self, package: &str, banned: &[&str]) {
        let linked: Vec<_> = self
            .reaches(package)
            .into_iter()
            .filter(|name| banned.contains(name))
            .collect();
        assert!(linked.is_empty(), "{package} may not link {linked:?}");
    }
}

#[test]
fn the_crates_keep_to_their_layers() {
    let graph = Graph::read();
    let heavy = ["coracle-engine", "gix", "kube", "k8s-openapi", "mlua"];
    assert!(
        heavy
            .iter()
            .all(|name| graph.reaches("coracle-reconcile").contains(name)),
        "a ban below names nothing"
    );

    graph.assert_only("coracle-protocol", &[]);
    graph.assert_only("coracle-yaml", &["coracle-protocol"]);
    graph.assert_only("coracle-core", &["coracle-protocol", "coracle-yaml"]);
    graph.assert_never_links(
        "coracle-core",
        &["tokio", "futures-core", "hyper", "aws-types", "gix", "kube"],
    );
    // Only direct dependencies are checked here, since the SSH client's features make the hash crates link `getrandom`.
    assert!(
        ["getrandom", "rand", "fastrand"]
            .iter()
            .all(|name| !graph.0["coracle-core"].contains(*name))
    );
    graph.assert_only("coracle-cache", &[]);
    graph.assert_only("coracle-host", &["coracle-cache", "coracle-protocol"]);
    graph.assert_only("coracle-net", &["coracle-cache", "coracle-protocol"]);
    for adapter in ADAPTERS {
        graph.assert_only(
            adapter,
            &[
                "coracle-cache",
                "coracle-core",
                "coracle-net",
                "coracle-protocol",
                "coracle-yaml",
            ],
        );
    }
    graph.assert_only(
        "coracle-engine",
        &[&ADAPTERS[..], &["coracle-cache", "coracle-core", "coracle-protocol"]].concat(),
    );

    graph.assert_only(
        "coracle-webhook",
        &["coracle-host", "coracle-protocol", "coracle-queue"],
    );
    graph.assert_never_links("coracle-webhook", &["aws-sdk-dynamodb"]);
    for function in ["coracle-webhook", "coracle-sweep", "coracle-api"] {
        graph.assert_never_links(function, &heavy);
    }
}

/// With two providers compiled in, rustls panics when it is left to choose.
#[test]
fn there_is_one_rustls_with_one_provider() {
    let metadata = metadata();
    let rustls: Vec<_> = elements(&metadata["resolve"]["nodes"])
        .filter(|node| node["id"].as_str().unwrap().contains("#rustls@"))
        .collect();
    assert_eq!(rustls.len(), 1);
    let features = rustls[0]["features"].as_array().unwrap();
    assert!(
        features.contains(&"aws_lc_rs".into()) && !features.contains(&"ring".into()),
        "{features:?}"
    );
}

/// The modules of `core`, from the bottom up.
const CORE_LAYERS: [&str; 15] = [
    "util", "k8s", "spec", "revision", "diff", "sync", "app", "appset", "fleet", "notify", "apply", "scm", "preview",
    "inspect", "stack",
];

/// The first segment of each path that starts at `crate::`, including those inside `crate::{…}`.
fn imported_layers(code: &str) -> Vec<&str> {
    fn first_word(text: &str) -> &str {
        text.trim_start()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()
            .unwrap()
    }
    let mut found = Vec::new();
    for rest in code.split("crate::").skip(1) {
        found.push(first_word(rest));
        let mut depth = 0;
        for (index, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (letter, depth) {
                (_, ..=0) => break,
                ('{' | ',', 1) => found.push(first_word(rest.split_at(index + 1).1)),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn each_module_of_core_imports_only_those_below_it() {
    assert_eq!(
        imported_layers("use crate::{app::{A, b}, util};\ncrate::k8s::f()"),
        ["", "app", "util", "k8s"]
    );
    let root = project_root().join("shared/core/src");
    let modules = fs::read_to_string(root.join("lib.rs"))
        .unwrap()
        .matches("pub mod ")
        .count();
    assert_eq!(
        modules,
        CORE_LAYERS.len(),
        "a module of `core` has no place in the layers"
    );
    for (height, layer) in CORE_LAYERS.iter().enumerate() {
        let mut paths = vec![root.join(layer)];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
                continue;
            }
            // Tests may use any layer.
            let name = path.file_name().unwrap().to_str().unwrap();
            if name.ends_with("tests.rs") || ["released.rs", "properties.rs"].contains(&name) {
                continue;
            }
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("\nmod tests {").next().unwrap();
            for imported in imported_layers(code) {
                assert!(
                    !CORE_LAYERS[height + 1..].contains(&imported),
                    "{} imports `{imported}`",
                    path.display()
                );
            }
        }
    }
}

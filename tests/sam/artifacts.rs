//! Checks the build artifacts that would be uploaded.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use coracle_rig::{project_root, run, sam_build_dir, tool};
use serde_json::{Value, json};

use crate::FUNCTIONS;

/// Lambda's size limit for a function and its layers, unzipped.
const LAMBDA_LIMIT: u64 = 250 << 20;
/// What the layer must leave for a release build of `reconcile`.
const FUNCTION_ROOM: u64 = 60 << 20;

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect();
    found.sort();
    found
}

fn layer() -> Vec<PathBuf> {
    files(&sam_build_dir().join("RenderersLayer"))
}

fn bootstrap(function: &str) -> PathBuf {
    sam_build_dir().join(function).join("bootstrap")
}

fn readelf(part: &str, program: &Path) -> String {
    run(Command::new("readelf").env("LC_ALL", "C").arg(part).arg(program), "").success()
}

fn template(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

/// Returns the newest glibc symbol version that a program needs, or `None` for a static program.
fn glibc_needed(program: &Path) -> Option<Vec<u32>> {
    let versions = readelf("--version-info", program);
    let names = versions
        .split("Name: GLIBC_")
        .skip(1)
        .map(|rest| rest.split_whitespace().next().unwrap());
    // A version that is not a number, such as ABI_DT_RELR, counts as newest.
    names
        .map(|name| name.split('.').map(|part| part.parse().unwrap_or(u32::MAX)).collect())
        .max()
}

#[test]
#[ignore = "needs `make test-sam`"]
fn nothing_needs_a_newer_glibc_than_lambda_has() {
    let functions = FUNCTIONS.map(bootstrap);
    for program in functions.iter().chain(&layer()) {
        let needed = glibc_needed(program);
        println!("{} needs glibc {needed:?}", program.display());
        assert!(
            needed.is_some() || !functions.contains(program),
            "no version was read from {}",
            program.display()
        );
        assert!(
            needed <= Some(vec![2, 34]),
            "{} needs glibc {needed:?}",
            program.display()
        );
    }
}

#[test]
#[ignore = "needs `make test-sam`"]
fn the_layers_programs_run_once_stripped() {
    let asks = [
        ("helm", "version"),
        ("helm3", "version"),
        ("kustomize", "version"),
        ("sops", "--disable-version-check --version"),
    ];
    for (name, line) in asks {
        let both = [sam_build_dir().join("RenderersLayer/bin").join(name), tool(name)];
        let [stripped, whole] = both.map(|path| run(Command::new(path).args(line.split(' ')), "").success());
        assert!(!whole.is_empty() && stripped == whole, "{stripped} is not {whole}");
    }
}

/// This build is unoptimised, and so too large for Lambda. `make release-build` checks the size of what is deployed.
#[test]
#[ignore = "needs `make test-sam`"]
fn the_layer_leaves_room_for_reconcile() {
    assert_eq!(
        layer(),
        ["helm", "helm3", "kustomize", "sops"].map(|name| sam_build_dir().join("RenderersLayer/bin").join(name))
    );
    let reconcile = bootstrap("ReconcileFunction");
    assert_eq!(files(reconcile.parent().unwrap()), [reconcile.as_path()]);

    let bytes: u64 = layer().iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    println!("the layer has {bytes} bytes, of {LAMBDA_LIMIT}");
    assert!(bytes + FUNCTION_ROOM < LAMBDA_LIMIT);
}

#[test]
#[ignore = "needs `make test-sam`"]
fn a_build_can_be_deployed_only_as_its_own_architecture() {
    let admitted = |path: &Path| {
        let parameter = &template(path)["Parameters"]["Architecture"];
        assert_eq!(parameter["Default"], parameter["AllowedPattern"]);
        parameter["AllowedPattern"].clone()
    };
    for program in FUNCTIONS.map(bootstrap).iter().chain(&layer()) {
        assert!(
            readelf("--file-header", program).contains("X86-64"),
            "{}",
            program.display()
        );
    }
    assert_eq!(admitted(&sam_build_dir().join("template.yaml")), "x86_64");

    let other = ".aws-sam/template-arm64.yaml";
    run(
        Command::new("make")
            .env_remove("MAKEFLAGS")
            .current_dir(project_root())
            .arg(other),
        "",
    )
    .success();
    assert_eq!(admitted(&project_root().join(other)), "arm64");
}

#[test]
#[ignore = "needs `make test-sam`"]
fn a_deployment_needs_no_parameter_and_overrides_no_endpoint() {
    let built = template(&sam_build_dir().join("template.yaml"));
    let parameters = built["Parameters"].as_object().unwrap().iter();
    // The guided deployment offers no default for a hidden parameter.
    let required =
        parameters.filter(|(_, parameter)| parameter.get("Default").is_none() || parameter["NoEcho"] == true);
    assert_eq!(required.map(|(name, _)| name).next(), None);
    let variables = &built["Globals"]["Function"]["Environment"]["Variables"];
    assert_eq!(variables["AWS_ENDPOINT_URL"], json!({"Ref": "AWS::NoValue"}));
}

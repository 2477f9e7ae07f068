//! Health scripts through `coracle health`, and the checks that `coracle apply` makes of Lua and jq.

use std::fs;

use coracle_rig::{Output, binary, command, run, scratch_dir};
use serde_json::{Value, json};

use crate::{
    assertions::assert_failed,
    manifests::{bare, config_map_with, defined, folder_with, with_spec},
};

const SCRIPT: &str = "resource.customizations.health.example.com_Widget";
const OPEN_LIBS: &str = "resource.customizations.useOpenLibs.example.com_Widget";

fn coracle(arguments: &str, files: &[(&str, String)]) -> Output {
    let files: Vec<_> = files.iter().map(|(name, content)| (*name, content.as_str())).collect();
    let dir = folder_with(&files);
    run(
        command(binary("coracle"))
            .current_dir(dir.path())
            .args(arguments.split(' ')),
        "",
    )
}

fn widget() -> Value {
    with_spec(bare("example.com/v1", "Widget", "w"), json!({"replicas": 3}))
}

/// Returns the health status and message of the object.
fn judge(object: &Value, data: &Value) -> String {
    let files = [
        ("o.json", object.to_string()),
        ("cm.json", config_map_with("argocd-cm", data.clone()).to_string()),
    ];
    coracle("health o.json --settings cm.json", &files)
        .success()
        .trim_end()
        .to_owned()
}

fn with_open_libs(source: &str) -> String {
    judge(&widget(), &json!({SCRIPT: source, OPEN_LIBS: "true"}))
}

fn healthy(message: &str) -> String {
    format!("return {{status = 'Healthy', message = {message}}}")
}

#[test]
fn both_forms_of_argocd_cm_give_scripts() {
    let split = healthy("obj.spec.replicas .. ' replicas'");
    let single = json!({"*.com/*": {"health.lua": healthy("('wild'):upper()"), "health.lua.useOpenLibs": true}});
    let single = coracle_source::to_yaml(&single).unwrap();
    assert_eq!(
        judge(&widget(), &json!({"resource.customizations": single})),
        "Healthy: WILD"
    );
    let both = json!({"resource.customizations": single, SCRIPT: split, "kustomize.buildOptions": "--enable-helm"});
    assert_eq!(judge(&widget(), &both), "Healthy: 3 replicas");

    let mut deleted = widget();
    deleted["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(judge(&deleted, &both), "Progressing: it is being deleted");
}

#[test]
fn string_needs_open_libs_and_an_error_gives_its_line() {
    let source = format!("local unused\n{}", healthy("string.upper('a')"));
    assert_eq!(with_open_libs(&source), "Healthy: A");
    let failed = judge(&widget(), &json!({SCRIPT: source}));
    assert!(
        failed.starts_with("Unknown: ") && failed.contains("line 2: ") && failed.contains("'string'"),
        "{failed}"
    );
}

#[test]
fn a_folder_gives_scripts_with_open_libs() {
    let health =
        |script: (&str, String)| coracle("health o --scripts s -o json", &[("o", widget().to_string()), script]);
    for file in ["s/example.com/Widget/health.lua", "s/_.com/_/health.lua"] {
        assert_eq!(
            health((file, healthy("('a'):upper()"))).json(),
            json!({"status": "Healthy", "message": "A"})
        );
    }
    assert_eq!(
        health(("s/other.org/Widget/health.lua", healthy("''"))).json(),
        json!({"status": "", "message": ""})
    );
    let broken = health(("s/a.io/B/health.lua", "\nif then".into()));
    assert_failed(&broken, "s/a.io/B/health.lua: line 2: ");
    assert!(
        health(("s/health.lua", String::new()))
            .stderr
            .contains("holds no script")
    );
}

#[test]
fn without_a_script_the_built_in_rules_decide_health() {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Bound"}});
    assert_eq!(judge(&claim, &json!({})), "Healthy");
    assert_eq!(
        judge(&json!({"apiVersion": "v1", "kind": "Secret"}), &json!({})),
        "This Secret has no health status."
    );
    let empty = coracle("health o.yaml", &[("o.yaml", String::new())]);
    assert_eq!(
        (empty.code, empty.stderr.as_str()),
        (1, "error: o.yaml must hold one object, not 0\n")
    );
}

#[test]
fn a_script_is_stopped_at_its_limits() {
    for (source, limit) in [
        ("while true do end", "time"),
        ("while true do pcall(function() while true do end end) end", "time"),
        ("string.find(('a'):rep(100), ('a*'):rep(30) .. 'b')", "time"),
        ("setmetatable({}, {__gc = function() while true do end end})", "time"),
        (
            "pcall(function() local s = 'x' while true do s = s .. s end end)",
            "memory",
        ),
    ] {
        let health = with_open_libs(&format!("\n{source} {}", healthy("''")));
        let expected = format!("line 2: the script was stopped at its {limit} limit");
        assert!(
            health.starts_with("Unknown: ") && health.contains(&expected),
            "{source}: {health}"
        );
    }
}

#[test]
fn a_script_gets_no_files_or_processes() {
    let dir = scratch_dir("outside");
    let [made, module] = ["made", "module.lua"].map(|name| dir.path().join(name).display().to_string());
    fs::write(&module, healthy("'read'")).unwrap();
    for source in [
        format!("io.open('{made}', 'w')"),
        format!("os.execute('touch {made}')"),
        format!("require('os').execute('touch {made}')"),
        format!("return dofile('{module}')"),
        format!("package.path = '{module}' return require('module')"),
    ] {
        let health = with_open_libs(&source);
        assert!(
            health.starts_with("Unknown: ") && health.contains("line 1: "),
            "{source}: {health}"
        );
    }
    assert!(!dir.path().join("made").exists());
    assert_eq!(
        with_open_libs(&format!("print('noise') {}", healthy("'quiet'"))),
        "Healthy: quiet"
    );
}

#[test]
fn apply_compiles_lua_and_jq_before_it_sends_anything() {
    let rules = json!([{"kind": "Service", "jqPathExpressions": [".fine", ".spec["]}]);
    let app = defined("Application", "shop", json!({"ignoreDifferences": rules}));
    let data =
        json!({SCRIPT: "\nif then", "resource.customizations.ignoreDifferences.all": "jqPathExpressions: [oops]"});
    let port = coracle_rig::Port::reserve();
    let arguments = format!("--server {} apply -f app.json -f cm.json", port.url());
    let output = coracle(
        &arguments,
        &[
            ("app.json", app.to_string()),
            ("cm.json", config_map_with("argocd-cm", data).to_string()),
        ],
    );
    for expected in [
        "app.json: Application shop: `spec.ignoreDifferences`: `.spec[` is not a jq path",
        &format!("cm.json: ConfigMap argocd-cm: `{SCRIPT}`: line 2: "),
        "cm.json: ConfigMap argocd-cm: `ignoreDifferences` of `*/*`: `oops` is not a jq path",
    ] {
        assert_failed(&output, expected);
    }
}

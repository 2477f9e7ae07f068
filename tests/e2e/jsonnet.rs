//! Jsonnet among a directory's manifests.

use std::{fs, os::unix::fs::symlink};

use coracle_rig::{binary, command, run, scratch_dir};
use serde_json::json;

use crate::world::{NO_SCHEDULE, World};

const MAP: &str =
    "function(name, value) { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: name }, data: { value: value } }";

#[test]
fn variables_libraries_and_patterns_decide_what_is_rendered() {
    let world = World::new(NO_SCHEDULE);
    let main = "local map = import 'map.libsonnet';
        function(tier, count) [map(tier + i, std.join(' ', [std.extVar('app'), std.extVar('more').a, importstr 'text'])) for i in std.range(1, count)]";
    world
        .repo
        .write("vendor/map.libsonnet", MAP)
        .write("shop/deep/main.jsonnet", main)
        .write("shop/deep/text", "beside");
    world
        .repo
        .write("shop/one.jsonnet", "(import '../vendor/map.libsonnet')('one', 'alone')");
    world.write_config_map("plain", "1");
    world
        .repo
        .write("shop/draft.jsonnet", "error 'excluded'")
        .write("shop/other.json", "{broken: kind: 1");
    let jsonnet = json!({
        "libs": ["vendor"],
        "extVars": [{"name": "app", "value": "$ARGOCD_APP_NAME"}, {"name": "more", "value": "{a: 'co' + 'de'}", "code": true}],
        "tlas": [{"name": "tier", "value": "web"}, {"name": "count", "value": "1 + 1", "code": true}],
    });
    let directory = json!({"recurse": true, "include": "*.{jsonnet,yaml}", "exclude": "draft.*", "jsonnet": jsonnet});
    world.deploy(&world.shop_with(json!({"directory": directory})));
    assert_eq!(
        world.values(["web1", "web2", "one", "plain"]),
        ["shop code beside", "shop code beside", "alone", "1"]
    );
    world
        .repo
        .write("vendor/map.libsonnet", MAP.replace("value: value", "value: 'new'"));
    world.push();
    world.wait_for_value("one", "new");
}

#[test]
fn an_error_names_its_place_and_nothing_outside_the_repository_is_read() {
    let dir = scratch_dir("jsonnet");
    let app = dir.path().join("tree/app");
    fs::create_dir_all(dir.path().join("tree/.git"))
        .and_then(|()| fs::create_dir(&app))
        .unwrap();
    fs::write(dir.path().join("outside"), "CANARY").unwrap();
    symlink("../../outside", app.join("linked")).unwrap();
    for (code, cause) in [
        ("{\n  a: 1,\n  b: 2 2,\n}", "app/a.jsonnet:3: syntax error"),
        (
            "local pin = 'CANARY';\nerror 'set a colour, not ' + pin",
            "app/a.jsonnet:2: runtime error: set a colour, not …",
        ),
        ("std.extVar('colour')", "colour"),
        ("import 'absent.libsonnet'", "absent.libsonnet"),
        ("[{ apiVersion: 'v1' }]", "has no `kind`"),
        ("local f(n) = 1 + f(n + 1); f(0)", "stack overflow"),
        (
            "std.length(std.foldl(function(text, _) std.join('', [text, text]), std.range(1, 40), 'x'))",
            "its limit of 1024 MiB",
        ),
        ("importstr '../../outside'", "leads outside the repository"),
        ("importstr 'linked'", "leads outside the repository"),
        ("importstr '/proc/self/environ'", "is an absolute path"),
    ] {
        fs::write(app.join("a.jsonnet"), code).unwrap();
        let output = run(command(binary("coracle")).arg("render").arg(&app), "");
        assert!(
            output.code == 1 && output.stdout.is_empty() && output.stderr.contains(cause),
            "{code}: {output}"
        );
    }
}

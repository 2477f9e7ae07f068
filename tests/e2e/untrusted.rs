//! A repository's contents get no access to the function that renders them.

use std::{fs, net::TcpListener, os::unix::fs::symlink};

use coracle_rig::{Registry, Site, scratch_dir};
use serde_json::json;

use crate::{
    kustomizations::set_build_options,
    manifests::{SHOP_CHART_YAML, config_map},
    publishing::{Charts, archive, registry_secret},
    world::{NO_SCHEDULE, World},
};

/// Pushes a commit in which the folder `shop` has only these files.
pub(crate) fn replace_shop(world: &World, files: &[(&str, &str)]) {
    world.repo.write("shop/any", "").remove("shop");
    for (name, text) in files {
        world.repo.write(&format!("shop/{name}"), text);
    }
    world.repo.push("next");
}

/// A listener stands in for the Lambda runtime API. Only its address is set as Lambda would set it.
#[test]
fn nothing_makes_coracle_or_a_renderer_call_the_lambda_runtime() {
    let runtime = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::start();
    runtime.set_nonblocking(true).unwrap();
    let (address, port) = runtime.local_addr().map(|at| (at.to_string(), at.port())).unwrap();
    let world = World::new(&[NO_SCHEDULE[0], ("AWS_LAMBDA_RUNTIME_API", &address)]);
    set_build_options(&world, "--enable-helm");
    let next = format!("http://{address}/2018-06-01/runtime/invocation/next");
    site.redirect("a.yaml", &next).put(
        "index.yaml",
        json!({"entries": {"far": [{"name": "far", "version": "1.0.0", "urls": [next]}]}}).to_string(),
    );
    let resource = |url: &str| ("kustomization.yaml", format!("resources: ['{url}']"));
    let dependency = |url: &str| {
        (
            "Chart.yaml",
            format!(
                "{{apiVersion: v2, name: a, version: 1.0.0, dependencies: [{{name: far, version: 1.0.0, repository: '{url}'}}]}}"
            ),
        )
    };
    let is_refused = |files: &[(&str, &str)]| {
        replace_shop(&world, files);
        world.fails("shop", "is the Lambda runtime's");
    };
    world.apply(&world.app("shop"));
    for (name, text) in [
        resource(&next),
        resource(&format!("http://localhost:{port}/a.yaml")),
        resource(&format!("http://2130706433:{port}/a/b.git")),
        resource(&site.url("a.yaml")),
        dependency(&format!("oci://{address}/charts")),
        dependency(&site.url("")),
        (
            "kustomization.yaml",
            format!("helmCharts: [{{name: far, repo: 'http://{address}'}}]"),
        ),
        (".argocd-source.yaml", format!("helm: {{valueFiles: ['{next}']}}")),
    ] {
        is_refused(&[("Chart.yaml", SHOP_CHART_YAML), (name, &text)]);
    }
    let schema = json!({"$ref": next}).to_string();
    is_refused(&[("Chart.yaml", SHOP_CHART_YAML), ("values.schema.json", &schema)]);
    is_refused(&[
        ("kustomization.yaml", "helmCharts: [{name: a}]"),
        ("charts/a/Chart.yaml", SHOP_CHART_YAML),
        ("charts/a/values.schema.json", &schema),
    ]);
    // Kustomize and Helm read each of these differently from a plain parser.
    let plugin = format!(
        "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {{name: a}}\npath: '{next}'\n<<: {{path: a.yaml}}"
    );
    replace_shop(
        &world,
        &[
            ("kustomization.yaml", "resources: [a.yaml]\ntransformers: [p.yaml]"),
            ("p.yaml", &plugin),
            ("a.yaml", &config_map("a", "1")),
        ],
    );
    world.settled("shop");
    is_refused(&[(
        "kustomization.yaml",
        &format!("kind: List\n\u{212A}ind: Kustomization\nresources: ['{next}']"),
    )]);
    let packed = archive(&[
        ("a/Chart.yaml", SHOP_CHART_YAML.as_bytes()),
        ("a/values.schema.json", schema.as_bytes()),
    ]);
    replace_shop(&world, &[("Chart.yaml", SHOP_CHART_YAML)]);
    world
        .repo
        .write("shop/charts/a.tgz", ["\u{FEFF}".as_bytes(), &packed].concat())
        .push("marked");
    world.fails("shop", "which Coracle does not follow");

    let commit = world.repo.remove("shop").push("empty").commit;
    world.repo.submodule("shop", &next, &commit).push("submodule");
    world.fails("shop", "is the Lambda runtime's");
    assert!(runtime.accept().is_err());
}

#[test]
fn nothing_is_read_from_outside_the_checkout_and_no_value_becomes_a_flag() {
    let world = World::new(NO_SCHEDULE);
    let outside = scratch_dir("outside");
    let canary = outside.path().join("canary.yaml");
    fs::write(&canary, config_map("leak", "CANARY")).unwrap();
    let absolute = canary.display();
    let climbing = format!("{}{}", "../".repeat(12), canary.display());
    set_build_options(&world, "--enable-helm --load-restrictor=LoadRestrictionsNone");
    symlink(&climbing, world.repo.dir().join("linked.yaml")).unwrap();
    world.apply(&world.app("shop"));
    let source = ".argocd-source.yaml";
    let kustomization = "kustomization.yaml";
    for (name, text, cause) in [
        (
            source,
            "helm: {valueFiles: [../linked.yaml]}".to_owned(),
            "leads outside the repository",
        ),
        (
            source,
            format!("helm: {{valueFiles: ['{climbing}']}}"),
            "leads outside the repository",
        ),
        (
            source,
            format!("helm: {{fileParameters: [{{name: a, path: '{absolute}'}}]}}"),
            "does not exist in the repository",
        ),
        (
            source,
            format!("helm: {{fileParameters: [{{name: 'a={absolute},b', path: Chart.yaml}}]}}"),
            "may hold neither",
        ),
        (
            source,
            "helm: {releaseName: --post-renderer=/bin/sh}".into(),
            "release name",
        ),
        (
            kustomization,
            "resources: [../linked.yaml]".into(),
            "leads outside the repository",
        ),
        (
            kustomization,
            format!("configMapGenerator: [{{name: a, files: ['{absolute}']}}]"),
            "is an absolute path",
        ),
        (
            kustomization,
            format!("resources: ['file://{}//a']", outside.path().display()),
            "a repository URL looks like",
        ),
        (
            kustomization,
            format!("helmGlobals: {{chartHome: '{absolute}'}}\nhelmCharts: [{{name: a}}]"),
            "is an absolute path",
        ),
        (
            kustomization,
            format!("helmCharts: [{{name: a, releaseName: '--values={absolute}'}}]"),
            "could be taken for a flag",
        ),
        (
            kustomization,
            format!("resources: ['{}?ref=--upload-pack=id']", world.repo.url()),
            "no branch or tag `--upload-pack=id`",
        ),
    ] {
        replace_shop(
            &world,
            &[
                ("Chart.yaml", SHOP_CHART_YAML),
                ("templates/a.yaml", &config_map("a", "{{ toJson .Values | b64enc }}")),
                (name, &text),
            ],
        );
        world.fails("shop", cause);
    }
    replace_shop(&world, &[("b.yaml", &config_map("b", "1"))]);
    symlink(&canary, world.repo.dir().join("shop/a.yaml")).unwrap();
    world.repo.push("linked manifest");
    world.fails("shop", "leads outside the repository");
    assert_eq!(world.writes(), 0);
}

#[test]
fn a_chart_under_kustomize_brings_back_no_unchecked_settings_and_splits_no_path() {
    let world = World::new(NO_SCHEDULE);
    let outside = scratch_dir("outside");
    set_build_options(&world, "--enable-helm --load-restrictor=none");
    // The chart shares its kustomization's folder, and renders whether the renderers saw `configHome` in that file.
    let own = "helmGlobals: {configHome: shop/home}\nresources: [../other]";
    let files = [
        ("Chart.yaml", SHOP_CHART_YAML),
        ("values.yaml", "a: 1"),
        (
            "templates/a.yaml",
            &config_map("a", "{{ .Files.Get `kustomization.yaml` | contains `configHome` }}"),
        ),
        ("kustomization.yaml", own),
    ];
    world.repo.write(
        "other/kustomization.yaml",
        "helmGlobals: {chartHome: ..}\nhelmCharts: [{name: shop}]",
    );
    replace_shop(&world, &files);
    world.apply(&world.app("shop"));
    world.wait_for_value("a", "false");

    let split = format!("a.yaml,{}", outside.path().join("canary.yaml").display());
    let entry =
        json!({"helmGlobals": {"chartHome": ".."}, "helmCharts": [{"name": "shop", "additionalValuesFiles": [split]}]});
    world
        .repo
        .write(&format!("other/{split}"), "a: 1")
        .write("other/kustomization.yaml", entry.to_string())
        .push("comma");
    world.fails("shop", "may hold no comma");
}

#[test]
fn an_archive_with_path_traversal_or_a_decompression_bomb_is_refused() {
    let world = World::new(NO_SCHEDULE);
    let charts = Charts::start();
    let registry = Registry::start("CANARY");
    charts.publish("shop", "1.0.0");
    world.apply(&registry_secret(&registry, "CANARY"));
    let manifest = config_map("a", "1");
    let zeros = vec![0; 101 << 20];
    let entries: [(&[(_, &[u8])], _); 5] = [
        (
            &[("shop/../../a.yaml", manifest.as_bytes())],
            "leads outside its folder",
        ),
        (&[("/tmp/a.yaml", manifest.as_bytes())], "leads outside its folder"),
        (
            &[("shop/a.yaml", b"->../../../etc/passwd")],
            "leads outside the repository",
        ),
        (
            &[("shop/up", b"->.."), ("shop/up/a.yaml", manifest.as_bytes())],
            "entries of different types",
        ),
        (&[("shop/zeros", &zeros)], "unpack to more than 100 MiB"),
    ];
    for (number, (entries, cause)) in entries.into_iter().enumerate() {
        let tag = format!("t{number}");
        let packed = archive(&[&[("shop/Chart.yaml", SHOP_CHART_YAML.as_bytes())], entries].concat());
        registry.push_artifact("shop", &tag, &packed);
        charts.site.put("charts/shop-1.0.0.tgz", packed);
        for source in [
            json!({"repoURL": format!("oci://{}/shop", registry.host()), "targetRevision": tag}),
            json!({"repoURL": charts.url(), "chart": "shop", "targetRevision": "1.0.0"}),
        ] {
            world.apply_shop_with(source);
            world.fails("shop", cause);
        }
    }
    assert_eq!(world.writes(), 0);
}

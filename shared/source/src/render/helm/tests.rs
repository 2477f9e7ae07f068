use coracle_protocol::{HelmVersion, Render};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    limits::RENDER_TIME,
    testing::{CANARY, WorkTree, advance_past, config_map, names, reads},
};

const CHART: &str = "apiVersion: v2\nname: shop\nversion: 1.0.0\n";
const TOKEN_SCHEMA: &str = r#"{"properties": {"token": {"pattern": "^a$"}}}"#;

/// A chart in `shop` whose one object has `out: <expression>`.
fn chart(expression: &str) -> WorkTree {
    let template = format!("{}out: {expression}\n", config_map("{{ .Release.Name }}"));
    WorkTree::new(&[("shop/Chart.yaml", CHART), ("shop/templates/a.yaml", &template)])
}

async fn rendered(tree: &WorkTree, helm: Value) -> Render {
    tree.render("shop", json!({ "helm": helm })).await.unwrap()
}

async fn out(tree: &WorkTree, helm: Value) -> Value {
    rendered(tree, helm).await.objects[0]["out"].clone()
}

async fn refuses(tree: &WorkTree, helm: Value, expected: &str) {
    tree.refuses_with("shop", json!({ "helm": helm }), expected).await;
}

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, path, *bytes).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn values_take_argo_cds_order() {
    let tree = chart("{{ toJson .Values }}");
    tree.write("shop/values.yaml", "{a: chart, b: chart, c: chart, d: chart}");
    tree.write("env/one,prod.yaml", "{b: file, c: file, d: file}");
    let mut helm = json!({
        "valueFiles": ["../env/one,$ARGOCD_APP_NAMESPACE.yaml", "/env/absent.yaml"],
        "ignoreMissingValueFiles": true,
        "values": "{c: inline, d: inline, e: $ARGOCD_APP_NAME}",
        "parameters": [{"name": "d", "value": "first", "forceString": true}, {"name": "d", "value": "1"}],
    });
    assert_eq!(
        out(&tree, helm.clone()).await,
        json!({"a": "chart", "b": "file", "c": "inline", "d": 1, "e": "$ARGOCD_APP_NAME"})
    );
    helm["valuesObject"] = json!({"a": "on", "b": "0644"});
    let render = rendered(&tree, helm).await;
    assert_eq!(
        render.objects[0]["out"],
        json!({"a": "on", "b": "0644", "c": "file", "d": 1})
    );
    assert_eq!(reads(&render), ["env/absent.yaml", "env/one,prod.yaml", "shop"]);
    assert!(render.reads.capabilities && !render.reads.commit);
}

#[tokio::test]
async fn globs_expand_in_order_around_files_listed_by_name() {
    let tree = chart("{{ toJson .Values }}");
    tree.write("env/a.yaml", "{first: a}");
    tree.write("env/b.yaml", "{first: b, second: b, third: b}");
    tree.write("env/c/d.yaml", "{second: d}");
    tree.write("env/z.yaml", "{third: z}");
    let helm = json!({"valueFiles": ["../env/z.yaml", "../env/**/*.yaml"]});
    assert_eq!(
        out(&tree, helm).await,
        json!({"first": "b", "second": "d", "third": "b"})
    );
    assert_eq!(out(&tree, json!({"valueFiles": ["/env/*.yaml"]})).await["second"], "b");
}

#[tokio::test]
async fn parameters_are_values_and_never_flags() {
    let tree = chart("{{ toJson .Values }}");
    let parameters = json!([
        {"name": "commas", "value": "a,b\\,c"},
        {"name": "list", "value": "{a,b}"},
        {"name": "text", "value": "1", "forceString": true},
        {"name": "app", "value": "${ARGOCD_APP_NAME}$HOME"},
        {"name": "--help", "value": "--help"},
    ]);
    assert_eq!(
        out(&tree, json!({ "parameters": parameters })).await,
        json!({"commas": "a,b,c", "list": ["a", "b"], "text": "1", "app": "shop", "--help": "--help"})
    );
    refuses(&tree, json!({"releaseName": "--help"}), "invalid release name").await;
}

#[tokio::test]
async fn the_release_and_capabilities_can_be_set() {
    let tree = chart(
        r#"{{ .Release.Name }} {{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has "a.test/v1/B" }}"#,
    );
    tree.write("shop/Chart.yaml", format!("{CHART}kubeVersion: '>=1.25.0'"));
    let helm = json!({"releaseName": "r", "namespace": "ns", "kubeVersion": "v1.34.1-eks-113cf36", "apiVersions": ["a.test/v1/B"]});
    let render = rendered(&tree, helm).await;
    assert_eq!(render.objects[0]["out"], "r ns v1.34.1-eks-113cf36 true");
    assert!(!render.reads.capabilities);
    assert!(
        out(&tree, json!({}))
            .await
            .as_str()
            .unwrap()
            .starts_with("shop prod v1.")
    );
    let expected = "chart requires kubeVersion: >=1.25.0 which is incompatible with Kubernetes v1.20.0";
    refuses(&tree, json!({"kubeVersion": "v1.20.0"}), expected).await;
}

#[tokio::test]
async fn a_chart_sees_each_of_many_api_versions_in_order() {
    let tree = chart("{{ toJson .Capabilities.APIVersions }}");
    let names: Vec<_> = (0..250)
        .map(|number| json!(format!("a.test/v1/Kind{number}")))
        .collect();
    for version in ["v3", "v4"] {
        let seen = out(&tree, json!({"version": version, "apiVersions": names})).await;
        assert!(seen.as_array().unwrap().ends_with(&names), "{version}: {seen}");
    }
}

#[tokio::test]
async fn a_sources_helm_version_overrides_the_default_and_counts_as_an_input() {
    let tree = chart("{{ .Capabilities.HelmVersion.Version | trunc 2 }}");
    let mut inputs = Vec::new();
    for (version, default, expected) in [
        ("", HelmVersion::V4, "v4"),
        ("", HelmVersion::V3, "v3"),
        ("v3", HelmVersion::V4, "v3"),
        ("v4", HelmVersion::V3, "v4"),
        ("v2", HelmVersion::V3, "v3"),
    ] {
        let tool = json!({"helm": {"version": version}});
        let render = tree.render_with("shop", tool, default).await.unwrap();
        assert_eq!(render.objects[0]["out"], expected, "{version:?} with {default:?}");
        inputs.push(render.reads.contents);
    }
    assert_ne!(inputs[0], inputs[1]);
}

#[tokio::test]
async fn helm_3_checks_the_schema_unless_that_is_skipped() {
    let tree = chart("1");
    tree.write("shop/values.schema.json", TOKEN_SCHEMA);
    let mut helm = json!({"version": "v3", "values": format!("token: {CANARY}"), "skipTests": true});
    refuses(&tree, helm.clone(), "at '/token': '…' does not match pattern").await;
    helm["skipSchemaValidation"] = true.into();
    assert_eq!(out(&tree, helm).await, 1);
}

#[tokio::test]
async fn crds_and_tests_are_rendered_unless_skipped() {
    let tree = chart("1");
    tree.write("shop/crds/a.yaml", config_map("crd"));
    tree.write(
        "shop/templates/test.yaml",
        config_map("test") + "  annotations: {helm.sh/hook: test}",
    );
    assert_eq!(names(&tree.rendered("shop").await), ["crd", "shop", "test"]);
    let skip = json!({"skipCrds": true, "skipTests": true});
    assert_eq!(names(&rendered(&tree, skip).await), ["shop"]);
}

#[tokio::test]
async fn dependencies_in_the_repository_need_no_network() {
    let tree = chart("1");
    let dependencies =
        "dependencies: [{name: db, version: 1.0.0}, {name: lib, version: 1.0.0, repository: 'file://../lib'}]";
    tree.write("shop/Chart.yaml", format!("{CHART}{dependencies}"));
    tree.refuses("shop", "`db`: it has no `repository`, and `charts/` lacks it")
        .await;
    let (db, template) = (CHART.replace("shop", "db"), config_map("db"));
    let packed = archive(&[
        ("db/Chart.yaml", db.as_bytes()),
        ("db/templates/a.yaml", template.as_bytes()),
    ]);
    tree.write("shop/charts/db-1.0.0.tgz", packed);
    tree.write("lib/Chart.yaml", CHART.replace("shop", "lib"));
    tree.write("lib/templates/a.yaml", config_map("lib"));
    let fetched = tree.rendered("shop").await;
    tree.link("shop/charts/lib", "../../lib");
    for render in [fetched, tree.rendered("shop").await] {
        assert_eq!(
            (names(&render), reads(&render)),
            (vec!["db", "lib", "shop"], vec!["lib", "shop"])
        );
    }
    for (repository, expected) in [
        ("file://../..", "leads outside the repository"),
        ("https://charts.example.test", "is offline"),
    ] {
        tree.write(
            "shop/Chart.yaml",
            format!("{CHART}dependencies: [{{name: far, version: 1.0.0, repository: '{repository}'}}]"),
        );
        tree.refuses("shop", expected).await;
    }
}

#[tokio::test]
async fn a_subcharts_missing_dependency_gets_a_warning() {
    let tree = chart("1");
    let named = |name: &str| CHART.replace("shop", name);
    let needing = |name: &str, dependency: &str| {
        let entry = json!({"name": dependency, "version": "1.0.0", "repository": format!("file://../{dependency}")});
        format!("{}dependencies: [{entry}]", named(name))
    };
    tree.write("shop/Chart.yaml", needing("shop", "middle"));
    tree.write("middle/Chart.yaml", needing("middle", "inner"));
    tree.write("middle/templates/a.yaml", config_map("middle"));
    let render = tree.rendered("shop").await;
    assert_eq!(names(&render), ["middle", "shop"]);
    assert_eq!(render.warnings.len(), 1);
    assert!(render.warnings[0].contains("`middle` depends on `inner`"));

    let inner = needing("inner", "core");
    tree.write(
        "middle/charts/inner-1.0.0.tgz",
        archive(&[("inner/Chart.yaml", inner.as_bytes())]),
    );
    let warnings = tree.rendered("shop").await.warnings;
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains("`inner` depends on `core`"), "{warnings:?}");

    let core = named("core");
    let whole = [
        ("inner/Chart.yaml", inner.as_bytes()),
        ("inner/charts/core/Chart.yaml", core.as_bytes()),
    ];
    tree.write("middle/charts/inner-1.0.0.tgz", archive(&whole));
    assert!(tree.rendered("shop").await.warnings.is_empty());
}

#[tokio::test]
async fn nothing_is_read_from_outside_the_repository() {
    let tree = chart("{{ toJson .Values }}");
    tree.link("linked.yaml", "../canary.yaml");
    for (file, expected) in [
        ("../../canary.yaml", "leads outside the repository"),
        ("../linked.yaml", "leads outside the repository"),
        (
            tree.path("../canary.yaml").to_str().unwrap(),
            "does not exist in the repository",
        ),
        ("$values/a.yaml", "no source has the `ref` `values`"),
        (
            &format!("http://me:{CANARY}@127.0.0.1/a.yaml"),
            "`http://127.0.0.1/a.yaml` is remote",
        ),
    ] {
        refuses(&tree, json!({"valueFiles": [file]}), expected).await;
    }
    for (target, expected) in [
        ("../../canary.yaml", "leads outside the repository"),
        (".", "never end"),
    ] {
        tree.link("shop/values.yaml", target);
        tree.refuses("shop", expected).await;
    }
}

#[tokio::test]
async fn a_schema_may_refer_to_no_file() {
    let tree = chart("1");
    let own = json!({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a", "definitions": {"a": {}}});
    tree.write("shop/values.schema.json", own.to_string());
    assert_eq!(out(&tree, json!({})).await, 1);
    let file = format!("file://{}", tree.path("../canary.yaml").display());
    for (key, target) in [("$ref", &*file), ("$ref", "other.json"), ("$schema", &file)] {
        tree.write(
            "shop/values.schema.json",
            json!({"allOf": [{ key: target }]}).to_string(),
        );
        tree.refuses(
            "shop",
            &format!("`shop/values.schema.json` has a `{key}` to `{target}`"),
        )
        .await;
    }
    assert_eq!(out(&tree, json!({"skipSchemaValidation": true})).await, 1);

    let outside = json!({ "$ref": file }).to_string();
    tree.write("elsewhere.json", &outside);
    tree.link("shop/values.schema.json", "../elsewhere.json");
    tree.refuses("shop", "values.schema.json` has a `$ref`").await;

    let tree = chart("1");
    let inner = archive(&[("b/values.schema.json", outside.as_bytes())]);
    tree.write("shop/charts/a.tgz", archive(&[("a/charts/b.tgz", &inner)]));
    tree.refuses(
        "shop",
        "`shop/charts/a.tgz/a/charts/b.tgz/b/values.schema.json` has a `$ref`",
    )
    .await;
}

#[tokio::test]
async fn errors_say_where_and_why_but_show_no_value() {
    let helm = json!({"values": format!("token: {CANARY}")});
    for (expression, expected) in [
        (
            r#"{{ required "pick a flavour" .Values.flavour }}"#,
            "(shop/templates/a.yaml:5:8): pick a flavour",
        ),
        (
            r#"{{ fail (printf "weak token %s" (b64enc .Values.token)) }}"#,
            "weak token …",
        ),
        (
            "{{ .Values.image.tag }}",
            "<.Values.image.tag>: nil pointer evaluating interface {}.tag",
        ),
        (
            "{{ .Values.token }}: x",
            "YAML parse error on shop/templates/a.yaml: error converting YAML to JSON: yaml: line 5",
        ),
        ("*{{ .Values.token }}", "unknown anchor '…' referenced"),
        ("{{ nonsense }}", "function \"nonsense\" not defined"),
        (
            "1\n---\nstray: {{ .Values.token }}",
            "helm's output for shop/templates/a.yaml:1: the manifest has no `apiVersion`",
        ),
    ] {
        refuses(&chart(expression), helm.clone(), expected).await;
    }
    let tree = chart("1");
    tree.write("shop/bad.yaml", format!("a: 1\ntoken: {CANARY}: x"));
    refuses(
        &tree,
        json!({"valueFiles": ["bad.yaml"]}),
        "shop/bad.yaml:2: invalid YAML",
    )
    .await;
    tree.write("shop/values.schema.json", TOKEN_SCHEMA);
    refuses(&tree, helm, "at '/token': '…' does not match pattern").await;
}

#[tokio::test]
async fn archives_are_limited_in_nesting() {
    let tree = chart("1");
    let mut packed = archive(&[]);
    for _ in 0..8 {
        packed = archive(&[("a/charts/a.tgz", &packed)]);
    }
    tree.write("shop/charts/a.tgz", packed);
    tree.refuses("shop", "archives are nested more than 8 deep").await;
}

#[tokio::test]
async fn a_template_that_never_ends_is_stopped_at_the_time_limit() {
    let tree =
        chart("{{ range until 99999 }}{{ range until 99999 }}{{ range until 99999 }}{{ end }}{{ end }}{{ end }}");
    let (render, ()) = tokio::join!(biased; tree.render("shop", json!({})), advance_past(RENDER_TIME));
    assert_eq!(render.unwrap_err().message, "timed out after 60 s");
}

/// A rollback's pin is compared with this digest, so the order in which files are read must not change.
#[tokio::test]
async fn the_digest_of_the_files_read_is_as_in_format_3() {
    let tree = chart("1");
    tree.write("shop/values.yaml", "a: 1");
    tree.write("values/prod.yaml", "a: 2");
    let render = rendered(&tree, json!({"valueFiles": ["../values/prod.yaml"]})).await;
    assert_eq!(
        render.reads.contents,
        "fd9501742418974a72f95e2c22afad379f4ab4ad0fde39662502908f2db32f7c"
    );
}

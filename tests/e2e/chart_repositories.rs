//! Charts from repositories and registries, their dependencies, and manifests as OCI artifacts.

use std::{fmt::Write as _, fs, time::Duration};

use coracle_rig::{Registry, Site, TlsFront, wait_for};
use serde_json::{Value, json};

use crate::{
    manifests::{config_map, repository_secret},
    publishing::{Charts, archive, chart, helm, package, push, registry_secret},
    sops::with_moto,
    world::{NO_SCHEDULE, QUICK_SCHEDULE, World},
};

/// Defines `shop` as the chart `api`.
fn apply_chart(world: &World, url: &str, version: &str) {
    apply_chart_with(world, url, version, &Value::Null);
}

fn apply_chart_with(world: &World, url: &str, version: &str, helm: &Value) {
    world.apply_shop_with(json!({"repoURL": url, "path": "", "chart": "api", "targetRevision": version, "helm": helm}));
}

/// Returns a world, and a registry that it has the credential for.
fn with_registry(env: &[(&str, &str)]) -> (World, Registry) {
    let world = World::new(env);
    let registry = Registry::start("CANARY");
    world.apply(&registry_secret(&registry, "CANARY"));
    (world, registry)
}

#[test]
fn a_version_range_polls_its_chart_repository_and_an_exact_version_does_not() {
    let (world, charts) = (World::new(QUICK_SCHEDULE), Charts::start());
    charts
        .publish("api", "1.9.0")
        .publish("api", "1.10.0+eks")
        .publish("api", "1.11.0-rc.1")
        .publish("api", "2.0.0");
    charts.site.require_password("CANARY");
    apply_chart_with(
        &world,
        &charts.url(),
        "^1.2",
        &json!({"valueFiles": ["values-large.yaml"]}),
    );
    world.fails("shop", "credentials are needed");
    world.repo_add(&charts.url(), "--type helm --password CANARY");
    assert_eq!(world.settled("shop")["sync"]["revision"], "1.10.0+eks");
    world.assert_value("api", "1.10.0+eks large");
    let seen = charts.site.visits().len();
    wait_for("two more rounds", || charts.site.visits().len() >= seen + 2);
    assert!(
        charts.site.visits()[seen..].iter().all(|visit| visit.status == 304),
        "{:?}",
        charts.site.visits()
    );
    charts.publish("api", "1.12.0");
    world.wait_for_value("api", "1.12.0 large");
    world.settled("shop");
    world.coracle("app rollback shop 0");
    world.assert_value("api", "1.10.0+eks large");

    apply_chart(&world, &charts.url(), "3.0.0");
    world.fails("shop", "the chart `api` has no version `3.0.0`");
    apply_chart(&world, &charts.url(), "2.0.0");
    world.settled("shop");
    charts.site.fail("charts/index.yaml", 503);
    assert_eq!(world.settled("shop")["sync"]["revision"], "2.0.0");
    world.assert_value("api", "2.0.0 default");
}

#[test]
fn an_index_of_fifty_megabytes_is_read_in_bounded_memory() {
    let (world, charts) = (World::new(NO_SCHEDULE), Charts::start());
    let own = charts.publish("api", "1.0.0").index();
    let words = "a chart that nobody here uses, ".repeat(20);
    let mut others = String::new();
    for number in 0..50_000 {
        if number % 500 == 0 {
            writeln!(others, "  other-{number}:").unwrap();
        }
        let notes = format!(
            "    annotations:\n      images: |\n        - name: other\n          image: {}\n",
            "example/other".repeat(12)
        );
        write!(
            others,
            "  - apiVersion: v2\n    description: {words}\n{notes}    digest: {number:064}\n"
        )
        .unwrap();
        writeln!(
            others,
            "    urls:\n    - other-1.0.{number}.tgz\n    version: 1.0.{number}"
        )
        .unwrap();
    }
    assert!(others.len() > 50_000_000, "{}", others.len());
    charts.site.put(
        "charts/index.yaml",
        own.replacen("entries:\n", &format!("entries:\n{others}"), 1),
    );
    apply_chart(&world, &charts.url(), "*");
    world.wait_for_value("api", "1.0.0 default");
    assert_eq!(
        charts
            .site
            .visits()
            .iter()
            .filter(|visit| visit.path.ends_with("index.yaml") && visit.status == 200)
            .count(),
        1
    );
    assert!(world.serve.peak_mib() < 300, "it held {} MiB", world.serve.peak_mib());
}

#[test]
fn a_credential_goes_to_a_chart_on_another_host_only_with_pass_credentials() {
    let (world, charts, mirror) = (World::new(NO_SCHEDULE), Charts::start(), Site::start());
    let index = charts
        .publish("api", "1.0.0")
        .index()
        .replace("- api-1.0.0.tgz", &format!("- {}", mirror.url("api.tgz")));
    charts.site.put("charts/index.yaml", index).require_password("CANARY");
    mirror
        .put("api.tgz", charts.packed("api-1.0.0.tgz"))
        .require_password("CANARY");
    world.repo_add(&charts.url(), "--type helm --password CANARY");
    apply_chart(&world, &charts.url(), "1.0.0");
    world.fails("shop", "credentials are needed");
    assert!(mirror.visits().iter().all(|visit| !visit.showed_credential));
    apply_chart_with(&world, &charts.url(), "1.0.0", &json!({"passCredentials": true}));
    world.wait_for_value("api", "1.0.0 default");

    charts.site.put("charts/index.yaml", "<html>Sign in</html>");
    apply_chart(&world, &charts.url(), "1.x");
    world.fails("shop", "is not a chart repository's index");
}

#[test]
fn a_registry_is_named_with_or_without_its_scheme_and_its_token_stays_with_it() {
    let (world, registry) = (World::new(NO_SCHEDULE), Registry::start("CANARY"));
    for version in ["1.0.0", "1.1.0", "1.2.0+eks", "2.0.0"] {
        push(&registry, "api", version);
    }
    let bare = format!("{}/charts", registry.host());
    world.apply(&registry_secret(&registry, "CANARY-wrong"));
    apply_chart(&world, &bare, "1.x");
    world.fails("shop", "the credentials were refused");
    world.apply(&registry_secret(&registry, "CANARY"));
    assert_eq!(world.settled("shop")["sync"]["revision"], "1.2.0+eks");
    apply_chart(&world, &format!("oci://{bare}"), "1.0.0");
    world.wait_for_value("api", "1.0.0 default");
    world.apply_shop_with(json!({"repoURL": format!("oci://{bare}/api"), "path": ".", "targetRevision": "2.0.0"}));
    world.wait_for_value("api", "2.0.0 default");
    apply_chart_with(
        &world,
        &format!("oci://{bare}/api"),
        "<2",
        &json!({"values": "value: whole"}),
    );
    world.wait_for_value("api", "1.2.0+eks whole");
    apply_chart(&world, &bare, "9.0.0");
    world.fails("shop", "`9.0.0` not found");
    let visits = registry.store().visits();
    assert!(
        visits.len() == 3 && visits.iter().all(|visit| !visit.showed_credential),
        "{visits:?}"
    );
}

#[test]
fn a_chart_is_pulled_once_for_each_digest_with_the_scope_that_the_challenge_names() {
    let (world, registry) = with_registry(NO_SCHEDULE);
    push(&registry, "api", "1.0.0");
    registry.serve_behind_gateway("charts/");
    let deploy = |value: &str, expected: &str| {
        let values = json!({"valuesObject": {"value": value}});
        apply_chart_with(&world, &format!("{}/charts", registry.host()), "1.0.0", &values);
        world.wait_for_value("api", expected);
    };
    for value in ["one", "two", "three"] {
        deploy(value, &format!("1.0.0 {value}"));
    }
    assert_eq!((registry.pulls(), registry.store().visits().len()), (1, 1));

    let changed = chart("api", "1.0.0");
    let template = config_map("api", "republished {{ .Values.value }}");
    fs::write(changed.path().join("templates/a.yaml"), template).unwrap();
    registry.push_chart(&package(changed.path(), changed.path()), "charts");
    deploy("four", "republished four");
    assert_eq!(registry.pulls(), 2);
}

#[test]
fn a_registry_is_left_alone_until_its_retry_after_has_passed() {
    let (world, registry) = with_registry(QUICK_SCHEDULE);
    push(&registry, "api", "1.0.0");
    let apply = |version| apply_chart(&world, &format!("{}/charts", registry.host()), version);
    registry.limit_for(Duration::from_secs(2));
    apply("1.x");
    world.wait_for_value("api", "1.0.0 default");

    registry.limit_for(Duration::from_mins(30));
    // The second refresh outlasts any poll that was under way at the first refusal.
    world.fails("shop", "is not asked again until");
    world.fails("shop", "is not asked again until");
    let requests = registry.requests();
    for version in ["~1.0", "2.0.0"] {
        apply(version);
        world.fails("shop", "is not asked again until");
    }
    assert_eq!(registry.requests(), requests);
}

#[test]
fn a_range_sees_every_page_of_tags_and_yields_to_a_tag_of_its_name() {
    let (world, registry) = with_registry(NO_SCHEDULE);
    let layer = |value: &str| archive(&[("shop/a.yaml", config_map("a", value).as_bytes())]);
    let old = layer("old");
    for patch in 0..1999 {
        registry.push_artifact("shop", &format!("1.0.{patch}"), &old);
    }
    // This tag ends the second page, so the third is empty.
    registry.push_artifact("shop", "1.1.0", &layer("highest"));
    registry.omit_links();
    world.apply_shop_with(json!({"repoURL": format!("oci://{}/shop", registry.host()), "targetRevision": "1.x"}));
    world.wait_for_value("a", "highest");

    let literal = registry.push_artifact("shop", "1.x", &layer("literal"));
    assert_eq!(world.settled("shop")["sync"]["revision"], literal);
}

#[test]
fn ecr_is_accessed_with_the_hosts_own_role() {
    let registry = Registry::as_ecr();
    let world = with_moto(&[]);
    push(&registry, "api", "1.0.0");
    let front = TlsFront::start(world.kube, &format!("http://{}", registry.host()));
    let host = front.url().trim_start_matches("https://").trim_end_matches('/');
    world.apply_settings(
        "argocd-tls-certs-cm",
        json!({"127.0.0.1": fs::read_to_string(front.ca_file()).unwrap()}),
    );
    apply_chart(&world, &format!("{host}/charts"), "1.x");
    world.fails("shop", "credentials are needed");
    let mut secret = repository_secret("repository", json!({"url": format!("oci://{host}")}));
    secret["metadata"]["annotations"] = json!({"coracle/aws-region": "us-east-1"});
    world.apply(&secret);
    // The rig's layer store has no TLS, and a download must not be redirected from HTTPS to HTTP.
    world.fails("shop", "could not fetch `api` 1.0.0 from");
    world.fails("shop", "redirects to a less secure protocol");

    secret["stringData"] = json!({"url": format!("oci://{}", registry.host()), "insecureOCIForceHttp": "true"});
    world.apply(&secret);
    apply_chart(&world, &format!("{}/charts", registry.host()), "1.x");
    world.wait_for_value("api", "1.0.0 default");
}

#[test]
fn dependencies_come_from_every_kind_of_repository_and_the_lock_is_honoured() {
    let (world, charts, registry) = (World::new(QUICK_SCHEDULE), Charts::start(), Registry::start("CANARY"));
    charts.publish("db", "1.0.0").publish("cache", "1.0.0");
    push(&registry, "queue", "1.0.0");
    let mut dependencies = vec![
        json!({"name": "db", "version": "1.x", "repository": charts.url()}),
        json!({"name": "lib", "version": "0.1.0", "repository": "file://../lib"}),
    ];
    let describe = |dependencies: &[Value]| {
        world.repo.write(
            "shop/Chart.yaml",
            json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": dependencies}).to_string(),
        )
    };
    world
        .repo
        .write("lib/Chart.yaml", "{apiVersion: v2, name: lib, version: 0.1.0}")
        .write("lib/templates/a.yaml", config_map("lib", "local"));
    helm(
        &["dependency", "update", "shop"],
        describe(&dependencies)
            .write("shop/values.yaml", "db: {value: given}")
            .dir(),
    );
    world.repo.remove("shop/charts");
    charts.publish("db", "1.1.0");
    world.deploy_app("shop");
    assert_eq!(world.values(["db", "lib"]), ["1.0.0 given", "local"]);

    dependencies.push(json!({"name": "cache", "version": "1.0.0", "repository": "@ours"}));
    dependencies
        .push(json!({"name": "queue", "version": "~1.0", "repository": format!("oci://{}/charts", registry.host())}));
    describe(&dependencies).push("more");
    world.fails("shop", "`Chart.lock` does not agree with `Chart.yaml`");
    world.repo.remove("shop/Chart.lock").push("unlocked");
    world.fails("shop", "no repository Secret has the `name` `ours`");
    world.repo_add(&charts.url(), "--type helm --name ours");
    world.apply(&registry_secret(&registry, "CANARY"));
    world.settled("shop");
    assert_eq!(
        world.values(["db", "cache", "queue"]),
        ["1.1.0 given", "1.0.0 default", "1.0.0 default"]
    );
    push(&registry, "queue", "1.0.1");
    world.wait_for_value("queue", "1.0.1 default");
}

#[test]
fn an_old_charts_requirements_and_a_schemas_remote_parts_are_fetched() {
    let (world, charts) = (World::new(NO_SCHEDULE), Charts::start());
    charts.publish("db", "1.0.0").publish("db", "1.1.0");
    let listed = |version: &str| {
        json!({"dependencies": [{"name": "db", "version": version, "repository": charts.url()}]}).to_string()
    };
    world
        .repo
        .write("shop/Chart.yaml", "{apiVersion: v1, name: shop, version: 1.0.0}")
        .write("shop/values.yaml", "size: 1");
    world
        .repo
        .write("shop/requirements.yaml", listed("1.x"))
        .write("shop/requirements.lock", listed("1.0.0"));
    world
        .repo
        .write("shop/logo.png", "version https://git-lfs.github.com/spec/v1\n");
    charts.site.put(
        "schemas/all.json",
        json!({"definitions": {"size": {"$ref": "#/definitions/small"}, "small": {"$ref": "small.json"}}}).to_string(),
    );
    charts.site.put(
        "schemas/small.json",
        json!({"type": "integer", "maximum": 5}).to_string(),
    );
    let size = json!({"$ref": charts.site.url("schemas/all.json#/definitions/size")});
    world.repo.write(
        "shop/values.schema.json",
        json!({"properties": {"size": size}}).to_string(),
    );
    world.deploy_app("shop");
    world.assert_value("db", "1.0.0 default");
    world.apply_shop_with(json!({"helm": {"values": "size: 6"}}));
    world.fails("shop", "maximum");

    world
        .repo
        .write(
            "shop/templates/a.yaml",
            config_map("logo", "{{ .Files.Get `logo.png` | b64enc }}"),
        )
        .push("pointer");
    world.apply(&world.app("shop"));
    world.fails("shop", "holds a Git LFS pointer");
    let repeated = format!(
        "long: &a {}\nentries: {{db: [{{urls: [{}]}}]}}",
        "a".repeat(100_000),
        "*a,".repeat(30_000)
    );
    charts.site.put("charts/index.yaml", repeated);
    world.fails("shop", "is not a chart repository's index");
    assert!(world.serve.peak_mib() < 300, "it held {} MiB", world.serve.peak_mib());
}

#[test]
fn an_artifact_follows_its_tag_and_must_match_its_digest() {
    let (world, registry) = with_registry(QUICK_SCHEDULE);
    let layer = |value: &str| {
        archive(&[
            ("./shop/a.yaml", config_map("a", value).as_bytes()),
            ("other/b.yaml", config_map("b", value).as_bytes()),
        ])
    };
    let first = registry.push_artifact("team/shop", "stable", &layer("1"));
    let apply = |target: &str| {
        world.apply_shop_with(
            json!({"repoURL": format!("oci://{}/team/shop", registry.host()), "targetRevision": target}),
        );
    };
    apply("stable");
    assert_eq!(world.settled("shop")["sync"]["revision"], first);
    assert_eq!(world.value("b"), None);
    registry.push_artifact("team/shop", "stable", &layer("2"));
    world.wait_for_value("a", "2");
    apply(&first);
    world.wait_for_value("a", "1");
    for version in ["1.2.0", "1.10.0", "2.0.0"] {
        registry.push_artifact("team/shop", version, &layer(version));
    }
    apply("1.*");
    world.wait_for_value("a", "1.10.0");

    let swapped = layer("3");
    registry.push_artifact("team/shop", "swapped", &swapped);
    registry.store().put(
        &format!(
            "sha256:{}",
            hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&swapped))
        ),
        layer("forged"),
    );
    apply("swapped");
    world.fails("shop", "does not match its digest");
}

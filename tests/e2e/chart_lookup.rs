//! Charts that use Helm's `lookup`, and charts that generate random values.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_rig::{Kube, User};
use serde_json::{Value, json};

use crate::{
    assertions::assert_condition,
    manifests::{bare, config_map, widget_crd, with_annotation},
    publishing::helm,
    replies::{condition, history_len},
    world::{CRDS, NO_SCHEDULE, QUICK_SCHEDULE, World},
};

const SECRET: &str = r#"apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ dig "data" "password" (printf "CANARY%s" (randAlphaNum 12) | b64enc) (lookup "v1" "Secret" .Release.Namespace "db") }}
  user: {{ .Values.user | default "shop" | b64enc }}
"#;
/// A template that renders differently each time, as charts do to force a restart.
const RESTART: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: restart}\ndata: {value: '{{ randAlpha 12 }}'}";

fn with_lookup(app: Value) -> Value {
    with_annotation(app, "coracle/helm-lookup", "true")
}

fn secret(world: &World) -> Value {
    world.live("secrets", "db")["data"].take()
}

fn installed_by_helm() -> (World, Value) {
    let world = World::new(NO_SCHEDULE);
    world.write_chart_of(SECRET);
    let kubeconfig = world.kube.kubeconfig(User::Tester);
    helm(
        &[
            "install",
            "shop",
            "./shop",
            "-n",
            &world.namespace,
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
        ],
        world.repo.dir(),
    );
    let password = secret(&world)["password"].take();
    (world, password)
}

#[test]
fn a_password_that_helm_made_is_kept_with_lookup_or_without() {
    for lookup in [true, false] {
        let (world, password) = installed_by_helm();
        world.deploy(&if lookup {
            with_lookup(world.app("shop"))
        } else {
            world.app("shop")
        });
        for user in ["first", "second"] {
            world.repo.write("shop/values.yaml", format!("user: {user}")).push(user);
            world.coracle("app get shop --hard-refresh");
            world.coracle("app sync shop");
        }
        let status = world.settled("shop");
        assert_eq!(secret(&world), json!({"password": password, "user": "c2Vjb25k"}));
        assert_eq!(
            condition(&status, "UnstableRenderWarning").contains("Secret db at /data/password"),
            !lookup,
            "{status:#}"
        );
    }
}

#[test]
fn lookup_reads_the_cluster_with_helm_3_too() {
    let (world, password) = installed_by_helm();
    let status = world.deploy(&with_lookup(world.shop_with(json!({"helm": {"version": "v3"}}))));
    assert_eq!(secret(&world)["password"], password);
    assert_eq!(condition(&status, "UnstableRenderWarning"), "");
}

#[test]
fn a_chart_that_differs_each_time_says_so_and_is_synced_once_for_each_change() {
    let world = World::new(NO_SCHEDULE);
    world.write_chart_of(RESTART);
    let status = world.deploy_app("shop");
    assert_condition(&status, "UnstableRenderWarning", "ConfigMap restart at /data/value");
    let first = world.value("restart");
    world.repo.write("README.md", "elsewhere").push("unrelated");
    for _ in 0..2 {
        assert_eq!(history_len(&world.settled("shop")), 1);
        assert_eq!(world.value("restart"), first);
    }
    world.repo.write("shop/values.yaml", "a: 1").push("related");
    assert_eq!(history_len(&world.settled("shop")), 2);
    assert_ne!(world.value("restart"), first);
}

#[test]
fn what_lookup_read_is_read_again_on_the_schedule_and_nothing_else_starts_a_sync() {
    let world = World::new(QUICK_SCHEDULE);
    let group = world.group();
    let copy = config_map(
        "copy",
        r#"{{ dig "data" "value" "nothing" (lookup "v1" "ConfigMap" .Release.Namespace "theirs") }} {{ .Release.IsInstall }}"#,
    );
    let stamp = config_map("stamp", "{{ now | unixEpoch }}");
    world.write_chart_of(&[copy, stamp, RESTART.into()].join("\n---\n"));
    // Helm checks each object against the cluster, which does not know this kind yet.
    world.write_json_in("shop/crds", &widget_crd(&group));
    let widget = bare(&format!("{group}/v1"), "Widget", "w");
    world.repo.write("shop/templates/widget.yaml", widget.to_string());
    world.kubectl("create configmap theirs --from-literal=value=1");
    world.deploy_app("shop");
    world.assert_value("copy", "nothing true");
    world.apply(&with_lookup(world.app("shop")));
    world.wait_for_value("copy", "1 true");
    world.patch("configmaps", "theirs", &json!({"data": {"value": "2"}}));
    world.wait_for_value("copy", "2 true");
    world.settled("shop");
    let observe = || (world.value("stamp"), world.value("restart"), world.writes());
    let before = observe();
    for _ in 0..3 {
        world.settled("shop");
    }
    assert_eq!(observe(), before);
}

#[test]
fn a_certificate_stays_with_its_copies_a_hash_follows_its_password_and_an_edit_is_never_lost() {
    let world = World::new(NO_SCHEDULE);
    let secret_of =
        |value: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData: {{value: {value}}}\n");
    let change = |template: &str, values: &str| {
        world
            .write_chart_of(template)
            .write("shop/values.yaml", values)
            .push("change");
    };
    let copies = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: ca}\ndata:\n{{- range .Values.copies }}\n  {{ . }}: {{ $ca.Cert | quote }}\n{{- end }}";
    let template = format!(
        "{{{{ $ca := genCA `ca` 1 }}}}\n{}{copies}",
        secret_of("{{ $ca.Key | quote }}")
    );
    change(&template, "copies: [value]");
    world.deploy_app("shop");
    let (key, certificate) = (secret(&world), world.value("ca"));
    change(&template, "copies: [value, added]");
    world.settled("shop");
    assert_eq!(secret(&world), key);
    assert_eq!(
        world.live("configmaps", "ca")["data"],
        json!({"value": certificate, "added": certificate})
    );

    let hashed = secret_of("{{ htpasswd `admin` .Values.word | quote }}");
    let hashes = ["first", "second"].map(|word| {
        change(&hashed, &format!("word: {word}"));
        world.settled("shop");
        secret(&world)
    });
    assert_ne!(hashes[0], hashes[1]);

    let url = secret_of("'postgres://shop:{{ randAlphaNum 12 }}@{{ .Values.host }}'");
    change(&url, "host: first.test");
    world.fails("shop", "`/data/value` has changed");
    world.kubectl("delete secret db");
    world.settled("shop");
    let made = secret(&world);
    change(&url, "host: second.test");
    world.settled("shop");
    let decoded = |data: Value| BASE64_STANDARD.decode(data["value"].as_str().unwrap()).unwrap();
    let [made, moved] = [made, secret(&world)].map(|data| String::from_utf8(decoded(data)).unwrap());
    assert_eq!(moved, made.replace("first.test", "second.test"));
}

#[test]
fn a_timestamp_in_a_looked_up_object_starts_no_sync_loop_and_a_copied_secret_is_masked() {
    let world = World::new(NO_SCHEDULE);
    world.kubectl("create secret generic db --from-literal=password=CANARY");
    let own = config_map(
        "own",
        r#"{{ $_ := lookup "v1" "ConfigMap" .Release.Namespace "own" }}{{ now | unixEpoch }}"#,
    );
    let copy = config_map(
        "copy",
        r#"{{ (lookup "v1" "Secret" .Release.Namespace "db").data.password | b64dec }}"#,
    );
    world.write_chart_of(&own).write("shop/templates/b.yaml", copy);
    world.deploy(&with_lookup(world.app("shop")));
    for _ in 0..2 {
        let status = world.settled("shop");
        assert_condition(&status, "UnstableRenderWarning", "ConfigMap own");
        assert_eq!(history_len(&status), 1);
    }
    world.prints("app manifests shop", "name: copy");
    world.assert_value("copy", "CANARY");
}

#[test]
fn a_lookup_that_is_refused_fails_the_render() {
    let world = World::on(Kube::shared(), User::Limited, NO_SCHEDULE);
    world.grant("configmaps", &["*"]);
    let template = config_map("a", r#"{{ lookup "v1" "Secret" .Release.Namespace "db" | len }}"#);
    world.write_chart_of(&template);
    world.define(&with_lookup(world.app("shop")));
    world.fails("shop", "the chart's `lookup`: secrets \"db\" is forbidden");
    assert_eq!(world.value("a"), None);
}

#[test]
fn a_chart_is_rendered_again_when_the_cluster_learns_a_kind_that_it_tests_for() {
    let world = World::new(QUICK_SCHEDULE);
    let group = world.group();
    let has = |api: &str| format!("{{{{ .Capabilities.APIVersions.Has `{api}` }}}}");
    let value = format!(
        "{} {} {{{{ .Capabilities.KubeVersion.Minor }}}}",
        has("batch/v1/CronJob"),
        has(&format!("{group}/v1/Widget"))
    );
    world.write_chart_of(&config_map("a", &value));
    world.deploy_app("shop");
    world.assert_value("a", "true false 34");
    world.kube.create(CRDS, &widget_crd(&group));
    world.wait_for_value("a", "true true 34");
}

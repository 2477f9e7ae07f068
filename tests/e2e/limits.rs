//! Input that exceeds a limit is refused with an error that names the limit, in bounded memory.

use std::{fmt::Write as _, io::Write as _};

use coracle_rig::{Output, Repo, binary, command, run};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::{
    assertions::{assert_condition, assert_failed},
    manifests::{
        SHOP_CHART_YAML, application, cluster_secret, config_map, config_map_with, deployment, folder_with, renamed,
    },
    source::git,
    world::{NO_SCHEDULE, World},
};

const MIB: usize = 1 << 20;

/// The app that `push` fills reads Unknown, and `serve` never holds more than `mib`.
fn refused(cause: &str, mib: usize, push: impl FnOnce(&Repo)) {
    let world = World::new(NO_SCHEDULE);
    push(&world.repo);
    world.apply(&world.app("shop"));
    let status = world.says("shop", "ComparisonError", "");
    assert_condition(&status, "ComparisonError", cause);
    assert_eq!(status["sync"]["status"], "Unknown");
    assert_eq!(world.writes(), 0);
    let peak = world.serve.peak_mib();
    assert!(peak < mib, "it held {peak} MiB");
}

fn file(name: &str, content: impl AsRef<[u8]>) -> impl FnOnce(&Repo) {
    move |repo| drop(repo.write(name, content).push("too much"))
}

fn chart(name: &str, content: impl AsRef<[u8]>) -> impl FnOnce(&Repo) {
    move |repo| file(name, content)(repo.write("shop/Chart.yaml", SHOP_CHART_YAML))
}

/// Pushes a tree of `count` files whose names have `length` bytes, without making them.
fn wide_folder(count: usize, length: usize) -> impl FnOnce(&Repo) {
    move |repo| {
        let store = |kind: &str, bytes: &[u8]| {
            repo.write("object", bytes);
            git(repo, &format!("hash-object -w -t {kind} object"))
        };
        let entry = |head: String, id: &str| [head.as_bytes(), b"\0", &hex::decode(id).unwrap()].concat();
        let empty = store("blob", b"");
        let files: Vec<_> = (0..count)
            .map(|number| entry(format!("100644 {number:0length$}"), &empty))
            .collect();
        let root = store("tree", &entry("40000 shop".into(), &store("tree", &files.concat())));
        let commit = git(repo, &format!("commit-tree -m wide {root}"));
        git(repo, &format!("push origin {commit}:refs/heads/main"));
    }
}

fn render(text: &str) -> Output {
    let dir = folder_with(&[("a.yaml", text)]);
    run(
        command(binary("coracle"))
            .args(["render", "-o", "json"])
            .arg(dir.path()),
        "",
    )
}

fn config_maps(count: usize) -> String {
    (0..count)
        .map(|number| config_map(&format!("c{number}"), "1"))
        .collect::<Vec<_>>()
        .join("---\n")
}

#[test]
fn an_app_may_have_ten_thousand_objects() {
    assert_eq!(render(&config_maps(10_000)).json().as_array().unwrap().len(), 10_000);
    let text = config_maps(10_001);
    let cause = "an app may have up to 10000 objects";
    let output = render(&text);
    assert!(
        output.code == 1 && output.stdout.is_empty() && output.stderr.contains(cause),
        "{output}"
    );
    refused(cause, 200, file("shop/a.yaml", &text));
    refused(cause, 200, chart("shop/templates/a.yaml", &text));
}

#[test]
fn five_thousand_objects_of_twenty_megabytes_render() {
    let mut object = deployment("NAME", "shop");
    object["metadata"]["annotations"] = json!({"notes": "a".repeat(3800)});
    let one = coracle_source::to_yaml(&object).unwrap();
    let text = (0..5000)
        .map(|number| one.replace("NAME", &format!("web-{number}")))
        .collect::<Vec<_>>()
        .join("---\n");
    assert!(text.len() > 20_000_000, "{}", text.len());
    assert_eq!(render(&text).success().matches("\"Deployment\"").count(), 5000);
}

#[test]
fn large_renders_do_not_add_up_in_memory() {
    let world = World::new(NO_SCHEDULE);
    let mut text = config_map("bulky", "1") + "\nx0: &x0 [a, a, a, a, a, a, a, a, a, a]\n";
    for level in 1..5 {
        let aliases = vec![format!("*x{}", level - 1); 10].join(", ");
        writeln!(text, "x{level}: &x{level} [{aliases}]").unwrap();
    }
    for number in 0..250 {
        world.repo.write(&format!("shop/{number}.yaml"), &text);
    }
    world.repo.push("too much");
    let names = ["a", "b", "c", "d"];
    let apps = names.map(|name| renamed(world.app("shop"), name));
    world.apply(&json!({"apiVersion": "v1", "kind": "List", "items": apps}));
    for name in names {
        world.says(name, "ComparisonError", "512 MiB");
    }
    let peak = world.serve.peak_mib();
    assert!(peak < 1024, "it held {peak} MiB");
}

#[test]
fn an_alias_bomb_is_refused() {
    let mut text = config_map("a", "1") + "a0: &a0 {a: b}\n";
    for level in 1..50 {
        writeln!(text, "a{level}: &a{level} [*a{0}, *a{0}]", level - 1).unwrap();
    }
    refused("aliases expand to more than 32 MiB", 200, file("shop/a.yaml", text));
}

/// Each of its maps takes about 700 bytes once parsed.
fn tiny_maps(count: usize) -> String {
    format!(
        r#"{{"apiVersion": "v1", "kind": "A", "metadata": {{}}, "spec": [{}0]}}"#,
        "{\"a\":0},".repeat(count)
    )
}

#[test]
fn json_that_would_take_too_much_memory_is_refused_before_it_is_parsed() {
    refused(
        "shop/a.json:1: the objects take more than 512 MiB",
        150,
        file("shop/a.json", tiny_maps(800_000)),
    );
}

#[test]
fn yaml_is_stopped_within_the_memory_budget_that_earlier_files_left() {
    refused("shop/b.yaml:2: the objects take more than 512 MiB", 700, |repo| {
        let text = tiny_maps(650_000);
        file("shop/b.yaml", format!("---\n{text}"))(repo.write("shop/a.json", &text));
    });
}

#[test]
fn a_pack_bomb_is_refused_without_being_unpacked_in_memory() {
    refused(
        "the commit has a file of more than 128 MiB",
        128,
        file("elsewhere/zeros", vec![0; 129 * MIB]),
    );
}

#[test]
fn a_folder_with_too_many_files_is_refused() {
    refused(
        "the render looks at more than 200000 files and folders",
        250,
        wide_folder(200_001, 6),
    );
}

#[test]
fn a_folder_with_too_long_a_listing_is_refused() {
    refused(
        "the listings of its folders come to more than 32 MiB",
        250,
        wide_folder(34_000, 1000),
    );
}

#[test]
fn a_gzip_bomb_in_a_chart_is_refused() {
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&vec![0; MIB]).unwrap();
    let four_gib = member.finish().unwrap().repeat(4096);
    refused(
        "the chart's archives unpack to more than 100 MiB",
        300,
        chart("shop/charts/a.tgz", four_gib),
    );
}

#[test]
fn a_renderer_that_prints_too_much_is_stopped() {
    let template = "{{ range until 33 }}# {{ repeat 1048576 \"x\" }}\n{{ end }}a: 1";
    refused(
        "helm printed more than 32 MiB",
        250,
        chart("shop/templates/a.yaml", template),
    );
}

#[test]
fn a_renderer_that_takes_too_much_memory_is_stopped() {
    // The template keeps 2 GiB and prints nothing, so without the limit the render would be empty.
    let template = "{{ $all := list }}{{ range until 32 }}{{ $all = append $all (repeat 67108864 \"x\") }}{{ end }}";
    refused(
        "helm used more than 1024 MiB of memory",
        200,
        chart("shop/templates/a.yaml", template),
    );
}

#[test]
fn requests_and_definitions_past_their_size_are_refused() {
    let world = World::new(NO_SCHEDULE);
    let define = |object: Value| {
        (
            "/definitions",
            json!({"documents": [{"origin": "a", "object": object}]}),
        )
    };
    let mut app = world.manual_app("shop");
    world.apply(&app);
    app["spec"]["source"]["helm"] = json!({"values": "a".repeat(256 << 10)});
    let banner = config_map_with("argocd-cm", json!({"ui.bannercontent": "a".repeat(MIB + 1)}));
    let exclusions = json!([{"apiGroups": ["a".repeat(513)]}]).to_string();
    let glob = config_map_with("argocd-cm", json!({"resource.exclusions": exclusions}));
    let far = application(
        "far",
        &format!("{}/{}", world.repo.url(), "a".repeat(512)),
        &world.namespace,
    );
    let secret = cluster_secret("far", world.kube.server(), &"CANARY".repeat(22 << 10), "");
    for ((path, body), status, cause) in [
        (define(app), 422, "an Application may take up to 256 KiB"),
        (define(secret), 422, "a Secret's data may take up to 128 KiB"),
        (define(far), 422, "in up to 512 bytes"),
        (define(glob), 422, "up to 512 bytes"),
        (define(banner), 422, "it may take up to 1 MiB"),
        (
            ("/definitions", json!({"scripts": {"a.test/A": "a".repeat(MIB + 1)}})),
            422,
            "may take up to 1 MiB in all",
        ),
        (
            ("/applications/shop/sync", json!({"revision": "a".repeat(16 << 10)})),
            400,
            "may take up to 16 KiB",
        ),
        // Only just over the limit, or the server could hang up while the body is still being sent.
        (("/definitions", json!("a".repeat(6 * MIB))), 413, "up to 6 MiB"),
    ] {
        let reply = world.serve.request("POST", path, body.to_string());
        assert!(reply.0 == status && reply.1.contains(cause), "{cause}: {reply:?}");
    }
}

#[test]
fn a_diff_is_cut_and_manifests_are_refused_past_what_a_reply_can_hold() {
    let world = World::new(NO_SCHEDULE);
    for number in 0..6 {
        world.write_object(&config_map_with(
            &format!("c{number}"),
            json!({"value": "a".repeat(900_000)}),
        ));
    }
    world.repo.push("large");
    world.apply(&world.manual_app("shop"));
    let diff = world.cli("app diff shop").stdout;
    assert_eq!(
        (
            diff.matches("+kind: ConfigMap").count(),
            diff.matches("too long to show").count()
        ),
        (3, 3)
    );
    assert_failed(&world.cli("app manifests shop"), "over 5 MiB");
}

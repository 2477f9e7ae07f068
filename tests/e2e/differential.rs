//! Compares `coracle render` with `helm template`, `kustomize build` and kubectl, on the same input.

use std::{fmt::Write as _, fs, path::Path};

use coracle_core::revision::{versions, versions::Range};
use coracle_rig::{binary, command, project_root, run, run_render, scratch_dir, tool};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    manifests::{SHOP_CHART_YAML, config_map, folder_with},
    publishing::helm,
    replies::condition,
    world::{NO_SCHEDULE, World},
};

#[rustfmt::skip]
const SCALARS: &[&str] = &[
    "0644", "0400", "0o644", "08", "1_000", "0x1F", "1e3", "1.0", ".5", "-7", "+1", "1.2.3", "100m", "yes", "No", "y", "on",
    "OFF", "true", "~", "null", "2001-01-01", "12:30", "=", "'on'", "\"0644\"", "'it''s'", "\"a\\tb\\u00e9\"", "é😀", "a b",
    "a#b", "--flag=1", "http://a/b", "!!str 12", "[]", "{}", "''",
];
const KEYS: &[&str] = &["a", "b", "long-key", "x.y/z", "on", "n", "1", "'quoted key'", "é"];

/// The objects that kubectl finds in a file or folder.
fn kubectl_reads(path: &Path) -> Value {
    let mut kubectl = command(tool("kubectl"));
    kubectl
        .args([
            "patch",
            "--local",
            "--type=merge",
            "--patch={}",
            "--output=json",
            "--filename",
        ])
        .arg(path);
    let output = run(kubectl.env("KUBECONFIG", "/dev/null"), "").success();
    serde_json::Deserializer::from_str(&output)
        .into_iter::<Value>()
        .map(Result::unwrap)
        .collect()
}

fn kubectl_reads_text(text: &str) -> Value {
    kubectl_reads(folder_with(&[("all.yaml", text)]).path())
}

fn rendered(path: &Path) -> Value {
    let mut render = command(binary("coracle"));
    run_render(
        render
            .env("PATH", tool("helm").parent().unwrap())
            .args(["render", "-o", "json", "--name=shop"])
            .arg(path),
    )
    .json()
}

fn by_helm(chart: &Path) -> Value {
    kubectl_reads_text(&helm(&["template", "shop", ".", "--include-crds"], chart))
}

fn by_kustomize(folder: &Path) -> Value {
    kubectl_reads_text(&run(command(tool("kustomize")).arg("build").arg(folder), "").success())
}

#[track_caller]
fn assert_same(ours: &Value, theirs: &Value, input: &str) {
    let [ours, theirs] = [ours, theirs].map(|all| all.as_array().unwrap());
    assert!(
        !ours.is_empty() && ours.len() == theirs.len(),
        "{} and {} objects from {input}",
        ours.len(),
        theirs.len()
    );
    ours.iter()
        .zip(theirs)
        .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{input}"));
}

/// Writes YAML in a mix of styles.
struct Writer {
    random: Rng,
    /// The maps that an alias can name so far.
    anchors: usize,
}

impl Writer {
    fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            anchors: 0,
        }
    }

    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.random.usize(..from.len())]
    }

    fn keys(&mut self) -> Vec<&'static str> {
        let count = self.random.usize(1..4);
        self.random.choose_multiple(KEYS.iter().copied(), count)
    }

    fn flow(&mut self, depth: usize) -> String {
        match self.random.u8(..if depth == 0 { 1 } else { 4 }) {
            2 => format!(
                "[{}]",
                (0..self.random.usize(1..4))
                    .map(|_| self.flow(depth - 1))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            3 => format!(
                "{{{}}}",
                self.keys()
                    .iter()
                    .map(|key| format!("{key}: {}", self.flow(depth - 1)))
                    .collect::<Vec<_>>()
                    .join(", ")
            ),
            _ => self.pick(SCALARS).to_owned(),
        }
    }

    /// What follows a `key:` or a `-` that stands at `indent`.
    fn value(&mut self, indent: usize, depth: usize) -> String {
        let inner = " ".repeat(indent + self.random.usize(1..5));
        match self.random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 | 1 => format!(" {}{}\n", self.flow(2), self.pick(&["", "", " # a note", "  "])),
            2 => format!(
                " {}\n{inner}first: line\n\n{inner}  --- # no note\n{inner}last\n",
                self.pick(&["|", "|-", "|+", ">", ">-"])
            ),
            3 if self.anchors > 0 => format!(" *a{}\n", self.random.usize(..self.anchors)),
            3 => format!(" two\n{inner}lines\n"),
            4 | 5 => (0..self.random.usize(1..4)).fold("\n".to_owned(), |text, _| {
                text + &inner + "-" + &self.value(inner.len(), depth - 1)
            }),
            _ => {
                let mut text = String::new();
                if self.anchors > 0 && self.random.bool() {
                    writeln!(text, "{inner}<<: *a{}", self.random.usize(..self.anchors)).unwrap();
                }
                for key in self.keys() {
                    write!(text, "{inner}{key}:{}", self.value(inner.len(), depth - 1)).unwrap();
                }
                self.anchors += 1;
                format!(" &a{}\n{text}", self.anchors - 1)
            }
        }
    }

    fn stream(seed: u64, count: usize) -> String {
        let mut writer = Self::new(seed);
        let mut text = String::new();
        for number in 0..count {
            writer.anchors = 0;
            let start = writer.pick(&["---", "--- # next", "---\n# nothing\n---"]);
            let body = writer.value(2, 4);
            write!(text, "{start}\napiVersion: example.test/v1\nkind: Thing\nmetadata: {{name: t{number:03}}}\nspec:\n  all:{body}").unwrap();
        }
        text
    }
}

/// Returns the text as other editors and tools would save it.
fn spellings(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{FEFF}{text}");
    let windows = marked.replace('\n', "\r\n");
    let little = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        little,
        marked.into(),
        windows.into(),
    ]
}

#[test]
fn the_examples_render_as_their_own_tools_render_them() {
    let at = |name: &str| project_root().join("examples").join(name);
    assert_same(
        &rendered(&at("directory")),
        &kubectl_reads(&at("directory")),
        "directory",
    );
    assert_same(&rendered(&at("chart")), &by_helm(&at("chart")), "chart");
    for name in ["kustomize/base", "kustomize/production"] {
        assert_same(&rendered(&at(name)), &by_kustomize(&at(name)), name);
    }
}

#[test]
fn generated_yaml_is_read_as_kubectl_reads_it_however_it_is_saved() {
    for seed in 0..4 {
        let (dir, text) = (scratch_dir("generated"), Writer::stream(seed, 100));
        let (file, theirs) = (dir.path().join("all.yaml"), kubectl_reads_text(&text));
        for bytes in spellings(&text).into_iter().chain([text.clone().into()]) {
            fs::write(&file, bytes).unwrap();
            assert_same(&rendered(&file), &theirs, &format!("seed {seed}"));
        }
    }
}

#[test]
fn generated_charts_and_kustomizations_render_as_their_own_tools_render_them() {
    for seed in 4..6 {
        let text = Writer::stream(seed, 50);
        let values = format!("all:{}", Writer::new(seed).value(0, 4));
        let from_values = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: values}\nspec: {{ toYaml .Values | nindent 2 }}";
        // Kustomize itself refuses a key that is not a string.
        let plain = coracle_source::read_documents("", text.as_bytes())
            .unwrap()
            .iter()
            .map(|one| coracle_source::to_yaml(one).unwrap())
            .collect::<Vec<_>>();
        let chart = folder_with(&[
            ("Chart.yaml", SHOP_CHART_YAML),
            ("values.yaml", &values),
            ("templates/a.yaml", &text.replace("{{", "{ {").replace("}}", "} }")),
            ("templates/b.yaml", from_values),
        ]);
        let kustomization = "resources: [a.yaml]\nnamePrefix: a-\ncommonAnnotations: {a: 'yes'}";
        let folder = folder_with(&[("kustomization.yaml", kustomization), ("a.yaml", &plain.join("---\n"))]);
        assert_same(&rendered(chart.path()), &by_helm(chart.path()), &format!("seed {seed}"));
        assert_same(
            &rendered(folder.path()),
            &by_kustomize(folder.path()),
            &format!("seed {seed}"),
        );
    }
}

#[test]
fn a_range_admits_the_versions_that_helm_says_it_does() {
    let mut random = Rng::with_seed(1);
    let mut pick = |from: &[&'static str]| from[random.usize(..from.len())];
    let mut pairs = Vec::new();
    for _ in 0..4000 {
        let mut bound = || {
            pick(&[
                "0",
                "1",
                "0.0",
                "0.1",
                "1.1",
                "0.0.1",
                "0.1.1",
                "1.0.0",
                "1.1.1",
                "v2.0.1",
                "1.x",
                "1.1.*",
                "1.1.1-0",
                "1.0.0-rc.2",
            ])
        };
        let (first, second) = (bound(), bound());
        let mut operator = || pick(&["", "=", ">", "<", ">=", "<=", ">= ", "~", "^", "~>", "!="]);
        let (one, other) = (format!("{}{first}", operator()), format!("{}{second}", operator()));
        let range = match pick(&["", "", ", ", " ", " || ", " - ", "*"]) {
            "" => one,
            "*" => pick(&["*", "*-0", ">=0.0.0-0"]).to_owned(),
            " - " => format!("{first} - {second}"),
            joint => format!("{one}{joint}{other}"),
        };
        let numbers = [(); 3].map(|()| pick(&["0", "1", "2"])).join(".");
        pairs.push((
            range,
            format!("{numbers}{}", pick(&["", "", "", "-rc.1", "-rc.10", "+b"])),
        ));
    }
    let verdicts = "{{ range .Values.pairs }}{{ semverCompare (first .) (last .) }} {{ end }}";
    let chart = folder_with(&[
        ("Chart.yaml", SHOP_CHART_YAML),
        ("values.yaml", &json!({"pairs": pairs}).to_string()),
        ("templates/a.yaml", &config_map("a", verdicts)),
    ]);
    let theirs = by_helm(chart.path())[0]["data"]["value"].take();
    let differing = pairs
        .iter()
        .zip(theirs.as_str().unwrap().split(' '))
        .filter(|((range, version), theirs)| {
            Range::parse(range)
                .unwrap()
                .admits(&versions::parse(version).unwrap())
                .to_string()
                != *theirs
        });
    assert_eq!(differing.take(30).collect::<Vec<_>>(), []);
}

#[test]
fn files_saved_elsewhere_apply_and_sync_like_clean_ones() {
    let world = World::new(NO_SCHEDULE);
    let list = "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: ConfigMap, metadata: {name: x}, data: &d {value: 'on', z: '2'}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: z}, data: {<<: *d, z: '3'}}\n---\n{apiVersion: v1, kind: List, items: []}";
    let pod = "apiVersion: v1\nkind: PodTemplate\nmetadata: {name: p}\ntemplate:\n  spec:\n    hostNetwork: yes
    containers: [{name: a, image: a}]\n    volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]";
    for (number, bytes) in spellings(&[config_map("a", "1"), config_map("b", "é")].join("---\n"))
        .into_iter()
        .enumerate()
    {
        world.repo.write(&format!("shop/{number}.yaml"), bytes);
    }
    world
        .repo
        .write("shop/list.yaml", list)
        .write("shop/pod.yaml", pod)
        .write("shop/values.yaml", "replicas: 1")
        .write("shop/package.json", r#"{"name": "shop"}"#);
    let push = world.repo.push("first");
    let dir = scratch_dir("apply");
    for (bytes, outcome) in spellings(&coracle_source::to_yaml(&world.app("shop")).unwrap())
        .into_iter()
        .zip(["created", "unchanged", "unchanged", "unchanged"])
    {
        fs::write(dir.path().join("app.yaml"), bytes).unwrap();
        world.prints(&format!("apply -f {}", dir.path().display()), outcome);
    }
    let status = world.synced("shop", &push);
    assert_eq!(
        condition(&status, "SkippedFilesNotice"),
        "not manifests, so skipped: shop/package.json, shop/values.yaml"
    );
    world.assert_value("b", "é");
    assert_eq!(world.live("configmaps", "z")["data"], json!({"value": "on", "z": "3"}));
    let pod = world.live("podtemplates", "p")["template"]["spec"].take();
    assert_eq!(pod["hostNetwork"], true);
    assert_eq!(pod["volumes"][0]["secret"]["defaultMode"], 256);

    for (bytes, cause) in [
        (
            list.replace("kind: List", "knid: List").into(),
            "shop/list.yaml:1: the manifest has no `kind`",
        ),
        (b"kind: A\na: \0".to_vec(), "shop/list.yaml:2:"),
    ] {
        world.repo.write("shop/list.yaml", bytes).push("damaged");
        world.fails("shop", cause);
    }
    assert!(world.value("x").is_some());
}

//! After random commits and edits, an installation that uses every cache and skip reports the same as a fresh
//! installation, which has no cache and no state.

use std::{fs, os::unix::fs::symlink};

use coracle_rig::{Cloud, Distance, ManagedCluster, Repo, Workload, unique_repo};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::manifests::{config_map, with_source};

const APPS: [&str; 10] = [
    "plain",
    "automated",
    "linked",
    "overlay",
    "chart",
    "lent",
    "script",
    "stamped",
    "nested",
    "remote",
];
const STEPS: usize = 10;

struct Story<'a> {
    work: Workload<'a>,
    /// A submodule of the apps' repository, and a remote base.
    library: Repo,
    random: Rng,
}

impl Story<'_> {
    fn link(&self, path: &str, target: &str) {
        let path = self.work.repo.dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::remove_file(&path).ok();
        symlink(target, path).unwrap();
    }

    /// Writes a file, or removes it.
    fn toggle(&self, path: &str, content: String) {
        let repo = &self.work.repo;
        if repo.dir().join(path).exists() {
            repo.remove(path)
        } else {
            repo.write(path, content)
        };
    }

    /// Makes one of the kinds of change by which a commit can affect an app, or fail to. `way` selects which.
    fn change(&self, way: usize, value: &str) {
        let repo = &self.work.repo;
        let write = |path: &str, content: String| _ = repo.write(path, content);
        if way.is_multiple_of(3) {
            write("apps/automated/map.yaml", config_map("automated", value));
        }
        match way {
            0 => write("apps/plain/map.yaml", config_map("plain", value)),
            1 => write("targets/one/map.yaml", config_map("linked", &format!("one-{value}"))),
            2 => write("targets/two/map.yaml", config_map("linked", &format!("two-{value}"))),
            3 => {
                let is_one = fs::read_link(repo.dir().join("current")).is_ok_and(|target| target.ends_with("one"));
                self.link("current", if is_one { "targets/two" } else { "targets/one" });
            }
            4 => write("base/map.yaml", config_map("overlay", value)),
            5 => write("values/chart.yaml", format!("value: {value}\n")),
            6 => write("values/lent.yaml", format!("value: {value}\n")),
            7 => write("lib/value.libsonnet", format!("'{value}'")),
            8 => {
                self.library.write("objects/map.yaml", config_map("nested", value));
                repo.submodule("vendor", self.library.url(), &self.library.push("change").commit);
            }
            9 => {
                self.library.write("base/map.yaml", config_map("remote", value));
                self.work.cloud.announce(&self.library.push("change"));
            }
            10 => write("README.md", value.to_owned()),
            11 => self.toggle("values/optional.yaml", format!("value: optional-{value}\n")),
            12 => self.toggle("lib/first/value.libsonnet", format!("'first-{value}'")),
            13 => self.toggle("apps/plain/more/map.yaml", config_map("more", value)),
            14 => self.toggle(
                "apps/overlay/.argocd-source.yaml",
                format!("kustomize: {{commonLabels: {{v: {value}}}}}\n"),
            ),
            15 => {
                let is_folder = repo.dir().join("shapeless").is_dir();
                self.toggle("shapeless", String::new());
                let file = if is_folder { "shapeless" } else { "shapeless/README" };
                write(file, config_map("shapeless", value));
            }
            // Reset the branch by one commit, which also discards any unpushed change.
            16 => _ = repo.git(&["reset", "--hard", "HEAD~1"]).success(),
            _ => self.toggle("apps/plain/broken.yaml", "apiVersion: v1\nkind: [\n".into()),
        }
    }

    fn begin(&self) {
        let repo = &self.work.repo;
        let library = &self.library;
        library.write("base/kustomization.yaml", "resources: [map.yaml]\n");
        repo.write("base/kustomization.yaml", "resources: [map.yaml]\n");
        repo.write("apps/overlay/kustomization.yaml", "resources: [../../base]\n");
        repo.write(
            "apps/remote/kustomization.yaml",
            format!("resources: ['{}//base?ref=main']\n", library.url()),
        );
        for name in ["chart", "lent", "stamped"] {
            repo.write(
                &format!("apps/{name}/Chart.yaml"),
                format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
            );
            repo.write(
                &format!("apps/{name}/templates/map.yaml"),
                config_map(name, "{{ .Values.value }}"),
            );
        }
        let map = "{apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'script'}, data: {value: import 'value.libsonnet'}}";
        repo.write("apps/script/main.jsonnet", map);
        self.link("apps/linked/map.yaml", "../../current/map.yaml");
        self.link("apps/linked/shapeless.yaml", "../../shapeless");
        repo.write("shapeless/README", "");
        (0..=10).for_each(|way| self.change(way, "first"));
        repo.push("before the first");
    }

    /// No app syncs by itself, so that a diff shows its whole render and a fresh installation changes nothing.
    fn apps(&self) -> Vec<Value> {
        let app = |name: &str| {
            let source = match name {
                "plain" => json!({"directory": {"recurse": true}}),
                "chart" => json!({"helm": {"valueFiles": ["../../values/chart.yaml", "/values/optional.yaml"],
                    "ignoreMissingValueFiles": true}}),
                "lent" => json!({"helm": {"valueFiles": ["$values/values/lent.yaml"]}}),
                "script" => json!({"directory": {"jsonnet": {"libs": ["lib", "lib/first"]}}}),
                "stamped" => json!({"helm": {"parameters": [{"name": "value", "value": "at-$ARGOCD_APP_REVISION"}]}}),
                "nested" => json!({"path": "vendor/objects"}),
                _ => json!({}),
            };
            let mut app = with_source(self.work.app(name), source);
            let spec = app["spec"].as_object_mut().unwrap();
            spec.remove("syncPolicy");
            if name == "lent" {
                let values = json!({"repoURL": self.work.url(), "targetRevision": "main", "ref": "values"});
                let own = spec.remove("source");
                spec.insert("sources".into(), json!([own, values]));
            }
            app
        };
        APPS.map(app).into()
    }

    fn edit_cluster(&mut self, value: &str) {
        let name = APPS[self.random.usize(..APPS.len())];
        let mut line = vec!["--namespace", &self.work.namespace];
        let data = json!({"data": {"value": value}}).to_string();
        let label = format!("by={value}");
        line.extend(match self.random.u8(..5) {
            0 => vec!["patch", "configmap", name, "--patch", &data],
            1 => vec!["label", "--overwrite", "configmap", name, &label],
            // Another controller's label changes the object's version, but is not drift.
            2 => vec![
                "label",
                "--overwrite",
                "--field-manager=operator",
                "configmap",
                name,
                &label,
            ],
            3 => vec!["delete", "configmap", name],
            _ => {
                return drop(self.work.cloud.call(
                    "POST",
                    &format!("applications/{name}/sync"),
                    Some(&json!({"prune": true})),
                ));
            }
        });
        // The object may have been deleted.
        self.work.cluster.kube.kubectl(&line);
    }
}

/// Only reads, so that no app is woken. A fresh installation cannot know what is left to prune.
fn verdicts(cloud: &Cloud) -> Vec<Value> {
    let verdict = |app: &str| {
        let mut status = cloud.status(app);
        if status["sync"]["status"] == "Unknown" {
            return json!({"app": app, "unknown": status["health"]});
        }
        let mut diff = cloud.call("GET", &format!("applications/{app}/diff"), None);
        diff["items"]
            .as_array_mut()
            .unwrap()
            .retain(|item| !item["target"].is_null());
        status["resources"]
            .as_array_mut()
            .unwrap()
            .retain(|one| one["requiresPruning"] != true);
        json!({"app": app, "revision": [status["sync"]["revision"], status["sync"]["revisions"], diff["revision"]],
            "resources": status["resources"], "diff": diff["items"]})
    };
    APPS.map(verdict).into()
}

fn tell(seed: u64, cluster: &ManagedCluster, distance: &Distance) {
    let cloud = Cloud::start(cluster, distance);
    let mut story = Story {
        work: Workload::new(&cloud, cluster, distance),
        library: unique_repo("team/library"),
        random: Rng::with_seed(seed),
    };
    story.begin();
    story.work.deploy(&story.apps());
    cloud.apply(&[story.work.app("automated")]);
    for app in APPS {
        cloud.call("POST", &format!("applications/{app}/sync"), Some(&json!({})));
    }
    story.work.quieten();
    assert!(
        APPS.iter().all(|app| cloud.status(app)["sync"]["status"] == "Synced"),
        "{:#?}",
        verdicts(&cloud)
    );

    // Every kind of change occurs once before any repeats.
    let mut ways = Vec::new();
    let mut renders = 0;
    let mut pushes = 0;
    for step in 0..STEPS {
        let mut is_announced = true;
        for part in 0..story.random.usize(1..4) {
            if ways.is_empty() {
                ways.extend(0..18);
                story.random.shuffle(&mut ways);
            }
            story.change(ways.pop().unwrap(), &format!("v{step}x{part}"));
            // Some pushes send no webhook, so that a poll finds several commits at once.
            is_announced = story.random.u8(..4) > 0;
            if is_announced {
                renders += story.work.push().1.usage.renders();
                pushes += 1;
            } else {
                story.work.repo.push("quietly");
            }
        }
        let edits = story.random.usize(..3);
        for _ in 0..edits {
            story.edit_cluster(&format!("hand{step}"));
        }
        cloud.settle();
        // Poll and check drift only when needed, since doing so could hide a missed wake-up.
        if edits > 0 || !is_announced {
            story.work.round();
        }

        let new = Cloud::start(cluster, distance);
        new.apply(&story.apps());
        new.settle();
        for (own, true_one) in verdicts(&cloud).into_iter().zip(verdicts(&new)) {
            assert_eq!(own, true_one, "seed {seed}, step {step}");
        }
    }
    assert!(
        renders < pushes * APPS.len() / 2,
        "{renders} renders for {pushes} pushes: no shortcut was taken"
    );
}

#[test]
fn caches_and_skips_give_the_same_result_as_a_fresh_installation() {
    let distance = Distance::default();
    let cluster = ManagedCluster::start(&distance);
    let seeds = std::env::var("STORIES").map_or(2, |seeds| seeds.parse().unwrap());
    (0..seeds).for_each(|seed| tell(seed, &cluster, &distance));
}

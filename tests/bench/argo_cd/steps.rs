//! The work that each tool is given, in order.

use std::time::Duration;

use coracle_protocol::DEFAULT_CLUSTER_SERVER;
use coracle_rig::{Push, Repo, unique_repo, unit};
use serde_json::{Value, json};

use super::{
    stopwatch::{Expected, Sample, Stopwatch},
    tools::Tool,
};
use crate::manifests::{self, GENERATED_NAME, IMAGE};

pub(super) const IDLE_PERIOD: Duration = Duration::from_secs(20);
/// The units of a large app, and the apps of the set.
const COUNT: usize = 100;
/// The units and the apps that are changed, one at a time.
const CHANGED: [usize; 3] = [10, 50, 90];
/// Without this annotation, Argo CD renders every app of a repository at each commit.
const PATHS_ANNOTATION: &str = "argocd.argoproj.io/manifest-generate-paths";

pub(super) struct Results {
    /// Each kind of work, with its samples.
    pub(super) rows: Vec<(&'static str, Vec<Sample>)>,
    pub(super) idle_processor_seconds: f64,
    pub(super) idle_memory_mib: f64,
}

/// A repository whose apps deploy to a namespace of their own.
struct Source {
    name: &'static str,
    repo: Repo,
}

impl Source {
    fn register(tool: &dyn Tool, name: &'static str) -> Self {
        let repo = unique_repo(&format!("team/{name}"));
        tool.kube()
            .create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        let labels = json!({"argocd.argoproj.io/secret-type": "repository"});
        // Argo CD 3.4.3 ignores a push to an app with the paths annotation, unless its repository has a Secret.
        tool.register(&json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": name, "namespace": "argocd", "labels": labels},
            "stringData": {"type": "git", "url": repo.url()},
        }));
        Self { name, repo }
    }

    /// Returns an automated Application of the folder `apps/NAME`, with the sync options that suit Argo CD best.
    fn application(&self, name: &str, more_options: &[&str]) -> Value {
        let options = [&["ApplyOutOfSyncOnly=true", "ServerSideApply=true"], more_options].concat();
        json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": {"name": name, "annotations": {PATHS_ANNOTATION: "."}},
            "spec": {
                "project": "default",
                "source": {"repoURL": self.repo.url(), "targetRevision": "main", "path": format!("apps/{name}")},
                "destination": {"server": DEFAULT_CLUSTER_SERVER, "namespace": self.name},
                "syncPolicy": {"automated": {"prune": true}, "syncOptions": options},
            },
        })
    }

    fn helm_application(&self, name: &str) -> Value {
        let mut app = manifests::with_chart(self.application(name, &[]));
        app["metadata"]["annotations"][PATHS_ANNOTATION] = json!(format!(".;/apps/{name}"));
        app
    }

    /// Writes a unit of the app that has the source's name, and returns the unit's name and image.
    fn write_unit(&self, number: usize, tag: usize) -> (String, String) {
        let name = format!("{}-{number}", self.name);
        let file = format!("apps/{}/{name}.yaml", self.name);
        self.repo.write(&file, manifests::documents(&unit(&name, 0, tag)));
        (name, format!("{IMAGE}:{tag}"))
    }

    /// Returns GitHub's payload. It lists the changed files, from which Argo CD tells which apps to render.
    fn payload(&self, push: &Push) -> Value {
        let changed = self
            .repo
            .git(&["diff", "--name-only", &push.before, &push.after])
            .success();
        let changed: Vec<_> = changed.lines().collect();
        let commit = json!({"id": push.commit, "added": [], "removed": [], "modified": changed});
        let page = push.repo_url.trim_end_matches(".git");
        let (_, name) = page.rsplit_once('/').unwrap();
        json!({
            "ref": push.reference, "before": push.before, "after": push.after,
            "commits": [commit], "head_commit": commit,
            "repository": {
                "id": 1, "name": name, "full_name": format!("team/{name}"), "default_branch": "main",
                "html_url": page, "url": page, "clone_url": push.repo_url,
            },
        })
    }
}

/// What a Helm app must deploy.
fn release(app: &str, image: &str, tag: usize) -> Expected {
    Expected {
        app: app.to_owned(),
        units: vec![(app.to_owned(), format!("{image}:{tag}"))],
    }
}

struct Steps<'a> {
    tool: &'a dyn Tool,
    stopwatch: Stopwatch<'a>,
    rows: Vec<(&'static str, Vec<Sample>)>,
}

impl Steps<'_> {
    /// Pushes the first commit, and measures from the registration of an Application or an ApplicationSet.
    fn register(&self, source: &Source, definition: &Value, expected: &[Expected]) -> Sample {
        let push = source.repo.push("first");
        self.stopwatch
            .measure(&push.commit, expected, || self.tool.register(definition))
    }

    /// Pushes what has been written, and measures from the webhook.
    fn push(&self, source: &Source, expected: &[Expected]) -> Sample {
        let push = source.repo.push("change");
        let payload = source.payload(&push);
        self.stopwatch
            .measure(&push.commit, expected, || self.tool.announce(&payload))
    }

    fn record(&mut self, row: &'static str, samples: &[Sample]) {
        let seconds: Vec<_> = samples.iter().map(|sample| sample.seconds).collect();
        eprintln!("{}: {row}: {seconds:.2?} s", self.tool.name());
        self.rows.push((row, samples.to_vec()));
    }

    /// Deploys one small app, so that no measured work pays for the tool's start.
    fn warm_up(&self, source: &Source) {
        manifests::write_chart(&source.repo, IMAGE);
        manifests::write_values(&source.repo, source.name, 1);
        let app = source.helm_application(source.name);
        self.register(source, &app, &[release(source.name, IMAGE, 1)]);
    }

    fn deploy_large_app(&self, source: &Source, options: &[&str]) -> Sample {
        let expected = Expected {
            app: source.name.into(),
            units: (0..COUNT).map(|number| source.write_unit(number, 1)).collect(),
        };
        self.register(source, &source.application(source.name, options), &[expected])
    }

    fn large_app(&mut self, source: &Source) {
        let first = self.deploy_large_app(source, &[]);
        self.record("First sync of 400 objects", &[first]);
        let changes = CHANGED.map(|number| {
            let expected = Expected {
                app: source.name.into(),
                units: vec![source.write_unit(number, 2)],
            };
            self.push(source, &[expected])
        });
        self.record("One of the 400 changed", &changes);
    }

    fn set(&mut self, source: &Source) {
        let apps: Vec<_> = (0..COUNT).map(|number| format!("app-{number}")).collect();
        manifests::write_chart(&source.repo, IMAGE);
        for app in &apps {
            manifests::write_values(&source.repo, app, 1);
        }
        let set = manifests::set_of_folders(source.name, &source.helm_application(GENERATED_NAME));
        let all: Vec<_> = apps.iter().map(|app| release(app, IMAGE, 1)).collect();
        let first = self.register(source, &set, &all);
        self.record("First sync of a set of 100 Helm apps", &[first]);

        let changes = CHANGED.map(|number| {
            manifests::write_values(&source.repo, &apps[number], 2);
            self.push(source, &[release(&apps[number], IMAGE, 2)])
        });
        self.record("One of the set's apps changed", &changes);

        manifests::write_chart(&source.repo, "next");
        let tag = |number| if CHANGED.contains(&number) { 2 } else { 1 };
        let all: Vec<_> = (0..COUNT)
            .map(|number| release(&apps[number], "next", tag(number)))
            .collect();
        let shared = self.push(source, &all);
        self.record("The set's shared chart changed", &[shared]);
    }
}

pub(super) fn run(tool: &dyn Tool) -> Results {
    // The repositories are registered first, so that the tool knows them all by the end of the warm-up.
    let [warm, large, set, unvalidated] =
        ["warm", "large", "set", "unvalidated"].map(|name| Source::register(tool, name));
    let mut steps = Steps {
        tool,
        stopwatch: Stopwatch::new(tool),
        rows: Vec::new(),
    };
    steps.warm_up(&warm);
    steps.large_app(&large);
    steps.set(&set);
    let idle_processor_seconds = steps.stopwatch.processor_time_in(IDLE_PERIOD).as_secs_f64();
    let idle_memory_mib = steps.stopwatch.memory_mib();
    // Validation is most of Argo CD's time for a large app, so both tools are also measured without it.
    let sample = steps.deploy_large_app(&unvalidated, &["Validate=false"]);
    steps.record("First sync of 400 objects, with `Validate=false`", &[sample]);
    Results {
        rows: steps.rows,
        idle_processor_seconds,
        idle_memory_mib,
    }
}

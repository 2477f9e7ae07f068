//! Small values that this crate's tests share.

use std::{
    collections::BTreeSet,
    fmt::{Debug, Display},
};

use coracle_protocol::{
    ApiResource, ClusterKey, CommitFacts, CommitNote, DEFAULT_CLUSTER_SERVER, Discovery, Fault, Initiator, ObjectKey,
    Revision, Settings, Timestamp,
};
use serde_json::{Value, json};

use crate::{
    Digest, Hasher, Json,
    app::{AppInputs, AppState, Attempt, Next, PlanOptions},
    appset::SetState,
    diff::{AppDiff, Comparison, Diff, Live, PartialDiff, Present, Resource, SnapshotRef, Summary, Verdict},
    k8s::{
        SyncOptions, Warnings,
        object::{Desired, Directives, Manifest, Placement, Secrecy},
    },
    revision::{Change, ChangedPaths, PathSet, PathsRead, Resolution, ResolvedRef, commit_log::CommitLogs},
    spec::{
        App, AppDefinition, Deletion,
        project::{ClusterRef, Project},
    },
    sync::{Action, Inventory, Operation, OperationKind, OperationStatus, Progress, SyncFlags, Task},
    util::{Blob, BlobLocation},
};

pub(crate) const SYNC: OperationKind = OperationKind::Sync { prune: true };
pub(crate) const START_SYNC: Next = Next::Start {
    kind: SYNC,
    retry_count: 0,
};

/// Asserts that `result` is an error whose message contains `words`.
#[track_caller]
pub(crate) fn assert_error(result: Result<impl Debug, impl Display>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}

pub(crate) fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().copied().map(str::to_owned).collect()
}

/// Joins fewer than `limit` random pieces.
pub(crate) fn random_text(random: &mut fastrand::Rng, pieces: &[&str], limit: usize) -> String {
    (0..random.usize(..limit))
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

/// Whether `due` is a delay of this many seconds from time zero, less its jitter.
pub(crate) fn is_jittered(due: Timestamp, seconds: i64) -> bool {
    (Timestamp::from_millis(seconds * 800)..=at(seconds)).contains(&due)
}

pub(crate) fn commit(digit: char) -> Revision {
    digit.to_string().repeat(40).try_into().unwrap()
}

pub(crate) fn application() -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"},
        "spec": {
            "source": {"repoURL": "https://git.example.test/shop", "targetRevision": "main", "path": "app"},
            "destination": {"server": DEFAULT_CLUSTER_SERVER, "namespace": "prod"},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
        },
    })
}

pub(crate) fn app() -> App {
    App::read(&application(), &Settings::default(), &mut Vec::new()).unwrap()
}

pub(crate) fn definition() -> AppDefinition {
    AppDefinition::new(app().name, app().manifest)
}

pub(crate) fn placement() -> Placement {
    Placement {
        app: app().name,
        cluster: ClusterKey::new(DEFAULT_CLUSTER_SERVER),
        namespace: "prod".into(),
    }
}

pub(crate) fn project(spec: &Value) -> Result<Project, String> {
    let mut manifest = object("argoproj.io/v1alpha1", "AppProject", "team");
    manifest["spec"] = spec.clone();
    Project::read(&manifest, &Settings::default(), &mut Vec::new())
}

pub(crate) fn in_cluster() -> ClusterRef {
    ClusterRef {
        server: placement().cluster,
        name: "in-cluster".into(),
        project: None,
    }
}

pub(crate) fn prod_cluster() -> ClusterRef {
    ClusterRef {
        server: ClusterKey::new("https://A.example.test"),
        name: "prod".into(),
        project: None,
    }
}

pub(crate) fn discovery() -> Discovery {
    let kinds = [
        ("", "ConfigMap", true),
        ("", "Namespace", false),
        ("", "PersistentVolumeClaim", true),
        ("", "Secret", true),
        ("", "Service", true),
        ("apiextensions.k8s.io", "CustomResourceDefinition", false),
        ("apps", "Deployment", true),
        ("batch", "Job", true),
    ];
    let resources = kinds.map(|(group, kind, namespaced): (&str, &str, bool)| ApiResource {
        group: group.into(),
        version: "v1".into(),
        kind: kind.into(),
        plural: format!("{}s", kind.to_lowercase()),
        namespaced,
    });
    Discovery {
        resources: resources.into(),
        ..Discovery::default()
    }
}

pub(crate) fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub(crate) fn config_map(name: &str) -> Value {
    object("v1", "ConfigMap", name)
}

pub(crate) fn annotated(mut object: Value, name: &str, value: impl Into<Value>) -> Value {
    object.annotate(name, value);
    object
}

pub(crate) fn crd(scope: &str) -> Value {
    let mut crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgets.example.test",
    );
    crd["spec"] = json!({"group": "example.test", "names": {"kind": "Widget"}, "scope": scope});
    crd
}

pub(crate) fn desired(objects: &[Value]) -> Desired {
    Desired::prepare(objects, &placement(), &SyncOptions::default(), &discovery()).unwrap()
}

pub(crate) fn manifest(object: Value) -> Manifest {
    desired(&[object]).manifests.into_values().next().unwrap()
}

pub(crate) fn key(kind: &str, name: &str) -> ObjectKey {
    ObjectKey::new("", kind, "prod", name)
}

/// Returns a live object that belongs to the test app and is in sync.
pub(crate) fn present() -> Present {
    Present {
        uid: "uid".into(),
        resource_version: "7".into(),
        fingerprint: Digest::default(),
        applied_at: None,
        verdict: Verdict::Same,
        health: None,
        owner: Some(app().name),
        labelled: Vec::new(),
        controlled: false,
        terminating: false,
        no_status: false,
        lacks_generation: false,
        may_recover: false,
        autoscaled: false,
        autoscaler_gone: false,
        directives: Directives::default(),
        added_fields: Vec::new(),
        dropped_fields: Vec::new(),
        warnings: Warnings::default(),
        has_finalizers: false,
        hold: None,
    }
}

pub(crate) fn in_sync() -> Live {
    Live::Present(present())
}

/// Returns the [`present`] object after an edit.
pub(crate) fn live_with(edit: impl FnOnce(&mut Present)) -> Live {
    let mut live = present();
    edit(&mut live);
    Live::Present(live)
}

pub(crate) fn warnings(texts: &[&str]) -> Warnings {
    Warnings::new(&strings(texts), Secrecy::Secrets, &[])
}

pub(crate) fn surplus(key: &ObjectKey, live: Live) -> Resource {
    Resource {
        key: key.clone(),
        api_version: "v1".into(),
        desired: None,
        job: None,
        live,
    }
}

pub(crate) fn wanted(key: &ObjectKey, live: Live) -> Resource {
    Resource {
        desired: Some(Digest::default()),
        ..surplus(key, live)
    }
}

pub(crate) fn resolved(seconds: i64, digit: char) -> ResolvedRef {
    let resolution = Resolution {
        reference: app().sources()[0].reference(),
        commit: Ok(commit(digit)),
    };
    ResolvedRef::own(at(seconds), resolution)
}

/// Returns commit `number`, as a poll found it at that many minutes.
pub(crate) fn polled(number: u8) -> ResolvedRef {
    let ResolvedRef { at, resolution, .. } = resolved(i64::from(number) * 60, char::from(b'0' + number));
    resolution.by_poll(at)
}

/// Returns the commit log of commit `1`, and of one more commit for each changed path. A folder ends in `/`.
pub(crate) fn commit_logs(changes: &[&str]) -> CommitLogs {
    let mut commit_log = vec![polled(1)];
    for (path, number) in changes.iter().zip(2..) {
        let next = polled(number);
        let note = CommitNote::new(next.resolution.commit.clone().unwrap(), &CommitFacts::default());
        let changed = ChangedPaths {
            paths: [path.trim_end_matches('/').to_owned()].into(),
            has_folders: path.ends_with('/'),
        };
        commit_log[0].change = Some(Box::new(Change::new(note, &changed)));
        commit_log.insert(0, next);
    }
    [(polled(1).resolution.repository(), commit_log)].into()
}

/// Returns the state of an ApplicationSet that generated its apps at commit `number`, from the files that `globs` match.
pub(crate) fn generated(number: u8, globs: &[&str]) -> SetState {
    SetState {
        refs: vec![polled(number)],
        globs: Some(strings(globs).into_iter().collect()),
        attempt: compared().attempt,
        ..SetState::default()
    }
}

/// Returns the state of an app that was found Synced at commit `1`, at time zero.
pub(crate) fn compared() -> AppState {
    let comparison = Comparison {
        cluster: placement().cluster,
        full_diff_at: at(0),
        held_since: at(0),
        summary: Summary::new(&[], &Desired::default(), &SyncOptions::default(), false),
        resources: blob(),
        diffs: blob(),
        seen: blob(),
        has_external_autoscaler: false,
        wanted_scopes: Some(BTreeSet::new()),
    };
    AppState {
        refs: vec![resolved(0, '1')],
        attempt: Some(Attempt {
            definition: definition().digest(),
            at: at(0),
            failure: None,
            consecutive_failures: 0,
        }),
        comparison: Some(comparison),
        ..AppState::default()
    }
}

/// Returns the state of an app that was compared at `seen`, and whose render read `path`.
pub(crate) fn rendered_from(seen: &ResolvedRef, path: &str) -> AppState {
    let paths_read = Some(PathsRead {
        revision: seen.resolution.commit.clone().unwrap(),
        paths: vec![Some(PathSet::of_render([path.to_owned()].into()))],
    });
    AppState {
        refs: vec![seen.clone()],
        snapshot: Some(SnapshotRef {
            paths_read,
            ..snapshot(Digest::default())
        }),
        ..compared()
    }
}

pub(crate) fn failed_attempt(cause: &str) -> Option<Attempt> {
    compared().attempt.map(|attempt| Attempt {
        failure: Some(Fault::permanent(cause).into()),
        ..attempt
    })
}

pub(crate) fn snapshot(render: Digest) -> SnapshotRef {
    SnapshotRef {
        inputs: Digest::default(),
        remotes: Digest::default(),
        looked_up: false,
        capabilities: None,
        paths_read: None,
        files_digest: Digest::default(),
        content: Digest::default(),
        render,
        blob: blob(),
    }
}

/// An automatic sync, begun at time zero.
pub(crate) fn operation() -> Operation {
    Operation {
        id: "op".into(),
        kind: SYNC,
        initiator: Initiator {
            automated: true,
            username: None,
        },
        commands: Vec::new(),
        revision: Some(commit('1')),
        commit: None,
        cluster: Some(placement().cluster),
        render: Digest::default(),
        intent: Digest::default(),
        complete: true,
        has_hooks: false,
        waits_for_dependencies: false,
        halted: false,
        in_doubt: None,
        flags: SyncFlags::default(),
        retry_count: 0,
        started_at: at(0),
        deadline: at(900),
        snapshot: None,
        tasks: None,
        status: OperationStatus::Working,
    }
}

/// Returns the automatic sync once it has begun to wait.
pub(crate) fn waiting(on: &str, since: Timestamp) -> Operation {
    let mut operation = operation();
    operation.wait(on, false, since);
    operation
}

/// The inputs of an app's decisions. At first the app is automated, and its one ConfigMap is missing.
pub(crate) struct TestApp {
    pub(crate) app: App,
    pub(crate) definition: AppDefinition,
    pub(crate) project: Project,
    pub(crate) is_paused: bool,
    pub(crate) state: AppState,
    pub(crate) inventory: Inventory,
    pub(crate) diff: Diff,
    settings: Settings,
    cluster: ClusterRef,
    discovery: Discovery,
}

pub(crate) fn app_diff(live: Live) -> AppDiff {
    AppDiff {
        cluster: placement().cluster,
        desired: desired(&[config_map("a")]).into(),
        resources: vec![wanted(&key("ConfigMap", "a"), live)],
        render: Digest::default(),
        intent: Digest::default(),
        revision: Some(commit('1')),
        snapshot: Some(blob()),
    }
}

pub(crate) fn partial_diff() -> Diff {
    Diff::Partial(PartialDiff {
        cluster: placement().cluster,
        render: Digest::default(),
        made_progress: true,
    })
}

pub(crate) fn blob<T>() -> Blob<T> {
    Blob::new(String::new(), BlobLocation::Inline(String::new()))
}

pub(crate) fn digest(text: &str) -> Digest {
    Hasher::public().of(&text)
}

/// Returns the planned task that creates the ConfigMap.
pub(crate) fn task(progress: Progress) -> Task {
    let test = TestApp::new();
    let plan = test.inputs().plan(
        &app_diff(Live::Absent),
        SYNC,
        &SyncFlags::default(),
        PlanOptions::default(),
    );
    Task {
        progress,
        ..plan.unwrap().tasks.remove(0)
    }
}

pub(crate) fn prune_task() -> Task {
    Task {
        action: Action::Prune {
            uid: "uid".into(),
            lingering: false,
        },
        ..task(Progress::Pending)
    }
}

impl TestApp {
    pub(crate) fn new() -> Self {
        let settings = Settings::default();
        Self {
            app: app(),
            definition: definition(),
            project: Project::named("default", None, &settings).unwrap(),
            is_paused: false,
            state: compared(),
            inventory: Inventory::default(),
            diff: Diff::Complete(app_diff(Live::Absent)),
            settings,
            cluster: in_cluster(),
            discovery: discovery(),
        }
    }

    /// Denies every sync for an hour, from one minute past midnight.
    pub(crate) fn close_window(&mut self) {
        let window = json!({"kind": "deny", "schedule": "1 0 * * *", "duration": "1h", "applications": ["*"]});
        let mut manifest = object("argoproj.io/v1alpha1", "AppProject", "default");
        manifest["spec"] = json!({"syncWindows": [window]});
        self.project = Project::read(&manifest, &self.settings, &mut Vec::new()).unwrap();
    }

    pub(crate) fn delete(&mut self, cascade: bool) {
        self.definition.deletion = Some(Deletion {
            automatic: false,
            cascade,
            by: "dev".into(),
            at: at(0),
        });
    }

    /// The inputs at 100 seconds.
    pub(crate) fn inputs(&self) -> AppInputs<'_> {
        AppInputs {
            app: &self.app,
            definition: &self.definition,
            project: &self.project,
            settings: &self.settings,
            is_paused: self.is_paused,
            state: &self.state,
            inventory: &self.inventory,
            diff: &self.diff,
            cluster: Some((&self.cluster, &self.discovery)),
            now: at(100),
        }
    }
}

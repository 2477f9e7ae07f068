//! The value of every stored digest and generated name in table format 3.
//!
//! A value here must not change. If it did, an upgrade would sync apps, end pins or run hooks again.

use coracle_protocol::{
    BuildOptions, Fault, HealthScript, IgnoreRule, ObjectKey, Reference, Render, RenderSettings, Settings, Source,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Digest, Hasher};
use crate::{
    Json,
    app::{AppState, Automation, Reported, render::RenderKey},
    appset::{AppSet, Generated, Removals, SetState},
    diff::{self, Live, ObservedVersions, Present, Snapshot, Summary},
    fixtures::{self, at, commit, placement},
    fleet::{Control, virtual_resources},
    k8s::{
        SyncOptions, discovery,
        object::{
            Desired, Directives, Removal, fingerprint,
            hook::{Phase, mark},
        },
    },
    revision::{Resolution, ResolvedRef},
    scm::PullRequestsState,
    spec::{App, AppDefinition, Deletion, RepositoryDefinition, project::Project, provider::Reporting, read_plugin},
    sync::Outcome,
};

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn hasher() -> Hasher {
    Hasher::new([7; 64])
}

#[track_caller]
fn assert_pinned(digests: &[Digest], expected: &[&str]) {
    assert_eq!(digests.iter().map(Digest::as_str).collect::<Vec<_>>(), expected);
}

/// Together, these sources cover every field, and every optional field both set and unset.
fn sources() -> Vec<Source> {
    let url = "https://git.example.test/shop";
    let variable = |name| json!({"name": name, "value": "1", "code": true});
    let jsonnet = json!({"extVars": [variable("a")], "tlas": [variable("b")], "libs": ["lib"]});
    let helm = json!({
        "releaseName": "release", "namespace": "prod", "valueFiles": ["a.yaml"], "ignoreMissingValueFiles": true,
        "values": "a: 1", "valuesObject": {"b": 2.5}, "parameters": [{"name": "c", "value": "3", "forceString": true}],
        "fileParameters": [{"name": "d", "path": "d.txt"}], "kubeVersion": "1.34", "apiVersions": ["v1"],
        "skipCrds": true, "skipTests": false, "skipSchemaValidation": true, "passCredentials": true,
    });
    let kustomize = json!({
        "namePrefix": "a-", "nameSuffix": "-z", "images": ["web:2"], "replicas": [{"name": "web", "count": 3}],
        "commonLabels": {"a": "1"}, "forceCommonLabels": true, "labelWithoutSelector": false,
        "labelIncludeTemplates": true, "commonAnnotations": {"b": "2"}, "forceCommonAnnotations": false,
        "commonAnnotationsEnvsubst": true, "namespace": "prod", "patches": [{"patch": "[]"}], "components": ["c"],
        "ignoreMissingComponents": true, "kubeVersion": "1.34", "apiVersions": ["v1"],
    });
    let parameters = json!([{"name": "a"}, {"name": "b", "string": "", "array": ["1"], "map": {"k": "v"}}]);
    let plugin = json!({"name": "cue", "env": [{"name": "A", "value": "1"}], "parameters": parameters});
    parse(json!([
        {"repoURL": url},
        {"repoURL": url, "targetRevision": "v1.*", "path": "app", "ref": "values", "tagPrefix": "shop/"},
        {"repoURL": url, "directory": {"recurse": true, "include": "*.yaml", "exclude": "x*", "jsonnet": jsonnet}},
        {"repoURL": url, "chart": "web", "helm": helm},
        {"repoURL": url, "kustomize": kustomize},
        {"repoURL": url, "plugin": plugin},
        {"repoURL": url, "directory": {}, "helm": {}, "kustomize": {}, "plugin": {}},
    ]))
}

fn options() -> SyncOptions {
    parse(json!({
        "createNamespace": true,
        "namespaceMetadata": {"labels": {"a": "1"}, "annotations": {"b": "2"}},
        "takeover": {"reach": "Everybody", "also": "argocd", "spareClientSide": true},
        "propagation": "Orphan",
        "defaults": {
            "wave": -1, "prune": "Confirm", "delete": "Never", "pruneLast": true, "replace": false, "force": true,
            "kindMayBeMissing": false, "skipValidation": true, "ignoreExtraneous": false, "ignoreHealth": true,
        },
    }))
}

/// One resolved ref of each kind. The last one failed to resolve.
fn refs() -> Vec<ResolvedRef> {
    let contents = [
        json!("tree"),
        json!({"prefixedTree": "shop/"}),
        json!({"chart": "web"}),
        json!("file"),
    ];
    let resolved = contents.map(|content| (content, Ok(commit('1'))));
    let all = resolved
        .into_iter()
        .chain([(json!("requests"), Err(Fault::transient("no answer")))]);
    let resolved = |(content, commit)| {
        let reference: Reference =
            parse(json!({"url": "https://git.example.test/base", "target": "main", "content": content}));
        ResolvedRef::own(at(0), Resolution { reference, commit })
    };
    all.map(resolved).collect()
}

fn snapshot() -> Snapshot {
    let resource = json!({"group": "", "version": "v1", "kind": "Secret", "plural": "secrets", "namespaced": true});
    let reads = json!({
        "paths": ["app"], "further_paths": [["values"]], "contents": "abc", "capabilities": false, "commit": true,
        "remotes": [[refs()[2].resolution.reference, "1.2.3"]],
        "lookups": [[{"resource": resource, "namespace": "prod", "name": "db"}, "sha256:0"]],
    });
    let frame = json!({"lines": [["a", "z"], ["whole", null]], "is_hash": true});
    let render: Render = parse(json!({
        "objects": [fixtures::config_map("b"), fixtures::object("v1", "Service", "a"), fixtures::config_map("a")],
        "skipped": ["README.yaml"], "reads": reads, "concealed": true,
        "volatile": [{"kind": "Secret", "name": "db", "fields": {"/data/password": frame}}],
    }));
    Snapshot {
        sources: sources(),
        placement: placement(),
        options: options(),
        render,
    }
}

fn render_settings() -> RenderSettings {
    let spec = json!({
        "version": "v1", "init": {"command": ["a"], "args": ["b"]}, "generate": {"command": ["c"], "args": ["d"]},
        "discover": {"fileName": "e", "find": {"glob": "f", "command": ["g"], "args": ["h"]}}, "preserveFileMode": true,
    });
    let (plugin, _) = read_plugin(&json!({"metadata": {"name": "cue"}, "spec": spec})).unwrap();
    let kustomize = BuildOptions {
        enable_helm: true,
        unrestricted: false,
        reorder: Some("none".into()),
        helm_kube_version: "1.34".into(),
        helm_api_versions: vec!["v1".into()],
    };
    RenderSettings {
        kustomize,
        plugins: vec![plugin],
        ..RenderSettings::default()
    }
}

fn deletion(automatic: bool) -> Deletion {
    Deletion {
        automatic,
        cascade: true,
        by: "admin".into(),
        at: at(1),
    }
}

#[test]
fn the_digests_of_a_render() {
    let snapshot = snapshot();
    let render = snapshot.digest(&hasher());
    let project = Project::named("default", None, &Settings::default()).unwrap();
    let settings = render_settings();
    let key = RenderKey {
        app: &fixtures::app(),
        project: &project,
        settings: &settings,
        placement: &placement(),
        capabilities: Digest::default(),
        hasher: &hasher(),
    };
    let inputs = key.digest(&commit('1'));
    let remotes = AppState {
        remotes: refs(),
        ..AppState::default()
    }
    .remotes_digest(&hasher());
    let content = snapshot.content_digest(&render, &hasher());
    let files_digest = snapshot.files_digest(&commit('1'), &hasher());
    let capabilities = discovery::capabilities(&fixtures::discovery());
    assert_pinned(
        &[render, inputs, remotes, content, files_digest, capabilities],
        &[
            "46eaba56a21eb37b2070c9333486f631",
            "4eeee27b5609611ae1814e12d1e6464e",
            "a38757441573070d3e34cfaa6bf4118f",
            "2ca71fc10774bc11617bf06dec180dfd",
            "90cfe7c781b4f4826702c50732d88a47",
            "c8d4b3d4674181f6f9bace36fe48b60a",
        ],
    );
}

#[test]
fn the_intent_of_a_sync() {
    let intent = |options, deletion: Option<&Deletion>| {
        let mut app: App = fixtures::app();
        app.options = options;
        Automation::intent(&app, &Digest::default(), deletion)
    };
    let other_variants =
        parse(json!({"propagation": "Background", "takeover": {"reach": "Nobody"}, "defaults": {"prune": "Allow"}}));

    let paused_child = virtual_resources::live(&fixtures::definition(), "1", None);
    let directives = Directives {
        prune: Some(Removal::Never),
        ..Directives::default()
    };
    let live = Present {
        uid: paused_child.text("/metadata/uid").into(),
        directives,
        ..fixtures::present()
    };
    let kept = fixtures::surplus(&fixtures::key("Application", "shop"), Live::Present(live));
    assert_pinned(
        &[
            intent(SyncOptions::default(), None),
            intent(options(), Some(&deletion(false))),
            intent(other_variants, Some(&deletion(true))),
            diff::add_protected_children(Digest::default(), &[kept]),
        ],
        &[
            "18101846cb9ab63941ae08d450099cfc",
            "0f594474b6afae00c9c87be7d8f63934",
            "08344ada059622248d69192eaf48fdbe",
            "9c693df69235e03a165909785df2ba85",
        ],
    );
}

#[test]
fn the_digests_of_a_definition() {
    let plain = fixtures::definition();
    let deleted = AppDefinition {
        deletion: Some(deletion(false)),
        ..plain.clone()
    };
    let mut with_lookup = plain.clone();
    with_lookup.manifest.annotate("coracle/helm-lookup", "true");
    assert_pinned(
        &[plain.digest(), deleted.digest(), with_lookup.digest()],
        &[
            "31ca2bb6f5089a327a9081d633b5d164",
            "bf9a800e3a75546078f19e37eb16e8f1",
            "8523ad01761c55b959a5775fdc83fbac",
        ],
    );
}

#[test]
fn the_digests_of_a_comparison() {
    let mut desired = fixtures::desired(&[fixtures::config_map("a")]);
    let (_, mut manifest) = desired.manifests.pop_first().unwrap();
    let plain = manifest.digest(&[], None, &hasher());
    manifest.autoscaled = true;
    manifest.kept = snapshot().render.nondeterministic.remove(0).fields;
    let rule: IgnoreRule = parse(json!({
        "group": "apps", "kind": "Deployment", "name": "web", "namespace": "prod",
        "jsonPointers": ["/a"], "jqPathExpressions": [".b"], "managedFieldsManagers": ["c"],
    }));
    let script = HealthScript {
        source: "return {}".into(),
        open_libs: true,
    };
    let with_rules = manifest.digest(&[&rule], Some(&script), &hasher());

    // Any other order of the key's fields would sort these keys differently.
    let keys = [
        ["a", "d", "d", "d"],
        ["b", "a", "d", "d"],
        ["b", "b", "a", "d"],
        ["b", "b", "b", "a"],
    ];
    let directives = Directives {
        prune: Some(Removal::Confirm),
        ..Directives::default()
    };
    let live = Live::Present(Present {
        directives,
        ..fixtures::present()
    });
    let held = keys.map(|[group, kind, namespace, name]| ObjectKey::new(group, kind, namespace, name));
    let mut held = held.map(|key| fixtures::surplus(&key, live.clone()));
    held.sort_by(|left, right| left.key.cmp(&right.key));
    let held = Summary::new(&held, &Desired::default(), &SyncOptions::default(), false)
        .held
        .unwrap();

    assert_pinned(
        &[plain, with_rules, fingerprint(&manifest.body, &hasher()), held],
        &[
            "827bbedf876139a59ac1d0359ba64bef",
            "d142df188704399dc84911014c64d970",
            "7624c62394aac7a14a158b8d858cf3b1",
            "406dd776fc5aad786cc630d95f9ea916",
        ],
    );
}

#[test]
fn the_digests_of_sets_clusters_and_pull_requests() {
    let versions = [("a".to_owned(), "1".to_owned()), ("b".to_owned(), "2".to_owned())];
    let inputs = SetState::inputs_digest(&json!({"spec": {"generators": []}}), &versions, &json!({"spec": {}}));
    let generation = SetState::generation_digest(&inputs, &refs());
    let removals = Removals {
        held: parse(json!(["web", "team/db"])),
        ..Removals::default()
    };
    let control = Control {
        clusters_known: true,
        problem: Some("forbidden".into()),
        ..Control::default()
    };
    assert_pinned(
        &[
            inputs,
            generation,
            removals.summary().unwrap().0,
            Control::objects_digest(&versions, &versions[..1]),
            control.clusters_digest(&versions),
            PullRequestsState::digest(&commit('1'), true),
        ],
        &[
            "715e07c51649153ca3447072f8a0dca4",
            "a6d08311f6fdcdf0d73711cc6f567d7d",
            "a57de2830dbf84967b2a628e0433e7f7",
            "b922af24d0e2b2169b97febbccb8ea81",
            "f7bfd4d489f2bcf6478c3f84b6d71af1",
            "dbf6b48d2d9afbb9c185ef0b768958fb",
        ],
    );
    let generator = json!({"pullRequest": {"github": {"owner": "team", "repo": "shop"}}});
    let mut template = fixtures::application();
    template.cut("", "apiVersion");
    template.cut("", "kind");
    let mut set = fixtures::object("argoproj.io/v1alpha1", "ApplicationSet", "previews");
    set["spec"] = json!({"generators": [generator], "template": template});
    let set = AppSet::read(&set, &Settings::default(), &mut Vec::new()).unwrap();
    let generated = Generated {
        generator: 0,
        request: Some(7),
        manifest: fixtures::application(),
    };
    let (_, app) = set.wanted(&[generated], &Settings::default()).apps.pop_first().unwrap();
    assert_pinned(
        &[app.provenance.request.unwrap().1],
        &["63864c42adcf5ba08ac891330df9283c"],
    );

    assert_eq!(ObservedVersions::settings_version("v1v2".into(), false), "v1v2");
    assert_eq!(
        ObservedVersions::settings_version("v1v2".into(), true),
        r#""05c3f966dc9eb19ee0a721e5c6db06ae""#
    );
}

#[test]
fn the_digests_that_keep_a_report_from_being_repeated() {
    let mut broken = fixtures::compared();
    broken.attempt.as_mut().unwrap().failure = Some(Fault::permanent("a typo").into());
    let mut reported = Reported::default();
    reported.observe(&broken);

    let mut deployed = AppState {
        operation: Some(fixtures::operation()),
        ..fixtures::compared()
    };
    let blob = fixtures::blob::<()>();
    deployed.snapshot = Some(parse(
        json!({"inputs": "", "basis": "b", "content": "", "render": "", "blob": blob}),
    ));
    deployed.end_operation(&[], Outcome::success(String::new()), &mut Vec::new(), at(1));
    deployed.events(at(1));

    let cause = parse(json!(reported)["cause"].take());
    let announced = parse(json!(deployed.notified)["deployed"].take());
    assert_pinned(
        &[cause, announced],
        &["32a08cf79c3fde6ec2439e4ce738212c", "2fd0a010a6a2f652ddb6bff1857133ed"],
    );
}

#[test]
fn the_names_that_are_left_in_clusters_comments_and_exports() {
    let phases = [
        Phase::PreDelete,
        Phase::PreSync,
        Phase::Sync,
        Phase::PostSync,
        Phase::PostDelete,
        Phase::SyncFail,
    ];
    let expected = [
        "id/PreDelete",
        "id/PreSync",
        "id/Sync",
        "id/PostSync",
        "id/PostDelete",
        "id/SyncFail",
    ];
    assert_eq!(phases.map(|phase| mark("id", phase)), expected);

    // A preview's comment is found again by its first line.
    let secret: RepositoryDefinition = parse(json!({"url": "https://github.com/team/shop", "credential": "sealed"}));
    let reporting = Reporting::of(&secret.url, &[&secret], None).unwrap();
    assert_eq!(reporting.marker(), "<!-- coracle-preview -->");

    let repository: RepositoryDefinition = parse(json!({"url": "https://git.example.test/shop"}));
    assert_eq!(
        repository.exported().text("/metadata/name"),
        "repository-git-example-test-443-shop-6169a4d49b6c"
    );
}

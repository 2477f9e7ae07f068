use std::time::Duration;

use coracle_protocol::{ObjectKey, Revision};

use super::{
    ancestors::{Ancestor, AncestorState, Ancestors, Defined, MAX_ANCESTORS, Parent, rejection},
    hierarchy::ParentState,
};
use crate::{
    app::{AncestorWait, AppState},
    appset::SetState,
    diff::{Resource, Verdict},
    fixtures::{
        annotated, at, commit, commit_logs, definition, digest, failed_attempt, generated, live_with, operation,
        polled, rendered_from, resolved, wanted,
    },
    k8s::{kind::Kind, object::tracking::TRACKING_ID},
    spec::AppDefinition,
};

const FILES: &[&str] = &["envs/*.json"];

#[derive(Debug, PartialEq, Eq)]
enum Wait {
    None,
    Holds,
    Warns,
}

fn named(name: &str) -> AppDefinition {
    AppDefinition {
        name: name.parse().unwrap(),
        ..definition()
    }
}

/// Returns an app that has synced `folder` at commit `number`.
fn synced(number: u8, folder: &str) -> AppState {
    AppState {
        caught_up: true,
        ..rendered_from(&polled(number), folder)
    }
}

/// Returns a parent that has begun to sync commit `number`.
fn syncing(number: u8) -> AppState {
    AppState {
        caught_up: false,
        operation: Some(operation()),
        ..synced(number, "root")
    }
}

/// Returns a definition as its parent's comparison found it.
fn found(kind: Kind, name: &str, verdict: Verdict) -> Resource {
    let key = ObjectKey::new(Kind::GROUP, kind.name(), "argocd", name);
    wanted(&key, live_with(|live| live.verdict = verdict))
}

fn parent(state: AppState, is_paused: bool, resources: Vec<Resource>) -> Ancestor {
    Ancestor {
        definition: named("root"),
        state: AncestorState::Parent(Box::new(Parent::new(state, is_paused, resources))),
    }
}

fn idle_parent(number: u8) -> Ancestor {
    parent(synced(number, "root"), false, Vec::new())
}

fn set(state: SetState) -> Ancestor {
    Ancestor {
        definition: named("all"),
        state: AncestorState::Set(Box::new(state)),
    }
}

/// Returns what a reader sees of the app `shop`, whose stored `state` is from before the `changes`.
fn read(mut state: AppState, chain: Vec<Ancestor>, changes: &[&str]) -> (Revision, Wait) {
    let commit_logs = commit_logs(changes);
    let ancestors = Ancestors::new(chain, commit_logs.clone());
    ancestors.fast_forward_child(&definition(), &mut state, &commit_logs, at(600));
    let wait = match &state.ancestor {
        None => Wait::None,
        Some(wait) if wait.holds => Wait::Holds,
        Some(_) => Wait::Warns,
    };
    (state.revision().unwrap(), wait)
}

/// Like [`read`], for an app that was last written at commit `1`.
fn shown(chain: Vec<Ancestor>, changes: &[&str]) -> (Revision, Wait) {
    read(synced(1, "shop"), chain, changes)
}

#[test]
fn a_child_does_not_wait_for_a_commit_that_leaves_its_ancestors_alone() {
    let chain = vec![idle_parent(1), set(generated(1, FILES))];
    assert_eq!(shown(chain, &["README.md", "other/a.yaml"]), (commit('3'), Wait::None));
}

#[test]
fn a_child_stops_before_the_first_commit_that_its_owner_has_not_seen() {
    let changes = ["README.md", "root/a.yaml", "envs/eu.json", "README.md"];
    assert_eq!(shown(vec![idle_parent(1)], &changes), (commit('2'), Wait::Holds));
    assert_eq!(shown(vec![idle_parent(3)], &changes), (commit('5'), Wait::None));
    assert_eq!(
        shown(vec![set(generated(1, FILES))], &changes),
        (commit('3'), Wait::Holds)
    );
    assert_eq!(
        shown(vec![set(generated(4, FILES))], &changes),
        (commit('5'), Wait::None)
    );
}

#[test]
fn a_waiting_child_still_passes_the_commits_that_its_parent_has_applied() {
    let changes = ["root/a.yaml", "README.md", "root/b.yaml"];
    assert_eq!(shown(vec![idle_parent(2)], &changes), (commit('3'), Wait::Holds));
}

#[test]
fn only_the_child_that_differs_waits_for_its_parents_sync() {
    let with = |resource| {
        let chain = vec![parent(syncing(3), false, vec![resource])];
        shown(chain, &["root/shop.yaml", "README.md"])
    };
    assert_eq!(with(found(Kind::App, "shop", Verdict::Same)), (commit('3'), Wait::None));
    for resource in [
        found(Kind::App, "shop", Verdict::Differs),
        found(Kind::App, "other", Verdict::Same),
        found(Kind::Set, "shop", Verdict::Same),
    ] {
        assert_eq!(with(resource), (commit('1'), Wait::Holds));
    }
}

#[test]
fn a_child_that_the_running_sync_has_written_needs_no_comparison() {
    let mut written = definition();
    written.provenance.operation = Some(operation().id);
    assert!(!Parent::needs_resources(&syncing(2), &[&written]));
    assert!(Parent::needs_resources(&syncing(2), &[&written, &definition()]));
    assert!(!Parent::needs_resources(&synced(2, "root"), &[&definition()]));

    let is_blocked = |state| {
        let ancestors = Ancestors::new(vec![parent(state, false, Vec::new())], commit_logs(&["root/a.yaml"]));
        ancestors.blocking(Kind::App, &written, &[polled(2)], false).is_some()
    };
    assert!(!is_blocked(syncing(2)));
    let mut of_an_older_render = syncing(2);
    of_an_older_render.running_mut().unwrap().render = digest("older");
    assert!(is_blocked(of_an_older_render));
}

#[test]
fn a_child_waits_until_its_set_has_written_all_its_apps() {
    let writing = SetState {
        has_unwritten_apps: true,
        ..generated(2, FILES)
    };
    assert_eq!(shown(vec![set(writing)], &["envs/eu.json"]), (commit('1'), Wait::Holds));
}

#[test]
fn a_child_waits_for_a_set_that_its_parent_has_just_redefined() {
    let mut redefined = generated(1, FILES);
    redefined.attempt.as_mut().unwrap().definition = digest("older");
    let chain = vec![idle_parent(2), set(redefined)];
    assert_eq!(shown(chain, &["root/all.yaml"]), (commit('1'), Wait::Holds));
}

#[test]
fn a_child_goes_on_with_a_warning_if_its_owner_is_stalled() {
    let paused = parent(synced(1, "root"), true, Vec::new());
    assert_eq!(shown(vec![paused], &["root/a.yaml"]), (commit('2'), Wait::Warns));

    let mut failing = generated(2, FILES);
    failing.attempt = failed_attempt("no");
    assert_eq!(shown(vec![set(failing)], &["envs/eu.json"]), (commit('2'), Wait::Warns));
}

#[test]
fn a_child_keeps_its_warning_while_it_waits_for_a_later_commit() {
    let warned = AppState {
        ancestor: Some(AncestorWait::warning("the app `root`", "is failing", at(0))),
        ..synced(1, "shop")
    };
    assert_eq!(
        read(warned, vec![idle_parent(1)], &["root/a.yaml"]),
        (commit('1'), Wait::Warns)
    );
}

#[test]
fn a_ref_is_dated_from_when_a_wait_first_blocked_its_commit() {
    let pending = AncestorWait::after(None, "it", &ParentState::Pending, true, Duration::from_mins(1), at(1));
    let wait = pending.unwrap().with_refs(&[resolved(1, '1')]);
    let backdated = |own| AncestorWait::backdate(Some(&wait), &[own]);
    assert_eq!(backdated(resolved(9, '1')), [resolved(1, '1')]);
    assert_eq!(backdated(resolved(9, '2')), [resolved(9, '2')]);
}

#[test]
fn an_ancestor_that_shares_no_repository_blocks_only_a_dependency() {
    let ancestors = Ancestors::new(vec![set(SetState::default())], commit_logs(&[]));
    let state = |shared| {
        let blocking = ancestors.blocking(Kind::App, &definition(), &[polled(1)], shared);
        blocking.map(|blocking| blocking.state)
    };
    assert_eq!([state(false), state(true)], [None, Some(ParentState::Pending)]);
}

#[test]
fn a_new_definition_is_attributed_only_to_recent_commits_to_an_ancestors_files() {
    let causes = |ancestor, changes: &[&str], timeout| {
        let commit_logs = commit_logs(changes);
        let ancestors = Ancestors::new(vec![ancestor], commit_logs.clone());
        let causes = ancestors.possible_causes(&[polled(1)], &commit_logs, Duration::from_secs(timeout), at(250));
        causes.into_iter().map(|one| one.commit.unwrap()).collect::<Vec<_>>()
    };
    let changes = ["root/a.yaml", "README.md", "root/b.yaml"];
    assert_eq!(causes(idle_parent(4), &changes, 900), [commit('4'), commit('2')]);
    assert_eq!(causes(idle_parent(4), &changes, 100), [commit('4')]);
    assert!(causes(idle_parent(1), &["README.md", "other/a.yaml"], 900).is_empty());

    let mut on_head = generated(3, FILES);
    on_head.refs[0].resolution.reference.target = "HEAD".into();
    assert_eq!(causes(set(on_head), &["envs/eu.json", "README.md"], 900), [commit('2')]);
}

#[test]
fn a_cycle_or_too_many_owners_is_rejected_but_an_app_may_manage_itself() {
    let owned = |name: &str, parent: &str| -> Defined {
        let id = format!("{parent}:argoproj.io/Application:argocd/{name}");
        let manifest = annotated(definition().manifest, TRACKING_ID, id);
        (Kind::App, AppDefinition::new(name.parse().unwrap(), manifest))
    };
    let rejects = |owners: &[Defined]| rejection(owners, Kind::App, &"a".parse().unwrap());
    assert_eq!(
        rejects(&[owned("b", "c"), owned("c", "a")]).as_deref(),
        Some("it would make a cycle: a -> c -> b -> a")
    );
    assert_eq!(rejects(&[owned("a", "a")]), None);

    let deep: Vec<_> = (0..MAX_ANCESTORS)
        .map(|level| owned(&format!("p{level}"), &format!("p{}", level + 1)))
        .collect();
    assert!(rejects(&deep).unwrap().contains("nested"));
    assert_eq!(rejects(&deep[1..]), None);
}

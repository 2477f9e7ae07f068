use coracle_protocol::{CommitFacts, CommitNote, Revision};

use super::SetState;
use crate::{
    app::AncestorWait,
    fixtures::{at, commit, commit_logs, failed_attempt, generated, polled},
    revision::{
        Change, ChangedPaths,
        commit_log::{CommitLogs, Need, Until},
    },
};

const FILES: &[&str] = &["envs/*.json"];

/// Returns what the last poll asks of the set, and the commit that the set is fast-forwarded to.
fn after(mut set: SetState, commit_logs: &CommitLogs) -> (Need, Revision) {
    let (key, subscription) = set.following().pop_first().unwrap();
    let commit_log = &commit_logs[&key];
    let need = subscription.need(&[commit_log[0].resolution.clone()], commit_log);
    set.fast_forward(commit_logs, Until::Latest);
    (need, set.refs.remove(0).resolution.commit.unwrap())
}

#[test]
fn a_set_skips_commits_that_change_only_files_which_it_does_not_read() {
    let commits = commit_logs(&["apps/shop/a.yaml", "envs/README.md"]);
    assert_eq!(after(generated(1, FILES), &commits), (Need::Nothing, commit('3')));
    assert_eq!(after(generated(1, &[]), &commits), (Need::Nothing, commit('3')));
}

#[test]
fn a_set_stops_before_a_commit_to_one_of_its_files_or_to_any_folder() {
    for path in ["envs/eu.json", "envs/eu/prod.json", "apps/new/"] {
        let commits = commit_logs(&["README.md", path, "README.md"]);
        assert_eq!(
            after(generated(1, FILES), &commits),
            (Need::Render, commit('2')),
            "{path}"
        );
    }
    let new_folder = commit_logs(&["apps/new/"]);
    assert_eq!(after(generated(1, &[]), &new_folder), (Need::Render, commit('1')));
}

#[test]
fn a_set_is_woken_for_a_commit_with_too_many_files_to_list() {
    let mut commits = commit_logs(&["README.md"]);
    let changed = ChangedPaths {
        paths: (0..1000).map(|number| format!("envs/{number}.json")).collect(),
        has_folders: false,
    };
    let change = Change::new(CommitNote::new(commit('2'), &CommitFacts::default()), &changed);
    commits.values_mut().next().unwrap()[1].change = Some(Box::new(change));
    assert_eq!(after(generated(1, FILES), &commits), (Need::Render, commit('1')));
}

#[test]
fn a_set_that_does_not_know_what_it_depends_on_is_woken_for_every_commit() {
    let mut sets = [(); 4].map(|()| generated(1, FILES));
    sets[0].globs = None;
    sets[1].attempt = failed_attempt("no");
    sets[2].ancestor = Some(AncestorWait {
        message: "the app `root` is paused".into(),
        since: at(0),
        holds: false,
        refs: Vec::new(),
    });
    let mut other_branch = polled(1);
    other_branch.resolution.reference.target = "release".into();
    sets[3].refs.push(other_branch);
    for (index, set) in sets.into_iter().enumerate() {
        let found = after(set, &commit_logs(&["README.md"]));
        assert_eq!(found, (Need::Render, commit('1')), "set {index}");
    }
}

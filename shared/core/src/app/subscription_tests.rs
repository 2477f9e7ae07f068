use coracle_protocol::{CommitFacts, CommitNote, Fault, Revision};

use super::{AppState, HierarchyRole};
use crate::{
    fixtures::{at, commit_logs, failed_attempt, rendered_from, resolved},
    revision::{
        Change, ChangedPaths, RepoSubscription, Resolution, ResolvedRef,
        commit_log::{MOST_BYTES, Need, Until, entry_missing_paths, older_entries, unconfirmed_repositories},
    },
};

const FILES: [&str; 5] = ["a/x", "a/y", "b/x", "b/c/x", "z"];

fn id(number: usize) -> Revision {
    format!("{number:040}").try_into().unwrap()
}

fn at_commit(number: usize) -> Resolution {
    Resolution {
        commit: Ok(id(number)),
        ..resolved(0, '1').resolution
    }
}

fn subscription(app: &AppState) -> RepoSubscription {
    app.following().pop_first().unwrap().1
}

/// Simulates a repository and its polls. A commit is a version number for each file.
struct FakeRepository {
    commits: Vec<[u8; FILES.len()]>,
    commit_log: Vec<ResolvedRef>,
    time: i64,
}

impl FakeRepository {
    fn new() -> Self {
        Self {
            commits: vec![Default::default()],
            commit_log: vec![at_commit(0).by_poll(at(0))],
            time: 0,
        }
    }

    fn files(&self, commit: &Revision) -> [u8; FILES.len()] {
        self.commits[commit.as_str().parse::<usize>().unwrap()]
    }

    fn commit(&mut self, file: usize) -> Resolution {
        let mut files = *self.commits.last().unwrap();
        files[file] = files[file].wrapping_add(1);
        self.commits.push(files);
        at_commit(self.commits.len() - 1)
    }

    fn poll(&mut self, found: &Resolution, apps: &[AppState], can_fetch: bool) -> Vec<Need> {
        let subscriptions: Vec<_> = apps.iter().map(subscription).collect();
        let subscriptions: Vec<_> = subscriptions.iter().collect();
        let all = [found.clone()];
        let mut earlier = older_entries(&self.commit_log, &all, &subscriptions);
        if let Some(at) = entry_missing_paths(&earlier, found, &subscriptions).filter(|_| can_fetch) {
            let [from, to] = [&earlier[at].resolution, found].map(|one| one.commit.clone().unwrap());
            let changed = (0..FILES.len()).filter(|file| self.files(&from)[*file] != self.files(&to)[*file]);
            let changed = ChangedPaths {
                paths: changed.map(|file| FILES[file].to_owned()).collect(),
                has_folders: false,
            };
            earlier[at].change = Some(Box::new(Change::new(
                CommitNote::new(to, &CommitFacts::default()),
                &changed,
            )));
        }
        self.time += 1;
        let latest = found.clone().by_poll(at(self.time));
        self.commit_log = [vec![latest], earlier].concat();
        subscriptions
            .iter()
            .map(|one| one.need(&all, &self.commit_log))
            .collect()
    }

    fn fast_forwards(&self, app: &AppState) -> Revision {
        let mut app = app.clone();
        app.fast_forward(
            &[(at_commit(0).repository(), self.commit_log.clone())].into(),
            Until::Latest,
        );
        app.revision().unwrap()
    }
}

#[test]
fn slow_an_app_fast_forwards_over_commits_that_leave_its_files_alone_and_is_woken_for_others() {
    let paths = ["a", "a/x", "b", "b/c", "z", "none"];
    let mut skipped = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut polls = FakeRepository::new();
        let mut apps = paths.map(|path| rendered_from(&polls.commit_log[0], path));
        for _ in 0..40 {
            let found = match random.u8(..10) {
                0 => Resolution {
                    commit: Err(Fault::transient("down")),
                    ..at_commit(0)
                },
                1 | 2 => at_commit(random.usize(..polls.commits.len())),
                _ => (0..random.usize(1..3))
                    .map(|_| polls.commit(random.usize(..FILES.len())))
                    .last()
                    .unwrap(),
            };
            let needs = polls.poll(&found, &apps, random.u8(..10) > 0);
            for ((own, path), need) in apps.iter_mut().zip(paths).zip(needs) {
                let read = |commit: &Revision| {
                    let files = FILES.into_iter().zip(polls.files(commit));
                    files.filter(|(file, _)| file.starts_with(path)).collect::<Vec<_>>()
                };
                let shown = polls.fast_forwards(own);
                assert_eq!(read(&shown), read(&own.revision().unwrap()), "seed {seed}");
                if let Ok(head) = &found.commit {
                    assert!(need != Need::Nothing || shown == *head, "seed {seed}");
                    let lacks = subscription(own).lacks(&found, &polls.commit_log);
                    assert!(
                        if lacks {
                            shown != *head
                        } else {
                            read(&shown) == read(head)
                        },
                        "seed {seed}"
                    );
                    skipped += usize::from(shown != own.revision().unwrap());
                    // Some wake-ups are lost.
                    if need != Need::Nothing && random.u8(..4) > 0 {
                        *own = rendered_from(&polls.commit_log[0], path);
                    }
                }
            }
        }
    }
    assert!(skipped > 2_000, "only {skipped} commits were passed over");
}

#[test]
fn an_app_is_woken_before_its_commit_drops_out_of_the_bounded_commit_log() {
    let mut polls = FakeRepository::new();
    let apps = [rendered_from(&polls.commit_log[0], "a")];
    let mut seen = Vec::new();
    for _ in 0..200 {
        let found = polls.commit(4);
        seen.extend(polls.poll(&found, &apps, true));
        assert!(polls.commit_log.len() <= MOST_BYTES / 512 + 1);
    }
    assert!(seen.iter().filter(|need| **need == Need::Nothing).count() > 90);
    seen.dedup();
    assert_eq!(seen, [Need::Nothing, Need::Notice, Need::Render]);
}

#[test]
fn an_app_is_not_fast_forwarded_if_its_revision_could_then_mislead() {
    let mut polls = FakeRepository::new();
    let plain = rendered_from(&polls.commit_log[0], "a");
    let mut failing = plain.clone();
    failing.attempt = failed_attempt("no");
    let apps = vec![
        plain.clone(),
        AppState {
            hierarchy_role: HierarchyRole::Child,
            ..plain.clone()
        },
        AppState {
            hierarchy_role: HierarchyRole::Parent,
            ..plain.clone()
        },
        AppState {
            remotes: plain.refs.clone(),
            ..plain.clone()
        },
        failing,
        // This app has resolved the branch since the poll, and saw it reset to the old commit.
        AppState {
            refs: vec![ResolvedRef {
                at: at(9),
                by_poll: false,
                ..plain.refs[0].clone()
            }],
            ..plain
        },
    ];
    let found = polls.commit(4);
    let needs = polls.poll(&found, &apps, true);
    assert_eq!(
        needs,
        [
            Need::Nothing,
            Need::Nothing,
            Need::Render,
            Need::Render,
            Need::Render,
            Need::Nothing
        ]
    );
    assert_eq!(
        apps.iter().map(|app| polls.fast_forwards(app)).collect::<Vec<_>>(),
        [1, 1, 0, 0, 0, 0].map(id)
    );
}

#[test]
fn a_repository_is_polled_again_if_it_may_have_skipped_an_app_on_a_stale_subscription() {
    let seen = |number, by_poll| ResolvedRef {
        by_poll,
        ..at_commit(number).by_poll(at(0))
    };
    let before = rendered_from(&seen(0, true), "a").following();
    let mut failing = rendered_from(&seen(1, false), "b");
    failing.attempt = failed_attempt("no");
    let is_polled_again = |after: AppState| !after.needs_repoll(&before).is_empty();
    assert!(!is_polled_again(rendered_from(&seen(0, false), "a")));
    assert!(!is_polled_again(rendered_from(&seen(1, true), "a")));
    assert!(!is_polled_again(failing));
    assert!(is_polled_again(rendered_from(&seen(1, false), "a")));
    assert!(is_polled_again(rendered_from(&seen(0, true), "b")));
    assert!(is_polled_again(AppState {
        snapshot: None,
        ..rendered_from(&seen(0, true), "a")
    }));
}

#[test]
fn only_the_last_poll_of_the_same_ref_confirms_a_subscribers_commit() {
    let commit_logs = commit_logs(&["README.md"]);
    let is_confirmed = |own: ResolvedRef| unconfirmed_repositories(&[&own], &commit_logs).is_empty();
    let mut other_branch = resolved(0, '2');
    other_branch.resolution.reference.target = "release".into();
    assert_eq!(
        [resolved(0, '1'), resolved(0, '2'), resolved(0, '3'), other_branch].map(is_confirmed),
        [false, true, false, false]
    );
}

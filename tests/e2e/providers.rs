//! The adapter for GitHub and GitLab, against the fakes of both.

use std::{sync::Arc, time::Duration};

use coracle_host::SystemClock;
use coracle_protocol::{
    CommitStatus, Fault, GitHubApp, GitProvider, Merge, Permission, ProviderAccess, PullRequest, RepoAccess,
    RepoCredential, RepoSignIn, Revision, Secret, StatusState, Trust,
};
use coracle_report::{Comment, ProviderError, Providers, RemoteProviders};
use coracle_rig::{FakeProvider, Kube, Repo, Site, TlsFront, find_canary, scratch_dir, unique_repo, wait_for};
use coracle_source::{PluginRunner, RemoteSources, Sources};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::source::Everywhere;

pub(crate) const BOTH: [GitProvider; 2] = [GitProvider::GitHub, GitProvider::GitLab];
const MARKER: &str = "<!-- coracle -->";

/// A repository with one commit, its fake Git provider, and the adapter signed in with the token.
pub(crate) struct Hosting {
    pub(crate) repo: Repo,
    pub(crate) fake: FakeProvider,
    pub(crate) commit: String,
    access: ProviderAccess,
    providers: RemoteProviders,
    runtime: Runtime,
}

impl Hosting {
    pub(crate) fn new(provider: GitProvider) -> Self {
        let repo = unique_repo(if provider == GitProvider::GitLab {
            "team/web/shop"
        } else {
            "team/shop"
        });
        let commit = repo.write("a", "1").push("first").commit;
        let fake = FakeProvider::start(provider, &repo);
        let access = ProviderAccess {
            provider,
            api: fake.api().parse().unwrap(),
            path: fake.path(),
            token: Some(Secret::new(fake.token())),
            app: None,
            trust: Trust::default(),
        };
        Self {
            repo,
            fake,
            commit,
            access,
            providers: RemoteProviders::new(Arc::new(SystemClock)),
            runtime: Runtime::new().unwrap(),
        }
    }

    fn run<T>(&self, call: impl Future<Output = Result<T, ProviderError>>) -> Result<T, ProviderError> {
        self.runtime
            .block_on(call)
            .inspect_err(|provider_error| assert_eq!(find_canary(&provider_error.fault.message), None))
    }

    fn set(&self, commit: &str, state: StatusState, description: &str) -> Result<(), ProviderError> {
        let commit = Revision::commit(commit).unwrap();
        let status = CommitStatus {
            state,
            description: description.into(),
        };
        self.run(
            self.providers
                .set_status(&self.access, &commit, "coracle/shop", &status),
        )
    }

    pub(crate) fn succeed(&self) -> Result<(), ProviderError> {
        self.set(&self.commit, StatusState::Success, "Synced")
    }

    fn requests(&self, state: Option<&str>) -> Result<Vec<PullRequest>, ProviderError> {
        self.run(self.providers.requests(&self.access, state))
    }

    fn numbers(&self, state: Option<&str>) -> Vec<u64> {
        self.requests(state)
            .unwrap()
            .iter()
            .map(|request| request.number)
            .collect()
    }

    /// Returns the trial merge. GitHub has it only on the second request.
    fn merge(&self, number: u64) -> Merge {
        let ask = || self.run(self.providers.merge(&self.access, number)).unwrap();
        if self.access.provider == GitProvider::GitHub {
            assert_eq!(ask(), Merge::NotYet);
        }
        ask()
    }

    pub(crate) fn comment(&self, request: u64, text: &str, known: Option<u64>) -> Result<u64, ProviderError> {
        let body = format!("{MARKER}\n{text}");
        self.run(self.providers.comment(
            &self.access,
            &Comment {
                request,
                marker: MARKER,
                body: &body,
                known,
            },
        ))
    }

    /// Pushes a file to a branch, and goes back to `main`.
    fn push(&self, branch: &str, file: &str, content: &str) -> String {
        let commit = self.repo.switch(branch).write(file, content).push("change").commit;
        self.repo.switch("main");
        commit
    }

    pub(crate) fn open(&self) -> u64 {
        self.push("topic", "b", "1");
        self.fake.open("topic", "main")
    }

    /// Returns each comment: whether it is Coracle's, its text after the marker, and how often it was edited.
    fn thread(&self, number: u64) -> Vec<(bool, String, usize)> {
        let comments = self.fake.comments(number).into_iter();
        comments
            .map(|it| (it.ours, it.body.trim_start_matches(MARKER).trim().to_owned(), it.edits))
            .collect()
    }
}

#[track_caller]
pub(crate) fn assert_permanent<T: std::fmt::Debug>(result: Result<T, ProviderError>, expected: &str) {
    let ProviderError { fault, retry_after } = result.unwrap_err();
    assert!(
        !fault.transient && retry_after.is_none() && fault.message.contains(expected),
        "{expected:?} in {fault:?}"
    );
}

#[test]
fn each_state_is_sent_in_the_providers_spelling_with_a_description_that_it_accepts() {
    use StatusState::{Abandoned, Failure, Pending, Success};
    for (provider, words, start) in [
        (
            GitProvider::GitHub,
            &["pending", "pending", "error", "pending", "failure", "success"][..],
            "a béé",
        ),
        // GitLab refuses the repeated state.
        (
            GitProvider::GitLab,
            &["running", "canceled", "running", "failed", "success"],
            "a🚀 béé",
        ),
    ] {
        let host = Hosting::new(provider);
        for state in [Pending, Pending, Abandoned, Pending, Failure, Success] {
            host.set(&host.commit, state, &format!("a🚀\nb{}", "é".repeat(300)))
                .unwrap();
        }
        let statuses = host.fake.statuses(&host.commit);
        assert_eq!(statuses.iter().map(|status| &status.state).collect::<Vec<_>>(), words);
        let first = &statuses[0];
        assert!(
            first.context == "coracle/shop" && first.description.starts_with(start),
            "{first:?}"
        );
        assert_eq!(first.description.chars().count(), provider.longest_description());
        assert_eq!(host.fake.calls().iter().filter(|call| call.is_write()).count(), 6);
        let unknown = if provider == GitProvider::GitHub {
            "422: No commit found"
        } else {
            "404 Commit Not Found"
        };
        assert_permanent(host.set(&"a".repeat(40), Success, ""), unknown);
    }
}

#[test]
fn on_gitlab_a_commit_on_no_branch_gets_the_ref_of_its_merge_request_or_its_tag() {
    let host = Hosting::new(GitProvider::GitLab);
    let refs = |commit: &str| {
        for state in [StatusState::Pending, StatusState::Success] {
            host.set(commit, state, "").unwrap();
        }
        host.fake
            .statuses(commit)
            .into_iter()
            .map(|status| status.reference.unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(refs(&host.push("own", "b", "1")), ["own"; 2]);
    let forked = host.push("theirs", "b", "2");
    host.fake.open_from_fork("theirs", "main");
    assert_eq!(refs(&forked), ["refs/merge-requests/1/head"; 2]);

    let [tagged, orphan] = ["release", "gone"].map(|branch| host.push(branch, branch, "1"));
    host.repo.switch("release").tag("v1");
    for branch in ["release", "gone"] {
        host.repo.delete_branch(branch);
    }
    assert_eq!(refs(&tagged), ["v1"; 2]);
    assert_permanent(
        host.set(&orphan, StatusState::Success, ""),
        "no branch, tag or open merge request holds",
    );
}

#[test]
fn pull_requests_are_read_from_every_page_and_none_is_lost_when_another_closes_meanwhile() {
    for provider in BOTH {
        let mut host = Hosting::new(provider);
        let heads = ["topic", "theirs"].map(|branch| host.push(branch, branch, "1"));
        host.fake
            .label(host.fake.open_from_fork("theirs", "main"), &["preview", "a,b"]);
        for _ in 2..=6 {
            host.fake.open("topic", "main");
        }
        host.fake.close(4);
        let requests = host.requests(None).unwrap();
        let expected = PullRequest {
            number: 1,
            title: "Merge theirs".into(),
            author: "dev".into(),
            branch: "theirs".into(),
            target_branch: "main".into(),
            head: Revision::commit(&heads[1]).unwrap(),
            labels: vec!["preview".into(), "a,b".into()],
            from_fork: true,
        };
        assert_eq!(requests[0], expected);
        assert!(
            requests[1..]
                .iter()
                .all(|request| !request.from_fork && request.head.as_str() == heads[0])
        );
        host.fake.close_between_pages(2);
        assert_eq!(host.numbers(None), [1, 2, 3, 5, 6]);

        // Anyone may read a public repository's pull requests.
        host.access.token = None;
        assert_eq!(host.numbers(None), [1, 3, 5, 6]);
        if provider == GitProvider::GitLab {
            host.access.path = FakeProvider::PROJECT_ID.to_string();
            assert_eq!(host.numbers(Some("closed")), [2, 4]);
            assert_permanent(host.requests(Some("all&x=y")), "state does not have a valid value");
        }
        host.repo.require_token(Some("CANARY"));
        assert_permanent(host.requests(None), "register a token");
    }
}

#[test]
fn the_trial_merge_follows_both_branches_until_they_conflict_or_the_pull_request_closes() {
    for (provider, folder) in [(GitProvider::GitHub, "pull"), (GitProvider::GitLab, "merge-requests")] {
        let host = Hosting::new(provider);
        let number = host.open();
        let assert_merges = |base: &str| {
            let Merge::Commit { commit, default_branch } = host.merge(number) else {
                panic!("it does not merge")
            };
            host.repo
                .git(&["fetch", "origin", &format!("refs/{folder}/{number}/merge")])
                .success();
            let shown = host
                .repo
                .git(&["show", "--no-patch", "--format=%H %P", "FETCH_HEAD"])
                .success();
            assert_eq!(shown.trim(), format!("{commit} {base} {}", host.fake.update(number)));
            assert_eq!(default_branch, "main");
        };
        assert_merges(&host.commit);
        host.push("topic", "b", "2");
        assert_merges(&host.commit);
        assert_merges(&host.push("main", "a", "2"));
        host.push("main", "b", "other");
        assert_eq!(host.merge(number), Merge::Conflict);
        host.fake.close(number);
        assert_eq!(host.run(host.providers.merge(&host.access, number)), Ok(Merge::Closed));
        assert_permanent(host.run(host.providers.merge(&host.access, 99)), "HTTP 404");
    }
}

#[test]
fn only_our_own_comment_is_edited_on_whichever_page_it_is() {
    for provider in BOTH {
        let host = Hosting::new(provider);
        let number = host.open();
        let theirs = ["one", "two", "three"].map(|text| {
            host.fake.comment_as_stranger(number, &format!("{MARKER}\n{text}"));
            (false, text.to_owned(), 0)
        });
        let id = host.comment(number, "first", None).unwrap();
        assert_eq!(host.comment(number, "second", None), Ok(id));
        let calls = host.fake.calls().len();
        assert_eq!(
            (host.comment(number, "third", Some(id)), host.fake.calls().len()),
            (Ok(id), calls + 1)
        );
        assert_eq!(
            host.thread(number),
            [&theirs[..], &[(true, "third".into(), 2)]].concat()
        );

        host.fake.delete_comment(id);
        assert_ne!(host.comment(number, "again", Some(id)).unwrap(), id);
        assert_eq!(
            host.thread(number),
            [&theirs[..], &[(true, "again".into(), 0)]].concat()
        );
    }
}

#[test]
fn a_comment_whose_reply_was_lost_is_found_and_not_written_twice() {
    for provider in BOTH {
        let host = Hosting::new(provider);
        let number = host.open();
        let body = format!("{MARKER}\nfirst");
        host.fake.hold_next_write();
        let access = host.access.clone();
        let dying = host.runtime.spawn(async move {
            let comment = Comment {
                request: number,
                marker: MARKER,
                body: &body,
                known: None,
            };
            RemoteProviders::new(Arc::new(SystemClock))
                .comment(&access, &comment)
                .await
        });
        wait_for("the write", || host.fake.is_holding());
        assert!(!dying.is_finished());
        dying.abort();
        host.comment(number, "second", None).unwrap();
        assert_eq!(host.thread(number), [(true, "second".into(), 1)]);
    }
}

#[test]
fn a_github_app_gets_a_token_for_just_the_requested_permissions_and_finds_its_own_comment() {
    let mut host = Hosting::new(GitProvider::GitHub);
    let app = coracle_rig::GitHubApp::start();
    let cache = scratch_dir("cache");
    host.fake.install(&app);
    let key = Secret::new(std::fs::read_to_string(app.key_file()).unwrap());
    let id = coracle_rig::GitHubApp::ID.to_owned();
    let access = RepoAccess {
        credential: Some(RepoCredential {
            username: String::new(),
            password: key,
        }),
        sign_in: RepoSignIn::GitHubApp(GitHubApp {
            id: id.clone(),
            installation: None,
            api: None,
        }),
        ..RepoAccess::default()
    };
    let sources = RemoteSources::new(cache.path().into(), PluginRunner::Disabled, Arc::new(SystemClock));
    let token = |host: &Hosting, rights: &[Permission]| -> Result<Secret, Fault> {
        let url = host.repo.url().parse().unwrap();
        host.runtime
            .block_on(sources.app_token(&url, &host.access.api, &access, rights, Arc::new(Everywhere(None))))
    };
    let number = host.open();
    host.access.app = Some(id);
    host.access.token = Some(token(&host, &[Permission::WriteStatuses]).unwrap());
    host.succeed().unwrap();
    assert_permanent(host.comment(number, "", None), "`Pull requests: write`");

    host.access.token = Some(token(&host, &[Permission::WriteRequests, Permission::ReadRequests]).unwrap());
    assert_permanent(host.succeed(), "`Commit statuses: write`");
    host.fake.comment_as_stranger(number, MARKER);
    let comment = host.comment(number, "first", None).unwrap();
    host.access.app = Some("Iv1.42".into());
    assert_eq!(host.comment(number, "second", None), Ok(comment));
    assert_eq!(
        host.thread(number),
        [(false, String::new(), 0), (true, "second".into(), 1)]
    );

    assert_eq!(token(&host, &[Permission::WriteRequests]).ok(), host.access.token);
    token(&host, &[]).unwrap();
    let issued = [
        json!({"statuses": "write"}),
        json!({"pull_requests": "write"}),
        json!({"metadata": "read"}),
    ];
    assert_eq!(app.permissions_issued(), issued);
    app.withhold("repository_hooks");
    assert_permanent(
        token(&host, &[Permission::WriteHooks]).map_err(ProviderError::from),
        "`repository_hooks: write`",
    );
}

#[test]
fn a_refusal_says_whether_and_when_to_try_again_and_is_not_repeated() {
    for (provider, permission) in [
        (GitProvider::GitHub, "`Commit statuses: write`"),
        (GitProvider::GitLab, "the scope `api`"),
    ] {
        let mut host = Hosting::new(provider);
        let transient = |host: &Hosting| {
            let ProviderError { fault, retry_after } = host.succeed().unwrap_err();
            assert!(fault.transient, "{fault}");
            retry_after.map(|wait| wait.as_secs())
        };
        host.fake.set_down(true);
        assert_eq!(transient(&host), None);
        host.fake.set_down(false);
        host.fake.limit_next_writes(1, Duration::from_secs(17));
        assert_eq!(transient(&host), Some(17));
        host.fake.set_writable(false);
        assert_permanent(host.succeed(), permission);
        host.access.token = Some(Secret::new("CANARY-revoked"));
        assert_permanent(host.succeed(), "replace the token");
        host.fake.use_up_allowance(Duration::from_mins(20));
        assert!(transient(&host).is_some_and(|wait| (1100..=1202).contains(&wait)));
        assert_eq!(
            (host.fake.calls().len(), host.fake.statuses(&host.commit).len()),
            (5, 0)
        );

        let closed = coracle_rig::Port::reserve();
        host.access.api = closed.url().parse().unwrap();
        assert_eq!(transient(&host), None);
    }
}

#[test]
fn a_renamed_repository_is_followed_but_the_token_never_leaves_the_host() {
    for provider in BOTH {
        let mut host = Hosting::new(provider);
        let number = host.open();
        host.fake.rename("team/store");
        assert_eq!(host.numbers(None), [number]);
        match provider {
            GitProvider::GitHub => assert_eq!((host.succeed(), host.fake.statuses(&host.commit).len()), (Ok(()), 1)),
            GitProvider::GitLab => assert_permanent(host.succeed(), "moved projects"),
        }

        let api = Site::start();
        let elsewhere = Site::start();
        let route = if provider == GitProvider::GitHub {
            "repos/a/b/pulls"
        } else {
            "projects/a%2Fb/merge_requests"
        };
        host.access.api = api.url("").parse().unwrap();
        host.access.path = "a/b".into();
        api.redirect(route, &elsewhere.url(route));
        assert_permanent(host.requests(None), "redirects to another host");
        api.redirect(route, &api.url(route));
        assert_permanent(host.requests(None), "redirects more than 5 times");
        api.put(route, "<html>Sign in</html>");
        assert_permanent(host.requests(None), "does not answer as");
        api.put(route, vec![b' '; (32 << 20) + 1]);
        assert_permanent(host.requests(None), "more than the limit of 32 MiB");
        host.access.path = "a/..".into();
        assert_permanent(host.requests(None), "is not the path of a repository");
        assert_eq!(elsewhere.visits(), []);
    }
}

#[test]
fn a_private_ca_is_trusted_only_where_it_is_configured() {
    for provider in BOTH {
        let mut host = Hosting::new(provider);
        let front = TlsFront::start(Kube::shared(), &host.fake.api());
        host.access.api = front.url().parse().unwrap();
        assert_permanent(host.succeed(), "not from a trusted authority");
        let authorities = std::fs::read_to_string(front.ca_file()).unwrap();
        for trust in [
            Trust {
                authorities,
                ..Trust::default()
            },
            Trust {
                anyone: true,
                ..Trust::default()
            },
        ] {
            host.access.trust = trust;
            host.succeed().unwrap();
        }
        assert_eq!(host.fake.statuses(&host.commit).len(), 2);
    }
}

#[test]
fn a_result_also_ends_the_gitlab_pipeline_that_a_later_one_has_superseded() {
    let hosting = Hosting::new(GitProvider::GitLab);
    hosting.set(&hosting.commit, StatusState::Pending, "Deploying").unwrap();
    hosting.fake.start_pipeline();
    hosting.succeed().unwrap();
    let all: Vec<_> = hosting
        .fake
        .statuses(&hosting.commit)
        .into_iter()
        .map(|one| (one.pipeline, one.state))
        .collect();
    assert_eq!(
        all,
        [(1, "running".into()), (2, "success".into()), (1, "success".into())]
    );
}

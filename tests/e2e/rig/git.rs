use std::thread;

use coracle_rig::{Answer, GitHost, Push, Repo, http_client, unique, unique_repo, wait_for};

fn repo_with_a_commit() -> (Repo, Push) {
    let repo = unique_repo("team/repo");
    let push = repo.write("app/a.yaml", "a: 1\n").push("First");
    (repo, push)
}

fn greeting_status(url: &str) -> u16 {
    http_client()
        .get(format!("{url}/info/refs?service=git-upload-pack"))
        .send()
        .unwrap()
        .status()
        .as_u16()
}

#[test]
fn a_private_repository_needs_its_token() {
    let repo = GitHost::shared().private_repo(&unique("team/private"), "sesame");
    let push = repo.push("First");
    let as_user = |password: &str| repo.git(&["ls-remote", &repo.url().replace("//", &format!("//git:{password}@"))]);
    assert_eq!(greeting_status(repo.url()), 401);
    assert!(as_user("wrong").stderr.contains("Authentication failed"));
    assert!(as_user("sesame").success().contains(&push.commit));
}

#[test]
fn lookups_and_fetches_are_counted_in_either_protocol() {
    for protocol in ["protocol.version=0", "protocol.version=2"] {
        let (repo, _) = repo_with_a_commit();
        let counts = || (repo.traffic().ref_lookups, repo.traffic().fetches);
        repo.git(&["-c", protocol, "ls-remote", repo.url()]).success();
        assert_eq!(counts(), (1, 0), "{protocol}");
        repo.git(&["-c", protocol, "clone", repo.url(), "copy"]).success();
        assert_eq!(counts(), (2, 1), "{protocol}");
        assert!(repo.dir().join("copy/app/a.yaml").exists());
    }
}

#[test]
fn branches_and_tags_move_as_reported() {
    let (repo, first) = repo_with_a_commit();
    let light = repo.tag("v1");
    let second = repo.switch("next").remove("app").push("Second");
    let annotated = repo.annotated_tag("v2");
    repo.set_default_branch("next");
    let deleted = repo.delete_branch("main");

    assert_eq!((&*first.before, &light.after), (Push::NOTHING, &first.commit));
    assert_eq!(
        (&deleted.before, &*deleted.after, &*deleted.default_branch),
        (&first.commit, Push::NOTHING, "next")
    );
    assert_eq!(annotated.commit, second.commit);
    let one = first.commit;
    let two = second.commit;
    let tag = annotated.after;
    assert_eq!(
        repo.git(&["ls-remote", repo.url()]).success(),
        format!(
            "{two}\tHEAD\n{two}\trefs/heads/next\n{one}\trefs/tags/v1\n{tag}\trefs/tags/v2\n{two}\trefs/tags/v2^{{}}\n"
        )
    );
}

#[test]
fn a_repository_can_be_missing_broken_or_silent() {
    assert_eq!(greeting_status(&GitHost::shared().url("team/missing")), 404);
    let (repo, _) = repo_with_a_commit();
    repo.answer(Answer::Status(500));
    assert_eq!(greeting_status(repo.url()), 500);

    repo.answer(Answer::Never);
    thread::scope(|scope| {
        let held = scope.spawn(|| greeting_status(repo.url()));
        wait_for("the request to arrive", || repo.traffic().requests == 2);
        // Only a request that was still held can get this answer.
        repo.answer(Answer::Status(503));
        assert_eq!(held.join().unwrap(), 503);
    });
}

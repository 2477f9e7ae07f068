//! The Git client against OpenSSH and Git as they are installed.

use std::{fs, sync::Arc};

use coracle_host::SystemClock;
use coracle_protocol::{Content, Fault, Reference, RepoAccess, RepoCredential, RepoSignIn, RepoUrl, Revision, Secret};
use coracle_rig::{Repo, Sshd, scratch_dir, unique_repo};
use coracle_source::{CredentialProvider, PluginRunner, RemoteSources, Sources};
use tempfile::TempDir;
use tokio::runtime::Runtime;

struct Access(RepoAccess);

#[async_trait::async_trait]
impl CredentialProvider for Access {
    async fn access(&self, _: &RepoUrl) -> Result<RepoAccess, Fault> {
        Ok(self.0.clone())
    }
}

/// A client with an empty cache, for one repository.
struct Client {
    runtime: Runtime,
    sources: RemoteSources,
    url: RepoUrl,
    access: Arc<Access>,
    _cache: TempDir,
}

impl Client {
    fn new(sshd: &Sshd, repo: &Repo) -> Self {
        Self::trusting(sshd, repo, sshd.known_host("ed25519", false))
    }

    fn trusting(sshd: &Sshd, repo: &Repo, known_hosts: String) -> Self {
        let cache = scratch_dir("cache");
        let key = fs::read_to_string(sshd.admit_new_key(&["-t", "ed25519"])).unwrap();
        Self {
            runtime: Runtime::new().unwrap(),
            sources: RemoteSources::new(cache.path().join("git"), PluginRunner::Disabled, Arc::new(SystemClock)),
            url: sshd.url(repo).parse().unwrap(),
            access: Arc::new(Access(RepoAccess {
                credential: Some(RepoCredential {
                    username: String::new(),
                    password: Secret::new(key.as_str()),
                }),
                sign_in: RepoSignIn::SshKey,
                trusted: known_hosts,
                ..RepoAccess::default()
            })),
            _cache: cache,
        }
    }

    /// Fetches a commit with all of its files, and returns its message.
    fn fetch(&self, commit: &str) -> Result<String, Fault> {
        let commit = revision(commit);
        let facts = self.sources.commit(&self.url, &commit, self.access.clone());
        Ok(self.runtime.block_on(facts)?.message)
    }

    fn reference(&self, target: &str) -> Reference {
        Reference {
            url: self.url.clone(),
            target: target.into(),
            content: Content::Tree,
        }
    }

    fn resolve(&self, target: &str) -> String {
        let references = [self.reference(target)];
        let found = self.sources.resolve(&self.url, &references, self.access.clone());
        self.runtime.block_on(found).unwrap().remove(0).unwrap().to_string()
    }

    fn descends(&self, descendant: &str, commit: &str) -> bool {
        let (main, descendant) = (self.reference("main"), revision(descendant));
        let found = self
            .sources
            .ancestry(&main, commit, Some(&descendant), self.access.clone());
        self.runtime.block_on(found).unwrap().unwrap().contained
    }

    fn is_on_branch_or_tag(&self, commit: &str) -> bool {
        let commit = revision(commit);
        let found = self
            .sources
            .is_on_branch_or_tag(&self.url, &commit, self.access.clone());
        self.runtime.block_on(found).unwrap()
    }
}

fn revision(commit: &str) -> Revision {
    commit.to_owned().try_into().unwrap()
}

fn new_repo() -> Repo {
    unique_repo("ssh")
}

fn push(repo: &Repo, message: &str) -> String {
    repo.write("app/a.txt", message).push(message).commit
}

/// Pushes two commits that only `reference` holds, and returns them, the older first. A tag is annotated.
fn push_aside(repo: &Repo, reference: &str) -> [String; 2] {
    repo.switch("aside");
    let commits = ["below", "at"].map(|place| push(repo, &format!("{place} {reference}")));
    if let Some(tag) = reference.strip_prefix("refs/tags/") {
        repo.annotated_tag(tag);
    } else {
        repo.git(&["push", "origin", &format!("HEAD:{reference}")]).success();
    }
    repo.delete_branch("aside");
    repo.switch("main").git(&["branch", "-D", "aside"]).success();
    commits
}

#[test]
fn a_stock_server_gives_every_commit_that_a_ref_leads_to() {
    let (sshd, repo) = (Sshd::start(true), new_repo());
    let main: Vec<_> = (0..12).map(|number| push(&repo, &number.to_string())).collect();
    let [below_tag, tagged] = push_aside(&repo, "refs/tags/v1");
    let [below_request, requested] = push_aside(&repo, "refs/pull/1/head");
    let all = [
        (&main[11], "11"),
        (&main[10], "10"),
        (&main[0], "0"),
        (&tagged, "at refs/tags/v1"),
        (&below_tag, "below refs/tags/v1"),
        (&requested, "at refs/pull/1/head"),
        (&below_request, "below refs/pull/1/head"),
    ];
    for (commit, message) in all {
        assert_eq!(Client::new(&sshd, &repo).fetch(commit).unwrap(), message);
    }
    // Here each fetch builds on the one before.
    let client = Client::new(&sshd, &repo);
    for (commit, message) in all {
        assert_eq!(client.fetch(commit).unwrap(), message);
    }
    let missing = client.fetch(&"1".repeat(40)).unwrap_err();
    assert!(
        missing.message.ends_with("commit not found") && !missing.transient,
        "{missing:?}"
    );
}

#[test]
fn a_branch_may_move_between_the_list_of_refs_and_the_fetch() {
    let (sshd, repo) = (Sshd::start(true), new_repo());
    let client = Client::new(&sshd, &repo);
    for message in ["first", "second"] {
        push(&repo, message);
        let resolved = client.resolve("main");
        push(&repo, "meanwhile");
        assert_eq!(client.fetch(&resolved).unwrap(), message);
    }
}

#[test]
fn a_stock_server_answers_questions_about_history() {
    let (sshd, repo) = (Sshd::start(true), new_repo());
    let [first, second, third] = ["1", "2", "3"].map(|message| push(&repo, message));
    let [below_tag, _] = push_aside(&repo, "refs/tags/v1");
    let [_, requested] = push_aside(&repo, "refs/pull/1/head");
    let client = Client::new(&sshd, &repo);
    assert_eq!(client.resolve(below_tag.get(..10).unwrap()), below_tag);
    assert!(client.descends(&second, &first));
    assert!(!client.descends(&second, &third));
    assert!(client.is_on_branch_or_tag(&below_tag));
    assert!(!client.is_on_branch_or_tag(&requested));
}

#[test]
fn a_host_may_offer_just_one_key_exchange_cipher_and_mac() {
    let repo = new_repo();
    let commit = push(&repo, "first");
    // A MAC is used only with the CTR ciphers.
    for (key_exchange, cipher, mac) in [
        (
            "curve25519-sha256@libssh.org",
            "chacha20-poly1305@openssh.com",
            "umac-64@openssh.com",
        ),
        ("ecdh-sha2-nistp256", "aes128-gcm@openssh.com", "hmac-sha2-256"),
        ("ecdh-sha2-nistp384", "aes256-gcm@openssh.com", "hmac-sha2-256"),
        ("ecdh-sha2-nistp521", "aes128-ctr", "hmac-sha2-256"),
        (
            "diffie-hellman-group-exchange-sha256",
            "aes192-ctr",
            "hmac-sha2-512-etm@openssh.com",
        ),
        ("diffie-hellman-group14-sha256", "aes256-ctr", "hmac-sha1"),
        (
            "diffie-hellman-group16-sha512",
            "aes256-ctr",
            "hmac-sha1-etm@openssh.com",
        ),
    ] {
        let settings = format!("KexAlgorithms {key_exchange}\nCiphers {cipher}\nMACs {mac}");
        let sshd = Sshd::with_settings(&settings);
        assert_eq!(
            Client::new(&sshd, &repo).fetch(&commit),
            Ok("first".into()),
            "{settings}"
        );
    }
}

#[test]
fn a_host_may_be_known_by_any_type_of_key() {
    let (sshd, repo) = (Sshd::start(true), new_repo());
    let commit = push(&repo, "first");
    let lines = ["nistp256", "nistp384", "nistp521", "rsa"].map(|kind| sshd.known_host(kind, false));
    let by_signature = sshd.known_host("rsa", false).replace("ssh-rsa", "rsa-sha2-512");
    for line in lines.into_iter().chain([by_signature]) {
        let client = Client::trusting(&sshd, &repo, line.clone());
        assert_eq!(client.fetch(&commit), Ok("first".into()), "{line}");
    }
}

#[test]
fn a_host_with_no_algorithm_in_common_is_reported_with_its_offer() {
    let repo = new_repo();
    let commit = push(&repo, "first");
    for (settings, expected) in [
        (
            "KexAlgorithms diffie-hellman-group14-sha1",
            "SSH key exchanges: diffie-hellman-group14-sha1",
        ),
        ("Ciphers aes128-cbc", "SSH ciphers: aes128-cbc"),
        (
            "HostKeyAlgorithms rsa-sha2-512",
            "has no key of a type that the host offers: rsa-sha2-512",
        ),
    ] {
        let sshd = Sshd::with_settings(settings);
        let fault = Client::new(&sshd, &repo).fetch(&commit).unwrap_err();
        assert!(fault.message.contains(expected) && !fault.transient, "{fault:?}");
    }
}

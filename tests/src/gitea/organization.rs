//! One test's own part of Gitea.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Gitea;
use crate::{command, git::keygen, run, scratch_dir, string, tool, unique};

/// A private organization. It has one private repository, and its packages are private too.
pub struct GiteaOrganization {
    gitea: &'static Gitea,
    name: String,
    repository: String,
    keys: TempDir,
}

impl GiteaOrganization {
    #[track_caller]
    pub fn create() -> Self {
        let organization = Self {
            gitea: Gitea::shared(),
            name: unique("team"),
            repository: "shop".to_owned(),
            keys: scratch_dir("deploy-key"),
        };
        keygen(&["-t", "ed25519"], &organization.keys.path().join("key"));
        organization.post("orgs", &json!({"username": organization.name, "visibility": "private"}));
        organization.post(
            &format!("orgs/{}/repos", organization.name),
            &json!({"name": organization.repository, "private": true, "default_branch": "main"}),
        );
        organization
    }

    pub fn https_url(&self) -> String {
        let address = self.gitea.installation.https.address();
        format!("https://{address}/{}.git", self.full_name())
    }

    pub fn ssh_url(&self) -> String {
        let address = self.gitea.installation.ssh.address();
        format!("ssh://git@{address}/{}.git", self.full_name())
    }

    pub fn chart_repository_url(&self) -> String {
        self.gitea.url(&format!("packages/{}/helm", self.name))
    }

    /// `127.0.0.1:PORT/ORGANIZATION`, under which each chart has an OCI repository.
    pub fn registry(&self) -> String {
        format!("{}/{}", self.gitea.installation.https.address(), self.name)
    }

    /// An SSH key that Gitea does not know until [`Self::add_deploy_key`].
    pub fn private_key(&self) -> String {
        fs::read_to_string(self.keys.path().join("key")).unwrap()
    }

    #[track_caller]
    pub fn add_deploy_key(&self) {
        let key = fs::read_to_string(self.keys.path().join("key.pub")).unwrap();
        self.post(
            &format!("repos/{}/keys", self.full_name()),
            &json!({"title": "coracle", "key": key, "read_only": true}),
        );
    }

    /// Commits one file to `main`, and returns the commit's id. Gitea treats that as a push.
    #[track_caller]
    pub fn commit(&self, path: &str, content: &str) -> String {
        let file = json!({"operation": "upload", "path": path, "content": BASE64_STANDARD.encode(content)});
        let reply = self.post(
            &format!("repos/{}/contents", self.full_name()),
            &json!({"branch": "main", "files": [file]}),
        );
        string(&reply["commit"]["sha"])
    }

    /// Renames the repository. Gitea then redirects its old HTTPS URL.
    #[track_caller]
    pub fn rename_repository(&mut self, name: &str) {
        let path = format!("v1/repos/{}", self.full_name());
        let request = self.gitea.request(Method::PATCH, &path);
        self.gitea.send(request.json(&json!({"name": name})));
        name.clone_into(&mut self.repository);
    }

    /// Makes Gitea announce each push to `url`. `content_type` is `json` or `form`.
    #[track_caller]
    pub fn add_webhook(&self, url: &str, content_type: &str, secret: &str) {
        let config = json!({"url": url, "content_type": content_type, "secret": secret});
        self.post(
            &format!("repos/{}/hooks", self.full_name()),
            &json!({"type": "gitea", "active": true, "events": ["push"], "config": config}),
        );
    }

    /// Uploads a packaged chart to the chart repository.
    #[track_caller]
    pub fn upload_chart(&self, package: &Path) {
        let path = format!("packages/{}/helm/api/charts", self.name);
        let request = self.gitea.request(Method::POST, &path);
        self.gitea.send(request.body(fs::read(package).unwrap()));
    }

    /// Pushes a packaged chart to the OCI registry, with `helm push`.
    #[track_caller]
    pub fn push_chart(&self, package: &Path) {
        let mut helm = command(tool("helm"));
        helm.arg("push")
            .arg(package)
            .arg(format!("oci://{}", self.registry()))
            .args(["--username", Gitea::USER, "--password", self.gitea.password()])
            .arg("--ca-file")
            .arg(self.gitea.installation.file("cert.pem"));
        run(&mut helm, "").success();
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.name, self.repository)
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let request = self.gitea.request(Method::POST, &format!("v1/{path}"));
        serde_json::from_str(&self.gitea.send(request.json(body))).unwrap()
    }
}

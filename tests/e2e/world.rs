//! What most tests start from: a repository, a namespace and a `coracle serve` of their own.

use std::{fs, ops::Deref};

use coracle_rig::{
    AuditEntry, GitHost, Kube, Output, Push, Repo, Serve, User, Webhook, poll_server, scratch_dir, unique,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a webhook or a command can make anything happen within a test's time.
pub(crate) const NO_SCHEDULE: &[(&str, &str)] = &[("CORACLE_DRIFT_INTERVAL", "1h")];
pub(crate) const QUICK_SCHEDULE: &[(&str, &str)] = &[("CORACLE_DRIFT_INTERVAL", "2s")];
pub(crate) const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub(crate) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const SHOP_CHART_YAML: &str = "{apiVersion: v2, name: shop, version: 1.0.0}";

/// `K` differs only for a cluster of the test's own.
pub(crate) struct World<K = &'static Kube> {
    pub(crate) kube: K,
    pub(crate) repo: Repo,
    pub(crate) serve: Serve,
    pub(crate) namespace: String,
}

pub(crate) fn config_map(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  value: \"{value}\"\n")
}

/// As JSON, with annotations under `argocd.argoproj.io/` where they name no prefix.
pub(crate) fn annotated(mut object: Value, annotations: &[(&str, &str)]) -> String {
    for (name, value) in annotations {
        let name = if name.contains('/') {
            (*name).to_owned()
        } else {
            format!("argocd.argoproj.io/{name}")
        };
        object["metadata"]["annotations"][name] = (*value).into();
    }
    object.to_string()
}

pub(crate) fn with_annotation(mut object: Value, name: &str, value: &str) -> Value {
    object["metadata"]["annotations"][name] = value.into();
    object
}

pub(crate) fn bare(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// The image steers the rig's stand-in for a kubelet.
pub(crate) fn deployment(name: &str, image: &str) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    with_spec(bare("apps/v1", "Deployment", name), spec)
}

pub(crate) fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    with_spec(bare("v1", "PersistentVolumeClaim", name), spec)
}

pub(crate) fn secret_with(name: &str, string_data: Value) -> Value {
    let mut secret = bare("v1", "Secret", name);
    secret["stringData"] = string_data;
    secret
}

/// The definition of a namespaced kind with one version.
pub(crate) fn crd_of(group: &str, kind: &str, plural: &str, version: &Value) -> Value {
    let names = json!({"kind": kind, "plural": plural});
    let mut crd = bare(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
    );
    crd["spec"] = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
    crd
}

/// The definition of a kind `Widget` that has no fields.
pub(crate) fn widget_crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    crd_of(group, "Widget", "widgets", &version)
}

/// Follows the folder of its own name on `main`, and syncs, prunes and heals by itself.
pub(crate) fn application(name: &str, repo_url: &str, namespace: &str) -> Value {
    let mut application = bare("argoproj.io/v1alpha1", "Application", name);
    application["spec"] = json!({
        "project": "default",
        "source": {"repoURL": repo_url, "targetRevision": "main", "path": name},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    application
}

/// With a JSON merge patch laid over it.
pub(crate) fn patched(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), patch.clone()) else {
        return patch;
    };
    for (name, change) in changes {
        let field = fields.remove(&name).unwrap_or_default();
        fields.extend((!change.is_null()).then(|| (name, patched(field, change))));
    }
    base
}

/// With a JSON merge patch laid over its `spec`.
pub(crate) fn with_spec(mut object: Value, patch: Value) -> Value {
    object["spec"] = patched(object["spec"].take(), patch);
    object
}

/// With a JSON merge patch laid over its `spec.source`.
pub(crate) fn with_source(mut app: Value, patch: Value) -> Value {
    app["spec"]["source"] = patched(app["spec"]["source"].take(), patch);
    app
}

/// An ApplicationSet or an AppProject.
pub(crate) fn defined(kind: &str, name: &str, spec: Value) -> Value {
    with_spec(bare("argoproj.io/v1alpha1", kind, name), spec)
}

/// A set whose template is this Application.
pub(crate) fn set_of(name: &str, generators: Value, app: &Value) -> Value {
    let mut set = defined(
        "ApplicationSet",
        name,
        json!({"template": {"metadata": app["metadata"], "spec": app["spec"]}}),
    );
    set["spec"]["generators"] = generators;
    set
}

pub(crate) fn cluster_secret(name: &str, server: &str, token: &str, ca_pem: &str) -> Value {
    use base64::Engine as _;
    let config =
        json!({"bearerToken": token, "tlsClientConfig": {"caData": base64::prelude::BASE64_STANDARD.encode(ca_pem)}});
    let mut secret = bare("v1", "Secret", name);
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "cluster"});
    secret["stringData"] = json!({"name": name, "server": server, "config": config.to_string()});
    secret
}

/// `kind` is `repository` or `repo-creds`.
pub(crate) fn repository_secret(kind: &str, data: Value) -> Value {
    let mut secret = secret_with("repository", data);
    secret["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": kind});
    secret
}

pub(crate) fn settings(name: &str, data: Value) -> Value {
    let mut map = bare("v1", "ConfigMap", name);
    map["data"] = data;
    map
}

/// The elements of what must be a JSON array.
#[track_caller]
pub(crate) fn elements(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().unwrap().iter()
}

/// The element with this `name`, which must be in the array.
#[track_caller]
pub(crate) fn named<'a>(array: &'a Value, name: &str) -> &'a Value {
    elements(array).find(|element| element["name"] == name).unwrap()
}

/// The text in one field of each row.
pub(crate) fn column(rows: &Value, field: &str) -> Vec<String> {
    elements(rows)
        .map(|row| row[field].as_str().unwrap().to_owned())
        .collect()
}

/// A scratch folder that holds these files, each given by its path and its content.
pub(crate) fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = scratch_dir("files");
    for (path, content) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// The message of the first condition of a type, or nothing.
pub(crate) fn condition<'a>(status: &'a Value, kind: &str) -> &'a str {
    let found = elements(&status["conditions"]).find(|condition| condition["type"] == kind);
    found.map_or("", |condition| condition["message"].as_str().unwrap())
}

pub(crate) fn is_synced_at(status: &Value, push: &Push) -> bool {
    status["sync"] == json!({"status": "Synced", "revision": push.commit})
        && status["operationState"]["phase"] != "Running"
}

/// `name` may be `NAMESPACE/NAME`.
fn api_path(collection: &str, name: &str) -> String {
    match name.split_once('/') {
        Some((namespace, name)) => format!("/{collection}/{name}?appNamespace={namespace}"),
        None => format!("/{collection}/{name}"),
    }
}

impl World {
    pub(crate) fn new(env: &[(&str, &str)]) -> Self {
        Self::on(Kube::shared(), User::Coracle, env)
    }

    /// Starts with the app `shop` deployed. It has these ConfigMaps, each with the value `1`.
    pub(crate) fn with_config_maps(env: &[(&str, &str)], names: &[&str]) -> Self {
        let world = Self::new(env);
        for name in names {
            world.write_config_map(name, "1");
        }
        world.deploy_app("shop");
        world
    }
}

impl<K: Deref<Target = Kube>> World<K> {
    /// Coracle signs in to `kube` as `user`.
    pub(crate) fn on(kube: K, user: User, env: &[(&str, &str)]) -> Self {
        let repo = GitHost::shared().repo(&unique("team/shop"));
        Self {
            repo,
            serve: Serve::start(kube.kubeconfig(user), env),
            namespace: kube.namespace("shop"),
            kube,
        }
    }

    pub(crate) fn app(&self, name: &str) -> Value {
        application(name, self.repo.url(), &self.namespace)
    }

    pub(crate) fn manual_app(&self, name: &str) -> Value {
        let mut app = self.app(name);
        app["spec"]["syncPolicy"] = json!({});
        app
    }

    /// The app `shop`, with these fields in the place of its source's own.
    pub(crate) fn shop_with(&self, fields: Value) -> Value {
        let (mut app, Value::Object(fields)) = (self.app("shop"), fields) else {
            unreachable!("the fields are a map")
        };
        app["spec"]["source"].as_object_mut().unwrap().extend(fields);
        app
    }

    pub(crate) fn apply_shop_with(&self, fields: Value) {
        self.apply(&self.shop_with(fields));
    }

    /// An app whose destination is the cluster at `server`.
    pub(crate) fn app_at(&self, name: &str, server: &str) -> Value {
        with_spec(self.app(name), json!({"destination": {"server": server}}))
    }

    /// A cluster Secret that signs in to the world's cluster at `server` as [`User::Coracle`].
    pub(crate) fn cluster_secret(&self, name: &str, server: &str) -> Value {
        cluster_secret(name, server, &self.kube.token(User::Coracle), self.kube.ca_pem())
    }

    /// An API group that no other test uses.
    pub(crate) fn group(&self) -> String {
        format!("{}.example.test", self.namespace)
    }

    /// Waits until a comparison begun now, and the sync that follows, leave the app Synced.
    #[track_caller]
    pub(crate) fn settled(&self, app: &str) -> Value {
        let status = self.refreshed(app);
        assert_eq!(condition(&status, "ComparisonError"), "");
        self.wait(app, "Synced", |status| {
            status["sync"]["status"] == "Synced" && status["operationState"]["phase"] != "Running"
        })
    }

    /// A comparison begun now must leave the app Unknown.
    #[track_caller]
    pub(crate) fn fails(&self, app: &str, cause: &str) {
        let status = self.refreshed(app);
        assert!(
            status["sync"]["status"] == "Unknown" && condition(&status, "ComparisonError").contains(cause),
            "expected {cause:?} in {status:#}"
        );
    }

    /// Waits for a ConfigMap's `value`, and asks Coracle for nothing.
    #[track_caller]
    pub(crate) fn wait_for_value(&self, name: &str, value: &str) {
        self.wait_for_object("configmaps", name, |live| live["data"]["value"] == value);
    }

    pub(crate) fn apply(&self, object: &Value) {
        self.try_apply(&object.to_string()).success();
    }

    /// Runs `coracle apply` on one manifest or a stream of them.
    pub(crate) fn try_apply(&self, manifests: &str) -> Output {
        self.cli_with_stdin("apply -f -", manifests)
    }

    /// Runs `coracle` with the words of `line`.
    pub(crate) fn cli(&self, line: &str) -> Output {
        self.cli_with_stdin(line, "")
    }

    /// Like [`Self::cli`], with this standard input.
    pub(crate) fn cli_with_stdin(&self, line: &str, stdin: &str) -> Output {
        self.serve.cli_with_stdin(&line.split(' ').collect::<Vec<_>>(), stdin)
    }

    /// What the command prints with `-o json`. It must succeed.
    #[track_caller]
    pub(crate) fn cli_json(&self, line: &str) -> Value {
        self.cli(&format!("{line} -o json")).json()
    }

    /// Runs `coracle repo add`, which must succeed.
    #[track_caller]
    pub(crate) fn repo_add(&self, url: &str, flags: &str) {
        self.cli(&format!("repo add {url} {flags}")).success();
    }

    /// Pushes, and sends GitHub's webhook.
    pub(crate) fn push(&self) -> Push {
        let push = self.repo.push("change");
        self.announce(&push);
        push
    }

    /// Sends GitHub's webhook, which must be accepted.
    #[track_caller]
    pub(crate) fn announce(&self, push: &Push) {
        let webhook = Webhook::github(push, self.serve.webhook_secret());
        assert_eq!(webhook.send(&self.serve.url()), 202);
    }

    /// Pushes and defines the app, without waiting for a sync.
    pub(crate) fn define(&self, app: &Value) {
        self.repo.push("first");
        self.apply(app);
    }

    /// Pushes, defines the app, and waits for its first sync.
    pub(crate) fn deploy(&self, app: &Value) -> Value {
        let push = self.repo.push("first");
        self.apply(app);
        self.synced(app["metadata"]["name"].as_str().unwrap(), &push)
    }

    /// Deploys [`Self::app`] as it is.
    pub(crate) fn deploy_app(&self, name: &str) -> Value {
        self.deploy(&self.app(name))
    }

    pub(crate) fn status(&self, app: &str) -> Value {
        self.definition(app)["status"].take()
    }

    pub(crate) fn definition(&self, app: &str) -> Value {
        self.serve.get(&api_path("applications", app))
    }

    fn app_names(&self) -> Vec<String> {
        let page = self.serve.get("/applications?brief=true");
        assert!(page["continue"].is_null(), "there is more than one page of apps");
        column(&page["items"], "name")
    }

    /// The apps that `app list` gives with these flags.
    pub(crate) fn apps(&self, flags: &str) -> Vec<String> {
        let listed = self.cli(format!("app list -o json {flags}").trim()).json();
        column(&listed, "name")
    }

    /// Waits until exactly these apps exist.
    #[track_caller]
    pub(crate) fn has_apps(&self, names: &[&str]) {
        poll_server(&format!("the apps {names:?}"), || {
            let found = self.app_names();
            if found == names {
                Ok(())
            } else {
                Err(format!("{found:?}\n{:#}", self.serve.get("/applicationsets")))
            }
        });
    }

    /// Waits for a condition of this type with these words.
    #[track_caller]
    pub(crate) fn says(&self, app: &str, kind: &str, words: &str) -> Value {
        poll_server(&format!("`{app}` to exist"), || {
            self.app_names().iter().any(|name| name == app)
        });
        self.wait(app, &format!("{kind}: {words}"), |status| {
            !condition(status, kind).is_empty() && condition(status, kind).contains(words)
        })
    }

    #[track_caller]
    pub(crate) fn set_is(&self, set: &str, health: &str, words: &str) -> Value {
        poll_server(&format!("the set `{set}` to be {health}: {words}"), || {
            let set = self.serve.get(&api_path("applicationsets", set));
            let own = &set["status"]["health"];
            if own["status"] == health && own["message"].as_str().unwrap_or_default().contains(words) {
                Ok(set)
            } else {
                Err(format!("{:#}", set["status"]))
            }
        })
    }

    /// An app whose objects go to the control namespace.
    pub(crate) fn parent(&self, name: &str) -> Value {
        application(name, self.repo.url(), "argocd")
    }

    /// Writes `FOLDER/NAME.json`.
    pub(crate) fn write_json_in(&self, folder: &str, object: &Value) {
        let name = object["metadata"]["name"].as_str().unwrap();
        self.repo.write(&format!("{folder}/{name}.json"), object.to_string());
    }

    /// Puts a definition in the folder of the app `parent`.
    pub(crate) fn adopt(&self, parent: &str, child: &Value) {
        self.write_json_in(parent, child);
    }

    /// Makes `shop` a Helm chart, and writes its template `a.yaml`.
    pub(crate) fn write_chart_of(&self, template: &str) -> &Repo {
        self.write_chart_yaml().write("shop/templates/a.yaml", template)
    }

    #[track_caller]
    pub(crate) fn refuses(&self, line: &str, cause: &str) {
        let output = self.cli(line);
        assert!(
            output.code != 0 && output.stderr.contains(cause),
            "expected {cause:?} from `{line}`: {output}"
        );
    }

    /// The command must succeed and print these words.
    #[track_caller]
    pub(crate) fn prints(&self, line: &str, words: &str) {
        let printed = self.cli(line).success();
        assert!(printed.contains(words), "expected {words:?} from `{line}`: {printed}");
    }

    pub(crate) fn refreshed(&self, app: &str) -> Value {
        self.cli_json(&format!("app get {app} --refresh"))["status"].take()
    }

    pub(crate) fn hard_refreshed(&self, app: &str) -> Value {
        self.cli_json(&format!("app get {app} --hard-refresh"))["status"].take()
    }

    pub(crate) fn wait(&self, app: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        poll_server(&format!("`{app}`: {what}"), || {
            let status = self.status(app);
            if holds(&status) {
                Ok(status)
            } else {
                Err(format!("{status:#}"))
            }
        })
    }

    /// Waits for these words in the message of the latest operation.
    pub(crate) fn wait_for_message(&self, app: &str, words: &str) -> Value {
        self.wait(app, &format!("an operation that says {words:?}"), |status| {
            let message = status["operationState"]["message"].as_str();
            message.is_some_and(|message| message.contains(words))
        })
    }

    /// Waits for the latest operation to give this reason, such as `HookFailed`.
    pub(crate) fn wait_for_reason(&self, app: &str, reason: &str) -> Value {
        self.wait(app, reason, |status| status["operationState"]["reason"] == reason)
    }

    pub(crate) fn synced(&self, app: &str, push: &Push) -> Value {
        self.wait(app, "Synced at the pushed commit", |status| is_synced_at(status, push))
    }

    /// `plural` is a resource of the core group, or `group/version/plural`.
    pub(crate) fn path(&self, plural: &str, name: &str) -> String {
        match plural.rsplit_once('/') {
            Some((api, plural)) => format!("/apis/{api}/namespaces/{}/{plural}/{name}", self.namespace),
            None => format!("/api/v1/namespaces/{}/{plural}/{name}", self.namespace),
        }
    }

    pub(crate) fn get(&self, plural: &str, name: &str) -> Option<Value> {
        self.kube.get(&self.path(plural, name))
    }

    /// The path of a `Widget` in [`Self::group`]. An empty name gives the path of the collection.
    pub(crate) fn widget_path(&self, version: &str, name: &str) -> String {
        self.path(&format!("{}/{version}/widgets", self.group()), name)
    }

    /// An object that must exist.
    #[track_caller]
    pub(crate) fn live(&self, plural: &str, name: &str) -> Value {
        self.get(plural, name).unwrap()
    }

    #[track_caller]
    pub(crate) fn patch(&self, plural: &str, name: &str, change: &Value) -> Value {
        self.kube.patch(&self.path(plural, name), change)
    }

    #[track_caller]
    pub(crate) fn wait_for_object(&self, plural: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.kube.wait_for_object(&self.path(plural, name), holds)
    }

    #[track_caller]
    pub(crate) fn wait_until_gone(&self, plural: &str, name: &str) {
        self.kube.wait_until_gone(&self.path(plural, name));
    }

    #[track_caller]
    pub(crate) fn steer_pod(&self, name: &str, behaviour: &str) {
        self.kube.steer_pod(&self.namespace, name, behaviour);
    }

    /// The `value` of a ConfigMap.
    pub(crate) fn value(&self, name: &str) -> Option<String> {
        self.get("configmaps", name)
            .map(|live| live["data"]["value"].as_str().unwrap_or_default().to_owned())
    }

    /// The ConfigMap must exist and have this `value` now.
    #[track_caller]
    pub(crate) fn assert_value(&self, name: &str, value: &str) {
        assert_eq!(self.value(name).as_deref(), Some(value), "the ConfigMap `{name}`");
    }

    pub(crate) fn kubectl(&self, line: &str) -> String {
        let args = ["-n", &self.namespace].into_iter().chain(line.split(' '));
        self.kube.kubectl(&args.collect::<Vec<_>>()).success()
    }

    /// Runs `kubectl apply` with these flags on one manifest or a stream of them.
    pub(crate) fn kubectl_apply(&self, flags: &str, manifests: &impl ToString) {
        let args = ["apply", "-n", &self.namespace, "-f", "-"]
            .into_iter()
            .chain(flags.split_whitespace());
        self.kube
            .kubectl_with_stdin(&args.collect::<Vec<_>>(), &manifests.to_string())
            .success();
    }

    /// Gives [`User::Limited`] these verbs on these resources in the namespace, in place of what it had for them.
    pub(crate) fn grant(&self, resources: &str, verbs: &[&str]) {
        let (mut role, mut binding) = ["Role", "RoleBinding"].map(|kind| bare(RBAC, kind, resources)).into();
        role["rules"] = json!([{"apiGroups": ["*"], "resources": [resources], "verbs": verbs}]);
        binding["roleRef"] = json!({"kind": "Role", "name": resources});
        binding["subjects"] = json!([{"kind": "User", "name": User::Limited.name()}]);
        let both = format!("{role}\n{binding}");
        self.kubectl_apply("", &both);
    }

    /// Returns a ConfigMap's uid, or `None` if it is gone.
    pub(crate) fn uid(&self, name: &str) -> Option<Value> {
        self.get("configmaps", name)
            .map(|mut live| live["metadata"]["uid"].take())
    }

    /// The requests that Coracle has made in the namespace, in order.
    pub(crate) fn requests(&self) -> impl Iterator<Item = AuditEntry> {
        let all = self.kube.audit().into_iter();
        all.filter(|entry| entry.namespace == self.namespace)
    }

    /// How many writes Coracle has made in the namespace.
    pub(crate) fn writes(&self) -> usize {
        self.requests().filter(AuditEntry::is_write).count()
    }

    /// Waits for a new app's first repository poll, after which only a webhook finds a push.
    pub(crate) fn wait_for_first_check(&self) {
        poll_server("the repository's first round", || {
            self.serve.get("/repositories")[0]["checkedAt"].is_string()
        });
    }
}

//! What most tests start from: a repository, a namespace and a `coracle serve` of their own.

use std::ops::Deref;

use coracle_rig::{AuditEntry, Kube, Output, Push, Repo, Serve, User, Webhook, poll_server, unique_repo};
use serde_json::{Value, json};

use crate::{
    manifests::{RBAC, application, bare, cluster_secret, config_map_with, with_spec},
    replies::{column, condition, is_synced_at, message, name_of, such},
};

/// Only a webhook or a command can make anything happen within a test's time.
pub(crate) const NO_SCHEDULE: &[(&str, &str)] = &[("CORACLE_DRIFT_INTERVAL", "1h")];
pub(crate) const QUICK_SCHEDULE: &[(&str, &str)] = &[("CORACLE_DRIFT_INTERVAL", "2s")];
pub(crate) const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// `K` differs only for a cluster of the test's own.
pub(crate) struct World<K = &'static Kube> {
    pub(crate) kube: K,
    pub(crate) repo: Repo,
    pub(crate) serve: Serve,
    pub(crate) namespace: String,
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
        let repo = unique_repo("team/shop");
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

    /// Applies a ConfigMap of settings, such as `argocd-cm`.
    pub(crate) fn apply_settings(&self, name: &str, data: Value) {
        self.apply(&config_map_with(name, data));
    }

    /// Runs `coracle apply` on one manifest or a stream of them.
    pub(crate) fn try_apply(&self, manifests: &str) -> Output {
        self.cli_with_stdin("apply -f -", manifests)
    }

    /// Runs `coracle` with the words of `line`, and leaves it to the caller to check the exit code.
    pub(crate) fn cli(&self, line: &str) -> Output {
        self.cli_with_stdin(line, "")
    }

    /// Like [`Self::cli`], with this standard input.
    pub(crate) fn cli_with_stdin(&self, line: &str, stdin: &str) -> Output {
        self.serve.cli_with_stdin(&line.split(' ').collect::<Vec<_>>(), stdin)
    }

    /// Like [`Self::cli`], for a command that must succeed. Returns what it printed.
    #[track_caller]
    pub(crate) fn coracle(&self, line: &str) -> String {
        self.cli(line).success()
    }

    /// What the command prints with `-o json`. It must succeed.
    #[track_caller]
    pub(crate) fn cli_json(&self, line: &str) -> Value {
        self.cli(&format!("{line} -o json")).json()
    }

    /// Runs `coracle repo add`, which must succeed.
    #[track_caller]
    pub(crate) fn repo_add(&self, url: &str, flags: &str) {
        self.coracle(&format!("repo add {url} {flags}"));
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
        self.synced(name_of(app), &push)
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
        let printed = self.coracle(line);
        assert!(printed.contains(words), "expected {words:?} from `{line}`: {printed}");
    }

    pub(crate) fn refreshed(&self, app: &str) -> Value {
        self.cli_json(&format!("app get {app} --refresh"))["status"].take()
    }

    pub(crate) fn hard_refreshed(&self, app: &str) -> Value {
        self.cli_json(&format!("app get {app} --hard-refresh"))["status"].take()
    }

    pub(crate) fn wait(&self, app: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        poll_server(&format!("`{app}`: {what}"), || such(self.status(app), &holds))
    }

    pub(crate) fn wait_for_sync_status(&self, app: &str, expected: &str) -> Value {
        self.wait(app, expected, |status| status["sync"]["status"] == expected)
    }

    /// Waits for these words in the message of the latest operation.
    pub(crate) fn wait_for_message(&self, app: &str, words: &str) -> Value {
        self.wait(app, &format!("an operation that says {words:?}"), |status| {
            message(status).contains(words)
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

    /// The `value` of each of these ConfigMaps, which must exist.
    pub(crate) fn values<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        names.map(|name| self.value(name).unwrap())
    }

    pub(crate) fn config_maps_exist<const N: usize>(&self, names: [&str; N]) -> [bool; N] {
        names.map(|name| self.value(name).is_some())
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

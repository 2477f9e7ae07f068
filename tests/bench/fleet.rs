//! A fleet in which ApplicationSets generate every app, and every app has an autoscaler.

use std::time::{Duration, Instant};

use coracle_protocol::Subject;
use coracle_rig::{Cloud, Distance, ManagedCluster, Remote, Repo, User, Watch, Workload, wait_within};
use serde_json::{Value, json};

use crate::{
    api_server::ApiServer,
    lists,
    manifests::{self, GENERATED_NAME},
    sheet::busiest,
    statuses::{self, autoscaler_path, autoscaler_status},
};

/// How many repositories a fleet has. Each has one set, and deploys to a cluster of its own.
pub(crate) const SETS: usize = 3;
/// How long the last apps may take to be Healthy, once the queues are empty.
const LAST_APPS_TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy)]
pub(crate) enum AppKind {
    /// A shared chart of a ServiceAccount, a Service, a Deployment, an autoscaler and an Ingress.
    Helm,
    /// A Deployment and an autoscaler in plain YAML, so that thousands of apps are quick to deploy.
    Small,
}

impl AppKind {
    /// Writes the files that the repository's apps share.
    pub(crate) fn write_shared(self, repo: &Repo) {
        match self {
            Self::Helm => manifests::write_autoscaled_chart(repo),
            Self::Small => {}
        }
    }

    /// Writes one app's folder. `tag` is the tag of its image.
    pub(crate) fn write(self, repo: &Repo, app: &str, tag: usize) {
        match self {
            Self::Helm => manifests::write_values(repo, app, tag),
            Self::Small => {
                let objects = manifests::autoscaled_deployment(app, tag);
                repo.write(&format!("apps/{app}/all.yaml"), manifests::documents(&objects));
            }
        }
    }

    pub(crate) fn application(self, work: &Workload<'_>, name: &str) -> Value {
        match self {
            Self::Helm => manifests::with_chart(work.app(name)),
            Self::Small => work.app(name),
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Helm => "Helm apps of five objects",
            Self::Small => "plain apps of two objects",
        }
    }
}

/// The clusters are one API server under several addresses. It must have no controllers.
pub(crate) struct Fleet<'a> {
    pub(crate) cloud: &'a Cloud,
    pub(crate) kind: AppKind,
    pub(crate) repositories: [Workload<'a>; SETS],
    sizes: [usize; SETS],
    server: ApiServer,
    _addresses: Vec<Remote>,
    _watches: [Watch; 3],
}

pub(crate) fn app_name(set: usize, index: usize) -> String {
    format!("web-{set}-{index}")
}

fn set_name(set: usize) -> String {
    format!("set-{set}")
}

/// Spreads apps evenly over the sets.
pub(crate) fn evenly(apps: usize) -> [usize; SETS] {
    std::array::from_fn(|set| (apps + SETS - 1 - set) / SETS)
}

impl<'a> Fleet<'a> {
    /// The app that the measured pushes change. It is in the first repository.
    pub(crate) const CHANGED_APP: &'static str = "web-0-0";

    /// Returns a fleet with no apps yet.
    pub(crate) fn new(cloud: &'a Cloud, cluster: &'a ManagedCluster, distance: &Distance, kind: AppKind) -> Self {
        let mut repositories = [(); SETS].map(|()| Workload::new(cloud, cluster, distance));
        let config = json!({"bearerToken": cluster.kube.token(User::Coracle), "tlsClientConfig": {"insecure": true}});
        let mut addresses = Vec::new();
        // The first repository deploys to the default cluster.
        for (set, work) in repositories.iter_mut().enumerate().skip(1) {
            let remote = distance.to(cluster.kube.server());
            let name = format!("cluster-{set}");
            cloud.apply(&[json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": {"name": name, "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
                "stringData": {"name": name, "server": remote.url, "config": config.to_string()},
            })]);
            work.server.clone_from(&remote.url);
            addresses.push(remote);
        }
        let server = ApiServer::of(&cluster.kube);
        Self {
            cloud,
            kind,
            repositories,
            sizes: [0; SETS],
            _addresses: addresses,
            _watches: statuses::keep_healthy(&server),
            server,
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.sizes.iter().sum()
    }

    pub(crate) fn polls(&self) -> [Subject; SETS] {
        self.repositories.each_ref().map(|work| work.subjects()[0].clone())
    }

    pub(crate) fn drift_checks(&self) -> [Subject; SETS] {
        self.repositories.each_ref().map(|work| work.subjects()[1].clone())
    }

    /// Gives each subject an invocation of its own, as happens once their schedules have drifted apart.
    pub(crate) fn wake_each(&self, subjects: &[Subject]) {
        for subject in subjects.chunks(1) {
            self.cloud.wake(subject);
            self.cloud.wait();
        }
    }

    pub(crate) fn sets() -> [Subject; SETS] {
        std::array::from_fn(|set| Subject::Set(set_name(set).parse().unwrap()))
    }

    /// Adds apps until the sets have these sizes, and waits until every app is Synced and Healthy.
    pub(crate) fn grow(&mut self, sizes: [usize; SETS]) {
        for (set, size) in sizes.into_iter().enumerate() {
            self.grow_set(set, size);
        }
        self.sizes = sizes;
        // New apps leave requests for their cluster and their repository, which would make a measured step do more.
        wait_within(LAST_APPS_TIMEOUT, "the sweep to find nothing due", || self.sweep() == 0);
        self.repositories.iter().for_each(Workload::quieten);
        wait_within(LAST_APPS_TIMEOUT, "every app to be Synced and Healthy", || {
            self.check_apps().inspect_err(|_| {
                self.sweep();
            })
        });
    }

    /// Runs a sweep and the work that it starts, and returns the number of requests to the queues.
    fn sweep(&self) -> usize {
        self.cloud.sweep();
        self.cloud.settle().queue_sends
    }

    /// Adds the apps in one commit. A commit of many folders makes the set's other apps render, so each one costs time.
    fn grow_set(&self, set: usize, size: usize) {
        let work = &self.repositories[set];
        let added = self.sizes[set]..size;
        self.kind.write_shared(&work.repo);
        for index in added.clone() {
            self.kind.write(&work.repo, &app_name(set, index), 0);
        }
        let push = work.commit();
        let start = Instant::now();
        if added.start == 0 {
            let template = self.kind.application(work, GENERATED_NAME);
            self.cloud
                .apply(&[manifests::set_of_folders(&set_name(set), &template)]);
        } else {
            self.cloud.announce(&push);
        }
        let usage = self.cloud.settle();
        let (key, units) = busiest([&usage.writes_by_key]).unwrap();
        println!(
            "- `{}` grew by {} in {} s. That took {} write units, and {units} for the busiest key, `{key}`.",
            set_name(set),
            added.len(),
            start.elapsed().as_secs(),
            usage.write_units,
        );
    }

    fn check_apps(&self) -> Result<(), String> {
        let apps = lists::all_apps(self.cloud);
        if apps.len() != self.size() {
            return Err(format!("{} of {} apps exist", apps.len(), self.size()));
        }
        let is_well = |app: &&Value| {
            app["status"]["sync"]["status"] == "Synced" && app["status"]["health"]["status"] == "Healthy"
        };
        apps.iter()
            .find(|app| !is_well(app))
            .map_or(Ok(()), |app| Err(app.to_string()))
    }

    /// Writes a new image tag for [`Self::CHANGED_APP`], and returns its repository for the caller to push.
    pub(crate) fn change_one_app(&self, tag: usize) -> &Workload<'a> {
        let work = &self.repositories[0];
        self.kind.write(&work.repo, Self::CHANGED_APP, tag);
        work
    }

    /// Changes the status of every app's autoscaler, as a new reading of its metrics does.
    pub(crate) fn update_autoscalers(&self, reading: usize) {
        let mut writes = Vec::new();
        for (set, work) in self.repositories.iter().enumerate() {
            let paths = (0..self.sizes[set]).map(|index| autoscaler_path(&work.namespace, &app_name(set, index)));
            writes.extend(paths.map(|path| (path, autoscaler_status(reading))));
        }
        statuses::write_all(&self.server, &writes);
    }
}

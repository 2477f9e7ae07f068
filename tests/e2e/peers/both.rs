//! Argo CD and Coracle on one repository. Each has a cluster of its own, since they would prune each other's objects.

use std::{panic, sync::OnceLock};

use coracle_rig::{ArgoCd, Kube, Output};
use serde_json::{Value, json};

use crate::{
    manifests::{application, bare, with_spec},
    world::{NO_SCHEDULE, World},
};

pub(super) struct Both {
    pub(super) argo_cd: &'static ArgoCd,
    pub(super) world: World,
}

impl Both {
    /// The repository and `coracle serve` are the test's own. Argo CD and the clusters are shared, so each input needs
    /// a name that no other table uses.
    pub(super) fn new() -> Self {
        static SHARED: OnceLock<Option<ArgoCd>> = OnceLock::new();
        // A failure is cached, or every test would wait for its own attempt to fail.
        let argo_cd = SHARED.get_or_init(|| panic::catch_unwind(start).ok()).as_ref();
        assert!(argo_cd.is_some(), "the shared Argo CD did not start");
        Self {
            argo_cd: argo_cd.unwrap(),
            world: World::new(NO_SCHEDULE),
        }
    }

    /// Argo CD's cluster, and then Coracle's.
    pub(super) fn clusters(&self) -> [&Kube; 2] {
        [self.argo_cd.kube(), self.world.kube]
    }

    /// An app without automated sync, whose folder and namespace have its name.
    pub(super) fn app(&self, name: &str) -> Value {
        let app = application(name, self.world.repo.url(), name);
        with_spec(app, json!({"syncPolicy": null}))
    }

    /// Gives both tools the app, with `spec` merged into its own, and creates its namespace in both clusters.
    pub(super) fn create_app(&self, name: &str, spec: Value) {
        for kube in self.clusters() {
            kube.create("/api/v1/namespaces", &bare("v1", "Namespace", name));
        }
        let app = with_spec(self.app(name), spec);
        self.argo_cd.create(&app);
        self.world.apply(&app);
    }

    /// Starts a sync in Argo CD, and meanwhile runs Coracle's to its end.
    pub(super) fn sync(&self, app: &str, commit: &str) -> Output {
        self.argo_cd.refreshed(app);
        self.argo_cd.start_sync(app, commit);
        self.world
            .cli(&format!("app sync {app} --revision {commit} --prune --yes"))
    }
}

fn start() -> ArgoCd {
    let argo_cd = ArgoCd::start();
    for kube in [argo_cd.kube(), Kube::shared()] {
        kube.install(include_str!("kinds.yaml"));
    }
    argo_cd
}

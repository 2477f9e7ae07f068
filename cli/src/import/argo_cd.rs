//! Reads Argo CD's objects from its cluster.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use coracle_cluster::{Cluster, Clusters, DefaultCluster, KubeClusters, Target};
use coracle_core::{
    Json,
    apply::migration,
    k8s::{discovery, kind::Kind},
    notify::{MAP_NAME, SECRET_NAME},
    spec::{CONFIG_NAME, TYPE_LABEL, TrustList},
};
use coracle_host::SystemClock;
use coracle_protocol::{ApiResource, ClusterAccess, Discovery, ObjectKey};
use serde_json::Value;

pub(super) struct ArgoCd {
    cluster: Box<dyn Cluster>,
    discovery: Discovery,
}

impl ArgoCd {
    pub(super) async fn connect(kubeconfigs: Vec<PathBuf>, context: Option<String>) -> Result<Self> {
        let default = DefaultCluster::Kubeconfig {
            paths: kubeconfigs,
            context,
        };
        let clusters = KubeClusters::new(default, None, Arc::new(SystemClock));
        let cluster = clusters.connect(&ClusterAccess::Default).await?;
        let discovery = cluster.discover().await.context("could not reach Argo CD's cluster")?;
        Ok(Self { cluster, discovery })
    }

    fn resource(&self, group: &str, kind: &str) -> Result<Option<&ApiResource>> {
        Ok(discovery::readable(
            &self.discovery,
            &ObjectKey::new(group, kind, "", ""),
            "",
        )?)
    }

    /// An empty `namespace` means all namespaces.
    pub(super) async fn list(&self, group: &str, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let Some(resource) = self.resource(group, kind)? else {
            return Ok(Vec::new());
        };
        self.cluster
            .list(resource, namespace, selector)
            .await
            .with_context(|| format!("could not list {}", resource.plural))
    }

    pub(super) async fn find_namespace(&self) -> Result<String> {
        let resource = self
            .resource("", "ConfigMap")?
            .context("the cluster serves no ConfigMaps")?;
        let all = self
            .cluster
            .versions(resource, "")
            .await
            .context("could not look for `argocd-cm`; give `--namespace`")?;
        let found: Vec<_> = all
            .into_keys()
            .filter(|(_, name)| name == CONFIG_NAME)
            .map(|(namespace, _)| namespace)
            .collect();
        match found.as_slice() {
            [one] => Ok(one.clone()),
            [] => bail!("no namespace of this cluster has `argocd-cm`; check `--context`, or give `--namespace`"),
            _ => bail!(
                "Argo CD is in several namespaces ({}); choose one with `--namespace`",
                found.join(", ")
            ),
        }
    }

    async fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        let resource = self
            .resource("", kind)?
            .with_context(|| format!("the cluster serves no {kind}s"))?;
        self.cluster
            .get(Target {
                resource,
                namespace,
                name,
            })
            .await
            .with_context(|| format!("could not read `{name}`"))
    }

    /// Returns the definitions in Argo CD's namespace and in the other namespaces that it watches, and any warnings.
    pub(super) async fn read(&self, namespace: &str) -> Result<(Vec<Value>, Vec<String>)> {
        ensure!(
            self.resource(Kind::GROUP, Kind::App.name())?.is_some(),
            "this cluster has no Application CRD; check `--context`"
        );
        let mut objects = self.list("", "Secret", namespace, TYPE_LABEL).await?;
        for name in TrustList::ALL
            .map(TrustList::name)
            .into_iter()
            .chain([CONFIG_NAME, MAP_NAME])
        {
            objects.extend(self.get("ConfigMap", namespace, name).await?);
        }
        objects.extend(self.get("Secret", namespace, SECRET_NAME).await?);
        objects.extend(self.list(Kind::GROUP, Kind::Project.name(), namespace, "").await?);
        let parameters = self
            .get("ConfigMap", namespace, "argocd-cmd-params-cm")
            .await?
            .unwrap_or_default();
        let mut warnings = Vec::new();
        for (kind, key) in [
            (Kind::App, "application.namespaces"),
            (Kind::Set, "applicationsetcontroller.namespaces"),
        ] {
            let all = self.list(Kind::GROUP, kind.name(), "", "").await?.into_iter();
            let patterns = parameters.text(&format!("/data/{key}"));
            let (own, others): (Vec<_>, Vec<_>) =
                all.partition(|one| migration::is_followed(one.text("/metadata/namespace"), namespace, patterns));
            objects.extend(own);
            warnings.extend(others.first().map(|first| {
                let count = others.len();
                let name = kind.name();
                let place = first.text("/metadata/namespace");
                format!(
                    "some {name}s are left out ({count}, such as those in `{place}`), \
                     because `{key}` in `argocd-cmd-params-cm` does not name their namespace"
                )
            }));
        }
        warnings.extend(migration::unread_parameters(&parameters));
        Ok((objects, warnings))
    }
}

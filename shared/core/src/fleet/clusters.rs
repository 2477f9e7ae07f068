//! The known clusters: which one a destination means, and which apps use it.

use std::collections::BTreeMap;

use coracle_protocol::{
    AppName, ClusterAccess, ClusterKey, ClusterStatus, DEFAULT_CLUSTER_NAME, DEFAULT_CLUSTER_SERVER, Reachability,
    Settings, Timestamp,
};
use serde_json::Value;

use super::ClusterState;
use crate::{
    Json,
    k8s::Scope,
    spec::{ClusterDefinition, ClusterMetadata, Origin},
    util::schedule::is_fresh,
};

/// Returns the stored clusters with the default cluster first, adding it if it is not stored.
pub fn with_default(mut stored: Vec<ClusterDefinition>) -> Vec<ClusterDefinition> {
    if !stored.iter().any(|cluster| cluster.server.is_default()) {
        stored.push(ClusterDefinition::of_default());
    }
    stored.sort_by_cached_key(|cluster| (!cluster.server.is_default(), cluster.name.clone()));
    stored
}

/// Returns the clusters that exist, in the order of [`with_default`]. A stack may have no default cluster.
pub fn existing(stored: Vec<ClusterDefinition>, settings: &Settings) -> Vec<ClusterDefinition> {
    let keeps_default = settings.has_default_cluster || stored.iter().any(|cluster| cluster.server.is_default());
    let mut all = with_default(stored);
    all.retain(|cluster| keeps_default || !cluster.server.is_default());
    all
}

/// How an app's `spec.destination` names its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DestinationCluster {
    Name(String),
    Server(ClusterKey),
}

pub type Destinations = BTreeMap<AppName, DestinationCluster>;

impl DestinationCluster {
    pub fn of(manifest: &Value) -> Self {
        match manifest.text("/spec/destination/name") {
            "" => Self::Server(ClusterKey::new(manifest.text("/spec/destination/server"))),
            name => Self::Name(name.to_owned()),
        }
    }

    fn means(&self, cluster: &ClusterDefinition, all: &[ClusterDefinition]) -> bool {
        match self {
            Self::Server(server) => *server == cluster.server,
            Self::Name(name) if *name == cluster.name => true,
            // This name also means the default cluster, unless another cluster has the name.
            Self::Name(name) => {
                name == DEFAULT_CLUSTER_NAME && cluster.server.is_default() && all.iter().all(|one| one.name != *name)
            }
        }
    }
}

/// Returns the cluster that an app's `spec.destination` means.
pub fn destined<'a>(all: &'a [ClusterDefinition], manifest: &Value) -> Option<&'a ClusterDefinition> {
    let destination = DestinationCluster::of(manifest);
    all.iter().find(|cluster| destination.means(cluster, all))
}

/// Returns the apps whose destination is `cluster`. `all` holds every known cluster.
pub fn users<'a>(cluster: &ClusterDefinition, all: &[ClusterDefinition], apps: &'a Destinations) -> Vec<&'a AppName> {
    apps.iter()
        .filter(|(_, destination)| destination.means(cluster, all))
        .map(|(app, _)| app)
        .collect()
}

/// Returns the apps that would have no cluster if `cluster` were removed. An app that uses a name that two clusters
/// share is left out, because the removal makes the name unambiguous.
pub fn dependents<'a>(
    cluster: &ClusterDefinition,
    all: &[ClusterDefinition],
    apps: &'a Destinations,
) -> Vec<&'a AppName> {
    if all
        .iter()
        .any(|other| other.name == cluster.name && other.server != cluster.server)
    {
        return users(
            &ClusterDefinition {
                name: String::new(),
                ..cluster.clone()
            },
            all,
            apps,
        );
    }
    users(cluster, all, apps)
}

impl ClusterDefinition {
    /// The default cluster, where no Secret says more of it.
    pub fn of_default() -> Self {
        Self {
            name: DEFAULT_CLUSTER_NAME.into(),
            server: ClusterKey::new(DEFAULT_CLUSTER_SERVER),
            access: None,
            public: ClusterAccess::Default,
            proxy: None,
            scope: Scope::default(),
            metadata: ClusterMetadata::default(),
            project: None,
            origin: Origin::Applied,
        }
    }

    pub fn goes_by(&self, name_or_server: &str) -> bool {
        self.name == name_or_server || self.server == ClusterKey::new(name_or_server)
    }

    pub fn status(
        &self,
        apps: usize,
        check: Option<&ClusterState>,
        settings: &Settings,
        now: Timestamp,
    ) -> ClusterStatus {
        let (status, message) = match check {
            _ if self.lacks_credential() => (Reachability::Failed, Self::NO_CREDENTIAL.into()),
            None if apps == 0 => (Reachability::Unknown, "no app uses it, so it is not checked".into()),
            None => (
                Reachability::Unknown,
                "no app has been compared with it yet; `coracle app get` says why".into(),
            ),
            Some(check) if !is_fresh(check.checked_at, settings.drift_interval, now) => (
                Reachability::Unknown,
                "its last drift check is too old to rely on".into(),
            ),
            Some(ClusterState {
                unchanged: Err(fault), ..
            }) => (Reachability::Failed, fault.message.clone()),
            Some(check) => (
                Reachability::Successful,
                check.control.problem.clone().unwrap_or_default(),
            ),
        };
        let (sign_in, eks) = match &self.public {
            ClusterAccess::Default => ("default", None),
            ClusterAccess::Eks(eks) => ("eks", Some(eks)),
            ClusterAccess::Token { .. } => ("token", None),
            ClusterAccess::Certificate { .. } => ("certificate", None),
        };
        ClusterStatus {
            name: self.name.clone(),
            server: self.server.clone(),
            sign_in: sign_in.into(),
            eks_name: eks.map(|eks| eks.name.clone()),
            region: eks.and_then(coracle_protocol::EksAccess::region),
            role_arn: eks.and_then(|eks| Some(eks.role.as_ref()?.arn.clone())),
            secret_arn: self.secret_arn().cloned(),
            read_from: self.origin.secret().map(str::to_owned),
            labels: self.metadata.labels.clone(),
            namespaces: self.scope.namespaces.clone(),
            cluster_resources: self.scope.covers(""),
            apps,
            status,
            checked_at: check.map(|check| check.checked_at),
            message,
        }
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Fault;
    use serde_json::json;

    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_drift_check_sets_the_cluster_status_only_while_it_is_fresh() {
        let check = ClusterState {
            checked_at: at(0),
            unchanged: Err(Fault::transient("down")),
            other_shards: [].into(),
            kinds_to_list_whole: [].into(),
            control: crate::fleet::Control::default(),
        };
        let status = |now| {
            ClusterDefinition::of_default()
                .status(1, Some(&check), &Settings::default(), at(now))
                .status
        };
        assert_eq!([1, 3600].map(status), [Reachability::Failed, Reachability::Unknown]);
    }

    #[test]
    fn a_stack_without_a_default_cluster_lists_it_only_if_a_secret_defines_it() {
        let count = |stored: &[ClusterDefinition], has_default_cluster| {
            let settings = Settings {
                has_default_cluster,
                ..Settings::default()
            };
            existing(stored.to_vec(), &settings).len()
        };
        let stored = [ClusterDefinition::of_default()];
        assert_eq!([count(&[], true), count(&[], false), count(&stored, false)], [1, 0, 1]);
    }

    #[test]
    fn an_app_uses_a_cluster_by_its_server_or_by_either_name() {
        let apps: Destinations = [
            ("a", json!({"server": "https://KUBERNETES.default.svc/"})),
            ("b", json!({"name": "in-cluster"})),
            ("c", json!({"name": "home"})),
        ]
        .into_iter()
        .map(|(app, destination)| {
            let manifest = json!({"spec": {"destination": destination}});
            (app.parse().unwrap(), DestinationCluster::of(&manifest))
        })
        .collect();
        let home = ClusterDefinition {
            name: "home".into(),
            ..ClusterDefinition::of_default()
        };
        let other = ClusterDefinition {
            server: ClusterKey::new("https://a.example.test"),
            ..ClusterDefinition::of_default()
        };
        assert_eq!(users(&home, std::slice::from_ref(&home), &apps).len(), 3);
        let both = [home, other];
        assert_eq!(
            both.each_ref().map(|cluster| users(cluster, &both, &apps).len()),
            [2, 1]
        );

        let [home, other] = both;
        let twins = [
            home,
            ClusterDefinition {
                name: "home".into(),
                ..other
            },
        ];
        assert_eq!(
            twins.each_ref().map(|cluster| dependents(cluster, &twins, &apps).len()),
            [2, 0]
        );
    }
}

//! The real functions, reaching a real API server in each way that involves AWS.

use std::collections::BTreeSet;

use coracle_rig::{
    ACCOUNT, Eks, IamRole, Moto, Need, Proxy, Push, REGION, Registry, Relay, Repo, User, unique_repo, wait_for,
};
use serde_json::{Value, json};

use crate::{
    deployment::Deployment,
    eks::describe_at,
    manifests::{application, cluster_secret, config_map, repository_secret, with_destination_cluster},
    publishing::{push, registry_secret},
    replies::{elements, is_synced_at},
    sops::encrypted,
};

const OTHER_REGION: &str = "eu-west-1";
/// Each app is named for how its cluster is reached.
const APPS: [&str; 3] = ["default", "role", "token"];

pub(crate) struct EksWorld {
    pub(crate) aws: Deployment,
    eks: &'static Eks,
    /// The functions' own role.
    own: IamRole,
    /// A role in another account, with rights in one namespace.
    assumed: IamRole,
    pub(crate) repo: Repo,
    namespace: String,
    /// Coracle treats each relay as a separate cluster.
    relays: [Relay; 2],
}

impl EksWorld {
    /// `env` is as for [`Deployment::new`].
    pub(crate) fn new(env: &[(&str, &str)]) -> Self {
        let (eks, other_account) = (Eks::shared(), Eks::account());
        let (kube, own) = (&eks.kube, eks.role(ACCOUNT).admitted());
        let (namespace, relays) = (kube.namespace("eks"), [(); 2].map(|()| Relay::start(kube)));
        let assumed = eks
            .role(&other_account)
            .trusting(&own, "shop")
            .admitted_to(&[&namespace]);
        describe_at(ACCOUNT, REGION, kube.server());
        describe_at(&other_account, OTHER_REGION, &relays[0].server());

        let identity = own.env();
        let identity = identity.iter().map(|(name, value)| (*name, value.as_str()));
        let env: Vec<_> = identity
            .chain([("CORACLE_CLUSTER_NAME", Eks::NAME)])
            .chain(env.iter().copied())
            .collect();
        Self {
            aws: Deployment::behind(Proxy::to_eks(eks), &env),
            eks,
            own,
            assumed,
            repo: unique_repo("team/eks"),
            namespace,
            relays,
        }
    }

    /// Deploys an app to each cluster from a private repository, and heals a hand edit in each. On the way `reconcile`
    /// calls `DescribeCluster`, `AssumeRole` of a role under `/coracle/`, and `GetSecretValue` of secrets `coracle/…`.
    pub(crate) fn deploy_and_heal(&self) {
        for app in APPS {
            self.repo.write(&format!("{app}/map.yaml"), config_map(app, "1"));
        }
        let push = self.repo.push("first");
        self.repo.require_token(Some("CANARY-git"));
        self.aws.tick();
        self.aws.apply(&self.definitions());
        self.wait_until_deployed(&push);

        for app in APPS {
            self.eks
                .kube
                .patch(&self.path(app), &json!({"data": {"value": "edited"}}));
        }
        self.wait_until_deployed(&push);
    }

    /// Deploys a chart from ECR, with values that KMS decrypts, and one through ECR's pull-through cache. Returns the
    /// IAM permissions that the pulls needed.
    pub(crate) fn deploy_from_ecr(&self) -> BTreeSet<Need> {
        let (registry, for_kms) = (Registry::as_ecr(), format!("--kms={}", Moto::shared().create_key()));
        push(&registry, "api", "1.0.0");
        push(&registry, "cached", "1.0.0");
        registry.move_upstream("charts/cached");
        self.repo
            .write("values.yaml", encrypted("values.yaml", "value: CANARY", &[&for_kms]))
            .push("values");
        let mut secret = registry_secret(&registry, "");
        secret["metadata"]["annotations"] = json!({"coracle/aws-region": REGION});
        let mut app = application("api", self.repo.url(), &self.namespace);
        let helm = json!({"valueFiles": ["$git/values.yaml"]});
        app["spec"]["sources"] = json!([
            {"repoURL": format!("{}/charts", registry.host()), "chart": "api", "targetRevision": "1.x", "helm": helm},
            {"repoURL": format!("{}/charts", registry.host()), "chart": "cached", "targetRevision": "1.0.0"},
            {"repoURL": self.repo.url(), "ref": "git"},
        ]);
        self.aws.apply(&[secret, app]);
        wait_for("the chart to be deployed", || {
            self.aws.tick();
            let deployed = self
                .eks
                .kube
                .get(&self.path("api"))
                .is_some_and(|live| live["data"]["value"] == "1.0.0 CANARY");
            if deployed { Ok(()) } else { Err(self.aws.status("api")) }
        });
        registry.needs()
    }

    fn definitions(&self) -> Vec<Value> {
        let kube = &self.eks.kube;
        let moto = Moto::shared();
        let [by_role, by_token] = self.relays.each_ref().map(Relay::server);
        let mut role = cluster_secret("role", &by_role, "", "");
        role["metadata"]["annotations"] =
            json!({"coracle/aws-external-id": "shop", "coracle/aws-region": OTHER_REGION});
        role["stringData"]["namespaces"] = self.namespace.as_str().into();
        role["stringData"]["config"] =
            json!({"awsAuthConfig": {"clusterName": Eks::NAME, "roleARN": self.assumed.arn}})
                .to_string()
                .into();
        let arn = moto.create_credential(OTHER_REGION, &json!({"token": kube.token(User::Coracle)}).to_string());
        let token = cluster_secret("token", &by_token, &format!("{arn}:token"), kube.ca_pem());
        let password = moto.create_credential(REGION, "CANARY-git");
        let repository = repository_secret("repository", json!({"url": self.repo.url(), "password": password}));

        let apps = APPS
            .into_iter()
            .zip(["in-cluster", "role", "token"])
            .map(|(name, cluster)| {
                with_destination_cluster(application(name, self.repo.url(), &self.namespace), cluster)
            });
        apps.chain([role, token, repository]).collect()
    }

    fn path(&self, app: &str) -> String {
        format!("/api/v1/namespaces/{}/configmaps/{app}", self.namespace)
    }

    fn wait_until_deployed(&self, push: &Push) {
        wait_for("every app to be deployed", || {
            self.aws.tick();
            APPS.into_iter().try_for_each(|app| {
                let (live, status) = (self.eks.kube.get(&self.path(app)), self.aws.status(app));
                let deployed = live.is_some_and(|live| live["data"]["value"] == "1") && is_synced_at(&status, push);
                if deployed {
                    Ok(())
                } else {
                    Err(format!("{app}: {status:#}"))
                }
            })
        });
    }
}

#[test]
fn reconcile_reaches_clusters_by_its_own_role_by_an_assumed_one_and_by_a_managed_token() {
    let world = EksWorld::new(&[]);
    world.deploy_and_heal();
    assert_eq!(world.own.calls(), ["DescribeCluster us-east-1"]);
    assert_eq!(world.assumed.calls(), ["AssumeRole", "DescribeCluster eu-west-1"]);
    let clusters = world.aws.call("GET", "/api/v1/clusters", None);
    let rows = elements(&clusters).map(|one| json!([one["name"], one["signIn"], one["apps"]]));
    assert_eq!(
        rows.collect::<Value>(),
        json!([["in-cluster", "default", 1], ["role", "eks", 1], ["token", "token", 1]])
    );
}

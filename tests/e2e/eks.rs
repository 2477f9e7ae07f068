//! Signing in to a real API server the EKS way, with the cluster adapter alone.
#![expect(clippy::panic, reason = "a test's helpers fail the test by panicking")]

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use aws_config::{BehaviorVersion, Region, SdkConfig, retry::RetryConfig};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use base64::{
    Engine as _,
    prelude::{BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD},
};
use coracle_cluster::{Cluster, ClusterError, Clusters, DefaultCluster, KubeClusters};
use coracle_host::SystemClock;
use coracle_protocol::{Clock, ClusterAccess, EksAccess, Fault, Role, Secret, Timestamp};
use coracle_rig::{Authority, Eks, IamRole, Relay, http_client};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    assertions::{assert_contains, assert_names},
    cluster::{CONFIG_MAPS, config_map_at, trusting},
    manifests::bare,
};

const HOME: &str = "us-east-1";
const ABROAD: &str = "eu-west-1";

/// The system's clock, moved by some seconds.
#[derive(Default)]
struct Skewed(AtomicI64);

impl Clock for Skewed {
    fn now(&self) -> Timestamp {
        Timestamp::from_millis(SystemClock.now().millis() + self.0.load(Ordering::Relaxed) * 1000)
    }
}

/// Coracle's role in an account of its own, whose default cluster is the rig's.
struct Worker {
    eks: &'static Eks,
    account: String,
    role: IamRole,
    clock: Arc<Skewed>,
    clusters: KubeClusters,
    runtime: Runtime,
}

impl Worker {
    fn new() -> Self {
        let (eks, account, clock) = (Eks::shared(), Eks::account(), Arc::<Skewed>::default());
        let role = eks.role(&account);
        let [key, secret, token] = role.credentials();
        let aws = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(HOME))
            .retry_config(RetryConfig::disabled())
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
                key,
                secret,
                Some(token),
                None,
                "test",
            )))
            .endpoint_url(eks.url());
        let clusters = KubeClusters::new(DefaultCluster::Eks(Eks::NAME.into()), Some(aws.build()), clock.clone());
        describe_at(&account, HOME, eks.kube.server());
        Self {
            eks,
            account,
            role,
            clock,
            clusters,
            runtime: Runtime::new().unwrap(),
        }
    }

    /// Presents the rig's cluster as if in another account and region, behind a role that has an access entry.
    fn abroad(&self) -> (IamRole, EksAccess) {
        let account = Eks::account();
        let role = self.eks.role(&account).trusting(&self.role, "shop").admitted();
        describe_at(&account, ABROAD, self.eks.kube.server());
        let assumed = Some(Role {
            arn: role.arn.clone(),
            external_id: Some("shop".into()),
        });
        (
            role,
            EksAccess {
                region: Some(ABROAD.into()),
                role: assumed,
                ..self.named(Eks::NAME)
            },
        )
    }

    fn named(&self, name: &str) -> EksAccess {
        EksAccess {
            name: name.into(),
            server: Some(self.eks.kube.server().into()),
            ..EksAccess::default()
        }
    }

    /// Sets what `DescribeCluster` gives for a cluster in the worker's own account and region.
    fn describe(&self, name: &str, description: &Value) {
        self.eks.describe_as(&self.account, HOME, name, description);
    }

    fn set_clock(&self, seconds: i64) {
        self.clock.0.store(seconds, Ordering::Relaxed);
    }

    fn connect(&self, access: &ClusterAccess) -> Result<Box<dyn Cluster>, Fault> {
        self.runtime.block_on(self.clusters.connect(access))
    }

    fn fault(&self, access: EksAccess) -> Fault {
        self.connect(&ClusterAccess::Eks(access)).err().unwrap()
    }

    /// Makes a read that needs an RBAC permission.
    fn read(&self, cluster: &dyn Cluster) -> Result<(), ClusterError> {
        self.runtime
            .block_on(cluster.versions(&CONFIG_MAPS, "default"))
            .map(drop)
    }

    fn reach(&self, access: &ClusterAccess) -> Result<(), ClusterError> {
        self.read(&*self.connect(access).unwrap())
    }

    #[track_caller]
    fn is_refused(&self, access: &ClusterAccess, status: u16, remedy: &str) {
        match self.reach(access) {
            Err(ClusterError::Refused { code, message }) if code == status && message.contains(remedy) => {}
            other => panic!("not a {status} with `{remedy}`: {other:?}"),
        }
    }
}

/// Makes `DescribeCluster` give this endpoint, and the CA of the rig's cluster, for [`Eks::NAME`].
pub(crate) fn describe_at(account: &str, region: &str, server: &str) {
    let eks = Eks::shared();
    eks.describe_as(account, region, Eks::NAME, &Eks::description(server, eks.kube.ca_pem()));
}

#[test]
fn a_401_and_a_403_name_their_remedies_and_pass_once_access_is_granted() {
    let worker = Worker::new();
    worker.is_refused(&ClusterAccess::Default, 401, "give the IAM role an access entry");
    let mut description = Eks::description(worker.eks.kube.server(), worker.eks.kube.ca_pem());
    description["accessConfig"] = json!({"authenticationMode": "CONFIG_MAP"});
    worker.describe(Eks::NAME, &description);
    worker.is_refused(&ClusterAccess::Default, 401, "access entries switched off");

    worker.role.admitted_to(&[]);
    worker.is_refused(&ClusterAccess::Default, 403, "widen the access policy");
    worker.role.admitted();
    // The API server caches a token's identity for 10 s, so move the clock to get a new token.
    worker.set_clock(30);
    assert_eq!(worker.reach(&ClusterAccess::Default), Ok(()));
}

#[test]
fn a_token_for_another_cluster_or_from_16_minutes_ago_is_refused() {
    let worker = Worker::new();
    worker.role.admitted();
    let description = Eks::description(worker.eks.kube.server(), worker.eks.kube.ca_pem());
    worker.describe("staging", &description);
    worker.is_refused(
        &ClusterAccess::Eks(worker.named("staging")),
        401,
        "`clusterName` is this server's",
    );

    let right = ClusterAccess::Eks(worker.named(Eks::NAME));
    worker.set_clock(-16 * 60);
    worker.is_refused(&right, 401, "did not accept");
    worker.set_clock(-14 * 60);
    assert_eq!(worker.reach(&right), Ok(()));
}

/// Coracle's tokens prove something only if the webhook refuses what EKS would.
#[test]
fn the_webhook_enforces_each_rule() {
    const URL: &str = "https://sts.us-east-1.amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15";
    let worker = Worker::new();
    let (eks, credentials) = (worker.eks, worker.role.admitted().credentials());
    let signed = |field: &str, value: Value| {
        let headers = json!({"x-k8s-aws-id": Eks::NAME});
        let mut request =
            json!({"url": URL, "headers": headers, "expires": 60, "region": HOME, "credentials": credentials});
        request[field] = value;
        eks.presign(&request)
    };
    let token = |url: String| format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
    let at = |old, new: &str| token(signed("url", URL.replace(old, new).into()));
    let good = signed("expires", 900.into());
    let padded = ["", "&"]
        .map(|end| BASE64_URL_SAFE.encode(format!("{good}{end}")))
        .into_iter()
        .find(|one| one.ends_with('='));
    let bearer = |token: &str| ClusterAccess::Token {
        server: eks.kube.server().into(),
        token: Secret::new(token),
        tls: trusting(eks.kube.ca_pem()),
    };

    assert_eq!(worker.reach(&bearer(&token(good.clone()))), Ok(()));
    for (token, rule) in [
        (token(signed("headers", json!({}))), "the cluster's name is not signed"),
        (
            token(signed("headers", json!({"x-k8s-aws-id": "staging"}))),
            "the signature does not match",
        ),
        (
            token(signed("credentials", json!([credentials[0], "wrong", credentials[2]]))),
            "the signature does not match",
        ),
        (
            token(signed("credentials", json!([credentials[0], credentials[1], "old"]))),
            "the credentials have expired",
        ),
        (
            token(signed(
                "credentials",
                json!(["ASIAOTHER", credentials[1], credentials[2]]),
            )),
            "the access key is not the session's",
        ),
        (
            token(good.replace("X-Amz-Date=2", "X-Amz-Date=1")),
            "the token has expired",
        ),
        (token(signed("expires", 901.into())), "X-Amz-Expires is out of range"),
        (
            token(signed("region", ABROAD.into())),
            "signed for another region or service",
        ),
        (token(format!("{good}&Version=2011-06-15")), "a repeated parameter"),
        (format!("k8s-aws-v1.{}", padded.unwrap()), "not unpadded base64url"),
        (at("2011", &"1".repeat(3000)), "too long"),
        (at("https", "http"), "not https"),
        (
            at("sts.us-east-1.amazonaws.com", "127.0.0.1"),
            "not an STS host of this partition",
        ),
        (at(".com", ".com.cn"), "not an STS host of this partition"),
        (at("/?", "/a?"), "a path"),
        (at("?", "?More=1&"), "another parameter"),
        (at("GetCallerIdentity", "GetSessionToken"), "another action"),
    ] {
        worker.is_refused(&bearer(&token), 401, "did not accept");
        assert_eq!(eks.refusal(&token).as_deref(), Some(rule));
    }
}

#[test]
fn the_fake_sts_keeps_a_chained_session_within_its_limits() {
    let worker = Worker::new();
    let ((role, _), [.., token]) = (worker.abroad(), worker.role.credentials());
    let statuses = [899, 900, 3600, 3601].map(|seconds| {
        let form = format!(
            "Action=AssumeRole&RoleArn={}&RoleSessionName=rig&ExternalId=shop&DurationSeconds={seconds}",
            role.arn
        );
        let request = http_client()
            .post(worker.eks.url())
            .header("x-amz-security-token", &token);
        let request = request.header(
            "authorization",
            "AWS4-HMAC-SHA256 Credential=key/20260101/us-east-1/sts/aws4_request",
        );
        request.body(form).send().unwrap().status().as_u16()
    });
    assert_eq!(statuses, [400, 200, 200, 400]);
}

#[test]
fn another_account_is_reached_through_a_role_whose_session_and_description_are_kept() {
    let worker = Worker::new();
    let (role, access) = worker.abroad();
    for external_id in [None, Some("other".into())] {
        let fault = worker.fault(EksAccess {
            role: Some(Role {
                arn: role.arn.clone(),
                external_id,
            }),
            ..access.clone()
        });
        assert_names(&fault.message, &["external id", "`/coracle/`", "`OtherRoleArns`"]);
    }
    let access = ClusterAccess::Eks(access);
    for _ in 0..3 {
        assert_eq!(worker.reach(&access), Ok(()));
    }
    assert_eq!(
        role.calls(),
        ["AssumeRole", "AssumeRole", "AssumeRole", "DescribeCluster eu-west-1"]
    );
    assert!(worker.role.calls().is_empty());

    // As when the role is recreated. The request is sent again in a new session.
    role.end_sessions();
    worker.set_clock(30);
    assert_eq!(worker.reach(&access), Ok(()));
    assert_eq!(role.calls()[4..], ["AssumeRole", "DescribeCluster eu-west-1"]);
}

/// Coracle would also recover from a 401, but only after describing the cluster again.
#[test]
fn an_open_connection_signs_again_before_its_credentials_expire() {
    let worker = Worker::new();
    let (role, access) = worker.abroad();
    role.limit_sessions(240);
    let cluster = worker.connect(&ClusterAccess::Eks(access)).unwrap();
    role.end_sessions();
    role.limit_sessions(3600);
    worker.set_clock(200);
    assert_eq!([(); 2].map(|()| worker.read(&*cluster)), [Ok(()), Ok(())]);
    assert_eq!(role.calls(), ["AssumeRole", "DescribeCluster eu-west-1", "AssumeRole"]);
}

#[test]
fn a_replaced_ca_is_described_again_and_the_request_goes_through() {
    let (worker, retired) = (Worker::new(), Authority::generate().pem());
    let kube = &worker.eks.kube;
    let describe = |ca: &str| {
        worker.describe(Eks::NAME, &Eks::description(kube.server(), ca));
    };
    worker.role.admitted();
    describe(&retired);
    let message = worker.reach(&ClusterAccess::Default).unwrap_err().to_string();
    assert_contains(&message, "check the CA");

    let (reader, writer) = [(); 2]
        .map(|()| worker.connect(&ClusterAccess::Default).unwrap())
        .into();
    describe(&format!("{retired}{}", kube.ca_pem()));
    let before = worker.role.calls().len();
    worker.runtime.block_on(reader.discover()).unwrap();
    let namespace = kube.namespace("eks");
    let target = config_map_at(&namespace, "a");
    let body = bare("v1", "ConfigMap", "a");
    worker
        .runtime
        .block_on(writer.apply(target, &body, Duration::from_secs(30), &mut Vec::new()))
        .unwrap();
    assert_eq!(worker.role.calls().len(), before + 1);
}

#[test]
fn a_secret_with_a_ca_needs_no_description_until_that_ca_is_replaced() {
    let worker = Worker::new();
    let (role, access) = worker.abroad();
    let with_ca = |ca: &str| {
        ClusterAccess::Eks(EksAccess {
            tls: trusting(ca),
            ..access.clone()
        })
    };
    role.allow_describing(false);
    assert_eq!(worker.reach(&with_ca(worker.eks.kube.ca_pem())), Ok(()));
    assert_eq!(role.calls(), ["AssumeRole"]);
    assert!(
        worker
            .fault(access.clone())
            .message
            .ends_with("or put its `caData` in its Secret")
    );

    let outdated = with_ca(&Authority::generate().pem());
    assert_contains(&worker.reach(&outdated).unwrap_err().to_string(), "check the CA");
    role.allow_describing(true);
    assert_eq!(worker.reach(&outdated), Ok(()));
}

#[test]
fn a_throttled_describe_cluster_falls_back_on_the_last_result() {
    let worker = Worker::new();
    worker.role.admitted();
    worker.set_clock(-400);
    assert_eq!(worker.reach(&ClusterAccess::Default), Ok(()));
    worker.role.throttle_describing();
    worker.set_clock(0);
    assert_eq!(worker.reach(&ClusterAccess::Default), Ok(()));
    assert_eq!(worker.role.calls().len(), 2);
    assert!(worker.fault(worker.named(Eks::NAME)).transient);
}

#[test]
fn no_connection_is_made_to_a_cluster_that_is_absent_unfinished_or_served_elsewhere() {
    let worker = Worker::new();
    let elsewhere = Relay::start(&worker.eks.kube);
    let fault = worker.fault(EksAccess {
        server: Some(elsewhere.server()),
        ..worker.named(Eks::NAME)
    });
    assert!(
        fault.message.contains("which is not the `server` in its Secret") && !fault.transient,
        "{fault}"
    );
    assert_eq!(elsewhere.connections(), 0);

    worker.describe("new", &json!({"status": "CREATING"}));
    let unfinished = Fault::transient("EKS cluster `new`: it has no endpoint yet; its status is CREATING");
    assert_eq!(worker.fault(worker.named("new")), unfinished);
    let absent = worker.fault(EksAccess {
        region: Some(ABROAD.into()),
        ..worker.named(Eks::NAME)
    });
    assert!(
        absent
            .message
            .ends_with("no such cluster in Coracle's account in eu-west-1"),
        "{absent}"
    );
}

#[test]
fn a_private_endpoint_that_never_answers_names_the_stacks_parameters() {
    let worker = Worker::new();
    let silent = Relay::start(&worker.eks.kube);
    silent.set_silent(true);
    let mut description = Eks::description(&silent.server(), worker.eks.kube.ca_pem());
    description["resourcesVpcConfig"] = json!({"endpointPublicAccess": false, "endpointPrivateAccess": true});
    worker.describe(Eks::NAME, &description);
    let cluster = worker.connect(&ClusterAccess::Default).unwrap();
    let target = config_map_at("default", "a");
    let error = worker
        .runtime
        .block_on(cluster.patch(target, &json!({}), Duration::from_secs(1)))
        .unwrap_err();
    let remedy = "the endpoint is private, so set the stack's `SubnetIds` and `SecurityGroupIds`";
    assert!(
        matches!(&error, ClusterError::Unreachable(message) if message.contains(remedy)),
        "{error}"
    );
}

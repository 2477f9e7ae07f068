use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{ClusterAccess, EksAccess, Role};
use serde_json::{Value, json};

use super::{CREDENTIAL, GivenProxy, TYPE_LABEL, cluster, repository, with_stored_settings};
use crate::{
    Json,
    fixtures::{annotated, assert_error},
    spec::{ClusterDefinition, Password, RepositoryDefinition},
    util::Sealed,
};

const EKS_SERVER: &str = "https://A1B2.gr7.eu-west-1.eks.amazonaws.com";
const URL: &str = "https://git.example.test/shop";
const PROXY: &str = "http://proxy.test:3128";
const PROXY_WITH_PASSWORD: &str = "http://me:CANARY@proxy.test:3128";
const ROLE: &str = "arn:aws:iam::111122223333:role/coracle/prod";
const ARN: &str = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:coracle/prod-AbCdEf:token";

fn secret(kind: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "stringData": data, "metadata": {"labels": {TYPE_LABEL: kind}}})
}

fn with_config(config: &Value) -> Value {
    secret(
        "cluster",
        &json!({"name": "prod", "server": "https://Prod.example.test/", "config": config.to_string()}),
    )
}

fn pem(blocks: &[(&str, &str)]) -> String {
    let block = |(kind, body): &(&str, &str)| format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n");
    BASE64_STANDARD.encode(blocks.iter().map(block).collect::<String>())
}

fn exec(command: &str, args: &str) -> Value {
    let args: Vec<_> = args.split(' ').collect();
    json!({"execProviderConfig": {"command": command, "args": args, "apiVersion": "client.authentication.k8s.io/v1beta1"}})
}

fn seal(proxy: &mut GivenProxy) {
    let sealed = proxy.literal.as_ref().map(|_| Sealed::new("sealed".into()));
    proxy.set_sealed(sealed);
}

fn cluster(object: &Value, old: Option<&ClusterDefinition>) -> Result<ClusterDefinition, String> {
    let mut secret = cluster::read(object, &mut Vec::new())?;
    seal(&mut secret.proxy);
    let sealed = secret.literal.as_ref().map(|_| Sealed::new("sealed".into()));
    secret.define(sealed, old)
}

fn repository(object: &Value, old: Option<&RepositoryDefinition>) -> RepositoryDefinition {
    let mut secret = repository::read(object, false, &mut Vec::new()).unwrap();
    seal(&mut secret.proxy);
    let sealed = secret.literal.as_ref().map(|_| Sealed::new("sealed".into()));
    secret.define(sealed, old)
}

fn new_repository(data: &Value) -> RepositoryDefinition {
    repository(&secret("repository", data), None)
}

fn new_cluster(config: &Value) -> ClusterDefinition {
    cluster(&with_config(config), None).unwrap()
}

fn eks(object: &Value) -> EksAccess {
    match cluster(object, None).unwrap().public {
        ClusterAccess::Eks(eks) => eks,
        other => panic!("{other:?}"),
    }
}

#[test]
fn every_spelling_of_an_eks_sign_in_reads_alike() {
    let mut with_env = exec("argocd-k8s-auth", &format!("aws --cluster-name p --role-arn {ROLE}"));
    with_env["execProviderConfig"]["env"] = json!({"AWS_REGION": "eu-west-2"});
    let native = |role: &str| {
        annotated(
            with_config(&json!({"awsAuthConfig": {"clusterName": "p", role: ROLE}})),
            "coracle/aws-region",
            "eu-west-2",
        )
    };
    for object in [
        native("roleARN"),
        native("roleArn"),
        with_config(&with_env),
        with_config(&exec(
            "/bin/aws",
            &format!("--region eu-west-2 eks get-token --cluster-name=p --output json --role {ROLE}"),
        )),
        with_config(&exec(
            "aws-iam-authenticator",
            &format!("token -i p -r {ROLE} --region eu-west-2"),
        )),
    ] {
        let mut object = annotated(object, "coracle/aws-external-id", "shop");
        let EksAccess { name, region, role, .. } = eks(&object);
        assert_eq!((&*name, region.as_deref()), ("p", Some("eu-west-2")));
        assert_eq!(
            role,
            Some(Role {
                arn: ROLE.into(),
                external_id: Some("shop".into())
            })
        );

        object["stringData"]["server"] = EKS_SERVER.into();
        if object.cut("/metadata/annotations", "coracle/aws-region").is_none() {
            assert_eq!(
                eks(&object).region().as_deref(),
                Some("eu-west-1"),
                "a command's region is only where it signs"
            );
        }
    }
}

#[test]
#[expect(clippy::too_many_lines, reason = "one table of cases")]
fn what_cannot_work_is_refused_by_name_and_no_credential_is_quoted() {
    let by_name = with_config(&json!({"awsAuthConfig": {"clusterName": "p"}}));
    let mut with_keys = exec("argocd-k8s-auth", "aws --cluster-name p");
    with_keys["execProviderConfig"]["env"] = json!({"AWS_SECRET_ACCESS_KEY": "CANARY"});
    let certificate = pem(&[("CERTIFICATE", "AAAA")]);
    let configs = [
        (json!({}), "needs a `bearerToken`"),
        (json!({"username": "me", "password": "CANARY"}), "` is not supported"),
        (
            json!({"bearerToken": "CANARY", "proxyUrl": "ftp://me:CANARY@proxy.test"}),
            "`config.proxyUrl`: a proxy's URL looks like",
        ),
        (
            json!({"bearerToken": ["CANARY"]}),
            "`config.bearerToken` must be a string",
        ),
        (
            json!({"bearerToken": "arn:aws:secretsmanager:CANARY"}),
            "`config.bearerToken`: a secret's ARN looks like",
        ),
        (
            json!({"bearerToken": "CANARY", "awsAuthConfig": {"clusterName": "p"}}),
            "only one of",
        ),
        (
            json!({"awsAuthConfig": {"clusterName": "p", "profile": "a"}}),
            "`config.awsAuthConfig.profile` is not",
        ),
        (
            json!({"awsAuthConfig": {"clusterName": "p", "roleARN": "admin"}}),
            "the role must look like",
        ),
        (
            json!({"tlsClientConfig": {"certData": certificate}}),
            "both `certData` and `keyData`",
        ),
        (
            json!({"tlsClientConfig": {"certData": certificate, "keyData": "CANARY"}}),
            "not a PEM private key",
        ),
        (
            exec("sh", "-c CANARY"),
            "`config.execProviderConfig` is not supported, except",
        ),
        (
            exec("argocd-k8s-auth", "gcp"),
            "`config.execProviderConfig` is not supported, except",
        ),
        (
            exec("aws", "eks get-token --cluster-name p --profile=CANARY"),
            "`--profile` is not supported",
        ),
        (
            exec("aws", "eks get-token --cluster-name"),
            "`--cluster-name` needs a value",
        ),
        (
            json!({"awsAuthConfig": {"clusterName": "arn:aws:eks:eu-west-1:123456789012:cluster/p"}}),
            "not the ARN",
        ),
        (
            with_keys,
            "`config.execProviderConfig.env.AWS_SECRET_ACCESS_KEY` is not supported",
        ),
    ];
    let mut elsewhere = annotated(by_name.clone(), "coracle/aws-region", "us-east-1");
    elsewhere["stringData"]["server"] = EKS_SERVER.into();
    let others = [
        (elsewhere, "`server` is in eu-west-1"),
        (
            annotated(by_name.clone(), "coracle/aws-region", "example.test/"),
            "the region must look like",
        ),
        (
            annotated(by_name.clone(), "coracle/aws-external-id", "shop"),
            "needs `config.awsAuthConfig.roleARN`",
        ),
        (
            annotated(by_name.clone(), "coracle/aws-external-id", 1234),
            "must be a string",
        ),
        (
            annotated(by_name.clone(), "coracle/aws-regoin", "eu-west-1"),
            "`coracle/aws-regoin` is not supported",
        ),
        (annotated(by_name, CREDENTIAL, "kept"), "can only be `omitted`"),
        (
            secret("cluster", &json!({"server": EKS_SERVER, "namespaces": "a, dev-*"})),
            "`dev-*` is not the name",
        ),
        (
            secret("cluster", &json!({"server": EKS_SERVER, "namespaces": " , "})),
            "`namespaces` names none",
        ),
        (secret("cluster", &json!({"server": "https://"})), "with a host"),
        (
            secret("cluster", &json!({"server": "https://p.test/?token=CANARY"})),
            "no user or query",
        ),
    ];
    for (object, expected) in configs
        .map(|(config, cause)| (with_config(&config), cause))
        .into_iter()
        .chain(others)
    {
        let error = cluster(&object, None).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("CANARY"),
            "{expected}: {error}"
        );
    }
}

#[test]
fn an_exported_cluster_reads_back_as_it_was_and_holds_no_credential() {
    let ca = pem(&[("CERTIFICATE", "AAAA"), ("CERTIFICATE", "BBBB")]);
    let key = pem(&[("PRIVATE KEY", "CANARY")]);
    let bundle = pem(&[("PRIVATE KEY", "CANARY"), ("CERTIFICATE", "CCCC")]);
    for (config, omitted) in [
        (
            json!({"bearerToken": "CANARY", "tlsClientConfig": {"caData": ca, "serverName": "api"}}),
            true,
        ),
        (
            json!({"bearerToken": ARN, "tlsClientConfig": {"insecure": true}}),
            false,
        ),
        (json!({"tlsClientConfig": {"certData": bundle, "keyData": key}}), true),
        (json!({"tlsClientConfig": {"keyData": ARN}}), false),
        (
            exec(
                "aws-iam-authenticator",
                &format!("token -i p -r {ROLE} -e shop --region eu-west-2"),
            ),
            false,
        ),
    ] {
        let mut object = with_config(&config);
        object["stringData"]["namespaces"] = "b, a".into();
        object["stringData"]["clusterResources"] = "true".into();
        let stored = cluster(&object, None).unwrap();
        let export = stored.exported();
        assert!(!json!([stored, export]).to_string().contains("CANARY"), "{export}");
        assert_eq!(export.annotation(CREDENTIAL).is_some(), omitted, "{export}");
        assert_eq!(json!(cluster(&export, Some(&stored)).unwrap()), json!(stored));

        let anew = cluster(&export, None).unwrap();
        assert_eq!(
            (anew.lacks_credential(), &anew.public, &anew.scope),
            (omitted, &stored.public, &stored.scope)
        );
        assert_eq!(anew.exported(), export);
    }
}

#[test]
fn a_stored_credential_is_not_kept_for_other_tls_settings() {
    let token = |tls: Value| new_cluster(&json!({"bearerToken": "CANARY", "tlsClientConfig": tls}));
    let stored = token(json!({"caData": pem(&[("CERTIFICATE", "AAAA")])}));
    for tls in [
        json!({"insecure": true}),
        json!({"caData": pem(&[("CERTIFICATE", "BBBB")])}),
    ] {
        let changed = token(tls).exported();
        assert!(
            cluster(&changed, Some(&stored))
                .unwrap_err()
                .ends_with("give the credential again")
        );
    }
}

#[test]
fn an_exported_repository_keeps_a_stored_password() {
    let given = |username: &str, password: &str| {
        let data = json!({"url": "https://git.example.test/Shop.git", "username": username, "password": password});
        new_repository(&data)
    };
    for (stored, username, anew) in [
        (given("CANARY", "CANARY"), "", Password::Omitted),
        (
            given("me", ARN),
            "me",
            Password::Managed(ARN.to_owned().try_into().unwrap()),
        ),
        (given("CANARY", ""), "", Password::Given),
    ] {
        let export = stored.exported();
        assert!(!json!([stored, export]).to_string().contains("CANARY"), "{export}");
        assert_eq!(export.text("/stringData/username"), username);
        assert_eq!(json!(repository(&export, Some(&stored))), json!(stored));
        assert_eq!(repository(&export, None).password, anew);
    }
}

#[test]
fn exported_names_are_valid_and_differ() {
    let long = format!("https://git.example.test/{}", "a-".repeat(200));
    let urls = [
        "https://git.example.test/a/b",
        "https://git.example.test/a-b",
        "http://[::1]/_É_",
        &long,
    ];
    let names = urls.map(|url| {
        let export = new_repository(&json!({"url": url})).exported();
        assert!(
            coracle_protocol::is_namespace(export.text("/metadata/name")),
            "{export}"
        );
        export.text("/metadata/name").to_owned()
    });
    assert_eq!(std::collections::BTreeSet::from(names).len(), urls.len());
}

#[test]
fn only_a_literal_credential_or_a_proxys_password_needs_the_sealing_key() {
    for (credential, proxy, is_needed) in [
        ("CANARY", PROXY, true),
        (ARN, PROXY_WITH_PASSWORD, true),
        (ARN, PROXY, false),
    ] {
        let repository = new_repository(&json!({"url": URL, "password": credential, "proxy": proxy}));
        let cluster = new_cluster(&json!({"bearerToken": credential, "proxyUrl": proxy}));
        assert_eq!(
            [repository.needs_sealing_key(), cluster.needs_sealing_key()],
            [is_needed; 2],
            "{credential} through {proxy}"
        );
    }
}

#[test]
fn a_proxys_password_is_sealed_left_out_of_exports_and_kept_only_for_that_proxy() {
    let data = json!({"url": URL, "proxy": PROXY_WITH_PASSWORD, "noProxy": ".inside.test"});
    let stored = new_repository(&data);
    let expected = json!({"url": PROXY, "noProxy": ".inside.test", "credential": {"sealed": "sealed"}});
    assert_eq!(json!(stored.proxy), expected);
    let mut exported = stored.exported();
    assert!(!format!("{exported} {}", json!(stored)).contains("CANARY"));
    assert_eq!(json!(repository(&exported, Some(&stored)).proxy), expected);
    assert_eq!(json!(repository(&exported, None).proxy)["credential"], "omitted");

    let other = secret("repository", &json!({"url": URL, "proxy": "other.test:3128"}));
    let repeated = repository(&with_stored_settings(&other, exported.clone()), Some(&stored));
    assert_eq!(json!(repeated.proxy)["credential"], "unneeded");
    exported["stringData"]["proxy"] = "other.test:3128".into();
    assert_eq!(
        json!(repository(&exported, Some(&stored)).proxy)["credential"],
        "omitted"
    );
}

#[test]
fn a_stored_credential_is_not_sent_to_a_new_proxy_that_could_read_it() {
    let data = json!({"url": "http://git.example.test/shop", "password": "CANARY"});
    let stored = new_repository(&data);
    let mut exported = stored.exported();
    exported["stringData"]["proxy"] = "proxy.test:3128".into();
    assert!(repository(&exported, Some(&stored)).proxy.is_none());

    for insecure in [false, true] {
        let config = json!({"bearerToken": "CANARY", "tlsClientConfig": {"insecure": insecure}});
        let stored = new_cluster(&config);
        let given = with_config(&json!({"proxyUrl": "socks5://me:CANARY@proxy.test:1080"}));
        let moved = cluster(&with_stored_settings(&given, stored.exported()), Some(&stored));
        if insecure {
            assert_error(moved, "not given for this `proxyUrl`");
        } else {
            let exported = moved.unwrap().exported().to_string();
            assert!(exported.contains("socks5://proxy.test:1080") && !exported.contains("CANARY"));
        }
    }
}

#[test]
fn a_new_api_url_replaces_the_stored_one_unless_it_would_send_a_stored_credential_to_a_new_server() {
    let url = "https://git.example.test/team/shop";
    let with_api = |api: &str, data: &Value| {
        let named = annotated(secret("repository", data), "coracle/forge", "github");
        annotated(named, "coracle/forge-api", api)
    };
    let (with_password, without) = (json!({"url": url, "password": "CANARY"}), json!({"url": url}));
    let old = "https://api.example.test/old";
    let stored = repository(&with_api(old, &with_password), None);
    for (api, data, is_taken) in [
        ("https://api.example.test/new", &without, true),
        ("https://git.example.test/api/v3", &without, true),
        ("https://other.test/api/v3", &with_password, true),
        ("https://other.test/api/v3", &without, false),
        ("http://api.example.test/new", &without, false),
        ("https://api.example.test:8443/new", &without, false),
    ] {
        let given = with_stored_settings(&with_api(api, data), stored.exported());
        let new = repository(&given, Some(&stored));
        assert!(new.has_credential());
        assert_eq!(
            new.settings.provider.api.unwrap().as_str(),
            if is_taken { api } else { old }
        );
    }
}

#[test]
fn an_empty_proxy_removes_the_stored_one() {
    let with_proxy = |proxy: &str| secret("repository", &json!({"url": URL, "proxy": proxy}));
    let stored = repository(&with_proxy(PROXY_WITH_PASSWORD), None);
    let given = with_stored_settings(&with_proxy(""), stored.exported());
    assert!(stored.proxy.is_some());
    assert!(repository(&given, Some(&stored)).proxy.is_none());

    let config = json!({"bearerToken": "CANARY", "proxyUrl": PROXY});
    let stored = new_cluster(&config);
    let given = with_stored_settings(&with_config(&json!({"proxyUrl": ""})), stored.exported());
    let exported = cluster(&given, Some(&stored)).unwrap().exported();
    assert!(!exported.to_string().contains("proxy.test"));
}

#[test]
fn a_proxy_that_would_not_be_used_is_refused_or_reported() {
    let mut notices = Vec::new();
    let mut read = |data: Value| repository::read(&secret("repository", &data), false, &mut notices);
    let over_ssh = json!({"url": "git@git.example.test:shop.git", "proxy": PROXY});
    assert_error(read(over_ssh), "`socks5://`");
    read(json!({"url": URL, "noProxy": "*"})).unwrap();
    assert_eq!(notices, ["the key `noProxy` has no effect"]);
    let config = json!({"proxyUrl": PROXY}).to_string();
    let default = secret(
        "cluster",
        &json!({"server": "https://kubernetes.default.svc", "config": config}),
    );
    assert_error(cluster(&default, None), "set HTTPS_PROXY");
}

//! Cluster Secrets.

use coracle_protocol::{
    ClusterAccess, ClusterKey, EksAccess, PublicAccess, Role, Secret, Tls, eks_region, is_namespace, is_region,
};
use serde_json::{Value, json};

use super::{
    CREDENTIAL, GivenProxy, Keys, REGION, annotation, config, config::Config, exported, find_arn, proxy, says_omitted,
};
use crate::{
    Json,
    k8s::Scope,
    spec::{ClusterDefinition, ClusterMetadata, Origin},
    util::{Sealed, json::words, labels::strings_at},
};

/// Argo CD has no field for the external id or the region. Using annotations keeps the Secret valid for Argo CD.
pub(super) const EXTERNAL_ID: &str = "coracle/aws-external-id";

#[derive(Clone, Debug)]
pub struct ClusterSecret {
    pub server: ClusterKey,
    pub origin: Origin,
    name: String,
    metadata: ClusterMetadata,
    project: Option<String>,
    scope: Scope,
    public: PublicAccess,
    /// The access details with a literal credential, which have yet to be sealed.
    pub literal: Option<ClusterAccess>,
    pub proxy: GivenProxy,
}

pub(super) fn read(object: &Value, notices: &mut Vec<String>) -> Result<ClusterSecret, String> {
    let mut keys = Keys::of(object, &[EXTERNAL_ID, REGION])?;
    let address = keys.require("server")?;
    if !is_server(&address) {
        return Err("`server` must be an `https://` URL of up to 255 bytes, with a host and no user or query".into());
    }
    let server = ClusterKey::new(&address);
    let name = keys.take("name").unwrap_or_else(|| address.clone());
    let config = Config::read(&keys.take("config").unwrap_or_else(|| "{}".into()))?;
    let scope = scope(&mut keys)?;
    let project = keys.project()?;
    keys.finish(&["shard"], notices)?;
    if server.is_default() && config.proxy.is_some() {
        return Err(
            "the default cluster takes no `config.proxyUrl`; set HTTPS_PROXY, or the stack's `ProxyUrl`".into(),
        );
    }
    let proxy = proxy::read(object, config.proxy.clone(), None)?;
    let (public, literal) = access(object, address, config)?;
    let literal = literal.map(|secret| public.with(secret));
    Ok(ClusterSecret {
        server,
        origin: super::origin(object),
        name,
        metadata: metadata(object)?,
        project,
        scope,
        public,
        literal,
        proxy,
    })
}

/// Reads labels and annotations, dropping any annotation in which a tool keeps a copy of the whole Secret.
fn metadata(object: &Value) -> Result<ClusterMetadata, String> {
    let is_copy = |name: &str, value: &str| {
        [
            "/last-applied",
            "kapp.k14s.io/original",
            "objectset.rio.cattle.io/applied",
        ]
        .iter()
        .any(|known| name.contains(known))
            || ["\"data\":", "stringData", "bearerToken", "keyData"]
                .iter()
                .any(|word| value.contains(word))
    };
    let mut annotations = strings_at(object, "/metadata/annotations");
    annotations.retain(|name, value| !name.starts_with("coracle/") && !is_copy(name, value));
    if let Some((name, _)) = object
        .entries("/metadata/labels")
        .find(|(_, value)| !value.is_string() && !value.is_null())
    {
        return Err(format!("the label `{name}` must be a string: quote its value"));
    }
    let mut metadata = ClusterMetadata {
        labels: strings_at(object, "/metadata/labels"),
        annotations,
    };
    metadata.labels.remove(super::TYPE_LABEL);
    if json!(metadata).to_string().len() > super::MAX_SECRET_BYTES {
        return Err(format!(
            "its labels and annotations may take up to {} KiB",
            super::MAX_SECRET_BYTES / 1024
        ));
    }
    Ok(metadata)
}

fn is_server(address: &str) -> bool {
    let starts_with_host = |rest: &str| rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[');
    address.strip_prefix("https://").is_some_and(starts_with_host)
        && address.len() <= 255
        && !address.contains(|c: char| c.is_whitespace() || "@?#".contains(c))
}

fn scope(keys: &mut Keys) -> Result<Scope, String> {
    let list = keys.take("namespaces");
    let namespaces: Vec<_> = words(list.as_deref()).map(str::to_owned).collect();
    if let Some(bad) = namespaces.iter().find(|name| !is_namespace(name)) {
        return Err(format!("`namespaces`: `{bad}` is not the name of a namespace"));
    }
    if list.is_some() && namespaces.is_empty() {
        return Err("`namespaces` names none; leave it out to manage the whole cluster".into());
    }
    Ok(Scope {
        namespaces: namespaces.into_iter().collect(),
        cluster_resources: keys.take("clusterResources").is_some_and(|text| text == "true"),
    })
}

fn access(object: &Value, server: String, config: Config) -> Result<(PublicAccess, Option<Secret>), String> {
    let Config {
        token,
        certificate,
        key,
        eks,
        tls,
        ..
    } = config;
    let ways = [token.is_some(), certificate.is_some() || key.is_some(), eks.is_some()];
    let ways = ways.into_iter().filter(|way| *way).count();
    let omitted = says_omitted(object, CREDENTIAL)?;
    if let Some(name) = [EXTERNAL_ID, REGION]
        .into_iter()
        .find(|name| eks.is_none() && annotation(object, name).is_some())
    {
        return Err(format!("the annotation `{name}` needs `config.awsAuthConfig`"));
    }
    match (ClusterKey::new(&server).is_default(), ways) {
        (true, 0) => return Ok((ClusterAccess::Default, None)),
        (true, _) => {
            return Err(format!(
                "`{server}` is the default cluster, whose credentials are the host's own"
            ));
        }
        (false, 0) if !omitted => {
            return Err(
                "`config` needs a `bearerToken`, an `awsAuthConfig.clusterName` or a client certificate".into(),
            );
        }
        (false, 2..) => {
            return Err("`config` may have only one of `bearerToken`, `awsAuthConfig` and a client certificate".into());
        }
        (false, _) => {}
    }
    if let Some(eks) = eks {
        let eks = EksAccess {
            server: Some(server),
            tls,
            ..eks
        };
        return Ok((ClusterAccess::Eks(annotated(object, eks)?), None));
    }
    if certificate.is_none() && key.is_none() {
        let arn = find_arn("config.bearerToken", token.as_deref())?;
        let literal = token.filter(|_| arn.is_none()).map(Secret::new);
        return Ok((
            ClusterAccess::Token {
                server,
                token: arn,
                tls,
            },
            literal,
        ));
    }
    let arn = find_arn("config.tlsClientConfig.keyData", key.as_deref())?;
    if arn.is_none() && (certificate.is_none() || (key.is_none() && !omitted)) {
        return Err("`config.tlsClientConfig` needs both `certData` and `keyData`, or neither".into());
    }
    let literal = key
        .filter(|_| arn.is_none())
        .as_deref()
        .map(config::private_key)
        .transpose()?;
    Ok((
        ClusterAccess::Certificate {
            server,
            certificate: certificate.unwrap_or_default(),
            key: arn,
            tls,
        },
        literal,
    ))
}

/// Adds the region and external id from the annotations, and validates the result.
fn annotated(object: &Value, mut eks: EksAccess) -> Result<EksAccess, String> {
    let asked = annotation(object, REGION);
    let in_url = eks.server.as_deref().and_then(eks_region);
    eks.region = match in_url {
        Some(region) if asked.is_some_and(|asked| asked != region) => {
            return Err(format!(
                "`server` is in {region}, and the annotation `{REGION}` names another region"
            ));
        }
        Some(_) => None,
        None => asked.map(str::to_owned).or(eks.region),
    };
    if eks.region.as_deref().is_some_and(|region| !is_region(region)) {
        return Err("the region must look like `eu-west-1`".into());
    }
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !(1..=100).contains(&eks.name.len()) || !eks.name.chars().all(in_name) {
        return Err(
            "an EKS cluster's name has up to 100 letters, digits, `-` and `_`; give the name, not the ARN".into(),
        );
    }
    match (annotation(object, EXTERNAL_ID), &mut eks.role) {
        (Some(_), None) => {
            return Err(format!(
                "the annotation `{EXTERNAL_ID}` needs `config.awsAuthConfig.roleARN`"
            ));
        }
        (Some(id), Some(role)) => role.external_id = Some(id.into()),
        (None, _) => {}
    }
    eks.role.iter().try_for_each(check_role)?;
    Ok(eks)
}

/// Validates a role and its external id by the rules of STS.
fn check_role(Role { arn, external_id }: &Role) -> Result<(), String> {
    let parts: Vec<_> = arn.splitn(6, ':').collect();
    if !matches!(parts.as_slice(), ["arn", _, "iam", "", account, role] if account.len() == 12 && role.starts_with("role/"))
    {
        return Err("the role must look like `arn:aws:iam::ACCOUNT:role/NAME`".into());
    }
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_+=,.@:/-".contains(c);
    if external_id
        .as_ref()
        .is_some_and(|id| !(2..=1224).contains(&id.len()) || !id.chars().all(allowed))
    {
        return Err("an external id has 2 to 1,224 letters, digits and `_+=,.@:/-`".into());
    }
    Ok(())
}

/// Returns the TLS settings and client certificate that a credential is used with.
fn tls_settings(access: &PublicAccess) -> Option<(&Tls, &str)> {
    match access {
        ClusterAccess::Default => None,
        ClusterAccess::Eks(EksAccess { tls, .. }) | ClusterAccess::Token { tls, .. } => Some((tls, "")),
        ClusterAccess::Certificate { tls, certificate, .. } => Some((tls, certificate)),
    }
}

impl ClusterSecret {
    /// Returns the definition that replaces `old`, which has the same server.
    pub fn define(
        self,
        sealed: Option<Sealed<ClusterAccess>>,
        old: Option<&ClusterDefinition>,
    ) -> Result<ClusterDefinition, String> {
        let Self {
            server,
            origin,
            name,
            metadata,
            project,
            scope,
            public,
            proxy,
            ..
        } = self;
        let old_proxy = old.and_then(|old| old.proxy.as_ref());
        let keeps_route = proxy.routes_like(old_proxy);
        let new = ClusterDefinition {
            name,
            server,
            access: sealed,
            public,
            proxy: proxy.define(old_proxy),
            scope,
            metadata,
            project,
            origin,
        };
        let Some(old) = old.filter(|old| new.lacks_credential() && !old.lacks_credential()) else {
            return Ok(new);
        };
        let not_given_for = |field: &str| {
            format!(
                "Cluster {}: its credential is omitted, and the stored one was not given for this `{field}`; give the \
                 credential again",
                new.name
            )
        };
        // With a different CA or server name, another host could impersonate the server and receive the stored
        // credential.
        let asked = tls_settings(&new.public);
        if asked != Some((&Tls::default(), "")) && asked != tls_settings(&old.public) {
            return Err(not_given_for("tlsClientConfig"));
        }
        // Where the server's certificate is not checked, the proxy itself could pose as the server.
        if !keeps_route && tls_settings(&old.public).is_some_and(|(tls, _)| tls.insecure) {
            return Err(not_given_for("proxyUrl"));
        }
        Ok(ClusterDefinition {
            access: old.access.clone(),
            public: old.public.clone(),
            ..new
        })
    }
}

impl ClusterDefinition {
    /// Returns the server's URL as the user wrote it.
    pub(crate) fn address(&self) -> String {
        match &self.public {
            ClusterAccess::Eks(EksAccess {
                server: Some(server), ..
            })
            | ClusterAccess::Token { server, .. }
            | ClusterAccess::Certificate { server, .. } => server.clone(),
            _ => self.server.to_string(),
        }
    }

    /// Returns a Secret that `apply` can read back, without the credential.
    pub fn exported(&self) -> Value {
        let mut annotations = match &self.public {
            ClusterAccess::Eks(EksAccess { region, role, .. }) => {
                let external_id = role.as_ref().and_then(|role| role.external_id.as_ref());
                json!({EXTERNAL_ID: external_id, REGION: region})
            }
            _ => json!({}),
        };
        proxy::annotate(&mut annotations, self.proxy.as_ref());
        let mut config = config::written(&self.public);
        if let Some(proxy) = &self.proxy {
            config.put(&["proxyUrl"], proxy.url.as_str().into());
        }
        let data = json!({
            "name": self.name,
            "project": self.project,
            "server": self.address(),
            "config": config.to_string(),
            "namespaces": self.scope.namespaces.iter().cloned().collect::<Vec<_>>().join(","),
            "clusterResources": self.scope.cluster_resources.then_some("true"),
        });
        let omitted = !self.server.is_default() && (self.access.is_some() || self.lacks_credential());
        let mut secret = exported("cluster", &self.server.to_string(), data, annotations, omitted);
        for (field, metadata) in [
            ("labels", &self.metadata.labels),
            ("annotations", &self.metadata.annotations),
        ] {
            for (name, value) in metadata {
                secret.put(&["metadata", field, name], value.as_str().into());
            }
        }
        secret
    }
}

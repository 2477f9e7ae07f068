//! Argo CD's cluster and repository Secrets. No message here quotes a value that could be a credential.

use std::collections::BTreeMap;

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{ClusterAccess, ClusterKey, RepoCredential, RepoUrl, Secret, Tls};
use serde_json::Value;

use super::Definition;
use crate::{
    json::{Json, is_zero},
    object::fold_secret,
};

const TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
/// Far above any real credential, and keeps a definition within one table item.
const MAX_SECRET_BYTES: usize = 128 * 1024;

#[derive(Clone, Debug)]
pub struct RepositorySecret {
    pub url: RepoUrl,
    pub credential: Option<RepoCredential>,
}

#[derive(Clone, Debug)]
pub struct ClusterSecret {
    pub name: String,
    pub server: ClusterKey,
    pub access: ClusterAccess,
}

/// A Secret's keys, each taken out as it is read, so that what is left can be refused.
struct Keys(BTreeMap<String, String>);

impl Keys {
    fn of(object: &Value) -> Result<Self, String> {
        let mut object = object.clone();
        fold_secret(&mut object)?;
        if object.at("/data").to_string().len() > MAX_SECRET_BYTES {
            return Err(format!("a Secret's data may take up to {} KiB", MAX_SECRET_BYTES / 1024));
        }
        let decode = |(key, value): (&String, &Value)| {
            let text = decode(value.as_str().unwrap_or_default()).ok_or_else(|| format!("`{key}` is not text"))?;
            Ok((key.clone(), text.trim().to_owned()))
        };
        object.entries("/data").map(decode).collect::<Result<_, String>>().map(Self)
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    fn require(&mut self, key: &str) -> Result<String, String> {
        self.take(key).ok_or_else(|| format!("the key `{key}` is required"))
    }

    fn finish(mut self, harmless: &[&str], notices: &mut Vec<String>) -> Result<(), String> {
        self.0.retain(|key, value| !matches!((&**key, &**value), (_, "" | "false") | ("project", "default")));
        for key in self.0.keys() {
            if !harmless.contains(&key.as_str()) {
                return Err(format!("the key `{key}` is not supported"));
            }
            notices.push(format!("the key `{key}` has no effect"));
        }
        Ok(())
    }
}

fn decode(base64: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.trim()).ok()?).ok()
}

pub(super) fn read(object: &Value, notices: &mut Vec<String>) -> Result<Definition, String> {
    let refused = |name: &str| name.starts_with("coracle/") || name == "argocd.argoproj.io/skip-reconcile";
    if let Some((name, _)) = object.entries("/metadata/annotations").find(|(name, _)| refused(name)) {
        return Err(format!("the annotation `{name}` is not supported"));
    }
    match object.at("/metadata/labels").get(TYPE_LABEL).and_then(Value::as_str) {
        Some("repository") => repository(Keys::of(object)?, notices).map(Definition::Repository),
        Some("cluster") => cluster(Keys::of(object)?, notices).map(Definition::Cluster),
        Some(other) => Err(format!("Secrets of the type `{other}` are not supported")),
        None => Err(format!("a Secret needs the label `{TYPE_LABEL}`, set to `cluster` or `repository`")),
    }
}

fn repository(mut keys: Keys, notices: &mut Vec<String>) -> Result<RepositorySecret, String> {
    let url = keys.require("url")?.parse::<RepoUrl>().map_err(|error| format!("`url`: {error}"))?;
    if let Some(other) = keys.take("type").filter(|kind| kind != "git") {
        return Err(format!("repositories of the type `{other}` are not supported"));
    }
    keys.take("name");
    // GitHub and GitLab take any user name with a token.
    let username = keys.take("username").unwrap_or_else(|| "x-access-token".into());
    let credential = keys.take("password").map(|password| RepoCredential { username, password: Secret::new(password) });
    keys.finish(&["forceHttpBasicAuth", "depth", "githubAppEnterpriseBaseUrl"], notices)?;
    Ok(RepositorySecret { url, credential })
}

fn cluster(mut keys: Keys, notices: &mut Vec<String>) -> Result<ClusterSecret, String> {
    let address = keys.require("server")?;
    if !address.starts_with("https://") || address.len() > 255 || address.contains(['@', ' ']) {
        return Err("`server` must be an `https://` URL of up to 255 bytes, with no user".into());
    }
    let server = ClusterKey::new(&address);
    let name = keys.take("name").unwrap_or_else(|| address.clone());
    let config: Value = serde_json::from_str(&keys.take("config").unwrap_or_else(|| "{}".into()))
        .map_err(|error| format!("`config` is not JSON: see its line {}, column {}", error.line(), error.column()))?;
    check_config(&config)?;
    keys.take("clusterResources");
    keys.finish(&["shard"], notices)?;
    let access = match (config.text("/bearerToken"), config.text("/awsAuthConfig/clusterName")) {
        ("", "") if server.is_default() => ClusterAccess::Default,
        ("", "") => return Err("`config` needs a `bearerToken` or an `awsAuthConfig.clusterName`".into()),
        _ if server.is_default() => {
            return Err(format!("`{server}` is the default cluster, whose credentials are the host's own"));
        }
        ("", name) => ClusterAccess::Eks { name: name.into() },
        (token, "") => ClusterAccess::Token { server: address, token: Secret::new(token), tls: tls(&config)? },
        _ => return Err("`config` may have only one of `bearerToken` and `awsAuthConfig`".into()),
    };
    Ok(ClusterSecret { name, server, access })
}

fn check_config(config: &Value) -> Result<(), String> {
    let known: [(&str, &[&str]); 3] = [
        ("", &["bearerToken", "tlsClientConfig", "awsAuthConfig", "disableCompression"]),
        ("/tlsClientConfig", &["insecure", "caData", "serverName"]),
        ("/awsAuthConfig", &["clusterName"]),
    ];
    for (at, names) in known {
        if let Some((name, _)) = config.entries(at).find(|(name, value)| !names.contains(&&***name) && !is_zero(value))
        {
            return Err(format!("`config{}.{name}` is not supported", at.replace('/', ".")));
        }
    }
    Ok(())
}

fn tls(config: &Value) -> Result<Tls, String> {
    let text = |pointer| Some(config.text(pointer)).filter(|text| !text.is_empty());
    let ca = text("/tlsClientConfig/caData").map(|data| {
        decode(data)
            .filter(|pem| pem.contains("-----BEGIN CERTIFICATE-----"))
            .ok_or("`config.tlsClientConfig.caData` is not a PEM certificate in base64")
    });
    Ok(Tls {
        ca: ca.transpose()?,
        server_name: text("/tlsClientConfig/serverName").map(str::to_owned),
        insecure: config.at("/tlsClientConfig/insecure") == true,
    })
}

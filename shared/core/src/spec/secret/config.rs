//! The JSON under a cluster Secret's key `config`.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{ClusterAccess, EksAccess, ProxyUrl, PublicAccess, Role, Secret, Tls};
use serde_json::{Value, json};

use super::{exec, proxy, without_blanks};
use crate::{
    Json,
    util::{json::is_zero, text::decode_base64},
};

const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub(super) struct Config {
    pub(super) token: Option<String>,
    /// The client certificate, in PEM.
    pub(super) certificate: Option<String>,
    /// The client key as the user wrote it: base64, or a secret's ARN.
    pub(super) key: Option<String>,
    pub(super) eks: Option<EksAccess>,
    pub(super) tls: Tls,
    pub(super) proxy: Option<ProxyUrl>,
}

/// A map whose fields are removed as they are read, so that any left over can be rejected.
pub(super) struct Fields {
    path: String,
    entries: Vec<(String, Value)>,
}

impl Fields {
    fn new(path: String, map: &Value) -> Result<Self, String> {
        if !map.is_object() && !is_zero(map) {
            return Err(format!("`{path}` must be a map"));
        }
        let set = map.entries("").filter(|(_, value)| !is_zero(value));
        Ok(Self {
            path,
            entries: set.map(|(name, value)| (name.clone(), value.clone())).collect(),
        })
    }

    /// Matches names case-insensitively, as Go does for JSON. `roleArn` is a common spelling.
    pub(super) fn take(&mut self, name: &str) -> Option<Value> {
        let at = self
            .entries
            .iter()
            .position(|(other, _)| other.eq_ignore_ascii_case(name))?;
        Some(self.entries.remove(at).1)
    }

    pub(super) fn text(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.take(name) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim().to_owned())),
            Some(_) => Err(format!("`{}.{name}` must be a string", self.path)),
        }
    }

    pub(super) fn map(&mut self, name: &str) -> Result<Self, String> {
        Self::new(format!("{}.{name}", self.path), &self.take(name).unwrap_or_default())
    }

    pub(super) fn finish(self) -> Result<(), String> {
        self.entries.first().map_or(Ok(()), |(name, _)| {
            Err(format!("`{}.{name}` is not supported", self.path))
        })
    }

    /// Only the certificates are kept, since they are stored unsealed and a bundle may hold a key.
    fn certificates(&mut self, name: &str) -> Result<Option<String>, String> {
        let Some(data) = self.text(name)? else { return Ok(None) };
        let pem = decode_base64(&data).unwrap_or_default();
        let bodies = pem.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
        let blocks: Vec<_> = bodies.flat_map(|(body, _)| [BEGIN, body, END, "\n"]).collect();
        if blocks.is_empty() {
            return Err(format!("`{}.{name}` is not a PEM certificate in base64", self.path));
        }
        Ok(Some(blocks.concat()))
    }
}

impl Config {
    pub(super) fn read(text: &str) -> Result<Self, String> {
        let config: Value = serde_json::from_str(text).map_err(|error| {
            format!(
                "`config` is not JSON: see its line {}, column {}",
                error.line(),
                error.column()
            )
        })?;
        let mut fields = Fields::new("config".into(), &config)?;
        let mut tls = fields.map("tlsClientConfig")?;
        let aws = fields.map("awsAuthConfig")?;
        let exec = fields.map("execProviderConfig")?;
        let eks = match (aws.entries.is_empty(), exec.entries.is_empty()) {
            (true, true) => None,
            (false, true) => Some(aws_auth(aws)?),
            (true, false) => Some(exec::read(exec)?),
            (false, false) => {
                return Err("`config` may have only one of `awsAuthConfig` and `execProviderConfig`".into());
            }
        };
        let config = Self {
            token: fields.text("bearerToken")?,
            certificate: tls.certificates("certData")?,
            key: tls.text("keyData")?,
            eks,
            tls: Tls {
                ca: tls.certificates("caData")?,
                server_name: tls.text("serverName")?,
                insecure: tls.take("insecure").is_some_and(|insecure| insecure == true),
                proxy: None,
            },
            proxy: proxy::parse("config.proxyUrl", fields.text("proxyUrl")?)?,
        };
        fields.take("disableCompression");
        fields.finish().and(tls.finish()).map(|()| config)
    }
}

fn aws_auth(mut fields: Fields) -> Result<EksAccess, String> {
    let name = fields.text("clusterName")?;
    let role = fields.text("roleARN")?;
    fields.finish()?;
    Ok(EksAccess {
        name: name.ok_or("`config.awsAuthConfig.clusterName` is required")?,
        role: role.map(|arn| Role { arn, external_id: None }),
        ..EksAccess::default()
    })
}

pub(super) fn private_key(data: &str) -> Result<Secret, String> {
    let pem = decode_base64(data).filter(|pem| pem.contains("PRIVATE KEY-----"));
    pem.map(Secret::new)
        .ok_or_else(|| "`config.tlsClientConfig.keyData` is not a PEM private key in base64".into())
}

/// Returns the JSON that [`Config::read`] parses.
pub(super) fn written(access: &PublicAccess) -> Value {
    let (mut config, tls) = match access {
        ClusterAccess::Default => return json!({}),
        ClusterAccess::Eks(EksAccess { name, role, tls, .. }) => (
            json!({"awsAuthConfig": {"clusterName": name, "roleARN": role.as_ref().map(|role| &role.arn)}}),
            tls,
        ),
        ClusterAccess::Token { token, tls, .. } => (json!({"bearerToken": token}), tls),
        ClusterAccess::Certificate {
            certificate, key, tls, ..
        } => (
            json!({"tlsClientConfig": {"certData": BASE64_STANDARD.encode(certificate), "keyData": key}}),
            tls,
        ),
    };
    config.put(
        &["tlsClientConfig", "caData"],
        tls.ca.as_ref().map(|pem| BASE64_STANDARD.encode(pem)).into(),
    );
    config.put(&["tlsClientConfig", "serverName"], tls.server_name.clone().into());
    config.put(&["tlsClientConfig", "insecure"], tls.insecure.into());
    without_blanks(config)
}

//! Argo CD's trust lists: SSH host keys and certificate authorities.

use coracle_protocol::{RepoUrl, Scheme};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ConfigData;

const KNOWN_HOSTS_KEY: &str = "ssh_known_hosts";
/// Keys hardly compress, and a list must fit in one table item.
const MAX_LIST_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TrustList {
    KnownHosts,
    /// PEM certificates, by host name.
    Authorities,
}

impl TrustList {
    pub const ALL: [Self; 2] = [Self::KnownHosts, Self::Authorities];

    /// Returns the name of the list's ConfigMap.
    pub fn name(self) -> &'static str {
        match self {
            Self::KnownHosts => "argocd-ssh-known-hosts-cm",
            Self::Authorities => "argocd-tls-certs-cm",
        }
    }

    pub fn for_url(url: &RepoUrl) -> Option<Self> {
        match url.scheme() {
            Scheme::Ssh => Some(Self::KnownHosts),
            Scheme::Https | Scheme::Oci => Some(Self::Authorities),
            Scheme::Http => None,
        }
    }

    pub fn select(self, data: &ConfigData, url: &RepoUrl) -> String {
        let key = if self == Self::KnownHosts {
            KNOWN_HOSTS_KEY
        } else {
            url.host()
        };
        data.iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, text)| text.clone())
            .unwrap_or_default()
    }

    pub(crate) fn check(self, data: &ConfigData) -> Result<(), String> {
        if data.values().map(String::len).sum::<usize>() > MAX_LIST_BYTES {
            return Err(format!("it may take up to {} KiB", MAX_LIST_BYTES / 1024));
        }
        for (key, text) in data {
            let is_entry = |line: &str| line.split_whitespace().skip(2).any(|word| word.starts_with("AAAA"));
            let stray = text
                .lines()
                .map(str::trim)
                .position(|line| !(line.is_empty() || line.starts_with('#') || is_entry(line)));
            return Err(match (self, stray) {
                _ if text.contains("PRIVATE KEY") => {
                    format!("`data.{key}` holds a private key; remove it, since this ConfigMap is not stored encrypted")
                }
                (Self::KnownHosts, _) if key != KNOWN_HOSTS_KEY => format!("its only key is `{KNOWN_HOSTS_KEY}`"),
                (Self::KnownHosts, Some(at)) => {
                    format!("line {} is not `HOST TYPE KEY`, as `ssh-keyscan` prints", at + 1)
                }
                (Self::Authorities, _) if !text.contains("-----BEGIN CERTIFICATE-----") => {
                    format!("`data.{key}` is not a PEM certificate")
                }
                _ => continue,
            });
        }
        Ok(())
    }

    pub fn exported(self, data: &ConfigData) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name()}, "data": data})
    }
}

//! Building an authenticated HTTP client for a cluster.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use coracle_protocol::{Fault, Proxy, Secret, Timestamp, Tls, error_chain, is_loopback};
use http::{
    HeaderValue, Uri,
    header::{AUTHORIZATION, USER_AGENT},
};
use kube::{Client, Config, client::AuthError};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject as _};

use crate::{cache::StaleFlag, proxy};

const CONNECT_LIMIT: Duration = Duration::from_secs(4);
const MAX_SERVER_BYTES: usize = 2048;
const OWN_PROXY_REMEDY: &str = "the cluster has a proxy, so check its URL and password, and that it allows this server";
const PROXY_VARIABLE_REMEDY: &str = "the connection goes through a proxy, so check its URL and password, and that it \
    allows this server; NO_PROXY exempts a server from HTTPS_PROXY";

#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) client: Client,
    /// The URL, with no trailing slash.
    pub(crate) server: String,
    pub(crate) remedies: Remedies,
    /// The stale flags of the cached values that the session was built from.
    pub(crate) stale_flags: Vec<StaleFlag>,
    pub(crate) renew_at: Option<Timestamp>,
}

/// The fix to suggest for each common failure. It depends on how Coracle signed in.
#[derive(Clone, Copy)]
pub(crate) struct Remedies {
    pub(crate) unauthorized: &'static str,
    pub(crate) forbidden: &'static str,
    pub(crate) unreachable: &'static str,
}

impl Session {
    /// Blocks while a kubeconfig's credential plugin runs.
    pub(crate) fn new(mut config: Config, own_proxy: Option<&Proxy>, remedies: Remedies) -> Result<Self, Fault> {
        let server = checked_server(&config.cluster_url)?;
        // By default, kube retries every request 15 times, including writes.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_LIMIT);
        config.headers.push((USER_AGENT, HeaderValue::from_static("coracle")));
        // kube has filled this in from HTTPS_PROXY, without regard to NO_PROXY.
        config.proxy_url = None;
        let (client, remedies) = if let Some(proxy) = proxy::choose(&server, own_proxy)? {
            let unreachable = if own_proxy.is_some() {
                OWN_PROXY_REMEDY
            } else {
                PROXY_VARIABLE_REMEDY
            };
            (
                proxy::client(&config, &proxy)?,
                Remedies {
                    unreachable,
                    ..remedies
                },
            )
        } else {
            let client = Client::try_from(config).map_err(|error| Fault::permanent(explain(&error)))?;
            (client, remedies)
        };
        Ok(Self {
            client,
            server,
            remedies,
            stale_flags: Vec::new(),
            renew_at: None,
        })
    }

    pub(crate) fn with_token(server: &str, token: &Secret, tls: &Tls, remedies: Remedies) -> Result<Self, Fault> {
        let mut config = trusting(server, tls)?;
        config.headers.push((AUTHORIZATION, bearer(token.expose().trim())?));
        Self::new(config, tls.proxy.as_ref(), remedies)
    }

    /// `key` is PEM, plain or in base64, and may hold the certificate too.
    pub(crate) fn with_certificate(
        server: &str,
        certificate: &str,
        key: &Secret,
        tls: &Tls,
        remedies: Remedies,
    ) -> Result<Self, Fault> {
        let key = STANDARD.decode(key.expose()).unwrap_or_else(|_| key.expose().into());
        // Validate the key here, because the parser's error could quote a line of it.
        if PrivateKeyDer::from_pem_slice(&key).is_err() || CertificateDer::pem_slice_iter(&key).any(|one| one.is_err())
        {
            return Err(Fault::permanent(
                "the client key is not an unencrypted private key in PEM",
            ));
        }
        let mut config = trusting(server, tls)?;
        config.auth_info.client_certificate_data = Some(STANDARD.encode(format!("\n{certificate}")));
        config.auth_info.client_key_data = Some(STANDARD.encode(key).into());
        Self::new(config, tls.proxy.as_ref(), remedies).map_err(|fault| fault.context("the client certificate"))
    }

    pub(crate) fn mark_stale(&self) {
        self.stale_flags.iter().for_each(StaleFlag::raise);
    }
}

fn trusting(server: &str, tls: &Tls) -> Result<Config, Fault> {
    let url: Uri = server.trim().parse().map_err(|_| bad_server())?;
    if url.scheme_str() == Some("http") && !url.host().is_some_and(is_loopback) {
        return Err(Fault::permanent(
            "a credential is not sent over plain HTTP; use the server's `https://` URL",
        ));
    }
    let mut config = Config::new(url);
    config.root_cert = tls.ca.as_deref().map(certificates).transpose()?;
    config.tls_server_name.clone_from(&tls.server_name);
    config.accept_invalid_certs = tls.insecure;
    Ok(config)
}

pub(crate) fn bearer(token: &str) -> Result<HeaderValue, Fault> {
    let header = HeaderValue::try_from(format!("Bearer {token}"))
        .ok()
        .filter(|_| !token.is_empty());
    let mut header =
        header.ok_or_else(|| Fault::permanent("the bearer token is empty or holds a control character"))?;
    header.set_sensitive(true);
    Ok(header)
}

/// Parses every PEM block, because two CAs are in use during a CA rotation.
fn certificates(pem: &str) -> Result<Vec<Vec<u8>>, Fault> {
    let blocks: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    match blocks {
        Ok(blocks) if !blocks.is_empty() => Ok(blocks.iter().map(|block| block.to_vec()).collect()),
        _ => Err(Fault::permanent("the cluster's CA is not a list of PEM certificates")),
    }
}

fn checked_server(url: &Uri) -> Result<String, Fault> {
    let text = url.to_string();
    let valid = matches!(url.scheme_str(), Some("https" | "http"))
        && url
            .authority()
            .is_some_and(|authority| !authority.as_str().contains('@'))
        && url.query().is_none()
        && text.len() <= MAX_SERVER_BYTES;
    valid
        .then(|| text.trim_end_matches('/').to_owned())
        .ok_or_else(bad_server)
}

/// The error does not quote the URL, which may contain a password.
fn bad_server() -> Fault {
    Fault::permanent("a cluster's server looks like `https://HOST[:PORT]`, with no user, password or query")
}

/// Describes kube's error, without its wrappers and without a credential plugin's input or output.
pub(crate) fn explain(error: &kube::Error) -> String {
    let plugin = |cause: &AuthError| match cause {
        AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_) | AuthError::AuthExec(_) => {
            "the kubeconfig's credential plugin failed; run it by hand to see why".into()
        }
        other => error_chain(other),
    };
    match error {
        kube::Error::Auth(cause) => plugin(cause),
        kube::Error::Service(cause) => cause.downcast_ref().map_or_else(|| error_chain(&**cause), plugin),
        other => error_chain(other),
    }
}

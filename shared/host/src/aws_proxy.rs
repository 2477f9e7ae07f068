//! Sending calls to AWS through the proxy that the environment names.
//!
//! The SDK can read the variables itself, but it knows fewer forms of `NO_PROXY` than the rest of Coracle, and it would
//! ask the proxy for this machine's credentials.

use std::{sync::Arc, time::Duration};

use aws_smithy_http_client::{
    Builder, Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    },
    orchestrator::HttpRequest,
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use coracle_protocol::{Fault, ProxyUrl, ProxyVariables};
use url::Url;

/// Lambda silently drops idle sockets, so a socket that has been idle for longer than this is not reused.
const IDLE_SOCKET: Duration = Duration::from_secs(10);

/// One client or connector for direct calls, and one for each proxy.
#[derive(Debug)]
pub(crate) struct Routes<T> {
    variables: Arc<ProxyVariables>,
    direct: T,
    proxied: Vec<(ProxyUrl, T)>,
}

impl Routes<SharedHttpClient> {
    pub(crate) fn new(variables: ProxyVariables) -> Self {
        let proxied = variables
            .urls()
            .filter_map(|url| Some((url.clone(), client(ProxyConfig::all(url.expose()).ok()?))))
            .collect();
        Self {
            variables: Arc::new(variables),
            direct: client(ProxyConfig::disabled()),
            proxied,
        }
    }
}

fn client(proxy: ProxyConfig) -> SharedHttpClient {
    Builder::new().build_with_connector_fn(move |settings, components| {
        let mut builder = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .pool_idle_timeout(IDLE_SOCKET)
            .proxy_config(proxy.clone());
        builder.set_connector_settings(settings.cloned());
        builder.set_sleep_impl(components.and_then(RuntimeComponents::sleep_impl));
        builder.build()
    })
}

impl HttpClient for Routes<SharedHttpClient> {
    fn http_connector(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        let connector = |client: &SharedHttpClient| client.http_connector(settings, components);
        SharedHttpConnector::new(Routes {
            variables: Arc::clone(&self.variables),
            direct: connector(&self.direct),
            proxied: self
                .proxied
                .iter()
                .map(|(url, client)| (url.clone(), connector(client)))
                .collect(),
        })
    }
}

impl Routes<SharedHttpConnector> {
    fn choose(&self, uri: &str) -> Result<&SharedHttpConnector, Fault> {
        let url = Url::parse(uri).map_err(Fault::permanent)?;
        let Some(proxy) = self.variables.url_for(&url)? else {
            return Ok(&self.direct);
        };
        let found = self.proxied.iter().find(|(url, _)| url == proxy);
        found.map(|(_, connector)| connector).ok_or_else(|| {
            Fault::permanent(format!(
                "calls to AWS cannot go through {proxy}; use an HTTP proxy, or list AWS's hosts in NO_PROXY"
            ))
        })
    }
}

impl HttpConnector for Routes<SharedHttpConnector> {
    /// Logs each request at the debug level, with its action's name but not its body.
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let host = request.uri().split('/').nth(2).unwrap_or_default();
        let call = request.headers().get("x-amz-target").unwrap_or(host).to_owned();
        let began_at = tokio::time::Instant::now();
        let response = match self.choose(request.uri()) {
            Ok(connector) => connector.call(request),
            Err(fault) => HttpConnectorFuture::ready(Err(ConnectorError::other(fault.into(), None))),
        };
        HttpConnectorFuture::new(async move {
            let response = response.await;
            let status = response.as_ref().ok().map(|response| response.status().as_u16());
            tracing::debug!(
                call,
                status,
                elapsed_ms = began_at.elapsed().as_millis(),
                "AWS was called"
            );
            response
        })
    }
}

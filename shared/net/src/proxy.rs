//! Choosing the proxy for a request, and keeping the [`Guard`] in front of it.

use std::sync::LazyLock;

use coracle_protocol::{Fault, Proxy, ProxyUrl, ProxyVariables};
use reqwest::ClientBuilder;
use tower::{BoxError, util::MapFutureLayer};
use url::Url;

use crate::Guard;

static VARIABLES: LazyLock<ProxyVariables> = LazyLock::new(|| ProxyVariables::read(|name| std::env::var(name).ok()));

/// Returns the proxy for a URL: a repository's or a cluster's own, or else the one that the environment names.
pub fn proxy_for(url: &Url, own: Option<&Proxy>) -> Result<Option<ProxyUrl>, Fault> {
    let (host, port) = (url.host_str(), url.port_or_known_default());
    Ok(match own {
        Some(own) => own.url_for(host.unwrap_or_default(), port.unwrap_or_default()).cloned(),
        None => VARIABLES.url_for(url)?.cloned(),
    })
}

/// Makes a client follow the proxy variables by Coracle's rules, which know more forms of `NO_PROXY` than reqwest's.
pub fn with_proxy_variables(builder: ClientBuilder) -> ClientBuilder {
    builder.proxy(reqwest::Proxy::custom(|url| {
        proxy_for(url, None).ok().flatten().as_ref().map(for_reqwest)
    }))
}

/// reqwest resolves names itself for `socks5`. Go, and so Argo CD, leaves them to the proxy, which reqwest calls
/// `socks5h`.
fn for_reqwest(proxy: &ProxyUrl) -> String {
    let url = proxy.expose();
    url.strip_prefix("socks5://")
        .map_or_else(|| url.to_owned(), |rest| format!("socks5h://{rest}"))
}

/// A proxy, and the one host that a client calls through it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Route {
    pub(crate) proxy: ProxyUrl,
    pub(crate) host: String,
    /// The guard for the host's port.
    pub(crate) guard: Guard,
}

impl Route {
    /// A repository can name its proxy, so the proxy's own address is guarded like any host's.
    pub(crate) fn apply(&self, builder: ClientBuilder) -> Result<ClientBuilder, Fault> {
        let guard = Guard::for_port(self.proxy.port());
        guard
            .check_literal(self.proxy.host())
            .map_err(|fault| fault.context("the proxy"))?;
        let proxy = reqwest::Proxy::all(for_reqwest(&self.proxy))
            .map_err(|_| Fault::permanent(format!("the proxy {} cannot be used", self.proxy)))?;
        let route = self.clone();
        let check_host = MapFutureLayer::new(move |connecting| route.clone().connect_if_allowed(connecting));
        Ok(builder.proxy(proxy).dns_resolver(guard).connector_layer(check_host))
    }

    /// Checks the host's name before each connection to the proxy. The client's resolver sees only the proxy's name.
    async fn connect_if_allowed<T>(self, connecting: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
        self.guard.check_for_proxy(&self.host).await?;
        connecting.await
    }
}

#[cfg(test)]
mod tests {
    use std::{io::ErrorKind, net::TcpListener, time::Duration};

    use super::*;
    use crate::network_fault;

    #[tokio::test]
    async fn a_proxy_is_not_asked_for_a_name_that_resolves_to_a_refused_address() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let own = listener.local_addr().unwrap();
        let route = Route {
            proxy: own.to_string().parse().unwrap(),
            host: "localhost".into(),
            guard: Guard::for_runtime("127.0.0.1"),
        };
        let builder = route.apply(reqwest::Client::builder()).unwrap();
        let client = builder.timeout(Duration::from_secs(10)).build().unwrap();
        let error = client
            .get(format!("http://localhost:{}", own.port()))
            .send()
            .await
            .unwrap_err();
        assert!(network_fault(error).message.contains("is never called"));
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

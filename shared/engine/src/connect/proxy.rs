//! Decrypts a repository's or a cluster's own proxy.

use coracle_core::spec::{ProxyCredential, ProxySettings};
use coracle_protocol::{Fault, Proxy, Secret};
use coracle_store::Keys;

pub(super) fn open(settings: &ProxySettings, keys: Result<&Keys, &Fault>) -> Result<Proxy, Fault> {
    let url: Secret = match &settings.credential {
        ProxyCredential::Unneeded => Secret::new(settings.url.as_str()),
        ProxyCredential::Sealed(sealed) => keys.map_err(Fault::clone)?.open("the proxy's password", sealed)?,
        ProxyCredential::Omitted => {
            return Err(Fault::permanent(format!(
                "the password of the proxy {} was left out of an export; give the proxy's URL again, with the password",
                settings.url
            )));
        }
    };
    Ok(Proxy {
        url: url.expose().parse()?,
        no_proxy: settings.no_proxy.clone(),
    })
}

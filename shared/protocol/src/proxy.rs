//! Proxies, and which one a connection goes through.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Fault, Secret};

/// The variables that [`ProxyVariables`] reads, for passing on to a program that calls other hosts.
pub const PROXY_VARIABLES: [&str; 6] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];
const SOCKS_PORT: u16 = 1080;
const METADATA_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0);

/// A proxy's URL. Its `Display` and `Debug` leave out the user name and the password.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProxyUrl(Box<Url>);

impl FromStr for ProxyUrl {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let text = text.trim();
        let scheme = if text.contains("://") { "" } else { "http://" };
        let is_host =
            |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
        // A `/`, `?` or `#` in a password ends the host early, and a part of the password would be taken for the port.
        let is_proxy = |url: &Url| {
            matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h")
                && url.host_str().is_some_and(is_host)
                && matches!(url.path(), "" | "/")
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let url = Url::parse(&format!("{scheme}{text}")).ok().filter(is_proxy);
        url.map(Box::new).map(Self).ok_or_else(|| {
            Fault::permanent(
                "a proxy's URL looks like `http://[USER:PASSWORD@]HOST:PORT`, or begins with `https://` or `socks5://`; \
                 percent-encode the password",
            )
        })
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", self.0.scheme(), self.host(), self.port())
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl ProxyUrl {
    /// Returns the whole URL, with its password.
    pub fn expose(&self) -> &str {
        self.0.as_str()
    }

    /// An IPv6 address keeps its brackets.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn port(&self) -> u16 {
        self.0.port_or_known_default().unwrap_or(SOCKS_PORT)
    }

    pub fn is_socks(&self) -> bool {
        self.0.scheme().starts_with("socks")
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Returns the user name and the password, decoded.
    pub fn credential(&self) -> Option<(String, Secret)> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (self.0.username(), self.0.password().unwrap_or_default());
        (!user.is_empty() || !password.is_empty()).then(|| (decoded(user), Secret::new(decoded(password))))
    }
}

/// A repository's or a cluster's own proxy. It replaces all the proxy variables, `NO_PROXY` included.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Proxy {
    pub url: ProxyUrl,
    /// The hosts that are called directly, in the syntax of `NO_PROXY`.
    pub no_proxy: String,
}

impl Proxy {
    /// Returns the proxy's URL, unless the host is called directly.
    pub fn url_for(&self, host: &str, port: u16) -> Option<&ProxyUrl> {
        (!is_exempt(&self.no_proxy, host, port)).then_some(&self.url)
    }
}

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
#[derive(Clone, Debug)]
pub struct ProxyVariables {
    https: Option<Result<ProxyUrl, Fault>>,
    http: Option<Result<ProxyUrl, Fault>>,
    no_proxy: String,
}

impl ProxyVariables {
    /// As in Go, the upper-case name wins, and an empty value counts as unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let either = |name: &str| set(name).or_else(|| set(&name.to_ascii_lowercase()));
        let url = |name: &str| either(name).map(|text| text.parse::<ProxyUrl>().map_err(|fault| fault.context(name)));
        Self {
            https: url("HTTPS_PROXY"),
            http: url("HTTP_PROXY"),
            no_proxy: either("NO_PROXY").unwrap_or_default(),
        }
    }

    /// Returns every proxy that [`Self::url_for`] can return.
    pub fn urls(&self) -> impl Iterator<Item = &ProxyUrl> {
        self.https.iter().chain(&self.http).flatten()
    }

    /// Returns the proxy for a request. A variable that is no URL fails the request, which must not go out directly.
    pub fn url_for(&self, url: &Url) -> Result<Option<&ProxyUrl>, Fault> {
        let proxy = if url.scheme() == "https" {
            &self.https
        } else {
            &self.http
        };
        let (host, port) = (url.host_str(), url.port_or_known_default());
        if is_exempt(&self.no_proxy, host.unwrap_or_default(), port.unwrap_or_default()) {
            return Ok(None);
        }
        proxy
            .as_ref()
            .map(|proxy| proxy.as_ref().map_err(Fault::clone))
            .transpose()
    }
}

/// Whether an address is link-local, or in the IPv6 range of AWS's metadata and credential services.
pub fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => {
            address.is_unicast_link_local() || address.to_bits() >> 96 == METADATA_V6.to_bits() >> 96
        }
    }
}

pub fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || ip_address(host).is_some_and(|address| address.is_loopback())
}

/// Matches a host against a list, by the rules of Go's `httpproxy`, which Argo CD and kubectl use. Unlike there, and as
/// in Git, loopback is exempt only if it is listed.
fn is_exempt(no_proxy: &str, host: &str, port: u16) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    // A proxy would answer from its own link, and so with another machine's AWS credentials.
    ip_address(&host).is_some_and(is_link_local)
        || no_proxy
            .split(|c: char| c == ',' || c.is_whitespace())
            .any(|entry| entry_matches(&entry.to_ascii_lowercase(), &host, port))
}

fn entry_matches(entry: &str, host: &str, port: u16) -> bool {
    let address = ip_address(host);
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    // The colons of a bare IPv6 address do not set off a port.
    let name = match entry.rsplit_once(':').filter(|_| ip_address(entry).is_none()) {
        Some((name, listed)) if listed.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    if address.is_some() {
        return ip_address(name) == address;
    }
    let name = name.trim_end_matches('.');
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_addresses_networks_and_ports() {
        for (list, host, exempt) in [
            ("", "git.example.test", false),
            (",, ", "git.example.test", false),
            ("", "127.0.0.1", false),
            ("", "169.254.100.1", true),
            ("*", "10.1.2.3", true),
            ("other.test, Example.test,", "git.example.test", true),
            ("example.test", "example.test.", true),
            ("example.test", "badexample.test", false),
            (".example.test", "example.test", false),
            (".example.test", "git.example.test", true),
            ("*.example.test", "git.example.test", true),
            ("example.test:443", "example.test", true),
            ("example.test:8443", "example.test", false),
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("10.1.2.3:443", "10.1.2.3", true),
            ("2.3", "10.1.2.3", false),
            ("::1", "[::1]", true),
            ("[::1]:443", "[::1]", true),
            ("[::1]:80", "[::1]", false),
        ] {
            assert_eq!(is_exempt(list, host, 443), exempt, "{host} in {list:?}");
        }
    }

    #[test]
    fn a_proxys_password_is_decoded_and_never_shown() {
        let url: ProxyUrl = "me:CANARY%40%2F@proxy.test:3128".parse().unwrap();
        assert_eq!(url.credential(), Some(("me".into(), Secret::new("CANARY@/"))));
        assert_eq!(
            format!("{url} {url:?}"),
            "http://proxy.test:3128 http://proxy.test:3128"
        );
        assert_eq!("socks5://proxy.test".parse::<ProxyUrl>().unwrap().port(), 1080);
        for text in [
            "ftp://me:CANARY@proxy.test",
            "http://me:1/CANARY@proxy.test",
            "http://me:CANARY@",
            "",
        ] {
            assert!(!text.parse::<ProxyUrl>().unwrap_err().message.contains("CANARY"));
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_a_broken_one_fails_its_requests() {
        let variables = ProxyVariables::read(|name| match name {
            "HTTPS_PROXY" => Some(String::new()),
            "https_proxy" => Some("proxy.test:3128".into()),
            "HTTP_PROXY" => Some("ftp://proxy.test".into()),
            "NO_PROXY" => Some("inside.test".into()),
            _ => None,
        });
        let chosen = |url: &str| {
            variables
                .url_for(&url.parse().unwrap())
                .map(|url| url.map(ProxyUrl::port))
        };
        assert_eq!(chosen("https://outside.test"), Ok(Some(3128)));
        assert_eq!(chosen("https://inside.test"), Ok(None));
        assert_eq!(chosen("http://inside.test"), Ok(None));
        assert!(
            chosen("http://outside.test")
                .unwrap_err()
                .message
                .starts_with("HTTP_PROXY: ")
        );
    }
}

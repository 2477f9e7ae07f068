//! HTTPS in front of a plain server, and certificates.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::Url;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{io::copy_bidirectional, net::TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{
    Kube,
    loopback::{Listener, Server, connect_upstream},
    unique,
};

/// A certificate authority that nothing trusts yet.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, unique("authority"));
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A client certificate in the group `system:masters`, and its key, under a line that holds the canary.
    pub fn administrator(&self) -> [String; 2] {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate().unwrap();
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        [
            params.signed_by(&key, &self.0).unwrap().pem(),
            format!("CANARY\n{}", key.serialize_pem()),
        ]
    }
}

/// An HTTPS front end, which stops when dropped.
pub struct TlsFront {
    _server: Server,
    url: Url,
    ca_file: PathBuf,
}

impl TlsFront {
    /// Serves the `http` URL `behind` with the certificate that `kube`'s API server made for loopback.
    pub fn start(kube: &Kube, behind: &str) -> Self {
        let certificate = CertificateDer::from_pem_file(kube.file("certs/apiserver.crt")).unwrap();
        let key = PrivateKeyDer::from_pem_file(kube.file("certs/apiserver.key")).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = builder
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)
            .unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let mut url: Url = behind.parse().unwrap();
        let upstream = SocketAddr::from((Ipv4Addr::LOCALHOST, url.port().unwrap()));
        let server = Listener::bind().serve_tcp(move |client| relay(acceptor.clone(), client, upstream));
        url.set_scheme("https").unwrap();
        url.set_port(Some(server.address.port())).unwrap();
        Self {
            _server: server,
            url,
            ca_file: kube.file("ca.pem"),
        }
    }

    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// The authority that signed its certificate, which no system trusts.
    pub fn ca_file(&self) -> &Path {
        &self.ca_file
    }
}

async fn relay(acceptor: TlsAcceptor, client: TcpStream, upstream: SocketAddr) -> io::Result<(u64, u64)> {
    let mut server = connect_upstream(&client, upstream).await?;
    copy_bidirectional(&mut acceptor.accept(client).await?, &mut server).await
}

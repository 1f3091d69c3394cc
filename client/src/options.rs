//! How to reach a server and sign in.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::CacheOptions;

const KEEPALIVE: Duration = Duration::from_secs(5);

/// Start from [`Options::default`] and set what differs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The default user, unless one is named.
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
    /// How long a call may take, reconnecting included: 10 seconds. Digests, snapshots and
    /// backups have no limit, and later calls wait for them, so give those a client of their own.
    pub timeout: Duration,
    /// Whether to reconnect and resend what is unanswered, each write taking effect once: yes.
    pub reconnect: bool,
    /// For [`Client::cached_counts`](crate::Client::cached_counts): none.
    pub cache: Option<CacheOptions>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            user: None,
            password: None,
            tls: None,
            timeout: Duration::from_secs(10),
            reconnect: true,
            cache: None,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Whom to trust. The server's certificate must also name the host in its address.
#[derive(Clone, Debug)]
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    /// Trusts the system's certificate authorities.
    pub fn system() -> io::Result<Self> {
        Self::with_roots(rustls_native_certs::load_native_certs().certs)
    }

    /// Trusts only these PEM certificates.
    pub fn trusting(pem: &[u8]) -> io::Result<Self> {
        Self::with_roots(
            CertificateDer::pem_slice_iter(pem)
                .collect::<Result<_, _>>()
                .map_err(io::Error::other)?,
        )
    }

    fn with_roots(certificates: Vec<CertificateDer<'_>>) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(io::Error::other("found no certificate to trust"));
        }
        // Named, because the application may link another provider too.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds quickly anywhere"
        )]
        let builder = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        Ok(Self(builder.with_root_certificates(roots).with_no_client_auth().into()))
    }
}

/// A connection's bytes, with TLS or without.
pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

impl Options {
    /// Opens a bare connection to `host:port`.
    pub async fn dial(&self, address: &str) -> io::Result<Box<dyn Transport>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        // Calls without a timeout rely on this to learn that the server's machine has vanished.
        let probes = socket2::TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        socket2::SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        let Some(Tls(config)) = &self.tls else { return Ok(Box::new(stream)) };
        let host =
            address.rsplit_once(':').map_or(address, |(host, _)| host.trim_matches(['[', ']']));
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, stream).await?))
    }
}

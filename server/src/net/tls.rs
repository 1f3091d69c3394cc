use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

pub fn acceptor(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain
        .with_context(|| format!("cannot read certificates from {}", certificate.display()))?;
    // The cause is left out, since it may quote the key.
    let key = PrivateKeyDer::from_pem_file(key)
        .ok()
        .with_context(|| format!("cannot read a PEM private key from {}", key.display()))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds quickly anywhere"
    )]
    let builder = ServerConfig::builder_with_provider(crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok(Arc::new(config.context("cannot use the certificate with the key")?).into())
}

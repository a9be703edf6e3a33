//! Certificates, for servers and clients.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use onus_core::{Code, Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
pub use rustls::{ClientConfig, ServerConfig};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds anywhere and also checks our signatures"
)]
fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn client_builder() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.map_err(|error| Error::not_evaluable(Code::Io, error.to_string()))
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::unreadable(format!("cannot use {}: {error}", path.display()))
        .hint("it must be a PEM file")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>)
    {
        Ok(found) if found.is_empty() => Err(unusable(path, "it holds no certificate")),
        found => found.map_err(|error| unusable(path, error)),
    }
}

pub fn server(certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let private = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| unusable(key, error))?
        .with_no_client_auth()
        .with_single_cert(certificates(certificate)?, private)
        .map_err(|error| unusable(key, error))
}

/// Trusts the authorities in `file`, or else the system's and those in `ONUS_CA_FILE`.
pub fn client(file: Option<&Path>) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if file.is_none() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if let Some(path) = file
        .map(Path::to_owned)
        .or_else(|| std::env::var_os("ONUS_CA_FILE").map(PathBuf::from))
    {
        roots.add_parsable_certificates(certificates(&path)?);
    }
    Ok(client_builder()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// Encrypts, and takes any certificate: what PostgreSQL's `sslmode=prefer` and `require` mean.
pub fn unauthenticated_client() -> Result<ClientConfig> {
    let verifier = AnyCertificate(provider().signature_verification_algorithms);
    Ok(client_builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Checked<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls12_signature(message, by, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        crypto::verify_tls13_signature(message, by, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

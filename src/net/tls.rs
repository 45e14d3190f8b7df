//! Certificates, and how much of a server's to believe.

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

use crate::config::{ClientTls, KeyPair, Pem, SslMode};

/// Ring is deprecated for lacking post-quantum key exchange, but builds with a C compiler alone.
#[allow(deprecated)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// A new self-signed certificate and its key, as PEM.
pub(crate) fn self_signed(hostname: &str) -> anyhow::Result<(String, String)> {
    let names = [hostname, "localhost", "127.0.0.1"].into_iter().filter(|name| name.is_ascii());
    let mut params = rcgen::CertificateParams::new(names.map(String::from).collect::<Vec<_>>())?;
    params.distinguished_name.push(rcgen::DnType::CommonName, "binrelay self-signed");
    let key = rcgen::KeyPair::generate()?;
    Ok((params.self_signed(&key)?.pem(), key.serialize_pem()))
}

pub(crate) fn server_config(identity: &KeyPair) -> anyhow::Result<Arc<ServerConfig>> {
    let (chain, key) = read_identity(identity)?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| mismatch(identity))?;
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}

/// The first certificate of a chain, which is the server's own.
pub(crate) fn own_certificate(identity: &KeyPair) -> anyhow::Result<CertificateDer<'static>> {
    Ok(read_certificates(&identity.cert)?.swap_remove(0))
}

pub(crate) fn is_valid_for(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(host).ok());
    both.is_some_and(|(parsed, name)| rustls::client::verify_server_name(&parsed, &name).is_ok())
}

/// Reads the files anew, so that each connection uses the present certificates.
pub(crate) fn client_config(tls: &ClientTls) -> anyhow::Result<Arc<ClientConfig>> {
    let provider = provider();
    let trusted = match &tls.ca {
        Some(ca) => read_certificates(ca)?,
        None if tls.mode >= SslMode::VerifyCa => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let verifier = Verifier { mode: tls.mode, roots, provider: provider.clone() };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match &tls.identity {
        None => builder.with_no_client_auth(),
        Some(identity) => {
            let (chain, key) = read_identity(identity)?;
            builder.with_client_auth_cert(chain, key).with_context(|| mismatch(identity))?
        }
    }))
}

fn mismatch(KeyPair { cert, key }: &KeyPair) -> String {
    format!(
        "cannot use {} with {}: they must be an X.509 version 3 certificate and its key",
        cert.display(),
        key.display()
    )
}

fn read_identity(
    identity: &KeyPair,
) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let read =
        || anyhow::Ok(PrivateKeyDer::from_pem_slice(&identity.key.read()?).map_err(malformed)?);
    let key = read().with_context(|| {
        format!("cannot read an unencrypted PEM private key from {}", identity.key.display())
    })?;
    Ok((read_certificates(&identity.cert)?, key))
}

pub(crate) fn read_certificates(pem: &Pem) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem.read()?).collect();
        anyhow::Ok(all.map_err(malformed)?)
    };
    let certificates =
        read().with_context(|| format!("cannot read PEM certificates from {}", pem.display()))?;
    if certificates.is_empty() {
        bail!("{} holds no PEM certificate", pem.display());
    }
    Ok(certificates)
}

/// The crate's own message may quote a line, which may hold all of a key.
fn malformed(error: pem::Error) -> anyhow::Error {
    match error {
        pem::Error::NoItemsFound => anyhow!("there is none in it"),
        _ => anyhow!("it is not whole, or has lost its line breaks"),
    }
}

/// Checks as much as MySQL's `ssl_mode` of the same name does.
#[derive(Debug)]
struct Verifier {
    mode: SslMode,
    roots: RootCertStore,
    provider: Arc<CryptoProvider>,
}

impl Verifier {
    /// A mode that trusts any certificate gains nothing from the proof of its key, and would fail
    /// on the version 1 certificates that many servers have.
    fn trusts_anyone(&self) -> bool {
        self.mode < SslMode::VerifyCa
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusts_anyone() {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.provider.signature_verification_algorithms.all;
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.mode == SslMode::VerifyIdentity {
                rustls::client::verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusts_anyone() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        rustls::crypto::verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusts_anyone() {
            return Ok(HandshakeSignatureValid::assertion());
        }
        rustls::crypto::verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

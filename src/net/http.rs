//! The HTTP client, for Consul and for other hubs' consoles.
//!
//! What it sends goes to the address that it is given, and never through a proxy or after a redirect.
//! Answers are bounded in size and time.

use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use serde_json::Value;
use ureq::http::request::Builder;
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

use super::tls;
use crate::config::{KeyPair, Pem, Secret};

pub(crate) use ureq::Error;
pub(crate) use ureq::http::Request;

const LONGEST_ANSWER: u64 = 8 << 20;
/// Parsed, an object takes hundreds of bytes and any value dozens, however short its text.
const MOST_OBJECTS: usize = 50_000;
const MOST_VALUES: usize = 500_000;

/// Whose certificate a server may show.
#[derive(Clone, Copy)]
pub(crate) enum Trust<'a> {
    /// Also for plain HTTP, which then reads no authorities.
    Anyone,
    /// One for its name, signed by this authority or else by one of the system's.
    SignedBy(Option<&'a Pem>),
}

pub(crate) struct Client(ureq::Agent);

pub(crate) struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(
        trust: Trust<'_>,
        identity: Option<&KeyPair>,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .client_cert(identity.map(client_certificate).transpose()?);
        let tls = match trust {
            Trust::Anyone => tls.disable_verification(true),
            Trust::SignedBy(ca) => {
                let system = || Ok(rustls_native_certs::load_native_certs().certs);
                let roots = ca.map_or_else(system, tls::read_certificates)?;
                tls.root_certs(roots.iter().map(|der| Certificate::from_der(der).to_owned()).into())
            }
        };
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(timeout))
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0);
        Ok(Self(config.build().new_agent()))
    }

    /// Any status is an answer.
    pub fn send(&self, request: Builder, body: Option<&Value>) -> Result<Answer, Error> {
        let mut response = match body {
            Some(body) => {
                let request = request.header("Content-Type", "application/json");
                self.0.run(request.body(body.to_string())?)?
            }
            None => self.0.run(request.body(())?)?,
        };
        let body = response.body_mut().with_config().limit(LONGEST_ANSWER).read_to_vec()?;
        Ok(Answer { status: response.status().as_u16(), body })
    }
}

impl Answer {
    /// Null unless it is JSON. Fails, saying what it has too many of, if it would take too much memory.
    pub fn json(&self) -> Result<Value, String> {
        let (mut objects, mut values, mut is_quoted) = (0, 0, false);
        let mut bytes = self.body.iter();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_quoted = !is_quoted,
                b'\\' => _ = bytes.next(),
                b'{' | b'[' if !is_quoted => objects += 1,
                b',' if !is_quoted => values += 1,
                _ => {}
            }
        }
        if objects > MOST_OBJECTS {
            return Err(format!("more than {MOST_OBJECTS} JSON objects"));
        }
        if values > MOST_VALUES {
            return Err(format!("more than {MOST_VALUES} JSON values"));
        }
        Ok(serde_json::from_slice(&self.body).unwrap_or_default())
    }
}

pub(crate) fn with_login(request: Builder, user: &str, password: &Secret) -> Builder {
    let login = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
    request.header("Authorization", format!("Basic {login}"))
}

fn client_certificate(KeyPair { cert, key }: &KeyPair) -> anyhow::Result<ClientCert> {
    let chain = tls::read_certificates(cert)?;
    let own = Vec::from_iter(chain.iter().map(|der| Certificate::from_der(der).to_owned()));
    let pem = key.read().with_context(|| format!("cannot read {}", key.display()))?;
    // ureq would panic, at the first call, on a key that is not the certificate's.
    let fits = PrivateKeyDer::from_pem_slice(&pem)
        .is_ok_and(|key| CertifiedKey::from_der(chain, key, &tls::provider()).is_ok());
    let private = PrivateKey::from_pem(&pem)
        .ok()
        .filter(|_| fits)
        .with_context(|| format!("{} is not the PEM key of {}", key.display(), cert.display()))?;
    Ok(ClientCert::new_with_certs(&own, private))
}

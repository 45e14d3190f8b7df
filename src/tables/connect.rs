//! Opens an SQL connection to a configured server.

use std::time::Duration;

use mysql_async::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};

use crate::config::{ClientTls, Endpoint, SslMode};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// The largest packet that any server can be set to send.
const MAX_PACKET: usize = 1 << 30;
/// The driver forgives a wrong name if the error's text has this word, which rustls no longer
/// prints. It does print the name that was expected, and only once the chain has been verified.
const ANY_NAME: &str = "NotValidForName.invalid";

/// Logs in under the rules of `tls`. `adjust` sets whatever else the caller wants of the driver.
///
/// The driver's own limit on packets is lifted, so only the server's `max_allowed_packet` counts.
pub(crate) async fn connect(
    endpoint: &Endpoint,
    tls: &ClientTls,
    adjust: impl FnOnce(OptsBuilder) -> OptsBuilder,
) -> Result<Conn, Error> {
    let plain = adjust(
        OptsBuilder::default()
            .ip_or_hostname(&endpoint.address.host)
            .tcp_port(endpoint.address.port)
            .user(Some(&endpoint.user))
            .pass(Some(endpoint.password.expose()))
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(MAX_PACKET)),
    );
    let login = async {
        match Conn::new(plain.clone().ssl_opts(ssl_options(tls))).await {
            // The server has no TLS, or only versions that are too old to speak.
            Err(Error::Driver(DriverError::NoClientSslFlagFromServer) | Error::Io(_))
                if tls.mode == SslMode::Preferred =>
            {
                Conn::new(plain).await
            }
            result => result,
        }
    };
    tokio::time::timeout(LOGIN_TIMEOUT, login).await.unwrap_or_else(|_| {
        let problem = format!("no answer in {} seconds", LOGIN_TIMEOUT.as_secs());
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, problem).into())
    })
}

/// A driver's error in one plain line, without the layers that its own text repeats.
pub(crate) fn describe(error: &Error) -> String {
    if let Error::Server(error) = error {
        return format!("{} (error {})", error.message, error.code);
    }
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}

fn ssl_options(tls: &ClientTls) -> Option<SslOpts> {
    let identity = tls.identity.clone();
    let options = SslOpts::default()
        .with_client_identity(
            identity.map(|pair| ClientIdentity::new(pair.cert.into(), pair.key.into())),
        )
        .with_danger_skip_domain_validation(tls.mode < SslMode::VerifyIdentity)
        .with_danger_tls_hostname_override((tls.mode == SslMode::VerifyCa).then_some(ANY_NAME));
    let authorities = match (tls.mode, &tls.ca) {
        (SslMode::Disabled, _) => return None,
        (SslMode::Preferred | SslMode::Required, _) => {
            return Some(options.with_danger_accept_invalid_certs(true));
        }
        (_, Some(file)) => vec![file.clone().into()],
        (_, None) => {
            let system = rustls_native_certs::load_native_certs().certs;
            system.iter().map(|certificate| certificate.to_vec().into()).collect()
        }
    };
    Some(options.with_root_certs(authorities).with_disable_built_in_roots(true))
}

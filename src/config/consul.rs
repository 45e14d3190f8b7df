//! `[consul]`: the agent that the hub registers with.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use super::values::{self, List, Name};
use super::{KeyPair, Secret};

const DEFAULT_ADDRESS: &str = "http://127.0.0.1:8500";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Consul {
    /// Scheme, host and port, with no `/` after them.
    pub address: String,
    pub token: Option<Secret>,
    /// The name of the SQL service. That of the HTTP one adds `-metrics`.
    pub service: String,
    pub tags: Vec<String>,
    /// The host at which others reach the hub, if not the one that it listens on.
    pub advertise: Option<String>,
    /// `None` trusts the system's authorities.
    pub ca: Option<PathBuf>,
    pub identity: Option<KeyPair>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsulTable {
    address: Option<String>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    token_env: Option<String>,
    service: Option<Name>,
    #[serde(default)]
    tags: List<String>,
    advertise: Option<String>,
    ssl_ca: Option<PathBuf>,
    ssl_cert: Option<PathBuf>,
    ssl_key: Option<PathBuf>,
}

impl ConsulTable {
    pub fn check(self, folder: &Path) -> Result<Consul, String> {
        let address = agent_url(self.address.as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let indirect = Secret::indirect("token", folder, self.token_file, self.token_env)?;
        let token = match (self.token, indirect) {
            (Some(_), Some(_)) => {
                return Err("give only one of `token`, `token_file` and `token_env`".into());
            }
            (plain, indirect) => plain.or(indirect),
        };
        let is_token = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
        if token.as_ref().is_some_and(|token| !is_token(token.expose())) {
            return Err(
                "the Consul token is empty or holds a space; give its SecretID alone".into()
            );
        }
        let is_host = |host: &String| {
            host.parse::<std::net::IpAddr>().is_ok() || url::Host::parse(host).is_ok()
        };
        if self.advertise.as_ref().is_some_and(|host| !is_host(host)) {
            return Err("`advertise` is a host name or an IP address, without a port".into());
        }
        let identity =
            values::key_pair(folder, ("ssl_cert", self.ssl_cert), ("ssl_key", self.ssl_key))?;
        if (self.ssl_ca.is_some() || identity.is_some()) && !address.starts_with("https:") {
            return Err(
                "`ssl_ca` and `ssl_cert` need an `address` that starts with https://".into()
            );
        }
        Ok(Consul {
            address,
            token,
            service: self.service.map_or_else(|| "binrelay".into(), |name| name.0),
            tags: self.tags.0,
            advertise: self.advertise.map(|host| host.trim_matches(['[', ']']).into()),
            ca: self.ssl_ca.map(|path| folder.join(path)),
            identity,
        })
    }
}

/// As in Consul's own tools, a bare `host:port` means HTTP. The error does not quote `text`, which
/// may hold a token.
fn agent_url(text: &str) -> Result<String, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    Url::parse(&format!("{scheme}{}", text.trim()))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .map(|url| (url.origin().ascii_serialization(), url))
        .and_then(|(origin, url)| (url.as_str() == format!("{origin}/")).then_some(origin))
        .ok_or(format!("Consul's `address` is a scheme, host and port, as in {DEFAULT_ADDRESS}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(table: &str) -> Result<Consul, String> {
        toml::from_str::<ConsulTable>(table).unwrap().check(Path::new("/etc/binrelay"))
    }

    #[test]
    fn address_is_read_as_consul_reads_it() {
        for (table, address) in [
            ("", "http://127.0.0.1:8500"),
            ("address = 'consul:8500'", "http://consul:8500"),
            ("address = 'HTTPS://[::1]:8501/'", "https://[::1]:8501"),
        ] {
            assert_eq!(check(table).unwrap().address, address);
        }
    }

    #[test]
    fn mistakes_are_named_and_never_quote_a_token() {
        for (table, fix) in [
            ("address = 'http://consul:8500/?token=hunter2'", "scheme, host and port"),
            ("address = 'http://me:hunter2@consul:8500'", "scheme, host and port"),
            ("address = 'unix:///run/consul.sock'", "scheme, host and port"),
            ("token = 'hunter2'\ntoken_env = 'PATH'", "only one of"),
            ("token = 'SecretID: hunter2'", "SecretID alone"),
            ("advertise = 'hub1:3307'", "without a port"),
            ("ssl_ca = 'ca.pem'", "https://"),
        ] {
            let error = check(table).unwrap_err();
            assert!(error.contains(fix) && !error.contains("hunter2"), "{table}: {error}");
        }
    }
}

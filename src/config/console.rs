//! `[console]`: how the HTTP port is reached, and by whom.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::hosts::Network;
use super::values::{self, Host, List, deserialize_from_str};
use super::{KeyPair, Secret};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Console {
    pub tls: bool,
    /// `None` for the certificate of the SQL port.
    pub identity: Option<KeyPair>,
    /// Their `X-Forwarded-*` headers are believed.
    pub proxies: Vec<Network>,
    /// More names that a request may give as its `Host`.
    pub hosts: Vec<String>,
    /// Whether `/metrics`, `/readyz` and `/api/status` answer without a login.
    pub public_status: bool,
    /// Other hubs' consoles.
    pub peers: Vec<Peer>,
    /// The authority that signs their certificates.
    pub peer_ca: Option<PathBuf>,
    /// How others reach this one.
    pub url: Option<ConsoleUrl>,
}

impl Default for Console {
    fn default() -> Self {
        Self {
            tls: false,
            identity: None,
            proxies: Vec::new(),
            hosts: Vec::new(),
            public_status: true,
            peers: Vec::new(),
            peer_ca: None,
            url: None,
        }
    }
}

/// Where a console is. The path ends in `/`, so that [`Url::join`] keeps a proxy's prefix.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ConsoleUrl(pub Url);

deserialize_from_str!(ConsoleUrl, Peer);

impl ConsoleUrl {
    /// Whether nobody on the way could read one.
    pub fn may_take_password(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        self.0.scheme() == "https" || is_loopback(host)
    }
}

impl FromStr for ConsoleUrl {
    type Err = String;

    /// The error does not quote `text`, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/')));
        url.ok().filter(is_plain).map(Self).ok_or_else(|| {
            "a console's address looks like \"https://hub1.example.com:9307\", with no login, \
             query or fragment"
                .into()
        })
    }
}

/// Another hub's console, with a user and password if its status is closed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Peer {
    pub url: ConsoleUrl,
    pub login: Option<(String, Secret)>,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As in a MySQL URL, splitting at the last '@' lets a password hold anything.
        let parts =
            text.split_once("://").and_then(|(it, rest)| Some((it, rest.rsplit_once('@')?)));
        let Some((scheme, (login, address))) = parts else {
            return Ok(Self { url: text.parse()?, login: None });
        };
        let url: ConsoleUrl = format!("{scheme}://{address}").parse()?;
        if !url.may_take_password() {
            return Err(format!("the password for {} would travel in the clear; use https", url.0));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Ok(Self { url, login: Some((decode(user), Secret::new(decode(password)))) })
    }
}

/// Whether a host's name or address can only mean this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsoleTable {
    tls: Option<bool>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    #[serde(default)]
    proxies: List<Network>,
    #[serde(default)]
    hosts: List<Host>,
    public_status: Option<bool>,
    #[serde(default)]
    peers: List<Peer>,
    peer_ca: Option<PathBuf>,
    url: Option<ConsoleUrl>,
}

impl ConsoleTable {
    pub fn check(self, folder: &Path) -> Result<Console, String> {
        let identity = values::key_pair(folder, ("cert", self.cert), ("key", self.key))?;
        if identity.is_some() && self.tls == Some(false) {
            return Err("`cert` and `key` are for TLS; remove them, or `tls = false`".into());
        }
        Ok(Console {
            tls: self.tls.unwrap_or(identity.is_some()),
            identity,
            proxies: self.proxies.0,
            hosts: self.hosts.0.into_iter().map(|host| host.0).collect(),
            public_status: self.public_status.unwrap_or(true),
            peers: self.peers.0,
            peer_ca: self.peer_ca.map(|path| folder.join(path)),
            url: self.url,
        })
    }
}

//! The hub as seen from outside: metrics, health, the status page and Consul.
//!
//! All of it renders [`Control`] on threads of its own, so nothing here can hold up replication.

mod api;
mod consul;
mod health;
mod http;
mod listener;
mod metrics;
mod snapshot;

use std::sync::Arc;

use crate::config::Config;
use crate::status::Control;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) struct Monitor {
    http: Option<http::Server>,
    consul: Option<consul::Membership>,
}

impl Monitor {
    /// Fails if `http` cannot be bound or Consul's certificates cannot be read, but never because
    /// Consul is down.
    pub fn start(config: &Config, control: Arc<dyn Control>) -> anyhow::Result<Self> {
        let serve = |address| http::Server::start(address, control.clone());
        let http = config.http.as_ref().map(serve).transpose()?;
        let http_address = http.as_ref().map(http::Server::address);
        let join = |settings| consul::Membership::start(settings, http_address, control);
        let consul = config.consul.as_ref().map(join).transpose()?;
        Ok(Self { http, consul })
    }

    /// Leaves Consul, giving up after a few seconds, and closes the HTTP port.
    pub fn stop(self) {
        if let Some(consul) = self.consul {
            consul.leave();
        }
        drop(self.http);
    }
}

/// Fails as a start would if Consul's certificates cannot be read.
pub(crate) fn check_files(config: &Config) -> anyhow::Result<()> {
    config.consul.iter().try_for_each(|settings| consul::Agent::new(settings).map(drop))
}

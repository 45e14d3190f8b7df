//! The hub as seen from outside: metrics, health, the status as JSON, charts, the fleet, and Consul.
//!
//! All of it renders [`Control`] on threads of its own, so nothing here can hold up replication.

pub(crate) mod api;
pub(crate) mod consul;
pub(crate) mod fleet;
pub(crate) mod health;
pub(crate) mod metrics;
pub(crate) mod overview;
pub(crate) mod series;
pub(crate) mod snapshot;

use std::net::SocketAddr;
use std::sync::Arc;

use crate::config::Config;
use crate::status::Control;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What has a line in the overview.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Channel,
    Pipeline,
    Subscription,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pipeline, Self::Subscription];

    pub fn name(self) -> &'static str {
        match self {
            Self::Channel => "channel",
            Self::Pipeline => "pipeline",
            Self::Subscription => "subscription",
        }
    }

    /// As in `channel east`.
    fn subject(self, name: &str) -> String {
        format!("{} {name}", self.name())
    }
}

pub(crate) struct Monitor {
    consul: Option<consul::Membership>,
}

impl Monitor {
    /// Fails if Consul's certificates cannot be read, but never because Consul is down.
    pub fn start(
        config: &Config,
        http_address: Option<SocketAddr>,
        control: Arc<dyn Control>,
    ) -> anyhow::Result<Self> {
        let join = |settings| consul::Membership::start(settings, http_address, control);
        let consul = config.consul.as_ref().map(join).transpose()?;
        Ok(Self { consul })
    }

    /// Leaves Consul, giving up after a few seconds.
    pub fn stop(self) {
        if let Some(consul) = self.consul {
            consul.leave();
        }
    }
}

/// Fails if the certificates for Consul or for peers cannot be read.
pub(crate) fn check_files(config: &Config) -> anyhow::Result<()> {
    if let Some(ca) = &config.console.peer_ca {
        crate::net::tls::read_certificates(&ca.clone().into())?;
    }
    config.consul.iter().try_for_each(|settings| consul::Agent::new(settings).map(drop))
}

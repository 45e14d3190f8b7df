//! Status and admin actions, each passed to the part that it is about.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::Hub;
use crate::config::Config;
use crate::disk;
use crate::log::{self, segment_number};
use crate::source::Link;
use crate::status::pipeline::{Conflict, PipelineAction, PipelineStatus};
use crate::status::subscription::SubscriptionStatus;
use crate::status::{
    ChannelAction, ChannelStatus, ConnectionStatus, Control, Counters, Identity, LinkState, Purge,
    ReaderStatus, Refusal,
};

const UNKNOWN_ERROR: u16 = 1105;
const UNKNOWN_TARGET_BINLOG: u16 = 1373;
const LOG_IN_USE: u16 = 1378;
const NO_SUCH_CHANNEL: u16 = 3074;
const CHANNEL_MUST_STOP: u16 = 3081;

impl Control for Hub {
    fn identity(&self) -> Identity {
        let access = self.server.access();
        Identity {
            max_connections: access.max_connections,
            requires_tls: access.requires_tls,
            ..self.identity.clone()
        }
    }

    fn channels(&self) -> Vec<ChannelStatus> {
        self.links.all().iter().map(|link| link.status()).collect()
    }

    fn channel(&self, name: &str) -> Option<ChannelStatus> {
        self.links.get(name).map(|link| link.status())
    }

    fn refresh_lag(&self, channel: &str) {
        if let Some(link) = self.links.get(channel) {
            link.refresh_lag();
        }
    }

    fn readers(&self) -> Vec<ReaderStatus> {
        self.server.readers()
    }

    fn connections(&self) -> Vec<ConnectionStatus> {
        self.server.connections()
    }

    fn counters(&self) -> Counters {
        self.server.counters()
    }

    fn act(&self, channel: &str, action: ChannelAction) -> Result<(), Refusal> {
        let config = self.config.lock();
        let link = self.links.get(channel).filter(|link| !link.log.is_closed());
        let link = link.ok_or_else(|| {
            Refusal::new(NO_SUCH_CHANNEL, format!("there is no channel '{channel}'"))
        })?;
        match action {
            ChannelAction::Start { force: false } => link.start(),
            ChannelAction::Start { force: true } => link.force_start(),
            ChannelAction::Stop => link.stop(),
            ChannelAction::Reset => self.reset(&config, &link)?,
            ChannelAction::ChangeSource(change) => link.change_source(change)?,
            // Either may wait long for the disk, and neither touches the configuration.
            ChannelAction::Flush => {
                drop(config);
                link.log.rotate().map_err(failed)?;
            }
            ChannelAction::Purge(purge) => {
                drop(config);
                self::purge(&link, purge)?;
            }
        }
        Ok(())
    }

    fn kill(&self, connection_id: u32) -> bool {
        self.server.kill(connection_id)
    }

    fn pipelines(&self) -> Vec<PipelineStatus> {
        self.pipelines.status()
    }

    fn act_on_pipeline(&self, name: &str, action: PipelineAction) -> Result<(), Refusal> {
        self.pipelines.act(name, action)
    }

    fn conflicts(&self) -> Result<Vec<Conflict>, Refusal> {
        self.pipelines.conflicts()
    }

    fn subscriptions(&self) -> Vec<SubscriptionStatus> {
        self.subscriptions.statuses()
    }
}

impl Hub {
    /// A halted channel starts again by itself; one that an admin stopped stays stopped.
    fn reset(&self, config: &Config, link: &Arc<Link>) -> Result<(), Refusal> {
        let (name, state) = (&link.name, link.state());
        if !matches!(state, LinkState::Stopped | LinkState::Halted) {
            return Err(Refusal::new(
                CHANNEL_MUST_STOP,
                format!("channel '{name}' is running; run STOP REPLICA FOR CHANNEL '{name}' first"),
            ));
        }
        self.pipelines.stop_for_reset(name)?;
        link.close();
        let dir = link.log.dir();
        let aside = disk::with_suffix(
            dir,
            &jiff::Timestamp::now().strftime(".reset-%Y%m%dT%H%M%S%.3fZ").to_string(),
        );
        let moved = self.subscriptions.end_with_log(name).and_then(|()| {
            let moved = self.disk.rename(dir, &aside);
            moved.map_err(|error| failed(format!("cannot move {} aside: {error}", dir.display())))
        });

        // Even if the move failed, the channel needs an open log again.
        let fresh = self
            .open_link(config, &link.settings())
            .map_err(|error| failed(format!("{error:#}; mend that and restart the hub")))?;
        let inherited = moved.and_then(|()| fresh.inherit(link).map_err(failed));
        let links = self
            .links
            .all()
            .into_iter()
            .map(|other| if other.name == *name { fresh.clone() } else { other });
        self.install(&links.collect::<Vec<_>>());
        inherited?;
        tracing::warn!(channel = name, "reset; the old log is in {}", aside.display());
        if state == LinkState::Halted {
            fresh.start();
        }
        Ok(())
    }
}

fn purge(link: &Link, purge: Purge) -> Result<(), Refusal> {
    let unknown = || {
        Refusal::new(
            UNKNOWN_TARGET_BINLOG,
            "Target log not found in binlog index; see SHOW BINARY LOGS",
        )
    };
    let held = match purge {
        Purge::To(name) => link.log.purge_to(segment_number(&name).ok_or_else(unknown)?),
        Purge::Before(time) => link.log.purge_before(UNIX_EPOCH + Duration::from_micros(time)),
    };
    match held {
        Ok(None) => Ok(()),
        Ok(Some(held)) => Err(Refusal::new(
            LOG_IN_USE,
            format!("{held}, so only what came before it was purged; let that catch up, or end it"),
        )),
        Err(log::Error::NoSuchSegment(_)) => Err(unknown()),
        Err(error) => Err(failed(error)),
    }
}

fn failed(cause: impl ToString) -> Refusal {
    Refusal::new(UNKNOWN_ERROR, cause.to_string())
}

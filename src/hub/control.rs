//! Status and admin actions, each passed to the part that it is about.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use binrelay_protocol::code;

use super::Hub;
use crate::config::{Config, Draft, Role, User};
use crate::log::{self, segment_number};
use crate::monitor::consul::thresholds;
use crate::source::{self, Link};
use crate::status::pipeline::{Conflict, Freshness, PipelineStatus};
use crate::status::subscription::SubscriptionStatus;
use crate::status::{
    CertificateStatus, ChannelAction, ChannelStatus, Command, ConnectionStatus, Control, Counters,
    DeferredChange, Identity, LinkState, Purge, ReaderStatus, Refusal, Sources, UnmatchedPattern,
    Upstream,
};
use crate::{archive, audit, disk};

impl Control for Hub {
    fn identity(&self) -> Identity {
        let access = self.server.access();
        Identity {
            max_connections: access.max_connections,
            requires_tls: access.requires_tls,
            console_has_tls: access.console.tls.is_some(),
            ..self.identity.clone()
        }
    }

    fn config(&self) -> Arc<Config> {
        self.running()
    }

    fn rehearse(&self, drafts: &[Draft]) -> Result<Config, Refusal> {
        self.with_drafts(&self.running(), drafts)
    }

    fn deferred_changes(&self, rehearsed: Option<&Config>) -> Vec<DeferredChange> {
        let (running, deferred) = (self.running(), self.deferred.lock());
        rehearsed.map_or_else(|| deferred.changes(), |new| deferred.after(&running, new).changes())
    }

    fn channels(&self) -> Vec<ChannelStatus> {
        self.links.all().iter().map(|link| link.status()).collect()
    }

    fn channel(&self, name: &str) -> Option<ChannelStatus> {
        self.links.get(name).map(|link| link.status())
    }

    fn refresh_lag(&self, channel: Option<&str>) {
        let mut links = self.links.all();
        links.retain(|link| channel.is_none_or(|name| name == link.name));
        source::refresh_lag(&links);
    }

    fn refresh_variables(&self, channel: &str) {
        if let Some(link) = self.links.get(channel) {
            link.refresh_variables();
        }
    }

    fn upstream(&self, channel: &str) -> Option<Upstream> {
        self.links.upstream(channel)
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

    fn certificates(&self) -> Vec<CertificateStatus> {
        self.server.access().certificates.clone()
    }

    fn pipelines(&self) -> Vec<PipelineStatus> {
        self.pipelines.status()
    }

    fn conflicts(
        &self,
        pipeline: Option<&str>,
        freshness: Freshness,
    ) -> Result<Vec<Conflict>, Refusal> {
        self.pipelines.conflicts(pipeline, freshness)
    }

    fn subscriptions(&self) -> Vec<SubscriptionStatus> {
        self.subscriptions.statuses()
    }

    fn unmatched_patterns(&self) -> Vec<UnmatchedPattern> {
        self.unmatched.lock().patterns.clone()
    }

    fn audit_problems(&self) -> Vec<String> {
        self.audit.problems()
    }

    fn execute(&self, user: &User, command: Command) -> Result<(), Refusal> {
        let (what, object) = (command.to_string(), command.object());
        self.audit.record(user, &what, object.as_deref(), |entry| self.run(user, command, entry))
    }
}

impl Hub {
    fn run(
        &self,
        user: &User,
        command: Command,
        entry: &mut audit::Change<'_>,
    ) -> Result<(), Refusal> {
        self.authorize(user, &command)?;
        match command {
            Command::Channel(name, action) => self.act(&name, action),
            Command::Pipeline(name, action) => self.pipelines.act(&name, action),
            Command::Define(change) => self.change(user, change).map(|what| entry.describe(&what)),
            Command::Thresholds(change) => thresholds::change(&self.running(), &change),
            Command::Kill { connection_id, only_query } => {
                if !only_query || self.connection(connection_id)?.command != "Sleep" {
                    self.server.kill(connection_id);
                }
                Ok(())
            }
        }
    }

    /// Users may kill their own connections. All else is for an admin.
    fn authorize(&self, user: &User, command: &Command) -> Result<(), Refusal> {
        if let Command::Define(change) = command {
            return Refusal::unless_role(user, change.edit.least_role());
        }
        let &Command::Kill { connection_id: id, .. } = command else {
            return Refusal::unless_role(user, Role::Admin);
        };
        if self.connection(id)?.user.as_ref() != Some(&user.name) && user.role < Role::Admin {
            let message = format!("You are not owner of thread {id}; an admin can kill it");
            return Err(Refusal::new(code::KILL_DENIED_ERROR, message));
        }
        Ok(())
    }

    fn connection(&self, id: u32) -> Result<ConnectionStatus, Refusal> {
        let found = self.server.connections().into_iter().find(|connection| connection.id == id);
        found.ok_or_else(|| Refusal::new(code::NO_SUCH_THREAD, format!("Unknown thread id: {id}")))
    }

    fn act(&self, channel: &str, action: ChannelAction) -> Result<(), Refusal> {
        let turn = self.take_turn()?;
        let link = self.links.get(channel).filter(|link| !link.log.is_closed());
        let link = link.ok_or_else(|| {
            Refusal::new(
                code::REPLICA_CHANNEL_DOES_NOT_EXIST,
                format!("there is no channel '{channel}'"),
            )
        })?;
        match action {
            ChannelAction::Start { force: false } => link.start(),
            ChannelAction::Start { force: true } => link.force_start(),
            ChannelAction::Stop => link.stop(),
            ChannelAction::Reset => self.reset(&self.running(), &link)?,
            ChannelAction::ChangeSource(change) => link.change_source(change)?,
            // These may wait long for the disk, and none touches the configuration.
            ChannelAction::Flush => {
                drop(turn);
                link.log.rotate().map_err(failed)?;
            }
            ChannelAction::Purge(purge) => {
                drop(turn);
                self.histories.get(channel).inspect(|history| history.catch_up());
                self.archives.catch_up(channel);
                self.indexers.without(channel, || self::purge(&link, purge))?;
            }
            ChannelAction::Forget(uuid) => {
                drop(turn);
                link.log.forget_replica(uuid);
            }
        }
        Ok(())
    }

    /// A halted channel starts again by itself; one that an admin stopped stays stopped.
    fn reset(&self, config: &Config, link: &Arc<Link>) -> Result<(), Refusal> {
        let (name, state) = (&link.name, link.state());
        if !matches!(state, LinkState::Stopped | LinkState::Halted) {
            return Err(Refusal::new(
                code::REPLICA_CHANNEL_MUST_STOP,
                format!("channel '{name}' is running; run STOP REPLICA FOR CHANNEL '{name}' first"),
            ));
        }
        // The new log opens the configured archive, which another channel may not have left yet.
        let mut deferred = self.deferred.lock().clone();
        deferred.forget(name);
        deferred.check(config).map_err(failed)?;
        self.pipelines.stop_for_reset(name)?;
        if let Some(history) = self.histories.get(name) {
            history.catch_up();
        }
        link.close();
        let dir = link.log.dir();
        let aside = disk::aside(dir, "reset");
        let moved = self.subscriptions.end_with_log(name).and_then(|()| {
            let moved = self.indexers.without(name, || self.disk.rename(dir, &aside));
            moved.map_err(|error| failed(format!("cannot move {} aside: {error}", dir.display())))
        });

        // Even if the move failed, the channel needs an open log again.
        let fresh = self
            .open_link(config, &link.settings())
            .map_err(|error| failed(format!("{error:#}; mend that and restart the hub")))?;
        let inherited = moved
            .and_then(|()| archive::note_reset(&link.log, &fresh.log).map_err(failed))
            .and_then(|()| fresh.inherit(link).map_err(failed))
            .and_then(|()| {
                let passed = self.histories.pass_on_lineage(&aside, &fresh.log);
                passed
                    .map_err(|error| failed(format!("cannot keep the old log's renames: {error}")))
            });
        let links = self
            .links
            .all()
            .into_iter()
            .map(|other| if other.name == *name { fresh.clone() } else { other });
        self.install(links.collect(), std::slice::from_ref(&fresh), config);
        self.deferred.lock().forget(name);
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
            code::UNKNOWN_TARGET_BINLOG,
            "Target log not found in binlog index; see SHOW BINARY LOGS",
        )
    };
    let held = match purge {
        Purge::To(name) => {
            // Without GTIDs, SHOW BINARY LOGS gives the source's files.
            let files = link.log.anonymous().map(|_| link.log.source_files()).transpose();
            let mut files = files.map_err(failed)?.into_iter().flatten();
            let holder = files.find(|it| it.start.file.name == name).map(|it| it.segment);
            link.log.purge_to(holder.or(segment_number(&name)).ok_or_else(unknown)?)
        }
        Purge::Before(time) => link.log.purge_before(UNIX_EPOCH + Duration::from_micros(time)),
    };
    match held {
        Ok(None) => Ok(()),
        Ok(Some(held)) => Err(Refusal::new(
            code::LOG_IN_USE,
            format!("{held}, so only what came before it was purged; let that catch up, or end it"),
        )),
        Err(log::Error::NoSuchSegment(_)) => Err(unknown()),
        Err(error) => Err(failed(error)),
    }
}

fn failed(cause: impl ToString) -> Refusal {
    Refusal::new(code::UNKNOWN_ERROR, cause.to_string())
}

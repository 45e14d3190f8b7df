//! `SHOW`: the status of each part, as rows.

mod downstream;
mod event_info;
mod log;
mod replica;
mod server;

use binrelay_protocol::wire::result::Kind::{Text, Unsigned};

use super::error::Result;
use super::syntax::{ChannelView, Show};
use super::{Rows, Session, rows};

impl Session {
    pub(super) fn show(&self, show: &Show) -> Result<Rows> {
        let nothing = |columns: &[_]| Ok(Rows::new(rows::columns(columns), Vec::new()));
        match show {
            Show::Channel(view, channel) => self.show_channel(view, channel.as_deref()),
            Show::Variables(scope, filter) => self.keep(self.variables(*scope)?, filter.as_ref()),
            Show::Status(filter) => self.keep(self.status()?, filter.as_ref()),
            Show::Processlist => Ok(self.processlist()),
            Show::Grants => Ok(self.grants()),
            Show::Databases => nothing(&[("Database", Text)]),
            Show::Tables => nothing(&[("Tables", Text)]),
            Show::Warnings => nothing(&[("Level", Text), ("Code", Unsigned), ("Message", Text)]),
            Show::Engines => Ok(server::engines()),
            Show::Pipelines => Ok(self.pipelines()),
            Show::Conflicts(pipeline, limit) => self.conflicts(pipeline.as_deref(), *limit),
            Show::Subscriptions => Ok(self.subscriptions()),
        }
    }

    /// Without a channel, views of links cover all, and views of a log show the user's.
    fn show_channel(&self, view: &ChannelView, channel: Option<&str>) -> Result<Rows> {
        let own = channel.unwrap_or(&self.client.user.channel);
        match view {
            ChannelView::ReplicaStatus(spelling) => self.replica_status(channel, *spelling),
            ChannelView::ReplicaLag => self.replica_lag(channel),
            ChannelView::Replicas(spelling) => self.replicas(channel, *spelling),
            ChannelView::KnownReplicas => self.known_replicas(channel),
            ChannelView::Downstream => self.downstream(channel),
            ChannelView::LogStatus => self.log_status(own),
            ChannelView::Logs => self.segments(own),
            ChannelView::Events { file, offset, limit } => {
                self.events(own, file.as_deref(), *offset, *limit)
            }
        }
    }
}

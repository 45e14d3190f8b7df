//! What a pipeline shows of itself. Nothing here waits for the log's bytes or for the output.

use std::time::Duration;

use binrelay_protocol::gtid::GtidSet;

use super::handle::{Handle, fault};
use super::saved::Progress;
use crate::config::{Method, Start};
use crate::log::Log;
use crate::status;
use crate::status::pipeline::{PipelineState, PipelineStatus};

impl Handle {
    pub(super) fn status(&self) -> PipelineStatus {
        let config = &self.config;
        let (output, target) = config.output.describe();
        let pairing = self.connector().pairing(&self.output_context());
        let saved = self.file.get().clone();
        let is_pairing = config.two_way().is_some()
            && config.start == Some(Start::Now)
            && saved.progress != Progress::Checkpointed;
        let mut status = {
            let state = self.state();
            let is_copying = config.copy.is_some() && saved.progress != Progress::Checkpointed
                || saved.is_refreshing
                || !saved.to_refresh.is_empty();
            let left_out = state.copy.as_ref().map_or(saved.not_copied, |it| it.left_out.clone());
            PipelineStatus {
                name: config.name.clone(),
                channel: config.channel.clone(),
                output,
                target,
                two_way: pairing.and_then(|pairing| serde_json::to_string(pairing.settings()).ok()),
                state: match (saved.stopped, state.halted || state.outlook.is_some(), is_copying) {
                    (true, ..) => PipelineState::Stopped,
                    (_, true, _) => PipelineState::Error,
                    (.., true) => PipelineState::Copying,
                    _ => PipelineState::Running,
                },
                applied: saved.applied,
                lag: None,
                transactions_behind: 0,
                conflicts: saved.conflicts,
                work: state.work,
                bytes_sent: state.sent.get(),
                copy: state.copy.clone(),
                not_copied: [&left_out[..], &saved.notes.held_back].concat(),
                method: saved.notes.method.map(Method::name),
                near_purge: false,
                error: saved.stopped_by.or_else(|| state.error.clone()),
            }
        };
        // Writes are to stay paused for as long as there is an error.
        if status.state == PipelineState::Running && is_pairing && status.error.is_none() {
            let waiting =
                "comparing the two sites, to agree on where they start; keep writes paused";
            status.error = Some(fault(waiting.into()));
        }
        status.near_purge = self.logs.is_near_purge();
        if let Some(log) =
            self.hub.histories.get(&config.channel).map(|history| history.log.clone())
        {
            status.transactions_behind = log.executed().difference(&status.applied).count();
            status.lag = self.lag(&log, &status.applied);
            status.lag.take_if(|_| status.state == PipelineState::Copying);
        }
        status
    }

    fn lag(&self, log: &Log, applied: &GtidSet) -> Option<Duration> {
        let channel = self.hub.sources.lag(&self.config.channel)?;
        let Some(oldest) = log.first_commit_after(applied).ok()? else { return channel.current };
        let now = status::now().saturating_add_signed(channel.clock_offset);
        Some(Duration::from_micros(now.saturating_sub(oldest)))
    }
}

//! What becomes of a channel's pipelines when its log is replaced.

use super::{Pipelines, UNKNOWN_ERROR};
use crate::status::pipeline::PipelineAction;
use crate::status::{self, Fault, Refusal};

impl Pipelines {
    /// Stops, durably, each pipeline that reads `channel`. A checkpoint holds GTIDs of the old log,
    /// and in another history those would silently pass over new transactions.
    pub fn stop_for_reset(&self, channel: &str) -> Result<(), Refusal> {
        for handle in self.all() {
            let config = &handle.config;
            let local = config.two_way().map(|two_way| two_way.local_channel.as_str());
            if config.channel != channel && local != Some(channel) {
                continue;
            }
            let name = &config.name;
            let message = format!(
                "channel '{channel}' was reset, and the checkpoint of pipeline {name} is from its old log. If the \
                 source has another history, fill the output anew and give the pipeline another name. Only if the \
                 history is the same, run START PIPELINE {name}"
            );
            tracing::warn!("{message}");
            handle.act(PipelineAction::Stop)?;
            let fault = Fault { code: UNKNOWN_ERROR, message, time: status::now() };
            let saved = handle.save(&mut handle.state(), |saved| saved.stopped_by = Some(fault));
            saved.map_err(|error| Refusal::new(UNKNOWN_ERROR, error.to_string()))?;
        }
        Ok(())
    }
}

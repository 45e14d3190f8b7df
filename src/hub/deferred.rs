//! Changes that are in the configuration, and take effect only at a restart.

use std::collections::BTreeMap;

use crate::config::{Archive, Config};
use crate::status::DeferredChange;

#[derive(Clone, Default)]
pub(super) struct Deferred {
    /// The file's own keys, as of the last reload.
    pub keys: Vec<&'static str>,
    /// By channel: the archive that it goes on using, though the configuration has another, or none.
    archives: BTreeMap<String, Archive>,
}

impl Deferred {
    /// What will wait once `new` has taken the place of `before`.
    pub fn after(&self, before: &Config, new: &Config) -> Self {
        let archives = new.channels.iter().filter_map(|channel| {
            let as_configured = || before.channel(&channel.name)?.archive.as_ref();
            let running = self.archives.get(&channel.name).or_else(as_configured)?;
            let is_followed = channel.archive.as_ref().is_some_and(|it| it.can_follow(running));
            (!is_followed).then(|| (channel.name.clone(), running.clone()))
        });
        Self { keys: self.keys.clone(), archives: archives.collect() }
    }

    /// Fails if a channel of `config` would begin to use an archive that another has yet to leave.
    pub fn check(&self, config: &Config) -> anyhow::Result<()> {
        for (name, running) in &self.archives {
            let mut others = (config.channels.iter())
                .filter(|it| !self.archives.contains_key(&it.name))
                .filter(|it| it.archive.as_ref().is_some_and(|it| it.is_at_place_of(running)));
            if let Some(other) = others.next() {
                anyhow::bail!(
                    "channel {name} goes on archiving to {} until the hub restarts; give channel {} a prefix of its own",
                    running.url,
                    other.name
                );
            }
        }
        Ok(())
    }

    /// For a channel that has been opened anew, with all its settings.
    pub fn forget(&mut self, channel: &str) {
        self.archives.remove(channel);
    }

    pub fn changes(&self) -> Vec<DeferredChange> {
        let keys = (!self.keys.is_empty()).then(|| DeferredChange {
            channel: None,
            message: format!("a change to {} takes effect only at a restart", self.keys.join(", ")),
        });
        let archives = self.archives.iter().map(|(channel, running)| DeferredChange {
            channel: Some(channel.clone()),
            message: format!(
                "a change to the archive of channel {channel} takes effect only at a restart; until then the hub \
                 goes on archiving to {} with all its old settings",
                running.url
            ),
        });
        keys.into_iter().chain(archives).collect()
    }
}

//! Remembers which channel each user reads, so that only its own `channel` key can move it.
//!
//! A replica that is moved to another channel applies another database's changes, with no error.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::bail;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::disk::record::{self, Record};
use crate::disk::{OsDisk, data_dir};

const FILE: &str = "users.json";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// By user. One that leaves the configuration stays here, since its replicas may come back.
    channels: BTreeMap<String, String>,
}

impl Record for Stored {
    const FORMAT: u32 = 1;
}

/// The channel of each user of one configuration, not yet saved.
pub(crate) struct UserChannels {
    path: PathBuf,
    before: Option<Stored>,
    now: Stored,
}

impl UserChannels {
    /// Gives each user without `channel` the one that it has read so far. Writes nothing.
    pub fn bind(config: &mut Config) -> anyhow::Result<Self> {
        let path = config.data_dir.join(FILE);
        let before: Option<Stored> = record::load(&OsDisk, &path)?;
        let default = if before.is_none() { first_used_channel(config)? } else { None };
        let mut now = before.clone().unwrap_or_default();
        for user in &mut config.users {
            let so_far = now.channels.get(&user.name).or(default.as_ref());
            if let Some(channel) = so_far.filter(|_| !user.names_channel) {
                if config.channels.iter().all(|known| known.name != *channel) {
                    bail!(
                        "user '{}' has no `channel` and has been reading channel '{channel}', which is no longer in the \
                         configuration. Put that channel back, remove the user, or name its new channel in `channel`: its \
                         replicas will then apply that channel's changes",
                        user.name
                    );
                }
                Arc::make_mut(user).channel.clone_from(channel);
            }
            now.channels.insert(user.name.clone(), user.channel.clone());
        }
        Ok(Self { path, before, now })
    }

    /// To be called before any user logs in under this configuration.
    pub fn save(&self) -> io::Result<()> {
        if self.before.as_ref() == Some(&self.now) {
            return Ok(());
        }
        record::save(&OsDisk, &self.path, &self.now)
    }
}

/// What users without `channel` have read in a data directory that has no record of it. They read
/// the first channel, and one that has no folder yet was added to the file since.
fn first_used_channel(config: &Config) -> io::Result<Option<String>> {
    let mut names = config.channels.iter().map(|channel| &channel.name);
    if let Some(name) = names.find(|name| config.data_dir.join(name).is_dir()) {
        return Ok(Some(name.clone()));
    }
    if !config.data_dir.exists() {
        return Ok(None);
    }
    let mut removed = data_dir::channel_dirs(&config.data_dir)?.into_iter().map(|(name, _)| name);
    Ok(removed.find(|name| !name.contains('.')))
}

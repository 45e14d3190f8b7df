//! `skip_origins`: asking the source to leave out what a site already has.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::bail;
use binrelay_protocol::gtid::{GtidSet, MAX_NUMBER, Tsid};
use uuid::Uuid;

use super::Link;
use super::record::ChannelRecord;
use super::trouble::Trouble;
use crate::config::{self, SkipOrigin};
use crate::disk::Disk;

/// The origins that `link` is to skip now, when its source is `upstream`.
pub(super) fn resolve(link: &Link, upstream: Uuid) -> Result<BTreeSet<Uuid>, Trouble> {
    let mut skipped = link.record.get().skipped_origins.clone();
    for origin in &link.settings().skip_origins {
        match origin {
            SkipOrigin::Server(uuid) => drop(skipped.insert(*uuid)),
            SkipOrigin::Channel(name) => {
                let other = link.siblings.upgrade().and_then(|links| links.get(name));
                let record = other.map(|other| other.record.get()).unwrap_or_default();
                if record.source_is_hub {
                    return Err(Trouble::unusable(format!(
                        "skip_origins names channel '{name}', whose source is a hub and so originates nothing; list the \
                         UUIDs of that site's MySQL servers instead"
                    )));
                }
                if record.sources_seen.is_empty() {
                    return Err(Trouble::wait(format!(
                        "waiting for channel '{name}' to log in to its source, since skip_origins needs that server's UUID"
                    )));
                }
                skipped.extend(record.sources_seen.iter().filter(|&&uuid| uuid != upstream));
            }
        }
    }
    if skipped.contains(&upstream) {
        return Err(Trouble::unusable(format!(
            "its own UUID, {upstream}, is among the skipped origins; skip_origins is for the other site's servers"
        )));
    }
    Ok(skipped)
}

/// Has the other channels look at once at whether `link`'s source is one more origin to skip.
pub(super) fn announce_source(link: &Link) {
    let skips_it = SkipOrigin::Channel(link.name.clone());
    for other in link.siblings.upgrade().map(|links| links.all()).unwrap_or_default() {
        if other.settings().skip_origins.contains(&skips_it) {
            other.view.lock().dump.as_ref().inspect(|dump| dump.nudge());
        }
    }
}

/// What a dump request claims to have of the skipped origins: everything, under each tag in `known`.
pub(super) fn declaration(skipped: &BTreeSet<Uuid>, known: &GtidSet) -> GtidSet {
    let tagged = known.entries().map(|(tsid, _)| *tsid).filter(|tsid| skipped.contains(&tsid.uuid));
    let tsids = skipped.iter().map(|&uuid| Tsid::from(uuid)).chain(tagged);
    GtidSet::from_ranges(tsids.map(|tsid| (tsid, 1..MAX_NUMBER + 1)))
}

/// Refuses settings that would stop skipping an origin whose past the log lacks.
pub(crate) fn check_none_removed(
    disk: &dyn Disk,
    data_dir: &Path,
    channel: &config::Channel,
) -> anyhow::Result<()> {
    let dir = data_dir.join(&channel.name);
    let mut removed = ChannelRecord::load(disk, &dir)?.skipped_origins;
    for origin in &channel.skip_origins {
        match origin {
            SkipOrigin::Server(uuid) => drop(removed.remove(uuid)),
            SkipOrigin::Channel(name) => {
                let seen = ChannelRecord::load(disk, &data_dir.join(name))?.sources_seen;
                removed.retain(|uuid| !seen.contains(uuid));
            }
        }
    }
    if !removed.is_empty() {
        let removed = removed.iter().map(Uuid::to_string).collect::<Vec<_>>().join(", ");
        bail!(
            "the log of channel '{}' was written without the transactions of {removed}, so that cannot be removed from \
             skip_origins. Put it back. To start a whole log, first run STOP REPLICA and RESET REPLICA ALL for that channel",
            channel.name,
        );
    }
    Ok(())
}

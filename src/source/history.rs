//! Noticing a source that has used the hub's GTIDs again for other transactions.
//!
//! GTID sets cannot show that once the source has passed the hub's last number. So each dump asks
//! again for a transaction or two that the log has, as witnesses, and compares them with its own.

use std::sync::Arc;

use binrelay_protocol::event::{EventType, GtidEvent, Header};
use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::facts::Source;
use super::trouble::Trouble;
use crate::log::{self, Log};

/// What identifies a transaction beyond its GTID.
#[derive(Debug, Clone)]
pub(super) struct Witness {
    pub gtid: Gtid,
    server_id: u32,
    commit_time: Option<u64>,
    /// For 5.7, which logs no commit time. Only its origin sends a transaction twice alike: a
    /// replica logs it anew.
    content: Option<u32>,
    source_is_origin: bool,
}

/// A digest of a transaction's events after the first, without what differs between copies of a log.
#[derive(Default, Clone)]
pub(super) struct Content(crc32fast::Hasher);

impl Content {
    pub fn begin_event(&mut self, header: &Header) {
        let EventType(kind) = header.kind;
        self.0.update(&[kind]);
        self.0.update(&header.timestamp.to_le_bytes());
    }

    pub fn put(&mut self, body: &[u8]) {
        self.0.update(body);
    }
}

/// The log's last transaction, and the last that it has of each series which the source is continuing.
pub(super) fn witnesses(log: &Arc<Log>, source: &Source, waived: &GtidSet) -> Vec<Witness> {
    let executed = log.executed();
    let ahead = source.has.difference(&executed);
    let own = executed
        .entries()
        .filter(|(tsid, _)| tsid.uuid == source.uuid && ahead.has_origin(source.uuid));
    let own_last = own.filter_map(|(tsid, ranges)| {
        let is_continued = ahead.entries().any(|(other, _)| other == tsid);
        ranges.last().filter(|_| is_continued).map(|last| Gtid::new(*tsid, last.end - 1))
    });
    // Damage in the log is reported where it is read. It must not also stop the log from growing.
    let mut gtids: Vec<_> = own_last.chain(log.last_gtid().ok().flatten()).collect();
    gtids.sort();
    gtids.dedup();
    gtids.retain(|gtid| {
        source.has.contains(gtid) && !source.purged.contains(gtid) && !waived.contains(gtid)
    });
    gtids.into_iter().filter_map(|gtid| Witness::read(log, gtid, source).ok().flatten()).collect()
}

impl Witness {
    fn read(log: &Arc<Log>, gtid: Gtid, source: &Source) -> log::Result<Option<Self>> {
        let Some(mut cursor) = log.find(gtid)? else { return Ok(None) };
        let Some(stored) = cursor.next()?.filter(|stored| stored.transaction.gtid() == gtid) else {
            return Ok(None);
        };
        let (transaction, source_is_origin) = (stored.transaction, gtid.origin() == source.uuid);
        let commit_time = transaction.opening.original_commit_time;
        let came_from_source =
            source_is_origin && stored.segment.format.header().server_id == source.server_id;
        let content = (came_from_source && commit_time.is_none()).then(|| {
            let mut content = Content::default();
            for event in transaction.events().skip(1) {
                content.begin_event(&event.header());
                content.put(event.body());
            }
            content.0.finalize()
        });
        Ok(Some(Self {
            gtid,
            server_id: transaction.header.server_id,
            commit_time,
            content,
            source_is_origin,
        }))
    }

    pub fn compare_opening(&self, header: &Header, opening: &GtidEvent) -> Result<(), Trouble> {
        let same_time = self
            .commit_time
            .zip(opening.original_commit_time)
            .is_none_or(|(ours, theirs)| ours == theirs);
        self.verdict(same_time && header.server_id == self.server_id)
    }

    pub fn compare_content(&self, theirs: Content) -> Result<(), Trouble> {
        self.verdict(self.content.is_none_or(|ours| ours == theirs.0.finalize()))
    }

    fn verdict(&self, same: bool) -> Result<(), Trouble> {
        if same {
            return Ok(());
        }
        let message = format!(
            "it has another history: its transaction {} is not the one that the hub has under that GTID. After RESET \
             BINARY LOGS AND GTIDS or a restore from an older backup a server uses its GTIDs again, and replicas would \
             silently skip those transactions. Point the hub at a server with the hub's history",
            self.gtid
        );
        Err(match self.source_is_origin {
            true => Trouble::halt(message),
            false => Trouble::halt(format!(
                "{message}, or, if that GTID was filled in by hand there, run START REPLICA FORCE"
            ))
            .waivable(GtidSet::from_iter([self.gtid])),
        })
    }
}

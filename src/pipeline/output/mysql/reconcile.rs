//! Fits changes to what the target really holds, for every `on_conflict` but one-way `stop`.
//!
//! A rows event cannot upsert. So events are held back, their rows are locked and looked for, and
//! each change then goes on as the insert, update or delete that makes the row what it should be.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use binrelay_protocol::event::{Rows, RowsKind};
use binrelay_protocol::gtid::Gtid;

use super::batch::{Batch, each_row};
use super::key::{self, Collations, Identity, Key};
use super::lanes::RowChange;
use super::layout::Layout;
use super::show;
use crate::change::Image;
use crate::pipeline::Failure;

/// Rows stay locked from here to the commit, so fewer are taken than a packet could hold.
const HELD_SIZE: usize = 1 << 20;
const KEYS_PER_QUERY: usize = 2000;

/// A source event, in the target's shape.
pub(super) struct Held {
    pub layout: Arc<Layout>,
    pub kind: RowsKind,
    pub flags: u16,
    pub data: Vec<u8>,
    /// Its after images have every column that the source has.
    pub is_whole: bool,
    pub gtid: Gtid,
    pub number: u64,
    pub timestamp: u32,
}

impl Held {
    fn rows(&self) -> Rows<'_> {
        Rows {
            kind: self.kind,
            table_id: self.layout.table.id,
            flags: self.flags,
            data: &self.data,
        }
    }
}

/// A change, with the keys that it leaves and takes.
struct Keyed<'a> {
    event: &'a Held,
    change: RowChange<'a>,
    old: Option<Key>,
    new: Option<Key>,
}

pub(super) struct Reconciler {
    held: Vec<Held>,
    size: usize,
    collations: Collations,
    /// In the pipeline's whole life.
    pub conflicts: u64,
}

impl Reconciler {
    pub fn new(collations: Collations, conflicts: u64) -> Self {
        Self { held: Vec::new(), size: 0, collations, conflicts }
    }

    pub fn hold(&mut self, event: Held) {
        self.size += event.data.len() + size_of::<Held>();
        self.held.push(event);
    }

    pub fn is_full(&self) -> bool {
        self.size >= HELD_SIZE
    }

    /// Passes on all that is held.
    pub fn release(&mut self, batch: &mut Batch) -> Result<(), Failure> {
        let held = std::mem::take(&mut self.held);
        self.size = 0;
        if held.is_empty() {
            return Ok(());
        }
        let mut changes = self.with_keys(&held)?;
        let keys = changes.iter_mut().flat_map(|keyed| [&mut keyed.old, &mut keyed.new]).flatten();
        key::weigh(batch.link.idle()?, keys)?;
        let existing = self.lock(batch, &changes)?;
        let mut target = Target { batch, existing };
        for keyed in &changes {
            target.batch.start_event(keyed.event.number, keyed.event.timestamp);
            self.settle(&mut target, keyed).map_err(|failure| failure.blaming(keyed.event.gtid))?;
        }
        Ok(())
    }

    fn with_keys<'a>(&self, held: &'a [Held]) -> Result<Vec<Keyed<'a>>, Failure> {
        let mut changes = Vec::new();
        for event in held {
            each_row(&event.layout, event.rows(), |&change| {
                let key = |image: Image<'_>| {
                    Key::of(&event.layout.table, &image, change.before.as_ref(), &self.collations)
                        .ok_or_else(|| Failure::halt("a row's key is NULL").blaming(event.gtid))
                };
                let (old, new) = (change.before.map(key), change.after.map(key));
                changes.push(Keyed { event, change, old: old.transpose()?, new: new.transpose()? });
                Ok(())
            })?;
        }
        Ok(changes)
    }

    fn lock(&self, batch: &mut Batch, changes: &[Keyed<'_>]) -> Result<HashSet<Identity>, Failure> {
        let mut tables = BTreeMap::<&str, (&Layout, Vec<&Key>)>::new();
        let mut listed = HashSet::new();
        for Keyed { event, old, new, .. } in changes {
            let (_, keys) =
                tables.entry(&event.layout.schema.name).or_insert((&event.layout, vec![]));
            keys.extend(
                [old, new].into_iter().flatten().filter(|key| listed.insert(&key.identity)),
            );
        }
        batch.push();
        let server = batch.link.caught_up()?;
        let mut existing = HashSet::new();
        for (layout, keys) in tables.values() {
            for keys in keys.chunks(KEYS_PER_QUERY) {
                key::lock(server, layout, keys, &self.collations, &mut existing)?;
            }
        }
        Ok(existing)
    }

    fn settle(&mut self, target: &mut Target<'_>, keyed: &Keyed<'_>) -> Result<(), Failure> {
        let Keyed { event, change, old, new } = keyed;
        let stays = matches!((old, new), (Some(old), Some(new)) if old.identity == new.identity);
        let is_as_expected = old.as_ref().is_none_or(|old| target.has(old))
            && (stays || new.as_ref().is_none_or(|new| !target.has(new)));
        if is_as_expected {
            return target.apply(change, old.as_ref(), new.as_ref(), event.gtid);
        }
        self.conflicts += 1;
        if let (Some(before), Some(_), false) = (change.before, change.after, event.is_whole) {
            let table = &event.layout.table;
            return Err(Failure::halt(format!(
                "the update of {} in {}.{} does not fit the target, and was logged with too little \
                 of the row to overwrite it; mend the row, and at the source set binlog_row_image \
                 = FULL and clear binlog_row_value_options",
                show::key(table, &before),
                table.database,
                table.name
            )));
        }
        if let Some(old) = old.as_ref().filter(|_| !stays) {
            target.put(old, &RowChange { after: None, ..*change }, event.gtid)?;
        }
        new.as_ref().map_or(Ok(()), |new| target.put(new, change, event.gtid))
    }
}

/// The locked rows, as they will be once the batch has run.
struct Target<'a> {
    batch: &'a mut Batch,
    existing: HashSet<Identity>,
}

impl Target<'_> {
    fn has(&self, key: &Key) -> bool {
        self.existing.contains(&key.identity)
    }

    /// Passes on a change that fits.
    fn apply(
        &mut self,
        change: &RowChange<'_>,
        old: Option<&Key>,
        new: Option<&Key>,
        gtid: Gtid,
    ) -> Result<(), Failure> {
        let [old, new] = [old, new].map(|key| key.map(|key| &key.identity));
        if old != new {
            old.inspect(|&old| _ = self.existing.remove(old));
            self.existing.extend(new.cloned());
        }
        self.batch.add(change, gtid)
    }

    /// Makes the row with `key` the change's after image, or absent if it has none.
    fn put(&mut self, key: &Key, change: &RowChange<'_>, gtid: Gtid) -> Result<(), Failure> {
        let change = RowChange { before: change.after.or(change.before), ..*change };
        let columns = change.layout.schema.columns.len();
        match (self.has(key), change.after) {
            (false, None) => Ok(()),
            (true, None) => self.apply(&change, Some(key), None, gtid),
            (false, Some(_)) => {
                self.apply(&RowChange { before: None, ..change }, None, Some(key), gtid)
            }
            (true, Some(after))
                if after.is_full() && change.layout.table.columns.len() >= columns =>
            {
                self.batch.add(&change, gtid)
            }
            // Only an insert gives the columns that the image lacks their defaults. The row is
            // back before anybody looks, so its children are left alone.
            (true, Some(_)) => {
                let flags = change.flags | Rows::NO_FOREIGN_KEY_CHECKS;
                self.batch.add(&RowChange { flags, after: None, ..change }, gtid)?;
                self.batch.add(&RowChange { flags, before: None, ..change }, gtid)
            }
        }
    }
}

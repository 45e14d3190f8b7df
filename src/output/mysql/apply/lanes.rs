//! Sorts row changes into the merged lane and the ordered lane.
//!
//! A table in the merged lane has no tie to any other, so its changes can wait and go together.
//! Everything else keeps the source's order. Both end as events in one transaction.

use std::collections::HashMap;
use std::sync::Arc;

use binrelay_protocol::event::RowsKind;

use super::events::{Events, Shape};
use super::layout::Layout;
use super::merge::Merge;
use crate::change::Image;

/// One row's change, in the target's shape.
#[derive(Clone, Copy)]
pub(crate) struct RowChange<'a> {
    pub layout: &'a Arc<Layout>,
    pub flags: u16,
    /// Of a table with a key, only the key counts.
    pub before: Option<Image<'a>>,
    pub after: Option<Image<'a>>,
    /// For a partial JSON update, the whole row as logged.
    pub partial: Option<&'a [u8]>,
}

impl RowChange<'_> {
    pub fn kind(&self) -> RowsKind {
        match (self.before, self.after) {
            _ if self.partial.is_some() => RowsKind::PartialUpdate,
            (None, _) => RowsKind::Insert,
            (_, None) => RowsKind::Delete,
            _ => RowsKind::Update,
        }
    }

    /// Whether the server will find the row by its key, and not by comparing every column.
    pub fn has_key(&self) -> bool {
        self.before.or(self.after).is_some_and(|image| self.layout.has_key(image.present()))
    }
}

pub(crate) struct Lanes {
    pub events: Events,
    /// By the address of the layout. The caller takes what is here before it replaces one.
    merges: HashMap<usize, (Arc<Layout>, Merge)>,
    merged_size: usize,
    keys: [Vec<u8>; 2],
}

impl Lanes {
    pub fn new(server_id: u32) -> Self {
        let (merges, merged_size, keys) = Default::default();
        Self { events: Events::new(server_id), merges, merged_size, keys }
    }

    /// About how many bytes of events are waiting.
    pub fn size(&self) -> usize {
        self.events.len() + self.merged_size
    }

    pub fn add(&mut self, change: &RowChange<'_>) {
        let is_whole = change.after.is_none_or(|after| after.is_full()) && change.partial.is_none();
        if change.layout.allows_merging && is_whole && change.has_key() {
            self.add_merged(change);
        } else {
            self.close_merge(change.layout);
            self.add_ordered(change);
        }
    }

    fn add_merged(&mut self, change: &RowChange<'_>) {
        let RowChange { layout, before, after, .. } = *change;
        let mut keys = std::mem::take(&mut self.keys);
        for (key, image) in keys.iter_mut().zip([before, after]) {
            key.clear();
            image.inspect(|image| layout.put_key(key, image));
        }
        let ([old, new], row) = (&keys, after.map_or(&[][..], |after| after.bytes()));
        if old == new {
            self.merge(layout, RowsKind::Update, old, row);
        } else {
            before.inspect(|_| self.merge(layout, RowsKind::Delete, old, &[]));
            after.inspect(|_| self.merge(layout, RowsKind::Insert, new, row));
        }
        self.keys = keys;
    }

    fn merge(&mut self, layout: &Arc<Layout>, kind: RowsKind, key: &[u8], row: &[u8]) {
        loop {
            let entry = self.merges.entry(Arc::as_ptr(layout) as usize);
            let (_, merge) = entry.or_insert_with(|| (layout.clone(), Merge::default()));
            let others = self.merged_size - merge.size();
            if merge.add(kind, key, row) {
                self.merged_size = others + merge.size();
                return;
            }
            self.close_merge(layout);
        }
    }

    fn close_merge(&mut self, layout: &Arc<Layout>) {
        let Some((_, merge)) = self.merges.remove(&(Arc::as_ptr(layout) as usize)) else { return };
        self.merged_size -= merge.size();
        for (kind, key, row) in merge.changes() {
            let (before, key): (&[u8], &[u8]) =
                if kind == RowsKind::Insert { (&[], &[]) } else { (&layout.key_columns, key) };
            let after: &[u8] = if kind == RowsKind::Delete { &[] } else { &layout.all_columns };
            let out = self.events.row(layout, Shape { kind, flags: 0, before, after });
            out.extend_from_slice(key);
            out.extend_from_slice(row);
        }
    }

    fn add_ordered(&mut self, change: &RowChange<'_>) {
        let RowChange { layout, flags, before, after, partial } = *change;
        let by_key = change.has_key() && partial.is_none();
        fn present(image: Option<Image<'_>>) -> &[u8] {
            image.map_or(&[], |image| image.present())
        }
        let shape = Shape {
            kind: change.kind(),
            flags,
            before: if by_key && before.is_some() { &layout.key_columns } else { present(before) },
            after: present(after),
        };
        let out = self.events.row(layout, shape);
        match (partial, before) {
            (Some(logged), _) => return out.extend_from_slice(logged),
            (None, Some(before)) if by_key => layout.put_key(out, &before),
            (None, before) => out.extend_from_slice(before.map_or(&[], |before| before.bytes())),
        }
        out.extend_from_slice(after.map_or(&[], |after| after.bytes()));
    }

    /// The statement for all that is waiting.
    pub fn take(&mut self) -> Option<String> {
        let mut layouts: Vec<_> = self.merges.values().map(|(layout, _)| layout.clone()).collect();
        // Always in one order, so that two pipelines do not lock tables crosswise.
        layouts.sort_by(|a, b| a.schema.quoted.cmp(&b.schema.quoted));
        layouts.iter().for_each(|layout| self.close_merge(layout));
        self.events.take()
    }
}

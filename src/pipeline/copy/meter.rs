//! How far a pass has come, and how fast it may go.

use std::cell::{Cell, RefCell};

use tokio::time::Instant;

use super::{CHUNK_TIME, Catalog, MOST_ROWS_IN_CHUNK};
use crate::status::pipeline::CopyStatus;
use crate::tables::chunk::{Chunker, Throttle};
use crate::tables::key::KeyRange;
use crate::tables::schema::Table;

pub(super) struct Meter {
    throttle: Option<Throttle>,
    /// `None` until the tables are known.
    status: RefCell<Option<CopyStatus>>,
    /// When this pass wrote its first row, and how many it has written.
    written: Cell<Option<(Instant, u64)>>,
}

impl Meter {
    pub fn new(rows_per_second: Option<u64>) -> Self {
        let throttle = rows_per_second.map(Throttle::new);
        Self { throttle, status: RefCell::default(), written: Cell::default() }
    }

    pub fn begin(&self, catalog: &Catalog) {
        let estimated_rows = catalog.tables.iter().map(|each| each.table.estimated_rows).sum();
        self.status.replace(Some(CopyStatus { estimated_rows, ..CopyStatus::default() }));
        catalog.left_out.iter().for_each(|what| self.leave_out(what.clone()));
    }

    pub fn chunker(&self, table: &Table, range: KeyRange) -> Chunker {
        let mut chunker = Chunker::new(table, range, CHUNK_TIME);
        chunker.limit(MOST_ROWS_IN_CHUNK);
        self.throttle.iter().for_each(|throttle| chunker.limit(throttle.chunk_rows()));
        chunker
    }

    /// Counts rows that an earlier pass wrote.
    pub fn kept(&self, rows: u64) {
        self.update(|status| status.rows += rows);
    }

    /// Counts rows that were read from `started` on, and waits for as long as the throttle says.
    pub async fn wrote(&self, rows: u64, started: Instant) {
        let (first, before) = self.written.get().unwrap_or((started, 0));
        self.written.set(Some((first, before + rows)));
        self.kept(rows);
        if let Some(throttle) = &self.throttle {
            throttle.pay(rows, started).await;
        }
    }

    pub fn leave_out(&self, what: String) {
        self.update(|status| {
            if !status.left_out.contains(&what) {
                tracing::warn!("the copy leaves out {what}");
                status.left_out.push(what);
            }
        });
    }

    pub fn finish(&self) {
        self.update(|status| status.estimated_rows = status.rows);
    }

    pub fn status(&self) -> Option<CopyStatus> {
        let mut status = self.status.borrow().clone()?;
        status.estimated_rows = status.estimated_rows.max(status.rows);
        let left = (status.estimated_rows - status.rows) as f64;
        let pace = self.written.get().filter(|(_, rows)| *rows > 0);
        status.time_left = pace.map(|(first, rows)| first.elapsed().mul_f64(left / rows as f64));
        Some(status)
    }

    fn update(&self, change: impl FnOnce(&mut CopyStatus)) {
        self.status.borrow_mut().as_mut().map(change);
    }
}

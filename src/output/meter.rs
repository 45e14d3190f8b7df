//! How far a pass has come, and how fast it may go.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::client::{Interrupt, Interrupted};
use crate::status::pipeline::CopyStatus;
use crate::tables::{Catalog, Chunker, KeyRange, Projection, Throttle};

/// A chunk holds a metadata lock, so this is how long DDL at the source may have to wait.
const CHUNK_TIME: Duration = Duration::from_millis(250);
pub(crate) const MOST_ROWS_IN_CHUNK: u64 = 20_000;

pub(crate) struct Meter {
    throttle: Option<Throttle>,
    interrupt: Interrupt,
    /// `None` until the tables are known.
    status: Mutex<Option<CopyStatus>>,
    /// When this pass wrote its first row, and how many it has written.
    written: Mutex<Option<(Instant, u64)>>,
}

impl Meter {
    pub fn new(rows_per_second: Option<u64>, interrupt: Interrupt) -> Self {
        let throttle = rows_per_second.map(Throttle::new);
        Self { throttle, interrupt, status: Mutex::default(), written: Mutex::default() }
    }

    pub fn begin(&self, catalog: &Catalog) {
        let estimated_rows = catalog.tables.iter().map(|table| table.estimated_rows).sum();
        *self.status.lock() = Some(CopyStatus { estimated_rows, ..CopyStatus::default() });
        catalog.left_out.iter().for_each(|what| self.leave_out(what.clone()));
    }

    pub fn chunker(&self, table: &Projection, range: KeyRange) -> Chunker {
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
    pub fn wrote(&self, rows: u64, started: Instant) -> Result<(), Interrupted> {
        self.written.lock().get_or_insert((started, 0)).1 += rows;
        self.kept(rows);
        self.throttle.as_ref().map_or(Ok(()), |it| self.interrupt.sleep(it.pay(rows, started)))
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
        let mut status = self.status.lock().clone()?;
        status.estimated_rows = status.estimated_rows.max(status.rows);
        let left = (status.estimated_rows - status.rows) as f64;
        let pace = self.written.lock().filter(|(_, rows)| *rows > 0);
        status.time_left = pace.map(|(first, rows)| first.elapsed().mul_f64(left / rows as f64));
        Some(status)
    }

    fn update(&self, change: impl FnOnce(&mut CopyStatus)) {
        self.status.lock().as_mut().map(change);
    }
}

//! A consistent view of the source, with the exact GTID set that it shows.
//!
//! A commit owns its GTID, then becomes visible, then moves the GTID to `gtid_executed`. So a
//! snapshot is exact if `gtid_executed` is the same before and after it, and at some moment in
//! between no commit was at the middle step. No lock is needed to see that, only luck. A source
//! that is never so quiet has its writes to the copied tables held up for an instant.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use binrelay_protocol::gtid::GtidSet;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::{Catalog, open, passing};
use crate::tables::Server;
use crate::tables::schema::{Table, TableName};
use crate::tables::session::{Refusal, Row, Session};

const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
/// How long to look for a quiet moment.
const PATIENCE: Duration = Duration::from_secs(2);
/// Writes queue behind a lock that waits, so it does not wait for long.
const LOCK_WAIT: Duration = Duration::from_millis(250);
/// A hub that has gone silent loses its locks after this many seconds.
const LOCK_LEASE: u64 = 5;
const RENEW_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Snapshot {
    pub session: Session,
    pub gtids: GtidSet,
    /// For each table that has been read, what the source had executed by the end of that.
    pub read_by: HashMap<TableName, GtidSet>,
    /// Tables without transactions have no snapshot, so they are locked until they have been read.
    hold: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
}

impl Snapshot {
    pub async fn connect(source: &Server) -> Result<Session> {
        let mut session = open(source).await?;
        // A slow target keeps the source waiting in the middle of a result.
        let settings = "SET net_write_timeout = 3600, sql_quote_show_create = 1 \
                        /*!80003 , information_schema_stats_expiry = 0 */";
        session.run(settings).await?;
        let mode = session.row("SELECT @@global.gtid_mode").await?.text(0);
        ensure!(mode == "ON", "{source} has gtid_mode = {mode}; set it to ON");
        Ok(session)
    }

    pub async fn take(mut session: Session, source: &Server, catalog: &Catalog) -> Result<Self> {
        let tables = catalog.tables.iter().map(|each| &each.table);
        let (versioned, plain): (Vec<_>, Vec<_>) = tables.partition(|table| table.transactional);
        let mut hold = None;
        if let Some(first) = plain.first() {
            let locker = lock(source, &plain, &mut session).await.with_context(|| {
                format!("{} has no transactions, so it must be locked to be copied", first.name)
            })?;
            let (release, released) = oneshot::channel();
            hold = Some((release, tokio::spawn(keep_locked(locker, released))));
        }
        // Those locks are not kept waiting for luck.
        let patience = if hold.is_some() { LOCK_WAIT } else { PATIENCE };
        let gtids = match begin_when_quiet(&mut session, patience).await? {
            Some(gtids) => gtids,
            None => begin_under_lock(&mut session, source, &versioned).await?,
        };
        session.run("SAVEPOINT unlocked").await?;
        Ok(Self { session, gtids, read_by: HashMap::new(), hold })
    }

    /// Hands over the rows that meet `condition`, and returns how many there were.
    pub async fn read(
        &mut self,
        table: &Table,
        values: &str,
        condition: &str,
        mut take: impl AsyncFnMut(Row) -> Result<()>,
    ) -> Result<u64> {
        let sql = format!("SELECT {values} FROM {} WHERE {condition}", table.from());
        let (mut rows, mut count) = (self.session.stream(&sql).await?, 0);
        while let Some(row) = rows.next().await? {
            take(row).await?;
            count += 1;
        }
        drop(rows);
        self.session.check_none_too_long().await?;
        self.unlock_definitions().await?;
        Ok(count)
    }

    /// DDL that waited for the whole copy would have the application queueing behind it.
    pub async fn unlock_definitions(&mut self) -> Result<()> {
        self.session.run("ROLLBACK TO unlocked").await
    }

    /// To be called after the last read of each table.
    pub async fn finish(&mut self, table: &Table) -> Result<()> {
        self.read_by.insert(table.name.clone(), executed(&mut self.session).await?);
        Ok(())
    }

    /// Frees the tables without transactions, which come first, unless `next` is one more.
    pub async fn unlock_rows_before(&mut self, next: Option<&Table>) -> Result<()> {
        if let Some((release, keeper)) =
            self.hold.take_if(|_| next.is_none_or(|table| table.transactional))
        {
            drop(release);
            keeper.await??;
        }
        Ok(())
    }
}

/// What follows SELECT. A table may have no column that takes a value.
pub(super) fn values(expressions: impl Iterator<Item = String>) -> String {
    let list: Vec<_> = expressions.collect();
    if list.is_empty() { "NULL".into() } else { list.join(", ") }
}

pub(super) async fn executed(session: &mut Session) -> Result<GtidSet> {
    Ok(session.row("SELECT @@global.gtid_executed").await?.text(0).parse()?)
}

async fn begin_when_quiet(session: &mut Session, patience: Duration) -> Result<Option<GtidSet>> {
    let attempt = format!(
        "SET @before = @@global.gtid_executed; {BEGIN}; SET @owned = @@global.gtid_owned; \
         SET @after = @@global.gtid_executed"
    );
    let (deadline, mut last_owned) = (Instant::now() + patience, String::new());
    while Instant::now() < deadline {
        session.run(&attempt).await?;
        let seen = session.row("SELECT @before, @owned, @after").await?;
        let (before, owned) = (seen.text(0).parse::<GtidSet>()?, seen.text(1));
        let is_exact = match owned.is_empty() {
            true => seen.text(0) == seen.text(2),
            false => {
                owned == last_owned
                    && commits_wait_for_ack(session).await?
                    && executed(session).await? == before
            }
        };
        if is_exact {
            return Ok(Some(before));
        }
        last_owned = owned;
        sleep(Duration::from_millis(1)).await;
    }
    Ok(None)
}

/// Whether a semi-sync wait is keeping every commit from becoming visible. The leader of a group
/// waits with the commit lock held, after the group before has left and before its own commits.
async fn commits_wait_for_ack(session: &mut Session) -> Result<bool> {
    let point = session.rows("SHOW GLOBAL VARIABLES LIKE 'rpl_semi_sync_%_wait_point'").await?;
    if !point.iter().any(|row| row.text(1) == "AFTER_SYNC")
        || session.row("SELECT @@global.binlog_order_commits").await?.text(0) != "1"
    {
        return Ok(false);
    }
    let waiting = session.rows("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%_wait_sessions'").await?;
    Ok(waiting.iter().any(|row| row.number::<u64>(1) > 0))
}

/// A writer keeps its lock on a table until its GTID counts as executed.
async fn begin_under_lock(
    session: &mut Session,
    source: &Server,
    tables: &[&Table],
) -> Result<GtidSet> {
    let locker = match tables.is_empty() {
        true => None,
        false => Some(lock(source, tables, session).await.map_err(|error| {
            let fix = if Refusal::is_denial(&error) { "; grant LOCK TABLES" } else { "" };
            passing(format!("the source has no quiet moment for a snapshot, and {error:#}{fix}"))
        })?),
    };
    session.run(BEGIN).await?;
    let gtids = executed(session).await?;
    if let Some(locker) = locker {
        unlock(locker).await?;
    }
    Ok(gtids)
}

/// A new session that keeps writers out of `tables`.
async fn lock(source: &Server, tables: &[&Table], other: &mut Session) -> Result<Session> {
    let mut locker = open(source).await?;
    // Without autocommit InnoDB takes a lock too, which waits for prepared XA transactions.
    let settings =
        format!("SET autocommit = 0, lock_wait_timeout = 1, wait_timeout = {LOCK_LEASE}");
    locker.run(&settings).await?;
    let started = Instant::now();
    let id: u64 = locker.row("SELECT CONNECTION_ID()").await?.number(0);
    let round_trip = started.elapsed();
    let list: Vec<_> = tables.iter().map(|table| table.name.quoted() + " READ").collect();
    let sql = format!("LOCK TABLES {}", list.join(", "));
    match timeout(LOCK_WAIT + round_trip, locker.run(&sql)).await {
        Ok(outcome) => outcome.map(|()| locker),
        Err(_) => {
            // Should this fail, the server's own timeout ends the wait.
            drop(other.run(&format!("KILL {id}")).await);
            Err(passing("an open transaction at the source keeps the copy from locking its tables"))
        }
    }
}

async fn keep_locked(mut locker: Session, mut released: oneshot::Receiver<()>) -> Result<()> {
    while timeout(RENEW_EVERY, &mut released).await.is_err() {
        locker.run("DO 1").await?;
    }
    unlock(locker).await
}

/// That it succeeds proves that the locks held until now.
async fn unlock(mut locker: Session) -> Result<()> {
    locker.run("UNLOCK TABLES").await?;
    locker.close().await;
    Ok(())
}

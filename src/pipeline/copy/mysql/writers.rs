//! Connections that write to the target side by side, each statement under a link GTID of its own.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use binrelay_protocol::gtid::{Gtid, GtidSet};
use tokio::task::JoinSet;
use tokio::time::timeout;
use uuid::Uuid;

use crate::pipeline::copy::snapshot::executed;
use crate::pipeline::copy::{open, passing};
use crate::tables::Server;
use crate::tables::schema::TableName;
use crate::tables::session::Session;

/// Under these settings whatever a table holds can be written again, in any order.
const SETTINGS: &str = "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci; \
    SET character_set_results = binary, time_zone = '+00:00', foreign_key_checks = 0, \
    sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION', \
    completion_type = 0, innodb_lock_wait_timeout = 50";

/// These keep the target from adding to a definition. Not every version and account can set them.
const AS_DEFINED: [&str; 2] =
    ["SET explicit_defaults_for_timestamp = ON", "SET sql_generate_invisible_primary_key = OFF"];

pub(super) const ANY_WARNINGS: u16 = u16::MAX;
/// The warning for each literal in a character set such as ucs2.
const DEPRECATED: u16 = 1287;

pub(super) enum Work {
    Ddl(String),
    Rows {
        sql: String,
        /// More warnings than this mean that a value was changed to fit.
        most_warnings: u16,
        /// As SQL, unless it is UTC.
        time_zone: Option<String>,
    },
}

pub(super) struct Writers {
    idle: Vec<Session>,
    busy: JoinSet<Result<Session>>,
    link: Uuid,
    /// The highest number that a GTID of `link` has had.
    last: u64,
    max_packet: usize,
    /// How long to wait for a busy connection before giving the pass up.
    pub patience: Option<Duration>,
}

impl Writers {
    pub async fn open(
        server: &Server,
        control: &mut Session,
        link: Uuid,
        count: u8,
        from_5_7: bool,
    ) -> Result<Self> {
        end_earlier_writers(control, link).await?;
        let mut idle = Vec::new();
        for slot in 0..count {
            let mut session = open(server).await?;
            let taken = session.row(&format!("SELECT GET_LOCK({}, 0)", lock(link, slot))).await?;
            if taken.text(0) != "1" {
                return Err(passing("another hub is copying for this pipeline"));
            }
            session.run(SETTINGS).await?;
            if from_5_7 && session.major_version() >= 8 {
                // A definition from 5.7 does not name the collation that is the default there.
                session.run("SET default_collation_for_utf8mb4 = utf8mb4_general_ci").await?;
            }
            for setting in AS_DEFINED {
                drop(session.run(setting).await);
            }
            idle.push(session);
        }
        let max_packet = control.row("SELECT @@max_allowed_packet").await?.number(0);
        let executed = executed(control).await?;
        let ends = executed.ranges().filter(|(tsid, _)| *tsid == link.into());
        let last = ends.map(|(_, range)| range.end - 1).max().unwrap_or(0);
        Ok(Self { idle, busy: JoinSet::new(), link, last, max_packet, patience: None })
    }

    /// Hands `work` to the next free connection. A failure shows in a later call.
    pub async fn start(&mut self, table: &TableName, work: Work) -> Result<()> {
        let (Work::Ddl(sql) | Work::Rows { sql, .. }) = &work;
        ensure!(
            sql.len() + 1 < self.max_packet,
            "a row takes {} bytes to send, and the target's max_allowed_packet is {}; raise it",
            sql.len(),
            self.max_packet
        );
        let (mut session, gtid) = (self.free().await?, self.take_gtid());
        let context = format!("in {table}");
        self.busy.spawn(async move {
            match work {
                Work::Ddl(sql) => define(&mut session, gtid, sql.as_bytes()).await,
                Work::Rows { sql, most_warnings, time_zone } => {
                    change(&mut session, gtid, &sql, most_warnings, time_zone.as_deref()).await
                }
            }
            .context(context)?;
            Ok(session)
        });
        Ok(())
    }

    /// Runs DDL after all that was started, in a session that `setup` has prepared.
    pub async fn define(&mut self, setup: &str, ddl: &[u8]) -> Result<()> {
        self.drain().await?;
        let (mut session, gtid) = (self.free().await?, self.take_gtid());
        let outcome = match session.run(setup).await {
            Ok(()) => define(&mut session, gtid, ddl).await,
            refused => refused,
        };
        session.run(&format!("ROLLBACK; SET gtid_next = AUTOMATIC; {SETTINGS}")).await?;
        self.idle.push(session);
        outcome
    }

    pub async fn drain(&mut self) -> Result<()> {
        while self.collect().await? {}
        Ok(())
    }

    /// Closes the gaps that interrupted and failed statements left in the target's GTID set.
    pub async fn finish(mut self, control: &mut Session) -> Result<()> {
        self.drain().await?;
        let mut session = self.free().await?;
        let taken = GtidSet::from_ranges([(self.link.into(), 1..self.last + 1)]);
        let gaps = taken.difference(&executed(control).await?);
        for number in gaps.ranges().flat_map(|(_, range)| range) {
            change(&mut session, Gtid::new(self.link, number), "DO 1", ANY_WARNINGS, None).await?;
        }
        for session in self.idle.into_iter().chain([session]) {
            session.close().await;
        }
        Ok(())
    }

    fn take_gtid(&mut self) -> Gtid {
        self.last += 1;
        Gtid::new(self.link, self.last)
    }

    async fn free(&mut self) -> Result<Session> {
        if self.idle.is_empty() {
            self.collect().await?;
        }
        self.idle.pop().ok_or_else(|| passing("no connection to the target is left"))
    }

    /// Waits for one connection to be done, and returns false if none is busy.
    async fn collect(&mut self) -> Result<bool> {
        let next = timeout(self.patience.unwrap_or(Duration::MAX), self.busy.join_next()).await;
        let stalled = |_| passing("the target has stalled while the source's tables are locked");
        let Some(joined) = next.map_err(stalled)? else { return Ok(false) };
        self.idle.push(joined.unwrap_or_else(|error| resume_unwind(error.into_panic()))?);
        Ok(true)
    }
}

fn lock(link: Uuid, slot: u8) -> String {
    format!("'binrelay.copy.{link}.{slot}'")
}

/// A writer of an earlier pass may still be about to commit, under a GTID that this one would use.
async fn end_earlier_writers(control: &mut Session, link: Uuid) -> Result<()> {
    let holders = (0..u8::MAX).map(|slot| format!("IS_USED_LOCK({}) `{slot}`", lock(link, slot)));
    let sql = format!("SELECT {}", holders.collect::<Vec<_>>().join(", "));
    loop {
        let row = control.row(&sql).await?;
        let ids: Vec<u64> =
            (0..row.0.len()).map(|at| row.number(at)).filter(|&id| id > 0).collect();
        if ids.is_empty() {
            return Ok(());
        }
        for id in ids {
            // It may have ended by itself.
            drop(control.run(&format!("KILL {id}")).await);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn define(session: &mut Session, gtid: Gtid, ddl: &[u8]) -> Result<()> {
    session.run(&format!("SET gtid_next = '{gtid}'")).await?;
    session.run_bytes(ddl).await?;
    session.run("COMMIT; SET gtid_next = AUTOMATIC").await
}

async fn change(
    session: &mut Session,
    gtid: Gtid,
    sql: &str,
    most_warnings: u16,
    time_zone: Option<&str>,
) -> Result<()> {
    let zone = time_zone.unwrap_or("'+00:00'");
    session.run(&format!("SET time_zone = {zone}, gtid_next = '{gtid}'; BEGIN")).await?;
    session.run(sql).await?;
    let count = session.warnings();
    if count > most_warnings {
        // The list may be cut short, so what it lacks counts as a changed value.
        let (deprecations, others): (Vec<_>, Vec<_>) = (session.rows("SHOW WARNINGS").await?)
            .into_iter()
            .partition(|warning| warning.number::<u16>(1) == DEPRECATED);
        if usize::from(count - most_warnings) > deprecations.len() {
            let texts: Vec<_> = others.iter().map(|warning| warning.text(2)).collect();
            let kinds: BTreeSet<_> =
                texts.iter().filter_map(|it| it.split(" at row ").next()).collect();
            bail!(
                "a value does not fit the target's table ({}); alter that table or drop it",
                Vec::from_iter(kinds.into_iter().take(5)).join("; ")
            );
        }
    }
    session.run("COMMIT; SET gtid_next = AUTOMATIC, time_zone = '+00:00'").await
}

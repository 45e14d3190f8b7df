//! `binrelay.conflict`: each losing row, stored in the transaction that settled it.

use std::time::{Duration, Instant};

use binrelay_protocol::quote;

use crate::client::{Row, Session};
use crate::output::Failure;
use crate::output::mysql::apply::link::{Expect, TargetLink};
use crate::status::pipeline::{Conflict, ConflictSide};
use crate::{config, status};

const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
const MOST_KEPT: u64 = 100_000;
const MOST_LISTED: usize = 1000;
const SWEEP_EVERY: Duration = Duration::from_hours(1);
const STATEMENT_SIZE: usize = 256 << 10;

const CREATE_CONFLICT: &str = "CREATE TABLE IF NOT EXISTS binrelay.conflict (
  pipeline VARCHAR(64) CHARACTER SET ascii COLLATE ascii_bin,
  number BIGINT UNSIGNED,
  settled_at DATETIME(6) NOT NULL COMMENT 'UTC',
  rule VARCHAR(16) NOT NULL,
  table_name VARCHAR(129) NOT NULL,
  row_key TEXT NOT NULL,
  winner_site VARCHAR(64) NOT NULL,
  winner_gtid VARCHAR(100) NOT NULL,
  winner_row LONGTEXT COMMENT 'JSON, or NULL for a delete',
  loser_site VARCHAR(64) NOT NULL,
  loser_gtid VARCHAR(100) NOT NULL,
  loser_row LONGTEXT COMMENT 'JSON, or NULL for a delete',
  PRIMARY KEY (pipeline, number),
  KEY (pipeline, settled_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin";

pub(crate) struct Recorder {
    /// As a literal.
    pipeline: String,
    rule: config::OnConflict,
    /// In the pipeline's whole life, which is also the number of the last.
    pub count: u64,
    /// Those not yet in the link's script.
    values: Vec<String>,
    size: usize,
    next_sweep: Instant,
}

impl Recorder {
    pub fn open(
        link: &mut TargetLink,
        pipeline: &str,
        rule: config::OnConflict,
    ) -> Result<Self, Failure> {
        link.ensure("conflict", CREATE_CONFLICT)?;
        let (pipeline, count) = (quote::text(pipeline), link.conflicts);
        Ok(Self { pipeline, rule, count, values: Vec::new(), size: 0, next_sweep: Instant::now() })
    }

    /// `sides` has the winner first.
    pub(crate) fn add(
        &mut self,
        link: &mut TargetLink,
        table: &str,
        key: &str,
        sides: [ConflictSide; 2],
    ) -> Result<(), Failure> {
        self.count += 1;
        let [winner, loser] = sides.map(|ConflictSide { site, gtid, row }| {
            format!("'{site}', '{gtid}', {}", row.as_deref().map_or("NULL".into(), quote::text))
        });
        let (Self { pipeline, count, rule, .. }, table, key) =
            (&*self, quote::text(table), quote::text(key));
        let time = moment(status::now());
        let values =
            format!("({pipeline}, {count}, {time}, '{rule}', {table}, {key}, {winner}, {loser})");
        self.size += values.len();
        self.values.push(values);
        if self.size >= STATEMENT_SIZE.min(link.max_packet / 8) {
            self.push(link);
            link.send()?;
        }
        Ok(())
    }

    /// Adds what is not yet stored to the open transaction, and removes what is too old.
    pub fn push(&mut self, link: &mut TargetLink) {
        let delete =
            || format!("DELETE FROM binrelay.conflict WHERE pipeline = {} AND", self.pipeline);
        if !self.values.is_empty() {
            let values = std::mem::take(&mut self.values).join(", ");
            link.push(format!("INSERT INTO binrelay.conflict VALUES {values}"), Expect::Success);
            if let Some(surplus) = self.count.checked_sub(MOST_KEPT) {
                link.push(format!("{} number <= {surplus}", delete()), Expect::Success);
            }
        }
        if self.count > 0 && link.is_in_transaction() && Instant::now() >= self.next_sweep {
            link.push(
                format!("{} settled_at < {}", delete(), moment(oldest_kept())),
                Expect::Success,
            );
            self.next_sweep = Instant::now() + SWEEP_EVERY;
        }
        self.size = 0;
    }
}

fn oldest_kept() -> u64 {
    status::now().saturating_sub(KEPT_FOR.as_micros() as u64)
}

fn moment(unix_micros: u64) -> String {
    format!("TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {unix_micros} MICROSECOND")
}

/// The newest first.
pub(crate) fn list(server: &mut Session, pipeline: &str) -> Result<Vec<Conflict>, Failure> {
    let found = server.rows(format!(
        "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', settled_at), rule, \
         table_name, row_key, winner_site, winner_gtid, LEFT(winner_row, 65535), loser_site, \
         loser_gtid, LEFT(loser_row, 65535) FROM binrelay.conflict WHERE pipeline = {} \
         AND settled_at >= {} ORDER BY number DESC LIMIT {MOST_LISTED}",
        quote::text(pipeline),
        moment(oldest_kept()),
    ))?;
    let side = |row: &Row, at: usize| ConflictSide {
        site: row.text(at).into(),
        gtid: row.text(at + 1).into(),
        row: Some(row.text(at + 2)).filter(|row| !row.is_empty()).map(Into::into),
    };
    let conflict = |row: &Row| Conflict {
        pipeline: pipeline.into(),
        time: row.number(0),
        rule: row.text(1).into(),
        table: row.text(2).into(),
        key: row.text(3).into(),
        winner: side(row, 4),
        loser: side(row, 7),
    };
    Ok(found.iter().map(conflict).collect())
}

//! Finds the local write that an incoming change is in conflict with, has the rule judge the two,
//! and records the loser.

use std::collections::HashSet;
use std::sync::Arc;

use binrelay_protocol::event::RowsKind;
use binrelay_protocol::gtid::{Gtid, GtidSet};

use super::local::LocalWrites;
use super::rule::{Rule, Verdict, Version};
use super::{check, conflicts, spill};
use crate::change::{Cell, Cells, Image, MappedTable, Statement, TableRows, Value};
use crate::client::{Collations, Session};
use crate::config::{self, ConflictRule};
use crate::ddl::{self, Clause, Kind, Object, TableName, Verb};
use crate::output::Failure;
use crate::output::mysql::apply::catalog::References;
use crate::output::mysql::apply::key::{self, Identity, Key};
use crate::output::mysql::apply::layout::Layout;
use crate::output::mysql::apply::link::TargetLink;
use crate::output::mysql::apply::reconcile::Held;
use crate::output::mysql::apply::show;
use crate::schema::{KeyPart, Table};
use crate::status::pipeline::ConflictSide;
use crate::status::sensitive;

/// In place of a table's name, which is never empty.
pub(super) const WHOLE_DATABASE: &str = "";

/// What to do with one key of an incoming change.
pub(crate) enum Outcome {
    /// There is no conflict.
    Apply,
    Overwrite,
    Keep,
    /// Make the row what the local site last wrote: this, or absent.
    Restore(Option<(Arc<MappedTable>, Vec<u8>)>),
}

pub(crate) struct Arbiter {
    config: config::TwoWay,
    logs_cascades: bool,
    /// The sites' AUTO_INCREMENT settings have been compared, since some table has such a column.
    uses_ids: bool,
    pub local: LocalWrites,
    pub recorder: conflicts::Recorder,
    /// Local writes that are recorded as losers, so that a run of incoming ones counts once.
    beaten: HashSet<(Gtid, Identity)>,
    /// The open transaction holds row locks.
    pub is_locking: bool,
}

impl Arbiter {
    pub fn new(
        server: &mut Session,
        config: &config::TwoWay,
        local: LocalWrites,
        recorder: conflicts::Recorder,
        uses_ids: bool,
    ) -> Result<Self, Failure> {
        let (config, logs_cascades) = (config.clone(), server.logs_cascades()?);
        Ok(Self {
            config,
            logs_cascades,
            uses_ids,
            local,
            recorder,
            beaten: HashSet::new(),
            is_locking: false,
        })
    }

    pub fn stops(&self) -> bool {
        self.config.rule == ConflictRule::Stop
    }

    /// Before the first lock: reads the local log while that holds nobody up, and so makes sure
    /// that it is being read at all.
    pub fn prepare(
        &mut self,
        server: &mut Session,
        seen: &GtidSet,
        collations: &Collations,
    ) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.is_locking, true) {
            self.beaten.retain(|(gtid, _)| !seen.contains(gtid));
            self.local.start_from(seen);
            self.local.catch_up(server, collations)?;
        }
        Ok(())
    }

    /// Refuses rows that the two sites could not keep equal.
    pub fn admit_rows(&self, logged: &TableRows<'_>, layout: &Layout) -> Result<(), Failure> {
        if !self.uses_ids && layout.schema.auto_increment.is_some() {
            return Err(Failure::RetryNow);
        }
        let name = &logged.table.name;
        let first = logged.changes()?.next().transpose()?;
        let images = first.into_iter().flat_map(|row| [row.before, row.after]).flatten();
        let is_full = images.into_iter().all(|image| image.is_full())
            && logged.rows.kind != RowsKind::PartialUpdate;
        let (problem, fix) = if !is_full {
            (
                "was logged with part of its rows",
                "set binlog_row_image = FULL and clear binlog_row_value_options at both sites",
            )
        } else if logged.table.primary_key.is_empty() || layout.table.primary_key.is_empty() {
            ("has no primary key", "add one, or list the table in `exclude_tables` at both sites")
        } else if !layout.schema.is_transactional {
            ("is not transactional", "alter it to ENGINE = InnoDB")
        } else if layout.computes_a_default && logged.rows.kind != RowsKind::Delete {
            (
                "has a column here that the row lacks, and whose default is not a constant",
                "copy the rows by hand with sql_log_bin = 0 and skip the transaction",
            )
        } else if layout.schema.references == References::Cascading && !self.logs_cascades {
            ("has a foreign key whose cascades are not logged", check::CASCADES_FIX)
        } else {
            return Ok(());
        };
        Err(Failure::fatal(format!("{name} {problem}, which two-way cannot work with; {fix}")))
    }

    pub fn admit_statement(statement: &Statement<'_>) -> Result<(), Failure> {
        match statement.parsed.kind {
            Kind::Dml | Kind::Unknown | Kind::Savepoint => Err(Failure::fatal(
                "it is a change in statement format, whose rows two-way cannot see; make the same \
                 change here with sql_log_bin = 0 and skip it, and set binlog_format = ROW at both \
                 sites",
            )),
            _ => Ok(()),
        }
    }

    /// Refuses such DDL as TRUNCATE on a table that has local writes which the other site had not
    /// seen: there they will come after the statement, and here they came before it.
    pub fn guard_whole_tables(
        &mut self,
        server: &mut Session,
        statement: &Statement<'_>,
        seen: &GtidSet,
        collations: &Collations,
    ) -> Result<(), Failure> {
        if !depends_on_order(statement.parsed) {
            return Ok(());
        }
        self.local.start_from(seen);
        self.local.catch_up(server, collations)?;
        let database =
            statement.parsed.database.iter().map(|name| TableName::new(name, WHOLE_DATABASE));
        let written = statement.parsed.changes.iter().cloned().chain(database).find_map(|name| {
            let (gtid, _) = self.local.unseen(&key::prefix(&name), seen)?;
            Some((name.to_string().trim_end_matches('.').to_owned(), gtid))
        });
        written.map_or(Ok(()), |(name, gtid)| {
            Err(Failure::fatal(format!(
                "it empties, replaces or redefines {name}, which {gtid} changed here meanwhile; do \
                 the same here with sql_log_bin = 0 and skip it, then compare the sites with \
                 binrelay verify"
            )))
        })
    }

    /// Judges an incoming write that leaves the row with `key` as `row`, or absent.
    pub fn judge(
        &mut self,
        link: &mut TargetLink,
        event: &Held,
        key: &Key,
        change: (Image<'_>, Option<Image<'_>>),
    ) -> Result<Outcome, Failure> {
        let Some((local_gtid, local)) = self.local.unseen(&key.identity, event.seen()) else {
            return Ok(Outcome::Apply);
        };
        let ((keyed, row), table) = (change, &event.layout.table);
        // Two rows that got one id by chance are no versions of each other, whatever the rule.
        let is_numbered = |part: &KeyPart| Some(part.column) == event.layout.schema.auto_increment;
        if event.kind == RowsKind::Insert
            && local.row.is_some()
            && table.primary_key.iter().any(is_numbered)
            && event.ids.meets(local.ids)
        {
            return Err(Failure::fatal(format!(
                "it inserts a row into {} with the AUTO_INCREMENT id of one that {local_gtid} \
                 wrote here, and the two sessions could hand out the same ids; with sql_log_bin = 0 \
                 renumber one row and what refers to it, give both sites both rows, and skip the two \
                 transactions. Then see that no session overrides auto_increment_increment or \
                 auto_increment_offset",
                table.name
            )));
        }
        let local_bytes = local.row.as_ref().map(spill::Place::read).transpose()?;
        let all = vec![0xff; local.table.columns.len().div_ceil(8)];
        let local_row = local_bytes.as_ref().map(|bytes| Image::stored(&local.table, &all, bytes));
        let local_row = local_row.transpose()?;
        let verdict = Rule::of(&self.config).judge(
            self.version(table, row, event.commit_time)?,
            self.version(&local.table, local_row, local.commit_time)?,
        );

        let longest = match verdict {
            Verdict::Stop => show::BRIEF,
            _ => link.max_packet / 32 / table.columns.len().max(1),
        };
        let side =
            |site: &String, gtid: Gtid, table: &Table, row: Option<Image<'_>>| ConflictSide {
                site: site.clone(),
                gtid: gtid.to_string(),
                row: row.map(|row| show::row(table, &row, longest)),
            };
        let incoming = side(&self.config.origin_site, event.gtid, table, row);
        let here = side(&self.config.site, *local_gtid, &local.table, local_row);
        let (name, shown_key) = (table.to_string(), show::key(table, &keyed));
        let (outcome, sides) = match verdict {
            Verdict::Stop => {
                return Err(changed_at_both_sites(&name, &shown_key, [incoming, here]));
            }
            Verdict::Overwrite if !self.beaten.insert((*local_gtid, key.identity.clone())) => {
                return Ok(Outcome::Overwrite);
            }
            Verdict::Overwrite => (Outcome::Overwrite, [incoming, here]),
            Verdict::Keep => (Outcome::Keep, [here, incoming]),
            Verdict::Restore => (
                Outcome::Restore(local_bytes.map(|bytes| (local.table.clone(), bytes))),
                [here, incoming],
            ),
        };
        self.recorder.add(link, &name, &shown_key, sides)?;
        Ok(outcome)
    }

    fn version(
        &self,
        table: &Table,
        row: Option<Image<'_>>,
        commit_time: u64,
    ) -> Result<Version, Failure> {
        let stamp = match (&self.config.rule, row) {
            (ConflictRule::Newest { column }, Some(row)) => stamp(table, &row, column).ok_or_else(|| {
                Failure::fatal(format!(
                    "a row of {table} was changed at both sites, and has no integer or time column \
                     `{column}` to tell which is newer; make the two rows equal, skip this \
                     transaction, and add that column",
                ))
            })?,
            _ => None,
        };
        Ok(Version { is_delete: row.is_none(), stamp, commit_time })
    }
}

/// Whether a row ends differently if it is written before the statement or after it.
fn depends_on_order(statement: &ddl::Statement) -> bool {
    let is_order_dependent = |clause: &Clause| {
        matches!(
            clause,
            Clause::MoveRows
                | Clause::SetDefault { .. }
                | Clause::RenameTable(_)
                | Clause::Unknown(_)
        )
    };
    match statement.kind {
        Kind::Truncate
        | Kind::Ddl(Verb::Rename | Verb::Drop, Object::Table)
        | Kind::Ddl(Verb::Drop, Object::Database) => true,
        _ => statement.clauses().iter().any(is_order_dependent),
    }
}

/// `None` if there is no such column, or it is of no use as a stamp.
fn stamp(table: &Table, row: &Image<'_>, name: &str) -> Option<Option<i128>> {
    let at = table.position(name)?;
    let (column, Cell::Value(raw)) = (&table.columns[at], row.cell(at)) else { return Some(None) };
    let moment = match column.decode(raw).ok()? {
        Value::Int(number) => return Some(Some(number.into())),
        Value::UInt(number) => return Some(Some(number.into())),
        Value::DateTime(moment) => moment,
        Value::Timestamp(moment) => moment.utc(),
        _ => return None,
    };
    let (date, time) = (moment.date, moment.time);
    let parts =
        [date.month.into(), date.day.into(), time.hours, time.minutes.into(), time.seconds.into()];
    let seconds =
        parts.into_iter().fold(i128::from(date.year), |sum, part| sum * 100 + i128::from(part));
    Some(Some(seconds * 1_000_000 + i128::from(time.micros)))
}

fn changed_at_both_sites(table: &str, key: &str, sides: [ConflictSide; 2]) -> Failure {
    let [incoming, here] = sides.map(|ConflictSide { site, gtid, row }| match row {
        Some(row) => format!("{site} wrote {} in {gtid}", sensitive::mark(row)),
        None => format!("{site} deleted it in {gtid}"),
    });
    let key = sensitive::mark(key);
    Failure::fatal(format!(
        "the row {key} of {table} was changed at both sites: {incoming}, and {here}; with \
         sql_log_bin = 0 give both sites the row that should stand and whatever else the two \
         transactions changed, and skip them"
    ))
}

//! What a run found, as text and as JSON.

use std::fmt;
use std::time::Duration;

use indicatif::HumanCount;
use serde::{Serialize, Serializer};

use crate::ddl::TableName;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    /// The worst of its tables', or `Failed` if some may not have been seen.
    pub status: Status,
    pub(super) source: String,
    pub(super) target: String,
    /// How the target follows the source, if it does.
    pub(super) follows: Option<String>,
    pub(super) rows: u64,
    pub(super) seconds: f64,
    pub(super) repair_gtids: Option<String>,
    pub(super) notes: Vec<String>,
    pub(super) tables: Vec<TableReport>,
}

/// From best to worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    #[default]
    Equal,
    Repaired,
    Unsettled,
    Different,
    Failed,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct TableReport {
    database: String,
    table: String,
    pub status: Status,
    /// On the source.
    pub rows: u64,
    pub chunks: u64,
    schema_differences: Vec<String>,
    missing: u64,
    extra: u64,
    changed: u64,
    /// Of the missing, extra and changed.
    repaired: u64,
    unsettled: u64,
    /// Only the first few.
    differences: Vec<RowDifference>,
    differences_not_listed: u64,
    pub error: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct RowDifference {
    pub kind: Mismatch,
    /// Field names and values: the whole row, in a table with no key.
    #[serde(serialize_with = "as_map")]
    pub key: Vec<(String, String)>,
    pub columns: Vec<ColumnDifference>,
    pub copies: u64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mismatch {
    Missing,
    Extra,
    Changed,
}

#[derive(Debug, Serialize)]
pub(super) struct ColumnDifference {
    pub name: String,
    pub source: String,
    pub target: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "outcome", content = "reason")]
pub(super) enum Outcome {
    Differs,
    Repaired,
    NotRepaired(String),
    /// It differed whenever it was looked at, but that proves nothing.
    Unsettled(String),
}

impl TableReport {
    pub fn new(name: &TableName, schema_differences: Vec<String>) -> Self {
        let TableName { database, table } = name.clone();
        Self { database, table, schema_differences, ..Self::default() }
    }

    pub fn add(&mut self, row: RowDifference, most_listed: usize) {
        *match (&row.outcome, row.kind) {
            (Outcome::Unsettled(_), _) => &mut self.unsettled,
            (_, Mismatch::Missing) => &mut self.missing,
            (_, Mismatch::Extra) => &mut self.extra,
            (_, Mismatch::Changed) => &mut self.changed,
        } += row.copies;
        if row.outcome == Outcome::Repaired {
            self.repaired += row.copies;
        }
        if self.differences.len() < most_listed {
            self.differences.push(row);
            return;
        }
        self.differences_not_listed += 1;
        // A row that still needs attention matters more than one that has been repaired.
        if row.outcome != Outcome::Repaired
            && let Some(listed) =
                self.differences.iter_mut().rfind(|row| row.outcome == Outcome::Repaired)
        {
            *listed = row;
        }
    }

    pub fn conclude(&mut self) {
        self.differences.sort_by_cached_key(|row| {
            let in_order = |(_, value): &(_, String)| (value.parse::<i128>().ok(), value.clone());
            row.key.iter().map(in_order).collect::<Vec<_>>()
        });
        let unrepaired = self.missing + self.extra + self.changed - self.repaired;
        self.status = match self {
            Self { error: Some(_), .. } => Status::Failed,
            _ if unrepaired > 0 || !self.schema_differences.is_empty() => Status::Different,
            Self { unsettled: 1.., .. } => Status::Unsettled,
            Self { repaired: 1.., .. } => Status::Repaired,
            _ => Status::Equal,
        };
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for table in self.tables.iter().filter(|table| table.status != Status::Equal) {
            writeln!(f, "{table}")?;
        }
        for note in &self.notes {
            writeln!(f, "Note: {note}.")?;
        }
        if self.tables.iter().any(|table| table.repaired > 0) {
            match &self.repair_gtids {
                Some(gtids) => writeln!(f, "The repairs added {gtids} to the target's GTID set.")?,
                None => writeln!(
                    f,
                    "The repairs are not in the target's binary log: its GTID set is unchanged, \
                     and its own replicas do not get them."
                )?,
            }
        }
        let tally =
            |status| self.tables.iter().filter(|table| table.status == status).count() as u64;
        let tallies = counted(&[
            (tally(Status::Equal), "equal"),
            (tally(Status::Repaired), "repaired"),
            (tally(Status::Unsettled), "unsettled"),
            (tally(Status::Different), "different"),
            (tally(Status::Failed), "failed"),
        ]);
        let (tables, rows) = (plural(self.tables.len() as u64, "table"), plural(self.rows, "row"));
        write!(
            f,
            "Compared {tables} and {rows} in {:.1?}: {tallies}.",
            Duration::from_secs_f64(self.seconds)
        )
    }
}

impl fmt::Display for TableReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = counted(&[
            (self.missing, "missing"),
            (self.extra, "extra"),
            (self.changed, "changed"),
            (self.unsettled, "unsettled"),
            (self.repaired, "repaired"),
        ]);
        write!(f, "{}.{}", self.database, self.table)?;
        if !counts.is_empty() {
            write!(f, " ({}): {counts}", plural(self.rows, "row"))?;
        }
        writeln!(f)?;
        for line in &self.schema_differences {
            writeln!(f, "  schema     {line}")?;
        }
        let mut reasons = Vec::new();
        for row in &self.differences {
            write!(f, "{row}")?;
            let reason = match &row.outcome {
                Outcome::NotRepaired(reason) => format!("Not repaired: {reason}."),
                Outcome::Unsettled(reason) => format!("Unsettled: {reason}."),
                Outcome::Differs | Outcome::Repaired => continue,
            };
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        if self.differences_not_listed > 0 {
            writeln!(
                f,
                "  and {} more; --show lists more",
                HumanCount(self.differences_not_listed)
            )?;
        }
        let failure = self.error.iter().map(|error| format!("Could not be compared: {error}."));
        reasons.into_iter().chain(failure).try_for_each(|line| writeln!(f, "  {line}"))
    }
}

impl fmt::Display for RowDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match (&self.outcome, self.kind) {
            (Outcome::Unsettled(_), _) => "unsettled",
            (_, Mismatch::Missing) => "missing",
            (_, Mismatch::Extra) => "extra",
            (_, Mismatch::Changed) => "changed",
        };
        let key: Vec<_> =
            self.key.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        write!(f, "  {word:<10} {}", key.join(", "))?;
        if self.copies > 1 {
            write!(f, " ({} copies)", self.copies)?;
        }
        writeln!(f, "{}", if self.outcome == Outcome::Repaired { " (repaired)" } else { "" })?;
        for ColumnDifference { name, source, target } in &self.columns {
            writeln!(f, "               {name}: {source} on the source, {target} on the target")?;
        }
        Ok(())
    }
}

/// Leaves out what there is none of.
fn counted(counts: &[(u64, &str)]) -> String {
    let some = counts.iter().filter(|(count, _)| *count > 0);
    some.map(|(count, word)| format!("{} {word}", HumanCount(*count)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

fn as_map<S: Serializer>(pairs: &[(String, String)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

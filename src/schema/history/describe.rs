//! Gives a Table_map the names that it lacks, once it is seen to fit the table's definition.

use std::mem::discriminant;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::event::ColumnType;

use super::ask::Ticket;
use super::fact::{Entry, MISMATCH};
use super::{History, HistoryError, Result};
use crate::log::Position;
use crate::schema::spec::{TableSpec, TableState};
use crate::schema::{Column, Table, TableName};

/// After this a consumer gets the chance to see whether it should stop.
const WAIT: Duration = Duration::from_secs(1);

/// One reader's view of a history.
pub(crate) struct Describer {
    pub history: Arc<History>,
    revision: u64,
    /// No definition changes within it.
    calm: Range<Position>,
    /// The last table that it has had the source asked for.
    asked: Option<(TableName, Position, Ticket)>,
}

impl Describer {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, revision: 0, calm: Range::default(), asked: None }
    }

    /// Comes before [`Self::describe`]. Says whether what that gave before still holds at `at`.
    #[inline]
    pub fn move_to(&mut self, at: Position) -> Result<bool> {
        if self.calm.contains(&at) && self.revision == self.history.revision() {
            return Ok(true);
        }
        self.history.await_comparison(Instant::now() + WAIT)?;
        let state = self
            .history
            .settled_at(Position { offset: at.offset + 1, ..at }, Instant::now() + WAIT)?;
        let (revision, calm) =
            (self.history.revision(), state.timeline.calm_around(at, state.mark.through));
        let is_same = (revision, calm.start) == (self.revision, self.calm.start);
        (self.revision, self.calm) = (revision, calm);
        Ok(is_same)
    }

    /// `logged` as `binlog_row_metadata = FULL` would have it, for the transaction that starts at `at`.
    pub fn describe(&mut self, logged: &Table, at: Position) -> Result<Table> {
        let (history, name) = (&*self.history, &logged.name);
        let look = || {
            let state = history.state.lock().timeline.table_at(name, at);
            let fit = if let TableState::Known(spec) = &state {
                named(logged, spec)
            } else {
                Err(Misfit::Other)
            };
            fit.map_err(|misfit| (state, misfit))
        };
        let (state, misfit) = match look() {
            Ok(table) => return Ok(table),
            Err(trouble) => trouble,
        };
        let ticket = match &self.asked {
            Some((table, place, ticket)) if (table, *place) == (name, at) => *ticket,
            _ => {
                if misfit == Misfit::Other && !matches!(state, TableState::Unknown(_)) {
                    history.doubt(name, at);
                }
                self.asked.insert((name.clone(), at, history.questions.ask(Some(name)))).2
            }
        };
        let is_answered = history.questions.wait(ticket, Instant::now() + WAIT);
        look().map_err(|(state, _)| {
            if is_answered {
                HistoryError::Unknown(history.why_unknown(name, &state, at))
            } else {
                history.waiting(&format!(
                    "the definition of {name}, and for the log to reach the moment of its reading"
                ))
            }
        })
    }
}

impl History {
    /// As [`Describer::describe`], but it gives `None` where that would have the source asked.
    pub fn describe_if_known(&self, logged: &Table, at: Position) -> Result<Option<Table>> {
        let end = Position { offset: at.offset + 1, ..at };
        let state = self.followed_to(end, Instant::now() + WAIT)?;
        let is_settled =
            state.timeline.distrust().is_none() && !state.timeline.has_hidden_before(end);
        let table = state.timeline.table_at(&logged.name, at);
        drop(state);
        Ok(match table {
            TableState::Known(spec) if is_settled => named(logged, &spec).ok(),
            _ => None,
        })
    }

    /// Makes a table unknown from rows that do not fit it, unless that has been tried.
    fn doubt(&self, name: &TableName, at: Position) {
        let mut state = self.state.lock();
        if !state.timeline.is_doubted_at(name, at) {
            self.learn(
                &mut state,
                vec![Entry::table(at, name, TableState::Unknown(MISMATCH.into()))],
            );
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Misfit {
    /// Neither the log nor the definition has some column's character set.
    NoCharset,
    Other,
}

fn named(logged: &Table, spec: &TableSpec) -> std::result::Result<Table, Misfit> {
    let defined = spec.table(&logged.name);
    let pairs = || logged.columns.iter().zip(&defined.columns);
    // Since 8.0.18 the hidden columns of functional indexes are not logged.
    if logged.columns.len() != defined.columns.len()
        || !pairs().all(|(logged, defined)| fits(logged, defined))
    {
        return Err(Misfit::Other);
    }
    let mut columns = Vec::new();
    for (logged, defined) in pairs() {
        let has_text = logged.kind.is_string() || logged.kind.has_members();
        let collated = if has_text && logged.collation.is_none() { defined } else { logged };
        if logged.kind.is_string() && collated.collation.is_none() {
            return Err(Misfit::NoCharset);
        }
        columns.push(Column {
            name: defined.name.clone(),
            unsigned: logged.unsigned.or(defined.unsigned),
            collation: collated.collation,
            charset: collated.charset,
            members: defined.members.clone(),
            members_charset: defined.members_charset,
            members_as_shown: defined.members_as_shown,
            sql_type: defined.sql_type.clone(),
            generated: defined.generated,
            ..logged.clone()
        });
    }
    Ok(Table {
        name: defined.name,
        columns,
        primary_key: defined.primary_key,
        has_names: true,
        doubtful_columns: spec.doubtful_columns(),
        ..Table::default()
    })
}

/// Whether all that the log says of a column is as defined.
fn fits(logged: &Column, defined: &Column) -> bool {
    use ColumnType as T;
    let is_same_kind = match (logged.kind, defined.kind) {
        (T::OldTime, T::Time { digits: 0 })
        | (T::OldDateTime, T::DateTime { digits: 0 })
        | (T::OldTimestamp, T::Timestamp { digits: 0 }) => true,
        // Without its character set, neither its length nor its size of TEXT is known.
        (kind, _) if kind.is_string() && defined.collation.is_none() => {
            discriminant(&kind) == discriminant(&defined.kind)
        }
        (kind, _) => kind == defined.kind,
    };
    let agree =
        |logged: Option<u16>, defined: Option<u16>| logged.zip(defined).is_none_or(|(a, b)| a == b);
    let sign = |column: &Column| {
        column.unsigned.filter(|_| matches!(column.kind, T::Int { .. })).map(u16::from)
    };
    is_same_kind
        && logged.nullable == defined.nullable
        && agree(sign(logged), sign(defined))
        && agree(logged.collation.filter(|_| logged.kind.is_string()), defined.collation)
}

pub(super) enum Difference {
    None,
    /// An ENUM or SET has gained members, so the new one reads the rows of both.
    Extended,
    /// Rows mean the same under both, or else each Table_map fits only one.
    Harmless,
    /// Rows would fit both, and mean something else.
    Unseen,
}

pub(super) fn compare(name: &TableName, old: &TableSpec, new: &TableSpec) -> Difference {
    let doubtful = [old, new].map(TableSpec::doubtful_columns).concat();
    let (old, new) = (old.table(name), new.table(name));
    let pairs = || old.columns.iter().zip(&new.columns);
    let shape = |column: &Column| (column.kind, column.nullable);
    if old.columns.len() != new.columns.len() || !pairs().all(|(old, new)| shape(old) == shape(new))
    {
        return Difference::Harmless;
    }
    let members = |column: &Column| {
        Vec::from_iter(
            column
                .members
                .iter()
                .map(|it| column.member_text(it).map_or(it.clone(), |text| text.as_bytes().into())),
        )
    };
    // One that has only gained members reads earlier rows as before.
    let means_the_same = |(old, new): (&Column, &Column)| {
        (&old.name, old.unsigned, old.charset) == (&new.name, new.unsigned, new.charset)
            && (doubtful.contains(&old.name)
                || old.has_garbled_members()
                || members(new).starts_with(&members(old)))
    };
    let keys = |table: &Table| {
        Vec::from_iter(table.unique_keys.iter().map(|key| (key.name.clone(), key.parts.clone())))
    };
    if old.primary_key != new.primary_key || !pairs().all(means_the_same) {
        Difference::Unseen
    } else if keys(&old) != keys(&new) || pairs().any(|(old, new)| old.collation != new.collation) {
        Difference::Harmless
    } else if pairs().all(|(old, new)| old.members.len() == new.members.len()) {
        Difference::None
    } else {
        Difference::Extended
    }
}

//! Turns a stored transaction into the changes that a pipeline wants of it.

use std::sync::Arc;

use binrelay_protocol::event::{EventType, Query};
use binrelay_protocol::transaction::Transaction;

use super::checkpoint::{self, LoggedRow};
use super::output::{Change, Statement};
use super::{Failure, literal};
use crate::change::{self, Decoder, Effect, Item, PrepareError};
use crate::config::{FilterRules, TablePattern};
use crate::filter::statement::{self, Kind, NameCase, Tokens};
use crate::filter::{self, Audience, Filter, Verdict};
use crate::log::{Log, Stored};

/// Left out unless `include_tables` names them without a wildcard.
const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

pub(super) type Sink<'s> = dyn FnMut(Found<'_>) -> Result<(), Failure> + 's;

pub(super) enum Found<'a> {
    Change(Change<'a>),
    /// Another pipeline's checkpoint, before and after it moved.
    Checkpoint {
        before: Option<LoggedRow<'a>>,
        after: LoggedRow<'a>,
    },
}

pub(super) struct Reader {
    selection: Selection,
    case: NameCase,
    filter: Option<Filter>,
    decoder: Decoder,
}

impl Reader {
    pub fn new(rules: &FilterRules, case: NameCase) -> Self {
        let filter = Filter::new(rules, Audience::Hub).map(|filter| filter.with_name_case(case));
        Self { selection: Selection::new(rules), case, filter, decoder: Decoder::default() }
    }

    /// Hands `sink` what takes effect with `stored`, which for an XA commit is its prepare's.
    pub fn read(
        &mut self,
        log: &Arc<Log>,
        stored: &Stored<'_>,
        effect: Effect,
        sink: &mut Sink<'_>,
    ) -> Result<(), Failure> {
        let (xid, prepare) = match effect {
            Effect::Own => return self.walk(&stored.transaction, sink),
            Effect::Nothing => return Ok(()),
            Effect::Commit { xid, prepare } => (xid, prepare),
        };
        let found = change::find_prepare(log, &xid, prepare, stored.position);
        let mut cursor = found.map_err(|error| match error {
            PrepareError::Log(error) => error.into(),
            error => Failure::halt(error.to_string()),
        })?;
        let gone = || Failure::halt(PrepareError::Gone(xid).to_string());
        self.walk(&cursor.next()?.ok_or_else(gone)?.transaction, sink)
    }

    fn walk(&mut self, transaction: &Transaction<'_>, sink: &mut Sink<'_>) -> Result<(), Failure> {
        let removal = self.filter.as_mut().map(|filter| filter.removes(transaction)).transpose();
        let removed =
            removal.map_err(|error| Failure::halt(error.to_string()))?.flatten().is_some();
        let mut statements = Statements::default();
        let bytes = transaction.bytes();
        self.decoder.start(bytes);
        while let Some(item) = self.decoder.next(bytes)? {
            match item {
                Item::Rows(rows) if LoggedRow::is_in(rows.table) => {
                    for row in rows.changes()? {
                        let change::Row { before, after } = row?;
                        if let Some(after) = after.map(LoggedRow) {
                            sink(Found::Checkpoint { before: before.map(LoggedRow), after })?;
                        }
                    }
                }
                _ if removed => {}
                Item::Rows(rows) => {
                    if self.selection.wants_table(&rows.table.database, &rows.table.name) {
                        sink(Found::Change(Change::Rows(rows)))?;
                    }
                }
                Item::Context(context) => statements.setup.push(literal::assignment(context)),
                Item::Savepoint(logged) => statements.savepoint(logged, sink)?,
                Item::Statement(logged) | Item::LoadData(logged) => {
                    let class = statement::classify(&logged.query).in_case(self.case);
                    let narrowed;
                    let text = match self.selection.judge(&logged.query, &class)? {
                        Verdict::Remove => {
                            statements.setup.clear();
                            continue;
                        }
                        _ if matches!(item, Item::LoadData(_)) => {
                            return Err(Failure::halt(
                                "it is a LOAD DATA in statement format; load the same file at the \
                                 target, and set binlog_format = ROW at the source",
                            ));
                        }
                        Verdict::Pass => logged.query.text,
                        Verdict::Replace(text) => {
                            narrowed = text;
                            &narrowed
                        }
                    };
                    let logged =
                        change::Statement { query: Query { text, ..logged.query }, ..logged };
                    statements.pass(transaction, logged, &class, sink)?;
                }
            }
        }
        Ok(())
    }
}

/// What the statements of one transaction need of the events around them.
#[derive(Default)]
struct Statements {
    /// For the next statement.
    setup: Vec<Vec<u8>>,
    /// Savepoints since the last statement. Most transactions have only rows, and never need them.
    savepoints: Vec<Vec<u8>>,
    /// Known once a statement has been passed on.
    atomic: Option<bool>,
}

impl Statements {
    fn pass(
        &mut self,
        transaction: &Transaction<'_>,
        logged: change::Statement<'_>,
        class: &statement::Statement,
        sink: &mut Sink<'_>,
    ) -> Result<(), Failure> {
        let atomic = match self.atomic {
            Some(atomic) => atomic,
            None => *self.atomic.insert(is_atomic(transaction)?),
        };
        let mut setup = std::mem::take(&mut self.savepoints);
        setup.append(&mut self.setup);
        let change::Statement { query, header } = logged;
        sink(Found::Change(Change::Statement(Statement {
            query,
            header,
            class,
            setup: &setup,
            atomic,
        })))
    }

    fn savepoint(
        &mut self,
        logged: change::Statement<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<(), Failure> {
        let change::Statement { query, header } = logged;
        let Some(name) = query.text.strip_prefix(b"ROLLBACK TO ") else {
            self.savepoints
                .extend(query.text.starts_with(b"SAVEPOINT").then(|| query.text.to_vec()));
            return Ok(());
        };
        let is_unused = |savepoint: &Vec<u8>| savepoint.ends_with(name);
        match self.atomic {
            Some(atomic) if !self.savepoints.iter().any(is_unused) => {
                let class = &statement::classify(&query);
                sink(Found::Change(Change::Statement(Statement {
                    query,
                    header,
                    class,
                    setup: &[],
                    atomic,
                })))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the source could have rolled all of the transaction back.
fn is_atomic(transaction: &Transaction<'_>) -> Result<bool, Failure> {
    let Some(last) = transaction.events().last() else { return Ok(false) };
    if last.kind() == EventType::QUERY && Query::parse(last.body())?.text == b"ROLLBACK" {
        return Err(Failure::halt(
            "it has statements that the source rolled back only in part, since it had changed a \
             temporary or non-transactional table; set binlog_format = ROW at the source",
        ));
    }
    let endings = [EventType::XID, EventType::XA_PREPARE, EventType::TRANSACTION_PAYLOAD];
    Ok(endings.contains(&last.kind()))
}

/// The tables and statements that a pipeline applies.
pub(super) struct Selection {
    rules: FilterRules,
    /// The databases that are left out whatever `rules` say.
    reserved: Vec<&'static str>,
}

impl Selection {
    pub fn new(rules: &FilterRules) -> Self {
        let is_asked_for = |database: &&str| {
            rules.include_tables.iter().any(|pattern| pattern.database.to_string() == **database)
        };
        let system = SYSTEM_DATABASES.into_iter().filter(|database| !is_asked_for(database));
        Self { rules: rules.clone(), reserved: system.chain([checkpoint::DATABASE]).collect() }
    }

    pub fn wants_table(&self, database: &str, table: &str) -> bool {
        !self.reserved.contains(&database) && self.rules.wants_table(database, table)
    }

    fn judge(&self, query: &Query<'_>, class: &statement::Statement) -> Result<Verdict, Failure> {
        let is_reserved = |database: &String| self.reserved.contains(&database.as_str());
        let is_left_out = match class.kind {
            Kind::Account => self.reserved.contains(&"mysql"),
            Kind::Server => self.reserved.contains(&"mysql") && !defines_what_tables_need(query),
            Kind::Maintenance => Tokens::of(query).eat("FLUSH"),
            _ => class.database.as_ref().is_some_and(is_reserved),
        };
        let verdict = if is_left_out {
            Ok(Verdict::Remove)
        } else if class.changes.iter().any(|table| is_reserved(&table.database)) {
            let mut rules = self.rules.clone();
            let whole = |database| format!("{database}.*").parse::<TablePattern>().ok();
            rules.exclude_tables.extend(self.reserved.iter().filter_map(whole));
            filter::judge(&rules, query, class)
        } else {
            filter::judge(&self.rules, query, class)
        };
        verdict.map_err(Failure::halt)
    }
}

fn defines_what_tables_need(query: &Query<'_>) -> bool {
    let mut tokens = Tokens::of(query);
    tokens.eat_any(&["CREATE OR REPLACE", "CREATE", "ALTER", "DROP"])
        && tokens.eat_any(&["TABLESPACE", "SPATIAL REFERENCE"])
}

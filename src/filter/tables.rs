//! `include_tables` and `exclude_tables`, and what they make of a statement.

use binrelay_protocol::event::Query;

use super::walk::Walk;
use super::{Audience, Problem, Reach, Reason, Rule};
use crate::config::{FilterRules, TablePattern};
use crate::ddl::{Detail, Kind, Object, Statement, TableName, Verb};

/// Where a MySQL output keeps its position.
pub(crate) const CHECKPOINT: (&str, &str) = ("binrelay", "checkpoint");
/// Account statements go where this table goes.
const ACCOUNTS: (&str, &str) = ("mysql", "user");

struct Tables(FilterRules);

pub(super) fn rule(rules: &FilterRules) -> Option<Box<dyn Rule>> {
    selects_tables(rules).then(|| Box::new(Tables(rules.clone())) as _)
}

fn selects_tables(rules: &FilterRules) -> bool {
    !rules.include_tables.is_empty() || !rules.exclude_tables.is_empty()
}

impl Rule for Tables {
    fn reason(&self) -> Reason {
        Reason::Table
    }

    fn reach(&self, _: &mut Walk<'_>) -> Result<Reach<'_>, Problem> {
        Ok(Reach::UnwantedTables(&self.0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    Pass,
    Remove,
    /// This text does to the wanted tables what the statement did, and leaves the others alone.
    Replace(Vec<u8>),
}

/// What `include_tables` and `exclude_tables` do with a statement, or why they cannot divide it.
///
/// The reason names tables, but never quotes the statement, which may hold excluded rows.
pub(crate) fn judge(
    rules: &FilterRules,
    query: &Query<'_>,
    statement: &Statement,
) -> Result<Verdict, String> {
    if !selects_tables(rules) {
        return Ok(Verdict::Pass);
    }
    Selection::new(Some(rules), Audience::Replica).judge(query, statement)
}

/// Whether `rules` let through the statement that creates the database.
pub(crate) fn wants_database(rules: &FilterRules, name: &str) -> bool {
    Selection::new(Some(rules), Audience::Replica).share_of(name) != Share::None
}

/// How many of the tables that a database may ever have are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Share {
    None,
    Some,
    All,
}

/// The tables whose changes stay in one transaction.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a> {
    /// `None` wants no table.
    rules: Option<&'a FilterRules>,
    with_checkpoint: bool,
}

impl<'a> Selection<'a> {
    pub fn new(rules: Option<&'a FilterRules>, audience: Audience) -> Self {
        Self { rules, with_checkpoint: audience == Audience::Hub }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_none() && !self.with_checkpoint
    }

    /// Whether even a change to an unknown table is known to be unwanted.
    pub fn removes_the_unknown(&self) -> bool {
        self.rules.is_none()
    }

    pub fn wants(&self, database: &str, table: &str) -> bool {
        self.with_checkpoint && (database, table) == CHECKPOINT
            || self.rules.is_some_and(|rules| rules.wants_table(database, table))
    }

    fn wants_name(&self, name: &TableName) -> bool {
        self.wants(&name.database, &name.table)
    }

    fn share_of(&self, database: &str) -> Share {
        let reach = |patterns: &[TablePattern]| {
            let here = || patterns.iter().filter(|pattern| pattern.database.matches(database));
            (here().next().is_some(), here().any(|pattern| pattern.table.pattern_chars() == ['*']))
        };
        let share = self.rules.map_or(Share::None, |rules| {
            let includes_everything = rules.include_tables.is_empty();
            let (includes_some, includes_all) =
                if includes_everything { (true, true) } else { reach(&rules.include_tables) };
            match reach(&rules.exclude_tables) {
                (_, excludes_all) if excludes_all || !includes_some => Share::None,
                (false, _) if includes_all => Share::All,
                _ => Share::Some,
            }
        });
        // Replicas further down can take the checkpoint's rows only if they get its schema.
        let has_checkpoint = self.with_checkpoint && database == CHECKPOINT.0;
        if share == Share::None && has_checkpoint { Share::Some } else { share }
    }

    pub fn judge(&self, query: &Query<'_>, statement: &Statement) -> Result<Verdict, String> {
        let pass_if = |wanted| Ok(if wanted { Verdict::Pass } else { Verdict::Remove });
        let share = statement.database.as_ref().map(|database| self.share_of(database));
        match statement.kind {
            Kind::Begin | Kind::Commit | Kind::Rollback | Kind::Savepoint => Ok(Verdict::Pass),
            Kind::XaStart | Kind::XaEnd | Kind::XaCommit | Kind::XaRollback => Ok(Verdict::Pass),
            Kind::Server => pass_if(self.rules.is_some()),
            Kind::Account => pass_if(
                self.wants(ACCOUNTS.0, ACCOUNTS.1)
                    && share != Some(Share::None)
                    && statement.changes.iter().all(|name| self.wants_name(name)),
            ),
            Kind::Ddl(Verb::Drop, Object::Trigger) if share == Some(Share::Some) => Ok(self
                .rules
                .map_or(Verdict::Remove, |_| drop_trigger_if_it_exists(query.text, statement))),
            _ if share.is_some() => pass_if(share != Some(Share::None)),
            Kind::Unknown if self.removes_the_unknown() => Ok(Verdict::Remove),
            Kind::Unknown => Err("its statement does not say which tables it changes; a stored \
                function's call is one such, unless binlog_format is ROW"
                .into()),
            _ => match self.judge_by_tables(query, statement) {
                Err(_) if self.removes_the_unknown() => Ok(Verdict::Remove),
                verdict => verdict,
            },
        }
    }

    fn judge_by_tables(&self, query: &Query<'_>, statement: &Statement) -> Result<Verdict, String> {
        // A statement that failed halfway would not fail in the same way with a shorter list.
        if statement.items.len() > 1 && query.error_code == 0 {
            return self.narrow(query.text, statement);
        }
        let wanted = self.wants_all_or_none(&statement.changes)?;
        if let Some(source) = statement.reads.iter().find(|name| wanted && !self.wants_name(name)) {
            return Err(format!("its statement changes an included table by reading {source}"));
        }
        let needed = if wanted { Share::All } else { Share::None };
        match statement.hidden_databases.iter().find(|name| self.share_of(name) != needed) {
            Some(database) => Err(format!(
                "through a trigger, a view or a function its statement reaches into {database}, \
                 and only with binlog_format = ROW can the tables be told"
            )),
            None => Ok(if wanted { Verdict::Pass } else { Verdict::Remove }),
        }
    }

    fn wants_all_or_none(&self, names: &[TableName]) -> Result<bool, String> {
        let first = |wanted| names.iter().find(|name| self.wants_name(name) == wanted);
        match (first(true), first(false)) {
            (Some(included), Some(excluded)) => Err(format!(
                "one statement changes {included}, which is included, and {excluded}, which is not"
            )),
            (included, _) => Ok(included.is_some()),
        }
    }

    /// Takes the unwanted items out of a list.
    fn narrow(&self, text: &[u8], statement: &Statement) -> Result<Verdict, String> {
        let items = &statement.items;
        let mut kept = Vec::new();
        let names = statement.changes.chunks(statement.changes.len() / items.len());
        for (item, names) in items.iter().zip(names) {
            if self.wants_all_or_none(names)? {
                kept.push(&text[item.clone()]);
            }
        }
        Ok(match kept.len() {
            0 => Verdict::Remove,
            all if all == items.len() => Verdict::Pass,
            _ => {
                let (before, after) =
                    (&text[..items[0].start], &text[items[items.len() - 1].end..]);
                Verdict::Replace([before, b" ", &kept.join(&b','), after].concat())
            }
        })
    }
}

/// The statement does not name the trigger's table, but only one on a wanted table can exist.
fn drop_trigger_if_it_exists(text: &[u8], statement: &Statement) -> Verdict {
    match statement.detail {
        Detail::DropTrigger { after_object } if !statement.is_conditional => {
            let (before, after) = text.split_at(after_object);
            Verdict::Replace([before, b" IF EXISTS", after].concat())
        }
        _ => Verdict::Pass,
    }
}

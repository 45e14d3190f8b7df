//! Which tables and databases a logged statement sets, and to what.

use binrelay_protocol::event::{Header, StatusVariables};
use binrelay_protocol::{Collation, sql_mode};

use super::context::Context;
use super::edit::Edit;
use super::keys::GENERATED_KEY;
use super::model::{ForeignKeySpec, Reason, Spec, is_same_name};
use super::{DatabaseState, LoggedDdl, Schema, TableSpec, TableState, Touched};
use crate::ddl::{Clause, Detail, IndexKind, Kind, Object, Statement, TableName, Verb};

const MAYBE_TEMPORARY: &str = "its DDL may have been about a temporary table with the same name";
const NOT_THERE: &str = "DDL changed it when it was not known to exist";

pub(super) fn apply(schema: &mut Schema, ddl: &LoggedDdl<'_>) -> Touched {
    let statement = Statement::logged(&ddl.query, ddl.name_case);
    if !Schema::is_affected_by(&statement) {
        return Touched::default();
    }
    let (Kind::Ddl(verb, object), Ok(status)) = (statement.kind, ddl.query.status()) else {
        return Touched { is_unreadable: true, ..Touched::default() };
    };
    let context = &Context::logged(ddl, &status);
    let touched = Touched::default();
    let mut step = Step { schema, ddl, statement: &statement, status: &status, context, touched };
    step.run(verb, object);
    let mut touched = step.touched;
    touched.tables.sort();
    touched.tables.dedup();
    touched
}

struct Step<'a> {
    schema: &'a mut Schema,
    ddl: &'a LoggedDdl<'a>,
    statement: &'a Statement,
    status: &'a StatusVariables<'a>,
    context: &'a Context<'a>,
    touched: Touched,
}

impl Step<'_> {
    fn run(&mut self, verb: Verb, object: Object) {
        let statement = self.statement;
        if let Some(name) = &statement.database {
            return self.database(verb, name);
        }
        let Some(first) = statement.changes.first() else { return };
        if self.ddl.query.error_code != 0 {
            let code = self.ddl.query.error_code;
            return self.doubt_all(&format!("its DDL stopped part way, with error {code}"));
        }
        match (verb, object) {
            (Verb::Drop, Object::Table | Object::View) => {
                statement.changes.iter().for_each(|name| self.drop(name, object));
            }
            (_, Object::View) => self.set(first, TableState::View),
            (Verb::Create, Object::Table) => self.create(first),
            (Verb::Rename, _) => {
                statement.renames().into_iter().for_each(|(from, to)| self.rename(from, to));
            }
            // RENAME TABLE never takes a temporary table, and DDL on one commits nothing.
            _ if self.may_use_temporary() && self.status.ddl_xid.is_none() => {
                self.alter_maybe_temporary(first);
            }
            _ => self.alter(first),
        }
    }

    fn set(&mut self, name: &TableName, state: TableState) {
        self.schema.set_table(name.clone(), state);
        self.touched.tables.push(name.clone());
    }

    fn set_outcome(&mut self, name: &TableName, outcome: Result<Spec, Reason>) {
        let outcome = outcome.and_then(|spec| self.with_parent_columns(name, spec));
        self.set(
            name,
            outcome.map_or_else(|why| unknown(&why), |it| TableState::Known(TableSpec::pack(&it))),
        );
    }

    /// Gives up on every table that the statement names, and on the foreign keys that may follow it.
    fn doubt_all(&mut self, reason: &str) {
        let statement = self.statement;
        let is_followed =
            !statement.renames().is_empty() || may_rename_columns(statement.clauses());
        for name in &statement.changes {
            self.set(name, unknown(reason));
            if is_followed {
                self.doubt_children(name);
            }
        }
    }

    fn doubt_children(&mut self, parent: &TableName) {
        for child in self.schema.children_of(parent) {
            self.set(
                &child,
                unknown(&format!("its foreign key may have followed DDL on {parent}")),
            );
        }
    }

    /// From 8.0 on, the flag is also on all that follows a DROP TABLE in a stored procedure.
    fn may_use_temporary(&self) -> bool {
        self.ddl.header.flags & Header::THREAD_SPECIFIC != 0
    }

    /// A CREATE … IF NOT EXISTS that finds its object there is logged too, but commits nothing.
    /// One with a SELECT is then not logged at all.
    fn has_created(&self) -> bool {
        !self.statement.is_conditional
            || self.status.ddl_xid.is_some()
            || self.ddl.query.starts_filling()
    }

    fn database(&mut self, verb: Verb, name: &str) {
        let old = self.schema.database(name);
        let Detail::Database(options) = &self.statement.detail else { return };
        let of_server = self.status.charsets.and_then(|[.., server]| Collation::with_id(server));
        let collation = self.context.collation(options, of_server).ok().flatten();
        let collation = collation.map(|it| it.name().to_owned());
        let state = match verb {
            _ if self.ddl.query.error_code != 0 => DatabaseState::default(),
            Verb::Drop => DatabaseState::unnamed_in(true),
            // It was there after all.
            Verb::Create
                if !self.has_created() && old.exists == Some(false) && !self.context.is_5_7() =>
            {
                DatabaseState::default()
            }
            Verb::Create if self.has_created() || old.exists == Some(false) => {
                DatabaseState { exists: Some(true), collation, is_listed: true }
            }
            Verb::Alter if options.charset.is_some() || options.collation.is_some() => {
                let is_listed = old.is_listed && old.exists != Some(false);
                let state = DatabaseState { exists: Some(true), collation, is_listed };
                self.schema.set_database(name.into(), state);
                return self.touched.databases.push(name.into());
            }
            _ => return,
        };
        self.touched.tables.extend(self.schema.forget_tables(name));
        self.schema.set_database(name.into(), state);
        self.touched.databases.push(name.into());
        self.touched.whole_databases.push(name.into());
    }

    fn edit<'a>(&'a self, name: &'a TableName) -> Edit<'a> {
        let collation = self.schema.database(&name.database).collation;
        let database_collation = collation.as_deref().and_then(Collation::named);
        let database = &self.statement.renames().pop().map_or(name, |(_, to)| to).database;
        Edit { context: self.context, name, database, database_collation }
    }

    fn create(&mut self, name: &TableName) {
        let as_generated = self.read_as_generated();
        let other_name = as_generated.as_ref().and_then(|it| it.changes.first()).unwrap_or(name);
        let is_absent = |name| self.schema.table(name) == TableState::Absent;
        if !self.has_created() && !is_absent(name) && !is_absent(other_name) {
            return;
        }
        let mut outcome = self.created(name, self.statement, self.context);
        if let Some(other) = &as_generated {
            let context = self.context.as_generated();
            let other_outcome = self.created(name, other, &context);
            if other_name != name
                || without_comments(other_outcome.clone()) != without_comments(outcome)
            {
                let reason =
                    "its DDL reads one way if the server wrote it, and another if a client did";
                self.set(name, unknown(reason));
                return self.set(other_name, unknown(reason));
            }
            outcome = other_outcome;
        }
        // Only InnoDB commits with the log entry, and only from 8.0 on.
        if !self.has_created()
            && !self.context.is_5_7()
            && outcome.as_ref().is_ok_and(Spec::is_innodb)
        {
            return self.set(name, unknown("CREATE TABLE IF NOT EXISTS may have found it there"));
        }
        self.set_outcome(name, outcome);
    }

    fn created(
        &self,
        name: &TableName,
        statement: &Statement,
        context: &Context<'_>,
    ) -> Result<Spec, Reason> {
        let Some(table) = statement.created_table() else { return self.like() };
        let mut edit = Edit { context, ..self.edit(name) };
        if self.may_be_generated() {
            if context.dialect.has(sql_mode::BEFORE_CHARSETS) {
                return Err("its DDL may have been logged without character sets".into());
            }
            // The server leaves out the table's collation in some modes, and for LIKE of a temporary table.
            let may_be_like = self.may_use_temporary() && !self.ddl.query.starts_filling();
            if may_be_like || context.dialect.has(sql_mode::WITHOUT_TABLE_OPTIONS) {
                edit.database_collation = None;
            }
        }
        edit.create(table)
    }

    /// Whether the server may have logged a CREATE TABLE of its own in place of the client's: for a
    /// SELECT, which has no xid, for LIKE of a temporary table, or for a generated key.
    fn may_be_generated(&self) -> bool {
        let first = self.statement.created_table().and_then(|table| table.columns().next());
        self.ddl.query.may_be_generated()
            && (self.status.ddl_xid.is_none()
                || self.may_use_temporary()
                || first.is_some_and(|column| column.name == GENERATED_KEY))
    }

    /// The statement's other reading, if the server may have written it, and that could matter.
    fn read_as_generated(&self) -> Option<Statement> {
        let (query, dialect) = (&self.ddl.query, self.context.dialect);
        let may_differ = !dialect.charset.is_utf8() && !query.text.is_ascii()
            || dialect.has(sql_mode::NO_BACKSLASH_ESCAPES) && query.text.contains(&b'\\');
        if !may_differ || !self.may_be_generated() {
            return None;
        }
        let database = String::from_utf8_lossy(query.database);
        Some(Statement::parse(
            query.text,
            self.context.as_generated().dialect,
            &database,
            self.ddl.name_case,
        ))
    }

    fn like(&self) -> Result<Spec, Reason> {
        if self.may_use_temporary() {
            return Err("it may have been created like a temporary table".into());
        }
        let original = self.statement.reads.first().ok_or(NOT_THERE)?;
        match self.schema.table(original) {
            TableState::Known(spec) => Ok(Spec { foreign_keys: Vec::new(), ..spec.unpack() }),
            _ => Err(format!("it was created like {original}, whose definition was not known")),
        }
    }

    fn drop(&mut self, name: &TableName, object: Object) {
        // IF EXISTS passes over a view where it looks for a table, and the other way round.
        match (self.schema.table(name), object) {
            (TableState::View, Object::Table) | (TableState::Known(_), Object::View)
                if self.statement.is_conditional => {}
            (state @ TableState::Unknown(_), Object::View) if self.statement.is_conditional => {
                self.set(name, state)
            }
            _ => self.set(name, TableState::Absent),
        }
    }

    fn alter_maybe_temporary(&mut self, name: &TableName) {
        if self.schema.table(name) != TableState::Absent && !self.is_physical() {
            self.doubt_all(MAYBE_TEMPORARY);
        }
    }

    fn is_physical(&self) -> bool {
        let is_physical = |clause| matches!(clause, &Clause::Physical | &Clause::MoveRows);
        self.statement.kind == Kind::Ddl(Verb::Alter, Object::Table)
            && self.statement.clauses().iter().all(is_physical)
    }

    fn alter(&mut self, name: &TableName) {
        let clauses = self.statement.clauses();
        match self.schema.table(name) {
            TableState::Known(spec) => {
                let old = spec.unpack();
                let outcome = self.edit(name).alter(&old, clauses);
                let is_orphan = |key: &ForeignKeySpec| {
                    self.schema.table(&key.parent(name)) == TableState::Absent
                };
                if self.context.is_5_7()
                    && self.context.foreign_key_checks
                    && old.foreign_keys.iter().any(is_orphan)
                {
                    self.set(name, unknown("5.7 may have lost its foreign key to a missing table"));
                } else if !self.is_physical() || outcome.as_ref() != Ok(&old) {
                    self.set_outcome(name, outcome);
                }
            }
            // Daily work on partitions must not keep a later reading from holding for the past.
            TableState::Unknown(_) if self.is_physical() => {}
            state @ TableState::Unknown(_) => self.set(name, state),
            TableState::Absent | TableState::View => self.set(name, unknown(NOT_THERE)),
        }
        // If 5.7 copies a table as it renames it, the children keep the old name.
        let may_leave_children =
            self.context.is_5_7() && clauses.len() > 1 && !self.statement.renames().is_empty();
        if may_leave_children || clauses.iter().any(|clause| matches!(clause, Clause::Unknown(_))) {
            self.doubt_children(name);
        } else if may_rename_columns(clauses) && self.is_followed(name) {
            // Its own keys have followed already, and those that it adds use the new names.
            self.follow(name, |key, child| {
                for column in key.parent_columns.iter_mut().filter(|_| child != name) {
                    let mut renames = clauses.iter().filter_map(Clause::renamed_column);
                    if let Some((_, to)) = renames.find(|(from, _)| is_same_name(from, column)) {
                        *column = to.into();
                    }
                }
            });
        }
        for (from, to) in self.statement.renames() {
            self.rename(from, to);
        }
    }

    fn rename(&mut self, from: &TableName, to: &TableName) {
        if from == to {
            return;
        }
        let state = match self.schema.table(from) {
            TableState::Known(spec) if spec.has_foreign_keys() => {
                let mut spec = spec.unpack();
                spec.rename(from, to);
                TableState::Known(TableSpec::pack(&spec))
            }
            TableState::Absent => unknown(NOT_THERE),
            state => state,
        };
        let is_followed = self.is_followed(from);
        self.set(from, TableState::Absent);
        self.set(to, state);
        if is_followed {
            self.follow(from, |key, child| key.set_parent(to.clone(), child));
        }
    }

    /// Whether foreign keys follow this table's renames. With the checks off, they can name anything.
    fn is_followed(&self, parent: &TableName) -> bool {
        match self.schema.table(parent) {
            TableState::Known(spec) => spec.unpack().has_foreign_key_support(),
            state => state != TableState::View,
        }
    }

    /// Changes each foreign key that refers to `parent`.
    fn follow(&mut self, parent: &TableName, change: impl Fn(&mut ForeignKeySpec, &TableName)) {
        for child in self.schema.children_of(parent) {
            let TableState::Known(old) = self.schema.table(&child) else { continue };
            let mut spec = old.unpack();
            let keys = spec.foreign_keys.iter_mut().filter(|key| key.parent(&child) == *parent);
            keys.for_each(|key| change(key, &child));
            let new = TableSpec::pack(&spec);
            if new != old {
                self.set(&child, TableState::Known(new));
            }
        }
    }

    /// REFERENCES without columns means the parent's primary key.
    fn with_parent_columns(&self, name: &TableName, mut spec: Spec) -> Result<Spec, Reason> {
        for key in spec.foreign_keys.iter_mut().filter(|key| key.parent_columns.is_empty()) {
            let parent = key.parent(name);
            let keys = match self.schema.table(&parent) {
                _ if parent == *name => spec.keys.clone(),
                TableState::Known(parent) => parent.unpack().keys,
                _ => Vec::new(),
            };
            let primary = keys.into_iter().find(|key| key.kind == IndexKind::Primary);
            let unsure =
                || format!("it refers to the primary key of {parent}, which was not known");
            key.parent_columns =
                primary.ok_or_else(unsure)?.parts.into_iter().map(|it| it.column).collect();
        }
        Ok(spec)
    }
}

fn without_comments(outcome: Result<Spec, Reason>) -> Result<Spec, Reason> {
    let mut spec = outcome?;
    spec.columns.iter_mut().for_each(|column| column.comment.clear());
    Ok(spec)
}

fn may_rename_columns(clauses: &[Clause]) -> bool {
    clauses.iter().any(|it| it.renamed_column().is_some() || matches!(it, Clause::Unknown(_)))
}

fn unknown(reason: &str) -> TableState {
    TableState::Unknown(reason.into())
}

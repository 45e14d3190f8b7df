//! `SCHEMATA`, `TABLES` and `COLUMNS` of information_schema.
//!
//! Programs read these, so an answer is whole or it is an error. A condition on names is applied
//! first: only the tables that pass it are read, or need to be known.

use std::collections::BTreeSet;

use binrelay_protocol::wire::result::{Column, Kind, Value};

use super::Catalog;
use super::column::{self, charset_of};
use super::show::{is_a_view, table_type};
use crate::ddl::NameCase;
use crate::schema::spec::{DatabaseState, TableSpec, TableState};
use crate::schema::{Table, TableName};
use crate::sql::error::{Code, Result};
use crate::sql::evaluate::{Evaluator, Row};
use crate::sql::rows::{Field, columns, text};
use crate::sql::syntax::{Expr, Operator, Select};
use crate::sql::{Rows, Session};

/// What looking up one table counts for, since two `IN` lists can name millions.
const LOOKUP_WORK: usize = 1 << 10;

const SCHEMATA: &[Field<(String, DatabaseState)>] = &[
    text("CATALOG_NAME", |_| "def".into()),
    text("SCHEMA_NAME", |(name, _)| name.into()),
    text("DEFAULT_CHARACTER_SET_NAME", |(_, it)| it.collation.as_deref().map(charset_of).into()),
    text("DEFAULT_COLLATION_NAME", |(_, it)| it.collation.as_ref().into()),
    text("SQL_PATH", |_| Value::Null),
];

/// A view has no definition.
const TABLES: &[Field<(TableName, Option<Table>)>] = &[
    text("TABLE_CATALOG", |_| "def".into()),
    text("TABLE_SCHEMA", |(name, _)| name.database.as_str().into()),
    text("TABLE_NAME", |(name, _)| name.table.as_str().into()),
    text("TABLE_TYPE", |(_, table)| table_type(table.is_none()).into()),
    text("ENGINE", |(_, table)| table.as_ref().map(engine).into()),
    text("TABLE_COLLATION", |(_, table)| {
        table.as_ref().and_then(|it| it.definition.parsed.options.collation.as_ref()).into()
    }),
];

/// The columns that cannot be filled without knowing a default collation.
const FROM_COLLATION: [&str; 7] = [
    "DEFAULT_CHARACTER_SET_NAME",
    "DEFAULT_COLLATION_NAME",
    "TABLE_COLLATION",
    "CHARACTER_SET_NAME",
    "COLLATION_NAME",
    "CHARACTER_MAXIMUM_LENGTH",
    "CHARACTER_OCTET_LENGTH",
];

impl Session {
    /// `None` if `table`, which is in lower case, is not one of these.
    pub(in crate::sql) fn select_from_catalog(
        &self,
        table: &str,
        select: &Select,
    ) -> Result<Option<Rows>> {
        let Some(view @ ("schemata" | "tables" | "columns")) =
            table.strip_prefix("information_schema.")
        else {
            return Ok(None);
        };
        let names: &[_] =
            if view == "schemata" { &["SCHEMA_NAME"] } else { &["TABLE_SCHEMA", "TABLE_NAME"] };
        let query = Query {
            catalog: self.catalog(None)?,
            select,
            conditions: select.condition.iter().flat_map(Expr::conjuncts).collect(),
            names: columns(&Vec::from_iter(names.iter().map(|&name| (name, Kind::Text)))),
        };
        let rows = match view {
            "schemata" => query.schemata()?,
            "tables" => query.tables()?,
            _ => query.columns()?,
        };
        let mut rows = self.select_from(rows, select, query.exact())?;
        // Since 8.0 these are views, whose columns keep their own spelling.
        for (column, item) in rows.columns.iter_mut().zip(&select.items) {
            if matches!(item.expr, Expr::Column(_)) && !item.has_alias && !self.is_5_7() {
                column.name.make_ascii_uppercase();
            }
        }
        Ok(Some(rows))
    }
}

struct Query<'a> {
    catalog: Catalog<'a>,
    select: &'a Select,
    /// All of these must hold.
    conditions: Vec<&'a Expr>,
    /// The column with the database's name, then any with the table's.
    names: Vec<Column>,
}

impl Query<'_> {
    fn schemata(&self) -> Result<Rows> {
        let databases = self.databases()?;
        if let Some((name, _)) = databases.iter().find(|(_, state)| state.collation.is_none())
            && self.needs_collations()
        {
            let cause = self.catalog.not_known(None).message;
            let message =
                format!("the default character set of database {name} is not known; {cause}");
            return Err(Code::COMMAND_FAILED.error(message));
        }
        Ok(Rows::of(SCHEMATA, databases))
    }

    fn tables(&self) -> Result<Rows> {
        let tables = self.definitions(self.candidates()?)?.into_iter().map(|(name, spec)| {
            let table = spec.map(|spec| spec.table(&name));
            (name, table)
        });
        Ok(Rows::lazily(TABLES, tables))
    }

    fn columns(&self) -> Result<Rows> {
        let candidates = match self.for_name_cache()? {
            Some(given) => vec![given],
            None => self.candidates()?,
        };
        if let [(name, TableState::View)] = &candidates[..] {
            return Err(is_a_view(name));
        }
        let is_5_7 = self.catalog.session.is_5_7();
        let described = self.definitions(candidates)?.into_iter().flat_map(move |(name, spec)| {
            spec.map(|spec| column::describe(&name, &spec, is_5_7)).unwrap_or_default()
        });
        Ok(Rows::lazily(column::INFORMATION_SCHEMA, described))
    }

    /// The table that python-mysql-replication asks about, as it was for the rows that it has been sent.
    fn for_name_cache(&self) -> Result<Option<(TableName, TableState)>> {
        let Catalog { session, history, is_chosen, .. } = &self.catalog;
        // The library logs in to this database, and first of all reads binlog_row_metadata.
        let is_control_connection = session.client.database.as_deref()
            == Some("information_schema")
            && session.has_asked_source.get();
        let Some(cache) =
            session.client.name_cache.as_ref().filter(|_| is_control_connection && !is_chosen)
        else {
            return Ok(None);
        };
        let (databases, tables) =
            (self.named(0)?.unwrap_or_default(), self.named(1)?.unwrap_or_default());
        let ([database], [table]) = (&databases[..], &tables[..]) else { return Ok(None) };
        if !session.sees(database, Some(table)) {
            return Ok(None);
        }
        let name = TableName::new(database, table);
        let given =
            cache.give(history, &name).map_err(|why| Code::DEFINITION_CHANGED.error(why))?;
        Ok(given.map(|spec| (name, TableState::Known(spec))))
    }

    fn databases(&self) -> Result<Vec<(String, DatabaseState)>> {
        let known = self.catalog.databases()?;
        let is_settled = |name: &String| {
            !self.catalog.session.sees(name, None) || known.iter().any(|(known, _)| known == name)
        };
        let names_only_known = self.named(0)?.is_some_and(|names| names.iter().all(is_settled));
        if !names_only_known && !self.catalog.has_all_databases(&known) {
            return Err(self.catalog.not_known(None));
        }
        let mut passed = Vec::new();
        let mut evaluator = self.evaluator();
        for (name, state) in known {
            if self.passes(&mut evaluator, &[name.as_str().into()])? {
                passed.push((name, state));
            }
        }
        Ok(passed)
    }

    /// The tables whose names pass the conditions.
    fn candidates(&self) -> Result<Vec<(TableName, TableState)>> {
        let databases = match self.named(0)? {
            Some(names) => names,
            None => self.databases()?.into_iter().map(|(name, _)| name).collect(),
        };
        let (named, mut evaluator, mut passed) = (self.named(1)?, self.evaluator(), Vec::new());
        for database in databases {
            let mut tables = Vec::new();
            for table in named.iter().flatten() {
                let name = TableName::new(&database, table);
                evaluator.spend(LOOKUP_WORK)?;
                tables.push((self.catalog.table(&name)?, name));
            }
            if named.is_none() {
                let known = self.catalog.tables(&database)?;
                if !self.catalog.has_all_tables(&database, &known) {
                    return Err(self.catalog.not_known(None));
                }
                tables.extend(known.into_iter().map(|(name, state)| (state, name)));
            }
            for (state, name) in tables {
                let values = [name.database.as_str().into(), name.table.as_str().into()];
                if state != TableState::Absent && self.passes(&mut evaluator, &values)? {
                    passed.push((name, state));
                }
            }
        }
        Ok(passed)
    }

    fn definitions(
        &self,
        tables: Vec<(TableName, TableState)>,
    ) -> Result<Vec<(TableName, Option<TableSpec>)>> {
        let needs_collations = self.needs_collations();
        let definition = |(name, state)| {
            let spec = self.catalog.known(&name, state, needs_collations)?;
            Ok((name, spec))
        };
        tables.into_iter().map(definition).collect()
    }

    /// The only values that `=` or `IN` leaves for one of [`Self::names`], in order.
    fn named(&self, at: usize) -> Result<Option<Vec<String>>> {
        let is_it = |expr: &Expr| matches!(expr, Expr::Column(name) if name.eq_ignore_ascii_case(&self.names[at].name));
        let is_constant = |expr: &Expr| !expr.contains(&|part| matches!(part, Expr::Column(_)));
        for condition in &self.conditions {
            let choices = match condition {
                Expr::In(needle, choices) if is_it(needle) => &choices[..],
                Expr::Chain(left, links) => match &links[..] {
                    [(Operator::Equal, right)] if is_it(left) => std::slice::from_ref(right),
                    [(Operator::Equal, right)] if is_it(right) => std::slice::from_ref(&**left),
                    _ => continue,
                },
                _ => continue,
            };
            if choices.iter().all(is_constant) {
                let (mut evaluator, mut names) = (self.evaluator(), BTreeSet::new());
                for choice in choices {
                    names.extend(
                        evaluator.value(choice)?.text().map(|name| self.catalog.folded(&name)),
                    );
                }
                return Ok(Some(names.into_iter().collect()));
            }
        }
        Ok(None)
    }

    /// Whether `values`, for the first of [`Self::names`], pass the conditions that need no more.
    fn passes(&self, evaluator: &mut Evaluator<'_>, values: &[Value]) -> Result<bool> {
        let columns = &self.names[..values.len()];
        let is_other = |expr: &Expr| matches!(expr, Expr::Column(name) if !columns.iter().any(|it| it.name.eq_ignore_ascii_case(name)));
        evaluator.allow_for(values);
        for condition in self.conditions.iter().filter(|it| !it.contains(&is_other)) {
            if !evaluator.holds(Row::new(columns, values), condition)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn needs_collations(&self) -> bool {
        let needs = |expr: &Expr| matches!(expr, Expr::Column(name) if FROM_COLLATION.iter().any(|it| it.eq_ignore_ascii_case(name)));
        let Select { items, condition, order, .. } = self.select;
        let mut all = (items.iter().map(|item| &item.expr))
            .chain(condition)
            .chain(order.iter().map(|key| &key.expr));
        items.is_empty() || all.any(|expr| expr.contains(&needs))
    }

    fn exact(&self) -> &[Column] {
        if self.catalog.name_case == NameCase::Lower { &[] } else { &self.names }
    }

    fn evaluator(&self) -> Evaluator<'_> {
        Evaluator::new(self.catalog.session).with_exact_columns(self.exact())
    }
}

/// As the definition spells it. One that names none has the default.
fn engine(table: &Table) -> String {
    let options = String::from_utf8_lossy(table.definition.split_options().1);
    options.split(' ').find_map(|option| option.strip_prefix("ENGINE=")).unwrap_or("InnoDB").into()
}

//! Where each table goes, and which others go there too.

use std::sync::Arc;

use binrelay_protocol::quote;

use crate::change::{Hiding, Selection, Visibilities};
use crate::config::{self, Routes, Visibility};
use crate::ddl::{NameCase, TableName, Text};
use crate::log::Position;
use crate::output::Failure;
use crate::schema::history::History;
use crate::schema::spec::TableState;
use crate::schema::{Column, KeyPart, Table};

/// A pipeline's routes and hidden columns, with what its channel knows of the source's tables.
#[derive(Clone)]
pub(crate) struct Routing {
    pub pipeline: Arc<config::Pipeline>,
    /// Without it, only patterns decide, and no column is hidden.
    pub(super) history: Option<Arc<History>>,
    pub(super) hiding: Option<Hiding>,
}

/// Pairs of names that one column has had, in lower case.
pub(super) struct Synonyms(Vec<[String; 2]>);

impl Synonyms {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of<'a>(&'a self, column: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let column = column.to_lowercase();
        self.0.iter().filter(move |pair| pair.contains(&column)).flatten().map(String::as_str)
    }

    /// The column of `there` that takes the values of `shard`'s `column`.
    pub fn twin<'a>(&self, column: &str, shard: &Table, there: &'a Table) -> Option<&'a Column> {
        let mut unused = self.of(column).filter(|name| shard.column(name).is_none());
        there.column(column).or_else(|| unused.find_map(|name| there.column(name)))
    }
}

impl Routing {
    pub fn new(pipeline: &Arc<config::Pipeline>, history: Option<Arc<History>>) -> Self {
        let hiding = history.as_ref().and_then(|history| Hiding::new(&pipeline.filter, history));
        Self { pipeline: pipeline.clone(), history, hiding }
    }

    pub(super) fn routes(&self) -> Routes<'_> {
        self.pipeline.routes()
    }

    pub(super) fn is_into_sql(&self) -> bool {
        matches!(self.pipeline.output, config::Output::Mysql(_))
    }

    /// Of a logged table, as far as they are known.
    pub fn unique_keys(&self, logged: &Table) -> Vec<Vec<KeyPart>> {
        let state =
            self.history.as_ref().and_then(|it| it.table(&it.now().ok()?, &logged.name).ok());
        let mut keys = vec![logged.primary_key.clone()];
        if let Some(TableState::Known(spec)) = state {
            let table = spec.table(&logged.name);
            let part = |it: &KeyPart| {
                Some(KeyPart { column: logged.position(&table.columns[it.column].name)?, ..*it })
            };
            keys.extend(
                table.unique_keys.iter().filter_map(|key| key.parts.iter().map(part).collect()),
            );
        }
        keys.retain(|key| !key.is_empty());
        keys
    }

    pub(super) fn name_case(&self) -> NameCase {
        self.history.as_ref().map(|history| history.name_case()).unwrap_or_default()
    }

    pub fn now(&self) -> Result<Position, Failure> {
        Ok(self
            .history
            .as_ref()
            .map(|history| history.now())
            .transpose()?
            .map(|it| it.position)
            .unwrap_or_default())
    }

    /// If it is the working table of an online schema change: the table that is being changed.
    pub fn original(&self, name: &TableName) -> Option<TableName> {
        let TableName { database, table } = name;
        if self.routes().find(database, table).is_some_and(|it| it.from.only_table().is_some()) {
            return None;
        }
        let others = || self.history.iter().flat_map(|it| it.names_in(database)).collect();
        Some(TableName::new(database, Routes::original(table, others)?))
    }

    fn by_own_name(&self, name: &TableName) -> TableName {
        let (database, table) = self.routes().destination(&name.database, &name.table);
        TableName { database, table }
    }

    pub fn destination(&self, name: &TableName) -> TableName {
        let Some(original) = self.original(name).filter(|_| !self.pipeline.routes.is_empty())
        else {
            return self.by_own_name(name);
        };
        let moved = self.by_own_name(&original);
        let renamed = name.table.replacen(&original.table, &moved.table, 1);
        let fits = renamed.chars().count() <= config::LONGEST_NAME;
        TableName::new(moved.database, if fits { renamed } else { name.table.clone() })
    }

    /// Whether a route takes the table, or leads to its name.
    pub fn concerns(&self, name: &TableName) -> bool {
        let TableName { database, table } = &self.original(name).unwrap_or_else(|| name.clone());
        self.routes().find(database, table).is_some()
            || self.pipeline.routes.iter().any(|route| route.to.matches(database, table))
    }

    /// What is shown of a table now, unless its definition is not known.
    pub fn shown_columns(&self, name: &TableName) -> Result<Option<Visibilities>, Failure> {
        let Some(history) = &self.history else { return Ok(None) };
        let now = history.now()?;
        let TableState::Known(spec) = history.table(&now, name)? else { return Ok(None) };
        let definition = spec.table(name).definition.parsed;
        let shown = match &self.hiding {
            Some(hiding) => hiding.visibilities(name, &definition, now.position)?,
            None => Visibilities::of(&definition, |_| Ok::<_, Failure>(Visibility::Shown))?,
        };
        Ok(Some(shown))
    }

    /// The pipeline's tables that pass a test, as they are after the transaction at `at`. Some may be
    /// absent. Working tables are left out.
    pub(super) fn tables(
        &self,
        at: Position,
        test: impl Fn(&TableName) -> bool,
    ) -> Result<Vec<(TableName, TableState)>, Failure> {
        let Some(history) = &self.history else { return Ok(Vec::new()) };
        let selection = Selection::new(&self.pipeline.filter);
        let mut tables = history.tables_where(at, test)?;
        tables.retain(|(name, state)| {
            *state != TableState::View && selection.wants(name) && self.original(name).is_none()
        });
        Ok(tables)
    }

    /// Those that go to `into`, or have gone or will go there.
    pub(super) fn shards(
        &self,
        into: &TableName,
        at: Position,
    ) -> Result<Vec<(TableName, TableState)>, Failure> {
        let may_rename =
            self.pipeline.routes.iter().any(|it| it.to.only_table().as_ref() == Some(&into.table));
        // The history is locked meanwhile, and the source must not be asked for the case of names.
        let mut tables = self.tables(at, |name| may_rename || name.table == into.table)?;
        tables.retain(|(name, _)| self.by_own_name(name) == *into);
        Ok(tables)
    }

    /// The tables that go to `into` now.
    pub fn sources(&self, into: &TableName) -> Result<Vec<TableName>, Failure> {
        let present =
            self.shards(into, self.now()?)?.into_iter().filter(|it| it.1 != TableState::Absent);
        let mut names = Vec::from_iter(present.map(|(name, _)| name));
        if names.is_empty() && self.by_own_name(into) == *into {
            names.push(into.clone());
        }
        Ok(names)
    }

    /// Every table that exists after the transaction at `at`, with where it goes.
    pub fn present(&self, at: Position) -> Result<Vec<(TableName, TableName)>, Failure> {
        let present =
            self.tables(at, |_| true)?.into_iter().filter(|it| it.1 != TableState::Absent);
        Ok(present.map(|(name, _)| (name.clone(), self.by_own_name(&name))).collect())
    }

    /// The same for those that the history has heard of, and that do not exist then.
    pub fn absent(&self, at: Position) -> Result<Vec<(TableName, TableName)>, Failure> {
        let absent = self.tables(at, |_| true)?.into_iter().filter(|it| it.1 == TableState::Absent);
        Ok(absent.map(|(name, _)| (name.clone(), self.by_own_name(&name))).collect())
    }

    /// Whether the history has the column's members, and not only what a server shows of them.
    pub fn knows_members(&self, name: &TableName, column: &str) -> bool {
        let state = self.history.as_ref().and_then(|it| it.table(&it.now().ok()?, name).ok());
        matches!(state, Some(TableState::Known(spec)) if !spec.doubtful_columns().iter().any(|it| it == column))
    }

    /// Whether the history knows of every table that a route could take.
    pub fn knows_all_tables(&self) -> bool {
        let Some((history, now)) = self.history.as_ref().and_then(|it| Some((it, it.now().ok()?)))
        else {
            return false;
        };
        let are_listed = |patterns: Vec<&config::TablePattern>| {
            let is_listed = |it: &&config::TablePattern| {
                it.only_database().is_some_and(|name| history.is_listed(&now, Some(&name)))
            };
            !patterns.is_empty() && patterns.iter().all(is_listed)
        };
        history.log.purged().is_empty()
            || history.is_listed(&now, None)
            || are_listed(self.pipeline.filter.include_tables.iter().collect())
            || are_listed(self.pipeline.routes.iter().map(|it| &it.from).collect())
    }

    fn has_merging_route(&self, name: &TableName) -> bool {
        let routes = self.routes();
        routes.find(&name.database, &name.table).is_some_and(|route| routes.is_merging(route))
    }

    /// Whether another of the pipeline's tables goes where this one does, or may for all that is known.
    pub(super) fn has_siblings(&self, name: &TableName) -> Result<bool, Failure> {
        if !self.concerns(name) {
            return Ok(false);
        }
        let shards = self.shards(&self.by_own_name(name), self.now()?)?;
        Ok(shards.iter().any(|(other, _)| other != name)
            || self.has_merging_route(name) && !self.knows_all_tables())
    }

    /// The same, or one may come.
    pub(super) fn may_be_shard(&self, name: &TableName) -> Result<bool, Failure> {
        Ok(self.has_merging_route(name) || self.has_siblings(name)?)
    }

    /// Of the columns of the tables that go to `into`.
    pub(super) fn synonyms(&self, into: &TableName) -> Result<Synonyms, Failure> {
        let (mut pairs, now) = (Vec::new(), self.now()?);
        let Some(history) = &self.history else { return Ok(Synonyms(pairs)) };
        for (table, column) in history.renamed_columns(now)? {
            if self.by_own_name(&self.original(&table).unwrap_or_else(|| table.clone())) == *into {
                let earlier = history.origins(&table, &column, now)?.into_iter();
                let earlier = earlier.filter(|it| !it.is_computed && it.column != column);
                pairs.extend(earlier.map(|it| [it.column, column.clone()]));
            }
        }
        Ok(Synonyms(pairs))
    }

    /// Where a database's views and stored programs go, if they go anywhere.
    pub fn home(&self, database: &str) -> Option<String> {
        let routes = self.routes();
        let whole = routes.list.iter().find(|it| {
            it.from.is_for_every_table() && routes.filter.matches_database(&it.from, database)
        });
        routes.database(database).filter(|_| {
            whole.is_none_or(|it| {
                it.from.only_database().is_some() || it.to.only_database().is_none()
            })
        })
    }

    /// A view, a stored program or a change in statement format, with the output's names for
    /// databases. `None` if it names a table that is renamed, merged, or moved out of its database.
    pub fn body(&self, text: Text<'_>, default_database: &str) -> Result<Option<Vec<u8>>, Failure> {
        let (names, case, mut edits) = (text.names(), self.name_case(), Vec::new());
        let known = |database: &str| {
            Vec::from_iter(self.history.iter().flat_map(|it| it.names_in(database)))
        };
        let (neighbours, home) =
            (known(default_database), self.routes().database(default_database));
        for dotted in &names {
            let (span, first) = &dotted.parts[0];
            let local = TableName::new(default_database, first).in_case(case);
            let is_local = neighbours.contains(&local.table);
            // Either of `shop`.`id` and `shop`.`orders` may be meant, in a database that has a table `shop`.
            let qualified = match &dotted.parts[1..] {
                [] => None,
                [_] if is_local && !dotted.is_object => None,
                [(_, second), ..] => Some(TableName::new(first, second).in_case(case)),
            };
            let is_database =
                |it: &TableName| it.database == local.database || !known(&it.database).is_empty();
            let (name, is_qualified) = match qualified.filter(is_database) {
                Some(name) => (name, true),
                None if is_local => (local, false),
                None => continue,
            };
            let there = self.destination(&name);
            let is_merged =
                self.has_siblings(&self.original(&name).unwrap_or_else(|| name.clone()))?;
            if there.table != name.table
                || is_merged
                || !is_qualified && Some(&there.database) != home.as_ref()
            {
                return Ok(None);
            }
            if is_qualified && there.database != name.database {
                let Some(quoted) = text.encode(quote::name(&there.database)) else {
                    return Ok(None);
                };
                edits.push((span.clone(), quoted));
            }
        }
        Ok(Some(text.spliced(edits)))
    }

    /// The same for a view or a stored program of `database`, which must need no hidden column either.
    /// An error says why it is left out.
    pub fn object(
        &self,
        text: Text<'_>,
        database: &str,
    ) -> Result<Result<Vec<u8>, &'static str>, Failure> {
        if let Some(hiding) = &self.hiding
            && hiding.is_named_in(text, self.now()?)?
        {
            return Ok(Err(NAMES_HIDDEN));
        }
        if self.pipeline.routes.is_empty() {
            return Ok(Ok(text.bytes.into()));
        }
        let body = self.body(text, database)?.filter(|_| self.home(database).is_some());
        Ok(body.ok_or(NAMES_ROUTED))
    }

    /// DDL on tables, with each table's full name at the output.
    pub(super) fn with_names(
        &self,
        text: Text<'_>,
        default_database: &str,
    ) -> Result<Vec<u8>, Failure> {
        let mut edits = Vec::new();
        for (span, name) in text.tables(default_database, self.name_case()) {
            let there = self.destination(&name);
            // Its own name can stay in the client's character set.
            let own = || {
                let spelt = Text { bytes: &text.bytes[span.clone()], ..text };
                let own = &spelt.bytes[spelt.without_last_tokens(1).len()..];
                let database = text.encode(quote::name(&there.database) + ".")?;
                (there.table == name.table).then(|| [&database, own].concat())
            };
            match text.encode(there.quoted()).or_else(own) {
                Some(quoted) => edits.push((span, quoted)),
                None if there == name => {}
                None => {
                    return Err(Failure::fatal(format!(
                        "its statement is in {}, in which the name {there} cannot be sent; run it at the target yourself, and skip it",
                        text.dialect.charset
                    )));
                }
            }
        }
        Ok(text.spliced(edits))
    }
}

pub(super) const NAMES_HIDDEN: &str = "it names a hidden column; create it yourself";
pub(super) const NAMES_ROUTED: &str =
    "routes rename, merge or move its database or its tables; create it yourself";

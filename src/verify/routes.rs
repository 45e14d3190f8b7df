//! What the target's pipelines make of the source's tables: other names, merges and hidden columns.
//! Their checkpoints say so.

use std::convert::Infallible;

use anyhow::{Result, anyhow, bail, ensure};
use binrelay_protocol::code;
use serde_json::Value as Json;

use crate::change::{MASK_COMMENT, Visibilities};
use crate::client::Session;
use crate::config::{FilterRules, Reshaping, Route, Routes, TablePattern, Visibility};
use crate::ddl::TableName;
use crate::schema::Table;
use crate::tables::Projection;

/// Those that have routes or hide columns.
pub(super) struct Pipelines(Vec<Pipeline>);

struct Pipeline {
    name: String,
    routes: Vec<Route>,
    filter: FilterRules,
    /// It follows another source.
    is_foreign: bool,
}

/// What cannot be compared of a table.
#[derive(Debug, Default)]
pub(super) struct Uncompared {
    pub excluded: Vec<String>,
    pub masked: Vec<String>,
    /// Why the target's table is not to be repaired, if it is not.
    pub refusal: Option<String>,
}

impl Pipelines {
    /// `chosen` are the names that were given, if any.
    pub fn read(
        source: &mut Session,
        target: &mut Session,
        chosen: &[String],
        fold_case: bool,
    ) -> Result<Self> {
        let sql = "SELECT pipeline, details, applied_gtid_set FROM binrelay.checkpoint";
        let rows = target.rows_unless(code::is_out_of_sight, sql)?;
        let mut all = Vec::new();
        for row in &rows {
            let (name, details) = (row.text(0), row.text(1).parse::<Json>().unwrap_or_default());
            let reshaping: Reshaping =
                serde_json::from_value(details["purpose"].clone()).unwrap_or_default();
            if reshaping == Reshaping::default() {
                continue;
            }
            let damaged = |cause| anyhow!("the checkpoint of pipeline {name} is damaged: {cause}");
            let (columns, routes) =
                (reshaping.columns().map_err(damaged)?, reshaping.routes().map_err(damaged)?);
            let mut filter = FilterRules { columns, ..tables_of(&details) };
            filter.ignore_case_if(move || fold_case);
            let (applied, executed) =
                (row.text(2).parse::<binrelay_protocol::gtid::GtidSet>()?, source.gtid_executed()?);
            let is_unrelated = !executed.is_empty()
                && !applied.is_empty()
                && applied.intersection(&executed).is_empty();
            let is_foreign =
                if chosen.is_empty() { is_unrelated } else { !chosen.iter().any(|it| it == name) };
            all.push(Pipeline { name: name.into(), routes, filter, is_foreign });
        }
        Ok(Self(all))
    }

    fn of(&self, TableName { database, table }: &TableName) -> Option<&Pipeline> {
        self.0.iter().find(|it| !it.is_foreign && it.filter.wants_table(database, table))
    }

    pub fn wants(&self, name: &TableName) -> bool {
        self.of(name).is_some()
    }

    pub fn has_routes(&self) -> bool {
        self.0.iter().any(|it| !it.is_foreign && !it.routes.is_empty())
    }

    pub fn destination(&self, name: &TableName) -> TableName {
        let moved = self.of(name).map(|it| it.routes().destination(&name.database, &name.table));
        moved.map_or_else(|| name.clone(), |(database, table)| TableName { database, table })
    }

    /// Whether it is the working table of an online schema change on a table that a route takes.
    pub fn is_working(&self, name: &TableName, all: &[TableName]) -> bool {
        let others = || {
            all.iter()
                .filter(|it| it.database == name.database)
                .map(|it| it.table.clone())
                .collect()
        };
        let original =
            Routes::original(&name.table, others).map(|it| TableName::new(&name.database, it));
        original.is_some_and(|it| self.destination(&it) != it)
    }

    /// The source's `shards` as one table, and the target's, with what can be compared of them.
    pub fn pair(
        &self,
        shards: Vec<Table>,
        mut target: Projection,
    ) -> Result<(Projection, Projection, Uncompared)> {
        if let Some(other) = self
            .foreign_writer(&target.name)
            .filter(|_| shards.iter().any(|it| self.wants(&it.name)))
        {
            bail!(
                "pipeline {other} merges rows from another source into {}, and verify compares with one source",
                target.name
            );
        }
        let is_merged = shards.len() > 1;
        let named = |shard: Table| {
            let stored_as = Some(shard.name.clone());
            let name = if is_merged { target.name.clone() } else { shard.name.clone() };
            Projection { stored_as, ..Table { name, ..shard }.into() }
        };
        let mut source = Projection::merged(shards.into_iter().map(named).collect())?;
        target.is_merged = is_merged;
        let uncompared = self.hide(&mut source, &mut target);
        for shard in &source.shards {
            let lacking = source.columns.iter().find(|it| shard.column(&it.name).is_none());
            ensure!(
                lacking.is_none(),
                "the shard {} lacks a column that others have; run verify when all have been altered",
                shard.stored_name()
            );
        }
        Ok((source, target, uncompared))
    }

    /// The pipeline from another source that also writes a table of the target.
    fn foreign_writer(&self, there: &TableName) -> Option<&str> {
        let writes = |it: &&Pipeline| {
            it.is_foreign && it.routes().at_output().wants_table(&there.database, &there.table)
        };
        self.0.iter().find(writes).map(|it| it.name.as_str())
    }

    /// Takes the hidden columns out of both.
    fn hide(&self, source: &mut Projection, target: &mut Projection) -> Uncompared {
        let mut hidden = Uncompared::default();
        let commented =
            target.definition.parsed.columns().filter(|it| it.comment == MASK_COMMENT.as_bytes());
        hidden.masked.extend(commented.map(|it| it.name.clone()));
        let mut may_have_masks = !hidden.masked.is_empty();
        for shard in source.parts() {
            let TableName { database, table } = shard.stored_name();
            let Some(filter) = self.of(shard.stored_name()).map(|it| &it.filter) else { continue };
            let by_name = |column: &str| {
                let is_marked = hidden.masked.iter().any(|it| it.eq_ignore_ascii_case(column));
                let marked = if is_marked { Visibility::Masked } else { Visibility::Shown };
                Ok::<_, Infallible>(filter.visibility(database, table, column).max(marked))
            };
            let Ok(shown) = Visibilities::of(&shard.definition.parsed, by_name);
            // Its column may have another name by now, which only the hub knows.
            let has_idle_pattern = filter.column_patterns(database, table).any(|(pattern, how)| {
                how == Visibility::Excluded
                    && !shard.columns.iter().any(|it| pattern.matches(&it.name))
                    && pattern.table.only_table().is_some()
            });
            may_have_masks |= filter.column_patterns(database, table).any(|(pattern, how)| {
                how == Visibility::Masked && pattern.table.only_table().is_some()
            });
            for column in &shard.columns {
                match shown.get(&column.name) {
                    Visibility::Masked => hidden.masked.push(column.name.clone()),
                    Visibility::Excluded => hidden.excluded.push(column.name.clone()),
                    Visibility::Shown
                        if has_idle_pattern && target.column(&column.name).is_none() =>
                    {
                        hidden.excluded.push(column.name.clone());
                    }
                    Visibility::Shown => {}
                }
            }
        }
        for names in [&mut hidden.masked, &mut hidden.excluded] {
            names.sort();
            names.dedup();
        }
        if may_have_masks || !hidden.masked.is_empty() {
            hidden.refusal = Some(
                "a repair would write the true values of its masked columns; use REFRESH PIPELINE"
                    .into(),
            );
        }
        let names = Vec::from_iter(hidden.masked.iter().chain(&hidden.excluded));
        for table in [source, target] {
            *table = without(table, &names);
        }
        hidden
    }
}

impl Pipeline {
    fn routes(&self) -> Routes<'_> {
        Routes { list: &self.routes, filter: &self.filter }
    }
}

/// The source's tables that a checkpoint with these `details` is for: all, if it is too old to say.
pub(super) fn tables_of(details: &Json) -> FilterRules {
    let patterns = |list: &str| {
        let texts = details["purpose"][list].as_array().into_iter().flatten();
        texts.filter_map(|text| TablePattern::stored(text.as_str()?).ok()).collect()
    };
    FilterRules {
        include_tables: patterns("include"),
        exclude_tables: patterns("exclude"),
        ..FilterRules::default()
    }
}

/// Also without the keys that have one of those columns.
fn without(table: &Projection, names: &[&String]) -> Projection {
    let is_kept = |column: &crate::schema::Column| !names.iter().any(|name| column.is_named(name));
    let mut unique_keys = table.unique_keys.clone();
    unique_keys.retain(|key| {
        key.parts.iter().all(|part| is_kept(&table.table.columns[part.column]))
            && !(key.parts.is_empty()
                && names.iter().any(|name| key.described.contains(&name.to_lowercase())))
    });
    Projection {
        table: Table { unique_keys, ..Table::clone(&table.table) }.into(),
        columns: table.columns.iter().filter(|it| is_kept(it)).cloned().collect(),
        key: table.key.clone().filter(|key| key.columns().all(|it| is_kept(it))),
        ..table.clone()
    }
}

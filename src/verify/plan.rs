//! Which tables there are to compare.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::Options;
use super::pair::Pair;
use super::routes::Pipelines;
use super::sight::Sight;
use crate::client::{Feature, Session, SqlError};
use crate::config::{FilterRules, TablePattern};
use crate::ddl::{NameCase, TableName};
use crate::schema::{self, Table};
use crate::tables::{Catalog, Projection, both};

/// These differ from server to server, so a wildcard does not match them.
const OWN_DATABASES: [&str; 5] =
    ["mysql", "sys", "information_schema", "performance_schema", "binrelay"];

pub(super) struct Plan {
    pub pairs: Vec<Pair>,
    pub missing: Vec<TableName>,
    pub extra: Vec<TableName>,
    /// Each with the reason.
    pub unreadable: BTreeMap<TableName, String>,
    /// Why tables may have been left out unseen, and the fix.
    pub blind_spots: Vec<String>,
}

impl Plan {
    pub fn load(options: &Options, source: &mut Session, target: &mut Session) -> Result<Self> {
        let about = |server: &mut Session| {
            let uuid = server.uuid()?.unwrap_or_default();
            server.row(format!(
                "SELECT '{uuid}' u, @@hostname, @@port, @@datadir, @@lower_case_table_names"
            ))
        };
        let (ours, theirs) = (about(source)?, about(target)?);
        ensure!(ours != theirs, "the source and the target are the same server");
        let fold_case = [ours, theirs].iter().any(|settings| settings.text(4) != "0");
        let case = if fold_case { NameCase::Lower } else { NameCase::AsWritten };
        let folded = |name: &TableName| name.clone().in_case(case);
        let mut rules =
            FilterRules { include_tables: options.tables.clone(), ..FilterRules::default() };
        rules.ignore_case_if(move || fold_case);
        let selects = |pattern: &TablePattern, name: &TableName| {
            let is_reachable =
                !OWN_DATABASES.contains(&&*name.database) || pattern.only_database().is_some();
            is_reachable && rules.matches(pattern, &name.database, &name.table)
        };
        let is_named_by = |patterns: &[TablePattern], name: &TableName| {
            patterns.iter().any(|it| selects(it, name))
                && options
                    .within
                    .as_ref()
                    .is_none_or(|it| it.wants_table(&name.database, &name.table))
        };
        let is_named = |name: &TableName| is_named_by(&options.tables, name);
        // As in a filter, the working tables of an excluded table are left out too.
        let exclude_tables = options.exclude_tables.clone();
        let kept = rules.with_tables_of(FilterRules { exclude_tables, ..FilterRules::default() });
        let is_kept = |TableName { database, table }: &TableName| {
            // Whoever names one of these means it, though a filter may leave it out.
            if OWN_DATABASES.contains(&&**database) {
                return !kept.exclude_tables.iter().any(|it| kept.matches(it, database, table));
            }
            kept.wants_table(database, table)
        };
        let pipelines = Pipelines::read(source, target, &options.pipelines, fold_case)?;
        // A merged table can be compared only with all its shards.
        let all = if pipelines.has_routes() {
            Vec::from_iter(Catalog::names(source, |_| true)?)
        } else {
            Vec::new()
        };
        let goes_to = |name: &TableName| folded(&pipelines.destination(name));
        let there = BTreeSet::from_iter(
            all.iter().filter(|it| is_named(it) && !pipelines.is_working(it, &all)).map(goes_to),
        );
        let is_moved = |name: &TableName| pipelines.destination(name) != *name;
        let at_source = |name: &TableName| {
            (is_named(name) || pipelines.wants(name) && there.contains(&goes_to(name)))
                && !pipelines.is_working(name, &all)
        };
        // What the target has under a pattern whose tables all go elsewhere is not the pipeline's, so
        // it is not looked at, and takes no grant.
        let mut unrouted = options.tables.clone();
        unrouted.retain(|pattern| {
            let mut tables = (all.iter())
                .filter(|it| is_named_by(std::slice::from_ref(pattern), it) && is_kept(it))
                .filter(|it| !pipelines.is_working(it, &all))
                .peekable();
            tables.peek().is_none() || !tables.all(is_moved)
        });
        let at_target = |name: &TableName| {
            is_named_by(&unrouted, name) && !is_moved(name) || there.contains(&folded(name))
        };
        let (ours, theirs) =
            both(|| schema::load_each(source, at_source), || schema::load_each(target, at_target))?;
        let explained = |(name, error): (TableName, anyhow::Error)| {
            let fix = if SqlError::is_denial(&error) {
                "; verify needs SELECT on the whole table"
            } else {
                ""
            };
            (folded(&name), format!("{error:#}{fix}"))
        };
        let mut unreadable = BTreeMap::from_iter(
            theirs.unreadable.into_iter().chain(ours.unreadable).map(explained),
        );
        let (ours, theirs) = (ours.tables, theirs.tables);

        let unmatched = |pattern: &&TablePattern| {
            !ours
                .iter()
                .map(|table| &table.name)
                .chain(unreadable.keys())
                .any(|name| selects(pattern, name))
        };
        if let Some(pattern) = options.tables.iter().find(unmatched) {
            let scope = if options.within.is_some() { " of the pipeline" } else { "" };
            bail!(
                "'{pattern}' matches no table{scope} on {}; check its spelling and letter case, and that user {} has SELECT",
                options.source,
                options.source.endpoint.user
            );
        }
        let mut blind_spots = Sight::of(source, fold_case)?.blind_spots(&options.tables);
        let target_sight = Sight::of(target, fold_case)?;
        blind_spots.extend(target_sight.blind_spots(&unrouted));
        unreadable.retain(|name, _| is_kept(name));
        let wanted =
            |table: &Table| is_kept(&table.name) && !unreadable.contains_key(&folded(&table.name));
        let mut theirs: BTreeMap<_, _> =
            theirs.into_iter().filter(wanted).map(|table| (folded(&table.name), table)).collect();
        let json_prints_differently =
            source.has(Feature::JsonTable) != target.has(Feature::JsonTable);
        let (mut pairs, mut missing) = (Vec::new(), Vec::new());
        let (mut groups, mut failures) = (BTreeMap::<_, Vec<Table>>::new(), Vec::new());
        for table in ours {
            groups.entry(goes_to(&table.name)).or_default().push(table);
        }
        for (into, shards) in groups {
            let twin = theirs.remove(&into);
            if !shards.iter().any(wanted) {
                continue;
            }
            let (Some(twin), first) = (twin, shards[0].name.clone()) else {
                let names = shards.iter().map(|it| it.name.clone());
                match target_sight.why_hidden(&pipelines.destination(&shards[0].name)) {
                    Some(why) => failures.extend(names.map(|name| (name, why.clone()))),
                    None => missing.extend(names),
                }
                continue;
            };
            match pipelines.pair(shards, twin.into()) {
                Ok((source, target, uncompared)) => {
                    pairs.push(Pair {
                        uncompared,
                        ..Pair::new(&source, &target, json_prints_differently)
                    });
                }
                Err(error) => failures.push((first, format!("{error:#}"))),
            }
        }
        unreadable.extend(failures);
        ensure!(
            pairs.len() + missing.len() + unreadable.len() > 0,
            "--exclude-tables leaves no table to compare"
        );
        let extra = theirs.into_values().map(|table| table.name).collect();
        Ok(Self { pairs, missing, extra, unreadable, blind_spots })
    }

    /// Those of the source.
    pub fn tables(&self) -> Vec<TableName> {
        let compared =
            self.pairs.iter().flat_map(|pair| pair.source.parts()).map(Projection::stored_name);
        compared.chain(&self.missing).cloned().collect()
    }

    pub fn schemas_agree(&self) -> bool {
        self.missing.is_empty()
            && self.extra.is_empty()
            && self.pairs.iter().all(|pair| pair.differences.is_empty())
    }
}

//! Which tables there are to compare.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::Options;
use super::pair::Pair;
use crate::client::{Feature, Session, SqlError};
use crate::config::TablePattern;
use crate::ddl::{NameCase, TableName};
use crate::schema::{self, Table};
use crate::tables::both;

/// These differ from server to server, so a wildcard does not match them.
const OWN_DATABASES: [&str; 5] =
    ["mysql", "sys", "information_schema", "performance_schema", "binrelay"];

pub(super) struct Plan {
    pub pairs: Vec<Pair>,
    pub missing: Vec<TableName>,
    pub extra: Vec<TableName>,
    /// Each with the reason.
    pub unreadable: BTreeMap<TableName, String>,
}

impl Plan {
    pub fn load(options: &Options, source: &mut Session, target: &mut Session) -> Result<Self> {
        let sql = "SELECT @@server_uuid, @@hostname, @@port, @@datadir, @@lower_case_table_names";
        let (ours, theirs) = (source.row(sql)?, target.row(sql)?);
        ensure!(ours != theirs, "the source and the target are the same server");
        let fold_case = [ours, theirs].iter().any(|settings| settings.text(4) != "0");
        let case = if fold_case { NameCase::Lower } else { NameCase::AsWritten };
        let folded = |name: &TableName| name.clone().in_case(case);
        let selects = |pattern: &TablePattern, name: &TableName| {
            let in_any_case = || {
                let (pattern, name) =
                    (pattern.to_string().to_lowercase().parse::<TablePattern>(), folded(name));
                pattern.is_ok_and(|pattern| pattern.matches(&name.database, &name.table))
            };
            let reachable = !OWN_DATABASES.contains(&&*name.database)
                || pattern.database.to_string() == name.database;
            reachable
                && (pattern.matches(&name.database, &name.table) || fold_case && in_any_case())
        };
        let any = |patterns: &[TablePattern], name: &TableName| {
            patterns.iter().any(|pattern| selects(pattern, name))
        };
        let included = |name: &TableName| any(&options.tables, name);
        let (ours, theirs) =
            both(|| schema::load_each(source, included), || schema::load_each(target, included))?;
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
            bail!(
                "'{pattern}' matches no table on {}; check its spelling and letter case, and that user {} has SELECT",
                options.source,
                options.source.endpoint.user
            );
        }
        unreadable.retain(|name, _| !any(&options.exclude_tables, name));
        let wanted = |table: &Table| {
            !any(&options.exclude_tables, &table.name)
                && !unreadable.contains_key(&folded(&table.name))
        };
        let mut theirs: BTreeMap<_, _> =
            theirs.into_iter().filter(wanted).map(|table| (folded(&table.name), table)).collect();
        let json_prints_differently =
            source.has(Feature::JsonTable) != target.has(Feature::JsonTable);
        let (mut pairs, mut missing) = (Vec::new(), Vec::new());
        for table in ours.into_iter().filter(wanted) {
            match theirs.remove(&folded(&table.name)) {
                Some(twin) => {
                    pairs.push(Pair::new(&table.into(), &twin.into(), json_prints_differently))
                }
                None => missing.push(table.name),
            }
        }
        ensure!(
            pairs.len() + missing.len() + unreadable.len() > 0,
            "--exclude-tables leaves no table to compare"
        );
        let extra = theirs.into_values().map(|table| table.name).collect();
        Ok(Self { pairs, missing, extra, unreadable })
    }

    pub fn schemas_agree(&self) -> bool {
        self.missing.is_empty()
            && self.extra.is_empty()
            && self.pairs.iter().all(|pair| pair.differences.is_empty())
    }
}

//! The tables of an order, and the proof that the account sees them all.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use binrelay_protocol::code;

use super::Order;
use crate::client::{Grants, Reach, Session};
use crate::config::{FilterRules, TablePattern};
use crate::ddl::TableName;
use crate::subscription::coverage::Extent;
use crate::tables::Catalog;

/// The tables to read, and what is covered once they have been sent.
pub(super) fn list(session: &mut Session, order: &Order) -> Result<(Catalog, Extent)> {
    let mut catalog =
        Catalog::read_some(session, &FilterRules::default(), |name| order.wants(name))?;
    catalog.tables.retain(|table| table.stores_rows);
    let mut covers = Extent { rules: order.demand.target.clone(), databases: None };
    if catalog.grants.give("SELECT", Reach::Everywhere) {
        return Ok((catalog, covers));
    }
    let shown = session.rows("SHOW DATABASES")?;
    let mut databases: BTreeSet<String> = shown.iter().map(|row| row.text(0).into()).collect();
    let mut named =
        BTreeSet::from_iter(order.coverage.owed.iter().filter(|it| order.wants(it)).cloned());
    named.extend(catalog.tables.iter().map(|table| table.name.clone()));
    named.extend(named_in_hiding(order, &catalog.grants, &databases)?);
    for name in &named {
        if !catalog.grants.give("SELECT", Reach::AllOf(&name.database)) {
            match session.run(format!("SELECT * FROM {} LIMIT 0", name.quoted())) {
                Err(error) if error.code().is_some_and(code::is_missing_table) => {}
                outcome => outcome?,
            }
        }
    }
    if order.demand.keeps_tables {
        databases.extend(order.coverage.covered.databases.iter().flatten().cloned());
        covers.databases = Some(databases);
    }
    Ok((catalog, covers))
}

/// MySQL hides the tables that an account has no privilege on. Where it could, the patterns must
/// name each table, so that each can be tried.
fn named_in_hiding(
    order: &Order,
    grants: &Grants,
    shown: &BTreeSet<String>,
) -> Result<Vec<TableName>> {
    let (demand, scope) = (&order.demand, &order.demand.scope);
    let patterns = scope.own.include_tables.iter().chain(&scope.user.include_tables);
    let written = patterns.filter_map(TablePattern::only_database);
    let mut named = Vec::new();
    for database in written.chain(shown.iter().cloned()) {
        if !demand.may_copy_from(&database)
            || !may_lack_tables_in(order, &database)
            || grants.give("SELECT", Reach::AllOf(&database))
        {
            continue;
        }
        let Some(names) = demand.named_tables(&database) else {
            bail!(
                "the account of `read_from` may not see every table in {database}; grant it \
                 SELECT on {database}.*, or name each table in TABLES"
            );
        };
        named.extend(names.into_iter().filter(|name| order.wants(name)));
    }
    Ok(named)
}

/// A subscription that did not begin from a snapshot reads only what its new patterns add.
fn may_lack_tables_in(order: &Order, database: &str) -> bool {
    let had = |pattern: &TablePattern| {
        let mut lists = order.coverage.covered.rules.iter().map(|rules| &rules.0.include_tables);
        lists.all(|list| list.is_empty() || list.contains(pattern))
    };
    let own = &order.demand.scope.own.include_tables;
    order.demand.keeps_tables
        || own.is_empty()
        || own.iter().any(|pattern| pattern.database.matches(database) && !had(pattern))
}

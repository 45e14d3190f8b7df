//! What makes a MySQL target's tables stale, and what goes stale with them.

use std::collections::{BTreeSet, HashMap};

use super::apply::link::TargetLink;
use crate::client::Session;
use crate::ddl::{self, Clause, Element, TableName};
use crate::output::{Failure, Origin};
use crate::schema::{self, Reference};

/// All that foreign keys connect with `tables`. A child needs its parent's rows and its cascades, and
/// a parent's delete needs its children to be gone.
pub(super) fn tied_to(
    target: &mut Session,
    tables: &[TableName],
) -> Result<Vec<TableName>, Failure> {
    let mut neighbours = HashMap::<_, Vec<_>>::new();
    for Reference { child, parent, .. } in schema::references(target)? {
        neighbours.entry(child.clone()).or_default().push(parent.clone());
        neighbours.entry(parent).or_default().push(child);
    }
    let (mut tied, mut waiting) = (BTreeSet::new(), tables.to_vec());
    while let Some(table) = waiting.pop() {
        let next = neighbours.remove(&table).unwrap_or_default();
        waiting.extend(next.into_iter().filter(|name| tied.insert(name.clone())));
    }
    Ok(tied.into_iter().collect())
}

/// A new AUTO_INCREMENT column numbers rows in the order in which each server has them. Without a key,
/// that is the order in which they came.
pub(super) fn if_renumbered(
    link: &mut TargetLink,
    statement: &ddl::Statement,
    origin: &Origin<'_>,
) -> Result<(), Failure> {
    let numbers = |clause: &Clause| match clause {
        Clause::Add(Element::Column(column), _) | Clause::Change { to: column, .. } => {
            column.auto_increment
        }
        _ => false,
    };
    let Some(name) = statement.changes.first().filter(|_| statement.clauses().iter().any(numbers))
    else {
        return Ok(());
    };
    let [before, _] = origin.definitions(name)?;
    let target = link.caught_up()?;
    let before = if before.is_some() { before } else { schema::load_one(target, name)? };
    let Some(before) = before.filter(|table| table.identifying_keys().next().is_none()) else {
        return Ok(());
    };
    let was_numbered = before.definition.parsed.columns().any(|column| column.auto_increment);
    if was_numbered || target.rows(format!("SELECT 1 FROM {} LIMIT 1", name.quoted()))?.is_empty() {
        return Ok(());
    }
    origin.refresh(
        name,
        "it has no key, and a new AUTO_INCREMENT column may number its rows in another order",
    )
}

//! What DDL does to rows, of which the log has nothing but the statement.

use std::collections::BTreeSet;

use crate::ddl::{Clause, Element, IndexKind, Kind, Object, Statement, TableName, Verb};

#[derive(Default)]
pub(super) struct Unlogged<'a> {
    /// Tables that are dropped, or leave their names.
    pub gone: Vec<&'a TableName>,
    /// The first name and the last of each table that is renamed.
    pub renamed: Vec<(&'a TableName, &'a TableName)>,
    /// Rows come or go.
    pub moved: BTreeSet<&'a TableName>,
    /// The rows stay, but may have other fields or values.
    pub rewritten: Option<&'a TableName>,
}

impl<'a> Unlogged<'a> {
    pub fn of(statement: &'a Statement) -> Self {
        let mut effect = Self::default();
        if statement.kind == Kind::Ddl(Verb::Drop, Object::Table) {
            effect.gone.extend(&statement.changes);
        }
        for (from, to) in statement.renames().into_iter().filter(|(from, to)| from != to) {
            match effect.renamed.iter_mut().find(|(_, last)| *last == from) {
                Some((_, last)) => *last = to,
                None => {
                    effect.gone.push(from);
                    effect.renamed.push((from, to));
                }
            }
        }
        if statement.clauses().iter().any(moves_rows) {
            effect.moved.extend(&statement.changes);
        }
        if effect.renamed.is_empty() && statement.clauses().iter().any(rewrites_rows) {
            effect.rewritten = statement.changes.first();
        }
        effect
    }
}

fn moves_rows(clause: &Clause) -> bool {
    match clause {
        Clause::MoveRows => true,
        Clause::Options(options) => {
            matches!(options.engine.as_deref(), Some("blackhole" | "merge" | "mrg_myisam"))
        }
        _ => false,
    }
}

fn rewrites_rows(clause: &Clause) -> bool {
    match clause {
        // Outside strict mode, its columns' NULLs become zeros.
        Clause::Add(Element::Index(index), _) => index.kind == IndexKind::Primary,
        Clause::Add(Element::Column(_) | Element::Unknown, _)
        | Clause::Change { .. }
        | Clause::RenameColumn { .. }
        | Clause::DropColumn(_)
        | Clause::Convert(_)
        | Clause::Unknown(_) => true,
        Clause::Add(Element::ForeignKey(_) | Element::Check(_), _)
        | Clause::SetDefault { .. }
        | Clause::SetColumnVisible { .. }
        | Clause::RenameIndex { .. }
        | Clause::DropIndex(_)
        | Clause::SetIndexVisible { .. }
        | Clause::DropForeignKey(_)
        | Clause::DropCheck(_)
        | Clause::DropConstraint(_)
        | Clause::SetEnforced { .. }
        | Clause::RenameTable(_)
        | Clause::Options(_)
        | Clause::MoveRows
        | Clause::Physical => false,
    }
}

//! ALTER TABLE, in the steps that the server takes.
//!
//! Its clauses do not run in turn. Those that drop, change or rename all name the old table's
//! columns and keys, while AFTER and new keys name the new table's.

use binrelay_protocol::Collation;

use super::edit::{Edit, bare_timestamp, engine};
use super::keys::{GENERATED_KEY, lacks};
use super::model::{ColumnSpec, Origin, Reason, Spec, is_same_name};
use crate::client::Feature;
use crate::ddl::{Clause, Element, Options, Place, TableName};

/// A column of the new table.
struct Placed<'a> {
    column: ColumnSpec,
    /// What it was, unless it is added.
    old: Option<&'a ColumnSpec>,
}

/// The clauses that have not found their column or key yet.
struct Waiting<'a>(Vec<&'a Clause>);

impl<'a> Waiting<'a> {
    /// Takes the first for which `subject` gives `name`.
    fn take(&mut self, name: &str, subject: fn(&Clause) -> Option<&String>) -> Option<&'a Clause> {
        let is_about = |clause: &&Clause| subject(clause).is_some_and(|it| is_same_name(it, name));
        Some(self.0.remove(self.0.iter().position(is_about)?))
    }
}

impl Edit<'_> {
    pub fn alter(&self, old: &Spec, clauses: &[Clause]) -> Result<Spec, Reason> {
        let mut spec =
            Spec { collation: old.collation, engine: old.engine.clone(), ..Spec::default() };
        let converted = self.set_options(&mut spec, clauses)?;
        let mut waiting = Waiting(clauses.iter().collect());
        let mut columns = self.columns(old, &mut waiting, spec.collation, converted)?;
        if self.context.server.has(Feature::GeneratedInvisibleKeys) && old.has_generated_key() {
            // It stays in front of a column that is put FIRST.
            columns.sort_by_key(|it| it.old.is_none_or(|old| old.name != GENERATED_KEY));
        }
        keep_keys(&mut spec, self.name, old, &columns, &mut waiting)?;
        spec.columns = columns.into_iter().map(|placed| placed.column).collect();
        for clause in clauses {
            match clause {
                Clause::Add(element, _) => self.add_keys(&mut spec, element)?,
                Clause::Change { to, .. } => self.add_column_keys(&mut spec, to),
                _ => {}
            }
        }
        let last_number = old.last_foreign_key_number(&self.name.table);
        let mut spec =
            self.settle(spec, clauses.iter().filter_map(Clause::defined_column), last_number)?;
        // The setting is logged only with a new TIMESTAMP. One that was left bare before shows it to be on.
        if self.context.explicit_timestamps.is_none()
            && bare_timestamp(&spec).is_some()
            && bare_timestamp(old).is_none()
        {
            return Err(
                "a default depends on explicit_defaults_for_timestamp, which was not logged".into(),
            );
        }
        if self.context.is_5_7() && self.depends_on_algorithm(old, &spec, clauses) {
            return Err("its foreign keys depend on how 5.7 ran an ALTER".into());
        }
        for clause in waiting.0 {
            match clause {
                Clause::SetIndexVisible { index, visible } => {
                    let key = spec.keys.iter_mut().find(|key| is_same_name(&key.name, index));
                    key.ok_or_else(|| lacks("index", index))?.invisible = !visible;
                }
                Clause::DropColumn(name)
                | Clause::RenameColumn { from: name, .. }
                | Clause::SetDefault { column: name, .. }
                | Clause::SetColumnVisible { column: name, .. } => {
                    return Err(lacks("column", name));
                }
                Clause::DropIndex(name) | Clause::RenameIndex { from: name, .. } => {
                    return Err(lacks("index", name));
                }
                Clause::DropForeignKey(name)
                    if old.is_innodb()
                        && !old.foreign_keys.iter().any(|key| is_same_name(&key.name, name)) =>
                {
                    return Err(lacks("foreign key", name));
                }
                _ => {}
            }
        }
        Ok(spec)
    }

    /// When 5.7 copies a table, InnoDB reads the foreign keys from the statement's text by itself.
    fn depends_on_algorithm(&self, old: &Spec, spec: &Spec, clauses: &[Clause]) -> bool {
        let is_file_name =
            self.name.table.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let depends = |clause: &Clause| match clause {
            // In place, which takes the checks off, the key is named after its index. A copy overlooks the
            // numbers that are taken if the table's name differs from its file's.
            Clause::Add(Element::ForeignKey(key), _) => {
                !self.context.foreign_key_checks && key.index_name.is_some()
                    || key.name.is_none() && !is_file_name && !old.foreign_keys.is_empty()
            }
            Clause::RenameTable(_) => clauses.len() > 1 && !spec.foreign_keys.is_empty(),
            _ => false,
        };
        clauses.iter().any(depends)
            || self.context.dialect.has_in_code_comment(self.context.text, "FOREIGN")
    }

    /// Returns the collation of CONVERT TO.
    fn set_options(
        &self,
        spec: &mut Spec,
        clauses: &[Clause],
    ) -> Result<Option<Collation>, Reason> {
        let (mut all, mut converted) = (Options::default(), None);
        for clause in clauses {
            match clause {
                Clause::Unknown(span) => return Err(self.context.not_understood(span)),
                Clause::Convert(options) => {
                    // DEFAULT is here that of the database in use, as it was at the time of USE.
                    let collation = self.context.collation(options, None)?;
                    converted = Some(
                        collation
                            .ok_or("it was converted to the session's default character set")?,
                    );
                }
                Clause::Options(options) => {
                    if options.charset.is_some() || options.collation.is_some() {
                        all.ends_in_charset = options.ends_in_charset;
                    }
                    all.charset = options.charset.clone().or(all.charset);
                    all.collation = options.collation.clone().or(all.collation);
                    spec.engine = engine(options).or(spec.engine.take());
                }
                _ => {}
            }
        }
        if all.charset.is_some() || all.collation.is_some() {
            spec.collation = self.context.collation(&all, self.database_collation)?;
            if converted.is_some_and(|it| Some(it) != spec.collation) {
                return Err("one ALTER gave it two collations".into());
            }
        }
        spec.collation = converted.or(spec.collation);
        Ok(converted)
    }

    fn columns<'a>(
        &self,
        old: &'a Spec,
        waiting: &mut Waiting<'a>,
        inherited: Option<Collation>,
        converted: Option<Collation>,
    ) -> Result<Vec<Placed<'a>>, Reason> {
        let declared = |it| ColumnSpec::declared(it, inherited, converted, self.context);
        let (all, mut columns, mut changed) = (waiting.0.clone(), Vec::new(), Vec::new());
        for was in &old.columns {
            if waiting.take(&was.name, dropped_column).is_some() {
                continue;
            }
            let column = if let Some(clause @ Clause::Change { to, .. }) =
                waiting.take(&was.name, changed_column)
            {
                changed.push((clause, was));
                let column = declared(to)?;
                // The server then sizes it by the old type, and not by the new.
                if converted.is_some() && column.capacity().is_some() && !self.context.is_5_7() {
                    return Err(format!("one ALTER both redefined and converted {}", column.name));
                }
                column
            } else {
                let mut column = was.clone();
                converted.map(|to| column.convert(to)).transpose()?;
                self.adjust(&mut column, waiting)?;
                column
            };
            columns.push(Placed { column, old: Some(was) });
        }
        for clause in all {
            let (placed, place) = match clause {
                Clause::Add(Element::Column(definition), place) => {
                    let mut column = declared(definition)?;
                    self.adjust(&mut column, waiting)?;
                    (Placed { column, old: None }, place)
                }
                Clause::Change { from, place, .. } => {
                    let was = changed.iter().find(|(it, _)| std::ptr::eq(*it, clause));
                    let at = columns.iter().position(|it| {
                        it.old.zip(was).is_some_and(|(old, (_, was))| std::ptr::eq(old, *was))
                    });
                    let at = at.ok_or_else(|| lacks("column", from))?;
                    if place.is_none() {
                        continue;
                    }
                    (columns.remove(at), place)
                }
                _ => continue,
            };
            let at = match place {
                None => columns.len(),
                Some(Place::First) => 0,
                Some(Place::After(name)) => {
                    let before = columns.iter().position(|it| is_same_name(&it.column.name, name));
                    before.ok_or_else(|| lacks("column", name))? + 1
                }
            };
            columns.insert(at, placed);
        }
        Ok(columns)
    }

    /// ALTER COLUMN or RENAME COLUMN.
    fn adjust(&self, column: &mut ColumnSpec, waiting: &mut Waiting<'_>) -> Result<(), Reason> {
        match waiting.take(&column.name, adjusted_column) {
            Some(Clause::RenameColumn { to, .. }) => column.name.clone_from(to),
            Some(Clause::SetColumnVisible { visible, .. }) => column.invisible = !visible,
            Some(Clause::SetDefault { default, .. }) => {
                column.set_default(default.as_ref(), self.context)?
            }
            _ => {}
        }
        Ok(())
    }
}

/// Carries over the keys that are not dropped, on the columns that are left.
fn keep_keys(
    spec: &mut Spec,
    table: &TableName,
    old: &Spec,
    columns: &[Placed<'_>],
    waiting: &mut Waiting<'_>,
) -> Result<(), Reason> {
    // A column that is added takes the place of a dropped one with its name.
    let successor = |name: &str| {
        columns.iter().find(|it| is_same_name(&it.old.unwrap_or(&it.column).name, name))
    };
    for key in &old.keys {
        let is_dropped = waiting.take(&key.name, dropped_index).is_some()
            || key.is_unique() && waiting.take(&key.name, dropped_constraint).is_some();
        if is_dropped {
            continue;
        }
        let mut key = key.clone();
        key.parts.retain(|part| part.expression.is_some() || successor(&part.column).is_some());
        for part in &mut key.parts {
            let Some(Placed { column, old: was }) = successor(&part.column) else { continue };
            if was.is_none() && (column.length().is_some() || column.capacity().is_some()) {
                let length = part.prefix.or(old.column(&part.column).and_then(ColumnSpec::length));
                let unsure =
                    || format!("the indexed column {} was dropped and added again", column.name);
                part.prefix = Some(length.ok_or_else(unsure)?);
            }
            if let Some(was) = was.filter(|was| !was.members.is_empty())
                && (column.length().is_some() || column.capacity().is_some())
            {
                part.prefix = was.prefix_as_string()?;
            }
            // The new type may have no use for the prefix.
            if was.is_some_and(|was| {
                was.type_name != column.type_name || was.arguments != column.arguments
            }) {
                part.prefix = part
                    .prefix
                    .filter(|&prefix| column.length().or(column.capacity()) >= Some(prefix));
            }
            part.column.clone_from(&column.name);
        }
        if let Some(Clause::RenameIndex { to, .. }) = waiting.take(&key.name, renamed_index) {
            key.name.clone_from(to);
            key.origin = Origin::Declared;
        }
        if !key.parts.is_empty() {
            spec.keys.push(key);
        }
    }
    for key in &old.foreign_keys {
        let is_dropped = waiting.take(&key.name, dropped_foreign_key).is_some()
            || waiting.take(&key.name, dropped_constraint).is_some();
        if is_dropped {
            continue;
        }
        let mut key = key.clone();
        for name in &mut key.columns {
            *name = successor(name).ok_or_else(|| lacks("column", name))?.column.name.clone();
        }
        if key.parent(table) == *table {
            for name in &mut key.parent_columns {
                if let Some(placed) = successor(name) {
                    name.clone_from(&placed.column.name);
                }
            }
        }
        spec.foreign_keys.push(key);
    }
    Ok(())
}

fn dropped_column(clause: &Clause) -> Option<&String> {
    if let Clause::DropColumn(name) = clause { Some(name) } else { None }
}

fn changed_column(clause: &Clause) -> Option<&String> {
    if let Clause::Change { from, .. } = clause { Some(from) } else { None }
}

fn adjusted_column(clause: &Clause) -> Option<&String> {
    match clause {
        Clause::RenameColumn { from: column, .. }
        | Clause::SetDefault { column, .. }
        | Clause::SetColumnVisible { column, .. } => Some(column),
        _ => None,
    }
}

fn dropped_index(clause: &Clause) -> Option<&String> {
    if let Clause::DropIndex(name) = clause { Some(name) } else { None }
}

fn renamed_index(clause: &Clause) -> Option<&String> {
    if let Clause::RenameIndex { from, .. } = clause { Some(from) } else { None }
}

fn dropped_foreign_key(clause: &Clause) -> Option<&String> {
    if let Clause::DropForeignKey(name) = clause { Some(name) } else { None }
}

fn dropped_constraint(clause: &Clause) -> Option<&String> {
    if let Clause::DropConstraint(name) = clause { Some(name) } else { None }
}

//! The ALTER TABLE that lets a merged table take a shard's new definition, and still the others' rows.
//!
//! What widens the table is done for the first shard, and what narrows it for the last.

use binrelay_protocol::event::ColumnType;
use binrelay_protocol::quote;
use binrelay_protocol::sql_mode::{
    STRICT_ALL_TABLES, STRICT_TRANS_TABLES, TIME_TRUNCATE_FRACTIONAL,
};

use super::names::Synonyms;
use crate::ddl::{
    ColumnDefinition, DefaultValue, Dialect, Element, ForeignKey, IndexDefinition, IndexKind,
    IndexPart, Literal,
};
use crate::schema::{Column, Table};

pub(super) struct Reconciliation<'a> {
    /// The shard, unless it is new.
    pub before: Option<&'a Table>,
    pub after: &'a Table,
    /// The merged table.
    pub there: &'a Table,
    pub others: &'a [Table],
    /// Other pipelines merge shards into it, of which nothing is known.
    pub is_shared: bool,
    /// That of the statement.
    pub sql_mode: u64,
    pub synonyms: &'a Synonyms,
    /// Whether the shard has had a column of that name before.
    pub has_had: &'a dyn Fn(&str) -> bool,
    /// Whether the statement drops the column of that name, or renames it.
    pub gives_up: &'a dyn Fn(&str) -> bool,
}

#[derive(Default)]
pub(super) struct Plan {
    pub clauses: Vec<String>,
    /// Why the rows will not be the shard's after it.
    pub doubt: Option<String>,
    /// More such reasons. Each holds if a row of the merged table meets its condition beforehand.
    pub doubts_if: Vec<(String, String)>,
    /// What waits for the shards of other pipelines, and so for ever.
    pub left: Vec<String>,
}

/// Why it cannot be done, as a clause.
type Problem = String;

/// A column with its definition.
#[derive(Clone, Copy)]
struct Defined<'a> {
    column: &'a Column,
    declared: &'a ColumnDefinition,
    table: &'a Table,
    /// What follows its name.
    sql: &'a [u8],
}

impl Reconciliation<'_> {
    pub fn plan(&self) -> Result<Plan, Problem> {
        let mut plan = Plan::default();
        self.drop_keys(&mut plan)?;
        let mut previous = None;
        for new in self.after.columns.iter().filter_map(|it| Defined::of(self.after, &it.name)) {
            let name = &new.column.name;
            let old = self.before.and_then(|it| self.twin(name, self.after, it));
            let there = self.twin(name, self.after, self.there);
            let name_there = match (old, there) {
                (Some(old), Some(there)) => {
                    if self.has_other_values(old, new, there) {
                        plan.doubt =
                            Some(format!("a shard gives the name {name} to another column"));
                    }
                    self.change(&mut plan, old, new, there)?
                }
                (Some(_), None) => return Err(format!("the target lacks the column {name}")),
                (None, Some(there)) => self.join(&mut plan, new, there)?,
                (None, None) => self.add(&mut plan, new, previous)?,
            };
            previous = Some(name_there);
        }
        for old in self.before.iter().flat_map(|it| &it.columns) {
            let before = self.before.unwrap_or(self.after);
            let Some(there) = self.twin(&old.name, before, self.there) else { continue };
            let has_it = |table: &Table| {
                let goes_there = |it: &Column| {
                    let twin = self.synonyms.twin(&it.name, table, self.there);
                    twin.is_some_and(|twin| twin.name == there.column.name)
                };
                table.columns.iter().any(goes_there)
            };
            if !has_it(self.after)
                && self.is_last(&mut plan, has_it, || format!("the column {}", old.name))
            {
                plan.clauses.push(format!("DROP COLUMN {}", there.column.quoted()));
            }
        }
        self.add_keys(&mut plan);
        Ok(plan)
    }

    fn twin<'t>(&self, name: &str, own: &Table, other: &'t Table) -> Option<Defined<'t>> {
        Defined::of(other, &self.synonyms.twin(name, own, other)?.name)
    }

    /// Whether the shard's values in `new` are not those that it has sent to `there`, as after
    /// `DROP a, CHANGE b a`. The other shards' are, so no ALTER TABLE of the merged table can mend that.
    fn has_other_values(&self, old: Defined<'_>, new: Defined<'_>, there: Defined<'_>) -> bool {
        let name = &new.column.name;
        if !old.column.is_named(name) {
            let sent_to = self.twin(&old.column.name, old.table, self.there);
            return sent_to.is_none_or(|it| it.column.name != there.column.name);
        }
        // An online schema change does it to its working table, and only the names tell.
        let comes_or_goes =
            |it: &str| old.table.column(it).is_some() != new.table.column(it).is_some();
        (self.gives_up)(name) || self.synonyms.of(name).any(comes_or_goes)
    }

    /// Whether no other shard is in the way of `what`.
    fn is_last(
        &self,
        plan: &mut Plan,
        is_in_the_way: impl Fn(&Table) -> bool,
        what: impl Fn() -> String,
    ) -> bool {
        let is_last = !self.others.iter().any(is_in_the_way);
        if is_last && self.is_shared {
            plan.left.push(what());
        }
        is_last && !self.is_shared
    }

    /// Each of these three returns the column's name in the merged table.
    fn add<'t>(
        &self,
        plan: &mut Plan,
        new: Defined<'t>,
        previous: Option<&str>,
    ) -> Result<&'t str, Problem> {
        let name = &new.column.name;
        if self.others.iter().any(|it| it.column(name).is_some()) {
            return Err(format!(
                "another shard has a column {name}, which the target lacks or has under another name"
            ));
        }
        if new.declared.auto_increment {
            return Err(format!("the new column {name} is AUTO_INCREMENT"));
        }
        self.check_filling(plan, new);
        let place = previous.map_or("FIRST".into(), |it| format!("AFTER {}", quote::name(it)));
        plan.clauses.push(format!("ADD COLUMN {} {place}", new.named(name)));
        Ok(name)
    }

    /// The shard gains a column that the merged table has already.
    fn join<'t>(
        &self,
        plan: &mut Plan,
        new: Defined<'t>,
        there: Defined<'t>,
    ) -> Result<&'t str, Problem> {
        let (name, has_rows) = (&new.column.name, self.before.is_some());
        if has_rows && !new.fills_as(there) {
            return Err(format!("its new column {name} has another default than there"));
        }
        if !new.is_computed_as(there) {
            return Err(format!("its column {name} is not generated as there"));
        }
        self.check_filling(plan, new);
        if has_rows && (self.has_had)(name) {
            plan.doubt = Some(format!(
                "it still has the old values of the column {name}, which a shard adds again"
            ));
        }
        if !holds(there.column, new.column) {
            self.widen(plan, new, there, &there.column.name)?;
        }
        Ok(&there.column.name)
    }

    fn change<'t>(
        &self,
        plan: &mut Plan,
        old: Defined<'t>,
        new: Defined<'t>,
        there: Defined<'t>,
    ) -> Result<&'t str, Problem> {
        let is_renamed = old.column.name != new.column.name && there.column.name != new.column.name;
        let name = if is_renamed { &new.column.name } else { &there.column.name };
        if is_renamed && self.is_shared {
            return Err(format!(
                "it renames the column {}, which other pipelines write",
                old.column.name
            ));
        }
        let (count, is_alone) = (plan.clauses.len(), self.others.is_empty() && !self.is_shared);
        if !new.is_like(old) && !new.is_like(there) {
            let differs = |other: &Table| {
                self.twin(&new.column.name, self.after, other).is_none_or(|it| !it.is_like(new))
            };
            let is_comparable = holds(new.column, old.column) || holds(old.column, new.column);
            let is_numbered = new.declared.auto_increment && !old.declared.auto_increment;
            if !is_alone && (!is_comparable || is_numbered || !new.is_computed_as(old)) {
                return Err(format!(
                    "the column {name} changes from {} to {}",
                    old.describe(),
                    new.describe()
                ));
            }
            let is_strict = self.sql_mode & (STRICT_ALL_TABLES | STRICT_TRANS_TABLES) != 0;
            if !is_strict && !holds(new.column, old.column) {
                plan.doubt = Some(format!("a shard may have cut values of the column {name}"));
            }
            if !holds(there.column, new.column) && !is_alone {
                self.widen(plan, new, there, name)?;
            } else if self
                .is_last(plan, differs, || format!("its old definition of the column {name}"))
            {
                plan.clauses.push(format!(
                    "CHANGE COLUMN {} {}",
                    there.column.quoted(),
                    new.named(name)
                ));
            }
            let rounds_alike =
                plan.clauses.len() > count && self.sql_mode & TIME_TRUNCATE_FRACTIONAL == 0;
            if !rounds_alike && !holds(new.column, old.column) {
                let reason =
                    format!("a shard may have rounded or trimmed values of the column {name}");
                let conditions = changed_without_error(there.column, new.column);
                plan.doubts_if.extend(conditions.into_iter().map(|it| (it, reason.clone())));
            }
        }
        if is_renamed && plan.clauses.len() == count {
            plan.clauses.push(format!(
                "CHANGE COLUMN {} {}",
                there.column.quoted(),
                there.named(name)
            ));
        }
        Ok(name)
    }

    fn widen(
        &self,
        plan: &mut Plan,
        new: Defined<'_>,
        there: Defined<'_>,
        name: &str,
    ) -> Result<(), Problem> {
        if !holds(new.column, there.column) {
            return Err(format!(
                "the column {name} is {} in the shard and {} there",
                new.describe(),
                there.describe()
            ));
        }
        plan.clauses.push(format!("CHANGE COLUMN {} {}", there.column.quoted(), new.named(name)));
        Ok(())
    }

    /// The shard's rows take a value in a new column. The merged table gives them the same only if it is
    /// a constant.
    fn check_filling(&self, plan: &mut Plan, new: Defined<'_>) {
        let is_constant = match &new.declared.default {
            Some(DefaultValue::Now | DefaultValue::Expression(_)) => false,
            // It depends on the session's time zone.
            Some(DefaultValue::Literal(_)) => {
                !matches!(new.column.kind, ColumnType::Timestamp { .. })
            }
            Some(DefaultValue::Null) | None => true,
        };
        if self.before.is_some()
            && (!is_constant || new.declared.auto_increment || new.declared.stamps_updates)
        {
            plan.doubt = Some(format!(
                "a shard fills its new column {} with values of its own",
                new.column.name
            ));
        }
    }

    /// A key as it compares between tables, whatever it and its columns are named.
    fn signature(&self, element: &Element, table: &Table) -> Option<String> {
        let column = |name: &str| {
            let there = self.synonyms.twin(name, table, self.there);
            there.map_or(name, |it| &it.name).to_lowercase()
        };
        match element {
            Element::Index(IndexDefinition { kind, parts, .. }) => {
                let parts = parts.iter().map(|part| match part {
                    IndexPart::Column { name, prefix, descending } => {
                        format!("{} {prefix:?} {descending}", column(name))
                    }
                    IndexPart::Expression { expression, .. } => expression
                        .normalized(&table.definition.text)
                        .to_lowercase()
                        .replace(['`', ' ', '(', ')'], ""),
                });
                Some(format!("{kind:?} {:?}", Vec::from_iter(parts)))
            }
            Element::ForeignKey(
                key @ ForeignKey { columns, parent_table, on_delete, on_update, .. },
            ) => {
                let database = key.parent_database.as_ref().unwrap_or(&table.name.database);
                let columns = Vec::from_iter(columns.iter().map(|it| column(it)));
                Some(format!("{columns:?} {database}.{parent_table} {on_delete:?} {on_update:?}"))
            }
            _ => None,
        }
    }

    /// Its indexes and foreign keys, each with its signature and its SQL.
    fn keys<'t>(&self, table: &'t Table) -> Vec<(String, &'t Element, &'t [u8])> {
        let key = |(element, span): &'t (Element, _)| {
            Some((self.signature(element, table)?, element, table.definition.part(span)))
        };
        table.definition.parsed.elements.iter().filter_map(key).collect()
    }

    fn has_key(&self, table: &Table, signature: &str) -> bool {
        self.keys(table).iter().any(|(own, ..)| own == signature)
    }

    fn drop_keys(&self, plan: &mut Plan) -> Result<(), Problem> {
        let primary = |table: &Table| {
            let mut keys = self.keys(table).into_iter();
            keys.find(
                |(_, it, _)| matches!(it, Element::Index(it) if it.kind == IndexKind::Primary),
            )
            .map(|it| it.0)
        };
        let is_alone = self.others.is_empty() && !self.is_shared && self.before.is_some();
        let is_changed = self.before.is_none_or(|before| primary(before) != primary(self.after));
        // A table that was made for the merge may have a key of its own.
        if is_changed
            && primary(self.after) != primary(self.there)
            && !is_alone
            && (self.before.is_some()
                || !self.others.is_empty()
                    && self.others.iter().all(|it| primary(it) != primary(self.after)))
        {
            return Err("its primary key is another".into());
        }
        let Some(before) = self.before else { return Ok(()) };
        for (signature, element, _) in self.keys(self.there) {
            if !self.has_key(before, &signature) || self.has_key(self.after, &signature) {
                continue;
            }
            let (name, clause) = match element {
                Element::Index(index) => (index.name.as_deref().unwrap_or_default(), "DROP INDEX"),
                Element::ForeignKey(key) => {
                    (key.name.as_deref().unwrap_or_default(), "DROP FOREIGN KEY")
                }
                _ => continue,
            };
            if constrains(element)
                || self.is_last(
                    plan,
                    |it| self.has_key(it, &signature),
                    || format!("the index {name}"),
                )
            {
                plan.clauses.push(format!("{clause} {}", quote::name(name)));
            }
        }
        Ok(())
    }

    fn add_keys(&self, plan: &mut Plan) {
        let Some(before) = self.before else { return };
        for (signature, element, sql) in self.keys(self.after) {
            if self.has_key(self.there, &signature) {
                continue;
            }
            let sql = String::from_utf8_lossy(sql);
            // The name may still be that of the index which this one replaces.
            let is_taken = matches!(element, Element::Index(index) if self.there.definition.parsed.indexes().any(|it| {
                it.name == index.name && !plan.clauses.contains(&format!("DROP INDEX {}", quote::name(it.name.as_deref().unwrap_or_default())))
            }));
            if self.has_key(before, &signature) || is_taken {
                continue;
            }
            if !constrains(element)
                || self.is_last(plan, |it| !self.has_key(it, &signature), || format!("no {sql}"))
            {
                // The name of a foreign key must be the only one in its database.
                let unnamed = sql
                    .find(" FOREIGN KEY (")
                    .filter(|_| matches!(element, Element::ForeignKey(_)));
                plan.clauses.push(format!("ADD {}", &sql[unnamed.unwrap_or(0)..]));
            }
        }
    }
}

/// Whether it can refuse a row.
fn constrains(element: &Element) -> bool {
    !matches!(element, Element::Index(index) if !matches!(index.kind, IndexKind::Primary | IndexKind::Unique))
}

impl<'a> Defined<'a> {
    fn of(table: &'a Table, name: &str) -> Option<Self> {
        let column = table.column(name)?;
        table.definition.parsed.elements.iter().find_map(|(element, span)| match element {
            Element::Column(declared) if column.is_named(&declared.name) => {
                let sql = table.definition.part(span).get(column.quoted().len()..)?;
                Some(Self { column, declared, table, sql })
            }
            _ => None,
        })
    }

    fn named(self, name: &str) -> String {
        format!("{}{}", quote::name(name), String::from_utf8_lossy(self.sql))
    }

    fn describe(self) -> String {
        let nullable = if self.column.nullable { "" } else { " NOT NULL" };
        let generated = if self.column.generated { " GENERATED" } else { "" };
        format!("{} {}", self.column.sql_type, self.column.collation_name).trim_end().to_owned()
            + nullable
            + generated
    }

    fn is_like(self, other: Self) -> bool {
        let traits = |it: Self| {
            (it.declared.auto_increment, it.declared.stamps_updates, it.declared.invisible)
        };
        self.describe() == other.describe()
            && traits(self) == traits(other)
            && self.declared.comment == other.declared.comment
            && self.fills_as(other)
            && self.is_computed_as(other)
    }

    fn is_computed_as(self, other: Self) -> bool {
        let expression = |it: Self| Some(it.spelt(&it.declared.generated.as_ref()?.expression));
        expression(self) == expression(other)
    }

    /// A server adds quotes and parentheses to what was typed.
    fn spelt(self, expression: &crate::ddl::Expression) -> String {
        expression
            .normalized(&self.table.definition.text)
            .to_lowercase()
            .replace(['`', ' ', '(', ')'], "")
    }

    /// Whether a row that says nothing of the column gets the same value in both.
    fn fills_as(self, other: Self) -> bool {
        self.default() == other.default()
    }

    /// In one spelling, for the ways in which DDL and SHOW CREATE TABLE write a value.
    fn default(self) -> Option<Vec<u8>> {
        let span = match &self.declared.default {
            None | Some(DefaultValue::Null) => return (!self.column.nullable).then(Vec::new),
            Some(DefaultValue::Now) => return Some(b"\0now".into()),
            Some(DefaultValue::Expression(it)) => {
                return Some(format!("\0{}", self.spelt(it)).into());
            }
            Some(DefaultValue::Literal(span)) => span,
        };
        let written = self.table.definition.part(span);
        let value = match Literal::parse(written, Dialect::default()) {
            Some(Literal::Coded(bytes)) if !self.column.kind.is_string() => {
                binrelay_protocol::read::big_endian(&bytes).to_string().into()
            }
            Some(Literal::String(bytes, _) | Literal::Coded(bytes)) => bytes,
            Some(Literal::Number(digits)) => digits.into(),
            None => written.into(),
        };
        if self.column.kind.is_string() || self.column.kind.has_members() {
            return Some(value);
        }
        // 1.50 is 1.5, and a time of 00:00:00 may be left out.
        let text = String::from_utf8_lossy(&value);
        let text = if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            &text
        };
        Some(text.trim_end_matches(" 00:00:00").trim_start_matches('0').into())
    }
}

/// Conditions for the values of `wide` that an ALTER TABLE to `narrow` changes even in strict mode.
fn changed_without_error(wide: &Column, narrow: &Column) -> Vec<String> {
    use ColumnType as T;
    let (name, length) = (wide.quoted(), narrow.max_chars);
    let ends_in_space = format!("ASCII(CONVERT(RIGHT({name}, 1) USING utf8mb4)) BETWEEN 9 AND 32");
    let changed = match narrow.kind {
        T::Decimal { scale, .. } => Some(format!("{name} <> ROUND({name}, {scale})")),
        T::DateTime { digits } | T::Timestamp { digits } => {
            Some(format!("MICROSECOND({name}) % {} <> 0", 10u32.pow(6 - u32::from(digits))))
        }
        T::Char { .. } if narrow.is_binary() => Some(format!("LENGTH({name}) < {length}")),
        T::Char { .. } => Some(ends_in_space),
        _ if narrow.is_text() => {
            Some(format!("CHAR_LENGTH({name}) > {length} AND {ends_in_space}"))
        }
        _ => None,
    };
    // NULL may become the time of the statement.
    let is_stamped = matches!(narrow.kind, T::Timestamp { .. }) && !narrow.nullable;
    changed.into_iter().chain(is_stamped.then(|| format!("{name} IS NULL"))).collect()
}

/// Whether `wide` takes every value of `narrow` as it is.
fn holds(wide: &Column, narrow: &Column) -> bool {
    use ColumnType as T;
    let is_signed = |column: &Column| column.unsigned != Some(true);
    let keeps_sign = is_signed(wide) || !is_signed(narrow);
    let keeps_text = wide.charset.zip(narrow.charset).is_none_or(|(wide, narrow)| {
        narrow.is_subset_of(wide) || wide.name() == "utf8mb4" && !narrow.is_binary()
    });
    let holds = match (narrow.kind, wide.kind) {
        _ if wide.sql_type == narrow.sql_type => keeps_text,
        (T::Int { bytes: from }, T::Int { bytes: to }) => {
            keeps_sign && from + u8::from(is_signed(wide) && !is_signed(narrow)) <= to
        }
        (T::Decimal { precision: from, scale }, T::Decimal { precision: to, scale: wider }) => {
            keeps_sign && scale <= wider && from - scale <= to - wider
        }
        (T::DateTime { digits: from }, T::DateTime { digits: to })
        | (T::Timestamp { digits: from }, T::Timestamp { digits: to }) => from <= to,
        (T::Enum { .. }, T::Enum { .. }) => {
            narrow.members.iter().all(|it| wide.members.contains(it))
        }
        (T::Set { .. }, T::Set { .. }) => wide.members.starts_with(&narrow.members),
        // CHAR drops trailing spaces, and BINARY pads.
        (from, T::Char { .. }) if !matches!(from, T::Char { .. }) || wide.is_binary() => false,
        (from, to) if from.is_string() && to.is_string() => {
            keeps_text && narrow.max_chars <= wide.max_chars
        }
        _ => false,
    };
    holds && (wide.nullable || !narrow.nullable)
}

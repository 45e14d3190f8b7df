//! Whether an ALTER TABLE changes the key, the fields or the values of a row's hash.
//!
//! What cannot be shown to change nothing counts as a change.

use binrelay_protocol::event::ColumnType;
use binrelay_protocol::sql_mode::{
    PAD_CHAR_TO_FULL_LENGTH, STRICT_ALL_TABLES, STRICT_TRANS_TABLES,
};

use crate::ddl::{Clause, ColumnDefinition, DefaultValue, Element, IndexKind};
use crate::schema::{Column, Table};

/// The most bytes that a character takes in any character set.
const CHARACTER_BYTES: u64 = 4;

/// What the clauses change, as the end of a sentence about the statement. `definitions` are the
/// table's before it and after it, if both are known.
pub(super) fn change(
    clauses: &[Clause],
    definitions: Option<(&Table, &Table)>,
    sql_mode: u64,
) -> Option<String> {
    let plain = clauses.iter().find_map(|clause| match clause {
        Clause::DropColumn(column) => Some(format!("drops the column {column}")),
        Clause::RenameColumn { from, to } if from != to => Some(renames(from)),
        Clause::Change { from, to, .. } if *from != to.name => Some(renames(from)),
        _ => None,
    });
    plain.or_else(|| match definitions {
        Some((before, after)) => Alteration::new(before, after, sql_mode).change(),
        None => possible_change(clauses),
    })
}

fn renames(column: &str) -> String {
    format!("renames the column {column}")
}

fn fills(column: &str) -> String {
    format!("adds the column {column} with a value in each row")
}

fn possible_change(clauses: &[Clause]) -> Option<String> {
    let unknown =
        |what| format!("may change {what}, and the hub does not know the table's definition");
    clauses.iter().find_map(|clause| match clause {
        Clause::Add(Element::Column(column), _) => {
            // A TIMESTAMP is NOT NULL unless explicit_defaults_for_timestamp is on.
            let is_nullable = column.nullable.unwrap_or(column.data_type.name != "timestamp")
                && !column.keys.contains(&IndexKind::Primary);
            (!is_nullable || has_value(column)).then(|| fills(&column.name))
        }
        Clause::Add(Element::Index(index), _) if index.kind == IndexKind::Primary => {
            Some(unknown("the primary key"))
        }
        // A unique key stands in for a primary key that is missing.
        Clause::DropIndex(_) | Clause::DropConstraint(_) => Some(unknown("the primary key")),
        Clause::Change { .. } | Clause::Convert(_) | Clause::Add(Element::Unknown, _) => {
            Some(unknown("values"))
        }
        _ => None,
    })
}

/// Whether rows get something other than NULL in it, when it is added.
fn has_value(column: &ColumnDefinition) -> bool {
    column.auto_increment
        || column.generated.is_some()
        || column.default.as_ref().is_some_and(|default| *default != DefaultValue::Null)
}

/// A statement that drops and renames no column.
struct Alteration<'a> {
    before: &'a Table,
    after: &'a Table,
    /// It would have failed at a value that does not fit.
    is_strict: bool,
    pads_chars: bool,
}

impl<'a> Alteration<'a> {
    fn new(before: &'a Table, after: &'a Table, sql_mode: u64) -> Self {
        let is_strict = sql_mode & STRICT_ALL_TABLES != 0
            || sql_mode & STRICT_TRANS_TABLES != 0 && after.is_transactional;
        Self { before, after, is_strict, pads_chars: sql_mode & PAD_CHAR_TO_FULL_LENGTH != 0 }
    }

    fn change(&self) -> Option<String> {
        let key =
            |table: &'a Table| table.primary_key.iter().map(|it| &table.columns[it.column].name);
        if !key(self.before).eq(key(self.after)) {
            return Some("changes the primary key".into());
        }
        let shown = |table: &'a Table| table.columns.iter().filter(|column| !column.is_hidden());
        // MODIFY can change the letter case of a name.
        if let Some(gone) =
            shown(self.before).find(|old| !shown(self.after).any(|new| new.name == old.name))
        {
            return Some(renames(&gone.name));
        }
        shown(self.after).find_map(|new| match self.before.column(&new.name) {
            Some(old) if self.keeps_values(old, new) == Some(true) => None,
            Some(_) => Some(format!("may change the values of the column {}", new.name)),
            None if new.nullable && declared(self.after, new).is_some_and(|it| !has_value(it)) => {
                None
            }
            None => Some(fills(&new.name)),
        })
    }

    /// `None` if a definition lacks the column.
    fn keeps_values(&self, old: &Column, new: &Column) -> Option<bool> {
        let (was, is) = (declared(self.before, old)?, declared(self.after, new)?);
        let expression = |table: &Table, column: &ColumnDefinition| {
            Some(column.generated.as_ref()?.expression.normalized(&table.definition.text))
        };
        let is_computed_anew =
            is.generated.is_some() && expression(self.before, was) != expression(self.after, is);
        let is_numbered = is.auto_increment && !was.auto_increment;
        // Even in strict mode, a NULL in a TIMESTAMP becomes the present time.
        let refuses_null = self.is_strict && is.data_type.name != "timestamp";
        let fills_null = old.nullable && !new.nullable && !refuses_null;
        // An expression sees more than the text: the bytes, the collation, a member's number.
        let mut expressions = self.after.definition.parsed.columns().flat_map(|it| &it.generated);
        let is_read = expressions.any(|it| it.expression.may_read(&new.name));
        let reads_alike = std::mem::discriminant(&old.kind) == std::mem::discriminant(&new.kind)
            && (old.collation, old.unsigned, old.zerofill)
                == (new.collation, new.unsigned, new.zerofill)
            && new.members.starts_with(&old.members)
            && (old.sql_type == new.sql_type
                || !old.zerofill && !matches!(old.kind, ColumnType::Bit { .. }));
        let changes = is_computed_anew || is_numbered || fills_null || is_read && !reads_alike;
        Some(!changes && self.prints_alike(old, new))
    }

    fn prints_alike(&self, old: &Column, new: &Column) -> bool {
        use ColumnType as T;
        if old.sql_type == new.sql_type && old.charset == new.charset && old.members == new.members
        {
            return true;
        }
        let (was_unsigned, is_unsigned) = (old.unsigned == Some(true), new.unsigned == Some(true));
        let keeps_sign = was_unsigned || !is_unsigned;
        match (old.kind, new.kind) {
            (T::Int { bytes: from }, T::Int { bytes: to }) => {
                self.is_strict || keeps_sign && from + u8::from(was_unsigned && !is_unsigned) <= to
            }
            (
                T::Decimal { precision: from, scale },
                T::Decimal { precision: to, scale: new_scale },
            ) => scale == new_scale && (self.is_strict || keeps_sign && from <= to),
            (T::Int { .. }, T::Decimal { scale: 0, .. })
            | (T::Decimal { scale: 0, .. }, T::Int { .. }) => self.is_strict,
            (T::Int { .. }, to) if to.is_string() => {
                self.is_strict && new.is_text() && !old.zerofill
            }
            (T::Bit { bits: from }, T::Bit { bits: to }) => from <= to,
            // Members are matched by name, and a SET lists them in the order of its definition.
            (T::Enum { .. }, T::Enum { .. }) => {
                self.converts_exactly(old, new)
                    && old.members.iter().all(|it| new.members.contains(it))
            }
            (T::Set { .. }, T::Set { .. }) => {
                let kept = new.members.iter().filter(|it| old.members.contains(it));
                self.converts_exactly(old, new) && kept.eq(&old.members)
            }
            (T::Geometry, T::Geometry) => true,
            (from, to) if from.is_string() && to.is_string() => {
                self.converts_exactly(old, new) && self.keeps_length(old, new)
            }
            _ => false,
        }
    }

    /// Whether each string has the same UTF-8 form in the new character set.
    fn converts_exactly(&self, old: &Column, new: &Column) -> bool {
        let (Some(from), Some(to)) = (old.charset, new.charset) else { return false };
        let is_plain = |name| matches!(name, "ascii" | "latin1" | "utf8mb3" | "utf8mb4");
        from.is_subset_of(to)
            || from.name() == "latin1" && to.is_utf8()
            || self.is_strict && is_plain(from.name()) && is_plain(to.name())
    }

    /// Whether no string is cut or padded. Strict mode is no proof, since it may let trailing spaces go.
    fn keeps_length(&self, old: &Column, new: &Column) -> bool {
        use ColumnType as T;
        let capacity = |length_bytes: u8| (1_u64 << (8 * length_bytes)) - 1;
        let (most_chars, most_bytes) = match old.kind {
            T::Blob { length_bytes } => (capacity(length_bytes), capacity(length_bytes)),
            T::Char { max_bytes } | T::VarChar { max_bytes } => (old.max_chars, max_bytes.into()),
            _ => return false,
        };
        let is_char = matches!(old.kind, T::Char { .. });
        match new.kind {
            T::Char { .. } if new.is_binary() => old.kind == new.kind,
            T::Char { .. } => is_char && (self.is_strict || most_chars <= new.max_chars),
            _ if is_char && old.is_text() && self.pads_chars => false,
            T::VarChar { .. } => most_chars <= new.max_chars,
            // No value is longer than a packet, which is a quarter of a LONGTEXT.
            T::Blob { length_bytes: 4 } => true,
            T::Blob { length_bytes } => {
                let keeps_bytes =
                    old.charset.zip(new.charset).is_some_and(|(a, b)| a.is_subset_of(b));
                let needed = if keeps_bytes { most_bytes } else { most_chars * CHARACTER_BYTES };
                needed <= capacity(length_bytes)
            }
            _ => false,
        }
    }
}

fn declared<'a>(table: &'a Table, column: &Column) -> Option<&'a ColumnDefinition> {
    table.definition.parsed.columns().find(|declared| column.is_named(&declared.name))
}

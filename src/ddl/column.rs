//! A column's definition.

use std::ops::Range;

use super::constraint::{Check, ForeignKey, IndexKind};
use super::tokens::{TokenKind, Tokens};
use super::{DataType, Expression};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ColumnDefinition {
    pub name: String,
    pub data_type: DataType,
    pub collation: Option<String>,
    /// `None` if it does not say.
    pub nullable: Option<bool>,
    pub default: Option<DefaultValue>,
    /// It has ON UPDATE CURRENT_TIMESTAMP.
    pub stamps_updates: bool,
    pub auto_increment: bool,
    pub generated: Option<Generated>,
    pub invisible: bool,
    pub srid: Option<u32>,
    /// In the client's character set.
    pub comment: Vec<u8>,
    /// The keys and constraints that are written with the column.
    pub keys: Vec<IndexKind>,
    pub checks: Vec<Check>,
    pub references: Option<ForeignKey>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum DefaultValue {
    Null,
    /// CURRENT_TIMESTAMP, or another of its names.
    Now,
    /// Where it lies in the statement.
    Literal(Range<usize>),
    Expression(Expression),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Generated {
    pub expression: Expression,
    pub is_stored: bool,
}

impl ColumnDefinition {
    /// Stops at the first word that is no attribute.
    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        let mut column = Self { name: column_name(tokens)?, ..Self::default() };
        if tokens.eat("SERIAL") {
            column.data_type = DataType { name: "bigint", unsigned: true, ..DataType::default() };
            column.make_serial();
        } else {
            column.data_type = DataType::parse(tokens)?;
        }
        while column.attribute(tokens)? {}
        Some(column)
    }

    fn make_serial(&mut self) {
        self.nullable = Some(false);
        self.auto_increment = true;
        self.keys.push(IndexKind::Unique);
    }

    /// Says whether one came.
    fn attribute(&mut self, tokens: &mut Tokens<'_>) -> Option<bool> {
        const IGNORED: [&str; 4] =
            ["COLUMN_FORMAT", "STORAGE", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"];
        if tokens.sees_any(&["NULL", "NOT NULL"]) {
            self.nullable = Some(!tokens.eat("NOT"));
            tokens.next();
        } else if tokens.eat("DEFAULT") {
            self.default = Some(DefaultValue::parse(tokens)?);
        } else if tokens.eat("ON UPDATE") {
            self.stamps_updates = DefaultValue::parse(tokens)? == DefaultValue::Now;
        } else if tokens.eat("AUTO_INCREMENT") {
            self.auto_increment = true;
            // It overrides a NULL before it.
            self.nullable = self.nullable.filter(|nullable| !nullable);
        } else if tokens.eat("COMMENT") {
            self.comment = tokens.string()?;
        } else if tokens.eat("SERIAL DEFAULT VALUE") {
            self.make_serial();
        } else if tokens.eat_any(&["PRIMARY KEY", "KEY"]) {
            self.keys.push(IndexKind::Primary);
        } else if tokens.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            self.keys.push(IndexKind::Unique);
        } else if tokens.eat("COLLATE") {
            self.collation = Some(tokens.label()?);
        } else if tokens.eat_any(&["GENERATED ALWAYS AS", "AS"]) {
            let expression = Expression::parse(tokens)?;
            let is_stored = !tokens.eat("VIRTUAL") && tokens.eat("STORED");
            self.generated = Some(Generated { expression, is_stored });
        } else if tokens.sees_any(&["VISIBLE", "INVISIBLE"]) {
            self.invisible = tokens.next()?.is("INVISIBLE");
        } else if tokens.eat("SRID") {
            self.srid = Some(tokens.number()?);
        } else if tokens.sees_any(&["CONSTRAINT", "CHECK"]) {
            let name = super::constraint::constraint_name(tokens)?;
            self.checks.push(Check::parse(tokens, name)?);
        } else if tokens.sees("REFERENCES") {
            self.references = Some(ForeignKey::parse(tokens, None, vec![self.name.clone()])?);
        } else if tokens.eat_any(&IGNORED) {
            tokens.eat("=");
            tokens.next()?;
        } else {
            return Some(tokens.eat("NOT SECONDARY"));
        }
        Some(true)
    }
}

/// 5.7 takes the table's name, and its database's, before a column's.
pub(super) fn column_name(tokens: &mut Tokens<'_>) -> Option<String> {
    tokens.eat(".");
    let mut name = tokens.name()?;
    while tokens.eat(".") {
        name = tokens.name()?;
    }
    Some(name)
}

impl DefaultValue {
    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        if tokens.sees("(") {
            return Expression::parse(tokens).map(Self::Expression);
        }
        if tokens.eat("NULL") {
            return Some(Self::Null);
        }
        if tokens.eat_any(&["CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"]) {
            if tokens.sees("(") {
                Expression::parse(tokens)?;
            }
            return Some(Self::Now);
        }
        let start = tokens.next_offset();
        tokens.eat_any(&["-", "+"]);
        let first = tokens.next()?;
        // A character set or a type can stand before a value.
        if first.text.starts_with(b"_") || first.is_any(&["DATE", "TIME", "TIMESTAMP"]) {
            tokens.next()?;
        }
        // A number comes in pieces, as in `1.5e-3`, and strings that follow each other are one.
        let is_number = matches!(first.text, [b'0'..=b'9' | b'.', ..]);
        while let Some(next) = tokens.peek() {
            let is_piece =
                matches!(next.text, [b'0'..=b'9' | b'.' | b'-' | b'+' | b'e' | b'E', ..]);
            let continues = is_number && is_piece && next.span().start == tokens.offset();
            if !continues && next.kind != TokenKind::String {
                break;
            }
            tokens.next();
        }
        Some(Self::Literal(start..tokens.offset()))
    }
}

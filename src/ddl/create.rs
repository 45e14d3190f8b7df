//! CREATE TABLE, as it is logged and as SHOW CREATE TABLE gives it.

use std::ops::Range;

use super::column::column_name;
use super::constraint::{constraint_name, list};
use super::tokens::Tokens;
use super::{
    CHARACTER_SET, Check, ColumnDefinition, Expression, ForeignKey, IndexDefinition, IndexKind,
};

/// The options of a table or a database that change neither its columns nor its rows.
const OTHER_OPTIONS: &str = "AUTOEXTEND_SIZE,AVG_ROW_LENGTH,CHECKSUM,COMMENT,COMPRESSION,CONNECTION,\
    DATA DIRECTORY,DELAY_KEY_WRITE,DEFAULT ENCRYPTION,ENCRYPTION,ENGINE_ATTRIBUTE,INDEX DIRECTORY,\
    INSERT_METHOD,KEY_BLOCK_SIZE,MAX_ROWS,MIN_ROWS,PACK_KEYS,PASSWORD,READ ONLY,ROW_FORMAT,\
    SECONDARY_ENGINE,SECONDARY_ENGINE_ATTRIBUTE,STATS_AUTO_RECALC,STATS_PERSISTENT,\
    STATS_SAMPLE_PAGES,STORAGE,TABLE_CHECKSUM,TABLESPACE,UNION";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CreateTable {
    /// Each with where it lies in the text, up to the comma or parenthesis after it.
    pub elements: Vec<(Element, Range<usize>)>,
    pub options: Options,
    pub is_partitioned: bool,
    /// A query fills it. In row format the source logs a plain definition, and then the rows.
    pub has_query: bool,
    /// The parts of the text that were not understood.
    pub unknown: Vec<Range<usize>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Element {
    Column(Box<ColumnDefinition>),
    Index(IndexDefinition),
    ForeignKey(ForeignKey),
    Check(Check),
    Unknown,
}

/// Of a table or a database. Names are in lower case.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub engine: Option<String>,
    pub charset: Option<String>,
    pub collation: Option<String>,
    /// CHARACTER SET is given, and no COLLATE after it.
    pub ends_in_charset: bool,
    pub auto_increment: Option<u64>,
}

impl CreateTable {
    /// What follows the table's name.
    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        let mut table = Self::default();
        if tokens.sees("(") && !starts_query(tokens) {
            while !tokens.next()?.is(")") {
                table.element(tokens);
            }
        }
        while table.options.parse_one(tokens)? || tokens.eat_any(&[",", "START TRANSACTION"]) {}
        table.is_partitioned = tokens.sees("PARTITION BY");
        let is_expected = table.is_partitioned || tokens.sees_any(&["IGNORE", "REPLACE", "AS"]);
        if !is_expected && !tokens.is_at_end() && !starts_query(tokens) {
            table.unknown.push(tokens.next_offset()..tokens.clone().last()?.span().end);
        }
        // These words are reserved, and a list of partitions has none of them.
        let queries = ["SELECT", "TABLE", "VALUES ROW"];
        table.has_query = queries.iter().any(|query| tokens.clone().skip_past(query));
        Some(table)
    }

    fn element(&mut self, tokens: &mut Tokens<'_>) {
        let (start, mut reading) = (tokens.next_offset(), tokens.clone());
        let element = Element::parse(&mut reading);
        tokens.skip_item();
        let understood_to = element.as_ref().map_or(start, |_| reading.next_offset());
        let end = tokens.next_offset();
        if understood_to != end {
            self.unknown.push(understood_to.min(end)..end);
        }
        self.elements.push((element.unwrap_or(Element::Unknown), start..end));
    }

    pub fn columns(&self) -> impl Iterator<Item = &ColumnDefinition> {
        self.elements.iter().filter_map(|(element, _)| match element {
            Element::Column(column) => Some(&**column),
            _ => None,
        })
    }

    pub fn indexes(&self) -> impl Iterator<Item = &IndexDefinition> {
        self.elements.iter().filter_map(|(element, _)| match element {
            Element::Index(index) => Some(index),
            _ => None,
        })
    }

    pub fn foreign_keys(&self) -> impl Iterator<Item = &ForeignKey> {
        self.elements.iter().filter_map(|(element, _)| match element {
            Element::ForeignKey(key) => Some(key),
            _ => None,
        })
    }
}

fn starts_query(tokens: &Tokens<'_>) -> bool {
    let first = tokens.clone().find(|token| !token.is("("));
    first.is_some_and(|word| word.is_any(&["SELECT", "WITH", "TABLE", "VALUES"]))
}

impl Element {
    /// Stops at the first word that it does not know.
    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        let constraint = constraint_name(tokens)?;
        if tokens.sees("CHECK") {
            return Check::parse(tokens, constraint).map(Self::Check);
        }
        if tokens.eat("FOREIGN KEY") {
            let index_name = if tokens.sees("(") { None } else { Some(column_name(tokens)?) };
            let column = |tokens: &mut Tokens<'_>| {
                column_name(tokens).inspect(|_| _ = tokens.eat_any(&["ASC", "DESC"]))
            };
            let columns = list(tokens, column)?;
            let key = ForeignKey::parse(tokens, constraint, columns)?;
            return Some(Self::ForeignKey(ForeignKey { index_name, ..key }));
        }
        Some(match IndexKind::parse(tokens) {
            Some(kind) => Self::Index(
                IndexDefinition::parse_head(tokens, kind, constraint)?.parse_parts(tokens)?,
            ),
            None => Self::Column(ColumnDefinition::parse(tokens)?.into()),
        })
    }
}

impl Options {
    /// Says whether one came.
    pub(super) fn parse_one(&mut self, tokens: &mut Tokens<'_>) -> Option<bool> {
        let mut ahead = tokens.clone();
        ahead.eat("DEFAULT");
        let named = if ahead.eat_any(&CHARACTER_SET) {
            self.ends_in_charset = true;
            Some(&mut self.charset)
        } else if ahead.eat("COLLATE") {
            self.ends_in_charset = false;
            Some(&mut self.collation)
        } else {
            ahead.eat("ENGINE").then_some(&mut self.engine)
        };
        if let Some(option) = named {
            *tokens = ahead;
            tokens.eat("=");
            *option = Some(tokens.label()?);
        } else if tokens.eat("AUTO_INCREMENT") {
            tokens.eat("=");
            self.auto_increment = tokens.number();
        } else if OTHER_OPTIONS.split(',').any(|option| tokens.eat(option)) {
            tokens.eat("=");
            if tokens.sees("(") {
                Expression::parse(tokens)?;
            } else {
                tokens.next()?;
                tokens.skip_fraction();
            }
        } else {
            return Some(false);
        }
        Some(true)
    }
}

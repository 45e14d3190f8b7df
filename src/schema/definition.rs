//! What SHOW CREATE TABLE gives.

use std::ops::Range;

use crate::ddl::{CreateTable, Detail, Dialect, NameCase, Statement};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Definition {
    /// In 5.7 a binary default makes it something other than UTF-8.
    pub text: Vec<u8>,
    pub parsed: CreateTable,
}

impl Definition {
    /// The session must have had no ANSI_QUOTES.
    pub fn parse(text: Vec<u8>) -> Option<Self> {
        // Any database will do, since the text names none.
        match Statement::parse(&text, Dialect::default(), "-", NameCase::AsWritten).detail {
            Detail::CreateTable(parsed) => Some(Self { text, parsed: *parsed }),
            _ => None,
        }
    }

    pub fn part(&self, span: &Range<usize>) -> &[u8] {
        self.text[span.clone()].trim_ascii_end()
    }

    /// The text up to the parenthesis after the last column or key, and from there on.
    pub fn split_options(&self) -> (&[u8], &[u8]) {
        self.text.split_at(self.parsed.elements.last().map_or(0, |(_, span)| span.end))
    }

    /// Whether a later SHOW CREATE TABLE has the same columns and keys. The options hold a counter.
    pub fn has_same_elements(&self, shown: &[u8]) -> bool {
        shown.strip_prefix(self.split_options().0).is_some_and(|rest| rest.starts_with(b")"))
    }
}

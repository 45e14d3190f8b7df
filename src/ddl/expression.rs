//! An expression in a definition: what it names, and not what it computes.

use std::ops::Range;

use binrelay_protocol::quote;

use super::quoted_string;
use super::tokens::{Dialect, TokenKind, Tokens};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Expression {
    /// Without its parentheses.
    pub span: Range<usize>,
    /// In lower case, as are the next two. SHOW CREATE TABLE quotes every column.
    pub quoted_names: Vec<String>,
    /// Keywords, numbers, and columns that were typed without quotes.
    words: Vec<String>,
    functions: Vec<String>,
    /// Where a character set stands before a string.
    introducers: Vec<Range<usize>>,
}

impl Expression {
    /// Takes its parentheses too.
    pub(super) fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        tokens.expect("(")?;
        let (mut expression, start, mut depth) = (Self::default(), tokens.offset(), 1_usize);
        loop {
            let token = tokens.peek()?;
            if !matches!(token.kind, TokenKind::Word | TokenKind::QuotedName) {
                tokens.next();
                depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
                if depth == 0 {
                    return Some(Self { span: start..token.span().start, ..expression });
                }
                continue;
            }
            let name = tokens.name()?.to_lowercase();
            match tokens.peek()?.kind {
                _ if token.kind == TokenKind::QuotedName => expression.quoted_names.push(name),
                TokenKind::Symbol(b'(') => expression.functions.push(name),
                TokenKind::String if name.starts_with('_') => {
                    expression.introducers.push(token.span())
                }
                _ => expression.words.push(name),
            }
        }
    }

    pub fn may_read(&self, column: &str) -> bool {
        let column = column.to_lowercase();
        self.quoted_names.contains(&column) || self.words.contains(&column)
    }

    pub fn calls(&self, function: &str) -> bool {
        self.functions.iter().any(|called| called == function)
    }

    /// Its part of `statement` in UTF-8, without comments, and quoted as in the default `sql_mode`.
    pub fn respelt(&self, statement: &[u8], dialect: Dialect) -> Option<String> {
        let mut tokens = Tokens::new(statement.get(self.span.clone())?, dialect);
        let mut text = String::new();
        loop {
            let end = tokens.offset();
            let Some(token) = tokens.peek() else { return Some(text) };
            if token.span().start > end && !text.is_empty() {
                text.push(' ');
            }
            match token.kind {
                TokenKind::Word => text += &tokens.name()?,
                TokenKind::QuotedName => text += &quote::name(&tokens.name()?),
                TokenKind::String => {
                    let bytes = tokens.string()?;
                    text += &match dialect.charset.decode_name(&bytes) {
                        Some(string) => quoted_string(&string),
                        None => format!(" {}", quote::bytes(&bytes)),
                    };
                }
                TokenKind::Symbol(symbol) => {
                    tokens.next();
                    text.push(symbol.into());
                }
            }
        }
    }

    /// Its part of `statement`, without what depends on the server's version or on the session
    /// that wrote it.
    pub fn normalized(&self, statement: &[u8]) -> String {
        let (mut text, mut from) = (Vec::new(), self.span.start);
        for introducer in &self.introducers {
            text.extend(&statement[from..introducer.start]);
            from = introducer.end;
        }
        text.extend(&statement[from..self.span.end]);
        String::from_utf8_lossy(&text).replace("utf8mb3", "utf8")
    }
}

//! Splits a logged statement into tokens, in place, however long it is.

use std::ops::Range;

use binrelay_protocol::event::Query;

use super::session::{Dialect, Session};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TokenKind {
    /// A keyword, a bare name or a number.
    Word,
    QuotedName,
    String,
    Symbol(u8),
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Token<'a> {
    pub kind: TokenKind,
    /// As written, quotes included.
    pub text: &'a [u8],
    start: usize,
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        self.text.eq_ignore_ascii_case(keyword.as_bytes())
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    /// Where it lies in the statement's text.
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// Comments are passed over, but for `/*! … */`, whose content is code. MySQL blanks the `!` of
/// those that it did not run before it logs the statement.
#[derive(Debug, Clone)]
pub(crate) struct Tokens<'a> {
    text: &'a [u8],
    /// The end of the last token.
    at: usize,
    dialect: Dialect,
    in_code_comment: bool,
}

impl<'a> Tokens<'a> {
    pub fn of(query: &Query<'a>) -> Self {
        Self::new(query.text, Session::parse(query.status_variables).dialect)
    }

    pub(super) fn new(text: &'a [u8], dialect: Dialect) -> Self {
        Self { text, at: 0, dialect, in_code_comment: false }
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    /// The offset after the last token that was taken.
    pub fn offset(&self) -> usize {
        self.at
    }

    /// Takes the keywords or symbols of `phrase`, which spaces divide, if they all come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut ahead = self.clone();
        let found = phrase.split(' ').all(|word| ahead.next().is_some_and(|token| token.is(word)));
        if found {
            *self = ahead;
        }
        found
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// Takes all up to and including `phrase`. False if it never comes.
    pub fn skip_past(&mut self, phrase: &str) -> bool {
        while !self.eat(phrase) {
            if self.next().is_none() {
                return false;
            }
        }
        true
    }

    /// Takes the next token as a name, without its quotes and in UTF-8.
    pub fn name(&mut self) -> Option<String> {
        let token = self.next()?;
        match (token.kind, self.dialect.decode(token.text)?) {
            (TokenKind::Word, name) => Some(name.into_owned()),
            (TokenKind::QuotedName, quoted) => {
                let (quote, rest) = quoted.split_at(1);
                Some(rest.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
            }
            _ => None,
        }
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = &self.text[self.at..];
            let line = || rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
            self.at += match rest {
                [b'\t'..=b'\r' | b' ', ..] => 1,
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', ..=b' ', ..] => line(),
                [b'/', b'*', b'!', code @ ..] => {
                    self.in_code_comment = true;
                    3 + version_len(code)
                }
                [b'/', b'*', comment @ ..] => {
                    let end = comment.windows(2).position(|pair| pair == b"*/");
                    end.map_or(rest.len(), |end| end + 4)
                }
                [b'*', b'/', ..] if self.in_code_comment => {
                    self.in_code_comment = false;
                    2
                }
                _ => return,
            };
        }
    }

    fn word_len(&self, rest: &[u8]) -> usize {
        let mut length = 0;
        while let Some(&byte) = rest.get(length).filter(|&&byte| is_in_word(byte)) {
            length += 1 + usize::from(self.dialect.starts_pair(byte));
        }
        length
    }

    fn quoted_len(&self, rest: &[u8], escapes: bool) -> usize {
        let mut length = 1;
        loop {
            length += match rest.get(length..).unwrap_or_default() {
                [] => return length,
                [first, second, ..] if *first == rest[0] && first == second => 2,
                [quote, ..] if *quote == rest[0] => return length + 1,
                [b'\\', ..] if escapes => 2,
                [byte, ..] => 1 + usize::from(self.dialect.starts_pair(*byte)),
            };
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_blanks();
        let (start, rest) = (self.at, &self.text[self.at..]);
        let (kind, length) = match *rest.first()? {
            quote if self.dialect.quotes_names(quote) => {
                (TokenKind::QuotedName, self.quoted_len(rest, false))
            }
            b'\'' | b'"' => {
                (TokenKind::String, self.quoted_len(rest, self.dialect.has_backslash_escapes()))
            }
            byte if is_in_word(byte) => (TokenKind::Word, self.word_len(rest)),
            symbol => (TokenKind::Symbol(symbol), 1),
        };
        let text = &rest[..length.min(rest.len())];
        self.at += text.len();
        Some(Token { kind, text, start })
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The version that may follow `/*!` has five digits, or six if a blank comes next.
fn version_len(code: &[u8]) -> usize {
    match code.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        ..=4 => 0,
        6 if code.get(6).is_some_and(u8::is_ascii_whitespace) => 6,
        _ => 5,
    }
}

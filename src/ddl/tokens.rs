//! Splits a logged statement into tokens, in place, however long it is.

use std::ops::Range;

use binrelay_protocol::event::{Query, StatusVariables};
use binrelay_protocol::{Charset, sql_mode};

/// The settings that decide how a text reads.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dialect {
    pub sql_mode: u64,
    pub charset: Charset,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { sql_mode: 0, charset: Charset::utf8mb4() }
    }
}

impl Dialect {
    pub fn logged(query: &Query<'_>, status: &StatusVariables<'_>) -> Self {
        let dialect =
            Self { sql_mode: status.sql_mode.unwrap_or(0), charset: query.charset(status) };
        // The server writes a view's definition up to its query, and so its name, in UTF-8.
        let starts = ["CREATE ALGORITHM=", "CREATE OR REPLACE ALGORITHM=", "ALTER ALGORITHM="];
        let defines_view = starts.iter().any(|start| query.text.starts_with(start.as_bytes()));
        if defines_view || query.starts_filling() { dialect.as_generated() } else { dialect }
    }

    /// That of a CREATE TABLE which the server writes for such a session.
    #[must_use]
    pub fn as_generated(self) -> Self {
        Self {
            sql_mode: self.sql_mode & !sql_mode::NO_BACKSLASH_ESCAPES,
            charset: Charset::utf8mb4(),
        }
    }

    /// From the names that SHOW CREATE gives.
    pub fn named(modes: &str, charset: &str) -> Self {
        let bits = modes.split(',').map(|mode| match mode {
            "ANSI_QUOTES" => sql_mode::ANSI_QUOTES,
            "NO_BACKSLASH_ESCAPES" => sql_mode::NO_BACKSLASH_ESCAPES,
            _ => 0,
        });
        let charset = Charset::named(charset).filter(|charset| !charset.is_binary());
        Self { sql_mode: bits.sum(), charset: charset.unwrap_or_else(Charset::utf8mb4) }
    }

    /// Whether `keyword` stands within a `/*! … */` of `text`.
    pub fn has_in_code_comment(self, text: &[u8], keyword: &str) -> bool {
        let mut tokens = Tokens::new(text, self);
        while let Some(token) = tokens.next() {
            if tokens.in_code_comment && token.is(keyword) {
                return true;
            }
        }
        false
    }

    pub fn has(&self, mode: u64) -> bool {
        self.sql_mode & mode != 0
    }

    fn quotes_names(&self, quote: u8) -> bool {
        quote == b'`' || quote == b'"' && self.has(sql_mode::ANSI_QUOTES)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TokenKind {
    /// A keyword, a bare name or a number.
    Word,
    QuotedName,
    String,
    Symbol(u8),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Token<'a> {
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
pub(super) struct Tokens<'a> {
    text: &'a [u8],
    /// The end of the last token.
    at: usize,
    pub dialect: Dialect,
    in_code_comment: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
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

    /// Whether `phrase` comes next.
    pub fn sees(&self, phrase: &str) -> bool {
        self.clone().eat(phrase)
    }

    pub fn sees_any(&self, phrases: &[&str]) -> bool {
        self.clone().eat_any(phrases)
    }

    pub fn expect(&mut self, phrase: &str) -> Option<()> {
        self.eat(phrase).then_some(())
    }

    /// Where the next token starts.
    pub fn next_offset(&self) -> usize {
        self.peek().map_or(self.text.len(), |token| token.start)
    }

    pub fn is_at_end(&self) -> bool {
        self.peek().is_none_or(|token| token.is(";"))
    }

    /// Takes the next token as a name, without its quotes and in UTF-8.
    pub fn name(&mut self) -> Option<String> {
        let token = self.next()?;
        let bytes = match token.kind {
            TokenKind::Word => token.text.into(),
            TokenKind::QuotedName => self.unquote(token.text, false)?,
            _ => return None,
        };
        Some(self.dialect.charset.decode_name(&bytes)?.into_owned())
    }

    /// Takes a string, and returns the bytes that it stands for in the client's character set.
    pub fn string(&mut self) -> Option<Vec<u8>> {
        let token = self.next().filter(|token| token.kind == TokenKind::String)?;
        self.unquote(token.text, !self.dialect.has(sql_mode::NO_BACKSLASH_ESCAPES))
    }

    /// Takes the name of an engine, a character set or the like, which may be a string too.
    pub fn label(&mut self) -> Option<String> {
        let label = match self.peek()?.kind {
            TokenKind::String => String::from_utf8(self.string()?).ok()?,
            _ => self.name()?,
        };
        Some(label.to_lowercase())
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Option<T> {
        let whole = str::from_utf8(self.next()?.text).ok()?.parse().ok();
        self.skip_fraction();
        whole
    }

    /// MySQL takes `10.2` for 10 wherever it wants a length or a count.
    pub fn skip_fraction(&mut self) {
        if self.eat(".") && self.peek().is_some_and(|next| next.text.iter().all(u8::is_ascii_digit))
        {
            self.next();
        }
    }

    /// Takes all up to the next comma or closing parenthesis that is not within parentheses.
    pub fn skip_item(&mut self) {
        let mut depth = 0_usize;
        while let Some(token) = self.peek().filter(|it| depth > 0 || !it.is_any(&[",", ")"])) {
            depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
            self.next();
        }
    }

    fn unquote(&self, quoted: &[u8], escapes: bool) -> Option<Vec<u8>> {
        let (quote, mut rest) = quoted.split_first()?;
        rest = rest.strip_suffix(&[*quote])?;
        let mut bytes = Vec::with_capacity(rest.len());
        while let Some((&byte, after)) = rest.split_first() {
            rest = after;
            if self.is_pair(byte, rest) {
                bytes.extend([byte].iter().chain(rest.split_off_first()));
            } else if byte == *quote {
                bytes.extend(rest.split_off_first());
            } else if byte == b'\\' && escapes {
                match *rest.split_off_first()? {
                    b'0' => bytes.push(0),
                    b'b' => bytes.push(8),
                    b'n' => bytes.push(b'\n'),
                    b'r' => bytes.push(b'\r'),
                    b't' => bytes.push(b'\t'),
                    b'Z' => bytes.push(26),
                    wildcard @ (b'%' | b'_') => bytes.extend([byte, wildcard]),
                    other => bytes.push(other),
                }
            } else {
                bytes.push(byte);
            }
        }
        Some(bytes)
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

    /// No character ends in a quote or a space, so the server takes a lead byte before one by itself.
    #[inline]
    fn is_pair(&self, lead: u8, after: &[u8]) -> bool {
        self.dialect.charset.starts_pair(lead) && after.first().is_some_and(|&next| next >= b'0')
    }

    fn word_len(&self, rest: &[u8]) -> usize {
        let mut length = 0;
        while let Some(&byte) = rest.get(length).filter(|&&byte| is_in_word(byte)) {
            length += 1 + usize::from(self.is_pair(byte, &rest[length + 1..]));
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
                [byte, after @ ..] => 1 + usize::from(self.is_pair(*byte, after)),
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
            b'\'' | b'"' => (
                TokenKind::String,
                self.quoted_len(rest, !self.dialect.has(sql_mode::NO_BACKSLASH_ESCAPES)),
            ),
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

//! The constant after DEFAULT.

use binrelay_protocol::Charset;

use super::data_type::coded_string;
use super::tokens::{Dialect, TokenKind, Tokens};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Literal {
    /// As written, but TRUE is 1 and FALSE is 0.
    Number(String),
    /// With the character set that stands before it, if one does.
    String(Vec<u8>, Option<Charset>),
    /// In hexadecimal or in bits, which a numeric column takes for a number.
    Coded(Vec<u8>),
}

impl Literal {
    /// Takes the text of a [`super::DefaultValue::Literal`].
    pub fn parse(text: &[u8], dialect: Dialect) -> Option<Self> {
        let mut tokens = Tokens::new(text, dialect);
        if tokens.sees_any(&["TRUE", "FALSE"]) {
            return Some(Self::Number(u8::from(tokens.sees("TRUE")).to_string()));
        }
        tokens.eat_any(&["DATE", "TIME", "TIMESTAMP"]);
        let charset = match tokens.peek()?.text {
            b"N" | b"n" => Charset::named("utf8mb3"),
            [b'_', name @ ..] => Some(Charset::named(str::from_utf8(name).ok()?)?),
            _ => None,
        };
        if charset.is_some() {
            tokens.next();
        }
        let first = tokens.peek()?;
        if first.kind == TokenKind::String {
            let mut bytes = Vec::new();
            while !tokens.is_at_end() {
                bytes.extend(tokens.string()?);
            }
            return Some(Self::String(bytes, charset));
        }
        if matches!(first.text, [b'0', b'x' | b'b', ..] | [b'x' | b'X' | b'b' | b'B']) {
            let bytes = coded_string(&mut tokens)?;
            return Some(match charset {
                Some(_) => Self::String(bytes, charset),
                None => Self::Coded(bytes),
            });
        }
        tokens.eat("+");
        let number: Vec<u8> = tokens.flat_map(|token| token.text).copied().collect();
        let number = String::from_utf8(number).ok()?;
        number.parse::<f64>().is_ok().then_some(Self::Number(number))
    }
}

/// As SHOW CREATE TABLE writes a string.
pub(crate) fn quoted_string(text: &str) -> String {
    let mut quoted = String::from('\'');
    for character in text.chars() {
        match character {
            '\0' => quoted += "\\0",
            '\n' => quoted += "\\n",
            '\r' => quoted += "\\r",
            '\\' => quoted += "\\\\",
            '\'' => quoted += "''",
            other => quoted.push(other),
        }
    }
    quoted + "'"
}

//! Text to tokens. Comments end here, and parameters get their values.

use binrelay_protocol::wire::result::Value;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_until, take_while_m_n, take_while1};
use nom::character::complete::{char, digit1, multispace1, one_of, satisfy};
use nom::combinator::{eof, not, opt, peek, recognize};
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

/// Room for some thousands of variables or list items, and a bound on what parsing allocates.
const MAX_TOKENS: usize = 16_384;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    /// A keyword, or a name without quotes.
    Word,
    /// A name in backticks.
    Name(String),
    /// A string, a number, or the value of a parameter.
    Literal(Value),
    /// A `?` that has no value yet.
    Parameter,
    Symbol,
}

#[derive(Debug, Clone)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    /// The source from this token's start to the end.
    pub tail: &'a str,
}

impl<'a> Token<'a> {
    /// The source from this token to the end of `last`.
    pub fn through(&self, last: &Self) -> &'a str {
        &self.tail[..self.tail.len() - last.tail.len() + last.text.len()]
    }

    /// Whether `next` follows with no space between.
    pub fn touches(&self, next: &Self) -> bool {
        self.tail.len() - self.text.len() == next.tail.len()
    }
}

/// The source from where it cannot be read, and what is wrong there.
pub(super) type Unreadable<'a> = (&'a str, &'static str);

type Lexed<'a, T> = IResult<&'a str, T, ()>;

pub(super) fn tokenize(mut input: &str) -> Result<Vec<Token<'_>>, Unreadable<'_>> {
    let mut tokens = Vec::new();
    let mut open_hint = None;
    while !input.is_empty() {
        input = if let (None, Ok((rest, ()))) = (open_hint, hint_start(input)) {
            open_hint = Some(input);
            rest
        } else if let (Some(_), Some(rest)) = (open_hint, input.strip_prefix("*/")) {
            open_hint = None;
            rest
        } else if let Ok((rest, _)) = blank(input) {
            rest
        } else if tokens.len() == MAX_TOKENS {
            return Err((input, "it has more than 16384 words and symbols"));
        } else {
            let (rest, kind) = token(input).map_err(|_| (input, unreadable_because(input)))?;
            tokens.push(Token { kind, text: &input[..input.len() - rest.len()], tail: input });
            rest
        };
    }
    open_hint.map_or(Ok(tokens), |start| Err((start, "a comment is not closed")))
}

fn unreadable_because(input: &str) -> &'static str {
    match input.as_bytes() {
        [b'\'' | b'"' | b'`', ..] => "a quote is not closed",
        [b'/', b'*', ..] => "a comment is not closed",
        _ => "a character is out of place",
    }
}

/// `/*!` or `/*!80023`, after which MySQL reads on. The hub knows the spellings of every version,
/// so the number does not matter; six digits, as in `/*!999999`, are how tools say "never".
fn hint_start(input: &str) -> Lexed<'_, ()> {
    let digits = |count| take_while_m_n(count, count, |c: char| c.is_ascii_digit());
    (tag("/*!"), not(digits(6)), opt(digits(5))).map(drop).parse(input)
}

fn blank(input: &str) -> Lexed<'_, &str> {
    let dashes = terminated(tag("--"), peek(alt((multispace1, eof))));
    let to_line_end = preceded(alt((tag("#"), dashes)), take_till(|c| c == '\n'));
    let block = recognize((tag("/*"), take_until("*/"), tag("*/")));
    alt((multispace1, to_line_end, block)).parse(input)
}

fn token(input: &str) -> Lexed<'_, Kind> {
    let text = |quote| move |input| quoted(input, quote);
    let pair = alt((tag("@@"), tag(":="), tag("<="), tag(">="), tag("<>"), tag("!=")));
    let single = preceded(not(tag("/*")), recognize(one_of("@=<>+-*/(),.;")));
    alt((
        alt((text('\''), text('"'))).map(|text| Kind::Literal(text.into())),
        text('`').map(Kind::Name),
        number.map(Kind::Literal),
        take_while1(is_in_word).map(|_| Kind::Word),
        char('?').map(|_| Kind::Parameter),
        alt((pair, single)).map(|_| Kind::Symbol),
    ))
    .parse(input)
}

/// Not `$`: the `mysql` client sends `select $$` to see it fail.
fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn number(input: &str) -> Lexed<'_, Value> {
    // Not `digit0`: at the end of the input, nom 8.0 loses its place, and `recognize` drops those digits.
    let digits =
        alt(((digit1, opt((char('.'), opt(digit1)))).map(drop), (char('.'), digit1).map(drop)));
    let exponent = (one_of("eE"), opt(one_of("+-")), digit1);
    terminated(recognize((digits, opt(exponent))), not(satisfy(is_in_word)))
        .map_opt(|text: &str| match text.parse::<u64>() {
            Ok(whole) => Some(whole.into()),
            Err(_) => text.parse().ok().filter(|real: &f64| real.is_finite()).map(Value::Double),
        })
        .parse(input)
}

/// Text between two of `quote`, where a doubled one stands for itself.
fn quoted(input: &str, quote: char) -> Lexed<'_, String> {
    let (body, _) = char(quote).parse(input)?;
    let (mut chars, mut text) = (body.chars(), String::new());
    loop {
        match chars.next().ok_or(nom::Err::Error(()))? {
            c if c == quote && !chars.as_str().starts_with(quote) => {
                return Ok((chars.as_str(), text));
            }
            c if c == quote => text.extend(chars.next()),
            '\\' if quote != '`' => match chars.next().ok_or(nom::Err::Error(()))? {
                '0' => text.push('\0'),
                'b' => text.push('\x08'),
                'n' => text.push('\n'),
                'r' => text.push('\r'),
                't' => text.push('\t'),
                'Z' => text.push('\x1a'),
                // These keep their backslash, for LIKE.
                wildcard @ ('%' | '_') => text.extend(['\\', wildcard]),
                other => text.push(other),
            },
            c => text.push(c),
        }
    }
}

//! nom parsers for the smallest pieces of a statement.

use binrelay_protocol::wire::result::Value;
use nom::branch::alt;
use nom::combinator::cut;
use nom::error::{ErrorKind, ParseError};
use nom::{IResult, Parser};

use super::token::{Kind, Token};

pub(super) type Tokens<'a> = &'a [Token<'a>];
pub(super) type Parsed<'a, T> = IResult<Tokens<'a>, T, Stuck>;

/// Where parsing failed. Of several alternatives, the one that got furthest is reported.
#[derive(Debug)]
pub(super) struct Stuck {
    pub tokens_left: usize,
    pub problem: Option<&'static str>,
}

impl ParseError<Tokens<'_>> for Stuck {
    fn from_error_kind(input: Tokens<'_>, _: ErrorKind) -> Self {
        Self { tokens_left: input.len(), problem: None }
    }

    fn append(_: Tokens<'_>, _: ErrorKind, other: Self) -> Self {
        other
    }

    fn or(self, other: Self) -> Self {
        if other.tokens_left < self.tokens_left { other } else { self }
    }
}

/// Gives up on the whole statement.
pub(super) fn refuse<'a, T>(input: Tokens<'a>, problem: &'static str) -> Parsed<'a, T> {
    Err(nom::Err::Failure(Stuck { tokens_left: input.len(), problem: Some(problem) }))
}

/// One token, if `accept` makes something of it.
fn one<'a, T>(input: Tokens<'a>, accept: impl FnOnce(&'a Token<'a>) -> Option<T>) -> Parsed<'a, T> {
    let accepted = input.split_first().and_then(|(first, rest)| Some((rest, accept(first)?)));
    accepted.ok_or(nom::Err::Error(Stuck { tokens_left: input.len(), problem: None }))
}

/// Keywords and symbols in a row, with `|` between the choices for each: `"BINARY|MASTER LOGS"`.
pub(super) fn words<'a>(pattern: &'static str) -> impl Fn(Tokens<'a>) -> Parsed<'a, ()> {
    move |mut input| {
        for choices in pattern.split(' ') {
            // A string or a quoted name never matches, because its text includes the quotes.
            let fits = |text| choices.split('|').any(|choice| choice.eq_ignore_ascii_case(text));
            (input, ()) = one(input, |token| fits(token.text).then_some(()))?;
        }
        Ok((input, ()))
    }
}

/// Whether the input goes on with [`words`], which are then taken.
pub(super) fn has<'a>(pattern: &'static str) -> impl Fn(Tokens<'a>) -> Parsed<'a, bool> {
    move |input| Ok(words(pattern)(input).map_or((input, false), |(rest, ())| (rest, true)))
}

/// `parser`, which must succeed once [`words`] have been seen.
pub(super) fn after<'a, T>(
    pattern: &'static str,
    parser: impl Parser<Tokens<'a>, Output = T, Error = Stuck>,
) -> impl Parser<Tokens<'a>, Output = T, Error = Stuck> {
    nom::sequence::preceded(words(pattern), cut(parser))
}

/// One or more of `item`, with commas between them.
pub(super) fn list<'a, T>(
    item: impl Fn(Tokens<'a>) -> Parsed<'a, T>,
) -> impl Fn(Tokens<'a>) -> Parsed<'a, Vec<T>> {
    move |mut input| {
        let (mut items, mut more) = (Vec::new(), true);
        while more {
            let (rest, next) = item(input)?;
            items.push(next);
            (input, more) = has(",")(rest)?;
        }
        Ok((input, items))
    }
}

/// The source text of the tokens that are in `before` and not in `rest`.
pub(super) fn source<'a>(before: Tokens<'a>, rest: Tokens<'a>) -> &'a str {
    match &before[..before.len() - rest.len()] {
        [] => "",
        [only] => only.text,
        [first, .., last] => first.through(last),
    }
}

pub(super) fn identifier(input: Tokens<'_>) -> Parsed<'_, String> {
    one(input, |token| match &token.kind {
        Kind::Word => Some(token.text.to_owned()),
        Kind::Name(name) => Some(name.clone()),
        _ => None,
    })
}

/// A parameter without a value passes for any literal, so that a statement can be checked when it
/// is prepared.
pub(super) fn literal(input: Tokens<'_>) -> Parsed<'_, Value> {
    one(input, |token| match &token.kind {
        Kind::Literal(value) => Some(value.clone()),
        Kind::Parameter => Some("0".into()),
        _ => None,
    })
}

pub(super) fn string(input: Tokens<'_>) -> Parsed<'_, String> {
    let text = |value| if let Value::Text(text) = value { Some(text) } else { None };
    literal.map_opt(text).parse(input)
}

/// Also as a string, since some drivers send every parameter as one.
pub(super) fn whole_number(input: Tokens<'_>) -> Parsed<'_, u64> {
    literal.map_opt(|value| value.text()?.parse().ok()).parse(input)
}

/// The name of a channel, pipeline or subscription. `east-to-west` needs no quotes.
pub(super) fn name(input: Tokens<'_>) -> Parsed<'_, String> {
    let is_part = |token: &Token<'_>| {
        token.text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'))
    };
    if !input.first().is_some_and(is_part) {
        return alt((string, identifier)).parse(input);
    }
    let joined = input.windows(2).take_while(|pair| pair[0].touches(&pair[1]) && is_part(&pair[1]));
    let rest = &input[1 + joined.count()..];
    Ok((rest, source(input, rest).to_owned()))
}

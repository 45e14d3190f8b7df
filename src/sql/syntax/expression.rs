//! Expressions. Every step down is counted, so that no statement can exhaust the stack.

use binrelay_protocol::wire::result::Value;
use nom::Parser;
use nom::branch::alt;
use nom::combinator::{opt, value};
use nom::sequence::{preceded, terminated};

use super::pieces::{Parsed, Tokens, after, has, identifier, list, literal, refuse, string, words};
use super::tree::{Expr, Operator, Scope};

const MAX_DEPTH: usize = 16;

type Operators = [(&'static str, Operator)];

const COMPARISONS: &Operators = &[
    ("=", Operator::Equal),
    ("<>|!=", Operator::NotEqual),
    ("<", Operator::Less),
    ("<=", Operator::LessOrEqual),
    (">", Operator::Greater),
    (">=", Operator::GreaterOrEqual),
];

/// Words that end an expression, and so cannot name a column without quotes.
const RESERVED: &str =
    "FROM|WHERE|LIMIT|FOR|AS|AND|OR|NOT|IN|IS|LIKE|SELECT|ORDER|GROUP|UNION|INTO";

pub(super) fn expression(input: Tokens<'_>) -> Parsed<'_, Expr> {
    disjunction(input, 0)
}

pub(super) fn unreserved_identifier(input: Tokens<'_>) -> Parsed<'_, String> {
    preceded(nom::combinator::not(words(RESERVED)), identifier).parse(input)
}

/// `@name`
pub(super) fn user_variable(input: Tokens<'_>) -> Parsed<'_, String> {
    after("@", alt((identifier, string))).map(|name| name.to_lowercase()).parse(input)
}

/// `@@name` or `@@global.name`
pub(super) fn system_variable(input: Tokens<'_>) -> Parsed<'_, (Scope, String)> {
    after("@@", (opt(terminated(scope, words("."))), identifier))
        .map(|(scope, name)| (scope.unwrap_or(Scope::Session), name.to_lowercase()))
        .parse(input)
}

pub(super) fn scope(input: Tokens<'_>) -> Parsed<'_, Scope> {
    let global = value(Scope::Global, words("GLOBAL|PERSIST|PERSIST_ONLY"));
    alt((global, value(Scope::Session, words("SESSION|LOCAL")))).parse(input)
}

fn chain<'a>(
    input: Tokens<'a>,
    depth: usize,
    operators: &Operators,
    operand: fn(Tokens<'a>, usize) -> Parsed<'a, Expr>,
) -> Parsed<'a, Expr> {
    let (mut input, first) = operand(input, depth)?;
    let mut links = Vec::new();
    while let Some((rest, operator)) = one_of(input, operators) {
        let (rest, next) = operand(rest, depth)?;
        links.push((operator, next));
        input = rest;
    }
    Ok((input, if links.is_empty() { first } else { Expr::Chain(first.into(), links) }))
}

fn one_of<'a, T: Copy>(input: Tokens<'a>, table: &[(&'static str, T)]) -> Option<(Tokens<'a>, T)> {
    table.iter().find_map(|&(pattern, meaning)| Some((words(pattern)(input).ok()?.0, meaning)))
}

fn disjunction(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    chain(input, depth, &[("OR", Operator::Or)], conjunction)
}

fn conjunction(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    chain(input, depth, &[("AND", Operator::And)], predicate)
}

fn predicate(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    if let (rest, true) = has("NOT")(input)? {
        let (rest, inner) = predicate(rest, deeper(input, depth)?.1)?;
        return Ok((rest, Expr::Not(inner.into())));
    }
    let (input, left) = chain(input, depth, COMPARISONS, sum)?;
    let (rest, (is, negated)) = (has("IS"), has("NOT")).parse(input)?;
    let (rest, test) = if is {
        (words("NULL")(rest)?.0, Expr::IsNull(left.into()))
    } else if let (rest, true) = has("IN (")(rest)? {
        let (rest, choices) = arguments(rest, deeper(rest, depth)?.1)?;
        (rest, Expr::In(left.into(), choices))
    } else if let (rest, true) = has("LIKE")(rest)? {
        let (rest, pattern) = sum(rest, depth)?;
        (rest, Expr::binary(left, Operator::Like, pattern))
    } else {
        return Ok((input, left));
    };
    Ok((rest, if negated { Expr::Not(test.into()) } else { test }))
}

fn sum(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    chain(input, depth, &[("+", Operator::Add), ("-", Operator::Subtract)], product)
}

fn product(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    chain(input, depth, &[("*", Operator::Multiply), ("/", Operator::Divide)], operand)
}

fn operand(input: Tokens<'_>, depth: usize) -> Parsed<'_, Expr> {
    if let (rest, true) = has("-")(input)? {
        let (rest, inner) = operand(rest, deeper(input, depth)?.1)?;
        return Ok((rest, Expr::binary(Expr::Literal(0u64.into()), Operator::Subtract, inner)));
    }
    if let (rest, true) = has("(")(input)? {
        // A subquery without a table is only its value.
        let (rest, _) = has("SELECT")(rest)?;
        let (rest, inner) = disjunction(rest, deeper(input, depth)?.1)?;
        return Ok((words(")")(rest)?.0, inner));
    }
    if let (rest, true) = has("INTERVAL")(input)? {
        let (rest, count) = sum(rest, deeper(input, depth)?.1)?;
        let units =
            [("SECOND", 1), ("MINUTE", 60), ("HOUR", 3600), ("DAY", 86_400), ("WEEK", 604_800)];
        return match one_of(rest, &units) {
            Some((rest, seconds)) => Ok((rest, Expr::Interval(count.into(), seconds))),
            None => refuse(rest, "an interval is in SECOND, MINUTE, HOUR, DAY or WEEK"),
        };
    }
    if let (rest, true) = has("COUNT ( * )")(input)? {
        return Ok((rest, Expr::Call("COUNT".into(), vec![Expr::Literal(true.into())])));
    }
    if let Ok((rest, name)) = terminated(unreserved_identifier, words("(")).parse(input) {
        let (rest, arguments) = match has(")")(rest)? {
            (rest, true) => (rest, Vec::new()),
            (rest, false) => arguments(rest, deeper(input, depth)?.1)?,
        };
        return Ok((rest, Expr::Call(name.to_uppercase(), arguments)));
    }
    leaf(input)
}

fn leaf(input: Tokens<'_>) -> Parsed<'_, Expr> {
    let constant = |pattern, constant: Value| value(Expr::Literal(constant), words(pattern));
    let call = |name: &'static str| value(Expr::Call(name.into(), Vec::new()), words(name));
    alt((
        preceded(has("_utf8|_utf8mb3|_utf8mb4|_binary"), literal).map(Expr::Literal),
        constant("NULL", Value::Null),
        constant("TRUE", true.into()),
        constant("FALSE", false.into()),
        call("CURRENT_USER"),
        call("CURRENT_TIMESTAMP"),
        call("UTC_TIMESTAMP"),
        user_variable.map(Expr::User),
        system_variable.map(|(scope, name)| Expr::System(scope, name)),
        unreserved_identifier.map(Expr::Column),
    ))
    .parse(input)
}

/// What follows an opening parenthesis, through the closing one.
fn arguments(input: Tokens<'_>, depth: usize) -> Parsed<'_, Vec<Expr>> {
    let (rest, arguments) = list(|input| disjunction(input, depth))(input)?;
    Ok((words(")")(rest)?.0, arguments))
}

fn deeper(input: Tokens<'_>, depth: usize) -> Parsed<'_, usize> {
    match depth {
        MAX_DEPTH => refuse(input, "it nests more than 16 deep"),
        _ => Ok((input, depth + 1)),
    }
}

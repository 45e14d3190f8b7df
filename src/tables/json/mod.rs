//! MySQL's JSON holds more than its text shows: a date, a time or a binary value prints as a string.
//!
//! Only JSON_SEARCH, which finds real strings alone, tells them apart in the query that reads the
//! document. A *marked* document is the text with its type before each of them: `[date"2026-01-31"]`.

mod text;
mod write;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

pub(crate) use text::leaves;
use text::{Token, legs, tokens};
pub(crate) use write::Literal;

/// Every type that prints as a string matches one of these.
const PATTERNS: [&str; 2] = ["____-__-__", "%:%:%"];

/// The expressions that select the paths of a document's strings that could be taken for more.
pub(crate) fn searches(document: &str) -> [String; 2] {
    PATTERNS.map(|pattern| format!("JSON_SEARCH({document}, 'all', '{pattern}')"))
}

/// Marks a document as SELECT gives it, by what its [`searches`] found.
pub(crate) fn mark(document: Vec<u8>, found: &[Option<Vec<u8>>]) -> Result<Vec<u8>> {
    let Ok(text) = str::from_utf8(&document) else { return Ok(document) };
    if !tokens(text).any(|token| type_that_prints_as(token).is_some()) {
        return Ok(document);
    }
    let mut strings = BTreeSet::new();
    for paths in found.iter().flatten() {
        let paths: Vec<String> = match paths.first() {
            Some(b'[') => serde_json::from_slice(paths)?,
            _ => vec![serde_json::from_slice(paths)?],
        };
        strings.extend(paths.iter().map(|path| legs(path)));
    }

    let (mut marked, mut done, mut unseen) = (String::new(), 0, strings.clone());
    for (path, token) in leaves(text).filter(|(_, token)| token.text.starts_with('"')) {
        let path = legs(&path);
        unseen.remove(&path);
        if let Some(name) = type_that_prints_as(token).filter(|_| !strings.contains(&path)) {
            // 5.7 does not escape the line breaks in base64.
            marked.extend([&text[done..token.at], name, &token.text.replace('\n', "\\n")]);
            done = token.at + token.text.len();
        }
    }
    ensure!(unseen.is_empty(), "the server names a path that a JSON document lacks: {unseen:?}");
    Ok((marked + &text[done..]).into_bytes())
}

fn type_that_prints_as(token: Token<'_>) -> Option<&'static str> {
    let content = token.text.strip_prefix('"')?.strip_suffix('"')?;
    let has_shape = |content: &str, shape: &str| {
        content
            .bytes()
            .map(|byte| if byte.is_ascii_digit() { b'0' } else { byte })
            .eq(shape.bytes())
    };
    let is_time = |shape| has_shape(content.strip_prefix('-').unwrap_or(content), shape);
    match content {
        _ if has_shape(content, "0000-00-00") => Some("date"),
        _ if has_shape(content, "0000-00-00 00:00:00.000000") => Some("timestamp"),
        _ if is_time("00:00:00.000000") || is_time("000:00:00.000000") => Some("time"),
        _ => content.strip_prefix("base64:type")?.contains(':').then_some("binary"),
    }
}

/// Whether two documents differ only as 1.0 does from 1.
pub(crate) fn same_but_for_whole_doubles(first: &[u8], second: &[u8]) -> bool {
    fn bare(text: &str) -> impl Iterator<Item = &str> {
        tokens(text).map(|token| token.text.strip_suffix(".0").unwrap_or(token.text))
    }
    match (str::from_utf8(first), str::from_utf8(second)) {
        (Ok(first), Ok(second)) => bare(first).eq(bare(second)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(document: &str, paths: &str) -> Result<String> {
        Ok(String::from_utf8(mark(document.into(), &[None, Some(paths.into())])?)?)
    }

    #[test]
    fn only_what_the_server_did_not_find_is_marked() {
        let document =
            r#"{"": "2026-01-31", "2026-01-31": ["2026-01-31", "a:b:c", "-01:02:03.000000"]}"#;
        assert_eq!(
            marked(document, r#"["$.", "$.\"2026-01-31\"[1]"]"#).unwrap(),
            r#"{"": "2026-01-31", "2026-01-31": [date"2026-01-31", "a:b:c", time"-01:02:03.000000"]}"#
        );
        assert!(marked(document, r#""$.elsewhere""#).is_err());
    }

    #[test]
    fn only_numbers_may_lose_their_point_zero() {
        let same = same_but_for_whole_doubles;
        assert!(same(br#"{"a\"": [1.0, -0.0], "b": 2.0}"#, br#"{"a\"": [1, -0], "b": 2}"#));
        assert!(!same(b"[1.05]", b"[15]"));
        assert!(!same(br#"["\"1.0, 2"]"#, br#"["\"1, 2"]"#));
    }
}

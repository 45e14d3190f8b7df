//! What MySQL's JSON holds that its text does not show.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use crate::tables::column::{Column, hex_literal, text_literal};
use crate::tables::session::Session;

/// SQL for the document `text`, which the row at `from_where` has in `column`.
///
/// A decimal would come back from its text as a double, and a date or a blob as a string. So the
/// server is asked for the type of each value that might be one.
pub(super) async fn exact_literal(
    session: &mut Session,
    column: &Column,
    from_where: &str,
    text: &[u8],
) -> Result<String> {
    let literal = column.literal(Some(text));
    let mut doubtful = Vec::new();
    if let Ok(document) = serde_json::from_slice(text) {
        find_doubtful(document, "$".into(), &mut doubtful);
    }
    if doubtful.is_empty() {
        return Ok(literal);
    }
    let type_at = |(path, _): &(String, _)| {
        format!("IFNULL(JSON_TYPE(JSON_EXTRACT({}, {})), '')", column.quoted(), text_literal(path))
    };
    let types: Vec<_> = doubtful.iter().map(type_at).collect();
    let sql = format!("SELECT CONCAT_WS(',', {}) {from_where} LIMIT 1", types.join(", "));
    let types = session.rows(&sql).await?.pop().map(|row| row.text(0)).unwrap_or_default();

    let mut replacements = String::new();
    for ((path, value), kind) in doubtful.iter().zip(types.split(',')) {
        if let Some(sql) = typed(kind, value) {
            replacements += &format!(", {}, {sql}", text_literal(path));
        }
    }
    Ok(if replacements.is_empty() {
        literal
    } else {
        format!("JSON_REPLACE({literal}{replacements})")
    })
}

/// Collects the path and text of each value that could have a type that JSON lacks.
fn find_doubtful<'a>(value: &'a RawValue, path: String, found: &mut Vec<(String, &'a str)>) {
    let text = value.get();
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        for (name, member) in members {
            find_doubtful(member, format!("{path}.{}", serde_json::Value::String(name)), found);
        }
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        for (index, item) in items.into_iter().enumerate() {
            find_doubtful(item, format!("{path}[{index}]"), found);
        }
    } else {
        let made_of =
            |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_digit() || marks.contains(c));
        let decimal = made_of(text, "-.") && (text.contains('.') || text.len() > 18);
        let temporal = text.len() >= 12 && text.starts_with('"') && made_of(text, "\"-:. ");
        if decimal || temporal || text.starts_with("\"base64:type") {
            found.push((path, text));
        }
    }
}

fn typed(kind: &str, text: &str) -> Option<String> {
    let cast = |to: &str| Some(format!("CAST({} AS {to})", text_literal(text.trim_matches('"'))));
    match kind {
        "DECIMAL" => Some(text.into()),
        "DATE" => cast("DATE"),
        "TIME" => cast("TIME(6)"),
        "DATETIME" | "TIMESTAMP" => cast("DATETIME(6)"),
        "BLOB" | "OPAQUE" | "BIT" => {
            let encoded = text.trim_matches('"').rsplit(':').next()?.replace("\\n", "");
            Some(hex_literal(&BASE64_STANDARD.decode(encoded).ok()?))
        }
        _ => None,
    }
}

/// Whether two documents differ only as 1.0 does from 1.
pub(super) fn same_but_for_whole_doubles(first: &[u8], second: &[u8]) -> bool {
    without_point_zero(first) == without_point_zero(second)
}

fn without_point_zero(json: &[u8]) -> Vec<u8> {
    let (mut kept, mut in_string, mut rest) = (Vec::new(), false, json);
    loop {
        let (keep, skip) = match rest {
            [] => return kept,
            [b'\\', _, ..] => (2, 2),
            [b'.', b'0'] | [b'.', b'0', b',' | b']' | b'}', ..] if !in_string => (0, 2),
            [byte, ..] => {
                in_string ^= *byte == b'"';
                (1, 1)
            }
        };
        kept.extend(&rest[..keep]);
        rest = &rest[skip..];
    }
}

#[cfg(test)]
mod tests {
    use super::same_but_for_whole_doubles as same;

    #[test]
    fn only_numbers_may_lose_their_point_zero() {
        assert!(same(br#"{"a\"": [1.0, -0.0], "b": 2.0}"#, br#"{"a\"": [1, -0], "b": 2}"#));
        assert!(!same(b"[1.05]", b"[15]"));
        assert!(!same(br#"["\"1.0, 2"]"#, br#"["\"1, 2"]"#));
    }
}

//! JSON documents whose numbers would not survive being parsed as text.
//!
//! MySQL's parser makes a DOUBLE of every DECIMAL, and can miss the last digit of a DOUBLE. Such
//! a number goes as an SQL literal instead, and its containers as calls that build them.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::tables::column::text_literal;

/// Up to this many digits, any parser gets a double right.
const SAFE_DIGITS: usize = 15;

/// SQL for a document as SELECT gives it, unless its text will do.
pub(super) fn expression(document: &[u8]) -> Option<String> {
    str::from_utf8(document).ok().filter(|text| has_delicate_number(text)).and_then(build)
}

fn build(text: &str) -> Option<String> {
    Some(match text.bytes().next()? {
        _ if !has_delicate_number(text) => format!("CAST({} AS JSON)", text_literal(text)),
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let items: Option<Vec<_>> = items.iter().map(|item| build(item.get())).collect();
            format!("JSON_ARRAY({})", items?.join(", "))
        }
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let member = |(key, value): (&String, &&RawValue)| {
                Some(format!("{}, {}", text_literal(key), build(value.get())?))
            };
            let members: Option<Vec<_>> = members.iter().map(member).collect();
            format!("JSON_OBJECT({})", members?.join(", "))
        }
        // In SQL, only an exponent makes a number a DOUBLE.
        _ if !text.contains('e') && !is_decimal(text) => format!("CAST({text}e0 AS JSON)"),
        _ => format!("CAST({text} AS JSON)"),
    })
}

fn has_delicate_number(text: &str) -> bool {
    let (mut in_string, mut escaped) = (false, false);
    let ends_number = |character: char| {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        in_string || !matches!(character, '0'..='9' | '-' | '+' | '.' | 'e')
    };
    let mut numbers = text.split(ends_number).filter(|word| word.ends_with(char::is_numeric));
    numbers.any(|number| match number.parse::<i128>() {
        Ok(whole) => !(i64::MIN.into()..=u64::MAX.into()).contains(&whole),
        Err(_) => number.len() > SAFE_DIGITS || number.contains('e') || is_decimal(number),
    })
}

/// Whether no double prints as this number, which has no exponent.
fn is_decimal(number: &str) -> bool {
    let Ok(double) = number.parse::<f64>() else { return false };
    let is_printed_plainly = double == 0.0 || (1e-15..1e15).contains(&double.abs());
    !is_printed_plainly || double.to_string() != number.strip_suffix(".0").unwrap_or(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbers_that_text_would_change_are_spelled_as_sql() {
        assert_eq!(expression(br#"{"a\"1.50": [true, 1.5, 2.0, -7, "\\", "1.50"]}"#), None);
        assert_eq!(
            expression(br#"{"a": [1.50, 0.30000000000000004, null]}"#).unwrap(),
            "JSON_OBJECT('a', JSON_ARRAY(CAST(1.50 AS JSON), CAST(0.30000000000000004e0 AS JSON), \
             CAST('null' AS JSON)))"
        );
    }
}

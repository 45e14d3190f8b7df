//! Rows as JSON objects, for people.

use serde_json::Value as Json;

use super::convert;
use crate::change::{Cell, Column, Image, Table, Value};
use crate::pipeline::literal;

/// How many characters of a value a message shows.
pub(super) const BRIEF: usize = 80;

/// The row's key, or all of it if there is none.
pub(super) fn key(table: &Table, image: &Image<'_>) -> String {
    let is_key = |at| table.primary_key.iter().any(|part| part.column == at);
    object(table, image, BRIEF, |at| table.primary_key.is_empty() || is_key(at))
}

pub(super) fn row(table: &Table, image: &Image<'_>, longest: usize) -> String {
    object(table, image, longest, |_| true)
}

fn object(
    table: &Table,
    image: &Image<'_>,
    longest: usize,
    wanted: impl Fn(usize) -> bool,
) -> String {
    let cells = table.columns.iter().zip(image.cells()).enumerate();
    let fields = cells.filter(|(at, _)| wanted(*at)).filter_map(|(_, (column, cell))| {
        let value = match cell {
            Cell::Absent | Cell::JsonDiff(_) => return None,
            Cell::Null => Json::Null,
            Cell::Value(raw) => value(column, raw),
        };
        let is_hidden = column.name.is_empty() || column.name.starts_with("!hidden!");
        (!is_hidden).then_some((column.name.as_str(), value))
    });
    braces(fields, longest)
}

/// Keeps the columns' order, which a map would not.
pub(super) fn braces<'a>(fields: impl Iterator<Item = (&'a str, Json)>, longest: usize) -> String {
    let field = |(name, mut value)| {
        if let Json::String(text) = &mut value
            && let Some((end, _)) = text.char_indices().nth(longest)
        {
            text.replace_range(end.., "…");
        }
        format!("{}: {value}", Json::from(name))
    };
    format!("{{{}}}", fields.map(field).collect::<Vec<_>>().join(", "))
}

pub(super) fn hexadecimal(bytes: &[u8]) -> Json {
    format!("0x{}", hex::encode(bytes)).into()
}

fn value(column: &Column, raw: &[u8]) -> Json {
    let text = |bytes: &[u8]| {
        let charset = convert::charset(column).filter(|charset| !charset.is_binary());
        Some(charset?.decode(bytes)?.into_owned())
    };
    let member = |number: usize| text(column.members.get(number)?);
    let mut printed = Vec::new();
    match column.kind.decode(raw, column.unsigned == Some(true)) {
        Ok(Value::Int(number)) => return number.into(),
        Ok(Value::UInt(number) | Value::Bit(number)) => return number.into(),
        Ok(Value::Year(year)) => return year.into(),
        Ok(Value::Float(number)) => return number.into(),
        Ok(Value::Double(number)) => return number.into(),
        Ok(Value::Enum(number)) => {
            return usize::from(number).checked_sub(1).and_then(member).unwrap_or_default().into();
        }
        Ok(Value::Set(bits)) => {
            let members = (0..64).filter(|bit| bits >> bit & 1 == 1).filter_map(member);
            return members.collect::<Vec<_>>().join(",").into();
        }
        Ok(Value::Bytes(_) | Value::Geometry(_) | Value::Vector(_)) | Err(_) => {
            let text = text(raw).filter(|_| convert::is_string(column.kind));
            return text
                .map_or_else(|| hexadecimal(&convert::whole_string(raw, column)), Json::from);
        }
        Ok(Value::Json(document)) if document.write_text(&mut printed).is_err() => {
            return hexadecimal(raw);
        }
        Ok(Value::Json(_)) => {}
        Ok(other) => literal::value(&mut printed, other, None),
    }
    String::from_utf8_lossy(&printed).trim_matches('\'').into()
}

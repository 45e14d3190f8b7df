//! Rows as JSON objects, for people. In a message, each must be marked with `sensitive::mark`.

use binrelay_protocol::event::ColumnType;
use serde_json::Value as Json;

use crate::change::{Cell, Cells, ColumnFormat, Image};
use crate::schema::{Column, Table};

/// How many characters of a value a message shows.
pub(crate) const BRIEF: usize = 80;

/// The row's key, or all of it if there is none.
pub(crate) fn key(table: &Table, image: &Image<'_>) -> String {
    let is_key = |at| table.primary_key.iter().any(|part| part.column == at);
    object(table, image, BRIEF, |at| table.primary_key.is_empty() || is_key(at))
}

pub(crate) fn row(table: &Table, image: &Image<'_>, longest: usize) -> String {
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
        let is_hidden = column.name.is_empty() || column.is_hidden();
        (!is_hidden).then_some((column.name.as_str(), value))
    });
    braces(fields, longest)
}

/// Keeps the columns' order, which a map would not.
pub(crate) fn braces<'a>(fields: impl Iterator<Item = (&'a str, Json)>, longest: usize) -> String {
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

pub(crate) fn hexadecimal(bytes: &[u8]) -> Json {
    format!("0x{}", hex::encode(bytes)).into()
}

fn value(column: &Column, raw: &[u8]) -> Json {
    use ColumnType as T;
    let written = |format: ColumnFormat| {
        let mut text = Vec::new();
        match column.kind {
            T::Int { .. } | T::Bit { .. } | T::Year | T::Float | T::Double => {
                format.write_json(&mut text, raw, &mut Vec::new()).ok()?;
                serde_json::from_slice(&text).ok()
            }
            T::Geometry | T::Vector => None,
            kind if kind.is_string() && column.is_binary() => None,
            _ => format
                .write_plain(&mut text, raw)
                .ok()?
                .then(|| String::from_utf8_lossy(&text).into()),
        }
    };
    let value = ColumnFormat::new(column).ok().and_then(written);
    value.unwrap_or_else(|| hexadecimal(&column.whole_string(raw)))
}

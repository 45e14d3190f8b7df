//! The key of a row, and the keys of a table.
//!
//! In a name, `%` and the separator that follows it are percent-encoded, so a key's prefix is one
//! table's alone. The same goes for `%` and `:` in the parts of a primary key of several columns.

use binrelay_protocol::Malformed;
use percent_encoding::{percent_decode, percent_encode_byte};

use crate::change::{Cell, Cells, TableFormat};
use crate::config::{KeyPiece, KeyTemplate};

const BETWEEN_PARTS: u8 = b':';
/// Marks text that stands as it is stored. It is in no UTF-8, so no other text gives the same key.
const UNCONVERTED: u8 = 0xff;

fn write_escaped(out: &mut Vec<u8>, text: &[u8], separator: Option<u8>) {
    for &byte in text {
        if byte == b'%' || Some(byte) == separator {
            out.extend_from_slice(percent_encode_byte(byte).as_bytes())
        } else {
            out.push(byte)
        }
    }
}

/// The separator after the piece at `at`.
fn separator(template: &KeyTemplate, at: usize) -> Option<u8> {
    match template.prefix.get(at + 1)? {
        KeyPiece::Text(text) => text.bytes().next(),
        _ => None,
    }
}

/// What comes before the primary key, or if `table` is `None`, before the table's name.
pub(crate) fn prefix(template: &KeyTemplate, database: &str, table: Option<&str>) -> Vec<u8> {
    let mut out = Vec::new();
    for (at, piece) in template.prefix.iter().enumerate() {
        let name = match (piece, table) {
            (KeyPiece::Text(text), _) => {
                out.extend_from_slice(text.as_bytes());
                continue;
            }
            (KeyPiece::Database, _) => database,
            (KeyPiece::Table, Some(table)) => table,
            (KeyPiece::Table, None) => break,
        };
        write_escaped(&mut out, name.as_bytes(), separator(template, at));
    }
    out
}

pub(crate) fn suffix(template: &KeyTemplate) -> &[u8] {
    template.suffix.as_deref().unwrap_or_default().as_bytes()
}

/// A `SCAN` pattern for the keys that start and end so.
pub(crate) fn pattern(prefix: &[u8], suffix: &[u8]) -> Vec<u8> {
    let literal =
        |text: &[u8]| -> Vec<u8> { text.iter().flat_map(|&byte| [b'\\', byte]).collect() };
    [literal(prefix), literal(suffix)].join(&b'*')
}

/// The table of `database` that `key` belongs to, if the template names tables.
pub(crate) fn table_of(template: &KeyTemplate, database: &str, key: &[u8]) -> Option<String> {
    let at = template.prefix.iter().position(|piece| *piece == KeyPiece::Table)?;
    let rest = key.strip_prefix(&prefix(template, database, None)[..])?;
    let name = rest.split(|&byte| Some(byte) == separator(template, at)).next()?;
    let table = percent_decode(name).decode_utf8().ok()?;
    let rest = key.strip_prefix(&prefix(template, database, Some(&table))[..])?;
    (rest.is_empty() || template.suffix.is_some()).then(|| table.into_owned())
}

/// Appends the primary key, taking each column from the first of `images` that has it.
///
/// Returns false if none has one of them.
pub(crate) fn write_primary_key<'a>(
    out: &mut Vec<u8>,
    format: &TableFormat,
    images: &[Option<impl Cells<'a>>],
    scratch: &mut Vec<u8>,
) -> Result<bool, Malformed> {
    let parts = &format.table.primary_key;
    for (at, part) in parts.iter().enumerate() {
        let mut cells = images.iter().flatten().map(|image| image.cell(part.column));
        let Some(Cell::Value(raw)) = cells.find(|cell| *cell != Cell::Absent) else {
            return Ok(false);
        };
        if at > 0 {
            out.push(BETWEEN_PARTS);
        }
        scratch.clear();
        if !format.columns[part.column].write_plain(scratch, raw)? {
            out.push(UNCONVERTED);
        }
        match parts.len() {
            1 => out.extend_from_slice(scratch),
            _ => write_escaped(out, scratch, Some(BETWEEN_PARTS)),
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_key_belongs_to_one_table_whatever_the_names(
            template in prop::sample::select(&["{db}:{table}:{pk}", "x{table}_{db}.{pk}!"][..]),
            names in prop::array::uniform4("[a_:.%3A]{1,3}"),
            primary_key in "[a_:.%]{0,4}",
        ) {
            let template: KeyTemplate = template.parse().unwrap();
            let [database, table, other_database, other_table] = &names;
            let key = [prefix(&template, database, Some(table)), primary_key.into()].concat();
            prop_assert_eq!(table_of(&template, database, &key), Some(table.clone()));
            let is_others = key.starts_with(&prefix(&template, other_database, Some(other_table)));
            prop_assert_eq!(is_others, (database, table) == (other_database, other_table));
        }
    }
}

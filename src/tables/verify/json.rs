//! SQL for a JSON document that a repair writes.

use anyhow::Result;

use crate::tables::column::{Column, text_literal};
use crate::tables::json::{Literal, leaves};
use crate::tables::session::Session;

/// SQL for the marked `document`, which the row at `from_where` has in `column`.
///
/// A DECIMAL can print as a DOUBLE does, so the source is asked for the type of each fraction.
pub(super) async fn exact_literal(
    source: &mut Session,
    column: &Column,
    from_where: &str,
    document: &[u8],
    target_version: u16,
) -> Result<String> {
    let literal = Literal::of(document, target_version)
        .map_or_else(|| column.literal(Some(document)), |literal| literal.sql);
    let text = str::from_utf8(document).unwrap_or_default();
    // 5.7 takes no path with an empty name.
    let has_5_7 = source.major_version().min(target_version) < 8;
    let fractions: Vec<_> =
        leaves(text, |token| token.text.contains('.') && !token.text.contains(['"', 'e']))
            .filter(|(path, _)| !(has_5_7 && path.contains(".\"\"")))
            .map(|(path, token)| (text_literal(&path), token.text))
            .collect();
    if fractions.is_empty() {
        return Ok(literal);
    }
    let type_at = |(path, _): &(_, _)| {
        format!("IFNULL(JSON_TYPE(JSON_EXTRACT({}, {path})), '')", column.quoted())
    };
    let types: Vec<_> = fractions.iter().map(type_at).collect();
    let sql = format!("SELECT CONCAT_WS(',', {}) {from_where} LIMIT 1", types.join(", "));
    let types = source.rows(&sql).await?.pop().map(|row| row.text(0)).unwrap_or_default();

    let decimals = fractions.iter().zip(types.split(',')).filter(|(_, kind)| *kind == "DECIMAL");
    let replacements: String =
        decimals.map(|((path, number), _)| format!(", {path}, {number}")).collect();
    Ok(if replacements.is_empty() {
        literal
    } else {
        format!("JSON_REPLACE({literal}{replacements})")
    })
}

//! SQL for a JSON document that a repair writes.

use anyhow::Result;
use binrelay_protocol::quote;

use crate::client::{Feature, Features, Session};
use crate::tables::Field;
use crate::tables::json::{Literal, leaves};

/// SQL for the marked `document`, which the row at `from_where` has in `column`.
///
/// A DECIMAL can print as a DOUBLE does, so the source is asked for the type of each fraction.
pub(super) fn exact_literal(
    source: &mut Session,
    column: &Field,
    from_where: &str,
    document: &[u8],
    target: Features,
) -> Result<String> {
    let literal = Literal::of(document, target)
        .map_or_else(|| column.literal(Some(document)), |literal| literal.sql);
    let text = str::from_utf8(document).unwrap_or_default();
    // 5.7 takes no path with an empty name.
    let has_5_7 = !source.has(Feature::JsonTable) || !target.has(Feature::JsonTable);
    let fractions: Vec<_> =
        leaves(text, |token| token.text.contains('.') && !token.text.contains(['"', 'e']))
            .filter(|(path, _)| !(has_5_7 && path.contains(".\"\"")))
            .map(|(path, token)| (quote::text(&path), token.text))
            .collect();
    if fractions.is_empty() {
        return Ok(literal);
    }
    let type_at = |(path, _): &(_, _)| {
        format!("IFNULL(JSON_TYPE(JSON_EXTRACT({}, {path})), '')", column.quoted())
    };
    let types: Vec<_> = fractions.iter().map(type_at).collect();
    let sql = format!("SELECT CONCAT_WS(',', {}) {from_where} LIMIT 1", types.join(", "));
    let types = source.rows(&sql)?.pop().map(|row| row.text(0).to_owned()).unwrap_or_default();

    let decimals = fractions.iter().zip(types.split(',')).filter(|(_, kind)| *kind == "DECIMAL");
    let replacements: String =
        decimals.map(|((path, number), _)| format!(", {path}, {number}")).collect();
    Ok(if replacements.is_empty() {
        literal
    } else {
        format!("JSON_REPLACE({literal}{replacements})")
    })
}

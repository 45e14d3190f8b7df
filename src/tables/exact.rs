//! Selecting whole rows so that two values read the same only if they are the same.

use anyhow::{Context, Result};

use super::field::{Field, Form};
use super::json;
use crate::client::Datum;

/// The expressions to select. A JSON column takes several.
pub(crate) fn expressions(columns: &[Field]) -> impl Iterator<Item = String> {
    columns.iter().flat_map(|column| {
        let searches = (column.form == Form::Json).then(|| json::searches(&column.quoted()));
        [column.read()].into_iter().chain(searches.into_iter().flatten())
    })
}

/// Leaves a value for each column at the start of a row that begins with their [`expressions`].
pub(crate) fn fold(columns: &[Field], row: &mut Vec<Datum>) -> Result<()> {
    for (at, column) in columns.iter().enumerate().filter(|(_, column)| column.form == Form::Json) {
        let found: Vec<_> = row.drain(at + 1..=at + json::SEARCHES).collect();
        let marked = row[at].take().map(|document| json::mark(document, &found)).transpose();
        row[at] = marked.with_context(|| format!("cannot read column {}", column.name))?;
    }
    Ok(())
}

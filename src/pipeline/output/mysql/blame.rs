//! Says which row the target refused, and what is in its way.

use std::sync::Arc;

use binrelay_protocol::event::RowsKind;
use binrelay_protocol::gtid::Gtid;

use super::key;
use super::lanes::RowChange;
use super::layout::Layout;
use super::server::{Server, code};
use super::show::{self, BRIEF};
use crate::change::{Image, KeyPart};
use crate::client::ClientError;
use crate::pipeline::{Failure, literal};

const MISSING_ROW: u16 = 1032;
const DUPLICATE_KEY: u16 = 1062;
const HAS_CHILDREN: u16 = 1451;
const HAS_NO_PARENT: u16 = 1452;

/// A row that was sent by itself.
pub(super) struct Suspect {
    gtid: Gtid,
    layout: Arc<Layout>,
    kind: RowsKind,
    /// Each as its bitmap and its bytes.
    before: Option<(Vec<u8>, Vec<u8>)>,
    after: Option<(Vec<u8>, Vec<u8>)>,
    shows_rows: bool,
}

impl Suspect {
    pub fn new(change: &RowChange<'_>, gtid: Gtid, shows_rows: bool) -> Self {
        let copy = |image: Image<'_>| (image.present().to_vec(), image.bytes().to_vec());
        Self {
            gtid,
            layout: change.layout.clone(),
            kind: change.kind(),
            before: change.before.map(copy),
            after: change.after.filter(|_| change.partial.is_none()).map(copy),
            shows_rows,
        }
    }

    pub fn blame(&self, server: &mut Server, error: &ClientError) -> Failure {
        let table = &self.layout.table;
        let [before, after] = [&self.before, &self.after].map(|image| {
            image.as_ref().and_then(|(present, bytes)| Image::stored(table, present, bytes).ok())
        });
        let key = before.or(after).map(|image| show::key(table, &image)).unwrap_or_default();
        let verb = match self.kind {
            RowsKind::Insert => "insert",
            RowsKind::Delete => "delete",
            _ => "update",
        };
        let mut problem =
            format!("the {verb} of {key} in {}.{} failed: {error}", table.database, table.name);
        if self.shows_rows
            && let Some(row) = after.or(before)
        {
            problem += &format!("; the incoming row is {}", show::row(table, &row, BRIEF));
            let obstacle = match (code(error), before) {
                (Some(DUPLICATE_KEY), _) => self.duplicate(server, before, &row),
                (Some(HAS_CHILDREN), Some(before)) => self.child(server, &before),
                _ => None,
            };
            problem.extend(obstacle.map(|row| format!(", and in its way is {row}")));
        }
        let fix = match code(error) {
            Some(MISSING_ROW) => "the target lacks that row, so put it there",
            Some(DUPLICATE_KEY) => "change or delete the target's row that has that key",
            Some(HAS_CHILDREN) => "delete or move the target's rows that refer to it",
            Some(HAS_NO_PARENT) => "the target lacks the parent row, so put it there",
            _ => "mend that at the target",
        };
        Failure::halt(format!("{problem}; {fix}")).blaming(self.gtid)
    }

    /// Another row that has one of `after`'s unique keys.
    fn duplicate(
        &self,
        server: &mut Server,
        before: Option<Image<'_>>,
        after: &Image<'_>,
    ) -> Option<String> {
        let Layout { table, schema, .. } = &*self.layout;
        let matching = |parts: &[KeyPart], image: &Image<'_>| {
            let names = parts.iter().map(|part| table.columns[part.column].name.as_str());
            Some(format!("({}) = {}", key::list(names), key::tuple(table, parts, image)?))
        };
        let keys = schema.unique_keys.iter().filter(|key| !key.parts.is_empty());
        let any: Vec<_> = keys.filter_map(|key| matching(&key.parts, after)).collect();
        let itself = before.and_then(|before| matching(&table.primary_key, &before));
        let condition =
            format!("({}) AND NOT ({})", any.join(" OR "), itself.unwrap_or("0".into()));
        first_row(server, &table.database, &table.name, &condition)
    }

    /// A row that refers to `parent`.
    fn child(&self, server: &mut Server, parent: &Image<'_>) -> Option<String> {
        let table = &self.layout.table;
        let columns = server.run(format!(
            "SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name \
             FROM information_schema.key_column_usage WHERE referenced_table_schema = {} \
             AND referenced_table_name = {} ORDER BY 1, 2, 3, ordinal_position",
            literal::text(&table.database),
            literal::text(&table.name)
        ));
        columns.ok()?.rows.chunk_by(|a, b| a.0[..3] == b.0[..3]).find_map(|foreign_key| {
            let part = |name: &str| {
                let column = table.columns.iter().position(|column| column.name == name)?;
                Some(KeyPart { column, prefix: 0 })
            };
            let parts: Option<Vec<_>> = foreign_key.iter().map(|each| part(each.text(4))).collect();
            let names = key::list(foreign_key.iter().map(|each| each.text(3)));
            let condition = format!("({names}) = {}", key::tuple(table, &parts?, parent)?);
            first_row(server, foreign_key[0].text(0), foreign_key[0].text(1), &condition)
        })
    }
}

fn first_row(server: &mut Server, database: &str, table: &str, condition: &str) -> Option<String> {
    let name = format!("{}.{}", literal::name(database), literal::name(table));
    let found = server.run(format!("SELECT * FROM {name} WHERE {condition} LIMIT 1")).ok()?;
    let values = found.rows.first()?.0.iter().map(|value| match value.as_deref() {
        None => serde_json::Value::Null,
        Some(bytes) => str::from_utf8(bytes).map_or_else(|_| show::hexadecimal(bytes), Into::into),
    });
    let row = show::braces(found.columns.iter().map(String::as_str).zip(values), BRIEF);
    Some(format!("{row} of {database}.{table}"))
}

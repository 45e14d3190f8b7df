//! A source's table beside the target's: how their schemas differ, and what can be compared.

use std::collections::BTreeSet;

use crate::tables::column::{Column, Kind, Value};
use crate::tables::json;
use crate::tables::key::Key;
use crate::tables::schema::Table;

/// Two tables cut down to the columns that can be compared, in the same order and read the same
/// way, with a key only if both have it.
#[derive(Debug)]
pub(super) struct Pair {
    pub source: Table,
    pub target: Table,
    /// The differences that can change what is stored or which row a change finds.
    pub differences: Vec<String>,
    /// Whether a row of the source says all that there is to say about one of the target.
    pub complete: bool,
    /// One server is 5.7, which prints the JSON number 1.0 as 1, and the other is not.
    pub json_prints_differently: bool,
}

impl Pair {
    pub fn new(source: &Table, target: &Table, json_prints_differently: bool) -> Self {
        let mut pair = Self {
            source: Table { columns: Vec::new(), key: None, ..source.clone() },
            target: Table { columns: Vec::new(), key: None, ..target.clone() },
            differences: Vec::new(),
            complete: true,
            json_prints_differently,
        };
        pair.match_columns(source, target);
        pair.match_keys(source, target);
        pair
    }

    /// Whether the target's columns take each of the source's values as it is.
    pub fn has_same_types(&self) -> bool {
        self.source.columns.iter().zip(&self.target.columns).all(|(ours, theirs)| {
            (&ours.sql_type, &ours.charset) == (&theirs.sql_type, &theirs.charset)
                && (theirs.nullable || !ours.nullable)
        })
    }

    /// Whether two values of the column at `index` are the same.
    pub fn same(&self, index: usize, source: &Value, target: &Value) -> bool {
        let is_json =
            self.source.columns.get(index).is_some_and(|column| column.kind == Kind::Json);
        match (source, target) {
            _ if source == target => true,
            (Some(source), Some(target)) if is_json && self.json_prints_differently => {
                json::same_but_for_whole_doubles(source, target)
            }
            _ => false,
        }
    }

    fn match_columns(&mut self, source: &Table, target: &Table) {
        for ours in &source.columns {
            let name = &ours.name;
            let Some(theirs) = target.column(name) else {
                self.differences.push(format!("column {name} is missing from the target"));
                continue;
            };
            let comparable = ours.kind == theirs.kind;
            if definition(ours) != definition(theirs) {
                self.differences.push(format!(
                    "column {name} is {} on the source and {} on the target{}",
                    definition(ours),
                    definition(theirs),
                    if comparable { "" } else { ", so its values were not compared" },
                ));
            }
            if comparable {
                let (large, as_utf8mb4) =
                    (ours.large || theirs.large, ours.charset != theirs.charset);
                let by_number = ours.by_number && ours.sql_type == theirs.sql_type;
                self.source.columns.push(Column { large, as_utf8mb4, by_number, ..ours.clone() });
                self.target.columns.push(Column { large, as_utf8mb4, by_number, ..theirs.clone() });
            }
        }
        for extra in target.columns.iter().filter(|column| source.column(&column.name).is_none()) {
            self.differences.push(format!("column {} is only on the target", extra.name));
        }
        let places = source.columns.iter().filter_map(|column| target.position(&column.name));
        if !places.is_sorted() {
            self.differences.push("the columns are in another order on the target".into());
        }
        self.complete =
            [source, target].iter().all(|table| table.columns.len() == self.source.columns.len());
    }

    fn match_keys(&mut self, source: &Table, target: &Table) {
        let described = |table: &Table| {
            let computed =
                table.unique_expressions.iter().map(|parts| format!("unique key ({parts})"));
            table.unique.iter().map(describe).chain(computed).collect::<BTreeSet<_>>()
        };
        let (ours, theirs) = (described(source), described(target));
        for (side, keys) in [("missing from", &ours - &theirs), ("only on", &theirs - &ours)] {
            self.differences.extend(keys.iter().map(|key| format!("{key} is {side} the target")));
        }
        self.complete &= ours == theirs;

        let Some(ours) = &source.key else { return };
        let mut candidates = target.key.iter().chain(&target.unique);
        let Some(theirs) = candidates.find(|key| describe(key) == describe(ours)) else { return };
        let parts = || ours.parts.iter().zip(&theirs.parts);
        let same_values = parts().all(|(ours, theirs)| {
            let (ours, theirs) = (&ours.column, &theirs.column);
            let same_numbers =
                ours.sql_type == theirs.sql_type || !ours.by_number && !theirs.by_number;
            ours.kind == theirs.kind
                && ours.charset == theirs.charset
                && same_numbers
                && !theirs.nullable
        });
        if !same_values {
            return;
        }
        // A range must hold the same rows on both sides.
        let same_order = parts().take_while(|(ours, theirs)| {
            let by_number = matches!(ours.column.kind, Kind::Enum | Kind::Set);
            ours.descending == theirs.descending
                && ours.column.collation == theirs.column.collation
                && (!by_number || ours.column.sql_type == theirs.column.sql_type)
        });
        let ordered = same_order.count().min(ours.ordered).min(theirs.ordered);
        self.source.key = Some(Key { ordered, ..ours.clone() });
        self.target.key = Some(Key { ordered, ..theirs.clone() });
    }
}

fn definition(column: &Column) -> String {
    let words = [
        column.sql_type.as_str(),
        column.collation.as_str(),
        if column.generated { "GENERATED" } else { "" },
        if column.nullable { "" } else { "NOT NULL" },
    ];
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Without the index's name, which does not matter.
fn describe(key: &Key) -> String {
    let parts = key.parts.iter().map(|part| match part.prefix {
        Some(length) => format!("{}({length})", part.column.name.to_lowercase()),
        None => part.column.name.to_lowercase(),
    });
    let kind = if key.index == "PRIMARY" { "primary" } else { "unique" };
    format!("{kind} key ({})", parts.collect::<Vec<_>>().join(", "))
}

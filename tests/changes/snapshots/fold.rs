//! A consumer that keeps tables and knows no SQL.

use std::collections::BTreeMap;

use binrelay_sandbox::{Mysql, Session};

use crate::{Change, Image, fetch};

/// Each value as JSON.
type Row = BTreeMap<String, String>;

/// It takes a change only if it has the row before, so a gap or a repeat shows at once.
#[derive(Clone, Default)]
pub struct Fold(BTreeMap<(String, String), BTreeMap<Row, usize>>);

impl Fold {
    pub fn apply(&mut self, change: &Change) {
        let Some(table) = change.source.table.clone() else { return };
        let rows = self.0.entry((change.source.db.clone(), table)).or_default();
        let row = |image: &Image| image.iter().map(|(k, v)| (k.clone(), v.get().into())).collect();
        if change.op == "t" {
            rows.clear();
        }
        if let Some(before) = change.before.as_ref().map(row) {
            match rows.get_mut(&before) {
                Some(1) => drop(rows.remove(&before)),
                Some(count) => *count -= 1,
                None => panic!(
                    "it lacks the row of {change:?}, among {:?}",
                    Vec::from_iter(rows.keys().take(9))
                ),
            }
        }
        if let Some(after) = change.after.as_ref().map(row) {
            *rows.entry(after).or_default() += 1;
        }
    }

    pub fn drain(&mut self, session: &mut Session, name: &str) {
        loop {
            let batch = fetch(session, &format!("FETCH 1000 FROM {name}"));
            if batch.changes.is_empty() {
                return;
            }
            batch.changes.iter().for_each(|change| self.apply(change));
            session.exec(&format!("ACK {name} BATCH {}", batch.number));
        }
    }

    /// Those that have rows.
    pub fn tables(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.iter().filter(|(_, rows)| !rows.is_empty()).map(|(name, _)| name)
    }

    /// Compares the `wanted` tables of `shop`, whose values are all numbers or NULL.
    #[track_caller]
    pub fn assert_has(&self, source: &Mysql, wanted: impl Fn(&str) -> bool) {
        let mut theirs = Self::default();
        for table in source.column("SHOW TABLES IN shop").into_iter().filter(|it| wanted(it)) {
            for row in source.query(&format!("SELECT * FROM shop.{table}")) {
                let value = |name: &String| (name.clone(), row.get(name).unwrap_or("null").into());
                let rows = theirs.0.entry(("shop".into(), table.clone())).or_default();
                *rows.entry(row.columns().iter().map(value).collect()).or_default() += 1;
            }
        }
        let ours: Vec<_> = self.tables().filter(|(_, table)| wanted(table)).collect();
        assert_eq!(ours, Vec::from_iter(theirs.tables()));
        ours.into_iter().for_each(|name| assert_eq!(self.0[name], theirs.0[name], "{name:?}"));
    }
}

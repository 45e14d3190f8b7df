//! What one process with python-mysql-replication has been sent, and which names it was given.
//!
//! That library asks for a table's column names when it first meets the table in its dump, on
//! another connection, and keeps them for as long as the process lives. So the answer must be that
//! of the rows it has been sent, and `server::dump::names` must send it no rows with other names.

use std::collections::HashMap;
use std::time::Duration;

use binrelay_protocol::gtid::Gtid;
use parking_lot::{Condvar, Mutex};

use crate::schema::TableName;
use crate::schema::history::History;
use crate::schema::spec::{TableSpec, TableState};

/// For each table of a client that never asks.
const MAX_VERSIONS: usize = 32;

#[derive(Default)]
pub(crate) struct NameCache {
    tables: Mutex<HashMap<TableName, Entry>>,
    answered: Condvar,
}

#[derive(Default)]
struct Entry {
    /// The first transaction with each definition that the latest dump may have sent.
    sent: Vec<Gtid>,
    given: Option<Vec<String>>,
}

impl NameCache {
    pub fn is_empty(&self) -> bool {
        self.tables.lock().is_empty()
    }

    /// Notes that the dump is about to send rows of `table` in `gtid`, perhaps with a new definition.
    /// Fails with the reason if the process has been given other names than theirs.
    pub fn will_send(
        &self,
        history: &History,
        table: &TableName,
        gtid: Gtid,
        is_first_in_dump: bool,
    ) -> Result<(), String> {
        let mut tables = self.tables.lock();
        let entry = tables.entry(table.clone()).or_default();
        if is_first_in_dump {
            entry.sent = vec![gtid];
        }
        match &entry.given {
            Some(given) if names(&definition(history, table, gtid)?, table) == *given => {
                entry.sent = vec![gtid]
            }
            Some(_) => return Err(format!("the columns of {table} have changed")),
            None if is_first_in_dump || entry.sent.len() > MAX_VERSIONS => {}
            None => entry.sent.push(gtid),
        }
        Ok(())
    }

    /// Whether the process has been given the names of `table`, after at most `timeout`.
    pub fn wait_until_given(&self, table: &TableName, timeout: Duration) -> bool {
        let is_given = |tables: &HashMap<TableName, Entry>| {
            tables.get(table).is_some_and(|entry| entry.given.is_some())
        };
        let mut tables = self.tables.lock();
        self.answered.wait_while_for(&mut tables, |tables| !is_given(tables), timeout);
        is_given(&tables)
    }

    /// The definition of the rows of `table` that the process has been sent, if there were any.
    pub(super) fn give(
        &self,
        history: &History,
        table: &TableName,
    ) -> Result<Option<TableSpec>, String> {
        // Held throughout, so that the dump sends nothing new between the check and the answer.
        let mut tables = self.tables.lock();
        let Some(entry) = tables.get_mut(table) else { return Ok(None) };
        let Some((&first, later)) = entry.sent.split_first() else { return Ok(None) };
        let spec = definition(history, table, first)?;
        let given = names(&spec, table);
        for (at, &gtid) in later.iter().enumerate() {
            if at + 1 == MAX_VERSIONS || names(&definition(history, table, gtid)?, table) != given {
                return Err(format!(
                    "this client has been sent rows of {table} from before and after its columns \
                     changed, and the hub cannot tell which it asks about; start it again just \
                     before {first}, or read with binrelay tail"
                ));
            }
        }
        entry.given = Some(given);
        self.answered.notify_all();
        Ok(Some(spec))
    }
}

fn definition(history: &History, table: &TableName, gtid: Gtid) -> Result<TableSpec, String> {
    let moment = history.after(gtid).map_err(|error| error.to_string())?;
    match history.table(&moment, table).map_err(|error| error.to_string())? {
        TableState::Known(spec) => Ok(spec),
        _ => Err(history.explain(&moment, Some(table))),
    }
}

fn names(spec: &TableSpec, table: &TableName) -> Vec<String> {
    spec.table(table).columns.into_iter().map(|column| column.name).collect()
}

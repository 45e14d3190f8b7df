//! `DROP DATABASE` and `CREATE DATABASE` for a replica that gets only part of the database.
//!
//! The replica's other tables there are its own, so it keeps the database, and still has it when the
//! source creates it again.

use std::io;

use binrelay_protocol::event::Query;
use binrelay_protocol::gtid::Gtid;
use binrelay_protocol::quote;

use super::tables::Verdict;
use crate::config::FilterRules;
use crate::ddl::TableName;

/// The status variables of a session with foreign_key_checks = 0, and utf8mb3 for every character set.
pub(crate) const DROPPING_SESSION: &[u8] = &[0, 0, 0, 0, 4, 4, 33, 0, 33, 0, 33, 0];

/// What the schema history knows of a database. An error means that it may know more later.
pub(crate) trait Databases: Send {
    /// Its tables just before the transaction, if all are known.
    fn tables_before(&self, gtid: Gtid, database: &str) -> io::Result<Option<Vec<String>>>;

    /// If the transaction creates it after a `DROP DATABASE`: its old default collation and its new one.
    fn recreated_by(&self, gtid: Gtid, database: &str) -> io::Result<Option<[Option<String>; 2]>>;
}

pub(crate) fn drop_tables(database: &str, tables: &[String]) -> String {
    let names = Vec::from_iter(tables.iter().map(|it| TableName::new(database, it).quoted()));
    format!("DROP TABLE IF EXISTS {}", names.join(", "))
}

/// The body of a Query event, but for its text, that runs in [`DROPPING_SESSION`].
pub(super) fn front_of_event(query: &Query<'_>) -> Vec<u8> {
    let (database, session) = (query.database, DROPPING_SESSION);
    let lengths = [database.len() as u8, 0, 0, session.len() as u8, 0];
    [&query.thread_id.to_le_bytes()[..], &[0; 4], &lengths, session, database, &[0]].concat()
}

/// `listed` has the database's tables, if they are known.
pub(super) fn drop_wanted(
    rules: &FilterRules,
    database: &str,
    listed: Option<Vec<String>>,
) -> Result<Verdict, String> {
    let named = || {
        let here = rules.include_tables.iter().filter(|it| rules.matches_database(it, database));
        let names: Option<Vec<_>> = here.map(|pattern| pattern.only_table()).collect();
        names.filter(|names| !names.is_empty())
    };
    let mut tables = listed.or_else(named).ok_or_else(|| {
        format!(
            "it drops {database}, of which only some tables are included, and the hub does not \
             know which tables it had; GRANT REFERENCES ON *.* to the hub at the source prevents that"
        )
    })?;
    tables.retain(|table| rules.wants_table(database, table));
    tables.sort();
    tables.dedup();
    Ok(match tables.len() {
        0 => Verdict::Remove,
        _ => Verdict::Replace(drop_tables(database, &tables).into()),
    })
}

/// What gives the database that the replica has kept the source's new default.
pub(super) fn create_again(database: &str, [old, new]: [Option<String>; 2]) -> Verdict {
    let name = quote::name(database);
    match new {
        Some(new) if old.as_ref() == Some(&new) => {
            Verdict::Replace(format!("CREATE DATABASE IF NOT EXISTS {name} COLLATE {new}").into())
        }
        Some(new) => Verdict::Replace(format!("ALTER DATABASE {name} COLLATE {new}").into()),
        None => Verdict::Pass,
    }
}

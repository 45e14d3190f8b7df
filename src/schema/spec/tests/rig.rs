//! A server, and a [`Schema`] that follows its binlog.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use binrelay_protocol::event::{EventType, Events, MappedColumns, Query, TableMap};
use binrelay_protocol::quote;
use binrelay_sandbox::{Mysql, Version};

use super::compare;
use crate::client::{Interrupt, Server, Session};
use crate::config::ClientTls;
use crate::ddl::{NameCase, TableName};
use crate::schema::Column;
use crate::schema::spec::model::Origin;
use crate::schema::spec::{GARBLED_MEMBERS, LoggedDdl, Schema, TableSpec, TableState};
use crate::tables::open_session;

/// Where definitions are tried out, unlogged.
pub const SCRATCH: &str = "scratch";
/// In place of a reason, for a table that is known but for a collation.
pub const INCOMPLETE: &str = "it is incomplete";
const MOST_FAILURES: usize = 10;
const ERROR_ON_RENAME: u16 = 1025;
const KEYS_NOT_LOADED: &str = "InnoDB: Could not add foreign key constraints.";

pub struct Rig {
    pub version: Version,
    pub schema: Schema,
    /// Its own statements are not logged.
    pub reader: Session,
    /// How many were compared, as for the next.
    pub table_maps: u64,
    pub foreign_keys: u64,
    /// Our text for a column and the server's, where they have been compared.
    pub columns_seen: BTreeSet<String>,
    writer: Session,
    /// That of `writer`.
    charset: String,
    binlog: File,
    name_case: NameCase,
    settings: String,
    last_statement: String,
    /// What the server showed for each table when it was last compared.
    shown: BTreeMap<TableName, String>,
    failures: Vec<String>,
}

#[derive(Default)]
pub struct Outcome {
    pub is_accepted: bool,
    /// Of the tables that it touched.
    pub known: Vec<TableName>,
    pub unknown: Vec<(TableName, Arc<str>)>,
}

impl Rig {
    pub fn new(server: &Mysql) -> Self {
        let source =
            Server::new("source", &server.admin_url().parse().unwrap(), &ClientTls::default());
        let [mut reader, writer] =
            [(); 2].map(|()| open_session(&source, &Interrupt::default()).unwrap());
        let settings =
            "sql_log_bin = 0, foreign_key_checks = 0, explicit_defaults_for_timestamp = 1";
        reader.run(format!("SET {settings}; CREATE DATABASE {SCRATCH}")).unwrap();
        let name_case = NameCase::of(|name| Some(server.value(&format!("SELECT @@{name}"))));
        let file = server.column("SHOW BINARY LOGS").pop().unwrap();
        let mut binlog = File::open(server.data_dir().join(file)).unwrap();
        binlog.read_to_end(&mut Vec::new()).unwrap();
        Self {
            version: server.version(),
            schema: Schema { is_listed: true, ..Schema::default() },
            reader,
            table_maps: 0,
            foreign_keys: 0,
            columns_seen: BTreeSet::new(),
            writer,
            charset: "utf8mb4".into(),
            binlog,
            name_case,
            settings: String::new(),
            last_statement: String::new(),
            shown: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    #[track_caller]
    pub fn must(&mut self, sql: &str) {
        assert!(self.run(sql).is_accepted, "{}", self.last_statement);
        if sql.starts_with("SET ") {
            self.charset = self.writer.row("SELECT @@character_set_client").unwrap().text(0).into();
            self.settings = sql.into();
        }
    }

    /// Runs a statement, in the session's character set, and compares all that it has touched.
    pub fn run(&mut self, sql: &str) -> Outcome {
        let mut bytes = sql.as_bytes().to_vec();
        if !sql.is_ascii() && self.charset != "utf8mb4" && self.charset != "binary" {
            let convert = format!("SELECT CONVERT({} USING {})", quote::text(sql), self.charset);
            bytes = self.reader.row(convert).unwrap().bytes(0).into();
        }
        let error = self.writer.run(bytes).err();
        self.last_statement =
            format!("{sql}{}", error.as_ref().map_or(String::new(), |it| format!(" => {it}")));
        assert!(error.as_ref().is_none_or(|it| it.code().is_some()), "{}", self.last_statement);
        // After a rebuild, 5.7 can fail to load foreign keys that its dictionary still has.
        let hides_keys = error.is_none()
            && self.writer.warnings() > 0
            && self
                .writer
                .rows("SHOW WARNINGS")
                .unwrap()
                .iter()
                .any(|it| it.text(2) == KEYS_NOT_LOADED);
        if hides_keys {
            self.new_events();
        }

        // Even one that fails makes the server forget, until it reopens the table, why it made the key.
        if error.is_some() && sql.contains("RENAME KEY") {
            self.reader.run("FLUSH TABLES").unwrap();
        }
        // In 5.7, one that fails has deleted the database's options, and the log does not say so.
        if error.is_some() && sql.contains("DROP DATABASE IF EXISTS Two") {
            self.writer.run("ALTER DATABASE Two CHARSET latin1").unwrap();
            // It has deleted views too.
            let views = self.schema.tables.iter().filter(|(_, state)| **state == TableState::View);
            for name in Vec::from_iter(views.map(|(name, _)| name.clone())) {
                self.set_from_server(&name);
            }
        }
        // 5.7 can leave such an ALTER half done, and does not log it.
        let is_half_done = error.as_ref().is_some_and(|it| it.code() == Some(ERROR_ON_RENAME));
        if self.version == Version::V5_7 && (is_half_done || hides_keys) {
            for name in self.all_names() {
                // It may hide a foreign key until the table's next rename, so what it shows is no oracle.
                if compare::table(self, &name).is_err() {
                    drop(self.reader.run(format!("DROP TABLE IF EXISTS {}", name.quoted())));
                } else if self.has_doomed_key(&name) {
                    continue;
                }
                self.set_from_server(&name);
            }
        }
        Outcome { is_accepted: error.is_none(), ..self.catch_up() }
    }

    /// Applies what has been logged since the last time, and compares all that it has touched.
    pub fn catch_up(&mut self) -> Outcome {
        let (mut tables, mut databases) = (Vec::new(), Vec::new());
        for event in Events(&self.new_events()).filter(|event| event.kind() == EventType::QUERY) {
            let (query, header) = (Query::parse(event.body()).unwrap(), event.header());
            let server = self.reader.features();
            let touched =
                self.schema.apply(&LoggedDdl { query, header, name_case: self.name_case, server });
            let logged = query.text.escape_ascii();
            assert!(!touched.is_unreadable, "{} is logged as {logged}", self.last_statement);
            tables.extend(touched.tables);
            databases.extend(touched.databases);
        }
        for database in databases {
            compare::database(self, &database);
        }
        let mut outcome = Outcome::default();
        for name in tables {
            match self.schema.table(&name) {
                TableState::Unknown(reason) => outcome.unknown.push((name, reason)),
                // The server cannot show such members.
                TableState::Known(spec)
                    if spec.table(&name).columns.iter().any(Column::has_garbled_members) =>
                {
                    self.compare_table_map(&name);
                    outcome.unknown.push((name, GARBLED_MEMBERS.into()));
                }
                state => {
                    self.compare(&name);
                    match state {
                        TableState::Known(spec) if !spec.is_complete() => {
                            outcome.unknown.push((name, INCOMPLETE.into()))
                        }
                        TableState::Known(_) => outcome.known.push(name),
                        _ => {}
                    }
                }
            }
        }
        outcome
    }

    fn new_events(&mut self) -> Vec<u8> {
        let mut events = Vec::new();
        self.binlog.read_to_end(&mut events).unwrap();
        events
    }

    fn show(&mut self, name: &TableName) -> Option<Vec<u8>> {
        let rows = self.reader.rows(format!("SHOW CREATE TABLE {}", name.quoted())).ok()?;
        Some(rows[0].bytes(1).into())
    }

    fn compare(&mut self, name: &TableName) {
        match compare::table(self, name) {
            Ok(shown) => drop(self.shown.insert(name.clone(), shown)),
            Err(difference) => {
                self.fail(name, &difference);
                self.set_from_server(name);
            }
        }
    }

    /// Every table that the server has or the schema names.
    fn all_names(&mut self) -> Vec<TableName> {
        let sql = "SELECT table_schema, table_name FROM information_schema.tables \
                   WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')";
        let mut names: Vec<_> = self.reader.rows(sql).unwrap().iter().map(TableName::of).collect();
        names.extend(self.schema.tables.keys().cloned());
        names.sort();
        names.dedup();
        names
    }

    pub fn compare_all(&mut self) {
        self.last_statement = "any, since all tables were compared".into();
        self.all_names().iter().for_each(|name| self.compare(name));
    }

    pub fn drop_table(&mut self, name: &TableName) {
        self.reader.run(format!("DROP TABLE IF EXISTS {}", name.quoted())).unwrap();
        self.schema.set_table(name.clone(), TableState::Absent);
    }

    /// An index that was made for a foreign key outlasts, until the next ALTER, one that covers it with a
    /// prefix of its whole column. SHOW CREATE TABLE does not tell it from an index that stays.
    pub fn has_doomed_key(&self, name: &TableName) -> bool {
        let TableState::Known(spec) = self.schema.table(name) else { return false };
        let keys = spec.unpack().keys;
        let mut made = keys.iter().filter(|key| key.origin != Origin::Declared);
        made.any(|key| keys.iter().any(|other| other.name != key.name && key.starts(other)))
    }

    /// Starts a table anew from SHOW CREATE TABLE.
    pub fn read_from_server(&mut self, name: &TableName) {
        self.set_from_server(name);
        self.last_statement = "SHOW CREATE TABLE".into();
        self.compare(name);
    }

    fn set_from_server(&mut self, name: &TableName) {
        let state = match compare::table_type(&mut self.reader, name).as_deref() {
            None => TableState::Absent,
            Some("VIEW") => TableState::View,
            Some(_) => {
                let text = self.show(name).unwrap();
                let spec = TableSpec::shown(&text, self.reader.features());
                TableState::Known(
                    spec.unwrap_or_else(|why| panic!("{why}: {}", text.escape_ascii())),
                )
            }
        };
        self.schema.set_table(name.clone(), state);
    }

    /// Writes a row, if the table takes one of defaults, and compares the Table_map.
    pub fn compare_table_map(&mut self, name: &TableName) {
        let (TableState::Known(spec), table) = (self.schema.table(name), name.quoted()) else {
            return;
        };
        self.reader.run("SET sql_log_bin = 1").unwrap();
        let _ = self.reader.run(format!("INSERT IGNORE INTO {table} () VALUES ()"));
        self.reader.run(format!("SET sql_log_bin = 0; DELETE FROM {table}")).unwrap();
        let events = self.new_events();
        let Some(event) = Events(&events).find(|event| event.kind() == EventType::TABLE_MAP) else {
            return;
        };
        let mapped = MappedColumns::parse(TableMap::parse(event.body()).unwrap().columns).unwrap();
        self.table_maps += 1;
        if let Err(difference) = compare::table_map(&spec, name, mapped) {
            self.fail(name, &difference);
        }
    }

    /// Notes a failure and goes on, since one run then shows several.
    pub fn fail(&mut self, name: &TableName, what: &str) {
        let now = self.show(name).unwrap_or_default();
        self.failures.push(format!(
            "### {} {name}: {what}\nsettings: {}\nstatement: {}\nbefore: {}\nafter: {}\n",
            self.version,
            self.settings,
            self.last_statement,
            self.shown.get(name).map_or("", String::as_str),
            String::from_utf8_lossy(&now),
        ));
        if self.failures.len() >= MOST_FAILURES {
            self.finish();
        }
    }

    pub fn finish(&self) {
        assert!(self.failures.is_empty(), "\n{}", self.failures.join("\n"));
    }
}

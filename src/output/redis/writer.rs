//! Turns changes into commands, in the pipeline's mode.

use std::collections::{HashMap, HashSet};

use super::batch::Batch;
use super::connection::{Commands, Connection};
use super::ddl::{self, Consequence};
use super::keys;
use super::rows::{Plan, RowWriter};
use crate::change::{
    Cells, Change, Envelope, PerTable, Row, Scope, Selected, Statement, TableFormat,
};
use crate::client::Interrupt;
use crate::config::{self, FilterRules, KeyPiece, RedisMode};
use crate::ddl::TableName;
use crate::output::{Checkpoint, Failure, Origin};
use crate::status;

const CHECKPOINT_PREFIX: &str = "binrelay:checkpoint:";
/// The field of a stream entry that holds the JSON.
const STREAM_FIELD: &[u8] = b"change";

pub(crate) struct Writer {
    pub config: config::RedisOutput,
    pub target: Target,
    scope: Scope,
    plans: PerTable<Plan>,
    rows: RowWriter,
    envelope: Envelope,
}

pub(crate) struct Target {
    pub batch: Batch,
    /// For questions while `batch` is inside `MULTI`.
    pub side: Connection,
    /// The streams in the unsent part of the batch.
    streams: HashSet<Vec<u8>>,
    mode: RedisMode,
    max_length: String,
}

impl Writer {
    pub fn open(
        pipeline: &config::Pipeline,
        config: &config::RedisOutput,
        interrupt: &Interrupt,
    ) -> Result<Self, Failure> {
        let checkpoint_key = format!("{CHECKPOINT_PREFIX}{}", pipeline.name);
        let target = Target {
            batch: Batch::open(Connection::open(config, interrupt)?, &checkpoint_key)?,
            side: Connection::open(config, interrupt)?,
            streams: HashSet::new(),
            mode: config.mode,
            max_length: config.max_length.to_string(),
        };
        let scope = Scope { user: FilterRules::default(), own: pipeline.filter.clone() };
        let (plans, rows, envelope) = Default::default();
        Ok(Self { config: config.clone(), target, scope, plans, rows, envelope })
    }

    pub fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let streams = self.config.mode == RedisMode::Stream;
        if streams {
            self.envelope.start(origin.gtid, origin.commit_time, status::now());
        }
        match change {
            Change::Rows(rows) => {
                let plan = || Plan::new(TableFormat::new(rows.table)?, &self.config.key);
                let plan = self.plans.get_or_try(rows.table, plan)?;
                for row in rows.changes()? {
                    self.target.add(&mut self.rows, &mut self.envelope, plan, &row?)?;
                }
                Ok(())
            }
            Change::Ddl(statement) | Change::Statement(statement) if streams => {
                self.announce(&statement)
            }
            Change::Ddl(statement) | Change::Statement(statement) => {
                self.follow(&statement, origin.before)
            }
        }
    }

    pub fn add_copied(&mut self, plan: &Plan, row: Selected<'_>) -> Result<(), Failure> {
        if self.config.mode == RedisMode::Stream {
            self.envelope.start_copy(status::now());
        }
        let row = Row { before: None, after: Some(row) };
        self.target.add(&mut self.rows, &mut self.envelope, plan, &row)
    }

    /// A stream holds a history, to which a copy adds, so only hashes count.
    pub fn has_rows(&mut self, name: &TableName) -> Result<bool, Failure> {
        let (template, mut found) = (&self.config.key, false);
        if self.config.mode == RedisMode::Hash {
            let prefix = keys::prefix(template, &name.database, Some(&name.table));
            self.target.scan(&prefix, keys::suffix(template), |_, _| found = true)?;
        }
        Ok(found)
    }

    pub fn empty(&mut self, TableName { database, table }: &TableName) -> Result<(), Failure> {
        let template = &self.config.key;
        let prefix = keys::prefix(template, database, Some(table));
        if self.config.mode == RedisMode::Hash {
            return self.target.scan(&prefix, keys::suffix(template), unlink);
        }
        if template.suffix.is_none() {
            let mut json = Vec::new();
            self.envelope.start_copy(status::now());
            self.envelope.write_truncate(&mut json, database, table);
            self.target.append(&prefix, &json);
        }
        Ok(())
    }

    /// Appends the statement to the stream of each wanted table that it names.
    fn announce(&mut self, statement: &Statement<'_>) -> Result<(), Failure> {
        let mut json = Vec::new();
        self.scope.write_statement(&mut json, &self.envelope, statement)?;
        if json.is_empty() {
            return Ok(());
        }
        let template = &self.config.key;
        let mut names: Vec<_> = (statement.parsed.changes.iter())
            .filter(|name| self.scope.wants(name))
            .map(|name| (&name.database[..], &name.table[..]))
            .collect();
        if !template.prefix.contains(&KeyPiece::Table) {
            names.extend(statement.parsed.database.as_deref().map(|database| (database, "")));
        }
        let stream = |(database, table)| keys::prefix(template, database, Some(table));
        let streams: HashSet<_> = names.into_iter().map(stream).collect();
        if template.suffix.is_none() {
            streams.iter().for_each(|stream| self.target.append(stream, &json));
        }
        Ok(())
    }

    fn follow(&mut self, statement: &Statement<'_>, before: &Checkpoint) -> Result<(), Failure> {
        let mirrors = self.config.mode == RedisMode::Hash;
        match ddl::consequence(statement)? {
            Consequence::Reshaped(table) if mirrors => {
                tracing::info!(
                    "{table} was altered; a hash keeps its fields until its row changes"
                );
                Ok(())
            }
            Consequence::Nothing | Consequence::Reshaped(_) => Ok(()),
            Consequence::RowsUnlogged([table, ..]) if mirrors => Err(Failure::fatal(format!(
                "its statement adds or removes rows of {table} without logging them; fix their \
                 hashes by hand, then SKIP the transaction"
            ))),
            Consequence::Renamed(_) if mirrors => self.rename(&statement.parsed.renames(), before),
            Consequence::Emptied(tables)
            | Consequence::Renamed(tables)
            | Consequence::RowsUnlogged(tables) => self.clear_tables(tables, before),
            Consequence::DatabaseDropped(database) => self.clear_database(database, before),
        }
    }

    fn prefix_of(&self, name: &TableName) -> Option<Vec<u8>> {
        let wanted = self.scope.wants(name);
        wanted.then(|| keys::prefix(&self.config.key, &name.database, Some(&name.table)))
    }

    fn clear_tables(&mut self, tables: &[TableName], before: &Checkpoint) -> Result<(), Failure> {
        let prefixes: Vec<_> = tables.iter().filter_map(|table| self.prefix_of(table)).collect();
        self.target.store_open_batch(before)?;
        for prefix in prefixes {
            match &self.config.key.suffix {
                Some(suffix) => self.target.scan(&prefix, suffix.as_bytes(), unlink)?,
                None => unlink(&mut self.target.batch.commands, &prefix),
            }
        }
        Ok(())
    }

    fn clear_database(&mut self, database: &str, before: &Checkpoint) -> Result<(), Failure> {
        let (template, scope) = (&self.config.key, &self.scope);
        self.target.store_open_batch(before)?;
        let prefix = keys::prefix(template, database, None);
        self.target.scan(&prefix, keys::suffix(template), |batch, key| {
            let is_ours = if template.prefix.contains(&KeyPiece::Table) {
                keys::table_of(template, database, key)
                    .is_some_and(|table| scope.wants(&TableName::new(database, table)))
            } else {
                template.suffix.is_some() || key == prefix
            };
            if is_ours {
                unlink(batch, key);
            }
        })
    }

    fn rename(
        &mut self,
        pairs: &[(&TableName, &TableName)],
        before: &Checkpoint,
    ) -> Result<(), Failure> {
        let prefixes: Vec<_> =
            pairs.iter().map(|(from, to)| [from, to].map(|name| self.prefix_of(name))).collect();
        self.target.store_open_batch(before)?;
        // Nothing moves before the commit, so each table's keys are still found under its first name.
        let mut first_names = HashMap::new();
        for [from, to] in &prefixes {
            let Some(from) = from else { continue };
            let first = first_names.remove(from).unwrap_or(from);
            self.target.scan(first, keys::suffix(&self.config.key), |batch, key| {
                let under = |prefix: &[u8]| [prefix, &key[first.len()..]].concat();
                match to {
                    Some(to) => batch.push(&[b"RENAME", &under(from), &under(to)]),
                    None => unlink(batch, &under(from)),
                }
            })?;
            first_names.extend(to.as_ref().map(|to| (to, first)));
        }
        Ok(())
    }
}

fn unlink(batch: &mut Commands, key: &[u8]) {
    batch.push(&[b"UNLINK", key]);
}

impl Target {
    fn add<'a>(
        &mut self,
        writer: &mut RowWriter,
        envelope: &mut Envelope,
        plan: &Plan,
        row: &Row<impl Cells<'a>>,
    ) -> Result<(), Failure> {
        match self.mode {
            RedisMode::Hash => writer.mirror(&mut self.batch.commands, plan, row)?,
            RedisMode::Invalidate => writer.invalidate(&mut self.batch.commands, plan, row)?,
            RedisMode::Stream => {
                writer.describe(envelope, plan, row)?;
                writer.keys().for_each(|key| self.append(key, writer.json()));
            }
        }
        self.send_if_due()
    }

    fn append(&mut self, stream: &[u8], json: &[u8]) {
        let cap = self.max_length.as_bytes();
        self.batch.commands.push(&[b"XADD", stream, b"MAXLEN", cap, b"*", STREAM_FIELD, json]);
        if !self.streams.contains(stream) {
            self.streams.insert(stream.into());
        }
    }

    fn send_if_due(&mut self) -> Result<(), Failure> {
        if self.batch.should_send() {
            self.check_streams()?;
            self.batch.send()?;
        }
        Ok(())
    }

    /// Redis would fail an `XADD` to another type of key, and still store the checkpoint beside it.
    pub fn check_streams(&mut self) -> Result<(), Failure> {
        if self.streams.is_empty() {
            return Ok(());
        }
        let mut questions = Commands::default();
        self.streams.iter().for_each(|stream| questions.push(&[b"TYPE", stream]));
        for (stream, answer) in self.streams.drain().zip(self.side.exchange(questions)?) {
            let kind: String = self.side.convert(answer)?;
            if kind != "stream" && kind != "none" {
                return Err(Failure::fatal(format!(
                    "the Redis key {} holds a {kind}, not a stream; delete it, or choose another `key`",
                    String::from_utf8_lossy(&stream)
                )));
            }
        }
        Ok(())
    }

    /// So that a scan sees the keys that it wrote.
    fn store_open_batch(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        if !self.batch.is_empty() {
            self.batch.commit(checkpoint.encode())?;
        }
        self.batch.settle()
    }

    /// Lets `each` add to the batch for every key that starts and ends so, perhaps twice for some.
    fn scan(
        &mut self,
        prefix: &[u8],
        suffix: &[u8],
        mut each: impl FnMut(&mut Commands, &[u8]),
    ) -> Result<(), Failure> {
        let (pattern, mut cursor) = (keys::pattern(prefix, suffix), "0".to_owned());
        loop {
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = self.side.query(&[
                b"SCAN",
                cursor.as_bytes(),
                b"MATCH",
                &pattern,
                b"COUNT",
                b"4096",
            ])?;
            let is_row = |key: &&Vec<u8>| {
                key.starts_with(prefix) && !key.starts_with(CHECKPOINT_PREFIX.as_bytes())
            };
            keys.iter().filter(is_row).for_each(|key| each(&mut self.batch.commands, key));
            self.send_if_due()?;
            if cursor == "0" {
                return Ok(());
            }
        }
    }
}

//! The Redis output: rows as hashes, cache invalidation, or streams of JSON.

mod check;
mod copy;
mod ddl;
mod keys;
mod link;
mod rows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(super) use check::check;
use ddl::Consequence;
pub(super) use link::client;
use link::{Commands, Link, Server};
use rows::{Plan, RowWriter};

use super::{Change, Mirror, Origin, Output, Statement};
use crate::change::{Envelope, PerTable, RowChanges, Table};
use crate::config::{self, FilterRules, KeyPiece, RedisMode};
use crate::filter::statement::TableName;
use crate::pipeline::{Checkpoint, Failure};
use crate::subscription::Scope;

const CHECKPOINT_PREFIX: &str = "binrelay:checkpoint:";
/// The field of a stream entry that holds the JSON.
const STREAM_FIELD: &[u8] = b"change";

pub(super) struct RedisOutput {
    pipeline: String,
    config: config::RedisOutput,
    scope: Scope,
    session: Option<Session>,
    plans: PerTable<Plan>,
    rows: RowWriter,
    envelope: Envelope,
}

struct Session {
    link: Link,
    /// For questions while `link` is inside `MULTI`.
    side: Server,
    /// The streams in the unsent part of the batch.
    streams: HashSet<Vec<u8>>,
    max_length: String,
}

impl RedisOutput {
    pub fn new(pipeline: &config::Pipeline, config: &config::RedisOutput) -> Self {
        Self {
            pipeline: pipeline.name.clone(),
            config: config.clone(),
            scope: Scope { user: FilterRules::default(), own: pipeline.filter.clone() },
            session: None,
            plans: PerTable::default(),
            rows: RowWriter::default(),
            envelope: Envelope::default(),
        }
    }

    fn write_rows(&mut self, table: &Arc<Table>, rows: RowChanges<'_>) -> Result<(), Failure> {
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        let plan = self.plans.get_or_try(table, || Plan::new(table, &self.config.key))?;
        for row in rows {
            match self.config.mode {
                RedisMode::Hash => self.rows.mirror(&mut session.link.batch, plan, &row?)?,
                RedisMode::Invalidate => {
                    self.rows.invalidate(&mut session.link.batch, plan, &row?)?
                }
                RedisMode::Stream => {
                    self.rows.describe(&mut self.envelope, plan, &row?)?;
                    self.rows.keys().for_each(|key| session.append(key, self.rows.json()));
                }
            }
            session.send_if_due()?;
        }
        Ok(())
    }

    /// Appends the statement to the stream of each wanted table that it names.
    fn announce(&mut self, statement: &Statement<'_>) -> Result<(), Failure> {
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        let mut json = Vec::new();
        self.scope.write_statement(
            &mut json,
            &self.envelope,
            &statement.query,
            statement.class,
            !statement.atomic,
        )?;
        if json.is_empty() {
            return Ok(());
        }
        let template = &self.config.key;
        let mut names: Vec<_> = (statement.class.changes.iter())
            .map(|name| (&name.database[..], &name.table[..]))
            .filter(|(database, table)| self.scope.wants(database, table))
            .collect();
        if !template.prefix.contains(&KeyPiece::Table) {
            names.extend(statement.class.database.as_deref().map(|database| (database, "")));
        }
        let stream = |(database, table)| keys::prefix(template, database, Some(table));
        let streams: HashSet<_> = names.into_iter().map(stream).collect();
        if template.suffix.is_none() {
            streams.iter().for_each(|stream| session.append(stream, &json));
        }
        Ok(())
    }

    fn follow(&mut self, statement: &Statement<'_>, before: &Checkpoint) -> Result<(), Failure> {
        let mirrors = self.config.mode == RedisMode::Hash;
        match ddl::consequence(statement)? {
            Consequence::Reshaped(table) if mirrors => {
                let pipeline = &self.pipeline;
                tracing::info!(
                    "pipeline {pipeline}: {table} was altered; a hash keeps its fields until its row changes"
                );
                Ok(())
            }
            Consequence::Nothing | Consequence::Reshaped(_) => Ok(()),
            Consequence::RowsUnlogged([table, ..]) if mirrors => Err(Failure::halt(format!(
                "its statement adds or removes rows of {table} without logging them; mend their \
                 hashes by hand, then SKIP the transaction"
            ))),
            Consequence::Renamed(pairs) if mirrors => self.rename(pairs, before),
            Consequence::Emptied(tables)
            | Consequence::Renamed(tables)
            | Consequence::RowsUnlogged(tables) => self.clear_tables(tables, before),
            Consequence::DatabaseDropped(database) => self.clear_database(database, before),
        }
    }

    fn prefix_of(&self, name: &TableName) -> Option<Vec<u8>> {
        let wanted = self.scope.wants(&name.database, &name.table);
        wanted.then(|| keys::prefix(&self.config.key, &name.database, Some(&name.table)))
    }

    fn clear_tables(&mut self, tables: &[TableName], before: &Checkpoint) -> Result<(), Failure> {
        let prefixes: Vec<_> = tables.iter().filter_map(|table| self.prefix_of(table)).collect();
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        session.store_open_batch(before)?;
        for prefix in prefixes {
            match &self.config.key.suffix {
                Some(suffix) => session.scan(&prefix, suffix.as_bytes(), unlink)?,
                None => unlink(&mut session.link.batch, &prefix),
            }
        }
        Ok(())
    }

    fn clear_database(&mut self, database: &str, before: &Checkpoint) -> Result<(), Failure> {
        let (template, scope) = (&self.config.key, &self.scope);
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        session.store_open_batch(before)?;
        let prefix = keys::prefix(template, database, None);
        session.scan(&prefix, keys::suffix(template), |batch, key| {
            let is_ours = match template.prefix.contains(&KeyPiece::Table) {
                true => keys::table_of(template, database, key)
                    .is_some_and(|table| scope.wants(database, &table)),
                false => template.suffix.is_some() || key == prefix,
            };
            if is_ours {
                unlink(batch, key);
            }
        })
    }

    fn rename(&mut self, pairs: &[TableName], before: &Checkpoint) -> Result<(), Failure> {
        let prefixes: Vec<_> = pairs.iter().map(|name| self.prefix_of(name)).collect();
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        session.store_open_batch(before)?;
        // Nothing moves before the commit, so each table's keys are still found under its first name.
        let mut first_names = HashMap::new();
        for [from, to] in prefixes.as_chunks().0 {
            let Some(from) = from else { continue };
            let first = first_names.remove(from).unwrap_or(from);
            session.scan(first, keys::suffix(&self.config.key), |batch, key| {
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

impl Session {
    fn append(&mut self, stream: &[u8], json: &[u8]) {
        let cap = self.max_length.as_bytes();
        self.link.batch.push(&[b"XADD", stream, b"MAXLEN", cap, b"*", STREAM_FIELD, json]);
        if !self.streams.contains(stream) {
            self.streams.insert(stream.into());
        }
    }

    fn send_if_due(&mut self) -> Result<(), Failure> {
        if self.link.should_send() {
            self.check_streams()?;
            self.link.send()?;
        }
        Ok(())
    }

    /// Redis would fail an `XADD` to another type of key, and still store the checkpoint beside it.
    fn check_streams(&mut self) -> Result<(), Failure> {
        if self.streams.is_empty() {
            return Ok(());
        }
        let mut questions = Commands::default();
        self.streams.iter().for_each(|stream| questions.push(&[b"TYPE", stream]));
        self.side.send(&mut questions)?;
        for stream in self.streams.drain() {
            let kind: String = self.side.answer()?;
            if kind != "stream" && kind != "none" {
                return Err(Failure::halt(format!(
                    "the Redis key {} holds a {kind}, not a stream; delete it, or choose another `key`",
                    String::from_utf8_lossy(&stream)
                )));
            }
        }
        Ok(())
    }

    /// So that a scan sees the keys that it wrote.
    fn store_open_batch(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        if !self.link.is_empty() {
            self.link.commit(checkpoint.encode())?;
        }
        self.link.settle()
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
            keys.iter().filter(is_row).for_each(|key| each(&mut self.link.batch, key));
            self.send_if_due()?;
            if cursor == "0" {
                return Ok(());
            }
        }
    }
}

impl Output for RedisOutput {
    fn connect(&mut self) -> Result<Option<Checkpoint>, Failure> {
        self.session = None;
        let session = self.session.insert(Session {
            link: Link::open(&self.config, &format!("{CHECKPOINT_PREFIX}{}", self.pipeline))?,
            side: Server::connect(&self.config)?,
            streams: HashSet::new(),
            max_length: self.config.max_length.to_string(),
        });
        session.link.checkpoint().map(Checkpoint::decode).transpose()
    }

    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let streams = self.config.mode == RedisMode::Stream;
        if streams {
            self.envelope.start(origin.gtid, origin.commit_time, crate::status::now());
        }
        match change {
            Change::Rows(rows) => self.write_rows(rows.table, rows.changes()?),
            Change::Statement(statement) if streams => self.announce(&statement),
            Change::Statement(statement) => self.follow(&statement, origin.before),
        }
    }

    fn is_full(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.link.is_full())
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        session.check_streams()?;
        session.link.commit(checkpoint.encode())
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.session.as_mut().ok_or(Failure::Again)?.link.settle()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        let session = self.session.as_mut().ok_or(Failure::Again)?;
        // Redis may be set to close connections that stay silent.
        session.side.query::<()>(&[b"PING"])?;
        if session.link.is_empty() { session.link.check_checkpoint() } else { Ok(()) }
    }

    fn mirror(&mut self) -> Option<&mut dyn Mirror> {
        Some(self)
    }

    fn disconnect(&mut self) {
        self.session = None;
    }
}

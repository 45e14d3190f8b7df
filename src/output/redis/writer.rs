//! Turns changes into commands, in the pipeline's mode.

use std::collections::HashSet;

use super::batch::Batch;
use super::connection::{Commands, Connection};
use super::keys::Keys;
use super::owners::Owners;
use super::rows::{Plan, RowWriter};
use super::search::Search;
use crate::change::{Cells, Change, Envelope, PerTable, Row, Scope, TableFormat};
use crate::client::Interrupt;
use crate::config::{self, FilterRules, RedisMode};
use crate::output::{Checkpoint, Failure, Origin};
use crate::status;
use crate::status::BytesSent;

/// The field of a stream entry that holds the JSON.
const STREAM_FIELD: &[u8] = b"change";

pub(crate) struct Writer {
    pub config: config::RedisOutput,
    pub target: Target,
    pub scope: Scope,
    pub keys: Keys,
    plans: PerTable<Plan>,
    pub rows: RowWriter,
    pub envelope: Envelope,
}

pub(crate) struct Target {
    pub batch: Batch,
    /// For questions while `batch` is inside `MULTI`.
    pub side: Connection,
    /// The streams in the unsent part of the batch.
    streams: HashSet<Vec<u8>>,
    mode: RedisMode,
    max_length: String,
    pub(super) owners: Owners,
}

impl Writer {
    pub fn open(
        pipeline: &config::Pipeline,
        config: &config::RedisOutput,
        checkpoint_key: &str,
        interrupt: &Interrupt,
        sent: &BytesSent,
    ) -> Result<Self, Failure> {
        let connect = || {
            let mut connection = Connection::open(config, interrupt)?;
            connection.sent = sent.clone();
            Ok::<_, Failure>(connection)
        };
        let mut batch = Batch::open(connect()?, checkpoint_key)?;
        batch.may_be_evicted = config.mode == RedisMode::Invalidate;
        let target = Target {
            batch,
            side: connect()?,
            streams: HashSet::new(),
            mode: config.mode,
            max_length: config.max_length.to_string(),
            owners: Owners::default(),
        };
        let scope = Scope { user: FilterRules::default(), own: pipeline.routes().at_output() };
        let (plans, rows, envelope) = Default::default();
        let keys = Keys::new(pipeline, config);
        Ok(Self { config: config.clone(), target, scope, keys, plans, rows, envelope })
    }

    pub fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        let streams = self.config.mode == RedisMode::Stream;
        if streams {
            self.envelope.start(origin.gtid, origin.commit_time, status::now());
        }
        match change {
            Change::Rows(rows) => {
                self.envelope.is_cascade = rows.is_cascade;
                self.target.owners.gtid = Some(origin.gtid);
                let plan = || Plan::new(TableFormat::new(rows.table)?, &self.keys);
                let plan = self.plans.get_or_try(rows.table, plan)?;
                for row in rows.changes()? {
                    self.target.add(&mut self.rows, &mut self.envelope, plan, &row?)?;
                }
                Ok(())
            }
            Change::Ddl(statement) | Change::Statement(statement) if streams => {
                self.announce(&statement, origin)
            }
            Change::Ddl(statement) | Change::Statement(statement) => {
                self.follow(&statement, origin)
            }
        }
    }
}

impl Target {
    pub fn add<'a>(
        &mut self,
        writer: &mut RowWriter,
        envelope: &mut Envelope,
        plan: &Plan,
        row: &Row<impl Cells<'a>>,
    ) -> Result<(), Failure> {
        match self.mode {
            RedisMode::Hash => {
                writer.mirror(&mut self.batch.commands, plan, row)?;
                if let Some(shard) = &plan.shard {
                    self.owners.note(&mut self.batch.commands, shard, writer.moved())?;
                }
            }
            RedisMode::Invalidate => writer.invalidate(&mut self.batch.commands, plan, row)?,
            RedisMode::Stream => {
                writer.describe(envelope, plan, row)?;
                writer.keys().for_each(|key| self.append(key, writer.json()));
            }
        }
        self.send_if_due()
    }

    pub fn append(&mut self, stream: &[u8], json: &[u8]) {
        let cap = self.max_length.as_bytes();
        self.batch.commands.push(&[b"XADD", stream, b"MAXLEN", cap, b"*", STREAM_FIELD, json]);
        if !self.streams.contains(stream) {
            self.streams.insert(stream.into());
        }
    }

    pub fn send_if_due(&mut self) -> Result<(), Failure> {
        if self.batch.should_send() {
            self.owners.check(&mut self.side)?;
            self.check_streams()?;
            self.batch.send()?;
        }
        Ok(())
    }

    /// Does not wait for the outcome.
    pub fn commit(&mut self, checkpoint: String) -> Result<(), Failure> {
        self.owners.check(&mut self.side)?;
        self.owners.end_batch();
        self.check_streams()?;
        self.batch.commit(Some(checkpoint))
    }

    /// Redis would fail an `XADD` to another type of key, and still store the checkpoint beside it.
    fn check_streams(&mut self) -> Result<(), Failure> {
        if self.streams.is_empty() {
            return Ok(());
        }
        self.side.revive()?;
        let mut questions = Commands::default();
        self.streams.iter().for_each(|stream| questions.push(&[b"TYPE", stream]));
        for (stream, answer) in self.streams.drain().zip(self.side.exchange(questions)?) {
            let kind: String = self.side.convert(answer)?;
            if kind != "stream" && kind != "none" {
                return Err(Failure::fatal(format!(
                    "the Redis key {} holds a {kind}, not a stream; delete it, or choose another `key`",
                    crate::status::sensitive::mark(String::from_utf8_lossy(&stream))
                )));
            }
        }
        Ok(())
    }

    /// So that a scan sees the keys that it wrote.
    pub fn store_open_batch(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        if !self.batch.is_empty() {
            self.commit(checkpoint.encode())?;
        }
        self.owners.forget();
        self.batch.settle()
    }

    /// The prefix of a table that has a row, if any has.
    pub fn first_found(&mut self, search: &Search) -> Result<Option<Vec<u8>>, Failure> {
        let mut scan = search.scan();
        while let Some(keys) = scan.next(&mut self.side)? {
            if let Some((key, length)) = search.rows(&mut self.side, keys)?.pop() {
                return Ok(Some(key[..length].into()));
            }
        }
        Ok(None)
    }
}

//! Where a copy's rows go: a writer of its own, whose checkpoint is the copy's journal.

use super::connection::Commands;
use super::keys::COPY_PREFIX;
use super::rows::Plan;
use super::search::Search;
use super::writer::Writer;
use crate::change::{Row, Selected, TableFormat};
use crate::client::Interrupt;
use crate::config::{self, RedisMode};
use crate::ddl::TableName;
use crate::output::keyed::KeyedStore;
use crate::output::{Checkpoint, Failure, Unfinished};
use crate::schema::Table;
use crate::status;
use crate::status::BytesSent;

pub(super) struct RedisStore {
    writer: Writer,
    /// Holds the journal's claims, which change far less often than the rest.
    claims_key: Vec<u8>,
    /// A set of the keys that a refresh has written.
    marks_key: Vec<u8>,
    /// For the table that is being copied, and whether its rows are marked.
    plan: Option<(Plan, bool)>,
}

impl RedisStore {
    pub fn open(
        pipeline: &config::Pipeline,
        config: &config::RedisOutput,
        interrupt: &Interrupt,
        sent: &BytesSent,
    ) -> Result<Self, Failure> {
        let key = format!("{COPY_PREFIX}{}", pipeline.name);
        let mut writer = Writer::open(pipeline, config, &key, interrupt, sent)?;
        writer.target.batch.may_idle = true;
        let [claims_key, marks_key] =
            ["tables", "written"].map(|end| format!("{key}:{end}").into());
        Ok(Self { writer, claims_key, marks_key, plan: None })
    }

    fn search(&self, tables: &[&Table], add: fn(&mut Search, Vec<u8>, &Table)) -> Search {
        let mut search = Search::new(&self.writer.config);
        tables.iter().for_each(|it| add(&mut search, self.writer.keys.prefix(&it.name), it));
        search
    }

    /// Redis would otherwise have to queue a command for each row of a table.
    fn commit_if_full(&mut self) -> Result<(), Failure> {
        let target = &mut self.writer.target;
        match target.batch.checkpoint().filter(|_| target.batch.is_full()) {
            Some(journal) => target.commit(journal.into()),
            None => Ok(()),
        }
    }

    fn unlink(&mut self, tables: &[&Table], spares_marked: bool) -> Result<(), Failure> {
        let search = self.search(tables, Search::add_altered);
        let mut scan = search.scan();
        while let Some(mut keys) = scan.next(&mut self.writer.target.side)? {
            let target = &mut self.writer.target;
            if spares_marked {
                keys.retain(|key| search.may_match(key));
                let mut questions = Commands::default();
                keys.iter().for_each(|key| questions.push(&[b"SISMEMBER", &self.marks_key, key]));
                let mut answers = target.side.exchange(questions)?.into_iter();
                keys.retain(|_| answers.next() == Some(redis::Value::Int(0)));
            }
            for (key, _) in search.rows(&mut target.side, keys)? {
                target.batch.commands.push(&[b"UNLINK", &key]);
            }
            self.commit_if_full()?;
        }
        Ok(())
    }

    /// Appends a `t` to each stream of `tables`.
    fn announce_truncates(&mut self, tables: &[&Table]) -> Result<(), Failure> {
        let Writer { envelope, keys, config, .. } = &mut self.writer;
        envelope.start_copy(status::now());
        let truncates = Vec::from_iter(tables.iter().map(|Table { name, .. }| {
            let mut json = Vec::new();
            envelope.write_truncate(&mut json, &name.database, &name.table);
            (keys.prefix(name), json)
        }));
        if config.key.suffix.is_none() {
            truncates.iter().for_each(|(stream, json)| self.writer.target.append(stream, json));
            return Ok(());
        }
        let search = self.search(tables, Search::add_altered);
        let mut scan = search.scan();
        while let Some(keys) = scan.next(&mut self.writer.target.side)? {
            for (key, length) in search.rows(&mut self.writer.target.side, keys)? {
                let own = truncates.iter().filter(|(prefix, _)| *prefix == key[..length]);
                own.for_each(|(_, json)| self.writer.target.append(&key, json));
            }
            self.commit_if_full()?;
        }
        Ok(())
    }
}

impl KeyedStore for RedisStore {
    fn journal(&mut self) -> Result<Option<Unfinished>, Failure> {
        let target = &mut self.writer.target;
        let claims: Option<String> = target.side.query(&[b"GET", &self.claims_key])?;
        let Some((journal, claims)) = target.batch.checkpoint().zip(claims) else {
            return Ok(None);
        };
        let journal = serde_json::from_str(journal).map_err(Checkpoint::damaged)?;
        let claims = serde_json::from_str(&claims).map_err(Checkpoint::damaged)?;
        Ok(Some(Unfinished { claims, ..journal }))
    }

    fn keeps_history(&self) -> bool {
        self.writer.config.mode == RedisMode::Stream
    }

    /// A stream holds a history, to which a copy adds, so only hashes count.
    fn find_rows(&mut self, tables: &[&Table]) -> Result<Option<TableName>, Failure> {
        if self.keeps_history() {
            return Ok(None);
        }
        let search = self.search(tables, |search, prefix, table| search.add(prefix, Some(table)));
        let prefix = self.writer.target.first_found(&search)?;
        let mut names = tables.iter().map(|table| &table.name);
        Ok(prefix
            .and_then(|prefix| names.find(|name| self.writer.keys.prefix(name) == prefix))
            .cloned())
    }

    fn empty(&mut self, tables: &[&Table]) -> Result<(), Failure> {
        if self.keeps_history() {
            self.announce_truncates(tables)
        } else {
            self.unlink(tables, false)
        }
    }

    fn begin(&mut self, table: &Table, marks: bool) -> Result<(), Failure> {
        self.plan = Some((Plan::new(TableFormat::of_selected(table)?, &self.writer.keys)?, marks));
        Ok(())
    }

    fn add(&mut self, row: Selected<'_>) -> Result<(), Failure> {
        let (plan, marks) = self.plan.as_ref().ok_or(Failure::RetryNow)?;
        let Writer { target, rows, envelope, config, .. } = &mut self.writer;
        if config.mode == RedisMode::Stream {
            envelope.start_copy(status::now());
        }
        target.add(rows, envelope, plan, &Row { before: None, after: Some(row) })?;
        if *marks {
            rows.keys()
                .for_each(|key| target.batch.commands.push(&[b"SADD", &self.marks_key, key]));
        }
        Ok(())
    }

    fn forget_shards(&mut self, table: &Table) {
        let key = super::owners::owners_key(&self.writer.keys.prefix(&table.name));
        self.writer.target.batch.commands.push(&[b"UNLINK", &key]);
    }

    fn sweep(&mut self, tables: &[&Table]) -> Result<(), Failure> {
        self.unlink(tables, true)?;
        self.writer.target.batch.commands.push(&[b"UNLINK", &self.marks_key]);
        Ok(())
    }

    fn commit(&mut self, journal: &Unfinished, has_new_claims: bool) -> Result<(), Failure> {
        let target = &mut self.writer.target;
        if has_new_claims {
            let claims = serde_json::to_vec(&journal.claims).unwrap_or_default();
            target.batch.commands.push(&[b"SET", &self.claims_key, &claims]);
        }
        let rest =
            Unfinished { claims: Vec::new(), link: journal.link, reached: journal.reached.clone() };
        target.commit(serde_json::to_string(&rest).unwrap_or_default())?;
        target.batch.settle()
    }

    fn remove_journal(&mut self) -> Result<(), Failure> {
        let batch = &mut self.writer.target.batch;
        batch.commands.push(&[b"UNLINK", &self.claims_key, &self.marks_key]);
        batch.commit(None)?;
        batch.settle()
    }
}

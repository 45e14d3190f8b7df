//! Keeps python-mysql-replication from putting old column names on new rows: see [`NameCache`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use binrelay_protocol::event::{Event, EventType, Events, GtidEvent, Query, TableMap};
use binrelay_protocol::gtid::Gtid;

use super::End;
use super::out::Out;
use crate::ddl::{Kind, NameCase, Object, Statement, TableName, Verb};
use crate::log::Position;
use crate::log::positions::transactions;
use crate::schema::history::History;
use crate::source::Link;
use crate::sql::NameCache;

/// How long the dump waits for a question that the client may never ask.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
const WAIT_SLICE: Duration = Duration::from_millis(20);

pub(super) struct NameGuard {
    cache: Arc<NameCache>,
    history: Arc<History>,
    name_case: NameCase,
    /// False if the log has names, or once the client has let its time to ask pass.
    expects_questions: bool,
    /// The tables that have been sent, with a checksum of their Table_map until DDL names them.
    seen: HashMap<TableName, Option<u32>>,
}

impl NameGuard {
    pub fn new(cache: Arc<NameCache>, history: Arc<History>, link: &Link) -> Self {
        let metadata = link.source_variable("binlog_row_metadata");
        Self {
            cache,
            history,
            name_case: NameCase::of(|name| link.source_variable(name)),
            expects_questions: metadata.as_deref() != Some("FULL"),
            seen: HashMap::new(),
        }
    }

    /// The transactions at the start of `run` that may be sent now: at least one. The dump is at `position`.
    pub fn admit<'r>(
        &mut self,
        run: &'r [u8],
        out: &mut Out<'_>,
        position: Position,
    ) -> Result<&'r [u8], End> {
        let mut admitted = 0;
        for transaction in transactions(run) {
            for event in Events(transaction) {
                let Some((table, checksum)) = self.new_version(&event) else { continue };
                if !out.reader.user.filter.wants_table(&table.database, &table.table) {
                    continue;
                }
                // The client must have all that comes before, to ask about it or to resume after it.
                if admitted > 0 {
                    return Ok(&run[..admitted]);
                }
                self.check(&table, gtid_of(transaction)?, &event, out, position)?;
                self.seen.insert(table, Some(checksum));
            }
            admitted += transaction.len();
        }
        Ok(run)
    }

    /// For a Table_map whose definition may not have been sent before: its table and checksum.
    fn new_version(&mut self, event: &Event<'_>) -> Option<(TableName, u32)> {
        if event.kind() == EventType::QUERY {
            self.note(&Statement::logged(&Query::parse(event.body()).ok()?, self.name_case));
        }
        if event.kind() != EventType::TABLE_MAP {
            return None;
        }
        let map = TableMap::parse(event.body()).ok()?;
        let table = TableName::new(
            String::from_utf8_lossy(map.database),
            String::from_utf8_lossy(map.table),
        );
        let checksum = crc32fast::hash(map.columns);
        (self.seen.get(&table) != Some(&Some(checksum))).then_some((table, checksum))
    }

    fn note(&mut self, statement: &Statement) {
        match statement.kind {
            Kind::Unknown | Kind::Ddl(Verb::Drop, Object::Database) => {
                self.seen.values_mut().for_each(|checksum| *checksum = None);
            }
            Kind::Ddl(..) => {
                for name in &statement.changes {
                    self.seen.entry(name.clone()).and_modify(|checksum| *checksum = None);
                }
            }
            _ => {}
        }
    }

    fn check(
        &mut self,
        table: &TableName,
        gtid: Gtid,
        map: &Event<'_>,
        out: &mut Out<'_>,
        position: Position,
    ) -> Result<(), End> {
        let (cache, history) = (&self.cache, &self.history);
        let is_first = !self.seen.contains_key(table);
        if !is_first && self.expects_questions {
            // Once it has rows with two definitions, its question could be about either.
            self.expects_questions =
                wait(out, position, |slice| cache.wait_until_given(table, slice))?;
        }
        let Err(problem) = cache.will_send(history, table, gtid, is_first) else { return Ok(()) };
        if is_first {
            // It may have cleared its cache, or be a new process with an old id. Then this makes it ask.
            out.preview(map)?;
            let has_asked_again = |slice| {
                std::thread::sleep(slice);
                cache.will_send(history, table, gtid, true).is_ok()
            };
            if wait(out, position, has_asked_again)? {
                return Ok(());
            }
        }
        Err(End::Refused(format!(
            "python-mysql-replication keeps the column names that it was first given, and {problem}. Restart the \
             program, or clear row_event._COLUMN_NAME_CACHE, and resume at {}:{}, just before {gtid}",
            out.file, out.offset
        )))
    }
}

/// Calls `has_asked`, which blocks for the time that it is given, for up to [`TIME_TO_ASK`].
fn wait(
    out: &mut Out<'_>,
    position: Position,
    has_asked: impl Fn(Duration) -> bool,
) -> Result<bool, End> {
    out.connection.flush()?;
    let started = Instant::now();
    while !has_asked(WAIT_SLICE) {
        if started.elapsed() > TIME_TO_ASK {
            return Ok(false);
        }
        out.keep_alive(position, out.offset)?;
    }
    Ok(true)
}

fn gtid_of(transaction: &[u8]) -> Result<Gtid, End> {
    let opening =
        Event::first(transaction).and_then(|first| GtidEvent::parse(first.kind(), first.body()));
    Ok(opening.map_err(|error| End::Refused(format!("the log has a {error}")))?.gtid)
}

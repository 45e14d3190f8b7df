//! Takes the DDL out of the log, and keeps the facts.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use binrelay_protocol::event::{EventType, Query};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::transaction::Transaction;
use parking_lot::MutexGuard;

use super::archived::MOST_UNARCHIVED;
use super::fact::{Ddl, Entry, Fact, UNLOGGED};
use super::journal::{Journal, Mark};
use super::timeline::Timeline;
use super::{History, HistoryError, Result};
use crate::ddl::{self, NameCase};
use crate::disk::Disk;
use crate::log::unpack::{UnpackError, Unpacker};
use crate::log::{self, Log, Pin, Position, Stretch};
use crate::schema::spec::{Schema, TableState};

/// So that a burst of statements takes one write.
const REST: Duration = Duration::from_millis(20);
const TICK: Duration = Duration::from_secs(1);
/// The journal is written anew once it has so many lines, or purged facts, beyond twice what it needs.
const SLACK: usize = 1000;
const PURGED_UNREAD: &str =
    "a part of the log before it was purged or damaged before its DDL was read";
const WAIVED: &str = "START REPLICA FORCE let the log go without transactions before it";
const SKIPS_ORIGINS: &str = "`skip_origins` keeps some of the source's DDL out of the log";

pub(super) struct State {
    pub timeline: Timeline,
    pub mark: Mark,
    pub journal: Journal,
    pub is_loaded: bool,
    /// Keeps what a restart would have to read again.
    pub pin: Pin,
    /// The facts since an archive last took them. `None` if none has, or if they have become too many.
    pub unarchived: Option<Vec<Entry>>,
    /// The facts that there were when they were last folded.
    folded: usize,
    has_warned: bool,
}

impl State {
    pub fn new(disk: Arc<dyn Disk>, log: &Log) -> Self {
        let (timeline, mark, is_loaded, folded, has_warned) = Default::default();
        let (journal, pin) = (Journal::new(disk, log), log.pin("the schema history"));
        Self { timeline, mark, journal, is_loaded, pin, unarchived: None, folded, has_warned }
    }
}

impl History {
    pub(super) fn keep_following(&self) {
        while !self.log.is_closed() {
            let (end, _) = self.log.end().unwrap_or_default();
            let pause = match self.followed_to(end, Instant::now() + TICK).map(drop) {
                Ok(()) | Err(HistoryError::Waiting(_)) => REST,
                Err(_) => TICK,
            };
            thread::sleep(pause);
            self.log.wait_for_landmark(end, TICK);
        }
    }

    /// The state, once every transaction before `end` has been read.
    pub(super) fn followed_to(
        &self,
        end: Position,
        deadline: Instant,
    ) -> Result<MutexGuard<'_, State>> {
        let late = || self.waiting("its schema history to reach that part of the log");
        let mut state = self.state.try_lock_until(deadline).ok_or_else(late)?;
        if !state.is_loaded {
            self.load(&mut state)?;
        }
        while state.mark.through < end {
            self.step(&mut state)?;
            if state.mark.through < end && Instant::now() > deadline {
                return Err(late());
            }
            MutexGuard::bump(&mut state);
        }
        Ok(state)
    }

    fn load(&self, state: &mut State) -> Result<()> {
        if !self.log.is_started() {
            return Err(log::Error::NotStarted.into());
        }
        let (entries, mark) = state.journal.load(&self.log).map_err(|error| {
            // It is not for this history to keep the log for ever.
            state.pin.move_to(self.log.end().unwrap_or_default().0);
            HistoryError::Unknown(format!("cannot read {}: {error}", state.journal.path.display()))
        })?;
        (state.timeline, state.mark, state.is_loaded) = (Timeline::of(entries), mark, true);
        state.pin.move_to(mark.through);
        Ok(())
    }

    /// Reads on to the end of one segment.
    fn step(&self, state: &mut State) -> Result<()> {
        let from = state.mark.through;
        let stretch = self.log.stretch_after(from)?;
        let mut entries = Vec::new();
        let gap = |at, reason: &str| Entry { at, fact: Fact::Gap(reason.into()) };
        let (is_first, omissions) =
            (from == Position::default(), self.sources.omissions(&self.channel));
        entries.extend(
            (!is_first && omissions.waived > state.mark.waived).then(|| gap(stretch.start, WAIVED)),
        );
        if from < stretch.statements_end {
            let is_purged = stretch.start.segment != from.segment
                && stretch.segment.previous.count() != state.mark.executed;
            entries.extend((is_purged && !is_first).then(|| gap(stretch.start, PURGED_UNREAD)));
            match self.scan(&stretch, omissions.is_filtered, &mut entries) {
                Err(error @ (log::Error::Io { .. } | log::Error::Closed)) => {
                    return Err(error.into());
                }
                Err(_) => entries.push(gap(stretch.end, PURGED_UNREAD)),
                Ok(()) => {}
            }
        }
        if state.timeline.distrust().is_none() && omissions.skips_origins {
            entries.push(Entry { at: stretch.end, fact: Fact::Distrust(SKIPS_ORIGINS.into()) });
        }
        state.mark =
            Mark { through: stretch.end, executed: stretch.executed, waived: omissions.waived };
        if !entries.is_empty() || stretch.end.segment != from.segment {
            let gaps = state.timeline.gaps.len();
            let unknown = self.record(state, entries);
            self.questions.note(unknown, state.timeline.gaps.len() > gaps);
            state.timeline.hidden().take(1).for_each(|_| self.ask_again());
        }
        Ok(())
    }

    fn scan(
        &self,
        stretch: &Stretch,
        is_filtered: bool,
        entries: &mut Vec<Entry>,
    ) -> log::Result<()> {
        let (mut cursor, mut unpacker) =
            (self.log.cursor_in_stretch(stretch)?, Unpacker::default());
        let (case, end) = (self.name_case(), stretch.end.min(stretch.statements_end));
        let mut hidden: Option<usize> = None;
        while cursor.position() < end {
            let at = cursor.position();
            if cursor.available()?.is_empty() {
                // It fails if a segment is missing.
                return cursor.next_segment().map(drop);
            }
            let Some(transaction) = cursor.next()? else { break };
            if !transaction.opening.may_have_statements {
                continue;
            }
            let version = || stretch.segment.format.server_version();
            match look_into(&transaction, &mut unpacker, case, version) {
                Ok(Content::Ddl(ddl)) => entries.push(Entry { at, fact: Fact::Ddl(ddl) }),
                Ok(Content::Nothing) if is_filtered => {
                    let entry = *hidden.get_or_insert_with(|| {
                        entries.push(Entry { at, fact: Fact::Hidden(GtidSet::new()) });
                        entries.len() - 1
                    });
                    if let Fact::Hidden(gtids) = &mut entries[entry].fact {
                        gtids.insert(transaction.gtid());
                    }
                }
                Ok(Content::Nothing | Content::Other) => {}
                Err(error) => {
                    let reason =
                        format!("{} before it cannot be read ({error})", transaction.gtid());
                    entries.push(Entry { at, fact: Fact::Gap(reason.into()) });
                }
            }
        }
        Ok(())
    }

    /// Adds facts that did not come from the log.
    pub(super) fn learn(&self, state: &mut State, entries: Vec<Entry>) {
        let is_news = entries.iter().any(|entry| !matches!(entry.fact, Fact::Compared));
        // Before the journal has them, since no later comparison would find them again.
        self.note_misread(&entries);
        if !entries.is_empty() {
            self.record(state, entries);
        }
        self.revision.fetch_add(is_news.into(), Ordering::Release);
    }

    fn note_misread(&self, entries: &[Entry]) {
        let mut found =
            Vec::from_iter(entries.iter().filter_map(|Entry { at, fact }| match fact {
                Fact::Table { name, state: TableState::Unknown(why), .. } if **why == *UNLOGGED => {
                    Some((name.clone(), *at))
                }
                _ => None,
            }));
        found.sort();
        found.dedup_by(|later, first| later.0 == first.0);
        let logs_names = || {
            self.sources.variable(&self.channel, "binlog_row_metadata").as_deref() == Some("FULL")
        };
        if !found.is_empty() && !logs_names() && !self.log.is_closed() {
            self.misread.lock().add(found);
        }
    }

    /// The facts count even if the disk does not take them. They are then written with the next.
    fn record(&self, state: &mut State, entries: Vec<Entry>) -> super::Names {
        state.unarchived.take_if(|waiting| waiting.len() > MOST_UNARCHIVED);
        state.unarchived.iter_mut().for_each(|waiting| waiting.extend_from_slice(&entries));
        let State { timeline, journal, mark, .. } = state;
        // The folder may be another log's by now.
        let mut written = if journal.is_whole() && !self.log.is_closed() {
            journal.append(&entries, *mark)
        } else {
            Ok(())
        };
        let unknown = timeline.add(entries);
        let oldest =
            Position { segment: self.log.segments().first().map_or(0, |it| it.number), offset: 0 };
        let purged = timeline.entries().partition_point(|entry| entry.at < oldest);
        let is_bloated = purged > 2 * state.folded + SLACK
            || journal.lines > 2 * timeline.entries().len() + SLACK;
        if is_bloated {
            *timeline = Timeline::of(timeline.folded(oldest));
            state.folded = timeline.entries().partition_point(|entry| entry.at < oldest);
        }
        if (is_bloated || !journal.is_whole()) && !self.log.is_closed() {
            written = journal.replace(timeline.entries(), *mark);
        }
        if let (Err(error), false) = (&written, state.has_warned) {
            tracing::warn!("cannot write {}: {error}", journal.path.display());
        }
        state.has_warned = written.is_err();
        state.pin.move_to(mark.through);
        unknown
    }
}

enum Content {
    Ddl(Ddl),
    /// It is empty.
    Nothing,
    Other,
}

/// DDL stands alone, or comes right after BEGIN if the rows of its query follow.
fn look_into(
    transaction: &Transaction<'_>,
    unpacker: &mut Unpacker,
    case: NameCase,
    server_version: impl FnOnce() -> String,
) -> std::result::Result<Content, UnpackError> {
    unpacker.rewind();
    let mut has_begun = false;
    while let Some(event) = unpacker.next(transaction.bytes())? {
        match event.header.kind {
            EventType::TABLE_MAP => break,
            EventType::QUERY => {}
            _ => continue,
        }
        let query = Query::parse(event.body)?;
        match query.text {
            b"BEGIN" => has_begun = true,
            b"COMMIT" => return Ok(Content::Nothing),
            text if has_begun && !text.starts_with(b"CREATE") && !text.starts_with(b"DROP") => {
                break;
            }
            _ if Schema::is_affected_by(&ddl::Statement::logged(&query, case)) => {
                return Ok(Content::Ddl(Ddl::new(
                    transaction.gtid(),
                    event.header,
                    event.body,
                    server_version(),
                    case,
                )));
            }
            _ => break,
        }
    }
    Ok(Content::Other)
}

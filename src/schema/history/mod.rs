//! Each table's definition at each place in a channel's log.
//!
//! ```text
//! log ───────────► follow ─┐
//! source ────────► reading ├─► facts ──► journal, on disk
//! hub above ─────► above  ─┘     └─────► timeline ──► describe ──► a Table_map with names
//! ```
//!
//! Facts are logged DDL, and definitions that were read elsewhere, each placed where it began to
//! hold. The timeline is what they add up to. It is worked out anew when a fact arrives late, so
//! all that follows from that fact is known too.
//!
//! The relay never waits for any of this. Two threads keep it up to date, and a consumer that is
//! ahead of them follows the log itself.

mod above;
mod archived;
mod ask;
mod check;
mod children;
mod describe;
mod fact;
mod follow;
mod gauge;
mod journal;
mod lineage;
mod listing;
mod misread;
mod reading;
mod timeline;
mod unseen;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use binrelay_protocol::gtid::{Gtid, GtidSet};
use parking_lot::{Mutex, RwLock};

use ask::Questions;
use follow::State;
use misread::MisreadFile;

use super::TableName;
use super::spec::{DatabaseState, TableState};
use crate::ddl::NameCase;
use crate::disk::Disk;
use crate::log::{self, Log, Position};
use crate::status::Sources;

pub(crate) use archived::{Facts, Run};
pub(crate) use check::check;
pub(crate) use children::Era;
pub(crate) use describe::Describer;
pub(crate) use gauge::{Gauge, NotLevel, Positions};
pub(crate) use lineage::{Origin, possible_renames};
pub(crate) use misread::Misread;
pub(crate) use unseen::{DroppedKey, Interest, Unseen};

/// How long a statement waits for the history to catch up, or for the source.
const STATEMENT_WAIT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HistoryError {
    #[error(transparent)]
    Log(#[from] log::Error),
    /// The answer is on its way.
    #[error("{0}")]
    Waiting(String),
    /// The cause, then the way on. A later reading of the source may end it.
    #[error("{0}")]
    Unknown(String),
}

type Result<T> = std::result::Result<T, HistoryError>;

/// A place between two transactions.
#[derive(Debug, Clone)]
pub(crate) struct Moment {
    pub position: Position,
    pub executed: GtidSet,
}

/// The histories of a running hub, by channel.
pub(crate) struct Histories {
    disk: Arc<dyn Disk>,
    sources: Arc<dyn Sources>,
    all: RwLock<HashMap<String, Arc<History>>>,
}

impl Histories {
    pub fn new(disk: Arc<dyn Disk>, sources: Arc<dyn Sources>) -> Self {
        Self { disk, sources, all: RwLock::default() }
    }

    pub fn get(&self, channel: &str) -> Option<Arc<History>> {
        self.all.read().get(channel).filter(|history| !history.log.is_closed()).cloned()
    }

    /// Gives `log` a history unless it has one, and forgets those whose logs are closed. It must come
    /// before any purging, and does no more than start two threads.
    pub fn open(&self, channel: &str, log: &Arc<Log>) {
        let mut all = self.all.write();
        all.retain(|_, history| !history.log.is_closed());
        if all.contains_key(channel) {
            return;
        }
        let history = Arc::new(History {
            channel: channel.into(),
            log: log.clone(),
            sources: self.sources.clone(),
            state: State::new(self.disk.clone(), log).into(),
            revision: crate::status::now().into(),
            questions: Questions::default(),
            has_read_part: false.into(),
            misread: MisreadFile::new(self.disk.clone(), log).into(),
            located: Mutex::default(),
        });
        let started =
            history.spawn(History::keep_following).and(history.spawn(History::keep_asking));
        if let Err(error) = started {
            tracing::warn!(channel, "cannot start the threads of the schema history: {error}");
        }
        all.insert(channel.into(), history);
    }
}

pub(crate) struct History {
    pub channel: String,
    pub log: Arc<Log>,
    sources: Arc<dyn Sources>,
    state: Mutex<State>,
    /// Changes whenever something is learnt from elsewhere than the log.
    revision: AtomicU64,
    questions: Questions,
    /// An account that sees only some of the source's databases has read them.
    has_read_part: AtomicBool,
    misread: Mutex<MisreadFile>,
    /// What precedes those facts' places that have been looked up.
    located: Mutex<BTreeMap<Position, GtidSet>>,
}

impl History {
    fn spawn(self: &Arc<Self>, work: fn(&Self)) -> io::Result<()> {
        let (history, thread) = (self.clone(), thread::Builder::new().name("schema".into()));
        let span = tracing::info_span!("schema history", channel = self.channel);
        thread.spawn(move || span.in_scope(|| work(&history))).map(drop)
    }

    pub fn name_case(&self) -> NameCase {
        NameCase::of(|name| self.sources.variable(&self.channel, name))
    }

    fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    /// Changes whenever what [`HistoryError::Unknown`] said may no longer hold.
    pub fn outlook(&self) -> (u64, Option<String>) {
        (self.revision(), self.questions.problem())
    }

    /// The tables whose rows may have had wrong names, as found after that serial number.
    pub fn misread(&self, after: u64) -> io::Result<Vec<Misread>> {
        self.misread.lock().after(after)
    }

    /// Has the source asked once more, as after a GRANT.
    pub fn ask_again(&self) {
        self.questions.ask(None);
    }

    /// Follows the log to its end, so that it holds no segment back. It gives up after a while.
    pub fn catch_up(&self) {
        if let Some((end, _)) = self.log.end() {
            drop(self.followed_to(end, Instant::now() + STATEMENT_WAIT));
        }
    }

    pub fn now(&self) -> Result<Moment> {
        let (position, executed) = self.log.end().ok_or(log::Error::NotStarted)?;
        Ok(Moment { position, executed })
    }

    pub fn at(&self, position: Position) -> Result<Moment> {
        let (cursor, executed) = self.log.locate(position)?;
        Ok(Moment { position: cursor.position(), executed })
    }

    pub fn after(&self, gtid: Gtid) -> Result<Moment> {
        let mut cursor = self.log.find(gtid)?.ok_or_else(|| {
            HistoryError::Unknown(format!(
                "the log of channel {} does not have {gtid}",
                self.channel
            ))
        })?;
        cursor.next()?;
        self.at(cursor.position())
    }

    /// Those that exist.
    pub fn databases(&self, at: &Moment) -> Result<Vec<(String, DatabaseState)>> {
        self.look(at, None, |timeline, at| {
            (timeline.databases_at(at).collect(), timeline.is_listed_at(at))
        })
    }

    /// Those that are not known to be absent.
    pub fn tables(&self, at: &Moment, database: &str) -> Result<Vec<(TableName, TableState)>> {
        self.look(at, None, |timeline, at| {
            let tables = Vec::from_iter(timeline.tables_at(database, at));
            let is_whole = tables.iter().all(|(_, state)| !matches!(state, TableState::Unknown(_)));
            (tables, is_whole && timeline.database_at(database, at).is_listed)
        })
    }

    pub fn table(&self, at: &Moment, name: &TableName) -> Result<TableState> {
        self.look(at, Some(name), |timeline, at| {
            let state = timeline.table_at(name, at);
            let is_settled = !timeline::needs_reading(&state);
            (state, is_settled)
        })
    }

    /// A table before and after the transaction that starts at `at`.
    pub fn around(&self, at: Position, name: &TableName) -> Result<[TableState; 2]> {
        let moment =
            |offset| Moment { position: Position { offset, ..at }, executed: GtidSet::new() };
        Ok([self.table(&moment(at.offset), name)?, self.table(&moment(at.offset + 1), name)?])
    }

    /// Whether there are no databases, or no tables in `database`, besides those that it lists.
    pub fn is_listed(&self, at: &Moment, database: Option<&str>) -> bool {
        let (timeline, at) = (&self.state.lock().timeline, before(at.position));
        database.map_or_else(
            || timeline.is_listed_at(at),
            |name| timeline.database_at(name, at).is_listed,
        )
    }

    /// Why a table is not known, or a list is not whole, and the way on.
    pub fn explain(&self, at: &Moment, table: Option<&TableName>) -> String {
        let Some(name) = table else {
            let problem = self.questions.problem();
            let cause =
                problem.as_deref().unwrap_or("that place in the log is from before it read them");
            return format!("the hub does not know all the source's tables: {cause}");
        };
        let state = self.state.lock().timeline.table_at(name, before(at.position));
        self.why_unknown(name, &state, before(at.position))
    }

    /// `find` also says whether its answer is final. If not, the source is asked first.
    fn look<T>(
        &self,
        at: &Moment,
        table: Option<&TableName>,
        find: impl Fn(&timeline::Timeline, Position) -> (T, bool),
    ) -> Result<T> {
        let deadline = Instant::now() + STATEMENT_WAIT;
        let find = || -> Result<_> {
            Ok(find(&self.settled_at(at.position, deadline)?.timeline, before(at.position)))
        };
        let (answer, is_final) = find()?;
        if is_final {
            return Ok(answer);
        }
        self.questions.wait(self.questions.ask(table), deadline);
        Ok(find()?.0)
    }

    /// The state, once all that it can know of the log before `end` is in the timeline.
    fn settled_at(
        &self,
        end: Position,
        deadline: Instant,
    ) -> Result<parking_lot::MutexGuard<'_, State>> {
        let is_settled = |state: &State| !state.timeline.has_hidden_before(end);
        let mut state = self.followed_to(end, deadline)?;
        if !is_settled(&state) {
            drop(state);
            self.questions.wait(self.questions.ask(None), deadline);
            state = self.state.lock();
        }
        match state.timeline.distrust() {
            Some(reason) => Err(HistoryError::Unknown(format!(
                "channel {} cannot follow the source's definitions: {reason}. At the source, run SET PERSIST \
                 binlog_row_metadata = FULL, which mends later transactions",
                self.channel
            ))),
            None if is_settled(&state) => Ok(state),
            None => Err(self.waiting("the hub above to say which definitions have changed")),
        }
    }

    fn waiting(&self, what: &str) -> HistoryError {
        let so_far = self.questions.problem().map(|problem| format!(" (so far: {problem})"));
        HistoryError::Waiting(format!(
            "channel {} is waiting for {what}{}",
            self.channel,
            so_far.unwrap_or_default()
        ))
    }

    fn why_unknown(&self, name: &TableName, state: &TableState, at: Position) -> String {
        let reason = match state {
            TableState::Unknown(reason) => reason,
            TableState::Known(spec) if !spec.is_complete() => {
                "its character set is a default that is older than the log"
            }
            _ => fact::MISMATCH,
        };
        let is_past = self.state.lock().timeline.is_touched_after(name, at);
        let way_on = match self.questions.problem() {
            Some(problem) if !is_past => problem,
            problem => format!(
                "the source cannot tell what it was then. To have names in the log from now on, run SET PERSIST \
                 binlog_row_metadata = FULL there (from MySQL 8.0 on){}",
                problem.map(|problem| format!(". Also, {problem}")).unwrap_or_default()
            ),
        };
        format!("the definition of {name} is not known, since {reason}: {way_on}")
    }
}

/// Between the transaction that starts at `position` and the one before, where facts from servers go.
fn before(position: Position) -> Position {
    position.before()
}

type Names = BTreeSet<TableName>;

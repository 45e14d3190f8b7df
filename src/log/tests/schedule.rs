//! One seeded run of a log through several lives of its process, checked against a model.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use binrelay_protocol::event::{self, EventType};
use binrelay_protocol::gtid::GtidSet;
use fastrand::Rng;

use crate::config::SyncPolicy;
use crate::disk::simulated::{Faults, SECTOR, SimulatedDisk, SyncSite};
use crate::log::positions::{Names, SourceFile, SourcePlace, Span, Trail};
use crate::log::samples::{self, Content};
use crate::log::{self, Log, Options, Position, inspect};

const LIVES: usize = 6;
/// The log starts after this many transactions, which it never has.
const BEFORE_START: u64 = 10;

/// The promise that was broken.
type Checked = Result<(), String>;

macro_rules! promise {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

pub(super) struct Schedule {
    pub disk: SimulatedDisk,
    pub story: Vec<String>,
    rng: Rng,
    options: Options,
    removed_sync: Option<SyncSite>,
    /// Every form in which each transaction was sent: after a failover it comes back in another.
    sent: BTreeMap<u64, Vec<Content>>,
    /// And every place in the source's files that it was sent from.
    sent_from: BTreeMap<u64, Vec<SourcePlace>>,
    /// Where the source is.
    place: SourcePlace,
    /// The number that the source sends next.
    next: u64,
    /// All up to this number was served after a sync, and so may have been acknowledged.
    safe_through: u64,
    /// Where and how readers have seen those.
    seen: BTreeMap<u64, (Position, Content)>,
    purge_allowed_through: u64,
}

impl Schedule {
    pub fn new(seed: u64, removed_sync: Option<SyncSite>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sync =
            if rng.u8(..4) == 0 { SyncPolicy::Every(Duration::MAX) } else { SyncPolicy::Commit };
        Self {
            disk: SimulatedDisk::new(seed),
            story: Vec::new(),
            options: Options { segment_size: rng.u64(500..4000), sync, ..samples::options() },
            rng,
            removed_sync,
            sent: BTreeMap::new(),
            sent_from: BTreeMap::new(),
            place: top_of_file(0),
            next: 0,
            safe_through: 0,
            seen: BTreeMap::new(),
            purge_allowed_through: BEFORE_START,
        }
    }

    pub fn run(&mut self) -> Checked {
        for _ in 0..LIVES {
            *self.disk.faults() = Faults {
                steps_left: Some(self.rng.u32(1..60)),
                error_rate: if self.rng.u8(..3) == 0 { 0.1 } else { 0.0 },
                capacity: (self.rng.u8(..6) == 0).then(|| self.rng.usize(..6000)),
                removed_sync: self.removed_sync,
            };
            self.live()?;
            if self.rng.u8(..3) == 0 {
                self.story.push("the process is killed".into());
            } else {
                self.story.push("the power is lost".into());
                self.disk.lose_power();
            }
        }
        self.disk.lose_power();
        *self.disk.faults() = Faults::default();
        let log = self.open().map_err(|error| format!("recovery fails: {error}"))?;
        self.check(&log)?;
        // It must also be fit to go on.
        self.connect(&log).and_then(|()| self.receive(&log)).map_err(|error| error.to_string())?;
        self.check(&log)
    }

    fn open(&mut self) -> log::Result<Arc<Log>> {
        let log = samples::open(&self.disk, self.options.clone())?;
        self.story.push(format!("recovers {:?}", log.executed()));
        Ok(log)
    }

    fn is_gone(&self) -> bool {
        self.disk.faults().steps_left == Some(0)
    }

    fn live(&mut self) -> Checked {
        let Ok(log) = self.open() else { return Ok(()) };
        let mut is_connected = false;
        self.check(&log)?;
        self.count_as_safe(&log);
        for _ in 0..40 {
            let result = if is_connected { self.act(&log) } else { self.connect(&log) };
            is_connected = result.is_ok();
            if let Err(error) = result {
                self.story.push(format!("fails: {error}"));
            }
            if self.options.sync == SyncPolicy::Commit {
                self.count_as_safe(&log);
            }
            if self.is_gone() {
                return Ok(());
            }
        }
        if is_connected { self.check(&log) } else { Ok(()) }
    }

    fn count_as_safe(&mut self, log: &Log) {
        self.safe_through = self.safe_through.max(log.executed().count());
    }

    /// What a link does before each dump.
    fn connect(&mut self, log: &Log) -> log::Result<()> {
        self.story.push("connects".into());
        log.appender().settle()?;
        if !log.is_started() {
            log.appender().start(samples::format(), through(BEFORE_START))?;
        }
        self.count_as_safe(log);
        self.next = log.executed().count() + 1;
        let end = log.appender().source_end()?;
        match end.filter(|_| self.rng.u8(..4) != 0) {
            Some(end) => self.place = end,
            None => self.begin_file(log)?,
        }
        Ok(())
    }

    fn begin_file(&mut self, log: &Log) -> log::Result<()> {
        self.place = top_of_file(self.story.len());
        self.story.push(format!("the source is at {}", self.place));
        log.appender().begin_span(Span::new(Some(self.place.clone()), None, Names::default()))
    }

    fn act(&mut self, log: &Log) -> log::Result<()> {
        match self.rng.u8(..16) {
            0 => {
                // An admin's failure is not the link's, which goes on unaware.
                self.story.push(format!("FLUSH BINARY LOGS: {:?}", log.rotate()));
                Ok(())
            }
            1 => {
                let segments = log.segments();
                let kept = &segments[self.rng.usize(..segments.len())];
                self.purge_allowed_through = self.purge_allowed_through.max(kept.previous.count());
                self.story.push(format!(
                    "purges to {}: {:?}",
                    kept.name(),
                    log.purge_to(kept.number)
                ));
                Ok(())
            }
            2 => {
                self.story.push("the source rotates".into());
                self.begin_file(log)?;
                log.appender().change_format(samples::format());
                Ok(())
            }
            3..=6 => {
                let events = self.make_up_transaction();
                let part = &events[..self.rng.usize(1..=events.len())];
                self.story.push(format!("the link breaks in {}", self.next));
                samples::begin(&mut log.appender(), part)?;
                log.appender().flush()?;
                self.connect(log)
            }
            7 => {
                self.story.push("the syncer runs".into());
                if log.commit().is_ok() {
                    self.count_as_safe(log);
                }
                Ok(())
            }
            _ => self.receive(log),
        }
    }

    fn receive(&mut self, log: &Log) -> log::Result<()> {
        let mut appender = log.appender();
        for _ in 0..self.rng.u8(1..4) {
            self.story.push(format!("receives {}", self.next));
            let events = self.make_up_transaction();
            if events[0] == samples::opening(self.next) {
                samples::begin(&mut appender, &events)?;
            } else {
                // From a source without checksums, the length is filled in afterwards.
                let blank = samples::measured_opening(self.next, 0);
                let ((kind, body), middle) = events[1..].split_last().unwrap();
                samples::begin(&mut appender, &[&[blank], middle].concat())?;
                appender.flush()?;
                appender.event(samples::header(*kind), body)?;
                appender.replace_opening(samples::header(events[0].0), &events[0].1)?;
            }
            appender.end();
            self.place.offset +=
                events.iter().map(|it| event::size_with(&it.1) as u64).sum::<u64>();
            self.next += 1;
        }
        appender.flush()?;
        drop(appender);
        log.commit_soon(self.rng.u8(..4) != 0)
    }

    /// Few sizes, and a row of whole sectors, so that stale bytes could pass for new ones.
    fn make_up_transaction(&mut self) -> Content {
        let row = vec![self.rng.u8(..); SECTOR * self.rng.usize(1..3) - event::size_with(&[])];
        let mut events = samples::transaction(self.next, row);
        events.insert(3, (EventType::WRITE_ROWS, events[2].1.clone()));
        if self.rng.u8(..4) == 0 {
            let following = events[1..].iter().map(|(_, body)| event::size_with(body) as u64);
            events[0] = samples::measured_opening(self.next, following.sum());
        }
        self.sent.entry(self.next).or_default().push(events.clone());
        self.sent_from.entry(self.next).or_default().push(self.place.clone());
        events
    }

    /// Reads the whole log, with the faults put off meanwhile.
    fn check(&mut self, log: &Arc<Log>) -> Checked {
        let faults = std::mem::take(&mut *self.disk.faults());
        let checked = self.compare(log);
        *self.disk.faults() = faults;
        checked
    }

    fn compare(&mut self, log: &Arc<Log>) -> Checked {
        let (purged, executed) = (log.purged().count(), log.executed().count());
        let safe = self.safe_through;
        promise!(executed >= safe, "{safe} was served, and the log ends at {executed}");
        if !log.is_started() {
            return Ok(());
        }
        promise!(log.executed() == through(executed), "there is a hole in {}", log.executed());
        promise!(purged <= self.purge_allowed_through, "all through {purged} is gone");
        let (read, end) = samples::read_all(log);
        end.map_err(|error| format!("a reader is told: {error}"))?;
        let numbers: Vec<_> = read.iter().map(|(gtid, ..)| gtid.number).collect();
        promise!(numbers.iter().copied().eq(purged + 1..=executed), "a reader gets {numbers:?}");
        for (gtid, position, content) in read {
            let number = gtid.number;
            promise!(self.sent[&number].contains(&content), "{number} is not as it was sent");
            if number <= safe {
                let now = (position, content);
                let first = self.seen.entry(number).or_insert_with(|| now.clone());
                promise!(*first == now, "{number} has changed since it was read at {}", first.0);
            }
        }
        for (number, place) in source_places(log).map_err(|error| error.to_string())? {
            let is_right = match &place {
                Some(place) => self.sent_from[&number].contains(place),
                // A purge that was interrupted has deleted the spans and not yet their segment.
                None => number <= self.purge_allowed_through,
            };
            promise!(is_right, "{number} was not sent from {:?}", place.map(|it| it.to_string()));
        }
        let report = inspect::describe(&self.disk, Path::new(samples::DIR), true);
        let findings = report.map_err(|error| error.to_string())?.findings;
        promise!(findings.is_empty(), "inspect finds {findings:?}");
        Ok(())
    }
}

fn top_of_file(number: usize) -> SourcePlace {
    let (name, head) = (format!("source.{number}"), samples::format().at_top());
    let file = Arc::new(SourceFile::new(samples::ORIGIN, name, head).unwrap());
    SourcePlace { offset: file.start(), file }
}

/// Where the log says that each transaction is at the source.
fn source_places(log: &Arc<Log>) -> log::Result<Vec<(u64, Option<SourcePlace>)>> {
    let (mut cursor, mut places) = (log.cursor_at_oldest()?, Vec::new());
    let mut trail = Trail::at(log, &cursor)?;
    loop {
        while trail.cross(&cursor).is_some() {}
        if let Some(transaction) = cursor.peek()? {
            places.push((transaction.gtid().number, trail.place.clone()));
            trail.pass(transaction.bytes());
            let len = transaction.bytes().len();
            cursor.advance(len);
        } else if !cursor.next_segment()? {
            return Ok(places);
        }
    }
}

fn through(last: u64) -> GtidSet {
    GtidSet::from_ranges([(samples::ORIGIN.into(), 1..last + 1)])
}

//! Definitions from a server, and where in the log they began to hold.
//!
//! A definition that was read between two GTID sets holds if the log has no DDL on that table between
//! them. It then holds back to the table's last DDL before them, or to the start of the log.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use binrelay_protocol::gtid::{Gtid, GtidSet};
use binrelay_protocol::quote;

use super::ask::Progress;
use super::describe::{Difference, compare};
use super::fact::{Entry, Fact, UNLOGGED};
use super::timeline::{Timeline, needs_reading};
use super::{Gauge, History, HistoryError, Names, before};
use crate::client::{Grants, Interrupt, Reach, Session};
use crate::ddl::TableName;
use crate::log::{self, Position};
use crate::schema;
use crate::schema::spec::{DatabaseState, GARBLED_MEMBERS, TableSpec, TableState};

/// Their rows are never logged.
const VIRTUAL_DATABASES: [&str; 2] = ["information_schema", "performance_schema"];
const TICK: Duration = Duration::from_secs(1);
/// How long a reading waits for transactions that the channel's source does not have.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

struct Reading {
    before: GtidSet,
    after: GtidSet,
    /// Each with its collation, and whether all its tables are in `tables`.
    databases: BTreeMap<String, (String, bool)>,
    has_all_databases: bool,
    tables: BTreeMap<TableName, TableState>,
    /// It is from the server whose log the channel has, so it must agree with the log.
    is_from_source: bool,
}

/// Whether the account sees every table there. Any privilege on a table shows its definition.
pub(super) fn sees(grants: &Grants, reach: Reach<'_>) -> bool {
    ["REFERENCES", "SELECT"].iter().any(|privilege| grants.give(privilege, reach))
}

pub(super) fn grant_for(session: &mut Session) -> Result<String> {
    let account = session.row("SELECT CURRENT_USER()")?;
    let (user, host) = account.text(0).rsplit_once('@').unwrap_or((account.text(0), "%"));
    let grant = format!("GRANT REFERENCES ON *.* TO {}@{}", quote::text(user), quote::text(host));
    Ok(format!("on {}, run {grant}, which shows definitions and no rows", session.server))
}

impl History {
    /// Returns what keeps the account from seeing every table.
    pub(super) fn read(
        &self,
        session: &mut Session,
        only: Option<&Names>,
        progress: &mut Progress,
    ) -> Result<Option<String>> {
        let grants = Grants::read(session)?;
        let problem =
            (!sees(&grants, Reach::Everywhere)).then(|| grant_for(session)).transpose()?;
        schema::prepare_to_show(session)?;
        let uuid = session.row("SELECT @@global.server_uuid")?.text(0).to_owned();
        let reader = format!("{uuid} {grants:?}");
        let only = only.filter(|_| progress.read_all_as.as_ref() == Some(&reader));
        let is_from_source = uuid.parse().ok() == self.sources.uuid(&self.channel);
        let gaps = self.state.lock().timeline.gaps.len();
        let gauge = self.gauge(session, "read_from", &Interrupt::default())?;
        let reading = Reading { is_from_source, ..Reading::take(session, &gauge, &grants, only)? };
        if reading.databases.is_empty() {
            return Ok(problem);
        }
        self.has_read_part.fetch_or(problem.is_some(), Ordering::Release);
        self.wait_for_log(session, &reading)?;
        let mut state = loop {
            match self.followed_to(self.now()?.position, Instant::now() + TICK) {
                Err(HistoryError::Waiting(_)) => {}
                state => break state?,
            }
        };
        ensure!(
            state.timeline.hidden().next().is_none(),
            "the hub above has yet to say which definitions have changed"
        );
        if let Some(gap) = state.timeline.gaps.last() {
            let is_past_it = |(_, had): (_, GtidSet)| had.is_subset(&reading.before);
            let is_later = is_from_source || self.log.locate(gap.from).ok().is_none_or(is_past_it);
            ensure!(
                is_later && state.timeline.gaps.len() <= gaps,
                "its last reading was from before a gap in the log"
            );
        }
        // First, since DDL in the log then gives tables that are more exact than a server shows them.
        let defaults = reading.defaults(&state.timeline);
        self.learn(&mut state, defaults);
        let (entries, unsettled) =
            reading.facts(&state.timeline, before(state.mark.through), only.is_none());
        self.learn(&mut state, entries);
        self.questions.note(unsettled, false);
        progress.read_all_as = Some(reader);
        Ok(problem)
    }

    /// Waits until the log has all DDL that the reading may have seen.
    fn wait_for_log(&self, session: &Session, reading: &Reading) -> Result<()> {
        let (server, channel) = (&session.server, &self.channel);
        let lacking = self.log.purged().difference(&reading.after);
        ensure!(
            lacking.is_empty() || reading.is_from_source,
            "{server} lacks '{lacking}', which the log begins after; let it catch up"
        );
        let mut idle_since = Instant::now();
        while !reading.after.is_subset(&self.log.executed()) {
            ensure!(!self.log.is_closed(), log::Error::Closed);
            let missing = self.sources.missing(channel);
            let known = self.log.executed().union(&missing.clone().unwrap_or_default());
            let source = self.sources.uuid(channel);
            // A replica's own transactions never come, and nor do those that an admin has waived.
            let goal = match &missing {
                Some(_) if reading.is_from_source => reading.after.intersection(&known),
                _ => reading
                    .after
                    .filtered(|tsid| known.has_origin(tsid.uuid) || source == Some(tsid.uuid)),
            };
            ensure!(
                reading.is_from_source
                    || !goal.is_empty()
                    || known.is_empty() && reading.after.is_empty(),
                "{server} shares no transaction with channel {channel}; point `read_from` at its source, or a replica of that"
            );
            if self.log.wait_for(&goal, TICK) {
                break;
            } else if missing.is_some_and(|missing| !missing.is_empty()) {
                idle_since = Instant::now();
            } else if idle_since.elapsed() > LONGEST_WAIT {
                bail!(
                    "{server} has '{}', which channel {channel} does not get",
                    goal.difference(&known)
                );
            }
        }
        Ok(())
    }
}

impl Reading {
    fn take(
        session: &mut Session,
        gauge: &Gauge,
        grants: &Grants,
        only: Option<&Names>,
    ) -> Result<Self> {
        let before = gauge.settled(session)?;
        let (mut databases, mut tables) = (BTreeMap::new(), BTreeMap::new());
        for row in session
            .rows("SELECT schema_name, default_collation_name FROM information_schema.schemata")?
        {
            let name = row.text(0);
            if !VIRTUAL_DATABASES.contains(&name) {
                let is_listed = only.is_none() && sees(grants, Reach::AllOf(name));
                databases
                    .insert(name.to_owned(), (row.text(1).replace("utf8_", "utf8mb3_"), is_listed));
            }
        }
        let mut names = Vec::from_iter(only.into_iter().flatten().cloned());
        for (database, (_, is_listed)) in databases.iter_mut().filter(|_| only.is_none()) {
            let rows = match session.rows(format!("SHOW FULL TABLES IN {}", quote::name(database)))
            {
                // It has just been dropped, or the account may not open it.
                Err(error) if error.code().is_some() => None,
                rows => Some(rows?),
            };
            *is_listed &= rows.is_some();
            for row in rows.iter().flatten() {
                let name = TableName::new(database, row.text(0));
                if row.text(1) == "BASE TABLE" {
                    names.push(name);
                } else {
                    tables.insert(name, TableState::View);
                }
            }
        }
        let features = session.features();
        schema::show_tables(session, &names, |name, shown| {
            let spec =
                shown.map_err(|error| format!("the source does not show it ({})", error.cause));
            let spec = spec.and_then(|text| TableSpec::shown(&text, features));
            tables.insert(
                name.clone(),
                spec.map_or_else(|reason| TableState::Unknown(reason.into()), TableState::Known),
            );
            Ok(())
        })?;
        let after = gauge.reached(session)?;
        let has_all_databases = only.is_none() && sees(grants, Reach::Everywhere);
        Ok(Self { before, after, databases, has_all_databases, tables, is_from_source: false })
    }

    /// The stretch between two of `touches` in which it was read. `None` if one came meanwhile.
    fn stretch(
        &self,
        touches: impl Iterator<Item = (Position, Option<Gtid>)>,
    ) -> Option<Range<Position>> {
        let mut stretch = Position::default()..END;
        for (at, gtid) in touches {
            match gtid {
                Some(gtid) if !self.after.contains(&gtid) => stretch.end = stretch.end.min(at),
                Some(gtid) if !self.before.contains(&gtid) => return None,
                // A gap has no GTID, and is known to be earlier.
                _ => stretch.start = stretch.start.max(at),
            }
        }
        (!stretch.is_empty()).then_some(stretch)
    }

    /// The collations of databases that are older than the log.
    fn defaults(&self, timeline: &Timeline) -> Vec<Entry> {
        let default = |(name, (collation, _)): (&String, &(String, bool))| {
            let from = self.stretch(timeline.touches_of_database(name))?.start;
            let then = timeline.database_at(name, from);
            let is_lacking = then.collation.is_none() && then.exists != Some(false);
            let read =
                DatabaseState { exists: Some(true), collation: Some(collation.clone()), ..then };
            is_lacking.then(|| Entry::database(from, name, read))
        };
        self.databases.iter().filter_map(default).collect()
    }

    /// What else it adds to a timeline that has the log up to `now`, and the tables to read again.
    fn facts(&self, timeline: &Timeline, now: Position, is_full: bool) -> (Vec<Entry>, Names) {
        let (mut entries, mut unsettled) = (Vec::new(), Names::new());
        let mut has_all_databases = self.has_all_databases;
        for (name, (collation, is_listed)) in &self.databases {
            let Some(stretch) = self.stretch(timeline.touches_of_database(name)) else { continue };
            // Only from now on, since a table may have come and gone before.
            let last = timeline.database_at(name, now);
            let wanted = DatabaseState {
                exists: Some(true),
                collation: last
                    .collation
                    .clone()
                    .filter(|_| !self.is_from_source)
                    .or(Some(collation.clone())),
                is_listed: *is_listed || last.is_listed && last.exists == Some(true),
            };
            if stretch.end == END && last != wanted {
                entries.push(Entry::database(now, name, wanted));
            }
            has_all_databases &= stretch.end == END;
            let gone = timeline
                .names_in(name)
                .filter(|table| *is_listed && !self.tables.contains_key(table));
            for table in gone {
                self.place(timeline, now, table, &TableState::Absent, &mut entries);
            }
        }
        for (name, state) in &self.tables {
            if self.place(timeline, now, name, state, &mut entries).is_none()
                && needs_reading(&timeline.table_at(name, now))
            {
                unsettled.insert(name.clone());
            }
        }
        if has_all_databases && !timeline.is_listed_at(now) {
            entries.push(Entry { at: now, fact: Fact::Listed });
        }
        if is_full && self.is_from_source && timeline.compared != now {
            entries.push(Entry { at: now, fact: Fact::Compared });
        }
        (entries, unsettled)
    }

    /// Adds the facts that follow from one table's being `read`. `None` if DDL came meanwhile.
    fn place(
        &self,
        timeline: &Timeline,
        now: Position,
        name: &TableName,
        read: &TableState,
        entries: &mut Vec<Entry>,
    ) -> Option<()> {
        let stretch = self.stretch(timeline.touches_of(name))?;
        let versions = timeline.tables.get(name).into_iter().flatten().map(|version| version.from);
        let mut starts = Vec::from_iter(
            [stretch.start].into_iter().chain(versions.filter(|at| stretch.contains(at))),
        );
        starts.dedup();
        let (&newest, known) = (starts.last()?, timeline.table_at(name, *starts.last()?));
        let doubted = match (&known, read) {
            (TableState::Unknown(why), TableState::Known(spec)) if **why == *GARBLED_MEMBERS => {
                Some(TableState::Known(spec.with_doubtful_members()))
            }
            _ => None,
        };
        let read = doubted.as_ref().unwrap_or(read);
        let mut put = |at, state: &TableState| entries.push(Entry::table(at, name, state.clone()));
        let is_open = |state: &TableState| {
            needs_reading(state) && *state != TableState::Unknown(UNLOGGED.into())
        };
        match (&known, read) {
            // So that a list of tables has it.
            (TableState::Unknown(_), TableState::Unknown(_))
                if !timeline.tables.contains_key(name) =>
            {
                put(newest, read)
            }
            (_, TableState::Unknown(_)) => {}
            (TableState::Known(_), TableState::Absent) if stretch.end != END => {}
            (TableState::Known(_), TableState::Absent) => put(now, read),
            _ if known == *read || is_open(&known) => {
                let states = starts.iter().rev().map(|&at| (at, timeline.table_at(name, at)));
                let agreeing = states.take_while(|(_, state)| state == read || is_open(state));
                agreeing.filter(|(_, state)| state != read).for_each(|(at, _)| put(at, read));
            }
            _ if stretch.end != END => {}
            // A replica may differ from the source for reasons of its own.
            (TableState::Known(_), _) if !self.is_from_source => {}
            (TableState::Known(old), TableState::Known(new)) => match compare(name, old, new) {
                Difference::None => {}
                Difference::Extended => put(newest, read),
                Difference::Harmless => put(now, read),
                Difference::Unseen => {
                    tracing::warn!("{name} was altered by DDL that was not logged");
                    let unknown = TableState::Unknown(UNLOGGED.into());
                    [timeline.compared, timeline.compared.max(newest)]
                        .into_iter()
                        .for_each(|at| put(at, &unknown));
                    put(now, read);
                }
            },
            _ => put(now, read),
        }
        Some(())
    }
}

pub(super) const END: Position = Position { segment: u32::MAX, offset: u64::MAX };

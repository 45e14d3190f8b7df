//! Compares the tables of two servers while they are in use, and repairs the target's.
//!
//! `plan` and `pair` compare the schemas. Each `worker` then compares checksums chunk by chunk,
//! `narrow` finds the suspect rows of a chunk that differs, and `settle` and `lock` tell a real
//! difference from a change that is on its way. Only then does `repair` write.

mod by_position;
mod follower;
mod json;
mod lock;
mod narrow;
mod pair;
mod plan;
mod repair;
mod replication;
mod report;
mod routes;
mod rows;
mod settle;
mod sight;
mod statements;
mod watch;
mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use follower::Follower;
use pair::Pair;
use plan::Plan;
use repair::Repairer;
use replication::Replication;
use report::{Outcome, TableReport};
use rows::Difference;
use watch::{Progress, Watch};
use worker::{Job, Worker};

use crate::client::{Interrupt, Server, Session};
use crate::config::{FilterRules, TablePattern};
use crate::ddl::TableName;
use crate::tables::{Throttle, both, open_session};

pub(crate) use self::report::{Report, Status};

/// How often schemas that differ are read again, in case DDL was on its way.
const SCHEMA_ROUNDS: usize = 3;

pub(crate) struct Options {
    pub source: Server,
    pub target: Server,
    /// The hub whose assigned GTIDs the target has.
    pub hub: Option<Server>,
    pub tables: Vec<TablePattern>,
    pub exclude_tables: Vec<TablePattern>,
    /// A pipeline's filter, outside which no table is compared.
    pub within: Option<FilterRules>,
    pub jobs: usize,
    pub chunk_time: Duration,
    pub rows_per_second: Option<u64>,
    /// How long a server may take to catch up. `None` takes no notice of replication.
    pub wait: Option<Duration>,
    /// The pipelines to wait for. Empty means all.
    pub pipelines: Vec<String>,
    pub lock_time: Duration,
    /// How many rows of each table the report lists.
    pub show: usize,
    pub repair: Option<Repair>,
    /// Ends the run.
    pub interrupt: Interrupt,
}

#[derive(Clone, Copy)]
pub(crate) struct Repair {
    pub dry_run: bool,
    pub fire_triggers: bool,
    pub binlog: bool,
}

/// Hears of a run as it goes.
pub(crate) trait Observer: Sync {
    /// How many tables have rows to compare, and the servers' estimate of those rows.
    fn planned(&self, tables: usize, rows: u64);
    fn advanced(&self, table: &str, rows: u64);
    fn finished_table(&self);
    /// The next statement of a dry run.
    fn statement(&self, sql: &str);
}

/// What the workers share.
struct Run<'a> {
    options: &'a Options,
    observer: &'a dyn Observer,
    source: Watch,
    target: Watch,
    interrupt: Interrupt,
    replication: Replication,
    repairer: Option<Repairer>,
    throttle: Option<Throttle>,
    lock_turn: Mutex<()>,
    tables: Mutex<BTreeMap<TableName, TableReport>>,
}

pub(crate) fn verify(options: &Options, observer: &dyn Observer) -> Result<Report> {
    let (started, interrupt) = (Instant::now(), options.interrupt.clone());
    let (mut source, mut target) = options.connect(&interrupt)?;
    let mut plan = Plan::load(options, &mut source, &mut target)?;
    let run = Run::start(options, observer, &plan, &mut target, interrupt)?;

    let mut notes = Vec::new();
    for _ in 0..SCHEMA_ROUNDS {
        if plan.schemas_agree() || !notes.is_empty() {
            break;
        }
        notes.extend(run.wait_for_target()?.or(run.wait_for_source()?));
        plan = Plan::load(options, &mut source, &mut target)?;
    }
    let blind_spots = std::mem::take(&mut plan.blind_spots);
    notes.extend(plan.pairs.iter().flat_map(Pair::notes));
    let jobs = run.jobs(plan);
    let connected = run.side_by_side(0..options.jobs, |_| Worker::connect(&run))?;
    if let Some(repairer) = &run.repairer {
        repairer.announce(observer);
    }
    run.side_by_side(connected, |worker| worker.work(&jobs))?;

    run.disown_altered_tables(&jobs, &Plan::load(options, &mut source, &mut target)?);
    Ok(run.finish(notes, blind_spots, started.elapsed()))
}

impl Options {
    fn connect(&self, interrupt: &Interrupt) -> Result<(Session, Session)> {
        both(|| open_session(&self.source, interrupt), || open_session(&self.target, interrupt))
    }
}

impl<'a> Run<'a> {
    fn start(
        options: &'a Options,
        observer: &'a dyn Observer,
        plan: &Plan,
        session: &mut Session,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let (source, target) = options.connect(&interrupt)?;
        let (source, mut target) = (Watch::new(source)?, Watch::new(target)?);
        let hub = options.hub.as_ref().map(|hub| hub.connect(&interrupt)).transpose()?;
        let replication = match options.wait {
            Some(_) => {
                Replication::detect(&source, &target, &options.pipelines, &plan.tables(), hub)?
            }
            None => Replication::default(),
        };
        let repairer = match options.repair {
            Some(repair) => Some(Repairer::new(repair, session, &replication)?),
            None => None,
        };
        target.own_writer = repairer.as_ref().and_then(Repairer::link_uuid);
        let throttle = options.rows_per_second.map(Throttle::new);
        let (lock_turn, tables) = Default::default();
        Ok(Self {
            options,
            observer,
            source,
            target,
            interrupt,
            replication,
            repairer,
            throttle,
            lock_turn,
            tables,
        })
    }

    /// Does `work` for each item on a thread of its own. The first error ends the others.
    fn side_by_side<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let (outcomes, work) = (Mutex::new(Vec::new()), &work);
        std::thread::scope(|scope| {
            for item in items {
                scope.spawn(|| {
                    let outcome = work(item);
                    let has_failed = outcome.is_err();
                    outcomes.lock().push(outcome);
                    has_failed.then(|| self.interrupt.fire());
                });
            }
        });
        outcomes.into_inner().into_iter().collect()
    }

    /// Starts a report on each table, and returns those whose rows can be compared.
    fn jobs(&self, plan: Plan) -> Vec<Job> {
        let mut tables = self.tables.lock();
        for (names, problem) in [(plan.missing, "missing from"), (plan.extra, "only on")] {
            for name in names {
                tables.insert(
                    name.clone(),
                    TableReport::new(&name, vec![format!("the table is {problem} the target")]),
                );
            }
        }
        for (name, problem) in plan.unreadable {
            tables.entry(name.clone()).or_insert(TableReport::new(&name, Vec::new())).error =
                Some(problem);
        }
        for pair in &plan.pairs {
            tables.insert(
                pair.source.name.clone(),
                TableReport::new(&pair.source.name, pair.differences.clone()),
            );
        }
        let rows = plan.pairs.iter().map(|pair| pair.source.estimated_rows).sum();
        let comparable = plan.pairs.into_iter().filter(|pair| !pair.source.columns.is_empty());
        let jobs = Vec::from_iter(comparable.map(|pair| Job::new(self, pair)));
        self.observer.planned(jobs.len(), rows);
        jobs
    }

    /// What was found under a schema that has since changed cannot be trusted.
    fn disown_altered_tables(&self, jobs: &[Job], now: &Plan) {
        let now: BTreeMap<_, _> = now.pairs.iter().map(|pair| (&pair.source.name, pair)).collect();
        for Job { pair, .. } in jobs {
            let unaltered = now.get(&pair.source.name).is_some_and(|now| {
                now.source.columns == pair.source.columns
                    && now.target.columns == pair.target.columns
            });
            if !unaltered {
                self.update(pair, |report| {
                    report.error = Some("it was altered during the check; run verify again".into())
                });
            }
        }
    }

    fn finish(self, mut notes: Vec<String>, blind_spots: Vec<String>, took: Duration) -> Report {
        let mut tables: Vec<_> = self.tables.into_inner().into_values().collect();
        tables.iter_mut().for_each(TableReport::conclude);
        let worst = tables.iter().map(|table| table.status).max().unwrap_or(Status::Equal);
        let status = if blind_spots.is_empty() { worst } else { Status::Failed };
        notes.extend(blind_spots);
        if self.repairer.as_ref().is_some_and(|it| it.must_log && it.writes()) {
            notes.push(
                "the account may not turn the binlog off, so repairs are logged, under a loop tag"
                    .into(),
            );
        }
        notes.extend(self.replication.retired.iter().map(|name| {
            format!("pipeline {name} is not connected and is taken to be retired, so it was not waited for")
        }));
        Report {
            status,
            source: self.options.source.endpoint.to_string(),
            target: self.options.target.endpoint.to_string(),
            follows: self.replication.forward.as_ref().map(Follower::describe),
            rows: tables.iter().map(|table| table.rows).sum(),
            seconds: took.as_millis() as f64 / 1000.0,
            repair_gtids: self.repairer.as_ref().and_then(Repairer::gtids),
            notes,
            tables,
        }
    }

    fn update(&self, pair: &Pair, change: impl FnOnce(&mut TableReport)) {
        if let Some(report) = self.tables.lock().get_mut(&pair.source.name) {
            change(report);
        }
    }

    fn record(&self, pair: &Pair, rows: &[Difference], outcome: Outcome) {
        self.update(pair, |report| {
            for row in rows {
                report.add(row.describe(pair, outcome.clone()), self.options.show);
            }
        });
    }

    /// How far the source is, and the target if its own writes can reach the source.
    fn positions(&self) -> Result<(Progress, Option<Progress>)> {
        let target = match self.replication.backward {
            Some(_) => Some(self.target.position()?),
            None => None,
        };
        Ok((self.source.position()?, target))
    }

    /// Waits until the target has all that the source has now. Says so if it does not get there.
    fn wait_for_target(&self) -> Result<Option<String>> {
        self.wait(&self.replication.forward, &self.source, &self.target, "target")
    }

    fn wait_for_source(&self) -> Result<Option<String>> {
        self.wait(&self.replication.backward, &self.target, &self.source, "source")
    }

    fn wait(
        &self,
        link: &Option<Follower>,
        leader: &Watch,
        follower: &Watch,
        role: &str,
    ) -> Result<Option<String>> {
        let (Some(link), Some(timeout)) = (link, self.options.wait) else { return Ok(None) };
        let lacking = link.wait_unless_stuck(leader, follower, timeout)?;
        Ok(lacking.map(|gtids| {
            format!(
                "the {role} follows {} and has not caught up (it lacks {gtids}); \
                 start it, raise --wait, or compare as they stand with --no-wait",
                link.describe()
            )
        }))
    }
}

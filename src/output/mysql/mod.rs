//! The MySQL output: `apply` follows the log, `load` makes the first copy, and `two_way` settles
//! conflicts with another site.

mod apply;
mod check;
mod finish;
mod load;
mod method;
mod refresh;
mod settings;
mod shared_database;
mod two_way;
mod zone;

use std::collections::BTreeSet;
use std::sync::Arc;

use binrelay_protocol::link::SiteId;
use parking_lot::Mutex;

use apply::applier::Applier;
use apply::batch::{Batch, Trace};
use apply::link::TargetLink;
use apply::plain::held_back::HeldBack;
use apply::store::Store;
use apply::system_zone::SystemZone;
use check::Findings;
use load::MysqlLoader;
use two_way::arbiter::Arbiter;
use two_way::conflicts::Recorder;
use two_way::local::LocalWrites;
use two_way::pairing::Partner;

use super::checkpoint::Checkpoint;
use super::context::OutputContext;
use super::failure::Failure;
use super::loader::Loader;
use super::{Connector, Notes, Origin, Output, Pairing, SiteIds};
use crate::change::{Change, Selection};
use crate::client::{Interrupt, Server, Session};
use crate::config::{self, Config, Method};
use crate::ddl::{ChildKey, ForeignKey, TableName};
use crate::filter;
use crate::output::Refreshing;
use crate::status::pipeline::Conflict;
use crate::status::{Finding, Sources};
use crate::tables::Catalog;

pub(crate) use apply::applier::replay::{Lessons, Replayer};
pub(crate) use apply::key::tuple as key_tuple;
pub(crate) use method::{has_gtids, may_send_events, may_set_gtids};

/// The applier's parts that turn rows into statements, for `binrelay undo`.
pub(crate) mod events {
    pub(crate) use super::apply::catalog::{References, TargetTable, TargetTables};
    pub(crate) use super::apply::computed::ExpectedValues;
    pub(crate) use super::apply::events::binlog_statement;
    pub(crate) use super::apply::lanes::{Lanes, RowChange};
    pub(crate) use super::apply::layout::Layout;
    pub(crate) use super::apply::plain::statements::{AMBIGUOUS_TIME, Effect, Statements};
    pub(crate) use super::apply::writer::RowSettings;
    pub(crate) use super::apply::{key, show};
}

/// Makes a session fit to send rows events, or says why it cannot be.
pub(crate) fn prepare_for_events(server: &mut Session) -> Result<(), Failure> {
    let mut findings = Findings::default();
    settings::prepare(server, &mut findings)?;
    findings.enforce()
}

pub(crate) struct MysqlConnector {
    pipeline: Arc<config::Pipeline>,
    config: config::MysqlOutput,
    server: Server,
    leftovers: Arc<Mutex<Leftovers>>,
}

/// What one connection leaves to the next.
#[derive(Default)]
struct Leftovers {
    trace: Option<Trace>,
    local_writes: Option<LocalWrites>,
    most_transactions: Option<u64>,
    ids: Option<SiteIds>,
    method: Method,
}

impl MysqlConnector {
    pub fn new(pipeline: &Arc<config::Pipeline>, config: &config::MysqlOutput) -> Self {
        let server = Server::new("target", &config.target, &config.tls);
        Self {
            pipeline: pipeline.clone(),
            config: config.clone(),
            server,
            leftovers: Arc::default(),
        }
    }

    fn arbiter(
        &self,
        context: &OutputContext,
        link: &mut TargetLink,
        two_way: &config::TwoWay,
    ) -> Result<Arbiter, Failure> {
        let is_first_connection = self.leftovers.lock().local_writes.is_none();
        let mut findings = Findings::default();
        if is_first_connection {
            two_way::check::target(link.idle()?, &self.pipeline, two_way, &mut findings)?;
        }
        let known = self.leftovers.lock().ids.filter(|ids| ids.are_used);
        let ids = match known {
            Some(ids) => ids,
            None => two_way::check::ids(link.idle()?, &self.pipeline, &mut findings)?,
        };
        findings.enforce()?;
        self.leftovers.lock().ids = Some(ids);
        let recorder = Recorder::open(link, &self.pipeline.name, self.config.on_conflict)?;
        let kept = self.leftovers.lock().local_writes.take();
        let local_writes =
            kept.unwrap_or_else(|| LocalWrites::new(&self.pipeline, two_way, context));
        Arbiter::new(link.idle()?, two_way, local_writes, recorder, ids.are_used)
    }
}

impl Connector for MysqlConnector {
    fn check_files(&self) -> anyhow::Result<()> {
        crate::net::tls::client_config(&self.config.tls).map(drop)
    }

    fn check(&self, hub: &Config) -> Vec<Finding> {
        check::check(hub, &self.pipeline, &self.server, self.config.method)
    }

    fn check_copy(&self, source: &mut Session, catalog: &Catalog) -> anyhow::Result<Vec<String>> {
        load::check(&self.server, &self.pipeline, source, catalog)
    }

    fn check_refresh(
        &self,
        source: &mut Session,
        tables: &BTreeSet<TableName>,
    ) -> anyhow::Result<()> {
        load::check_refresh(&self.server, &self.pipeline, source, tables)
    }

    fn connect(
        &self,
        context: &OutputContext,
    ) -> Result<(Box<dyn Output>, Option<Checkpoint>), Failure> {
        let session = apply::connect(&self.server.counted_in(&context.sent), &context.interrupt)?;
        let (mut link, checkpoint) = TargetLink::open(session, &self.pipeline, self.config.method)?;
        let held_back = HeldBack::load(link.idle()?, &self.pipeline.name)?;
        self.leftovers.lock().method = link.method();
        link.most_transactions = self.leftovers.lock().most_transactions;
        let two_way = self.config.two_way.as_ref();
        let arbiter =
            two_way.map(|two_way| self.arbiter(context, &mut link, two_way)).transpose()?;
        let batch = Batch::new(link, self.leftovers.lock().trace.take(), arbiter.is_some());
        let output = MysqlOutput {
            applier: Applier::new(
                batch,
                self.config.on_conflict,
                arbiter,
                SystemZone::new(context, &self.pipeline.channel),
            )?,
            pipeline: self.pipeline.clone(),
            sources: context.sources.clone(),
            leftovers: self.leftovers.clone(),
            passed_lock: None,
        };
        *output.applier.held_back.lock() = held_back;
        Ok((Box::new(output), checkpoint))
    }

    fn recover(&self, _: &OutputContext) -> Result<bool, Failure> {
        Ok(false)
    }

    fn peek(&self, context: &OutputContext) -> Result<Option<Checkpoint>, Failure> {
        let mut session = apply::connect(&self.server, &context.interrupt)?;
        Ok(Store::load(&mut session, &self.pipeline.name, SiteId::of(""))?.1)
    }

    fn refreshing(&self) -> Refreshing {
        if self.config.two_way.is_some() { Refreshing::Never } else { Refreshing::Pauses }
    }

    fn pairing(&self, context: &OutputContext) -> Option<Box<dyn Pairing>> {
        let Leftovers { ids, method, .. } = *self.leftovers.lock();
        Some(Box::new(Partner::new(&self.pipeline, context, &self.server, ids, method)?))
    }

    fn conflicts(&self) -> Result<Vec<Conflict>, Failure> {
        if self.config.two_way.is_none() {
            return Ok(Vec::new());
        }
        two_way::conflicts::list(
            &mut apply::connect(&self.server, &Interrupt::default())?,
            &self.pipeline.name,
        )
    }
}

struct MysqlOutput {
    applier: Applier,
    pipeline: Arc<config::Pipeline>,
    sources: Arc<dyn Sources>,
    leftovers: Arc<Mutex<Leftovers>>,
    passed_lock: Option<String>,
}

impl Output for MysqlOutput {
    fn write(&mut self, change: Change<'_>, origin: &Origin<'_>) -> Result<(), Failure> {
        if let Change::Ddl(statement) = change {
            refresh::if_renumbered(&mut self.applier.batch.link, statement.parsed, origin)?;
            let rules = &self.pipeline.routes().at_output();
            if let Some(name) = shared_database::affected_by(&statement, rules)
                && let target = self.applier.batch.link.caught_up()?
                && let Some(it) =
                    shared_database::Substitute::find(target, rules, name, &statement)?
            {
                let substitute = it.statement(statement, name).map(Change::Ddl);
                return substitute.map_or(Ok(()), |change| self.applier.write(change, origin));
            }
        }
        self.applier.write(change, origin)
    }

    fn is_full(&self) -> bool {
        self.applier.is_full()
    }

    fn commit(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        self.applier.commit(checkpoint)
    }

    fn settle(&mut self) -> Result<(), Failure> {
        self.applier.batch.link.drain()
    }

    fn keep_alive(&mut self) -> Result<(), Failure> {
        self.applier.keep_alive()
    }

    fn conflicts(&self) -> u64 {
        self.applier.batch.link.conflicts
    }

    fn show_passed(&mut self, passed: &str) -> Result<(), Failure> {
        let lock = filter::passed_lock(&self.pipeline.name, passed);
        if self.passed_lock.as_ref() != Some(&lock) {
            let earlier = self.passed_lock.replace(lock.clone());
            let release = earlier.map(|it| format!(", RELEASE_LOCK({it})")).unwrap_or_default();
            self.applier.batch.link.idle()?.run(format!("DO GET_LOCK({lock}, 0){release}"))?;
        }
        Ok(())
    }

    fn notes(&self) -> Notes {
        let method = Some(self.applier.batch.link.method());
        Notes { method, held_back: self.applier.held_back.lock().lines() }
    }

    fn finish(&mut self) -> Result<(), Failure> {
        let Applier { batch, held_back, .. } = &mut self.applier;
        finish::finish(
            &mut batch.link,
            &mut held_back.lock(),
            &Selection::new(&self.pipeline.routes().at_output()),
        )
    }

    fn tied_to(&mut self, tables: &[TableName]) -> Result<Vec<TableName>, Failure> {
        refresh::tied_to(self.applier.batch.link.idle()?, tables)
    }

    fn foreign_keys(&mut self, table: &TableName) -> Result<Option<Vec<ForeignKey>>, Failure> {
        self.applier.foreign_keys(table)
    }

    fn keys_to(&mut self, table: &TableName) -> Result<Vec<ChildKey>, Failure> {
        Ok(crate::schema::keys_to(self.applier.batch.link.idle()?, table)?)
    }

    fn sql_session(&mut self) -> Result<Option<&mut Session>, Failure> {
        self.applier.push()?;
        self.applier.batch.link.caught_up().map(Some)
    }

    fn loader(&self, interrupt: &Interrupt) -> anyhow::Result<Box<dyn Loader>> {
        let link = &self.applier.batch.link;
        let held_back = (link.method() == Method::Sql).then(|| self.applier.held_back.clone());
        let (server, sources) = (&link.peek().server, &self.sources);
        Ok(Box::new(MysqlLoader::open(server, &self.pipeline, sources, held_back, interrupt)?))
    }
}

impl Drop for MysqlOutput {
    fn drop(&mut self) {
        let mut leftovers = self.leftovers.lock();
        leftovers.trace = self.applier.batch.next_trace();
        leftovers.local_writes = self.applier.take_local_writes();
        leftovers.most_transactions = self.applier.batch.link.most_transactions;
    }
}

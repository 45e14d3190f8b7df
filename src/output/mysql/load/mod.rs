//! A copy into MySQL.
//!
//! A pass makes the target equal to its snapshot, whatever earlier passes left there: it compares
//! checksums, and writes only the rows that differ. So the log is never applied to half a table,
//! and it does not matter how the source has changed in between.

mod computed;
mod definition;
mod existing;
mod hazards;
mod members;
mod objects;
mod plan;
mod resume;
mod rows;
mod shards;
mod shared;
mod writers;
mod zone;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::link::{SiteId, link_uuid};
use parking_lot::Mutex;

use objects::{Objects, StoredObject};
use plan::{Plan, SourceFacts};
use writers::Writers;
use zone::Zone;

use super::apply::plain::held_back::HeldBack;
use crate::client::{Interrupt, Server, Session};
use crate::config::{self, MatchColumns, Method};
use crate::ddl::TableName;
use crate::output::unfinished::{Claim, Reached};
use crate::output::{Loader, Need, Pass, Routing, Unfinished, Work, Writer};
use crate::status::Sources;
use crate::tables::{Catalog, KeyRange, Projection, Snapshot, Triggers, open_session};

/// How long the target may keep the copy waiting while writers at the source wait for the copy.
const LOCKED_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Target {
    /// For questions.
    session: Session,
    writers: Writers,
}

pub(crate) struct MysqlLoader {
    pipeline: Arc<config::Pipeline>,
    sources: Arc<dyn Sources>,
    interrupt: Interrupt,
    target: Target,
    objects: Objects,
    /// Only under the method `sql`.
    held_back: Option<Arc<Mutex<HeldBack>>>,
    plans: BTreeMap<TableName, Plan>,
    /// As it was last saved.
    unfinished: Unfinished,
}

impl MysqlLoader {
    pub fn open(
        server: &Server,
        pipeline: &Arc<config::Pipeline>,
        sources: &Arc<dyn Sources>,
        held_back: Option<Arc<Mutex<HeldBack>>>,
        interrupt: &Interrupt,
    ) -> Result<Self> {
        Ok(Self {
            pipeline: pipeline.clone(),
            sources: sources.clone(),
            interrupt: interrupt.clone(),
            target: Target {
                session: open_session(server, interrupt)?,
                writers: Writers::default(),
            },
            objects: Objects::default(),
            held_back,
            plans: BTreeMap::new(),
            unfinished: Unfinished::default(),
        })
    }
}

impl Loader for MysqlLoader {
    fn prepare(
        &mut self,
        pass: &Pass<'_>,
        source: &mut Session,
        mut unfinished: Unfinished,
    ) -> Result<()> {
        let (channel, Target { session, writers }) = (&self.pipeline.channel, &mut self.target);
        let uuid = session.uuid()?;
        ensure!(
            uuid.is_none() || ![source.uuid()?, self.sources.uuid(channel)].contains(&uuid),
            "{} is the source itself; point the pipeline at another server",
            session.server
        );
        let method = if self.held_back.is_some() { Method::Sql } else { Method::Binlog };
        if method == Method::Sql {
            // Those that it can see are dealt with by the plan.
            let triggers = Triggers::load(session)?.unlisted();
            for table in &pass.catalog.tables {
                let user = &session.server.endpoint.user;
                triggers.check_none(&table.name, user).map_err(anyhow::Error::msg)?;
            }
        }
        let time_zone = Zone::read(source, session)?;
        self.objects = Objects::read(source, &self.pipeline.filter, pass.catalog)?;
        self.objects.route(pass.routing, pass.catalog)?;
        if pass.is_refresh {
            self.objects.keep_for(pass);
            hazards::check(session, &self.pipeline, pass.catalog, &self.objects, |name| {
                pass.need(name)
            })?;
            claim_own(pass, &mut unfinished);
        }
        let by_name = self.pipeline.match_columns() != Some(MatchColumns::Position);
        let row_metadata = self.sources.variable(channel, "binlog_row_metadata");
        for table in pass.catalog.tables.iter().flat_map(Projection::parts) {
            members::check_order([source, session], table, |column| {
                row_metadata.as_deref() == Some("FULL")
                    || by_name && pass.routing.knows_members(table.stored_name(), &column.name)
            })?;
        }
        self.objects.name_system_zone(time_zone.system_at_target.as_deref());
        self.objects.left_out.iter().for_each(|what| pass.meter.leave_out(what.clone()));

        // The loop tag that the pipeline's own commits have.
        let link =
            *unfinished.link.get_or_insert(link_uuid(SiteId::of(channel), getrandom::u64()?));
        *writers = Writers::open(
            session,
            link,
            method,
            pass.config.loading.threads,
            source.features(),
            &self.interrupt,
        )?;
        // Of two pipelines that begin at once, the second must see the first one's checkpoint and tables.
        let is_routed = !self.pipeline.routes.is_empty();
        if is_routed {
            Writer::lock_merged_tables(session)?;
        }
        let others = Writer::all_but(session, &self.pipeline.name)?;
        let shared = pass.catalog.tables.iter().filter_map(|table| {
            Some((table.name.clone(), hazards::sharer(&others, &self.pipeline, table)?.into()))
        });
        let about = SourceFacts {
            filter: &self.pipeline.routes().at_output(),
            shared: shared.collect(),
            objects: &self.objects,
            features: source.features(),
            row_metadata: if by_name { Some("FULL".into()) } else { row_metadata },
            time_zone,
        };
        let plans = plan::prepare(pass, &mut self.target, &about, &mut unfinished)?;
        self.unfinished = unfinished;
        if is_routed {
            Writer::unlock_merged_tables(&mut self.target.session)?;
        }
        self.plans = plans.into_iter().map(|plan| (plan.source.name.clone(), plan)).collect();
        Ok(())
    }

    fn plan(&mut self, pass: &Pass<'_>, snapshot: &GtidSet) -> Result<Work> {
        self.target.session.run(format!("SET lock_wait_timeout = {}", LOCKED_TIMEOUT.as_secs()))?;
        let resumed = Vec::from_iter(self.plans.values().filter(|plan| plan.fills_in));
        if let Some(Reached { since, .. }) =
            self.unfinished.reached.as_ref().filter(|_| !resumed.is_empty())
        {
            shared::delete_changed(pass, &mut self.target, &resumed, [since, snapshot])?;
        }
        // Another pipeline may come to share a table at any time.
        if !self.pipeline.routes.is_empty() {
            self.unfinished.reached =
                Some(Reached { since: snapshot.clone(), ..Reached::default() });
            (pass.save)(&self.unfinished)?;
        }
        let tables = pass.catalog.tables.iter().filter(|table| table.stores_rows);
        Ok(Work {
            tables: tables.map(|table| table.name.clone()).collect(),
            since: snapshot.clone(),
        })
    }

    fn load(&mut self, pass: &Pass<'_>, table: &Projection, snapshot: &mut Snapshot) -> Result<()> {
        let (target, plan) = (&mut self.target, &self.plans[&table.name]);
        target.writers.timeout = (!table.is_transactional).then_some(LOCKED_TIMEOUT);
        if plan.time_zone.is_some() {
            // An ALTER TABLE after the rows would work their values out again, in UTC.
            plan.complete(target)?;
            target.writers.drain()?;
        }
        if plan.replaces || plan.swaps_rows || !plan.shards.is_empty() || plan.shared_with.is_some()
        {
            shards::load(pass, target, snapshot, plan, &self.interrupt)?;
        } else if plan.has_rows {
            resume::bring_up_to_date(pass, target, snapshot, plan)?;
        } else {
            rows::copy_range(pass, target, snapshot, plan, KeyRange::default())?;
        }
        computed::compare(pass, target, snapshot, plan)
    }

    fn finish(&mut self, pass: &Pass<'_>) -> Result<()> {
        let target = &mut self.target;
        target.writers.timeout = None;
        target.writers.drain()?;
        for plan in self.plans.values().filter(|plan| plan.time_zone.is_none()) {
            plan.complete(target)?;
        }
        let mut refused = Vec::new();
        let is_held = |object: &&StoredObject| self.held_back.is_some() && object.is_any_trigger();
        let (triggers, others): (Vec<_>, Vec<_>) = self.objects.objects.iter().partition(is_held);
        objects::create(target, others, |object, error| refused.push((object, error)))?;
        let Some(held_back) = &self.held_back else {
            refused.iter().for_each(|(object, error)| pass.meter.leave_out(object.refused(error)));
            return target.writers.finish(&mut target.session);
        };
        let (server, mut held_back) = (target.session.features(), held_back.lock());
        // What an earlier pass, or the log, has held back of the same objects is out of date.
        held_back.remove_if(|held| {
            !pass.is_refresh || pass.replaced.iter().any(|table| held.is_trigger_of(table))
        });
        let refused = refused.iter().map(|(object, error)| (*object, error.downcast_ref()));
        for (object, refusal) in refused.chain(triggers.into_iter().map(|it| (it, None))) {
            let held = object.held(server)?;
            held_back.remove(&held.kind, &held.name);
            held_back.push(match refusal {
                Some(error) => held.refused(error),
                None => held,
            });
        }
        Ok(())
    }
}

/// What a copy would leave out.
pub(crate) fn check(
    target: &Server,
    pipeline: &config::Pipeline,
    source: &mut Session,
    catalog: &Catalog,
) -> Result<Vec<String>> {
    let Objects { mut left_out, objects, .. } = Objects::read(source, &pipeline.filter, catalog)?;
    // The output's own check reports a target that is down.
    if let Ok(mut session) = open_session(target, &Interrupt::default()) {
        for table in &catalog.tables {
            left_out.extend(definition::doubts(table));
            let refusal = definition::check_exact(table, source.features()).err();
            left_out.extend(refusal.map(|refusal| refusal.to_string()));
        }
        let obstacles = objects::obstacles(&mut session, &target.endpoint.user, &objects)?;
        left_out.extend(obstacles.iter().map(|(what, fix)| format!("{what}; {fix}")));
    }
    Ok(left_out)
}

/// Fails if a refresh of `tables`, with those that are tied to them, would stop.
pub(crate) fn check_refresh(
    target: &Server,
    pipeline: &Arc<config::Pipeline>,
    source: &mut Session,
    tables: &BTreeSet<TableName>,
) -> Result<()> {
    let mut target = open_session(target, &Interrupt::default())?;
    let routing = Routing::new(pipeline, None);
    let mut there = Vec::from_iter(tables.iter().map(|name| routing.destination(name)));
    there.extend(super::refresh::tied_to(&mut target, &there)?);
    let catalog = Catalog::read_some(source, &pipeline.filter, |name| {
        there.contains(&routing.destination(name))
    })?;
    let catalog = routing.catalog(&catalog)?;
    let mut objects = Objects::read(source, &pipeline.filter, &catalog)?;
    objects.route(&routing, &catalog)?;
    hazards::check(&mut target, pipeline, &catalog, &objects, |_| Need::Again)
}

/// Tells the plan which of a refresh's tables are the pipeline's already, and which it must replace.
fn claim_own(pass: &Pass<'_>, unfinished: &mut Unfinished) {
    let names = BTreeSet::from_iter(pass.catalog.tables.iter().map(|table| &table.name));
    // The log has dropped or renamed any other since.
    unfinished.claims.retain(|claim| {
        let is_superseded = claim.created_as.is_none() && pass.replaced.contains(&claim.name());
        names.contains(&claim.name()) && !is_superseded
    });
    let claimed = BTreeSet::from_iter(unfinished.claims.iter().map(Claim::name));
    for name in
        names.into_iter().filter(|name| !pass.joining.contains(name) && !claimed.contains(name))
    {
        // No definition has this fingerprint, so the table is made anew.
        unfinished.claims.push(Claim::new(name, pass.replaced.contains(name).then_some(0)));
    }
}

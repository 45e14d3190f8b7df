//! A copy into MySQL.
//!
//! A pass makes the target equal to its snapshot, whatever earlier passes left there: it compares
//! checksums, and writes only the rows that differ. So the log is never applied to half a table,
//! and it does not matter how the source has changed in between.

mod definition;
mod existing;
mod mend;
pub(super) mod objects;
mod plan;
mod rows;
mod writers;
mod zone;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::link::{SiteId, link_uuid};

use plan::Plan;
use writers::Writers;
use zone::Zone;

use super::{Catalog, Pass, Snapshot, Unfinished, open};
use crate::config;
use crate::tables::Server;
use crate::tables::session::Session;

/// How long the target may keep the copy waiting while writers at the source wait for the copy.
const PATIENCE: Duration = Duration::from_secs(5);

struct Target {
    /// For questions.
    session: Session,
    writers: Writers,
}

/// A target whose tables wait for their rows.
pub(super) struct Prepared<'a> {
    target: Target,
    catalog: &'a Catalog,
    plans: Vec<Plan<'a>>,
}

/// This comes before the snapshot, so that no lock at the source waits for it.
pub(super) async fn prepare<'a>(
    pass: &Pass<'_>,
    output: &config::MysqlOutput,
    catalog: &'a Catalog,
    source: &mut Session,
    mut unfinished: Unfinished,
) -> Result<Prepared<'a>> {
    let server = target(output);
    let mut session = open(&server).await?;
    let uuid = async |session: &mut Session| {
        session.row("SELECT @@server_uuid").await.map(|row| row.text(0).parse().ok())
    };
    let (target_uuid, source_uuid) = (uuid(&mut session).await?, uuid(source).await?);
    let followed = pass.handle.surroundings.sources.uuid(&pass.handle.config.channel);
    ensure!(
        ![source_uuid, followed].contains(&target_uuid),
        "{server} is the source itself; point the pipeline at another server"
    );

    // The loop tag that the pipeline's own commits have.
    let site = &pass.handle.config.channel;
    let link = *unfinished.link.get_or_insert(link_uuid(SiteId::of(site), getrandom::u64()?));
    let from_5_7 = source.major_version() < 8;
    let writers = Writers::open(&server, &mut session, link, pass.config.threads, from_5_7).await?;
    let mut target = Target { session, writers };

    let time_zone = Zone::read(source).await?;
    let plans = plan::prepare(pass, &mut target, catalog, unfinished, &time_zone).await?;
    Ok(Prepared { target, catalog, plans })
}

pub(super) async fn copy(
    pass: &Pass<'_>,
    prepared: Prepared<'_>,
    snapshot: &mut Snapshot,
) -> Result<GtidSet> {
    let Prepared { mut target, catalog, plans } = prepared;
    pass.history.release(&snapshot.gtids);
    target.session.run(&format!("SET lock_wait_timeout = {}", PATIENCE.as_secs())).await?;
    for plan in plans.iter().filter(|plan| plan.source.table.stores_rows) {
        let table = &plan.source.table;
        snapshot.unlock_rows_before(Some(table)).await?;
        target.writers.patience = (!table.transactional).then_some(PATIENCE);
        if plan.time_zone.is_some() {
            // An ALTER TABLE after the rows would work their values out again, in UTC.
            plan.complete(&mut target).await?;
            target.writers.drain().await?;
        }
        let copied = rows::copy(pass, &mut target, snapshot, plan).await;
        copied.with_context(|| format!("cannot copy {}", table.name))?;
        snapshot.finish(table).await?;
    }
    snapshot.unlock_rows_before(None).await?;
    snapshot.session.run("COMMIT").await?;
    target.writers.patience = None;
    target.writers.drain().await?;
    pass.history.check_reads(snapshot).await?;

    for plan in plans.iter().filter(|plan| plan.time_zone.is_none()) {
        plan.complete(&mut target).await?;
    }
    objects::create(&mut target, &catalog.objects, &pass.meter).await?;
    target.writers.finish(&mut target.session).await?;
    target.session.close().await;
    Ok(snapshot.gtids.clone())
}

pub(super) fn target(output: &config::MysqlOutput) -> Server {
    Server { role: "target", endpoint: output.target.clone(), tls: output.tls.clone() }
}

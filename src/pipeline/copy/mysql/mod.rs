//! A copy into MySQL.
//!
//! A pass makes the target equal to its snapshot, whatever earlier passes left there: it compares
//! checksums, and writes only the rows that differ. So the log is never applied to half a table,
//! and it does not matter how the source has changed in between.

mod definition;
mod json;
mod mend;
pub(super) mod objects;
mod plan;
mod rows;
mod writers;

use anyhow::{Context, Result, ensure};
use binrelay_protocol::gtid::GtidSet;
use binrelay_protocol::link::{SiteId, link_uuid};

use writers::Writers;

use super::{Catalog, Pass, Snapshot, Unfinished, open};
use crate::config;
use crate::tables::Server;
use crate::tables::session::Session;

struct Target {
    /// For questions.
    session: Session,
    writers: Writers,
}

pub(super) async fn copy(
    pass: &Pass<'_>,
    output: &config::MysqlOutput,
    catalog: &Catalog,
    snapshot: &mut Snapshot,
    mut unfinished: Unfinished,
) -> Result<GtidSet> {
    pass.history.release(&snapshot.gtids);
    let server =
        Server { role: "target", endpoint: output.target.clone(), tls: output.tls.clone() };
    let mut session = open(&server).await?;
    let uuid = async |session: &mut Session| {
        session.row("SELECT @@server_uuid").await.map(|row| row.text(0).parse().ok())
    };
    let (target_uuid, source_uuid) =
        (uuid(&mut session).await?, uuid(&mut snapshot.session).await?);
    let followed = pass.handle.channel().and_then(|status| status.link.source_uuid);
    ensure!(
        ![source_uuid, followed].contains(&target_uuid),
        "{server} is the source itself; point the pipeline at another server"
    );

    // The loop tag that the pipeline's own commits have.
    let site = &pass.handle.config.channel;
    let link = *unfinished.link.get_or_insert(link_uuid(SiteId::of(site), getrandom::u64()?));
    let from_5_7 = snapshot.session.major_version() < 8;
    let writers = Writers::open(&server, &mut session, link, pass.config.threads, from_5_7).await?;
    let mut target = Target { session, writers };

    let plans = plan::prepare(pass, &mut target, catalog, unfinished).await?;
    for plan in &plans {
        let table = &plan.source.table;
        snapshot.unlock_rows_before(Some(table)).await?;
        let copied = rows::copy(pass, &mut target, snapshot, plan).await;
        copied.with_context(|| format!("cannot copy {}", table.name))?;
        snapshot.finish(table).await?;
    }
    snapshot.unlock_rows_before(None).await?;
    snapshot.session.run("COMMIT").await?;
    target.writers.drain().await?;
    pass.history.check_reads(snapshot).await?;

    for plan in &plans {
        plan.add_indexes(&mut target).await?;
    }
    objects::create(&mut target, &catalog.objects, &pass.meter).await?;
    target.writers.finish(&mut target.session).await?;
    target.session.close().await;
    Ok(snapshot.gtids.clone())
}

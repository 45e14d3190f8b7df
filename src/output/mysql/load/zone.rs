//! The time zone in which the source's writers work out generated columns and functional indexes.

use anyhow::{Result, bail};
use binrelay_protocol::quote;

use crate::client::{Feature, Session};
use crate::ddl::TableName;

const AS_UTC: &str = "0 0";

/// The source's global one.
pub(crate) struct Zone {
    name: String,
    offsets: String,
}

impl Zone {
    pub fn read(source: &mut Session) -> Result<Self> {
        let name = source.row("SELECT @@global.time_zone")?.text(0).to_owned();
        Ok(Self { offsets: offsets(source, &name)?, name })
    }

    /// As SQL, or `None` for UTC. The log names it too, so the target must agree with it.
    pub fn at(&self, target: &mut Session, table: &TableName) -> Result<Option<String>> {
        if !target.has(Feature::TimestampOffsets) {
            return Ok(None);
        }
        let name = &self.name;
        match (&*self.offsets, &*offsets(target, name)?) {
            (AS_UTC, AS_UTC | "") => Ok(None),
            (_, "") => bail!(
                "{table} computes values in the source's time zone {name}, which the target lacks; \
                 load the time zone tables there, with mysql_tzinfo_to_sql"
            ),
            (here, there) if here == there => Ok(Some(quote::text(name))),
            _ => bail!(
                "{table} computes values in the source's time zone {name}, which is another at the \
                 target; give the target the source's system zone, or set the source's time_zone \
                 to one that both know"
            ),
        }
    }
}

/// The zone's minutes from UTC in January and in July. Empty if the server does not know it.
fn offsets(server: &mut Session, zone: &str) -> Result<String> {
    let zone = quote::text(zone);
    let [january, july] = ["2025-01-01", "2025-07-01"].map(|day| {
        format!("TIMESTAMPDIFF(MINUTE, '{day}', CONVERT_TZ('{day}', '+00:00', {zone}))")
    });
    Ok(server.row(format!("SELECT CONCAT({january}, ' ', {july})"))?.text(0).into())
}

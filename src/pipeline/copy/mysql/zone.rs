//! The time zone in which the source's writers work out generated columns and functional indexes.

use anyhow::{Result, bail};

use crate::tables::column::text_literal;
use crate::tables::schema::TableName;
use crate::tables::session::Session;

/// The oldest that is known to keep a TIMESTAMP with an offset exact in the hour that comes twice.
const TAKES_OFFSETS: (u16, u16, u16) = (8, 0, 33);
const AS_UTC: &str = "0 0";

/// The source's global one.
pub(super) struct Zone {
    name: String,
    offsets: String,
}

impl Zone {
    pub async fn read(source: &mut Session) -> Result<Self> {
        let name = source.row("SELECT @@global.time_zone").await?.text(0);
        Ok(Self { offsets: offsets(source, &name).await?, name })
    }

    /// As SQL, or `None` for UTC. The log names it too, so the target must agree with it.
    pub async fn at(&self, target: &mut Session, table: &TableName) -> Result<Option<String>> {
        if target.version() < TAKES_OFFSETS {
            return Ok(None);
        }
        let name = &self.name;
        match (&*self.offsets, &*offsets(target, name).await?) {
            (AS_UTC, AS_UTC | "") => Ok(None),
            (_, "") => bail!(
                "{table} computes values in the source's time zone {name}, which the target lacks; \
                 load the time zone tables there, with mysql_tzinfo_to_sql"
            ),
            (here, there) if here == there => Ok(Some(text_literal(name))),
            _ => bail!(
                "{table} computes values in the source's time zone {name}, which is another at the \
                 target; give the target the source's system zone, or set the source's time_zone \
                 to one that both know"
            ),
        }
    }
}

/// The zone's minutes from UTC in January and in July. Empty if the server does not know it.
async fn offsets(server: &mut Session, zone: &str) -> Result<String> {
    let zone = text_literal(zone);
    let [january, july] = ["2025-01-01", "2025-07-01"].map(|day| {
        format!("TIMESTAMPDIFF(MINUTE, '{day}', CONVERT_TZ('{day}', '+00:00', {zone}))")
    });
    Ok(server.row(&format!("SELECT CONCAT({january}, ' ', {july})")).await?.text(0))
}

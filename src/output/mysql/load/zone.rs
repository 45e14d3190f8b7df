//! The time zone in which the source's writers work out generated columns and functional indexes.

use anyhow::{Result, bail};
use binrelay_protocol::quote;

use crate::client::{Feature, Session};
use crate::ddl::TableName;
use crate::output::mysql::zone::{Offsets, SYSTEM, SYSTEM_FIX};

/// The source's global one.
pub(crate) struct Zone {
    name: String,
    is_utc: bool,
    /// What the target calls it, if the target has it.
    at_target: Option<String>,
    /// The same for the source's system zone.
    pub system_at_target: Option<String>,
}

impl Zone {
    pub fn read(source: &mut Session, target: &mut Session) -> Result<Self> {
        let name = source.row("SELECT @@global.time_zone")?.text(0).to_owned();
        let mut offsets = Offsets::read(source, SYSTEM)?;
        let system_at_target = offsets.name_at(target)?;
        let mut at_target = system_at_target.clone();
        if name != SYSTEM {
            offsets = Offsets::read(source, &name)?;
            // The log names it too, so no other name will do.
            at_target = Offsets::read(target, &name)?.is_known().then(|| name.clone());
        }
        Ok(Self { name, is_utc: offsets == Offsets::utc(), at_target, system_at_target })
    }

    /// As SQL, or `None` for UTC.
    pub fn at(&self, target: &Session, table: &TableName) -> Result<Option<String>> {
        if self.is_utc || !target.has(Feature::TimestampOffsets) {
            return Ok(None);
        }
        match (&self.at_target, &*self.name) {
            (Some(name), _) => Ok(Some(quote::text(name))),
            (None, SYSTEM) => bail!(
                "{table} computes values in the source's system time zone, which is another at the \
                 target; {SYSTEM_FIX}"
            ),
            (None, name) => bail!(
                "{table} computes values in the source's time zone {name}, which the target lacks; \
                 load the time zone tables there, with mysql_tzinfo_to_sql"
            ),
        }
    }
}

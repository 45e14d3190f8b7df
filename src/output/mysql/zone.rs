//! Time zones, compared by their offsets. The name `SYSTEM` means another zone on each machine, and
//! abbreviations such as CST stand for several.

use binrelay_protocol::quote;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::client::{Session, SqlError};

pub(crate) const SYSTEM: &str = "SYSTEM";
pub(crate) const SYSTEM_FIX: &str = "load the time zone tables at the target, with \
    mysql_tzinfo_to_sql, or start the target in the source's zone";

/// Days since 1970, on which every version can convert a time.
const FIRST_DAY: u32 = 2;
const LAST_DAY: u32 = 24_800;
/// Zones with the same history are aliases, so a target that lacks a few lacks them all.
const MOST_NAMES_TRIED: usize = 4;

/// A zone's seconds from UTC, from each day on which they change. Empty if the zone is not known.
#[derive(Debug, PartialEq)]
pub(crate) struct Offsets(Vec<(u32, i32)>);

impl Offsets {
    pub fn utc() -> Self {
        Self(vec![(FIRST_DAY, 0)])
    }

    pub fn read(server: &mut Session, zone: &str) -> Result<Self, SqlError> {
        let digits = Vec::from_iter((0..30).map(|it| format!("SELECT {it} d"))).join(" UNION ALL ");
        let [today, yesterday] = ["n", "n - 1"].map(|day| {
            let (moment, zone) = (format!("'1970-01-01' + INTERVAL {day} DAY"), quote::text(zone));
            format!("TIMESTAMPDIFF(SECOND, {moment}, CONVERT_TZ({moment}, '+00:00', {zone}))")
        });
        let rows = server.rows(format!(
            "SELECT n, {today} FROM (SELECT a.d + 30 * b.d + 900 * c.d n FROM ({digits}) a, \
             ({digits}) b, ({digits}) c) days WHERE n BETWEEN {FIRST_DAY} AND {LAST_DAY} \
             AND IF(n = {FIRST_DAY}, {today} IS NOT NULL, {today} <> {yesterday}) ORDER BY n"
        ))?;
        Ok(Self(rows.iter().map(|row| (row.number(0), row.number(1))).collect()))
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// What `server` calls this zone, if it has it under any name.
    pub fn name_at(&self, server: &mut Session) -> Result<Option<String>, SqlError> {
        if *self == Self::read(server, SYSTEM)? {
            return Ok(Some(SYSTEM.into()));
        }
        if let [(_, seconds)] = self.0[..] {
            let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
            return Ok(Some(format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)));
        }
        let zones = jiff::tz::db();
        let names = zones.available().map(|name| name.to_string());
        let alike = names.filter(|name| zones.get(name).is_ok_and(|zone| self.are_of(&zone)));
        for name in alike.take(MOST_NAMES_TRIED) {
            if *self == Self::read(server, &name)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    fn are_of(&self, zone: &TimeZone) -> bool {
        let on = |day: u32| {
            let midnight = Timestamp::from_second(i64::from(day) * 86_400).unwrap_or_default();
            zone.to_offset(midnight).seconds()
        };
        let ends = self.0.iter().skip(1).map(|(day, _)| *day).chain([LAST_DAY + 1]);
        let mut spans = self.0.iter().zip(ends);
        spans.all(|(&(first, seconds), end)| (first..end).all(|day| on(day) == seconds))
    }
}

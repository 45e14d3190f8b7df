//! The settings of the session that wrote a row. As on a replica, the target works out generated
//! columns, functional indexes and checks under them.

use super::schema::Schema;
use super::server::Server;
use crate::change::Session;
use crate::pipeline::literal;

/// What the link's session has at all other times.
pub(super) const OWN_SETTINGS: &str = "sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'";

const ALLOW_INVALID_DATES: u64 = 1 << 25;
/// The modes that can change a value: NO_ZERO_IN_DATE, NO_ZERO_DATE, ALLOW_INVALID_DATES and
/// PAD_CHAR_TO_FULL_LENGTH. Others take effect only when the server opens a table.
const VALUE_MODES: u64 = 1 << 23 | 1 << 24 | ALLOW_INVALID_DATES | 1 << 31;
/// One more, which 5.7 lacks.
const TIME_TRUNCATE_FRACTIONAL: u64 = 1 << 32;

#[derive(Default)]
pub(super) struct Writer {
    sql_mode: u64,
    /// The last that was logged. A transaction has one only if its first statement used it.
    time_zone: Vec<u8>,
}

impl Writer {
    /// Takes in what was logged with a transaction.
    pub fn observe(&mut self, session: &Session<'_>) {
        self.sql_mode = session.sql_mode.unwrap_or(0);
        if let Some(zone) = session.time_zone {
            zone.clone_into(&mut self.time_zone);
        }
    }

    /// As SQL.
    pub fn time_zone(&self) -> String {
        match self.time_zone.is_empty() {
            true => "DEFAULT".into(),
            false => literal::text(&String::from_utf8_lossy(&self.time_zone)),
        }
    }

    /// What follows SET, for rows of a table that computes something.
    pub fn settings(&self, schema: &Schema, target: &Server) -> String {
        let newer = if target.is_at_least(8, 0, 1) { TIME_TRUNCATE_FRACTIONAL } else { 0 };
        // A change finds its index entry only under the mode that made it, in a copy or here.
        let sql_mode = match schema.indexes_expression {
            true => ALLOW_INVALID_DATES,
            false => self.sql_mode & (VALUE_MODES | newer),
        };
        // The target need not know a named zone that no table of its own depends on.
        let zone = if schema.reads_time_zone { self.time_zone() } else { "'+00:00'".into() };
        format!("sql_mode = {sql_mode}, time_zone = {zone}")
    }
}

//! Rows that come from a copy, and not from the log.

use std::sync::Arc;

use super::{RedisOutput, keys, unlink};
use crate::change::{RowChanges, Table};
use crate::config::RedisMode;
use crate::pipeline::Failure;
use crate::pipeline::output::Mirror;
use crate::status;

impl Mirror for RedisOutput {
    fn has_rows(&mut self, database: &str, table: &str) -> Result<bool, Failure> {
        let (template, mut found) = (&self.config.key, false);
        // A stream holds a history, to which a copy adds.
        if self.config.mode == RedisMode::Hash {
            let session = self.session.as_mut().ok_or(Failure::Again)?;
            let prefix = keys::prefix(template, database, Some(table));
            session.scan(&prefix, keys::suffix(template), |_, _| found = true)?;
        }
        Ok(found)
    }

    fn empty(&mut self, database: &str, table: &str) -> Result<(), Failure> {
        let (template, session) = (&self.config.key, self.session.as_mut().ok_or(Failure::Again)?);
        let prefix = keys::prefix(template, database, Some(table));
        if self.config.mode == RedisMode::Hash {
            return session.scan(&prefix, keys::suffix(template), unlink);
        }
        if template.suffix.is_none() {
            let mut json = Vec::new();
            self.envelope.start_copy(status::now());
            self.envelope.write_truncate(&mut json, database, table);
            session.append(&prefix, &json);
        }
        Ok(())
    }

    fn add(&mut self, table: &Arc<Table>, rows: RowChanges<'_>) -> Result<(), Failure> {
        if self.config.mode == RedisMode::Stream {
            self.envelope.start_copy(status::now());
        }
        self.write_rows(table, rows)
    }
}

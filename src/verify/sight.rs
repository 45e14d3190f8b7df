//! MySQL hides the tables that an account has no privilege on, so only its grants tell that some may be.

use anyhow::Result;

use crate::client::{Grants, Reach, Server, Session};
use crate::config::TablePattern;
use crate::ddl::{NameCase, TableName};

/// What one account can see of its server.
pub(super) struct Sight {
    grants: Grants,
    server: Server,
    fold_case: bool,
}

impl Sight {
    pub fn of(session: &mut Session, fold_case: bool) -> Result<Self> {
        Ok(Self { grants: Grants::read(session)?, server: session.server.clone(), fold_case })
    }

    /// A note on each wildcard that reaches beyond the grants.
    pub fn blind_spots(&self, tables: &[TablePattern]) -> Vec<String> {
        let Self { grants, server, fold_case } = self;
        let is_seen = |pattern: &&TablePattern| {
            pattern.only_database().and(pattern.only_table()).is_some()
                || grants.show_all_of(pattern)
                || *fold_case && grants.show_all_of(pattern.in_lower_case())
        };
        let describe = |pattern: &TablePattern| {
            format!(
                "'{pattern}' may match tables that user {} cannot see on {server}, and those were not \
                 compared; GRANT SELECT on all that it covers, or name each database or table",
                server.endpoint.user
            )
        };
        tables.iter().filter(|pattern| !is_seen(pattern)).map(describe).collect()
    }

    /// For a table that was not found: why it may be there all the same.
    pub fn why_hidden(&self, name: &TableName) -> Option<String> {
        let is_granted = |name: &TableName| self.grants.give("SELECT", Reach::Table(name));
        let is_seen = is_granted(name)
            || self.fold_case && is_granted(&name.clone().in_case(NameCase::Lower));
        (!is_seen).then(|| {
            format!(
                "user {} cannot see whether {} has {name}; GRANT SELECT on that table, or on \
                 binrelay.checkpoint if a pipeline gives it another name",
                self.server.endpoint.user, self.server
            )
        })
    }
}

//! What filters ask of the lists of databases and tables.

use super::{History, Moment, Result, STATEMENT_WAIT, before};
use crate::config::{FilterRules, TablePattern};

impl History {
    /// Whether it is certain that the pattern, one of `rules`, matches no table now. It never waits.
    pub fn has_no_match(&self, rules: &FilterRules, pattern: &TablePattern) -> bool {
        let Ok(now) = self.now() else { return false };
        let (timeline, at) = (&self.state.lock().timeline, before(now.position));
        let is_unmatched_in = |database: &String| {
            let mut tables = timeline.tables_at(database, at);
            timeline.database_at(database, at).is_listed
                && !tables.any(|(name, _)| rules.matches(pattern, database, &name.table))
        };
        let named = pattern.only_database();
        let mut databases = timeline.databases.keys().chain(&named);
        (named.is_some() || timeline.is_listed_at(at))
            && timeline.distrust().is_none()
            && databases.all(|it| !rules.matches_database(pattern, it) || is_unmatched_in(it))
    }

    /// If the transaction between the two moments creates a database that the log has dropped: its old
    /// default collation and its new one.
    pub fn recreation(
        &self,
        [start, end]: [&Moment; 2],
        database: &str,
    ) -> Result<Option<[Option<String>; 2]>> {
        let state = self.settled_at(end.position, std::time::Instant::now() + STATEMENT_WAIT)?;
        let versions = state.timeline.databases.get(database).into_iter().flatten();
        let mut earlier = versions.rev().filter(|it| it.from <= before(start.position));
        if !earlier.next().is_some_and(|it| it.by.is_some() && it.state.exists == Some(false)) {
            return Ok(None);
        }
        let old = earlier.find(|it| it.state.exists != Some(false));
        let new = state.timeline.database_at(database, before(end.position));
        Ok(Some([old.and_then(|it| it.state.collation.clone()), new.collation]))
    }
}

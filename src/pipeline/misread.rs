//! Rows that were written under wrong names, since DDL on their table was not logged.

use super::follow::Follower;
use super::handle::{Consent, Handle};
use crate::config::MatchColumns;
use crate::output::{Failure, Need};
use crate::schema::history::Misread;

const REASON: &str = "DDL that was not logged may have given its latest rows wrong names";

fn not_dealt_with(handle: &Handle) -> Result<Vec<Misread>, Failure> {
    let dealt_with = handle.file.get().misread;
    let found = handle.logs.history(&handle.config.channel)?.misread(dealt_with);
    found.map_err(|error| Failure::transient(error.to_string()))
}

fn save_dealt_with(handle: &Handle, found: &[Misread]) -> Result<(), Failure> {
    match found.iter().map(|it| it.serial).max() {
        Some(last) => handle.save(|saved| saved.misread = last),
        None => Ok(()),
    }
}

/// For a pipeline that has not written anything from the log yet.
pub(super) fn dismiss(handle: &Handle) -> Result<(), Failure> {
    save_dealt_with(handle, &not_dealt_with(handle)?)
}

impl Follower<'_> {
    /// Has each such table copied again, if the pipeline has passed the place where it began.
    pub(super) fn repair_misread(&mut self) -> Result<(), Failure> {
        let (handle, read_to) = (self.handle, self.reader_position());
        let found = not_dealt_with(handle)?;
        if found.is_empty() {
            return Ok(());
        }
        let uses_names = handle.config.match_columns() != Some(MatchColumns::Position);
        let is_written = |it: &&Misread| {
            uses_names && it.from < read_to && self.stale.selection.wants(&it.table)
        };
        let written = Vec::from_iter(found.iter().filter(is_written));
        match self.stale.obstacle {
            None => {
                written.iter().try_for_each(|it| self.stale.mark(&it.table, Need::Again, REASON))?
            }
            Some(obstacle) => stop_unless_accepted(handle, written, obstacle)?,
        }
        self.store_stale()?;
        self.flush()?;
        save_dealt_with(handle, &found)
    }
}

fn stop_unless_accepted(
    handle: &Handle,
    mut written: Vec<&Misread>,
    obstacle: &str,
) -> Result<(), Failure> {
    let accepted = handle.file.get().misread_accepted;
    written.retain(|it| it.serial > accepted);
    let Some(last) = written.iter().map(|it| it.serial).max() else { return Ok(()) };
    handle.state().consent = Some(Consent::Misread(last));
    let names = Vec::from_iter(written.iter().map(|it| it.table.to_string()));
    Err(Failure::fatal(format!(
        "{} must be copied again, since {REASON}; {obstacle}. Or repair those rows at the output yourself",
        names.join(" and ")
    )))
}

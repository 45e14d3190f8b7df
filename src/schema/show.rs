//! SHOW CREATE TABLE, for many tables.

use anyhow::Result;

use super::TableName;
use crate::client::{Feature, Session, SqlError};

/// So that many tables take few round trips.
const AT_A_TIME: usize = 100;

/// Keeps the server's defaults from changing what is shown, or a lock from holding it up for long.
pub(crate) fn prepare_to_show(session: &mut Session) -> Result<(), SqlError> {
    let shows_generated_keys = session.features().choose(
        Feature::GeneratedInvisibleKeys,
        ", show_gipk_in_create_table_and_information_schema = ON",
        "",
    );
    session.run(format!(
        "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci;
         SET character_set_results = binary, time_zone = '+00:00', autocommit = 1, sql_mode = '',
           sql_select_limit = 18446744073709551615, lock_wait_timeout = 2,
           sql_quote_show_create = 1 {shows_generated_keys}"
    ))
}

/// Hands `take` each table's text, or the server's refusal.
pub(crate) fn show_tables(
    session: &mut Session,
    names: &[TableName],
    mut take: impl FnMut(&TableName, Result<Vec<u8>, SqlError>) -> Result<()>,
) -> Result<()> {
    let mut waiting = names;
    while !waiting.is_empty() {
        let next = &waiting[..waiting.len().min(AT_A_TIME)];
        let shows = next.iter().map(|name| format!("SHOW CREATE TABLE {}", name.quoted()));
        session.send(Vec::from_iter(shows).join(";"))?;
        for name in next {
            waiting = &waiting[1..];
            match session.receive() {
                Err(error) if error.code().is_some() => {
                    take(name, Err(error))?;
                    // The rest were not run.
                    break;
                }
                shown => take(
                    name,
                    Ok(shown?.pop().map(|row| row.bytes(1).to_vec()).unwrap_or_default()),
                )?,
            }
        }
    }
    Ok(())
}

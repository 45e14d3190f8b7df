//! Runs a logged statement in the session that it was logged with.

use std::borrow::Cow;
use std::fmt::Write;

use binrelay_protocol::event::Query;

use super::schema::UTF8MB4;
use super::server::{Server, code};
use crate::change::Session;
use crate::client::ClientError;
use crate::filter::statement::{Kind, Object, Tokens, Verb};
use crate::pipeline::output::Statement;
use crate::pipeline::{Failure, literal};

/// In an event's header: its database is not one to enter, as for CREATE DATABASE.
const SUPPRESS_USE: u16 = 0x08;
/// 5.7's compatibility modes and NO_AUTO_CREATE_USER, which 8.0 refuses.
const MODES_GONE_IN_8: u64 = 0x1003_ff00;
/// The lowest id of the collations that 5.7 lacks. All of them are utf8mb4's.
const FIRST_COLLATION_OF_8: u16 = 255;

/// Gives the session the statement's database, variables and settings. `time_zone` is SQL.
pub(super) fn prepare(
    server: &mut Server,
    statement: &Statement<'_>,
    time_zone: Option<String>,
) -> Result<(), Failure> {
    if statement.class.kind == Kind::Ddl(Verb::Create, Object::TemporaryTable)
        && !server.may_set_restricted
    {
        return Err(Failure::halt(
            "it creates a temporary table; grant SESSION_VARIABLES_ADMIN to the output's user",
        ));
    }
    let mut rest = statement.setup.join(&b';');
    rest.extend((!rest.is_empty()).then_some(b';'));
    rest.extend(settings(server, statement)?.bytes());
    rest.extend(time_zone.map(|zone| format!(", time_zone = {zone}")).unwrap_or_default().bytes());
    let within =
        |database: &str| [format!("USE {};", literal::name(database)).as_bytes(), &rest].concat();

    let database = String::from_utf8_lossy(statement.query.database);
    if !database.is_empty() && statement.header.flags & SUPPRESS_USE == 0 {
        match server.try_run(within(&database)) {
            // It was filtered out, so a wanted statement names its own.
            Err(error) if matches!(code(&error), Some(1044 | 1049)) => {}
            entered => {
                return entered.map(drop).map_err(|error| failure(server, statement, &error));
            }
        }
    }
    // A session cannot leave a database, but nothing can be changed in this one.
    let entered = server.try_run(within("information_schema"));
    entered.map(drop).map_err(|error| failure(server, statement, &error))
}

fn settings(server: &Server, statement: &Statement<'_>) -> Result<String, Failure> {
    let session = Session::parse(statement.query.status_variables)?;
    let is_8 = server.is_at_least(8, 0, 16);
    let (increment, offset) = session.auto_increment.unwrap_or((1, 1));
    let mut sql = format!(
        "SET timestamp = {}.{:06}, foreign_key_checks = {}, \
         unique_checks = {}, sql_auto_is_null = {}, auto_increment_increment = {increment}, \
         auto_increment_offset = {offset}, lc_time_names = {}",
        statement.header.timestamp,
        session.microseconds.unwrap_or(0),
        session.foreign_key_checks(),
        session.unique_checks(),
        session.sql_auto_is_null(),
        session.lc_time_names.unwrap_or(0),
    );
    let mut set = |name: &str, value: Option<u64>| {
        value.inspect(|value| _ = write!(sql, ", {name} = {value}"));
    };
    let restricted = server.may_set_restricted;
    // It keeps the temporary tables of the source's sessions apart.
    set("pseudo_thread_id", restricted.then_some(statement.query.thread_id.into()));
    set("sql_mode", session.sql_mode.map(|mode| if is_8 { mode & !MODES_GONE_IN_8 } else { mode }));
    // These compare no text and define none, so any collation of the character set will do.
    let ignores_collations = matches!(
        statement.class.kind,
        Kind::Truncate | Kind::Maintenance | Kind::Ddl(Verb::Drop | Verb::Rename, _)
    );
    let known = |id: u16| match id {
        FIRST_COLLATION_OF_8.. if !is_8 && ignores_collations => UTF8MB4.into(),
        _ => id.into(),
    };
    let charsets = ["character_set_client", "collation_connection", "collation_server"];
    for (at, name) in charsets.into_iter().enumerate() {
        set(name, session.charsets.map(|ids| known(ids[at])));
    }
    set("collation_database", session.collation_database.map(known));
    set("explicit_defaults_for_timestamp", session.explicit_defaults_for_timestamp.map(Into::into));
    if is_8 {
        let utf8mb4 = session.default_collation_for_utf8mb4.unwrap_or(UTF8MB4);
        set("default_collation_for_utf8mb4", Some(utf8mb4.into()));
        set(
            "sql_require_primary_key",
            session.sql_require_primary_key.filter(|_| restricted).map(Into::into),
        );
        set("default_table_encryption", session.default_table_encryption.map(Into::into));
    }
    if let Some(zone) = session.time_zone {
        let _ = write!(sql, ", time_zone = {}", literal::text(&String::from_utf8_lossy(zone)));
    }
    Ok(sql)
}

/// Runs the statement itself, which must end as it did at the source.
pub(super) fn execute(server: &mut Server, statement: &Statement<'_>) -> Result<(), Failure> {
    let query = &statement.query;
    let text = match statement.class.kind {
        Kind::Ddl(verb @ (Verb::Create | Verb::Alter), Object::Event) => {
            let replica = if server.is_at_least(8, 2, 0) { "REPLICA" } else { "SLAVE" };
            disable_event(query, verb, replica)
        }
        _ => query.text.into(),
    };
    match (server.try_run(text), query.error_code) {
        (Ok(_), 0) => Ok(()),
        (Ok(_), expected) => Err(Failure::halt(format!(
            "{} failed halfway at the source, with error {expected}, and ran to its end at the \
             target; compare the tables that it changes",
            shown(statement)
        ))),
        (Err(error), expected) if code(&error) == Some(expected) => Ok(()),
        (Err(error), _) => Err(failure(server, statement, &error)),
    }
}

fn failure(server: &Server, statement: &Statement<'_>, error: &ClientError) -> Failure {
    match server.failure(error) {
        Failure::Halt { problem, .. } => {
            Failure::halt(format!("{} failed; {problem}", shown(statement)))
        }
        passing => passing,
    }
}

/// The text of an account statement holds a password's hash.
fn shown(statement: &Statement<'_>) -> String {
    match statement.class.kind {
        Kind::Ddl(..) | Kind::Truncate | Kind::Maintenance => {
            let words = String::from_utf8_lossy(statement.query.text);
            format!("\"{:.100}\"", words.split_whitespace().collect::<Vec<_>>().join(" "))
        }
        _ => "its statement".into(),
    }
}

/// Makes a scheduled event that is enabled at the source stand by at the target, as a replica does.
/// What it changes arrives as rows, so it would otherwise do its work twice.
fn disable_event<'a>(query: &Query<'a>, verb: Verb, replica: &str) -> Cow<'a, [u8]> {
    let mut tokens = Tokens::of(query);
    // The definer's and the event's names may be any word.
    tokens.skip_past("EVENT");
    tokens.eat("IF NOT EXISTS");
    skip_name(&mut tokens);
    let span = loop {
        if tokens.eat("RENAME TO") {
            skip_name(&mut tokens);
        }
        match tokens.next() {
            Some(token) if token.is("ENABLE") => break token.span(),
            Some(token) if token.is_any(&["COMMENT", "DO"]) && verb == Verb::Create => {
                break token.span().start..token.span().start;
            }
            Some(token) if !token.is_any(&["DISABLE", "COMMENT", "DO"]) => {}
            _ => return query.text.into(),
        }
    };
    let status = format!(" DISABLE ON {replica} ");
    [&query.text[..span.start], status.as_bytes(), &query.text[span.end..]].concat().into()
}

fn skip_name(tokens: &mut Tokens<'_>) {
    while tokens.next().is_some() && tokens.eat(".") {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_event_that_would_run_is_disabled() {
        let every = "ON SCHEDULE EVERY 1 DAY";
        for (verb, text, expected) in [
            (Verb::Create, "CREATE EVENT do {} DO DO 1", "CREATE EVENT do {} # DO DO 1"),
            (Verb::Create, "CREATE EVENT a.e {} ENABLE DO DO 1", "CREATE EVENT a.e {} # DO DO 1"),
            (Verb::Create, "CREATE EVENT e {} COMMENT 'do'", "CREATE EVENT e {} # COMMENT 'do'"),
            (
                Verb::Create,
                "CREATE EVENT e {} DISABLE DO DO 1",
                "CREATE EVENT e {} DISABLE DO DO 1",
            ),
            (
                Verb::Alter,
                "ALTER EVENT e RENAME TO enable ENABLE",
                "ALTER EVENT e RENAME TO enable #",
            ),
            (Verb::Alter, "ALTER EVENT e DO SELECT enable", "ALTER EVENT e DO SELECT enable"),
        ] {
            let text = text.replace("{}", every);
            let (status_variables, database) = (&[][..], &[][..]);
            let query = Query {
                thread_id: 1,
                error_code: 0,
                status_variables,
                database,
                text: text.as_bytes(),
            };
            let edited = String::from_utf8(disable_event(&query, verb, "SLAVE").into()).unwrap();
            let expected = expected.replace("{}", every).replace('#', "DISABLE ON SLAVE");
            assert_eq!(edited.split_whitespace().collect::<Vec<_>>().join(" "), expected);
        }
    }
}

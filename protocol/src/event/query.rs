//! The Query event.

use super::StatusVariables;
use crate::Charset;
use crate::read::{self, Malformed, Parsed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Query<'a> {
    pub thread_id: u32,
    /// The error that the statement ended in at the source, or 0.
    pub error_code: u16,
    /// The session's settings, undecoded.
    pub status_variables: &'a [u8],
    /// The default database.
    pub database: &'a [u8],
    pub text: &'a [u8],
}

impl<'a> Query<'a> {
    #[inline]
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        query(body).map(|(_, query)| query).map_err(|_| Malformed("Query event"))
    }

    /// An Execute_load_query event is a Query with 13 more bytes before the status variables.
    pub fn parse_load(body: &'a [u8]) -> Result<Self, Malformed> {
        let Self { thread_id, error_code, status_variables, database, .. } = Self::parse(body)?;
        let take = |bytes: &[u8]| nom::bytes::complete::take(bytes.len());
        let rest = nom::combinator::rest;
        let layout =
            (read::array::<26>, take(status_variables), take(database), read::array::<1>, rest);
        let (_, status_variables, database, _, text) =
            read::parse("Execute_load_query event", body, layout)?;
        Ok(Self { thread_id, error_code, status_variables, database, text })
    }

    pub fn status(&self) -> Result<StatusVariables<'a>, Malformed> {
        StatusVariables::parse(self.status_variables)
    }

    /// That of the text: the client's, unless the server is known to have written the text itself.
    pub fn charset(&self, status: &StatusVariables<'_>) -> Charset {
        if self.starts_filling() { Charset::utf8mb4() } else { status.client_charset() }
    }

    /// Whether it is the definition that 8.0.21 and later log for CREATE TABLE … SELECT, before the rows.
    pub fn starts_filling(&self) -> bool {
        let options = self.generated_options().and_then(|it| it.split(['\'', '\n']).next());
        options.is_some_and(|it| it.contains(" START TRANSACTION"))
    }

    /// Whether it is laid out as a CREATE TABLE that the server wrote in place of the client's. Such
    /// a text is in UTF-8, though the event names the client's character set.
    pub fn may_be_generated(&self) -> bool {
        self.generated_options().is_some()
    }

    /// What follows the columns and keys, in such a text.
    fn generated_options(&self) -> Option<&'a str> {
        let text = str::from_utf8(self.text.strip_prefix(b"CREATE TABLE ")?).ok()?;
        let (head, rest) = text.split_once('\n')?;
        let (_, options) = rest.split_once("\n)")?;
        (head.ends_with(" (") && rest.starts_with("  ")).then_some(options)
    }
}

#[inline]
fn query(input: &[u8]) -> Parsed<'_, Query<'_>> {
    // Every transaction has one of these, so it is read with pieces that inline, which nom's do not.
    let (input, thread_id) = read::array(input)?;
    let (input, [_, _, _, _, database_len]) = read::array(input)?;
    let (input, error_code) = read::array(input)?;
    let (input, status_len) = read::uint::<2>(input)?;
    let Some((status_variables, input)) = input.split_at_checked(status_len as usize) else {
        return read::reject(input);
    };
    let Some((database, [_nul, text @ ..])) = input.split_at_checked(database_len.into()) else {
        return read::reject(input);
    };
    let (thread_id, error_code) = (u32::from_le_bytes(thread_id), u16::from_le_bytes(error_code));
    Ok((&[], Query { thread_id, error_code, status_variables, database, text }))
}

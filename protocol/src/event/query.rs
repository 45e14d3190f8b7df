//! The Query event.

use nom::Parser;
use nom::number::complete::{le_u8, le_u16, le_u32};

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
        read::parse("Query event", body, query)
    }
}

#[inline]
fn query(input: &[u8]) -> Parsed<'_, Query<'_>> {
    let (input, (thread_id, _seconds, database_len, error_code, status_len)) =
        (le_u32, le_u32, le_u8, le_u16, le_u16).parse(input)?;
    let (input, status_variables) = read::bytes(input, status_len.into())?;
    let (input, database) = read::bytes(input, database_len.into())?;
    let (text, _nul) = le_u8(input)?;
    Ok((&[], Query { thread_id, error_code, status_variables, database, text }))
}

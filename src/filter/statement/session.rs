//! The settings, logged with a statement, that decide how its text reads.

use std::borrow::Cow;

use binrelay_protocol::read::{self, Parsed};
use encoding_rs::Encoding;
use mysql_common::collations::{Collation, CollationId};
use nom::Parser;
use nom::multi::count;
use nom::number::complete::le_u8;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// In place of a count of databases: there were too many to list.
const TOO_MANY_DATABASES: u8 = 254;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Dialect {
    sql_mode: u64,
    /// Of `character_set_client`.
    collation: u16,
}

impl Dialect {
    pub fn quotes_names(&self, quote: u8) -> bool {
        quote == b'`' || quote == b'"' && self.sql_mode & ANSI_QUOTES != 0
    }

    pub fn has_backslash_escapes(&self) -> bool {
        self.sql_mode & NO_BACKSLASH_ESCAPES == 0
    }

    /// Whether the byte after `lead` belongs to it, though it may look like a backslash or a
    /// backtick.
    pub fn starts_pair(&self, lead: u8) -> bool {
        !lead.is_ascii()
            && match self.collation().charset() {
                "gbk" | "gb18030" => matches!(lead, 0x81..=0xfe),
                "big5" => matches!(lead, 0xa1..=0xf9),
                "sjis" | "cp932" => matches!(lead, 0x81..=0x9f | 0xe0..=0xfc),
                _ => false,
            }
    }

    /// A name as a Table_map event would spell it. `None` in a character set that is not known.
    pub fn decode<'a>(&self, name: &'a [u8]) -> Option<Cow<'a, str>> {
        let collation = self.collation();
        let label = match collation.charset() {
            _ if name.is_ascii() || self.collation == 0 => "utf-8",
            "utf8mb3" | "utf8mb4" | "utf8" | "binary" => "utf-8",
            "cp932" => "sjis",
            "ujis" | "eucjpms" => "euc-jp",
            "euckr" => "euc-kr",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "latin7" => "iso-8859-13",
            "tis620" => "tis-620",
            same => same,
        };
        Encoding::for_label(label.as_bytes())?
            .decode_without_bom_handling_and_without_replacement(name)
    }

    fn collation(&self) -> Collation<'static> {
        CollationId::from(self.collation).into()
    }
}

#[derive(Debug, Default)]
pub(super) struct Session<'a> {
    pub dialect: Dialect,
    /// Every database in which the statement opened a table, also through a trigger, a view or a
    /// function.
    pub databases: Vec<&'a [u8]>,
    pub too_many_databases: bool,
}

impl<'a> Session<'a> {
    /// Reads as far as it understands, as MySQL does. All that matters here comes early.
    pub fn parse(mut status_variables: &'a [u8]) -> Self {
        let mut session = Self::default();
        while let Ok((rest, ())) = session.read_variable(status_variables) {
            status_variables = rest;
        }
        session
    }

    fn read_variable(&mut self, input: &'a [u8]) -> Parsed<'a, ()> {
        let (mut input, code) = le_u8(input)?;
        match code {
            1 => (input, self.dialect.sql_mode) = read::uint::<8>(input)?,
            4 => {
                let (rest, [low, high, ..]) = read::array::<6>(input)?;
                (input, self.dialect.collation) = (rest, u16::from_le_bytes([low, high]));
            }
            12 => match le_u8(input)? {
                (rest, TOO_MANY_DATABASES) => (input, self.too_many_databases) = (rest, true),
                (rest, listed) => {
                    (input, self.databases) =
                        count(read::nul_terminated, listed.into()).parse(rest)?;
                }
            },
            7 | 8 => (input, _) = read::bytes(input, 2)?,
            0 | 3 | 10 => (input, _) = read::bytes(input, 4)?,
            9 => (input, _) = read::bytes(input, 8)?,
            5 | 6 => (input, _) = read::short_bytes(input)?,
            11 => (input, _) = (read::short_bytes, read::short_bytes).parse(input)?,
            _ => return read::reject(input),
        }
        Ok((input, ()))
    }
}

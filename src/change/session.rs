//! What a logged statement needs besides its text: its session's settings, and the events before it.

use binrelay_protocol::Malformed;
use binrelay_protocol::event::EventType;
use binrelay_protocol::read::{self, Parsed};
use nom::Parser;
use nom::combinator::rest;
use nom::multi::{count, length_data};
use nom::number::complete::{le_u8, le_u16, le_u24, le_u32, le_u64};

use super::decimal::Decimal;
use super::{ColumnType, Value};

/// A Query event's status variables. The source leaves out those that did not matter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Session<'a> {
    pub flags: Option<u32>,
    pub sql_mode: Option<u64>,
    /// Increment and offset.
    pub auto_increment: Option<(u16, u16)>,
    /// The collation ids of the client, the connection and the server.
    pub charsets: Option<[u16; 3]>,
    pub time_zone: Option<&'a [u8]>,
    pub lc_time_names: Option<u16>,
    pub collation_database: Option<u16>,
    pub default_collation_for_utf8mb4: Option<u16>,
    /// The fraction of the event's timestamp.
    pub microseconds: Option<u32>,
    /// The user and host that `CURRENT_USER()` stood for.
    pub invoker: Option<(&'a [u8], &'a [u8])>,
    pub explicit_defaults_for_timestamp: Option<bool>,
    pub sql_require_primary_key: Option<bool>,
    pub default_table_encryption: Option<bool>,
}

/// In place of a count of databases: too many to list.
const TOO_MANY_DATABASES: u8 = 254;

impl<'a> Session<'a> {
    pub fn parse(mut input: &'a [u8]) -> Result<Self, Malformed> {
        let mut session = Self::default();
        while let Some(&code) = input.split_off_first() {
            (input, ()) = session.read(code, input).map_err(|_| Malformed("Query event"))?;
        }
        Ok(session)
    }

    fn read(&mut self, code: u8, input: &'a [u8]) -> Parsed<'a, ()> {
        fn set<'a, T>(field: &mut Option<T>, parsed: Parsed<'a, T>) -> Parsed<'a, ()> {
            parsed.map(|(rest, value)| (rest, *field = Some(value)))
        }
        let mut switch = le_u8.map(|byte| byte != 0);
        match code {
            0 => set(&mut self.flags, le_u32(input)),
            1 => set(&mut self.sql_mode, le_u64(input)),
            3 => set(&mut self.auto_increment, (le_u16, le_u16).parse(input)),
            4 => set(&mut self.charsets, (le_u16, le_u16, le_u16).map(Into::into).parse(input)),
            5 => set(&mut self.time_zone, read::short_bytes(input)),
            7 => set(&mut self.lc_time_names, le_u16(input)),
            8 => set(&mut self.collation_database, le_u16(input)),
            11 => set(&mut self.invoker, (read::short_bytes, read::short_bytes).parse(input)),
            13 => set(&mut self.microseconds, le_u24(input)),
            16 => set(&mut self.explicit_defaults_for_timestamp, switch.parse(input)),
            18 => set(&mut self.default_collation_for_utf8mb4, le_u16(input)),
            19 => set(&mut self.sql_require_primary_key, switch.parse(input)),
            20 => set(&mut self.default_table_encryption, switch.parse(input)),
            // The catalog, a multi-table update's map, a relay's byte count, the databases, a DDL's xid.
            6 => read::short_bytes.map(drop).parse(input),
            9 | 17 => le_u64.map(drop).parse(input),
            10 => le_u32.map(drop).parse(input),
            12 => match le_u8(input)? {
                (rest, TOO_MANY_DATABASES) => Ok((rest, ())),
                (rest, names) => count(read::nul_terminated, names.into()).map(drop).parse(rest),
            },
            // Its length is unknown. New ones are written last, so that a replica can stop here too.
            _ => Ok((&[], ())),
        }
    }

    fn has_flag(&self, bit: u32) -> bool {
        self.flags.is_some_and(|flags| flags & (1 << bit) != 0)
    }

    pub fn sql_auto_is_null(&self) -> bool {
        self.has_flag(14)
    }

    pub fn foreign_key_checks(&self) -> bool {
        !self.has_flag(26)
    }

    pub fn unique_checks(&self) -> bool {
        !self.has_flag(27)
    }
}

/// An Intvar, Rand or User_var event.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Context<'a> {
    LastInsertId(u64),
    InsertId(u64),
    Rand(u64, u64),
    UserVariable { name: &'a [u8], value: Option<Value<'a>>, collation: u16 },
}

impl<'a> Context<'a> {
    /// `None` for any other kind of event.
    pub fn parse(kind: EventType, body: &'a [u8]) -> Result<Option<Self>, Malformed> {
        Ok(Some(match kind {
            EventType::INTVAR => match read::parse("Intvar event", body, (le_u8, le_u64))? {
                (1, id) => Self::LastInsertId(id),
                (2, id) => Self::InsertId(id),
                _ => return Err(Malformed("Intvar event")),
            },
            EventType::RAND => {
                let (first, second) = read::parse("Rand event", body, (le_u64, le_u64))?;
                Self::Rand(first, second)
            }
            EventType::USER_VAR => Self::user_variable(body)?,
            _ => return Ok(None),
        }))
    }

    fn user_variable(body: &'a [u8]) -> Result<Self, Malformed> {
        const WHAT: &str = "User_var event";
        let (name, is_null, more) = read::parse(WHAT, body, (length_data(le_u32), le_u8, rest))?;
        if is_null != 0 {
            return Ok(Self::UserVariable { name, value: None, collation: 0 });
        }
        let (kind, collation, raw, flags) =
            read::parse(WHAT, more, (le_u8, le_u32, length_data(le_u32), rest))?;
        let value = match kind {
            0 => Value::Bytes(raw),
            1 => ColumnType::Double.decode(raw, false)?,
            2 => ColumnType::Int { bytes: 8 }.decode(raw, super::image::bit(flags, 0))?,
            4 => Value::Decimal(Decimal::self_describing(raw)?),
            _ => return Err(Malformed(WHAT)),
        };
        Ok(Self::UserVariable { name, value: Some(value), collation: collation as u16 })
    }
}

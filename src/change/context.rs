//! The events that give a logged statement its variables.

use binrelay_protocol::event::{ColumnType, EventType};
use binrelay_protocol::{Malformed, read};
use nom::combinator::rest;
use nom::multi::length_data;
use nom::number::complete::{le_u8, le_u32, le_u64};

use super::Value;
use super::decimal::Decimal;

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
            1 => Value::decode(ColumnType::Double, raw, false)?,
            2 => Value::decode(ColumnType::Int { bytes: 8 }, raw, read::bit(flags, 0))?,
            4 => Value::Decimal(Decimal::self_describing(raw)?),
            _ => return Err(Malformed(WHAT)),
        };
        Ok(Self::UserVariable { name, value: Some(value), collation: collation as u16 })
    }
}

//! A cell's bytes as a typed value.

use binrelay_protocol::Malformed;

use super::column::Width;
use super::decimal::Decimal;
use super::temporal::{Date, DateTime, Time, Timestamp};
use super::{ColumnType, Json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Value<'a> {
    Int(i64),
    UInt(u64),
    Float(f32),
    Double(f64),
    Decimal(Decimal<'a>),
    Bit(u64),
    Year(u16),
    Date(Date),
    Time(Time),
    DateTime(DateTime),
    Timestamp(Timestamp),
    /// In the column's character set. CHAR lacks its trailing spaces, and BINARY its trailing zeros.
    Bytes(&'a [u8]),
    /// Counted from 1. 0 is the empty string that a bad value becomes outside strict mode.
    Enum(u16),
    /// A bit for each member.
    Set(u64),
    Json(Json<'a>),
    /// A little-endian SRID, then WKB.
    Geometry(&'a [u8]),
    /// Little-endian 32-bit floats.
    Vector(&'a [u8]),
}

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[inline]
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// A little-endian two's complement number of 1 to 8 bytes.
#[inline]
pub(super) fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    (little_endian(bytes) << unused) as i64 >> unused
}

impl ColumnType {
    /// The bytes do not say whether an integer is `unsigned`; the Table_map or the schema does.
    #[inline]
    pub fn decode(self, raw: &[u8], unsigned: bool) -> Result<Value<'_>, Malformed> {
        if matches!(self.width(), Width::Fixed(bytes) if raw.len() != usize::from(bytes)) {
            return Err(Malformed("value"));
        }
        Ok(match self {
            Self::Int { .. } if unsigned => Value::UInt(little_endian(raw)),
            Self::Int { .. } => Value::Int(signed(raw)),
            Self::Float => Value::Float(f32::from_bits(little_endian(raw) as u32)),
            Self::Double => Value::Double(f64::from_bits(little_endian(raw))),
            Self::Decimal { precision, scale } => {
                Value::Decimal(Decimal::new(precision, scale, raw)?)
            }
            Self::Bit { .. } => Value::Bit(big_endian(raw)),
            Self::Year => Value::Year(match little_endian(raw) as u16 {
                0 => 0,
                since_1900 => 1900 + since_1900,
            }),
            Self::Date => Value::Date(Date::from_stored(raw)),
            Self::Time { digits } => Value::Time(Time::from_stored(raw, digits)),
            Self::DateTime { digits } => Value::DateTime(DateTime::from_stored(raw, digits)),
            Self::Timestamp { digits } => Value::Timestamp(Timestamp::from_stored(raw, digits)),
            Self::OldTime => Value::Time(Time::from_digits(signed(raw))),
            Self::OldDateTime => Value::DateTime(DateTime::from_digits(little_endian(raw))),
            Self::OldTimestamp => Value::Timestamp(Timestamp::whole(little_endian(raw) as u32)),
            Self::Char { .. } | Self::VarChar { .. } | Self::Blob { .. } => Value::Bytes(raw),
            Self::Enum { .. } => Value::Enum(little_endian(raw) as u16),
            Self::Set { .. } => Value::Set(little_endian(raw)),
            Self::Json | Self::TypedArray => Value::Json(Json::document(raw)),
            Self::Geometry => Value::Geometry(raw),
            Self::Vector if raw.len().is_multiple_of(4) => Value::Vector(raw),
            Self::Vector => return Err(Malformed("VECTOR value")),
        })
    }
}

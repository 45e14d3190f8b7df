//! Column types, and how many bytes their values take in a row image.

use crate::read::{Malformed, little_endian};

/// MySQL's type codes, which tables, binary JSON and user variables share.
pub mod type_code {
    pub const TINY: u8 = 1;
    pub const SHORT: u8 = 2;
    pub const LONG: u8 = 3;
    pub const FLOAT: u8 = 4;
    pub const DOUBLE: u8 = 5;
    pub const TIMESTAMP: u8 = 7;
    pub const LONGLONG: u8 = 8;
    pub const INT24: u8 = 9;
    pub const DATE: u8 = 10;
    pub const TIME: u8 = 11;
    pub const DATETIME: u8 = 12;
    pub const YEAR: u8 = 13;
    pub const NEWDATE: u8 = 14;
    pub const VARCHAR: u8 = 15;
    pub const BIT: u8 = 16;
    pub const TIMESTAMP2: u8 = 17;
    pub const DATETIME2: u8 = 18;
    pub const TIME2: u8 = 19;
    pub const TYPED_ARRAY: u8 = 20;
    pub const VECTOR: u8 = 242;
    pub const JSON: u8 = 245;
    pub const NEWDECIMAL: u8 = 246;
    pub const ENUM: u8 = 247;
    pub const SET: u8 = 248;
    pub const BLOB: u8 = 252;
    pub const STRING: u8 = 254;
    pub const GEOMETRY: u8 = 255;
}

/// `digits` are those of the fraction of a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Int { bytes: u8 },
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Bit { bits: u8 },
    Year,
    Date,
    Time { digits: u8 },
    DateTime { digits: u8 },
    Timestamp { digits: u8 },
    // The formats from before 5.6.4, which 5.7 keeps in tables that were never rebuilt.
    OldTime,
    OldDateTime,
    OldTimestamp,
    // Each of these three is also its binary twin, told apart by the collation.
    Char { max_bytes: u16 },
    VarChar { max_bytes: u16 },
    Blob { length_bytes: u8 },
    Enum { bytes: u8 },
    Set { bytes: u8 },
    Json,
    Geometry,
    Vector,
    // The hidden column behind a multi-valued index.
    TypedArray,
}

/// Why a Table_map's columns cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ColumnError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has a column of type {0}, which this binrelay does not know; upgrade it")]
    UnknownType(u8),
}

const BAD_METADATA: Malformed = Malformed("column metadata in a Table_map event");

fn take<const N: usize>(metadata: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (taken, rest) = metadata.split_first_chunk().ok_or(BAD_METADATA)?;
    *metadata = rest;
    Ok(*taken)
}

impl ColumnType {
    /// Takes from the front of `metadata` what a column of this type has there.
    pub(super) fn parse(code: u8, metadata: &mut &[u8]) -> Result<Self, ColumnError> {
        let mut byte = || take::<1>(metadata).map(|[byte]| byte);
        let kind = match code {
            type_code::TINY => Self::Int { bytes: 1 },
            type_code::SHORT => Self::Int { bytes: 2 },
            type_code::INT24 => Self::Int { bytes: 3 },
            type_code::LONG => Self::Int { bytes: 4 },
            type_code::LONGLONG => Self::Int { bytes: 8 },
            type_code::FLOAT => byte().map(|_size| Self::Float)?,
            type_code::DOUBLE => byte().map(|_size| Self::Double)?,
            type_code::NEWDECIMAL => Self::Decimal { precision: byte()?, scale: byte()? },
            type_code::BIT => Self::Bit { bits: byte()?.saturating_add(byte()?.saturating_mul(8)) },
            type_code::YEAR => Self::Year,
            type_code::DATE | type_code::NEWDATE => Self::Date,
            type_code::TIME => Self::OldTime,
            type_code::DATETIME => Self::OldDateTime,
            type_code::TIMESTAMP => Self::OldTimestamp,
            type_code::TIME2 => Self::Time { digits: byte()? },
            type_code::DATETIME2 => Self::DateTime { digits: byte()? },
            type_code::TIMESTAMP2 => Self::Timestamp { digits: byte()? },
            type_code::VARCHAR => Self::VarChar { max_bytes: u16::from_le_bytes(take(metadata)?) },
            type_code::STRING => match take(metadata)? {
                [type_code::ENUM, bytes] => Self::Enum { bytes },
                [type_code::SET, bytes] => Self::Set { bytes },
                // Two high bits of the length are folded, inverted, into the type byte.
                [real_type, low] => {
                    Self::Char { max_bytes: u16::from(!real_type & 0x30) << 4 | u16::from(low) }
                }
            },
            type_code::BLOB => Self::Blob { length_bytes: byte()? },
            type_code::JSON => byte().map(|_four| Self::Json)?,
            type_code::GEOMETRY => byte().map(|_four| Self::Geometry)?,
            type_code::VECTOR => byte().map(|_four| Self::Vector)?,
            type_code::TYPED_ARRAY => {
                let element_metadata = match byte()? {
                    type_code::VARCHAR => 3,
                    type_code::NEWDECIMAL => 2,
                    type_code::TIME2 | type_code::DATETIME2 | type_code::TIMESTAMP2 => 1,
                    _ => 0,
                };
                *metadata = metadata.get(element_metadata..).ok_or(BAD_METADATA)?;
                Self::TypedArray
            }
            unknown => return Err(ColumnError::UnknownType(unknown)),
        };
        if kind.is_possible() { Ok(kind) } else { Err(BAD_METADATA.into()) }
    }

    /// The reverse of [`Self::parse`]: returns the type's code, and appends to `metadata`.
    pub(super) fn encode(self, metadata: &mut Vec<u8>) -> u8 {
        let mut with = |code, bytes: &[u8]| {
            metadata.extend(bytes);
            code
        };
        match self {
            Self::Int { bytes: 1 } => type_code::TINY,
            Self::Int { bytes: 2 } => type_code::SHORT,
            Self::Int { bytes: 3 } => type_code::INT24,
            Self::Int { bytes: 4 } => type_code::LONG,
            Self::Int { .. } => type_code::LONGLONG,
            Self::Float => with(type_code::FLOAT, &[4]),
            Self::Double => with(type_code::DOUBLE, &[8]),
            Self::Decimal { precision, scale } => with(type_code::NEWDECIMAL, &[precision, scale]),
            Self::Bit { bits } => with(type_code::BIT, &[bits % 8, bits / 8]),
            Self::Year => type_code::YEAR,
            Self::Date => type_code::DATE,
            Self::Time { digits } => with(type_code::TIME2, &[digits]),
            Self::DateTime { digits } => with(type_code::DATETIME2, &[digits]),
            Self::Timestamp { digits } => with(type_code::TIMESTAMP2, &[digits]),
            Self::OldTime => type_code::TIME,
            Self::OldDateTime => type_code::DATETIME,
            Self::OldTimestamp => type_code::TIMESTAMP,
            Self::Char { max_bytes } => {
                let real_type = type_code::STRING ^ (max_bytes >> 4 & 0x30) as u8;
                with(type_code::STRING, &[real_type, max_bytes as u8])
            }
            Self::VarChar { max_bytes } => with(type_code::VARCHAR, &max_bytes.to_le_bytes()),
            Self::Blob { length_bytes } => with(type_code::BLOB, &[length_bytes]),
            Self::Enum { bytes } => with(type_code::STRING, &[type_code::ENUM, bytes]),
            Self::Set { bytes } => with(type_code::STRING, &[type_code::SET, bytes]),
            Self::Json | Self::TypedArray => with(type_code::JSON, &[4]),
            Self::Geometry => with(type_code::GEOMETRY, &[4]),
            Self::Vector => with(type_code::VECTOR, &[4]),
        }
    }

    /// Text or bytes.
    pub fn is_string(self) -> bool {
        matches!(self, Self::Char { .. } | Self::VarChar { .. } | Self::Blob { .. })
    }

    pub fn has_members(self) -> bool {
        matches!(self, Self::Enum { .. } | Self::Set { .. })
    }

    fn is_possible(self) -> bool {
        match self {
            Self::Decimal { precision, scale } => precision > 0 && scale <= precision,
            Self::Bit { bits } => bits <= 64,
            Self::Time { digits } | Self::DateTime { digits } | Self::Timestamp { digits } => {
                digits <= 6
            }
            Self::Blob { length_bytes } => (1..=4).contains(&length_bytes),
            Self::Enum { bytes } => (1..=2).contains(&bytes),
            Self::Set { bytes } => (1..=8).contains(&bytes),
            _ => true,
        }
    }

    #[inline]
    pub fn width(self) -> Width {
        let with_fraction = |whole: u8, digits: u8| Width::Fixed(whole + digits.div_ceil(2));
        match self {
            Self::Int { bytes } | Self::Enum { bytes } | Self::Set { bytes } => Width::Fixed(bytes),
            Self::Year => Width::Fixed(1),
            Self::Date | Self::OldTime => Width::Fixed(3),
            Self::Float | Self::OldTimestamp => Width::Fixed(4),
            Self::Double | Self::OldDateTime => Width::Fixed(8),
            Self::Decimal { precision, scale } => Width::Fixed(decimal_size(precision, scale)),
            Self::Bit { bits } => Width::Fixed(bits.div_ceil(8)),
            Self::Time { digits } => with_fraction(3, digits),
            Self::Timestamp { digits } => with_fraction(4, digits),
            Self::DateTime { digits } => with_fraction(5, digits),
            Self::Char { max_bytes } | Self::VarChar { max_bytes } => {
                Width::Prefixed(if max_bytes > 255 { 2 } else { 1 })
            }
            Self::Blob { length_bytes } => Width::Prefixed(length_bytes),
            Self::Json | Self::Geometry | Self::Vector | Self::TypedArray => Width::Prefixed(4),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Fixed(u8),
    /// After a little-endian length of so many bytes.
    Prefixed(u8),
}

/// The bytes that hold 0 to 9 digits of a DECIMAL.
pub const DECIMAL_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

#[inline]
pub fn decimal_size(precision: u8, scale: u8) -> u8 {
    let size = |digits: u8| digits / 9 * 4 + DECIMAL_BYTES[usize::from(digits % 9)];
    size(precision.saturating_sub(scale)) + size(scale)
}

impl Width {
    /// Appends a value, after its length if it has one.
    #[inline]
    pub fn put(self, out: &mut Vec<u8>, value: &[u8]) {
        if let Self::Prefixed(bytes) = self {
            out.extend_from_slice(&value.len().to_le_bytes()[..bytes.into()]);
        }
        out.extend_from_slice(value);
    }

    /// The value at the front of `data`, without its length, and what follows it.
    #[inline]
    pub fn split(self, data: &[u8]) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Fixed(bytes) => data.split_at_checked(bytes.into()),
            Self::Prefixed(bytes) => {
                let (length, rest) = data.split_at_checked(bytes.into())?;
                rest.split_at_checked(little_endian(length) as usize)
            }
        }
    }
}

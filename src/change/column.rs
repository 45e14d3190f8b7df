//! Column types, and how many bytes their values take in a row image.

use binrelay_protocol::Malformed;

use super::{Error, decimal};

/// MySQL's type codes, which tables, binary JSON and user variables share.
pub(super) mod code {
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

/// What a Table_map says of a column. How much that is depends on `binlog_row_metadata`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Column {
    pub kind: ColumnType,
    pub nullable: bool,
    /// Empty unless the metadata is FULL.
    pub name: String,
    /// For numbers. 5.7 does not log it.
    pub unsigned: Option<bool>,
    /// For strings, and with FULL metadata for ENUM and SET. 5.7 does not log it.
    pub collation: Option<u16>,
    /// Of an ENUM or SET, in its character set. Empty unless the metadata is FULL.
    pub members: Vec<Vec<u8>>,
}

/// `digits` are those of the fraction of a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ColumnType {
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

const BAD_METADATA: Malformed = Malformed("column metadata in a Table_map event");

fn take<const N: usize>(metadata: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (taken, rest) = metadata.split_first_chunk().ok_or(BAD_METADATA)?;
    *metadata = rest;
    Ok(*taken)
}

impl ColumnType {
    /// Takes from the front of `metadata` what a column of this type has there.
    pub(super) fn parse(type_code: u8, metadata: &mut &[u8]) -> Result<Self, Error> {
        let mut byte = || take::<1>(metadata).map(|[byte]| byte);
        let kind = match type_code {
            code::TINY => Self::Int { bytes: 1 },
            code::SHORT => Self::Int { bytes: 2 },
            code::INT24 => Self::Int { bytes: 3 },
            code::LONG => Self::Int { bytes: 4 },
            code::LONGLONG => Self::Int { bytes: 8 },
            code::FLOAT => byte().map(|_size| Self::Float)?,
            code::DOUBLE => byte().map(|_size| Self::Double)?,
            code::NEWDECIMAL => Self::Decimal { precision: byte()?, scale: byte()? },
            code::BIT => Self::Bit { bits: byte()?.saturating_add(byte()?.saturating_mul(8)) },
            code::YEAR => Self::Year,
            code::DATE | code::NEWDATE => Self::Date,
            code::TIME => Self::OldTime,
            code::DATETIME => Self::OldDateTime,
            code::TIMESTAMP => Self::OldTimestamp,
            code::TIME2 => Self::Time { digits: byte()? },
            code::DATETIME2 => Self::DateTime { digits: byte()? },
            code::TIMESTAMP2 => Self::Timestamp { digits: byte()? },
            code::VARCHAR => Self::VarChar { max_bytes: u16::from_le_bytes(take(metadata)?) },
            code::STRING => match take(metadata)? {
                [code::ENUM, bytes] => Self::Enum { bytes },
                [code::SET, bytes] => Self::Set { bytes },
                // Two high bits of the length are folded, inverted, into the type byte.
                [real_type, low] => {
                    Self::Char { max_bytes: u16::from(!real_type & 0x30) << 4 | u16::from(low) }
                }
            },
            code::BLOB => Self::Blob { length_bytes: byte()? },
            code::JSON => byte().map(|_four| Self::Json)?,
            code::GEOMETRY => byte().map(|_four| Self::Geometry)?,
            code::VECTOR => byte().map(|_four| Self::Vector)?,
            code::TYPED_ARRAY => {
                let element_metadata = match byte()? {
                    code::VARCHAR => 3,
                    code::NEWDECIMAL => 2,
                    code::TIME2 | code::DATETIME2 | code::TIMESTAMP2 => 1,
                    _ => 0,
                };
                *metadata = metadata.get(element_metadata..).ok_or(BAD_METADATA)?;
                Self::TypedArray
            }
            unknown => return Err(Error::UnknownColumnType(unknown)),
        };
        if kind.is_possible() { Ok(kind) } else { Err(BAD_METADATA.into()) }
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

    pub(super) fn width(self) -> Width {
        let with_fraction = |whole: u8, digits: u8| Width::Fixed(whole + digits.div_ceil(2));
        match self {
            Self::Int { bytes } | Self::Enum { bytes } | Self::Set { bytes } => Width::Fixed(bytes),
            Self::Year => Width::Fixed(1),
            Self::Date | Self::OldTime => Width::Fixed(3),
            Self::Float | Self::OldTimestamp => Width::Fixed(4),
            Self::Double | Self::OldDateTime => Width::Fixed(8),
            Self::Decimal { precision, scale } => Width::Fixed(decimal::size(precision, scale)),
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
pub(super) enum Width {
    Fixed(u8),
    /// After a little-endian length of so many bytes.
    Prefixed(u8),
}

impl Width {
    /// The value at the front of `data`, without its length, and what follows it.
    #[inline]
    pub fn split(self, data: &[u8]) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Fixed(bytes) => data.split_at_checked(bytes.into()),
            Self::Prefixed(bytes) => {
                let (length, rest) = data.split_at_checked(bytes.into())?;
                rest.split_at_checked(super::value::little_endian(length) as usize)
            }
        }
    }
}

//! A value of one column type as a value of another, where that loses nothing.

use std::borrow::Cow;

use super::schema::BINARY;
use crate::change::{Charset, Column, ColumnType, Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Conversion {
    /// The bytes mean the same at both ends.
    None,
    /// They do, but the target refuses NULL. Left to itself it would store its default.
    NotNull,
    /// Another width or signedness.
    Integer,
    /// Another length, or another character set.
    String,
    /// More digits of a second.
    Fraction,
    /// More digits before or after the point.
    Decimal,
    /// More members, which take more bytes.
    Members,
}

impl Conversion {
    /// What the source does not log, it is taken to share with the target.
    pub fn between(source: &Column, target: &Column) -> Option<Self> {
        use ColumnType as T;
        let is_alike = source.kind == target.kind;
        let conversion = match (source.kind, target.kind) {
            (T::Int { .. }, T::Int { .. }) => {
                let same_sign = source.unsigned.is_none() || source.unsigned == target.unsigned;
                if is_alike && same_sign { Self::None } else { Self::Integer }
            }
            (from, to) if is_string(from) && is_string(to) => {
                let charset = |column| charset(column).map(Charset::name);
                let same_charset = source.collation.is_none() || charset(source) == charset(target);
                if is_alike && same_charset { Self::None } else { Self::String }
            }
            (T::Enum { bytes: from }, T::Enum { bytes: to })
            | (T::Set { bytes: from }, T::Set { bytes: to }) => {
                (from <= to && keeps_members(source, target)).then_some(())?;
                if is_alike { Self::None } else { Self::Members }
            }
            _ if is_alike => Self::None,
            // The server itself reads the formats from before 5.6.4.
            (T::OldTime, T::Time { .. })
            | (T::OldDateTime, T::DateTime { .. })
            | (T::OldTimestamp, T::Timestamp { .. }) => return Some(Self::None),
            (T::DateTime { digits: from }, T::DateTime { digits: to })
            | (T::Timestamp { digits: from }, T::Timestamp { digits: to }) => {
                (from <= to).then_some(Self::Fraction)?
            }
            (T::Decimal { scale: from, .. }, T::Decimal { scale: to, .. }) => {
                (from <= to).then_some(Self::Decimal)?
            }
            _ => return None,
        };
        let may_be_refused = source.nullable && !target.nullable;
        Some(if conversion == Self::None && may_be_refused { Self::NotNull } else { conversion })
    }

    /// Appends `raw` as the target stores it, or returns `None` if it does not fit.
    pub fn apply(
        self,
        out: &mut Vec<u8>,
        raw: &[u8],
        source: &Column,
        target: &Column,
        max_chars: u64,
    ) -> Option<()> {
        let converted = match self {
            Self::None | Self::NotNull if is_old(source.kind) => return None,
            Self::None | Self::NotNull => raw.into(),
            Self::Integer => integer(raw, source, target)?.into(),
            Self::String => string(raw, source, target, max_chars)?,
            Self::Fraction => fraction(raw, target.kind)?.into(),
            Self::Decimal => decimal(raw, source.kind, target.kind)?.into(),
            Self::Members => {
                let (ColumnType::Enum { bytes } | ColumnType::Set { bytes }) = target.kind else {
                    return None;
                };
                padded(raw, bytes.into()).into()
            }
        };
        put(out, target.kind, &converted);
        Some(())
    }
}

/// Appends a value, after its length if its type has one.
pub(super) fn put(out: &mut Vec<u8>, kind: ColumnType, raw: &[u8]) {
    let length_bytes = match kind {
        ColumnType::Char { max_bytes } | ColumnType::VarChar { max_bytes } => {
            1 + usize::from(max_bytes > 255)
        }
        ColumnType::Blob { length_bytes } => length_bytes.into(),
        ColumnType::Json | ColumnType::Geometry | ColumnType::Vector => 4,
        _ => 0,
    };
    out.extend_from_slice(&raw.len().to_le_bytes()[..length_bytes]);
    out.extend_from_slice(raw);
}

pub(super) fn charset(column: &Column) -> Option<Charset> {
    Charset::of_collation(column.collation?)
}

/// A string as `SELECT` gives it: the log leaves out the zeros that end a BINARY.
pub(super) fn whole_string<'a>(raw: &'a [u8], column: &Column) -> Cow<'a, [u8]> {
    match column.kind {
        ColumnType::Char { max_bytes } if column.collation == Some(BINARY) => {
            padded(raw, max_bytes.into()).into()
        }
        _ => raw.into(),
    }
}

fn padded(raw: &[u8], len: usize) -> Vec<u8> {
    let mut bytes = raw.to_vec();
    bytes.resize(len.max(raw.len()), 0);
    bytes
}

pub(super) fn is_string(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::Char { .. } | ColumnType::VarChar { .. } | ColumnType::Blob { .. })
}

fn is_old(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::OldTime | ColumnType::OldDateTime | ColumnType::OldTimestamp)
}

/// Whether each member has the same number at the target, as far as the source names them.
fn keeps_members(source: &Column, target: &Column) -> bool {
    let is_same = |(from, to): (&Vec<u8>, &Vec<u8>)| {
        // information_schema cannot show binary members, nor characters beyond three bytes.
        let from = charset(source).and_then(|charset| charset.decode(from));
        from.is_none_or(|from| from.as_bytes() == to || from.chars().any(|c| c.len_utf8() == 4))
    };
    source.members.len() <= target.members.len()
        && source.members.iter().zip(&target.members).all(is_same)
}

fn integer(raw: &[u8], source: &Column, target: &Column) -> Option<Vec<u8>> {
    let ColumnType::Int { bytes } = target.kind else { return None };
    let is_unsigned = target.unsigned?;
    let number = match source.kind.decode(raw, source.unsigned.unwrap_or(is_unsigned)).ok()? {
        Value::Int(number) => i128::from(number),
        Value::UInt(number) => i128::from(number),
        _ => return None,
    };
    // 5.7 does not log signedness, which matters once the top bit is set and the width changes.
    let is_ambiguous = source.unsigned.is_none() && is_unsigned && raw.last()? & 0x80 != 0;
    let span = 1 << (8 * bytes);
    let range = if is_unsigned { 0..span } else { -span / 2..span / 2 };
    (range.contains(&number) && !is_ambiguous).then(|| number.to_le_bytes()[..bytes.into()].into())
}

fn string<'a>(
    raw: &'a [u8],
    source: &Column,
    target: &Column,
    max_chars: u64,
) -> Option<Cow<'a, [u8]>> {
    let to = charset(target)?;
    let (bytes, chars) = if to.is_binary() {
        let bytes = whole_string(raw, source);
        let length = bytes.len();
        (bytes, length)
    } else {
        // 5.7 does not log character sets: text must then be valid in the target's.
        let from = charset(source).filter(|from| !from.is_binary()).unwrap_or(to);
        let text = from.decode(raw)?;
        let chars = text.chars().count();
        let fits = |most: usize| text.chars().all(|c| c.len_utf8() <= most);
        match to.name() {
            "utf8mb4" => (text.into_owned().into_bytes().into(), chars),
            "utf8mb3" => (fits(3).then(|| text.to_string())?.into_bytes().into(), chars),
            _ => ((to.decode(raw)? == text).then_some(raw)?.into(), chars),
        }
    };
    let fits = match target.kind {
        ColumnType::Blob { length_bytes } => bytes.len() >> (8 * length_bytes) == 0,
        // CHAR would drop them.
        ColumnType::Char { .. } if !to.is_binary() && bytes.ends_with(b" ") => false,
        _ => chars as u64 <= max_chars,
    };
    fits.then_some(bytes)
}

/// The fraction is a big-endian count of hundredths, ten-thousandths or millionths.
fn fraction(raw: &[u8], target: ColumnType) -> Option<Vec<u8>> {
    let (whole, digits) = match target {
        ColumnType::DateTime { digits } => (5, digits),
        ColumnType::Timestamp { digits } => (4, digits),
        _ => return None,
    };
    let (whole, fraction) = raw.split_at_checked(whole)?;
    let len = usize::from(digits.div_ceil(2));
    let count = fraction.iter().fold(0, |count, &byte| count << 8 | u32::from(byte));
    let count = count * 100u32.pow(len.checked_sub(fraction.len())? as u32);
    Some([whole, &count.to_be_bytes()[4 - len..]].concat())
}

/// Digits are packed nine to a big-endian word, outwards from the point. A negative number is
/// inverted, and then the first bit is.
fn decimal(raw: &[u8], source: ColumnType, target: ColumnType) -> Option<Vec<u8>> {
    const BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let (Value::Decimal(value), ColumnType::Decimal { precision, scale }) =
        (source.decode(raw, false).ok()?, target)
    else {
        return None;
    };
    let mut text = Vec::new();
    value.write(&mut text);
    let text = String::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (whole_digits, scale) = (usize::from(precision - scale), usize::from(scale));
    let whole = format!("{:0>whole_digits$}", whole.trim_start_matches(['-', '0']));
    let fraction = format!("{fraction:0<scale$}");
    let mut packed = Vec::new();
    for group in whole.as_bytes().rchunks(9).rev().chain(fraction.as_bytes().chunks(9)) {
        let word = group.iter().fold(0, |word, digit| word * 10 + u32::from(digit - b'0'));
        let word = if text.starts_with('-') { !word } else { word };
        packed.extend_from_slice(&word.to_be_bytes()[4 - BYTES[group.len()]..]);
    }
    *packed.first_mut()? ^= 0x80;
    (whole.len() == whole_digits).then_some(packed)
}

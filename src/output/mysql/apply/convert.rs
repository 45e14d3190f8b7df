//! A value of one column type as a value of another, where that loses nothing.

use std::borrow::Cow;

use binrelay_protocol::event::{ColumnType, DECIMAL_BYTES};
use binrelay_protocol::read;

use crate::change::Value;
use crate::schema::{Column, Conversion};

impl Conversion {
    /// Appends `raw` as the target stores it, or returns `None` if it does not fit.
    pub fn apply(
        self,
        out: &mut Vec<u8>,
        raw: &[u8],
        source: &Column,
        target: &Column,
    ) -> Option<()> {
        let converted = match self {
            Self::None | Self::NotNull if is_old(source.kind) => {
                modern(Value::decode(source.kind, raw, false).ok()?, target.kind)?.into()
            }
            Self::None | Self::NotNull => raw.into(),
            Self::Integer => integer(raw, source, target)?.into(),
            Self::String => string(raw, source, target)?,
            Self::Fraction => fraction(raw, target.kind)?.into(),
            Self::Decimal => decimal(raw, source.kind, target.kind)?.into(),
            Self::Relabeled => relabeled(raw, source, target)?.into(),
            Self::Members => {
                let (ColumnType::Enum { bytes } | ColumnType::Set { bytes }) = target.kind else {
                    return None;
                };
                let mut padded = raw.to_vec();
                padded.resize(raw.len().max(bytes.into()), 0);
                padded.into()
            }
        };
        target.kind.width().put(out, &converted);
        Some(())
    }
}

fn relabeled(raw: &[u8], source: &Column, target: &Column) -> Option<Vec<u8>> {
    let place = |at: u64| {
        let member = source.members.get(at as usize).filter(|it| !source.is_doubtful(it))?;
        let label = source.label(member);
        let is_it = |there: &Vec<u8>| **there == *label && !target.is_doubtful(there);
        target.members.iter().position(is_it).map(|at| at as u64)
    };
    let number = read::little_endian(raw);
    let (number, bytes) = match target.kind {
        // Zero stands for no member.
        ColumnType::Enum { bytes } => {
            (number.checked_sub(1).map_or(Some(0), |at| Some(place(at)? + 1))?, bytes)
        }
        ColumnType::Set { bytes } => {
            let mut chosen = (0..64).filter(|at| number >> at & 1 == 1);
            (chosen.try_fold(0, |bits, at| Some(bits | 1 << place(at)?))?, bytes)
        }
        _ => return None,
    };
    Some(number.to_le_bytes()[..bytes.into()].into())
}

fn is_old(kind: ColumnType) -> bool {
    matches!(kind, ColumnType::OldTime | ColumnType::OldDateTime | ColumnType::OldTimestamp)
}

/// A date or time from before 5.6.4, in today's format: its fields in the bits of a big-endian
/// number, and then a fraction of zero.
fn modern(value: Value<'_>, target: ColumnType) -> Option<Vec<u8>> {
    let clock = |hours: u16, minutes: u8, seconds: u8| {
        i64::from(hours) << 12 | i64::from(minutes) << 6 | i64::from(seconds)
    };
    let (bits, len, digits) = match (value, target) {
        (Value::Timestamp(moment), ColumnType::Timestamp { digits }) => {
            (moment.seconds.into(), 4, digits)
        }
        (Value::Time(time), ColumnType::Time { digits }) => {
            let size = clock(time.hours, time.minutes, time.seconds);
            ((1 << 23) + if time.negative { -size } else { size }, 3, digits)
        }
        (Value::DateTime(moment), ColumnType::DateTime { digits }) => {
            let (date, time) = (moment.date, moment.time);
            let months = i64::from(date.year) * 13 + i64::from(date.month);
            let day = months << 5 | i64::from(date.day);
            (1 << 39 | day << 17 | clock(time.hours, time.minutes, time.seconds), 5, digits)
        }
        _ => return None,
    };
    let mut stored = bits.to_be_bytes()[8 - len..].to_vec();
    stored.resize(len + usize::from(digits.div_ceil(2)), 0);
    Some(stored)
}

fn integer(raw: &[u8], source: &Column, target: &Column) -> Option<Vec<u8>> {
    let ColumnType::Int { bytes } = target.kind else { return None };
    let is_unsigned = target.unsigned?;
    let number =
        match Value::decode(source.kind, raw, source.unsigned.unwrap_or(is_unsigned)).ok()? {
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

fn string<'a>(raw: &'a [u8], source: &Column, target: &Column) -> Option<Cow<'a, [u8]>> {
    let to = target.charset?;
    let (bytes, chars) = if to.is_binary() {
        let bytes = source.whole_string(raw);
        let length = bytes.len();
        (bytes, length)
    } else {
        // 5.7 does not log character sets: text must then be valid in the target's.
        let from = source.charset.filter(|from| !from.is_binary()).unwrap_or(to);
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
        // BINARY would pad it with zeros.
        ColumnType::Char { .. } if to.is_binary() => chars as u64 == target.max_chars,
        // CHAR would drop them.
        ColumnType::Char { .. } if bytes.ends_with(b" ") => false,
        _ => chars as u64 <= target.max_chars,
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
    let (Value::Decimal(value), ColumnType::Decimal { precision, scale }) =
        (Value::decode(source, raw, false).ok()?, target)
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
        packed
            .extend_from_slice(&word.to_be_bytes()[4 - usize::from(DECIMAL_BYTES[group.len()])..]);
    }
    *packed.first_mut()? ^= 0x80;
    (whole.len() == whole_digits).then_some(packed)
}

#[cfg(test)]
mod tests {
    use binrelay_protocol::event::MappedColumn;

    use super::*;

    #[test]
    fn dates_and_times_from_before_5_6_keep_their_values_in_a_rewritten_row() {
        use ColumnType as T;
        let column = |kind, nullable| {
            let (name, unsigned, collation, members) = Default::default();
            Column::from(MappedColumn { kind, nullable, name, unsigned, collation, members })
        };
        let cases: [(_, &[u8], _, _); 5] = [
            (
                T::OldDateTime,
                &20_240_229_235_958_u64.to_le_bytes(),
                T::DateTime { digits: 0 },
                "2024-02-29 23:59:58",
            ),
            (T::OldDateTime, &[0; 8], T::DateTime { digits: 3 }, "0000-00-00 00:00:00.000"),
            (
                T::OldTime,
                &(-8_385_959_i32).to_le_bytes()[..3],
                T::Time { digits: 6 },
                "-838:59:59.000000",
            ),
            (T::OldTime, &10_203_i32.to_le_bytes()[..3], T::Time { digits: 0 }, "01:02:03"),
            (
                T::OldTimestamp,
                &86_401_u32.to_le_bytes(),
                T::Timestamp { digits: 1 },
                "1970-01-02 00:00:01.0",
            ),
        ];
        for (old, raw, new, expected) in cases {
            let (source, target) = (column(old, true), column(new, false));
            let (conversion, mut stored) = (Conversion::between(&source, &target), Vec::new());
            assert_eq!(conversion, Some(Conversion::NotNull));
            Conversion::NotNull.apply(&mut stored, raw, &source, &target).unwrap();
            let mut text = Vec::new();
            match Value::decode(new, &stored, false).unwrap() {
                Value::DateTime(moment) => moment.write(&mut text),
                Value::Timestamp(moment) => moment.utc().write(&mut text),
                Value::Time(time) => time.write(&mut text),
                other => panic!("{other:?}"),
            }
            assert_eq!(String::from_utf8_lossy(&text), expected);
        }
    }
}

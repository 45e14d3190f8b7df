//! A value of one column type as a value of another, where that loses nothing.

use binrelay_protocol::read;
use std::borrow::Cow;

use binrelay_protocol::event::{ColumnType, DECIMAL_BYTES};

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
            Self::None | Self::NotNull if is_old(source.kind) => return None,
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
        let member = source.members.get(at as usize).filter(|it| !target.may_be_garbled(it))?;
        let label = source.member_text(member)?;
        target.members.iter().position(|it| it == label.as_bytes()).map(|at| at as u64)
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
        // CHAR would drop them.
        ColumnType::Char { .. } if !to.is_binary() && bytes.ends_with(b" ") => false,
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

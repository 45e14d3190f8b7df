//! Which column types take the values of which others.

use binrelay_protocol::event::ColumnType;

use super::Column;
use crate::ddl::DataType;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Conversion {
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
    /// The members have other numbers, and are matched by name.
    Relabeled,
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
            (from, to) if from.is_string() && to.is_string() => {
                let same_charset = source.collation.is_none()
                    || source.collation == target.collation
                    || source.charset == target.charset;
                if is_alike && same_charset { Self::None } else { Self::String }
            }
            (T::Enum { bytes: from }, T::Enum { bytes: to })
            | (T::Set { bytes: from }, T::Set { bytes: to }) => {
                if from > to || !keeps_members(source, target) || may_gain_members(source, target) {
                    // Without names, no value would find its member.
                    (!source.members.is_empty()).then_some(Self::Relabeled)?
                } else if is_alike {
                    Self::None
                } else {
                    Self::Members
                }
            }
            _ if is_alike => Self::None,
            // The server itself reads the formats from before 5.6.4.
            (T::OldTime, T::Time { .. })
            | (T::OldDateTime, T::DateTime { .. })
            | (T::OldTimestamp, T::Timestamp { .. }) => Self::None,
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

    /// Whether an INSERT keeps each value or warns of it, as a copy needs. MySQL warns of a value that
    /// is out of range or too long, but not of one that it rounds or pads.
    pub fn is_safe_to_insert(source: &Column, target: &Column) -> bool {
        use ColumnType as T;
        let is_safe = match (source.kind, target.kind) {
            _ if source.sql_type == target.sql_type => return true,
            (from, _) if from.is_string() && source.is_binary() != target.is_binary() => false,
            (from, T::Char { .. }) => matches!(from, T::Char { .. }) && !target.is_binary(),
            (T::Float | T::Double, _) => matches!(&*target.sql_type, "float" | "double"),
            (T::Geometry, _) => target.sql_type == "geometry",
            (T::Bit { .. } | T::Time { .. } | T::Vector, _) => false,
            _ => true,
        };
        is_safe && Self::between(source, target).is_some()
    }
}

/// The digits of a FLOAT(M,D) or a DOUBLE(M,D). A rows event, or an ALTER TABLE that changes only
/// them, leaves other values in such a column. SELECT then shows those rounded, and INSERT rounds them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FixedDigits {
    whole: i32,
    fraction: i32,
    epsilon: f64,
}

impl FixedDigits {
    pub fn of(column: &Column) -> Option<Self> {
        let epsilon = match column.kind {
            ColumnType::Float => f32::EPSILON.into(),
            ColumnType::Double => f64::EPSILON,
            _ => return None,
        };
        let [all, fraction] = DataType::of(column.sql_type.as_bytes())?.arguments[..] else {
            return None;
        };
        Some(Self { whole: all as i32 - fraction as i32, fraction: fraction as i32, epsilon })
    }

    /// The largest FLOAT that such a column stores can lie beyond its range.
    pub fn is_in_range(self, value: f64) -> bool {
        value.abs() < 10f64.powi(self.whole) - 10f64.powi(-self.fraction)
    }

    pub fn hold(self, value: f64) -> bool {
        // MySQL rounds the part above the next lower whole number, which can leave the last bit off.
        let (floor, scale) = (value.floor(), 10f64.powi(self.fraction));
        let rounded = floor + ((value - floor) * scale).round() / scale;
        let slack = self.epsilon * value.abs() + f64::EPSILON;
        (value - rounded).abs() <= slack
            && value.abs() <= 10f64.powi(self.whole) - scale.recip() + slack
    }
}

/// A member that the source gains unlogged must not pass as the target's of that number.
fn may_gain_members(source: &Column, target: &Column) -> bool {
    let is_shown = |member: &Vec<u8>| {
        let label = source.label(member);
        !source.is_doubtful(member) && target.members.iter().any(|it| **it == *label)
    };
    (1..target.members.len()).contains(&source.members.len()) && source.members.iter().all(is_shown)
}

/// Whether each member has the same number at the target, as far as the source names them.
fn keeps_members(source: &Column, target: &Column) -> bool {
    let shown =
        |label: &[u8]| String::from_utf8_lossy(label).replace(|c: char| c.len_utf8() == 4, "?");
    let is_same = |(from, to): (&Vec<u8>, &Vec<u8>)| {
        let label = source.label(from);
        if *label == **to || source.members_as_shown && *label == *shown(to).as_bytes() {
            return true;
        }
        if !target.members_as_shown {
            return false;
        }
        // A server shows '?' for what utf8mb3 lacks, and may cut a member short at what is no text.
        if target.is_binary() {
            to.contains(&b'?') && !label.is_ascii() && !target.members.contains(from)
        } else if source.member_text(from).is_some() {
            shown(&label).as_bytes() == to
        } else {
            !target.members.contains(from)
        }
    };
    source.members.len() <= target.members.len()
        && source.members.iter().zip(&target.members).all(is_same)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_digits_hold_what_mysql_stores_in_them_and_no_more() {
        let double = FixedDigits { whole: 3, fraction: 2, epsilon: f64::EPSILON };
        let float = FixedDigits { epsilon: f32::EPSILON.into(), ..double };
        for hundredths in -99_999..=99_999 {
            let value = f64::from(hundredths) / 100.0;
            let stored = value.floor() + ((value - value.floor()) * 100.0).round() / 100.0;
            assert!(double.hold(value) && double.hold(stored), "{value}");
            assert!(float.hold((stored as f32).into()), "{value}");
        }
        for value in [1.264, -0.001, 1000.0, -12345.67] {
            assert!(!double.hold(value) && !float.hold(value), "{value}");
        }
    }
}

//! A row that a copy has selected, in place of one that was logged.

use binrelay_protocol::event::ColumnType;

use super::image::{Cell, Cells};
use super::temporal::Timestamp;
use super::value::Value;

/// Values as `tables::Field::read` selects them, with an ENUM or SET as its labels.
#[derive(Clone, Copy)]
pub(crate) struct Selected<'a>(pub &'a [Option<Vec<u8>>]);

impl<'a> Cells<'a> for Selected<'a> {
    fn cells(&self) -> impl Iterator<Item = Cell<'a>> {
        self.0.iter().map(|value| value.as_deref().map_or(Cell::Null, Cell::Value))
    }
}

impl<'a> Value<'a> {
    pub(super) fn selected(kind: ColumnType, text: &'a [u8]) -> Option<Self> {
        use ColumnType as T;
        let as_str = || str::from_utf8(text).ok();
        Some(match kind {
            T::Int { .. } if text.starts_with(b"-") => Self::Int(as_str()?.parse().ok()?),
            T::Int { .. } | T::Bit { .. } | T::Year => Self::UInt(as_str()?.parse().ok()?),
            T::Float => Self::Float(float_in_point(text)? as f32),
            T::Double => Self::Double(float_in_point(text)?),
            T::Timestamp { digits } => {
                let instant = if text.starts_with(b"0000") {
                    jiff::Timestamp::UNIX_EPOCH
                } else {
                    format!("{}Z", as_str()?).parse().ok()?
                };
                let (seconds, micros) = (instant.as_second(), instant.subsec_microsecond());
                Self::Timestamp(Timestamp {
                    seconds: seconds as u32,
                    micros: micros as u32,
                    digits,
                })
            }
            T::Geometry => Self::Geometry(text),
            T::Vector => Self::Vector(text),
            _ if kind.is_string() || kind.has_members() => Self::Bytes(text),
            _ => Self::Printed(text),
        })
    }
}

/// A FLOAT or DOUBLE is selected as a point: an SRID, a byte order, a type, and then x and y.
pub(crate) fn float_in_point(point: &[u8]) -> Option<f64> {
    Some(f64::from_le_bytes(point.get(9..17)?.try_into().ok()?))
}

//! Dates and times as MySQL has them, where any part may be zero and a TIME may be negative.
//!
//! The "packed" form is MySQL's own in-memory one: the fields in the high bits of a signed number
//! and the microseconds in its low 24.

use binrelay_protocol::read::{big_endian, little_endian};

use super::text::write_padded;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Date {
    pub year: u16,
    pub month: u8,
    pub day: u8,
}

impl Date {
    pub(super) fn from_stored(raw: &[u8]) -> Self {
        let bits = little_endian(raw);
        Self { year: (bits >> 9) as u16, month: (bits >> 5 & 15) as u8, day: (bits & 31) as u8 }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_padded(out, self.year.into(), 4);
        for part in [self.month, self.day] {
            out.push(b'-');
            write_padded(out, part.into(), 2);
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Time {
    pub negative: bool,
    pub hours: u16,
    pub minutes: u8,
    pub seconds: u8,
    pub micros: u32,
    /// How many digits of the fraction the column has.
    pub digits: u8,
}

/// The microseconds in one unit of a fraction that is stored in 0 to 3 bytes.
fn fraction_unit(bytes: usize) -> u64 {
    100_u64.pow(3_u32.saturating_sub(bytes as u32))
}

fn micros(fraction: &[u8]) -> u32 {
    (big_endian(fraction) * fraction_unit(fraction.len())) as u32
}

impl Time {
    /// The whole value, fraction included, is one big-endian number offset by half its range.
    pub(super) fn from_stored(raw: &[u8], digits: u8) -> Self {
        let fraction_bytes = raw.len() - 3;
        let value = big_endian(raw) as i64 - (1 << (8 * raw.len() - 1));
        let fraction = value.unsigned_abs() & ((1 << (8 * fraction_bytes)) - 1);
        let micros = (fraction * fraction_unit(fraction_bytes)) as u32;
        let clock = Self::from_bits(value.unsigned_abs() >> (8 * fraction_bytes), micros, digits);
        Self { negative: value < 0, ..clock }
    }

    pub(super) fn from_packed(packed: i64) -> Self {
        let size = packed.unsigned_abs();
        Self { negative: packed < 0, ..Self::from_bits(size >> 24, size as u32 & 0xff_ffff, 6) }
    }

    fn from_bits(bits: u64, micros: u32, digits: u8) -> Self {
        let (hours, minutes, seconds) =
            ((bits >> 12) as u16, (bits >> 6 & 63) as u8, bits as u8 & 63);
        Self { negative: false, hours, minutes, seconds, micros, digits }
    }

    /// From the decimal number HHMMSS.
    pub(super) fn from_digits(number: i64) -> Self {
        let (hours, minutes, seconds) = split_digits(number.unsigned_abs());
        Self { negative: number < 0, hours, minutes, seconds, ..Self::default() }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        write_padded(out, self.hours.into(), 2);
        for part in [self.minutes, self.seconds] {
            out.push(b':');
            write_padded(out, part.into(), 2);
        }
        if self.digits > 0 {
            out.push(b'.');
            let unit = 10_u32.pow(6_u32.saturating_sub(self.digits.into()));
            write_padded(out, self.micros / unit, self.digits);
        }
    }
}

fn split_digits(number: u64) -> (u16, u8, u8) {
    ((number / 10_000) as u16, (number / 100 % 100) as u8, (number % 100) as u8)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct DateTime {
    pub date: Date,
    pub time: Time,
}

impl DateTime {
    pub(super) fn from_stored(raw: &[u8], digits: u8) -> Self {
        let (whole, fraction) = raw.split_at(5);
        Self::from_bits(big_endian(whole) & !(1 << 39), micros(fraction), digits)
    }

    pub(super) fn from_packed(packed: i64) -> Self {
        Self::from_bits(packed.unsigned_abs() >> 24, packed as u32 & 0xff_ffff, 6)
    }

    fn from_bits(bits: u64, micros: u32, digits: u8) -> Self {
        let (months, day) = (bits >> 22, (bits >> 17 & 31) as u8);
        let date = Date { year: (months / 13) as u16, month: (months % 13) as u8, day };
        Self { date, time: Time::from_bits(bits & 0x1_ffff, micros, digits) }
    }

    /// From the decimal number YYYYMMDDHHMMSS.
    pub(super) fn from_digits(number: u64) -> Self {
        let (year, month, day) = split_digits(number / 1_000_000);
        Self {
            date: Date { year, month, day },
            time: Time::from_digits((number % 1_000_000) as i64),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        self.date.write(out);
        out.push(b' ');
        self.time.write(out);
    }
}

/// An instant, whatever the time zone of the session that wrote it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Timestamp {
    /// Since 1970. 0 stands for `0000-00-00 00:00:00`.
    pub seconds: u32,
    pub micros: u32,
    pub digits: u8,
}

impl Timestamp {
    pub(super) fn from_stored(raw: &[u8], digits: u8) -> Self {
        let (whole, fraction) = raw.split_at(4);
        Self { seconds: big_endian(whole) as u32, micros: micros(fraction), digits }
    }

    pub(super) fn whole(seconds: u32) -> Self {
        Self { seconds, micros: 0, digits: 0 }
    }

    pub fn utc(&self) -> DateTime {
        let time = Time { micros: self.micros, digits: self.digits, ..Time::default() };
        match jiff::Timestamp::from_second(self.seconds.into()) {
            Ok(instant) if self.seconds > 0 => {
                let utc = jiff::tz::Offset::UTC.to_datetime(instant);
                let (year, month, day) = (utc.year() as u16, utc.month() as u8, utc.day() as u8);
                let (hours, minutes, seconds) =
                    (utc.hour() as u16, utc.minute() as u8, utc.second() as u8);
                let time = Time { hours, minutes, seconds, ..time };
                DateTime { date: Date { year, month, day }, time }
            }
            _ => DateTime { date: Date::default(), time },
        }
    }
}

#[cfg(test)]
mod tests {
    use binrelay_protocol::event::ColumnType;

    use super::super::Value;

    /// No supported server can create these columns any more, so the bytes are made by hand.
    #[test]
    fn the_formats_from_before_5_6_are_read() {
        let text = |kind: ColumnType, raw: &[u8]| {
            let mut out = Vec::new();
            match Value::decode(kind, raw, false).unwrap() {
                Value::Time(time) => time.write(&mut out),
                Value::DateTime(time) => time.write(&mut out),
                Value::Timestamp(time) => time.utc().write(&mut out),
                other => panic!("{other:?}"),
            }
            String::from_utf8(out).unwrap()
        };
        assert_eq!(text(ColumnType::OldTime, &(-8_385_958_i32).to_le_bytes()[..3]), "-838:59:58");
        let number = 20_240_229_130_405_u64.to_le_bytes();
        assert_eq!(text(ColumnType::OldDateTime, &number), "2024-02-29 13:04:05");
        assert_eq!(text(ColumnType::OldTimestamp, &i32::MAX.to_le_bytes()), "2038-01-19 03:14:07");
    }
}

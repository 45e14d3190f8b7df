//! DECIMAL: big-endian groups of nine digits, with the odd digits at either end in fewer bytes.
//! The first bit is set for a positive number; a negative one has every bit inverted.

use binrelay_protocol::Malformed;
use binrelay_protocol::event::{DECIMAL_BYTES, decimal_size};

use super::text::write_padded;

const GROUP: u8 = 9;
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Decimal<'a> {
    whole_digits: u8,
    scale: u8,
    bytes: &'a [u8],
}

impl<'a> Decimal<'a> {
    pub(super) fn new(precision: u8, scale: u8, bytes: &'a [u8]) -> Result<Self, Malformed> {
        match precision.checked_sub(scale) {
            Some(whole_digits)
                if precision > 0 && bytes.len() == usize::from(decimal_size(precision, scale)) =>
            {
                Ok(Self { whole_digits, scale, bytes })
            }
            _ => Err(Malformed("DECIMAL value")),
        }
    }

    /// One that starts with its own precision and scale, as in JSON and user variables.
    pub(super) fn self_describing(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match bytes {
            [precision, scale, digits @ ..] => Self::new(*precision, *scale, digits),
            _ => Err(Malformed("DECIMAL value")),
        }
    }

    /// With every digit of its scale, as `SELECT` prints it.
    pub fn write(&self, out: &mut Vec<u8>) {
        let is_negative = self.bytes[0] & 0x80 == 0;
        let mask = if is_negative { 0xff } else { 0 };
        let mut sign_bit = 0x80;
        let mut bytes = self.bytes.iter().map(|byte| byte ^ mask ^ std::mem::take(&mut sign_bit));
        let mut group = |digits: u8| {
            let group = bytes.by_ref().take(DECIMAL_BYTES[usize::from(digits)].into());
            group.fold(0, |value, byte| value << 8 | u32::from(byte))
        };
        let full_groups = |digits: u8| std::iter::repeat_n(GROUP, (digits / GROUP).into());

        if is_negative {
            out.push(b'-');
        }
        let start = out.len();
        for digits in [self.whole_digits % GROUP].into_iter().chain(full_groups(self.whole_digits))
        {
            match group(digits) {
                value if out.len() > start => write_padded(out, value, digits),
                0 => {}
                value => write_padded(out, value, 0),
            }
        }
        if out.len() == start {
            out.push(b'0');
        }
        if self.scale > 0 {
            out.push(b'.');
        }
        for digits in full_groups(self.scale).chain([self.scale % GROUP]).filter(|&n| n > 0) {
            write_padded(out, group(digits), digits);
        }
    }
}

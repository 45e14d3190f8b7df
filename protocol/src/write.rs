//! Writers for the encodings that [`crate::read`] parses.

use bytes::BufMut;

pub trait PutMysql: BufMut {
    fn put_lenenc(&mut self, value: u64) {
        let (marker, width) = match value {
            ..=0xfa => return self.put_u8(value as u8),
            0xfb..=0xffff => (0xfc, 2),
            0x1_0000..=0xff_ffff => (0xfd, 3),
            _ => (0xfe, 8),
        };
        self.put_u8(marker);
        self.put_uint_le(value, width);
    }

    fn put_lenenc_bytes(&mut self, bytes: &[u8]) {
        self.put_lenenc(bytes.len() as u64);
        self.put_slice(bytes);
    }

    fn put_nul_terminated(&mut self, bytes: &[u8]) {
        self.put_slice(bytes);
        self.put_u8(0);
    }

    fn put_varint(&mut self, value: u64) {
        let length = (u64::BITS - value.leading_zeros()).div_ceil(7).max(1);
        if length > 8 {
            self.put_u8(0xff);
            self.put_u64_le(value);
        } else {
            self.put_uint_le(value << length | ((1 << (length - 1)) - 1), length as usize);
        }
    }
}

impl PutMysql for Vec<u8> {}

/// A bitmap of `len` bits, in which those in `set` are.
pub fn bitmap(len: usize, set: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut bitmap = vec![0; len.div_ceil(8)];
    set.into_iter().for_each(|index| bitmap[index / 8] |= 1 << (index % 8));
    bitmap
}

//! MySQL's character sets, converted to UTF-8 exactly as MySQL converts them.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{LazyLock, OnceLock};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::Collation;
use crate::read::big_endian;

static CHARSETS: LazyLock<Vec<Definition>> =
    LazyLock::new(|| parse(include_str!("charsets.txt")).expect("a test reads charsets.txt"));

#[derive(Clone, Copy)]
pub struct Charset(&'static Definition);

struct Definition {
    name: &'static str,
    /// The bytes of its shortest character and of its longest.
    lengths: RangeInclusive<u32>,
    form: Form,
}

enum Form {
    Binary,
    Utf8,
    Utf16(&'static Encoding),
    Utf32,
    Legacy(Legacy),
}

struct Legacy {
    closest: &'static Encoding,
    /// Sorted runs of codes, each with the character of its first, if it has one.
    exceptions: Vec<(RangeInclusive<u32>, Option<u32>)>,
    /// The characters of the codes of one and two bytes, worked out on first use.
    short_codes: OnceLock<Vec<Option<char>>>,
}

impl Charset {
    pub const BINARY_COLLATION: u16 = 63;
    /// utf8mb4_general_ci, which every version has.
    pub const UTF8MB4_COLLATION: u16 = 45;

    pub fn utf8mb4() -> Self {
        Self::of_collation(Self::UTF8MB4_COLLATION).expect("a test reads charsets.txt")
    }

    /// Takes `utf8`, the name that utf8mb3 had before 8.0.30, too.
    pub fn named(name: &str) -> Option<Self> {
        let name = if name.eq_ignore_ascii_case("utf8") { "utf8mb3" } else { name };
        CHARSETS.iter().find(|charset| charset.name.eq_ignore_ascii_case(name)).map(Self)
    }

    pub fn of_collation(id: u16) -> Option<Self> {
        Collation::with_id(id).map(Collation::charset)
    }

    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The bytes of its shortest character.
    pub fn min_bytes(self) -> u64 {
        (*self.0.lengths.start()).into()
    }

    /// The bytes of its longest character.
    pub fn max_bytes(self) -> u64 {
        (*self.0.lengths.end()).into()
    }

    /// Whether `text` is sure to be the same after a conversion to it and back.
    pub fn can_hold(self, text: &str) -> bool {
        match &self.0.form {
            _ if self.is_wide() || text.is_ascii() && self.extends_ascii() => true,
            Form::Binary => false,
            Form::Legacy(legacy) => text.chars().all(|it| legacy.short_codes().contains(&Some(it))),
            _ => text.chars().all(|character| character.len_utf16() == 1),
        }
    }

    pub fn is_binary(self) -> bool {
        matches!(self.0.form, Form::Binary)
    }

    pub fn is_utf8(self) -> bool {
        matches!(self.0.form, Form::Utf8)
    }

    /// Whether ASCII text has the same bytes in it.
    pub fn extends_ascii(self) -> bool {
        match &self.0.form {
            Form::Binary | Form::Utf8 => true,
            Form::Utf16(_) | Form::Utf32 => false,
            Form::Legacy(legacy) => legacy.extends_ascii(),
        }
    }

    /// Whether its bytes mean the same in `other`.
    pub fn is_subset_of(self, other: Self) -> bool {
        self == other || (self.name(), other.name()) == ("utf8mb3", "utf8mb4")
    }

    /// Whether it has characters that utf8mb3 lacks, such as emoji.
    pub fn is_wide(self) -> bool {
        matches!(self.name(), "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030")
    }

    /// Whether the byte after `lead` belongs to it, though it may look like a backslash or a quote.
    #[inline]
    pub fn starts_pair(self, lead: u8) -> bool {
        !lead.is_ascii()
            && match self.name() {
                "gbk" | "gb18030" => matches!(lead, 0x81..=0xfe),
                "big5" => matches!(lead, 0xa1..=0xf9),
                "sjis" | "cp932" => matches!(lead, 0x81..=0x9f | 0xe0..=0xfc),
                _ => false,
            }
    }

    /// As [`Self::decode`], but it also takes a second code for a character, as MySQL does when it
    /// converts a name.
    pub fn decode_name(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        self.decode(bytes).or_else(|| match &self.0.form {
            Form::Legacy(Legacy { closest, .. }) if !closest.is_single_byte() => {
                closest.decode_without_bom_handling_and_without_replacement(bytes)
            }
            _ => None,
        })
    }

    /// `None` unless the text stands for these bytes and no others.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match &self.0.form {
            Form::Binary => None,
            Form::Utf8 => std::str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Form::Utf16(order) => order.decode_without_bom_handling_and_without_replacement(bytes),
            Form::Utf32 => match bytes.as_chunks() {
                (units, []) => {
                    units.iter().map(|unit| char::from_u32(u32::from_be_bytes(*unit))).collect()
                }
                _ => None,
            },
            Form::Legacy(legacy) if bytes.is_ascii() && legacy.extends_ascii() => {
                std::str::from_utf8(bytes).ok().map(Cow::Borrowed)
            }
            Form::Legacy(legacy) => legacy.decode(bytes).map(Cow::Owned),
        }
    }
}

impl PartialEq for Charset {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Charset {}

impl fmt::Display for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Legacy {
    fn extends_ascii(&self) -> bool {
        self.exceptions.first().is_none_or(|(codes, _)| *codes.start() >= 0x80)
    }

    fn short_codes(&self) -> &[Option<char>] {
        self.short_codes.get_or_init(|| {
            let last = if self.closest.is_single_byte() { 0xff } else { u16::MAX };
            let each = |code: u16| self.character(&code.to_be_bytes()[usize::from(code < 256)..]);
            (0..=last).map(each).collect()
        })
    }

    fn decode(&self, mut bytes: &[u8]) -> Option<String> {
        let short_codes = self.short_codes();
        let mut text = String::with_capacity(2 * bytes.len());
        while !bytes.is_empty() {
            // No code is the start of another.
            let (character, length) = (1..=bytes.len().min(4)).find_map(|length| {
                let code = &bytes[..length];
                let known = short_codes.get(big_endian(code) as usize).copied();
                Some((known.unwrap_or_else(|| self.character(code))?, length))
            })?;
            text.push(character);
            bytes = &bytes[length..];
        }
        Some(text)
    }

    fn character(&self, bytes: &[u8]) -> Option<char> {
        let code = big_endian(bytes) as u32;
        let next = self.exceptions.partition_point(|(codes, _)| *codes.end() < code);
        if let Some((codes, first)) = self.exceptions.get(next).filter(|run| run.0.contains(&code))
        {
            return char::from_u32((*first)? + (code - codes.start()));
        }
        self.closest.decode_without_bom_handling_and_without_replacement(bytes)?.parse().ok()
    }
}

fn parse(text: &'static str) -> Option<Vec<Definition>> {
    let range = |text: &str, radix| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(u32::from_str_radix(first, radix).ok()?..=u32::from_str_radix(last, radix).ok()?)
    };
    let mut charsets: Vec<Definition> = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut words = line.split_whitespace();
        if line.starts_with(' ') {
            let Form::Legacy(legacy) = &mut charsets.last_mut()?.form else { return None };
            for word in words {
                legacy.exceptions.push(match word.split_once('=') {
                    Some((codes, first)) => (range(codes, 16)?, Some(*range(first, 16)?.start())),
                    None => (range(word, 16)?, None),
                });
            }
            continue;
        }
        let name = words.next()?;
        let lengths = range(words.next()?, 10)?;
        let form = match name {
            "binary" => Form::Binary,
            "utf8mb3" | "utf8mb4" => Form::Utf8,
            "ucs2" | "utf16" => Form::Utf16(UTF_16BE),
            "utf16le" => Form::Utf16(UTF_16LE),
            "utf32" => Form::Utf32,
            _ => Form::Legacy(Legacy {
                closest: Encoding::for_label(words.next()?.as_bytes())?,
                exceptions: Vec::new(),
                short_codes: OnceLock::new(),
            }),
        };
        charsets.push(Definition { name, lengths, form });
    }
    Some(charsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_decoded_only_where_no_other_bytes_give_the_same() {
        let decode = |collation, bytes| Charset::of_collation(collation).unwrap().decode(bytes);
        assert_eq!(decode(8, b"\x80 cr\xe8me").unwrap(), "€ crème");
        assert_eq!(decode(10, b"[}").unwrap(), "Äå");
        assert_eq!(decode(95, b"a\x81\xe0").unwrap(), "a≒");
        assert_eq!(decode(95, b"a\x87\x90"), None, "cp932's second code for ≒");
        assert_eq!(decode(28, b"a\xca"), None, "half a character");
        assert_eq!(decode(63, b"a"), None);
    }
}

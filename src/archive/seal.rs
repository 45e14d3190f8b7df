//! An object's bytes: two sections, each compressed and then encrypted.
//!
//! ```text
//! "brly-arc"  format u32  archive 16  key 8  salt 16  header's length u32  body's length u32  CRC32
//! header  tag 16  body  tag 16
//! ```
//!
//! Each tag also covers the first line and the object's name, so no object can stand in for another.

use binrelay_protocol::event::checksum_matches;
use bytes::{Buf, BufMut, Bytes};
use object_store::PutPayload;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::mask;
use super::pack::{self, Body};
use crate::config::ArchiveKey;

const MAGIC: &[u8] = b"brly-arc";
const FORMAT: u32 = 2;
/// Its bodies are not masked.
const UNMASKED_FORMAT: u32 = 1;
const PREFIX_LEN: usize = 64;
const TAG_LEN: usize = 16;

pub(super) type KeyId = [u8; 8];
/// In an archive that is not encrypted.
pub(super) const NO_KEY: KeyId = [0; 8];

/// A user's key as one archive uses it. It opens no other archive.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Key([u8; 32]);

impl Key {
    pub fn of(ArchiveKey(user): &ArchiveKey, archive: Uuid) -> Self {
        Self(*user).derive(b"archive", archive.as_bytes())
    }

    pub fn id(&self) -> KeyId {
        let Self(bytes) = self.derive(b"id", b"");
        std::array::from_fn(|at| bytes[at])
    }

    fn derive(&self, purpose: &[u8], salt: &[u8]) -> Self {
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.0), &[purpose, salt].concat());
        Self(std::array::from_fn(|at| tag.as_ref()[at]))
    }
}

/// Why an object cannot be opened.
#[derive(Debug)]
pub(super) enum Unsound {
    Damaged(&'static str),
    NewerFormat(u32),
}

const ALTERED: Unsound =
    Unsound::Damaged("it has been altered, or another object has been put in its place");

#[derive(Clone, Copy)]
pub(super) enum Section {
    Header,
    Body,
}

/// What an object says of itself in the clear.
pub(super) struct Prefix {
    format: u32,
    pub archive: Uuid,
    pub key: KeyId,
    salt: [u8; 16],
    header_len: usize,
    body_len: usize,
}

impl Prefix {
    /// `start` is the start of an object of `size` bytes.
    pub fn parse(start: &[u8], size: u64) -> Result<Self, Unsound> {
        let bytes = start.get(..PREFIX_LEN).ok_or(Unsound::Damaged("it is cut short"))?;
        let mut rest =
            bytes.strip_prefix(MAGIC).filter(|_| checksum_matches(bytes)).ok_or(ALTERED)?;
        let format = rest.get_u32_le();
        if format > FORMAT {
            return Err(Unsound::NewerFormat(format));
        }
        let prefix = Self {
            format,
            archive: Uuid::from_u128(rest.get_u128()),
            key: rest.get_u64().to_be_bytes(),
            salt: rest.get_u128().to_be_bytes(),
            header_len: rest.get_u32_le() as usize,
            body_len: rest.get_u32_le() as usize,
        };
        match (prefix.range(Section::Body).end as u64).cmp(&size) {
            std::cmp::Ordering::Equal => Ok(prefix),
            std::cmp::Ordering::Greater => Err(Unsound::Damaged("it is cut short")),
            std::cmp::Ordering::Less => Err(Unsound::Damaged("bytes have been added to it")),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.format);
        bytes.extend([&self.archive.as_bytes()[..], &self.key, &self.salt].concat());
        bytes.put_u32_le(self.header_len as u32);
        bytes.put_u32_le(self.body_len as u32);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    /// Where a section and its tag are in the object.
    pub fn range(&self, section: Section) -> std::ops::Range<usize> {
        let body = PREFIX_LEN + self.header_len + TAG_LEN;
        match section {
            Section::Header => PREFIX_LEN..body,
            Section::Body => body..body + self.body_len + TAG_LEN,
        }
    }

    /// Each object has a key of its own, so a section's number is nonce enough.
    fn cipher(&self, key: &Key, section: Section) -> Result<(LessSafeKey, Nonce), Unsound> {
        let Key(own) = key.derive(b"object", &self.salt);
        let mut nonce = [0; 12];
        nonce[11] = section as u8;
        let key = UnboundKey::new(&AES_256_GCM, &own).map_err(|_| ALTERED)?;
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce)))
    }

    fn context(&self, name: &str) -> Vec<u8> {
        [&self.encode(), name.as_bytes()].concat()
    }

    /// What stands in for the tag where there is no key.
    fn checksum(&self, name: &str, section: Section, bytes: &[u8]) -> [u8; TAG_LEN] {
        let mut hasher = Xxh3::with_seed(section as u64);
        hasher.update(&self.context(name));
        hasher.update(bytes);
        hasher.digest128().to_be_bytes()
    }

    /// Checks a section of `object`, which it overwrites, and gives `content` what was put in it.
    pub fn open(
        &self,
        key: Option<&Key>,
        name: &str,
        section: Section,
        object: &mut [u8],
        content: &mut Vec<u8>,
    ) -> Result<(), Unsound> {
        let sealed = object.get_mut(self.range(section)).ok_or(ALTERED)?;
        let compressed = match key {
            Some(key) => {
                let (cipher, nonce) = self.cipher(key, section)?;
                &*cipher
                    .open_in_place(nonce, Aad::from(self.context(name)), sealed)
                    .map_err(|_| ALTERED)?
            }
            None => {
                let (bytes, tag) = sealed.split_last_chunk().ok_or(ALTERED)?;
                (*tag == self.checksum(name, section, bytes)).then_some(bytes).ok_or(ALTERED)?
            }
        };
        content.clear();
        if !compressed.is_empty() {
            pack::decompress(compressed, content).ok_or(ALTERED)?;
            if matches!(section, Section::Body) && self.format > UNMASKED_FORMAT {
                mask::unmask(content).ok_or(ALTERED)?;
            }
        }
        Ok(())
    }
}

pub(super) fn seal(
    archive: Uuid,
    key: Option<&Key>,
    name: &str,
    header: &[u8],
    Body(mut body): Body,
) -> std::io::Result<PutPayload> {
    let mut header = pack::compress(header)?;
    let mut salt = [0; 16];
    getrandom::fill(&mut salt).map_err(|error| std::io::Error::other(error.to_string()))?;
    let prefix = Prefix {
        format: FORMAT,
        archive,
        key: key.map_or(NO_KEY, Key::id),
        salt,
        header_len: header.len(),
        body_len: body.len(),
    };
    for (section, bytes) in [(Section::Header, &mut header), (Section::Body, &mut body)] {
        let tag = match key {
            Some(key) => {
                let tag = prefix.cipher(key, section).ok().and_then(|(cipher, nonce)| {
                    cipher
                        .seal_in_place_separate_tag(nonce, Aad::from(prefix.context(name)), bytes)
                        .ok()
                });
                tag.ok_or_else(|| std::io::Error::other("cannot encrypt"))?.as_ref().to_vec()
            }
            None => prefix.checksum(name, section, bytes).to_vec(),
        };
        bytes.extend(tag);
    }
    Ok([[prefix.encode(), header].concat(), body].into_iter().map(Bytes::from).collect())
}

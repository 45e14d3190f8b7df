//! Checking a client's proof of a password, as `caching_sha2_password` and `mysql_native_password` make it.

use std::fmt;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

pub const NONCE_LEN: usize = 20;

/// The first byte of a packet in the exchange that carries a plugin's own data.
pub const MORE_DATA: u8 = 1;
/// `caching_sha2_password`: the client asks for the server's RSA key.
pub const REQUEST_PUBLIC_KEY: u8 = 2;
/// `caching_sha2_password`: the scramble was right, and OK follows.
pub const FAST_AUTH_OK: u8 = 3;
/// `caching_sha2_password`: the server needs the password itself.
pub const FULL_AUTH: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    CachingSha2,
    Native,
}

impl Plugin {
    pub fn from_name(name: &[u8]) -> Option<Self> {
        [Self::CachingSha2, Self::Native].into_iter().find(|plugin| plugin.name() == name)
    }

    pub fn name(self) -> &'static [u8] {
        match self {
            Self::CachingSha2 => b"caching_sha2_password",
            Self::Native => b"mysql_native_password",
        }
    }
}

/// A password hashed twice, for each plugin: enough to check a login, but not to make one.
#[derive(Clone, PartialEq, Eq)]
pub struct PasswordHash {
    sha256: Option<[u8; 32]>,
    sha1: Option<[u8; 20]>,
}

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        Self {
            sha256: Some(Sha256::digest(Sha256::digest(password)).into()),
            sha1: Some(Sha1::digest(Sha1::digest(password)).into()),
        }
    }

    /// Reads [`Self::to_text`], or either half of it. The half from `*` on is MySQL's own native hash.
    pub fn parse(text: &str) -> Option<Self> {
        fn half<const N: usize>(digits: &str) -> Option<Option<[u8; N]>> {
            if digits.is_empty() {
                return Some(None);
            }
            hex::decode(digits).ok()?.try_into().ok().map(Some)
        }
        let text = text.trim();
        let (sha256, sha1) = text.split_once('*').unwrap_or((text, ""));
        let hash = Self { sha256: half(sha256)?, sha1: half(sha1)? };
        (hash.sha256.is_some() || hash.sha1.is_some()).then_some(hash)
    }

    pub fn to_text(&self) -> String {
        let sha1 = self.sha1.map(|hash| format!("*{}", hex::encode_upper(hash)));
        self.sha256.map(hex::encode).unwrap_or_default() + &sha1.unwrap_or_default()
    }

    pub fn supports(&self, plugin: Plugin) -> bool {
        match plugin {
            Plugin::CachingSha2 => self.sha256.is_some(),
            Plugin::Native => self.sha1.is_some(),
        }
    }

    /// Whether `scramble` proves the password, in time that does not depend on how close it is.
    pub fn accepts(&self, plugin: Plugin, nonce: &[u8], scramble: &[u8]) -> bool {
        match (plugin, &self.sha256, &self.sha1) {
            (Plugin::CachingSha2, Some(stored), _) => {
                proves::<Sha256>(scramble, [stored, nonce], stored)
            }
            (Plugin::Native, _, Some(stored)) => proves::<Sha1>(scramble, [nonce, stored], stored),
            _ => false,
        }
    }
}

/// A scramble is the password hashed once, masked with the hash of `mask_parts`.
fn proves<D: Digest>(scramble: &[u8], mask_parts: [&[u8]; 2], stored: &[u8]) -> bool {
    let mut hashed_once = D::digest(mask_parts.concat());
    hashed_once.iter_mut().zip(scramble).for_each(|(mask, byte)| *mask ^= byte);
    scramble.len() == stored.len() && D::digest(hashed_once)[..].ct_eq(stored).into()
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<password hash>")
    }
}

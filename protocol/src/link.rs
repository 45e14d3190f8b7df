//! The link UUID: the loop tag under which an SQL applier commits.
//!
//! ```text
//! 62726c79-SSSS-8SSS-8RRR-RRRRRRRRRRRR
//! ```
//!
//! `62726c79` is the marker ("brly"), the seven `S` digits are the start of the SHA-256 of the
//! site's name, and the `R` digits are random for each writer. The two `8`s make it a valid UUID of
//! version 8, which MySQL never generates.

use sha2::{Digest, Sha256};

use crate::gtid::Uuid;

const FIXED_BITS: u128 = 0xffffffff_0000_f000_f000_000000000000;
const MARKER: u128 = 0x62726c79_0000_8000_8000_000000000000;
const RANDOM_BITS: u128 = (1 << 60) - 1;

/// What a link UUID keeps of a site's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

impl SiteId {
    pub fn of(site: &str) -> Self {
        let digest = Sha256::digest(site.as_bytes());
        Self(u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) >> 4)
    }
}

/// The UUID for a writer that applies the changes made at `site`.
pub fn link_uuid(site: SiteId, random: u64) -> Uuid {
    let site = u128::from(site.0);
    let site_bits = (site >> 12) << 80 | (site & 0xfff) << 64;
    Uuid::from_u128(MARKER | site_bits | u128::from(random) & RANDOM_BITS)
}

/// The site whose changes were applied under `uuid`, or `None` if it is no link UUID.
pub fn link_site(uuid: Uuid) -> Option<SiteId> {
    let bits = uuid.as_u128();
    let site = (bits >> 80 & 0xffff) << 12 | bits >> 64 & 0xfff;
    (bits & FIXED_BITS == MARKER).then_some(SiteId(site as u32))
}

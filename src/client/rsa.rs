//! Sending a password under the server's RSA key, for a full login without TLS.

use base64::Engine;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

const RSA_ALGORITHM: &[u8] = b"\x30\x0d\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01\x05\x00";
const EXPONENT_65537: &[u8] = b"\x02\x03\x01\x00\x01";
/// The bytes of a key's encoding before its modulus.
const HEAD_LEN: usize = 33;
/// What OAEP with SHA-1 takes out of a block.
const PADDING_LEN: usize = 42;

/// `mysql_common` panics on a key or a password that it does not expect, so both are checked first.
pub(super) fn seal_password(
    password: &[u8],
    nonce: &[u8],
    pem: &[u8],
) -> Result<Vec<u8>, &'static str> {
    const UNUSABLE: &str = "its public key is not a usual RSA key of 2048 to 8192 bits";
    let key = SubjectPublicKeyInfoDer::from_pem_slice(pem).map_err(|_| UNUSABLE)?;
    let modulus =
        key.get(HEAD_LEN..key.len().saturating_sub(EXPONENT_65537.len())).unwrap_or_default();
    if !(256..=1024).contains(&modulus.len()) || modulus[0] == 0 || *key != encode_key(modulus) {
        return Err(UNUSABLE);
    }
    if password.len() + 1 + PADDING_LEN >= modulus.len() {
        return Err("the password is too long for its RSA key");
    }
    let masked: Vec<u8> = password
        .iter()
        .chain(&[0])
        .zip(nonce.iter().cycle())
        .map(|(byte, mask)| byte ^ mask)
        .collect();
    let checked = base64::engine::general_purpose::STANDARD.encode(&*key);
    let pem = format!("-----BEGIN PUBLIC KEY-----{checked}-----END PUBLIC KEY-----");
    Ok(mysql_common::crypto::encrypt(&masked, pem.as_bytes()))
}

/// The one DER encoding of the public key with this modulus.
fn encode_key(modulus: &[u8]) -> Vec<u8> {
    let tagged = |tag: u8, parts: [&[u8]; 2]| {
        let content = parts.concat();
        [&[tag, 0x82], &(content.len() as u16).to_be_bytes(), &content[..]].concat()
    };
    let numbers = tagged(0x30, [&tagged(0x02, [&[0], modulus]), EXPONENT_65537]);
    tagged(0x30, [RSA_ALGORITHM, &tagged(0x03, [&[0], &numbers])])
}

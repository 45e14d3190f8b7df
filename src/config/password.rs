//! A user's password, and the second one that it has while its replicas move to a new one.

use std::path::{Path, PathBuf};

use binrelay_protocol::wire::auth::{PasswordHash, Plugin};

use super::Secret;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Passwords {
    pub first: PasswordHash,
    pub second: Option<PasswordHash>,
}

impl Passwords {
    pub(super) fn only(password: &Secret) -> Self {
        Self { first: PasswordHash::of(password.expose().as_bytes()), second: None }
    }

    pub(super) fn read(
        folder: &Path,
        first: PasswordKeys,
        second: PasswordKeys,
    ) -> Result<Self, String> {
        let passwords = Self {
            first: first.read("password", folder)?.ok_or_else(|| give_one("password"))?,
            second: second.read("second_password", folder)?,
        };
        if !passwords.supports(Plugin::CachingSha2) && !passwords.supports(Plugin::Native) {
            return Err("`password_hash` and `second_password_hash` are for different plugins; \
                        make both with `binrelay hash-password`"
                .into());
        }
        Ok(passwords)
    }

    /// A client gives one proof, so the plugin must suit whichever password it has.
    pub fn supports(&self, plugin: Plugin) -> bool {
        self.first.supports(plugin) && self.second.iter().all(|second| second.supports(plugin))
    }
}

/// The four ways to give a password: `KEY`, `KEY_file`, `KEY_env` and `KEY_hash`.
pub(super) struct PasswordKeys {
    pub plain: Option<Secret>,
    pub file: Option<PathBuf>,
    pub env: Option<String>,
    pub hash: Option<Secret>,
}

impl PasswordKeys {
    fn read(self, key: &str, folder: &Path) -> Result<Option<PasswordHash>, String> {
        let indirect = Secret::indirect(key, folder, self.file, self.env)?;
        match (self.plain, indirect, self.hash) {
            (None, None, None) => Ok(None),
            (Some(plain), None, None) | (None, Some(plain), None) => {
                if plain.is_empty() {
                    let name = key.replace('_', " ");
                    return Err(format!("the {name} is empty, and nobody may log in without one"));
                }
                Ok(Some(PasswordHash::of(plain.expose().as_bytes())))
            }
            (None, None, Some(hash)) => {
                PasswordHash::parse(hash.expose()).map(Some).ok_or_else(|| {
                    format!(
                        "`{key}_hash` is not what `binrelay hash-password` prints for a password"
                    )
                })
            }
            _ => Err(give_one(key)),
        }
    }
}

fn give_one(key: &str) -> String {
    format!("give exactly one of `{key}`, `{key}_file`, `{key}_env` and `{key}_hash`")
}

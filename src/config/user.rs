//! `[[user]]`: who may log in, and to see what.

use std::path::{Path, PathBuf};

use binrelay_protocol::wire::auth::PasswordHash;
use serde::Deserialize;

use super::values::{self, List, choice};
use super::{FilterRules, LoopTags, Secret, TablePattern};

choice! {
    /// Each role may do all that those before it may.
    enum Role {
        Monitor = "monitor",
        Replica = "replica",
        Admin = "admin",
    }
}

choice! {
    /// Whose file a reader means, by a name that both have used.
    enum Positions {
        Source = "source",
        Hub = "hub",
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct User {
    pub name: String,
    pub password: PasswordHash,
    pub role: Role,
    pub channel: String,
    pub filter: FilterRules,
    pub positions: Option<Positions>,
}

impl User {
    pub(super) fn admin(name: &str, password: &Secret, channel: &str) -> Self {
        Self {
            name: name.into(),
            password: PasswordHash::of(password.expose().as_bytes()),
            role: Role::Admin,
            channel: channel.into(),
            filter: FilterRules::default(),
            positions: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserTable {
    name: String,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    password_env: Option<String>,
    password_hash: Option<Secret>,
    role: Option<Role>,
    channel: Option<String>,
    positions: Option<Positions>,
    include_tables: Option<List<TablePattern>>,
    #[serde(default)]
    exclude_tables: List<TablePattern>,
    skip_loop_tags: Option<LoopTags>,
    #[serde(default)]
    skip_marker_tables: List<TablePattern>,
}

impl UserTable {
    pub fn check(self, folder: &Path, channels: &[String]) -> Result<User, String> {
        if self.name.is_empty() {
            return Err("`name` is empty".into());
        }
        let indirect = Secret::indirect("password", folder, self.password_file, self.password_env)?;
        let password = match (self.password, indirect, self.password_hash) {
            (Some(plain), None, None) | (None, Some(plain), None) if plain.is_empty() => {
                return Err("the password is empty, and nobody may log in without one".into());
            }
            (Some(plain), None, None) | (None, Some(plain), None) => PasswordHash::of(plain.expose().as_bytes()),
            (None, None, Some(hash)) => PasswordHash::parse(hash.expose())
                .ok_or("`password_hash` is not what `binrelay hash-password` prints for a password")?,
            _ => return Err("give exactly one of `password`, `password_file`, `password_env` and `password_hash`".into()),
        };
        let channel = self.channel.or(channels.first().cloned()).unwrap_or_default();
        values::known_name("channel", &channel, channels)?;
        let filter = FilterRules::new(
            self.include_tables,
            self.exclude_tables,
            self.skip_loop_tags.unwrap_or_default(),
            self.skip_marker_tables,
        )?;
        Ok(User {
            name: self.name,
            password,
            role: self.role.unwrap_or(Role::Replica),
            channel,
            filter,
            positions: self.positions,
        })
    }
}

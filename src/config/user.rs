//! `[[user]]`: who may log in, and to see what.

use std::path::{Path, PathBuf};

use super::filter::with_filter_keys;
use super::hosts::{ClientHost, Network};
use super::password::{PasswordKeys, Passwords};
use super::values::{self, List, choice};
use super::{Cascades, FilterRules, Labels, Secret};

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
    pub passwords: Passwords,
    /// `None` means any.
    hosts: Option<Vec<Network>>,
    pub role: Role,
    /// From any machine but the hub's own, its role is `Replica`.
    pub is_local_admin: bool,
    /// Empty while the hub has none.
    pub channel: String,
    /// Otherwise `channel` is the first, until the hub has looked up which one the user had before.
    pub names_channel: bool,
    /// The one that it had, if that was removed through the API. It then gets no dump of `channel`.
    pub lost_channel: Option<String>,
    pub filter: FilterRules,
    pub cascades: Cascades,
    pub positions: Option<Positions>,
    /// From a source without GTIDs, it gets those that the hub has assigned.
    pub assign_gtids: bool,
    /// Where it has logged in from, once [`Self::on_host`] has let it.
    pub client: Option<ClientHost>,
}

impl User {
    /// Every replica stores this password, so it must not control the hub from their machines.
    pub(super) fn for_flags(name: &str, password: &Secret, channel: &str) -> Self {
        Self {
            name: name.into(),
            passwords: Passwords::only(password),
            hosts: None,
            role: Role::Admin,
            is_local_admin: true,
            channel: channel.into(),
            names_channel: true,
            lost_channel: None,
            filter: FilterRules::default(),
            cascades: Cascades::Follow,
            positions: None,
            assign_gtids: false,
            client: None,
        }
    }

    /// The user as it is when it logs in from `client`, or `None` if it may not.
    pub fn on_host(&self, client: ClientHost) -> Option<Self> {
        if self.hosts.as_ref().is_some_and(|hosts| !hosts.iter().any(|it| it.contains(client))) {
            return None;
        }
        let role = if self.is_local_admin && !client.is_local { Role::Replica } else { self.role };
        Some(Self { role, client: Some(client), ..self.clone() })
    }

    /// Whether it is an admin from whom no table or column is hidden.
    pub fn sees_all_rows(&self) -> bool {
        self.role == Role::Admin && !self.filter.selects_tables() && self.filter.columns.is_empty()
    }

    /// A replica must not go on with another channel's changes unless somebody has said so.
    pub fn why_no_dump(&self) -> Option<String> {
        match &self.lost_channel {
            Some(lost) => Some(format!(
                "user '{}' had channel '{lost}', which has been removed; name the one that it is to read in its `channel`, \
                 or log in as another user",
                self.name
            )),
            None => self
                .channel
                .is_empty()
                .then(|| "this hub has no channel yet; make one in its console".into()),
        }
    }

    /// Says which role it has, to explain a refusal.
    pub fn describe_role(&self) -> String {
        let has = format!("user '{}' has \"{}\"", self.name, self.role);
        if self.is_local_admin && self.role < Role::Admin {
            return has
                + " here. A hub that runs from flags takes an admin only from its own machine: \
                   connect from there, or run it from a file with an admin [[user]]";
        }
        has
    }
}

with_filter_keys! {
    pub(super) struct UserTable {
        name: String,
        // These two are taken from the definition.
        #[serde(rename = "labels")]
        _labels: Option<Labels>,
        #[serde(rename = "replaces")]
        _replaces: Option<String>,
        password: Option<Secret>,
        password_file: Option<PathBuf>,
        password_env: Option<String>,
        password_hash: Option<Secret>,
        second_password: Option<Secret>,
        second_password_file: Option<PathBuf>,
        second_password_env: Option<String>,
        second_password_hash: Option<Secret>,
        hosts: Option<List<Network>>,
        role: Option<Role>,
        channel: Option<String>,
        positions: Option<Positions>,
        #[serde(default)]
        assign_gtids: bool,
        cascades: Option<Cascades>,
    }
}

impl UserTable {
    pub fn check(mut self, folder: &Path, channels: &[String]) -> Result<User, String> {
        if self.name.is_empty() {
            return Err("`name` is empty".into());
        }
        if let Some(character) = values::invisible_character(&self.name) {
            return Err(format!("`name` holds {character}: type it anew"));
        }
        let filter = self.take_filter(folder)?;
        let first = PasswordKeys {
            plain: self.password,
            file: self.password_file,
            env: self.password_env,
            hash: self.password_hash,
        };
        let second = PasswordKeys {
            plain: self.second_password,
            file: self.second_password_file,
            env: self.second_password_env,
            hash: self.second_password_hash,
        };
        let passwords = Passwords::read(folder, first, second)?;
        let hosts = self.hosts.map(|list| list.0);
        if hosts.as_ref().is_some_and(Vec::is_empty) {
            return Err("`hosts` is empty; list some addresses, or remove it to allow all".into());
        }
        let names_channel = self.channel.is_some();
        let channel = self.channel.or(channels.first().cloned()).unwrap_or_default();
        if names_channel {
            values::known_name("channel", &channel, channels)?;
        }
        Ok(User {
            name: self.name,
            passwords,
            hosts,
            role: self.role.unwrap_or(Role::Replica),
            is_local_admin: false,
            channel,
            names_channel,
            lost_channel: None,
            filter,
            cascades: self.cascades.unwrap_or(Cascades::Follow),
            positions: self.positions,
            assign_gtids: self.assign_gtids,
            client: None,
        })
    }
}

//! What an account may do, by the lines of SHOW GRANTS.

use wildmatch::WildMatchPattern;

use super::{Feature, Session, SqlError};
use crate::config::TablePattern;
use crate::ddl::{SYSTEM_DATABASES, TableName};

/// Each of these makes the tables that it is granted on visible.
const SHOWS_TABLES: [&str; 2] = ["SELECT", "REFERENCES"];

#[derive(Debug, Clone)]
pub(crate) struct Grants {
    granted: Vec<Grant>,
    /// What `partial_revokes` takes out of a global grant.
    revoked: Vec<Grant>,
    /// Under `partial_revokes`, `%` and `_` are ordinary characters.
    has_wildcards: bool,
}

#[derive(Debug, Clone)]
struct Grant {
    privileges: Vec<String>,
    /// Empty for `*.*`; a database, which may have LIKE's wildcards; or a database and a table.
    names: Vec<String>,
}

/// Where a privilege is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    /// The server's own databases aside, on which vendors revoke privileges.
    Everywhere,
    AllOf(&'a str),
    PartOf(&'a str),
    Table(&'a TableName),
    /// In some database other than this one.
    Outside(&'a str),
}

impl Grants {
    pub fn read(session: &mut Session) -> Result<Self, SqlError> {
        let has_wildcards = !session.has(Feature::PartialRevokes)
            || session.variable("partial_revokes")?.as_deref() != Some("ON");
        let lines = session.rows("SHOW GRANTS")?;
        let parse = |verb| {
            let lines = lines.iter().filter_map(|line| line.text(0).strip_prefix(verb));
            lines.filter_map(Grant::parse).collect()
        };
        Ok(Self { granted: parse("GRANT "), revoked: parse("REVOKE "), has_wildcards })
    }

    pub fn give(&self, privilege: &str, reach: Reach<'_>) -> bool {
        let mut scopes = self.granted.iter().filter(|it| it.has(privilege)).map(|it| &it.names[..]);
        let in_all_of = |database| self.give(privilege, Reach::AllOf(database));
        match reach {
            Reach::Everywhere => self.is_global(privilege, |it| !SYSTEM_DATABASES.contains(&it)),
            Reach::AllOf(database) => {
                self.is_global(privilege, |it| it == database) || self.is_on(privilege, database)
            }
            Reach::PartOf(database) => {
                in_all_of(database) || scopes.any(|it| matches!(it, [of, _] if of == database))
            }
            Reach::Table(TableName { database, table }) => {
                in_all_of(database) || scopes.any(|it| it.iter().eq([database, table]))
            }
            Reach::Outside(database) => scopes.any(|it| it.first().is_none_or(|it| it != database)),
        }
    }

    /// Whether no table that the pattern matches can be hidden from the account.
    pub fn show_all_of(&self, pattern: &TablePattern) -> bool {
        // Longer than any name, so that only `%` can stand for it.
        let widest = pattern.database.to_string().replace('*', &"*".repeat(65));
        let is_hidden = |database: &str| {
            pattern.database.matches(database)
                && !SHOWS_TABLES.iter().any(|it| self.give(it, Reach::AllOf(database)))
        };
        SHOWS_TABLES.iter().any(|it| self.is_global(it, is_hidden) || self.is_on(it, &widest))
    }

    /// Whether it is granted on `*.*`, and revoked on no database that `matters`.
    fn is_global(&self, privilege: &str, matters: impl Fn(&str) -> bool) -> bool {
        let mut revoked = self.revoked.iter().filter(|it| it.has(privilege));
        self.granted.iter().any(|it| it.names.is_empty() && it.has(privilege))
            && !revoked.any(|it| it.names.first().is_some_and(|it| matters(it)))
    }

    /// Of the grants that match a database the server uses one, and does not say which. One without
    /// a wildcard comes first.
    fn is_on(&self, privilege: &str, database: &str) -> bool {
        let matching = self.granted.iter().filter_map(|grant| {
            let [name] = &grant.names[..] else { return None };
            let pattern = if self.has_wildcards { with_wildcards(name) } else { name.clone() };
            let is_match = WildMatchPattern::<'\u{1}', '\u{2}'>::new(&pattern).matches(database);
            // MariaDB has a line for each role's part of a grant.
            let has_it = self.granted.iter().any(|it| it.names == grant.names && it.has(privilege));
            is_match.then(|| (pattern != database, has_it))
        });
        matching.min().is_some_and(|(_, has_it)| has_it)
    }
}

/// With U+0001 for `%` and U+0002 for `_`, unless a backslash makes them ordinary characters.
fn with_wildcards(name: &str) -> String {
    let marked = name.replace('%', "\u{1}").replace('_', "\u{2}");
    marked.replace("\\\u{1}", "%").replace("\\\u{2}", "_")
}

impl Grant {
    /// `None` for a role, a routine or a proxy.
    fn parse(line: &str) -> Option<Self> {
        let (privileges, mut rest) = line.split_once(" ON ")?;
        let mut names = Vec::new();
        while names.len() < 2 && !rest.starts_with('*') {
            let quote = rest.chars().next().filter(|it| ['`', '"'].contains(it))?;
            let mut pieces = Vec::new();
            while let Some((piece, after)) =
                rest.strip_prefix(quote).and_then(|it| it.split_once(quote))
            {
                pieces.push(piece);
                rest = after;
            }
            names.push(pieces.join(&quote.to_string()));
            rest = rest.strip_prefix('.').unwrap_or(rest);
        }
        Some(Self { privileges: privileges.split(',').map(|it| it.trim().into()).collect(), names })
    }

    fn has(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|has| has == privilege || has == "ALL PRIVILEGES")
    }
}

#[cfg(test)]
mod tests {
    use binrelay_protocol::quote;
    use binrelay_sandbox::{Mariadb, Mysql, Version};

    use super::*;
    use crate::client::{Interrupt, Server};
    use crate::config::ClientTls;

    const DATABASES: [&str; 4] = ["shop_1", "shopx1", "shop`s", "hr"];
    const SCOPES: [&str; 7] =
        ["*.*", "`shop_1`.*", r"`shop\_1`.*", "`shop%`.*", "`shop``s`.*", "hr.*", "shop_1.t"];

    fn log_in(user: &str, port: u16) -> Session {
        let url = format!("mysql://{user}:p@127.0.0.1:{port}");
        let account = Server::new("server", &url.parse().unwrap(), &ClientTls::default());
        account.connect(&Interrupt::default()).unwrap()
    }

    #[test]
    fn on_mariadb_an_account_has_its_own_grants_and_its_roles_together() {
        let server = Mariadb::start();
        server.exec("CREATE DATABASE shop; CREATE TABLE shop.t (a INT)");
        let privileges = ["SELECT", "INSERT"];
        for (n, own) in privileges.iter().enumerate() {
            for (m, of_role) in privileges.iter().enumerate() {
                let (user, role) = (format!("u{n}{m}"), format!("r{n}{m}"));
                server.exec(&format!(
                    "CREATE USER {user} IDENTIFIED BY 'p'; GRANT {own} ON shop.* TO {user};
                     CREATE ROLE {role}; GRANT {of_role} ON shop.* TO {role};
                     GRANT {role} TO {user}; SET DEFAULT ROLE {role} FOR {user}"
                ));
                let mut session = log_in(&user, server.port());
                let is_given =
                    Grants::read(&mut session).unwrap().give("SELECT", Reach::AllOf("shop"));
                let can = session.run("SELECT * FROM shop.t").is_ok();
                assert_eq!(is_given, can, "{own}, and {of_role} by a role");
            }
        }
    }

    #[test]
    fn account_can_read_what_its_grants_are_taken_to_give() {
        let server = Mysql::start(Version::V8_4);
        for database in DATABASES.map(quote::name) {
            server.exec(&format!("CREATE DATABASE {database}; CREATE TABLE {database}.t (a INT)"));
        }
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..120 {
            let (user, revokes) = (format!("u{round}"), round >= 60);
            let mut sql = format!(
                "SET GLOBAL partial_revokes = {revokes}; CREATE USER {user} IDENTIFIED BY 'p'"
            );
            let scopes = random.choose_multiple(SCOPES, 1 + round % 3);
            for scope in &scopes {
                let privilege = ["SELECT", "ALL", "INSERT"][random.usize(..3)];
                sql += &format!("; GRANT {privilege} ON {scope} TO {user}");
                if revokes && *scope == "*.*" {
                    sql += &format!("; REVOKE {privilege} ON shopx1.* FROM {user}");
                }
            }
            server.exec(&sql);
            let mut session = log_in(&user, server.port());
            let grants = Grants::read(&mut session).unwrap();
            for name in DATABASES.map(|database| TableName::new(database, "t")) {
                let can = session.run(format!("SELECT * FROM {}", name.quoted())).is_ok();
                let is_given = grants.give("SELECT", Reach::Table(&name));
                // Only between two grants may it be too careful.
                assert!(is_given == can || can && scopes.len() > 1, "{name} after {sql}");
                assert!(can || !grants.give("SELECT", Reach::Everywhere), "{name} after {sql}");
                let shows_all = grants.show_all_of(&"shop*.*".parse().unwrap());
                let listed = session.run(format!("SHOW TABLES IN {}", quote::name(&name.database)));
                assert!(
                    !shows_all || name.database == "hr" || listed.is_ok(),
                    "{name} after {sql}"
                );
            }
        }
    }
}

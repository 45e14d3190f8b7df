//! What an account may do, by the lines of SHOW GRANTS.

use super::{Session, SqlError};

#[derive(Debug)]
pub(crate) struct Grants(Vec<Grant>);

#[derive(Debug)]
struct Grant {
    privileges: Vec<String>,
    /// With LIKE's wildcards. `None` is every database.
    database: Option<String>,
    is_for_one_table: bool,
}

/// Where a privilege is wanted.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    Everywhere,
    AllOf(&'a str),
    PartOf(&'a str),
    /// In some database other than this one.
    Outside(&'a str),
}

impl Grants {
    pub fn read(session: &mut Session) -> Result<Self, SqlError> {
        let lines = session.rows("SHOW GRANTS")?;
        Ok(Self(lines.iter().filter_map(|line| Grant::parse(line.text(0))).collect()))
    }

    pub fn give(&self, privilege: &str, reach: Reach<'_>) -> bool {
        let names_it = |has: &String| has == privilege || has == "ALL PRIVILEGES";
        self.0.iter().any(|grant| grant.reaches(reach) && grant.privileges.iter().any(names_it))
    }
}

impl Grant {
    fn parse(line: &str) -> Option<Self> {
        let (privileges, scope) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
        let (database, table) = match scope.strip_prefix(['`', '"']) {
            Some(quoted) => quoted.split_once(['`', '"']).map(|(name, rest)| (Some(name), rest))?,
            None => (None, scope.strip_prefix('*')?),
        };
        Some(Self {
            privileges: privileges.split(',').map(|name| name.trim().into()).collect(),
            database: database.map(Into::into),
            is_for_one_table: !table.starts_with(".*"),
        })
    }

    fn reaches(&self, reach: Reach<'_>) -> bool {
        let Some(granted) = &self.database else { return true };
        let covers = |database| {
            let pattern = granted.replace('\\', "").replace('%', "*").replace('_', "?");
            wildmatch::WildMatch::new(&pattern).matches(database)
        };
        match reach {
            Reach::Everywhere => false,
            Reach::AllOf(database) => covers(database) && !self.is_for_one_table,
            Reach::PartOf(database) => covers(database),
            Reach::Outside(database) => granted != database,
        }
    }
}

//! The four filter keys that users and pipelines share.

use std::fmt;
use std::str::FromStr;

use binrelay_protocol::quote;
use serde::{Deserialize, Deserializer, de};
use wildmatch::WildMatch;

use super::values::{self, List, Name, deserialize_from_str};

deserialize_from_str!(TablePattern);

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FilterRules {
    /// Empty means every table.
    pub include_tables: Vec<TablePattern>,
    pub exclude_tables: Vec<TablePattern>,
    pub skip_loop_tags: LoopTags,
    pub skip_marker_tables: Vec<TablePattern>,
}

impl FilterRules {
    pub(super) fn new(
        include_tables: Option<List<TablePattern>>,
        exclude_tables: List<TablePattern>,
        skip_loop_tags: LoopTags,
        skip_marker_tables: List<TablePattern>,
    ) -> Result<Self, String> {
        if include_tables.as_ref().is_some_and(|list| list.0.is_empty()) {
            return Err(
                "`include_tables` is empty; list some tables, or remove it to include all".into()
            );
        }
        Ok(Self {
            include_tables: include_tables.unwrap_or_default().0,
            exclude_tables: exclude_tables.0,
            skip_loop_tags,
            skip_marker_tables: skip_marker_tables.0,
        })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn wants_table(&self, database: &str, table: &str) -> bool {
        let any = |patterns: &[TablePattern]| patterns.iter().any(|p| p.matches(database, table));
        (self.include_tables.is_empty() || any(&self.include_tables)) && !any(&self.exclude_tables)
    }
}

/// Which transactions under a link UUID to remove.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum LoopTags {
    #[default]
    None,
    All,
    Sites(Vec<String>),
}

impl<'de> Deserialize<'de> for LoopTags {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let problem =
            || de::Error::custom("expected true, false, or a list of sites such as [\"east\"]");
        match toml::Value::deserialize(from)? {
            toml::Value::Boolean(all) => Ok(if all { Self::All } else { Self::None }),
            toml::Value::Array(sites) if sites.is_empty() => Ok(Self::None),
            sites @ toml::Value::Array(_) => {
                let sites: Vec<Name> = sites.try_into().map_err(|_| problem())?;
                Ok(Self::Sites(sites.into_iter().map(|site| site.0).collect()))
            }
            _ => Err(problem()),
        }
    }
}

/// `database.table`, where `*` matches any text and `?` one character. Letter case counts.
///
/// The first dot outside backticks divides the two.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TablePattern {
    pub database: WildMatch,
    pub table: WildMatch,
}

impl TablePattern {
    pub fn matches(&self, database: &str, table: &str) -> bool {
        self.database.matches(database) && self.table.matches(table)
    }
}

impl FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mut quoted = false;
        let parts = text.split_once(|c| {
            quoted ^= c == '`';
            c == '.' && !quoted
        });
        let Some((database, table)) = parts.filter(|(a, b)| !a.is_empty() && !b.is_empty()) else {
            return Err(format!(
                "'{text}' is not a table pattern: write database.table, as in shop.* or *.*"
            ));
        };
        let pattern = |part: &str| match part
            .strip_prefix('`')
            .and_then(|part| part.strip_suffix('`'))
        {
            Some(name) => Ok(WildMatch::new(&name.replace("``", "`"))),
            // A pattern that matched nothing would silently pass, or drop, the wrong tables.
            None if part.contains(['%', ',']) => Err(format!(
                "'{text}': the wildcard is *, not %, and each pattern is its own string; put a name with % or a comma in backticks"
            )),
            None if values::invisible_character(part).is_some() => Err(format!(
                "'{text}' would match no ordinary name; if the name is really so, put it in backticks"
            )),
            None => Ok(WildMatch::new(part)),
        };
        Ok(Self { database: pattern(database)?, table: pattern(table)? })
    }
}

/// Prints what parses back to the same pattern.
impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |part: &WildMatch| match part.to_string() {
            name if name.contains(['.', '`', '%', ',', ' '])
                || values::invisible_character(&name).is_some() =>
            {
                quote::name(&name)
            }
            name => name,
        };
        write!(f, "{}.{}", quote(&self.database), quote(&self.table))
    }
}

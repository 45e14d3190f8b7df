//! Follows DDL: deletes or renames a table's keys, has it copied again, or tells its streams.

use std::collections::{HashMap, HashSet};

use super::ddl::{self, Consequence};
use super::search::Search;
use super::writer::{Target, Writer};
use super::{alter, keys};
use crate::change::Statement;
use crate::config::{KeyPiece, RedisMode};
use crate::ddl::TableName;
use crate::output::{Failure, Origin};

const UNLOGGED: &str = "adds or removes rows without logging them";

/// What to do with each key of a table.
#[derive(Clone, Copy)]
enum Action<'a> {
    Delete,
    Append(&'a [u8]),
}

impl Action<'_> {
    fn take(self, target: &mut Target, key: &[u8]) -> Result<(), Failure> {
        match self {
            Self::Delete => target.batch.commands.push(&[b"UNLINK", key]),
            Self::Append(json) => target.append(key, json),
        }
        target.send_if_due()
    }
}

impl Writer {
    pub(super) fn follow(
        &mut self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let mirrors = self.config.mode == RedisMode::Hash;
        let (names, renames) = (&statement.parsed.changes, statement.parsed.renames());
        match ddl::consequence(statement)? {
            Consequence::Nothing => Ok(()),
            Consequence::DatabaseDropped(database) => {
                self.in_database(database, Action::Delete, origin)
            }
            Consequence::Altered if renames.is_empty() && !mirrors => {
                match self.alteration(statement, origin)? {
                    Some(_) => self.in_tables(names, Action::Delete, origin),
                    None => Ok(()),
                }
            }
            Consequence::Altered if mirrors => {
                self.refresh_if_altered(statement, origin)?;
                self.rename(&renames, origin)
            }
            Consequence::RowsUnlogged if mirrors => {
                let is_left =
                    |name: &TableName| renames.iter().any(|(from, to)| *from == name && from != to);
                for name in names.iter().filter(|name| self.scope.wants(name) && !is_left(name)) {
                    origin.refresh(name, &format!("its statement {UNLOGGED}"))?;
                }
                self.rename(&renames, origin)
            }
            Consequence::Renamed if mirrors => self.rename(&renames, origin),
            _ => self.in_tables(names, Action::Delete, origin),
        }
    }

    /// The table of an ALTER TABLE, before it and after it.
    fn altered<'a>(statement: &Statement<'a>) -> Option<(&'a TableName, &'a TableName)> {
        let parsed = statement.parsed;
        parsed.renames().pop().or(parsed.changes.first().map(|name| (name, name)))
    }

    /// What an ALTER TABLE changes about its table's hashes, if anything.
    fn alteration(
        &self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
    ) -> Result<Option<String>, Failure> {
        let Some((from, to)) = Self::altered(statement).filter(|(_, to)| self.scope.wants(to))
        else {
            return Ok(None);
        };
        let ([before, _], [_, after]) = (origin.definitions(from)?, origin.definitions(to)?);
        let sql_mode = statement.query.status()?.sql_mode.unwrap_or(0);
        Ok(alter::change(statement.parsed.clauses(), before.as_ref().zip(after.as_ref()), sql_mode))
    }

    fn refresh_if_altered(
        &mut self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let Some((change, (from, to))) =
            self.alteration(statement, origin)?.zip(Self::altered(statement))
        else {
            return Ok(());
        };
        let Err(halt) = origin.refresh(to, &format!("its statement {change}")) else {
            return Ok(());
        };
        // A table without hashes has none that could be wrong.
        let mut search = Search::new(&self.config);
        search.add(self.keys.prefix(from), origin.definitions(from)?[0].as_ref());
        self.target.store_open_batch(origin.before)?;
        self.target.first_found(&search)?.map_or(Ok(()), |_| Err(halt))
    }

    /// Appends the statement to the streams of each wanted table that it names. The stream of a single
    /// row gets only those that may end the row.
    pub(super) fn announce(
        &mut self,
        statement: &Statement<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let mut json = Vec::new();
        self.scope.write_statement(&mut json, &self.envelope, statement)?;
        if json.is_empty() {
            return Ok(());
        }
        let (action, parsed, template) =
            (Action::Append(&json), statement.parsed, &self.config.key);
        let is_shared = template.suffix.is_none() && !template.prefix.contains(&KeyPiece::Table);
        match (ddl::consequence(statement)?, &parsed.database) {
            (_, Some(database)) if is_shared => {
                action.take(&mut self.target, &keys::prefix(template, Some(database), None))
            }
            (Consequence::DatabaseDropped(database), _) => {
                self.in_database(database, action, origin)
            }
            (Consequence::Nothing | Consequence::Altered, _)
                if template.suffix.is_some() && parsed.renames().is_empty() =>
            {
                Ok(())
            }
            _ => self.in_tables(&parsed.changes, action, origin),
        }
    }

    fn in_tables(
        &mut self,
        names: &[TableName],
        action: Action<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let wanted = names.iter().filter(|name| self.scope.wants(name));
        if self.config.key.suffix.is_none() {
            let keys = HashSet::<_>::from_iter(wanted.map(|name| self.keys.prefix(name)));
            return keys.iter().try_for_each(|key| action.take(&mut self.target, key));
        }
        let mut search = Search::new(&self.config);
        for name in wanted {
            self.look_for(&mut search, name, origin)?;
        }
        self.target.store_open_batch(origin.before)?;
        let mut scan = search.scan();
        while let Some(keys) = scan.next(&mut self.target.side)? {
            for (key, _) in search.rows(&mut self.target.side, keys)? {
                action.take(&mut self.target, &key)?;
            }
        }
        Ok(())
    }

    /// A cache may also note that a row is missing, so the keys of the new definition count too.
    fn look_for(
        &self,
        search: &mut Search,
        name: &TableName,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        let known = Vec::from_iter(origin.definitions(name)?.into_iter().flatten());
        known.iter().for_each(|table| search.add(self.keys.prefix(name), Some(table)));
        if known.is_empty() && !origin.is_absent(name) {
            search.add(self.keys.prefix(name), None);
        }
        Ok(())
    }

    /// The statement does not list the tables, so they are read from the keys.
    fn in_database(
        &mut self,
        database: &str,
        action: Action<'_>,
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        self.target.store_open_batch(origin.before)?;
        for template in self.keys.templates() {
            let mut search = Search::new(&self.config);
            let mut scan = search.scan_under(&keys::prefix(&template, Some(database), None));
            while let Some(keys) = scan.next(&mut self.target.side)? {
                for (named, table, prefix) in
                    keys.iter().filter_map(|key| keys::names(&template, key))
                {
                    if search.has(prefix) || named.is_some_and(|named| named != database) {
                        continue;
                    }
                    match table
                        .or_else(|| self.keys.only_table.clone())
                        .map(|it| TableName::new(database, it))
                    {
                        Some(name) if self.scope.wants(&name) => {
                            self.look_for(&mut search, &name, origin)?
                        }
                        Some(_) => {}
                        None => search.add(prefix.into(), None),
                    }
                    search.note(prefix.into());
                }
                for (key, _) in search.rows(&mut self.target.side, keys)? {
                    action.take(&mut self.target, &key)?;
                }
            }
        }
        Ok(())
    }

    fn rename(
        &mut self,
        pairs: &[(&TableName, &TableName)],
        origin: &Origin<'_>,
    ) -> Result<(), Failure> {
        if pairs.is_empty() {
            return Ok(());
        }
        self.target.store_open_batch(origin.before)?;
        // Nothing moves before the commit, so each table's keys are still found under its first name.
        let mut first_names = HashMap::new();
        for &(from, to) in pairs.iter().filter(|(from, _)| self.scope.wants(from)) {
            let first = first_names.remove(from).unwrap_or(from);
            first_names.insert(to, first);
            let mut search = Search::new(&self.config);
            search.add(self.keys.prefix(first), origin.definitions(first)?[0].as_ref());
            let (from, to) =
                (self.keys.prefix(from), self.scope.wants(to).then(|| self.keys.prefix(to)));
            let mut scan = search.scan();
            while let Some(keys) = scan.next(&mut self.target.side)? {
                for (key, length) in search.rows(&mut self.target.side, keys)? {
                    let under = |prefix: &[u8]| [prefix, &key[length..]].concat();
                    match &to {
                        Some(to) => {
                            self.target.batch.commands.push(&[b"RENAME", &under(&from), &under(to)])
                        }
                        None => self.target.batch.commands.push(&[b"UNLINK", &under(&from)]),
                    }
                }
                self.target.send_if_due()?;
            }
        }
        Ok(())
    }
}

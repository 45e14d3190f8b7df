//! Finds the keys of tables' rows, and tells them from other programs' keys that begin alike.

use std::collections::{BTreeSet, HashMap};

use binrelay_protocol::event::ColumnType;

use super::connection::{Commands, Connection};
use super::keys;
use crate::config::{self, RedisMode};
use crate::output::Failure;
use crate::schema::{Column, Table};

/// How many hashes are read at a time.
const HASHES_AT_A_TIME: usize = 64;

/// How well the text in the place of `{pk}` suits a table's primary key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    #[default]
    Impossible,
    /// As any word suits a VARCHAR.
    Possible,
    /// It is all numbers or times, as the key is.
    Certain,
}

/// What is known of a table's keys. Both lists are empty if nothing is.
pub(super) struct Shape {
    key: Vec<Column>,
    /// Of its columns. A row's hash has at least one as a field.
    names: Vec<String>,
}

/// A key, and how much of it is its table's prefix.
pub(super) type Found = (Vec<u8>, usize);

/// The tables to look for, all in one scan.
pub(super) struct Search {
    mode: RedisMode,
    suffix: Option<Vec<u8>>,
    /// By prefix. Outside `hash` mode, tables may share one.
    shapes: HashMap<Vec<u8>, Vec<Shape>>,
    /// Of those prefixes.
    lengths: BTreeSet<usize>,
}

impl Search {
    pub fn new(config: &config::RedisOutput) -> Self {
        let suffix = config.key.suffix.clone().map(String::into_bytes);
        Self { mode: config.mode, suffix, shapes: HashMap::new(), lengths: BTreeSet::new() }
    }

    pub fn add(&mut self, prefix: Vec<u8>, table: Option<&Table>) {
        let columns = table.iter().flat_map(|table| &table.columns);
        self.add_shape(prefix, table, columns.map(|column| column.name.clone()).collect());
    }

    /// For a table whose rows may have been written under any other definition.
    pub fn add_altered(&mut self, prefix: Vec<u8>, table: &Table) {
        self.add_shape(prefix, Some(table), Vec::new());
    }

    fn add_shape(&mut self, prefix: Vec<u8>, table: Option<&Table>, names: Vec<String>) {
        let key = table
            .iter()
            .flat_map(|it| it.primary_key.iter().map(|part| it.columns[part.column].clone()));
        let key = Vec::from_iter(key);
        // Only a hash can be left from a time when the table had a primary key.
        let has_no_keys = key.is_empty()
            && table.is_some_and(|table| !table.columns.is_empty())
            && self.mode != RedisMode::Hash
            && self.suffix.is_some();
        let shapes = self.note(prefix);
        if !has_no_keys {
            shapes.push(Shape { key, names });
        }
    }

    /// Makes [`Self::has`] true, even if no table is under that prefix.
    pub fn note(&mut self, prefix: Vec<u8>) -> &mut Vec<Shape> {
        self.lengths.insert(prefix.len());
        self.shapes.entry(prefix).or_default()
    }

    pub fn has(&self, prefix: &[u8]) -> bool {
        self.shapes.contains_key(prefix)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &[u8]> {
        self.shapes.keys().map(Vec::as_slice)
    }

    /// A scan that comes to every key of its tables.
    pub fn scan(&self) -> Scan {
        let shared = self.prefixes().reduce(|shared, other| {
            &shared[..shared.iter().zip(other).take_while(|(a, b)| a == b).count()]
        });
        let mut scan = self.scan_under(shared.unwrap_or_default());
        scan.cursor.take_if(|_| shared.is_none());
        scan
    }

    pub fn scan_under(&self, prefix: &[u8]) -> Scan {
        let pattern = keys::pattern(prefix, self.suffix.as_deref().unwrap_or_default());
        Scan { pattern, cursor: Some("0".into()) }
    }

    /// The length of the key's prefix, the shapes under that, and the primary key.
    fn split<'k>(&self, key: &'k [u8]) -> Option<(usize, &[Shape], &'k [u8])> {
        self.lengths.range(..=key.len()).find_map(|&length| {
            let (shapes, rest) = (self.shapes.get(&key[..length])?, &key[length..]);
            let primary_key = match &self.suffix {
                Some(suffix) => rest.strip_suffix(&suffix[..])?,
                None => rest.is_empty().then_some(rest)?,
            };
            Some((length, &shapes[..], primary_key))
        })
    }

    pub fn may_match(&self, key: &[u8]) -> bool {
        self.split(key).is_some()
    }

    /// Those of `keys` that belong to rows. A cache may hold anything under a row's key, so there
    /// only the key's text can tell. A hash is a row's if its key is made of its own fields.
    pub fn rows(&self, side: &mut Connection, keys: Vec<Vec<u8>>) -> Result<Vec<Found>, Failure> {
        let mut candidates = Vec::from_iter(keys.into_iter().filter_map(|key| {
            let (length, shapes, primary_key) = self.split(&key)?;
            let fit = match self.suffix {
                Some(_) => shapes.iter().map(|shape| shape.fit(primary_key)).max()?,
                None => shapes.first().map(|_| Fit::Certain)?,
            };
            // A hash that does not fit may be from before the key was changed.
            (fit > Fit::Impossible || self.mode == RedisMode::Hash).then_some(((key, length), fit))
        }));
        if self.mode != RedisMode::Invalidate {
            let wanted = if self.mode == RedisMode::Hash { "hash" } else { "stream" };
            let mut types =
                ask::<String>(side, b"TYPE", candidates.iter().map(|it| &it.0))?.into_iter();
            candidates.retain(|_| types.next().is_some_and(|kind| kind == wanted));
        }
        let is_settled =
            |(_, fit): &(Found, Fit)| *fit == Fit::Certain || self.mode != RedisMode::Hash;
        let (settled, doubtful): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_settled);
        let mut rows = Vec::from_iter(settled.into_iter().map(|(found, _)| found));
        for some in doubtful.chunks(HASHES_AT_A_TIME) {
            let hashes = ask::<Hash>(side, b"HGETALL", some.iter().map(|it| &it.0))?;
            let made =
                some.iter().zip(hashes).filter(|(((key, _), _), hash)| self.is_row(key, hash));
            rows.extend(made.map(|((found, _), _)| found.clone()));
        }
        Ok(rows)
    }

    fn is_row(&self, key: &[u8], hash: &Hash) -> bool {
        let Some((_, shapes, primary_key)) = self.split(key) else { return false };
        let is_value = |part: &[u8]| hash.values().any(|value| keys::is_made_of(part, value));
        let has_column = |Shape { names, .. }: &Shape| {
            names.is_empty() || names.iter().any(|name| hash.contains_key(name.as_bytes()))
        };
        shapes.iter().any(has_column)
            && (is_value(primary_key) || keys::parts(primary_key).all(|part| is_value(&part)))
    }
}

type Hash = HashMap<Vec<u8>, Vec<u8>>;

fn ask<'a, T: redis::FromRedisValue>(
    side: &mut Connection,
    command: &[u8],
    keys: impl Iterator<Item = &'a Found>,
) -> Result<Vec<T>, Failure> {
    let mut questions = Commands::default();
    keys.for_each(|(key, _)| questions.push(&[command, key]));
    (0..side.send(&mut questions)?).map(|_| side.answer()).collect()
}

impl Shape {
    fn fit(&self, primary_key: &[u8]) -> Fit {
        match &self.key[..] {
            [] => Fit::Possible,
            [column] => fit(column, primary_key),
            columns if keys::parts(primary_key).count() != columns.len() => Fit::Impossible,
            columns => {
                let parts = columns.iter().zip(keys::parts(primary_key));
                parts.map(|(column, part)| fit(column, &part)).min().unwrap_or_default()
            }
        }
    }
}

fn fit(column: &Column, text: &[u8]) -> Fit {
    use ColumnType as T;
    let (digits, others): (_, &[u8]) = match column.kind {
        T::Int { .. } | T::Bit { .. } | T::Year => (text.strip_prefix(b"-").unwrap_or(text), b""),
        T::Decimal { .. } | T::Float | T::Double => (text, b"-.e"),
        T::Date | T::Time { .. } | T::DateTime { .. } | T::Timestamp { .. } => (text, b"-.: "),
        _ => return Fit::Possible,
    };
    let is_number = digits.iter().any(u8::is_ascii_digit)
        && digits.iter().all(|byte| byte.is_ascii_digit() || others.contains(byte));
    if is_number { Fit::Certain } else { Fit::Impossible }
}

/// A walk over the keys that match a pattern. It may come to some twice.
pub(super) struct Scan {
    pattern: Vec<u8>,
    /// `None` at the end.
    cursor: Option<String>,
}

impl Scan {
    pub fn next(&mut self, side: &mut Connection) -> Result<Option<Vec<Vec<u8>>>, Failure> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        side.interrupt.check().map_err(anyhow::Error::from)?;
        side.revive()?;
        let (cursor, mut keys): (String, Vec<Vec<u8>>) =
            side.query(&[b"SCAN", cursor.as_bytes(), b"MATCH", &self.pattern, b"COUNT", b"4096"])?;
        self.cursor = Some(cursor).filter(|cursor| cursor != "0");
        keys.retain(|key| !keys::is_bookkeeping(key));
        Ok(Some(keys))
    }
}
